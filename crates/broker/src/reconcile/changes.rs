//! Which partitions a new version of the metadata has touched.

use std::sync::Arc;

use chiplog_cluster::{Metadata, PartitionId, Topic, TopicChange};

/// Some partitions of one topic.
pub(super) struct Touched<'a> {
    /// As it last was, if it is deleted.
    pub topic: &'a Arc<Topic>,
    indexes: Vec<u32>,
}

impl<'a> Touched<'a> {
    pub fn all_of(topic: &'a Arc<Topic>) -> Self {
        Self { topic, indexes: (0..topic.partitions.len() as u32).collect() }
    }

    /// One partition, unless its topic is deleted.
    pub fn find(metadata: &'a Metadata, id: PartitionId) -> Option<Self> {
        Some(Self { topic: metadata.topics.get(&id.topic)?, indexes: vec![id.index] })
    }

    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.indexes.iter().map(|&index| PartitionId { topic: self.topic.id, index })
    }
}

/// The partitions whose role, configuration or leader may differ, with deleted topics first. A
/// change to the nodes or to the cluster's defaults touches all.
pub(super) fn touched<'a>(before: &'a Metadata, after: &'a Metadata) -> Vec<Touched<'a>> {
    let changes = || after.topics.changes_since(&before.topics);
    let deleted = changes().filter(|change| change.after.is_none()).filter_map(|c| c.before);
    let mut touched = Vec::from_iter(deleted.map(Touched::all_of));
    let shared = |m: &'a Metadata| {
        (&m.nodes, &m.defaults, &m.configs, m.has_fixed_defaults(), m.uses_bucket())
    };
    if shared(before) != shared(after) {
        touched.extend(after.topics.values().map(Touched::all_of));
    } else {
        touched.extend(changes().filter_map(of_change));
    }
    touched
}

fn of_change(change: TopicChange<'_>) -> Option<Touched<'_>> {
    let topic = change.after?;
    let is_alike = |before: &Arc<Topic>| {
        (&before.configs, &before.restored) == (&topic.configs, &topic.restored)
    };
    Some(match change.before.is_some_and(is_alike) {
        true => Touched { topic, indexes: change.partitions().map(|(index, _)| index).collect() },
        false => Touched::all_of(topic),
    })
}
