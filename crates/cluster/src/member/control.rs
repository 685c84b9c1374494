//! Answering other nodes, and the work of the one that leads the consensus.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, UnexpectedEof};
use std::sync::Arc;
use std::time::Instant;

use chiplog_log::Id;
use openraft::ChangeMembers;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Error, Node, Outcomes, Phase, Request};
use crate::consensus::{Message, Proposal};
use crate::peers::{Answer, Purpose, answer};
use crate::{Command, Controller, NodeId, Run, Standing, Voter};

/// How the consensus stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quorum {
    /// The node with the controller.
    pub leader: NodeId,
    /// openraft's term.
    pub term: u64,
    /// The end of what is committed.
    pub committed: u64,
    /// Each with the end of its log, if that is known.
    pub voters: BTreeMap<Voter, Option<u64>>,
    /// The same for those that are catching up.
    pub learners: BTreeMap<Voter, Option<u64>>,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Node {
    pub(super) async fn answer(self: Arc<Self>, caller: NodeId, request: Request) -> Answer {
        match request {
            Request::Consensus(voter, message) if voter == self.me => {
                let known = self.raft.server_metrics().borrow().vote;
                if matches!(&*message, Message::Append(append) if append.vote >= known) {
                    *self.last_append.lock() = Some(Instant::now());
                }
                message.deliver(&self.raft).await
            }
            Request::Reverted(voter) => answer(self.retire(voter)),
            Request::MissesLeader => answer(Ok::<_, Failure>(self.misses_leader())),
            Request::Consensus(..) => answer::<()>(Err("that voter's directory is gone")),
            Request::Join(voter, address) => answer(self.seat(caller, voter, address).await),
            Request::Beat(run) => answer(self.hear(caller, run).await),
            Request::Propose(commands) => answer(self.write(commands).await),
            Request::Quorum => answer(self.describe().await),
            Request::Settle(index) => {
                self.settle(index).await;
                answer(Ok::<_, Failure>(()))
            }
        }
    }

    /// The next start finds a new directory id, and joins under that.
    fn retire(&self, voter: Voter) -> Result<(), Failure> {
        if voter == self.me && self.store.directory_id()? == voter.directory {
            self.store.set_identity(&self.store.cluster_id(), Id::random())?;
            let dir = self.store.dir();
            let reason = format!(
                "{dir:?} is an older copy of this node's directory; start it again, and it catches up"
            );
            self.phase.send_replace(Phase::Failed(Error::CannotJoin(reason)));
        }
        Ok(())
    }

    /// The index that is committed, once a majority has confirmed that this node still leads.
    async fn confirm(&self) -> Result<u64, Failure> {
        let confirmed = self.raft.ensure_linearizable().await;
        Ok(confirmed.or(Err("no majority of the nodes is up"))?.map_or(0, |id| id.index))
    }

    async fn hear(self: &Arc<Self>, node: NodeId, run: Option<Run>) -> Result<u64, Failure> {
        if let Some(run) = run.filter(|_| self.is_leader()) {
            self.with_controller(|controller| controller.hear(node, run, Instant::now()));
            if !self.metadata().nodes.is_live(node) {
                self.news.notify_one();
            }
        }
        self.confirm().await
    }

    async fn write(&self, commands: Vec<Command>) -> Result<(u64, Outcomes), Failure> {
        let version = commands.iter().map(Command::version).max().unwrap_or_default();
        let is_older = |node: &crate::Node| node.run.is_some() && node.version < version;
        if self.metadata().nodes.0.values().any(is_older) {
            return Err("a node must be upgraded first".into());
        }
        let written = self.raft.client_write(Proposal { version, commands }).await?;
        Ok((written.log_id.index, written.data))
    }

    async fn describe(&self) -> Result<Quorum, Failure> {
        let committed = self.confirm().await? + 1;
        let metrics = self.raft.metrics().borrow().clone();
        if metrics.membership_config.log_id().is_some_and(|id| id.index >= committed) {
            return Err("the voters are changing".into());
        }
        let end = |voter| Some((*metrics.replication.as_ref()?.get(&voter)?)?.index + 1);
        let with_end = |voter| (voter, end(voter));
        Ok(Quorum {
            leader: self.me.node,
            term: metrics.current_term,
            committed,
            voters: self.members().voter_ids().map(with_end).collect(),
            learners: self.members().learner_ids().map(with_end).collect(),
        })
    }

    /// Makes `voter` a learner, and once it has caught up, a voter in the place of its old self.
    async fn seat(&self, caller: NodeId, voter: Voter, address: String) -> Result<(), Failure> {
        let (id, patience) = (voter.node, 4 * self.options.timing.session);
        let leader = self.raft.server_metrics().borrow().current_leader;
        if let Some(leader) = leader.filter(|&leader| leader != self.me)
            && caller == id
            && leader.node != id
        {
            return Ok(self
                .calls
                .call(leader.node, &Request::Join(voter, address), patience)
                .await?);
        }
        self.confirm().await?;
        let metadata = self.metadata();
        let is_seated = || self.voters().contains(&voter) && !metadata.removed.contains(&id);
        if is_seated() {
            self.calls.peers.learn(id, &address);
            return Ok(());
        } else if !metadata.nodes.0.contains_key(&id) {
            return Err(
                format!("it has no node {id}; run chiplog cluster add {id}={address}").into()
            );
        } else if metadata.nodes.is_live(id) {
            return Err(format!("another node {id} is up").into());
        }
        let _turn = self.regrouping.lock().await;
        self.calls.peers.learn(id, &address);
        timeout(patience, self.raft.add_learner(voter, address, true)).await??;
        let others = self.voters().into_iter().filter(|other| other.node != id);
        self.regroup(others.chain([voter]).collect()).await?;
        tracing::info!("node {id} has joined");
        Ok(())
    }

    async fn regroup(&self, voters: BTreeSet<Voter>) -> Result<(), Failure> {
        let patience = self.options.timing.lease();
        let change = ChangeMembers::ReplaceAllVoters(voters);
        timeout(patience, self.raft.change_membership(change, false)).await??;
        Ok(())
    }

    /// Finishes a change of voters that was interrupted, and drops those that have no node any more.
    async fn tidy_voters(&self) -> Result<(), Failure> {
        let Ok(_turn) = self.regrouping.try_lock() else { return Ok(()) };
        let (members, metadata) = (self.members(), self.metadata());
        let configs = members.get_joint_config();
        let latest = configs.last().into_iter().flatten().copied();
        let wanted: BTreeSet<_> = latest.filter(|v| !metadata.removed.contains(&v.node)).collect();
        if *configs != [wanted.clone()] && !wanted.is_empty() {
            return self.regroup(wanted).await;
        }
        let is_over = |learner: &Voter| {
            metadata.removed.contains(&learner.node) || metadata.nodes.is_live(learner.node)
        };
        let over: BTreeSet<_> = self.members().learner_ids().filter(is_over).collect();
        if !over.is_empty() {
            let removal = self.raft.change_membership(ChangeMembers::RemoveNodes(over), false);
            timeout(self.options.timing.lease(), removal).await??;
        }
        Ok(())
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
