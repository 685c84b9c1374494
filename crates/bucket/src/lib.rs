//! The history of logs in an object store.
//!
//! A partition's history is a row of *spans*. A span is a Kafka segment, and a *sidecar* beside
//! it. The sidecar has the span's index, the producer state at its end, and the partition's
//! *manifest* up to there. Objects never change, and no name is used twice. An object counts once
//! the consensus has recorded a manifest that names it.
//!
//! Each row uses only the rows above it.
//!
//! | Path | Job |
//! |---|---|
//! | `recorded/` | What the consensus and the restore points record, and the rules by which that changes. No I/O |
//! | `names.rs`, `encoding.rs`, `pieces.rs`, `manifest.rs`, `index.rs` | What objects are called, and what sidecars hold. No I/O |
//! | `location/`, `objects.rs` | Finding the store, and requests to it that neither hang nor show a key |
//! | `buffers.rs`, `cache.rs`, `catalog.rs` | Checked pieces of objects, downloaded once and kept within a limit |
//! | `reader/` | Answering questions about one partition's history |
//! | `claims.rs` | Making sure that the prefix is this cluster's |
//! | `cut.rs`, `uploader.rs` | Making spans of a leader's log |
//! | `pack.rs`, `copy/`, `points.rs` | What restore points need beyond those spans, and the points' own objects |
//! | `sweep.rs`, `purge.rs` | Deleting what nothing names, and what an operator wants gone |
//!
//! This crate is internal to chiplog and may change in any release.

mod buffers;
mod cache;
mod catalog;
mod claims;
mod copy;
mod cut;
mod encoding;
mod error;
#[cfg(feature = "simulation")]
pub mod faulty;
mod index;
mod location;
mod manifest;
mod names;
mod objects;
mod pack;
mod pieces;
mod platform;
mod points;
mod purge;
mod reader;
mod recorded;
mod sweep;
#[cfg(test)]
mod tests;
mod uploader;

pub use buffers::BlockBuffers;
pub use catalog::Catalog;
pub use claims::{Claims, Registry};
pub use copy::{Copied, Copier, CopyJob, Source};
pub use error::{Error, Result};
pub use index::Abort;
pub use location::{Credentials, Location};
pub use objects::{Action, ActionMeters, Objects, REQUESTED_TOGETHER};
pub use platform::Platform;
pub use points::{EncodedPoint, PointListing, Points};
pub use purge::purge_records;
pub use reader::{
    BlockTrace, RemoteBatches, RemoteReader, RetentionLimits, SpanFacts, find_losses,
};
pub use recorded::{
    Contents, Head, Outdated, Ownership, OwnershipChange, PartitionCopy, PartitionKey, PointId,
    PointKind, RemoteLog, RemoteLogChange,
};
pub use sweep::{Histories, Names, Sweeper, Swept};
pub use uploader::{Sizes, Upload, Uploader};
