//! Finding batches by offset.

use std::ops::Range;
use std::sync::Arc;

use super::checks::ReadChecks;
use super::scrub::Auditor;
use super::state::LogState;
use crate::segment::{Aborted, FileRange, Segment};
use crate::{End, Ends, Error, Offset, Patience, Position, Result};

/// A request for whole batches.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Fetch {
    /// Start with the batch that reaches this offset, which may hold earlier records too.
    pub from: Offset,
    /// Take only batches that lie wholly before this end. With [`End::LastStable`], the answer also
    /// says which of them were aborted.
    pub until: End,
    /// Take no more than this.
    pub max_bytes: usize,
    /// Take the first batch even if it is larger than `max_bytes`, and even if ranges already hold
    /// half of the store's open files.
    pub at_least_one: bool,
    /// Go on past batches without records, if they are all that there would be and more follows.
    /// Some consumers take such an answer for none, and ask for the same offset for ever.
    pub skips_empty: bool,
    /// Whether to wait for the disk.
    pub patience: Patience,
    /// Whether all that can be found was written a moment ago, and so is in the page cache.
    pub is_fresh: bool,
    /// Whether to check the batches. If not, the caller does.
    pub(crate) checks: bool,
}

impl Fetch {
    /// Up to `max_bytes` below the high watermark, and at least one batch, waiting for the disk.
    pub fn new(from: Offset, max_bytes: usize) -> Self {
        Self {
            from,
            until: End::HighWatermark,
            max_bytes,
            at_least_one: true,
            skips_empty: false,
            patience: Patience::Wait,
            is_fresh: false,
            checks: true,
        }
    }
}

/// The answer to a [`Fetch`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fetched {
    /// The log's ends when it was read.
    pub ends: Ends,
    /// The batches, which all come from one segment.
    pub batches: Option<FileRange>,
    /// Whether the log has more to give at once, that did not fit or lies in the next segment.
    pub more: bool,
    /// The aborted transactions that reach into the batches, if those end by [`End::LastStable`].
    pub aborted: Vec<Aborted>,
}

/// What a fetch copies out of the view, so that it needs no lock while it reads.
struct FetchWindow {
    segment: Arc<Segment>,
    limit: Offset,
    /// Where the first batch begins, if that is known without a lookup.
    start: Option<Position>,
    /// Where the visible batches end, if that is known without a lookup.
    stop: Option<Position>,
    /// The base of the next segment, if any of that is visible.
    next: Option<Offset>,
}

/// Finds batches, and the aborts that reach into them.
pub(crate) struct Fetcher {
    state: Arc<LogState>,
    checks: Arc<ReadChecks>,
    auditor: Arc<Auditor>,
    /// Offsets that had been durable, but could not be found at the log's end when it was opened.
    lost: Option<Range<Offset>>,
    /// Transactions that began before this offset may have been aborted by markers that are lost.
    lost_aborts: Option<Offset>,
}

impl Fetcher {
    pub fn new(
        state: Arc<LogState>,
        checks: Arc<ReadChecks>,
        auditor: Arc<Auditor>,
        lost: Option<Range<Offset>>,
        lost_aborts: Option<Offset>,
    ) -> Self {
        Self { state, checks, auditor, lost, lost_aborts }
    }

    pub fn lost(&self) -> Option<Range<Offset>> {
        self.lost.clone()
    }

    /// Tries again if the segment that it reads leaves the log.
    pub fn fetch(&self, request: Fetch) -> Result<Fetched> {
        let mut from = request.from;
        loop {
            let (ends, window) = self.window(&request, from)?;
            let Some(window) = window else {
                return Ok(Fetched { ends, batches: None, more: false, aborted: Vec::new() });
            };
            // What the high watermark has not passed was written a moment ago.
            let is_fresh = request.is_fresh || from >= ends.high_watermark;
            let find = || window.fetch(&self.checks, from, &Fetch { is_fresh, ..request });
            match (self.checks.examining(&window.segment, request.patience, find))
                .and_then(|found| self.complete(found, ends, &window, &request))
            {
                // The segment left the log meanwhile, so what was read of it may be anything.
                _ if window.segment.data.is_retired() => {
                    self.state.await_replacement(&window.segment, request.patience)?
                }
                Ok(Some(fetched)) => {
                    match fetched.batches.as_ref().filter(|_| request.skips_empty && fetched.more) {
                        Some(batches)
                            if let Some(end) = batches.end_if_empty(request.patience)? =>
                        {
                            from = end
                        }
                        _ => return Ok(fetched),
                    }
                }
                Ok(None) => from = window.next.unwrap_or(window.limit),
                Err(error) => return Err(error),
            }
        }
    }

    fn complete(
        &self,
        found: Option<(Option<FileRange>, bool)>,
        ends: Ends,
        window: &FetchWindow,
        request: &Fetch,
    ) -> Result<Option<Fetched>> {
        let Some((batches, more)) = found else { return Ok(None) };
        let aborted = match batches.as_ref().filter(|_| request.until == End::LastStable) {
            Some(batches) => {
                self.check_outcomes(request.from, batches, request.patience)?;
                let end = || window.offset_after(batches, request.patience);
                let find = || self.find_aborts(request.from, end, request.patience);
                find().or_else(|flaw| {
                    self.auditor.repair_aborts(flaw, request.patience).and_then(|()| find())
                })?
            }
            None => Vec::new(),
        };
        Ok(Some(Fetched { ends, batches, more, aborted }))
    }

    /// The aborted transactions that reach into `from..end()`. `end` is called only if there may
    /// be any. Only indexes are read, and only until one says that no later abort can matter.
    pub fn find_aborts(
        &self,
        from: Offset,
        end: impl Fn() -> Result<Offset>,
        patience: Patience,
    ) -> Result<Vec<Aborted>> {
        let (mut found, mut next, mut offsets) = (Vec::new(), from, None::<Range<Offset>>);
        loop {
            let view = self.state.view();
            let mut later = view.segments.iter().enumerate().skip(view.segments.locate(next));
            let Some((index, segment)) = later.find(|(_, segment)| segment.has_aborts()) else {
                return Ok(found);
            };
            let (segment, after) = (segment.clone(), view.segments.get(index + 1).map(|s| s.base));
            drop(view);

            let wanted = next..offsets.as_ref().map_or_else(&end, |known| Ok(known.end))?;
            let (count, more) = (found.len(), segment.find_aborts(wanted.clone(), &mut found));
            offsets = Some(wanted);
            if segment.data.is_retired() {
                found.truncate(count);
                self.state.await_replacement(&segment, patience)?;
                continue;
            }
            match after.filter(|_| more.as_ref().is_ok_and(|&more| more)) {
                Some(after) => next = after,
                None => return more.map(|_| found),
            }
        }
    }

    /// `from` is the request's offset, or a later one if nothing lies between.
    fn window(&self, request: &Fetch, from: Offset) -> Result<(Ends, Option<FetchWindow>)> {
        let view = self.state.view();
        view.check_readable()?;
        let ends = view.marks.ends();
        if request.from > ends.end || (request.from == ends.end && self.lost.is_some()) {
            // What it lacks may come back, so its readers must not start again elsewhere.
            view.check_writable()?;
        }
        if !(ends.start..=ends.end).contains(&request.from) {
            return Err(Error::OutOfRange {
                requested: request.from,
                available: ends.start..ends.end,
            });
        }
        let limit = request.until.of(ends);
        if from >= limit {
            return Ok((ends, None));
        }
        let index = view.segments.locate(from);
        let segment = view.segments[index].clone();
        let next = view.segments.get(index + 1).map(|next| next.base);
        let position_of = |offset| view.marks.position_of(offset, segment.base, next.is_none());
        let stop = match next {
            Some(next) if next <= limit => Some(segment.size()),
            _ => position_of(limit),
        };
        let (start, next) = (position_of(from), next.filter(|&next| next < limit));
        Ok((ends, Some(FetchWindow { segment, limit, start, stop, next })))
    }

    /// Fails if any of `batches`, which begin at `from`, may have been aborted by a marker that is lost.
    fn check_outcomes(&self, from: Offset, batches: &FileRange, patience: Patience) -> Result<()> {
        if Some(from) < self.lost_aborts && batches.has_transactions(patience)? {
            self.state.check_writable()?;
        }
        Ok(())
    }
}

impl FetchWindow {
    /// An offset that all of `batches` lie before, and no other visible batch of the segment.
    fn offset_after(&self, batches: &FileRange, patience: Patience) -> Result<Offset> {
        let rest = batches.end()..self.segment.size();
        let next = match self.segment.scan_around_damage(rest, patience)?.next() {
            Err(Error::Damaged { .. }) => None,
            next => next?,
        };
        Ok(next.map(|batch| batch.base_offset).or(self.next).unwrap_or(self.limit).min(self.limit))
    }

    /// The batches and whether there are more, or `None` if no batch here reaches `from`.
    fn fetch(
        &self,
        checks: &ReadChecks,
        from: Offset,
        request: &Fetch,
    ) -> Result<Option<(Option<FileRange>, bool)>> {
        let (segment, patience) = (&self.segment, request.patience);
        if !request.at_least_one && (request.max_bytes == 0 || !segment.can_be_pinned()) {
            return Ok(Some((None, true)));
        }
        let stop = match self.stop {
            Some(stop) => stop,
            None => {
                let size = segment.size();
                let beyond = segment.seek_watched(self.limit, size, patience, |_| ())?;
                beyond.map_or(size, |(scan, _)| scan.position())
            }
        };
        if let Some(start) =
            self.start.filter(|&start| start < stop && stop <= start + request.max_bytes)
            && segment.next_damage(start)?.is_none()
            && let file = segment.data.get_with(patience)?
            && file.untrusted(start..stop, request.is_fresh).is_empty()
        {
            let batches = FileRange::new(segment.clone(), file, start..stop);
            return Ok(Some((Some(batches), self.next.is_some())));
        }
        let Some((scan, first)) = segment.seek(from, stop, patience)? else {
            checks.check_gap(segment, from, stop, patience)?;
            self.next.map_or(Ok(()), |next| checks.check_end(segment, from..next))?;
            return Ok(None);
        };
        let start = scan.position();
        if first.base_offset > from {
            checks.check_gap(segment, from, start, patience)?;
        }
        let damage = segment.next_damage(start)?.filter(|&at| at < stop);
        let stop = damage.unwrap_or(stop);
        let end = match request.max_bytes {
            most if start + most >= stop => stop,
            most if most > first.size => segment.boundary(start..start + most, stop, patience)?,
            most if most == first.size || request.at_least_one => start + first.size,
            _ => return Ok(Some((None, true))),
        };
        if request.checks {
            checks.check_batches(segment, &scan.file, start..end, patience, request.is_fresh)?;
        }
        let batches = FileRange::new(segment.clone(), scan.file, start..end);
        Ok(Some((Some(batches), end < stop || damage.is_some() || self.next.is_some())))
    }
}
