//! State that Kafka has no file for, which is kept in `chiplog.*` files.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::checkpoint::Checkpoints;
use crate::envelope::StateFile;
use crate::fs::Disk;
use crate::{Error, LogName, Result, layout};

/// A data directory's state files: small, named, and each replaced as a whole. They can be written
/// on a full disk, and the scrub checks them. The cluster keeps Raft's log and snapshot in them.
///
/// Clones share it. It does not keep its store open.
#[derive(Clone)]
pub struct StateFiles {
    disk: Disk,
    dir: Arc<Path>,
    /// Its table lists the files, so that a lost one is noticed.
    checkpoints: Arc<Checkpoints>,
    /// Held while a file is written.
    turn: Arc<Mutex<()>>,
}

impl StateFiles {
    pub(super) fn new(disk: &Disk, dir: &Path, checkpoints: Arc<Checkpoints>) -> Self {
        Self { disk: disk.clone(), dir: dir.into(), checkpoints, turn: Arc::default() }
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
        let _turn = self.turn.lock();
        StateFile::write(&self.disk, &self.checked_path(name)?, version, state)?;
        self.checkpoints
            .change_table(|table| table.states.insert(format!("{}{name}", layout::OWN)));
        Ok(())
    }

    /// Reads the state called `name`, which must have this `version`.
    pub fn read(&self, name: &str, version: u32) -> Result<Option<Vec<u8>>> {
        let path = self.checked_path(name)?;
        self.read_file(&path)?.map(|state| state.contents_if(version, &path)).transpose()
    }

    /// Whether the state called `name` has a file, intact or not.
    pub fn exists(&self, name: &str) -> bool {
        self.disk.stat(&Self::path(&self.dir, name)).is_ok()
    }

    /// Reads a state file, and repairs it if one of its copies is damaged.
    pub(crate) fn read_file(&self, path: &Path) -> Result<Option<StateFile>> {
        let _turn = self.turn.lock();
        let state = StateFile::read(&self.disk, path)?;
        if let Some(StateFile { version, contents, flaw: Some(flaw) }) = &state {
            tracing::warn!("{flaw}; writing the file again from its intact copy");
            StateFile::write(&self.disk, path, *version, contents)?;
        }
        Ok(state)
    }

    /// Runs `write` while no state file is read or written otherwise.
    pub(super) fn in_turn<T>(&self, write: impl FnOnce() -> T) -> T {
        let _turn = self.turn.lock();
        write()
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
