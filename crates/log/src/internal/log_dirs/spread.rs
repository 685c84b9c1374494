//! How a node's logs are spread over several directories.

use std::sync::Arc;

use parking_lot::Mutex;

use super::copies::StateCopies;
use super::dir::LogDir;
use super::homes::{self, Home, Homes};
use crate::error::shown;
use crate::{Error, Id, LogName, Result};

/// The lock order is `saving`, `copies`, `homes`. Only `homes` is never held while a disk is waited for.
pub(super) struct Spread {
    dirs: Vec<Arc<LogDir>>,
    pub copies: Mutex<StateCopies>,
    pub homes: Mutex<Homes>,
    /// Whoever finds no unsaved home must still wait for the save that has taken it.
    saving: Mutex<()>,
}

impl Spread {
    /// Gives a home to each log that has none, and sets aside those that are not in theirs.
    pub fn open(dirs: &[Arc<LogDir>], copies: StateCopies) -> Result<Self> {
        let source = copies.source();
        let state = source.read(homes::NAME, homes::FORMAT)?;
        let is_any_offline = dirs.iter().any(|dir| dir.failure().is_some());
        if state.is_none() && is_any_offline {
            return Err(homes::missing(source.dir()));
        }
        let recorded = Homes::decode(state, source.dir())?;
        let mut homes = Homes::default();
        for (dir, store) in dirs.iter().filter_map(|dir| Some((dir, dir.store()?))) {
            for name in store.log_names() {
                let found =
                    Home { topic_id: store.recorded_topic_id(&name), dir: dir.id, moving_to: None };
                match recorded.get(&name).unwrap_or(found) {
                    home if home.moving_to == Some(dir.id) => store.remove(&name)?,
                    home if home.dir != dir.id => set_aside(dir, &name)?,
                    _ if homes.get(&name).is_some() => {
                        let reason = "another data directory has this partition too; move one of the two away";
                        return Err(Error::malformed(&dir.path().join(name.to_string()), reason));
                    }
                    home => homes.set(&name, Some(home)),
                }
            }
        }
        // An offline directory may have an old copy of a log that was lost with a dropped one.
        for (name, &home) in recorded.all().iter().filter(|_| is_any_offline) {
            if dirs.iter().all(|dir| dir.id != home.dir || dir.failure().is_some()) {
                homes.set(name, Some(home));
            }
        }
        let (dirs, copies, homes) = (dirs.into(), Mutex::new(copies), Mutex::new(homes));
        let spread = Self { dirs, copies, homes, saving: Mutex::new(()) };
        spread.homes.lock().take_unsaved();
        spread.write_all().map(|()| spread)
    }

    pub fn dir(&self, id: Id) -> Option<&Arc<LogDir>> {
        self.dirs.iter().find(|dir| dir.id == id)
    }

    /// `None` unless the log has a home that is online or may return.
    pub fn find(&self, name: &LogName) -> Option<(&Arc<LogDir>, Home)> {
        let home = self.homes.lock().get(name)?;
        Some((self.dir(home.dir)?, home))
    }

    /// Gives a home to each of these logs that has none, and saves all homes. That is the directory
    /// with the fewest logs, among those that have room and are not slow if there are any.
    pub fn place<'a>(&self, logs: impl Iterator<Item = (&'a LogName, Option<Id>)>) -> Result<()> {
        let rank = |dir: &Arc<LogDir>| Some((dir.store()?.is_full(), dir.lane.is_slow()));
        let ranked = std::cell::LazyCell::new(|| {
            Vec::from_iter(self.dirs.iter().filter_map(|dir| Some((rank(dir)?, dir))))
        });
        for (name, topic_id) in logs {
            if let Some((dir, home)) = self.find(name)
                && dir.store().is_none_or(|store| store.has_log(name))
            {
                // Kafka's directories record no topic ids.
                let topic_id = home.topic_id.or_else(|| dir.store()?.topic_id(name).ok()?);
                self.change(name, |home| home.topic_id = topic_id);
                continue;
            }
            let (ranked, homes) = (&*ranked, self.homes.lock());
            let best = ranked.iter().min_by_key(|(rank, dir)| (*rank, homes.count_in(dir.id)));
            drop(homes);
            let Some((_, dir)) = best else { continue };
            // A move that could not remove its source has left an old copy.
            set_aside(dir, name)?;
            self.homes.lock().set(name, Some(Home { topic_id, dir: dir.id, moving_to: None }));
        }
        self.save()
    }

    pub fn change(&self, name: &LogName, change: impl FnOnce(&mut Home)) {
        let mut homes = self.homes.lock();
        if let Some(mut home) = homes.get(name) {
            change(&mut home);
            homes.set(name, Some(home));
        }
    }

    pub fn save(&self) -> Result<()> {
        let (_saving, mut homes) = (self.saving.lock(), self.homes.lock());
        let names = homes.take_unsaved();
        let addition = homes.encode(&names);
        drop(homes);
        if names.is_empty() {
            return Ok(());
        }
        let added = self.copies.lock().add(homes::NAME, addition);
        let saved = added.and_then(|is_added| if is_added { Ok(()) } else { self.write_all() });
        saved.inspect_err(|_| self.homes.lock().return_unsaved(names))
    }

    fn write_all(&self) -> Result<()> {
        let homes = self.homes.lock();
        let state = homes.encode(homes.all().keys());
        drop(homes);
        self.copies.lock().write(homes::NAME, homes::FORMAT, state)
    }
}

fn set_aside(dir: &LogDir, name: &LogName) -> Result<()> {
    let Some(store) = dir.store().filter(|store| store.has_log(name)) else { return Ok(()) };
    if let Some(path) = store.set_aside(name)? {
        let (dir, path) = (shown(dir.path()), shown(&path));
        tracing::warn!(
            "the copy of {name} in {dir} is out of date; it is kept as {path}; delete that once all replicas of the partition are in sync"
        );
    }
    Ok(())
}
