//! The machine as the logs of a store share it: the disk, the clock, the open files and the agendas.
//! Nothing here knows what a log or a segment is.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::activity::Activity;
use crate::agenda::{AT_ONCE, Agenda};
use crate::cache::Cache;
use crate::clock::Clock;
use crate::fs::{Disk, File, Map};
use crate::meters::Meters;
use crate::space::Space;
use crate::task::Task;
use crate::{Error, Timestamp};

/// How often one who waits for a lock looks whether the store has gone offline.
const LOCK_PAUSE: Duration = Duration::from_millis(100);

/// What the store's owner has called for each failure in the background.
#[derive(Clone)]
pub(crate) struct FailureListener(pub Arc<dyn Fn(&Error) + Send + Sync>);

impl fmt::Debug for FailureListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FailureListener")
    }
}

pub(crate) struct Env {
    pub dir: PathBuf,
    pub disk: Disk,
    pub clock: Clock,
    pub files: Arc<Cache<File>>,
    pub maps: Arc<Cache<Map>>,
    /// How many more segments file ranges may hold open. The cache cannot close those.
    pub pins_left: AtomicIsize,
    pub space: Space,
    /// The bytes that all logs have appended.
    pub appended: AtomicU64,
    /// How many of them there may be between two looks at what is unflushed.
    pub flush_stride: u64,
    /// What the file of a busy segment grows by.
    pub stride: usize,
    pub activity: Activity,
    pub tasks: Arc<Agenda<Task>>,
    /// Files and directories that are out of use. They are removed at a gentle pace.
    pub deletions: Agenda<Vec<PathBuf>>,
    /// When to look for logs to compact. A pass can take hours, so nothing else waits here.
    pub compactions: Agenda<()>,
    pub on_failure: Option<FailureListener>,
    pub meters: Arc<Meters>,
    /// Among the directories of its node, if that has several.
    pub place: Option<usize>,
    pub step_aside: Option<fn(&mut dyn FnMut())>,
    /// Set once the node goes on without this store. Whoever holds a lock in it may never let go.
    pub is_offline: AtomicBool,
}

impl Env {
    /// The steady clock's time, for agendas and durations. Dates come from [`Clock::time`].
    pub fn now(&self) -> Timestamp {
        self.clock.steady()
    }

    /// When something that repeats at this `interval` is next due. That is never now, or it would
    /// leave no time for anything else.
    pub fn after(&self, interval: Duration) -> Timestamp {
        self.now().plus(interval.max(Duration::from_millis(1)))
    }

    pub fn schedule(&self, interval: Duration, task: Task) {
        self.tasks.add(self.after(interval), task);
    }

    pub fn count_appended(&self, bytes: usize) {
        let (before, stride) = (self.appended.fetch_add(bytes as u64, Relaxed), self.flush_stride);
        if before % stride + bytes as u64 >= stride {
            self.tasks.add(AT_ONCE, Task::BoundRecovery);
        }
    }

    /// Runs `work`, which may wait for the disk, so that those who need another disk do not wait.
    pub fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        let Some(step_aside) = self.step_aside else { return work() };
        let (mut work, mut result) = (Some(work), None);
        step_aside(&mut || result = work.take().map(|work| work()));
        result.expect("the work is run once")
    }

    /// Takes a lock whose holder may be waiting for the disk. It gives up once the store is offline.
    pub fn lock_unless_offline<G>(
        &self,
        try_lock_for: impl Fn(Duration) -> Option<G>,
    ) -> Option<G> {
        let wait = || {
            loop {
                let guard = try_lock_for(LOCK_PAUSE);
                if guard.is_some() || self.is_offline.load(Relaxed) {
                    return guard;
                }
            }
        };
        try_lock_for(Duration::ZERO).or_else(|| self.aside(wait))
    }

    /// Logs a failure that no caller waits for, and passes it to the listener.
    pub fn report(&self, error: &Error) {
        tracing::error!("{error}");
        self.on_failure.iter().for_each(|FailureListener(listener)| listener(error));
    }
}
