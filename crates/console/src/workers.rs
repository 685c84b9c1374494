//! Running blocking work off the console's thread, so that health probes never wait behind it.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::Semaphore;

use crate::http_error::HttpError;

/// How many requests may go through the topics or run a sandbox at the same time.
const WORKERS: usize = 2;

/// All clones share one limit.
#[derive(Clone)]
pub(crate) struct WorkerPool(Arc<Semaphore>);

impl WorkerPool {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(WORKERS)))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, HttpError> + Send + 'static,
    ) -> Result<T, HttpError> {
        let permit = self.0.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            // The work continues if its client disconnects, so the work must hold the permit.
            let _permit = permit;
            work()
        });
        done.await.map_err(|error| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
    }
}
