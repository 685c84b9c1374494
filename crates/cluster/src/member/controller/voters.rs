//! Changing the members of the consensus: adding a node, replacing its old directory, giving and
//! taking votes, and dropping a removed node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::time::Instant;

use super::quorum::{Health, Member, next_voters, voter_count};
use crate::consensus::{ConsensusView, Raft};
use crate::member::context::MemberContext;
use crate::member::error::ControlFailure;
use crate::peers::Peers;
use crate::rpc::{ControlClient, ControlRequest};
use crate::{Fencing, Metadata, NodeId, Voter};

/// A voter that has been fenced for so many sessions gives its vote to an observer.
const LOST_SESSIONS: u32 = 5;
/// An observer that lacks more entries than this is not ready to vote.
const MOST_LAG: u64 = 64;

/// Changes the membership of the consensus, one change at a time.
pub(crate) struct VoterChanges {
    context: MemberContext,
    raft: Raft,
    view: ConsensusView,
    client: ControlClient,
    peers: Arc<Peers>,
    /// Held during a change. It says since when each node has been seen to be fenced.
    changing: tokio::sync::Mutex<BTreeMap<NodeId, Instant>>,
}

impl VoterChanges {
    pub(in crate::member) fn new(
        context: MemberContext,
        raft: Raft,
        view: ConsensusView,
        client: ControlClient,
        peers: Arc<Peers>,
    ) -> Self {
        Self { context, raft, view, client, peers, changing: Default::default() }
    }

    /// Adds `voter` as an observer. Once it has caught up, it replaces any other member with its
    /// node id, and votes if that one did or if there are too few voters. A node that does not lead
    /// forwards the request, but only once.
    pub async fn handle_join(
        &self,
        caller: NodeId,
        voter: Voter,
        address: String,
    ) -> Result<(), ControlFailure> {
        let (id, timeout) = (voter.node, 4 * self.context.timing.session);
        if let Some(leader) = self.view.leader().filter(|&leader| leader != self.context.me)
            && caller == id
            && leader.node != id
        {
            let request = ControlRequest::Join(voter, address);
            return Ok(self.client.call_paced(leader.node, request, timeout).await?);
        }
        self.view.await_applied(self.view.read_index().await?).await;
        let metadata = self.view.metadata();
        let is_member =
            self.view.voters().contains(&voter) || self.members_of(id) == [voter].into();
        if is_member && !metadata.removed.contains(&id) {
            self.peers.set_address(id, &address);
            return Ok(());
        } else if !metadata.nodes.0.contains_key(&id) {
            let advice = format!("run chiplog cluster add {id}={address}");
            return Err(format!("the cluster has no node {id}; {advice}").into());
        } else if metadata.nodes.is_unfenced(id) {
            return Err(format!("another node {id} is up").into());
        }
        let _changing = self.changing.lock().await;
        self.peers.set_address(id, &address);
        self.within(timeout, self.raft.add_learner(voter, address, true)).await??;
        let (mut voters, nodes) = (self.view.voters(), self.view.membership().nodes().count());
        let has_voted = voters.extract_if(.., |other| other.node == id).count() > 0;
        if has_voted || voters.len() < voter_count(nodes + 1 - self.members_of(id).len()) {
            voters.insert(voter);
            self.set_voters(voters).await?;
        }
        self.drop_observers(&self.members_of(id) - &[voter].into()).await?;
        tracing::info!("node {id} has joined");
        Ok(())
    }

    /// Makes the next change that is due: finishes an interrupted one, chooses other voters, or
    /// drops the observers that are of removed nodes, or were left by a join that failed.
    pub async fn review(&self) -> Result<(), ControlFailure> {
        let Ok(mut fenced_since) = self.changing.try_lock() else { return Ok(()) };
        let (membership, metadata) = (self.view.membership(), self.view.metadata());
        if let [_, .., latest] = membership.get_joint_config().as_slice() {
            return self.set_voters(latest.clone()).await;
        }
        let mut directories = BTreeMap::<_, usize>::new();
        membership
            .nodes()
            .for_each(|(member, _)| *directories.entry(member.node).or_default() += 1);
        let is_obsolete = |observer: &Voter| {
            metadata.removed.contains(&observer.node) || directories[&observer.node] > 1
        };
        let obsolete = BTreeSet::from_iter(membership.non_write_voter_ids().filter(is_obsolete));
        if !obsolete.is_empty() {
            return self.drop_observers(obsolete).await;
        }
        fenced_since.retain(|&node, _| {
            directories.contains_key(&node) && !metadata.nodes.is_unfenced(node)
        });
        let voters = BTreeSet::from_iter(membership.voter_ids());
        let member = |(&id, _): (&Voter, _)| {
            let health = self.health_of(id, &metadata, &mut fenced_since);
            Member { id, rack: metadata.nodes.rack(id.node), votes: voters.contains(&id), health }
        };
        let Some(next) = next_voters(membership.nodes().map(member).collect()) else {
            return Ok(());
        };
        self.set_voters(next).await?;
        let nodes = Vec::from_iter(self.view.voters().iter().map(|voter| voter.node.to_string()));
        tracing::info!("the voters are now the nodes {}", nodes.join(", "));
        Ok(())
    }

    fn health_of(
        &self,
        member: Voter,
        metadata: &Metadata,
        fenced_since: &mut BTreeMap<NodeId, Instant>,
    ) -> Health {
        let MemberContext { me, pace, timing, .. } = &self.context;
        match metadata.nodes.0.get(&member.node).map(|node| node.fencing) {
            _ if metadata.removed.contains(&member.node) => Health::Removed,
            _ if member == *me => Health::Leading,
            Some(Fencing::Unfenced) if self.has_caught_up(member) => Health::Fit,
            Some(Fencing::Unfenced) => Health::Doubtful,
            Some(Fencing::ShutDown) => Health::Lost,
            Some(Fencing::Fenced) | None => {
                let since = fenced_since.entry(member.node).or_insert_with(Instant::now);
                let is_lost = since.elapsed() > pace.stretch(LOST_SESSIONS * timing.session);
                if is_lost { Health::Lost } else { Health::Doubtful }
            }
        }
    }

    fn has_caught_up(&self, member: Voter) -> bool {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let matched = metrics.replication.as_ref().and_then(|all| *all.get(&member)?);
        matched.is_some_and(|id| Some(id.index + MOST_LAG) >= metrics.last_log_index)
    }

    fn members_of(&self, node: NodeId) -> BTreeSet<Voter> {
        self.view.membership().nodes().map(|(&id, _)| id).filter(|id| id.node == node).collect()
    }

    /// Those that lose their vote become observers.
    async fn set_voters(&self, mut voters: BTreeSet<Voter>) -> Result<(), ControlFailure> {
        // A removed leader that stayed as an observer would go on leading. But openraft keeps all
        // who lose their votes, or none. So such a leader leaves any other demotion to the next.
        let removed = &self.view.metadata().removed;
        let keeps = !removed.contains(&self.context.me.node);
        if !keeps {
            voters.extend(self.view.voters().iter().filter(|voter| !removed.contains(&voter.node)));
        }
        // The change takes two entries, so its timeout is stretched twice.
        let timeout = self.context.pace.stretch(self.context.timing.lease());
        let change = ChangeMembers::ReplaceAllVoters(voters);
        self.within(timeout, self.raft.change_membership(change, keeps)).await??;
        Ok(())
    }

    async fn drop_observers(&self, observers: BTreeSet<Voter>) -> Result<(), ControlFailure> {
        if !observers.is_empty() {
            let removal = self.raft.change_membership(ChangeMembers::RemoveNodes(observers), false);
            self.within(self.context.timing.lease(), removal).await??;
        }
        Ok(())
    }

    async fn within<T>(
        &self,
        timeout: Duration,
        change: impl Future<Output = T>,
    ) -> Result<T, ControlFailure> {
        let changed = self.context.pace.within(timeout, change).await;
        Ok(changed.ok_or("the voters did not change in time")?)
    }
}
