//! A mirror: the work of its leaders, and an operator who starts and promotes it among faults.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_log::internal::{Appends, Id, LeaderEpoch, PartitionLog};
use chiplog_log::{Offset, Start};

use super::faults::Fault;
use super::history::{Flaw, entry};
use super::node::Node;
use super::process::Broker;
use super::source::{KEY, Reply, Source};
use super::world::{MIRRORED, Setup, World};
use crate::mirroring::{Ask, Copier, CopyError, conclude};
use crate::sabotage::{BROKEN, SafetyRule};
use crate::{Command, MirrorChange, MirrorPlan, MirrorStage, Partition, SourceTopic};

/// What one process does for the mirror.
#[derive(Default)]
pub struct MirrorLeader {
    copier: Option<(LeaderEpoch, Copier)>,
    /// It may arrive long after the source has changed.
    reply: Option<(Ask, Reply)>,
}

impl MirrorLeader {
    /// It copies wherever the node believes that it leads. Returns what it has to propose.
    pub fn work(&mut self, broker: &Broker, world: &mut World) -> Option<Command> {
        let ((topic, placed), replica) =
            (broker.metadata().partition(MIRRORED)?, broker.replicas.get(&MIRRORED)?);
        let (stage, stopped) = (topic.mirrored.as_ref()?.stage, &placed.mirrored.as_ref()?.stopped);
        let (epoch, leader_epoch) = (LeaderEpoch(placed.leader_epoch), placed.leader_epoch);
        if placed.leader != Some(broker.id) {
            return None;
        } else if stage == MirrorStage::Promoting {
            return conclude(replica, epoch, world.clock()).ok()?.map(command);
        } else if stage == MirrorStage::Held || stopped.is_some() || world.rng.bool() {
            return None;
        }
        if self.copier.take_if(|(old, _)| *old != epoch).is_some() {
            self.reply = None;
        }
        let (_, copier) =
            self.copier.get_or_insert_with(|| (epoch, Copier::new(replica.clone(), epoch)));
        let Some((asked, reply)) = self.reply.take() else {
            self.reply = Some((copier.ask(), world.source.fetch(copier.ask(), &mut world.rng)));
            return None;
        };
        match copier.receive((asked, reply.answer()), true, &mut Appends::default()) {
            Ok(()) => copier.new_log_start().into_iter().for_each(|to| broker.trim(replica, to)),
            Err(CopyError::Log(_)) => {}
            Err(loss) => {
                let (partition, reason) = (MIRRORED, loss.to_string());
                return Some(command(MirrorChange::StopPartition {
                    partition,
                    leader_epoch,
                    reason,
                }));
            }
        }
        None
    }
}

fn command(change: MirrorChange) -> Command {
    Command::ChangeMirror("move".into(), change.into())
}

impl World {
    fn mirrored(&self) -> Option<&Partition> {
        self.latest.metadata.partition(MIRRORED).map(|(_, placed)| placed)
    }

    fn mirror_stage(&self) -> Option<MirrorStage> {
        Some(self.latest.metadata.topics.get(&MIRRORED.topic)?.mirrored.as_ref()?.stage)
    }

    fn stopped_mirror(&self) -> Option<&String> {
        self.mirrored()?.mirrored.as_ref()?.stopped.as_ref()
    }

    /// Through any node, which may be down or cut off.
    fn ask_of_mirror(&mut self, changes: Vec<MirrorChange>) {
        let node = &self.nodes[self.rng.usize(..self.nodes.len())];
        node.process.as_ref().map(|it| it.propose(changes.into_iter().map(command).collect()));
    }

    fn start_mirror(&mut self) -> Result<(), Flaw> {
        self.source = Source::beginning_at(Offset([0, 77, 1 << 40][self.setup.seed as usize % 3]));
        let (from, topics, groups) = Default::default();
        let plan = MirrorPlan { from, topics, groups, has_acls: false, rate: None };
        let (cluster_id, settings, configs) = Default::default();
        let source = SourceTopic { id: Id([9; 16]), configs, leader_epochs: vec![0] };
        let (name, id, time) = ("mirrored".into(), MIRRORED.topic, self.clock());
        self.ask_of_mirror(vec![
            MirrorChange::Start { plan, cluster_id, settings, first_producer_id: 1 << 40 },
            MirrorChange::AddTopic { name, id, replicas: 3, source, time },
        ]);
        self.until("the topic is mirrored", Duration::from_secs(10), |it| it.mirrored().is_some())
    }

    fn change_source(&mut self, loses_records: bool) {
        let now = self.clock();
        let (source, rng) = (&mut self.source, &mut self.rng);
        let history = self.histories.entry(MIRRORED).or_default();
        match rng.u32(..1200) {
            0..400 => source.write(now, rng),
            400..700 => source.commit(),
            700..720 => source.elect(rng),
            720..723 if loses_records => source.elect_uncleanly(rng),
            723..730 if !source.was_truncated() => {
                source.start = source.start.max(Offset(history.read_to.0.saturating_sub(300)));
                history.trimmed = source.start;
            }
            _ => {}
        }
    }

    /// As `promote --force` does, with tries that are given up half-way.
    fn promote_now_and_then(&mut self) {
        let (topics, turn) = (vec![MIRRORED.topic], self.step / 40);
        let change = match self.rng.u8(..30) {
            0 => MirrorChange::Hold { topics, turn },
            1 => MirrorChange::Release { topics, turn },
            2 => MirrorChange::Promote { topics, turn, is_last: true },
            _ => return,
        };
        self.ask_of_mirror(vec![change]);
    }

    fn run_with_mirror(&mut self, loses_records: bool, is_planned: bool) -> Result<(), Flaw> {
        self.form()?;
        self.start_mirror()?;
        for step in 0..self.setup.steps {
            self.misbehave();
            self.change_source(loses_records);
            if !is_planned && step > self.setup.steps / 2 {
                self.promote_now_and_then();
            }
            self.advance()?;
            if let Some(reason) = self.stopped_mirror().filter(|_| !self.source.was_truncated()) {
                return Err(Flaw::Stuck(format!("stopped without cause: {reason}")));
            }
        }
        self.recover()?;
        self.source.commit();
        let patience = Duration::from_secs(120) + 600 * self.slowest_sync;
        self.until("the mirror has caught up or stopped", patience, |world| {
            let is_level = world.histories[&MIRRORED].read_to == world.source.end();
            !is_planned || is_level || world.stopped_mirror().is_some()
        })?;
        for _ in 0..super::world::steps(patience) {
            if self.mirror_stage().is_none() {
                break;
            }
            self.promote_now_and_then();
            self.advance()?;
        }
        let acknowledged = self.histories[&MIRRORED].acknowledged;
        self.until("the promoted topic takes writes", patience, |world| {
            world.histories[&MIRRORED].acknowledged > acknowledged
        })?;
        self.conclude()?;
        let mut replicas =
            self.nodes.iter().flat_map(Node::replicas).filter(|it| it.id() == MIRRORED);
        replicas.try_for_each(|it| self.check_copy(it.log()))
    }

    /// It continues one log of the source's with its own records, and never mixes two such logs.
    fn check_copy(&self, log: &PartitionLog) -> Result<(), Flaw> {
        let (start, inherited) = (self.source.start, self.mirrored().unwrap().inherited_end());
        let held = log.read(Start::Oldest).committed().map(|record| entry(record.unwrap()));
        let held = BTreeMap::from_iter(held);
        let copied = held.range(start.min(inherited)..inherited);
        let is_copy = |theirs: BTreeMap<_, _>| theirs.range(start..).eq(copied.clone());
        // Abort markers lie between the last copy and the first record of its own.
        let ends = (inherited.0.saturating_sub(1)..=inherited.0).map(Offset);
        let is_whole = ends.flat_map(|end| self.source.committed_before(end)).any(is_copy);
        match is_whole && held.range(inherited..).all(|(_, (key, _))| key != KEY) {
            true => Ok(()),
            false => Err(Flaw::Record(format!("the copy before {inherited} is not the source's"))),
        }
    }
}

fn run(seed: u64, setup: Setup, loses_records: bool) -> Result<(), Flaw> {
    World::new(Setup { has_bucket: false, ..setup })
        .run_with_mirror(loses_records, seed.is_multiple_of(2))
}

#[test]
fn a_mirror_is_a_copy_of_its_source_and_can_be_promoted_among_faults() {
    for seed in super::seeds(4) {
        assert_eq!(run(seed, Setup::of(seed), seed % 4 >= 2), Ok(()), "seed {seed}");
    }
}

#[test]
fn it_notices_a_leader_that_does_not_compare_its_log_with_the_source() {
    let run = |seed| run(seed, Setup::with(seed, &[Fault::Crash, Fault::CrashAll]), true);
    BROKEN.set(&[SafetyRule::CheckMirrorSource]);
    let seed = (0..50).find(|&seed| matches!(run(seed), Err(Flaw::Record(_))));
    println!("it first does harm with seed {seed:?}");
    BROKEN.set(&[]);
    assert_eq!(run(seed.expect("nothing came of breaking the rule")), Ok(()));
}
