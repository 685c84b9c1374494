//! Routing each request from a member to the part that answers it.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;

use super::Error;
use super::context::MemberContext;
use super::controller::{Controller, VoterChanges};
use super::elections::ElectionPacer;
use super::error::ControlFailure;
use super::lease::Lease;
use super::phase::Phase;
use super::progress::ProgressWatch;
use super::succession::Succession;
use crate::NodeId;
use crate::consensus::{ConsensusView, LOST_HISTORY, LogStore, Raft, RaftMessage};
use crate::peers::{Answer, answer};
use crate::rpc::ControlRequest;

/// Answers the requests of other nodes, and this node's own while it runs the controller.
pub(crate) struct ControlHandler {
    pub(super) context: MemberContext,
    pub(super) raft: Raft,
    pub(super) view: ConsensusView,
    pub(super) log: LogStore,
    pub(super) elections: Arc<ElectionPacer>,
    pub(super) succession: Succession,
    pub(super) controller: Arc<Controller>,
    pub(super) voters: Arc<VoterChanges>,
    pub(super) progress: ProgressWatch,
    pub(super) lease: Arc<Lease>,
    pub(super) phase: watch::Sender<Phase>,
}

impl ControlHandler {
    pub async fn handle(&self, caller: NodeId, request: ControlRequest) -> Answer {
        let me = self.context.me;
        match request {
            ControlRequest::Consensus(voter, _) | ControlRequest::LastEntry(voter)
                if voter != me =>
            {
                answer::<()>(Err("the node at this address no longer has that voter's directory"))
            }
            ControlRequest::Consensus(_, message) => self.deliver(*message).await,
            ControlRequest::LastEntry(_) => answer(Ok::<_, ControlFailure>(self.log.last())),
            ControlRequest::DeadLeader => {
                answer(Ok::<_, ControlFailure>(self.succession.dead_leader()))
            }
            ControlRequest::Join(voter, address) => {
                answer(self.voters.handle_join(caller, voter, address).await)
            }
            ControlRequest::Heartbeat(heartbeat) => {
                answer(self.controller.handle_heartbeat(caller, heartbeat).await)
            }
            ControlRequest::Propose(commands) => answer(self.controller.commit(commands).await),
            ControlRequest::DescribeQuorum => answer(self.view.describe_quorum(me.node).await),
            ControlRequest::AwaitLogsOpen(index) => {
                self.progress.await_logs_open(index).await;
                answer(Ok::<_, ControlFailure>(()))
            }
            ControlRequest::AwaitDrained(index) => {
                self.progress.await_drained(index).await;
                answer(Ok::<_, ControlFailure>(()))
            }
        }
    }

    /// A connection that carried the heartbeats of `node` has closed, so its process may have ended.
    pub async fn handle_hang_up(self: Arc<Self>, node: NodeId) {
        match self.view.is_leader() {
            true => self.controller.clone().fence_if_dead(node).await,
            false => self.succession.replace_if_dead(node).await,
        }
    }

    /// Passes a message to openraft, unless it would be unsafe for a node that may have lost entries,
    /// or whose leader has.
    async fn deliver(&self, mut message: RaftMessage) -> Answer {
        if message.entry_ids().into_iter().any(|id| self.log.is_contradicted_by(id)) {
            self.stop_serving();
            return answer::<()>(Err("this node has applied other changes to the metadata"));
        }
        if message.candidate_last_log().is_some_and(|last| !self.elections.may_vote_for(last)) {
            return answer::<()>(Err("another voter may have a longer log than the candidate"));
        }
        if matches!(message, RaftMessage::TransferLeader(_)) {
            self.elections.yield_to_successor();
        }
        if let Some(leader) = self.succession.dead_leader() {
            message.waive_lease_of(leader);
        }
        self.view.observe_leader(message.leader_vote());
        message.deliver(&self.raft, &self.context.pace).await
    }

    /// Ends the lease and fails the member, because its metadata contradicts the leader's.
    fn stop_serving(&self) {
        self.lease.renew(Some(Instant::now()));
        let failed = Phase::Failed(Error::CannotJoin(LOST_HISTORY.into()));
        if !matches!(self.phase.send_replace(failed), Phase::Failed(_)) {
            tracing::error!("{LOST_HISTORY}");
        }
    }
}
