//! The broker's handle on a data directory.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use super::partition::PartitionLog;
use crate::store::{DirectoryIdentity, OpenStore, StateFiles};
use crate::{Error, Id, Log, LogConfig, LogName, Result, Store, StoreOptions};

/// A store as one data directory of a broker. It can do all that a [`Store`] can, and its logs are
/// [`PartitionLog`]s.
#[derive(Clone, Debug)]
pub struct BrokerStore(Store);

impl From<Store> for BrokerStore {
    fn from(store: Store) -> Self {
        Self(store)
    }
}

impl Deref for BrokerStore {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.0
    }
}

impl PartitionLog {
    /// The broker's handle on the store that the log lives in.
    pub fn broker_store(&self) -> BrokerStore {
        self.store().clone().into()
    }
}

/// The directory.
impl BrokerStore {
    /// As [`Store::open`].
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Store::open(dir).map(Self)
    }

    /// As [`Store::open_with`].
    pub fn open_with(dir: impl AsRef<Path>, options: StoreOptions) -> Result<Self> {
        Store::open_with(dir, options).map(Self)
    }

    /// Which cluster and which node the directory belongs to.
    pub fn identity(&self) -> &DirectoryIdentity {
        &self.engine().identity
    }

    /// The directory's state files.
    pub fn states(&self) -> &StateFiles {
        &self.engine().states
    }

    /// Why no synced log takes writes, if none does: the journal is gone, or its sync has failed.
    pub fn failure(&self) -> Option<Error> {
        self.engine().journal.failure().cloned()
    }

    /// Fails with [`Error::Full`] if an append would now.
    pub fn check_room(&self) -> Result<()> {
        self.engine().env.space.look_for_room(0)
    }

    /// Whether the last ordinary write was refused for lack of room.
    pub fn is_full(&self) -> bool {
        self.engine().env.space.is_full()
    }

    pub(crate) fn inner(&self) -> &OpenStore {
        &self.0.0
    }
}

/// Its logs.
impl BrokerStore {
    /// As [`Store::log`].
    pub fn log(&self, topic: &str, partition: u32) -> Result<PartitionLog> {
        self.0.log(topic, partition).map(Into::into)
    }

    /// As [`Store::log_with`].
    pub fn log_with(&self, topic: &str, partition: u32, config: LogConfig) -> Result<PartitionLog> {
        self.0.log_with(topic, partition, config).map(Into::into)
    }

    /// Like [`log_with`](Self::log_with). With a `topic_id`, a directory that has another is refused.
    pub fn open_log(
        &self,
        name: &LogName,
        topic_id: Option<Id>,
        config: LogConfig,
    ) -> Result<PartitionLog> {
        self.inner().open_log(name, topic_id, config).map(|parts| Log::new(parts, self).into())
    }

    /// Like [`open_log`](Self::open_log) for each of these, several at a time.
    pub fn open_logs(
        &self,
        logs: &[(LogName, Option<Id>, LogConfig)],
    ) -> Vec<Result<PartitionLog>> {
        let opened = self.inner().open_logs(logs).into_iter();
        opened.map(|opened| opened.map(|parts| Log::new(parts, self).into())).collect()
    }

    /// Whether a log with this name has a directory.
    pub fn has_log(&self, name: &LogName) -> bool {
        self.engine().logs.contains(name)
    }

    /// The topic id that a log's directory has, if there is one.
    pub fn topic_id(&self, name: &LogName) -> Result<Option<Id>> {
        self.engine().logs.read_topic_id(name).map(|(id, _)| id)
    }

    /// The topic id that the store has recorded for a log, whatever its directory says.
    pub fn recorded_topic_id(&self, name: &LogName) -> Option<Id> {
        self.engine().logs.recorded_topic_id(name)
    }

    /// Closes a log and renames its directory, which frees the name and deletes nothing. Returns
    /// the new path, if there was such a log.
    pub fn set_aside(&self, name: &LogName) -> Result<Option<PathBuf>> {
        self.inner().set_aside(name)
    }
}
