//! A share group on the plain topic: its leader, its coordinator, its consumers and its dead letters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chiplog_coordinator::share::{
    Acknowledgement, Claim, Deliveries, Holder, ShareConfig, ShareKey, ShareRules, ShareStates,
    Standing, StateRequest, Verdict,
};
use chiplog_coordinator::{Effects, SHARE_STATES};
use chiplog_log::internal::{End, PartitionLog};
use chiplog_log::{Record, Timestamp, Wait};
use chiplog_wire::Code;
use uuid::Uuid;

use super::coordinator::{CONFIG, NoTopics, load};
use super::faults::Fault;
use super::history::Flaw;
use super::process::Broker;
use super::world::{PLAIN, SHARES, Setup, World};
use crate::{Command, Layout};

type Answer = Result<Option<Standing>, Code>;

/// What all nodes have in common: their mail, and what the consumers have been told.
#[derive(Default)]
pub struct Queue {
    /// Each has a number, for its answer. They are lost, late and repeated.
    requests: Vec<(u64, StateRequest)>,
    answers: BTreeMap<u64, Answer>,
    accepting: BTreeSet<u64>,
    accepted: BTreeSet<u64>,
    letters: BTreeSet<u64>,
    /// The highest start offset that has been saved.
    start: u64,
    /// Whether an accept is confirmed before it is saved, which is wrong.
    is_hasty: bool,
}

/// What one process does for the share group.
#[derive(Default)]
pub struct ShareNode {
    /// With the leader epoch in which it was loaded.
    shard: Option<(i32, ShareStates)>,
    uncommitted: Vec<(u64, Answer, Wait)>,
    leader: Option<Leader>,
}

#[derive(Default)]
struct Leader {
    epoch: i32,
    /// With the state epoch.
    loaded: Option<(i32, Deliveries)>,
    /// The request's number, and the version and the start offset that it saves.
    asked: Option<(u64, u64, u64)>,
    saves: i32,
    saved: u64,
    /// Each offset's consumer, and the end of its lock.
    held: BTreeMap<u64, (Holder, Timestamp)>,
    /// Accepts that wait for a save of this version.
    unconfirmed: Vec<(u64, u64)>,
}

fn rules() -> ShareRules {
    ShareRules {
        lock_duration: Duration::from_secs(3),
        delivery_limit: 3,
        max_locks: 40,
        letter_topic: Some(String::new()),
        ..ShareConfig::default().defaults
    }
}

impl ShareNode {
    pub fn work(&mut self, broker: &Broker, world: &mut World) -> Result<(), Flaw> {
        let (Some(_), Some((_, plain))) =
            (broker.metadata().partition(SHARES), broker.metadata().partition(PLAIN))
        else {
            return Ok(());
        };
        self.coordinate(broker, world);
        self.leader.take_if(|leader| leader.epoch != plain.leader_epoch);
        let Some(log) = broker.leader_of(PLAIN).map(|replica| replica.log()) else { return Ok(()) };
        let leader =
            self.leader.get_or_insert(Leader { epoch: plain.leader_epoch, ..Leader::default() });
        leader.consume(log, world)?;
        if leader.keep(log, world) == Err(Code::FencedStateEpoch) {
            self.leader = None;
        }
        Ok(())
    }

    fn coordinate(&mut self, broker: &Broker, world: &mut World) -> Option<()> {
        for (id, answer, wait) in self.uncommitted.extract_if(.., |it| it.2.outcome().is_some()) {
            world
                .queue
                .answers
                .extend(matches!(wait.outcome(), Some(Ok(()))).then_some((id, answer)));
        }
        let (kept, log, now) = (self.shard.take(), broker.leader_of(SHARES)?.log(), world.clock());
        let epoch = broker.metadata().partition(SHARES)?.1.leader_epoch;
        let mut shard = match kept.filter(|(loaded_in, _)| *loaded_in == epoch) {
            Some((_, shard)) => shard,
            None if log.ends().high_watermark < log.ends().end => return None,
            None => load(log, now)?,
        };
        let (requests, rng) = (&mut world.queue.requests, &mut world.rng);
        let place = rng.usize(..=requests.len());
        if let Some((id, request)) = requests.get(place).cloned() {
            (rng.u8(..8) > 0).then(|| requests.remove(place));
            let key = ShareKey { group: "workers".into(), topic: Uuid::nil(), partition: 0 };
            let mut effects =
                Effects::new(&CONFIG, &NoTopics, (now, now), Uuid::from_u128(rng.u128(..)));
            let answer = shard.answer(&key, request, &mut effects);
            for (key, value) in effects.records {
                log.append([Record::new(value.unwrap()).key(key).timestamp(now)]).ok()?;
            }
            self.uncommitted.push((id, answer, log.reach(End::HighWatermark, log.ends().end)));
        }
        self.shard = Some((epoch, shard));
        Some(())
    }
}

impl Leader {
    /// Loads and saves, and writes letters, as a broker's keeper does.
    fn keep(&mut self, log: &PartitionLog, world: &mut World) -> Result<(), Code> {
        let gives_up = world.once_in(40);
        let (queue, id) = (&mut world.queue, world.rng.u64(..));
        if let Some((asked, version, start)) = self.asked {
            match queue.answers.remove(&asked).transpose()? {
                Some(Some(it)) => {
                    self.loaded =
                        Some((it.state_epoch, Deliveries::new(&it.snapshot, log.ends().end.0)))
                }
                Some(None) => (self.saved, queue.start) = (version, queue.start.max(start)),
                None if gives_up => {}
                None => return Ok(()),
            }
        }
        let durable = if queue.is_hasty { u64::MAX } else { self.saved };
        queue.accepted.extend(self.unconfirmed.extract_if(.., |it| it.0 <= durable).map(|it| it.1));
        let Some((state_epoch, deliveries)) = &mut self.loaded else {
            queue.requests.push((id, StateRequest::Take(Some(0))));
            self.asked = Some((id, 0, 0));
            return Ok(());
        };
        let waiting = deliveries.letters().map(|run| run.offsets.clone());
        for offsets in Vec::from_iter(waiting.filter(|_| deliveries.version() <= self.saved)) {
            queue.letters.extend(offsets.clone());
            // The answer of the letters' topic may be lost.
            world.rng.bool().then(|| deliveries.archive(offsets));
        }
        let snapshot = deliveries.snapshot(self.epoch);
        self.asked = (deliveries.version() > self.saved).then_some((
            id,
            deliveries.version(),
            snapshot.start,
        ));
        self.saves += 1;
        let save = StateRequest::Save { state_epoch: *state_epoch, number: self.saves, snapshot };
        queue.requests.extend(self.asked.map(|_| (id, save)));
        Ok(())
    }

    fn consume(&mut self, log: &PartitionLog, world: &mut World) -> Result<(), Flaw> {
        let Some((_, deliveries)) = &mut self.loaded else { return Ok(()) };
        let (now, rules, (queue, rng)) =
            (world.clock(), rules(), (&mut world.queue, &mut world.rng));
        let holder = Holder(rng.u64(..3));
        deliveries.tick(now, &rules);
        self.held.retain(|_, (_, end)| *end > now);
        if rng.u8(..50) == 0 {
            deliveries.release(holder, &rules);
            self.held.retain(|_, (by, _)| *by != holder);
        }
        let done = self.held.extract_if(.., |_, it| it.0 == holder && rng.u8(..3) == 0);
        for (offset, _) in Vec::from_iter(done) {
            let verdict = rng
                .choice([Verdict::Accept, Verdict::Accept, Verdict::Release, Verdict::Reject])
                .unwrap();
            let one = [Acknowledgement { offsets: offset..offset + 1, verdict }];
            let done = deliveries.acknowledge(holder, &one, now, &rules);
            done.map_err(|refusal| {
                Flaw::Record(format!("offset {offset} is held, but {refusal:?}"))
            })?;
            if verdict == Verdict::Accept {
                queue.accepting.insert(offset);
                self.unconfirmed.push((deliveries.version(), offset));
            }
        }
        let (ends, mut claim) = (log.ends(), Claim::new(holder, rng.u64(..6), rng.bool()));
        while let Some(next) =
            deliveries.next_for(&claim, &rules).filter(|&it| it < ends.high_watermark.0)
        {
            match next < ends.start.0 {
                true => deliveries.skip(next..ends.start.0),
                // As if each batch had four records.
                false => {
                    _ = deliveries.acquire(
                        next..((next | 3) + 1).min(ends.high_watermark.0),
                        &mut claim,
                        now,
                        &rules,
                    )
                }
            }
        }
        for (offset, count) in
            claim.acquired.into_iter().flat_map(|(all, count)| all.map(move |it| (it, count)))
        {
            let is_over = queue.accepted.contains(&offset) || queue.letters.contains(&offset);
            let other = self.held.insert(offset, (holder, now.plus(rules.lock_duration)));
            if is_over || other.is_some() || count > rules.delivery_limit {
                return Err(Flaw::Record(format!("offset {offset} is delivered once too often")));
            }
        }
        Ok(())
    }
}

fn run(setup: Setup, is_hasty: bool) -> Result<(), Flaw> {
    let mut world = World::new(Setup { has_bucket: false, ..setup });
    world.form()?;
    world.queue.is_hasty = is_hasty;
    let configs = [("cleanup.policy", "compact"), ("durability", "synced")];
    let configs = configs.map(|(name, value)| (name.into(), value.into())).into();
    let (name, layout) = (SHARE_STATES.into(), Layout::Even { partitions: 1, replicas: 3 });
    let create = Command::CreateTopic { name, id: SHARES.topic, layout, configs };
    world.nodes[0].process.as_ref().unwrap().propose(vec![create]);
    world.until("the group has begun", Duration::from_secs(30), |world| world.queue.start > 0)?;
    for _ in 0..world.setup.steps {
        world.misbehave();
        world.advance()?;
    }
    world.recover()?;
    world.has_writers = false;
    world.set_sync_time(|_| true, 1);
    world.wait(Duration::from_secs(10))?;
    let is_done = |world: &World| world.queue.start == world.histories[&PLAIN].read_to.0;
    world.until("every record is finished", Duration::from_secs(600), is_done)?;
    let (queue, trimmed) = (&world.queue, world.histories[&PLAIN].trimmed.0);
    let is_skipped =
        |offset: &u64| !queue.accepting.contains(offset) && !queue.letters.contains(offset);
    match (trimmed..queue.start).find(is_skipped).or(queue
        .accepted
        .intersection(&queue.letters)
        .next()
        .copied())
    {
        Some(offset) => Err(Flaw::Record(format!("offset {offset} has no fate, or two"))),
        None if queue.accepted.is_empty() || queue.letters.is_empty() => {
            Err(Flaw::Stuck("the consumers have done too little".into()))
        }
        None => Ok(()),
    }
}

#[test]
fn no_accepted_record_comes_back_and_none_is_skipped() {
    for seed in super::seeds(4) {
        assert_eq!(run(Setup::of(seed), false), Ok(()), "seed {seed}");
    }
}

#[test]
fn it_notices_an_accept_that_is_confirmed_before_it_is_saved() {
    let harms =
        |seed| matches!(run(Setup::with(seed, &[Fault::Crash]), true), Err(Flaw::Record(_)));
    assert!((0..20).any(harms));
}
