//! Keeping a disk that is slow, or hangs, from holding up the logs on a node's other disks.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::PartitionLog;

impl PartitionLog {
    /// The place of its directory among those of its node. `None` if the node has only one.
    pub fn disk(&self) -> Option<usize> {
        self.parts.state.env().place
    }

    /// Whether its node goes on without its directory.
    pub fn is_offline(&self) -> bool {
        self.parts.state.env().is_offline.load(Relaxed)
    }

    /// Runs `work`, which may wait for its disk, so that those who need another disk do not wait.
    pub fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        self.parts.state.env().aside(work)
    }

    /// Takes a lock whose holder may be waiting for its disk. It gives up once that is offline.
    pub fn lock_unless_offline<G>(
        &self,
        try_lock_for: impl Fn(Duration) -> Option<G>,
    ) -> Option<G> {
        self.parts.state.env().lock_unless_offline(try_lock_for)
    }

    /// Whether an append is under way, and does not end within this `time`.
    pub fn is_busy_for(&self, time: Duration) -> bool {
        self.parts.appender.is_busy_for(time)
    }
}
