//! Running the controller on the node that leads the consensus, and telling it who is heard.

use std::io;
use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, UnexpectedEof};
use std::sync::Arc;
use std::time::Instant;

use tokio::time::timeout;

use super::{Failure, Node, Phase};
use crate::peers::Purpose;
use crate::{Command, Controller, NodeId, Run, Standing};

impl Node {
    pub(super) async fn hear(
        self: &Arc<Self>,
        node: NodeId,
        run: Option<Run>,
    ) -> Result<u64, Failure> {
        if let Some(run) = run.filter(|_| self.is_leader()) {
            self.with_controller(|controller| controller.hear(node, run, Instant::now()));
            if !self.metadata().nodes.is_live(node) {
                self.news.notify_one();
            }
        }
        self.confirm().await
    }

    /// A process that has died shows at once, by the connections that it refuses or by a blank successor.
    pub(super) async fn check_on(self: Arc<Self>, node: NodeId) {
        let probed = self.calls.peers.connect(node, Purpose::Probe).await;
        let is_dead = |error: io::Error| {
            matches!(error.kind(), ConnectionRefused | ConnectionReset | UnexpectedEof)
        };
        let is_gone =
            probed.map_or_else(is_dead, |(_, hello)| !self.voters().contains(&hello.voter));
        if is_gone && self.is_leader() {
            self.with_controller(|controller| controller.miss(node, Instant::now()));
            self.news.notify_one();
        }
    }

    fn with_controller<T>(self: &Arc<Self>, work: impl FnOnce(&mut Controller) -> T) -> T {
        let (me, timing) = (self.me.node, self.options.timing);
        let predecessor = self.last_answer.lock().filter(|&(node, _)| node != me);
        let mut controller = self.controller.lock();
        work(controller.get_or_insert_with(|| {
            predecessor.map(|(node, _)| tokio::spawn(self.clone().check_on(node)));
            Controller::new(me, timing, predecessor, Instant::now())
        }))
    }

    /// Runs the controller whenever this node leads. That of a single broker has only to let it serve.
    pub(super) async fn control(self: Arc<Self>) {
        let timing = self.options.timing;
        while !(self.is_single() && matches!(*self.phase.borrow(), Phase::Serving(_))) {
            let _ = timeout(timing.beat() / 4, self.news.notified()).await;
            if !self.is_leader() {
                *self.controller.lock() = None;
                continue;
            }
            let metadata = self.metadata();
            let commands = self.with_controller(|c| c.decide(&metadata, Instant::now()));
            if !commands.is_empty()
                && let Ok(Ok((index, _))) =
                    timeout(timing.session / 3, self.write(commands.clone())).await
            {
                self.apply(index).await;
                commands.iter().filter(|_| !self.is_single()).for_each(tell);
            }
            let node = self.clone();
            // A failure shows in the next turn, which tries again.
            tokio::spawn(async move { node.tidy_voters().await.ok() });
        }
    }
}

fn tell(command: &Command) {
    match command {
        Command::Stand { node, standing: Standing::Live, .. } => {
            tracing::info!("node {node} is up")
        }
        Command::Stand { node, .. } => tracing::warn!("node {node} is silent; others lead for it"),
        _ => {}
    }
}
