//! Logs that have files and settings, but stay closed until the store's owner opens them.
//!
//! Background steps *visit* such a log: they open it, do their work, and close it again. The first
//! visit follows soon after parking. It recovers the log, and learns when retention is due.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::logs::{LogSet, Turn};
use crate::agenda::AT_ONCE;
use crate::log::{OpenLog, Summary};
use crate::task::Task;
use crate::{Error, Id, LogConfig, LogName, Result, parallel};

/// How many logs one step visits.
pub(super) const VISITED_TOGETHER: usize = 32;

pub(crate) struct Parking {
    logs: Arc<LogSet>,
    lot: Mutex<Lot>,
}

#[derive(Default)]
struct Lot {
    parked: BTreeMap<LogName, Parked>,
    /// Those that the background is to visit.
    due: BTreeSet<LogName>,
    /// Those that a visit has left open.
    visited: BTreeSet<LogName>,
}

struct Parked {
    topic_id: Id,
    config: Arc<LogConfig>,
    /// What the last visit found.
    found: Option<Result<Summary, Box<Error>>>,
}

impl Parking {
    pub fn new(logs: Arc<LogSet>) -> Self {
        Self { logs, lot: Mutex::default() }
    }

    /// Parks a log, or changes the settings of a parked one. Returns false if the log must be opened
    /// instead: it is open, is not known by this id, or needs the attention that an open log gets.
    pub fn park(&self, name: &LogName, topic_id: Id, config: &Arc<LogConfig>) -> bool {
        let is_shared = config.internal.replicated || config.internal.local_retention.is_some();
        if config.cleanup.compact || is_shared || config.check().is_err() {
            return false;
        }
        let _turn = self.logs.turn();
        let mut lot = self.lot.lock();
        match lot.parked.get(name) {
            Some(known) if known.topic_id != topic_id => return false,
            Some(known) if known.config == *config => return true,
            Some(_) => {}
            None if self.logs.is_unopened(name, topic_id) => {}
            None => return false,
        }
        lot.parked.insert(name.clone(), Parked { topic_id, config: config.clone(), found: None });
        self.request_visits(&mut lot, [name.clone()]);
        drop(lot);
        self.logs.get(name).is_none_or(|visited| visited.configure((**config).clone()).is_ok())
    }

    /// For a log that the owner opens or removes.
    pub fn forget(&self, _: &Turn<'_>, name: &LogName) {
        self.lot.lock().parked.remove(name);
    }

    pub fn config(&self, name: &LogName) -> Option<Arc<LogConfig>> {
        self.lot.lock().parked.get(name).map(|parked| parked.config.clone())
    }

    /// What is known of a parked log without any I/O. `None` before its first visit has ended.
    pub fn found(&self, name: &LogName) -> Option<Result<Summary>> {
        let found = self.lot.lock().parked.get(name)?.found.clone()?;
        Some(found.map_err(|error| *error))
    }

    /// Has the background visit the logs in which retention may have work.
    pub fn request_retention(&self) {
        let (now, mut lot) = (self.logs.services.env.clock.date(), self.lot.lock());
        let is_due = |parked: &Parked| matches!(&parked.found, Some(Ok(log)) if log.retention_due.is_some_and(|due| due <= now));
        let due = lot.parked.iter().filter(|(_, parked)| is_due(parked));
        let due = Vec::from_iter(due.map(|(name, _)| name.clone()));
        self.request_visits(&mut lot, due);
    }

    fn request_visits(&self, lot: &mut Lot, names: impl IntoIterator<Item = LogName>) {
        let was_idle = lot.due.is_empty();
        lot.due.extend(names);
        if was_idle && !lot.due.is_empty() {
            self.logs.services.env.tasks.add(AT_ONCE, Task::Visit);
        }
    }

    /// The visiting step. `retain` gets the logs that are not visited for the first time. The step
    /// then rests for as long as it took, so that clients get their share of the disk.
    pub fn visit_some(&self, retain: impl FnOnce(Vec<Arc<OpenLog>>)) {
        let (env, mut lot) = (&self.logs.services.env, self.lot.lock());
        let names = Vec::from_iter((0..VISITED_TOGETHER).map_while(|_| lot.due.pop_first()));
        let (has_more, began) = (!lot.due.is_empty(), env.now());
        drop(lot);
        let mut logs = self.visit(&names);
        logs.retain(|log| self.found(&log.state.home.name).is_some());
        retain(logs);
        self.end_visits();
        if has_more {
            env.schedule(env.now().since(began), Task::Visit);
        }
    }

    /// Those of these logs that are open, or are parked and can be opened.
    pub fn visit(&self, names: &[LogName]) -> Vec<Arc<OpenLog>> {
        let (env, turn) = (&self.logs.services.env, self.logs.turn());
        let open = |name: &LogName| self.logs.get(name).or_else(|| self.open(&turn, name));
        let logs = parallel::map(names, env.disk.depth, open);
        Turn::unlock_fair(turn);
        logs.into_iter().flatten().collect()
    }

    /// Recovers the logs that no visit has come to yet, so that the store can close cleanly.
    pub fn recover_all(&self) {
        let mut names = self.names();
        names.retain(|name| !self.logs.is_recovered(name));
        for names in names.chunks(VISITED_TOGETHER) {
            self.visit(names);
            self.end_visits();
        }
    }

    /// Opens every parked log. They stay open for as long as the result is kept.
    pub fn visit_all(&self) -> Vec<Arc<OpenLog>> {
        self.names().chunks(VISITED_TOGETHER).flat_map(|names| self.visit(names)).collect()
    }

    pub fn names(&self) -> Vec<LogName> {
        self.lot.lock().parked.keys().cloned().collect()
    }

    fn open(&self, turn: &Turn<'_>, name: &LogName) -> Option<Arc<OpenLog>> {
        let settings = |parked: &Parked| (parked.topic_id, (*parked.config).clone());
        let (topic_id, config) = self.lot.lock().parked.get(name).map(settings)?;
        let opened = self.logs.find_or_open(turn, name, Some(topic_id), config);
        match &opened {
            Ok(_) => _ = self.lot.lock().visited.insert(name.clone()),
            Err(error) => self.record(name, Err(error.clone())),
        }
        opened.ok()
    }

    /// Closes the visited logs that nothing holds any more. One that needs attention stays open.
    pub fn end_visits(&self) {
        let visited = Vec::from_iter(std::mem::take(&mut self.lot.lock().visited));
        for names in visited.chunks(VISITED_TOGETHER) {
            let turn = self.logs.turn();
            parallel::map(names, self.logs.services.env.disk.depth, |name| {
                self.end_visit(&turn, name)
            });
            Turn::unlock_fair(turn);
        }
    }

    fn end_visit(&self, turn: &Turn<'_>, name: &LogName) {
        let is_parked = self.lot.lock().parked.contains_key(name);
        let Some(log) = self.logs.get(name).filter(|_| is_parked) else { return };
        let summary = log.summary_if_quiet();
        drop(log);
        match summary.zip(summary.and_then(|_| self.logs.close_unless_held(turn, name))) {
            Some((summary, closed)) => self.record(name, closed.map(|()| summary)),
            None => _ = self.lot.lock().visited.insert(name.clone()),
        }
    }

    fn record(&self, name: &LogName, found: Result<Summary>) {
        if let Err(error) = &found {
            self.logs.services.env.report(error);
        }
        if let Some(parked) = self.lot.lock().parked.get_mut(name) {
            parked.found = Some(found.map_err(Box::new));
        }
    }
}
