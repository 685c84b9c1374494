//! Waiting for an end to reach an offset, from a thread or from a task.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use event_listener::EventListener;

use super::{Core, End, Log};
use crate::{Error, Offset, Result};

/// Something that a log is going to reach. [`wait`](Self::wait) for it, or `.await` it under any
/// runtime. It fails if the log fails or is closed first.
#[must_use = "this does nothing unless it is waited for or awaited"]
pub struct Wait {
    core: Arc<Core>,
    end: End,
    goal: Offset,
    generation: u64,
    listener: Option<EventListener>,
}

#[doc(hidden)]
impl Log {
    /// Waits until `end` is at least `goal`. A truncation makes that fail, and so does
    /// [following](Log::follow), if `end` is one that readers see.
    pub fn reach(&self, end: End, goal: Offset) -> Wait {
        Wait::new(&self.core, end, goal, self.ends().generation)
    }
}

impl Wait {
    pub(super) fn new(core: &Arc<Core>, end: End, goal: Offset, generation: u64) -> Self {
        Self { core: core.clone(), end, goal, generation, listener: None }
    }

    /// Blocks the thread until then.
    pub fn wait(self) -> Result<()> {
        pollster::block_on(self)
    }

    /// The outcome, if there is one yet.
    #[doc(hidden)]
    pub fn outcome(&self) -> Option<Result<()>> {
        let view = self.core.view.lock();
        if view.generation != self.generation {
            return Some(Err(Error::Truncated(self.core.home.name.clone())));
        }
        if view.ends().get(self.end) >= self.goal {
            Some(Ok(()))
        } else if view.is_following && matches!(self.end, End::HighWatermark | End::LastStable) {
            Some(Err(Error::NotLeader(self.core.home.name.clone())))
        } else {
            view.stopped.clone().map(Err)
        }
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
                None => {
                    let Core { appended, settled, .. } = &*self.core;
                    Some(if self.end == End::Written { appended } else { settled }.listen())
                }
            };
        }
    }
}

impl fmt::Debug for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Wait({} {:?} >= {})", self.core.home.name, self.end, self.goal)
    }
}
