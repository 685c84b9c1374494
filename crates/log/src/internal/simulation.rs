//! A store without threads, on a disk in memory that loses power.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use fastrand::Rng;

use super::LogDirs;
use super::log_dirs::open::{Listed, Opening};
use super::store::BrokerStore;
use crate::clock::Clocks;
use crate::fs::Disk;
use crate::fs::memory::{Faults, Memory};
use crate::inspect::{Scope, repair_on, verify_on};
use crate::store::OpenStore;
use crate::{Result, Store, StoreOptions, Timestamp};

const DIR: &str = "/data";
/// The data directory of a machine's second disk.
const SECOND_DIR: &str = "/second";

/// A disk or two, and their clocks.
pub struct Machine {
    disk: Memory,
    second: Option<Memory>,
    /// Which disk fails every call.
    broken: Option<usize>,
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
        let machine =
            Self { disk: Memory::new(), second: None, broken: None, time: Arc::default() };
        machine.set_time(now);
        machine
    }

    /// Gives it a second disk, which is blank.
    pub fn add_disk(&mut self) {
        self.second.get_or_insert_with(Memory::new).set_time(self.time.wall());
    }

    fn disks(&self) -> impl Iterator<Item = &Memory> {
        [&self.disk].into_iter().chain(&self.second)
    }

    /// Has the disk with this number fail every call, also after a crash, and lose what is not synced.
    pub fn break_disk(&mut self, number: usize) {
        self.broken = Some(number);
        let faults = Faults { is_broken: true, ..Faults::default() };
        self.disks().nth(number).map(|disk| disk.set_faults(faults));
    }

    /// Has a broken disk work again. No store may be open. It stays broken if the power is about to
    /// fail, because it would outlive the other disk, and the node would start on it alone.
    pub fn mend_disk(&mut self) {
        if self.disks().any(Memory::will_lose_power) {
            return;
        }
        let mended = self.broken.take().and_then(|number| self.disks().nth(number));
        mended.map(|disk| disk.set_faults(Faults::default()));
    }

    /// Whether it has two disks that work.
    pub fn can_lose_a_disk(&self) -> bool {
        self.second.is_some() && self.broken.is_none()
    }

    /// Moves both clocks. The wall clock keeps its error.
    pub fn set_time(&self, now: Timestamp) {
        self.time.steady.store(now.0, SeqCst);
        self.disks().for_each(|disk| disk.set_time(self.time.wall()));
    }

    /// Has the wall clock be so far ahead, or behind if negative, also after a crash.
    pub fn set_clock_error(&self, millis: i64) {
        self.time.error.store(millis, SeqCst);
        self.disks().for_each(|disk| disk.set_time(self.time.wall()));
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

    /// The same for all of its disks, as [`LogDirs::open`] does.
    pub fn open_dirs(&self, options: StoreOptions, copied: &[&'static str]) -> Result<LogDirs> {
        let listed = |(disk, dir): (&Memory, &str)| Listed {
            disk: Disk::new(disk.clone()),
            path: dir.into(),
        };
        let open = &|one: &Listed, options| {
            let store = OpenStore::without_threads(
                one.disk.clone(),
                self.time.clone(),
                &one.path,
                options,
            )?;
            Ok(Store(Arc::new(store)).into())
        };
        let listed = Vec::from_iter(self.disks().zip([DIR, SECOND_DIR]).map(listed));
        Opening { options, copied, open, has_threads: false }.run(&listed)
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
        self.disks().for_each(|disk| disk.fail_after(changes));
    }

    /// Has the first sync of a segment fail that `work` makes.
    pub fn fail_a_sync_in(&self, work: impl FnOnce()) {
        let is_segment = |path: &Path| path.extension().is_some_and(|ending| ending == "log");
        let fail = |(number, disk): (usize, &Memory)| {
            let is_broken = self.broken == Some(number);
            disk.set_faults(Faults {
                failing_sync: Some(is_segment),
                is_broken,
                ..Faults::default()
            })
        };
        let before = Vec::from_iter(self.disks().enumerate().map(fail));
        work();
        self.disks().zip(before).for_each(|(disk, faults)| _ = disk.set_faults(faults));
    }

    /// About the memory that its disk takes. Only a crash frees that of deleted files.
    pub fn footprint(&self) -> usize {
        self.disk.footprint()
    }

    /// Whether it has not failed yet.
    pub fn has_power(&self) -> bool {
        self.disks().all(Memory::has_power)
    }

    /// The machine as it is found after a power cut now, or else after `kill -9`.
    pub fn after_crash(&self, loses_power: bool, rng: &mut Rng) -> Self {
        let mut after = |disk: &Memory, number| match loses_power || self.broken == Some(number) {
            true => disk.after_power_cut(rng),
            false => disk.after_kill(rng),
        };
        let (disk, second) =
            (after(&self.disk, 0), self.second.as_ref().map(|disk| after(disk, 1)));
        let mut machine = Self { disk, second, broken: None, time: self.time.clone() };
        self.broken.inspect(|&number| machine.break_disk(number));
        machine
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
