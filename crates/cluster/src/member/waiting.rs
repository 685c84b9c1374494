//! Telling the operator why a node has not started yet.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// A wait that is shorter than this is not logged.
const QUIET: Duration = Duration::from_secs(2);

/// Pauses between tries, and logs the reason whenever it has changed.
pub(super) struct StartupWait {
    since: Instant,
    logged: String,
}

impl StartupWait {
    pub fn new() -> Self {
        Self { since: Instant::now(), logged: String::new() }
    }

    pub async fn pause(&mut self, reason: String, span: Duration) {
        if self.since.elapsed() > QUIET && self.logged != reason {
            tracing::warn!("{reason}");
            (self.since, self.logged) = (Instant::now(), reason);
        }
        sleep(span).await;
    }
}
