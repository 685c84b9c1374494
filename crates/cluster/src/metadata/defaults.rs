//! What holds for a topic that does not say. No single node's settings decide that for a cluster.
//!
//! The nodes' settings fix the defaults once, when the cluster forms. From then on an admin
//! request overrides them, in [`Metadata::configs`].

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Configs, Metadata};
use crate::sabotage::{Rule, is_broken};

/// The limits of retention, in which -1 stands for none. Every node's [`Defaults`] have both.
pub const RETENTION: [&str; 2] = ["retention.ms", "retention.bytes"];
/// The other configs that are not taken on one node's word.
const RISKY: [&str; 3] =
    ["cleanup.policy", "min.insync.replicas", "unclean.leader.election.enable"];

/// A node's settings for topics, or those of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Defaults {
    /// `min.insync.replicas`. Without it, a majority of the replicas.
    pub min_in_sync: Option<usize>,
    /// `unclean.leader.election.enable`.
    pub unclean_election: bool,
    /// `max.partitions`. A node's start changes it, since it deletes nothing.
    pub max_partitions: Option<usize>,
    /// By the names of topic configs, the first two included. The others are as built in.
    #[serde(default)]
    pub configs: Configs,
    /// Only a node's own count.
    #[serde(default)]
    pub floors: Floors,
}

/// Settings that no admin request changes, and of which less would risk data. The greatest that any
/// node has holds for all, so a rolling restart changes them and one node cannot lower them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floors {
    /// `default.replication.factor`. As in the next two, -1 leaves it to the number of nodes.
    pub topic_factor: i16,
    /// `offsets.topic.replication.factor`.
    pub offsets_factor: i16,
    /// `transaction.state.log.replication.factor`.
    pub transactions_factor: i16,
    /// `offsets.retention.minutes`.
    pub offsets_retention: Duration,
    /// `transactional.id.expiration.ms`.
    pub transactional_id_retention: Duration,
}

impl Defaults {
    /// How much one of the [`RETENTION`] configs keeps.
    fn keeps(&self, name: &str) -> u64 {
        self.configs.get(name).and_then(|limit| limit.parse().ok()).unwrap_or(u64::MAX)
    }
}

impl Metadata {
    /// A node has started with these settings, and its entry has them already.
    pub(super) fn weigh_defaults(&mut self, started: Defaults) {
        let (count, max_partitions) = (self.nodes.0.len(), started.max_partitions);
        if count == 1 || !self.is_migrated() || is_broken(Rule::KeepClusterDefaults) {
            (self.defaults, self.has_fixed_defaults) = (started, self.is_migrated());
            return;
        }
        let all = Vec::from_iter(self.nodes.0.values().filter_map(|node| node.defaults.as_ref()));
        let support = |one: &Defaults| all.iter().filter(|d| d.configs == one.configs).count();
        let commonest = all.iter().rev().max_by_key(|one| support(one));
        if self.has_fixed_defaults {
            // To go on deleting what every node has been told to keep would lose records.
            for name in RETENTION.into_iter().filter(|_| all.len() == count) {
                let least = all.iter().min_by_key(|one| one.keeps(name));
                let longer = least.filter(|least| least.keeps(name) > self.defaults.keeps(name));
                let limit = longer.and_then(|longer| longer.configs.get(name));
                self.defaults.configs.extend(limit.map(|limit| (name.into(), limit.clone())));
            }
        } else if let Some(&agreed) =
            commonest.filter(|one| 2 * support(one) > count || all.len() == count)
        {
            (self.defaults, self.has_fixed_defaults) = (agreed.clone(), true);
        } else {
            self.defaults.configs = started.configs;
            self.defaults.configs.retain(|name, _| !RISKY.contains(&name.as_str()));
            self.defaults.configs.extend(RETENTION.map(|name| (name.into(), "-1".into())));
            self.defaults.unclean_election = false;
        }
        self.defaults.max_partitions = max_partitions;
    }

    /// Those of each node that has joined.
    pub fn floors(&self) -> impl Iterator<Item = &Floors> {
        self.nodes.0.values().filter_map(|node| Some(&node.defaults.as_ref()?.floors))
    }

    /// Whether the defaults are more than a stopgap that keeps everything, until enough nodes have started.
    pub fn has_fixed_defaults(&self) -> bool {
        self.has_fixed_defaults
    }
}
