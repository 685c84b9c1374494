//! What only those who look at a segment want to know of it.

use std::ops::Range;

use super::{OffsetEntry, Segment, TimeEntry};
use crate::fs::sys;
use crate::{Offset, Position, Result, Timestamp};

impl Segment {
    /// The entries in its offset index, and in its time index.
    pub fn index_counts(&self) -> Result<(usize, usize)> {
        self.outline().map(|outline| (outline.offsets.count(), outline.times.count()))
    }

    /// The time of its first batch, and the latest of any.
    pub fn times(&self) -> Result<[Option<Timestamp>; 2]> {
        self.outline().map(|o| [o.first_time, o.newest.map(|entry| entry.timestamp)])
    }

    /// The entries that point into `bytes`, and perhaps the next.
    pub fn offset_entries(&self, bytes: Range<Position>) -> Result<Vec<OffsetEntry>> {
        let early = |entry: &OffsetEntry| entry.position < bytes.start;
        let is_last = |entry: &OffsetEntry| entry.position >= bytes.end;
        let run = self.outline()?.offsets.run(early, is_last);
        run.finish(early, is_last)
    }

    /// The same for the time index.
    pub fn time_entries(&self, offsets: Range<Offset>) -> Result<Vec<TimeEntry>> {
        let early = |entry: &TimeEntry| entry.offset < offsets.start;
        let is_last = |entry: &TimeEntry| entry.offset >= offsets.end;
        let run = self.outline()?.times.run(early, is_last);
        run.finish(early, is_last)
    }

    /// About how much of it the page cache has, where the system can tell.
    pub fn cached_share(&self) -> Option<f64> {
        sys::cached_share(self.data.get().ok()?.descriptor()?, self.size().0 as usize)
    }
}
