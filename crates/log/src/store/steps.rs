//! A store's background work: steps that run what is due, and the threads that drive them.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Shared;
use crate::env::{Chore, Env};
use crate::fs::sys;
use crate::log::{Core, Job};
use crate::{Error, Result, Timestamp};

/// Retention first runs this soon, so that a store which is restarted often still has it.
const FIRST_RETENTION: Duration = Duration::from_secs(30);
/// The same for the scrub.
const FIRST_SCRUB: Duration = Duration::from_mins(1);
/// Deletions that have gone on for this long no longer pause.
const LONGEST_PATIENCE: Duration = Duration::from_mins(1);
/// However many producers there are, none is forgotten sooner than this.
const SHORTEST_SILENCE: Duration = Duration::from_secs(10);
/// As Kafka's `replica.high.watermark.checkpoint.interval.ms`.
const HIGH_WATERMARK_INTERVAL: Duration = Duration::from_secs(5);

impl Shared {
    /// Does the chores that are due. One that fails is reported, and the others go on.
    pub fn do_chores(&self) {
        let mut chores = self.env.chores.take(self.env.now()).into_iter().peekable();
        while let Some(chore) = chores.next() {
            match chore {
                // Closing the store saves everything anyway.
                _ if self.env.chores.is_stopped() => {}
                Chore::Flush(log) => {
                    let mut logs = Vec::from_iter(log.upgrade());
                    while let Some(Chore::Flush(log)) =
                        chores.next_if(|next| matches!(next, Chore::Flush(_)))
                    {
                        logs.extend(log.upgrade());
                    }
                    self.flush(&logs);
                }
                Chore::BoundRecovery => self.bound_recovery(),
                Chore::Checkpoint => self.checkpoint(),
                Chore::HighWatermarks => self.record_high_watermarks(),
                Chore::Scrub => self.scrub_a_little(),
                Chore::MakeRoom => self.make_room(),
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

    /// Does the deletions that are due by `time`.
    pub fn do_deletions(&self, time: Timestamp) {
        let began = Instant::now();
        self.env.deletions.take(time).iter().for_each(|paths| self.delete(paths, began));
    }

    /// What cannot be removed now is tried again after the next checkpoint interval.
    fn delete(&self, paths: &[PathBuf], began: Instant) {
        let remove = |path: &PathBuf| {
            if path.parent() == Some(&self.env.dir) {
                // Until the table forgets a log, only its renamed directory shows that it is not lost.
                self.env.checkpoints.save_table()?;
            }
            // It takes a third of the disk's time, unless room is wanted now or it falls behind.
            let mut resumed = Instant::now();
            self.env.disk.remove_in_steps(path, || {
                if !self.env.is_full() && began.elapsed() < LONGEST_PATIENCE {
                    self.env.deletions.pause(2 * resumed.elapsed());
                }
                resumed = Instant::now();
            })
        };
        let failed =
            paths.iter().filter(|path| remove(path).inspect_err(|e| self.env.report(e)).is_err());
        let failed: Vec<_> = failed.cloned().collect();
        if !failed.is_empty() {
            self.env.deletions.add(self.after(self.options.checkpoint_interval), failed);
        }
    }

    /// Runs each time that a quarter of the limit has been appended.
    fn bound_recovery(&self) {
        let mut logs: Vec<_> =
            self.open_logs().into_iter().map(|log| (log.unflushed_bytes(), log)).collect();
        let (mut total, quarter) =
            (logs.iter().map(|(bytes, _)| bytes).sum::<u64>(), self.env.flush_stride);
        if total < 2 * quarter {
            return;
        }
        logs.sort_by_key(|(bytes, _)| *bytes);
        let mut largest = Vec::new();
        while let Some((bytes, log)) = logs.pop().filter(|_| total > quarter) {
            largest.push(log);
            total -= bytes;
        }
        self.flush(&largest);
    }

    fn flush(&self, logs: &[Arc<Core>]) {
        // Closing the store saves everything anyway.
        let flush = |log: &Core| if self.env.chores.is_stopped() { Ok(()) } else { log.flush() };
        self.sync_each(logs, flush).into_iter().for_each(|flushed| self.report(flushed));
    }

    fn make_room(&self) {
        self.env.report(&Error::Full(self.env.dir.clone()));
        self.open_logs().iter().for_each(|log| self.report(log.rest(true)));
        self.env.chores.hasten(|chore| matches!(chore, Chore::Retention));
        self.env.deletions.hasten(|_| true);
    }

    /// Flushing every log here also retries whatever flush has failed since the last time.
    fn checkpoint(&self) {
        self.schedule(self.options.checkpoint_interval, Chore::Checkpoint);
        self.expire_producers();
        let logs = self.open_logs();
        self.check_journal_presence();
        logs.iter().for_each(|log| log.age_trust());
        logs.iter().for_each(|log| self.report(log.rest(false)));
        self.flush(&logs);
        self.report(self.env.checkpoints.save());
        self.env.journal.turn(&self.env);
        // This makes the reserve whole again, also if nobody appends.
        let _ = self.env.look_for_room(0);
    }

    /// After a crash, they are all that a replica has to hold against a leader that lacks records.
    fn record_high_watermarks(&self) {
        self.schedule(HIGH_WATERMARK_INTERVAL, Chore::HighWatermarks);
        // A flush may have noted a mark without saving it. A table that is unchanged is not written.
        if self.open_logs().iter().filter(|log| log.note_high_watermark()).count() > 0 {
            self.report(self.env.checkpoints.save_table());
        }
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
        self.schedule(HIGH_WATERMARK_INTERVAL, Chore::HighWatermarks);
        self.schedule_retention(FIRST_RETENTION);
        self.schedule_compaction();
        self.schedule_scrub(FIRST_SCRUB);
    }

    pub(super) fn schedule_scrub(&self, at_latest: Duration) {
        if let Some(interval) = self.options.scrub.interval {
            self.schedule(interval.min(at_latest), Chore::Scrub);
        }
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

    pub(super) fn schedule(&self, interval: Duration, chore: Chore) {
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
        for Driver { name, gives_way, wait, step } in DRIVERS {
            let shared = self.clone();
            let thread = thread::Builder::new().name(name.into()).spawn(move || {
                if gives_way {
                    sys::give_way();
                }
                while wait(&shared.env) {
                    step(&shared);
                }
            });
            threads.push(thread.map_err(|e| Error::io("start a thread for", &self.env.dir, e))?);
        }
        Ok(())
    }
}

/// A thread that runs one step whenever its agenda may have something due.
struct Driver {
    name: &'static str,
    /// Set for a step that needs a core for long.
    gives_way: bool,
    wait: fn(&Env) -> bool,
    step: fn(&Shared),
}

const DRIVERS: [Driver; 5] = [
    Driver {
        name: "chiplog-commit",
        gives_way: false,
        wait: |env| env.commits.wait(env.now()),
        step: Shared::commit,
    },
    Driver {
        name: "chiplog-release",
        gives_way: false,
        wait: |env| env.releases.wait(env.now()),
        step: Shared::release,
    },
    Driver {
        name: "chiplog-chores",
        gives_way: false,
        wait: |env| env.chores.wait(env.now()),
        step: Shared::do_chores,
    },
    Driver {
        name: "chiplog-delete",
        gives_way: false,
        wait: |env| env.deletions.wait(env.now()),
        step: |shared| shared.do_deletions(shared.env.now()),
    },
    Driver {
        name: "chiplog-compact",
        gives_way: true,
        wait: |env| env.compactions.wait(env.now()),
        step: Shared::do_compactions,
    },
];
