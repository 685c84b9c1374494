//! What a member needs from its machine, so that the simulation can take the machine's place.

use chiplog_bucket::Platform;
use chiplog_log::internal::Id;
use chiplog_log::{Error, Timestamp};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::VERSION;

/// The machine that a member runs on.
pub(crate) trait Host: Platform {
    /// Runs `write` without blocking the member's thread.
    fn write(&self, write: BlockingWrite) -> BoxFuture<'static, Result<bool, Error>>;
    /// The newest [`VERSION`] of commands that the installed build applies.
    fn version(&self) -> u32;
    /// The bytes by which the log may grow between snapshots, however small the metadata is.
    fn least_log_growth(&self) -> usize {
        256 << 10
    }
}

/// Writes one state file, or returns false if it cannot be written in the way that it tried.
pub(crate) type BlockingWrite = Box<dyn FnOnce() -> Result<bool, Error> + Send>;

/// The real machine. It needs a runtime of tokio's.
pub struct System;

impl Platform for System {
    fn run_on_disk(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        unblocked(work).boxed()
    }

    fn time(&self) -> Timestamp {
        Timestamp::now()
    }

    fn random(&self) -> Id {
        Id::random()
    }
}

impl Host for System {
    fn write(&self, write: BlockingWrite) -> BoxFuture<'static, Result<bool, Error>> {
        unblocked(write).boxed()
    }

    fn version(&self) -> u32 {
        VERSION
    }
}

/// Runs `work` on a thread of its own.
pub(crate) async fn unblocked<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task.
        Err(_) => std::future::pending().await,
    }
}
