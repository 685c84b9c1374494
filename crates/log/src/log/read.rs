//! Finding batches by offset.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::view::{Mark, locate};
use super::{Core, End, Ends, Log};
use crate::segment::{Aborted, FileRange, Segment};
use crate::{Error, Offset, Patience, Position, Result};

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
struct Window {
    segment: Arc<Segment>,
    limit: Offset,
    /// Where the first batch begins, if that is known without a lookup.
    start: Option<Position>,
    /// Where the visible batches end, if that is known without a lookup.
    stop: Option<Position>,
    /// The base of the next segment, if any of that is visible.
    next: Option<Offset>,
}

#[doc(hidden)]
impl Log {
    /// Finds stored batches without reading them. Fails with [`Error::OutOfRange`] before the
    /// log's start and after its end.
    pub fn fetch(&self, request: Fetch) -> Result<Fetched> {
        let mut from = request.from;
        loop {
            let (ends, window) = self.core.window(&request, from)?;
            let Some(window) = window else {
                return Ok(Fetched { ends, batches: None, more: false, aborted: Vec::new() });
            };
            match window
                .fetch(from, &request)
                .and_then(|found| self.complete(found, ends, &window, &request))
            {
                // The segment left the log meanwhile, so what was read of it may be anything.
                _ if window.segment.data.is_retired() => {
                    self.core.await_replacement(&window.segment, request.patience)?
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
                Ok(None) => {
                    let next = window.next.unwrap_or(window.limit);
                    if window.next.is_some() || window.stop == Some(window.segment.size()) {
                        self.core.notice_gap(&window.segment, from..next);
                    }
                    from = next;
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn complete(
        &self,
        found: Option<(Option<FileRange>, bool)>,
        ends: Ends,
        window: &Window,
        request: &Fetch,
    ) -> Result<Option<Fetched>> {
        let Some((batches, more)) = found else { return Ok(None) };
        let aborted = match batches.as_ref().filter(|_| request.until == End::LastStable) {
            Some(batches) => {
                let end = || window.offset_after(batches, request.patience);
                self.core.find_aborts(request.from, end, request.patience)?
            }
            None => Vec::new(),
        };
        Ok(Some(Fetched { ends, batches, more, aborted }))
    }
}

impl Core {
    /// `from` is the request's offset, or a later one if nothing lies between.
    fn window(&self, request: &Fetch, from: Offset) -> Result<(Ends, Option<Window>)> {
        let view = self.view.lock();
        view.check_readable()?;
        let ends = view.ends();
        if request.from > ends.end {
            // What it lacks may come back, so its readers must not start again elsewhere.
            view.check_writable()?;
        }
        if !(ends.start..=ends.end).contains(&request.from) {
            return Err(Error::OutOfRange {
                requested: request.from,
                available: ends.start..ends.end,
            });
        }
        let limit = ends.get(request.until);
        if from >= limit {
            return Ok((ends, None));
        }
        let index = locate(&view.segments, from);
        let segment = view.segments[index].clone();
        let next = view.segments.get(index + 1).map(|next| next.base);
        // Compaction moves the batches of closed segments.
        let recent = view.recent.iter().filter(|_| next.is_none());
        let position_of = |offset| {
            let mut marks = [&view.end, &view.committed].into_iter().chain(recent.clone());
            let at_offset = |mark: &&Mark| mark.offset == offset && mark.segment == segment.base;
            marks.find(at_offset).map(|mark| mark.position)
        };
        let stop = match next {
            Some(next) if next <= limit => Some(segment.size()),
            _ => position_of(limit),
        };
        let (start, next) = (position_of(from), next.filter(|&next| next < limit));
        Ok((ends, Some(Window { segment, limit, start, stop, next })))
    }

    /// Compaction leaves gaps at the ends of segments. In any other log, a file has been lost.
    fn notice_gap(&self, segment: &Segment, missing: Range<Offset>) {
        let compacted = self.view.lock().cleaned.is_some();
        if !compacted
            && !self.home.config.load().cleanup.compact
            && !segment.gap_reported.swap(true, SeqCst)
        {
            self.env().report(&Error::Lost { path: segment.data.path.clone(), missing });
        }
    }
}

impl Window {
    /// An offset that all of `batches` lie before, and no other visible batch of the segment.
    fn offset_after(&self, batches: &FileRange, patience: Patience) -> Result<Offset> {
        let next = match self.segment.scan(batches.end()..self.segment.size(), patience)?.next() {
            Err(Error::Damaged { .. }) => None,
            next => next?,
        };
        Ok(next.map(|batch| batch.base_offset).or(self.next).unwrap_or(self.limit).min(self.limit))
    }

    /// The batches and whether there are more, or `None` if no batch here reaches `from`.
    fn fetch(&self, from: Offset, request: &Fetch) -> Result<Option<(Option<FileRange>, bool)>> {
        let (segment, patience) = (&self.segment, request.patience);
        if !request.at_least_one && (request.max_bytes == 0 || !segment.can_be_pinned()) {
            return Ok(Some((None, true)));
        }
        let stop = match self.stop {
            Some(stop) => stop,
            None => {
                let size = segment.size();
                segment.seek(self.limit, size, patience)?.map_or(size, |(scan, _)| scan.position())
            }
        };
        if let Some(start) =
            self.start.filter(|&start| start < stop && stop <= start + request.max_bytes)
            && segment.next_wound(start)?.is_none()
        {
            let batches =
                FileRange::new(segment.clone(), segment.data.get_with(patience)?, start..stop);
            return Ok(Some((Some(batches), self.next.is_some())));
        }
        let Some((scan, first)) = segment.seek(from, stop, patience)? else { return Ok(None) };
        let start = scan.position();
        let wound = segment.next_wound(start)?.filter(|&wound| wound < stop);
        let stop = wound.unwrap_or(stop);
        let end = match request.max_bytes {
            most if start + most >= stop => stop,
            most if most > first.size => segment.boundary(start..start + most, stop, patience)?,
            most if most == first.size || request.at_least_one => start + first.size,
            _ => return Ok(Some((None, true))),
        };
        let batches = FileRange::new(segment.clone(), scan.file, start..end);
        Ok(Some((Some(batches), end < stop || wound.is_some() || self.next.is_some())))
    }
}
