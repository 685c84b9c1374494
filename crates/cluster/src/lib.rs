//! What makes brokers a cluster. A single broker is a cluster of one.
//!
//! [`Metadata`] is a deterministic state machine, which says where partitions live and who leads
//! them. openraft orders its commands, and a [`Member`] is one node's part in that. A [`Replica`] is
//! one node's copy of a partition.
//!
//! This crate is internal to chiplog and may change in any release.

mod clocks;
mod consensus;
mod controller;
mod host;
mod member;
mod metadata;
mod migration;
mod pace;
pub mod peers;
pub mod replica;
mod sabotage;
#[cfg(test)]
mod simulation;

pub use clocks::CLOCK_TOLERANCE;
pub use consensus::{Applied, Voter, has_metadata, read_metadata, seed};
use controller::Controller;
pub use controller::Timing;
pub use member::{Error, Guest, Lease, Member, Options, Progress, Quorum};
use metadata::Outcomes;
pub use metadata::{
    Change, Command, Configs, Defaults, Endpoint, Endpoints, Floors, Layout, MAX_PARTITIONS,
    Metadata, Move, Node, NodeId, Nodes, Origin, Outcome, Outline, Partition, PartitionId,
    RETENTION, Reach, Refusal, Registration, Restore, Run, Standing, Topic, VERSION,
};
pub use pace::Pace;
pub use replica::Replica;

/// The bytes of a state file or of a message.
fn json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("maps whose keys are strings or numbers are always JSON")
}
