//! Finding an offset, a time or a batch boundary in a segment.

use std::ops::Range;

use chiplog_record::Header;

use super::index::{DISAGREES, OffsetEntry, TimeEntry};
use super::{Scan, Segment, SegmentOutline};
use crate::error::PartitionError;
use crate::{Error, Offset, Patience, Position, Result, Timestamp};

/// A scan that stands on a batch, and that batch's header.
pub(crate) type Hit = (Scan, Header);

/// Something that a lookup compares with its target.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Probe {
    Offsets(OffsetEntry),
    Times(TimeEntry),
    Batch(Header, Position),
}

impl Segment {
    /// The first batch before `stop` that reaches `target`. Fails if that is known to be damaged or lost.
    pub fn seek(&self, target: Offset, stop: Position, patience: Patience) -> Result<Option<Hit>> {
        let hit = self.seek_watched(target, stop, patience, |_| ())?;
        self.check_passage(target, hit.as_ref().map_or(stop, |(scan, _)| scan.position()))?;
        Ok(hit)
    }

    /// The same, but it passes over known damage, and tells `watch` of each probe.
    pub fn seek_watched(
        &self,
        target: Offset,
        stop: Position,
        patience: Patience,
        watch: impl Fn(Probe),
    ) -> Result<Option<Hit>> {
        let early = |entry: &OffsetEntry| {
            watch(Probe::Offsets(*entry));
            entry.offset <= target && entry.position < stop
        };
        let wanted = |header: &Header, at| {
            watch(Probe::Batch(*header, at));
            header.last_offset >= target
        };
        self.repairing(patience, || {
            self.walk(self.nearest(early, patience)?, stop, patience, wanted)
        })
    }

    /// The start of a batch before `stop` that the index knows to end before `offset`, or else 0.
    pub fn well_before(
        &self,
        offset: Offset,
        stop: Position,
        patience: Patience,
    ) -> Result<Position> {
        let early = |entry: &OffsetEntry| entry.offset < offset && entry.position < stop;
        let hit = self.repairing(patience, || {
            self.walk(self.nearest(early, patience)?, stop, patience, |_, _| true)
        })?;
        Ok(hit.map_or(Position(0), |(scan, _)| scan.position()))
    }

    /// The end of the last batch that lies wholly in `bytes`, which begin with a batch and end before `stop`.
    pub fn boundary(
        &self,
        bytes: Range<Position>,
        stop: Position,
        patience: Patience,
    ) -> Result<Position> {
        let early = |entry: &OffsetEntry| entry.position <= bytes.end;
        let wanted = |header: &Header, at| at + header.size > bytes.end;
        let hit = self.repairing(patience, || {
            self.walk(self.nearest(early, patience)?, stop, patience, wanted)
        })?;
        Ok(hit.map_or(stop, |(scan, _)| scan.position()).max(bytes.start))
    }

    /// The first record from offset `from` on whose time is `target` or later. Tells `watch` of
    /// each probe of the time index, and of the scan that follows.
    pub fn find_time_watched(
        &self,
        target: Timestamp,
        from: Offset,
        watch: impl Fn(Probe),
    ) -> Result<Option<(Offset, Timestamp)>> {
        if self.newest()?.is_none_or(|newest| newest.timestamp < target) {
            return Ok(None);
        }
        let early = |entry: &TimeEntry| {
            watch(Probe::Times(*entry));
            entry.timestamp <= target
        };
        let start = self.repairing(Patience::Wait, || {
            let search = self.outline()?.times.search(early);
            let Some(entry) = search.finish(early)? else { return Ok(from) };
            let nearest = self.nearest(|other| other.offset <= entry.offset, Patience::Wait)?;
            let found = self.time_position(entry, nearest)?;
            found
                .map(|(_, header)| header.base_offset.max(from))
                .ok_or(self.outline()?.times.contradicted())
        })?;
        let mut next = self.seek(start, self.size(), Patience::Wait)?;
        while let Some((mut scan, header)) = next {
            watch(Probe::Batch(header, scan.position()));
            if header.max_timestamp >= Some(target) {
                let found = scan.with_batch(|batch| {
                    batch.find(|offset, time| offset >= from && time >= target)
                })?;
                if found.is_some() {
                    return Ok(found);
                }
            }
            next = scan.next()?.map(|header| (scan, header));
        }
        Ok(None)
    }

    /// The latest time of any record from offset `from` on.
    pub fn newest_from(&self, from: Offset) -> Result<Option<Timestamp>> {
        if from <= self.base {
            return Ok(self.newest()?.map(|entry| entry.timestamp));
        }
        let mut newest = None;
        let Some((mut scan, _)) = self.seek(from, self.size(), Patience::Wait)? else {
            return Ok(None);
        };
        scan.with_batch(|batch| {
            batch.find(|offset, time| {
                newest = newest.max((offset >= from).then_some(time));
                false
            })
        })?;
        while let Some(header) = scan.next()? {
            newest = newest.max(header.max_timestamp);
        }
        Ok(newest)
    }

    /// Checks the last entries of freshly loaded indexes, and returns a position up to which both
    /// of them are complete.
    pub(super) fn resume_position(&self, outline: &SegmentOutline) -> Result<Position> {
        let SegmentOutline { offsets, times, .. } = outline;
        // Kafka preallocates indexes, so after a crash they end in zeros. No real entry is at 0.
        if offsets.last.is_some_and(|last| last.position == Position(0)) {
            return Err(offsets.contradicted());
        }
        if let Some(last) = offsets.last {
            let reaches = |header: &Header, _| header.last_offset >= last.offset;
            self.walk(Some(last), self.size(), Patience::Wait, reaches)?
                .ok_or(offsets.contradicted())?;
        }
        let Some(newest) = times.last else { return Ok(Position(0)) };
        let early = |entry: &OffsetEntry| entry.offset <= newest.offset;
        let nearest = offsets.search(early).finish(early)?;
        let (scan, _) = self.time_position(newest, nearest)?.ok_or(times.contradicted())?;
        Ok(scan.position().min(offsets.last.map_or(Position(0), |last| last.position)))
    }

    /// The batch that `entry` speaks of, if it has the time that `entry` says.
    fn time_position(&self, entry: TimeEntry, nearest: Option<OffsetEntry>) -> Result<Option<Hit>> {
        let reaches = |header: &Header, _| header.last_offset >= entry.offset;
        let hit = self.walk(nearest, self.size(), Patience::Wait, reaches)?;
        Ok(hit.filter(|(_, header)| header.max_timestamp == Some(entry.timestamp)))
    }

    /// The last offset entry that is `early`.
    fn nearest(
        &self,
        early: impl Fn(&OffsetEntry) -> bool + Copy,
        patience: Patience,
    ) -> Result<Option<OffsetEntry>> {
        if patience == Patience::CacheOnly && self.outline.lock().is_none() {
            return Err(PartitionError::NotCached.into());
        }
        let search = self.outline()?.offsets.search(early);
        search.check(patience)?;
        search.finish(early)
    }

    /// Scans from an index entry, or from the start, to the first intact batch that is `wanted`.
    fn walk(
        &self,
        from: Option<OffsetEntry>,
        stop: Position,
        patience: Patience,
        wanted: impl Fn(&Header, Position) -> bool,
    ) -> Result<Option<Hit>> {
        let start = from.map_or(Position(0), |entry| entry.position);
        let mut scan = self.scan_around_damage(start..stop, patience)?;
        let first = match (from, scan.next()) {
            (None, first) => first?,
            // An entry that is too early only makes the scan longer. One that is too late would skip records.
            (Some(entry), Ok(Some(first))) if first.base_offset <= entry.offset => Some(first),
            (Some(_), Ok(_) | Err(Error::Damaged { .. })) => {
                let index = self.data.path.with_extension(crate::layout::INDEX);
                return Err(Error::malformed(&index, DISAGREES));
            }
            (Some(_), Err(error)) => return Err(error),
        };
        let found = match first {
            Some(first) if wanted(&first, scan.position()) => Some(first),
            _ => scan.find(wanted)?,
        };
        scan.passes_over.clear();
        Ok(found.map(|header| (scan, header)))
    }

    /// Runs `lookup`, and if an index fails it, once more with new indexes.
    fn repairing<T>(&self, patience: Patience, lookup: impl Fn() -> Result<T>) -> Result<T> {
        match lookup() {
            Err(cause) if cause.is_not_found() || matches!(cause, Error::Malformed { .. }) => {
                if patience == Patience::CacheOnly {
                    return Err(PartitionError::NotCached.into());
                }
                self.rebuild_indexes(cause)?;
                lookup()
            }
            result => result,
        }
    }
}
