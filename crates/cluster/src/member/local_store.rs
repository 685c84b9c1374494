//! What a member needs from the engine's store. No other part of `member` calls the store.

use std::path::Path;

use chiplog_log::internal::{Id, LogDirs};
use chiplog_log::{Error, LogName, Timestamp};

use crate::{NodeId, Voter};

/// This node's data directories: their identity, the logs in them, and the clock that ages them.
#[derive(Clone)]
pub(super) struct LocalStore(LogDirs);

impl LocalStore {
    pub fn new(dirs: LogDirs) -> Self {
        Self(dirs)
    }

    pub fn dir(&self) -> &Path {
        self.0.dir()
    }

    pub fn voter(&self) -> Result<Voter, Error> {
        Ok(Voter { node: NodeId(self.0.identity().node_id()), directory: self.0.voter_id()? })
    }

    pub fn cluster_id(&self) -> String {
        self.0.identity().cluster_id()
    }

    pub fn set_identity(&self, cluster: &str, directory: Id) -> Result<(), Error> {
        self.0.set_identity(cluster, directory)
    }

    pub fn log_names(&self) -> Vec<LogName> {
        self.0.log_names()
    }

    pub fn has_logs(&self) -> bool {
        !self.log_names().is_empty()
    }

    pub fn was_closed_cleanly(&self) -> bool {
        self.0.was_closed_cleanly()
    }

    /// Sets the time by which the age of records is judged. With `None`, nothing is deleted by age.
    pub fn set_majority_time(&self, time: Option<Timestamp>) {
        self.0.agree_on_time(time);
    }
}
