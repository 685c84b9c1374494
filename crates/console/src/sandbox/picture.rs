//! The JSON from which the page draws a sandbox.

use std::collections::BTreeMap;

use chiplog_bucket::BlockTrace;
use chiplog_log::Offset;
use chiplog_log::internal::explore::{self, BatchFacts, Detail, Health, SegmentFacts, Trace};
use serde::Serialize;

use super::measure::{Curve, LookupPattern};
use super::partition::{MAX_RECORDS, MAX_SEGMENTS, SandboxPartition};
use super::producer::Chip;
use super::settings::SandboxSettings;
use crate::http_error::HttpError;

#[derive(Serialize)]
pub(crate) struct Picture {
    pub(super) id: String,
    pub(super) settings: SandboxSettings,
    pub(super) now: i64,
    /// Whether a tick would send or sync something.
    pub(super) busy: bool,
    pub(super) full: bool,
    /// The batch that the producer is filling.
    pub(super) waiting: Vec<Chip>,
    pub(super) waiting_bytes: usize,
    pub(super) waited_ms: u128,
    /// The log start offset. That in `ends` is the local start.
    pub(super) start: u64,
    pub(super) ends: Health,
    pub(super) spans: Vec<SpanPicture>,
    pub(super) segments: Vec<SegmentPicture>,
    pub(super) records: Vec<Chip>,
    /// The consumer's position, and the records that it read last.
    pub(super) consumer: u64,
    pub(super) read: Vec<Chip>,
    pub(super) notes: Vec<(u64, String)>,
    pub(super) refusals: Vec<String>,
    /// The records that a power cut has just taken.
    pub(super) lost: Vec<Chip>,
    pub(super) trace: Option<Trace>,
    pub(super) bucket_trace: Option<BlockTrace>,
    pub(super) curves: BTreeMap<LookupPattern, Curve>,
}

#[derive(Serialize)]
pub(super) struct SegmentPicture {
    #[serde(flatten)]
    facts: SegmentFacts,
    batches: Vec<BatchFacts>,
}

impl SegmentPicture {
    /// Reads every segment back from the partition's files.
    pub fn all_of(partition: &SandboxPartition) -> Result<Vec<Self>, HttpError> {
        let with_batches = |facts: SegmentFacts| {
            let page = explore::batches(&partition.log, Offset(facts.base), 2 * MAX_RECORDS)?;
            Ok(Self { facts, batches: page.batches })
        };
        let segments = partition.last_segments(2 * MAX_SEGMENTS, Detail::Brief)?;
        segments.into_iter().map(with_batches).collect()
    }
}

#[derive(Serialize)]
pub(super) struct SpanPicture {
    base: u64,
    end: u64,
    bytes: u64,
}

impl SpanPicture {
    /// Reads them from the manifest in the bucket.
    pub fn all_of(partition: &SandboxPartition) -> Result<Vec<Self>, HttpError> {
        let spans = partition.bucket.spans()?.into_iter();
        Ok(spans
            .map(|s| Self { base: s.offsets.start.0, end: s.offsets.end.0, bytes: s.bytes })
            .collect())
    }
}
