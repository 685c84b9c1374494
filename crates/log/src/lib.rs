//! A durable, append-only log that keeps its data in Apache Kafka's file formats.
//!
//! ```
//! use chiplog_log::{Offset, Record, Store};
//!
//! # let dir = tempfile::tempdir().unwrap();
//! let log = Store::open(&dir)?.log("orders", 0)?;
//! log.append([Record::new("two lamps").key("ada"), Record::new("a chair")])?;
//! log.sync().wait()?; // or `.await`, under any runtime
//!
//! for record in log.read(Offset(0)) {
//!     let record = record?;
//!     println!("{}: {:?}", record.offset, record.value);
//! }
//! # assert_eq!(log.read(Offset(0)).count(), 2);
//! # Ok::<(), chiplog_log::Error>(())
//! ```
//!
//! A [`Store`] owns a directory, and a [`Log`] is one partition in it. Both are cheap to clone and
//! can be shared among threads and tasks. An append writes at once and returns a [`Ticket`]; a
//! background thread syncs for all waiting tickets together. Readers see only what is committed.
//!
//! [`Log::read`] takes an [`Offset`] or a [`Timestamp`]. [`Reader::arrival`] waits for more.
//!
//! A log keeps everything unless its [`LogConfig`] sets retention or compaction, which then run in
//! the background. [`Log::explain`] says what keeps each segment. After a restore, or a jump of
//! the clock, deletion by age waits for [`Store::resume_deletion`].
//!
//! All that this reference shows keeps working in later releases, except for the module
//! [`internal`]. That is for chiplog's own broker, and may change in any release.

mod activity;
mod agenda;
mod api;
mod audit;
mod binary;
mod cache;
mod census;
mod checkpoint;
mod cleaning;
mod clock;
mod config;
mod ends;
mod env;
mod envelope;
mod epochs;
mod error;
mod fs;
mod id;
mod identity;
pub mod inspect;
pub mod internal;
mod inventory;
mod journal;
mod layout;
mod log;
mod manifest;
mod meters;
mod name;
mod parallel;
mod position;
mod producers;
mod record;
mod segment;
mod snapshot;
mod space;
mod split;
mod store;
mod task;

#[cfg(test)]
mod tests;

pub use api::{Log, Reader, Start, Store};
pub use chiplog_record::{
    Codec, Error as BatchError, Headers, Offset, RecordRef, Timestamp, TimestampType,
};
pub use cleaning::{Cause, Compaction, Retention, SegmentStatus, Trigger};
pub use clock::DeletionWait;
pub use config::{Cleanup, ConfigError, Durability, LogConfig};
pub use ends::Ends;
pub use error::Error;
pub use log::{Cut, Ticket, Wait};
pub use name::LogName;
pub use position::Position;
pub use record::{Record, StoredRecord};
pub use store::{Cleaned, CleanerOptions, ScrubOptions, StoreOptions};

// Names that much of the crate uses.
use chiplog_record::{LeaderEpoch, Validation};
use {ends::End, fs::Patience, id::Id, log::Fetch, segment::Aborted};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;
