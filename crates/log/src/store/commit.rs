//! The two steps that use the journal: committing, and releasing a full lap.

use std::collections::BTreeSet;
use std::sync::Weak;
use std::time::Duration;

use super::{Shared, Store};
use crate::error::if_found;
use crate::journal::Group;
use crate::log::{Core, Pending};
use crate::{Durability, Error, Result, parallel};

/// A group that has grown this large is synced, and the rest of the commit forms another.
const LARGEST_GROUP: usize = 4 << 20;
/// How long a release that failed waits for its next try.
const RETRY: Duration = Duration::from_secs(10);

#[doc(hidden)]
impl Store {
    /// Why no synced log takes writes, if none does: the journal is gone, or its sync has failed.
    pub fn failure(&self) -> Option<Error> {
        self.shared().env.journal.failure().cloned()
    }
}

impl Shared {
    /// Makes durable what every log that waits for it has appended. Appends that arrive meanwhile
    /// go with the next commit.
    pub fn commit(&self) {
        let due = self.env.commits.take(self.env.now());
        // Once a second is cheap, and bounds what is acknowledged into files that have no name.
        let second = self.env.now().0 / 1000;
        if self.env.journal.is_first_commit_in(second) {
            self.check_journal_presence();
        }
        due.iter().filter_map(Weak::upgrade).for_each(|log| log.check_presence_in(second));
        let (mut group, mut grouped, mut large) = (self.group.lock(), Vec::new(), Vec::new());
        for pending in due.iter().filter_map(|log| log.upgrade()?.take_pending()) {
            let is_small = pending.size() <= self.options.journaled_bytes;
            if is_small && self.env.journal.failure().is_none() && pending.add_to(&mut group) {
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
            *group = Group::default();
        }
        parallel::map(&large, self.env.disk.depth, Pending::sync);
        if let Err(error) = self.env.journal.settle(&self.env) {
            self.fail_synced_logs(&error);
        }
    }

    /// Adds to `left` the logs that must sync their own segments after all.
    fn commit_group(&self, group: &mut Group, grouped: &mut Vec<Pending>, left: &mut Vec<Pending>) {
        let committed = self.env.journal.commit(&self.env, group);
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
    pub(super) fn check_journal_presence(&self) {
        let journal = &self.env.journal;
        let Some(loss) =
            journal.failure().is_none().then(|| journal.find_loss(&self.env.disk)).flatten()
        else {
            return;
        };
        self.env.report(&loss);
        self.fail_synced_logs(&loss);
        for rescued in self.sync_each(&self.open_logs(), Core::rescue_journaled) {
            // A log whose directory is gone too has nothing to save.
            let _ = if_found(rescued).inspect_err(|error| self.env.report(error));
        }
    }

    fn fail_synced_logs(&self, cause: &Error) {
        let logs = self.open_logs();
        let synced =
            logs.iter().filter(|log| log.home.config.load().durability == Durability::Synced);
        synced.for_each(|log| _ = log.fail(cause.clone()));
    }

    /// Frees the file of the lap before, if that is due.
    pub fn release(&self) {
        if self.env.releases.take(self.env.now()).is_empty() {
            return;
        }
        if let Err(error) = self.release_previous_lap() {
            self.env.report(&error);
            self.env.releases.add(self.env.now().plus(RETRY), ());
        }
    }

    fn release_previous_lap(&self) -> Result<()> {
        let env = &self.env;
        let Some((lap, holders)) = env.journal.previous() else { return Ok(()) };
        let (open, logs): (Vec<_>, Vec<_>) = holders
            .iter()
            .filter_map(|(generation, (_, log))| Some((*generation, log.upgrade()?)))
            .unzip();
        let outcomes = open.into_iter().zip(self.sync_each(&logs, Core::sync_to_end));
        let synced: BTreeSet<_> = outcomes
            .filter_map(|(generation, outcome)| outcome.ok().map(|()| generation))
            .collect();
        let is_stuck = |generation: &u64, name| {
            !synced.contains(generation)
                && env.checkpoints.get(name).is_some_and(|log| log.generation == *generation)
        };
        let stuck = holders.iter().filter(|(generation, (name, _))| is_stuck(generation, name));
        let stuck: BTreeSet<_> = stuck.map(|(generation, _)| *generation).collect();
        if !stuck.is_empty() {
            env.journal.set_aside(&env.disk, lap, &stuck)?;
        }
        self.open_logs().iter().for_each(|log| log.note_durable_end());
        env.checkpoints.change_table(|table| table.lap = lap + 1);
        env.checkpoints.save_table()?;
        env.journal.release();
        Ok(())
    }
}
