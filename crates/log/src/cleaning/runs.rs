//! Sorting more keys than memory holds: sorted runs in a file without a name, and their merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;
use std::sync::Arc;

use chiplog_record::crc32c;

use super::keys::{Digest, KeySlot, contents_of};
use crate::fs::{Draw, File, Mode, SYNC_STEP, WriteBack};
use crate::segment::Home;
use crate::{Error, Offset, Patience, Position, Result, layout};

/// The most slots that are read at once. Each such block has a CRC in memory, because a slot that
/// the disk has changed could have the wrong record dropped.
const LARGEST_BLOCK: usize = 2048;
/// The merge holds a block of each run, and has room for about so many.
const RUNS: usize = 512;
/// Freeing a file's blocks keeps the disk from commits, so it is done this much at a time.
const FREED_TOGETHER: u64 = 8 << 20;

/// Told of the bytes that are read or written. An error ends the work.
pub(crate) type Pace<'a> = &'a mut dyn FnMut(usize) -> Result<()>;

pub(super) struct Runs {
    home: Arc<Home>,
    file: File,
    size: Position,
    block_bytes: usize,
    runs: Vec<Run>,
}

/// The part of a run that has not been read.
struct Run {
    bytes: Range<Position>,
    crcs: std::vec::IntoIter<u32>,
    block: Vec<u8>,
    used: usize,
}

impl Runs {
    /// The merge will take about so much `memory`.
    pub fn create(home: &Arc<Home>, memory: usize) -> Result<Self> {
        let path = layout::file(&home.dir, Offset(0), layout::KEYS);
        let (disk, path) = (&home.env.disk, path.with_added_extension(layout::STAGED));
        disk.remove(&path)?;
        let file = disk.open(&path, Mode::Create)?;
        disk.remove(&path)?;
        let slots = (memory / RUNS / size_of::<KeySlot>()).clamp(1, LARGEST_BLOCK);
        let block_bytes = slots * size_of::<KeySlot>();
        Ok(Self { home: home.clone(), file, size: Position(0), block_bytes, runs: Vec::new() })
    }

    /// Sorts `slots`, and writes them as a run.
    pub fn push(&mut self, slots: &mut [KeySlot], pace: Pace<'_>) -> Result<()> {
        slots.sort_unstable_by_key(|slot| contents_of(slot).map(|(digest, _)| digest));
        let (bytes, start, env) = (slots.as_flattened(), self.size, &self.home.env);
        for step in bytes.chunks(SYNC_STEP) {
            pace(step.len())?;
            if !env.space.can_afford(step.len() as u64) {
                return Err(Error::Full(env.dir.clone()));
            }
            self.file.write_drawing(self.size, [step, &[]], Draw::Never)?;
            // Or the system would write it all at once, ahead of some commit.
            self.file.write_back(self.size..self.size + step.len(), WriteBack::Flushing)?;
            self.size = self.size + step.len();
        }
        let crcs = Vec::from_iter(bytes.chunks(self.block_bytes).map(crc32c)).into_iter();
        self.runs.push(Run { bytes: start..self.size, crcs, block: Vec::new(), used: 0 });
        Ok(())
    }

    /// Tells `visit` of the places that each key has, in any order.
    pub fn merge(mut self, pace: Pace<'_>, mut visit: impl FnMut(&[u32])) -> Result<()> {
        let (file, block_bytes, mut heads) = (&self.file, self.block_bytes, BinaryHeap::new());
        for (index, run) in self.runs.iter_mut().enumerate() {
            let head = run.next(file, block_bytes, pace)?;
            heads.extend(head.map(|(digest, place)| Reverse((digest, place, index as u32))));
        }
        let (mut key, mut places) = (0, Vec::new());
        while let Some(mut least) = heads.peek_mut() {
            let Reverse((digest, place, index)) = *least;
            if std::mem::replace(&mut key, digest) != digest {
                visit(&places);
                places.clear();
            }
            places.push(place);
            match self.runs[index as usize].next(file, block_bytes, pace)? {
                Some((digest, place)) => *least = Reverse((digest, place, index)),
                None => _ = PeekMut::pop(least),
            }
        }
        visit(&places);
        let mut sizes = (0..self.size.0.div_ceil(FREED_TOGETHER)).rev();
        sizes.try_for_each(|steps| file.truncate(Position(steps * FREED_TOGETHER)))
    }
}

impl Run {
    fn next(
        &mut self,
        file: &File,
        block_bytes: usize,
        pace: Pace<'_>,
    ) -> Result<Option<(Digest, u32)>> {
        if self.used == self.block.len() {
            let Some(crc) = self.crcs.next() else { return Ok(None) };
            self.block.resize(self.bytes.start.until(self.bytes.end).min(block_bytes), 0);
            pace(self.block.len())?;
            file.read_at(self.bytes.start, &mut self.block, Patience::Wait)?;
            if crc32c(&self.block) != crc {
                let changed = std::io::Error::other("it is not as it was written");
                return Err(Error::io("read", &file.path, changed));
            }
            (self.bytes.start, self.used) = (self.bytes.start + self.block.len(), 0);
        }
        let slot = self.block[self.used..].first_chunk();
        self.used += size_of::<KeySlot>();
        Ok(slot.and_then(contents_of))
    }
}
