//! The ids of nodes, of their processes, and of partitions.

use std::fmt;

use chiplog_log::internal::Id;
use serde::{Deserialize, Serialize};

/// A node's number, which is its broker id.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NodeId(pub i32);

/// Identifies one registration of a node, which lasts until its process ends.
///
/// Unlike in Kafka, the node picks the number at random. Broker epochs are equal or different, but
/// have no order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerEpoch(pub u64);

/// Identifies a partition. A topic that is deleted and created again has another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct PartitionId {
    pub topic: Id,
    pub index: u32,
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<PartitionId> for chiplog_bucket::PartitionKey {
    fn from(PartitionId { topic, index }: PartitionId) -> Self {
        Self { topic, index }
    }
}
