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
//! All that this reference shows keeps working in later releases. What it hides is for chiplog's
//! own broker, and may change in any.

mod agenda;
mod audit;
mod binary;
mod cache;
mod census;
mod checkpoint;
mod cleaning;
mod clock;
mod config;
mod env;
mod envelope;
mod epochs;
mod error;
mod fs;
mod id;
mod identity;
pub mod inspect;
mod journal;
mod layout;
mod log;
#[doc(hidden)]
pub mod meters;
mod parallel;
mod producers;
mod record;
mod segment;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod simulation;
mod snapshot;
mod space;
mod store;
#[doc(hidden)]
pub mod transfer;

#[cfg(test)]
mod tests;

pub use chiplog_record::{Codec, Error as BatchError, Offset, Timestamp, TimestampType};
pub use cleaning::{Cause, Compaction, Retention, SegmentStatus, Trigger};
pub use config::{Cleanup, ConfigError, Durability, LogConfig};
pub use error::Error;
pub use fs::Position;
pub use layout::LogName;
pub use log::{Cut, Ends, Log, Reader, Start, Ticket, Wait};
pub use record::{Record, StoredRecord};
pub use store::{Cleaned, CleanerOptions, DeletionWait, ScrubOptions, Store, StoreOptions};
// What the broker needs besides.
#[doc(hidden)]
pub use {
    chiplog_record::{LeaderEpoch, Marker, ProducerEpoch, ProducerId, Validation},
    config::{Setting, ValueKind},
    fs::Patience,
    id::Id,
    log::{Appends, End, Fetch, Fetched, Found, Guard, Sequencing, explore},
    segment::{Aborted, FileRange},
};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;
