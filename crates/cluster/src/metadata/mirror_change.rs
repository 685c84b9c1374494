//! The commands about mirrors, from the start of one to the promotion of its topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use chiplog_security::acl::Acl;
use serde::{Deserialize, Serialize};

use super::mirror::MirrorStage::{Copying, Held, Promoting};
use super::{
    ClientSettings, Configs, Layout, Metadata, Mirror, MirrorPlan, MirrorStage, MirroredTopic,
    Mirrors, Partition, PartitionId, Refusal, Topic, access,
};

const MAX_MIRRORS: usize = 64;
/// A mirrored partition's leader epochs begin so far above the source's. So a client that comes
/// from the source finds no epoch too low, and this cluster knows the source's epochs from its own.
const EPOCH_MARGIN: i32 = 1_000_000;

/// The configs that say what is deleted. A mirrored topic always has its source's.
pub const DELETION_CONFIGS: [&str; 5] = [
    "cleanup.policy",
    "retention.ms",
    "retention.bytes",
    "delete.retention.ms",
    "min.compaction.lag.ms",
];

/// A change to one mirror.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields as in `Mirror` and `MirroredTopic`")]
pub enum MirrorChange {
    /// Adds the mirror, or replaces its plan and has its stopped partitions try again. The cluster
    /// gives out no producer id below `first_producer_id` from now on.
    Start { plan: MirrorPlan, cluster_id: String, settings: ClientSettings, first_producer_id: i64 },
    /// Forgets its settings. It is removed once it has no topics.
    Stop,
    /// Adds a topic of the source.
    AddTopic { name: String, id: Id, replicas: u16, source: SourceTopic, time: Timestamp },
    /// Follows new partitions and configs, which were read in this `turn` of the topic.
    FollowTopic { id: Id, turn: u64, source: SourceTopic },
    /// Records that a topic had all records at this time.
    NoteCaughtUp { id: Id, time: Timestamp },
    /// Follows the source's ACLs.
    FollowAcls(BTreeSet<Acl>),
    /// Records why a partition cannot go on.
    StopPartition { partition: PartitionId, leader_epoch: i32, reason: String },
    /// Has these topics copy nothing, in a new `turn`.
    Hold { topics: Vec<Id>, turn: u64 },
    /// Has those that are still held in this `turn` copy again.
    Release { topics: Vec<Id>, turn: u64 },
    /// Promotes all of these topics, or none unless all are still held in this `turn`. If it
    /// `is_last`, the mirror stops.
    Promote { topics: Vec<Id>, turn: u64, is_last: bool },
    /// Has a partition of such a topic take writes. Its whole ISR ends at `end`.
    FinishPromotion { partition: PartitionId, leader_epoch: i32, end: u64 },
}

/// A topic as the source describes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceTopic {
    /// Its id there.
    pub id: Id,
    /// Those that are carried over.
    pub configs: Configs,
    /// One for each partition.
    pub leader_epochs: Vec<i32>,
}

impl Metadata {
    /// The topics that the mirror called `name` writes.
    pub fn mirrored_by(&self, name: &str) -> impl Iterator<Item = (&Arc<Topic>, &MirroredTopic)> {
        let mirrored = self.topics.values().filter_map(|it| Some((it, it.mirrored.as_deref()?)));
        mirrored.filter(move |(_, mirrored)| mirrored.mirror == name)
    }

    /// For a copy of the cluster. That has no credentials, and leaves the sources alone.
    pub(crate) fn stopped_mirrors(&self) -> Arc<Mirrors> {
        let stopped = |(name, mirror): (&String, &Mirror)| {
            (name.clone(), Mirror { settings: None, ..mirror.clone() })
        };
        Arc::new(self.mirrors.iter().map(stopped).collect())
    }

    /// Changes nothing if it fails.
    pub(super) fn change_mirror(
        &mut self,
        name: &str,
        change: MirrorChange,
    ) -> Result<(), Refusal> {
        let mut next = self.clone();
        match change {
            MirrorChange::Start { plan, cluster_id, settings, first_producer_id } => {
                next.start_mirror(name, plan, cluster_id, settings)?;
                next.next_producer_id = next.next_producer_id.max(first_producer_id);
            }
            MirrorChange::Stop => next.stop_mirror(name)?,
            MirrorChange::AddTopic { name: topic, id, replicas, source, time } => {
                next.add_mirrored(name, (topic, id), replicas, source, time)?
            }
            MirrorChange::FollowTopic { id, turn, source } => {
                next.follow_topic(name, (id, turn), source)?
            }
            MirrorChange::NoteCaughtUp { id, time } => {
                next.edit_mirrored(id, |it| it.caught_up = it.caught_up.max(time))
            }
            MirrorChange::FollowAcls(acls) => next.follow_acls(name, acls)?,
            MirrorChange::StopPartition { partition, leader_epoch, reason } => next
                .change_mirrored(partition, leader_epoch, Copying, |placed| {
                    placed.mirrored.iter_mut().for_each(|it| it.stopped = Some(reason.clone()))
                })?,
            MirrorChange::Hold { topics, turn } => {
                for id in topics {
                    let stage = next.mirrored(name, id)?.stage;
                    (stage != Promoting)
                        .then(|| next.set_stage(id, Held, turn))
                        .ok_or(Refusal::Stale)?
                }
            }
            MirrorChange::Release { topics, turn } => {
                for id in topics.into_iter().filter(|&id| self.is_held_in(name, id, turn)) {
                    next.set_stage(id, Copying, turn.wrapping_add(1));
                }
            }
            MirrorChange::Promote { topics, turn, is_last } => {
                topics.into_iter().try_for_each(|id| next.promote(name, id, turn))?;
                is_last.then(|| next.stop_mirror(name)).transpose()?;
            }
            MirrorChange::FinishPromotion { partition, leader_epoch, end } => {
                return self.finish_promotion(name, partition, leader_epoch, end);
            }
        }
        *self = next;
        Ok(())
    }

    /// Fails if a client's change would have `topic` delete what its source keeps.
    pub(super) fn check_mirrored_configs(topic: &Topic, after: &Configs) -> Result<(), Refusal> {
        let differs = |name: &&str| after.get(*name) != topic.configs.get(*name);
        match topic.mirrored.as_ref().zip(DELETION_CONFIGS.into_iter().find(differs)) {
            Some((it, config)) => Err(Refusal::Config(format!(
                "{config} of {} follows the source of the mirror {}; change it there, or promote the topic first",
                topic.name, it.mirror
            ))),
            None => Ok(()),
        }
    }

    /// Removes the mirror if it is stopped and has no topics.
    pub(super) fn forget_mirror_if_over(&mut self, name: &str) {
        let is_stopped = self.mirrors.get(name).is_some_and(|mirror| mirror.settings.is_none());
        if is_stopped && self.mirrored_by(name).next().is_none() {
            Arc::make_mut(&mut self.mirrors).remove(name);
        }
    }

    fn start_mirror(
        &mut self,
        name: &str,
        plan: MirrorPlan,
        cluster_id: String,
        settings: ClientSettings,
    ) -> Result<(), Refusal> {
        let old = Arc::make_mut(&mut self.mirrors).remove(name);
        if let Some(old) = old.as_ref().filter(|old| old.cluster_id != cluster_id) {
            return Err(Refusal::Mirror(format!(
                "it copies the cluster {}, and {} belongs to the cluster {cluster_id}; choose another name",
                old.cluster_id, plan.from
            )));
        } else if self.mirrors.len() >= MAX_MIRRORS {
            return Err(Refusal::TooMany(MAX_MIRRORS, "mirrors".into()));
        }
        let (promoted, acls) = old.map(|old| (old.promoted, old.acls)).unwrap_or_default();
        let mirror = Mirror { plan, cluster_id, settings: Some(settings), promoted, acls };
        Arc::make_mut(&mut self.mirrors).insert(name.into(), mirror);
        for id in Vec::from_iter(self.mirrored_by(name).map(|(topic, _)| topic.id)) {
            self.update_partitions(id..=id, |_, _, placed| {
                let was_stopped = placed.mirrored.as_mut().and_then(|it| it.stopped.take());
                placed.leader_epoch += i32::from(was_stopped.is_some());
            });
        }
        Ok(())
    }

    fn stop_mirror(&mut self, name: &str) -> Result<(), Refusal> {
        self.mirror_mut(name)?.settings = None;
        self.forget_mirror_if_over(name);
        Ok(())
    }

    fn add_mirrored(
        &mut self,
        mirror: &str,
        (name, id): (String, Id),
        replicas: u16,
        source: SourceTopic,
        time: Timestamp,
    ) -> Result<(), Refusal> {
        if self.topics.contains_key(&id) || self.deleted.contains_key(&id) {
            return Ok(());
        } else if self.running(mirror)?.promoted.contains(&name) {
            return Err(Refusal::Stale);
        }
        self.topics.check_unused(&name)?;
        let SourceTopic { id: source_id, configs, leader_epochs } = source;
        let layout = Layout::Even { partitions: leader_epochs.len() as u32, replicas };
        let placed = self.placer().place(layout)?.into_iter().zip(leader_epochs).map(as_copy);
        let mut topic = Topic::new(name, id, configs.clone(), placed.collect());
        let (mirror, stage, turn) = (mirror.into(), Copying, 0);
        let mirrored = MirroredTopic { mirror, source_id, configs, stage, turn, caught_up: time };
        topic.mirrored = Some(mirrored.into());
        self.topics.insert(Arc::new(topic));
        Ok(())
    }

    /// A config that an operator has changed here stays as it is.
    fn follow_topic(
        &mut self,
        mirror: &str,
        (id, turn): (Id, u64),
        source: SourceTopic,
    ) -> Result<(), Refusal> {
        self.running(mirror)?;
        let (known, topic) = (self.mirrored(mirror, id)?.clone(), self.topics[&id].clone());
        if known.stage == Promoting || (known.turn, known.source_id) != (turn, source.id) {
            return Err(Refusal::Stale);
        }
        let mut configs = topic.configs.clone();
        configs.retain(|name, value| known.configs.get(name) != Some(value));
        for (name, value) in &source.configs {
            configs.entry(name.clone()).or_insert(value.clone());
        }
        self.check_keeps_history(&topic, &configs)?;
        self.topics.edit(id, |topic| topic.set_configs(configs));
        self.edit_mirrored(id, |it| it.configs = source.configs);

        let (epochs, present) = (source.leader_epochs, topic.partitions.len());
        self.update_partitions(id..=id, |PartitionId { index, .. }, _, placed| {
            let theirs = epochs.get(index as usize).filter(|&&it| it >= placed.leader_epoch);
            placed.leader_epoch = theirs.map_or(placed.leader_epoch, |&theirs| above(theirs));
        });
        if epochs.len() > present {
            let more = self.placer().place_more(&topic, epochs.len() as u32, None)?;
            for (index, new) in (present..).zip(more) {
                let partition = PartitionId { topic: id, index: index as u32 };
                self.topics.set_partition(partition, as_copy((new, epochs[index])));
            }
        }
        Ok(())
    }

    /// An ACL that the cluster had before is never deleted.
    fn follow_acls(&mut self, mirror: &str, acls: BTreeSet<Acl>) -> Result<(), Refusal> {
        let (mut own, gone): (BTreeSet<_>, BTreeSet<_>) =
            self.running(mirror)?.acls.iter().cloned().partition(|acl| acls.contains(acl));
        access::delete_acls(&mut self.access, &Vec::from_iter(gone));
        for acl in acls {
            if !self.access.acls.contains(&acl) {
                access::create_acl(&mut self.access, acl.clone())?;
                own.insert(acl);
            }
        }
        self.mirror_mut(mirror)?.acls = own;
        Ok(())
    }

    fn promote(&mut self, mirror: &str, id: Id, turn: u64) -> Result<(), Refusal> {
        let topic = self.topics.get(&id).ok_or(Refusal::Unknown)?.clone();
        if self.is_held_in(mirror, id, turn) {
            self.set_stage(id, Promoting, turn.wrapping_add(1));
            self.mirror_mut(mirror)?.promoted.insert(topic.name.clone());
        } else if topic.mirrored.as_ref().is_some_and(|it| it.stage != Promoting) {
            return Err(Refusal::Stale);
        }
        Ok(())
    }

    fn finish_promotion(
        &mut self,
        mirror: &str,
        id: PartitionId,
        leader_epoch: i32,
        end: u64,
    ) -> Result<(), Refusal> {
        self.change_mirrored(id, leader_epoch, Promoting, |placed| {
            (placed.mirrored, placed.inherited) = (None, end);
        })?;
        let partitions = &self.topics[&id.topic].partitions;
        // Leaders finish in order, so the search ends soonest from the back.
        if (0..partitions.len()).rev().all(|index| partitions[index].mirrored.is_none()) {
            self.topics.edit(id.topic, |topic| topic.mirrored = None);
            self.forget_mirror_if_over(mirror);
        }
        Ok(())
    }

    /// Ends the `leader_epoch` of a partition whose topic is at this `stage`.
    fn change_mirrored(
        &mut self,
        id: PartitionId,
        leader_epoch: i32,
        stage: MirrorStage,
        change: impl FnOnce(&mut Partition),
    ) -> Result<(), Refusal> {
        let (topic, _) = self.partition(id).ok_or(Refusal::Unknown)?;
        let is_at_stage = topic.mirrored.as_ref().is_some_and(|it| it.stage == stage);
        self.change_partition_by(id, |placed, _| {
            if !is_at_stage || placed.mirrored.is_none() || placed.leader_epoch != leader_epoch {
                return Err(Refusal::Stale);
            }
            change(placed);
            placed.leader_epoch += 1;
            Ok(())
        })
    }

    fn set_stage(&mut self, id: Id, stage: MirrorStage, turn: u64) {
        self.edit_mirrored(id, |it| (it.stage, it.turn) = (stage, turn));
        self.update_partitions(id..=id, |_, _, placed| placed.leader_epoch += 1);
    }

    fn is_held_in(&self, mirror: &str, id: Id, turn: u64) -> bool {
        self.mirrored(mirror, id).is_ok_and(|it| (it.stage, it.turn) == (Held, turn))
    }

    fn mirrored(&self, mirror: &str, id: Id) -> Result<&MirroredTopic, Refusal> {
        let mirrored = self.topics.get(&id).ok_or(Refusal::Unknown)?.mirrored.as_deref();
        mirrored.filter(|it| it.mirror == mirror).ok_or(Refusal::Stale)
    }

    fn edit_mirrored(&mut self, id: Id, edit: impl FnOnce(&mut MirroredTopic)) {
        self.topics.edit(id, |topic| _ = topic.mirrored.as_deref_mut().map(edit));
    }

    fn running(&self, name: &str) -> Result<&Mirror, Refusal> {
        self.mirrors.get(name).filter(|mirror| mirror.settings.is_some()).ok_or(Refusal::Stale)
    }

    fn mirror_mut(&mut self, name: &str) -> Result<&mut Mirror, Refusal> {
        let unknown = || Refusal::Mirror("there is no such mirror".into());
        Arc::make_mut(&mut self.mirrors).get_mut(name).ok_or_else(unknown)
    }
}

fn as_copy((new, source_epoch): (Partition, i32)) -> Partition {
    let (leader_epoch, mirrored) = (above(source_epoch), Some(Box::default()));
    // Only a replicated log takes the gaps of a compacted one.
    Partition { leader_epoch, first_epoch: leader_epoch, was_replicated: true, mirrored, ..new }
}

fn above(source_epoch: i32) -> i32 {
    source_epoch.clamp(0, i32::MAX / 2) + EPOCH_MARGIN
}
