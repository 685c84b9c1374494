//! One log on a simulated machine, whose background tasks run only on request.

use std::time::Duration;

use chiplog_log::internal::explore::{self, Detail, Excerpt, SegmentFacts};
use chiplog_log::internal::simulation::{self, Machine};
use chiplog_log::internal::{End, PartitionLog};
use chiplog_log::{LogConfig, Offset, StoreOptions, Timestamp};
use fastrand::Rng;

use super::bucket::SandboxBucket;
use super::producer::Chip;
use crate::http_error::HttpError;

type Result<T> = std::result::Result<T, HttpError>;

/// The partition is full when it reaches either limit.
pub(super) const MAX_RECORDS: usize = 600;
pub(super) const MAX_SEGMENTS: usize = 64;
/// How many power cuts are simulated in search of one that shows a torn write.
const TRIES: usize = 24;

pub(super) struct SandboxPartition {
    machine: Machine,
    pub log: PartitionLog,
    pub bucket: SandboxBucket,
    now: Timestamp,
}

pub(super) struct RecordCounts {
    pub values: usize,
    pub tombstones: usize,
}

impl SandboxPartition {
    pub fn new(config: LogConfig, now: Timestamp) -> Result<Self> {
        Self::open(Machine::new(now), SandboxBucket::new(), config, now)
    }

    fn open(
        machine: Machine,
        bucket: SandboxBucket,
        config: LogConfig,
        now: Timestamp,
    ) -> Result<Self> {
        let mut options = StoreOptions::default();
        (options.journal_bytes, options.reserve_bytes) = (64 << 10, 0);
        (options.cleaner.memory, options.scrub.interval) = (64 << 10, None);
        options.checkpoint_interval = Duration::from_mins(30);
        machine.set_time(now);
        let log = machine.open(options)?.log_with("sandbox", 0, config)?;
        Ok(Self { machine, log, bucket, now })
    }

    fn reopen(&self, machine: Machine) -> Result<Self> {
        Self::open(machine, self.bucket.clone(), (*self.log.config()).clone(), self.now)
    }

    /// The log start offset. The log's own start is later if older records are only in the bucket.
    pub fn start(&self) -> Offset {
        self.bucket.log_start(&self.log)
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn advance(&mut self, span: Duration) {
        self.now = self.now.plus(span);
        self.machine.set_time(self.now);
    }

    /// Commits pending writes, and runs the due background tasks except retention and compaction.
    pub fn run_due_tasks(&self) {
        simulation::commit(self.log.store());
        simulation::run_tasks(self.log.store());
    }

    /// Uploads what is closed, and deletes what has expired from either tier.
    pub fn apply_retention(&mut self) -> Result<()> {
        // The first round may roll the active segment, which the second then uploads.
        for _ in 0..2 {
            self.bucket.upload(&self.log, self.now)?;
            self.bucket.expire(&self.log, self.now)?;
            simulation::retain(self.log.store());
        }
        Ok(())
    }

    /// Up to `count` records, and the offset to continue from.
    pub fn read(&self, from: Offset, until: End, count: usize) -> Result<(Vec<Chip>, Offset)> {
        let page = if from.max(self.start()) < self.log.ends().start
            && let Some(copied) = self.bucket.copy_from(from)?
        {
            explore::copied_records(&self.log, &copied, count)?
        } else {
            explore::records(&self.log, from, until, count)?
        };
        let text = |field: Excerpt| String::from_utf8_lossy(&field.bytes).into_owned();
        let chips = page.records.into_iter().map(|record| Chip {
            offset: Some(record.offset),
            key: record.key.map(text).unwrap_or_default(),
            value: record.value.map(text),
        });
        Ok((chips.collect(), Offset(page.next)))
    }

    /// Every record on the disk, including those above the high watermark.
    pub fn records(&self) -> Result<Vec<Chip>> {
        Ok(self.read(self.log.ends().start, End::Written, usize::MAX)?.0)
    }

    pub fn count_records(&self) -> Result<RecordCounts> {
        let records = self.records()?;
        let values = records.iter().filter(|chip| chip.value.is_some()).count();
        Ok(RecordCounts { values, tombstones: records.len() - values })
    }

    pub fn is_full(&self) -> Result<bool> {
        let only_in_bucket = (self.log.ends().start.0 - self.start().0) as usize;
        Ok(self.records()?.len() + only_in_bucket >= MAX_RECORDS
            || explore::health(&self.log).segments >= MAX_SEGMENTS)
    }

    pub fn last_segments(&self, count: usize, detail: Detail) -> Result<Vec<SegmentFacts>> {
        Ok(explore::strip(&self.log, None, count, detail)?.segments)
    }

    pub fn active_segment(&self) -> Result<SegmentFacts> {
        Ok(self.last_segments(1, Detail::Full)?.pop().unwrap_or_default())
    }

    /// The same log after recovery. What was not synced may or may not have reached the disk, so
    /// this takes the worst of several outcomes.
    pub fn after_power_cut(&self, rng: &mut Rng) -> Result<Self> {
        let ends = self.log.ends();
        let mut cut = || self.reopen(self.machine.after_crash(true, rng));
        let harm = |after: &Self| {
            let is_torn = after.log.cuts().iter().any(|cut| cut.kept_in.is_some());
            (after.log.ends().end < ends.end, is_torn)
        };
        let mut worst = cut()?;
        for _ in (1..TRIES).filter(|_| ends.durable < ends.end) {
            if harm(&worst) == (true, true) {
                break;
            }
            worst = std::cmp::max_by_key(worst, cut()?, harm);
        }
        Ok(worst)
    }

    /// Roughly how much memory the simulated disk and the bucket take.
    pub fn footprint(&self) -> usize {
        self.machine.footprint() + self.bucket.footprint()
    }

    /// The same log after a clean restart, on a disk that has forgotten its deleted files.
    pub fn restarted(&self, rng: &mut Rng) -> Result<Self> {
        self.log.store().close()?;
        self.reopen(self.machine.after_crash(false, rng))
    }
}
