//! Finding the superseded records of a log whose dirty part has more keys than memory holds.
//!
//! Each full table of keys is written as a sorted run. The keys of the clean part follow, since they
//! can no longer be looked up. One merge then meets all records of a key together. So the work grows
//! with the log, and not with the log times the keys.
//!
//! Offsets in the clean part are sparse. Its records are known by their *ordinal* instead: their
//! count from the start of the log.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use chiplog_record::{Batch, Header};

use super::bitmap::Doomed;
use super::keys::{KeyHasher, KeySlot, Keys, slot_of};
use super::runs::{Pace, Runs};
use crate::segment::Home;
use crate::{BatchError, Error, Offset, Result};

/// Marks a place in a run as an ordinal.
const CLEAN: u32 = 1 << 31;

/// The keys that are on the disk.
pub(crate) struct Spill {
    home: Arc<Home>,
    runs: Runs,
    memory: usize,
    /// Keys of the clean part that are not in a run yet.
    gathered: Vec<KeySlot>,
    /// The ordinals of each clean segment's records, by its base.
    ordinals: BTreeMap<Offset, Range<u32>>,
    next_ordinal: u32,
}

impl Spill {
    /// For so many records at most. `None` if they need more of the disk or of `memory` than there is.
    pub fn begin(home: &Arc<Home>, clean: u64, dirty: u64, memory: usize) -> Result<Option<Self>> {
        let bytes = (clean + dirty).saturating_mul(size_of::<KeySlot>() as u64);
        let has_ordinals = clean < u64::from(CLEAN - 1) && clean / 8 <= memory as u64 / 2;
        if !(has_ordinals && home.env.space.can_afford(bytes)) {
            return Ok(None);
        }
        let (runs, (gathered, ordinals, next_ordinal)) =
            (Runs::create(home, memory / 2)?, Default::default());
        Ok(Some(Self { home: home.clone(), runs, memory, gathered, ordinals, next_ordinal }))
    }

    /// Moves the keys in `table` to the disk.
    pub(super) fn take(&mut self, table: &mut Keys, pace: Pace<'_>) -> Result<()> {
        table.drain(|slots| self.runs.push(slots, pace))
    }

    /// Learns the keys of the next clean batch, which is in the segment with this `base`.
    pub(super) fn learn_clean(
        &mut self,
        base: Offset,
        batch: Batch<'_>,
        (hasher, buffer): (KeyHasher, &mut Vec<u8>),
    ) -> Result<(), BatchError> {
        let first = self.next_ordinal;
        for record in batch.records(buffer)? {
            let place = CLEAN | self.next_ordinal;
            self.gathered.extend(record?.key.map(|key| slot_of(hasher.digest(key), place)));
            self.next_ordinal += 1;
        }
        self.ordinals.entry(base).or_insert(first..first).end = self.next_ordinal;
        Ok(())
    }

    /// Writes the clean keys that it has gathered, if they fill their share of the memory.
    pub(super) fn make_room(&mut self, pace: Pace<'_>) -> Result<()> {
        // A vector can be twice as large as what it holds.
        if size_of_val(&self.gathered[..]) >= self.memory / 4 {
            self.runs.push(&mut self.gathered, pace)?;
            self.gathered.clear();
        }
        Ok(())
    }

    /// Adds the superseded records of the dirty part to `dirty`, and returns those of the clean part.
    pub(super) fn resolve(mut self, dirty: &mut Doomed, pace: Pace<'_>) -> Result<CleanFates> {
        self.runs.push(&mut std::mem::take(&mut self.gathered), pace)?;
        let mut doomed = Doomed::new(self.next_ordinal as usize / 8 + 1)
            .map_err(|error| Error::io("get memory to compact", &self.home.dir, error))?;
        self.runs.merge(pace, |places| {
            let Some(&latest) = places.iter().filter(|&&place| place < CLEAN).max() else { return };
            for &place in places.iter().filter(|&&place| place != latest) {
                if place < CLEAN { dirty.insert(place) } else { doomed.insert(place - CLEAN) }
            }
        })?;
        Ok(CleanFates { doomed, ordinals: self.ordinals, left: 0..0 })
    }
}

/// Which records of the clean part are superseded. It is asked about batches in their order.
pub(super) struct CleanFates {
    pub doomed: Doomed,
    ordinals: BTreeMap<Offset, Range<u32>>,
    /// The ordinals that the current segment has left.
    left: Range<u32>,
}

impl CleanFates {
    pub fn begin_segment(&mut self, base: Offset) {
        self.left = self.ordinals.get(&base).cloned().unwrap_or_default();
    }

    /// The ordinals of the next batch. `None` if its keys were not learned.
    pub fn next_batch(&mut self, header: &Header) -> Option<Range<u32>> {
        let start = self.left.start;
        self.left.start = start.saturating_add(header.count.max(0) as u32);
        (self.left.start <= self.left.end).then_some(start..self.left.start)
    }
}
