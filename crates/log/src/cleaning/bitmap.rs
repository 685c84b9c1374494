//! A bit for each record of a pass, which says that the record is to be dropped.

use std::io;
use std::ops::Range;

use memmap2::MmapMut;

/// An anonymous map takes pages only as they are touched, and surely gives them back when dropped.
pub(super) struct Doomed(MmapMut);

impl Doomed {
    pub fn new(bytes: usize) -> io::Result<Self> {
        MmapMut::map_anon(bytes.max(1)).map(Self)
    }

    /// How many records there is room for.
    pub fn places(&self) -> u64 {
        8 * self.0.len() as u64
    }

    pub fn insert(&mut self, place: u32) {
        self.0[place as usize / 8] |= 1 << (place % 8);
    }

    pub fn contains(&self, place: u32) -> bool {
        self.0[place as usize / 8] & 1 << (place % 8) != 0
    }

    pub fn count_in(&self, places: Range<u32>) -> usize {
        places.filter(|&place| self.contains(place)).count()
    }
}
