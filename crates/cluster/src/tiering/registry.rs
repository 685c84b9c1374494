//! The consensus, as the bucket's claims, sweeps and uploads use it.

use std::sync::Arc;

use chiplog_bucket::{Error, Ownership, OwnershipChange, Registry, RemoteLogChange, Result};
use chiplog_log::internal::LeaderEpoch;

use crate::{Applied, ClusterMember, Command, PartitionId};

/// One node's way to what the cluster records of a bucket.
#[derive(Clone)]
pub struct ClusterRegistry {
    /// The bucket that this node was started with.
    pub url: String,
    /// This node.
    pub member: Arc<ClusterMember>,
}

impl ClusterRegistry {
    /// Has a leader's change recorded, and waits until this node's replica knows of it.
    pub async fn record(
        &self,
        partition: PartitionId,
        LeaderEpoch(leader_epoch): LeaderEpoch,
        change: RemoteLogChange,
    ) -> Result<()> {
        self.submit(Command::ChangeRemoteLog { partition, leader_epoch, change: change.into() })
            .await
    }

    /// The metadata, with every change that was committed before this call.
    pub(crate) async fn current(&self) -> Result<Applied> {
        self.member.current_metadata().await.map_err(unrecorded)
    }

    pub(crate) async fn submit(&self, command: Command) -> Result<()> {
        let outcomes = self.member.propose_and_follow(vec![command]).await.map_err(unrecorded)?;
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).map_err(unrecorded)
    }
}

impl Registry for ClusterRegistry {
    async fn ownership(&self) -> Result<Ownership> {
        Ok(self.current().await?.metadata.ownership_of(&self.url))
    }

    async fn commit(&self, change: OwnershipChange) -> Result<()> {
        self.submit(Command::ChangeOwnership { url: self.url.clone(), change }).await
    }
}

fn unrecorded(reason: impl ToString) -> Error {
    Error::Unrecorded(reason.to_string())
}
