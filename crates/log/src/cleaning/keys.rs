//! The latest record of each key, in a fixed amount of memory.
//!
//! A key is known by its 128-bit SipHash under a secret that is new for each pass. Nobody can choose
//! keys that collide, and by chance a billion keys do so once in 10²⁰ passes.

use std::hint::black_box;
use std::io;

use memmap2::MmapMut;
use siphasher::sip128::SipHasher13;

use crate::fs::sys;

pub(super) type Digest = u128;
/// A digest, and one more than a record's place. Zeros are an empty slot.
pub(super) type KeySlot = [u8; 20];

pub(super) fn slot_of(digest: Digest, place: u32) -> KeySlot {
    let mut slot = [0; 20];
    slot[..16].copy_from_slice(&digest.to_ne_bytes());
    slot[16..].copy_from_slice(&(place + 1).to_ne_bytes());
    slot
}

/// The digest and the place in a slot, unless it is empty.
pub(super) fn contents_of(&[digest @ .., a, b, c, d]: &KeySlot) -> Option<(Digest, u32)> {
    Some((Digest::from_ne_bytes(digest), u32::from_ne_bytes([a, b, c, d]).checked_sub(1)?))
}

/// Makes the digests of one pass.
#[derive(Clone, Copy)]
pub(super) struct KeyHasher(SipHasher13);

impl KeyHasher {
    pub fn new() -> Self {
        Self(SipHasher13::new_with_key(uuid::Uuid::new_v4().as_bytes()))
    }

    pub fn digest(&self, key: &[u8]) -> Digest {
        self.0.hash(key).as_u128()
    }
}

/// The table has no room for another key.
pub(super) struct TableFull;

/// A hash table. Records are known by their place: their offset less that of the first in the pass.
pub(super) struct Keys {
    slots: MmapMut,
    keys: usize,
    most_keys: usize,
}

impl Keys {
    /// Takes at most `memory` bytes, and no more than so many `records` can need.
    pub fn new(memory: usize, records: usize) -> io::Result<Self> {
        let count = (memory / size_of::<KeySlot>()).min(2 * records).max(2);
        let slots = MmapMut::map_anon(count * size_of::<KeySlot>())?;
        sys::prefer_huge_pages(&slots);
        // Beyond four fifths, looking for a key that is absent gets slow.
        Ok(Self { slots, keys: 0, most_keys: count * 4 / 5 })
    }

    pub fn is_empty(&self) -> bool {
        self.keys == 0
    }

    pub fn is_full(&self) -> bool {
        self.keys == self.most_keys
    }

    /// Loads the slots of many keys at once, so that their cache misses overlap.
    pub fn warm(&self, digests: impl Iterator<Item = Digest>) {
        let slots = self.slots.as_chunks::<20>().0;
        black_box(digests.fold(0, |sum, digest| sum ^ slots[self.home(digest)][19]));
    }

    pub fn contains(&self, digest: Digest) -> bool {
        self.probe(digest).1.is_some()
    }

    /// Records a record. Returns the place of the one that it supersedes.
    pub fn insert(&mut self, digest: Digest, place: u32) -> Result<Option<u32>, TableFull> {
        let (index, superseded) = self.probe(digest);
        match superseded {
            None if self.is_full() => return Err(TableFull),
            None => self.keys += 1,
            Some(_) => {}
        }
        self.slots.as_chunks_mut().0[index] = slot_of(digest, place);
        Ok(superseded)
    }

    /// Lends `take` the slots that are in use, and leaves the table empty. They are nearly in the
    /// order of their digests.
    pub fn drain<T>(&mut self, take: impl FnOnce(&mut [KeySlot]) -> T) -> T {
        let (slots, mut used) = (self.slots.as_chunks_mut::<20>().0, 0);
        for index in 0..slots.len() {
            slots[used] = slots[index];
            used += usize::from(contents_of(&slots[used]).is_some());
        }
        let taken = take(&mut slots[..used]);
        self.slots.fill(0);
        self.keys = 0;
        taken
    }

    fn home(&self, digest: Digest) -> usize {
        let slots = self.slots.len() / size_of::<KeySlot>();
        (((digest >> 64) * slots as u128) >> 64) as usize
    }

    /// The slot that has the key and its place there, or the empty slot where the key belongs.
    fn probe(&self, digest: Digest) -> (usize, Option<u32>) {
        let (slots, mut index) = (self.slots.as_chunks::<20>().0, self.home(digest));
        loop {
            match contents_of(&slots[index]) {
                None => return (index, None),
                Some((found, place)) if found == digest => return (index, Some(place)),
                Some(_) => index = if index + 1 == slots.len() { 0 } else { index + 1 },
            }
        }
    }
}
