//! A data directory that no broker is using, Kafka's or ours.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::BatchReader;
use crate::checkpoint::{Recorded, Stored};
use crate::epochs::Epochs;
use crate::error::if_found;
use crate::fs::{Disk, Lock, Mode};
use crate::identity::{self, Meta};
use crate::inventory::Inventory;
use crate::journal::Contents;
use crate::{Error, Id, LeaderEpoch, LogName, Offset, Result, layout, parallel};

/// A directory as it was found. No broker can open it while this lives.
pub struct Directory {
    /// If the directory is ours, as it will be once its journal is replayed.
    pub(super) disk: Disk,
    pub(super) path: PathBuf,
    pub(super) stored: Stored,
    pub(super) meta: Meta,
    _lock: Lock,
}

/// What a log's directory has.
#[derive(Clone, Debug)]
pub struct LogFiles {
    /// From `partition.metadata`.
    pub topic_id: Option<Id>,
    /// The first offset that can be read.
    pub start: Offset,
    /// How far it is known to go. After a clean stop, that is its end.
    pub flushed: Offset,
    /// Whether compaction has been at it.
    pub was_compacted: bool,
    /// The latest in its epoch checkpoint.
    pub epoch: Option<LeaderEpoch>,
    /// The size of each segment, by its base.
    pub segments: BTreeMap<Offset, u64>,
}

impl LogFiles {
    /// The size of its segments.
    pub fn bytes(&self) -> u64 {
        self.segments.values().sum()
    }
}

impl Directory {
    /// One that chiplog had last. Nothing in it changes, so it may be on a disk that is read-only.
    pub fn ours(path: &Path) -> Result<Self> {
        let (disk, lock) = (Disk::os(), Disk::lock_to_read(path)?);
        let mut stored = Stored::read(&disk, path, &disk.list(path)?)?;
        let contents = Contents::read(&disk, path, &mut stored)?;
        Self::new(contents.overlay(&disk, path), path, stored, lock)
    }

    /// One that Kafka had last. Whatever files chiplog has there are out of date.
    pub fn kafkas(path: &Path) -> Result<Self> {
        let (disk, lock) = (Disk::os(), Disk::lock_to_read(path)?);
        let stored = Stored::by_kafka(&disk, path, &disk.list(path)?)?;
        Self::new(disk, path, stored, lock)
    }

    /// The same, although Kafka may be running. What is read of it may then be out of date, or gone.
    pub fn kafkas_in_use(path: &Path) -> Result<Self> {
        let disk = Disk::os();
        let stored = Stored::by_kafka(&disk, path, &disk.list(path)?)?;
        Self::new(disk, path, stored, Box::new(()))
    }

    /// The same, for changing it.
    pub fn kafkas_to_change(path: &Path) -> Result<Self> {
        let disk = Disk::os();
        let lock = disk.lock(path)?;
        let stored = Stored::by_kafka(&disk, path, &disk.list(path)?)?;
        Self::new(disk, path, stored, lock)
    }

    fn new(disk: Disk, path: &Path, stored: Stored, _lock: Lock) -> Result<Self> {
        let missing = || {
            Error::malformed(
                path,
                "it has no meta.properties, so it is not a broker's data directory",
            )
        };
        let meta = Meta::read(&disk, path, &stored.table.meta)?.0.ok_or_else(missing)?;
        Ok(Self { disk, path: path.into(), stored, meta, _lock })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The cluster that it belongs to.
    pub fn cluster_id(&self) -> &str {
        &self.meta.cluster_id
    }

    /// The node that it belongs to.
    pub fn node_id(&self) -> i32 {
        self.meta.node_id
    }

    /// Kafka gives one from 3.7 on.
    pub fn directory_id(&self) -> Option<Id> {
        self.meta.directory_id
    }

    /// Whether a Kafka that kept its metadata in ZooKeeper formatted it.
    pub fn is_from_zookeeper(&self) -> bool {
        self.meta.is_from_zookeeper
    }

    /// Whether chiplog's own files speak for it, since nothing else has had it after them.
    pub fn is_ours(&self) -> bool {
        self.stored.is_own
    }

    /// Whether its broker was stopped in good order.
    pub fn was_clean(&self) -> bool {
        self.stored.was_clean
    }

    /// What Kafka wrote when it stopped, which is not the same for two runs.
    pub fn clean_marker(&self) -> Result<Option<Vec<u8>>> {
        if_found(self.disk.read(&self.path.join(layout::CLEAN_MARKER)))
    }

    /// The subdirectories that are not a log's.
    pub fn other_directories(&self) -> Result<Vec<String>> {
        let all = self.disk.list(&self.path)?.into_iter().filter(|entry| entry.is_dir);
        let mut names: Vec<_> = all.map(|entry| entry.name).collect();
        names.retain(|name| LogName::from_dir_name(name).is_none());
        names.sort();
        Ok(names)
    }

    /// Every log that has a directory.
    pub fn logs(&self) -> Result<BTreeMap<LogName, LogFiles>> {
        let list = |name: &LogName| Ok((name.clone(), self.list(name)?));
        parallel::map(&self.stored.names, Disk::os().depth, list).into_iter().collect()
    }

    fn list(&self, name: &LogName) -> Result<LogFiles> {
        let (disk, dir, recorded) = (&self.disk, self.dir_of(name), self.recorded(name));
        let size = |base| Ok((base, disk.stat(&layout::file(&dir, base, layout::LOG))?.size));
        let bases = Inventory::take(disk, &dir)?.offsets(layout::LOG);
        let epochs = match Epochs::load(disk, &dir) {
            // Opening the log derives them again.
            Err(Error::Malformed { .. }) => None,
            loaded => loaded?,
        };
        Ok(LogFiles {
            topic_id: identity::read_topic_id(disk, &dir, recorded.topic_id)?.0,
            start: recorded.start.max(bases.first().copied().unwrap_or_default()),
            flushed: recorded.flushed.unwrap_or_default(),
            was_compacted: recorded.cleaned.is_some(),
            epoch: epochs.and_then(|epochs| epochs.latest()),
            segments: bases.into_iter().map(size).collect::<Result<_>>()?,
        })
    }

    /// The batches in a log's segments, also those before its start.
    pub fn read(&self, name: &LogName, log: &LogFiles) -> BatchReader {
        let path = |&base| layout::file(&self.dir_of(name), base, layout::LOG);
        BatchReader::on(self.disk.clone(), log.segments.keys().map(path).collect())
    }

    /// Syncs what a broker that was killed may have left only in the page cache.
    pub fn sync_tails(&self, logs: &BTreeMap<LogName, LogFiles>) -> Result<()> {
        let disk = Disk::os();
        let sync = |&(name, log): &(&LogName, &LogFiles)| {
            let dir = self.dir_of(name);
            let first = log.segments.range(..=log.flushed).next_back().map(|(&base, _)| base);
            for entry in disk.list(&dir)?.iter().filter(|entry| !entry.is_dir) {
                if layout::parse_file(&entry.name).is_none_or(|(offset, _)| Some(offset) >= first) {
                    disk.open(&dir.join(&entry.name), Mode::Read)?.sync()?;
                }
            }
            disk.sync_dir(&dir)
        };
        parallel::map(&Vec::from_iter(logs), disk.depth, sync)
            .into_iter()
            .collect::<Result<()>>()?;
        disk.sync_dir(&self.path)
    }

    pub(super) fn dir_of(&self, name: &LogName) -> PathBuf {
        self.path.join(name.to_string())
    }

    pub(super) fn recorded(&self, name: &LogName) -> Recorded {
        self.stored.table.logs.get(name).copied().unwrap_or_default()
    }
}
