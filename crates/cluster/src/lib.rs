//! What makes brokers a cluster. A single broker is a cluster of one.
//!
//! [`Metadata`] says where partitions live and who leads them. The controller decides what each
//! command changes in it, openraft orders those decisions, and a [`ClusterMember`] is one node's part in that. A
//! [`Replica`] is one node's copy of a partition.
//!
//! This crate is internal to chiplog and may change in any release.

mod chunked;
mod clocks;
mod consensus;
pub mod fuzz;
mod host;
mod member;
mod metadata;
pub mod mirroring;
mod pace;
pub mod peers;
pub mod points;
pub mod replica;
pub mod restore;
mod rpc;
mod sabotage;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
pub mod tiering;
mod timing;
mod voter;

pub use chunked::Chunked;
pub use clocks::CLOCK_TOLERANCE;
pub use consensus::{
    Applied, Quorum, STATE_FILES, blank, has_metadata, last_entry, read_metadata, seed,
};
pub use host::System;
pub use member::{
    Adopted, BrokerProgress, ClusterMember, Error, Lease, MemberOptions, PeerConnection,
};
use metadata::CommandOutcomes;
pub use metadata::{
    BrokerEpoch, Bucket, COPY_DISABLED, ClientSettings, Command, CommandOutcome, ConfigOwner,
    Configs, DELETE_ON_DISABLE, DELETION_CONFIGS, Defaults, DeletedTopic, DynamicConfigs, Endpoint,
    Endpoints, EntityName, Fencing, Floors, Layout, LogReach, MAX_PARTITIONS, Metadata, Mirror,
    MirrorChange, MirrorPlan, MirrorStage, MirroredPartition, MirroredTopic, Mirrors, Node, NodeId,
    Nodes, Origin, Outline, Partition, PartitionChange, PartitionId, QuotaEntity, QuotaKind,
    RETENTION, RackRisk, Reassignment, Refusal, Registration, Restore, Restored, Seed, SourceTopic,
    TIERED, ThrottleSide, Topic, TopicChange, TopicRestore, Topics, VERSION, is_set_to,
};
pub use pace::Pace;
pub use replica::Replica;
pub use timing::{Timing, until_next_beat};
pub use voter::Voter;

/// The bytes of a state file or of a message.
fn json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("maps whose keys are strings or numbers are always JSON")
}
