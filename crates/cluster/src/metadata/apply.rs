//! Applying a command: taking it to the parts of the metadata that it changes, in the right order.
//! The controller does this to its own copy, and proposes the difference.

use std::collections::BTreeSet;
use std::ops::RangeBounds;
use std::sync::Arc;

use chiplog_bucket::OwnershipChange;
use chiplog_log::internal::{Id, Setting};

use super::migration::{self, VERSION_2};
use super::partition::PartitionRules;
use super::{
    BrokerEpoch, Command, CommandOutcome, ConfigOwner, Configs, Defaults, Fencing, Layout,
    Metadata, NodeId, Partition, PartitionChange, PartitionId, Refusal, Registration, Topic,
    access,
};
use crate::sabotage::{SafetyRule, is_broken};

const PRODUCER_ID_BLOCK: i64 = 1000;

impl Metadata {
    /// Applies `command`, or refuses it and changes nothing.
    pub fn apply(&mut self, command: Command) -> Result<CommandOutcome, Refusal> {
        match command {
            Command::CreateTopic { name, id, layout, configs } => {
                self.create_topic(name, id, layout, configs)?
            }
            Command::SetConfigs { id, before, after } => self.set_configs(id, &before, after)?,
            Command::SetClusterConfigs { before, after } => {
                self.set_cluster_configs(&before, after)?
            }
            Command::SetDynamicConfigs { owner, before, after } => {
                self.set_dynamic_configs(owner, &before, after)?
            }
            Command::CreatePartitions { id, partitions, replicas } => {
                self.create_partitions(id, partitions, replicas)?
            }
            Command::DeleteTopic(id) => self.delete_topic(id)?,
            Command::FinishDeletions { node, topics } => self.finish_deletions(node, topics),
            Command::AllocateProducerIds => {
                let first = self.next_producer_id;
                self.next_producer_id += PRODUCER_ID_BLOCK;
                return Ok(CommandOutcome::ProducerIds(first..self.next_producer_id));
            }
            Command::AddNode { node, peer } => {
                self.nodes.add(node, peer)?;
                self.removed.remove(&node);
            }
            Command::RemoveNode(node) => self.remove_node(node)?,
            Command::Register(registration) => self.register(*registration)?,
            Command::SetFencing { node, broker_epoch, fencing } => {
                self.set_fencing(node, broker_epoch, fencing)?
            }
            Command::AnnounceStop { node, broker_epoch } => {
                self.nodes.announce_stop(node, broker_epoch)?
            }
            Command::Change(id, change) => self.change_partition(id, change)?,
            Command::ChangeOwnership { url, change } => {
                self.change_ownership(url, change)?;
                if let OwnershipChange::KeepPointsFrom(floor) = change {
                    self.forget_points_before(floor);
                }
            }
            Command::ChangeRemoteLog { partition, leader_epoch, change } => {
                self.change_remote_log(partition, leader_epoch, *change)?
            }
            Command::RestoreTopic(topic) => self.restore_topic(*topic)?,
            Command::FinishSeed { partition, leader_epoch } => {
                self.change_partition_by(partition, |it, _| it.finish_seed(leader_epoch))?
            }
            Command::Purge(topics) => self.begin_purge(&topics)?,
            Command::FinishPurge(topics) => {
                topics.iter().for_each(|topic| _ = self.restorable.remove(topic))
            }
            Command::ChangeMirror(name, change) => self.change_mirror(&name, *change)?,
            Command::SetUser { name, before, after, decoy_key } => {
                access::set_user(&mut self.access, name, &before, after, decoy_key)?
            }
            Command::AdvanceRestore(stage) => self.restore = self.restore.max(Some(stage)),
            Command::CreateAcl(acl) => access::create_acl(&mut self.access, acl)?,
            Command::DeleteAcls(acls) => access::delete_acls(&mut self.access, &acls),
            #[cfg(test)]
            Command::OfTheNextVersion => {}
        }
        Ok(CommandOutcome::Done)
    }

    fn create_topic(
        &mut self,
        name: String,
        id: Id,
        layout: Layout,
        configs: Configs,
    ) -> Result<(), Refusal> {
        if self.topics.contains_key(&id) || self.deleted.contains_key(&id) {
            return Ok(());
        }
        self.topics.check_unused(&name)?;
        self.placer().place(layout).map(|partitions| self.add(name, id, configs, partitions))
    }

    fn create_partitions(
        &mut self,
        id: Id,
        count: u32,
        replicas: Option<Vec<Vec<NodeId>>>,
    ) -> Result<(), Refusal> {
        let topic = self.topics.get(&id).ok_or(Refusal::Unknown)?;
        if let Some(mirrored) = &topic.mirrored {
            return Err(Refusal::Mirror(mirrored.refusal(&topic.name)));
        }
        let new = self.placer().place_more(topic, count, replicas)?;
        for (index, partition) in (topic.partitions.len() as u32..).zip(new) {
            self.topics.set_partition(PartitionId { topic: id, index }, partition);
        }
        Ok(())
    }

    fn set_configs(&mut self, id: Id, before: &Configs, after: Configs) -> Result<(), Refusal> {
        let topic = self.topics.get(&id).ok_or(Refusal::Unknown)?;
        if ![before, &after].contains(&&topic.configs) {
            return Err(Refusal::Stale);
        }
        Self::check_mirrored_configs(topic, &after)?;
        let [old, new] = [&topic.configs, &after].map(|own| self.retention_ms(own));
        self.follow_tiering_configs(id, &after)?;
        self.topics.edit(id, |topic| topic.set_configs(after));
        if new.is_some_and(|new| old.is_none_or(|old| new < old)) {
            self.topics.edit(id, Topic::resume_deletion);
        }
        self.update_partitions(id..=id, |_, _, _| ());
        Ok(())
    }

    fn set_cluster_configs(&mut self, before: &Configs, after: Configs) -> Result<(), Refusal> {
        if ![before, &after].contains(&&self.cluster_configs()) {
            return Err(Refusal::Stale);
        }
        let mut next = self.clone();
        (next.configs, Arc::make_mut(&mut next.dynamic).all_brokers) =
            after.into_iter().partition(|(name, _)| Setting::named(name).is_some());
        next.topics
            .values()
            .try_for_each(|topic| next.check_keeps_history(topic, &topic.configs))?;
        *self = next;
        self.update_partitions(.., |_, _, _| ());
        Ok(())
    }

    fn set_dynamic_configs(
        &mut self,
        owner: ConfigOwner,
        before: &Configs,
        after: Configs,
    ) -> Result<(), Refusal> {
        match owner {
            ConfigOwner::Broker(node) | ConfigOwner::Loggers(node)
                if !self.nodes.0.contains_key(&node) =>
            {
                Err(Refusal::NoSuchNode(node))
            }
            _ => Arc::make_mut(&mut self.dynamic).replace(owner, before, after),
        }
    }

    fn delete_topic(&mut self, id: Id) -> Result<(), Refusal> {
        if self.deleted.contains_key(&id) {
            return Ok(());
        }
        let topic = self.topics.remove(id).ok_or(Refusal::Unknown)?;
        self.note_restorable(&topic);
        topic.mirrored.iter().for_each(|it| self.forget_mirror_if_over(&it.mirror));
        // Any node may have directories: a reassignment may have left some that are not deleted
        // yet.
        self.deleted.insert(id, self.nodes.registered().map(|(node, _)| node).collect());
        Ok(())
    }

    fn finish_deletions(&mut self, node: NodeId, topics: BTreeSet<Id>) {
        for id in topics {
            if self.deleted.get_mut(&id).is_some_and(|left| left.remove(&node) && left.is_empty()) {
                self.deleted.remove(&id);
            }
        }
    }

    fn remove_node(&mut self, id: NodeId) -> Result<(), Refusal> {
        if self.removed.contains(&id) {
            return Ok(());
        }
        let replicas = self.topics.loads().by_node.get(&id).map_or(0, |load| load.replicas);
        self.nodes.remove(id, replicas)?;
        self.removed.insert(id);
        Arc::make_mut(&mut self.dynamic).retain_nodes(|other| other != id);
        self.finish_deletions(id, self.deleted.keys().copied().collect());
        Ok(())
    }

    fn register(&mut self, new: Registration) -> Result<(), Refusal> {
        let id = new.node;
        match self.nodes.broker_epoch(id) {
            _ if self.removed.contains(&id) => return Err(Refusal::NoSuchNode(id)),
            current if current == Some(new.broker_epoch) => return Ok(()),
            current if current != new.replaces => return Err(Refusal::Stale),
            _ => {}
        }
        if new.version >= VERSION_2 && !self.is_migrated() {
            self.version = VERSION_2;
            migration::assume_unclean_elections(&mut self.topics);
        }
        let is_migrated = self.is_migrated();
        let old = self.nodes.register(&new, &self.removed, is_migrated);
        self.update_defaults(new.defaults);
        let has_other_disk = !new.has_same_disk;
        self.update_partitions(.., |place, topic, partition| {
            if new.missing.get(&place.topic).is_some_and(|all| all.contains(&place.index)) {
                partition.discard_replica(id);
                partition.unheard.retain(|&node| node != id);
            } else if has_other_disk || !new.was_clean {
                partition.mark_crashed(id, has_other_disk || topic.may_have_cached(old.caches));
                if is_migrated {
                    partition.mark_unverified(id, has_other_disk);
                }
            }
            partition.withdraw_reports(id);
        });
        Ok(())
    }

    /// Updates the cluster's defaults after a node has registered with its `own`.
    fn update_defaults(&mut self, own: Defaults) {
        let count = self.nodes.0.len();
        if count == 1 || !self.is_migrated() || is_broken(SafetyRule::KeepClusterDefaults) {
            (self.defaults, self.has_fixed_defaults) = (own, self.is_migrated());
            return;
        }
        let all = Vec::from_iter(self.nodes.0.values().filter_map(|node| node.defaults.as_ref()));
        self.has_fixed_defaults = self.defaults.combine(&all, count, self.has_fixed_defaults);
    }

    fn set_fencing(
        &mut self,
        id: NodeId,
        broker_epoch: BrokerEpoch,
        fencing: Fencing,
    ) -> Result<(), Refusal> {
        let before = self.nodes.set_fencing(id, broker_epoch, fencing)?;
        let is_back = before != fencing && fencing == Fencing::Unfenced;
        let nodes = self.nodes.clone();
        let (unfenced, mut turn) = (Vec::from_iter(nodes.unfenced()), 0);
        self.update_partitions(.., |_, _, partition| {
            // Compaction did not wait for a copy on a fenced node, so the copy must start
            // again.
            if is_back && partition.copying.contains(&id) && partition.leader.is_some() {
                partition.leader_epoch += 1;
            }
            partition.restore_replication_factor((&nodes, &unfenced), &mut turn);
        });
        Ok(())
    }

    pub(super) fn change_partition(
        &mut self,
        id: PartitionId,
        change: PartitionChange,
    ) -> Result<(), Refusal> {
        self.change_partition_by(id, |partition, rules| partition.change(change, rules))
    }

    pub(super) fn change_partition_by(
        &mut self,
        id: PartitionId,
        change: impl FnOnce(&mut Partition, &PartitionRules<'_>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let (topic, partition) = self.partition(id).ok_or(Refusal::Unknown)?;
        let (rules, mut partition) = (self.rules_for(topic), partition.clone());
        change(&mut partition, &rules)?;
        partition.reconcile(&rules);
        self.replace_partition(id, partition);
        Ok(())
    }

    /// Edits and then reconciles each partition of the `wanted` topics. A topic in which nothing
    /// changes keeps its `Arc`.
    pub(super) fn update_partitions(
        &mut self,
        wanted: impl RangeBounds<Id>,
        mut edit: impl FnMut(PartitionId, &Topic, &mut Partition),
    ) {
        let mut changed = Vec::new();
        for (&id, topic) in self.topics.range(wanted) {
            let rules = self.rules_for(topic);
            for (index, before) in (0..).zip(topic.partitions.iter()) {
                let (id, mut partition) = (PartitionId { topic: id, index }, before.clone());
                edit(id, topic, &mut partition);
                partition.reconcile(&rules);
                changed.extend((partition != *before).then_some((id, partition)));
            }
        }
        changed.into_iter().for_each(|(id, partition)| self.replace_partition(id, partition));
    }

    fn replace_partition(&mut self, id: PartitionId, mut partition: Partition) {
        partition.partition_epoch += 1;
        self.topics.set_partition(id, partition);
    }
}
