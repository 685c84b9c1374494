//! Everything that is derived from a segment's batches, and Kafka's rules for deriving it.

use std::path::Path;

use chiplog_record::Header;

use super::index::{Index, IndexEntry, OffsetEntry, TimeEntry};
use crate::env::Env;
use crate::{Offset, Position, Result, Timestamp, layout};

pub(super) struct SegmentOutline {
    pub offsets: Index<OffsetEntry>,
    pub times: Index<TimeEntry>,
    /// The latest time so far, which the time index may not have yet.
    pub newest: Option<TimeEntry>,
    /// The time of the first batch, from which the segment's span is measured.
    pub first_time: Option<Timestamp>,
    /// The offset after the last batch.
    pub end: Offset,
}

impl SegmentOutline {
    pub fn new(env: &Env, dir: &Path, base: Offset) -> Self {
        Self::with_suffix(env, dir, base, "")
    }

    /// For a segment that compaction is writing.
    pub fn draft(env: &Env, dir: &Path, base: Offset) -> Self {
        Self::with_suffix(env, dir, base, layout::CLEANED)
    }

    fn with_suffix(env: &Env, dir: &Path, base: Offset, suffix: &str) -> Self {
        let path = |extension| layout::file(dir, base, extension).with_added_extension(suffix);
        Self {
            offsets: Index::new(env, path(layout::INDEX), base),
            times: Index::new(env, path(layout::TIME_INDEX), base),
            newest: None,
            first_time: None,
            end: base,
        }
    }

    /// What the index files say. The caller goes on with the batches that they do not cover.
    pub fn load(env: &Env, dir: &Path, base: Offset) -> Result<Self> {
        let offsets = Index::load(env, layout::file(dir, base, layout::INDEX), base)?;
        let times = Index::load(env, layout::file(dir, base, layout::TIME_INDEX), base)?;
        Ok(Self { offsets, newest: times.last, times, first_time: None, end: base })
    }

    /// Takes in the batch at `position`.
    pub fn observe(&mut self, batch: &Header, position: Position, interval: u32) {
        let offset = batch.last_offset;
        if position == Position(0) {
            self.first_time = batch.max_timestamp;
        }
        let newest = self.newest.map_or(Timestamp(-1), |entry| entry.timestamp);
        if let Some(timestamp) = batch.max_timestamp.filter(|&time| time > newest) {
            self.newest = Some(TimeEntry { timestamp, offset });
        }
        let indexed = self.offsets.last.map_or(Position(0), |entry| entry.position);
        if indexed.until(position) > interval as usize {
            self.offsets.push(OffsetEntry { offset, position });
            self.index_newest();
        }
        self.end = batch.next_offset();
    }

    /// Kafka learns a closed segment's latest time from its last time entry alone.
    pub fn index_newest(&mut self) {
        if let Some(newest) = self.newest.filter(|_| self.newest != self.times.last) {
            self.times.push(newest);
        }
    }

    /// The time index keeps a place for the entry that closing the segment adds.
    pub fn is_full(&self, index_bytes: u32) -> bool {
        let index_bytes = index_bytes as usize;
        self.offsets.count() >= index_bytes / OffsetEntry::SIZE
            || self.times.count() + 1 >= index_bytes / TimeEntry::SIZE
    }
}
