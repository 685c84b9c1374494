//! What only those who look at a segment want to know of it.

use std::ops::Range;

use chiplog_record::{Batch, TimestampExt};

use super::{OffsetEntry, Scan, Segment, TimeEntry};
use crate::fs::sys;
use crate::{Offset, Patience, Position, Result, Timestamp};

impl Segment {
    /// The entries in its offset index, and in its time index.
    pub fn index_counts(&self) -> Result<(usize, usize)> {
        self.outline().map(|outline| (outline.offsets.count(), outline.times.count()))
    }

    /// The earliest time in the batches that begin in its first `bytes`. Those that expand to more
    /// than `limit` count with their latest time.
    pub fn earliest_in(&self, bytes: usize, limit: usize) -> Result<Option<Timestamp>> {
        let mut scan = self.scan_around_damage(Position(0)..self.size(), Patience::Wait)?;
        let (mut earliest, mut buffer, mut spent) = (None, Vec::new(), 0);
        while let Some(header) = scan.next()?.filter(|_| scan.position() < Position(0) + bytes) {
            let own = |batch: Batch<'_>| {
                let records = batch.records_within(limit - spent, &mut buffer).ok();
                Ok(records.and_then(|all| all.flatten().filter_map(|r| r.timestamp).min()))
            };
            let found = if header.size > limit { None } else { scan.with_unchecked_batch(own)? };
            earliest = Timestamp::earlier(earliest, found.or(header.max_timestamp));
            spent = limit.min(spent + std::mem::take(&mut buffer).len());
        }
        Ok(earliest)
    }

    /// The place of the first batch that reaches `offset`, or else the segment's end.
    pub fn position_reaching(&self, offset: Offset) -> Result<Position> {
        let hit = self.seek_watched(offset, self.size(), Patience::Wait, |_| ())?;
        Ok(hit.map_or(self.size(), |(scan, _)| scan.position()))
    }

    /// A scan of the intact batches before `stop`, which begins at least `bytes` earlier or at 0.
    pub fn scan_before(&self, stop: Position, bytes: usize) -> Result<Scan> {
        let target = Position(stop.0.saturating_sub(bytes as u64));
        let start = self.boundary(Position(0)..target, stop, Patience::Wait)?;
        self.scan_around_damage(
            if target == Position(0) { target } else { start }..stop,
            Patience::Wait,
        )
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
