//! What every part of a log shares: its view, and the waking of those who wait for that to change.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use event_listener::{Event, EventListener};
use parking_lot::{Mutex, MutexGuard};

use super::view::View;
use super::watermarks::Mark;
use crate::activity::Phase;
use crate::env::Env;
use crate::error::PartitionError;
use crate::segment::{Home, Segment};
use crate::{BatchError, End, Ends, Error, Id, Patience, Position, Result};

/// The owner of a tiered log hears of it whenever it has grown by so much.
const GROWTH_STEP: u64 = 4 << 20;

/// It writes no file, and knows none of the parts that do.
pub(crate) struct LogState {
    pub home: Arc<Home>,
    pub topic_id: Id,
    view: Mutex<View>,
    /// Held while segments in the view have no files, so that their readers have something to wait for.
    swapping: Mutex<()>,
    /// The log end offset moved, or the log stopped.
    appended: Event,
    /// Any other end moved, or the log stopped.
    advanced: Event,
}

impl LogState {
    pub fn new(home: Arc<Home>, topic_id: Id, mut view: View) -> Self {
        view.marks.advance(home.config.load().internal.replicated);
        let (swapping, appended, advanced) = Default::default();
        Self { home, topic_id, view: Mutex::new(view), swapping, appended, advanced }
    }

    pub fn env(&self) -> &Env {
        &self.home.env
    }

    /// Locks the view. A change that anyone may wait for goes through [`update`](Self::update).
    pub fn view(&self) -> MutexGuard<'_, View> {
        self.view.lock()
    }

    pub fn ends(&self) -> Ends {
        self.view().marks.ends()
    }

    /// Whether it has failed or is closed.
    pub fn is_stopped(&self) -> bool {
        self.view().stopped.is_some()
    }

    pub fn check_writable(&self) -> Result<()> {
        self.view().check_writable()
    }

    /// Changes the view, moves the ends that follow from the change, and wakes who waits for them.
    pub fn update<T>(&self, change: impl FnOnce(&mut View) -> T) -> T {
        let mut view = self.view();
        let (before, was_stopped) = (view.marks.ends(), view.stopped.is_some());
        let step_of = |end: Mark| (end.segment, end.position.0 / GROWTH_STEP);
        let step = step_of(view.marks.end());
        let result = change(&mut view);
        let config = &self.home.config.load().internal;
        view.marks.advance(config.replicated);
        if config.local_retention.is_some() && step != step_of(view.marks.end()) {
            self.env().activity.grown.add(self.topic_id, self.home.name.partition());
        }
        let (after, stopped) = (view.marks.ends(), view.stopped.is_some());
        view.marks.time_lso(&before, &after, || self.env().now());
        self.activate(&mut view);
        if before != after || was_stopped != stopped {
            self.stir(&mut view);
        }
        let contents = |ends: Ends| (ends.start, ends.high_watermark, ends.end, ends.generation);
        if contents(before) != contents(after) || was_stopped != stopped {
            self.list_as_changed(&mut view);
        }
        drop(view);
        let broken = stopped || before.generation != after.generation;
        if broken || before.end != after.end {
            self.appended.notify(usize::MAX);
        }
        if broken || (Ends { end: after.end, ..before }) != after {
            self.advanced.notify(usize::MAX);
        }
        result
    }

    /// Has the next checkpoint flush the log. `view` is its own.
    pub fn activate(&self, view: &mut View) {
        if std::mem::replace(&mut view.listed.phase, Phase::Active) == Phase::Quiet {
            self.env().activity.activate(&self.home.name);
        }
    }

    /// Runs `flush`. If that works and the log does not change meanwhile, it is no longer active.
    pub fn settle(&self, flush: impl FnOnce() -> Result<()>) -> Result<()> {
        self.view().listed.phase = Phase::Settling;
        flush()?;
        let mut view = self.view();
        if view.listed.phase == Phase::Settling {
            view.listed.phase = Phase::Quiet;
            self.env().activity.deactivate(&self.home.name);
        }
        Ok(())
    }

    /// Has the store's owner look at the log, if it is replicated. `view` is its own.
    pub fn stir(&self, view: &mut View) {
        if !view.listed.is_stirred && self.home.config.load().internal.replicated {
            view.listed.is_stirred = true;
            self.env().activity.stirred.add(self.topic_id, self.home.name.partition());
        }
    }

    /// Has the store's owner note the log's ends again, if it notes any. `view` is its own.
    pub fn list_as_changed(&self, view: &mut View) {
        let activity = &self.env().activity;
        if !view.listed.is_changed && activity.lists_changed.load(SeqCst) {
            view.listed.is_changed = true;
            activity.changed.add(self.topic_id, self.home.name.partition());
        }
    }

    /// Completes when `end` may have moved, or the log may have stopped.
    pub fn listen(&self, end: End) -> EventListener {
        if end == End::Written { &self.appended } else { &self.advanced }.listen()
    }

    /// Has those who wait for the high watermark or the LSO look again, though no end has moved.
    pub fn wake_readers(&self) {
        self.advanced.notify(usize::MAX);
    }

    /// Stops writes for good, because the files may not hold what was written to them.
    pub fn fail(&self, cause: Error) -> Error {
        let error = Error::Failed { log: self.home.name.clone(), cause: Arc::new(cause) };
        if !self.is_stopped() {
            self.env().report(&error);
        }
        self.update(|view| view.stopped.get_or_insert(error).clone())
    }

    /// Stops reads and writes, and gives up the segments' files.
    pub fn close(&self) {
        let segments = self.update(|view| {
            view.stopped = Some(self.home.closed());
            view.segments.clone()
        });
        segments.iter().for_each(|segment| segment.data.retire());
    }

    /// Stops the log if its active segment is no longer in its directory, or is cut short. Writes to
    /// an open file succeed also when it has no name any more, and are lost with the process.
    pub fn check_presence(&self) -> Result<()> {
        let view = self.view();
        let (active, end) = (view.segments.active().clone(), view.marks.end());
        let generation = view.marks.generation();
        drop(view);
        let path = active.data.path.clone();
        let damage = match self.env().disk.find(&path, active.data.if_open().as_deref()) {
            Ok(None) if active.base < end.offset => {
                Error::Lost { path, missing: active.base..end.offset }
            }
            Ok(None) => Error::malformed(&path, "it is missing"),
            Ok(Some(stat)) if stat.size < end.position.0 => Error::Damaged {
                path,
                position: Position(stat.size),
                fault: BatchError::Incomplete,
            },
            // A look that fails shows nothing, and the next may work.
            _ => return Ok(()),
        };
        // The log retires a segment before it changes the segment's name or size itself.
        let is_meant = active.data.is_retired() || self.view().marks.generation() != generation;
        if is_meant { Ok(()) } else { Err(self.fail(damage)) }
    }

    /// Puts `new` in the place of the `old` segments once `rename` has exchanged their files.
    /// Readers of the old ones wait meanwhile.
    pub fn replace_segments(
        &self,
        old: &[Arc<Segment>],
        new: &[Arc<Segment>],
        rename: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _swapping = self.swapping.lock();
        old.iter().for_each(|segment| segment.data.retire());
        rename().map_err(|error| self.fail(error))?;
        self.view().segments.replace(old, new.iter().cloned());
        Ok(())
    }

    /// For a reader whose segment has been `retired`: returns once the view has moved on.
    pub fn await_replacement(&self, retired: &Arc<Segment>, patience: Patience) -> Result<()> {
        let _swapping = match patience {
            Patience::Wait => self.swapping.lock(),
            Patience::CacheOnly => self.swapping.try_lock().ok_or(PartitionError::NotCached)?,
        };
        let view = self.view();
        // If it is still there, the log was closed, or failed in the middle of a swap.
        if view.segments.holds(retired) { view.check_writable() } else { Ok(()) }
    }
}
