//! What names a restore point.

use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use serde::{Deserialize, Serialize};

/// Names a restore point. Points are ordered as they were made, whatever the clocks said.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PointId {
    /// The serial of the claim with which its cluster took the prefix over, or 0.
    pub generation: u64,
    /// Counts the recorded points of that generation from 1.
    pub number: u64,
    /// Nothing in it happened later.
    pub time: Timestamp,
    /// Whether it needs other points.
    pub kind: PointKind,
    /// Whether it has only the last known range of some partition.
    pub is_partial: bool,
    /// Tells it from another attempt at the same point.
    pub nonce: Id,
}

/// How a restore point relates to the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PointKind {
    /// It has only what has changed.
    Delta,
    /// It needs no other point.
    Full,
    /// The same, and it follows a restore. So it may name objects that earlier points had given up.
    Root,
}

impl PointId {
    /// Two attempts at one point have the same.
    pub fn place(&self) -> (u64, u64) {
        (self.generation, self.number)
    }
}
