//! Making the snapshot of the topics that requests see.

use std::sync::Arc;

use chiplog_cluster::{Metadata, PartitionId, Topic};
use chiplog_log::internal::LeaderEpoch;
use chiplog_wire::text;
use uuid::Uuid;

use super::opener::ReplicaOpener;
use super::replicas::HostedReplicas;
use crate::metadata::{MetadataCache, OpenOnUse, PartitionSnapshot, TopicSnapshot};
use crate::meters::TopicMeters;
use crate::node::LocalNode;

pub(super) struct SnapshotPublisher {
    pub node: Arc<LocalNode>,
    pub cache: Arc<MetadataCache>,
    pub opener: Arc<ReplicaOpener>,
}

impl SnapshotPublisher {
    /// Topics that have not changed pass on from the last snapshot as they are.
    pub fn publish(&self, metadata: &Arc<Metadata>, replicas: &mut HostedReplicas) {
        let (before, changed) = (self.cache.load_full(), replicas.take_changed_topics());
        let topics = metadata.topics.values().map(|topic| {
            let last = before.with_id(Uuid::from_bytes(topic.id.0)).ok();
            last.filter(|_| !changed.contains(&topic.id)).cloned().unwrap_or_else(|| {
                let meters = last.map(|last| last.meters.clone()).unwrap_or_default();
                Arc::new(self.snapshot_of(topic, meters, metadata, replicas))
            })
        });
        self.cache.publish(before.succeeded_by(metadata.clone(), topics.collect()));
    }

    fn snapshot_of(
        &self,
        topic: &Arc<Topic>,
        meters: Arc<TopicMeters>,
        metadata: &Arc<Metadata>,
        replicas: &HostedReplicas,
    ) -> TopicSnapshot {
        let partitions = (0..).zip(&topic.partitions).map(|(index, placed)| {
            let id = PartitionId { topic: topic.id, index };
            let (leader, hosted) =
                (placed.unfenced_leader(&metadata.nodes), replicas.get(id).cloned());
            let is_dormant = hosted.as_ref().is_some_and(|hosted| hosted.opened().is_none());
            Arc::new(PartitionSnapshot {
                leader_epoch: LeaderEpoch(placed.leader_epoch),
                leader,
                local_leader: (leader == Some(self.node.id)).then(|| self.node.clone()),
                has_followers: placed.replicas.len() > 1,
                has_min_isr: placed.isr.len() >= metadata.min_isr(topic, placed),
                hosted,
                open_on_use: (is_dormant && !placed.was_replicated)
                    .then(|| self.open_on_use(id, topic, metadata)),
            })
        });
        TopicSnapshot {
            name: text(&topic.name).into(),
            id: Uuid::from_bytes(topic.id.0),
            metadata: topic.clone(),
            partitions: partitions.collect(),
            meters,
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
