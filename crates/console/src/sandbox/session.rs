//! One visitor's sandbox: what can be done in it, and the words for what happened.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use chiplog_log::explore::{self, Detail, Search, SegmentFacts, Trace};
use chiplog_log::{End, Offset, Timestamp};
use fastrand::Rng;
use serde::Deserialize;

use super::measure::{Curve, Pattern, measure};
use super::partition::Partition;
use super::picture::{chips, segments};
use super::producer::{Chip, Producer};
use super::settings::{MONTH_MS, Settings, within};
use crate::refusal::Refusal;

/// The log takes no more once it has so many of either.
pub(super) const MOST_RECORDS: usize = 600;
pub(super) const MOST_SEGMENTS: usize = 64;
/// The most memory that its disk may take.
const MOST_BYTES: usize = 4 << 20;
/// How many of the consumer's records and of the notes are remembered.
const REMEMBERED: usize = 8;
/// What the consumer asks for in a traced fetch.
const FETCH_BYTES: usize = 512;

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Action {
    Configure {
        settings: Settings,
    },
    /// One record, which is a tombstone if it has no value.
    Write {
        key: String,
        value: Option<String>,
    },
    Produce {
        count: u8,
    },
    /// Ends the producer's wait for more.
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
    /// The consumer reads up to so many records.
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
        pattern: Pattern,
    },
    Reset,
}

pub(super) struct Sandbox {
    pub settings: Settings,
    pub partition: Partition,
    pub producer: Producer,
    /// The next offset that the consumer reads, and what it has read, the latest first.
    pub consumer: Offset,
    pub read: VecDeque<Chip>,
    /// The latest first, each with its number.
    pub notes: VecDeque<(u64, String)>,
    pub trace: Option<Trace>,
    pub curves: BTreeMap<Pattern, Curve>,
    rng: Rng,
}

type Done = Result<(), Refusal>;

impl Sandbox {
    pub fn new(settings: Settings) -> Result<Self, Refusal> {
        let partition = Partition::new(settings.config()?, Timestamp::now())?;
        let (producer, consumer, read, notes, trace, curves) = Default::default();
        // Everyone gets the same story from the same steps.
        let rng = Rng::with_seed(7);
        Ok(Self { settings, partition, producer, consumer, read, notes, trace, curves, rng })
    }

    pub fn act(&mut self, action: Action) -> Done {
        self.bound_memory()?;
        match action {
            Action::Configure { settings } => self.configure(settings),
            Action::Write { key, value } => {
                within("the bytes of the key", key.len() as u64, 1..=8)?;
                within(
                    "the bytes of the value",
                    value.as_ref().map_or(0, String::len) as u64,
                    0..=64,
                )?;
                self.write(Chip { offset: None, key, value }).map(drop)
            }
            Action::Produce { count } => self.produce(count),
            Action::Send => self.send(),
            Action::Tick { ms } => self.pass_time(ms, false),
            Action::Advance { ms } => self.pass_time(ms, true),
            Action::Compact => self.compact(true),
            Action::CutPower => self.cut_power(),
            Action::Read { count } => self.consume(count),
            Action::Seek { offset } => {
                let ends = self.partition.log.ends();
                self.consumer = Offset(offset).clamp(ends.start, ends.high_watermark);
                self.note(format!(
                    "The consumer moved to offset {}. The log is as it was.",
                    self.consumer
                ));
                Ok(())
            }
            Action::Trace { offset } => self.look_up(Offset(offset)),
            Action::Measure { pattern } => {
                measure(&self.settings, pattern).map(|curve| _ = self.curves.insert(pattern, curve))
            }
            Action::Reset => Self::new(self.settings.clone()).map(|new| *self = new),
        }
    }

    fn configure(&mut self, settings: Settings) -> Done {
        self.partition.log.configure(settings.config()?)?;
        if (settings.batch_bytes, &settings.codec)
            != (self.settings.batch_bytes, &self.settings.codec)
        {
            self.curves.clear();
        }
        self.settings = settings;
        Ok(())
    }

    fn produce(&mut self, count: u8) -> Done {
        for _ in 0..count {
            let chip = self.producer.make_up(self.settings.keys, &mut self.rng);
            if !self.write(chip)? {
                break;
            }
        }
        Ok(())
    }

    /// Returns false if the sandbox is full.
    fn write(&mut self, chip: Chip) -> Result<bool, Refusal> {
        let now = self.partition.now;
        if !self.producer.has_room(&chip, now, self.settings.batch_bytes) {
            self.send()?;
        }
        if self.producer.waiting.is_empty() && self.is_full()? {
            self.note("The sandbox is full. Let retention or compaction make room, or start over.");
            return Ok(false);
        }
        self.producer.add(chip, now);
        if self.settings.linger_ms == 0 { self.send().map(|()| true) } else { Ok(true) }
    }

    fn send(&mut self) -> Done {
        let Some(batch) = self.producer.take(self.settings.codec()?)? else { return Ok(()) };
        let before = self.active()?;
        let offsets = self.partition.log.append_batch(&batch)?.offsets();
        let after = self.active()?;
        if after.base != before.base {
            let (old, new) = (before.base, after.base);
            self.note(format!(
                "Segment {old} is closed for good, and segment {new} is now the active one."
            ));
        }
        let (place, size) = (after.bytes - batch.len() as u64, batch.len());
        let is_indexed = after.base == before.base && after.index_entries > before.index_entries;
        self.note(format!(
            "{} went to byte {place} of segment {}, in a batch of {size} bytes{}.",
            span(offsets.start, offsets.end),
            after.base,
            if is_indexed { " that got an index entry" } else { "" },
        ));
        Ok(())
    }

    fn look_up(&mut self, offset: Offset) -> Done {
        self.partition.settle();
        let trace = explore::trace(&self.partition.log, offset, FETCH_BYTES)?;
        if let Some(Search { segment, scan_start, position, .. }) = trace.search {
            self.note(format!(
                "Looking for offset {offset}, the broker jumped to byte {scan_start} of segment \
                 {segment}, and found its batch at byte {position}."
            ));
        }
        self.trace = Some(trace);
        Ok(())
    }

    fn pass_time(&mut self, ms: u64, compacts: bool) -> Done {
        within("ms", ms, 0..=MONTH_MS)?;
        if compacts {
            self.send()?;
        }
        self.partition.settle();
        self.partition.advance(Duration::from_millis(ms));
        let before = self.partition.log.ends().start;
        self.partition.retain();
        let start = self.partition.log.ends().start;
        if start > before {
            self.trace = None;
            self.note(format!(
                "{} went: retention deletes whole segments, oldest first.",
                span(before, start)
            ));
        } else if compacts {
            self.note("Time has passed, and retention found no segment to delete.");
        }
        let (linger, now) = (Duration::from_millis(self.settings.linger_ms), self.partition.now);
        match self.producer.since {
            _ if compacts => self.compact(false),
            Some(since) if now.since(since) >= linger => self.send(),
            _ => Ok(()),
        }
    }

    fn compact(&mut self, is_asked: bool) -> Done {
        self.partition.settle();
        let (log, before) = (self.partition.log.clone(), self.census()?);
        log.store().clean().failures.into_iter().next().map_or(Ok(()), Err)?;
        let after = self.census()?;
        let (values, tombstones) = (before.0 - after.0, before.1 - after.1);
        if values + tombstones > 0 {
            self.trace = None;
            let (values, tombstones) =
                (counted(values, "record"), counted(tombstones, "tombstone"));
            self.note(format!(
                "The cleaner dropped {values} and {tombstones}. The rest keep their offsets."
            ));
        } else if is_asked && !log.config().cleanup.compact {
            self.note("Compaction is off. Choose a cleanup policy that has it.");
        } else if is_asked {
            self.note(
                "Nothing was dropped. Compaction looks only at closed segments, and keeps each \
                 key's last record.",
            );
        }
        Ok(())
    }

    fn cut_power(&mut self) -> Done {
        let before = self.partition.log.ends();
        self.partition = self.partition.after_power_cut(&mut self.rng)?;
        let (end, torn) = (
            self.partition.log.ends().end,
            self.partition.log.cuts().iter().map(|cut| cut.bytes).sum::<u64>(),
        );
        let recovery = match torn {
            0 => "Recovery found only whole batches.".into(),
            _ => format!("Recovery checked each CRC, and cut {torn} bytes of a torn write."),
        };
        let loss = match span(end, before.end) {
            _ if end == before.end => "Nothing was lost.".into(),
            lost if end < before.committed => {
                format!("{lost}: lost, although acknowledged, before a sync had reached the disk.")
            }
            lost => {
                format!("{lost}: lost, but not yet acknowledged, so a producer would try again.")
            }
        };
        (self.consumer, self.trace) = (self.consumer.min(end), None);
        self.note(format!("The power failed. {recovery} {loss}"));
        Ok(())
    }

    fn consume(&mut self, count: u8) -> Done {
        let start = self.partition.log.ends().start;
        if self.consumer < start {
            self.note(format!(
                "{}: deleted before the consumer got there.",
                span(self.consumer, start)
            ));
        }
        let (records, next) =
            chips(&self.partition.log, self.consumer, End::HighWatermark, count.into())?;
        self.consumer = next;
        records.into_iter().for_each(|chip| self.read.push_front(chip));
        self.read.truncate(REMEMBERED);
        Ok(())
    }

    pub fn is_full(&self) -> Result<bool, Refusal> {
        let (values, tombstones) = self.census()?;
        Ok(values + tombstones >= MOST_RECORDS
            || explore::health(&self.partition.log).segments >= MOST_SEGMENTS)
    }

    /// How many records the log has with a value, and without.
    fn census(&self) -> Result<(usize, usize), Refusal> {
        let (all, _) = chips(&self.partition.log, Offset(0), End::Written, usize::MAX)?;
        let values = all.iter().filter(|chip| chip.value.is_some()).count();
        Ok((values, all.len() - values))
    }

    fn active(&self) -> Result<SegmentFacts, Refusal> {
        Ok(segments(&self.partition.log, 1, Detail::Full)?.pop().unwrap_or_default())
    }

    /// Its disk keeps every file that it has ever had, and recovery keeps what it cuts.
    fn bound_memory(&mut self) -> Done {
        if self.partition.footprint() > MOST_BYTES {
            self.partition = self.partition.restarted(&mut self.rng)?;
            if self.partition.footprint() > MOST_BYTES / 2 {
                *self = Self::new(self.settings.clone())?;
                self.note("The sandbox's disk was used up, so it has started over.");
            }
        }
        Ok(())
    }

    fn note(&mut self, text: impl Into<String>) {
        let number = self.notes.front().map_or(1, |(latest, _)| latest + 1);
        self.notes.push_front((number, text.into()));
        self.notes.truncate(REMEMBERED);
    }
}

fn span(start: Offset, end: Offset) -> String {
    match end.0.saturating_sub(1) {
        last if last <= start.0 => format!("Offset {start}"),
        last => format!("Offsets {start} to {last}"),
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
