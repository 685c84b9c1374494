//! What chiplog's own broker and tools need of the engine.
//!
//! **This module has no stability promise.** Anything in it may change or be removed in any
//! release. A program that embeds the log needs none of it.
//!
//! | For | Start at |
//! |---|---|
//! | Serving a partition | [`LogDirs`], [`BrokerStore`], [`PartitionLog`], [`ParkedLog`], [`Appends`] |
//! | Keeping a log's history elsewhere | [`Limits`], [`Backlog`], [`NotedEnds`], [`ProducerTrail`] |
//! | A node's identity, and Raft's storage | [`DirectoryIdentity`], [`StateFiles`] |
//! | Topic configs, and the broker's own settings | [`Setting`], [`PartitionConfig`], [`BrokerOptions`] |
//! | The console and the metrics | [`explore`], [`meters`] |
//! | The commands that work on files | [`dump`], [`transfer`] |

mod appends;
mod courtesy;
pub mod dump;
pub mod explore;
mod isolation;
pub(crate) mod log_dirs;
mod parked;
mod partition;
#[cfg(feature = "simulation")]
pub mod simulation;
mod store;
mod tiered;
mod trail;
pub mod transfer;

/// Counting what happens, without locks.
pub mod meters {
    pub use crate::meters::{Counter, Distribution, Histogram, Meters};
}

pub use chiplog_record::{LeaderEpoch, Marker, ProducerEpoch, ProducerId, Validation};

pub use self::appends::Appends;
pub use self::courtesy::Courtesy;
pub use self::log_dirs::{FutureLog, LogDir, LogDirs, MoveRefusal, MoveStep};
pub use self::parked::ParkedLog;
pub use self::partition::PartitionLog;
pub use self::store::BrokerStore;
pub use self::trail::ProducerTrail;
pub use crate::clock::rough;
pub use crate::config::{Limits, PartitionConfig, Setting, TieringConfig, ValueKind};
pub use crate::ends::End;
pub use crate::error::PartitionError;
pub use crate::fs::Patience;
pub use crate::fs::sys::{give_way, give_way_at_once, keep_releasing_free_memory};
pub use crate::id::Id;
pub use crate::log::{Backlog, Fetch, Fetched, Found, NotedEnds};
pub use crate::producers::{Guard, Sequencing};
pub use crate::segment::{Aborted, FileRange};
pub use crate::snapshot::SnapshotEntry;
pub use crate::store::{BrokerOptions, DirectoryIdentity, State, StateFiles};

/// What the operator of a broker can do about `wait`.
pub fn deletion_advice(wait: crate::DeletionWait) -> &'static str {
    wait.advice()
}
