//! The topics as requests see them: an immutable snapshot, replaced whole after each change.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Metadata, PartitionId, Replica};
use chiplog_coordinator::{Catalog, INTERNAL};
use chiplog_wire::Code;
use chiplog_wire::messages::TopicName;
use uuid::Uuid;

use super::partition::PartitionSnapshot;
use crate::api_error::ApiError;
use crate::meters::TopicMeters;

#[derive(Default)]
pub(crate) struct Topics {
    /// Counts the snapshots.
    version: u64,
    /// Counts the snapshots that lack a topic of the one before.
    pub deletions: u64,
    pub metadata: Arc<Metadata>,
    by_name: BTreeMap<String, Arc<TopicSnapshot>>,
    by_id: HashMap<Uuid, Arc<TopicSnapshot>>,
}

pub(crate) struct TopicSnapshot {
    pub name: TopicName,
    pub id: Uuid,
    pub metadata: Arc<chiplog_cluster::Topic>,
    pub partitions: Vec<Arc<PartitionSnapshot>>,
    /// They pass from snapshot to snapshot.
    pub meters: Arc<TopicMeters>,
}

impl Topics {
    /// The snapshot that follows this one.
    pub fn succeeded_by(&self, metadata: Arc<Metadata>, topics: Vec<Arc<TopicSnapshot>>) -> Self {
        let by_id: HashMap<_, _> = topics.iter().map(|topic| (topic.id, topic.clone())).collect();
        let by_name = topics.into_iter().map(|topic| (topic.name.to_string(), topic)).collect();
        let lacks_one = self.by_id.keys().any(|id| !by_id.contains_key(id));
        let (version, deletions) = (self.version + 1, self.deletions + u64::from(lacks_one));
        Self { version, deletions, metadata, by_name, by_id }
    }

    pub fn named(&self, name: &str) -> Result<&Arc<TopicSnapshot>, ApiError> {
        self.by_name.get(name).ok_or_else(|| Code::UnknownTopicOrPartition.into())
    }

    pub fn with_id(&self, id: Uuid) -> Result<&Arc<TopicSnapshot>, ApiError> {
        self.by_id.get(&id).ok_or_else(|| Code::UnknownTopicId.into())
    }

    pub fn partition(&self, topic: &str, index: i32) -> Result<&Arc<PartitionSnapshot>, ApiError> {
        self.named(topic)?.partition(index)
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<TopicSnapshot>> {
        self.by_name.values()
    }

    /// This node's replica, whatever its role.
    pub fn replica(&self, id: PartitionId) -> Option<&Arc<Replica>> {
        let topic = self.by_id.get(&Uuid::from_bytes(id.topic.0))?;
        topic.partitions.get(id.index as usize)?.opened()?.ok()
    }

    /// This node's replicas of the partitions that are replicated, or have been.
    pub fn replicated(
        &self,
    ) -> impl Iterator<Item = (PartitionId, &chiplog_cluster::Partition, Result<&Arc<Replica>, &ApiError>)>
    {
        self.iter().flat_map(|topic| {
            let all = (0..).zip(&topic.metadata.partitions).zip(&topic.partitions);
            all.filter(|((_, placed), _)| placed.was_replicated).filter_map(
                |((index, placed), partition)| {
                    Some((
                        PartitionId { topic: topic.metadata.id, index },
                        placed,
                        partition.opened()?,
                    ))
                },
            )
        })
    }
}

impl Catalog for Topics {
    fn version(&self) -> u64 {
        self.version
    }

    fn topic(&self, name: &str) -> Option<(Uuid, i32)> {
        self.by_name.get(name).map(|topic| (topic.id, topic.partitions.len() as i32))
    }

    fn name(&self, id: Uuid) -> Option<&str> {
        self.by_id.get(&id).map(|topic| topic.name.as_str())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.by_name.keys().map(String::as_str))
    }

    fn group_config(&self, group: &str, name: &str) -> Option<Duration> {
        let millis = self.metadata.dynamic.groups.get(group)?.get(name)?;
        millis.parse().ok().map(Duration::from_millis)
    }
}

impl TopicSnapshot {
    pub fn partition(&self, index: i32) -> Result<&Arc<PartitionSnapshot>, ApiError> {
        let found = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        found.ok_or_else(|| Code::UnknownTopicOrPartition.into())
    }

    pub fn is_internal(&self) -> bool {
        INTERNAL.contains(&self.name.as_str())
    }
}
