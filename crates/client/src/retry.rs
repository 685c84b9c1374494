//! Exponential backoff between retries.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, Result};

const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The backoff and the deadline of one operation.
pub struct Retry {
    deadline: Instant,
    pause: Duration,
}

impl Retry {
    /// No attempt begins later than `limit` from now.
    pub fn within(limit: Duration) -> Self {
        Self { deadline: Instant::now() + limit, pause: Duration::from_millis(10) }
    }

    /// Pauses if `error` is retriable and there is time left. Otherwise returns it.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        if error.is_retriable() && self.pause().await { Ok(()) } else { Err(error) }
    }

    /// Pauses. Returns false at once if there is no time left.
    pub async fn pause(&mut self) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        tokio::time::sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        true
    }

    /// Whether so many attempts have failed that the pause no longer grows.
    pub(crate) fn is_at_longest_pause(&self) -> bool {
        self.pause >= LONGEST_PAUSE
    }
}
