//! Making a log's appends durable: by a copy in the journal, or by syncing its segments.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use chiplog_record::Batches;

use super::state::LogState;
use super::watermarks::Mark;
use crate::agenda::AT_ONCE;
use crate::fs::SYNC_STEP;
use crate::journal::{CommitGroup, EntryBody, Journal, JournalEntry, Owner};
use crate::segment::{FlushPoint, Segment};
use crate::task::SyncBacklog;
use crate::{Error, Offset, Patience, Position, Result};

/// Moves the durable end. It is all of a log that the commit step and the journal hold, and it
/// takes no lock of the log's but the view's, so no flush or append can delay a commit.
pub(crate) struct Committer {
    state: Arc<LogState>,
    journal: Arc<Journal<Self>>,
    /// Whether it is on the agenda of commits: for now, and for later.
    is_requested: AtomicBool,
    is_scheduled: AtomicBool,
    /// The second in which a commit last looked for the log's files.
    present_in: AtomicI64,
}

impl Committer {
    pub fn new(state: Arc<LogState>, journal: Arc<Journal<Self>>) -> Self {
        let (is_requested, is_scheduled, present_in) = Default::default();
        Self { state, journal, is_requested, is_scheduled, present_in }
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

    /// What a commit must make durable, if anything.
    pub fn take_pending(self: Arc<Self>) -> Option<Pending> {
        self.is_requested.store(false, SeqCst);
        self.is_scheduled.store(false, SeqCst);
        let view = self.state.view();
        let (durable, end, generation) =
            (view.marks.durable(), view.marks.end(), view.marks.generation());
        let waits = view.stopped.is_none() && durable.offset < end.offset;
        let parts = waits.then(|| view.parts_after(durable.segment, durable.position))?;
        drop(view);
        Some(Pending { log: self, generation, end, parts })
    }

    /// Makes all that has been appended durable in the segments themselves.
    pub fn sync_to_end(&self) -> Result<()> {
        let view = self.state.view();
        view.check_writable()?;
        let (end, generation, has_grown) = (
            view.marks.end(),
            view.marks.generation(),
            view.marks.durable().offset < view.marks.end().offset,
        );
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
        self.state.check_writable()?;
        if has_grown {
            // Before anyone is answered, so that recovery from `kill -9` knows of every answer.
            self.record_end(generation, end.offset, EntryBody::Nothing);
        }
        self.raise_durable_end(end, generation)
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
        self.record_end(generation, end, EntryBody::Flushed(place));
    }

    fn record_end(&self, generation: u64, durable: Offset, body: EntryBody<'_>) {
        self.journal.record_end(self.state.env(), &self.entry(generation, durable, body));
    }

    fn raise_durable_end(&self, end: Mark, generation: u64) -> Result<()> {
        self.state.update(|view| {
            if view.marks.generation() == generation && view.stopped.is_none() {
                view.marks.raise_durable(end);
            }
            view.check_writable()
        })
    }

    fn entry<'a>(&self, generation: u64, durable: Offset, body: EntryBody<'a>) -> JournalEntry<'a> {
        let (name, topic_id) = (self.state.home.name.clone(), self.state.topic_id);
        JournalEntry { owner: Owner { name, topic_id, generation }, durable, body }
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

/// All that lies between a log's durable end and its end.
pub(crate) struct Pending {
    log: Arc<Committer>,
    generation: u64,
    end: Mark,
    parts: Vec<(Arc<Segment>, Range<Position>)>,
}

impl Pending {
    pub fn size(&self) -> usize {
        self.parts.iter().map(|(_, bytes)| bytes.start.until(bytes.end)).sum()
    }

    /// Copies the batches from the page cache to `group`. If that does not work, a sync will tell why.
    pub fn add_to(&self, group: &mut CommitGroup<Committer>) -> bool {
        let parts = self.parts.iter().map(|(segment, bytes)| self.read(segment, bytes));
        let Ok(copies) = parts.collect::<Result<Vec<_>>>() else { return false };
        for ((segment, at), (bytes, durable)) in self.parts.iter().zip(&copies) {
            let body = EntryBody::Batches { segment: segment.base, position: at.start, bytes };
            group.add(&self.log, self.log.entry(self.generation, *durable, body));
        }
        !copies.is_empty()
    }

    /// The batches in these bytes, and the offset after them.
    fn read(&self, segment: &Segment, at: &Range<Position>) -> Result<(Vec<u8>, Offset)> {
        let mut bytes = vec![0; at.start.until(at.end)];
        segment.data.get()?.read_at(at.start, &mut bytes, Patience::Wait)?;
        // If the kernel failed to write a page back and then dropped it, what is read is the disk's.
        let (mut position, mut end) = (at.start, segment.base);
        for batch in Batches(&bytes) {
            match batch.and_then(|batch| batch.verify().map(|()| batch.header)) {
                Ok(header) => (position, end) = (position + header.size, header.next_offset()),
                Err(_) if segment.data.is_retired() => {
                    return Err(self.log.state.home.truncated());
                }
                Err(fault) => {
                    let path = segment.data.path.clone();
                    return Err(self.log.state.fail(Error::Damaged { path, position, fault }));
                }
            }
        }
        Ok((bytes, end))
    }

    /// Says that the journal has made it durable.
    pub fn complete(self) {
        let _ = self.log.raise_durable_end(self.end, self.generation);
    }

    pub fn sync(&self) {
        // Any other failure stops the log, which reports it to everyone who waits.
        let synced = self.log.state.env().meters.syncs.time(|| self.log.sync_to_end());
        if synced.is_err_and(|error| error.is_out_of_descriptors()) {
            self.log.schedule(Duration::from_millis(100));
        }
    }
}
