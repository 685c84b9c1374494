//! Letting threads that will soon need the same write wait for each other.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Nobody waits longer than this for the others.
const PATIENCE: Duration = Duration::from_millis(100);

/// Counts the threads that are on their way.
#[derive(Default)]
pub(crate) struct Gathering {
    awaited: Mutex<usize>,
    is_complete: Condvar,
}

/// A thread that the others wait for, until this is dropped.
pub(crate) struct Awaited<'a>(&'a Gathering);

impl Gathering {
    pub fn announce(&self) -> Awaited<'_> {
        *self.awaited.lock() += 1;
        Awaited(self)
    }
}

impl Awaited<'_> {
    /// Waits for the others. A thread that is alone does not wait.
    pub fn arrive(self) {
        let gathering = self.0;
        drop(self);
        let mut awaited = gathering.awaited.lock();
        if *awaited > 0 {
            gathering.is_complete.wait_for(&mut awaited, PATIENCE);
        }
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        let mut awaited = self.0.awaited.lock();
        *awaited -= 1;
        if *awaited == 0 {
            self.0.is_complete.notify_all();
        }
    }
}
