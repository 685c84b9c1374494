//! Searching a log backwards, a stretch at a time.
//!
//! Batches can only be walked forwards. So the index gives a place some way before what has been
//! searched, and the batches from there on are read as a fetch reads them, and taken last first.

use std::ops::{ControlFlow, Range};
use std::thread;

use chiplog_record::{Batch, Batches, RecordFilter, RecordRef};

use super::Copied;
use super::excerpts::{Omission, PAGE_BYTES, RecordFacts, fate};
use crate::segment::Segment;
use crate::{BatchError, Error, Fetch, Log, Offset, Patience, Result};

/// A page of small records needs little, so the stretches begin short, and double.
const FIRST_STRETCH: usize = 64 << 10;
const LONGEST_STRETCH: usize = 1 << 20;
/// It yields after so much work. A low priority is not enough, because the scheduler lets any thread
/// finish its slice of some milliseconds, while a producer's request waits.
const UNBROKEN_BYTES: usize = 128 << 10;
/// What one call of [`search`] reads and decompresses, which takes about a tenth of a second.
const STEP_BYTES: usize = 128 << 20;
/// What a broker lets a producer's batch expand to by default.
const BATCH_BYTES: usize = 64 << 20;
/// What a stretch counts as, however little it has.
const OVERHEAD: usize = 32 << 10;

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Matches {
    /// The newest first.
    pub records: Vec<RecordFacts>,
    /// The offset before which the search goes on. `None` once it has reached the log's start.
    pub next: Option<u64>,
    /// The latest time in the oldest batch that was read.
    pub time: Option<i64>,
    /// The log start offset and the high watermark.
    pub start: u64,
    pub end: u64,
    /// What was read, as it is stored.
    pub bytes: usize,
    /// Why records could not be searched.
    pub omissions: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub count: usize,
    /// What is read and decompressed in all, and of one batch.
    pub bytes: usize,
    pub batch_bytes: usize,
}

/// One step of a search: up to `count` of the last records before the offset `before` that match.
pub fn search(log: &Log, filter: &RecordFilter, before: Offset, count: usize) -> Result<Matches> {
    search_within(
        log,
        filter,
        before,
        Limits { count, bytes: STEP_BYTES, batch_bytes: BATCH_BYTES },
    )
}

/// The same among the `copied` records. Its `start` is 0 and it always has a `next`, because only
/// the caller knows what comes before them.
pub fn search_copied(
    log: &Log,
    copied: &Copied,
    filter: &RecordFilter,
    count: usize,
) -> Result<Matches> {
    let limits = Limits { count, bytes: STEP_BYTES, batch_bytes: BATCH_BYTES };
    let Range { start: from, end } = copied.offsets;
    let mut searcher =
        Searcher { copied: Some(copied), before: end, ..Searcher::new(log, filter, end, limits) };
    let batches = Batches(&copied.batches).collect::<Result<Vec<_>, _>>()?;
    let next =
        if searcher.search_batches(&batches, from)?.is_break() { searcher.before } else { from };
    Ok(Matches { next: Some(next.0), start: 0, bytes: copied.batches.len(), ..searcher.found })
}

pub(super) fn search_within(
    log: &Log,
    filter: &RecordFilter,
    before: Offset,
    limits: Limits,
) -> Result<Matches> {
    let mut searcher = Searcher::new(log, filter, before, limits);
    let (mut length, mut stored) = (FIRST_STRETCH, Vec::new());
    while searcher.before > log.ends().start {
        if searcher.spent >= limits.bytes
            || searcher.search_stretch(length, &mut stored)?.is_break()
        {
            let next = (searcher.before > log.ends().start).then_some(searcher.before.0);
            return Ok(Matches { next, ..searcher.found });
        }
        length = LONGEST_STRETCH.min(2 * length);
    }
    Ok(searcher.found)
}

struct Searcher<'a> {
    log: &'a Log,
    copied: Option<&'a Copied>,
    filter: &'a RecordFilter,
    limits: Limits,
    /// Everything from here on has been searched.
    before: Offset,
    found: Matches,
    /// The bytes that were read or decompressed, and those of the excerpts.
    spent: usize,
    shown: usize,
    expanded: Vec<u8>,
}

impl<'a> Searcher<'a> {
    fn new(log: &'a Log, filter: &'a RecordFilter, before: Offset, limits: Limits) -> Self {
        let ends = log.ends();
        let found =
            Matches { start: ends.start.0, end: ends.high_watermark.0, ..Matches::default() };
        let (before, expanded) = (before.min(ends.high_watermark), Vec::new());
        Self { log, copied: None, filter, limits, before, found, spent: 0, shown: 0, expanded }
    }

    /// Breaks if it has reached a limit before the stretch's beginning.
    fn search_stretch(&mut self, length: usize, stored: &mut Vec<u8>) -> Result<ControlFlow<()>> {
        let view = self.log.parts.state.view();
        let segment = view.segments[view.segments.locate(Offset(self.before.0 - 1))].clone();
        drop(view);
        self.spent += OVERHEAD;
        let (from, may_match) = match self.find_stretch(&segment, length) {
            Err(_) if segment.data.is_retired() => return Ok(ControlFlow::Continue(())),
            // A fetch finds out which offsets are damaged.
            Err(Error::Damaged { .. }) => (segment.base, true),
            found => found?,
        };
        let start = self.log.ends().start;
        // Offsets may be lost before the first segment.
        let from = if from < self.before { from.max(start) } else { start };
        let (size, omissions) =
            if may_match { self.read(from..self.before, stored)? } else { Default::default() };
        (self.spent, self.found.bytes) = (self.spent + size, self.found.bytes + size);
        let batches = Batches(&stored[..size]).collect::<Result<Vec<_>, _>>()?;
        let flow = self.search_batches(&batches, from)?;
        if flow.is_continue() {
            self.before = from;
        }
        let before = self.before;
        let passed = omissions.into_iter().rev().filter(|omitted| omitted.offsets.end > before);
        passed.for_each(|omitted| self.omit(omitted));
        Ok(flow)
    }

    /// Where the stretch of about `length` bytes begins, and whether it can have a match.
    fn find_stretch(&self, segment: &Segment, length: usize) -> Result<(Offset, bool)> {
        let latest = segment.newest()?.map(|entry| entry.timestamp);
        if !self.filter.reaches(latest) && !segment.is_damaged() {
            return Ok((segment.base, false));
        }
        let mut scan = segment.scan_before(segment.position_reaching(self.before)?, length)?;
        let first = scan.next()?.filter(|_| scan.position().0 > 0);
        Ok((first.map_or(segment.base, |batch| batch.base_offset), true))
    }

    /// Reads the batches that have the `offsets` into the front of `stored`. Returns their size,
    /// and what it had to leave out.
    fn read(&self, offsets: Range<Offset>, stored: &mut Vec<u8>) -> Result<(usize, Vec<Omission>)> {
        let (mut next, mut size, mut omissions) = (offsets.start, 0, Vec::new());
        let fetcher = &self.log.parts.fetcher;
        while next < offsets.end {
            thread::yield_now();
            let range = match fetcher.fetch(Fetch::new(next, UNBROKEN_BYTES)) {
                Ok(fetched) => fetched.batches,
                // Retention has overtaken it.
                Err(Error::OutOfRange { requested, available }) if requested < available.start => {
                    next = available.start;
                    continue;
                }
                Err(error) => {
                    let omission = Omission::damaged(self.log, next, error)?;
                    next = omission.offsets.end;
                    omissions.extend((omission.offsets.start < offsets.end).then_some(omission));
                    continue;
                }
            };
            let Some(range) = range else { break };
            if range.size() > self.limits.batch_bytes {
                let Some(batch) = range.unless_cut(range.scan().next())? else { break };
                next = batch.next_offset();
                let omission =
                    Omission::too_large(batch.base_offset..next, self.limits.batch_bytes);
                omissions.extend((batch.base_offset < offsets.end).then_some(omission));
                continue;
            }
            let end = size + range.size();
            stored.resize(end.max(stored.len()), 0);
            range.read(&mut stored[size..end], Patience::Wait)?;
            for batch in Batches(&stored[size..end]) {
                let header = batch?.header;
                if next < offsets.end {
                    (next, size) = (header.next_offset(), size + header.size);
                }
            }
        }
        Ok((size, omissions))
    }

    fn search_batches(&mut self, batches: &[Batch<'_>], from: Offset) -> Result<ControlFlow<()>> {
        let mut unbroken = 0;
        for batch in batches.iter().rev() {
            let header = &batch.header;
            unbroken += header.size + self.expanded.len();
            if unbroken > UNBROKEN_BYTES {
                unbroken = 0;
                thread::yield_now();
            }
            self.found.time = header.max_timestamp.map(|time| time.0).or(self.found.time);
            if !self.filter.may_match(batch) {
                continue;
            }
            match self.search_batch(batch, from) {
                Err(Error::Batch(BatchError::Expands { limit })) => {
                    self.spent += limit;
                    self.omit(Omission::too_large(header.base_offset..header.next_offset(), limit));
                }
                Err(Error::Batch(fault)) => self.omit(Omission::undecodable(header, &fault)),
                Ok(ControlFlow::Continue(())) => {}
                other => return other,
            }
            // An old wrapper states only its last offset, so it is not known where that begins.
            if self.spent >= self.limits.bytes && header.magic == 2 {
                self.before = self.before.min(header.base_offset.max(from));
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Breaks at the first match for which the answer has no room, where the next step begins.
    fn search_batch(&mut self, batch: &Batch<'_>, from: Offset) -> Result<ControlFlow<()>> {
        self.expanded.clear();
        let records = batch.records_within(self.limits.batch_bytes, &mut self.expanded)?;
        let (filter, offsets) = (self.filter, from..self.before);
        let is_match =
            |record: &RecordRef<'_>| offsets.contains(&record.offset) && filter.matches(record);
        let mut count = 0usize;
        for record in records.clone() {
            count += usize::from(is_match(&record?));
        }
        if count > 0 {
            let room = self.limits.count - self.found.records.len();
            let last = records.flatten().filter(is_match).skip(count.saturating_sub(room + 1));
            let fate = fate(self.log, self.copied, batch)?;
            for record in Vec::from_iter(last).into_iter().rev() {
                if self.found.records.len() == self.limits.count || self.shown >= PAGE_BYTES {
                    self.before = record.offset.next();
                    return Ok(ControlFlow::Break(()));
                }
                let facts = RecordFacts::new(record, fate);
                self.shown += facts.size();
                self.found.records.push(facts);
            }
        }
        self.spent += self.expanded.len();
        Ok(ControlFlow::Continue(()))
    }

    fn omit(&mut self, Omission { reason, .. }: Omission) {
        if !self.found.omissions.contains(&reason) {
            self.found.omissions.push(reason);
        }
    }
}
