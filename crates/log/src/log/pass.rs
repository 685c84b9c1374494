//! One pass of compaction over a log: its pace, and whether it may go on.

use chiplog_record::HEADER_BYTES;

use super::pins::BackupPins;
use super::replay::{follow, replay};
use super::state::LogState;
use crate::cleaning::{Span, Survey, Throttle, TransactionOutcomes};
use crate::producers::Producers;
use crate::{Offset, Result};

/// It reads the log, and changes nothing.
pub(super) struct CompactionPass<'a> {
    pub state: &'a LogState,
    pub pins: &'a BackupPins,
    /// The log as it was when the pass began.
    pub survey: &'a Survey,
    pub throttle: &'a mut Throttle,
}

impl CompactionPass<'_> {
    /// Whether retention has moved the log start offset past this segment.
    pub fn has_expired(&self, span: &Span) -> bool {
        span.end <= self.state.view().marks.start()
    }

    /// Finds the aborts from `from` on in the batches themselves. A `.txnindex` has no checksum and
    /// can be lost unnoticed, and a wrong one would have an aborted record supersede a committed one.
    pub fn read_outcomes(&mut self, from: Offset) -> Result<TransactionOutcomes> {
        let (mut outcomes, mut producers) =
            (TransactionOutcomes::default(), Producers::default().for_aborts());
        let left = self.survey.spans.iter().filter(|span| span.active || !self.has_expired(span));
        replay(&left.map(|span| span.segment.clone()).collect(), from, |batch, scan| {
            let ended = follow(&mut producers, batch, scan)?;
            ended.and_then(|ended| ended.aborted).into_iter().for_each(|a| outcomes.add_abort(a));
            self.pace(HEADER_BYTES)
        })?;
        let unchanged = self.state.view().marks.generation() == self.survey.ends.generation;
        if unchanged { Ok(outcomes) } else { Err(self.state.home.truncated()) }
    }

    /// Accounts for reading or writing so many bytes. Fails if the pass should end.
    pub fn pace(&mut self, bytes: usize) -> Result<()> {
        let Some(pause) = self.throttle.count(bytes, || self.state.env().now()) else {
            return Ok(());
        };
        if !self.state.env().compactions.pause(pause) {
            return Err(self.state.home.closed());
        }
        self.check_still_wanted()
    }

    /// Fails if the log has stopped, or has been told to keep what this pass would drop.
    pub fn check_still_wanted(&self) -> Result<()> {
        let (planned, config) = (&self.survey.config, self.state.home.config.load());
        let is_held_back = config.internal.replicated
            && self.state.view().role.compactable < self.survey.compactable;
        if !config.cleanup.compact
            || config.min_compaction_lag > planned.min_compaction_lag
            || is_held_back
            || self.pins.any()
        {
            // To this pass the log is as good as closed, which is no failure to report.
            return Err(self.state.home.closed());
        }
        self.state.check_writable()
    }
}
