//! Counting what happens, without locks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// What a store has done in the background since it was opened.
#[derive(Debug, Default)]
pub struct Meters {
    /// The syncs that writers wait for.
    pub syncs: Histogram,
    /// The size of the segments that retention has deleted.
    pub deleted_bytes: Counter,
    /// The size of the segments that compaction has replaced.
    pub replaced_bytes: Counter,
    /// The size of what it has put in their place.
    pub rewritten_bytes: Counter,
    /// Its passes, over all logs.
    pub compactions: Counter,
    /// Failures of retention or compaction.
    pub cleaning_failures: Counter,
    /// What the scrub has read.
    pub scrubbed_bytes: Counter,
    /// What it has found at fault.
    pub scrub_faults: Counter,
    /// The passes that it has finished.
    pub scrubs: Counter,
}

/// A number that only rises.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Raises it.
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    /// Reads it.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The longest span in each bucket but the last, in microseconds.
const BOUNDS: [u64; 15] = [
    100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 10_000_000,
];

/// How long something takes.
#[derive(Debug, Default)]
pub struct Histogram {
    buckets: [Counter; BOUNDS.len() + 1],
    nanos: Counter,
}

/// What a [`Histogram`] had at one moment.
#[derive(Clone, Debug)]
pub struct Distribution {
    /// For each bound, how many took no longer.
    pub within: Vec<(Duration, u64)>,
    /// How many there were.
    pub count: u64,
    /// How long they took together.
    pub sum: Duration,
}

impl Histogram {
    /// Counts one that took this long.
    pub fn add(&self, span: Duration) {
        let nanos = span.as_nanos() as u64;
        self.buckets[BOUNDS.partition_point(|bound| bound * 1000 < nanos)].add(1);
        self.nanos.add(nanos);
    }

    /// Counts `work`.
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let (began, outcome) = (Instant::now(), work());
        self.add(began.elapsed());
        outcome
    }

    /// Reads it.
    pub fn get(&self) -> Distribution {
        let (mut count, mut within) = (0, Vec::new());
        for (place, bucket) in self.buckets.iter().enumerate() {
            count += bucket.get();
            within.extend(BOUNDS.get(place).map(|&bound| (Duration::from_micros(bound), count)));
        }
        Distribution { within, count, sum: Duration::from_nanos(self.nanos.get()) }
    }
}

#[test]
fn a_bound_belongs_to_its_bucket_and_to_all_later_ones() {
    let histogram = Histogram::default();
    [100, 101, 60_000_000].map(Duration::from_micros).into_iter().for_each(|s| histogram.add(s));
    let Distribution { within, count, sum } = histogram.get();
    assert_eq!([within[0].1, within[1].1, within[14].1, count], [1, 2, 2, 3]);
    assert_eq!(sum.as_micros(), 60_000_201);
}
