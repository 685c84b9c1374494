//! What a member needs from its machine, so that the simulation can take the machine's place.

use chiplog_log::internal::Id;
use chiplog_log::{Error, Timestamp};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::VERSION;

/// The machine that a member runs on.
pub(crate) trait Host: Send + Sync {
    /// Runs `write` without blocking the member's thread.
    fn write(&self, write: BlockingWrite) -> BoxFuture<'static, Result<(), Error>>;
    /// The wall clock, which may be wrong.
    fn time(&self) -> Timestamp;
    fn random(&self) -> Id;
    /// The newest [`VERSION`] of commands that the installed build applies.
    fn version(&self) -> u32;
}

/// Replaces one state file.
pub(crate) type BlockingWrite = Box<dyn FnOnce() -> Result<(), Error> + Send>;

/// The real machine.
pub(crate) struct System;

impl Host for System {
    fn write(&self, write: BlockingWrite) -> BoxFuture<'static, Result<(), Error>> {
        async move {
            match tokio::task::spawn_blocking(write).await {
                Ok(written) => written,
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                // The runtime is shutting down, and is about to drop this task.
                Err(_) => std::future::pending().await,
            }
        }
        .boxed()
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
