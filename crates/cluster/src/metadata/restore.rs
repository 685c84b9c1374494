//! Restoring a topic into the running cluster, and purging a deleted one.

use std::collections::BTreeSet;
use std::sync::Arc;

use chiplog_bucket::PointId;
use chiplog_log::internal::Id;

use super::{
    Configs, Defaults, DeletedTopic, Layout, Metadata, Partition, Refusal, Restored, Seed, Topic,
    TopicRestore,
};

impl Metadata {
    /// The configs with which `topic` keeps in the `present` cluster what it keeps in this one.
    pub(crate) fn configs_to_restore(&self, topic: &Topic, present: &Self) -> Configs {
        let in_force = |metadata: &Self| {
            let configs =
                metadata.defaults.configs.clone().into_iter().chain(metadata.configs.clone());
            Defaults { configs: configs.collect(), ..Defaults::default() }
        };
        let mut configs = in_force(self).deletion_configs_unlike(&in_force(present));
        configs.extend(topic.configs.clone());
        configs
    }

    /// For a topic with these configs of its `own`. `None` if there is no limit.
    pub fn retention_ms(&self, own: &Configs) -> Option<u64> {
        let layers = [own, &self.configs, &self.defaults.configs];
        layers.into_iter().find_map(|configs| configs.get("retention.ms"))?.trim().parse().ok()
    }

    /// The deleted topics of this name that the bucket may still have.
    pub fn deleted_named(&self, name: &str) -> impl Iterator<Item = (Id, &DeletedTopic)> {
        self.restorable.iter().filter(move |(_, it)| it.name == name).map(|(&id, it)| (id, it))
    }

    pub(super) fn restore_topic(&mut self, topic: TopicRestore) -> Result<(), Refusal> {
        let TopicRestore { name, id, configs, source, ancestors, replicas, seeds } = topic;
        if self.topics.contains_key(&id) || self.deleted.contains_key(&id) {
            return Ok(());
        }
        self.topics.check_unused(&name)?;
        let ownership = self.writable_bucket()?;
        let is_kept = |id: &Id| {
            self.topics.contains_key(id) || self.restorable.get(id).is_some_and(|it| !it.is_purging)
        };
        if ownership.oldest_point().is_none_or(|oldest| source < oldest) {
            return Err(Refusal::Bucket("the restore point has just left the window".into()));
        } else if !ancestors.last().is_some_and(is_kept) {
            return Err(Refusal::Bucket("the topic was purged".into()));
        }
        let (partitions, placed) = (seeds.len() as u32, replicas.min(self.nodes.0.len()) as u16);
        let placed = self.placer().place(Layout::Even { partitions, replicas: placed })?;
        let partitions =
            placed.into_iter().zip(seeds).map(|(new, seed)| seeded(new, seed, replicas));
        let mut topic = Topic::new(name, id, configs, partitions.collect());
        let waits_for = ownership.newest_point().or(Some(source));
        topic.restored = Some(Box::new(Restored { ancestors, waits_for }));
        self.check_keeps_history(&topic, &topic.configs)?;
        self.topics.insert(Arc::new(topic));
        Ok(())
    }

    /// For a topic that has just been deleted.
    pub(super) fn note_restorable(&mut self, topic: &Topic) {
        let Some(bucket) = &self.bucket else { return };
        self.restorable.insert(topic.id, DeletedTopic::of(topic, bucket.ownership.newest_point()));
    }

    pub(super) fn begin_purge(&mut self, topics: &BTreeSet<Id>) -> Result<(), Refusal> {
        self.writable_bucket()?;
        let shares = |ancestors: &[Id]| ancestors.iter().any(|id| topics.contains(id));
        let mut others =
            self.restorable.iter().filter(|(id, it)| !topics.contains(id) && !it.is_purging);
        let refusal = if let Some(heir) = self.topics.values().find(|it| shares(it.ancestors())) {
            format!(
                "the present topic {} was restored from the deleted one, and shares its objects; delete and purge that topic first",
                heir.name
            )
        } else if let Some((_, heir)) = others.find(|(_, it)| shares(&it.ancestors)) {
            format!(
                "the deleted topic {} was restored from it, and shares its objects; purge that topic first",
                heir.name
            )
        } else {
            for id in topics {
                self.restorable.get_mut(id).into_iter().for_each(|it| it.is_purging = true);
            }
            return Ok(());
        };
        Err(Refusal::Bucket(refusal))
    }

    /// Ends what waits for the restore points before `floor` to be given up.
    pub(super) fn forget_points_before(&mut self, floor: PointId) {
        let first = self.bucket.as_ref().map(|bucket| (bucket.ownership.next_point().0, 1));
        let has_passed = |point: Option<PointId>| {
            point.map(|point| (point.generation, point.number + 1)).or(first) < Some(floor.place())
        };
        let is_over = |topic: &&Arc<Topic>| {
            topic
                .restored
                .as_ref()
                .is_some_and(|it| it.waits_for.is_some() && has_passed(it.waits_for))
        };
        for id in Vec::from_iter(self.topics.values().filter(is_over).map(|topic| topic.id)) {
            self.topics.edit(id, Topic::resume_deletion);
        }
        // What a restored topic shares can still be purged once that topic is gone.
        let of_deleted = self.restorable.values().flat_map(|topic| &topic.ancestors);
        let shared = BTreeSet::from_iter(
            self.topics.values().flat_map(|it| it.ancestors()).chain(of_deleted),
        );
        let is_gone = |(id, it): &(&Id, &DeletedTopic)| {
            has_passed(it.last_point) && !it.is_purging && !shared.contains(id)
        };
        for id in Vec::from_iter(self.restorable.iter().filter(is_gone).map(|(&id, _)| id)) {
            self.restorable.remove(&id);
        }
    }

    /// For a cluster that has gone back in time. The topics that only later points have count as
    /// deleted, so they can be restored and purged. `later` is the metadata of the last such `point`.
    pub(crate) fn note_left_behind(&mut self, later: &Self, point: Option<PointId>) {
        let live = later.topics.values().map(|topic| (topic.id, DeletedTopic::of(topic, point)));
        for (id, topic) in later.restorable.clone().into_iter().chain(live) {
            if !self.topics.contains_key(&id) {
                self.restorable.insert(id, topic);
            }
        }
    }

    fn writable_bucket(&self) -> Result<chiplog_bucket::Ownership, Refusal> {
        match self.bucket.as_ref().filter(|_| self.uses_bucket()) {
            Some(bucket) if !bucket.is_drill => Ok(bucket.ownership),
            Some(_) => {
                Err(Refusal::Bucket("this cluster is a drill, and only reads the bucket".into()))
            }
            None => {
                Err(Refusal::Bucket("not every node was started with the same --bucket".into()))
            }
        }
    }
}

impl DeletedTopic {
    fn of(topic: &Topic, last_point: Option<PointId>) -> Self {
        let (name, ancestors) = (topic.name.clone(), topic.ancestors().into());
        Self { name, last_point, ancestors, is_purging: false }
    }
}

/// Only the leader makes its log from the seed. The others then copy it, as new replicas do.
fn seeded(new: Partition, (seed, leader_epoch): (Seed, i32), factor: usize) -> Partition {
    let copying = new.replicas.iter().copied().filter(|&node| Some(node) != new.leader).collect();
    Partition {
        leader_epoch: leader_epoch + 1,
        isr: new.leader.into_iter().collect(),
        copying,
        // Only such a log takes the gaps of a compacted one.
        was_replicated: true,
        original_factor: if new.replicas.len() < factor { factor } else { 0 },
        remote: Some(Box::new(seed.copy.history())),
        inherited: seed.copy.end().0,
        seed: Some(Box::new(seed)),
        ..new
    }
}
