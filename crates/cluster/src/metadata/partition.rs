//! The state of one partition: its replicas, its leader, its ISR and its ELR.
//!
//! `election.rs` chooses leaders, and `change.rs` has the other transitions.

use std::collections::BTreeMap;

use chiplog_bucket::{PartitionCopy, RemoteLog};
use chiplog_log::Offset;
use chiplog_log::internal::{PartitionConfig, ProducerId};
use serde::{Deserialize, Serialize};

use super::{LogReach, MirroredPartition, NodeId, Nodes, Outline};

/// One partition.
///
/// A replica is *complete* if it has every record below the high watermark. The members of the ISR
/// and of the ELR are complete.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Partition {
    /// Its nodes, the preferred leader first. During a reassignment, both the new and the old.
    pub replicas: Vec<NodeId>,
    /// The leader is in the ISR. It stays the leader while it is fenced, if no other replica can
    /// take over: see [`unfenced_leader`](Self::unfenced_leader).
    pub leader: Option<NodeId>,
    /// Rises with each election, whenever offsets might be reused, and when a fresh copy begins.
    #[serde(rename = "epoch")]
    pub leader_epoch: i32,
    /// Rises with every change to this struct, except to `remote`.
    #[serde(rename = "version")]
    pub partition_epoch: u64,
    /// The in-sync replicas. The high watermark waits for all of them.
    #[serde(rename = "in_sync")]
    pub isr: Vec<NodeId>,
    /// The eligible leader replicas. They left the ISR when it became too small for the high
    /// watermark to advance, so they are still complete.
    #[serde(rename = "eligible", skip_serializing_if = "Vec::is_empty")]
    pub elr: Vec<NodeId>,
    /// Whether the ELR lacks records that the leader had when it stopped taking writes. Producers
    /// with `acks=1` rely on those, so the ELR is not elected while the ISR may return.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_elr_behind: bool,
    /// Replicas that were complete until a crash that may have cost them records, like Kafka's last
    /// known ELR. Each has its *claim*, once it has reported how far its log reaches.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub crashed: BTreeMap<NodeId, Option<LogReach>>,
    /// Replicas that were complete until a crash, and have not been compared with another since.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unverified: Vec<NodeId>,
    /// The outlines that replicas have reported for that comparison, in this leader epoch.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outlines: BTreeMap<NodeId, Outline>,
    /// Replicas that had reported no outline when a comparison elected a leader. They may have
    /// records that the leader lacks. A replica leaves this list when it joins the ISR.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unheard: Vec<NodeId>,
    /// The leader epoch that began with the last unclean election.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unclean_epoch: Option<i32>,
    /// A replica with committed records that the last leader lacked. While this is set, only an
    /// unclean election gives the partition a leader.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disputed_by: Option<NodeId>,
    /// The replica that the leader is handing over to. It is unfenced and in the ISR.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<NodeId>,
    /// Replicas that are being copied into an empty log, until they join the ISR.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copying: Vec<NodeId>,
    /// Set when a replica is discarded, until a leader has found that its own log works. No replica
    /// gives up its old log meanwhile.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_source: bool,
    /// Whether it has ever had more than one replica, so that its log may have been a follower's.
    #[serde(rename = "shared")]
    pub was_replicated: bool,
    /// For an adopted or restored partition, the replication factor that it had before. 0 for other
    /// partitions, and after the first reassignment.
    #[serde(rename = "wanted", skip_serializing_if = "is_zero")]
    pub original_factor: usize,
    /// The reassignment in progress.
    #[serde(rename = "moving", skip_serializing_if = "Option::is_none")]
    pub reassignment: Option<Box<Reassignment>>,
    /// Its history in the bucket, and its log start offset. A cluster without a bucket has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote: Option<Box<RemoteLog>>,
    /// Set from a topic's restore until its leader has made its log. No replica has a role meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<Box<Seed>>,
    /// The records before this offset were restored or mirrored from another topic.
    #[serde(skip_serializing_if = "is_zero")]
    pub inherited: u64,
    /// Set while it takes only a mirror's copies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirrored: Option<Box<MirroredPartition>>,
    /// The leader epochs before this one are those of a mirror's source.
    #[serde(skip_serializing_if = "is_zero")]
    pub first_epoch: i32,
}

fn is_zero<T: Default + PartialEq>(count: &T) -> bool {
    *count == T::default()
}

/// What a restored partition's log is made from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seed {
    /// Its records.
    pub copy: PartitionCopy,
    /// The producers whose open transactions commit. All others are aborted.
    pub commits: Vec<ProducerId>,
}

/// The replicas of a partition before and after a reassignment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Reassignment {
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
}

/// All that decisions about a partition depend on, apart from the partition itself.
pub(super) struct PartitionRules<'a> {
    pub nodes: &'a Nodes,
    /// `min.insync.replicas`, if it is set.
    pub min_isr: Option<usize>,
    pub unclean_election: bool,
    /// Whether a planned change of leader is a handover. In version 1 it was a plain election.
    pub hands_over: bool,
}

impl PartitionRules<'_> {
    /// The current leader, if it must hand over before another replica leads.
    pub fn incumbent(&self, partition: &Partition) -> Option<NodeId> {
        partition.unfenced_leader(self.nodes).filter(|_| self.hands_over)
    }

    /// The smallest ISR with which the high watermark advances, at this replication factor.
    pub fn min_isr(&self, factor: usize) -> usize {
        self.min_isr.map_or(factor / 2 + 1, |wanted| wanted.min(factor))
    }
}

impl Partition {
    /// The records before this offset were written to another topic.
    pub fn inherited_end(&self) -> Offset {
        self.mirrored.as_ref().map_or(Offset(self.inherited), |_| PartitionConfig::STILL_COPYING)
    }

    /// A new partition, or `None` if all of its nodes are fenced.
    pub(super) fn new(replicas: Vec<NodeId>, nodes: &Nodes) -> Option<Self> {
        let isr: Vec<_> = replicas.iter().copied().filter(|&n| nodes.is_unfenced(n)).collect();
        let (leader, was_replicated) = (Some(*isr.first()?), replicas.len() > 1);
        Some(Self { leader, was_replicated, replicas, isr, ..Self::default() })
    }

    /// A partition that exists only on `node`. It gets `factor` replicas again once the cluster has
    /// that many nodes.
    pub fn alone(node: NodeId, leader_epoch: i32, factor: usize) -> Self {
        Self {
            replicas: vec![node],
            isr: vec![node],
            leader_epoch,
            was_replicated: factor > 1,
            original_factor: if factor > 1 { factor } else { 0 },
            ..Self::default()
        }
    }

    /// The node that serves the partition, if any does.
    pub fn unfenced_leader(&self, nodes: &Nodes) -> Option<NodeId> {
        self.leader.filter(|&leader| nodes.is_unfenced(leader))
    }

    /// Whether consumers may read the committed records of the follower on `node`. Outside the ISR,
    /// or without a leader, it could fall behind without limit.
    pub fn is_readable_follower(&self, node: NodeId, nodes: &Nodes) -> bool {
        self.unfenced_leader(nodes).is_some_and(|leader| leader != node)
            && self.can_take_over(node, nodes)
            && self.seed.is_none()
    }

    /// What is recorded of its part in the bucket.
    pub fn remote_log(&self) -> RemoteLog {
        self.remote.as_deref().copied().unwrap_or_default()
    }

    /// Whether the bucket has spans of it.
    pub fn has_history(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.head().is_some())
    }

    /// The number of replicas, without those that a reassignment is adding.
    pub fn replication_factor(&self) -> usize {
        self.original_replicas().len()
    }

    /// The replicas as they were before the reassignment in progress.
    pub(super) fn original_replicas(&self) -> &[NodeId] {
        self.reassignment.as_ref().map_or(&self.replicas, |reassignment| &reassignment.from)
    }

    /// Whether the replica on `node` has every record below the high watermark.
    pub(crate) fn is_complete(&self, node: NodeId) -> bool {
        self.isr.contains(&node) || self.elr.contains(&node)
    }

    /// Whether the replica on `node` could be handed the leadership now.
    pub(super) fn can_take_over(&self, node: NodeId, nodes: &Nodes) -> bool {
        self.isr.contains(&node) && nodes.is_unfenced(node)
    }

    /// Whether the replica on `node` may be discarded, because another replica is complete.
    pub fn can_spare(&self, node: NodeId) -> bool {
        self.isr.iter().chain(&self.elr).any(|&other| other != node)
    }

    /// Whether no replica is complete, so that an election waits for the claims of crashed
    /// replicas.
    pub(crate) fn awaits_claims(&self) -> bool {
        self.isr.is_empty() && self.elr.is_empty()
    }

    /// Whether an election waits for the replicas to report their outlines.
    pub(crate) fn awaits_outlines(&self, nodes: &Nodes) -> bool {
        let is_candidate = |&node: &NodeId| self.is_complete(node) && nodes.is_unfenced(node);
        self.unfenced_leader(nodes).is_none()
            && self.disputed_by.is_none()
            && self.unverified.iter().any(is_candidate)
    }

    /// Whether an unclean election may have dropped a committed record of this leader epoch.
    pub(crate) fn may_have_lost(&self, leader_epoch: Option<i32>) -> bool {
        leader_epoch < self.unclean_epoch
    }

    /// Drops what is known about the log on `node`, and its leadership. It stays in `replicas`.
    pub(super) fn forget(&mut self, node: NodeId) {
        for set in [&mut self.isr, &mut self.elr, &mut self.copying, &mut self.unverified] {
            set.retain(|&other| other != node);
        }
        self.crashed.remove(&node);
        self.outlines.remove(&node);
        self.leader.take_if(|leader| *leader == node);
    }
}
