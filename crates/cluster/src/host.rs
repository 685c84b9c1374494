//! What a member needs from its machine, so that the simulation can take the machine's place.

use chiplog_log::internal::Id;
use chiplog_log::{Error, Timestamp};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use crate::VERSION;

/// The machine that a member runs on.
pub(crate) trait Host: Send + Sync {
    /// Runs `write` without blocking the member's thread.
    fn write(&self, write: BlockingWrite) -> BoxFuture<'static, Result<bool, Error>>;
    /// The same for work that needs no disk, but may take long.
    fn run(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()>;
    /// The wall clock, which may be wrong.
    fn time(&self) -> Timestamp;
    fn random(&self) -> Id;
    /// The newest [`VERSION`] of commands that the installed build applies.
    fn version(&self) -> u32;
    /// The bytes by which the log may grow between snapshots, however small the metadata is.
    fn least_log_growth(&self) -> usize {
        256 << 10
    }
}

impl dyn Host {
    /// Returns what `work` does, once [`run`](Host::run) has run it.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, result) = oneshot::channel();
        self.run(Box::new(|| _ = done.send(work()))).await;
        result.await.expect("the work has run")
    }
}

/// Writes one state file, or returns false if it cannot be written in the way that it tried.
pub(crate) type BlockingWrite = Box<dyn FnOnce() -> Result<bool, Error> + Send>;

/// The real machine.
pub(crate) struct System;

impl Host for System {
    fn write(&self, write: BlockingWrite) -> BoxFuture<'static, Result<bool, Error>> {
        unblocked(write).boxed()
    }

    fn run(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        unblocked(work).boxed()
    }

    fn time(&self) -> Timestamp {
        Timestamp::now()
    }

    fn random(&self) -> Id {
        Id::random()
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
