//! The commit step: making appends durable, through the journal or in their own segments.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::logs::LogSet;
use super::write_back::WriteBackPacer;
use crate::agenda::{AT_ONCE, Agenda};
use crate::env::Env;
use crate::error::if_found;
use crate::journal::{Journal, ReleaseWork};
use crate::log::{Committer, OpenLog, Pending};
use crate::task::sync_each;
use crate::{Durability, Error};

/// A group that has grown this large is synced, and the rest of the commit forms another.
const LARGEST_GROUP: usize = 4 << 20;

pub(crate) struct GroupCommit {
    env: Arc<Env>,
    journal: Arc<Journal<Committer>>,
    logs: Arc<LogSet>,
    /// The most that one log puts into the journal in one commit. The journal saves the log a sync
    /// of its own, and costs a second write of each byte.
    journaled_bytes: usize,
    /// Logs that sync their own segments. Other threads do that, so no commit waits for them.
    pub own_syncs: Agenda<Weak<Committer>>,
    write_back: Mutex<WriteBackPacer<Weak<Committer>>>,
}

impl GroupCommit {
    pub fn new(logs: Arc<LogSet>, journaled_bytes: usize) -> Self {
        let (env, journal) = (logs.services.env.clone(), logs.services.journal.clone());
        let (own_syncs, write_back) = Default::default();
        Self { env, journal, logs, journaled_bytes, own_syncs, write_back }
    }

    /// Makes durable what every log that waits for it has appended, or leaves the log to sync
    /// itself. Appends that arrive meanwhile go with the next commit.
    pub fn commit(&self) {
        let now = self.env.now();
        let due = Vec::from_iter(self.journal.commits.take(now).iter().filter_map(Weak::upgrade));
        // Once a second is cheap, and bounds what is acknowledged into files that have no name.
        let second = now.0 / 1000;
        if self.journal.is_first_commit_in(second) {
            self.check_journal_presence();
        }
        due.iter().for_each(|log| log.check_presence_in(second));
        let mut pending = Vec::from_iter(distinct(due).filter_map(Pending::of));
        // A small write is answered first, whatever is committed with it.
        pending.sort_by_cached_key(Pending::size);
        let journaled = pending.partition_point(|log| log.size() <= self.journaled_bytes);
        self.leave_to_sync(pending.split_off(journaled));
        let mut pending = pending.into_iter();
        while pending.len() > 0 {
            self.commit_group(&mut pending);
        }
        if let Err(error) = self.journal.sync_if_due(&self.env) {
            self.fail_synced_logs(&error);
        }
    }

    /// Commits the next few of `pending` with one record of the journal.
    fn commit_group(&self, pending: &mut impl Iterator<Item = Pending>) {
        let Some(mut group) = self.journal.begin_commit() else {
            return self.leave_to_sync(pending);
        };
        let (mut grouped, mut left, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        while group.size() < LARGEST_GROUP
            && let Some(log) = pending.next()
        {
            match log.add_to(&mut group) {
                Ok(true) => grouped.push(log),
                Ok(false) => left.push(log),
                Err(error) => failures.push((log, error)),
            }
        }
        // Waiters are woken only once the journal is free again.
        let committed = Some(group).filter(|_| !grouped.is_empty()).map(|g| g.commit(&self.env));
        match committed.unwrap_or(Ok(false)) {
            Ok(true) => {
                grouped.iter().for_each(Pending::complete);
                self.pace_write_back(grouped.drain(..));
            }
            Ok(false) => {}
            Err(error) => self.fail_synced_logs(&error),
        }
        for (log, error) in failures {
            log.blame(error);
            left.push(log);
        }
        self.leave_to_sync(grouped.into_iter().chain(left));
    }

    fn pace_write_back(&self, committed: impl Iterator<Item = Pending>) {
        let mut pacer = self.write_back.lock();
        committed.for_each(|log| pacer.record(log.log(), log.size(), log.filled_steps()));
        for log in pacer.take_due() {
            self.journal.releases.add(AT_ONCE, ReleaseWork::WriteBack(log));
        }
    }

    fn leave_to_sync(&self, pending: impl IntoIterator<Item = Pending>) {
        for log in pending {
            self.own_syncs.add(AT_ONCE, Arc::downgrade(&log.into_own_sync()));
        }
    }

    /// The step that syncs the segments of one log. Returns false if no log was waiting for that.
    pub fn run_own_sync(&self) -> bool {
        let due = self.own_syncs.take_first(self.env.now());
        due.map(|log| log.upgrade().inspect(Committer::run_own_sync)).is_some()
    }

    /// Both steps, for a store without threads.
    #[cfg(any(test, feature = "simulation"))]
    pub fn commit_and_sync(&self) {
        self.commit();
        while self.run_own_sync() {}
    }

    /// Stops the logs that need the journal if one of its files has been taken away.
    pub fn check_journal_presence(&self) {
        let journal = &self.journal;
        let Some(loss) =
            journal.failure().is_none().then(|| journal.find_loss(&self.env.disk)).flatten()
        else {
            return;
        };
        self.env.report(&loss);
        self.fail_synced_logs(&loss);
        let rescue = |log: &OpenLog| log.committer.rescue_journaled();
        for rescued in sync_each(&self.logs.all_open(), self.env.disk.depth, rescue) {
            // A log whose directory is gone too has nothing to save.
            let _ = if_found(rescued).inspect_err(|error| self.env.report(error));
        }
    }

    fn fail_synced_logs(&self, cause: &Error) {
        let logs = self.logs.all_open();
        let synced =
            logs.iter().filter(|log| log.state.home.config.load().durability == Durability::Synced);
        synced.for_each(|log| _ = log.state.fail(cause.clone()));
    }
}

/// A log is on the agenda twice if it has asked for a commit, and has scheduled one too.
fn distinct(logs: Vec<Arc<Committer>>) -> impl Iterator<Item = Arc<Committer>> {
    let mut seen = std::collections::BTreeSet::new();
    logs.into_iter().filter(move |log| seen.insert(Arc::as_ptr(log)))
}
