//! Checking batches on their way to a reader.
//!
//! These checks are quick, and only raise a doubt. The audit of the segment then decides, as the
//! scrub would: it finds which bytes are damaged and stops the log, or rebuilds the small file
//! that was to blame. After that the read is tried once more.

use std::ops::Range;
use std::sync::Arc;

use chiplog_record::{HEADER_BYTES, Header};
use parking_lot::Mutex;

use super::scrub::Auditor;
use super::state::LogState;
use crate::audit::loss;
use crate::epochs::Epochs;
use crate::error::PartitionError;
use crate::fs::File;
use crate::segment::{History, MISPLACED, Scan, Segment};
use crate::{BatchError, Error, Offset, Patience, Position, Result};

/// A reader that may not wait leaves it to another thread to check more than this.
const CHECKED_IN_PASSING: usize = 64 << 10;

/// A walk over batches that holds the fields which no CRC covers against their surroundings.
pub(crate) struct Checker {
    segment: Arc<Segment>,
    scan: Scan,
    /// The batches that it has yet to visit.
    left: Range<Position>,
    /// Where the segment's batches end, and the offset that comes next there.
    end: Option<(Position, Offset)>,
    is_active: bool,
    /// Whether offsets may be missing between batches, and after the last.
    has_gaps: bool,
    may_end_short: bool,
    /// Empty if they are not to be compared.
    epochs: Epochs,
}

impl Checker {
    /// Steps to the next batch, and has `read` check its CRC. Returns false after the last.
    pub fn next(&mut self, read: impl FnOnce(&Header, &mut Scan) -> Result<()>) -> Result<bool> {
        if self.left.is_empty() {
            return Ok(false);
        }
        let Some(header) = self.scan.next()? else { return Ok(false) };
        read(&header, &mut self.scan)?;
        self.left.start = self.scan.position() + header.size;
        let epoch = self.epochs.at(header.base_offset).filter(|_| header.magic == 2);
        if epoch.is_some() && epoch != header.leader_epoch {
            return Err(self.scan.damage(BatchError::Header("leader epoch")));
        }
        if self.fits_next(&header)? { Ok(true) } else { Err(self.scan.damage(MISPLACED)) }
    }

    /// See [`Scan::reading_all`].
    pub fn reading_all(self) -> Self {
        Self { scan: self.scan.reading_all(), ..self }
    }

    /// Whether the batch ends where the next begins.
    fn fits_next(&mut self, header: &Header) -> Result<bool> {
        let (at, end) = (self.left.start, header.next_offset());
        if let Some((_, next)) = self.end.filter(|&(size, _)| size == at) {
            return Ok(
                end <= next && (self.may_end_short || loss(end..next, self.is_active).is_none())
            );
        }
        // One that has no header is found when its turn comes.
        let Ok(next) = Header::parse(self.scan.peek(at, HEADER_BYTES)?) else { return Ok(true) };
        // An old wrapper states only its last offset.
        let may_leap = self.has_gaps || next.magic < 2;
        Ok(next.base_offset == end
            || (next.base_offset > end && may_leap)
            || self.segment.has_damage_at(at))
    }
}

/// Stands between a log's files and whoever reads them.
pub(crate) struct ReadChecks {
    state: Arc<LogState>,
    auditor: Arc<Auditor>,
    history: Arc<History>,
    /// Held, before any other lock, while a reader has a segment audited.
    examination: Mutex<()>,
}

impl ReadChecks {
    pub fn new(state: Arc<LogState>, auditor: Arc<Auditor>, history: Arc<History>) -> Self {
        Self { state, auditor, history, examination: Mutex::new(()) }
    }

    /// Has readers check again what has gone unchecked for a while.
    pub fn age_trust(&self) {
        let segments = self.state.view().segments.clone();
        segments.iter().for_each(|segment| segment.age_trust());
    }

    /// For the batches in `bytes`, among which there is no known damaged range.
    pub fn checker(
        &self,
        segment: &Arc<Segment>,
        file: &Arc<File>,
        bytes: Range<Position>,
        patience: Patience,
    ) -> Checker {
        let (may_end_short, is_examined) =
            (self.may_end_short(segment), segment.examinations() > 0);
        let view = self.state.view();
        let index = view.segments.locate(segment.base);
        let next = view.segments.get(index + 1).map(|next| (segment.size(), next.base));
        // If it has left the log, its reader is about to start again.
        let end = Arc::ptr_eq(&view.segments[index], segment)
            .then(|| next.unwrap_or((view.marks.end().position, view.marks.end().offset)));
        let epochs = if is_examined { Epochs::default() } else { view.epochs.clone() };
        drop(view);
        let size = end.map_or(segment.size(), |(size, _)| size);
        let reach = bytes.start..size.min(bytes.end + HEADER_BYTES);
        Checker {
            scan: Scan::new(file.clone(), segment.base, reach, patience),
            left: bytes,
            end,
            is_active: next.is_none(),
            has_gaps: is_examined || self.is_compacted(),
            may_end_short,
            epochs,
            segment: segment.clone(),
        }
    }

    /// Checks the batches in `bytes`, but for those that `file` is trusted to have as they were
    /// written. Afterwards they are in the page cache. Of those that come from the disk, a store
    /// keeps only the latest 32 MiB there.
    pub fn check_batches(
        &self,
        segment: &Arc<Segment>,
        file: &Arc<File>,
        bytes: Range<Position>,
        patience: Patience,
        is_fresh: bool,
    ) -> Result<()> {
        let bytes = file.untrusted(bytes, is_fresh);
        match patience {
            _ if bytes.is_empty() => return Ok(()),
            Patience::CacheOnly if bytes.start.until(bytes.end) > CHECKED_IN_PASSING => {
                return Err(PartitionError::NotCached.into());
            }
            Patience::Wait if !file.is_cached(bytes.clone()) => {
                self.history.record_load(segment, bytes.clone())
            }
            _ => self.history.record_hit(&Arc::downgrade(segment), bytes.clone()),
        }
        let mut checker = self.checker(segment, file, bytes.clone(), patience).reading_all();
        while checker.next(|header, scan| scan.verify(header))? {}
        file.trust_checked(bytes);
        Ok(())
    }

    /// For a lookup of `from` that has come to `position` without finding it. Checks the batches
    /// that it has passed over, one of which may have had that offset before it was damaged.
    pub fn check_gap(
        &self,
        segment: &Arc<Segment>,
        from: Offset,
        position: Position,
        patience: Patience,
    ) -> Result<()> {
        let start = segment.well_before(from, position, patience)?;
        let passed = start.max(segment.intact_until(position))..position;
        self.check_batches(segment, &segment.data.get_with(patience)?, passed, patience, false)
    }

    /// Checks how each closed segment ends. No walk over one segment shows that its last batch
    /// has leapt ahead, and compaction would have that batch supersede later records.
    pub fn check_last_batches(&self) -> Result<()> {
        let segments = self.state.view().segments.clone();
        for (segment, next) in segments.closed() {
            let check = || {
                let (size, file) = (segment.size(), segment.data.get()?);
                let last = segment.well_before(next.base, size, Patience::Wait)?..size;
                let mut checker = self.checker(segment, &file, last, Patience::Wait);
                // Compaction checks the CRCs itself.
                while checker.next(|_, _| Ok(()))? {}
                Ok(())
            };
            match self.examining(segment, Patience::Wait, check) {
                Err(_) if segment.data.is_retired() => {}
                checked => checked?,
            }
        }
        self.state.check_writable()
    }

    /// Has doubts if the closed `segment` has nothing for the offsets in `gap`, which lie at its end.
    pub fn check_end(&self, segment: &Segment, gap: Range<Offset>) -> Result<()> {
        if loss(gap, false).is_none() || self.may_end_short(segment) {
            return Ok(());
        }
        Err(Error::Damaged {
            path: segment.data.path.clone(),
            position: segment.size(),
            fault: MISPLACED,
        })
    }

    /// Compaction leaves gaps at the ends of segments. In any other log, a file has been lost.
    fn may_end_short(&self, segment: &Segment) -> bool {
        segment.examinations() > 0 || (segment.shortage().is_none() && self.is_compacted())
    }

    fn is_compacted(&self) -> bool {
        self.state.view().marks.cleaned().is_some() || self.state.home.config.load().cleanup.compact
    }

    /// Runs `read`. If that has doubts about `segment`, audits the segment and runs it again.
    pub fn examining<T>(
        &self,
        segment: &Segment,
        patience: Patience,
        read: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let before = segment.examinations();
        let doubt = match read() {
            Err(doubt) if !segment.data.is_retired() => doubt,
            result => return result,
        };
        let is_new = match &doubt {
            Error::Damaged { position, .. } => before == 0 || !segment.has_damage_at(*position),
            Error::Io { action, path, .. } if *path == segment.data.path => {
                (*action == "read" || doubt.is_not_found()) && !self.state.is_stopped()
            }
            _ => false,
        };
        if !is_new {
            return Err(doubt);
        } else if patience == Patience::CacheOnly {
            return Err(PartitionError::NotCached.into());
        }
        let turn = self.examination.lock();
        // Other readers may have met the same, and one audit does for all.
        if segment.examinations() == before {
            self.auditor.audit_segment(segment.base, &mut Vec::new())?;
            segment.count_examination();
        }
        drop(turn);
        read()
    }
}
