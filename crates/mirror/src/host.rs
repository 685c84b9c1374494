//! What a mirror needs of the node that it runs on.

use std::collections::BTreeSet;
use std::sync::Arc;

use chiplog_cluster::{Command, Configs, Metadata, MirrorChange, NodeId, Replica, Topic};
use chiplog_log::internal::{Id, LeaderEpoch};
use chiplog_log::{Offset, Timestamp};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::error::Result;
use crate::messages::NodeReport;

/// A broker.
pub trait Host: Send + Sync {
    /// Its id.
    fn node(&self) -> NodeId;
    /// By the cluster's clock.
    fn time(&self) -> Timestamp;
    /// As far as its replicas have followed it.
    fn metadata(&self) -> Arc<Metadata>;
    /// Tells of each change to that.
    fn changes(&self) -> watch::Receiver<()>;
    /// The partitions of this mirror that it leads, and that are not promoted yet.
    fn led(&self, mirror: &str) -> Vec<Led>;
    /// The replication factor for a new topic. Fails if there can be no such topic.
    fn admit(&self, topic: &str, configs: &Configs) -> Result<u16, String>;
    /// Returns once the nodes have acted on the commands, or with `dry_run` changes nothing.
    fn submit(&self, commands: Vec<Command>, dry_run: bool) -> BoxFuture<'_, Vec<Result<()>>>;
    /// Returns once the nodes have acted on all that this node has, or are slow to.
    fn await_all_nodes(&self) -> BoxFuture<'_, ()>;
    /// Moves log start offsets, as DeleteRecords does.
    fn trim(&self, trims: Vec<(Led, Offset)>) -> BoxFuture<'_, ()>;
    /// Asks another node. `None` if that does not answer.
    fn report_of<'a>(&'a self, node: NodeId, mirror: &'a str) -> BoxFuture<'a, Option<NodeReport>>;
    /// The group, the topic and the partition of each committed offset that mirrors have copied, as
    /// far as the coordinators answer.
    fn mirrored_offsets(&self) -> BoxFuture<'_, Vec<(String, Id, i32)>>;
    /// Returns the groups that were left alone.
    fn commit(
        &self,
        offsets: Vec<MirroredOffset>,
    ) -> BoxFuture<'_, Result<BTreeSet<String>, String>>;
}

/// A mirrored partition that this node leads.
#[derive(Clone)]
pub struct Led {
    /// As it was in that leader epoch.
    pub topic: Arc<Topic>,
    /// It has the partition's id.
    pub replica: Arc<Replica>,
    /// The leader epoch.
    pub epoch: LeaderEpoch,
}

/// A group's offset, on its way to its coordinator.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct MirroredOffset {
    pub group: String,
    pub topic: Id,
    /// The topic's [turn](chiplog_cluster::MirroredTopic::turn) before the offset was read. In any
    /// other, the coordinator must refuse the offset.
    pub turn: u64,
    pub partition: i32,
    /// `None` deletes the offset that the mirror has copied before.
    pub offset: Option<u64>,
    /// Whether it is the start offset of a share group.
    pub is_shared: bool,
    pub metadata: String,
}

impl Led {
    pub(crate) fn stage(&self) -> Option<chiplog_cluster::MirrorStage> {
        self.topic.mirrored.as_ref().map(|it| it.stage)
    }

    pub(crate) fn stopped(&self) -> Option<&str> {
        let placed = self.topic.partitions.get(self.replica.id().index as usize)?;
        placed.mirrored.as_ref()?.stopped.as_deref()
    }
}

impl dyn Host {
    pub(crate) async fn change_all(
        &self,
        mirror: &str,
        changes: Vec<MirrorChange>,
    ) -> Vec<Result<()>> {
        let command = |change: MirrorChange| Command::ChangeMirror(mirror.into(), change.into());
        self.submit(changes.into_iter().map(command).collect(), false).await
    }

    pub(crate) async fn change(
        &self,
        mirror: &str,
        change: MirrorChange,
        dry_run: bool,
    ) -> Result<()> {
        let command = Command::ChangeMirror(mirror.into(), change.into());
        self.submit(vec![command], dry_run).await.into_iter().collect()
    }
}
