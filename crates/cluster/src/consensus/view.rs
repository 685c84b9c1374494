//! What a node knows about the consensus: who leads it, who votes, and the metadata so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Applied, Raft, Vote};
use crate::{Metadata, NodeId, Voter};

/// Reads the state of the consensus, and waits for it to change. It cannot propose or vote.
#[derive(Clone)]
pub(crate) struct ConsensusView {
    raft: Raft,
    applied: watch::Receiver<Applied>,
    /// The latest vote that any leader has sent. openraft reports a vote only once it is saved.
    leader_vote: watch::Sender<Option<Vote>>,
}

/// The state of the consensus, as its leader reports it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quorum {
    /// The node that runs the controller.
    pub leader: NodeId,
    /// openraft's term.
    pub term: u64,
    /// The index after the last committed entry.
    pub committed: u64,
    /// Each voter with the end of its log, if the leader knows that.
    pub voters: BTreeMap<Voter, Option<u64>>,
    /// The same for the observers, and for the nodes that are still catching up.
    pub learners: BTreeMap<Voter, Option<u64>>,
}

impl ConsensusView {
    pub fn new(raft: Raft, applied: watch::Receiver<Applied>) -> Self {
        Self { raft, applied, leader_vote: watch::Sender::default() }
    }

    /// The metadata as far as this node has applied it, and its later changes.
    pub fn applied(&self) -> &watch::Receiver<Applied> {
        &self.applied
    }

    pub fn metadata(&self) -> Arc<Metadata> {
        self.applied.borrow().metadata.clone()
    }

    /// Completes once this node has applied the entry at `index`.
    pub async fn await_applied(&self, index: u64) {
        let _ = self.applied.clone().wait_for(|applied| applied.index >= index).await;
    }

    pub fn is_leader(&self) -> bool {
        self.raft.server_metrics().borrow_watched().state.is_leader()
    }

    pub fn leader(&self) -> Option<Voter> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let newer = self.leader_vote.borrow().filter(|vote| *vote > metrics.vote);
        newer.map(|vote| vote.leader_id.node_id).or(metrics.current_leader)
    }

    /// The latest vote that this node has saved, or that a leader has sent it.
    pub fn vote(&self) -> Vote {
        let saved = self.raft.server_metrics().borrow_watched().vote;
        self.leader_vote.borrow().filter(|vote| *vote > saved).unwrap_or(saved)
    }

    /// Makes a new leader known as soon as its message arrives, however slow this node's disk is.
    pub fn observe_leader(&self, vote: Option<Vote>) {
        self.leader_vote.send_if_modified(|known| (vote > *known).then(|| *known = vote).is_some());
    }

    /// Whether any leader has sent this node a message since it started.
    pub fn has_observed_leader(&self) -> bool {
        self.leader_vote.borrow().is_some()
    }

    /// Completes once the leader is no longer `leader`.
    pub async fn await_leader_change(&self, leader: Option<Voter>) {
        let (mut metrics, mut votes) = (self.raft.server_metrics(), self.leader_vote.subscribe());
        while self.leader() == leader {
            tokio::select! {
                Ok(()) = metrics.changed() => {}
                _ = votes.changed() => {}
            }
        }
    }

    pub fn membership(&self) -> openraft::Membership<Voter, String> {
        self.raft.server_metrics().borrow_watched().membership_config.membership().clone()
    }

    pub fn voters(&self) -> BTreeSet<Voter> {
        self.raft.server_metrics().borrow_watched().membership_config.voter_ids().collect()
    }

    /// Whether the leader sends its entries to this node with this directory, as a voter or not.
    pub fn is_member(&self, member: Voter) -> bool {
        let metrics = self.raft.server_metrics();
        metrics.borrow_watched().membership_config.membership().get_node(&member).is_some()
    }

    /// Keeps `observers` at the members that have no vote.
    pub async fn publish_observers(self, observers: watch::Sender<BTreeSet<Voter>>) {
        let mut metrics = self.raft.server_metrics();
        loop {
            observers.send_replace(self.membership().non_write_voter_ids().collect());
            let Ok(()) = metrics.changed().await else { return };
        }
    }

    /// Like [`voters`](Self::voters), but waits until openraft has started and loaded them.
    pub async fn loaded_voters(&self) -> BTreeSet<Voter> {
        let voters = self
            .raft
            .with_raft_state(|state| state.membership_state.effective().voter_ids().collect());
        voters.await.unwrap_or_default()
    }

    /// On the leader: tells the voters that it still leads.
    pub async fn send_heartbeats(&self) {
        let _ = self.raft.trigger().heartbeat().await;
    }

    /// On the leader: has a majority confirm that it still leads, and returns an index that covers
    /// every committed entry. This waits for no disk.
    pub async fn read_index(&self) -> Result<u64, &'static str> {
        let confirmed = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
        Ok(confirmed.or(Err("no majority of the voters is up"))?.read_log_id().index())
    }

    /// The same, but it asks nobody while a majority has just confirmed the leader. After a
    /// transfer of the leadership, the index can be a moment out of date.
    pub async fn recent_index(&self) -> Result<u64, &'static str> {
        match self.raft.get_local_read_linearizer(ReadPolicy::LeaseRead).await {
            Ok(leased) => Ok(leased.read_log_id().index()),
            Err(_) => self.read_index().await,
        }
    }

    /// On the leader, which is node `me`: describes the consensus.
    pub async fn describe_quorum(&self, me: NodeId) -> Result<Quorum, &'static str> {
        let committed = self.read_index().await? + 1;
        self.await_applied(committed - 1).await;
        let metrics = self.raft.metrics().borrow_watched().clone();
        if metrics.membership_config.log_id().is_some_and(|id| id.index >= committed) {
            return Err("the voters are changing");
        }
        let end = |voter| Some((*metrics.replication.as_ref()?.get(&voter)?)?.index + 1);
        let with_end = |voter| (voter, end(voter));
        Ok(Quorum {
            leader: me,
            term: metrics.current_term,
            committed,
            voters: self.membership().voter_ids().map(with_end).collect(),
            learners: self.membership().non_write_voter_ids().map(with_end).collect(),
        })
    }

    /// Completes when openraft has stopped. Returns its fatal error, if it reported one.
    pub async fn await_stop(&self) -> Option<String> {
        // These change rarely, and end with openraft.
        let mut changes = self.raft.server_metrics();
        while changes.changed().await.is_ok() {}
        self.raft.metrics().borrow_watched().running_state.as_ref().err().map(ToString::to_string)
    }
}
