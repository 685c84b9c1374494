//! One log's entry in the store's checkpoints.

use std::sync::Arc;

use super::state::LogState;
use crate::Result;
use crate::checkpoint::{Awaited, Checkpoints, Recorded, Table};

/// A change is durable after the next save, by this log or any other.
#[derive(Clone)]
pub(crate) struct Recorder {
    state: Arc<LogState>,
    checkpoints: Arc<Checkpoints>,
}

impl Recorder {
    pub fn new(state: Arc<LogState>, checkpoints: Arc<Checkpoints>) -> Self {
        Self { state, checkpoints }
    }

    pub fn get(&self) -> Option<Recorded> {
        self.checkpoints.get(&self.state.home.name)
    }

    pub fn change(&self, change: impl FnOnce(&mut Recorded)) {
        self.checkpoints.change(&self.state.home.name, change);
    }

    /// Records all of the log's ends. The caller holds the upkeep lock.
    pub fn record_ends(&self) {
        let view = self.state.view();
        let (ends, cleaned, place) = (view.marks.ends(), view.marks.cleaned(), view.marks.place());
        drop(view);
        self.change(|log| {
            // A trim records its start before readers see it.
            let trimmed = Some(log.start).filter(|_| log.generation == ends.generation);
            (log.generation, log.start, log.cleaned) = (
                ends.generation,
                ends.start.max(trimmed.unwrap_or_default()),
                cleaned.or(log.cleaned),
            );
            (log.flushed, log.place) = (Some(ends.flushed), place);
            (log.durable, log.high_watermark) = (Some(ends.durable), Some(ends.high_watermark));
        });
    }

    /// Records the durable end, which alone needs no lock.
    pub fn record_durable_end(&self) {
        let ends = self.state.ends();
        self.change(|log| {
            if log.generation == ends.generation {
                log.durable = log.durable.max(Some(ends.durable));
            }
        });
    }

    /// Records, durably, that the log counts as compacted. Until then a gap in it is damage.
    pub fn expect_gaps(&self) -> Result<()> {
        if self.state.view().marks.cleaned().is_none() {
            self.change(|log| _ = log.cleaned.get_or_insert_default());
            self.save()?;
            self.state.view().marks.expect_gaps();
        }
        Ok(())
    }

    pub fn new_generation(&self) -> u64 {
        self.checkpoints.change_table(Table::new_generation)
    }

    /// See [`Checkpoints::save_table`].
    pub fn save(&self) -> Result<()> {
        self.checkpoints.save_table()
    }

    /// See [`Checkpoints::announce_save`].
    pub fn announce_save(&self) -> Awaited<'_> {
        self.checkpoints.announce_save()
    }

    /// See [`Checkpoints::allow_lists`].
    pub fn allow_lists(&self) -> Result<()> {
        self.checkpoints.allow_lists()
    }
}
