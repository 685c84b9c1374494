//! Topics: creating, configuring, growing and deleting them.

use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_log::Id;
use serde::{Deserialize, Serialize};

use super::{Layout, Metadata, NodeId, Partition, Refusal};

/// The most partitions in all topics together, unless the nodes are told otherwise.
pub const MAX_PARTITIONS: usize = 100_000;

/// The configs that are set on a topic, by name.
pub type Configs = BTreeMap<String, String>;

/// One topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// What tells it from an earlier topic of the same name.
    pub id: Id,
    /// Its own configs. The others follow the broker's settings.
    pub configs: Configs,
    /// Each at the index of its number.
    pub partitions: Vec<Partition>,
    /// The weakest that it has ever been. A node may crash before it hears of a stronger one.
    weakest: Durability,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Durability {
    Cached,
    AsTheNodeSays,
    Synced,
}

impl Durability {
    fn of(configs: &Configs) -> Self {
        match configs.get("durability").map(String::as_str) {
            Some("synced") => Self::Synced,
            Some(_) => Self::Cached,
            None => Self::AsTheNodeSays,
        }
    }
}

impl Topic {
    pub(super) fn new(name: String, id: Id, configs: Configs, partitions: Vec<Partition>) -> Self {
        Self { name, id, weakest: Durability::of(&configs), configs, partitions }
    }

    /// Whether a node may have vouched for records of it that it had not synced.
    pub(super) fn may_have_cached(&self, node_caches: bool) -> bool {
        match self.weakest {
            Durability::Cached => true,
            Durability::AsTheNodeSays => node_caches,
            Durability::Synced => false,
        }
    }
}

impl Metadata {
    /// The configs that hold for a topic which has its `own`.
    pub fn configs_with(&self, own: &Configs) -> Configs {
        self.configs.iter().chain(own).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub(super) fn create_topic(
        &mut self,
        name: String,
        id: Id,
        layout: Layout,
        configs: Configs,
    ) -> Result<(), Refusal> {
        if self.topics.contains_key(&id) || self.deleted.contains_key(&id) {
            return Ok(());
        }
        self.check_name(&name)?;
        self.lay_out(layout).map(|partitions| self.add(name, id, configs, partitions))
    }

    pub(super) fn set_configs(
        &mut self,
        id: Id,
        before: &Configs,
        after: Configs,
    ) -> Result<(), Refusal> {
        let topic = self.topics.get_mut(&id).ok_or(Refusal::Unknown)?;
        if ![before, &after].contains(&&topic.configs) {
            return Err(Refusal::Stale);
        }
        let topic = Arc::make_mut(topic);
        (topic.weakest, topic.configs) = (topic.weakest.min(Durability::of(&after)), after);
        self.revise(|other| *other == id, |_, _, _| ());
        Ok(())
    }

    pub(super) fn set_cluster_configs(
        &mut self,
        before: &Configs,
        after: Configs,
    ) -> Result<(), Refusal> {
        if ![before, &after].contains(&&self.configs) {
            return Err(Refusal::Stale);
        }
        self.configs = after;
        self.revise(|_| true, |_, _, _| ());
        Ok(())
    }

    pub(super) fn grow(
        &mut self,
        id: Id,
        count: u32,
        replicas: Option<Vec<Vec<NodeId>>>,
    ) -> Result<(), Refusal> {
        let present = &self.topics.get(&id).ok_or(Refusal::Unknown)?.partitions;
        let more = count.checked_sub(present.len() as u32).filter(|&more| more > 0);
        let (more, factor) =
            (more.ok_or(Refusal::NotMore(present.len()))?, present[0].replication_factor());
        let new = self.lay_out(match replicas {
            Some(all) if all.len() != more as usize || all.iter().any(|r| r.len() != factor) => {
                let rule = format!("each of the {more} new partitions needs {factor} replicas");
                return Err(Refusal::Assignment(rule));
            }
            Some(all) => Layout::Given(all),
            None => Layout::Even { partitions: more, replicas: factor as u16 },
        })?;
        self.topics.entry(id).and_modify(|topic| Arc::make_mut(topic).partitions.extend(new));
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, id: Id) -> Result<(), Refusal> {
        if self.deleted.contains_key(&id) {
            return Ok(());
        }
        self.topics.remove(&id).ok_or(Refusal::Unknown)?;
        // One that has lost its replicas to a move may not have deleted them yet.
        let joined = self.nodes.0.iter().filter(|(_, node)| node.run.is_some());
        self.deleted.insert(id, joined.map(|(&node, _)| node).collect());
        Ok(())
    }

    pub(super) fn finish_deletions(&mut self, node: NodeId, is_gone: impl Fn(&Id) -> bool) {
        self.deleted.retain(|id, nodes| !(is_gone(id) && nodes.remove(&node) && nodes.is_empty()));
    }

    fn check_name(&self, name: &str) -> Result<(), Refusal> {
        let unify = |byte| if byte == b'.' { b'_' } else { byte };
        let alike = |other: &&String| {
            other.len() == name.len() && other.bytes().map(unify).eq(name.bytes().map(unify))
        };
        match self.topics.values().map(|topic| &topic.name).find(alike) {
            Some(other) if other == name => Err(Refusal::Exists),
            Some(_) => Err(Refusal::Collides),
            None => Ok(()),
        }
    }
}
