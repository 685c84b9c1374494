//! Changing the voters: adding a node, replacing its old directory, and dropping a removed node.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::ChangeMembers;

use crate::consensus::{ConsensusView, Raft};
use crate::member::context::MemberContext;
use crate::member::error::ControlFailure;
use crate::peers::Peers;
use crate::rpc::{ControlClient, ControlRequest};
use crate::{NodeId, Voter};

/// Changes the membership of the consensus, one change at a time.
pub(crate) struct VoterChanges {
    context: MemberContext,
    raft: Raft,
    view: ConsensusView,
    client: ControlClient,
    peers: Arc<Peers>,
    /// Held during a change.
    changing: tokio::sync::Mutex<()>,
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

    /// Adds `voter` as a learner. Once it has caught up, it becomes a voter and replaces any other
    /// voter with its node id. A node that does not lead forwards the request, but only once.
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
        if self.view.voters().contains(&voter) && !metadata.removed.contains(&id) {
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
        let others = self.view.voters().into_iter().filter(|other| other.node != id);
        self.set_voters(others.chain([voter]).collect()).await?;
        tracing::info!("node {id} has joined");
        Ok(())
    }

    /// Finishes an interrupted change of voters, and drops the voters of removed nodes. Then it
    /// drops learners that will never vote, because their node was removed or is up as another
    /// voter.
    pub async fn clean_up(&self) -> Result<(), ControlFailure> {
        let Ok(_changing) = self.changing.try_lock() else { return Ok(()) };
        let (membership, metadata) = (self.view.membership(), self.view.metadata());
        let configs = membership.get_joint_config();
        let latest = configs.last().into_iter().flatten().copied();
        let wanted: BTreeSet<_> = latest.filter(|v| !metadata.removed.contains(&v.node)).collect();
        if *configs != [wanted.clone()] && !wanted.is_empty() {
            return self.set_voters(wanted).await;
        }
        let is_obsolete = |learner: &Voter| {
            metadata.removed.contains(&learner.node) || metadata.nodes.is_unfenced(learner.node)
        };
        let obsolete: BTreeSet<_> =
            self.view.membership().non_write_voter_ids().filter(is_obsolete).collect();
        if !obsolete.is_empty() {
            let removal = self.raft.change_membership(ChangeMembers::RemoveNodes(obsolete), false);
            self.within(self.context.timing.lease(), removal).await??;
        }
        Ok(())
    }

    async fn set_voters(&self, voters: BTreeSet<Voter>) -> Result<(), ControlFailure> {
        // The change takes two entries, so its timeout is stretched twice.
        let timeout = self.context.pace.stretch(self.context.timing.lease());
        let change = ChangeMembers::ReplaceAllVoters(voters);
        self.within(timeout, self.raft.change_membership(change, false)).await??;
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
