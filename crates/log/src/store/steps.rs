//! A store's background work: steps that run what is due, and the threads that drive them.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Shared;
use crate::env::Chore;
use crate::log::Job;
use crate::{Error, Result, Timestamp};

/// Retention first runs this soon, so that a store which is restarted often still has it.
const FIRST_RETENTION: Duration = Duration::from_secs(30);
/// However many producers there are, none is forgotten sooner than this.
const SHORTEST_SILENCE: Duration = Duration::from_secs(10);

impl Shared {
    /// Syncs every log that waits for it.
    pub fn commit(&self) {
        let due = self.env.commits.take(self.env.now());
        due.iter().filter_map(|log| log.upgrade()).for_each(|log| log.commit());
    }

    /// Does the chores that are due. One that fails is reported, and the others go on.
    pub fn do_chores(&self) {
        for chore in self.env.chores.take(self.env.now()) {
            match chore {
                Chore::Delete(paths) => self.delete(&paths),
                // Closing the store saves everything anyway.
                _ if self.env.chores.is_stopped() => {}
                Chore::Flush(log) => self.report(log.upgrade().map_or(Ok(()), |log| log.flush())),
                Chore::Checkpoint => self.checkpoint(),
                Chore::Retention => {
                    self.schedule_retention(Duration::MAX);
                    self.clean_routinely(Job::Retention, self.open_logs());
                }
                Chore::Trimmed(log) if self.options.cleaner.retention_interval.is_some() => {
                    self.clean_routinely(Job::Retention, log.upgrade().into_iter().collect());
                }
                Chore::Trimmed(_) => {}
            }
        }
    }

    /// Compacts, if it is time to look.
    pub fn do_compactions(&self) {
        if !self.env.compactions.take(self.env.now()).is_empty() {
            self.clean_routinely(Job::Compaction, self.open_logs());
            self.schedule_compaction();
        }
    }

    /// Does the deletions that still wait for their time, because nobody will after this.
    pub(super) fn finish_deletions(&self) {
        for chore in self.env.chores.take(Timestamp(i64::MAX)) {
            if let Chore::Delete(paths) = chore {
                self.delete(&paths);
            }
        }
    }

    /// What cannot be removed now is tried again after the next checkpoint interval.
    fn delete(&self, paths: &[PathBuf]) {
        let failed = paths
            .iter()
            .filter(|path| self.env.disk.remove(path).inspect_err(|e| self.env.report(e)).is_err());
        let failed: Vec<_> = failed.cloned().collect();
        if !failed.is_empty() {
            self.schedule(self.options.checkpoint_interval, Chore::Delete(failed));
        }
    }

    /// Flushing every log here also retries whatever flush has failed since the last time.
    fn checkpoint(&self) {
        self.schedule(self.options.checkpoint_interval, Chore::Checkpoint);
        self.expire_producers();
        self.open_logs().iter().for_each(|log| self.report(log.flush()));
        self.report(self.env.checkpoints.save());
    }

    fn expire_producers(&self) {
        let (logs, mut silence) = (self.open_logs(), self.options.producer_expiry);
        let left = |silence| logs.iter().map(|log| log.expire_producers(silence)).sum::<usize>();
        while left(silence) > self.options.max_producers && silence / 2 >= SHORTEST_SILENCE {
            silence /= 2;
        }
        if silence < self.options.producer_expiry {
            let most = self.options.max_producers;
            tracing::warn!("more than {most} producers; forgot those silent for {silence:.0?}");
        }
    }

    pub(super) fn schedule_routine(&self) {
        self.schedule(self.options.checkpoint_interval, Chore::Checkpoint);
        self.schedule_retention(FIRST_RETENTION);
        self.schedule_compaction();
    }

    fn schedule_retention(&self, at_latest: Duration) {
        if let Some(interval) = self.options.cleaner.retention_interval {
            self.schedule(interval.min(at_latest), Chore::Retention);
        }
    }

    fn schedule_compaction(&self) {
        if let Some(interval) = self.options.cleaner.compaction_interval {
            self.env.compactions.add(self.after(interval), ());
        }
    }

    fn schedule(&self, interval: Duration, chore: Chore) {
        self.env.chores.add(self.after(interval), chore);
    }

    /// Never now, or a routine would leave no time for anything else.
    fn after(&self, interval: Duration) -> Timestamp {
        self.env.now().plus(interval.max(Duration::from_millis(1)))
    }

    fn report(&self, done: Result<()>) {
        match done {
            // A log reports its own failure, once.
            Ok(()) | Err(Error::Failed { .. }) => {}
            Err(error) => self.env.report(&error),
        }
    }

    pub(super) fn start_threads(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
        type Driver = (&'static str, fn(&Shared) -> bool, fn(&Shared));
        let drivers: [Driver; 3] = [
            ("chiplog-commit", |shared| shared.env.commits.wait(shared.env.now()), Self::commit),
            ("chiplog-chores", |shared| shared.env.chores.wait(shared.env.now()), Self::do_chores),
            (
                "chiplog-compact",
                |shared| shared.env.compactions.wait(shared.env.now()),
                Self::do_compactions,
            ),
        ];
        for (name, wait, step) in drivers {
            let shared = self.clone();
            let thread = thread::Builder::new().name(name.into()).spawn(move || {
                while wait(&shared) {
                    step(&shared);
                }
            });
            threads.push(thread.map_err(|e| Error::io("start a thread for", &self.env.dir, e))?);
        }
        Ok(())
    }
}
