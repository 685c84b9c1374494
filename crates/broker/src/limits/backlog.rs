//! The memory that large replies hold until they are sent.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) struct Backlog {
    most: usize,
    held: AtomicUsize,
}

/// One connection's part, until it is dropped.
pub(crate) struct Unsent<'a>(&'a Backlog, usize);

impl Backlog {
    pub fn new(most: usize) -> Self {
        Self { most, held: 0.into() }
    }

    /// `None` if there is no room. One reply alone always has.
    pub fn add(&self, bytes: usize) -> Option<Unsent<'_>> {
        let before = if bytes == 0 { 0 } else { self.held.fetch_add(bytes, Relaxed) };
        Some(Unsent(self, bytes)).filter(|_| before == 0 || before + bytes <= self.most)
    }
}

impl Unsent<'_> {
    /// Whether others may soon need its room.
    pub fn is_wanted(&self) -> bool {
        self.1 > 0 && self.0.held.load(Relaxed) > self.0.most / 2
    }
}

impl Drop for Unsent<'_> {
    fn drop(&mut self) {
        if self.1 > 0 {
            self.0.held.fetch_sub(self.1, Relaxed);
        }
    }
}
