//! Looking into a log that is in service. Every read is bounded.
//!
//! Offsets, positions and times are plain numbers here, as the console's JSON has them.

#![allow(missing_docs, reason = "a field without a comment is as in the engine")]

mod batches;
mod copied;
mod excerpts;
mod records;
mod search;
mod segments;
mod trace;

pub use self::batches::{BatchFacts, BatchPage, batches, batches_before};
pub use self::copied::Copied;
pub use self::excerpts::{Excerpt, RecordFacts};
pub use self::records::{
    RecordPage, copied_records, copied_records_before, records, records_before,
};
pub use self::search::{Matches, search, search_copied};
pub use self::segments::{Detail, SegmentFacts, Strip, strip};
pub use self::trace::{Search, TimeTrace, Trace, trace, trace_time};
use crate::{Ends, Log};

/// The most that one page reads, and the most that it decompresses.
const BUDGET: usize = 16 << 20;

/// How a log is, as far as that takes no I/O.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Health {
    pub start: u64,
    pub end: u64,
    pub durable: u64,
    pub high_watermark: u64,
    pub last_stable: u64,
    /// Since when an open transaction has kept the last stable offset where it is.
    pub held_since: Option<i64>,
    /// Why it takes no writes.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub failure: Option<String>,
    /// Why its latest retention or compaction failed.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub cleaning_failure: Option<String>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub bytes: u64,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub segments: usize,
}

pub fn health(log: &Log) -> Health {
    let view = log.parts.state.view();
    let (ends, held_since, segments) =
        (view.marks.ends(), view.marks.held_since(), view.segments.len());
    drop(view);
    Health {
        held_since: held_since.map(|moment| log.parts.state.env().clock.date_of(moment).0),
        failure: log.failure().map(|error| error.to_string()),
        cleaning_failure: log.parts.cleaning_failure().map(|error| error.to_string()),
        ..Health::of(ends, log.size(), segments)
    }
}

impl Health {
    /// Of a log with which nothing is wrong.
    pub(super) fn of(ends: Ends, bytes: u64, segments: usize) -> Self {
        Self {
            start: ends.start.0,
            end: ends.end.0,
            durable: ends.durable.0,
            high_watermark: ends.high_watermark.0,
            last_stable: ends.last_stable.0,
            held_since: None,
            failure: None,
            cleaning_failure: None,
            bytes,
            segments,
        }
    }
}
