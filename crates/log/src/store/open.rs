//! An open store: the lock on its directory, its threads, and who may open or remove logs when.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Mutex, MutexGuard};

use super::engine::Engine;
use super::logs::Turn;
use super::options::StoreOptions;
use super::parking::VISITED_TOGETHER;
use super::threads;
use crate::checkpoint::Recorded;
use crate::clock::{Clocks, SystemClocks};
use crate::fs::{Disk, Lock};
use crate::layout::Fate;
use crate::log::OpenLog;
use crate::{Error, Id, LogConfig, LogName, Result, parallel};

/// What the handles own. The threads hold only the engine, so that this can be dropped, which
/// closes the store.
pub(crate) struct OpenStore {
    pub engine: Arc<Engine>,
    /// `None` once the store is closed. Held while a log is opened or removed.
    running: Mutex<Option<Running>>,
}

struct Running {
    threads: Vec<JoinHandle<()>>,
    _lock: Lock,
}

/// A log to open, the topic id that its directory must have, and its settings.
type LogToOpen = (LogName, Option<Id>, LogConfig);

impl OpenStore {
    pub fn open(dir: &Path, options: StoreOptions) -> Result<Self> {
        let dir = std::path::absolute(dir).map_err(|error| Error::io("find", dir, error))?;
        let mut disk = Disk::os();
        // Each thread that waits for the disk holds a few descriptors besides those of the cache.
        disk.depth = disk.depth.min(options.max_open_files / 64).max(1);
        disk.syncs = !options.internal.is_temporary;
        let store = Self::without_threads(disk, Arc::new(SystemClocks), &dir, options)?;
        if let Some(running) = &mut *store.running.lock() {
            threads::start(&store.engine, &mut running.threads)?;
        }
        Ok(store)
    }

    /// The caller runs the engine's steps.
    pub fn without_threads(
        disk: Disk,
        clocks: Arc<dyn Clocks>,
        dir: &Path,
        options: StoreOptions,
    ) -> Result<Self> {
        disk.create_dir(dir)?;
        let lock = disk.lock(dir)?;
        let engine = Arc::new(Engine::open(disk, clocks, dir, options)?);
        engine.clock_watch.check_and_report();
        engine.tasks.schedule_routine();
        Ok(Self { engine, running: Mutex::new(Some(Running { threads: Vec::new(), _lock: lock })) })
    }

    /// A log that is open already keeps its settings, and any other gets the defaults.
    pub fn log(&self, name: &LogName) -> Result<Arc<OpenLog>> {
        let running = self.running.lock();
        check_running(&running, name)?;
        self.claim(&self.engine.logs.turn(), name, None, LogConfig::default())
    }

    pub fn open_log(
        &self,
        name: &LogName,
        topic_id: Option<Id>,
        config: LogConfig,
    ) -> Result<Arc<OpenLog>> {
        let running = self.running.lock();
        self.open_configured(&running, &self.engine.logs.turn(), name, topic_id, config)
    }

    /// Opens several at a time.
    pub fn open_logs(&self, logs: &[LogToOpen]) -> Vec<Result<Arc<OpenLog>>> {
        // Other callers get a turn in between.
        logs.chunks(256).flat_map(|logs| self.open_together(logs)).collect()
    }

    fn open_together(&self, logs: &[LogToOpen]) -> Vec<Result<Arc<OpenLog>>> {
        let (running, turn) = (self.running.lock(), self.engine.logs.turn());
        // Names that a disk may take for one directory go in turn.
        let mut turns = BTreeMap::<_, Vec<_>>::new();
        for (place, (name, ..)) in logs.iter().enumerate() {
            turns.entry(name.to_string().to_lowercase()).or_default().push(place);
        }
        let open = |&place: &usize| {
            let (name, topic_id, config) = &logs[place];
            (place, self.open_configured(&running, &turn, name, *topic_id, config.clone()))
        };
        let (turns, depth) = (Vec::from_iter(turns.into_values()), self.engine.env.disk.depth);
        let opened = parallel::map(&turns, depth, |alike| Vec::from_iter(alike.iter().map(open)));
        MutexGuard::unlock_fair(turn);
        MutexGuard::unlock_fair(running);
        BTreeMap::from_iter(opened.into_iter().flatten()).into_values().collect()
    }

    fn open_configured(
        &self,
        running: &Option<Running>,
        turn: &Turn<'_>,
        name: &LogName,
        topic_id: Option<Id>,
        config: LogConfig,
    ) -> Result<Arc<OpenLog>> {
        config.check()?;
        check_running(running, name)?;
        let log = self.claim(turn, name, topic_id, config.clone())?;
        log.configure(config).map(|()| log)
    }

    /// Opens a log for the store's owner.
    fn claim(
        &self,
        turn: &Turn<'_>,
        name: &LogName,
        topic_id: Option<Id>,
        config: LogConfig,
    ) -> Result<Arc<OpenLog>> {
        let log = self.engine.logs.find_or_open(turn, name, topic_id, config)?;
        self.engine.parking.forget(turn, name);
        Ok(log)
    }

    /// Visits a parked log now. Nothing is opened once the store is closed.
    pub fn visit(&self, name: &LogName) {
        if let Some(_running) = &*self.running.lock() {
            self.engine.parking.visit(std::slice::from_ref(name));
            self.engine.parking.end_visits();
        }
    }

    /// Hands `work` every log, while none is made or removed. Fails if one is neither open nor parked.
    pub fn with_every_log<T>(&self, work: impl FnOnce(Vec<Arc<OpenLog>>) -> T) -> Result<T> {
        let (logs, parking) = (&self.engine.logs, &self.engine.parking);
        // A few at a time at first, so that other logs can be opened in between.
        let visit_some = |names| {
            let running = self.running.lock();
            let visited = running.as_ref().map(|_| parking.visit(names));
            MutexGuard::unlock_fair(running);
            visited
        };
        let _parked = Vec::from_iter(parking.names().chunks(VISITED_TOGETHER).map(visit_some));
        let running = self.running.lock();
        let _parked_since = running.as_ref().map(|_| parking.visit_all());
        let open = |name: LogName| {
            logs.check_replayed(&name)?;
            logs.get(&name).ok_or(Error::Closed(name))
        };
        logs.names().into_iter().map(open).collect::<Result<_>>().map(work)
    }

    pub fn remove(&self, name: &LogName) -> Result<()> {
        let config = self.engine.logs.get(name).map(|log| log.state.home.config.load_full());
        let config = config.or_else(|| self.engine.parking.config(name));
        if let Some(path) = self.retire(name, Fate::Delete)? {
            self.engine.deleter.add_log(path, config.map(|config| config.delete_delay));
        }
        Ok(())
    }

    pub fn set_aside(&self, name: &LogName) -> Result<Option<PathBuf>> {
        let path = self.retire(name, Fate::Stray)?;
        // Someone may take the directory away, and the log must not be missed then.
        self.engine.logs.services.checkpoints.save_table().map(|()| path)
    }

    /// Closes an open log, whoever holds it, and returns what is then recorded of it.
    pub fn close_log(&self, name: &LogName) -> Result<Recorded> {
        let running = self.running.lock();
        check_running(&running, name)?;
        self.engine.logs.close(&self.engine.logs.turn(), name)
    }

    /// Makes the durable copy of a closed log, which is at `staged`, one of this store's logs.
    pub fn receive(&self, name: &LogName, staged: &Path, recorded: Recorded) -> Result<()> {
        if self.engine.logs.contains(name) {
            self.set_aside(name)?;
        }
        let running = self.running.lock();
        check_running(&running, name)?;
        self.engine.logs.receive(&self.engine.logs.turn(), name, staged, recorded)
    }

    fn retire(&self, name: &LogName, fate: Fate) -> Result<Option<PathBuf>> {
        let running = self.running.lock();
        check_running(&running, name)?;
        let turn = self.engine.logs.turn();
        self.engine.parking.forget(&turn, name);
        self.engine.logs.retire(&turn, name, fate)
    }

    pub fn close(&self) -> Result<()> {
        let mut guard = self.running.lock();
        let Some(Running { threads, _lock }) = guard.take() else { return Ok(()) };
        threads::stop(&self.engine, threads);
        self.engine.deleter.close();
        self.engine.close()
    }
}

impl Drop for OpenStore {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("{error}; the store was not closed cleanly");
        }
    }
}

fn check_running(running: &Option<Running>, name: &LogName) -> Result<()> {
    running.as_ref().map(drop).ok_or_else(|| Error::Closed(name.clone()))
}
