//! The logs of a store: which there are, and opening, creating and removing them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::checkpoint::{Recorded, SegmentList};
use crate::error::{PartitionError, if_found};
use crate::layout::Fate;
use crate::log::{OpenLog, Services};
use crate::space::LOG_COVER;
use crate::{Error, Id, LogConfig, LogName, Result, identity, layout};

pub(crate) struct LogSet {
    pub services: Services,
    /// Every log that has a directory.
    slots: Mutex<BTreeMap<LogName, LogSlot>>,
    turn: Mutex<()>,
}

/// The right to open, close and remove logs. Its holder may do so to several logs at a time.
pub(crate) type Turn<'a> = MutexGuard<'a, ()>;

#[derive(Clone)]
enum LogSlot {
    /// `clean` says that its files are as a clean stop left them.
    Unopened {
        clean: bool,
    },
    Open(Arc<OpenLog>),
    /// Its files may lack what only the journal has, so it stays closed until the next start.
    Offline(Error),
}

impl LogSlot {
    fn is_recovered(&self) -> bool {
        matches!(self, Self::Open(_) | Self::Unopened { clean: true })
    }

    fn open(&self) -> Option<Arc<OpenLog>> {
        if let Self::Open(log) = self { Some(log.clone()) } else { None }
    }
}

impl LogSet {
    /// The logs with these `names`, none of them open. Replay has failed for the `offline` ones.
    pub fn new(
        services: Services,
        names: Vec<LogName>,
        mut offline: BTreeMap<LogName, Error>,
        clean: bool,
    ) -> Self {
        let slot = |name: LogName| {
            let slot = offline.remove(&name).map_or(LogSlot::Unopened { clean }, LogSlot::Offline);
            (name, slot)
        };
        Self {
            services,
            slots: Mutex::new(names.into_iter().map(slot).collect()),
            turn: Mutex::new(()),
        }
    }

    pub fn turn(&self) -> Turn<'_> {
        self.turn.lock()
    }

    /// Whether a log has a directory and is recorded with this id, but has not been opened.
    pub fn is_unopened(&self, name: &LogName, topic_id: Id) -> bool {
        let is_unopened = matches!(self.slots.lock().get(name), Some(LogSlot::Unopened { .. }));
        is_unopened && self.recorded_topic_id(name) == Some(topic_id)
    }

    pub fn names(&self) -> Vec<LogName> {
        self.slots.lock().keys().cloned().collect()
    }

    pub fn contains(&self, name: &LogName) -> bool {
        self.slots.lock().contains_key(name)
    }

    /// The log with this name, if it is open.
    pub fn get(&self, name: &LogName) -> Option<Arc<OpenLog>> {
        self.slots.lock().get(name).and_then(LogSlot::open)
    }

    pub fn all_open(&self) -> Vec<Arc<OpenLog>> {
        self.slots.lock().values().filter_map(LogSlot::open).collect()
    }

    /// The open logs that have changed since the checkpoint before.
    pub fn active(&self) -> Vec<Arc<OpenLog>> {
        self.services.env.activity.active().iter().filter_map(|name| self.get(name)).collect()
    }

    /// Whether no log waits for recovery.
    pub fn are_all_recovered(&self) -> bool {
        self.slots.lock().values().all(LogSlot::is_recovered)
    }

    pub fn is_recovered(&self, name: &LogName) -> bool {
        self.slots.lock().get(name).is_some_and(LogSlot::is_recovered)
    }

    /// A log that is open already keeps its settings.
    pub fn find_or_open(
        &self,
        _: &Turn<'_>,
        name: &LogName,
        wanted: Option<Id>,
        config: LogConfig,
    ) -> Result<Arc<OpenLog>> {
        self.check_replayed(name)?;
        let slot = self.slots.lock().get(name).cloned();
        let found = match &slot {
            Some(LogSlot::Open(log)) => Some(log.state.topic_id),
            _ => self.repair_topic_id(name)?,
        };
        if let Some((found, wanted)) = found.zip(wanted).filter(|(found, wanted)| found != wanted) {
            return Err(
                PartitionError::OtherTopic { path: self.dir_of(name), found, wanted }.into()
            );
        }
        if let Some(LogSlot::Open(log)) = slot {
            return Ok(log);
        }
        let id = match found {
            Some(id) if slot.is_some() => id,
            _ => self.establish(name, slot.is_some(), wanted)?,
        };
        // If opening fails half way, the next start must look again.
        self.slots.lock().insert(name.clone(), LogSlot::Unopened { clean: false });
        let clean = !matches!(slot, Some(LogSlot::Unopened { clean: false }));
        let log = OpenLog::open(&self.services, name, config, id, clean).inspect_err(|error| {
            // A second try would succeed, whatever the disk has lost.
            if error.is_failed_sync() || matches!(error, Error::Failed { .. }) {
                self.slots.lock().insert(name.clone(), LogSlot::Offline(error.clone()));
            }
        })?;
        self.slots.lock().insert(name.clone(), LogSlot::Open(log.clone()));
        Ok(log)
    }

    /// Closes an open log, so that it can be opened again. `None` if something still holds it.
    pub fn close_unless_held(&self, _: &Turn<'_>, name: &LogName) -> Option<Result<()>> {
        let log = {
            let mut slots = self.slots.lock();
            let slot = slots.get_mut(name)?;
            let log = slot.open().filter(|log| Arc::strong_count(log) == 2)?;
            *slot = LogSlot::Unopened { clean: false };
            log
        };
        Some(self.finish_closing(name, &log))
    }

    /// The same although something holds it. Returns what is then recorded of it, durably.
    pub fn close(&self, _: &Turn<'_>, name: &LogName) -> Result<Recorded> {
        let (closed, checkpoints) = (|| Error::Closed(name.clone()), &self.services.checkpoints);
        self.finish_closing(name, &*self.get(name).ok_or_else(closed)?)?;
        checkpoints.save_table()?;
        checkpoints.get(name).ok_or_else(closed)
    }

    fn finish_closing(&self, name: &LogName, log: &OpenLog) -> Result<()> {
        let closed = log.flusher.close();
        let slot =
            closed.clone().map_or_else(LogSlot::Offline, |()| LogSlot::Unopened { clean: true });
        self.slots.lock().insert(name.clone(), slot);
        self.services.env.activity.deactivate(name);
        closed
    }

    /// Takes over the directory `staged`, which has a closed log of another store.
    pub fn receive(
        &self,
        _: &Turn<'_>,
        name: &LogName,
        staged: &Path,
        theirs: Recorded,
    ) -> Result<()> {
        let Services { env, checkpoints, .. } = &self.services;
        checkpoints.free_name(name)?;
        let generation = checkpoints.change_table(|table| {
            table.next_generation = table.next_generation.max(theirs.generation + 1);
            table.new_generation()
        });
        SegmentList::renumber(&env.disk, staged, &theirs, generation)?;
        env.disk.rename(staged, &self.dir_of(name))?;
        self.slots.lock().insert(name.clone(), LogSlot::Unopened { clean: true });
        env.space.cover(LOG_COVER);
        env.disk.sync_dir(&env.dir)?;
        checkpoints.receive(name, Recorded { generation, ..theirs });
        checkpoints.save()
    }

    /// Closes a log and renames its directory, and returns the new path.
    pub fn retire(&self, _: &Turn<'_>, name: &LogName, fate: Fate) -> Result<Option<PathBuf>> {
        let Services { env, checkpoints, .. } = &self.services;
        let Some(slot) = self.slots.lock().get(name).cloned() else { return Ok(None) };
        self.slots.lock().insert(name.clone(), LogSlot::Offline(Error::Closed(name.clone())));
        match slot.open() {
            // It is kept, so it must have what is only in the journal.
            Some(log) if fate == Fate::Stray => {
                _ = log.flusher.close().inspect_err(|error| env.report(error))
            }
            Some(log) => log.flusher.abandon(),
            None => {}
        }
        let path = env.dir.join(name.retired(fate));
        // An earlier try may have got this far.
        let renamed = if_found(env.disk.rename(&self.dir_of(name), &path))?;
        env.disk.sync_dir(&env.dir)?;
        self.slots.lock().remove(name);
        checkpoints.forget(name);
        env.activity.deactivate(name);
        env.space.uncover(LOG_COVER);
        Ok(renamed.map(|()| path))
    }

    fn dir_of(&self, name: &LogName) -> PathBuf {
        self.services.env.dir.join(name.to_string())
    }

    /// Fails if the log's files may lack what only the journal has.
    pub fn check_replayed(&self, name: &LogName) -> Result<()> {
        match self.slots.lock().get(name) {
            Some(LogSlot::Offline(cause)) => {
                Err(Error::Failed { log: name.clone(), cause: cause.clone().into() })
            }
            _ => Ok(()),
        }
    }

    pub fn recorded_topic_id(&self, name: &LogName) -> Option<Id> {
        self.services.checkpoints.get(name)?.topic_id
    }

    pub fn read_topic_id(&self, name: &LogName) -> Result<identity::Judged<Id>> {
        let recorded = self.recorded_topic_id(name);
        identity::read_topic_id(&self.services.env.disk, &self.dir_of(name), recorded)
    }

    /// The id of a log that is not open. If its file is damaged, it is written again.
    pub fn repair_topic_id(&self, name: &LogName) -> Result<Option<Id>> {
        let (id, flaw) = self.read_topic_id(name)?;
        if let Some((id, flaw)) = id.zip(flaw) {
            tracing::warn!("{flaw}; writing the file again");
            identity::write_topic_id(&self.services.env.disk, &self.dir_of(name), id)?;
        }
        Ok(id)
    }

    /// Gives a log its directory and its topic id, or finishes doing so after a crash.
    fn establish(&self, name: &LogName, listed: bool, id: Option<Id>) -> Result<Id> {
        let (env, dir) = (&self.services.env, self.dir_of(name));
        if !listed {
            // A data directory that was removed must not be made again, with only this log in it.
            env.disk.stat(&env.dir)?;
            // Checkpoints go by name, so an earlier log's entries must be gone before this one exists.
            self.services.checkpoints.free_name(name)?;
            env.disk.create_dir(&dir)?;
            env.disk.sync_dir(&env.dir)?;
        }
        let entries = env.disk.list(&dir)?;
        let used = entries.iter().any(|entry| layout::parse_file(&entry.name).is_some());
        if !listed && !entries.is_empty() {
            // On a disk that ignores case, this is the directory of a topic whose name differs in case.
            return Err(Error::malformed(&dir, "it belongs to another log"));
        }
        if used && id.is_some() {
            return Err(Error::malformed(
                &dir,
                format!("it has segments, but no {}", layout::TOPIC_ID),
            ));
        }
        if self.slots.lock().insert(name.clone(), LogSlot::Unopened { clean: false }).is_none() {
            env.space.cover(LOG_COVER);
        }
        let id = id.unwrap_or_else(Id::random);
        identity::write_topic_id(&env.disk, &dir, id)?;
        Ok(id)
    }
}
