//! State that Kafka has no file for, which the store keeps for its owner in `chiplog.*` files.

use std::path::{Path, PathBuf};

use super::Shared;
use crate::envelope::State;
use crate::{Error, LogName, Result, Store, layout};

#[doc(hidden)]
impl Store {
    /// The file in `dir` that holds the state called `name`.
    pub fn state_path(dir: &Path, name: &str) -> PathBuf {
        dir.join(format!("{}{name}", layout::OWN))
    }

    /// Replaces the state called `name`, atomically and durably. `version` is the caller's format.
    pub fn write_state(&self, name: &str, version: u32, state: &[u8]) -> Result<()> {
        let _turn = self.shared().states.lock();
        let env = &self.shared().env;
        State::write(&env.disk, &self.checked_state_path(name)?, version, state)?;
        env.checkpoints.change_table(|table| table.states.insert(format!("{}{name}", layout::OWN)));
        Ok(())
    }

    /// Reads the state called `name`, which must have this `version`.
    pub fn read_state(&self, name: &str, version: u32) -> Result<Option<Vec<u8>>> {
        let path = self.checked_state_path(name)?;
        self.shared().read_state(&path)?.map(|state| state.contents_if(version, &path)).transpose()
    }

    /// Whether the state called `name` has a file, sound or not.
    pub fn has_state(&self, name: &str) -> bool {
        self.shared().env.disk.stat(&Self::state_path(self.dir(), name)).is_ok()
    }

    /// The rule for topic names also keeps these names inside the directory.
    fn checked_state_path(&self, name: &str) -> Result<PathBuf> {
        LogName::new(name, 0)?;
        if !layout::holds_state(&format!("{}{name}", layout::OWN)) {
            return Err(Error::Name { name: name.into(), reason: "the store uses it itself" });
        }
        Ok(Self::state_path(self.dir(), name))
    }
}

impl Shared {
    /// Reads a state file, and mends it if one of its copies is damaged.
    pub(crate) fn read_state(&self, path: &Path) -> Result<Option<State>> {
        let _turn = self.states.lock();
        let state = State::read(&self.env.disk, path)?;
        if let Some(State { version, contents, flaw: Some(flaw) }) = &state {
            tracing::warn!("{flaw}; writing it again from the other");
            State::write(&self.env.disk, path, *version, contents)?;
        }
        Ok(state)
    }
}
