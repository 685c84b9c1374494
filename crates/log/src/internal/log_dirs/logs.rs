//! What a [`BrokerStore`] does with a log, in whichever directory has it.

use std::path::PathBuf;
use std::sync::Arc;

use super::{LogDir, LogDirs};
use crate::internal::{BrokerStore, ParkedLog, PartitionLog};
use crate::{Error, Id, LogConfig, LogName, Result};

impl LogDirs {
    /// The directory that has this log or is about to make it, whether it is online or not.
    pub fn dir_of(&self, name: &LogName) -> Option<&LogDir> {
        match &self.0.spread {
            Some(spread) => spread.find(name).map(|(dir, _)| dir.as_ref()),
            None => self.all().next(),
        }
    }

    fn store_of(&self, name: &LogName) -> Option<&BrokerStore> {
        self.dir_of(name)?.store()
    }

    fn answering_store_of(&self, name: &LogName) -> Option<&BrokerStore> {
        self.dir_of(name)?.await_disk().store()
    }

    /// Whether there is such a log. It may be in a directory that is offline.
    pub fn has_log(&self, name: &LogName) -> bool {
        self.dir_of(name).is_some_and(|dir| dir.store().is_none_or(|store| store.has_log(name)))
    }

    /// All of those.
    pub fn log_names(&self) -> Vec<LogName> {
        let Some(spread) = &self.0.spread else { return self.first().log_names() };
        let mut names = Vec::from_iter(spread.homes.lock().all().keys().cloned());
        names.retain(|name| self.has_log(name));
        names
    }

    /// As [`BrokerStore::open_log`].
    pub fn open_log(
        &self,
        name: &LogName,
        topic_id: Option<Id>,
        config: LogConfig,
    ) -> Result<PartitionLog> {
        self.0.spread.iter().try_for_each(|spread| spread.place([(name, topic_id)].into_iter()))?;
        self.working_store_of(name)?.open_log(name, topic_id, config)
    }

    /// As [`BrokerStore::open_logs`].
    pub fn open_logs(
        &self,
        logs: &[(LogName, Option<Id>, LogConfig)],
    ) -> Vec<Result<PartitionLog>> {
        let Some(spread) = &self.0.spread else { return self.first().open_logs(logs) };
        let placed = spread.place(logs.iter().map(|(name, id, _)| (name, *id)));
        let home = |(name, ..): &(LogName, _, _)| {
            placed.clone().and_then(|()| self.working_store_of(name))
        };
        let homes = Vec::from_iter(logs.iter().map(home));
        let mut opened = Vec::from_iter(logs.iter().zip(&homes).map(|((name, ..), home)| {
            Err(home.as_ref().err().cloned().unwrap_or_else(|| Error::Closed(name.clone())))
        }));
        for store in self.all().filter_map(|dir| dir.opened.as_ref()) {
            let is_here =
                |&place: &usize| homes[place].as_ref().is_ok_and(|home| std::ptr::eq(*home, store));
            let places = Vec::from_iter((0..logs.len()).filter(is_here));
            let wanted = Vec::from_iter(places.iter().map(|&place| logs[place].clone()));
            places.into_iter().zip(store.open_logs(&wanted)).for_each(|(at, log)| opened[at] = log);
        }
        opened
    }

    fn working_store_of(&self, name: &LogName) -> Result<&BrokerStore> {
        self.dir_of(name)
            .ok_or_else(|| Error::Closed(name.clone()))?
            .await_disk()
            .working_store(name)
    }

    /// As [`BrokerStore::park`]. A log that is to be moved must be open.
    pub fn park(&self, name: &LogName, topic_id: Id, config: &Arc<LogConfig>) -> Option<ParkedLog> {
        let home = self.0.spread.as_ref().and_then(|spread| spread.find(name));
        let stays = home.is_none_or(|(_, home)| home.moving_to.is_none());
        self.store_of(name).filter(|_| stays)?.park(name, topic_id, config)
    }

    /// As [`BrokerStore::topic_id`].
    pub fn topic_id(&self, name: &LogName) -> Result<Option<Id>> {
        self.answering_store_of(name)
            .map_or_else(|| Ok(self.recorded_topic_id(name)), |store| store.topic_id(name))
    }

    /// As [`BrokerStore::recorded_topic_id`].
    pub fn recorded_topic_id(&self, name: &LogName) -> Option<Id> {
        match self.store_of(name) {
            Some(store) => store.recorded_topic_id(name),
            None => self.0.spread.as_ref()?.find(name)?.1.topic_id,
        }
    }

    /// As [`Store::remove`](crate::Store::remove). A directory that is offline keeps its files.
    pub fn remove(&self, name: &LogName) -> Result<()> {
        self.answering_store_of(name).map(|store| store.remove(name)).transpose()?;
        self.forget(name);
        Ok(())
    }

    /// As [`BrokerStore::set_aside`]. A directory that is offline keeps its files.
    pub fn set_aside(&self, name: &LogName) -> Result<Option<PathBuf>> {
        let path = self.answering_store_of(name).map(|store| store.set_aside(name)).transpose()?;
        self.forget(name);
        Ok(path.flatten())
    }

    /// A home that outlives its log does no harm, so this is saved later.
    fn forget(&self, name: &LogName) {
        self.0.spread.iter().for_each(|spread| spread.homes.lock().set(name, None));
    }
}
