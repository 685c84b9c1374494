//! Work that waits for a step to do it.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::Timestamp;

/// A time that has always come.
pub(crate) const AT_ONCE: Timestamp = Timestamp(i64::MIN);

/// Items that each fall due at some time on the steady clock.
pub(crate) struct Agenda<T> {
    state: Mutex<AgendaState<T>>,
    changed: Condvar,
}

struct AgendaState<T> {
    items: Vec<(Timestamp, T)>,
    stopped: bool,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        let state = AgendaState { items: Vec::new(), stopped: false };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }
}

impl<T> Agenda<T> {
    pub fn add(&self, due: Timestamp, item: T) {
        self.add_all(due, [item]);
    }

    /// Whoever takes one of them takes all.
    pub fn add_all(&self, due: Timestamp, items: impl IntoIterator<Item = T>) {
        self.state.lock().items.extend(items.into_iter().map(|item| (due, item)));
        self.changed.notify_one();
    }

    /// Removes what is due, in the order in which it was added.
    pub fn take(&self, now: Timestamp) -> Vec<T> {
        let mut state = self.state.lock();
        state.items.extract_if(.., |(due, _)| *due <= now).map(|(_, item)| item).collect()
    }

    /// Removes the first item that is due, for one of several threads.
    pub fn take_first(&self, now: Timestamp) -> Option<T> {
        self.state.lock().items.extract_if(.., |(due, _)| *due <= now).next().map(|(_, item)| item)
    }

    /// Makes the items that are `wanted` due now.
    pub fn hasten(&self, wanted: impl Fn(&T) -> bool) {
        self.state
            .lock()
            .items
            .iter_mut()
            .filter(|(_, item)| wanted(item))
            .for_each(|(due, _)| *due = AT_ONCE);
        self.changed.notify_one();
    }

    /// Sleeps until something may be due. Returns false once the agenda is stopped.
    pub fn wait(&self, now: Timestamp) -> bool {
        // Due times count the time for which the machine was suspended, and this sleep does not.
        const LONGEST_SLEEP: Duration = Duration::from_secs(60);
        let mut state = self.state.lock();
        match state.items.iter().map(|(due, _)| due.since(now)).min() {
            _ if state.stopped => {}
            Some(Duration::ZERO) => {}
            Some(sleep) => _ = self.changed.wait_for(&mut state, sleep.min(LONGEST_SLEEP)),
            None => self.changed.wait(&mut state),
        }
        !state.stopped
    }

    /// Sleeps for `span`, whatever falls due. Returns false once the agenda is stopped.
    pub fn pause(&self, span: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.stopped, span);
        !state.stopped
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.changed.notify_all();
    }
}
