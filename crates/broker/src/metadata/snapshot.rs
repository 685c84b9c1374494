//! The topics as requests see them: an immutable snapshot. The next one shares all that has not changed.

use std::sync::Arc;

use chiplog_cluster::{Chunked, Metadata, PartitionId, Replica};
use chiplog_coordinator::{Catalog, INTERNAL};
use chiplog_log::internal::Id;
use chiplog_wire::Code;
use chiplog_wire::messages::TopicName;
use imbl::OrdMap;
use imbl::ordmap::DiffItem;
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
    by_name: OrdMap<String, Arc<TopicSnapshot>>,
    by_id: OrdMap<Uuid, Arc<TopicSnapshot>>,
}

pub(crate) struct TopicSnapshot {
    pub name: TopicName,
    pub id: Uuid,
    pub metadata: Arc<chiplog_cluster::Topic>,
    pub partitions: Chunked<Arc<PartitionSnapshot>>,
    /// They pass from snapshot to snapshot.
    pub meters: Arc<TopicMeters>,
}

impl Topics {
    /// The snapshot that follows this one. It has the `changed` topics, and lacks the `deleted` ones.
    pub fn succeeded_by(
        &self,
        metadata: Arc<Metadata>,
        changed: Vec<Arc<TopicSnapshot>>,
        deleted: &[Uuid],
    ) -> Self {
        let (mut by_name, mut by_id) = (self.by_name.clone(), self.by_id.clone());
        for topic in deleted.iter().filter_map(|id| by_id.remove(id)) {
            by_name.remove(topic.name.as_str());
        }
        let deletions = self.deletions + u64::from(by_id.len() < self.by_id.len());
        for topic in changed {
            by_name.insert(topic.name.to_string(), topic.clone());
            by_id.insert(topic.id, topic);
        }
        Self { version: self.version + 1, deletions, metadata, by_name, by_id }
    }

    /// The partitions that are new, have changed or are gone since an earlier snapshot. A change to
    /// the nodes changes them all.
    pub fn changes_since(&self, before: &Self) -> Vec<PartitionId> {
        let mut changes = Vec::new();
        for difference in before.by_id.diff(&self.by_id) {
            let (topic, old) = match difference {
                DiffItem::Add(_, topic) | DiffItem::Remove(_, topic) => (topic, None),
                DiffItem::Update { old: (_, old), new: (_, new) } => (new, Some(&old.partitions)),
            };
            let id = |index| PartitionId { topic: topic.metadata.id, index: index as u32 };
            changes.extend(topic.partitions.changes_since(old, Arc::ptr_eq).map(id));
        }
        changes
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

    /// What an operator should know although nothing is wrong yet, as sentences. They count only
    /// the topics that `is_shown`.
    pub fn warnings(&self, is_shown: impl Fn(&str) -> bool) -> Vec<String> {
        let risks = self.metadata.rack_risks(|topic| is_shown(&topic.name));
        let mut warnings =
            Vec::from_iter(risks.iter().filter_map(|(rack, risk)| risk.describe(rack)));
        let nodes = self.metadata.nodes.0.iter();
        let rackless = nodes.filter(|(_, node)| node.broker_epoch.is_some() && node.rack.is_none());
        let rackless = list(rackless.map(|(id, _)| id));
        if !risks.is_empty() && !rackless.is_empty() {
            warnings.push(format!(
                "these nodes have no broker.rack, and count as one rack: {rackless}"
            ));
        }
        let throttled = list(self.metadata.needless_throttles());
        if !throttled.is_empty() {
            warnings.push(format!(
                "no partition is being reassigned, but these nodes have a replication throttle, which can slow down a recovery: {throttled}"
            ));
        }
        warnings
    }

    /// This node's replica, whatever its role.
    pub fn replica(&self, id: PartitionId) -> Option<&Arc<Replica>> {
        self.find(id)?.opened()?.ok()
    }

    pub fn find(&self, id: PartitionId) -> Option<&Arc<PartitionSnapshot>> {
        self.by_id.get(&Uuid::from_bytes(id.topic.0))?.partitions.get(id.index as usize)
    }

    /// This node's replica, if the partition is replicated or has been.
    pub fn replicated(&self, id: PartitionId) -> Option<Replicated<'_>> {
        let topic = self.by_id.get(&Uuid::from_bytes(id.topic.0))?;
        topic.replicated(id.index as usize)
    }

    /// All such replicas that are not offline.
    pub fn all_replicated(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.iter().flat_map(|topic| {
            (0..topic.partitions.len()).filter_map(|index| topic.replicated(index)?.1.ok())
        })
    }

    /// The same, and the unreplicated ones that are in use.
    pub fn all_open(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.iter().flat_map(|topic| topic.partitions.iter().filter_map(|it| it.opened()?.ok()))
    }
}

/// A partition, and this node's replica of it or why that is offline.
type Replicated<'a> = (&'a chiplog_cluster::Partition, Result<&'a Arc<Replica>, &'a ApiError>);

/// A snapshot of a topic never changes, so it is equal only to itself.
impl PartialEq for TopicSnapshot {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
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

    fn racks(&self, topic: Uuid, partition: i32) -> Vec<&str> {
        let id = PartitionId { topic: Id(topic.into_bytes()), index: partition as u32 };
        let replicas = self.metadata.partition(id).into_iter().flat_map(|(_, it)| &it.replicas);
        replicas.filter_map(|&node| self.metadata.nodes.rack(node)).collect()
    }

    fn group_config(&self, group: &str, name: &str) -> Option<&str> {
        Some(self.metadata.dynamic.groups.get(group)?.get(name)?)
    }
}

impl TopicSnapshot {
    pub fn partition(&self, index: i32) -> Result<&Arc<PartitionSnapshot>, ApiError> {
        let found = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        found.ok_or_else(|| Code::UnknownTopicOrPartition.into())
    }

    fn replicated(&self, index: usize) -> Option<Replicated<'_>> {
        let placed = self.metadata.partitions.get(index).filter(|placed| placed.was_replicated)?;
        Some((placed, self.partitions.get(index)?.opened()?))
    }

    /// Fails if a mirror writes this partition.
    pub fn check_unmirrored(&self, partition: &PartitionSnapshot) -> Result<(), ApiError> {
        let mirrored = self.metadata.mirrored.as_ref().filter(|_| partition.is_mirrored);
        mirrored
            .map_or(Ok(()), |it| Err(ApiError::new(Code::InvalidRequest, it.refusal(&self.name))))
    }

    pub fn is_internal(&self) -> bool {
        INTERNAL.contains(&self.name.as_str())
    }
}

fn list(nodes: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(nodes.into_iter().map(|node| node.to_string())).join(", ")
}
