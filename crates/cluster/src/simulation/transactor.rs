//! A transactional producer. Each of its transactions has one record in each of two partitions.

use std::collections::BTreeSet;
use std::time::Duration;

use chiplog_coordinator::{Incarnation, TxnPartition, Version};
use chiplog_log::internal::PartitionError;
use chiplog_log::internal::{End, Fetch, PartitionLog, Patience, ProducerId};
use chiplog_log::{Error, Offset, Start, StoredRecord, Timestamp, Wait};
use chiplog_record::{BatchBuilder, Batches, Codec, Producer, Sequence};
use chiplog_wire::Code;
use fastrand::Rng;

use super::history::Flaw;
use super::process::Process;
use super::world::{ORDERS, steps};

const ID: &str = "transactor";
/// After so long, it asks again, perhaps on another node.
const PATIENCE: Duration = Duration::from_secs(15);

pub fn place(index: i32) -> TxnPartition {
    ("orders".into(), index)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    /// Its commit was never asked for.
    Aborted,
    /// It was asked for, and not confirmed.
    Unknown,
    Committed,
}

#[derive(Clone, Copy, Debug)]
enum Request {
    Init,
    Add(Incarnation),
    Write(Incarnation, usize),
    End(Incarnation, bool),
}

pub struct Transactor {
    version: Version,
    next: Request,
    /// The answer, what must be committed before it counts, and the step at which it is given up
    /// on.
    asked: Option<(Result<Incarnation, Code>, Wait, u64)>,
    /// Of each transaction, by its number.
    fates: Vec<Fate>,
    ended: usize,
    /// The transactions that followers have shown as committed.
    shown_by_followers: BTreeSet<usize>,
    /// The number of the next batch to either partition.
    sequence: i32,
    /// The last producer id that it has supplied.
    producer_id: i64,
}

impl Transactor {
    pub fn new(version: Version) -> Self {
        Self {
            version,
            next: Request::Init,
            asked: None,
            fates: Vec::new(),
            ended: 0,
            shown_by_followers: BTreeSet::new(),
            sequence: 0,
            producer_id: 0,
        }
    }

    pub fn committed(&self) -> usize {
        self.fates.iter().filter(|&&fate| fate == Fate::Committed).count()
    }

    /// Whether the transaction with this number was never asked to commit.
    pub fn has_aborted(&self, number: usize) -> bool {
        self.fates[number] == Fate::Aborted
    }

    /// How many of its commits and aborts have been confirmed.
    pub fn ended(&self) -> usize {
        self.ended
    }

    /// Reads a follower from `next` on, as a consumer with `read_committed` does.
    pub fn read_follower(&mut self, log: &PartitionLog, next: &mut Offset) {
        let ends = log.ends();
        let from = std::mem::replace(next, ends.last_stable).max(ends.start);
        let records =
            (from < ends.last_stable).then(|| log.read(from).committed().map_while(Result::ok));
        self.shown_by_followers.extend(records.into_iter().flatten().map(number_of));
    }

    /// Whether it is between two transactions.
    pub fn is_idle(&self) -> bool {
        matches!(self.next, Request::Add(_)) && self.asked.is_none()
    }

    /// Takes in an answer if there is one, and otherwise tries its next request on `process`.
    pub fn work(
        &mut self,
        process: Option<&mut Process>,
        (step, now): (u64, Timestamp),
        rng: &mut Rng,
    ) {
        match self.asked.take() {
            Some((answer, wait, last_step)) => match wait.outcome() {
                Some(Ok(())) => self.take_answer(answer, rng),
                None if step < last_step => self.asked = Some((answer, wait, last_step)),
                None | Some(Err(_)) => {}
            },
            None => {
                let asked = process.and_then(|process| self.ask(process, now, rng));
                self.asked = asked.map(|(answer, wait)| (answer, wait, step + steps(PATIENCE)));
            }
        }
    }

    fn ask(
        &mut self,
        process: &mut Process,
        now: Timestamp,
        rng: &mut Rng,
    ) -> Option<(Result<Incarnation, Code>, Wait)> {
        let (Process { broker, coordinator, .. }, version) = (process, self.version);
        match self.next {
            Request::Init => {
                self.producer_id += 1;
                let timeout_ms = if rng.u8(..4) == 0 { 4_000 } else { 60_000 };
                coordinator.call(broker, now, |shard, effects| {
                    shard.supply(ProducerId(self.producer_id));
                    shard.init(ID, timeout_ms, None, effects)
                })
            }
            Request::Add(me) => coordinator.call(broker, now, |shard, effects| {
                shard.add(ID, me, &[place(0), place(1)], version, effects).map(|()| me)
            }),
            Request::Write(me, index) => {
                self.write(broker.leader_of(ORDERS[index])?.log(), me, now)
            }
            Request::End(me, commits) => coordinator
                .call(broker, now, |shard, effects| shard.end(ID, me, commits, version, effects)),
        }
    }

    fn write(
        &self,
        log: &PartitionLog,
        me: Incarnation,
        now: Timestamp,
    ) -> Option<(Result<Incarnation, Code>, Wait)> {
        let (mut batch, number) = (BatchBuilder::default(), (self.fates.len() - 1).to_string());
        batch.push(now, Some(number.as_bytes()), Some(b"order"), []);
        batch.set_producer(Producer {
            id: me.id,
            epoch: me.epoch,
            sequence: Sequence(self.sequence),
        });
        batch.set_transactional();
        match log.append_guarded(&batch.finish(Codec::None).unwrap(), log.guard(me.id, me.epoch)) {
            Ok(ticket) => Some((Ok(me), End::HighWatermark.wait_for(ticket))),
            Err(
                Error::Partition(PartitionError::StaleProducer { .. })
                | Error::Partition(PartitionError::OutOfSequence { .. }),
            ) => Some((Err(Code::ProducerFenced), log.reach(End::Written, log.ends().end))),
            Err(_) => None,
        }
    }

    fn take_answer(&mut self, answer: Result<Incarnation, Code>, rng: &mut Rng) {
        self.next = match (self.next, answer) {
            (again, Err(Code::ConcurrentTransactions)) => again,
            (_, Err(_)) => Request::Init,
            (Request::Init, Ok(me)) => {
                self.sequence = 0;
                Request::Add(me)
            }
            (Request::Add(_), Ok(me)) => {
                self.fates.push(Fate::Aborted);
                Request::Write(me, 0)
            }
            (Request::Write(_, 0), Ok(me)) => Request::Write(me, 1),
            (Request::Write(..), Ok(me)) => {
                let commits = rng.bool();
                self.conclude(commits, Fate::Unknown);
                Request::End(me, commits)
            }
            (Request::End(was, commits), Ok(me)) => {
                self.conclude(commits, Fate::Committed);
                self.ended += 1;
                self.sequence = if me == was { self.sequence + 1 } else { 0 };
                Request::Add(me)
            }
        };
    }

    fn conclude(&mut self, commits: bool, fate: Fate) {
        *self.fates.last_mut().unwrap() = if commits { fate } else { Fate::Aborted };
    }

    /// For replicas of both partitions that have caught up: each shows the same transactions, once.
    pub fn check<'a>(&self, logs: impl Iterator<Item = &'a PartitionLog>) -> Result<(), Flaw> {
        let mut first = None;
        for log in logs {
            let shown = Vec::from_iter(
                log.read(Start::Oldest).committed().map(Result::unwrap).map(number_of),
            );
            let flaw = |what| Err(Flaw::Record(format!("{} {what}: {}", log.name(), story(log))));
            let distinct = BTreeSet::from_iter(shown.iter().copied());
            for (number, &fate) in self.fates.iter().enumerate() {
                if fate != Fate::Unknown && distinct.contains(&number) != (fate == Fate::Committed)
                {
                    return flaw(format!(
                        "is wrong about transaction {number}, which was {fate:?}"
                    ));
                }
            }
            if let Some(number) = self.shown_by_followers.difference(&distinct).next() {
                return flaw(format!("lacks transaction {number}, which a follower has shown"));
            }
            if !shown.iter().eq(&distinct) || *first.get_or_insert(shown.clone()) != shown {
                return flaw("shows a transaction twice, out of order or in part".into());
            }
        }
        Ok(())
    }
}

fn number_of(record: StoredRecord) -> usize {
    String::from_utf8(record.key.unwrap()).unwrap().parse().unwrap()
}

/// Each batch's offset, its producer's epoch, and its transaction's number or its marker.
fn story(log: &PartitionLog) -> String {
    let (mut story, mut next) = (Vec::new(), log.ends().start);
    while let Some(range) = log.fetch(Fetch::new(next, 1 << 20)).unwrap().batches {
        let mut bytes = vec![0; range.size()];
        range.read(&mut bytes, Patience::Wait).unwrap();
        for batch in Batches(&bytes).map(Result::unwrap) {
            let (offset, epoch) =
                (batch.header.base_offset, batch.header.producer.unwrap().epoch.0);
            let what = match batch.marker().unwrap() {
                Some(marker) => format!(
                    "{} by {}",
                    if marker.committed { "commit" } else { "abort" },
                    marker.coordinator_epoch
                ),
                None => String::from_utf8(log.read(offset).next().unwrap().unwrap().key.unwrap())
                    .unwrap(),
            };
            story.push(format!("{offset} in {epoch}: {what}"));
            next = batch.header.next_offset();
        }
    }
    story.join(", ")
}
