//! Noticing that a log's files were taken away while it is open. Writes to an open file succeed
//! also when it has no name any more, and are lost with the process.

use std::sync::atomic::Ordering::Relaxed;

use super::Core;
use crate::{BatchError, Error, Position, Result};

impl Core {
    /// Stops the log if its active segment is no longer in its directory, or is cut short.
    pub(super) fn check_presence(&self) -> Result<()> {
        let view = self.view.lock();
        let (active, end) = (view.segments[view.segments.len() - 1].clone(), view.end);
        let generation = view.generation;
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
        let is_meant = active.data.is_retired() || self.view.lock().generation != generation;
        if is_meant { Ok(()) } else { Err(self.fail(damage)) }
    }

    /// The same for the commit step, which looks once in each `second`.
    pub(crate) fn check_presence_in(&self, second: i64) {
        if self.present_in.swap(second, Relaxed) != second && !self.is_stopped() {
            // The log tells everyone who waits why it has stopped.
            let _ = self.check_presence();
        }
    }

    /// For a log that has stopped because the journal is gone: syncs what only that had made durable.
    pub(crate) fn rescue_journaled(&self) -> Result<()> {
        let view = self.view.lock();
        let segments = view.segments_from(view.unflushed_from().0);
        drop(view);
        segments.iter().try_for_each(|segment| segment.sync())?;
        self.env().disk.sync_dir(&self.home.dir)
    }
}
