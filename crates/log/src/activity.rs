//! Which logs have changed lately, so that periodic work need not visit the others.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::atomic::AtomicBool;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::{Id, LogName};

/// The lists of a store. A log enters one only when its [`Listed`] says that it is not there yet.
#[derive(Default)]
pub(crate) struct Activity {
    /// The logs that the next checkpoint must flush.
    active: Mutex<BTreeSet<LogName>>,
    /// The replicated logs that the store's owner should look at.
    pub stirred: Notices,
    /// The tiered logs that may have enough for an upload.
    pub grown: Notices,
    /// The logs whose contents have changed since the store's owner last noted their ends.
    pub changed: Notices,
    /// Whether the owner reads that list.
    pub lists_changed: AtomicBool,
}

/// Logs by topic id and partition, for one task of the store's owner.
#[derive(Default)]
pub(crate) struct Notices {
    logs: Mutex<Vec<(Id, u32)>>,
    waiting: Mutex<Option<Waker>>,
}

/// One log's place in those lists.
#[derive(Default)]
pub(crate) struct Listed {
    pub phase: Phase,
    pub is_stirred: bool,
    pub is_changed: bool,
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
}

impl Notices {
    pub fn add(&self, topic_id: Id, partition: u32) {
        self.logs.lock().push((topic_id, partition));
        if let Some(task) = self.waiting.lock().take() {
            task.wake();
        }
    }

    /// Completes when there is any.
    pub fn arrival(&self) -> impl Future<Output = ()> {
        poll_fn(|context| {
            *self.waiting.lock() = Some(context.waker().clone());
            if self.logs.lock().is_empty() { Poll::Pending } else { Poll::Ready(()) }
        })
    }

    pub fn take(&self) -> Vec<(Id, u32)> {
        std::mem::take(&mut self.logs.lock())
    }
}
