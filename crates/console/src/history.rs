//! The last minutes of throughput and of free space, and when the disk will be full.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use chiplog_broker::observe::{Observer, Totals};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, sleep};

const PERIOD: Duration = Duration::from_secs(2);
const SAMPLES: usize = 151;
/// At first the free space shows only the creation of the reserve and the journal, not a trend.
const SHORTEST_TREND: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct ActivityHistory {
    /// Oldest first.
    samples: Mutex<VecDeque<(Instant, Totals)>>,
}

#[derive(Serialize)]
pub(crate) struct Activity {
    /// Bytes a second in each period, oldest first.
    written: Vec<f64>,
    sent: Vec<f64>,
    period_ms: u128,
    disk_bytes: u64,
    free_bytes: u64,
    /// How fast the free space has shrunk, for any reason, in bytes a second.
    filling: Option<f64>,
    /// When the disk would be full at that rate.
    full_in_seconds: Option<f64>,
}

impl ActivityHistory {
    /// Takes a sample in each period, until the broker stops.
    pub async fn record(self: Arc<Self>, observer: Observer) {
        while let Ok(totals) = observer.totals() {
            self.add(Instant::now(), totals);
            sleep(PERIOD).await;
        }
    }

    fn add(&self, time: Instant, totals: Totals) {
        let mut samples = self.samples.lock();
        if samples.len() == SAMPLES {
            samples.pop_front();
        }
        samples.push_back((time, totals));
    }

    pub fn activity(&self) -> Option<Activity> {
        let samples = self.samples.lock();
        let rates = |count: fn(&Totals) -> u64| {
            let pairs = samples.iter().zip(samples.iter().skip(1));
            pairs
                .map(|(a, b)| (count(&b.1) - count(&a.1)) as f64 / (b.0 - a.0).as_secs_f64())
                .collect()
        };
        let (&(began, first), &(now, last)) =
            (samples.get(1).or(samples.front())?, samples.back()?);
        let shrunk = first.free_bytes as f64 - last.free_bytes as f64;
        let filling = (now - began >= SHORTEST_TREND).then(|| shrunk / (now - began).as_secs_f64());
        Some(Activity {
            written: rates(|totals| totals.appended_bytes),
            sent: rates(|totals| totals.direct_bytes + totals.copied_bytes),
            period_ms: PERIOD.as_millis(),
            disk_bytes: last.disk_bytes,
            free_bytes: last.free_bytes,
            filling,
            full_in_seconds: filling
                .filter(|&rate| rate > 0.0)
                .map(|rate| last.free_bytes as f64 / rate),
        })
    }
}

#[test]
fn the_forecast_follows_the_free_space_of_the_last_minutes() {
    let (history, began) = (ActivityHistory::default(), Instant::now());
    let add = |step: u32, free_bytes| {
        let appended_bytes = 500 * u64::from(step);
        history
            .add(began + step * PERIOD, Totals { appended_bytes, free_bytes, ..Totals::default() });
        history.activity().unwrap()
    };
    assert_eq!(add(0, 9_000_000).filling, None);
    for step in 1..=200 {
        add(step, 1_000_000 - 1000 * u64::from(step));
    }
    let last = history.activity().unwrap();
    assert_eq!((last.filling, last.full_in_seconds), (Some(500.0), Some(1600.0)));
    assert_eq!(last.written, [250.0; SAMPLES - 1]);
    // Retention has freed more than was written.
    assert_eq!(add(201, 2_000_000).full_in_seconds, None);
}
