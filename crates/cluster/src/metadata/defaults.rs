//! The configs of topics that set none of their own. No single node decides them for a cluster.
//!
//! The nodes' settings fix the defaults once, when the cluster forms, by a separate vote on each
//! config. From then on, only the cluster-wide configs that an admin request sets override them.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Configs;

/// The retention limits, in which -1 means no limit. Every node's [`Defaults`] have both.
pub const RETENTION: [&str; 2] = ["retention.ms", "retention.bytes"];
pub(super) const POLICY: &str = "cleanup.policy";
pub(super) const MIN_ISR: &str = "min.insync.replicas";
pub(super) const UNCLEAN: &str = "unclean.leader.election.enable";
/// The configs that say how long compaction spares a record, each with its built-in value. Longer is
/// safer.
const SPARING: [(&str, u64); 2] =
    [("delete.retention.ms", 86_400_000), ("min.compaction.lag.ms", 0)];
/// The configs that can lose records, each with the safe value that applies without a majority.
const RISKY: [(&str, Option<&str>); 5] = [
    (RETENTION[0], Some("-1")),
    (RETENTION[1], Some("-1")),
    (POLICY, Some("")),
    (MIN_ISR, None),
    (UNCLEAN, None),
];

/// The topic defaults of one node, or those of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Defaults {
    /// `min.insync.replicas`. `None` means a majority of the replicas.
    #[serde(rename = "min_in_sync")]
    pub min_isr: Option<usize>,
    /// `unclean.leader.election.enable`.
    pub unclean_election: bool,
    /// `max.partitions`. The cluster uses the greatest value of any node.
    pub max_partitions: Option<usize>,
    /// Topic configs by name, including the first two fields. Others have their built-in values.
    #[serde(default)]
    pub configs: Configs,
    /// Used only in a node's defaults, not in the cluster's.
    #[serde(default)]
    pub floors: Floors,
}

/// Settings that no admin request changes, and where a lower value would risk data. The greatest
/// value of any node applies to all. A rolling restart can change them, but one node cannot lower
/// them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floors {
    /// `default.replication.factor`. In all three factors, -1 lets the number of nodes decide.
    pub topic_factor: i16,
    /// `offsets.topic.replication.factor`.
    pub offsets_factor: i16,
    /// `transaction.state.log.replication.factor`.
    pub transactions_factor: i16,
    /// `offsets.retention.minutes`.
    pub offsets_retention: Duration,
    /// `transactional.id.expiration.ms`.
    pub transactional_id_retention: Duration,
    /// `remote.storage.url`. It applies only once every node has the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket: Option<String>,
    /// `remote.restore.window.ms`, if the node has a bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore_window: Option<Duration>,
}

impl Defaults {
    fn get(&self, name: &str) -> Option<&str> {
        self.configs.get(name).map(String::as_str)
    }

    fn set(&mut self, name: &str, value: Option<&str>) {
        match value {
            Some(value) => self.configs.insert(name.into(), value.into()),
            None => self.configs.remove(name),
        };
        self.min_isr = self.get(MIN_ISR).and_then(|count| count.parse().ok());
        self.unclean_election = self.get(UNCLEAN) == Some("true");
    }

    fn policy(&self) -> &str {
        self.get(POLICY).unwrap_or("delete")
    }

    /// Updates the cluster's defaults from those of the `registered` nodes, in a cluster of
    /// `nodes`. Returns whether the defaults are fixed now.
    pub(super) fn combine(&mut self, registered: &[&Self], nodes: usize, is_fixed: bool) -> bool {
        self.max_partitions = registered.iter().filter_map(|one| one.max_partitions).max();
        let are_all_registered = registered.len() == nodes;
        if !is_fixed {
            return self.vote(registered, nodes) || are_all_registered;
        }
        if are_all_registered {
            self.risk_no_more_than(registered);
        }
        true
    }

    /// Sets each config to the value that a majority of `nodes` has. Returns whether every config
    /// has such a majority.
    fn vote(&mut self, registered: &[&Self], nodes: usize) -> bool {
        let given = registered.iter().flat_map(|one| one.configs.keys()).map(String::as_str);
        let mut is_decided = true;
        self.configs.clear();
        for name in BTreeSet::from_iter(given.chain(RISKY.map(|(name, _)| name))) {
            let values = Vec::from_iter(registered.iter().map(|one| one.get(name)));
            let support = |value| values.iter().filter(|&&other| other == value).count();
            let agreed = values.iter().copied().find(|&value| 2 * support(value) > nodes);
            let safe = RISKY.into_iter().find(|&(risky, _)| risky == name).map(|(_, safe)| safe);
            let undecided = match built_in_sparing(name) {
                Some(_) => values.iter().copied().max_by_key(|&v| safety(name, v)).flatten(),
                None => values[0].filter(|_| support(values[0]) == values.len()),
            };
            self.set(name, agreed.or(safe).unwrap_or(undecided));
            is_decided &= agreed.is_some();
        }
        is_decided
    }

    /// Makes a fixed default safer if `all` nodes are set to a safer value. Otherwise the cluster
    /// would lose records that every node was told to keep.
    fn risk_no_more_than(&mut self, all: &[&Self]) {
        let sparing = SPARING.map(|(name, _)| name);
        for name in RETENTION.into_iter().chain([MIN_ISR, UNCLEAN]).chain(sparing) {
            let least = all.iter().map(|one| one.get(name)).min_by_key(|&v| safety(name, v));
            if let Some(value) = least.filter(|&v| safety(name, v) > safety(name, self.get(name))) {
                self.set(name, value);
            }
        }
        let is_wanted = |part: &&str| all.iter().any(|one| one.policy().contains(part));
        let policy = Vec::from_iter(self.policy().split(',').filter(is_wanted)).join(",");
        if policy != self.policy() {
            self.set(POLICY, Some(&policy));
        }
    }

    /// The configs about deletion and compaction, wherever `other` has a different value.
    pub(super) fn deletion_configs_unlike(&self, other: &Self) -> Configs {
        let differs = |name: &&str| other.get(name) != self.get(name);
        let entry = |name: &str| {
            let value = match self.get(name) {
                Some(value) => value.into(),
                None if name == POLICY => self.policy().into(),
                None => built_in_sparing(name)?.to_string(),
            };
            Some((name.into(), value))
        };
        let names = RETENTION.into_iter().chain([POLICY]).chain(SPARING.map(|(name, _)| name));
        names.filter(differs).filter_map(entry).collect()
    }
}

/// Ranks the values of a [`RISKY`] or [`SPARING`] config. A higher rank keeps all that a lower rank
/// keeps.
fn safety(name: &str, value: Option<&str>) -> u64 {
    match name {
        UNCLEAN => (value != Some("true")).into(),
        // No value means a majority of the replicas, which ranks between two and three.
        MIN_ISR => value.and_then(|n| n.parse::<u32>().ok()).map_or(5, |n| 2 * u64::from(n)),
        _ => value
            .and_then(|limit| limit.parse().ok())
            .or(built_in_sparing(name))
            .unwrap_or(u64::MAX),
    }
}

fn built_in_sparing(name: &str) -> Option<u64> {
    SPARING.into_iter().find(|&(known, _)| known == name).map(|(_, built_in)| built_in)
}
