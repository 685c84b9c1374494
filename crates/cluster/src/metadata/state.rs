//! The whole metadata, and what can be read from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chiplog_bucket::Ownership;
use chiplog_log::LogName;
use chiplog_log::internal::Id;
use chiplog_security::Access;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::defaults::{MIN_ISR, UNCLEAN};
use super::migration::VERSION_2;
use super::partition::PartitionRules;
use super::placement::ReplicaPlacer;
use super::{
    Configs, Defaults, DeletedTopic, DynamicConfigs, Floors, Mirrors, Node, NodeId, Nodes, Origin,
    Partition, PartitionId, Restore, Topic, Topics,
};
use crate::sabotage::{SafetyRule, is_broken};

/// The prefix that the cluster has claimed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    /// It has no credentials.
    pub url: String,
    /// The cluster's claims.
    pub ownership: Ownership,
    /// Whether the cluster only rehearses a restore. It then never writes to the prefix.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_drill: bool,
}

/// The cluster's metadata. A copy shares its topics with the original.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// The members of the cluster.
    pub nodes: Nodes,
    /// Nodes that were removed. Another node's `--cluster` list does not bring them back.
    pub removed: BTreeSet<NodeId>,
    /// The topic defaults that the nodes agreed on when the cluster formed.
    pub defaults: Defaults,
    #[serde(default)]
    pub(super) has_fixed_defaults: bool,
    /// Cluster-wide topic configs. They override the defaults, and a topic's own override them.
    pub configs: Configs,
    /// The configs of nodes, groups and subscriptions.
    #[serde(default, skip_serializing_if = "DynamicConfigs::is_empty")]
    pub dynamic: Arc<DynamicConfigs>,
    /// The topics, by id.
    pub topics: Topics,
    /// Deleted topics, each with the nodes that may still have its directories.
    pub deleted: OrdMap<Id, BTreeSet<NodeId>>,
    /// Deleted topics that the bucket may still have.
    #[serde(default, skip_serializing_if = "OrdMap::is_empty")]
    pub restorable: OrdMap<Id, DeletedTopic>,
    /// The users and the ACLs.
    pub access: Arc<Access>,
    /// Set if the cluster began with data from Kafka or from a backup.
    pub origin: Option<Origin>,
    /// Set if the cluster began with data from a backup or from a restore point.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    /// Set once the cluster has begun to claim a prefix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket: Option<Bucket>,
    /// The mirrors of other clusters.
    #[serde(default, skip_serializing_if = "Mirrors::is_empty")]
    pub mirrors: Arc<Mirrors>,
    pub(super) next_producer_id: i64,
    /// The version of the rules by which commands are applied. 0 stands for version 1.
    #[serde(default)]
    pub(super) version: u32,
    /// A random number from the last decision that was replayed. 0 before the first.
    #[serde(default)]
    pub(crate) revision: u64,
}

impl Metadata {
    /// The metadata of a cluster that has only `node`, and no topics.
    pub fn of_one(node: NodeId, configs: Configs, next_producer_id: i64) -> Self {
        let nodes = Nodes([(node, Node::default())].into());
        Self { nodes, configs, next_producer_id, ..Self::default() }
    }

    /// Adds the brokers of a Kafka cluster that is adopted whole. Kafka leaves writes in the page
    /// cache, so one that was killed may lack records.
    pub fn add_adopted(&mut self, brokers: impl IntoIterator<Item = NodeId>, origin: Id) {
        self.nodes
            .0
            .extend(brokers.into_iter().map(|id| (id, Node { caches: true, ..Node::default() })));
        self.origin = Some(Origin { directory: origin, time: 0 });
    }

    /// Adds a topic whose partitions are already placed.
    pub fn add(&mut self, name: String, id: Id, configs: Configs, partitions: Vec<Partition>) {
        self.topics.insert(Arc::new(Topic::new(name, id, configs, partitions)));
    }

    /// Every partition, with its id and its topic.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Topic, &Partition)> {
        self.topics.iter().flat_map(|(&id, topic)| {
            let numbered = (0..).zip(topic.partitions.iter());
            numbered.map(move |(index, p)| (PartitionId { topic: id, index }, &**topic, p))
        })
    }

    /// One partition, with its topic.
    pub fn partition(&self, id: PartitionId) -> Option<(&Topic, &Partition)> {
        let topic = self.topics.get(&id.topic)?;
        Some((topic, topic.partitions.get(id.index as usize)?))
    }

    /// The smallest ISR with which the partition's high watermark advances.
    pub fn min_isr(&self, topic: &Topic, partition: &Partition) -> usize {
        self.rules_for(topic).min_isr(partition.replication_factor())
    }

    /// All that is set for the whole cluster: topic configs, and broker settings.
    pub fn cluster_configs(&self) -> Configs {
        self.configs_with(&self.dynamic.all_brokers)
    }

    /// The cluster-wide topic configs, overridden by a topic's `own`.
    pub fn configs_with(&self, own: &Configs) -> Configs {
        self.configs.iter().chain(own).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// The [`Floors`] of each node that has registered.
    pub fn floors(&self) -> impl Iterator<Item = &Floors> {
        self.nodes.0.values().filter_map(|node| Some(&node.defaults.as_ref()?.floors))
    }

    /// Whether the defaults are final. Until enough nodes have registered, they delete nothing.
    pub fn has_fixed_defaults(&self) -> bool {
        self.has_fixed_defaults
    }

    /// The partitions whose directories `node` should have, and that are not `present`. A partition
    /// of a `dormant` topic needs a directory only if it was ever replicated.
    pub fn missing(
        &self,
        node: NodeId,
        present: &[LogName],
        dormant: &[&str],
    ) -> BTreeMap<Id, BTreeSet<u32>> {
        let present: BTreeSet<_> = present.iter().map(|n| (n.topic(), n.partition())).collect();
        let mut missing = BTreeMap::<_, BTreeSet<_>>::new();
        for (id, topic, partition) in self.partitions().filter(|(.., p)| p.replicas.contains(&node))
        {
            let name = topic.name.as_str();
            if !present.contains(&(name, id.index))
                && (partition.was_replicated || !dormant.contains(&name))
            {
                if partition.replicas.len() == 1 {
                    tracing::warn!("{name}-{} has no directory, and starts empty", id.index);
                }
                missing.entry(id.topic).or_default().insert(id.index);
            }
        }
        missing
    }

    /// The first producer id that no node has reserved.
    pub fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    /// Roughly the bytes of its JSON.
    pub(crate) fn approximate_size(&self) -> usize {
        let Access { users, acls, .. } = &*self.access;
        100 * (self.topics.len() + self.topics.partition_count() + acls.count() + 3 * users.len())
    }

    /// Whether every registered node can apply commands of this `version`.
    pub(crate) fn all_nodes_support(&self, version: u32) -> bool {
        self.nodes.registered().all(|(_, node)| node.version.max(VERSION_2) >= version)
    }

    /// Whether commands are applied by the rules of version 2. See `migration.rs`.
    pub(super) fn is_migrated(&self) -> bool {
        self.version >= VERSION_2
    }

    pub(super) fn placer(&self) -> ReplicaPlacer<'_> {
        let max_partitions = self.defaults.max_partitions;
        ReplicaPlacer { nodes: &self.nodes, loads: self.topics.loads(), max_partitions }
    }

    pub(super) fn rules_for(&self, topic: &Topic) -> PartitionRules<'_> {
        let config = |name| topic.configs.get(name).or(self.configs.get(name));
        let unclean = config(UNCLEAN).map(|flag| flag == "true");
        PartitionRules {
            nodes: &self.nodes,
            min_isr: config(MIN_ISR).and_then(|count| count.parse().ok()).or(self.defaults.min_isr),
            unclean_election: unclean.unwrap_or(self.defaults.unclean_election),
            hands_over: self.is_migrated() && !is_broken(SafetyRule::HandOverBeforeElecting),
        }
    }
}
