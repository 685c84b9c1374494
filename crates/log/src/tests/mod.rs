//! Tests that run the engine's steps by hand, on a disk that can lose power and a clock that
//! moves only when told. Tests on real files and threads are in the crate's `tests` directory.

mod clocks;
mod commit;
mod compaction;
mod damage;
mod identity;
mod journal;
mod log_dirs;
mod losses;
mod model;
mod parking;
mod producers;
mod retention;
mod runway;
mod search;
mod simulation;
mod space;
mod split;
mod tiering;
mod transactions;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::fs::memory::Memory;
use crate::fs::{Disk, Mode};
use crate::internal::{BrokerStore, PartitionLog};
use crate::store::OpenStore;
use crate::{LogConfig, Position, Result, Start, StoreOptions, Timestamp};

struct Rig {
    disk: Memory,
    time: Arc<clocks::Settable>,
    store: BrokerStore,
}

impl Rig {
    fn new() -> Self {
        Self::on(Memory::new(), 1_000_000).unwrap()
    }

    fn on(disk: Memory, now: i64) -> Result<Self> {
        Self::with(disk, now, |_| ())
    }

    fn with(disk: Memory, now: i64, adjust: impl FnOnce(&mut StoreOptions)) -> Result<Self> {
        Self::with_clock(disk, now, 0, adjust)
    }

    /// Its wall clock is ahead of `now` by `error`.
    fn with_clock(
        disk: Memory,
        now: i64,
        error: i64,
        adjust: impl FnOnce(&mut StoreOptions),
    ) -> Result<Self> {
        disk.set_time(Timestamp(now + error));
        let time = Arc::new(clocks::Settable { steady: now.into(), error: error.into() });
        // So few that files and maps are closed and opened again all the time.
        let mut options = StoreOptions::default();
        (options.max_open_files, options.max_maps) = (3, 2);
        adjust(&mut options);
        let store = OpenStore::without_threads(
            Disk::new(disk.clone()),
            time.clone(),
            Path::new("/data"),
            options,
        )?;
        let store = crate::Store(Arc::new(store)).into();
        Ok(Self { disk, time, store })
    }

    /// The store as it is found after a power cut now.
    fn after_power_cut(&self, seed: u64) -> Self {
        Self::on(self.disk.after_power_cut(&mut fastrand::Rng::with_seed(seed)), self.now())
            .unwrap()
    }

    /// The store as it is found after `kill -9` now.
    fn after_kill(&self) -> Self {
        Self::on(self.disk.after_kill(&mut fastrand::Rng::with_seed(0)), self.now()).unwrap()
    }

    fn try_read(&self, file: &str) -> Result<Vec<u8>> {
        Disk::new(self.disk.clone()).read(&Path::new("/data").join(file))
    }

    fn read(&self, file: &str) -> Vec<u8> {
        self.try_read(file).unwrap()
    }

    /// Flips one bit of a file, on the disk and in the page cache.
    fn flip(&self, file: &str, bit: usize) {
        let byte = self.read(file)[bit / 8] ^ (1 << (bit % 8));
        let file =
            Disk::new(self.disk.clone()).open(&Path::new("/data").join(file), Mode::Write).unwrap();
        file.write_at(Position(bit as u64 / 8), [&[byte], &[]]).and_then(|()| file.sync()).unwrap();
    }

    fn try_log(&self, topic: &str, settings: &[(&str, &str)]) -> Result<PartitionLog> {
        let mut config = LogConfig::default();
        settings.iter().try_for_each(|(name, value)| config.set(name, value))?;
        self.store.log_with(topic, 0, config)
    }

    fn log(&self, topic: &str, settings: &[(&str, &str)]) -> PartitionLog {
        self.try_log(topic, settings).unwrap()
    }

    fn now(&self) -> i64 {
        self.time.steady.load(SeqCst)
    }

    fn advance(&self, millis: i64) {
        self.time.steady.fetch_add(millis, SeqCst);
        self.set_clock_error(self.time.error.load(SeqCst));
    }

    fn set_clock_error(&self, millis: i64) {
        self.time.error.store(millis, SeqCst);
        self.disk.set_time(Timestamp(self.now() + millis));
    }

    fn commit(&self) {
        self.store.engine().commits.commit_and_sync();
    }

    /// Commits, and then runs retention and compaction, which must not fail.
    fn clean(&self) -> crate::Cleaned {
        self.commit();
        let cleaned = self.store.clean();
        assert!(cleaned.failures.is_empty(), "{:?}", cleaned.failures);
        cleaned
    }

    /// The names in a log's directory that end like this, without their leading zeros.
    fn files(&self, topic: &str, ending: &str) -> Vec<String> {
        let entries = Disk::new(self.disk.clone())
            .list(&Path::new("/data").join(format!("{topic}-0")))
            .unwrap();
        let names =
            entries.into_iter().map(|entry| entry.name).filter(|name| name.ends_with(ending));
        names
            .filter_map(|name| {
                crate::layout::parse_file(&name).map(|(base, rest)| format!("{base}.{rest}"))
            })
            .collect()
    }

    fn run_tasks(&self) {
        self.store.engine().deleter.run_deletions(Timestamp(self.now()));
        self.store.engine().tasks.run_tasks();
    }
}

fn values(log: &PartitionLog) -> Vec<String> {
    log.read(Start::Oldest)
        .map(|record| String::from_utf8(record.unwrap().value.unwrap()).unwrap())
        .collect()
}

fn offsets(log: &PartitionLog) -> Vec<u64> {
    log.read(Start::Oldest).map(|record| record.unwrap().offset.0).collect()
}

fn reasons(log: &PartitionLog) -> Vec<String> {
    log.explain().unwrap().iter().map(ToString::to_string).collect()
}
