//! One visitor's sandbox: a partition, a producer and a consumer, and the actions on them.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_bucket::BlockTrace;
use chiplog_log::internal::explore::{self, Search, Trace};
use chiplog_log::{Offset, Timestamp};
use fastrand::Rng;
use serde::Deserialize;

use super::consumer::SandboxConsumer;
use super::measure::{Curve, LookupPattern, measure};
use super::narration::{Narration, counted, offset_range};
use super::partition::SandboxPartition;
use super::picture::{Picture, SegmentPicture, SpanPicture};
use super::producer::{Chip, SandboxProducer};
use super::settings::{MONTH_MS, SandboxSettings, SettingChanges, check_range};
use crate::http_error::HttpError;

/// The most memory that a sandbox's simulated disk may take.
const MAX_DISK_BYTES: usize = 4 << 20;
/// What the consumer asks for in a traced fetch.
const FETCH_BYTES: usize = 512;

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum SandboxAction {
    Configure {
        settings: SettingChanges,
    },
    /// One record, which is a tombstone if it has no value.
    Write {
        key: String,
        value: Option<String>,
    },
    Produce {
        count: u8,
    },
    /// The producer sends its batch without waiting for more records.
    Send,
    /// A moment passes, in which the broker syncs and applies retention.
    Tick {
        ms: u64,
    },
    /// A long time passes, in which the broker also compacts.
    Advance {
        ms: u64,
    },
    Compact,
    CutPower,
    /// The consumer reads up to `count` records.
    Read {
        count: u8,
    },
    Seek {
        offset: u64,
    },
    Trace {
        offset: u64,
    },
    Measure {
        pattern: LookupPattern,
    },
    Reset,
}

enum Lookup {
    OnDisk(Box<Trace>),
    InBucket(BlockTrace),
}

pub(super) struct Sandbox {
    settings: SandboxSettings,
    partition: SandboxPartition,
    producer: SandboxProducer,
    consumer: SandboxConsumer,
    narration: Narration,
    /// Why the latest change of settings left some as they were.
    refusals: Vec<String>,
    /// What the latest power cut took, until the offsets are used again.
    lost: Vec<Chip>,
    /// The latest traced lookup, until the files change under it.
    trace: Option<Lookup>,
    curves: BTreeMap<LookupPattern, Curve>,
    rng: Rng,
}

impl Sandbox {
    pub fn new(settings: SandboxSettings) -> Result<Self, HttpError> {
        let partition = SandboxPartition::new(settings.config()?, Timestamp::now())?;
        let (producer, consumer, narration, refusals, lost, trace, curves) = Default::default();
        // With a fixed seed, the same actions give every visitor the same result.
        let rng = Rng::with_seed(7);
        Ok(Self {
            settings,
            partition,
            producer,
            consumer,
            narration,
            refusals,
            lost,
            trace,
            curves,
            rng,
        })
    }

    pub fn act(&mut self, action: SandboxAction) -> Result<(), HttpError> {
        self.bound_memory()?;
        match action {
            SandboxAction::Configure { settings } => self.configure(&settings),
            SandboxAction::Write { key, value } => {
                check_range("the bytes of the key", key.len() as u64, 1..=8)?;
                check_range(
                    "the bytes of the value",
                    value.as_ref().map_or(0, String::len) as u64,
                    0..=64,
                )?;
                self.write(Chip { offset: None, key, value }).map(drop)
            }
            SandboxAction::Produce { count } => self.produce(count),
            SandboxAction::Send => self.send(),
            SandboxAction::Tick { ms } => self.pass_time(ms, false),
            SandboxAction::Advance { ms } => self.pass_time(ms, true),
            SandboxAction::Compact => self.compact(true),
            SandboxAction::CutPower => self.cut_power(),
            SandboxAction::Read { count } => self.consume(count),
            SandboxAction::Seek { offset } => {
                self.seek(Offset(offset));
                Ok(())
            }
            SandboxAction::Trace { offset } => self.look_up(Offset(offset)),
            SandboxAction::Measure { pattern } => {
                measure(&self.settings, pattern).map(|curve| _ = self.curves.insert(pattern, curve))
            }
            SandboxAction::Reset => Self::new(self.settings.clone()).map(|new| *self = new),
        }
    }

    pub fn picture(&self, id: &str) -> Result<Picture, HttpError> {
        let (log, now) = (&self.partition.log, self.partition.now());
        let lingered = self.producer.lingered(now);
        let (trace, bucket_trace) = match &self.trace {
            Some(Lookup::OnDisk(trace)) => (Some(Trace::clone(trace)), None),
            Some(Lookup::InBucket(trace)) => (None, Some(trace.clone())),
            None => (None, None),
        };
        Ok(Picture {
            id: id.into(),
            settings: self.settings.clone(),
            now: now.0,
            busy: lingered.is_some() || log.ends().committed < log.ends().end,
            full: self.partition.is_full()?,
            waiting: self.producer.waiting().to_vec(),
            waiting_bytes: self.producer.bytes(),
            waited_ms: lingered.unwrap_or_default().as_millis(),
            start: self.partition.start().0,
            ends: explore::health(log),
            spans: SpanPicture::all_of(&self.partition)?,
            segments: SegmentPicture::all_of(&self.partition)?,
            records: self.partition.records()?,
            consumer: self.consumer.position.0,
            read: self.consumer.latest(),
            notes: self.narration.latest(),
            refusals: self.refusals.clone(),
            lost: self.lost.clone(),
            trace,
            bucket_trace,
            curves: self.curves.clone(),
        })
    }

    fn configure(&mut self, changes: &SettingChanges) -> Result<(), HttpError> {
        let mut settings = self.settings.clone();
        self.refusals = settings.change(changes);
        if self.partition.bucket.end().is_some() && !settings.uploads() {
            let reason = "the bucket has history, which can be neither compacted nor left behind. Start over first";
            self.refusals.push(reason.into());
            settings.bucket.clone_from(&self.settings.bucket);
            settings.policy.clone_from(&self.settings.policy);
        }
        self.partition.log.configure(settings.config()?)?;
        if (settings.batch_bytes, &settings.codec)
            != (self.settings.batch_bytes, &self.settings.codec)
        {
            self.curves.clear();
        }
        self.settings = settings;
        Ok(())
    }

    fn produce(&mut self, count: u8) -> Result<(), HttpError> {
        for _ in 0..count {
            let chip = self.producer.generate(self.settings.keys, &mut self.rng);
            if !self.write(chip)? {
                break;
            }
        }
        Ok(())
    }

    /// Returns false if the sandbox is full.
    fn write(&mut self, chip: Chip) -> Result<bool, HttpError> {
        let now = self.partition.now();
        if !self.producer.has_room(&chip, now, self.settings.batch_bytes) {
            self.send()?;
        }
        if self.producer.waiting().is_empty() && self.partition.is_full()? {
            self.narration
                .add("The sandbox is full. Let retention or compaction make room, or start over.");
            return Ok(false);
        }
        self.producer.add(chip, now);
        if self.settings.linger_ms == 0 { self.send().map(|()| true) } else { Ok(true) }
    }

    fn send(&mut self) -> Result<(), HttpError> {
        let Some(batch) = self.producer.take(self.settings.codec()?)? else { return Ok(()) };
        let before = self.partition.active_segment()?;
        let offsets = self.partition.log.append_batch(&batch)?.offsets();
        let after = self.partition.active_segment()?;
        (self.trace, self.lost) = Default::default();
        if after.base != before.base {
            let (old, new) = (before.base, after.base);
            self.narration.add(format!(
                "Segment {old} is closed for good, and segment {new} is now the active segment."
            ));
        }
        let (position, size) = (after.bytes - batch.len() as u64, batch.len());
        let is_indexed = after.base == before.base && after.index_entries > before.index_entries;
        self.narration.add(format!(
            "{} went to byte {position} of segment {}, in a batch of {size} bytes{}.",
            offset_range(offsets.start, offsets.end),
            after.base,
            if is_indexed { " that got an index entry" } else { "" },
        ));
        Ok(())
    }

    fn look_up(&mut self, offset: Offset) -> Result<(), HttpError> {
        self.partition.run_due_tasks();
        self.trace = None;
        if offset < self.partition.log.ends().start
            && let Some(trace) = self.partition.bucket.trace(offset)?
        {
            self.narration.add(format!("Offset {offset} is only in the bucket, so the broker downloaded the block that has it."));
            self.trace = Some(Lookup::InBucket(trace));
            return Ok(());
        }
        let trace = explore::trace(&self.partition.log, offset, FETCH_BYTES)?;
        if offset < self.partition.log.ends().end && trace.record != Some(offset.0) {
            let next = trace
                .record
                .map_or("waits for the next record".into(), |next| format!("gets offset {next}"));
            self.narration.add(format!("Offset {offset} is gone, because compaction removed it. A consumer that asks for it {next}."));
        } else if let Some(Search { segment, scan_start, position, .. }) = trace.search {
            self.narration.add(format!(
                "Looking for offset {offset}, the broker jumped to byte {scan_start} of segment \
                 {segment}, and found its batch at byte {position}."
            ));
        }
        self.trace = Some(Lookup::OnDisk(Box::new(trace)));
        Ok(())
    }

    fn pass_time(&mut self, ms: u64, compacts: bool) -> Result<(), HttpError> {
        check_range("ms", ms, 0..=MONTH_MS)?;
        if compacts {
            self.send()?;
        }
        self.partition.run_due_tasks();
        self.partition.advance(Duration::from_millis(ms));
        if !self.retain()? && compacts {
            self.narration.add("Time has passed, and retention found no segment to delete.");
        }
        let (linger, now) = (Duration::from_millis(self.settings.linger_ms), self.partition.now());
        match self.producer.lingered(now) {
            _ if compacts => self.compact(false),
            Some(lingered) if lingered >= linger => self.send(),
            _ => Ok(()),
        }
    }

    /// Returns whether any records have left the disk or the bucket.
    fn retain(&mut self) -> Result<bool, HttpError> {
        let marks = |p: &SandboxPartition| (p.start(), p.log.ends().start, p.bucket.end());
        let (old_start, old_local_start, old_end) = marks(&self.partition);
        self.partition.apply_retention()?;
        let (start, local_start, end) = marks(&self.partition);
        let (uploaded, evicted) =
            (old_end.unwrap_or_default().max(start), old_local_start.max(start));
        for (from, to, event) in [
            (uploaded, end.unwrap_or_default(), ": uploaded to the bucket."),
            (evicted, local_start, ": deleted from the disk, and now only in the bucket."),
            (old_start, start, " expired: retention deletes whole segments, oldest first."),
        ] {
            if from < to {
                self.narration.add(offset_range(from, to) + event);
            }
        }
        let has_deleted = (start, local_start) != (old_start, old_local_start);
        self.trace.take_if(|_| has_deleted);
        Ok(has_deleted)
    }

    fn compact(&mut self, is_asked: bool) -> Result<(), HttpError> {
        self.partition.run_due_tasks();
        let (log, before) = (self.partition.log.clone(), self.partition.count_records()?);
        log.store().clean().failures.into_iter().next().map_or(Ok(()), Err)?;
        let after = self.partition.count_records()?;
        let (values, tombstones) =
            (before.values - after.values, before.tombstones - after.tombstones);
        if values + tombstones > 0 {
            self.trace = None;
            let kinds = [(values, "record"), (tombstones, "tombstone")].into_iter();
            let dropped = kinds.filter(|&(count, _)| count > 0).map(|(n, kind)| counted(n, kind));
            let dropped = Vec::from_iter(dropped).join(" and ");
            self.narration
                .add(format!("The cleaner dropped {dropped}. The rest keep their offsets."));
        } else if is_asked && !log.config().cleanup.compact {
            self.narration.add("Compaction is off. Choose a cleanup policy that includes compact.");
        } else if is_asked {
            self.narration.add(
                "Nothing was dropped. Compaction looks only at closed segments, and keeps each \
                 key's last record.",
            );
        }
        Ok(())
    }

    fn cut_power(&mut self) -> Result<(), HttpError> {
        let (before, mut records) = (self.partition.log.ends(), self.partition.records()?);
        self.partition = self.partition.after_power_cut(&mut self.rng)?;
        let (end, torn) = (
            self.partition.log.ends().end,
            self.partition.log.cuts().iter().map(|cut| cut.bytes).sum::<u64>(),
        );
        let recovery = match torn {
            0 => "Recovery found only whole batches.".into(),
            _ => format!("Recovery checked each CRC, and cut {torn} bytes of a torn write."),
        };
        let loss = match offset_range(end, before.end) {
            _ if end == before.end => "Nothing was lost.".into(),
            lost if end < before.committed => {
                format!(
                    "{lost}: lost, although acknowledged, because the power failed before the sync."
                )
            }
            lost => {
                format!("{lost}: lost, but not yet acknowledged, so a producer would try again.")
            }
        };
        self.consumer.position = self.consumer.position.min(end);
        records.retain(|record| record.offset >= Some(end.0));
        (self.trace, self.lost) = (None, records);
        self.narration.add(format!("The power failed. {recovery} {loss}"));
        Ok(())
    }

    fn seek(&mut self, offset: Offset) {
        let position =
            offset.clamp(self.partition.start(), self.partition.log.ends().high_watermark);
        self.consumer.position = position;
        self.narration
            .add(format!("The consumer moved to offset {position}. The log is unchanged."));
    }

    fn consume(&mut self, count: u8) -> Result<(), HttpError> {
        let start = self.partition.start();
        if self.consumer.position < start {
            self.narration.add(format!(
                "{}: deleted before the consumer got there.",
                offset_range(self.consumer.position, start)
            ));
        }
        let from = self.consumer.position.max(start);
        let records = self.consumer.poll(&self.partition, count.into())? as u64;
        if self.consumer.position > from {
            let read = offset_range(from, self.consumer.position);
            let gaps = match records < self.consumer.position.0 - from.0 {
                true => {
                    format!(", which found {} between the gaps", counted(records as _, "record"))
                }
                false => String::new(),
            };
            let tier = if from < self.partition.log.ends().start { " from the bucket" } else { "" };
            self.narration
                .add(format!("{read}: read by the consumer{tier}{gaps}. The log is unchanged."));
        }
        Ok(())
    }

    /// The simulated disk keeps every file that it has ever had, and recovery keeps what it cuts.
    fn bound_memory(&mut self) -> Result<(), HttpError> {
        if self.partition.footprint() > MAX_DISK_BYTES {
            self.partition = self.partition.restarted(&mut self.rng)?;
            if self.partition.footprint() > MAX_DISK_BYTES / 2 {
                *self = Self::new(self.settings.clone())?;
                self.narration.add("The sandbox's disk was used up, so it has started over.");
            }
        }
        Ok(())
    }
}
