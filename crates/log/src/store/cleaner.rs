//! Running retention and compaction over all logs. One that fails does not hold up the others.

use std::sync::Arc;
use std::time::Duration;

use super::{Shared, Store};
use crate::cleaning::Throttle;
use crate::log::{Allowance, Compacted, Core, Job};
use crate::{Error, Result};

/// How a store runs retention and compaction. What they keep is in each log's [`LogConfig`](crate::LogConfig).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CleanerOptions {
    /// How often retention runs by itself. With `None`, it runs only in [`Store::clean`].
    pub retention_interval: Option<Duration>,
    /// How often compaction looks for work by itself. With `None`, it runs only in [`Store::clean`].
    pub compaction_interval: Option<Duration>,
    /// The memory for a pass's keys, at about 30 bytes each. More keys take more passes.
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

/// What a call of [`Store::clean`] did.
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

impl Store {
    /// Runs retention, and then compaction where it is due, on every open log. Returns when both are done.
    pub fn clean(&self) -> Cleaned {
        let (shared, mut cleaned) = (self.shared(), Cleaned::default());
        shared.watch_clock();
        shared.retain(&shared.open_logs(), &mut cleaned);
        shared.compact(shared.open_logs(), &mut cleaned);
        cleaned
    }
}

impl Shared {
    /// Runs `job` in the background's way: logs that failed lately wait, and failures are reported.
    pub(crate) fn clean_routinely(&self, job: Job, mut logs: Vec<Arc<Core>>) {
        self.watch_clock();
        logs.retain(|log| !log.is_backing_off(job));
        let mut cleaned = Cleaned::default();
        match job {
            Job::Retention => self.retain(&logs, &mut cleaned),
            Job::Compaction => self.compact(logs, &mut cleaned),
        }
        cleaned.failures.iter().for_each(|failure| self.env.report(failure));
    }

    fn retain(&self, logs: &[Arc<Core>], cleaned: &mut Cleaned) {
        // All starts move before any file goes, so that one write of the checkpoint covers them.
        let expired: Vec<_> = logs.iter().map(Core::expire).collect();
        for (log, expired) in logs.iter().zip(expired) {
            let dropped = log.drop_expired().map(|bytes| {
                cleaned.deleted_bytes += bytes;
                self.env.meters.deleted_bytes.add(bytes);
                if bytes > 0 {
                    tracing::info!("retention deleted {bytes} bytes of {}", log.home.name);
                }
            });
            let interval = self.options.cleaner.retention_interval.unwrap_or_default();
            cleaned
                .failures
                .extend(log.conclude(Job::Retention, interval, expired.and(dropped)).err());
        }
    }

    fn compact(&self, logs: Vec<Arc<Core>>, cleaned: &mut Cleaned) {
        // One at a time, which is what bounds the memory.
        let (_turn, options) = (self.compacting.lock(), &self.options.cleaner);
        let mut due: Vec<_> = logs.into_iter().map(|log| (log.compaction_due(), log)).collect();
        let ratio = |(due, _): &(Result<Option<f64>>, _)| {
            due.as_ref().ok().copied().flatten().unwrap_or(0.0)
        };
        due.sort_by(|a, b| ratio(b).total_cmp(&ratio(a)));

        let throttle = Throttle::new(options.bytes_per_second, self.env.now());
        let mut allowance = Allowance { memory: options.memory, throttle };
        for (due, log) in due {
            let began = self.env.now();
            let outcome = due.and_then(|due| {
                due.map_or(Ok(Compacted::default()), |_| log.compact(&mut allowance))
            });
            match log.conclude(
                Job::Compaction,
                options.compaction_interval.unwrap_or_default(),
                outcome,
            ) {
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
                            log.home.name
                        );
                    }
                }
                Err(failure) => cleaned.failures.push(failure),
            }
        }
    }
}
