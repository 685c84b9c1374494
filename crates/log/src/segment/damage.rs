//! What is known to be wrong with a segment, so that readers get all else that it has.

use std::ops::Range;

use super::{Scan, Segment};
use crate::{Error, Offset, Patience, Position, Result};

#[derive(Default)]
pub(super) struct KnownDamage {
    /// In the order of their bytes.
    found: Vec<Unreadable>,
    /// What stopped the indexes from being rebuilt. Each try reads the segment up to there.
    pub obstacle: Option<Error>,
    /// Whether the indexes were rebuilt without the damaged ranges, and so know nothing of their times.
    pub are_unindexed: bool,
    /// How often it has been audited because a reader had doubts.
    examinations: u32,
    shortage: Option<Shortage>,
}

/// Offsets that cannot be read, and the bytes in their place, of which there may be none.
struct Unreadable {
    bytes: Range<Position>,
    offsets: Range<Offset>,
    error: Error,
}

/// How a closed segment differs from what its log had listed. A gap after its last batch is then
/// a loss, also in a compacted log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    Shrunk,
    /// The segment that came after it is gone.
    NextIsGone,
}

impl Segment {
    /// Keeps `bytes` and `offsets` from being served. Returns false if they were already.
    pub fn mark_damaged(
        &self,
        bytes: Range<Position>,
        offsets: Range<Offset>,
        error: Error,
    ) -> bool {
        let mut damage = self.damage.lock();
        let key = |known: &Unreadable| (known.bytes.start, known.bytes.end);
        let Err(place) = damage.found.binary_search_by_key(&(bytes.start, bytes.end), key) else {
            return false;
        };
        damage.found.insert(place, Unreadable { bytes, offsets, error });
        damage.obstacle = None;
        true
    }

    /// Whether damage has been found in it.
    pub fn is_damaged(&self) -> bool {
        !self.damage.lock().found.is_empty()
    }

    pub fn has_damage_at(&self, position: Position) -> bool {
        let is_there = |range: &Unreadable| range.bytes.start == position;
        self.damage.lock().found.iter().any(is_there)
    }

    /// The first offsets from `from` on that cannot be read.
    pub fn damaged_offsets(&self, from: Offset) -> Option<Range<Offset>> {
        let damage = self.damage.lock();
        damage
            .found
            .iter()
            .map(|range| range.offsets.clone())
            .find(|offsets| from.max(offsets.start) < offsets.end)
    }

    /// Where the batches that may be served from `start` on end, if damage ends them.
    pub fn next_damage(&self, start: Position) -> Result<Option<Position>> {
        match self.damage.lock().found.iter().find(|range| start < range.bytes.end) {
            Some(range) if range.bytes.start <= start => Err(range.error.clone()),
            later => Ok(later.map(|range| range.bytes.start)),
        }
    }

    /// Where the unbroken run of batches that ends at `end` begins.
    pub fn intact_until(&self, end: Position) -> Position {
        let damage = self.damage.lock();
        let before = damage.found.iter().rfind(|range| range.bytes.start < end);
        before.map_or(Position(0), |range| range.bytes.end.min(end))
    }

    /// Fails if a reader that wants `from` and goes on at `position` would pass over lost offsets.
    pub fn check_passage(&self, from: Offset, position: Position) -> Result<()> {
        self.check_passage_by(from, position, |_| true)
    }

    /// The same for a search by time, which may pass over batches whose times the index has.
    pub fn check_passage_by_time(&self, from: Offset, position: Position) -> Result<()> {
        let are_unindexed = self.damage.lock().are_unindexed;
        self.check_passage_by(from, position, |range| are_unindexed || range.bytes.is_empty())
    }

    fn check_passage_by(
        &self,
        from: Offset,
        position: Position,
        matters: impl Fn(&Unreadable) -> bool,
    ) -> Result<()> {
        let is_passed = |range: &&Unreadable| {
            from.max(range.offsets.start) < range.offsets.end
                && range.bytes.start <= position
                && matters(range)
        };
        let damage = self.damage.lock();
        damage.found.iter().find(is_passed).map_or(Ok(()), |range| Err(range.error.clone()))
    }

    /// A scan that steps over the damaged ranges. Its caller must see to it that no reader is misled by that.
    pub fn scan_around_damage(&self, bytes: Range<Position>, patience: Patience) -> Result<Scan> {
        let mut scan = self.scan(bytes, patience)?;
        scan.passes_over = self.damage.lock().found.iter().map(|w| w.bytes.clone()).collect();
        Ok(scan)
    }

    pub fn examinations(&self) -> u32 {
        self.damage.lock().examinations
    }

    pub fn count_examination(&self) {
        self.damage.lock().examinations += 1;
    }

    pub fn shortage(&self) -> Option<Shortage> {
        self.damage.lock().shortage
    }

    pub fn set_shortage(&self, shortage: Shortage) {
        self.damage.lock().shortage = Some(shortage);
    }
}
