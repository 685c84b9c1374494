//! The metadata with which one node begins a cluster anew, from a backup or from a restore point.

use std::sync::Arc;

use chiplog_bucket::RemoteLog;

use super::{Bucket, Configs, Defaults, Metadata, NodeId, Partition, PartitionId, Restore, Topic};

/// A restored cluster skips this many leader epochs. Its clients may have seen later epochs than
/// the backup has, and would ignore a leader with an earlier one.
const LEADER_EPOCH_MARGIN: i32 = 10_000;
/// The last elections of a lost cluster may have skipped epochs themselves.
const LOST_EPOCH_MARGIN: i32 = 100_000;
/// A restored cluster skips this many producer ids, which may have been given out after the backup.
const PRODUCER_ID_MARGIN: i64 = 1 << 32;

impl Metadata {
    /// The metadata with which a backup of `node` starts, as a cluster of one.
    pub fn for_backup(&self, node: NodeId) -> Self {
        // With the node's own defaults, the restored broker could delete what the cluster keeps.
        let own = self.nodes.0.get(&node).and_then(|node| node.defaults.as_ref());
        let own = own.filter(|_| self.has_fixed_defaults).unwrap_or(&self.defaults);
        let mut alone = self.without_topics(node, self.defaults.deletion_configs_unlike(own));
        for topic in self.topics.values() {
            let partitions = topic.partitions.iter().map(|old| {
                alone_on(node, old, old.leader_epoch.saturating_add(LEADER_EPOCH_MARGIN))
            });
            alone.add(topic.name.clone(), topic.id, topic.configs.clone(), partitions.collect());
            alone.topics.edit(topic.id, |copy| copy.mirrored.clone_from(&topic.mirrored));
        }
        alone
    }

    /// The metadata with which `node` starts from the restore point that has this metadata. Clients
    /// may have seen the epochs and producer ids of the `newest` point, and later ones.
    pub(crate) fn for_restore(
        &self,
        node: NodeId,
        newest: &Self,
        history: impl Fn(PartitionId) -> RemoteLog,
    ) -> Self {
        let mut alone =
            self.without_topics(node, self.defaults.deletion_configs_unlike(&Defaults::default()));
        alone.next_producer_id =
            self.next_producer_id.max(newest.next_producer_id) + PRODUCER_ID_MARGIN;
        alone.restorable = self.restorable.clone();
        for topic in self.topics.values() {
            let partitions = (0..).zip(topic.partitions.iter()).map(|(index, old)| {
                let id = PartitionId { topic: topic.id, index };
                let later = newest.partition(id).map_or(0, |(_, later)| later.leader_epoch);
                let leader_epoch = old.leader_epoch.max(later).saturating_add(LOST_EPOCH_MARGIN);
                let remote = Some(history(id)).filter(|it| it.head().is_some()).map(Box::new);
                Partition { remote, ..alone_on(node, old, leader_epoch) }
            });
            let partitions = partitions.collect();
            alone.topics.insert(Arc::new(Topic { partitions, ..Topic::clone(topic) }));
        }
        alone
    }

    /// Gives such metadata its prefix.
    pub(crate) fn with_bucket(self, bucket: Bucket) -> Self {
        Self { bucket: Some(bucket), ..self }
    }

    /// The cluster-wide configs override the `defaults`.
    fn without_topics(&self, node: NodeId, mut defaults: Configs) -> Self {
        defaults.extend(self.configs.clone());
        let mut alone = Self::of_one(node, defaults, self.next_producer_id + PRODUCER_ID_MARGIN);
        (alone.access, alone.restore) = (self.access.clone(), Some(Restore::Waiting));
        (alone.dynamic, alone.mirrors) = (self.dynamic.clone(), self.stopped_mirrors());
        Arc::make_mut(&mut alone.dynamic).retain_nodes(|other| other == node);
        alone
    }
}

fn alone_on(node: NodeId, old: &Partition, leader_epoch: i32) -> Partition {
    let factor = old.replication_factor().max(old.original_factor);
    let &Partition { was_replicated, inherited, first_epoch, .. } = old;
    let mirrored = old.mirrored.clone();
    Partition {
        was_replicated,
        inherited,
        first_epoch,
        mirrored,
        ..Partition::alone(node, leader_epoch, factor)
    }
}
