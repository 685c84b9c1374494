//! Making a log's appends durable: by a copy in the journal, or by syncing its segments.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use parking_lot::Mutex;

use super::state::LogState;
use super::watermarks::Mark;
use crate::agenda::AT_ONCE;
use crate::fs::SYNC_STEP;
use crate::journal::{EntryBody, Journal, JournalEntry, Owner};
use crate::segment::{FlushPoint, Segment};
use crate::task::SyncBacklog;
use crate::{Error, Offset, Position, Result};

/// Moves the durable end. It is all of a log that the commit step and the journal hold, and it
/// takes no lock of the log's but the view's, so no flush or append can delay a commit.
pub(crate) struct Committer {
    pub(super) state: Arc<LogState>,
    journal: Arc<Journal<Self>>,
    /// Whether it is on the agenda of commits: for now, and for later.
    is_requested: AtomicBool,
    is_scheduled: AtomicBool,
    /// The second in which a commit last looked for the log's files.
    present_in: AtomicI64,
    own_sync: Mutex<OwnSync>,
}

/// Whether a commit has left the log to sync its own segments. Until that is done, the log takes no
/// part in other commits, which would copy the same batches to the journal.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum OwnSync {
    #[default]
    None,
    Due,
    /// A commit has passed the log over, so it must ask for another.
    DueAndRequested,
}

impl Committer {
    pub fn new(state: Arc<LogState>, journal: Arc<Journal<Self>>) -> Self {
        let (is_requested, is_scheduled, present_in, own_sync) = Default::default();
        Self { state, journal, is_requested, is_scheduled, present_in, own_sync }
    }

    /// Why the journal takes nothing any more, if it does not.
    pub fn journal_failure(&self) -> Option<&Error> {
        self.journal.failure()
    }

    pub fn request(self: &Arc<Self>) {
        if self.claim() {
            self.journal.commits.add(AT_ONCE, Arc::downgrade(self));
        }
    }

    /// Asks for commits of these logs, so that those of one store share a sync.
    pub fn request_together(logs: &[Arc<Self>]) {
        for logs in logs.chunk_by(|a, b| Arc::ptr_eq(&a.journal, &b.journal)) {
            let new = logs.iter().filter(|log| log.claim()).map(Arc::downgrade);
            logs[0].journal.commits.add_all(AT_ONCE, new);
        }
    }

    /// Returns false if it is on the agenda of commits already. Otherwise the caller must put it there.
    fn claim(&self) -> bool {
        !self.is_requested.swap(true, SeqCst)
    }

    pub fn schedule(self: &Arc<Self>, delay: Duration) {
        if !self.is_scheduled.swap(true, SeqCst) {
            self.journal.commits.add(self.state.env().now().plus(delay), Arc::downgrade(self));
        }
    }

    /// Stops the log if its files have been taken away. It looks once in each `second`.
    pub fn check_presence_in(&self, second: i64) {
        if self.present_in.swap(second, Relaxed) != second && !self.state.is_stopped() {
            // The log tells everyone who waits why it has stopped.
            let _ = self.state.check_presence();
        }
    }

    /// Takes the log off the agenda of commits. Returns false if it cannot be part of one now.
    pub(super) fn join_commit(&self) -> bool {
        self.is_requested.store(false, SeqCst);
        self.is_scheduled.store(false, SeqCst);
        let mut own_sync = self.own_sync.lock();
        if *own_sync != OwnSync::None {
            *own_sync = OwnSync::DueAndRequested;
        }
        *own_sync == OwnSync::None
    }

    /// Keeps the log out of commits until [`run_own_sync`](Self::run_own_sync) has run.
    pub(super) fn await_own_sync(&self) {
        *self.own_sync.lock() = OwnSync::Due;
    }

    /// Commits without the journal.
    pub fn run_own_sync(self: &Arc<Self>) {
        // Any other failure stops the log, which reports it to everyone who waits.
        let synced = self.state.env().meters.syncs.time(|| self.sync_to_end());
        if std::mem::take(&mut *self.own_sync.lock()) == OwnSync::DueAndRequested {
            self.request();
        }
        if synced.is_err_and(|error| error.is_out_of_descriptors()) {
            self.schedule(Duration::from_millis(100));
        }
    }

    /// Writes back the oldest step that appends have filled.
    pub fn write_back_step(&self) {
        self.unflushed().iter().any(|(segment, _)| segment.write_back_step());
    }

    /// Makes all that has been appended durable in the segments themselves.
    pub fn sync_to_end(&self) -> Result<()> {
        let view = self.state.view();
        let (end, generation) = (view.marks.end(), view.marks.generation());
        let has_grown = view.marks.durable().offset < end.offset;
        drop(view);
        self.sync_segments()?;
        if has_grown {
            // Before anyone is answered, so that recovery from `kill -9` knows of every answer.
            let (owner, body) = (self.owner(generation), EntryBody::Nothing);
            let entry = JournalEntry { owner, durable: end.offset, body };
            self.journal.record_end(self.state.env(), &entry);
        }
        if has_grown || self.state.view().marks.durable() < end {
            self.raise_durable_end(end, generation)?;
        }
        Ok(())
    }

    /// The same, but the durable end is left to the next commit.
    pub fn sync_segments(&self) -> Result<()> {
        let view = self.state.view();
        view.check_writable()?;
        let segments = view.unflushed_segments();
        drop(view);

        let sync = || {
            segments.iter().try_for_each(|segment| segment.sync())?;
            if segments.iter().any(|segment| !segment.named.load(SeqCst)) {
                self.state.env().disk.sync_dir(&self.state.home.dir)?;
                segments.iter().for_each(|segment| segment.named.store(true, SeqCst));
            }
            Ok(())
        };
        // A directory that could not be opened has not been tried, so nothing is in doubt.
        sync().map_err(|error: Error| {
            if error.is_out_of_descriptors() { error } else { self.state.fail(error) }
        })?;
        // A removal meanwhile retires files, whose sync then does nothing.
        self.state.check_writable()
    }

    /// For a log that has stopped because the journal is gone: syncs what only that had made durable.
    pub fn rescue_journaled(&self) -> Result<()> {
        let segments = self.state.view().unflushed_segments();
        segments.iter().try_for_each(|segment| segment.sync())?;
        self.state.env().disk.sync_dir(&self.state.home.dir)
    }

    /// Takes the zeros off the closed segments, which nothing reads for them once they are flushed.
    pub fn end_runways(&self) -> Result<()> {
        let view = self.state.view();
        view.check_writable()?;
        let unflushed = view.unflushed_segments();
        drop(view);
        unflushed.iter().rev().skip(1).try_for_each(|closed| closed.end_runway().map(drop))
    }

    /// What recovery would have to read.
    pub fn unflushed_bytes(&self) -> u64 {
        self.unflushed().iter().map(|(_, bytes)| bytes.end.0 - bytes.start.0).sum()
    }

    fn unflushed(&self) -> Vec<(Arc<Segment>, Range<Position>)> {
        let view = self.state.view();
        let (segment, position) = view.unflushed_from();
        if view.stopped.is_none() { view.parts_after(segment, position) } else { Vec::new() }
    }

    /// Tells the journal that the log is flushed up to `end`, so that recovery can begin there.
    pub fn record_flushed(&self, generation: u64, end: Offset, place: FlushPoint) {
        let (owner, body) = (self.owner(generation), EntryBody::Flushed(place));
        self.journal
            .record_end_later(self.state.env(), &JournalEntry { owner, durable: end, body });
    }

    pub(super) fn raise_durable_end(&self, end: Mark, generation: u64) -> Result<()> {
        self.state.update(|view| {
            if view.marks.generation() == generation && view.stopped.is_none() {
                view.marks.raise_durable(end);
            }
            view.check_writable()
        })
    }

    pub(super) fn owner(&self, generation: u64) -> Owner {
        Owner { name: self.state.home.name.clone(), topic_id: self.state.topic_id, generation }
    }
}

impl SyncBacklog for Committer {
    fn has_backlog(&self) -> bool {
        self.unflushed().iter().map(|(segment, _)| segment.backlog()).sum::<usize>() > SYNC_STEP
    }

    fn write_back(&self) {
        for _ in (0..4).take_while(|_| self.has_backlog()) {
            self.unflushed().iter().for_each(|(segment, _)| segment.write_back());
        }
    }
}

impl std::fmt::Debug for Committer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.state.home.name.fmt(f)
    }
}
