//! What is known to be wrong with a segment, so that readers get all else that it has.

use std::ops::Range;

use super::{Scan, Segment};
use crate::{Error, Offset, Patience, Position, Result};

#[derive(Default)]
pub(super) struct Wounds {
    /// In the order of their bytes.
    found: Vec<Unreadable>,
    /// What stopped the indexes from being rebuilt. Each try reads the segment up to there.
    pub obstacle: Option<Error>,
    /// Whether the indexes were rebuilt without the wounds, and so know nothing of their times.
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
    pub fn wound(&self, bytes: Range<Position>, offsets: Range<Offset>, error: Error) -> bool {
        let mut wounds = self.wounds.lock();
        let key = |known: &Unreadable| (known.bytes.start, known.bytes.end);
        let Err(place) = wounds.found.binary_search_by_key(&(bytes.start, bytes.end), key) else {
            return false;
        };
        wounds.found.insert(place, Unreadable { bytes, offsets, error });
        wounds.obstacle = None;
        true
    }

    /// Whether damage has been found in it.
    pub fn is_wounded(&self) -> bool {
        !self.wounds.lock().found.is_empty()
    }

    pub fn has_wound_at(&self, position: Position) -> bool {
        let is_there = |wound: &Unreadable| wound.bytes.start == position;
        self.wounds.lock().found.iter().any(is_there)
    }

    /// Where the batches that may be served from `start` on end, if damage ends them.
    pub fn next_wound(&self, start: Position) -> Result<Option<Position>> {
        match self.wounds.lock().found.iter().find(|wound| start < wound.bytes.end) {
            Some(wound) if wound.bytes.start <= start => Err(wound.error.clone()),
            later => Ok(later.map(|wound| wound.bytes.start)),
        }
    }

    /// Where the unbroken run of batches that ends at `end` begins.
    pub fn unwounded_until(&self, end: Position) -> Position {
        let wounds = self.wounds.lock();
        let before = wounds.found.iter().rfind(|wound| wound.bytes.start < end);
        before.map_or(Position(0), |wound| wound.bytes.end.min(end))
    }

    /// Fails if a reader that wants `from` and goes on at `position` would pass over lost offsets.
    pub fn check_passage(&self, from: Offset, position: Position) -> Result<()> {
        self.check_passage_by(from, position, |_| true)
    }

    /// The same for a search by time, which may pass over batches whose times the index has.
    pub fn check_passage_by_time(&self, from: Offset, position: Position) -> Result<()> {
        let are_unindexed = self.wounds.lock().are_unindexed;
        self.check_passage_by(from, position, |wound| are_unindexed || wound.bytes.is_empty())
    }

    fn check_passage_by(
        &self,
        from: Offset,
        position: Position,
        matters: impl Fn(&Unreadable) -> bool,
    ) -> Result<()> {
        let is_passed = |wound: &&Unreadable| {
            from.max(wound.offsets.start) < wound.offsets.end
                && wound.bytes.start <= position
                && matters(wound)
        };
        let wounds = self.wounds.lock();
        wounds.found.iter().find(is_passed).map_or(Ok(()), |wound| Err(wound.error.clone()))
    }

    /// A scan that steps over the wounds. Its caller must see to it that no reader is misled by that.
    pub fn scan_around_wounds(&self, bytes: Range<Position>, patience: Patience) -> Result<Scan> {
        let mut scan = self.scan(bytes, patience)?;
        scan.passes_over = self.wounds.lock().found.iter().map(|w| w.bytes.clone()).collect();
        Ok(scan)
    }

    pub fn examinations(&self) -> u32 {
        self.wounds.lock().examinations
    }

    pub fn count_examination(&self) {
        self.wounds.lock().examinations += 1;
    }

    pub fn shortage(&self) -> Option<Shortage> {
        self.wounds.lock().shortage
    }

    pub fn set_shortage(&self, shortage: Shortage) {
        self.wounds.lock().shortage = Some(shortage);
    }
}
