//! Running a store's background tasks when they are due.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::cleaner::Cleaner;
use super::commit::GroupCommit;
use super::eviction::evict;
use super::logs::LogSet;
use super::parking::Parking;
use super::scrub::Scrubber;
use crate::env::Env;
use crate::task::{Flush, Maintain, Task, sync_each};
use crate::{Error, Result};

/// Retention first runs this soon, so that a store which is restarted often still has it.
const FIRST_RETENTION: Duration = Duration::from_secs(30);
/// The same for the scrub.
const FIRST_SCRUB: Duration = Duration::from_mins(1);
/// However many producers there are, none is forgotten sooner than this.
const SHORTEST_SILENCE: Duration = Duration::from_secs(10);
/// As Kafka's `replica.high.watermark.checkpoint.interval.ms`.
const HIGH_WATERMARK_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct TaskRunner {
    pub env: Arc<Env>,
    pub logs: Arc<LogSet>,
    pub parking: Arc<Parking>,
    pub commits: Arc<GroupCommit>,
    pub cleaner: Arc<Cleaner>,
    pub scrubber: Arc<Scrubber>,
    pub checkpoint_interval: Duration,
    pub producer_expiry: Mutex<Duration>,
    pub max_producers: usize,
}

impl TaskRunner {
    /// Schedules the first run of each task that repeats.
    pub fn schedule_routine(&self) {
        self.env.schedule(self.checkpoint_interval, Task::Checkpoint);
        self.env.schedule(HIGH_WATERMARK_INTERVAL, Task::HighWatermarks);
        self.cleaner.schedule_retention(FIRST_RETENTION);
        self.cleaner.schedule_compaction();
        self.scrubber.schedule(FIRST_SCRUB);
    }

    /// Runs the tasks that are due. One that fails is reported, and the others go on.
    pub fn run_tasks(&self) {
        let mut tasks = self.env.tasks.take(self.env.now()).into_iter().peekable();
        while let Some(task) = tasks.next() {
            match task {
                // Closing the store saves everything anyway.
                _ if self.env.tasks.is_stopped() => {}
                Task::Flush(log) => {
                    let mut logs = Vec::from_iter(log.upgrade());
                    while let Some(Task::Flush(log)) =
                        tasks.next_if(|next| matches!(next, Task::Flush(_)))
                    {
                        logs.extend(log.upgrade());
                    }
                    self.flush(&logs, |log| log.flush());
                }
                Task::BoundRecovery => self.bound_recovery(),
                Task::Checkpoint => self.checkpoint(),
                Task::HighWatermarks => self.record_high_watermarks(),
                Task::Scrub => self.scrubber.scrub_a_little(),
                Task::MakeRoom => self.make_room(),
                Task::Evict => evict(&self.logs, &self.cleaner),
                Task::Retention => {
                    self.cleaner.schedule_retention(Duration::MAX);
                    self.cleaner.retain_routinely(self.logs.all_open());
                    self.parking.request_retention();
                }
                Task::Visit => self.parking.visit_some(|logs| self.cleaner.retain_routinely(logs)),
                Task::Trimmed(name) => {
                    let mut names = vec![name];
                    while let Some(Task::Trimmed(name)) =
                        tasks.next_if(|next| matches!(next, Task::Trimmed(_)))
                    {
                        names.push(name);
                    }
                    self.cleaner.retain_trimmed(&names);
                }
            }
        }
    }

    fn open_logs(&self) -> Vec<Arc<impl Maintain + use<>>> {
        self.logs.all_open()
    }

    fn active_logs(&self) -> Vec<Arc<impl Maintain + use<>>> {
        self.logs.active()
    }

    fn flush<L: Flush + ?Sized>(&self, logs: &[Arc<L>], flush: impl Fn(&L) -> Result<()> + Sync) {
        // Closing the store saves everything anyway.
        let flush = |log: &L| if self.env.tasks.is_stopped() { Ok(()) } else { flush(log) };
        sync_each(logs, self.env.disk.depth, flush).into_iter().for_each(|done| self.report(done));
    }

    /// Runs each time that a quarter of the limit has been appended.
    fn bound_recovery(&self) {
        let mut logs: Vec<_> =
            self.active_logs().into_iter().map(|log| (log.unflushed_bytes(), log)).collect();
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
        self.flush(&largest, Flush::flush);
    }

    fn make_room(&self) {
        self.env.report(&Error::Full(self.env.dir.clone()));
        self.open_logs().iter().for_each(|log| self.report(log.release_runway(true)));
        self.env.tasks.hasten(|task| matches!(task, Task::Retention));
        self.env.deletions.hasten(|_| true);
    }

    /// A log whose flush has failed is active, so this tries again. Quiet logs cost no system call.
    fn checkpoint(&self) {
        self.env.schedule(self.checkpoint_interval, Task::Checkpoint);
        self.expire_producers();
        self.parking.end_visits();
        let logs = self.open_logs();
        self.commits.check_journal_presence();
        logs.iter().for_each(|log| log.age_trust());
        logs.iter().for_each(|log| self.report(log.release_runway(false)));
        self.flush(&self.active_logs(), Maintain::settle);
        self.report(self.logs.services.checkpoints.save());
        self.logs.services.journal.end_lap();
        // This makes the reserve whole again, also if nobody appends.
        let _ = self.env.space.look_for_room(0);
    }

    /// After a crash, a replica has only these by which to notice that its leader lacks records.
    fn record_high_watermarks(&self) {
        self.env.schedule(HIGH_WATERMARK_INTERVAL, Task::HighWatermarks);
        let checkpoints = &self.logs.services.checkpoints;
        let replicated =
            self.active_logs().iter().filter(|log| log.record_high_watermark()).count();
        if checkpoints.are_texts_misleading() {
            self.report(checkpoints.save());
        } else if replicated > 0 {
            // A flush may have recorded a mark without saving it. An unchanged table is not written.
            self.report(checkpoints.save_table());
        }
    }

    fn expire_producers(&self) {
        let expiry = *self.producer_expiry.lock();
        let (logs, mut silence) = (self.open_logs(), expiry);
        let left = |silence| logs.iter().map(|log| log.expire_producers(silence)).sum::<usize>();
        while left(silence) > self.max_producers && silence / 2 >= SHORTEST_SILENCE {
            silence /= 2;
        }
        if silence < expiry {
            let most = self.max_producers;
            tracing::warn!(
                "the logs knew more than {most} producers (max.producer.ids), and forgot those that have been silent for {silence:.0?}"
            );
        }
    }

    fn report(&self, done: Result<()>) {
        match done {
            // A log reports its own failure, once.
            Ok(()) | Err(Error::Failed { .. }) => {}
            Err(error) => self.env.report(&error),
        }
    }
}
