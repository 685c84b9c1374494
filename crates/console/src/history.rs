//! The last minutes of throughput and of free space, and when the disk will be full.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use chiplog_broker::observe::Totals;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::app::App;

const PERIOD: Duration = Duration::from_secs(2);
const SAMPLES: usize = 151;
/// The first moments show the reserve and the journal being made, and no trend.
const SHORTEST_TREND: Duration = Duration::from_secs(10);

/// Oldest first.
#[derive(Default)]
pub(crate) struct History(VecDeque<(Instant, Totals)>);

#[derive(Serialize)]
pub(crate) struct Activity {
    /// Bytes a second in each period, oldest first.
    written: Vec<f64>,
    sent: Vec<f64>,
    period_ms: u128,
    disk_bytes: u64,
    free_bytes: u64,
    /// How fast the free space has shrunk, whoever took it, in bytes a second.
    filling: Option<f64>,
    /// When none would be left at that rate.
    full_in_seconds: Option<f64>,
}

pub(crate) async fn keep(app: Arc<App>) {
    while let Ok(totals) = app.observer.totals() {
        app.history.lock().add(Instant::now(), totals);
        sleep(PERIOD).await;
    }
}

impl History {
    fn add(&mut self, time: Instant, totals: Totals) {
        if self.0.len() == SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back((time, totals));
    }

    pub fn activity(&self) -> Option<Activity> {
        let rates = |count: fn(&Totals) -> u64| {
            let pairs = self.0.iter().zip(self.0.iter().skip(1));
            pairs
                .map(|(a, b)| (count(&b.1) - count(&a.1)) as f64 / (b.0 - a.0).as_secs_f64())
                .collect()
        };
        let (&(began, first), &(now, last)) = (self.0.get(1).or(self.0.front())?, self.0.back()?);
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
    let (mut history, began) = (History::default(), Instant::now());
    let mut add = |step: u32, free_bytes| {
        let appended_bytes = 500 * u64::from(step);
        history
            .add(began + step * PERIOD, Totals { appended_bytes, free_bytes, ..Totals::default() });
        history.activity().unwrap()
    };
    assert_eq!(add(0, 9_000_000).filling, None);
    let last = (1..=200).map(|step| add(step, 1_000_000 - 1000 * u64::from(step))).last().unwrap();
    assert_eq!((last.filling, last.full_in_seconds), (Some(500.0), Some(1600.0)));
    assert_eq!(last.written, [250.0; SAMPLES - 1]);
    // Retention has freed more than was written.
    assert_eq!(add(201, 2_000_000).full_in_seconds, None);
}
