//! The batches of one commit, on their way into one record of the journal.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::{Journal, JournalState, Owner};
use crate::env::Env;
use crate::{Offset, Position, Result};

/// It is built in the journal's own buffer, so nothing else is written to the journal meanwhile.
pub(crate) struct CommitGroup<'a, L> {
    journal: &'a Journal<L>,
    state: MutexGuard<'a, JournalState<L>>,
    /// The ends that it reaches, as entries.
    echo: Vec<u8>,
    /// The start of an entry.
    scratch: Vec<u8>,
}

impl<'a, L> CommitGroup<'a, L> {
    pub(super) fn new(journal: &'a Journal<L>, state: MutexGuard<'a, JournalState<L>>) -> Self {
        Self { journal, state, echo: Vec::new(), scratch: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.state.writer.buffer.len()
    }

    /// Adds the batches that lie in these bytes of a segment. `read` fills in the batches, and
    /// returns the offset after them. If it fails, the group is as it was.
    pub fn add(
        &mut self,
        (log, owner): (&Arc<L>, &Owner),
        place: (Offset, Range<Position>),
        read: impl FnOnce(&mut [u8]) -> Result<Offset>,
    ) -> Result<()> {
        let JournalState { writer, holders, .. } = &mut *self.state;
        let (buffer, scratch) = (&mut writer.buffer, &mut self.scratch);
        let mut encode = |durable| {
            scratch.clear();
            owner.encode_before_batches(durable, place.clone(), scratch);
            scratch.len()
        };
        let start = buffer.len();
        let batches = start + encode(Offset(0));
        buffer.set_len(batches + place.1.start.until(place.1.end));
        let durable = read(&mut buffer[batches..]).inspect_err(|_| buffer.set_len(start))?;
        encode(durable);
        buffer[start..batches].copy_from_slice(scratch);
        owner.encode_end(durable, &mut self.echo);
        holders
            .entry(owner.generation)
            .or_insert_with(|| (owner.name.clone(), Arc::downgrade(log)));
        Ok(())
    }

    /// Makes the group durable. Returns false if the journal could not take it, which does no harm.
    pub fn commit(mut self, env: &Env) -> Result<bool> {
        let (journal, state) = (self.journal, &mut *self.state);
        env.meters.syncs.time(|| {
            if !journal.write(env, state) {
                return Ok(false);
            }
            journal.sync(state)?;
            state.echo = self.echo;
            journal.sync_later(env, state);
            Ok(true)
        })
    }
}
