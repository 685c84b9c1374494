//! The two steps that use the journal: committing, and releasing a full lap.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::logs::LogSet;
use crate::env::Env;
use crate::error::if_found;
use crate::journal::{CommitGroup, Journal};
use crate::log::{Committer, OpenLog, Pending};
use crate::task::sync_each;
use crate::{Durability, Error, Result, parallel};

/// A group that has grown this large is synced, and the rest of the commit forms another.
const LARGEST_GROUP: usize = 4 << 20;
/// How long a release that failed waits for its next try.
const RETRY: Duration = Duration::from_secs(10);

pub(crate) struct GroupCommit {
    env: Arc<Env>,
    journal: Arc<Journal<Committer>>,
    logs: Arc<LogSet>,
    /// The most that one log puts into the journal in one commit.
    journaled_bytes: usize,
    /// Empty between commits.
    group: Mutex<CommitGroup<Committer>>,
}

impl GroupCommit {
    pub fn new(logs: Arc<LogSet>, journaled_bytes: usize) -> Self {
        let (env, journal) = (logs.services.env.clone(), logs.services.journal.clone());
        Self { env, journal, logs, journaled_bytes, group: Mutex::default() }
    }

    /// Makes durable what every log that waits for it has appended. Appends that arrive meanwhile
    /// go with the next commit.
    pub fn commit(&self) {
        let due = self.journal.commits.take(self.env.now());
        // Once a second is cheap, and bounds what is acknowledged into files that have no name.
        let second = self.env.now().0 / 1000;
        if self.journal.is_first_commit_in(second) {
            self.check_journal_presence();
        }
        due.iter().filter_map(Weak::upgrade).for_each(|log| log.check_presence_in(second));
        let (mut group, mut grouped, mut large) = (self.group.lock(), Vec::new(), Vec::new());
        for pending in due.iter().filter_map(|log| log.upgrade()?.take_pending()) {
            let is_small = pending.size() <= self.journaled_bytes;
            if is_small && self.journal.failure().is_none() && pending.add_to(&mut group) {
                grouped.push(pending);
            } else {
                large.push(pending);
            }
            if group.size() >= LARGEST_GROUP {
                self.commit_group(&mut group, &mut grouped, &mut large);
            }
        }
        if !grouped.is_empty() {
            self.commit_group(&mut group, &mut grouped, &mut large);
        } else if due.iter().all(|log| log.strong_count() == 0) {
            // Only the journal's timer has come, so the logs are quiet.
            *group = CommitGroup::default();
        }
        parallel::map(&large, self.env.disk.depth, Pending::sync);
        if let Err(error) = self.journal.sync_if_due(&self.env) {
            self.fail_synced_logs(&error);
        }
    }

    /// Adds to `left` the logs that must sync their own segments after all.
    fn commit_group(
        &self,
        group: &mut CommitGroup<Committer>,
        grouped: &mut Vec<Pending>,
        left: &mut Vec<Pending>,
    ) {
        let committed = self.journal.commit(&self.env, group);
        group.clear();
        match committed {
            Ok(true) => grouped.drain(..).for_each(Pending::complete),
            Ok(false) => left.append(grouped),
            Err(error) => {
                self.fail_synced_logs(&error);
                left.append(grouped);
            }
        }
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

    /// Frees the file of the lap before, if that is due.
    pub fn release(&self) {
        if self.journal.releases.take(self.env.now()).is_empty() {
            return;
        }
        if let Err(error) = self.release_previous_lap() {
            self.env.report(&error);
            self.journal.releases.add(self.env.now().plus(RETRY), ());
        }
    }

    fn release_previous_lap(&self) -> Result<()> {
        let (env, checkpoints) = (&self.env, &self.logs.services.checkpoints);
        let Some((lap, holders)) = self.journal.previous() else { return Ok(()) };
        let (open, logs): (Vec<_>, Vec<_>) = holders
            .iter()
            .filter_map(|(generation, (_, log))| Some((*generation, log.upgrade()?)))
            .unzip();
        let outcomes =
            open.into_iter().zip(sync_each(&logs, env.disk.depth, Committer::sync_to_end));
        let synced: BTreeSet<_> = outcomes
            .filter_map(|(generation, outcome)| outcome.ok().map(|()| generation))
            .collect();
        let is_stuck = |generation: &u64, name| {
            !synced.contains(generation)
                && checkpoints.get(name).is_some_and(|log| log.generation == *generation)
        };
        let stuck = holders.iter().filter(|(generation, (name, _))| is_stuck(generation, name));
        let stuck: BTreeSet<_> = stuck.map(|(generation, _)| *generation).collect();
        if !stuck.is_empty() {
            self.journal.set_aside(&env.disk, lap, &stuck)?;
        }
        self.logs.all_open().iter().for_each(|log| log.recorder.record_durable_end());
        checkpoints.change_table(|table| table.lap = lap + 1);
        checkpoints.save_table()?;
        self.journal.release();
        Ok(())
    }
}
