//! What an append returns.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::{Core, End, Wait};
use crate::{Offset, Result, Timestamp};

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

    /// Waits until `end` has passed the records.
    #[doc(hidden)]
    pub fn until(self, end: End) -> Wait {
        self.commit.for_end(end)
    }
}

impl Future for Ticket {
    type Output = Result<Range<Offset>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.commit).poll(context).map_ok(|()| self.offsets())
    }
}

impl Core {
    pub(super) fn ticket(
        self: &Arc<Self>,
        offsets: Range<Offset>,
        time: Option<Timestamp>,
        generation: u64,
    ) -> Ticket {
        let commit = Wait::new(self, End::Committed, offsets.end, generation);
        Ticket { offsets, append_time: time, commit }
    }
}
