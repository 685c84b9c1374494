//! The transaction coordinator on one node: its shard, the log of that, and the markers.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use chiplog_coordinator::{
    Catalog, Config, Decision, Effects, Incarnation, Shard, Transactions, Version,
};
use chiplog_log::internal::PartitionError;
use chiplog_log::internal::{End, Marker, PartitionLog};
use chiplog_log::{Error, Record, Start, Timestamp, Wait};
use uuid::Uuid;

use super::network::Message;
use super::process::Broker;
use super::world::{ORDERS, STATES, World, steps};
use crate::PartitionId;
use crate::replica::MarkerStamp;

/// Shorter than a broker's, so that more markers are given up on.
const PATIENCE: Duration = Duration::from_secs(1);

pub static CONFIG: LazyLock<Config> = LazyLock::new(Config::default);

#[derive(Clone)]
pub struct Marking {
    partition: PartitionId,
    producer: Incarnation,
    marker: Marker,
    version: Version,
    stamp: MarkerStamp,
}

#[derive(Default)]
pub struct Coordinator {
    /// With the leader epoch in which it was loaded.
    loaded: Option<(i32, Transactions)>,
    round: Option<Round>,
    /// How many markers it has sent.
    sent: u64,
    /// The markers that it has written as a partition's leader, until they are committed.
    written: Vec<(MarkerStamp, Wait)>,
}

/// One try at the markers of a decision.
enum Round {
    /// The decision is not committed yet.
    Deciding(Decision, Wait),
    /// The decision has the partitions that are marked, and the map the others, by their markers'
    /// numbers.
    Sent { done: Decision, awaited: BTreeMap<u64, i32>, last_step: u64 },
}

/// The shards here never look topics up.
pub struct NoTopics;

impl Catalog for NoTopics {
    fn version(&self) -> u64 {
        0
    }

    fn topic(&self, _: &str) -> Option<(Uuid, i32)> {
        None
    }

    fn name(&self, _: Uuid) -> Option<&str> {
        None
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(std::iter::empty())
    }
}

pub fn load<S: Shard>(log: &PartitionLog, now: Timestamp) -> Option<S> {
    let mut shard = S::default();
    for record in log.read(Start::Oldest) {
        let record = record.ok()?;
        shard.replay(&record.key.unwrap(), record.value.as_deref(), None, now).unwrap();
    }
    Some(shard)
}

impl Coordinator {
    /// Makes a call on the shard, if this node has it. The answer counts once the wait is over.
    pub fn call<T>(
        &mut self,
        broker: &Broker,
        now: Timestamp,
        call: impl FnOnce(&mut Transactions, &mut Effects<'_>) -> T,
    ) -> Option<(T, Wait)> {
        let _pass = broker.gate.try_read().ok()?;
        let (kept, log) = (self.loaded.take(), broker.leader_of(STATES)?.log());
        let epoch = broker.metadata().partition(STATES)?.1.leader_epoch;
        let mut effects = Effects::new(&CONFIG, &NoTopics, (now, now), Uuid::nil());
        let mut shard = match kept.filter(|(loaded_in, _)| *loaded_in == epoch) {
            Some((_, shard)) => shard,
            None if log.ends().high_watermark < log.ends().end => return None,
            None => {
                let mut shard: Transactions = load(log, now)?;
                shard.resume(&mut effects);
                self.round = None;
                shard
            }
        };
        let answer = call(&mut shard, &mut effects);
        for (key, value) in effects.records {
            log.append([value.map_or(Record::tombstone([]), Record::new).key(key).timestamp(now)])
                .ok()?;
        }
        self.loaded = Some((epoch, shard));
        Some((answer, log.reach(End::HighWatermark, log.ends().end)))
    }

    pub fn work(&mut self, broker: &Broker, world: &World) {
        for (stamp, wait) in self.written.extract_if(.., |(_, wait)| wait.outcome().is_some()) {
            if let Some(Ok(())) = wait.outcome() {
                broker.host.send(stamp.node, Message::Marked(stamp.broker_epoch, stamp.number));
            }
        }
        if broker.gate.try_read().is_err() {
            return;
        }
        let now = world.clock();
        let ticked = self.call(broker, now, |shard, effects| {
            shard.tick(effects);
            shard.decisions().pop()
        });
        let Some((decision, commit)) = ticked else { return self.round = None };
        self.round = match self.round.take() {
            None => decision.map(|decision| Round::Deciding(decision, commit)),
            Some(Round::Deciding(decision, commit)) => match commit.outcome() {
                None => Some(Round::Deciding(decision, commit)),
                Some(Ok(())) => self.send(broker, decision, world),
                Some(Err(_)) => None,
            },
            Some(Round::Sent { done, awaited, last_step })
                if awaited.is_empty() || world.step > last_step =>
            {
                self.call(broker, now, |shard, effects| shard.markers_written(&done, effects));
                None
            }
            waiting => waiting,
        };
    }

    fn send(&mut self, broker: &Broker, mut decision: Decision, world: &World) -> Option<Round> {
        let (metadata, mut awaited) = (broker.metadata(), BTreeMap::new());
        let marker =
            Marker { committed: decision.committed, coordinator_epoch: self.loaded.as_ref()?.0 };
        for (_, index) in std::mem::take(&mut decision.partitions) {
            let partition = ORDERS[index as usize];
            let placed = metadata.partition(partition)?.1;
            let Some(leader) = placed.unfenced_leader(&metadata.nodes) else { continue };
            self.sent += 1;
            let (node, broker_epoch, number) = (broker.id, broker.broker_epoch()?, self.sent);
            let stamp = MarkerStamp {
                node,
                broker_epoch,
                shard: 0,
                number,
                leader_epoch: placed.leader_epoch,
            };
            let Decision { producer, version, .. } = decision;
            broker.host.send(
                leader,
                Message::Marker(Marking { partition, producer, marker, version, stamp }),
            );
            awaited.insert(number, index);
        }
        let last_step = world.step + steps(PATIENCE + 4 * world.slowest_sync);
        Some(Round::Sent { done: decision, awaited, last_step })
    }

    /// As the leader of the marker's partition.
    pub fn mark(&mut self, broker: &Broker, marking: Marking) {
        let Marking { partition, producer: Incarnation { id, epoch }, marker, version, stamp } =
            marking;
        let Some(replica) = broker.leader_of(partition) else { return };
        let append = || match version {
            Version::One => replica.log().end_transaction(id, epoch, marker),
            Version::Two => replica.log().end_transaction_v2(id, epoch, marker),
        };
        match replica.append_marker_unless_late(
            stamp,
            |node| broker.metadata().nodes.broker_epoch(node),
            append,
        ) {
            Some(Ok(ticket)) => self.written.push((stamp, End::HighWatermark.wait_for(ticket))),
            // A marker from a later epoch has ended the transaction here.
            Some(Err(Error::Partition(PartitionError::StaleProducer { .. }))) => {
                broker.host.send(stamp.node, Message::Marked(stamp.broker_epoch, stamp.number))
            }
            Some(Err(_)) | None => {}
        }
    }

    pub fn marked(&mut self, number: u64) {
        if let Some(Round::Sent { done, awaited, .. }) = &mut self.round {
            done.partitions.extend(awaited.remove(&number).map(super::transactor::place));
        }
    }
}
