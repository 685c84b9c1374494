//! Which records are the latest of their key, in a fixed amount of memory.
//!
//! A key is known by its 128-bit SipHash under a secret that is new for each pass. Nobody can choose
//! keys that collide, and by chance a billion keys do so once in 10²⁰ passes.

use std::hint::black_box;
use std::io;

use memmap2::MmapMut;
use siphasher::sip128::SipHasher13;

use crate::fs::sys;

pub(super) type Digest = [u8; 16];
/// A digest, and one more than its latest place. Zeros are an empty slot.
type KeySlot = [u8; 20];

/// Records are known by their place: their offset less that of the first one in the pass.
pub(super) struct Keys {
    hasher: SipHasher13,
    /// Anonymous maps take pages only as they are touched, and surely give them back when dropped.
    slots: MmapMut,
    keys: usize,
    most_keys: usize,
    /// A bit for each place whose record is to be dropped.
    doomed: MmapMut,
}

impl Keys {
    /// Takes at most `memory` bytes, and no more than `offsets` records can need.
    pub fn new(memory: usize, offsets: u64) -> io::Result<Self> {
        let offsets = offsets.min(i32::MAX as u64) as usize;
        let bitmap = (memory / 8).min(offsets / 8 + 1).max(1);
        let slots = ((memory - memory / 8) / size_of::<KeySlot>()).min(2 * offsets).max(2);
        let table = MmapMut::map_anon(slots * size_of::<KeySlot>())?;
        sys::prefer_huge_pages(&table);
        let hasher = SipHasher13::new_with_key(uuid::Uuid::new_v4().as_bytes());
        // Beyond four fifths, looking for a key that is absent gets slow.
        Ok(Self {
            hasher,
            slots: table,
            keys: 0,
            most_keys: slots * 4 / 5,
            doomed: MmapMut::map_anon(bitmap)?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.keys == 0
    }

    /// How many places there is room for.
    pub fn places(&self) -> u64 {
        8 * self.doomed.len() as u64
    }

    pub fn digest(&self, key: &[u8]) -> Digest {
        self.hasher.hash(key).as_bytes()
    }

    /// Loads the slots of many keys at once, so that their cache misses overlap.
    pub fn warm<'a>(&self, digests: impl Iterator<Item = &'a Digest>) {
        let slots = self.slots.as_chunks::<20>().0;
        black_box(digests.fold(0, |sum, digest| sum ^ slots[self.home(digest)][19]));
    }

    pub fn contains(&self, digest: &Digest) -> bool {
        self.probe(digest).1.is_some()
    }

    /// Records a record, and dooms the one that it supersedes. Returns false if there is no room.
    pub fn insert(&mut self, digest: &Digest, place: u32) -> bool {
        let (index, superseded) = self.probe(digest);
        match superseded {
            Some(superseded) => self.doom(superseded),
            None if self.keys == self.most_keys => return false,
            None => self.keys += 1,
        }
        let slot = &mut self.slots.as_chunks_mut::<20>().0[index];
        slot[..16].copy_from_slice(digest);
        slot[16..].copy_from_slice(&(place + 1).to_ne_bytes());
        true
    }

    pub fn doom(&mut self, place: u32) {
        self.doomed[place as usize / 8] |= 1 << (place % 8);
    }

    pub fn is_doomed(&self, place: u32) -> bool {
        self.doomed[place as usize / 8] & 1 << (place % 8) != 0
    }

    fn home(&self, digest: &Digest) -> usize {
        let slots = self.slots.len() / size_of::<KeySlot>();
        (((u128::from_ne_bytes(*digest) >> 64) * slots as u128) >> 64) as usize
    }

    /// The slot that has the key and its place there, or the empty slot where the key belongs.
    fn probe(&self, digest: &Digest) -> (usize, Option<u32>) {
        let (slots, mut index) = (self.slots.as_chunks::<20>().0, self.home(digest));
        loop {
            let [found @ .., a, b, c, d] = &slots[index];
            let place = u32::from_ne_bytes([*a, *b, *c, *d]).checked_sub(1);
            if place.is_none() || found == digest {
                return (index, place);
            }
            index = if index + 1 == slots.len() { 0 } else { index + 1 };
        }
    }
}
