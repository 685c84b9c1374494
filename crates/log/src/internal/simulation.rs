//! A store without threads, on a disk in memory that loses power.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use fastrand::Rng;

use super::store::BrokerStore;
use crate::clock::Clocks;
use crate::fs::Disk;
use crate::fs::memory::{Faults, Memory};
use crate::inspect::{Scope, repair_on, verify_on};
use crate::store::OpenStore;
use crate::{Result, Store, StoreOptions, Timestamp};

const DIR: &str = "/data";

/// A disk and its clocks.
pub struct Machine {
    disk: Memory,
    time: Arc<Time>,
}

#[derive(Default)]
struct Time {
    steady: AtomicI64,
    error: AtomicI64,
}

impl Clocks for Time {
    fn wall(&self) -> Timestamp {
        Timestamp(self.steady().0 + self.error.load(SeqCst))
    }

    fn steady(&self) -> Timestamp {
        Timestamp(self.steady.load(SeqCst))
    }
}

impl Machine {
    /// Its disk is blank.
    pub fn new(now: Timestamp) -> Self {
        let machine = Self { disk: Memory::new(), time: Arc::default() };
        machine.set_time(now);
        machine
    }

    /// Moves both clocks. The wall clock keeps its error.
    pub fn set_time(&self, now: Timestamp) {
        self.time.steady.store(now.0, SeqCst);
        self.disk.set_time(self.time.wall());
    }

    /// Has the wall clock be so far ahead, or behind if negative, also after a crash.
    pub fn set_clock_error(&self, millis: i64) {
        self.time.error.store(millis, SeqCst);
        self.disk.set_time(self.time.wall());
    }

    /// What its wall clock shows.
    pub fn wall_clock(&self) -> Timestamp {
        self.time.wall()
    }

    /// Opens its store, whose steps the caller runs.
    pub fn open(&self, options: StoreOptions) -> Result<BrokerStore> {
        let (disk, time) = (Disk::new(self.disk.clone()), self.time.clone());
        let store = OpenStore::without_threads(disk, time, Path::new(DIR), options)?;
        Ok(Store(Arc::new(store)).into())
    }

    /// The paths of its files, from the store's directory on.
    pub fn files(&self) -> Result<Vec<String>> {
        let (disk, mut files) = (Disk::new(self.disk.clone()), Vec::new());
        for entry in disk.list(Path::new(DIR))? {
            let inner =
                entry.is_dir.then(|| disk.list(&Path::new(DIR).join(&entry.name))).transpose()?;
            files
                .extend(inner.iter().flatten().map(|file| format!("{}/{}", entry.name, file.name)));
            files.extend(inner.is_none().then_some(entry.name));
        }
        Ok(files)
    }

    /// One of those.
    pub fn read(&self, file: &str) -> Result<Vec<u8>> {
        Disk::new(self.disk.clone()).read(&Path::new(DIR).join(file))
    }

    /// Replaces one.
    pub fn write(&self, file: &str, bytes: &[u8]) -> Result<()> {
        Disk::new(self.disk.clone()).replace(&Path::new(DIR).join(file), bytes)
    }

    /// Does what `chiplog verify` and then `chiplog repair` do.
    pub fn repair(&self) -> Result<()> {
        let (disk, scope) = (Disk::new(self.disk.clone()), Scope { dir: DIR.into(), only: None });
        verify_on(&disk, &scope, &|_, _| ())?;
        repair_on(&disk, &scope, false, &|_, _| (), &mut |_| ()).map(drop)
    }

    /// Has its disk, and what that becomes after a crash, hold no more.
    pub fn set_capacity(&self, bytes: usize) {
        self.disk.set_capacity(bytes);
    }

    /// Has the power fail after so many more changes to the disk.
    pub fn fail_after(&self, changes: usize) {
        self.disk.fail_after(changes);
    }

    /// Has the first sync of a segment fail that `work` makes.
    pub fn fail_a_sync_in(&self, work: impl FnOnce()) {
        let is_segment = |path: &Path| path.extension().is_some_and(|ending| ending == "log");
        let before =
            self.disk.set_faults(Faults { failing_sync: Some(is_segment), ..Faults::default() });
        work();
        self.disk.set_faults(before);
    }

    /// About the memory that its disk takes. Only a crash frees that of deleted files.
    pub fn footprint(&self) -> usize {
        self.disk.footprint()
    }

    /// Whether it has not failed yet.
    pub fn has_power(&self) -> bool {
        self.disk.has_power()
    }

    /// The machine as it is found after a power cut now, or else after `kill -9`.
    pub fn after_crash(&self, loses_power: bool, rng: &mut Rng) -> Self {
        let disk =
            if loses_power { self.disk.after_power_cut(rng) } else { self.disk.after_kill(rng) };
        Self { disk, time: self.time.clone() }
    }
}

/// Syncs what waits for that.
pub fn commit(store: &Store) {
    store.engine().commits.commit_and_sync();
}

/// Does the rest of what is due, but for retention and compaction.
pub fn run_tasks(store: &Store) {
    let engine = store.engine();
    engine.releaser.release();
    engine.deleter.run_deletions(engine.env.now());
    engine.tasks.run_tasks();
}

/// Applies retention to every log.
pub fn retain(store: &Store) {
    store.engine().cleaner.retain_routinely(store.engine().logs.all_open());
}
