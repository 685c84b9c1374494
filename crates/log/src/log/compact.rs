//! The compaction step: passes over a log until no key comes twice in what may be cleaned.

use std::sync::Arc;

use chiplog_record::HEADER_BYTES;

use super::Core;
use super::replay::{follow, replay};
use super::rewrite::Rewrite;
use crate::cleaning::{Outcomes, Sieve, Span, Survey, Throttle};
use crate::producers::Producers;
use crate::{Error, Offset, Patience, Result};

/// What compaction may use.
pub(crate) struct Allowance {
    pub memory: usize,
    pub throttle: Throttle,
}

/// What compaction did.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Compacted {
    pub passes: u32,
    /// The size of the segments that were replaced, and of what took their place.
    pub replaced: u64,
    pub written: u64,
}

impl Core {
    /// How much of the log is dirty, if a pass is due.
    pub(crate) fn compaction_due(self: &Arc<Self>) -> Result<Option<f64>> {
        // A pass stamps on each tombstone when it expires.
        let can_stamp = self.env().clock.knows_time();
        if !self.home.config.load().cleanup.compact || self.is_pinned() || !can_stamp {
            return Ok(None);
        }
        if self.surveying(Survey::is_roll_overdue)? {
            let (_upkeep, mut writer) = (self.upkeep.lock(), self.writer.lock());
            self.view.lock().check_writable()?;
            if writer.active.size().0 > 0 {
                let end = writer.active.end()?;
                self.roll(&mut writer, end)?;
            }
        }
        self.surveying(Survey::plan).map(|plan| plan.trigger.map(|_| plan.ratio))
    }

    /// Compacts all that may be compacted now, in as many passes as the memory makes necessary.
    pub(crate) fn compact(&self, allowance: &mut Allowance) -> Result<Compacted> {
        let (goal, mut done) = (self.surveying(Survey::plan)?.end, Compacted::default());
        loop {
            self.prepare_for_swaps()?;
            let finished = self.surveying(|survey| {
                // Settings and segments may have changed since the goal was set.
                let limit = goal.min(survey.plan()?.end);
                let end =
                    survey.spans.iter().map(|span| span.end).take_while(|&end| end <= limit).last();
                let Some(end) = end.filter(|_| survey.config.cleanup.compact) else {
                    return Ok(true);
                };
                let reached = self.pass(survey, end, allowance, &mut done);
                // Half-written files are also removed by the next pass and the next start.
                reached.inspect_err(|_| _ = self.remove_drafts()).map(|reached| reached >= end)
            })?;
            if finished {
                return Ok(done);
            }
        }
    }

    /// Returns the offset up to which the log is now clean.
    fn pass(
        &self,
        survey: &Survey,
        end: Offset,
        allowance: &mut Allowance,
        done: &mut Compacted,
    ) -> Result<Offset> {
        let landmarks = self.writer.lock().producers.landmarks();
        let sieve = Sieve::new(survey, end, allowance.memory, landmarks, self.env().clock.time());
        let mut sieve =
            sieve.map_err(|error| Error::io("get memory to compact", &self.home.dir, error))?;
        for span in survey.spans.iter().filter(|span| span.end <= end) {
            match self.learn(survey, span, &mut sieve, &mut allowance.throttle) {
                Ok(false) => break,
                Err(error) if !self.has_expired(span) => return Err(error),
                _ => sieve.reach(span.end),
            }
        }

        // Retention may delete segments from under the rewrite. What was learned still holds, so
        // the pass goes on with those that are left, or a busy log would never finish one.
        let reached = sieve.end();
        let mut rewrite = Rewrite::new(self, survey, sieve, &mut allowance.throttle, done);
        let mut left: Vec<_> =
            survey.spans.iter().filter(|span| span.segment.base < reached).collect();
        while let Err(error) =
            left.iter().try_for_each(|span| rewrite.take(span)).and_then(|()| rewrite.finish())
        {
            let settled = rewrite.abandon_group();
            left.retain(|span| span.end > settled);
            if left.extract_if(.., |span| self.has_expired(span)).count() == 0 {
                return Err(error);
            }
            self.remove_drafts()?;
        }

        let _upkeep = self.upkeep.lock();
        let mut view = self.view.lock();
        view.check_writable()?;
        if view.generation == survey.ends.generation {
            view.cleaned = Some(reached);
        }
        drop(view);
        done.passes += 1;
        self.note_ends();
        self.env().checkpoints.save().map(|()| reached)
    }

    fn has_expired(&self, span: &Span) -> bool {
        span.end <= self.view.lock().start
    }

    /// Has `sieve` learn the keys in the dirty part of a segment. Returns false if its memory ran out.
    fn learn(
        &self,
        survey: &Survey,
        span: &Span,
        sieve: &mut Sieve,
        throttle: &mut Throttle,
    ) -> Result<bool> {
        if span.end <= sieve.end() {
            return Ok(true);
        }
        let mut next = span.segment.seek(sieve.end(), span.segment.size(), Patience::Wait)?;
        while let Some((mut scan, header)) = next {
            self.pace(survey, throttle, header.size)?;
            if header.transactional && sieve.outcomes.is_none() {
                sieve.outcomes = Some(self.read_outcomes(survey, Offset(0), throttle)?);
            }
            if !scan.with_batch(|batch| sieve.learn(batch))? {
                return Ok(false);
            }
            next = scan.next()?.map(|header| (scan, header));
        }
        Ok(true)
    }

    /// Finds the aborts from `from` on in the batches themselves. A `.txnindex` has no checksum and
    /// can be lost unnoticed, and a wrong one would have an aborted record supersede a committed one.
    pub(super) fn read_outcomes(
        &self,
        survey: &Survey,
        from: Offset,
        throttle: &mut Throttle,
    ) -> Result<Outcomes> {
        let (mut outcomes, mut producers) =
            (Outcomes::default(), Producers::default().for_aborts());
        let left = survey.spans.iter().filter(|span| span.active || !self.has_expired(span));
        replay(&left.map(|span| span.segment.clone()).collect(), from, |batch, scan| {
            let ended = follow(&mut producers, batch, scan)?;
            ended.and_then(|ended| ended.aborted).into_iter().for_each(|a| outcomes.note(a));
            self.pace(survey, throttle, HEADER_BYTES)
        })?;
        let unchanged = self.view.lock().generation == survey.ends.generation;
        if unchanged { Ok(outcomes) } else { Err(Error::Truncated(self.home.name.clone())) }
    }

    /// Accounts for reading or writing so many bytes. Fails if the pass should end.
    pub(super) fn pace(
        &self,
        survey: &Survey,
        throttle: &mut Throttle,
        bytes: usize,
    ) -> Result<()> {
        let Some(pause) = throttle.count(bytes, || self.env().now()) else { return Ok(()) };
        if !self.env().compactions.pause(pause) {
            return Err(Error::Closed(self.home.name.clone()));
        }
        self.check_still_wanted(survey)
    }

    /// Fails if the log has stopped, or has been told to keep what a pass on `survey` would drop.
    pub(super) fn check_still_wanted(&self, survey: &Survey) -> Result<()> {
        let (planned, config) = (&survey.config, self.home.config.load());
        let is_held_back = config.replicated && self.view.lock().compactable < survey.compactable;
        if !config.cleanup.compact
            || config.min_compaction_lag > planned.min_compaction_lag
            || is_held_back
            || self.is_pinned()
        {
            // To this pass the log is as good as closed, which is no failure to report.
            return Err(Error::Closed(self.home.name.clone()));
        }
        self.view.lock().check_writable()
    }
}
