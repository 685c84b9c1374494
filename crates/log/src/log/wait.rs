//! Waiting for an end to reach an offset, from a thread or from a task.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use event_listener::EventListener;

use super::state::LogState;
use crate::error::PartitionError;
use crate::{End, Offset, Result};

/// Something that a log is going to reach. [`wait`](Self::wait) for it, or `.await` it under any
/// runtime. It fails if the log fails or is closed first.
#[must_use = "this does nothing unless it is waited for or awaited"]
pub struct Wait {
    log: Arc<LogState>,
    end: End,
    goal: Offset,
    generation: u64,
    /// Whether it fails once the log follows, where the same offsets may get other records.
    needs_leader: bool,
    listener: Option<EventListener>,
}

impl Wait {
    pub(crate) fn new(log: &Arc<LogState>, end: End, goal: Offset, generation: u64) -> Self {
        let needs_leader = true;
        Self { log: log.clone(), end, goal, generation, needs_leader, listener: None }
    }

    /// Blocks the thread until then.
    pub fn wait(self) -> Result<()> {
        pollster::block_on(self)
    }

    /// The outcome, if there is one yet. This does not block.
    pub fn outcome(&self) -> Option<Result<()>> {
        let view = self.log.view();
        if view.marks.generation() != self.generation {
            return Some(Err(self.log.home.truncated()));
        }
        if self.end.of(view.marks.ends()) >= self.goal {
            Some(Ok(()))
        } else if self.needs_leader
            && view.role.is_following
            && matches!(self.end, End::HighWatermark | End::LastStable)
        {
            Some(Err(PartitionError::NotLeader(self.log.home.name.clone()).into()))
        } else {
            view.stopped.clone().map(Err)
        }
    }

    pub(crate) fn in_any_role(self) -> Self {
        Self { needs_leader: false, ..self }
    }

    pub(super) fn for_end(self, end: End) -> Self {
        Self { end, listener: None, ..self }
    }
}

impl Future for Wait {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // The outcome is looked at again after listening begins, so no change can slip between.
        loop {
            if let Some(outcome) = self.outcome() {
                return Poll::Ready(outcome);
            }
            self.listener = match &mut self.listener {
                Some(listener) => {
                    ready!(Pin::new(listener).poll(context));
                    None
                }
                None => Some(self.log.listen(self.end)),
            };
        }
    }
}

impl fmt::Debug for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Wait({} {:?} >= {})", self.log.home.name, self.end, self.goal)
    }
}
