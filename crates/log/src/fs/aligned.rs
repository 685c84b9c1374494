//! Memory that can be written to a file which bypasses the page cache.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use super::{PAGE, sys};

/// Up to this size, the memory is in small pages.
const SMALL: usize = 64 << 10;
/// Beyond that it is in huge pages where the system has them, which a disk takes in one piece.
const HUGE_PAGE: usize = 2 << 20;

/// A growing buffer that begins on a page boundary.
#[derive(Default)]
pub(crate) struct AlignedBuffer {
    memory: Option<MmapMut>,
    len: usize,
}

impl AlignedBuffer {
    /// So many zeros, which take no memory.
    pub fn zeros(len: usize) -> Self {
        Self { memory: Some(allocate(len)), len }
    }

    /// Changes the length. Bytes that this adds have any value.
    pub fn set_len(&mut self, len: usize) {
        if len > self.capacity() {
            self.reallocate(len);
        }
        self.len = len;
    }

    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        let start = self.len;
        self.set_len(start + bytes.len());
        self[start..].copy_from_slice(bytes);
    }

    /// Its bytes, and zeros up to the end of the last page.
    pub fn whole_pages(&mut self) -> &[u8] {
        let (len, Some(memory)) = (self.len, &mut self.memory) else { return &[] };
        let pages = &mut memory[..len.next_multiple_of(PAGE)];
        pages[len..].fill(0);
        pages
    }

    /// Drops the pages that are full, and keeps the bytes after them.
    pub fn drop_full_pages(&mut self) {
        let full = self.len / PAGE * PAGE;
        self.copy_within(full.., 0);
        self.len -= full;
    }

    /// Gives back the memory that large contents have needed.
    pub fn shrink(&mut self) {
        if self.capacity() > SMALL && self.len <= SMALL {
            self.reallocate(self.len);
        }
    }

    fn capacity(&self) -> usize {
        self.memory.as_ref().map_or(0, |memory| memory.len())
    }

    fn reallocate(&mut self, len: usize) {
        let mut memory =
            allocate(if len <= SMALL { SMALL } else { len.next_multiple_of(HUGE_PAGE) });
        if len > SMALL {
            sys::prefer_huge_pages(&memory);
        }
        memory[..self.len].copy_from_slice(self);
        self.memory = Some(memory);
    }
}

fn allocate(size: usize) -> MmapMut {
    MmapMut::map_anon(size).expect("the process is out of memory")
}

impl Deref for AlignedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.memory.as_ref().map_or(&[], |memory| &memory[..self.len])
    }
}

impl DerefMut for AlignedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.memory.as_mut().map_or(&mut [], |memory| &mut memory[..self.len])
    }
}
