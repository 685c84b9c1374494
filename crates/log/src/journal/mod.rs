//! The journal, which makes the small appends of any number of logs durable with one sync.
//!
//! It has two files and writes one at a time, from its start: that is a lap. When a lap is full,
//! the next begins in the other file, and a background step syncs the segments that the full one
//! has batches of. That releases its file. If both are full, commits sync segments themselves.

mod contents;
mod format;
mod group;
mod lap;
mod overlay;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::contents::Contents;
pub(crate) use self::format::{EntryBody, JournalEntry, Owner};
pub(crate) use self::group::CommitGroup;
use self::lap::{Lap, heads_lost};
use self::writer::{LapWriter, Unwritten};
use crate::agenda::{AT_ONCE, Agenda};
use crate::env::Env;
use crate::fs::{Disk, File};
use crate::space::Space;
use crate::{Error, LogName, Position, Result, Timestamp, layout};

/// Ends that no commit has synced by then are synced by themselves.
const SYNC_DELAY: Duration = Duration::from_millis(100);

/// The logs that something has batches of, by their generations.
pub(crate) type Holders<L> = BTreeMap<u64, (LogName, Weak<L>)>;

pub(crate) enum ReleaseWork<L> {
    /// Write back a step of what a log has in the journal, so that the release finds little left.
    WriteBack(Weak<L>),
    ReleasePreviousLap,
}

/// Of a log it knows the [`Owner`] in its entries, and a handle `L` that it only hands back.
pub(crate) struct Journal<L> {
    /// Logs that wait for a commit. Nothing slower shares this agenda, because writers wait for it.
    /// An item without a log is the journal's own timer.
    pub commits: Agenda<Weak<L>>,
    /// What it takes to free the files. Commits slow down if that waits long.
    pub releases: Agenda<ReleaseWork<L>>,
    dir: PathBuf,
    /// The size at which a lap is full.
    limit: u64,
    /// Held while writing and syncing.
    state: Mutex<JournalState<L>>,
    /// Entries whose logs wait for that lock. Whoever writes next writes them all, so a commit
    /// never waits for one write after another.
    waiting_ends: Mutex<Vec<u8>>,
    /// Set once a sync has failed, or a file is gone. The journal takes nothing from then on.
    failure: OnceLock<Error>,
    /// The second of the latest commit.
    second: AtomicI64,
}

struct JournalState<L> {
    writer: LapWriter,
    holders: Holders<L>,
    /// Those of the lap before, until it is released.
    previous: Option<Holders<L>>,
    /// Entries that go with the next record. Most are the ends that the last commit reached: if that
    /// commit's record is damaged, recovery still knows what it held.
    echo: Vec<u8>,
    /// When the echo and what is unsynced are due, if there is any.
    sync_at: Option<Timestamp>,
    /// When the commit step will next run for that.
    wake_at: Option<Timestamp>,
}

impl<L> Journal<L> {
    /// Begins with `lap`. What the files hold must have been replayed, or be void.
    pub fn open(disk: &Disk, dir: &Path, lap: u64, bytes: u64, space: &Space) -> Result<Self> {
        let state = JournalState {
            writer: LapWriter::open(disk, dir, lap, space)?,
            holders: Holders::new(),
            previous: None,
            echo: Vec::new(),
            sync_at: None,
            wake_at: None,
        };
        // Positions in it have 32 bits.
        let limit = bytes.min(space.share).min(1 << 31) / 2;
        let (state, failure) = (Mutex::new(state), OnceLock::new());
        let (commits, releases, waiting_ends, second) = Default::default();
        Ok(Self { commits, releases, dir: dir.into(), limit, state, waiting_ends, failure, second })
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    pub fn is_first_commit_in(&self, second: i64) -> bool {
        self.second.swap(second, Relaxed) != second
    }

    /// Fails for good, and says why, if a start would no longer find one of its files.
    pub fn find_loss(&self, disk: &Disk) -> Option<Error> {
        let state = self.state.lock();
        let is_gone = |file: &&File| matches!(disk.find(&file.path, Some(file)), Ok(None));
        let gone = state.writer.files().find(is_gone)?;
        Some(self.failure.get_or_init(|| Error::malformed(&gone.path, "it is missing")).clone())
    }

    /// Begins a commit, unless the journal cannot take one now.
    pub fn begin_commit(&self) -> Option<CommitGroup<'_, L>> {
        let mut state = self.state.lock();
        self.begin_record(&mut state, self.limit).then(|| CommitGroup::new(self, state))
    }

    /// Writes down an end that is durable without the journal, so that recovery can rely on it.
    /// If that does not work, recovery only knows less.
    pub fn record_end(&self, env: &Env, entry: &JournalEntry<'_>) {
        entry.encode(&mut self.waiting_ends.lock());
        let mut state = self.state.lock();
        if self.take_waiting_ends(&mut state) {
            self.write_echo(env, &mut state);
        }
        self.sync_later(env, &mut state);
    }

    /// The same, with the next record, or soon.
    pub fn record_end_later(&self, env: &Env, entry: &JournalEntry<'_>) {
        let mut state = self.state.lock();
        entry.encode(&mut state.echo);
        self.sync_later(env, &mut state);
    }

    /// Writes and syncs what has waited for a commit long enough.
    pub fn sync_if_due(&self, env: &Env) -> Result<()> {
        let (mut state, now) = (self.state.lock(), env.now());
        if state.wake_at.take_if(|at| *at <= now).is_none() {
            return Ok(());
        }
        if state.sync_at.take_if(|at| *at <= now).is_none() {
            self.set_timer(&mut state);
            return Ok(());
        }
        self.write_echo(env, &mut state);
        state.writer.buffer.shrink();
        if state.writer.has_unsynced() && self.failure().is_none() {
            self.sync(&mut state)
        } else {
            Ok(())
        }
    }

    /// Adds them to the echo, which the caller must write at once. Returns whether there were any.
    fn take_waiting_ends(&self, state: &mut JournalState<L>) -> bool {
        let before = state.echo.len();
        state.echo.append(&mut self.waiting_ends.lock());
        state.echo.len() > before
    }

    /// Ends are small, and so may go on where a lap is full for batches. Those that cannot be
    /// written are dropped, or they would pile up.
    fn write_echo(&self, env: &Env, state: &mut JournalState<L>) {
        if !state.echo.is_empty() && self.begin_record(state, self.limit + self.limit / 4) {
            self.write(env, state);
        }
        state.echo = Vec::new();
    }

    /// Returns false if the lap has reached `limit` and the next cannot begin.
    fn begin_record(&self, state: &mut JournalState<L>, limit: u64) -> bool {
        if state.writer.end.0 >= self.limit {
            self.begin_lap(state);
        }
        state.writer.begin_record();
        self.failure().is_none() && state.writer.end.0 < limit
    }

    /// Writes the record that has been begun, with the echo. Returns whether that worked.
    fn write(&self, env: &Env, state: &mut JournalState<L>) -> bool {
        self.take_waiting_ends(state);
        state.writer.buffer.extend_from_slice(&state.echo);
        let written = state.writer.write_record(&env.space, self.limit);
        match written {
            Ok(()) => state.echo.clear(),
            // The lap is as full as it can get. The next may fit in what the other file has.
            Err(Unwritten::NoRoom) => self.begin_lap(state),
            Err(Unwritten::Failed) => {}
        }
        written.is_ok()
    }

    fn sync(&self, state: &mut JournalState<L>) -> Result<()> {
        state.writer.sync().map_err(|error| self.failure.get_or_init(|| error).clone())?;
        state.sync_at = None;
        Ok(())
    }

    /// Ends the lap early, so that what it holds need not be replayed.
    pub fn end_lap(&self) {
        self.begin_lap(&mut self.state.lock());
    }

    /// The number of the lap that waits to be released, and the logs that it has batches of.
    pub fn previous(&self) -> Option<(u64, Holders<L>)> {
        let state = self.state.lock();
        state.previous.clone().map(|holders| (state.writer.head.lap - 1, holders))
    }

    /// Copies what `lap` has of the logs with these generations to a side file.
    pub fn set_aside(&self, disk: &Disk, lap: u64, generations: &BTreeSet<u64>) -> Result<()> {
        let path = self.path_of(lap);
        let found = Lap::open(disk, &path)?.filter(|found| found.head.lap == lap);
        found.ok_or_else(|| Error::malformed(&path, "its head is lost"))?.set_aside(
            disk,
            &self.dir,
            generations,
        )
    }

    /// Lets the next lap write over the previous one, which the saved table must call void.
    pub fn release(&self) {
        self.state.lock().previous = None;
    }

    /// Reads the lap that is being written, and returns the first fault in it.
    pub fn check(&self, disk: &Disk) -> Result<Option<Error>> {
        let (head, end) = {
            let state = self.state.lock();
            (state.writer.head, state.writer.end)
        };
        let path = self.path_of(head.lap);
        let fault = match Lap::open(disk, &path)?.filter(|lap| lap.head == head) {
            _ if end == Position(0) => None,
            None => Some(Error::malformed(&path, "its head is lost")),
            Some(lap) => {
                let walked = lap.walk(|_| Ok(()))?;
                let short = (walked.end < end).then(|| lap.damage(walked.end));
                walked.damage.into_iter().next().or(short)
            }
        };
        Ok(fault.filter(|_| self.state.lock().writer.head == head))
    }

    /// The faults in its side files.
    pub fn check_side_files(&self, disk: &Disk) -> Result<Vec<Error>> {
        let mut faults = Vec::new();
        for entry in
            disk.list(&self.dir)?.iter().filter(|entry| layout::is_journal_side(&entry.name))
        {
            let path = self.dir.join(&entry.name);
            match Lap::open(disk, &path)? {
                Some(lap) => faults.extend(lap.walk(|_| Ok(()))?.damage),
                None => faults.push(heads_lost(&path)),
            }
        }
        Ok(faults)
    }

    /// The first lap that has not been begun.
    pub fn unwritten_lap(&self) -> u64 {
        self.state.lock().writer.head.lap + 1
    }

    /// Frees the room of both files, whose laps the saved table must call void.
    pub fn empty(&self) -> Result<()> {
        self.state.lock().writer.empty()
    }

    /// Begins the next lap, unless this one is empty or the other file is still needed.
    fn begin_lap(&self, state: &mut JournalState<L>) {
        if state.writer.end > Position(0) && state.previous.is_none() {
            state.previous = Some(std::mem::take(&mut state.holders));
            state.writer.begin_lap();
            self.releases.add(AT_ONCE, ReleaseWork::ReleasePreviousLap);
        }
    }

    fn sync_later(&self, env: &Env, state: &mut JournalState<L>) {
        state.sync_at.get_or_insert(env.now().plus(SYNC_DELAY));
        self.set_timer(state);
    }

    fn set_timer(&self, state: &mut JournalState<L>) {
        if let Some(at) = state.sync_at.filter(|_| state.wake_at.is_none()) {
            self.commits.add(*state.wake_at.insert(at), Weak::new());
        }
    }

    fn path_of(&self, lap: u64) -> PathBuf {
        self.dir.join(layout::JOURNAL[lap as usize % 2])
    }
}
