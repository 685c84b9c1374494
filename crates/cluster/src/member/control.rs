//! Running the controller on the node that leads the consensus, and telling it who is heard.

use std::io;
use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, UnexpectedEof};
use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::reports::{Beat, Echo};
use super::{Failure, Node, Phase};
use crate::{Command, Controller, NodeId, Standing};

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

impl Node {
    pub(super) async fn hear(self: &Arc<Self>, node: NodeId, beat: Beat) -> Result<Echo, Failure> {
        let nodes = self.metadata().nodes.clone();
        if nodes.0.contains_key(&node) || nodes.0.is_empty() {
            self.reports.lock().hear(node, beat, self.options.timing.session);
        }
        if let Some(run) = beat.run.filter(|_| self.is_leader()) {
            self.with_controller(|controller| controller.hear(node, run, now()));
            if !nodes.is_live(node) {
                self.news.notify_one();
            }
        }
        let index = self.confirm().await?;
        // One that has never joined has no records to lose, and no say.
        let joined = nodes.0.values().filter(|node| node.run.is_some()).count();
        let time = self.reports.lock().time(joined.max(self.voters().len()));
        Ok(Echo { index, slowest: self.pace().slowest(), time: time.map(|time| time.0) })
    }

    /// A process that has died shows at once, by the connections that it refuses or by a blank successor.
    pub(crate) async fn check_on(self: Arc<Self>, node: NodeId) {
        let probed = self.network.transport.probe(node).await;
        let is_dead = |error: io::Error| {
            matches!(error.kind(), ConnectionRefused | ConnectionReset | UnexpectedEof)
        };
        let is_gone = probed.map_or_else(is_dead, |hello| !self.voters().contains(&hello.voter));
        if is_gone && self.is_leader() {
            self.with_controller(|controller| controller.miss(node, now()));
            self.news.notify_one();
        }
    }

    fn with_controller<T>(self: &Arc<Self>, work: impl FnOnce(&mut Controller) -> T) -> T {
        let (me, timing) = (self.me.node, self.options.timing);
        let predecessor = self.last_answer.lock().filter(|&(node, _)| node != me);
        let predecessor = predecessor.map(|(node, heard)| (node, heard.into_std()));
        let mut controller = self.controller.lock();
        work(controller.get_or_insert_with(|| {
            predecessor.map(|(node, _)| tokio::spawn(self.clone().check_on(node)));
            Controller::new(me, timing, predecessor, now())
        }))
    }

    /// Runs the controller whenever this node leads. That of a single broker has only to let it serve.
    pub(super) async fn control(self: Arc<Self>) {
        let (timing, mut proposals, mut tidying) =
            (self.options.timing, JoinSet::new(), JoinSet::new());
        while !(self.is_single() && matches!(*self.phase.borrow(), Phase::Serving(_))) {
            tokio::select! {
                _ = timeout(timing.beat() / 4, self.news.notified()) => {}
                Some(Ok(true)) = proposals.join_next() => {}
            }
            if !self.is_leader() {
                *self.controller.lock() = None;
                proposals.abort_all();
                continue;
            }
            // It goes on listening while a proposal waits for slow disks.
            self.with_controller(|controller| controller.listen(now()));
            if proposals.is_empty() {
                let commands = self.with_controller(|c| c.decide(&self.metadata(), now()));
                if !commands.is_empty() {
                    proposals.spawn(self.clone().carry_out(commands));
                }
            }
            tidying.try_join_next();
            if tidying.is_empty() {
                let node = self.clone();
                // A failure shows in the next turn, which tries again.
                tidying.spawn(async move { node.tidy_voters().await.ok() });
            }
        }
    }

    /// Returns whether the commands were applied.
    async fn carry_out(self: Arc<Self>, commands: Vec<Command>) -> bool {
        let written = self.pace().within(self.options.timing.session, self.write(commands.clone()));
        let Some(Ok((_, outcomes))) = written.await else { return false };
        let done = commands.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        done.filter(|_| !self.is_single()).for_each(|(command, _)| tell(command));
        true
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
