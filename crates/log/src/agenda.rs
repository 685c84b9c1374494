//! Work that waits for a step to do it.

use std::collections::{BTreeMap, VecDeque};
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

/// Each item has a number, which gives the order in which they were added.
struct AgendaState<T> {
    at_once: VecDeque<(u64, T)>,
    later: BTreeMap<(Timestamp, u64), T>,
    added: u64,
    stopped: bool,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        let (at_once, later, added, stopped) = Default::default();
        let state = AgendaState { at_once, later, added, stopped };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }
}

impl<T> AgendaState<T> {
    /// Moves the items that are `wanted`, of those that are due by `time`, to the ones that are due at once.
    fn bring_forward(&mut self, time: Timestamp, wanted: impl Fn(&T) -> bool) {
        let due = self.later.extract_if(..=(time, u64::MAX), |_, item| wanted(item));
        let before = self.at_once.len();
        self.at_once.extend(due.map(|((_, number), item)| (number, item)));
        if self.at_once.len() > before {
            self.at_once.make_contiguous().sort_by_key(|&(number, _)| number);
        }
    }
}

impl<T> Agenda<T> {
    pub fn add(&self, due: Timestamp, item: T) {
        self.add_all(due, [item]);
    }

    /// Whoever takes one of them takes all.
    pub fn add_all(&self, due: Timestamp, items: impl IntoIterator<Item = T>) {
        let mut state = self.state.lock();
        for item in items {
            state.added += 1;
            let number = state.added;
            match due {
                AT_ONCE => state.at_once.push_back((number, item)),
                due => _ = state.later.insert((due, number), item),
            }
        }
        drop(state);
        self.changed.notify_one();
    }

    /// Removes what is due, in the order in which it was added.
    pub fn take(&self, now: Timestamp) -> Vec<T> {
        let mut state = self.state.lock();
        state.bring_forward(now, |_| true);
        std::mem::take(&mut state.at_once).into_iter().map(|(_, item)| item).collect()
    }

    /// Removes the first item that is due, for one of several threads.
    pub fn take_first(&self, now: Timestamp) -> Option<T> {
        let mut state = self.state.lock();
        state.bring_forward(now, |_| true);
        state.at_once.pop_front().map(|(_, item)| item)
    }

    /// Makes the items that are `wanted` due now.
    pub fn hasten(&self, wanted: impl Fn(&T) -> bool) {
        self.state.lock().bring_forward(Timestamp(i64::MAX), wanted);
        self.changed.notify_one();
    }

    /// Sleeps until something may be due. Returns false once the agenda is stopped.
    pub fn wait(&self, now: Timestamp) -> bool {
        // Due times count the time for which the machine was suspended, and this sleep does not.
        const LONGEST_SLEEP: Duration = Duration::from_secs(60);
        let mut state = self.state.lock();
        match state.later.keys().next().map(|(due, _)| due.since(now)) {
            _ if state.stopped || !state.at_once.is_empty() => {}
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
