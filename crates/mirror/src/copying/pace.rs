//! This node's share of a mirror's rate.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// The most that one fetch asks for.
const FETCH_BYTES: f64 = (16 << 20) as f64;
/// With a rate, one fetch asks for what that allows in this time. No more than that is saved up.
const BURST: Duration = Duration::from_millis(250);

/// All lanes share it.
#[derive(Default)]
pub(super) struct Pace {
    /// In bytes a second.
    rate: Mutex<Option<f64>>,
    /// When all that was fetched is paid for.
    paid_at: Mutex<Option<Instant>>,
}

impl Pace {
    pub fn set(&self, rate: Option<f64>) {
        *self.rate.lock() = rate.map(|rate| rate.max(1.0));
    }

    /// Waits until a fetch is allowed, and returns how many bytes it may ask for.
    pub async fn allowance(&self) -> i32 {
        let Some(rate) = *self.rate.lock() else { return FETCH_BYTES as i32 };
        let paid_at = *self.paid_at.lock();
        sleep_until(paid_at.unwrap_or_else(Instant::now)).await;
        (rate * BURST.as_secs_f64()).clamp(1.0, FETCH_BYTES) as i32
    }

    pub fn charge(&self, bytes: usize) {
        let (Some(rate), mut paid_at) = (*self.rate.lock(), self.paid_at.lock()) else { return };
        let from = paid_at.unwrap_or_else(Instant::now).max(Instant::now() - BURST);
        *paid_at = Some(from + Duration::from_secs_f64(bytes as f64 / rate));
    }
}
