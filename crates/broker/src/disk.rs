//! The data directory, and the threads that wait for its disk so that the network threads need not.

use std::path::{Path, PathBuf};

/// The largest number of disk threads.
pub(crate) const DISK_THREADS: usize = 16;

/// Runs `work` on a disk thread.
pub(crate) async fn on_disk_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// What can be known of the data directory without opening a log.
pub(crate) struct LogDir(pub PathBuf);

impl LogDir {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The bytes of its file system: in all, and those that can still be used.
    pub fn space(&self) -> Option<[u64; 2]> {
        let disk = rustix::fs::statvfs(&self.0).ok()?;
        Some([disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize)))
    }

    /// Whether the file system takes `Orders-0` and `orders-0` for one directory.
    pub fn ignores_case(&self) -> bool {
        self.0.join("META.PROPERTIES").exists()
    }
}
