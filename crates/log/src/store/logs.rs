//! Opening, creating and removing a store's logs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::{Running, Shared, Store};
use crate::agenda::AT_ONCE;
use crate::error::if_found;
use crate::layout::Fate;
use crate::log::Core;
use crate::segment::Home;
use crate::space::LOG_COVER;
use crate::{Error, Id, Log, LogConfig, LogName, Result, identity, layout, parallel};

#[derive(Clone)]
pub(super) enum Slot {
    /// `clean` says that its files are as a clean stop left them.
    Unopened {
        clean: bool,
    },
    Open(Arc<Core>),
    /// Its files may lack what only the journal has, so it stays closed until the next start.
    Offline(Error),
}

impl Slot {
    pub fn core(&self) -> Option<Arc<Core>> {
        if let Self::Open(core) = self { Some(core.clone()) } else { None }
    }
}

impl Store {
    /// Opens a log with the default settings, creating it if need be. One that is already open
    /// keeps its settings.
    pub fn log(&self, topic: &str, partition: u32) -> Result<Log> {
        let name = LogName::new(topic, partition)?;
        self.find_or_open(&self.0.running.lock(), &name, None, LogConfig::default())
    }

    /// Opens a log with these settings, creating it if need be. The store does not remember them.
    pub fn log_with(&self, topic: &str, partition: u32, config: LogConfig) -> Result<Log> {
        self.open_log(&LogName::new(topic, partition)?, None, config)
    }

    /// The same, but with a `topic_id`, a directory that has another is refused.
    #[doc(hidden)]
    pub fn open_log(&self, name: &LogName, topic_id: Option<Id>, config: LogConfig) -> Result<Log> {
        self.open_configured(&self.0.running.lock(), name, topic_id, config)
    }

    /// Like [`open_log`](Self::open_log) for each of these, several at a time.
    #[doc(hidden)]
    pub fn open_logs(&self, logs: &[(LogName, Option<Id>, LogConfig)]) -> Vec<Result<Log>> {
        // Other callers get a turn in between.
        logs.chunks(256).flat_map(|logs| self.open_together(logs)).collect()
    }

    fn open_together(&self, logs: &[(LogName, Option<Id>, LogConfig)]) -> Vec<Result<Log>> {
        let running = self.0.running.lock();
        // Names that a disk may take for one directory go in turn.
        let mut turns = BTreeMap::<_, Vec<_>>::new();
        for (place, (name, ..)) in logs.iter().enumerate() {
            turns.entry(name.to_string().to_lowercase()).or_default().push(place);
        }
        let open = |&place: &usize| {
            let (name, topic_id, config) = &logs[place];
            (place, self.open_configured(&running, name, *topic_id, config.clone()))
        };
        let (turns, depth) = (Vec::from_iter(turns.into_values()), self.shared().env.disk.depth);
        let opened = parallel::map(&turns, depth, |turn| Vec::from_iter(turn.iter().map(open)));
        parking_lot::MutexGuard::unlock_fair(running);
        BTreeMap::from_iter(opened.into_iter().flatten()).into_values().collect()
    }

    /// The logs that are in the store, open or not.
    pub fn log_names(&self) -> Vec<LogName> {
        self.shared().logs.lock().keys().cloned().collect()
    }

    /// Hands `work` every log, while none is made or removed. Fails if one is not open.
    pub(crate) fn with_every_log<T>(&self, work: impl FnOnce(Vec<Arc<Core>>) -> T) -> Result<T> {
        let _running = self.0.running.lock();
        let open = |name: LogName| {
            self.shared().check_replayed(&name)?;
            self.shared().logs.lock().get(&name).and_then(Slot::core).ok_or(Error::Closed(name))
        };
        self.log_names().into_iter().map(open).collect::<Result<_>>().map(work)
    }

    /// The topic id that a log's directory has, if there is one.
    #[doc(hidden)]
    pub fn topic_id(&self, name: &LogName) -> Result<Option<Id>> {
        self.shared().read_topic_id(name).map(|(id, _)| id)
    }

    /// Closes a log and deletes it. It is gone for good when this returns; its space is freed in
    /// the background.
    pub fn remove(&self, name: &LogName) -> Result<()> {
        if let Some(path) = self.retire(name, Fate::Delete)? {
            self.shared().env.deletions.add(AT_ONCE, vec![path]);
        }
        Ok(())
    }

    /// Closes a log and renames its directory, which frees the name and deletes nothing. Returns
    /// the new path, if there was such a log.
    #[doc(hidden)]
    pub fn set_aside(&self, name: &LogName) -> Result<Option<PathBuf>> {
        let path = self.retire(name, Fate::Stray)?;
        // Someone may take the directory away, and the log must not be missed then.
        self.shared().env.checkpoints.save_table().map(|()| path)
    }

    fn open_configured(
        &self,
        running: &Option<Running>,
        name: &LogName,
        topic_id: Option<Id>,
        config: LogConfig,
    ) -> Result<Log> {
        config.check()?;
        let log = self.find_or_open(running, name, topic_id, config.clone())?;
        log.configure(config).map(|()| log)
    }

    /// The caller holds the lock of `running`, which keeps other callers out.
    fn find_or_open(
        &self,
        running: &Option<Running>,
        name: &LogName,
        wanted: Option<Id>,
        config: LogConfig,
    ) -> Result<Log> {
        let shared = self.shared();
        running.as_ref().ok_or_else(|| Error::Closed(name.clone()))?;
        shared.check_replayed(name)?;
        let slot = shared.logs.lock().get(name).cloned();
        let found = match &slot {
            Some(Slot::Open(core)) => Some(core.topic_id),
            _ => shared.mend_topic_id(name)?,
        };
        if let Some((found, wanted)) = found.zip(wanted).filter(|(found, wanted)| found != wanted) {
            return Err(Error::OtherTopic { path: shared.dir_of(name), found, wanted });
        }
        if let Some(core) = slot.as_ref().and_then(Slot::core) {
            return Ok(Log { core, store: self.clone() });
        }

        let id = match found {
            Some(id) if slot.is_some() => id,
            _ => shared.establish(name, slot.is_some(), wanted)?,
        };
        // If opening fails half way, the next start must look again.
        shared.logs.lock().insert(name.clone(), Slot::Unopened { clean: false });
        let clean = !matches!(slot, Some(Slot::Unopened { clean: false }));
        let core = Core::open(shared.home_of(name, config), id, clean)?;
        shared.logs.lock().insert(name.clone(), Slot::Open(core.clone()));
        Ok(Log { core, store: self.clone() })
    }

    fn retire(&self, name: &LogName, fate: Fate) -> Result<Option<PathBuf>> {
        let (shared, running) = (self.shared(), self.0.running.lock());
        running.as_ref().ok_or_else(|| Error::Closed(name.clone()))?;
        let Some(slot) = shared.logs.lock().get(name).cloned() else { return Ok(None) };
        shared.logs.lock().insert(name.clone(), Slot::Offline(Error::Closed(name.clone())));
        match slot.core() {
            // It is kept, so it must have what is only in the journal.
            Some(core) if fate == Fate::Stray => {
                _ = core.close().inspect_err(|error| shared.env.report(error))
            }
            core => _ = core.inspect(|core| core.abandon()),
        }

        let env = &shared.env;
        let path = env.dir.join(name.retired(fate));
        // An earlier try may have got this far.
        let renamed = if_found(env.disk.rename(&shared.dir_of(name), &path))?;
        env.disk.sync_dir(&env.dir)?;
        shared.logs.lock().remove(name);
        env.checkpoints.forget(name);
        env.space.uncover(LOG_COVER);
        Ok(renamed.map(|()| path))
    }
}

impl Shared {
    pub(crate) fn dir_of(&self, name: &LogName) -> PathBuf {
        self.env.dir.join(name.to_string())
    }

    /// Fails if the log's files may lack what only the journal has.
    pub(crate) fn check_replayed(&self, name: &LogName) -> Result<()> {
        match self.logs.lock().get(name) {
            Some(Slot::Offline(cause)) => {
                Err(Error::Failed { log: name.clone(), cause: cause.clone().into() })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn home_of(&self, name: &LogName, config: LogConfig) -> Home {
        let (env, dir, config) =
            (self.env.clone(), self.dir_of(name), ArcSwap::from_pointee(config));
        Home { env, name: name.clone(), dir, config }
    }

    fn read_topic_id(&self, name: &LogName) -> Result<identity::Judged<Id>> {
        let remembered = self.env.checkpoints.get(name).and_then(|log| log.topic_id);
        identity::read_topic_id(&self.env.disk, &self.dir_of(name), remembered)
    }

    /// The id of a log that is not open. If its file is damaged, it is written again.
    pub(crate) fn mend_topic_id(&self, name: &LogName) -> Result<Option<Id>> {
        let (id, flaw) = self.read_topic_id(name)?;
        if let Some((id, flaw)) = id.zip(flaw) {
            tracing::warn!("{flaw}; writing it again");
            identity::write_topic_id(&self.env.disk, &self.dir_of(name), id)?;
        }
        Ok(id)
    }

    /// Gives a log its directory and its topic id, or finishes doing so after a crash.
    fn establish(&self, name: &LogName, listed: bool, id: Option<Id>) -> Result<Id> {
        let (env, dir) = (&self.env, self.dir_of(name));
        if !listed {
            // A data directory that was removed must not be made again, with only this log in it.
            env.disk.stat(&env.dir)?;
            // Checkpoints go by name, so an earlier log's entries must be gone before this one exists.
            env.checkpoints.forget(name);
            env.checkpoints.save_removals()?;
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
        if self.logs.lock().insert(name.clone(), Slot::Unopened { clean: false }).is_none() {
            env.space.cover(LOG_COVER);
        }
        let id = id.unwrap_or_else(Id::random);
        identity::write_topic_id(&env.disk, &dir, id)?;
        Ok(id)
    }
}
