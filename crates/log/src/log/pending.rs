//! One log's part in a commit.

use std::ops::Range;
use std::sync::{Arc, Weak};

use chiplog_record::Batches;

use super::commit::Committer;
use super::watermarks::Mark;
use crate::fs::WRITE_BACK_STEP;
use crate::journal::CommitGroup;
use crate::segment::Segment;
use crate::{Error, Offset, Patience, Position, Result};

/// All that lies between a log's durable end and its end.
pub(crate) struct Pending {
    log: Arc<Committer>,
    generation: u64,
    end: Mark,
    parts: Vec<(Arc<Segment>, Range<Position>)>,
}

impl Pending {
    /// What a commit must make durable of `log`, if anything.
    pub fn of(log: Arc<Committer>) -> Option<Self> {
        let view = log.join_commit().then(|| log.state.view())?;
        let (durable, end, generation) =
            (view.marks.durable(), view.marks.end(), view.marks.generation());
        let waits = view.stopped.is_none() && durable.offset < end.offset;
        let parts = waits.then(|| view.parts_after(durable.segment, durable.position))?;
        drop(view);
        Some(Self { log, generation, end, parts })
    }

    pub fn size(&self) -> usize {
        self.parts.iter().map(|(_, bytes)| bytes.start.until(bytes.end)).sum()
    }

    /// Copies the batches from the page cache to `group`. Returns false if there are none.
    pub fn add_to(&self, group: &mut CommitGroup<'_, Committer>) -> Result<bool> {
        let owner = self.log.owner(self.generation);
        for (segment, bytes) in &self.parts {
            let read = |buffer: &mut [u8]| self.read(segment, bytes.start, buffer);
            group.add((&self.log, &owner), (segment.base, bytes.clone()), read)?;
        }
        Ok(!self.parts.is_empty())
    }

    /// Fills `buffer` with batches, and returns the offset after them.
    fn read(&self, segment: &Segment, mut position: Position, buffer: &mut [u8]) -> Result<Offset> {
        segment.data.get()?.read_at(position, buffer, Patience::Wait)?;
        // If the kernel failed to write a page back and then dropped it, what is read is the disk's.
        let mut end = segment.base;
        for batch in Batches(buffer) {
            match batch.and_then(|batch| batch.verify().map(|()| batch.header)) {
                Ok(header) => (position, end) = (position + header.size, header.next_offset()),
                Err(_) if segment.data.is_retired() => return Err(self.log.state.home.truncated()),
                Err(fault) => {
                    return Err(Error::Damaged {
                        path: segment.data.path.clone(),
                        position,
                        fault,
                    });
                }
            }
        }
        Ok(end)
    }

    /// Stops the log if [`add_to`](Self::add_to) has found damage. A sync tells of any other failure.
    pub fn blame(&self, error: Error) {
        if matches!(error, Error::Damaged { .. }) {
            self.log.state.fail(error);
        }
    }

    /// Says that the journal has made it durable.
    pub fn complete(&self) {
        let _ = self.log.raise_durable_end(self.end, self.generation);
    }

    pub fn log(&self) -> Weak<Committer> {
        Arc::downgrade(&self.log)
    }

    /// How many steps of writing back it has filled.
    pub fn filled_steps(&self) -> usize {
        let step = |position: Position| position.0 as usize / WRITE_BACK_STEP;
        self.parts.iter().map(|(_, bytes)| step(bytes.end) - step(bytes.start)).sum()
    }

    /// Leaves it to [`Committer::run_own_sync`], which the caller must see to.
    pub fn into_own_sync(self) -> Arc<Committer> {
        self.log.await_own_sync();
        self.log
    }
}
