//! Keeping the producers that all logs remember within a limit, however fast new ones come.
//!
//! Each checkpoint forgets the producers that have been silent longest, in whichever log. This is
//! for a flood that cannot wait for the next one.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use crate::producers::Producers;
use crate::{LogName, Timestamp};

/// However many logs there are, each may have so many.
const SMALLEST_SHARE: usize = 16;
/// The fewest milliseconds between two warnings.
const WARNING_INTERVAL: u64 = 60_000;

/// What all logs of a store remember.
pub(crate) struct Census {
    most: usize,
    producers: AtomicUsize,
    logs: AtomicUsize,
    /// When the operator last heard that producers were forgotten.
    warned: AtomicI64,
}

/// One log's part of it.
pub(crate) struct Tally {
    census: Arc<Census>,
    counted: usize,
    /// How many it has forgotten that the operator has not heard of.
    unreported: usize,
}

impl Census {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, producers: 0.into(), logs: 0.into(), warned: i64::MIN.into() })
    }

    /// For a log that has these.
    pub fn enter(self: &Arc<Self>, producers: &Producers) -> Tally {
        self.logs.fetch_add(1, Relaxed);
        let mut tally = Tally { census: self.clone(), counted: 0, unreported: 0 };
        tally.set(producers.count());
        tally
    }
}

impl Tally {
    /// Records a change. Well beyond the limit, a log that grows beyond its share forgets a quarter, so
    /// that a flood costs the producers of other logs nothing.
    pub fn count(&mut self, producers: &mut Producers) {
        let (before, now) = (self.counted, producers.count());
        if now == before {
            return;
        }
        let (total, Census { most, logs, .. }) = (self.set(now), &*self.census);
        // Other logs may have far older producers, so there is some room until the next checkpoint.
        let is_flood = now > *most || total > most.saturating_add(most / 8);
        if now > before && is_flood && now > SMALLEST_SHARE.max(most / logs.load(Relaxed)) {
            producers.shed(now / 4);
            self.unreported += now - producers.count();
            self.set(producers.count());
        }
    }

    /// Tells the operator what has been forgotten, unless some log did so a moment ago.
    pub fn report(&mut self, log: &LogName, now: Timestamp) {
        let Census { most, warned, .. } = &*self.census;
        if self.unreported > 0 && now.0.abs_diff(warned.load(Relaxed)) >= WARNING_INTERVAL {
            warned.store(now.0, Relaxed);
            let count = std::mem::take(&mut self.unreported);
            tracing::warn!(
                "more than {most} producers (max.producer.ids); {log} forgot {count} of its older producers"
            );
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
