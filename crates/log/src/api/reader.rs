//! Reading a log record by record.

use std::fmt;

use chiplog_record::{RecordRef, Unpacked, Visibility};

use super::log::Log;
use crate::log::Checker;
use crate::segment::FileRange;
use crate::{End, Error, Fetch, Offset, Patience, Position, Result, StoredRecord, Timestamp, Wait};

/// How much of a segment a lookup claims. The first claims one batch, which may be all that is read.
const STRIDE: usize = 8 << 20;

/// Where reading begins. An [`Offset`] and a [`Timestamp`] each convert into this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest record that the log still has.
    Oldest,
    /// At the first record with this offset or a later one.
    Offset(Offset),
    /// At the first record with this time or a later one.
    Time(Timestamp),
}

impl From<Offset> for Start {
    fn from(offset: Offset) -> Self {
        Self::Offset(offset)
    }
}

impl From<Timestamp> for Start {
    fn from(time: Timestamp) -> Self {
        Self::Time(time)
    }
}

/// Iterates over a log's records up to the high watermark, checking their CRCs. Like a Kafka
/// consumer, it includes those of open and aborted transactions unless it is [told not to](Self::committed).
///
/// It returns `None` when it has caught up, and goes on when there is more: see
/// [`arrival`](Self::arrival). After an error it returns `None` once, and then tries again.
pub struct Reader {
    log: Log,
    /// The next offset to load, once that is known.
    next: Start,
    until: End,
    /// Where that end was when the reader last caught up.
    seen: Offset,
    visibility: Visibility,
    batches: Option<(FileRange, Checker)>,
    /// Set while a batch that has failed its checks is left to the log, which examines it.
    has_doubts: bool,
    /// The records of the current batch, where that batch is, and the offset that comes next in it.
    records: Unpacked,
    position: Position,
    unread: Offset,
    /// How much the next lookup claims.
    stride: usize,
    failed: bool,
}

impl Log {
    /// Reads records from an [`Offset`], a [`Timestamp`] or [`Start::Oldest`].
    pub fn read(&self, from: impl Into<Start>) -> Reader {
        Reader {
            log: self.clone(),
            next: from.into(),
            until: End::HighWatermark,
            seen: Offset(0),
            visibility: Visibility::default(),
            batches: None,
            has_doubts: false,
            records: Unpacked::default(),
            position: Position(0),
            unread: Offset(0),
            stride: 1,
            failed: false,
        }
    }
}

impl Reader {
    /// Leaves out aborted transactions, and stops before the first that is still open.
    #[must_use]
    pub fn committed(self) -> Self {
        let next = if self.records.is_empty() { self.next } else { self.unread.into() };
        Self { until: End::LastStable, ..self.log.read(next) }
    }

    /// Completes when the log has grown since this reader last returned `None`.
    pub fn arrival(&self) -> Wait {
        Wait::new(&self.log.parts.state, self.until, self.seen.next(), self.log.ends().generation)
    }

    /// Like [`next`](Iterator::next), but it lends the record until the next call, and so needs
    /// no allocation for each record.
    #[inline]
    pub fn next_ref(&mut self) -> Option<Result<RecordRef<'_>>> {
        if (self.failed || self.records.is_empty())
            && let Err(error) = self.refill()?
        {
            return Some(Err(error));
        }
        Some(match self.records.take() {
            Ok(record) => {
                self.unread = record.offset.next();
                Ok(record)
            }
            Err(fault) => {
                (self.failed, self.next) = (true, self.unread.into());
                Err(match self.batches.take() {
                    Some((range, _)) => {
                        let path = range.parts().1.path.clone();
                        Error::Damaged { path, position: self.position, fault }
                    }
                    None => fault.into(),
                })
            }
        })
    }

    /// Loads batches until one has a record.
    fn refill(&mut self) -> Option<Result<()>> {
        self.records.clear();
        // Without this pause, a loop that skips errors would never end.
        if std::mem::take(&mut self.failed) {
            return None;
        }
        while self.records.is_empty() {
            match self.load() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => {
                    (self.failed, self.batches) = (true, None);
                    self.records.clear();
                    return Some(Err(error));
                }
            }
        }
        Some(Ok(()))
    }

    /// Loads the next batch's records, of which there may be none. Returns false if caught up.
    fn load(&mut self) -> Result<bool> {
        let (Some((range, checker)), Start::Offset(from)) = (&mut self.batches, self.next) else {
            return self.claim();
        };
        let mut next = from;
        let decoded = checker.next(|header, scan| {
            let shown = self.visibility.shows(header);
            (next, self.unread, self.position) = (header.next_offset(), from, scan.position());
            scan.with_batch(|batch| if shown { self.records.load(batch, from) } else { Ok(()) })
        });
        let had_doubts = std::mem::take(&mut self.has_doubts);
        match range.unless_cut(decoded) {
            Ok(true) => self.next = Start::Offset(next),
            Ok(false) => self.batches = None,
            Err(Error::Damaged { .. }) if !had_doubts => {
                (self.has_doubts, self.batches) = (true, None);
                self.records.clear();
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Finds the next batches. Returns false if there are none yet.
    fn claim(&mut self) -> Result<bool> {
        let Some(from) = self.resolve()? else { return Ok(false) };
        // One batch is enough to have the log examine it.
        let bytes = if self.has_doubts { 1 } else { std::mem::replace(&mut self.stride, STRIDE) };
        let request =
            Fetch { until: self.until, checks: self.has_doubts, ..Fetch::new(from, bytes) };
        let fetched = match self.log.parts.fetcher.fetch(request) {
            // Retention took the place that was just looked up, so it is looked up again.
            Err(Error::OutOfRange { .. }) if self.next != Start::Offset(from) => return Ok(true),
            fetched => fetched?,
        };
        self.visibility = Visibility::new(fetched.aborted.iter().map(|a| (a.producer, a.first)));
        self.batches = fetched.batches.map(|range| {
            let (segment, file, bytes) = range.parts();
            let checker = self.log.parts.checks.checker(segment, file, bytes, Patience::Wait);
            (range, checker.reading_all())
        });
        match self.batches {
            Some(_) => self.next = Start::Offset(from),
            None => self.seen = self.until.of(fetched.ends),
        }
        Ok(self.batches.is_some())
    }

    fn resolve(&mut self) -> Result<Option<Offset>> {
        let offset = match self.next {
            Start::Offset(offset) => offset,
            Start::Oldest => self.log.ends().start,
            Start::Time(time) => {
                let searched = self.until.of(self.log.ends());
                let Some(found) = self.log.parts.time_search().find_time(time, self.until)? else {
                    self.seen = searched;
                    return Ok(None);
                };
                found.offset
            }
        };
        Ok(Some(offset))
    }
}

impl Iterator for Reader {
    type Item = Result<StoredRecord>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_ref().map(|record| record.map(StoredRecord::copy_of))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("log", self.log.name()).field("next", &self.next).finish()
    }
}
