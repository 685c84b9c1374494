//! Bringing everything that is derived from the log up to date on disk, and closing the log.

use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::append::LogAppender;
use super::commit::Committer;
use super::listing::Listing;
use super::recorder::Recorder;
use super::snapshots::Snapshots;
use super::state::LogState;
use super::writer::{FlushGoal, Writer};
use crate::epochs::Epochs;
use crate::task::FlushRequest;
use crate::{Error, Offset, Result, layout};

/// Moves the flushed end, and has the upkeep lock.
pub(crate) struct Flusher {
    request: Arc<FlushRequest>,
    state: Arc<LogState>,
    upkeep: Mutex<Upkeep>,
}

/// Whoever holds this may change the log's files, other than by appending.
pub(crate) struct Upkeep {
    state: Arc<LogState>,
    committer: Arc<Committer>,
    appender: Arc<LogAppender>,
    recorder: Recorder,
    saved: SmallFiles,
    /// Whether a flush has made files, and failed before it synced their names.
    unsynced_names: bool,
}

/// What a log's small files are known to hold.
pub(crate) struct SmallFiles {
    /// `None` if the checkpoint is missing or damaged.
    pub epochs: Option<Epochs>,
    /// The offsets of the newest snapshots, oldest first. An older one stays only at a segment's base.
    pub snapshots: Vec<Offset>,
    pub listing: Listing,
}

impl Flusher {
    pub fn new(
        state: Arc<LogState>,
        committer: Arc<Committer>,
        appender: Arc<LogAppender>,
        recorder: Recorder,
        request: Arc<FlushRequest>,
        saved: SmallFiles,
    ) -> Self {
        let upkeep = Upkeep {
            state: state.clone(),
            committer,
            appender,
            recorder,
            saved,
            unsynced_names: false,
        };
        Self { request, state, upkeep: Mutex::new(upkeep) }
    }

    /// Takes the upkeep lock.
    pub fn lock(&self) -> MutexGuard<'_, Upkeep> {
        self.upkeep.lock()
    }

    pub fn request(&self) -> &FlushRequest {
        &self.request
    }

    /// The flush step: moves the flushed end to where the log ends now.
    pub fn flush(&self) -> Result<()> {
        self.request.clear();
        let mut upkeep = self.lock();
        if self.state.is_stopped() { Ok(()) } else { upkeep.flush() }
    }

    /// Records a replicated log's ends, if its high watermark has moved since they were last
    /// recorded. Returns whether the log is replicated.
    pub fn record_high_watermark(&self) -> bool {
        let is_replicated = self.state.home.config.load().internal.replicated;
        // Whoever holds the lock may take long, and records the ends too.
        if let Some(upkeep) = is_replicated.then(|| self.upkeep.try_lock()).flatten() {
            let (high_watermark, is_open) = {
                let view = self.state.view();
                (view.marks.ends().high_watermark, view.stopped.is_none())
            };
            let recorded = upkeep.recorder.get().and_then(|log| log.high_watermark);
            if is_open && Some(high_watermark) != recorded {
                upkeep.recorder.record_ends();
            }
        }
        is_replicated
    }

    /// Leaves the files as Kafka leaves them after a clean stop. Waiting tickets complete first.
    pub fn close(&self) -> Result<()> {
        let mut upkeep = self.lock();
        let appender = upkeep.appender.clone();
        let mut writer = appender.lock();
        let result = upkeep.committer.sync_to_end().and_then(|()| {
            writer.finish()?;
            upkeep.flush_holding(&mut writer)?;
            upkeep.list_segments(true)?;
            upkeep.drop_old_snapshots()
        });
        self.state.close();
        result
    }

    /// Closes the log without saving anything, because its directory is about to be deleted.
    pub fn abandon(&self) {
        let upkeep = self.lock();
        let _writer = upkeep.appender.lock();
        self.state.close();
    }
}

impl Upkeep {
    /// Moves the flushed end to where the log ends now. Appends go on meanwhile.
    pub fn flush(&mut self) -> Result<()> {
        let goal = self.goal(&mut self.appender.lock());
        self.try_save(goal)
    }

    /// The same, for a caller who keeps appends out.
    pub fn flush_holding(&mut self, writer: &mut Writer) -> Result<()> {
        self.try_save(self.goal(writer))
    }

    /// For a truncation: takes what was cut out of the files that recovery believes, which are the
    /// epochs and the list of segments. It derives the others, so those wait for a checkpoint.
    pub fn save_truncation(&mut self) -> Result<()> {
        let mut view = self.state.view();
        self.state.activate(&mut view);
        let (epochs, start) = (view.epochs.clone(), view.marks.ends().start);
        drop(view);
        if !self.saved.epochs.as_ref().is_some_and(|saved| saved.leads_to(&epochs, start)) {
            self.saved.epochs = None;
            let saved = epochs.save(&self.state.env().disk, &self.state.home.dir);
            saved.map_err(|error| self.fail_if_sync(error))?;
            self.saved.epochs = Some(epochs);
        }
        self.list_segments(false).map_err(|error| self.fail_if_sync(error))
    }

    /// After a failure, the next checkpoint tries again.
    fn try_save(&mut self, goal: Result<FlushGoal>) -> Result<()> {
        let saved = goal.and_then(|goal| self.save(goal));
        saved.inspect_err(|_| self.state.activate(&mut self.state.view()))
    }

    fn goal(&self, writer: &mut Writer) -> Result<FlushGoal> {
        writer.flush_goal(self.newest_snapshot().unwrap_or_default())
    }

    /// Syncs the batches, then saves indexes, epochs and snapshots. Up to `goal`, the log then needs no recovery.
    fn save(&mut self, goal: FlushGoal) -> Result<()> {
        self.state.check_presence()?;
        self.committer.end_runways()?;
        self.committer.sync_to_end()?;
        self.save_derived(&goal.snapshots).map_err(|error| self.fail_if_sync(error))?;
        let mut view = self.state.view();
        let (generation, has_risen) =
            (view.marks.generation(), view.marks.set_flushed(goal.end, goal.place));
        drop(view);
        self.recorder.record_ends();
        if has_risen {
            self.committer.record_flushed(generation, goal.end, goal.place);
        }
        self.saved.listing.set_flushed(goal.place.segment, goal.aborts);
        self.list_segments(false).map_err(|error| self.fail_if_sync(error))
    }

    fn fail_if_sync(&self, error: Error) -> Error {
        if error.is_failed_sync() { self.state.fail(error) } else { error }
    }

    fn save_derived(&mut self, snapshots: &Snapshots) -> Result<()> {
        let view = self.state.view();
        let (segments, epochs) = (view.segments.clone(), view.epochs.clone());
        drop(view);
        for segment in segments.iter() {
            segment.save_indexes(&mut self.unsynced_names)?;
        }
        if !snapshots.is_empty() {
            self.unsynced_names = true;
            // Until the new flushed end is on disk, recovery wants the snapshot at the old one.
            self.drop_old_snapshots()?;
            snapshots.write(&self.state.home)?;
        }
        let (disk, dir) = (&self.state.env().disk, &self.state.home.dir);
        if self.saved.epochs.take().as_ref() != Some(&epochs) {
            epochs.save(disk, dir)?;
        } else if self.unsynced_names {
            disk.sync_dir(dir)?;
        }
        (self.saved.epochs, self.unsynced_names) = (Some(epochs), false);
        self.saved.snapshots.extend(snapshots.offsets());
        Ok(())
    }

    /// Removes all but the newest of the snapshots that lie inside a segment.
    fn drop_old_snapshots(&mut self) -> Result<()> {
        let home = &self.state.home;
        while let [oldest, _, ..] = self.saved.snapshots[..] {
            if self.state.view().segments.index_of(oldest).is_none() {
                home.env.disk.remove(&layout::file(&home.dir, oldest, layout::SNAPSHOT))?;
            }
            self.saved.snapshots.remove(0);
        }
        Ok(())
    }

    pub fn newest_snapshot(&self) -> Option<Offset> {
        self.saved.snapshots.last().copied()
    }

    /// For a snapshot that was damaged, and has been removed. If it was the one at the log's end,
    /// the next flush writes it.
    pub fn forget_snapshot(&mut self, offset: Offset) {
        self.saved.snapshots.retain(|&other| other != offset);
        self.unsynced_names = true;
    }

    /// For a truncation, which has left no snapshot after `newest`.
    pub fn rewind(&mut self, newest: Option<Offset>) {
        self.saved.snapshots.retain(|&offset| Some(offset) < newest);
        self.saved.snapshots.extend(newest);
        self.saved.listing.forget_flushed();
    }

    /// What is wrong with the epoch checkpoint, if anything. The next flush then writes it.
    pub fn check_epochs(&mut self) -> Option<Error> {
        let home = &self.state.home;
        let differs = |saved: &mut Epochs| {
            Epochs::load(&home.env.disk, &home.dir).ok().flatten().as_ref() != Some(saved)
        };
        self.saved.epochs.take_if(differs).map(|_| Error::changed(&home.dir.join(layout::EPOCHS)))
    }

    /// The same for the list of segments.
    pub fn check_list(&mut self) -> Result<Option<Error>> {
        self.saved.listing.check(&self.state.home)
    }

    /// See [`Listing::update`].
    pub fn list_segments(&mut self, complete: bool) -> Result<()> {
        self.saved.listing.update(&self.state, &self.recorder, complete)
    }

    /// See [`Listing::remove`].
    pub fn unlist_segments(&mut self, bases: RangeInclusive<Offset>) -> Result<()> {
        self.saved.listing.remove(&self.state, &self.recorder, bases)
    }
}
