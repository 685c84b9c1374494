//! Making the snapshot of the topics that requests see.

use std::sync::Arc;

use chiplog_cluster::{Metadata, PartitionId};
use chiplog_log::LeaderEpoch;
use chiplog_wire::{Code, text};
use uuid::Uuid;

use super::{Reconciler, begin, log_of};
use crate::topics::{Opened, Partition, Topic};

impl Reconciler {
    /// Topics that are not stale pass on from the last snapshot as they are.
    pub(super) fn publish(&mut self, metadata: &Arc<Metadata>) {
        let (before, stale) = (self.node.topics.load_full(), std::mem::take(&mut self.stale));
        let topics = metadata.topics.values().map(|topic| {
            let served = before.with_id(Uuid::from_bytes(topic.id.0)).ok();
            let served = served.filter(|_| !stale.contains(&topic.id)).cloned();
            served.unwrap_or_else(|| Arc::new(self.serve(topic, metadata)))
        });
        self.node.publish(before.succeeded_by(metadata.clone(), topics.collect()));
    }

    fn serve(&self, topic: &Arc<chiplog_cluster::Topic>, metadata: &Arc<Metadata>) -> Topic {
        let partitions = (0..).zip(&topic.partitions).map(|(index, placed)| {
            let (id, leader) =
                (PartitionId { topic: topic.id, index }, placed.live_leader(&metadata.nodes));
            let local = self.locals.get(&id).cloned();
            let is_dormant = local.as_ref().is_some_and(|local| local.opened.get().is_none());
            Arc::new(Partition {
                epoch: LeaderEpoch(placed.epoch),
                leader,
                lease: (leader == Some(self.node.id)).then(|| self.node.member.lease().clone()),
                is_shared: placed.replicas.len() > 1,
                has_enough: placed.in_sync.len() >= metadata.min_in_sync(topic, placed),
                local,
                open: (is_dormant && !placed.shared).then(|| self.waker(id, topic, metadata)),
            })
        });
        Topic {
            name: text(&topic.name).into(),
            id: Uuid::from_bytes(topic.id.0),
            metadata: topic.clone(),
            partitions: partitions.collect(),
        }
    }

    /// What opens a dormant partition on its first use.
    fn waker(
        &self,
        id: PartitionId,
        topic: &Arc<chiplog_cluster::Topic>,
        metadata: &Arc<Metadata>,
    ) -> Box<dyn Fn() -> Opened + Send + Sync> {
        let (node, topic, metadata) = (Arc::downgrade(&self.node), topic.clone(), metadata.clone());
        Box::new(move || {
            let node = node.upgrade().ok_or(Code::NotLeaderOrFollower)?;
            let (name, config) = log_of(&node, &metadata, &topic, id.index)?;
            let log = node.store.open_log(&name, Some(id.topic), config);
            begin(&node, id, &name, log, &metadata)
        })
    }
}
