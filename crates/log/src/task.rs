//! Background tasks, and the little that their scheduler knows of a log.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::agenda::{AT_ONCE, Agenda};
use crate::{LogName, Result, Timestamp, parallel};

/// A background task: slow work that no append waits for.
pub(crate) enum Task {
    /// Bring a log's segments and its small files up to date on disk.
    Flush(Weak<dyn Flush>),
    /// Flush the logs that recovery would take longest over.
    BoundRecovery,
    /// Free what can be freed at once, because the disk has become full.
    MakeRoom,
    /// Delete uploaded segments, if the disk is low.
    Evict,
    /// Check a little more of what is stored, and schedule the next run.
    Scrub,
    /// Apply retention to every log, and schedule the next run.
    Retention,
    /// Visit some of the parked logs that are due, and schedule the next run if more are.
    Visit,
    /// Free the space of a log whose start was moved.
    Trimmed(LogName),
    /// Record the high watermarks of replicated logs, bring Kafka's files up to date if they mislead, and schedule the next run.
    HighWatermarks,
    /// Flush the active logs, record their ends, and schedule the next run.
    Checkpoint,
}

/// A log that may have many bytes to sync.
pub(crate) trait SyncBacklog: Send + Sync {
    /// Whether syncing it in one go would keep the disk from commits for long.
    fn has_backlog(&self) -> bool;

    /// Leaves little for the next sync to do, unless appends outrun the disk.
    fn write_back(&self);
}

/// A log as the flush task sees it.
pub(crate) trait Flush: SyncBacklog {
    /// Moves the flushed end to the log end offset.
    fn flush(&self) -> Result<()>;
}

/// A log as the other tasks see it.
pub(crate) trait Maintain: Flush {
    /// Flushes it. Unless it changes meanwhile, it is then no longer active.
    fn settle(&self) -> Result<()>;

    /// How much recovery would have to read.
    fn unflushed_bytes(&self) -> u64;

    /// Gives back the runway, unless the log is still busy and the store is not `pressed` for room.
    fn release_runway(&self, pressed: bool) -> Result<()>;

    /// Has readers check again what has gone unchecked for a while.
    fn age_trust(&self);

    /// Records the high watermark of a replicated log. Returns whether the log is replicated.
    fn record_high_watermark(&self) -> bool;

    /// Forgets the producers that have been silent for `limit`. Returns how many are left.
    fn expire_producers(&self, limit: Duration) -> usize;
}

/// Puts one log's flush on the agenda, at most once until that flush begins.
pub(crate) struct FlushRequest {
    log: Weak<dyn Flush>,
    tasks: Arc<Agenda<Task>>,
    is_pending: AtomicBool,
}

impl FlushRequest {
    pub fn new(log: Weak<dyn Flush>, tasks: Arc<Agenda<Task>>) -> Self {
        Self { log, tasks, is_pending: false.into() }
    }

    pub fn send(&self) {
        if !self.is_pending.swap(true, SeqCst) {
            self.send_at(AT_ONCE);
        }
    }

    /// Asks for a flush at a later time, whatever other request is pending.
    pub fn send_at(&self, due: Timestamp) {
        self.tasks.add(due, Task::Flush(self.log.clone()));
    }

    /// For a flush that begins: whatever happens from here on needs another.
    pub fn clear(&self) {
        self.is_pending.store(false, SeqCst);
    }
}

/// Does `work`, which syncs, to each log. Up to `depth` logs with little to write wait for the disk
/// together. The others take turns and small steps, which leaves room for commits.
pub(crate) fn sync_each<L: SyncBacklog + ?Sized, T: Send>(
    logs: &[Arc<L>],
    depth: usize,
    work: impl Fn(&L) -> T + Sync,
) -> Vec<T> {
    let turn = Mutex::new(());
    parallel::map(logs, depth, |log| {
        let _turn = log.has_backlog().then(|| turn.lock()).inspect(|_| log.write_back());
        work(log)
    })
}
