//! The configs that admin requests have set on anything other than topics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Configs, NodeId, QuotaEntity, Quotas, Refusal};

// Every node holds these in memory, and in each snapshot.
const MOST_GROUPS: usize = 10_000;
const MOST_QUOTAS: usize = 10_000;
const MOST_SUBSCRIPTIONS: usize = 100;

/// What has configs of its own, besides a topic and the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigOwner {
    /// One node, whose configs are broker settings.
    Broker(NodeId),
    /// The log of one node, whose configs are levels.
    Loggers(NodeId),
    /// A group, whether or not it exists.
    Group(String),
    /// A subscription to clients' metrics.
    ClientMetrics(String),
    /// Clients, whose configs are quotas.
    Quota(QuotaEntity),
}

/// Kafka's dynamic configs. No entry of a map is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields as in `ConfigOwner`")]
pub struct DynamicConfigs {
    /// The broker settings of every node that has none of its own by that name.
    pub all_brokers: Configs,
    pub brokers: BTreeMap<NodeId, Configs>,
    pub loggers: BTreeMap<NodeId, Configs>,
    pub groups: BTreeMap<String, Configs>,
    pub client_metrics: BTreeMap<String, Configs>,
    #[serde(default, skip_serializing_if = "Quotas::is_empty")]
    pub quotas: Quotas,
}

impl DynamicConfigs {
    /// What has been set on `owner`.
    pub fn of(&self, owner: &ConfigOwner) -> Configs {
        let configs = match owner {
            ConfigOwner::Broker(node) => self.brokers.get(node),
            ConfigOwner::Loggers(node) => self.loggers.get(node),
            ConfigOwner::Group(id) => self.groups.get(id),
            ConfigOwner::ClientMetrics(name) => self.client_metrics.get(name),
            ConfigOwner::Quota(entity) => self.quotas.0.get(entity),
        };
        configs.cloned().unwrap_or_default()
    }

    /// The broker settings that are set for `node`, or else for all nodes.
    pub fn settings_of(&self, node: NodeId) -> Configs {
        let mut settings = self.all_brokers.clone();
        settings.extend(self.of(&ConfigOwner::Broker(node)));
        settings
    }

    pub(super) fn replace(
        &mut self,
        owner: ConfigOwner,
        before: &Configs,
        after: Configs,
    ) -> Result<(), Refusal> {
        let present = self.of(&owner);
        if ![before, &after].contains(&&present) {
            return Err(Refusal::Stale);
        }
        let is_new = present.is_empty() && !after.is_empty();
        match owner {
            ConfigOwner::Group(_) if is_new && self.groups.len() >= MOST_GROUPS => {
                return Err(Refusal::TooMany(MOST_GROUPS, "groups with configs".into()));
            }
            ConfigOwner::ClientMetrics(_)
                if is_new && self.client_metrics.len() >= MOST_SUBSCRIPTIONS =>
            {
                return Err(Refusal::TooMany(MOST_SUBSCRIPTIONS, "metrics subscriptions".into()));
            }
            ConfigOwner::Quota(_) if is_new && self.quotas.0.len() >= MOST_QUOTAS => {
                return Err(Refusal::TooMany(MOST_QUOTAS, "entities with quotas".into()));
            }
            _ => self.set(owner, after),
        }
        Ok(())
    }

    pub(super) fn set(&mut self, owner: ConfigOwner, configs: Configs) {
        match owner {
            ConfigOwner::Broker(node) => put(&mut self.brokers, node, configs),
            ConfigOwner::Loggers(node) => put(&mut self.loggers, node, configs),
            ConfigOwner::Group(id) => put(&mut self.groups, id, configs),
            ConfigOwner::ClientMetrics(name) => put(&mut self.client_metrics, name, configs),
            ConfigOwner::Quota(entity) => put(&mut self.quotas.0, entity, configs),
        }
    }

    /// Drops the configs of every node that is not `kept`.
    pub(super) fn retain_nodes(&mut self, kept: impl Fn(NodeId) -> bool) {
        self.brokers.retain(|&node, _| kept(node));
        self.loggers.retain(|&node, _| kept(node));
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

fn put<K: Ord>(all: &mut BTreeMap<K, Configs>, owner: K, configs: Configs) {
    match configs.is_empty() {
        true => all.remove(&owner),
        false => all.insert(owner, configs),
    };
}
