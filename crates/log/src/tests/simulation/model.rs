//! What a log was told and what it answered, and so what it may and must hold.

use std::collections::BTreeMap;

use chiplog_record::{BatchBuilder, Producer, Sequence};
use fastrand::Rng;

use crate::internal::{
    End, Fetch, Id, LeaderEpoch, Marker, PartitionLog, ProducerEpoch, ProducerId,
};
use crate::{Cleanup, Codec, Durability, LogConfig, LogName, Offset, Result, Start, Timestamp};

/// What was written at one offset.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The transactional producer, if it had one.
    producer: Option<i64>,
    content: Content,
    time: Timestamp,
    epoch: LeaderEpoch,
    begins_batch: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Content {
    Record { key: u8, value: Option<Vec<u8>> },
    Marker { committed: bool },
}

pub struct Model {
    pub name: LogName,
    pub id: Id,
    pub config: LogConfig,
    pub entries: Vec<Entry>,
    /// How many of them survive a power cut, and how many `kill -9`.
    pub durable: usize,
    pub acknowledged: usize,
    /// The least and the most that the log's start may be.
    pub start: (Offset, Offset),
    /// A removal failed, so the log is either whole or gone.
    pub may_be_gone: bool,
    pub epoch: LeaderEpoch,
}

impl Model {
    pub fn new(number: u32, rng: &mut Rng) -> Self {
        let mut config = LogConfig {
            durability: if rng.u8(..3) > 0 { Durability::Synced } else { Durability::Cached },
            segment_bytes: *rng.choice(&[1024, 4096, 1 << 20]).unwrap(),
            index_interval: *rng.choice(&[0, 400]).unwrap(),
            min_dirty_ratio: 0.0,
            tombstone_retention: std::time::Duration::from_secs(30),
            ..LogConfig::default()
        };
        config.internal.essential = rng.u8(..4) == 0;
        match rng.u8(..3) {
            0 => config.cleanup = Cleanup::COMPACT,
            kind => {
                // Only such a log is truncated.
                config.internal.replicated = kind == 1;
                config.retention_bytes = rng.bool().then_some(3000);
                config.retention = rng.bool().then_some(std::time::Duration::from_secs(100));
            }
        }
        let (name, id) = (LogName::new("t", number).unwrap(), Id(rng.u128(1..).to_be_bytes()));
        let (entries, durable, acknowledged, start, may_be_gone, epoch) = Default::default();
        Self { name, id, config, entries, durable, acknowledged, start, may_be_gone, epoch }
    }

    pub fn forget(&mut self) {
        (self.entries, self.durable, self.acknowledged, self.start, self.may_be_gone) =
            Default::default();
    }

    pub fn append(&mut self, log: &PartitionLog, now: Timestamp, rng: &mut Rng) -> Result<()> {
        let (producer, mut batch, mut added) =
            (rng.bool().then(|| rng.i64(0..3)), BatchBuilder::default(), Vec::new());
        let epoch = log.epoch_at(log.ends().end).unwrap_or_default();
        let entry =
            |content, time, begins_batch| Entry { producer, content, time, epoch, begins_batch };
        if let Some(id) = producer.filter(|_| rng.u8(..3) == 0) {
            let committed = rng.bool();
            log.end_transaction(
                ProducerId(id),
                ProducerEpoch(0),
                Marker { committed, coordinator_epoch: 0 },
            )?;
            self.entries.push(entry(Content::Marker { committed }, now, true));
            return Ok(());
        }
        for index in 0..rng.u8(1..=3) {
            let (key, time) = (rng.u8(..8), Timestamp(now.0 - rng.i64(0..5000)));
            let value = (rng.u8(..8) > 0)
                .then(|| (0..rng.usize(8..200)).map(|_| rng.u8(..)).collect::<Vec<_>>());
            batch.push(time, Some(&[key]), value.as_deref(), []);
            added.push(entry(Content::Record { key, value }, time, index == 0));
        }
        if let Some(id) = producer {
            // The log refuses this unless it remembers the producer as the model does, or not at all.
            let sequence = Sequence(self.records_of(id));
            batch.set_producer(Producer { id: ProducerId(id), epoch: ProducerEpoch(0), sequence });
            batch.set_transactional();
        }
        let offsets = log.append_batch(&batch.finish(Codec::None)?)?.offsets();
        assert_eq!(offsets.start.0 as usize, self.entries.len());
        self.entries.extend(added);
        Ok(())
    }

    fn records_of(&self, id: i64) -> i32 {
        let is_record = |entry: &&Entry| {
            entry.producer == Some(id) && matches!(entry.content, Content::Record { .. })
        };
        self.entries.iter().filter(is_record).count() as i32
    }

    /// The first offset of some batch that lies wholly in the log, or its end.
    pub fn some_boundary(&self, rng: &mut Rng) -> usize {
        let from = rng.usize(self.start.1.0 as usize..=self.entries.len());
        (from..self.entries.len())
            .find(|&offset| self.entries[offset].begins_batch)
            .unwrap_or(self.entries.len())
    }

    /// Takes in what the log has promised so far.
    pub fn observe(&mut self, log: &PartitionLog) {
        let ends = log.ends();
        assert!(self.config.durability == Durability::Cached || ends.committed == ends.durable);
        (self.durable, self.acknowledged) = (ends.durable.0 as usize, ends.committed.0 as usize);
        self.start.1 = self.start.1.max(ends.start);
    }

    /// Holds a log that has just been opened to what was promised, and then takes it as it is.
    pub fn recover(&mut self, log: &PartitionLog) {
        let (ends, end) = (log.ends(), log.ends().end.0 as usize);
        assert!(log.failure().is_none(), "{:?}", log.failure());
        assert!(
            (self.acknowledged..=self.entries.len()).contains(&end),
            "{ends:?}: {} were acknowledged",
            self.acknowledged
        );
        assert!(
            (self.start.0..=self.start.1).contains(&ends.start),
            "{ends:?}: the start was {:?}",
            self.start
        );
        assert!(self.entries.get(end).is_none_or(|entry| entry.begins_batch), "a batch is torn");
        self.entries.truncate(end);
        (self.start, self.may_be_gone) = ((ends.start, ends.start), false);
        self.observe(log);
    }

    /// Everything that can be read is what was written there, and nothing is missing.
    pub fn check(&self, log: &PartitionLog, rng: &mut Rng) -> Result<()> {
        log.set_high_watermark(log.ends().end);
        let (ends, compacted) = (log.ends(), self.config.cleanup.compact);
        let written = &self.entries[..ends.high_watermark.0 as usize];
        let read = |reader: crate::Reader| {
            let contents = reader.map(|record| {
                let record = record?;
                let (entry, content) = (
                    &written[record.offset.0 as usize],
                    Content::Record { key: record.key.unwrap()[0], value: record.value },
                );
                assert_eq!(
                    (&content, record.timestamp),
                    (&entry.content, Some(entry.time)),
                    "at {}",
                    record.offset
                );
                Ok(record.offset.0 as usize)
            });
            contents.collect::<Result<Vec<_>>>()
        };
        let is_record = |&offset: &usize| matches!(written[offset].content, Content::Record { .. });
        let all: Vec<_> = (ends.start.0 as usize..written.len()).filter(is_record).collect();
        let found = read(log.read(Start::Oldest))?;
        assert!(found.is_sorted_by(|a, b| a < b) && (compacted || found == all), "{found:?}");

        let (stable, mut committed) = outcomes(written);
        assert_eq!(ends.last_stable, Offset(stable as u64).max(ends.start));
        committed.retain(|&offset| offset >= ends.start.0 as usize);
        let visible = read(log.read(Start::Oldest).committed())?;
        assert!(
            visible.iter().all(|offset| committed.contains(offset))
                && (compacted || visible == committed)
        );
        assert_eq!(table(written, &visible), table(written, &committed));

        for &offset in rng.choose_multiple(&found, 4) {
            assert_eq!(
                log.read(Offset(offset as u64))
                    .next()
                    .transpose()?
                    .map(|record| record.offset.0 as usize),
                Some(offset)
            );
            assert_eq!(log.epoch_at(Offset(offset as u64)), Some(written[offset].epoch));
            let batch =
                log.fetch(Fetch::new(Offset(offset as u64), 1))?.batches.unwrap().scan().next()?;
            assert_eq!(batch.unwrap().leader_epoch, Some(written[offset].epoch));
            let first = (ends.start.0 as usize..)
                .find(|&other| written[other].time >= written[offset].time);
            let hit =
                log.find_time(written[offset].time, End::Written)?.map(|hit| hit.offset.0 as usize);
            assert!(hit == first || (compacted && (first..=Some(offset)).contains(&hit)));
        }
        let known = log
            .producers()
            .into_iter()
            .map(|producer| (producer.producer_id.0, producer.last_sequence.0 + 1));
        let expected = (0..3).map(|id| (id, self.records_of(id))).filter(|&(_, count)| count > 0);
        assert_eq!(
            known.filter(|&(_, count)| count > 0).collect::<Vec<_>>(),
            expected.collect::<Vec<_>>()
        );
        Ok(())
    }
}

/// The last stable offset, and the offsets of the committed records before it.
fn outcomes(written: &[Entry]) -> (usize, Vec<usize>) {
    let (mut committed, mut open) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (offset, entry) in written.iter().enumerate() {
        match (entry.producer, &entry.content) {
            (None, _) => committed.push(offset),
            (Some(id), Content::Record { .. }) => open.entry(id).or_default().push(offset),
            (Some(id), &Content::Marker { committed: counts }) => {
                committed.extend(open.remove(&id).into_iter().flatten().filter(|_| counts));
            }
        }
    }
    let stable = open.values().map(|records| records[0]).min().unwrap_or(written.len());
    committed.retain(|&offset| offset < stable);
    committed.sort();
    (stable, committed)
}

/// What a consumer that applies these records in order ends up with.
fn table<'a>(written: &'a [Entry], offsets: &[usize]) -> BTreeMap<u8, &'a Vec<u8>> {
    let mut table = BTreeMap::new();
    for &offset in offsets {
        match &written[offset].content {
            Content::Record { key, value: Some(value) } => table.insert(*key, value),
            Content::Record { key, value: None } => table.remove(key),
            Content::Marker { .. } => None,
        };
    }
    table
}
