//! What a load did, and how long its requests took.

use std::iter::Sum;
use std::time::Duration;

use hdrhistogram::Histogram;

/// The figures of one load.
#[derive(Clone, Debug)]
pub struct LoadReport {
    /// From the first request to the last response.
    pub time: Duration,
    /// The records that were acknowledged, or read.
    pub records: u64,
    /// The bytes of the values that were written, or of the batches that were read.
    pub bytes: u64,
    /// The bytes of the requests that were written, or of the batches that were read.
    pub wire_bytes: u64,
    /// In nanoseconds, to three digits.
    latencies: Histogram<u64>,
}

impl Default for LoadReport {
    fn default() -> Self {
        let latencies = Histogram::new(3).expect("a histogram can have up to five digits");
        Self { time: Duration::ZERO, records: 0, bytes: 0, wire_bytes: 0, latencies }
    }
}

impl LoadReport {
    /// How many requests were answered.
    pub fn requests(&self) -> u64 {
        self.latencies.len()
    }

    /// The time within which this share of the requests, from 0 to 1, was answered.
    pub fn latency(&self, share: f64) -> Duration {
        Duration::from_nanos(self.latencies.value_at_quantile(share))
    }

    pub(crate) fn record_latency(&mut self, latency: Duration) {
        // A histogram that grows by itself takes any value.
        let _ = self.latencies.record(latency.as_nanos() as u64);
    }
}

/// For loads that ran side by side.
impl Sum for LoadReport {
    fn sum<I: Iterator<Item = Self>>(reports: I) -> Self {
        reports.fold(Self::default(), |sum, next| Self {
            time: sum.time.max(next.time),
            records: sum.records + next.records,
            bytes: sum.bytes + next.bytes,
            wire_bytes: sum.wire_bytes + next.wire_bytes,
            latencies: sum.latencies + next.latencies,
        })
    }
}
