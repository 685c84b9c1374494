//! Making the snapshot of the topics that requests see.

use std::sync::Arc;

use chiplog_bucket::Catalog;
use chiplog_cluster::{Metadata, PartitionId, Topic};
use chiplog_log::internal::LeaderEpoch;
use chiplog_wire::text;
use uuid::Uuid;

use super::opener::ReplicaOpener;
use super::replicas::HostedReplicas;
use crate::metadata::{MetadataCache, OpenOnUse, PartitionSnapshot, TopicSnapshot};
use crate::node::LocalNode;

pub(super) struct SnapshotPublisher {
    pub node: Arc<LocalNode>,
    pub cache: Arc<MetadataCache>,
    pub opener: Arc<ReplicaOpener>,
    pub catalog: Option<Arc<Catalog>>,
}

impl SnapshotPublisher {
    /// Partitions that have not changed pass on from the last snapshot as they are.
    pub fn publish(&self, metadata: &Arc<Metadata>, replicas: &mut HostedReplicas) {
        let (before, mut changed, mut deleted) = (self.cache.load_full(), Vec::new(), Vec::new());
        for (id, indexes) in replicas.take_changes() {
            let id_for_clients = Uuid::from_bytes(id.0);
            let Some(topic) = metadata.topics.get(&id) else {
                self.catalog.iter().for_each(|catalog| catalog.forget_topic(id));
                deleted.push(id_for_clients);
                continue;
            };
            let last = before.with_id(id_for_clients).ok();
            let mut partitions = last.map(|last| last.partitions.clone()).unwrap_or_default();
            for index in indexes {
                let partition = self.snapshot_of(topic, index, metadata, replicas);
                partitions.set(index as usize, Arc::new(partition));
            }
            changed.push(Arc::new(TopicSnapshot {
                name: text(&topic.name).into(),
                id: id_for_clients,
                metadata: topic.clone(),
                partitions,
                meters: last.map(|last| last.meters.clone()).unwrap_or_default(),
            }));
        }
        self.cache.publish(before.succeeded_by(metadata.clone(), changed, &deleted));
    }

    fn snapshot_of(
        &self,
        topic: &Arc<Topic>,
        index: u32,
        metadata: &Arc<Metadata>,
        replicas: &HostedReplicas,
    ) -> PartitionSnapshot {
        let (id, placed) =
            (PartitionId { topic: topic.id, index }, &topic.partitions[index as usize]);
        let (leader, hosted) = (placed.unfenced_leader(&metadata.nodes), replicas.get(id).cloned());
        let is_dormant = hosted.as_ref().is_some_and(|hosted| hosted.opened().is_none());
        PartitionSnapshot {
            leader_epoch: LeaderEpoch(placed.leader_epoch),
            leader,
            local_leader: (leader == Some(self.node.id)).then(|| self.node.clone()),
            local_follower: placed
                .is_readable_follower(self.node.id, &metadata.nodes)
                .then(|| self.node.clone()),
            has_followers: placed.replicas.len() > 1,
            has_min_isr: placed.isr.len() >= metadata.min_isr(topic, placed),
            is_mirrored: placed.mirrored.is_some(),
            copied: (placed.first_epoch > 0)
                .then(|| (LeaderEpoch(placed.first_epoch), placed.inherited_end())),
            hosted,
            catalog: self.catalog.clone(),
            open_on_use: (is_dormant && !placed.was_replicated)
                .then(|| self.open_on_use(id, topic, metadata)),
        }
    }

    fn open_on_use(
        &self,
        id: PartitionId,
        topic: &Arc<Topic>,
        metadata: &Arc<Metadata>,
    ) -> OpenOnUse {
        let (opener, topic, metadata) = (self.opener.clone(), topic.clone(), metadata.clone());
        Box::new(move || opener.open(&metadata, &topic, id))
    }
}
