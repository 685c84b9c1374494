//! What an append returns.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::state::LogState;
use super::wait::Wait;
use crate::{End, Offset, Result, Timestamp};

/// The receipt for an append. The records are written, and are committed once it completes.
///
/// [`wait`](Self::wait) for it, or `.await` it under any runtime. Dropping it cancels nothing.
#[derive(Debug)]
pub struct Ticket {
    offsets: Range<Offset>,
    append_time: Option<Timestamp>,
    commit: Wait,
}

impl Ticket {
    pub(crate) fn new(
        log: &Arc<LogState>,
        offsets: Range<Offset>,
        append_time: Option<Timestamp>,
        generation: u64,
    ) -> Self {
        let commit = Wait::new(log, End::Committed, offsets.end, generation);
        Self { offsets, append_time, commit }
    }

    /// The records' offsets. For a producer's retry, those of the original.
    pub fn offsets(&self) -> Range<Offset> {
        self.offsets.clone()
    }

    /// The time that the log gave the records, if it dates them itself.
    pub fn append_time(&self) -> Option<Timestamp> {
        self.append_time
    }

    /// Blocks the thread until the records are committed, and returns their offsets.
    pub fn wait(self) -> Result<Range<Offset>> {
        pollster::block_on(self)
    }
}

impl End {
    /// Waits until this end has passed the records of `ticket`.
    pub fn wait_for(self, ticket: Ticket) -> Wait {
        ticket.commit.for_end(self)
    }
}

impl Future for Ticket {
    type Output = Result<Range<Offset>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.commit).poll(context).map_ok(|()| self.offsets())
    }
}
