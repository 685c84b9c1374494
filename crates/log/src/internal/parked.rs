//! The broker's handle on a log that it has not opened yet.

use std::sync::Arc;

use super::explore::{Health, health};
use super::store::BrokerStore;
use crate::log::Summary;
use crate::{Id, Log, LogConfig, LogName, Result};

/// A log that stays closed, and so takes little memory, until [`BrokerStore::open_log`] is called
/// for it. The store still recovers it, scrubs it, applies retention to it and backs it up.
#[derive(Clone)]
pub struct ParkedLog {
    store: BrokerStore,
    name: LogName,
}

impl BrokerStore {
    /// Parks a log, or changes the settings of a parked one. `None` if the log must be opened
    /// instead. That is so if it is new, open, compacted or replicated.
    pub fn park(&self, name: &LogName, topic_id: Id, config: &Arc<LogConfig>) -> Option<ParkedLog> {
        let is_parked = self.engine().parking.park(name, topic_id, config);
        is_parked.then(|| ParkedLog { store: self.clone(), name: name.clone() })
    }
}

impl ParkedLog {
    /// How the log is, or why it cannot be opened. `None` until the store has looked at it.
    pub fn health(&self) -> Option<Result<Health>> {
        let engine = self.store.engine();
        let open = engine.logs.get(&self.name).map(|log| Ok(health(&Log::new(log, &self.store))));
        open.or_else(|| Some(engine.parking.found(&self.name)?.map(Health::from)))
    }

    /// Has the store look at it now. That waits for the disk.
    pub fn look(&self) {
        self.store.inner().visit(&self.name);
    }
}

impl From<Summary> for Health {
    fn from(Summary { ends, bytes, segments, .. }: Summary) -> Self {
        Self::of(ends, bytes, segments)
    }
}
