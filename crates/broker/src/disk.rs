//! The threads that wait for the disks, so that the network threads need not.

use chiplog_log::internal::PartitionLog;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Semaphore, SemaphorePermit};

/// How many threads of the process may wait for one disk on behalf of reads and trims.
const DISK_THREADS: usize = 16;
/// How many logs are truncated at once.
pub(crate) const TRUNCATING_THREADS: usize = 40;
/// How many appends of clients may wait for one of several disks. The others wait without a thread.
const APPENDING_THREADS: usize = 32;
/// So many threads may be lost to a disk that hangs: each shard of a coordinator, each replica
/// fetcher and each marker may have one too.
const THREADS_OF_A_DISK: usize = 1024;

/// Disks share their turns only if a node has more than so many.
const DISKS: usize = 64;

/// For the only disk, and for work on several.
static SHARED_TURNS: Semaphore = Semaphore::const_new(DISK_THREADS);
static DISK_TURNS: [Semaphore; DISKS] = [const { Semaphore::const_new(DISK_THREADS) }; DISKS];
static APPEND_TURNS: [Semaphore; DISKS] =
    [const { Semaphore::const_new(APPENDING_THREADS) }; DISKS];

/// The most threads that a broker has besides its network threads.
pub(crate) fn blocking_threads(disks: usize) -> usize {
    4 * DISK_THREADS + TRUNCATING_THREADS + disks.saturating_sub(1) * THREADS_OF_A_DISK
}

/// A turn to append to `log`. With one disk nobody needs one.
pub(crate) async fn turn_to_append(log: &PartitionLog) -> Option<SemaphorePermit<'static>> {
    let turns = &APPEND_TURNS[log.disk()? % DISKS];
    turns.acquire().await.ok()
}

/// Makes up for the threads that may never return from the disk in this place.
pub(crate) fn replace_lost_threads(disk: usize) {
    SHARED_TURNS.add_permits(DISK_THREADS);
    DISK_TURNS[disk % DISKS].add_permits(DISK_THREADS);
    APPEND_TURNS[disk % DISKS].add_permits(APPENDING_THREADS);
}

/// The [disk](PartitionLog::disk) of all these logs, if they have the same.
pub(crate) fn common_disk<'a>(logs: impl IntoIterator<Item = &'a PartitionLog>) -> Option<usize> {
    let mut disks = logs.into_iter().map(PartitionLog::disk);
    disks.next()?.filter(|&first| disks.all(|disk| disk == Some(first)))
}

/// Runs `work` on one of the threads of `disk`, or else on a shared one, once that is free.
pub(crate) async fn on_disk_thread<T: Send + 'static>(
    disk: Option<usize>,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let turn = disk.map_or(&SHARED_TURNS, |disk| &DISK_TURNS[disk % DISKS]).acquire().await;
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
