//! All topics, with the sums that decisions need, so that no decision visits them all.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use chiplog_log::internal::Id;
use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::{NodeId, Partition, PartitionId, Refusal, Topic};

type ById = OrdMap<Id, Arc<Topic>>;

/// The topics, by id. Its copies share what they have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "ById", into = "ById")]
pub struct Topics {
    by_id: ById,
    /// Each topic's name as metrics show it, and its id.
    names: OrdSet<(String, Id)>,
    loads: Loads,
}

/// What the partitions add up to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Loads {
    pub partitions: usize,
    /// The partitions that have spans in the bucket.
    pub with_history: usize,
    /// It has only the nodes that have replicas.
    pub by_node: BTreeMap<NodeId, Load>,
}

/// How much a node has been assigned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Load {
    /// The number of partitions whose preferred leader it is.
    pub preferred: usize,
    pub replicas: usize,
}

/// A topic that differs between two versions of the metadata.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub struct TopicChange<'a> {
    pub id: Id,
    pub before: Option<&'a Arc<Topic>>,
    pub after: Option<&'a Arc<Topic>>,
}

impl<'a> TopicChange<'a> {
    /// The partitions that are new or have changed. A deleted topic has none.
    pub fn partitions(self) -> impl Iterator<Item = (u32, &'a Partition)> {
        let before = self.before.map(|topic| &topic.partitions);
        self.after.into_iter().flat_map(move |after| {
            let changed = after.partitions.changes_since(before, Partition::eq);
            changed.map(|index| (index as u32, &after.partitions[index]))
        })
    }
}

impl Topics {
    /// What has changed since `before`. The time that this takes depends on the changes, if both
    /// are versions of one original.
    pub fn changes_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = TopicChange<'a>> {
        before.by_id.diff(&self.by_id).map(|difference| {
            let (&id, before, after) = match difference {
                DiffItem::Add(id, new) => (id, None, Some(new)),
                DiffItem::Update { old: (id, old), new: (_, new) } => (id, Some(old), Some(new)),
                DiffItem::Remove(id, old) => (id, Some(old), None),
            };
            TopicChange { id, before, after }
        })
    }

    /// The number of partitions in all topics.
    pub fn partition_count(&self) -> usize {
        self.loads.partitions
    }

    pub(super) fn loads(&self) -> &Loads {
        &self.loads
    }

    /// Whether a topic has this name, or one that collides with it.
    pub fn has_name(&self, name: &str) -> bool {
        self.check_unused(name).is_err()
    }

    /// Fails if a new topic called `name` could not exist beside these.
    pub(super) fn check_unused(&self, name: &str) -> Result<(), Refusal> {
        let alike = self.names.range((shown(name), Id([0; 16]))..=(shown(name), Id([255; 16])));
        match alike.map(|(_, id)| self.by_id[id].name == name).max() {
            None => Ok(()),
            Some(true) => Err(Refusal::Exists),
            Some(false) => Err(Refusal::Collides),
        }
    }

    pub(super) fn insert(&mut self, topic: Arc<Topic>) {
        self.remove(topic.id);
        topic.partitions.iter().for_each(|partition| self.loads.count(partition, 1));
        self.names.insert((shown(&topic.name), topic.id));
        self.by_id.insert(topic.id, topic);
    }

    pub(crate) fn remove(&mut self, id: Id) -> Option<Arc<Topic>> {
        let topic = self.by_id.remove(&id)?;
        topic.partitions.iter().for_each(|partition| self.loads.count(partition, -1));
        self.names.remove(&(shown(&topic.name), id));
        Some(topic)
    }

    /// For a change to anything but the name and the partitions.
    pub(super) fn edit(&mut self, id: Id, edit: impl FnOnce(&mut Topic)) {
        self.by_id.get_mut(&id).map(Arc::make_mut).map(edit);
    }

    /// Replaces a partition, or adds the next one to its topic.
    pub(super) fn set_partition(&mut self, id: PartitionId, partition: Partition) {
        let Some(topic) = self.by_id.get_mut(&id.topic) else { return };
        self.loads.count(&partition, 1);
        if let Some(old) = Arc::make_mut(topic).partitions.set(id.index as usize, partition) {
            self.loads.count(&old, -1);
        }
    }
}

impl Loads {
    fn count(&mut self, partition: &Partition, step: isize) {
        self.partitions = self.partitions.saturating_add_signed(step);
        self.with_history =
            self.with_history.saturating_add_signed(step * isize::from(partition.has_history()));
        for (place, &node) in partition.replicas.iter().enumerate() {
            let load = self.by_node.entry(node).or_default();
            load.preferred = load.preferred.saturating_add_signed(step * isize::from(place == 0));
            load.replicas = load.replicas.saturating_add_signed(step);
            if load.replicas == 0 {
                self.by_node.remove(&node);
            }
        }
    }
}

fn shown(name: &str) -> String {
    name.replace('.', "_")
}

impl Deref for Topics {
    type Target = ById;

    fn deref(&self) -> &ById {
        &self.by_id
    }
}

impl From<ById> for Topics {
    fn from(by_id: ById) -> Self {
        let mut topics = Self::default();
        by_id.into_iter().for_each(|(_, topic)| topics.insert(topic));
        topics
    }
}

impl From<Topics> for ById {
    fn from(topics: Topics) -> Self {
        topics.by_id
    }
}
