//! The state machine. No I/O, no clock, no randomness: new ids come in the commands.

mod access;
mod command;
mod defaults;
mod election;
mod nodes;
mod outline;
mod partition;
mod placement;
mod seed;
#[cfg(test)]
mod tests;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chiplog_log::Id;
use chiplog_security::Access;
use serde::{Deserialize, Serialize};

pub(crate) use self::command::Outcomes;
pub use self::command::{Change, Command, Layout, Outcome, Refusal, Registration, VERSION};
pub use self::defaults::{Defaults, Floors, RETENTION};
pub use self::nodes::{Endpoint, Endpoints, Node, NodeId, Nodes, Run, Standing};
pub use self::outline::{Outline, Reach};
use self::partition::Rules;
pub use self::partition::{Move, Partition, PartitionId};
pub use self::seed::{Origin, Restore};
pub use self::topics::{Configs, MAX_PARTITIONS, Topic};

const PRODUCER_ID_BLOCK: i64 = 1000;

/// The whole state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// The members of the cluster.
    pub nodes: Nodes,
    /// Nodes that were taken out. Being in someone's list does not bring them back.
    pub removed: BTreeSet<NodeId>,
    /// What the nodes' settings said when the cluster formed.
    pub defaults: Defaults,
    #[serde(default)]
    has_fixed_defaults: bool,
    /// The topic configs that hold for every topic which lacks its own. They beat the defaults.
    pub configs: Configs,
    /// By id.
    pub topics: BTreeMap<Id, Arc<Topic>>,
    /// Deleted topics, each with the nodes that may still have directories of it.
    pub deleted: BTreeMap<Id, BTreeSet<NodeId>>,
    /// The users and the access rules.
    pub access: Arc<Access>,
    /// Set if the cluster began with data.
    pub origin: Option<Origin>,
    /// Set if the cluster began as a backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    next_producer_id: i64,
    /// That of the rules by which commands are applied, unless they are the first.
    #[serde(default)]
    pub(crate) version: u32,
}

impl Metadata {
    /// Carries out `command`, or refuses it and changes nothing.
    pub fn apply(&mut self, command: Command) -> Result<Outcome, Refusal> {
        match command {
            Command::CreateTopic { name, id, layout, configs } => {
                self.create_topic(name, id, layout, configs)?
            }
            Command::SetConfigs { id, before, after } => self.set_configs(id, &before, after)?,
            Command::SetClusterConfigs { before, after } => {
                self.set_cluster_configs(&before, after)?
            }
            Command::Grow { id, partitions, replicas } => self.grow(id, partitions, replicas)?,
            Command::DeleteTopic(id) => self.delete_topic(id)?,
            Command::FinishDeletions { node, topics } => {
                self.finish_deletions(node, |id| topics.contains(id))
            }
            Command::AllocateProducerIds => {
                let first = self.next_producer_id;
                self.next_producer_id += PRODUCER_ID_BLOCK;
                return Ok(Outcome::ProducerIds(first..self.next_producer_id));
            }
            Command::Admit { node, peer } => self.admit(node, peer)?,
            Command::Remove(node) => self.remove(node)?,
            Command::Register(registration) => self.register(*registration)?,
            Command::Stand { node, run, standing } => self.stand(node, run, standing)?,
            Command::Change(id, change) => self.change(id, change)?,
            Command::SetUser { name, before, after, decoy_key } => {
                self.set_user(name, &before, after, decoy_key)?
            }
            Command::NoteRestore(stage) => self.restore = self.restore.max(Some(stage)),
            Command::AddRule(rule) => self.add_rule(rule)?,
            Command::RemoveRules(rules) => self.remove_rules(&rules),
            #[cfg(test)]
            Command::OfTheNextVersion => {}
        }
        Ok(Outcome::Done)
    }

    /// Every partition, with its id and its topic.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Topic, &Partition)> {
        self.topics.iter().flat_map(|(&id, topic)| {
            let numbered = (0..).zip(&topic.partitions);
            numbered.map(move |(index, p)| (PartitionId { topic: id, index }, &**topic, p))
        })
    }

    /// One partition, with its topic.
    pub fn partition(&self, id: PartitionId) -> Option<(&Topic, &Partition)> {
        let topic = self.topics.get(&id.topic)?;
        Some((topic, topic.partitions.get(id.index as usize)?))
    }

    /// How many replicas must be in sync for the partition's high watermark to move.
    pub fn min_in_sync(&self, topic: &Topic, partition: &Partition) -> usize {
        Rules::new(self, topic).min_in_sync(partition.replication_factor())
    }

    fn change(&mut self, id: PartitionId, change: Change) -> Result<(), Refusal> {
        let (topic, partition) = self.partition(id).ok_or(Refusal::Unknown)?;
        let (rules, mut partition) = (Rules::new(self, topic), partition.clone());
        partition.change(change, &rules)?;
        partition.settle(&rules);
        self.replace(id, partition);
        Ok(())
    }

    fn replace(&mut self, id: PartitionId, mut partition: Partition) {
        partition.version += 1;
        if let Some(topic) = self.topics.get_mut(&id.topic) {
            Arc::make_mut(topic).partitions[id.index as usize] = partition;
        }
    }

    /// Does `edit` to each partition of the topics that are `wanted`, and draws the consequences of
    /// that and of how the nodes stand. A topic in which nothing changes stays the same `Arc`.
    fn revise(
        &mut self,
        wanted: impl Fn(&Id) -> bool,
        mut edit: impl FnMut(PartitionId, &Topic, &mut Partition),
    ) {
        let mut changed = Vec::new();
        for (&id, topic) in self.topics.iter().filter(|(id, _)| wanted(id)) {
            let rules = Rules::new(self, topic);
            for (index, before) in (0..).zip(&topic.partitions) {
                let (id, mut partition) = (PartitionId { topic: id, index }, before.clone());
                edit(id, topic, &mut partition);
                partition.settle(&rules);
                changed.extend((partition != *before).then_some((id, partition)));
            }
        }
        changed.into_iter().for_each(|(id, partition)| self.replace(id, partition));
    }
}
