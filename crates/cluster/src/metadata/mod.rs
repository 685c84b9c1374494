//! The cluster's metadata, and the rules by which it changes. It has no I/O, clock or randomness:
//! new ids come in the commands.
//!
//! [`Metadata`] is made of parts that do not know it: the nodes, the topics with their partitions,
//! the topic defaults, the dynamic configs, and the users and ACLs. On the controller, `apply.rs`
//! takes each [`Command`] to the parts that it changes. All nodes replay the result, which
//! `record.rs` describes.
//!
//! These types are stored and sent as JSON. Where a name in Rust differs from the stored name,
//! `#[serde(rename)]` keeps the stored one.

mod access;
mod alone;
mod apply;
mod bucket;
mod change;
mod command;
mod defaults;
mod dynamic;
mod election;
mod ids;
mod migration;
mod mirror;
mod mirror_change;
#[cfg(test)]
mod mirror_tests;
mod nodes;
mod origin;
mod outline;
mod partition;
mod placement;
mod quota;
mod racks;
mod record;
mod refusal;
mod restore;
mod state;
#[cfg(test)]
mod tests;
mod throttles;
mod topic;
mod topics;

use std::collections::BTreeMap;

pub use self::bucket::{COPY_DISABLED, DELETE_ON_DISABLE, TIERED, is_set_to};
pub use self::change::PartitionChange;
pub(crate) use self::command::CommandOutcomes;
pub use self::command::{Command, CommandOutcome, TopicRestore, VERSION};
pub use self::defaults::{Defaults, Floors, RETENTION};
pub use self::dynamic::{ConfigOwner, DynamicConfigs};
pub use self::ids::{BrokerEpoch, NodeId, PartitionId};
pub use self::mirror::{
    ClientSettings, Mirror, MirrorPlan, MirrorStage, MirroredPartition, MirroredTopic, Mirrors,
};
pub use self::mirror_change::{DELETION_CONFIGS, MirrorChange, SourceTopic};
pub use self::nodes::{Endpoint, Endpoints, Fencing, Node, Nodes, Registration};
pub use self::origin::{Origin, Restore};
pub use self::outline::{LogReach, Outline};
pub use self::partition::{Partition, Reassignment, Seed};
pub use self::placement::{Layout, MAX_PARTITIONS};
pub use self::quota::{EntityName, QuotaEntity, QuotaKind, Quotas};
pub use self::racks::RackRisk;
pub(crate) use self::record::Record;
pub use self::refusal::Refusal;
pub use self::state::{Bucket, Metadata};
pub use self::throttles::ThrottleSide;
pub use self::topic::{DeletedTopic, Restored, Topic};
pub use self::topics::{TopicChange, Topics};

/// Configs, by name.
pub type Configs = BTreeMap<String, String>;
