//! Acting at once on a node whose process has ended, without waiting for a timeout.

use std::io;
use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, UnexpectedEof};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::context::MemberContext;
use crate::consensus::{ConsensusView, Raft, Vote};
use crate::rpc::{ControlClient, ControlRequest};
use crate::{NodeId, Voter};

/// Whether the process of `node` has ended. That shows in a refused connection, or in an answer
/// from a new directory that is not a member.
pub(super) async fn is_dead(node: NodeId, client: &ControlClient, view: &ConsensusView) -> bool {
    let is_refused = |error: io::Error| {
        matches!(error.kind(), ConnectionRefused | ConnectionReset | UnexpectedEof)
    };
    client.probe(node).await.map_or_else(is_refused, |hello| !view.is_member(hello.voter))
}

/// Replaces a dead leader of the consensus before its lease has run out.
///
/// Each voter decides for itself that the leader is dead, and nobody stands until a majority has. So
/// a voter that is wrong about it changes nothing.
pub(super) struct Succession {
    context: MemberContext,
    raft: Raft,
    view: ConsensusView,
    client: ControlClient,
    /// The vote of the last leader that was found dead. A leader never resumes after a restart.
    dead_leader: Mutex<Option<Vote>>,
}

impl Succession {
    pub fn new(
        context: MemberContext,
        raft: Raft,
        view: ConsensusView,
        client: ControlClient,
    ) -> Self {
        Self { context, raft, view, client, dead_leader: Mutex::default() }
    }

    /// The leader whose lease no longer keeps this node from voting.
    pub fn dead_leader(&self) -> Option<Vote> {
        *self.dead_leader.lock()
    }

    /// If `node` leads and is dead, the voters stand one after another until one has been voted for.
    pub async fn replace_if_dead(&self, node: NodeId) {
        let MemberContext { me, pace, timing, .. } = &self.context;
        let (vote, voters) = (self.view.vote(), self.view.voters());
        let is_leader = self.view.leader().is_some_and(|leader| leader.node == node)
            && vote.leader_id.node_id.node == node;
        let mut successors = voters.iter().filter(|voter| voter.node != node);
        let Some(rank) = successors.position(|voter| voter == me).filter(|_| is_leader) else {
            return;
        };
        if !is_dead(node, &self.client, &self.view).await
            || self.dead_leader.lock().replace(vote) == Some(vote)
        {
            return;
        }
        // Even the first waits a moment, so that the others have found the leader dead too.
        sleep(timing.session / 80 + pace.stretch(timing.session / 20) * rank as u32).await;
        let others = voters.iter().filter(|voter| voter.node != node && *voter != me);
        let ask = |voter: &Voter| {
            self.client.call(voter.node, ControlRequest::DeadLeader, timing.session / 10)
        };
        let answers: Vec<io::Result<Option<Vote>>> = join_all(others.map(ask)).await;
        let agreeing = 1 + answers.into_iter().flatten().filter(|&dead| dead == Some(vote)).count();
        if 2 * agreeing > voters.len()
            && self.view.vote() == vote
            && self.raft.runtime_config().is_elect_enabled()
        {
            let _ = self.raft.trigger().elect(false).await;
        }
    }
}
