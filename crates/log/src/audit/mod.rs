//! Checking what is stored: for the scrub, for `verify` and for `repair`.
//!
//! Each segment is audited by itself, so audits can run in parallel, or a little at a time.

mod indexes;
mod walk;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use self::indexes::Indexes;
pub(crate) use self::walk::{DamagedRange, LARGEST_BATCH, Step, Walk};
use crate::epochs::Epochs;
use crate::fs::Disk;
use crate::segment::FlushPoint;
use crate::{Codec, Error, LeaderEpoch, Offset, Position, Result};

/// A segment, and what is known of it from elsewhere.
#[derive(Clone)]
pub(crate) struct Subject {
    pub path: PathBuf,
    pub base: Offset,
    pub size: Position,
    /// The base of the next segment.
    pub next: Option<Offset>,
    /// That, or else how far the log is known to go.
    pub end: Offset,
    /// The log's. Batches before it are deleted, and their epochs are forgotten.
    pub start: Offset,
    pub epochs: Arc<Epochs>,
    /// The offsets that those epochs must be right about.
    pub witnessed: Range<Offset>,
    pub indexed: Indexed,
    /// Whether compaction may have been at it.
    pub compacted: bool,
    /// Whether it is shorter than it was when it was flushed, so that a gap in it is a loss.
    pub has_shrunk: bool,
    /// Whether it has shrunk or lost the next since they were listed, so that a gap after it is a loss.
    pub is_short: bool,
    /// Whether Kafka wrote its files, which leaves more open about what is in an index.
    pub foreign: bool,
}

/// How much of a segment its index files must speak of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Indexed {
    Nothing,
    /// What lies before this place. The rest of each file may be torn.
    Until(FlushPoint),
    All,
}

/// What an audit has found.
#[derive(Clone, Default)]
pub(crate) struct Verdict {
    pub damaged_ranges: Vec<DamagedRange>,
    /// Index files that are at fault. They are judged only if the batches are whole.
    pub flaws: Vec<Error>,
    /// Whether the epoch checkpoint, and no batch, is to blame for a difference between them.
    pub contradicts_epochs: bool,
    /// The offset after the last intact batch.
    pub end: Offset,
    /// That batch's epoch.
    pub epoch: Option<LeaderEpoch>,
    pub batches: u64,
    /// Whether it has gaps or thinned batches, which compaction leaves and damage cannot.
    pub shows_compaction: bool,
    pub has_transactions: bool,
}

impl Verdict {
    /// The offsets between the segment's last batch and where it should end, unless a damaged range has them.
    pub fn shortfall(&self, subject: &Subject) -> Option<Range<Offset>> {
        let is_damaged = self.damaged_ranges.last().is_some_and(|damaged| damaged.is_last);
        loss(self.end..subject.end, subject.next.is_none()).filter(|_| !is_damaged)
    }
}

/// The `gap` after a segment's last batch, if in a log that is not compacted it means lost records.
pub(crate) fn loss(gap: Range<Offset>, is_last: bool) -> Option<Range<Offset>> {
    /// A follower leaves a gap between segments if one cannot span it. No lost file is that long.
    const WIDEST: u64 = 1 << 30;
    (!gap.is_empty() && (is_last || gap.end.0 - gap.start.0 < WIDEST)).then_some(gap)
}

/// Whether compaction has been at a batch, or at what lay between it and the `end` of the one before.
pub(crate) fn shows_compaction(header: &chiplog_record::Header, end: Offset) -> bool {
    let is_thinned = header.count > 0 && header.count <= header.last_offset_delta();
    // An old wrapper does not state its first offset.
    let states_base = header.magic == 2 || header.codec == Codec::None;
    is_thinned || header.delete_horizon || (states_base && header.base_offset > end)
}

pub(crate) struct Audit {
    walk: Walk,
    indexes: Option<Indexes>,
    pub verdict: Verdict,
}

impl Audit {
    /// Opens the segment, and reads its indexes.
    pub fn new(disk: &Disk, subject: Subject) -> Result<Self> {
        let verdict = Verdict { end: subject.base, ..Verdict::default() };
        Ok(Self {
            indexes: Indexes::read(disk, &subject)?,
            walk: Walk::new(disk, subject)?,
            verdict,
        })
    }

    pub fn subject(&self) -> &Subject {
        &self.walk.subject
    }

    pub fn is_done(&self) -> bool {
        self.walk.position >= self.walk.subject.size && self.indexes.is_none()
    }

    /// Checks about so many more bytes, but stops at a damaged range. Returns how many it was.
    pub fn advance(&mut self, bytes: usize) -> Result<usize> {
        let (start, verdict) = (self.walk.position, &mut self.verdict);
        while start.until(self.walk.position) < bytes {
            match self.walk.next()? {
                Some(Step::Batch { header, position, marker }) => {
                    verdict.shows_compaction |= shows_compaction(&header, verdict.end);
                    verdict.has_transactions |= header.transactional;
                    verdict.epoch = header.leader_epoch;
                    self.indexes
                        .iter_mut()
                        .for_each(|indexes| indexes.follow(&header, position, marker));
                    (verdict.end, verdict.batches) = (header.next_offset(), verdict.batches + 1);
                }
                Some(Step::Damage(damaged)) => {
                    if !damaged.is_last {
                        verdict.end = damaged.offsets.end;
                    }
                    // An index is not to blame for what it says of batches that cannot be read.
                    self.indexes.take_if(|indexes| indexes.covers(damaged.bytes.start));
                    verdict.damaged_ranges.push(damaged);
                    break;
                }
                None => {
                    let is_exact = !(self.walk.subject.compacted || verdict.shows_compaction);
                    verdict.flaws = self
                        .indexes
                        .take()
                        .map(|indexes| indexes.flaws(is_exact))
                        .unwrap_or_default();
                    break;
                }
            }
        }
        verdict.contradicts_epochs = self.walk.contradicts_epochs;
        Ok(start.until(self.walk.position))
    }
}
