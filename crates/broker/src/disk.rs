//! The threads that wait for the disks, so that the network threads need not.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// How many threads of the process may wait for the disk on behalf of reads and trims.
const DISK_THREADS: usize = 16;
/// How many logs are truncated at once.
pub(crate) const TRUNCATING_THREADS: usize = 40;
/// The most threads that a broker has besides its network threads.
pub(crate) const BLOCKING_THREADS: usize = 4 * DISK_THREADS + TRUNCATING_THREADS;

static DISK_TURNS: Semaphore = Semaphore::const_new(DISK_THREADS);

/// Runs `work` on a disk thread, once one is free.
pub(crate) async fn on_disk_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let turn = DISK_TURNS.acquire().await;
    on_spare_thread(move || (work(), turn).0).await
}

/// Runs `work` on a thread that reads and trims cannot occupy. The caller sees to it that little
/// such work runs at once.
pub(crate) async fn on_spare_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Runs `work` on this thread. If that is a network thread, another takes over its connections.
pub(crate) fn in_place<T>(work: impl FnOnce() -> T) -> T {
    // The console's runtime has one thread, and no other to hand over to.
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
