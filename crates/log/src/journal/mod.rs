//! The journal, which makes the small appends of any number of logs durable with one sync.
//!
//! It has two files and writes one at a time, from its start: that is a lap. When a lap is full,
//! the next begins in the other file, and a background step syncs the segments that the full one
//! has batches of. That releases its file. If both are full, commits sync segments themselves.

mod contents;
mod format;
mod lap;
mod overlay;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::contents::Contents;
pub(crate) use self::format::{EntryBody, JournalEntry, Owner};
use self::format::{FRAME_BYTES, HEAD_BYTES, Head};
use self::lap::{Lap, heads_lost};
use crate::agenda::{AT_ONCE, Agenda};
use crate::env::Env;
use crate::error::if_found;
use crate::fs::{Disk, Draw, File, Mode};

use crate::space::Space;
use crate::{Error, LogName, Position, Result, Timestamp, layout};

/// Ends that no commit has synced by then are synced by themselves.
const SYNC_DELAY: Duration = Duration::from_millis(100);
/// A file doubles, but by no more than this. Overwriting is synced sooner than appending.
const LARGEST_GROWTH: u64 = 1 << 20;

/// The logs that something has batches of, by their generations.
pub(crate) type Holders<L> = BTreeMap<u64, (LogName, Weak<L>)>;

/// Of a log it knows the [`Owner`] in its entries, and a handle `L` that it only hands back.
pub(crate) struct Journal<L> {
    /// Logs that wait for a commit. Nothing slower shares this agenda, because writers wait for it.
    /// An item without a log is the journal's own timer.
    pub commits: Agenda<Weak<L>>,
    /// When to release the previous lap. Commits slow down if that waits long.
    pub releases: Agenda<()>,
    dir: PathBuf,
    /// The size at which a lap is full.
    limit: u64,
    /// Held while writing and syncing.
    state: Mutex<JournalState<L>>,
    /// Set once a sync has failed, or a file is gone. The journal takes nothing from then on.
    failure: OnceLock<Error>,
    /// The second of the latest commit.
    second: AtomicI64,
}

struct JournalState<L> {
    /// Each with its size. A lap is written to the one that its number's parity names.
    files: [(File, u64); 2],
    head: Head,
    /// Where the next record goes. At 0, the head has yet to be written.
    end: Position,
    synced: Position,
    holders: Holders<L>,
    /// Those of the lap before, until it is released.
    previous: Option<Holders<L>>,
    /// The ends that the last commit reached, for the next record to say again. If that commit's
    /// record is damaged, recovery still knows what it held.
    echo: Vec<u8>,
    /// When the echo and what is unsynced are due, if there is any.
    sync_at: Option<Timestamp>,
    /// When the commit step will next run for that.
    wake_at: Option<Timestamp>,
}

/// The batches of one commit.
pub(crate) struct CommitGroup<L> {
    record: Vec<u8>,
    echo: Vec<u8>,
    holders: Holders<L>,
}

impl<L> Default for CommitGroup<L> {
    fn default() -> Self {
        Self { record: vec![0; FRAME_BYTES], echo: Vec::new(), holders: Holders::new() }
    }
}

impl<L> CommitGroup<L> {
    pub fn size(&self) -> usize {
        self.record.len()
    }

    /// Keeps its memory, which is slow to get afresh for each commit.
    pub fn clear(&mut self) {
        self.record.truncate(FRAME_BYTES);
        self.echo.clear();
        self.holders.clear();
    }

    pub fn add(&mut self, log: &Arc<L>, entry: JournalEntry<'_>) {
        entry.encode(&mut self.record);
        let echo = JournalEntry { body: EntryBody::Nothing, ..entry };
        echo.encode(&mut self.echo);
        self.holders.insert(echo.owner.generation, (echo.owner.name, Arc::downgrade(log)));
    }
}

impl<L> Journal<L> {
    /// Begins with `lap`. What the files hold must have been replayed, or be void.
    pub fn open(disk: &Disk, dir: &Path, lap: u64, bytes: u64, space: &Space) -> Result<Self> {
        let open = |name: &str| {
            let path = dir.join(name);
            let size = if_found(disk.stat(&path))?.map(|stat| stat.size);
            space.cover(size.unwrap_or(0));
            let mode = if size.is_some() { Mode::Write } else { Mode::Create };
            Ok::<_, Error>((disk.open(&path, mode)?, size.unwrap_or(0)))
        };
        let state = JournalState {
            files: [open(layout::JOURNAL[0])?, open(layout::JOURNAL[1])?],
            head: Head::new(lap),
            end: Position(0),
            synced: Position(0),
            holders: Holders::new(),
            previous: None,
            echo: Vec::new(),
            sync_at: None,
            wake_at: None,
        };
        // Positions in it have 32 bits.
        let limit = bytes.min(space.share).min(1 << 31) / 2;
        let (state, failure) = (Mutex::new(state), OnceLock::new());
        let (commits, releases) = Default::default();
        Ok(Self { commits, releases, dir: dir.into(), limit, state, failure, second: 0.into() })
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
        let gone = state.files.iter().map(|(file, _)| file).find(is_gone)?;
        Some(self.failure.get_or_init(|| Error::malformed(&gone.path, "it is missing")).clone())
    }

    /// Makes `group` durable. Returns false if the journal cannot take it now, which does no harm.
    pub fn commit(&self, env: &Env, group: &mut CommitGroup<L>) -> Result<bool> {
        let CommitGroup { record, echo, holders } = group;
        let mut state = self.state.lock();
        if self.write(env, &mut state, record, self.limit).is_none() {
            return Ok(false);
        }
        holders.retain(|generation, _| !state.holders.contains_key(generation));
        state.holders.extend(std::mem::take(holders));
        env.meters.syncs.time(|| self.sync(&mut state))?;
        std::mem::swap(&mut state.echo, echo);
        self.sync_later(env, &mut state);
        Ok(true)
    }

    /// Writes down an end that is durable without the journal, so that recovery can rely on it.
    /// If that does not work, recovery only knows less.
    pub fn record_end(&self, env: &Env, entry: &JournalEntry<'_>) {
        let mut record = vec![0; FRAME_BYTES];
        entry.encode(&mut record);
        let mut state = self.state.lock();
        self.write(env, &mut state, &mut record, self.limit_for_ends());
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
        if !state.echo.is_empty() {
            self.write(env, &mut state, &mut vec![0; FRAME_BYTES], self.limit_for_ends());
        }
        if state.synced < state.end && self.failure().is_none() {
            self.sync(&mut state)
        } else {
            Ok(())
        }
    }

    /// Ends are small, and so may go on where a lap is full for batches.
    fn limit_for_ends(&self) -> u64 {
        self.limit + self.limit / 4
    }

    /// Writes `record` and the echo, unless the lap has reached `limit` and the next cannot begin.
    fn write(
        &self,
        env: &Env,
        state: &mut JournalState<L>,
        record: &mut Vec<u8>,
        limit: u64,
    ) -> Option<()> {
        if state.end.0 >= self.limit {
            self.begin_lap(state);
        }
        if self.failure().is_some() || state.end.0 >= limit {
            return None;
        }
        record.extend_from_slice(&state.echo);
        state.head.frame(record, state.synced);
        let head = if state.end == Position(0) { state.head.encode() } else { Vec::new() };
        let end = state.end + head.len() + record.len();

        let (file, size) = &mut state.files[state.head.lap as usize % 2];
        if end.0 > *size {
            let grown = (*size + (*size).clamp(2 * HEAD_BYTES as u64, LARGEST_GROWTH))
                .min(self.limit)
                .max(end.0);
            let zeros = vec![0; (grown - *size) as usize];
            let written = env
                .space
                .admit(2 * zeros.len())
                .and_then(|()| file.write_drawing(Position(*size), [&zeros, &[]], Draw::Never));
            if written.is_err() {
                // The lap is as full as it can get. The next may fit in what the other file has.
                self.begin_lap(state);
                return None;
            }
            env.space.cover(grown - *size);
            *size = grown;
        }
        file.write_drawing(state.end, [&head, record], Draw::Never).ok()?;
        state.end = end;
        state.echo.clear();
        Some(())
    }

    fn sync(&self, state: &mut JournalState<L>) -> Result<()> {
        let (file, _) = &state.files[state.head.lap as usize % 2];
        file.sync().map_err(|error| self.failure.get_or_init(|| error).clone())?;
        (state.synced, state.sync_at) = (state.end, None);
        Ok(())
    }

    /// Ends the lap early, so that what it holds need not be replayed.
    pub fn end_lap(&self) {
        self.begin_lap(&mut self.state.lock());
    }

    /// The number of the lap that waits to be released, and the logs that it has batches of.
    pub fn previous(&self) -> Option<(u64, Holders<L>)> {
        let state = self.state.lock();
        state.previous.clone().map(|holders| (state.head.lap - 1, holders))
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
            (state.head, state.end)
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
        Ok(fault.filter(|_| self.state.lock().head == head))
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
        self.state.lock().head.lap + 1
    }

    /// Frees the room of both files, whose laps the saved table must call void.
    pub fn empty(&self) -> Result<()> {
        let state = self.state.lock();
        state
            .files
            .iter()
            .filter(|(_, size)| *size > 0)
            .try_for_each(|(file, _)| file.truncate(Position(0)))
    }

    /// Begins the next lap, unless this one is empty or the other file is still needed.
    fn begin_lap(&self, state: &mut JournalState<L>) {
        if state.end > Position(0) && state.previous.is_none() {
            state.previous = Some(std::mem::take(&mut state.holders));
            (state.head, state.end, state.synced) =
                (Head::new(state.head.lap + 1), Position(0), Position(0));
            self.releases.add(AT_ONCE, ());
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
