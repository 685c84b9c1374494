//! Changing the voters: seating a node, replacing its old self, and dropping one that was removed.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::ChangeMembers;

use super::{Failure, Node, Request};
use crate::{NodeId, Voter};

impl Node {
    /// Makes `voter` a learner, and once it has caught up, a voter in the place of its old self.
    pub(super) async fn seat(
        &self,
        caller: NodeId,
        voter: Voter,
        address: String,
    ) -> Result<(), Failure> {
        let (id, patience) = (voter.node, 4 * self.options.timing.session);
        if let Some(leader) = self.leader().filter(|&leader| leader != self.me)
            && caller == id
            && leader.node != id
        {
            return Ok(self
                .network
                .call_paced(leader.node, Request::Join(voter, address), patience)
                .await?);
        }
        self.apply(self.confirm().await?).await;
        let metadata = self.metadata();
        let is_seated = || self.voters().contains(&voter) && !metadata.removed.contains(&id);
        if is_seated() {
            self.network.peers.learn(id, &address);
            return Ok(());
        } else if !metadata.nodes.0.contains_key(&id) {
            return Err(
                format!("it has no node {id}; run chiplog cluster add {id}={address}").into()
            );
        } else if metadata.nodes.is_live(id) {
            return Err(format!("another node {id} is up").into());
        }
        let _turn = self.regrouping.lock().await;
        self.network.peers.learn(id, &address);
        self.in_time(patience, self.raft.add_learner(voter, address, true)).await??;
        let others = self.voters().into_iter().filter(|other| other.node != id);
        self.regroup(others.chain([voter]).collect()).await?;
        tracing::info!("node {id} has joined");
        Ok(())
    }

    async fn in_time<T>(
        &self,
        span: Duration,
        change: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        Ok(self.pace().within(span, change).await.ok_or("the voters did not change in time")?)
    }

    async fn regroup(&self, voters: BTreeSet<Voter>) -> Result<(), Failure> {
        // It takes two entries.
        let patience = self.pace().stretch(self.options.timing.lease());
        let change = ChangeMembers::ReplaceAllVoters(voters);
        self.in_time(patience, self.raft.change_membership(change, false)).await??;
        Ok(())
    }

    /// Finishes a change of voters that was interrupted, and drops those that have no node any more.
    pub(super) async fn tidy_voters(&self) -> Result<(), Failure> {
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
        let over: BTreeSet<_> = self.members().non_write_voter_ids().filter(is_over).collect();
        if !over.is_empty() {
            let removal = self.raft.change_membership(ChangeMembers::RemoveNodes(over), false);
            self.in_time(self.options.timing.lease(), removal).await??;
        }
        Ok(())
    }
}
