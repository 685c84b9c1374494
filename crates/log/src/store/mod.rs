//! A data directory and the logs in it.

mod cleaner;
mod identity;
mod logs;
mod state;
mod steps;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

pub use self::cleaner::{Cleaned, CleanerOptions};
use self::identity::Meta;
use self::logs::Slot;
use crate::agenda::AT_ONCE;
use crate::cache::Cache;
use crate::checkpoint::Checkpoints;
use crate::env::{Chore, Clock, Env, Listener};
use crate::fs::{Disk, Lock, Mode};
use crate::log::Core;
use crate::{Error, LogName, Position, Result, Timestamp, layout};

/// A directory of logs, which only one store at a time can have open.
///
/// Clones share the store. It closes when [`close`](Self::close) is called, or when the last
/// clone of it and of its [`Log`](crate::Log)s is dropped.
#[derive(Clone)]
pub struct Store(Arc<Owner>);

/// How a [`Store`] is opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreOptions {
    /// The node that the directory must belong to. If this is not set, a new one gets node 1.
    pub node_id: Option<i32>,
    /// How many segment files stay open. By default half of the process's limit, and at most 16,384.
    pub max_open_files: usize,
    /// How many indexes stay mapped.
    pub max_maps: usize,
    /// How often the logs' ends are recorded. After a crash, what came since is checked again.
    pub checkpoint_interval: Duration,
    /// How long a silent idempotent producer is remembered.
    pub producer_expiry: Duration,
    /// How many producers all logs together remember. At each checkpoint, those beyond it that
    /// have been silent longest are forgotten early, unless they have a transaction open.
    pub max_producers: usize,
    /// How retention and compaction run.
    pub cleaner: CleanerOptions,
    on_failure: Option<Listener>,
}

impl StoreOptions {
    /// Has `listener` called for each failure in the background: of a sync, a flush, retention or
    /// compaction. It runs on the thread that failed, so it should pass the error on and return.
    pub fn on_failure(&mut self, listener: impl Fn(&Error) + Send + Sync + 'static) -> &mut Self {
        self.on_failure = Some(Listener(Arc::new(listener)));
        self
    }
}

impl Default for StoreOptions {
    fn default() -> Self {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        Self {
            node_id: None,
            max_open_files: (limit.unwrap_or(u64::MAX) / 2).min(16_384) as usize,
            max_maps: 4096,
            checkpoint_interval: Duration::from_secs(60),
            producer_expiry: Duration::from_hours(24),
            max_producers: 1_000_000,
            cleaner: CleanerOptions::default(),
            on_failure: None,
        }
    }
}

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
    meta: Meta,
    was_clean: bool,
    /// Every log that has a directory.
    logs: Mutex<BTreeMap<LogName, Slot>>,
    compacting: Mutex<()>,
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
        let store =
            Self::open_without_threads(Disk::os(), Arc::new(Timestamp::now), &dir, options)?;
        if let Some(running) = &mut *store.0.running.lock() {
            store.0.shared.start_threads(&mut running.threads)?;
        }
        Ok(store)
    }

    /// The caller runs the steps of [`Shared`].
    pub(crate) fn open_without_threads(
        disk: Disk,
        clock: Clock,
        dir: &Path,
        options: StoreOptions,
    ) -> Result<Self> {
        disk.create_dir(dir)?;
        let lock = disk.lock(dir)?;
        let meta = Meta::load_or_create(&disk, dir, options.node_id)?;
        let entries = disk.list(dir)?;
        let subdirs =
            || entries.iter().filter(|entry| entry.is_dir).map(|entry| entry.name.as_str());
        let mut logs: Vec<_> = subdirs().filter_map(LogName::from_dir_name).collect();
        logs.sort();

        let env = Env {
            dir: dir.into(),
            files: Cache::new(&disk, options.max_open_files),
            maps: Cache::new(&disk, options.max_maps),
            pins_left: isize::try_from(options.max_open_files / 2).unwrap_or(isize::MAX).into(),
            checkpoints: Checkpoints::load(&disk, dir, &logs)?,
            commits: Default::default(),
            chores: Default::default(),
            compactions: Default::default(),
            on_failure: options.on_failure.clone(),
            disk,
            clock,
        };
        for name in subdirs().filter(|name| layout::awaits_deletion(name)) {
            env.chores.add(AT_ONCE, Chore::Delete(vec![dir.join(name)]));
        }

        // The marker must be gone for good before anything changes. The sync also covers names
        // that a killed run left only in the page cache.
        let was_clean = entries.iter().any(|entry| entry.name == layout::CLEAN_MARKER);
        env.disk.remove(&dir.join(layout::CLEAN_MARKER))?;
        env.disk.sync_dir(dir)?;

        let unopened = |name| (name, Slot::Unopened { clean: was_clean });
        let logs = Mutex::new(logs.into_iter().map(unopened).collect());
        let shared = Arc::new(Shared {
            env: Arc::new(env),
            options,
            meta,
            was_clean,
            logs,
            compacting: Mutex::new(()),
        });
        shared.schedule_routine();
        let running = Mutex::new(Some(Running { threads: Vec::new(), _lock: lock }));
        Ok(Self(Arc::new(Owner { shared, running })))
    }

    /// The directory.
    pub fn dir(&self) -> &Path {
        &self.shared().env.dir
    }

    /// The cluster that the directory belongs to.
    pub fn cluster_id(&self) -> &str {
        &self.shared().meta.cluster_id
    }

    /// The node that the directory belongs to.
    pub fn node_id(&self) -> i32 {
        self.shared().meta.node_id
    }

    /// Whether the last run closed the store. False for a new directory.
    pub fn was_closed_cleanly(&self) -> bool {
        self.shared().was_clean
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
        env.chores.stop();
        env.compactions.stop();
        for thread in running.threads.drain(..) {
            // A completed ticket can wake a task that drops the last handle on that very thread.
            if thread.thread().id() != std::thread::current().id() {
                let _ = thread.join();
            }
        }
        shared.finish_deletions();

        let closed: Vec<_> = shared.open_logs().iter().map(|log| log.close()).collect();
        env.checkpoints.save()?;
        closed.into_iter().collect::<Result<()>>()?;
        // The marker speaks for every log, including those that this run never recovered.
        if shared.logs.lock().values().any(|slot| matches!(slot, Slot::Unopened { clean: false })) {
            return Ok(());
        }
        let marker = env.disk.open(&env.dir.join(layout::CLEAN_MARKER), Mode::Create)?;
        marker.write_at(Position(0), [br#"{"version":0,"brokerEpoch":-1}"#, &[]])?;
        marker.sync()?;
        env.disk.sync_dir(&env.dir)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("{error}; the next start will recover the logs");
        }
    }
}

impl Shared {
    fn open_logs(&self) -> Vec<Arc<Core>> {
        self.logs.lock().values().filter_map(Slot::core).collect()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.dir()).finish()
    }
}
