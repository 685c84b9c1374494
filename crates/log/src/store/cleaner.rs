//! Running retention and compaction over all logs. One that fails does not hold up the others.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::deletion_wait::ClockWatch;
use super::logs::LogSet;
use crate::cleaning::Throttle;
use crate::env::Env;
use crate::log::{Allowance, Compacted, OpenLog};
use crate::task::Task;
use crate::{Error, LogName, Result, Timestamp};

/// How a store runs retention and compaction. What they keep is in each log's [`LogConfig`](crate::LogConfig).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CleanerOptions {
    /// How often retention runs by itself. With `None`, it runs only in [`Store::clean`](crate::Store::clean).
    pub retention_interval: Option<Duration>,
    /// How often compaction looks for work by itself. With `None`, it runs only in [`Store::clean`](crate::Store::clean).
    pub compaction_interval: Option<Duration>,
    /// The memory for a pass's keys, at about 30 bytes each. More keys are sorted on the disk.
    pub memory: usize,
    /// The most that compaction reads and writes in a second.
    pub bytes_per_second: Option<u64>,
}

impl Default for CleanerOptions {
    fn default() -> Self {
        let (retention_interval, compaction_interval) =
            (Some(Duration::from_mins(5)), Some(Duration::from_secs(15)));
        Self { retention_interval, compaction_interval, memory: 32 << 20, bytes_per_second: None }
    }
}

/// What a call of [`Store::clean`](crate::Store::clean) did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cleaned {
    /// The size of the segments that retention deleted.
    pub deleted_bytes: u64,
    /// The size of the segments that compaction replaced.
    pub replaced_bytes: u64,
    /// The size of what it put in their place.
    pub written_bytes: u64,
    /// Its passes, over all logs.
    pub passes: u32,
    /// One for each log and job that failed.
    pub failures: Vec<Error>,
}

pub(crate) struct Cleaner {
    env: Arc<Env>,
    logs: Arc<LogSet>,
    clock_watch: Arc<ClockWatch>,
    options: Mutex<CleanerOptions>,
    compacting: Mutex<()>,
}

impl Cleaner {
    pub fn new(logs: Arc<LogSet>, clock_watch: Arc<ClockWatch>, options: CleanerOptions) -> Self {
        Self {
            env: logs.services.env.clone(),
            logs,
            clock_watch,
            options: Mutex::new(options),
            compacting: Mutex::new(()),
        }
    }

    /// A compaction that is under way keeps the options that it began with.
    pub fn set_options(&self, options: CleanerOptions) {
        let interval = options.compaction_interval;
        let has_new_interval =
            mem::replace(&mut *self.options.lock(), options).compaction_interval != interval;
        // If none is waiting, one is under way, and schedules the next itself.
        if has_new_interval && !self.env.compactions.take(Timestamp(i64::MAX)).is_empty() {
            self.schedule_compaction();
        }
    }

    fn options(&self) -> CleanerOptions {
        self.options.lock().clone()
    }

    /// Runs retention, and then compaction where it is due, on every open log.
    pub fn clean(&self) -> Cleaned {
        let mut cleaned = Cleaned::default();
        self.clock_watch.check_and_report();
        self.retain(&self.logs.all_open(), &mut cleaned);
        self.compact(self.logs.all_open(), &mut cleaned);
        cleaned
    }

    /// Applies retention in the background's way: logs that failed lately wait, and failures are reported.
    pub fn retain_routinely(&self, mut logs: Vec<Arc<OpenLog>>) {
        self.routinely(|cleaned| {
            logs.retain(|log| !log.retainer.backoff.is_waiting());
            self.retain(&logs, cleaned);
        });
    }

    /// Frees the space of logs whose starts were moved, unless retention runs only when it is called.
    pub fn retain_trimmed(&self, names: &[LogName]) {
        if self.options().retention_interval.is_some() {
            self.retain_routinely(names.iter().filter_map(|name| self.logs.get(name)).collect());
        }
    }

    /// The compaction step: compacts in the background's way, if it is time to look.
    pub fn run_compactions(&self) {
        if self.env.compactions.take(self.env.now()).is_empty() {
            return;
        }
        let mut logs = self.logs.all_open();
        self.routinely(|cleaned| {
            logs.retain(|log| log.compactor.may_have_work() && !log.compactor.backoff.is_waiting());
            self.compact(logs, cleaned);
        });
        self.schedule_compaction();
    }

    pub fn schedule_retention(&self, at_latest: Duration) {
        if let Some(interval) = self.options().retention_interval {
            self.env.schedule(interval.min(at_latest), Task::Retention);
        }
    }

    pub fn schedule_compaction(&self) {
        // The lock is held, so that no compaction is scheduled by an interval that has been replaced.
        if let Some(interval) = self.options.lock().compaction_interval {
            self.env.compactions.add(self.env.after(interval), ());
        }
    }

    fn routinely(&self, job: impl FnOnce(&mut Cleaned)) {
        self.clock_watch.check_and_report();
        let mut cleaned = Cleaned::default();
        job(&mut cleaned);
        cleaned.failures.iter().for_each(|failure| self.env.report(failure));
    }

    fn retain(&self, logs: &[Arc<OpenLog>], cleaned: &mut Cleaned) {
        // All starts move before any file is deleted, so that one write of the checkpoint covers them.
        let expired: Vec<_> = logs.iter().map(|log| log.retainer.expire()).collect();
        for (log, expired) in logs.iter().zip(expired) {
            let dropped = log.retainer.drop_expired().map(|bytes| {
                cleaned.deleted_bytes += bytes;
                self.env.meters.deleted_bytes.add(bytes);
                let (home, is_uploaded) = (&log.state.home, log.state.view().role.uploaded.0 > 0);
                if bytes > 0 && is_uploaded {
                    tracing::info!(
                        "freed {bytes} bytes of {} on the disk. Its history is in the bucket",
                        home.name
                    );
                } else if bytes > 0 {
                    tracing::info!("retention deleted {bytes} bytes of {}", home.name);
                }
            });
            let interval = self.options().retention_interval.unwrap_or_default();
            cleaned
                .failures
                .extend(log.retainer.backoff.record(interval, expired.and(dropped)).err());
        }
    }

    fn compact(&self, logs: Vec<Arc<OpenLog>>, cleaned: &mut Cleaned) {
        // One at a time, which is what bounds the memory.
        let (_turn, options) = (self.compacting.lock(), self.options());
        let mut due: Vec<_> = logs.into_iter().map(|log| (log.compactor.due(), log)).collect();
        let ratio = |(due, _): &(Result<Option<f64>>, _)| {
            due.as_ref().ok().copied().flatten().unwrap_or(0.0)
        };
        due.sort_by(|a, b| ratio(b).total_cmp(&ratio(a)));

        let throttle = Throttle::new(options.bytes_per_second, self.env.now());
        let mut allowance = Allowance { memory: options.memory, throttle };
        for (due, log) in due {
            let began = self.env.now();
            let outcome = due.and_then(|due| {
                due.map_or(Ok(Compacted::default()), |_| log.compactor.compact(&mut allowance))
            });
            match log
                .compactor
                .backoff
                .record(options.compaction_interval.unwrap_or_default(), outcome)
            {
                Ok(Compacted { passes, replaced, written }) => {
                    cleaned.passes += passes;
                    cleaned.replaced_bytes += replaced;
                    cleaned.written_bytes += written;
                    self.env.meters.compactions.add(passes.into());
                    self.env.meters.replaced_bytes.add(replaced);
                    self.env.meters.rewritten_bytes.add(written);
                    if replaced > 0 {
                        let took = self.env.now().since(began);
                        tracing::info!(
                            "compaction turned {replaced} bytes of {} into {written} in {took:?}",
                            log.state.home.name
                        );
                    }
                }
                Err(failure) => cleaned.failures.push(failure),
            }
        }
    }
}
