//! What all the logs of a store share.

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::agenda::{AT_ONCE, Agenda};
use crate::cache::Cache;
use crate::census::Census;
use crate::checkpoint::Checkpoints;
use crate::clock::Clock;
use crate::fs::{Disk, File, Map};
use crate::journal::Journal;
use crate::log::Core;
use crate::meters::Meters;
use crate::segment::History;
use crate::space::Space;
use crate::{Error, Timestamp};

/// The owner's ear for failures in the background.
#[derive(Clone)]
pub(crate) struct Listener(pub Arc<dyn Fn(&Error) + Send + Sync>);

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listener")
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
    pub history: History,
    pub census: Arc<Census>,
    pub checkpoints: Checkpoints,
    pub journal: Journal,
    pub space: Space,
    /// The bytes that all logs have appended.
    pub appended: AtomicU64,
    /// How many of them there may be between two looks at what is unflushed.
    pub flush_stride: u64,
    /// What the file of a busy segment grows by.
    pub stride: usize,
    /// Logs that wait for a sync. Nothing slower shares this agenda, because writers wait for it.
    pub commits: Agenda<Weak<Core>>,
    /// When to release the journal's previous lap. Commits slow down if that waits long.
    pub releases: Agenda<()>,
    pub chores: Agenda<Chore>,
    /// Files and directories that are out of use. They are removed at a gentle pace.
    pub deletions: Agenda<Vec<PathBuf>>,
    /// When to look for logs to compact. A pass can take hours, so nothing else waits here either.
    pub compactions: Agenda<()>,
    pub on_failure: Option<Listener>,
    pub meters: Meters,
}

/// Slow work that no append waits for.
pub(crate) enum Chore {
    /// Bring a log's segments and its small files up to date on disk.
    Flush(Weak<Core>),
    /// Flush the logs that recovery would take longest over.
    BoundRecovery,
    /// Free what can be freed at once, because the disk has become full.
    MakeRoom,
    /// Check a little more of what is stored, and come again.
    Scrub,
    /// Apply retention to every log, and come again.
    Retention,
    /// Free the space of a log whose start was moved.
    Trimmed(Weak<Core>),
    /// Record the high watermarks of replicated logs, and come again.
    HighWatermarks,
    /// Record every log's ends, and come again.
    Checkpoint,
}

impl Env {
    /// The steady clock's time, for agendas and durations. Dates come from [`Clock::time`].
    pub fn now(&self) -> Timestamp {
        self.clock.steady()
    }

    pub fn count_appended(&self, bytes: usize) {
        let (before, stride) = (self.appended.fetch_add(bytes as u64, Relaxed), self.flush_stride);
        if before % stride + bytes as u64 >= stride {
            self.chores.add(AT_ONCE, Chore::BoundRecovery);
        }
    }

    /// Tells of a failure that no caller is waiting to hear of.
    pub fn report(&self, error: &Error) {
        tracing::error!("{error}");
        self.on_failure.iter().for_each(|Listener(listener)| listener(error));
    }
}
