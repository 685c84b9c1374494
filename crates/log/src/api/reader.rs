//! Reading a log record by record.

use std::collections::VecDeque;
use std::fmt;

use chiplog_record::Visibility;

use super::log::Log;
use crate::log::Checker;
use crate::segment::FileRange;
use crate::{End, Error, Fetch, Offset, Patience, Result, StoredRecord, Timestamp, Wait};

/// How much of a segment one lookup claims.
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
    records: VecDeque<StoredRecord>,
    buffer: Vec<u8>,
    failed: bool,
}

impl Log {
    /// Reads records from an [`Offset`], a [`Timestamp`] or [`Start::Oldest`].
    pub fn read(&self, from: impl Into<Start>) -> Reader {
        let (log, next, records) = (self.clone(), from.into(), VecDeque::new());
        Reader {
            log,
            next,
            until: End::HighWatermark,
            seen: Offset(0),
            visibility: Visibility::default(),
            batches: None,
            has_doubts: false,
            records,
            buffer: Vec::new(),
            failed: false,
        }
    }
}

impl Reader {
    /// Leaves out aborted transactions, and stops before the first that is still open.
    #[must_use]
    pub fn committed(self) -> Self {
        let next = self.records.front().map_or(self.next, |record| record.offset.into());
        Self { until: End::LastStable, ..self.log.read(next) }
    }

    /// Completes when the log has grown since this reader last returned `None`.
    pub fn arrival(&self) -> Wait {
        Wait::new(&self.log.parts.state, self.until, self.seen.next(), self.log.ends().generation)
    }

    /// Loads the next batch's records, of which there may be none. Returns false if caught up.
    fn load(&mut self) -> Result<bool> {
        let (Some((range, checker)), Start::Offset(from)) = (&mut self.batches, self.next) else {
            return self.claim();
        };
        let mut next = from;
        let decoded = checker.next(|header, scan| {
            let shown = self.visibility.shows(header);
            next = header.next_offset();
            scan.with_batch(|batch| {
                for record in batch.records(&mut self.buffer)? {
                    let record = record?;
                    if record.offset >= from && shown {
                        self.records.push_back(StoredRecord::copy_of(record));
                    }
                }
                Ok(())
            })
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
        let bytes = if self.has_doubts { 1 } else { STRIDE };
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
            (range, checker)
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
        self.records.pop_front().map(Ok)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("log", self.log.name()).field("next", &self.next).finish()
    }
}
