//! A data directory and the logs in it.

mod cleaner;
mod commit;
mod lifetime;
mod logs;
mod options;
mod scrub;
mod state;
mod steps;
mod time;
mod wait;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

pub use self::cleaner::{Cleaned, CleanerOptions};
use self::logs::Slot;
pub use self::options::StoreOptions;
use self::scrub::Pass;
pub use self::scrub::ScrubOptions;
pub use self::wait::DeletionWait;
use self::wait::Noted;
use crate::clock::{Clocks, SystemClocks};
use crate::env::Env;
use crate::fs::{Disk, Lock};
use crate::identity::Meta;
use crate::journal::Group;
use crate::log::Core;
use crate::{Error, Id, LogName, Result, Timestamp, layout, parallel};

/// A directory of logs, which only one store at a time can have open.
///
/// Clones share the store. It closes when [`close`](Self::close) is called, or when the last
/// clone of it and of its [`Log`](crate::Log)s is dropped.
#[derive(Clone)]
pub struct Store(Arc<Owner>);

/// What the handles own. The background threads hold only `shared`, so that this can be dropped.
struct Owner {
    shared: Arc<Shared>,
    /// `None` once the store is closed. Held while a log is opened or removed.
    running: Mutex<Option<Running>>,
}

struct Running {
    threads: Vec<JoinHandle<()>>,
    _lock: Lock,
}

pub(crate) struct Shared {
    pub env: Arc<Env>,
    options: StoreOptions,
    meta: Mutex<Meta>,
    was_clean: bool,
    /// Every log that has a directory.
    logs: Mutex<BTreeMap<LogName, Slot>>,
    compacting: Mutex<()>,
    /// Empty between commits.
    group: Mutex<Group>,
    /// Held while a state file is written.
    states: Mutex<()>,
    noted: Mutex<Noted>,
    scrubbing: Mutex<Option<Pass>>,
}

impl Store {
    /// Opens the store in `dir`, creating it if need be.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(dir, StoreOptions::default())
    }

    /// Like [`open`](Self::open), with options.
    pub fn open_with(dir: impl AsRef<Path>, options: StoreOptions) -> Result<Self> {
        let dir = dir.as_ref();
        let dir = std::path::absolute(dir).map_err(|error| Error::io("find", dir, error))?;
        let mut disk = Disk::os();
        // Each thread that waits for the disk holds a few descriptors besides those of the cache.
        disk.depth = disk.depth.min(options.max_open_files / 64).max(1);
        disk.syncs = !options.is_temporary;
        let store = Self::open_without_threads(disk, Arc::new(SystemClocks), &dir, options)?;
        if let Some(running) = &mut *store.0.running.lock() {
            store.0.shared.start_threads(&mut running.threads)?;
        }
        Ok(store)
    }

    /// The caller runs the steps of [`Shared`].
    pub(crate) fn open_without_threads(
        disk: Disk,
        clocks: Arc<dyn Clocks>,
        dir: &Path,
        options: StoreOptions,
    ) -> Result<Self> {
        disk.create_dir(dir)?;
        let lock = disk.lock(dir)?;
        let shared = Arc::new(Shared::open(disk, clocks, dir, options)?);
        shared.watch_clock();
        shared.schedule_routine();
        let running = Mutex::new(Some(Running { threads: Vec::new(), _lock: lock }));
        Ok(Self(Arc::new(Owner { shared, running })))
    }

    /// The directory.
    pub fn dir(&self) -> &Path {
        &self.shared().env.dir
    }

    /// The cluster that the directory belongs to.
    #[doc(hidden)]
    pub fn cluster_id(&self) -> String {
        self.shared().meta.lock().cluster_id.clone()
    }

    /// The node that the directory belongs to.
    #[doc(hidden)]
    pub fn node_id(&self) -> i32 {
        self.shared().meta.lock().node_id
    }

    /// What tells the directory from another of the same node. If it has none, it is given one.
    #[doc(hidden)]
    pub fn directory_id(&self) -> Result<Id> {
        let known = self.shared().meta.lock().directory_id;
        let id = known.unwrap_or_else(Id::random);
        if known.is_none() {
            self.set_identity(&self.cluster_id(), id).map(|()| id)
        } else {
            Ok(id)
        }
    }

    /// Gives the directory to another cluster, or another id, durably.
    #[doc(hidden)]
    pub fn set_identity(&self, cluster_id: &str, directory_id: Id) -> Result<()> {
        let (env, mut meta) = (&self.shared().env, self.shared().meta.lock());
        let path = env.dir.join(layout::META);
        if !cluster_id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err(Error::malformed(&path, "a cluster id has only letters, digits, - and _"));
        }
        let new = Meta::new(cluster_id.into(), meta.node_id, directory_id);
        env.disk.replace(&path, &new.bytes)?;
        env.checkpoints.change_table(|table| table.meta.clone_from(&new.bytes));
        *meta = new;
        env.checkpoints.save_table()
    }

    /// Whether the last run closed the store. False for a new directory.
    pub fn was_closed_cleanly(&self) -> bool {
        self.shared().was_clean
    }

    /// Fails with [`Error::Full`] if an append would now.
    #[doc(hidden)]
    pub fn check_room(&self) -> Result<()> {
        self.shared().env.look_for_room(0)
    }

    /// Syncs and closes every log, for all clones, and frees the directory. Dropping the last
    /// handle does the same, but cannot report a failure.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }
}

impl Owner {
    fn close(&self) -> Result<()> {
        let mut guard = self.running.lock();
        let Some(mut running) = guard.take() else { return Ok(()) };
        let (shared, env) = (&self.shared, &self.shared.env);
        env.commits.stop();
        env.releases.stop();
        env.chores.stop();
        env.deletions.stop();
        env.compactions.stop();
        for thread in running.threads.drain(..) {
            // A completed ticket can wake a task that drops the last handle on that very thread.
            if thread.thread().id() != std::thread::current().id() {
                let _ = thread.join();
            }
        }
        // Also those that still wait for their time, because nobody will do them after this.
        shared.do_deletions(Timestamp(i64::MAX));

        shared.close()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("{error}; the store was not closed cleanly");
        }
    }
}

impl Shared {
    pub(crate) fn open_logs(&self) -> Vec<Arc<Core>> {
        self.logs.lock().values().filter_map(Slot::core).collect()
    }

    /// Does `work`, which syncs, to each log. Those with little to write wait for the disk together.
    /// The others take turns and small steps, which leaves room for commits.
    fn sync_each<T: Send>(&self, logs: &[Arc<Core>], work: impl Fn(&Core) -> T + Sync) -> Vec<T> {
        let turn = Mutex::new(());
        parallel::map(logs, self.env.disk.depth, |log| {
            let _turn = log.has_backlog().then(|| turn.lock()).inspect(|_| log.write_back());
            work(log)
        })
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.dir()).finish()
    }
}
