//! What the broker needs of a log whose history it keeps elsewhere.

use super::{PartitionLog, ProducerTrail};
use crate::log::{Backlog, NotedEnds, backlog, note_ends, producers_before};
use crate::{Ends, Offset, Result};

impl PartitionLog {
    /// What it has from `offset` on. This waits for the disk.
    pub fn backlog_from(&self, offset: Offset) -> Result<Backlog> {
        backlog(&self.parts.state, offset)
    }

    /// Its ends, for a copy. Its next change puts it on the list that
    /// [`take_changed`](super::LogDirs::take_changed) returns.
    pub fn note_ends(&self) -> NotedEnds {
        note_ends(&self.parts.state)
    }

    /// Its producers as they were when it ended at `offset`, which must not be before its start.
    /// This waits for the disk.
    pub fn producers_before(&self, offset: Offset) -> Result<ProducerTrail> {
        producers_before(&self.parts.state, &self.parts.flusher, offset).map(ProducerTrail)
    }

    /// Takes the producers out of `trail` that this log has forgotten.
    pub fn expire_producers_in(&self, trail: &mut ProducerTrail) {
        trail.0.forget_like(self.parts.appender.lock().producers());
    }

    /// The offset before which it may delete its own copy. When it is opened, that is 0.
    pub fn uploaded(&self) -> Offset {
        self.parts.state.view().role.uploaded
    }

    /// Says that the records which it had before `offset` at the time of `ends` are kept elsewhere.
    /// A [tiered](super::PartitionConfig::local_retention) log deletes no others, unless it is
    /// trimmed. It deletes these early if the disk runs low.
    pub fn set_uploaded(&self, offset: Offset, ends: Ends) {
        let mut view = self.parts.state.view();
        if view.marks.generation() == ends.generation {
            view.role.uploaded = offset.min(ends.end);
        }
        drop(view);
        self.parts.state.env().space.begin_evicting();
    }

    /// Says that the records from `offset` on are not kept elsewhere, or no longer.
    pub fn limit_uploaded(&self, offset: Offset) {
        let role = &mut self.parts.state.view().role;
        role.uploaded = role.uploaded.min(offset);
    }
}
