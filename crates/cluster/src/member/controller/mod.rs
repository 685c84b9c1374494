//! The controller, which is active on the node that leads the consensus.
//!
//! It makes the decisions that need a clock: which nodes are fenced, and when leadership returns to
//! the preferred leaders. A wrong decision costs time but never records, because only the
//! [`Metadata`](crate::Metadata) decides which replica may lead.

mod balancer;
mod heartbeat_manager;
mod proposer;
mod quorum;
mod voters;

use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use self::balancer::LeaderBalancer;
use self::heartbeat_manager::HeartbeatManager;
use self::proposer::Committed;
pub(super) use self::proposer::Proposer;
pub(super) use self::voters::VoterChanges;
use super::context::MemberContext;
use super::error::ControlFailure;
use super::phase::Phase;
use super::succession::is_dead;
use crate::clocks::NodeClocks;
use crate::consensus::ConsensusView;
use crate::host::Host;
use crate::rpc::{BrokerHeartbeat, BrokerHeartbeatReply, ControlClient};
use crate::{Command, Fencing, NodeId, until_next_beat};

/// The controller that last answered a heartbeat of this node, and when that heartbeat was sent.
pub(super) type LastContact = Option<(NodeId, Instant)>;

/// Takes heartbeats and proposals while this node leads the consensus.
pub(crate) struct Controller {
    context: MemberContext,
    host: Arc<dyn Host>,
    proposer: Arc<Proposer>,
    view: ConsensusView,
    client: ControlClient,
    phase: watch::Receiver<Phase>,
    last_contact: watch::Receiver<LastContact>,
    /// Set while this node leads.
    term: Mutex<Option<ControllerTerm>>,
    clocks: Mutex<NodeClocks>,
    /// Wakes [`run`](Self::run) when a node may need to be fenced or unfenced.
    wake: Notify,
}

/// The state that starts afresh each time this node becomes the leader.
struct ControllerTerm {
    heartbeats: HeartbeatManager,
    balancer: LeaderBalancer,
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

impl Controller {
    pub(super) fn new(
        context: MemberContext,
        host: Arc<dyn Host>,
        proposer: Arc<Proposer>,
        view: ConsensusView,
        client: ControlClient,
        phase: watch::Receiver<Phase>,
        last_contact: watch::Receiver<LastContact>,
    ) -> Self {
        let (term, clocks, wake) = Default::default();
        Self { context, host, proposer, view, client, phase, last_contact, term, clocks, wake }
    }

    pub(super) async fn handle_heartbeat(
        self: &Arc<Self>,
        node: NodeId,
        heartbeat: BrokerHeartbeat,
    ) -> Result<BrokerHeartbeatReply, ControlFailure> {
        let nodes = &self.view.metadata().nodes;
        if nodes.0.contains_key(&node) || nodes.0.is_empty() {
            self.clocks.lock().record(node, Timestamp(heartbeat.time), self.context.timing.session);
        }
        if let Some(broker_epoch) = heartbeat.broker_epoch.filter(|_| self.view.is_leader()) {
            self.with_term(|term| term.heartbeats.renew_session(node, broker_epoch, now()));
            if !nodes.is_unfenced(node) {
                self.wake.notify_one();
            }
        }
        // A node that is starting must learn of every entry. One that serves hears again soon.
        let index = match heartbeat.broker_epoch {
            None => self.view.read_index().await?,
            Some(_) => self.view.recent_index().await?,
        };
        // A cluster serves with any number of observers down, so their clocks are not needed.
        let needed =
            nodes.registered().filter(|&(id, node)| !node.is_observer || nodes.is_unfenced(id));
        let count = needed.count().max(self.view.voters().len());
        let time = self.clocks.lock().majority(count).map(|time| time.0);
        Ok(BrokerHeartbeatReply { index, slowest: self.context.pace.slowest(), time })
    }

    /// Decides on `commands` together, and completes once this node has applied the decision.
    pub(super) async fn commit(&self, commands: Vec<Command>) -> Result<Committed, ControlFailure> {
        let version = commands.iter().map(Command::version).max().unwrap_or_default();
        if !self.view.metadata().all_nodes_support(version) {
            return Err("not all nodes support this change yet; upgrade them first".into());
        }
        if matches!(*self.phase.borrow(), Phase::Resigning(_)) {
            return Err("the controller is moving to another node".into());
        }
        self.proposer.propose(commands).await
    }

    /// Fences `node` without waiting for its session to end, if its process is dead.
    pub(super) async fn fence_if_dead(self: Arc<Self>, node: NodeId) {
        if is_dead(node, &self.client, &self.view).await && self.view.is_leader() {
            self.with_term(|term| term.heartbeats.expire_session(node, now()));
            self.wake.notify_one();
        }
    }

    /// Makes the controller's decisions whenever this node leads. On a single broker it ends once
    /// the broker is unfenced, because nothing else is left to decide.
    pub(super) async fn run(self: Arc<Self>, voters: Arc<VoterChanges>) {
        tokio::spawn(self.proposer.clone().run());
        let is_single = self.context.is_single;
        let (mut proposals, mut voter_review) = (JoinSet::new(), JoinSet::new());
        while !(is_single && matches!(*self.phase.borrow(), Phase::Serving(_))) {
            tokio::select! {
                _ = timeout(self.pause(), self.wake.notified()) => {}
                Some(Ok(true)) = proposals.join_next() => {}
            }
            if !self.view.is_leader() {
                *self.term.lock() = None;
                proposals.abort_all();
                let leader = self.view.leader().filter(|&leader| leader != self.context.me);
                if leader.is_some() {
                    self.view.await_leader_change(leader).await;
                    self.wake.notify_one();
                }
                continue;
            }
            self.view.send_heartbeats().await;
            // Ticks go on while a proposal waits for slow disks, or that would look like a pause.
            self.with_term(|term| term.heartbeats.tick(now()));
            if proposals.is_empty() {
                let commands = self.decide();
                if !commands.is_empty() {
                    proposals.spawn(self.clone().commit_decisions(commands));
                }
            }
            voter_review.try_join_next();
            if voter_review.is_empty() {
                let voters = voters.clone();
                // After a failure, the next turn tries again.
                voter_review.spawn(async move { voters.review().await.ok() });
            }
        }
    }

    /// How long [`run`](Self::run) waits for its next turn.
    fn pause(&self) -> Duration {
        let timing = self.context.timing;
        let beat = until_next_beat(self.host.time(), timing.heartbeat_interval());
        let nodes = &self.view.metadata().nodes;
        match &*self.term.lock() {
            Some(term) if term.heartbeats.are_all_up_at(nodes, now() + beat) => beat,
            Some(_) => timing.retry_interval(),
            // It may be about to lead.
            None => timing.retry_interval() / 4,
        }
    }

    fn decide(self: &Arc<Self>) -> Vec<Command> {
        self.with_term(|ControllerTerm { heartbeats, balancer }| {
            let (metadata, now) = (self.view.metadata(), now());
            let mut commands = heartbeats.fencing_changes(&metadata.nodes, now);
            commands.extend(balancer.preferred_elections(&metadata, now));
            commands
        })
    }

    /// Returns whether the commands were committed in time.
    async fn commit_decisions(self: Arc<Self>, commands: Vec<Command>) -> bool {
        let MemberContext { pace, timing, is_single, .. } = &self.context;
        let committed = pace.within(timing.session, self.commit(commands.clone()));
        let Some(Ok((_, outcomes))) = committed.await else { return false };
        let applied = commands.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        applied.filter(|_| !is_single).for_each(|(command, _)| log_fencing(command));
        true
    }

    /// Begins a term if none is in progress. A new term first looks for dead nodes, because others
    /// may have died together with the previous controller.
    fn with_term<T>(self: &Arc<Self>, work: impl FnOnce(&mut ControllerTerm) -> T) -> T {
        let (me, timing) = (self.context.me.node, self.context.timing);
        let previous = self.last_contact.borrow().filter(|&(node, _)| node != me);
        let previous = previous.map(|(node, sent)| (node, sent.into_std()));
        let mut term = self.term.lock();
        work(term.get_or_insert_with(|| {
            for node in self.view.metadata().nodes.unfenced().filter(|&node| node != me) {
                tokio::spawn(self.clone().fence_if_dead(node));
            }
            ControllerTerm {
                heartbeats: HeartbeatManager::new(me, timing, previous, now()),
                balancer: LeaderBalancer::new(timing.rebalance, now()),
            }
        }))
    }
}

fn log_fencing(command: &Command) {
    match command {
        Command::SetFencing { node, fencing: Fencing::Unfenced, .. } => {
            tracing::info!("node {node} is up and unfenced")
        }
        Command::SetFencing { node, .. } => tracing::warn!(
            "node {node} sends no heartbeats and is fenced; other nodes take over its partitions"
        ),
        _ => {}
    }
}
