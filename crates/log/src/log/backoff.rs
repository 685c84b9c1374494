//! Remembering that retention or compaction failed on a log, so that it is tried less often.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::state::LogState;
use crate::{Error, Result, Timestamp};

/// However often a job has failed, it is tried again after this long.
const LONGEST_BACKOFF: Duration = Duration::from_mins(10);

/// One job's latest failure on one log, which stands until the job succeeds.
pub(crate) struct CleaningBackoff {
    state: Arc<LogState>,
    job: &'static str,
    latest: Mutex<Option<FailedRun>>,
}

struct FailedRun {
    error: Error,
    backoff: Duration,
    retry_at: Timestamp,
}

impl CleaningBackoff {
    pub fn new(state: Arc<LogState>, job: &'static str) -> Self {
        Self { state, job, latest: Mutex::new(None) }
    }

    pub fn failure(&self) -> Option<Error> {
        self.latest.lock().as_ref().map(|run| run.error.clone())
    }

    /// Whether the job failed so lately that it is not worth trying again yet.
    pub fn is_waiting(&self) -> bool {
        self.latest.lock().as_ref().is_some_and(|run| self.state.env().now() < run.retry_at)
    }

    /// Records how a run went. After a failure the job waits for `interval`, and twice as long each time.
    pub fn record<T: Default>(&self, interval: Duration, outcome: Result<T>) -> Result<T> {
        let (home, env) = (&self.state.home, self.state.env());
        let outcome = outcome.map_err(|error| match &error {
            Error::Io { path, .. } if error.is_failed_sync() && *path == home.dir => {
                self.state.fail(error)
            }
            _ => error,
        });
        let mut latest = self.latest.lock();
        let before = latest.take();
        let cause = match outcome {
            // The log is gone, or has said itself why it stopped.
            Err(Error::Closed(_) | Error::Failed { .. }) => return Ok(T::default()),
            Err(cause) => cause.into(),
            done => return done,
        };
        env.meters.cleaning_failures.add(1);
        let error = Error::Cleaning { log: home.name.clone(), job: self.job, cause };
        let backoff = before.map_or(interval, |before| 2 * before.backoff).min(LONGEST_BACKOFF);
        *latest =
            Some(FailedRun { error: error.clone(), backoff, retry_at: env.now().plus(backoff) });
        Err(error)
    }
}
