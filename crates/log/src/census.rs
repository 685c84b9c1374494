//! Keeping the producers that all logs remember within a limit, however fast new ones come.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::producers::Producers;

/// However many logs there are, each may have so many.
const SMALLEST_SHARE: usize = 16;

/// What all logs of a store remember.
pub(crate) struct Census {
    most: usize,
    producers: AtomicUsize,
    logs: AtomicUsize,
}

/// One log's part of it.
pub(crate) struct Tally {
    census: Arc<Census>,
    counted: usize,
}

impl Census {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, producers: 0.into(), logs: 0.into() })
    }

    /// For a log that has these.
    pub fn enter(self: &Arc<Self>, producers: &Producers) -> Tally {
        self.logs.fetch_add(1, Relaxed);
        let mut tally = Tally { census: self.clone(), counted: 0 };
        tally.set(producers.count());
        tally
    }
}

impl Tally {
    /// Notes a change. Beyond the limit, a log that grows beyond its share forgets a quarter, so
    /// that a flood costs the producers of other logs nothing.
    pub fn count(&mut self, producers: &mut Producers) {
        let (before, now) = (self.counted, producers.count());
        if now == before {
            return;
        }
        let (total, Census { most, logs, .. }) = (self.set(now), &*self.census);
        if now > before && total > *most && now > SMALLEST_SHARE.max(most / logs.load(Relaxed)) {
            producers.shed(now / 4);
            self.set(producers.count());
        }
    }

    /// Returns the total.
    fn set(&mut self, count: usize) -> usize {
        let change = count.wrapping_sub(std::mem::replace(&mut self.counted, count));
        self.census.producers.fetch_add(change, Relaxed).wrapping_add(change)
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.set(0);
        self.census.logs.fetch_sub(1, Relaxed);
    }
}
