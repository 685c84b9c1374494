//! Moving logs between a node's directories, one at a time.
//!
//! A log is copied while it is in use. Its owner then stops using it for a moment, and the rest is
//! copied. The move takes effect when the new home is saved.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::copy::{LogCopy, Progress};
use super::spread::Spread;
use super::{LogDir, LogDirs};
use crate::error::shown;
use crate::internal::BrokerStore;
use crate::log::OpenLog;
use crate::{DeletionWait, Error, Id, Log, LogName, Offset, Result};

#[derive(Default)]
pub(super) struct Mover {
    copy: Mutex<Option<LogCopy>>,
    /// That of the copy, for those who must not wait for a disk.
    progress: Mutex<Option<(LogName, Progress)>>,
}

/// Why a move was not begun.
#[derive(Debug)]
pub enum MoveRefusal {
    /// The node has no such directory.
    NoSuchDir,
    /// The log is not open.
    NoSuchLog,
    /// One of the two directories is offline, or the target cannot take the log.
    Storage(Error),
}

/// What a step of copying came to.
#[derive(Clone, Copy, Debug)]
pub struct MoveStep {
    /// What it has copied.
    pub bytes: u64,
    /// The topic id and the partition of the log, if [`LogDirs::finish_move`] would now be quick.
    pub ready: Option<(Id, u32)>,
}

/// A move that was begun.
pub struct FutureLog<'a> {
    /// The log.
    pub name: LogName,
    /// Where it goes.
    pub dir: &'a LogDir,
    /// The bytes of segments that are there.
    pub bytes: u64,
    /// All records before this are there.
    pub end: Offset,
}

impl LogDirs {
    /// Has an open log moved to the directory `to`, also after a restart. Naming the directory that
    /// it is in cancels a move.
    pub fn begin_move(&self, name: &LogName, to: &Path) -> Result<(), MoveRefusal> {
        let to = self.all().find(|dir| dir.path() == to).ok_or(MoveRefusal::NoSuchDir)?;
        let target = to.working_store(name).map_err(MoveRefusal::Storage)?;
        let from = self.dir_of(name).ok_or(MoveRefusal::NoSuchLog)?;
        let source = from.working_store(name).map_err(MoveRefusal::Storage)?;
        let log = source.engine().logs.get(name).ok_or(MoveRefusal::NoSuchLog)?;
        let Some(spread) = &self.0.spread else { return Ok(()) };
        let moving_to = Some(to.id).filter(|&id| id != from.id);
        if spread.find(name).is_some_and(|(_, home)| home.moving_to == moving_to) {
            return Ok(());
        } else if moving_to.is_some() {
            log.state.check_writable().map_err(MoveRefusal::Storage)?;
            let waits = source.deletion_waits().into_iter();
            let mut unknown = waits.filter(|wait| *wait != DeletionWait::JustStarted);
            if !target.engine().env.space.can_afford(Log::new(log, source).size()) {
                return Err(MoveRefusal::Storage(Error::Full(to.path().into())));
            } else if let Some(wait) = unknown.next().filter(|_| target.deletion_waits().is_empty())
            {
                // The target would delete what the source keeps.
                return Err(MoveRefusal::Storage(Error::malformed(from.path(), wait)));
            }
        }
        spread.change(name, |home| home.moving_to = moving_to.filter(|&id| id != home.dir));
        spread.save().map_err(MoveRefusal::Storage)
    }

    /// If a disk is full, or has been slow for longer than `patience`, begins to move its largest
    /// open log that leaves a quick disk with ample room.
    pub fn relieve_disk(&self, patience: Duration) {
        for dir in self.all() {
            match dir.store() {
                Some(store) if store.is_full() => self.relieve(store, "full"),
                Some(store) if dir.lane.slow_for() > patience => self.relieve(store, "slow"),
                _ => {}
            }
        }
    }

    fn relieve(&self, source: &BrokerStore, trouble: &str) {
        let surplus =
            |store: &BrokerStore| (store.engine().env.space.surplus(), store.dir().into());
        let (room, to): (u64, PathBuf) = self.quick_stores().map(surplus).max().unwrap_or_default();
        let sized = |log: Arc<OpenLog>| (log.state.home.name.clone(), Log::new(log, source).size());
        let mut logs = Vec::from_iter(source.engine().logs.all_open().into_iter().map(sized));
        logs.retain(|&(_, size)| size < room);
        logs.sort_by_key(|&(_, size)| Reverse(size));
        if let Some((name, _)) = logs.iter().find(|(name, _)| self.begin_move(name, &to).is_ok()) {
            tracing::warn!(
                "{} is {trouble}, so {name} moves to {}",
                shown(source.dir()),
                shown(&to)
            );
        }
    }

    /// The moves that have not finished.
    pub fn future_logs(&self) -> Vec<FutureLog<'_>> {
        let Some(spread) = &self.0.spread else { return Vec::new() };
        let (active, homes) = (self.0.mover.progress.lock().clone(), spread.homes.lock());
        let future = |(name, to): (&LogName, Id)| {
            let own = active.as_ref().filter(|(copied, _)| copied == name);
            let Progress { bytes, end, .. } =
                own.map(|&(_, progress)| progress).unwrap_or_default();
            Some(FutureLog { name: name.clone(), dir: spread.dir(to)?, bytes, end })
        };
        homes.moving().filter_map(future).collect()
    }

    /// Copies a little of a log that is to be moved. `None` if there is none.
    pub fn copy_for_move(&self) -> Option<MoveStep> {
        let (spread, mover) = (self.0.spread.as_ref()?, &self.0.mover);
        let mut active = mover.copy.lock();
        active.take_if(|copy| !is_wanted(spread, copy));
        if active.is_none() {
            *active = begin_next(spread);
        }
        let stepped = active.as_mut().map(|copy| (copy.step(), copy.name().clone(), copy.progress));
        *mover.progress.lock() = None;
        match stepped? {
            (Ok(bytes), name, progress) => {
                let id = spread.find(&name).and_then(|(_, home)| home.topic_id);
                let is_ready = progress.is_nearly_done && do_disks_answer(spread, &name);
                let ready = id.filter(|_| is_ready).map(|id| (id, name.partition()));
                *mover.progress.lock() = Some((name, progress));
                Some(MoveStep { bytes, ready })
            }
            (Err(error), name, _) => {
                *active = None;
                give_up(spread, &name, &error);
                Some(MoveStep { bytes: 0, ready: None })
            }
        }
    }

    /// Whether [`finish_move`](Self::finish_move) would be quick.
    pub fn is_ready_to_move(&self, name: &LogName) -> bool {
        let progress = self.0.mover.progress.lock();
        progress
            .as_ref()
            .is_some_and(|(copied, progress)| copied == name && progress.is_nearly_done)
    }

    /// If the log is ready to move, closes it and moves it. The caller no longer uses the log, and
    /// opens it again afterwards. A move that fails leaves the log where it was.
    pub fn finish_move(&self, name: &LogName) {
        let Some(spread) = self.0.spread.as_ref().filter(|_| self.is_ready_to_move(name)) else {
            return;
        };
        if !do_disks_answer(spread, name) {
            return;
        }
        let mut active = self.0.mover.copy.lock();
        let copy =
            active.take_if(|copy| copy.name() == name).filter(|copy| is_wanted(spread, copy));
        self.0.mover.progress.lock().take_if(|(copied, _)| copied == name);
        let Some((copy, (from, home))) = copy.zip(spread.find(name)) else { return };
        let to = home
            .moving_to
            .and_then(|id| spread.dir(id))
            .filter(|to| to.path() == copy.target.dir());
        let Some((source, to)) = from.store().zip(to) else { return };
        if let Err(error) = copy.finish(source) {
            return give_up(spread, name, &error);
        }
        // Until the home is saved the log is not opened, so both copies stay the same.
        spread.change(name, |home| (home.dir, home.moving_to) = (to.id, None));
        match spread.save().and_then(|()| source.remove(name)) {
            Ok(()) => tracing::info!("{name} has moved to {}", shown(to.path())),
            Err(error) => tracing::error!("{error}"),
        }
    }
}

impl Mover {
    pub fn close(&self) {
        *self.copy.lock() = None;
    }
}

fn do_disks_answer(spread: &Spread, name: &LogName) -> bool {
    let Some((from, home)) = spread.find(name) else { return false };
    !from.is_held_up()
        && !home.moving_to.and_then(|to| spread.dir(to)).is_some_and(|to| to.is_held_up())
}

fn is_wanted(spread: &Spread, copy: &LogCopy) -> bool {
    let to = spread.find(copy.name()).and_then(|(_, home)| spread.dir(home.moving_to?)?.store());
    !copy.is_void() && to.is_some_and(|to| to.dir() == copy.target.dir())
}

fn begin_next(spread: &Spread) -> Option<LogCopy> {
    let moving = Vec::from_iter(spread.homes.lock().moving().map(|(name, to)| (name.clone(), to)));
    moving.into_iter().find_map(|(name, to)| {
        let (from, _) = spread.find(&name)?;
        let begin = || {
            let dropped = || Error::malformed(from.path(), "the target of the move was dropped");
            let target = spread.dir(to).ok_or_else(dropped)?.working_store(&name)?;
            let log = from.working_store(&name)?.engine().logs.get(&name);
            let begin = |log: Arc<OpenLog>| {
                log.state.check_writable()?;
                LogCopy::begin(log, target.clone())
            };
            log.map(begin).transpose()
        };
        begin().inspect_err(|error| give_up(spread, &name, error)).ok()?
    })
}

fn give_up(spread: &Spread, name: &LogName, error: &Error) {
    tracing::error!("{name} stays in its directory, because it cannot be moved: {error}");
    spread.change(name, |home| home.moving_to = None);
}
