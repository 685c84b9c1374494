//! The compaction step: passes over a log until no key comes twice in what may be cleaned.

use std::sync::Arc;

use super::append::LogAppender;
use super::backoff::CleaningBackoff;
use super::checks::ReadChecks;
use super::flush::Flusher;
use super::learn::KeyLearner;
use super::pass::CompactionPass;
use super::pins::BackupPins;
use super::recorder::Recorder;
use super::rewrite::{Compacted, Rewrite};
use super::state::LogState;
use super::survey::surveying;
use super::swap::Swapper;
use crate::cleaning::{Sieve, Survey, Throttle};
use crate::{Error, Offset, Result};

pub(crate) struct Compactor {
    state: Arc<LogState>,
    appender: Arc<LogAppender>,
    flusher: Arc<Flusher>,
    checks: Arc<ReadChecks>,
    recorder: Recorder,
    pins: BackupPins,
    pub backoff: CleaningBackoff,
}

/// What compaction may use.
pub(crate) struct Allowance {
    pub memory: usize,
    pub throttle: Throttle,
}

impl Compactor {
    pub fn new(
        state: Arc<LogState>,
        appender: Arc<LogAppender>,
        flusher: Arc<Flusher>,
        checks: Arc<ReadChecks>,
        recorder: Recorder,
        pins: BackupPins,
    ) -> Self {
        let backoff = CleaningBackoff::new(state.clone(), "compaction");
        Self { state, appender, flusher, checks, recorder, pins, backoff }
    }

    /// Keeps compaction below `offset`. Once this has returned, a pass that was going further
    /// changes nothing more.
    pub fn limit(&self, offset: Offset) {
        let is_lower = std::mem::replace(&mut self.state.view().role.compactable, offset) > offset;
        if is_lower && self.state.home.config.load().cleanup.compact {
            // A swap that has checked the old limit holds this.
            drop(self.flusher.lock());
        }
    }

    /// Whether the log is compacted, or was when a pass last failed.
    pub fn may_have_work(&self) -> bool {
        self.state.home.config.load().cleanup.compact || self.backoff.failure().is_some()
    }

    /// How much of the log is dirty, if a pass is due.
    pub fn due(&self) -> Result<Option<f64>> {
        // A pass stamps on each tombstone when it expires.
        let can_stamp = self.state.env().clock.knows_time();
        if !self.state.home.config.load().cleanup.compact || self.pins.any() || !can_stamp {
            return Ok(None);
        }
        if surveying(&self.state, Survey::is_roll_overdue)? {
            let (_upkeep, mut writer) = (self.flusher.lock(), self.appender.lock());
            self.state.check_writable()?;
            writer.roll_unless_empty()?;
        }
        surveying(&self.state, Survey::plan).map(|plan| plan.trigger.map(|_| plan.ratio))
    }

    /// Compacts all that may be compacted now, in as many passes as the memory makes necessary.
    pub fn compact(&self, allowance: &mut Allowance) -> Result<Compacted> {
        let (goal, mut done) = (surveying(&self.state, Survey::plan)?.end, Compacted::default());
        loop {
            self.prepare_for_swaps()?;
            let finished = surveying(&self.state, |survey| {
                // Settings and segments may have changed since the goal was set.
                let limit = goal.min(survey.plan()?.end);
                let end =
                    survey.spans.iter().map(|span| span.end).take_while(|&end| end <= limit).last();
                let Some(end) = end.filter(|_| survey.config.cleanup.compact) else {
                    return Ok(true);
                };
                let reached = self.pass(survey, end, allowance, &mut done);
                // Half-written files are also removed by the next pass and the next start.
                reached
                    .inspect_err(|_| _ = self.swapper().remove_drafts())
                    .map(|reached| reached >= end)
            })?;
            if finished {
                return Ok(done);
            }
        }
    }

    fn prepare_for_swaps(&self) -> Result<()> {
        // A leftover `.cleaned` would make the next start discard a swap that was committed.
        self.swapper().remove_drafts()?;
        self.checks.check_last_batches()?;
        // From here on its gaps are no loss, even if the pass ends early.
        self.state.view().marks.expect_gaps();
        // Above the flushed end, replay would write to the new segments as if they were the old.
        self.flusher.flush()?;
        self.recorder.save()
    }

    /// Returns the offset up to which the log is now clean.
    fn pass(
        &self,
        survey: &Survey,
        end: Offset,
        allowance: &mut Allowance,
        done: &mut Compacted,
    ) -> Result<Offset> {
        let landmarks = self.appender.lock().producers().landmarks();
        let sieve =
            Sieve::new(survey, end, allowance.memory, landmarks, self.state.env().clock.time());
        let mut sieve = sieve
            .map_err(|error| Error::io("get memory to compact", &self.state.home.dir, error))?;
        let (state, pins, throttle) = (&*self.state, &self.pins, &mut allowance.throttle);
        let mut pass = CompactionPass { state, pins, survey, throttle };
        KeyLearner::new(&mut pass, &mut sieve, end, allowance.memory).run()?;

        // Retention may delete segments from under the rewrite. What was learned still holds, so
        // the pass goes on with those that are left, or a busy log would never finish one.
        let reached = sieve.end();
        let mut rewrite = Rewrite::new(pass, self.swapper(), sieve, done);
        let mut left: Vec<_> =
            survey.spans.iter().filter(|span| span.segment.base < reached).collect();
        while let Err(error) =
            left.iter().try_for_each(|span| rewrite.take(span)).and_then(|()| rewrite.finish())
        {
            let finished_until = rewrite.abandon_group();
            left.retain(|span| span.end > finished_until);
            if left.extract_if(.., |span| rewrite.has_expired(span)).count() == 0 {
                return Err(error);
            }
            self.swapper().remove_drafts()?;
        }

        let _upkeep = self.flusher.lock();
        let mut view = self.state.view();
        view.check_writable()?;
        if view.marks.generation() == survey.ends.generation {
            view.marks.set_cleaned(reached);
            self.state.list_as_changed(&mut view);
        }
        drop(view);
        done.passes += 1;
        self.recorder.record_ends();
        self.recorder.save().map(|()| reached)
    }

    fn swapper(&self) -> Swapper<'_> {
        Swapper { state: &self.state, flusher: &self.flusher }
    }
}
