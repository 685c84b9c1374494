//! State that Kafka has no file for, which is kept in `chiplog.*` files.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::checkpoint::Checkpoints;
use crate::envelope::{Extent, StateFile};
use crate::fs::Disk;
use crate::{Error, LogName, Result, layout};

/// A data directory's state files. Each has a name, and is replaced as a whole or added to. They can
/// be written on a full disk, and the scrub checks them. The cluster keeps Raft's log and snapshot
/// in them.
///
/// Clones share it. It does not keep its store open.
#[derive(Clone)]
pub struct StateFiles {
    disk: Disk,
    dir: Arc<Path>,
    /// Its table lists the files, so that a lost one is noticed.
    checkpoints: Arc<Checkpoints>,
    turns: Arc<Mutex<BTreeMap<PathBuf, Turn>>>,
}

/// Held while one file is read or written. It has the file's extent if that may be added to.
type Turn = Arc<Mutex<Option<Extent>>>;

/// What a state file holds.
#[derive(Debug, PartialEq, Eq)]
pub struct State {
    /// What it was last replaced with.
    pub contents: Vec<u8>,
    /// What was added since, oldest first.
    pub additions: Vec<Vec<u8>>,
}

impl State {
    pub(crate) fn of(file: StateFile, version: u32, path: &Path) -> Result<Self> {
        file.check_version(version, path)?;
        Ok(Self { contents: file.contents, additions: file.additions })
    }
}

impl StateFiles {
    pub(super) fn new(disk: &Disk, dir: &Path, checkpoints: Arc<Checkpoints>) -> Self {
        Self { disk: disk.clone(), dir: dir.into(), checkpoints, turns: Arc::default() }
    }

    /// The file in `dir` that holds the state called `name`.
    pub fn path(dir: &Path, name: &str) -> PathBuf {
        layout::state_file(dir, name)
    }

    /// The data directory.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Replaces the state called `name`, atomically and durably. `version` is the caller's format.
    pub fn write(&self, name: &str, version: u32, state: &[u8]) -> Result<()> {
        self.replace(name, |path| Extent::write(&self.disk, path, version, state).map(Some))
    }

    /// The same, with all that another directory's file holds. It cannot be added to afterwards.
    pub(crate) fn put(&self, name: &str, file: &StateFile) -> Result<()> {
        self.replace(name, |path| file.write_again(&self.disk, path).map(|()| None))
    }

    fn replace(
        &self,
        name: &str,
        write: impl FnOnce(&Path) -> Result<Option<Extent>>,
    ) -> Result<()> {
        let path = self.checked_path(name)?;
        self.in_turn(&path, |extent| {
            *extent = None;
            write(&path).map(|new| *extent = new)
        })?;
        self.checkpoints
            .change_table(|table| table.states.insert(format!("{}{name}", layout::OWN)));
        Ok(())
    }

    /// Adds to the state called `name`, atomically and durably, with one sync. Returns false if the
    /// caller must [`write`](Self::write) all of it instead. That is so the first time, after a
    /// failure, and when the additions have outgrown the rest.
    pub fn add(&self, name: &str, addition: &[u8]) -> Result<bool> {
        let path = self.checked_path(name)?;
        // Version 0.1 would take additions for damage, and remove them.
        let allowed = self.checkpoints.allow_lists();
        self.in_turn(&path, |extent| {
            let before = extent.take();
            *extent = allowed.map(|()| before?.add(&self.disk, &path, addition))?;
            Ok(extent.is_some())
        })
    }

    /// Reads the state called `name`, which must have this `version`. All that it returns is durable.
    pub fn read(&self, name: &str, version: u32) -> Result<Option<State>> {
        let path = self.checked_path(name)?;
        // After `kill -9`, the last addition may be only in the page cache.
        let file = self.read_and_mend(&path, |file| !file.additions.is_empty())?;
        file.map(|file| State::of(file, version, &path)).transpose()
    }

    /// Whether the state called `name` has a file, intact or not.
    pub fn exists(&self, name: &str) -> bool {
        self.disk.stat(&Self::path(&self.dir, name)).is_ok()
    }

    /// Reads a state file, and repairs it if one of its copies is damaged.
    pub(crate) fn read_file(&self, path: &Path) -> Result<Option<StateFile>> {
        self.read_and_mend(path, |_| false)
    }

    fn read_and_mend(
        &self,
        path: &Path,
        is_in_doubt: impl FnOnce(&StateFile) -> bool,
    ) -> Result<Option<StateFile>> {
        self.in_turn(path, |extent| {
            let read = StateFile::read(&self.disk, path).inspect_err(|_| *extent = None)?;
            if let Some(file) = read.as_ref().filter(|file| file.is_torn || is_in_doubt(file)) {
                if let Some(flaw) = &file.flaw {
                    tracing::warn!("{flaw}; writing the file again from its intact copy");
                }
                *extent = None;
                file.write_again(&self.disk, path)?;
            }
            Ok(read)
        })
    }

    /// Runs `work` while the file at `path` is not read or written otherwise.
    pub(super) fn in_turn<T>(&self, path: &Path, work: impl FnOnce(&mut Option<Extent>) -> T) -> T {
        let turn = self.turns.lock().entry(path.into()).or_default().clone();
        work(&mut turn.lock())
    }

    /// The rule for topic names also keeps these names inside the directory.
    fn checked_path(&self, name: &str) -> Result<PathBuf> {
        LogName::new(name, 0)?;
        if !layout::holds_state(&format!("{}{name}", layout::OWN)) {
            return Err(Error::Name { name: name.into(), reason: "the store uses it itself" });
        }
        Ok(Self::path(&self.dir, name))
    }
}

impl fmt::Debug for StateFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StateFiles").field(&self.dir).finish()
    }
}
