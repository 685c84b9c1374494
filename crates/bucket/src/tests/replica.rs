//! A replica's log on a simulated disk, and batches for it.

use chiplog_log::internal::simulation::{self, Machine};
use chiplog_log::internal::{
    End, Fetch, LeaderEpoch, Marker, PartitionLog, Patience, ProducerEpoch, ProducerId,
};
use chiplog_log::{Codec, LogConfig, LogName, Offset, StoreOptions, Timestamp};
use chiplog_record::{BatchBuilder, Batches, Producer, Sequence};
use fastrand::Rng;

use super::PARTITION;

pub struct Replica {
    pub log: PartitionLog,
}

impl Replica {
    pub fn new() -> Self {
        Self::on(&Machine::new(Timestamp(1 << 20)), LogConfig::default())
    }

    pub fn on(machine: &Machine, mut config: LogConfig) -> Self {
        let store = machine.open(StoreOptions::default()).unwrap();
        (config.segment_bytes, config.internal.replicated) = (2048, true);
        let name = LogName::new("t", 0).unwrap();
        Self { log: store.open_log(&name, Some(PARTITION.topic), config).unwrap() }
    }

    /// A leader of epoch 0 with so many plain batches, of the times 0, 10, 20 and so on.
    pub fn with_batches(count: i64) -> Self {
        let leader = Self::new();
        leader.log.lead(LeaderEpoch(0)).unwrap();
        (0..count).for_each(|n| leader.write(&[10 * n], None, Codec::None));
        leader
    }

    /// Appends a record for each time. A producer's batch is in a transaction unless its id is 0.
    pub fn write(&self, times: &[i64], producer: Option<i64>, codec: Codec) {
        let mut batch = BatchBuilder::default();
        let value = format!("{:<30}", format!("{:?}", self.log.epochs().last()));
        times
            .iter()
            .for_each(|&time| batch.push(Timestamp(time), None, Some(value.as_bytes()), []));
        if let Some(id) = producer.map(ProducerId) {
            let known = self.log.producers().into_iter().find(|known| known.producer_id == id);
            let sequence = Sequence(known.map_or(0, |known| known.last_sequence.0 + 1));
            batch.set_producer(Producer { id, epoch: ProducerEpoch(0), sequence });
            if id.0 > 0 {
                batch.set_transactional();
            }
        }
        self.log.append_batch(&batch.finish(codec).unwrap()).unwrap();
        self.commit();
    }

    pub fn end_transaction(&self, producer: i64, committed: bool) {
        let marker = Marker { committed, coordinator_epoch: 0 };
        self.log.end_transaction(ProducerId(producer), ProducerEpoch(0), marker).unwrap();
        self.commit();
    }

    pub fn write_anything(&self, now: Timestamp, rng: &mut Rng) {
        let times = Vec::from_iter(
            (0..rng.usize(1..4)).map(|_| now.0 + rng.i64(..30_000).rem_euclid(30_000)),
        );
        let codec = [Codec::None, Codec::Lz4][rng.usize(..2)];
        match rng.u32(..8) {
            0..=1 => self.end_transaction(rng.i64(1..3), rng.bool()),
            2..=4 => self.write(&times, Some(rng.i64(0..3)), codec),
            _ => self.write(&times, None, codec),
        }
    }

    pub fn commit(&self) {
        simulation::commit(self.log.store());
        self.log.set_high_watermark(self.log.ends().end);
    }

    /// Deletes its own copy of what lies before `offset`.
    pub fn evict(&self, offset: Offset) {
        self.log.trim(offset).unwrap();
        simulation::retain(self.log.store());
    }

    /// The batches that reach into `from..until`.
    pub fn batches(&self, mut from: Offset, until: Offset) -> Vec<u8> {
        let mut all = Vec::new();
        while from < until {
            let range = self.log.fetch(Fetch::new(from, 1)).unwrap().batches.unwrap();
            let mut bytes = vec![0; range.size()];
            range.read(&mut bytes, Patience::Wait).unwrap();
            from = Batches(&bytes).last().unwrap().unwrap().header.next_offset();
            all.extend(bytes);
        }
        all
    }

    /// The producer and the first offset of each abort that reaches into `from..until`, in order.
    pub fn aborts(&self, from: Offset, until: Offset) -> Vec<(ProducerId, Offset)> {
        let mut aborts = Vec::new();
        for offset in from.0..until.0 {
            let mut fetch = Fetch::new(Offset(offset), 1);
            fetch.until = End::LastStable;
            aborts.extend(
                self.log.fetch(fetch).unwrap().aborted.iter().map(|a| (a.producer, a.first)),
            );
        }
        aborts.sort();
        aborts.dedup();
        aborts
    }

    /// Copies what `leader` has beyond this log's end.
    pub fn follow(&self, leader: &Self) {
        let batches = leader.batches(self.log.ends().end, leader.log.ends().end);
        self.log.follow();
        if !batches.is_empty() {
            self.log.append_replicated(&batches).unwrap();
        }
        self.commit();
    }
}
