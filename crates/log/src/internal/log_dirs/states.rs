//! The node's identity and its state files, however many directories it has.

use super::LogDirs;
use crate::store::{DirectoryIdentity, State, StateFiles};
use crate::{Id, Result};

impl LogDirs {
    /// Which cluster and which node they belong to.
    pub fn identity(&self) -> &DirectoryIdentity {
        self.first().identity()
    }

    /// What tells this incarnation of the node from another.
    pub fn voter_id(&self) -> Result<Id> {
        match &self.0.spread {
            Some(spread) => Ok(spread.copies.lock().roster().voter),
            None => self.identity().directory_id(),
        }
    }

    /// Gives the node to another cluster, or another [`voter_id`](Self::voter_id), durably.
    pub fn set_identity(&self, cluster_id: &str, voter: Id) -> Result<()> {
        let Some(spread) = &self.0.spread else { return self.identity().set(cluster_id, voter) };
        // A start gives each directory the roster's cluster id, which must therefore be a valid one.
        for (dir, store) in self.all().filter_map(|dir| Some((dir, dir.store()?))) {
            store.identity().set(cluster_id, dir.id)?;
        }
        let mut copies = spread.copies.lock();
        copies
            .change_roster(|roster| (roster.cluster_id, roster.voter) = (cluster_id.into(), voter))
    }

    fn states(&self) -> StateFiles {
        let source = self.0.spread.as_ref().map(|spread| spread.copies.lock().source().clone());
        source.unwrap_or_else(|| self.first().states().clone())
    }

    /// As [`StateFiles::exists`].
    pub fn has_state(&self, name: &str) -> bool {
        self.states().exists(name)
    }

    /// As [`StateFiles::read`].
    pub fn read_state(&self, name: &str, version: u32) -> Result<Option<State>> {
        self.states().read(name, version)
    }

    /// As [`StateFiles::write`], in every directory.
    pub fn write_state(&self, name: &str, version: u32, state: Vec<u8>) -> Result<()> {
        match &self.0.spread {
            Some(spread) => spread.copies.lock().write(name, version, state),
            None => self.states().write(name, version, &state),
        }
    }

    /// As [`StateFiles::add`], in every directory.
    pub fn add_to_state(&self, name: &str, addition: Vec<u8>) -> Result<bool> {
        match &self.0.spread {
            Some(spread) => spread.copies.lock().add(name, addition),
            None => self.states().add(name, &addition),
        }
    }

    /// Whether every directory that is online has every change to the state files.
    pub fn has_all_copies(&self) -> bool {
        self.0.spread.as_ref().is_none_or(|spread| spread.copies.lock().is_whole())
    }
}
