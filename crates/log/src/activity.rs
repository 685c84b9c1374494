//! Which logs have changed lately, so that periodic work need not visit the others.

use std::collections::BTreeSet;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::{Id, LogName};

/// The lists of a store. A log enters one only when its [`Listed`] says that it is not there yet.
#[derive(Default)]
pub(crate) struct Activity {
    /// The logs that the next checkpoint must flush.
    active: Mutex<BTreeSet<LogName>>,
    /// The replicated logs that the store's owner should look at, by topic id and partition.
    stirred: Mutex<Vec<(Id, u32)>>,
    /// The owner's task, while it waits for that list to have an entry.
    owner: Mutex<Option<Waker>>,
}

/// One log's place in those lists.
#[derive(Default)]
pub(crate) struct Listed {
    pub phase: Phase,
    pub is_stirred: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// A flush would find nothing to do.
    #[default]
    Quiet,
    Active,
    /// A checkpoint is flushing it. It will be quiet unless it changes meanwhile.
    Settling,
}

impl Activity {
    pub fn activate(&self, log: &LogName) {
        self.active.lock().insert(log.clone());
    }

    pub fn deactivate(&self, log: &LogName) {
        self.active.lock().remove(log);
    }

    pub fn active(&self) -> Vec<LogName> {
        self.active.lock().iter().cloned().collect()
    }

    pub fn stir(&self, topic_id: Id, partition: u32) {
        self.stirred.lock().push((topic_id, partition));
        if let Some(owner) = self.owner.lock().take() {
            owner.wake();
        }
    }

    pub fn poll_stirred(&self, context: &Context) -> Poll<()> {
        *self.owner.lock() = Some(context.waker().clone());
        if self.stirred.lock().is_empty() { Poll::Pending } else { Poll::Ready(()) }
    }

    pub fn take_stirred(&self) -> Vec<(Id, u32)> {
        std::mem::take(&mut self.stirred.lock())
    }
}
