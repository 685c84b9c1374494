//! Which bytes of an open segment file may be sent without a check.
//!
//! They are the bytes that this process has lately written or checked through that very handle,
//! while they stay in the page cache. That a page is cached proves nothing by itself, because
//! reading ahead brings pages in from the disk unchecked. So one miss ends the trust in the whole
//! file. Another process can bring pages in unseen, so trust also ends with time.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::{File, Patience, Position, sys};
use crate::error::PartitionError;
use crate::{Error, Result};

const NOWHERE: u64 = u64::MAX;
/// So many readers at different places are remembered.
const STRETCHES: usize = 8;

pub(super) struct Trust {
    /// All from here on was written through this handle.
    written: AtomicU64,
    /// Where the batches ended when trust last aged.
    aged: AtomicU64,
    /// Whole batches that passed their checks. No two touch, and the newest is the last.
    checked: Mutex<Vec<Range<Position>>>,
    /// Whether the system counts this file's cached pages. It is known once anything is trusted.
    is_counted: OnceLock<bool>,
}

impl Default for Trust {
    fn default() -> Self {
        let (aged, checked, is_counted) = Default::default();
        Self { written: NOWHERE.into(), aged, checked, is_counted }
    }
}

impl File {
    /// Records that a batch has just been written at `at`, which was the end of the batches.
    pub fn trust_written(&self, at: Position) {
        if self.trust.written.load(SeqCst) > at.0 {
            self.calibrate(at);
            self.trust.written.store(at.0, SeqCst);
        }
    }

    /// Records that the batches in `bytes` have just been read, and have passed their checks.
    pub fn trust_checked(&self, mut bytes: Range<Position>) {
        if bytes.is_empty() {
            return;
        }
        self.calibrate(bytes.start);
        let mut checked = self.trust.checked.lock();
        checked.retain(|other| {
            let touches = other.start <= bytes.end && bytes.start <= other.end;
            if touches {
                bytes = bytes.start.min(other.start)..bytes.end.max(other.end);
            }
            !touches
        });
        if checked.len() == STRETCHES {
            checked.remove(0);
        }
        checked.push(bytes);
    }

    /// Ends the trust in what was checked, and in what had been written by the call before this.
    /// The batches end at `size`.
    pub fn age_trust(&self, size: Position) {
        self.trust.written.fetch_max(self.trust.aged.swap(size.0, SeqCst), SeqCst);
        *self.trust.checked.lock() = Vec::new();
    }

    /// The part of `bytes` that needs a check. Batches that are known to be `fresh` are taken to
    /// be in the page cache without a look.
    pub fn untrusted(&self, bytes: Range<Position>, is_fresh: bool) -> Range<Position> {
        let (mut rest, written) = (bytes.clone(), Position(self.trust.written.load(SeqCst)));
        if is_fresh && written <= bytes.start {
            return bytes.start..bytes.start;
        }
        rest.end = rest.end.min(written.max(rest.start));
        if let Some(checked) = self.trust.checked.lock().iter().find(|c| c.contains(&rest.start)) {
            rest.start = checked.end.min(rest.end);
        }
        let is_kept = |part: Range<Position>| part.is_empty() || self.is_cached(part);
        if is_kept(bytes.start..rest.start) && is_kept(rest.end..bytes.end) { rest } else { bytes }
    }

    /// Whether reading `bytes` would not wait for the disk, as far as the system can tell.
    pub fn is_cached(&self, bytes: Range<Position>) -> bool {
        let is_cached = match self.trust.is_counted.get() {
            Some(true) => self.count_pages(&bytes).is_none_or(|(cached, all)| cached == all),
            // The pages are counted second, since a quick disk can deliver the last during the
            // look at it. A count of 0 may only mean that the file system does not count.
            _ => {
                let last = Position(bytes.end.0.saturating_sub(1));
                !matches!(
                    self.read_at(last, &mut [0], Patience::CacheOnly),
                    Err(Error::Partition(PartitionError::NotCached))
                ) && self.count_pages(&bytes).is_none_or(|(cached, all)| cached % all == 0)
            }
        };
        if !is_cached {
            self.distrust();
        }
        is_cached
    }

    /// Like [`read_at`](Self::read_at), and ends the trust in the file if it goes to the disk.
    pub fn read_watched(&self, at: Position, buffer: &mut [u8], patience: Patience) -> Result<()> {
        let has_trust =
            self.trust.written.load(SeqCst) != NOWHERE || !self.trust.checked.lock().is_empty();
        if has_trust && !buffer.is_empty() {
            self.is_cached(at..at + buffer.len());
        }
        self.read_at(at, buffer, patience)
    }

    fn distrust(&self) {
        self.trust.written.store(NOWHERE, SeqCst);
        self.trust.checked.lock().clear();
    }

    /// The page that has the byte at `at` is in the cache.
    fn calibrate(&self, at: Position) {
        let is_counted = || self.count_pages(&(at..at + 1)).is_some_and(|(cached, _)| cached > 0);
        self.trust.is_counted.get_or_init(is_counted);
    }

    fn count_pages(&self, bytes: &Range<Position>) -> Option<(u64, u64)> {
        let file = self.descriptor().filter(|_| !bytes.is_empty())?;
        sys::cached_pages(file, bytes.start.0..bytes.end.0)
    }
}
