//! What holds for a topic that does not say. No single node's settings decide that for a cluster.
//!
//! The nodes' settings fix the defaults once, when the cluster forms. From then on an admin
//! request overrides them, in [`Metadata::configs`]. Each config is voted on by itself.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Configs, Metadata, NodeId};
use crate::sabotage::{Rule, is_broken};

/// The limits of retention, in which -1 stands for none. Every node's [`Defaults`] have both.
pub const RETENTION: [&str; 2] = ["retention.ms", "retention.bytes"];
const POLICY: &str = "cleanup.policy";
const MIN_IN_SYNC: &str = "min.insync.replicas";
const UNCLEAN: &str = "unclean.leader.election.enable";
/// How long compaction spares a record, each with its built-in value. The longer is the safer.
const SPARING: [(&str, u64); 2] =
    [("delete.retention.ms", 86_400_000), ("min.compaction.lag.ms", 0)];
/// The configs by which records can be lost, each with its value unless a majority gives another.
const RISKY: [(&str, Option<&str>); 5] = [
    (RETENTION[0], Some("-1")),
    (RETENTION[1], Some("-1")),
    (POLICY, Some("")),
    (MIN_IN_SYNC, None),
    (UNCLEAN, None),
];

/// A node's settings for topics, or those of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Defaults {
    /// `min.insync.replicas`. Without it, a majority of the replicas.
    pub min_in_sync: Option<usize>,
    /// `unclean.leader.election.enable`.
    pub unclean_election: bool,
    /// `max.partitions`. The cluster's is the greatest that any node has.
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
    fn get(&self, name: &str) -> Option<&str> {
        self.configs.get(name).map(String::as_str)
    }

    fn set(&mut self, name: &str, value: Option<&str>) {
        match value {
            Some(value) => self.configs.insert(name.into(), value.into()),
            None => self.configs.remove(name),
        };
        self.min_in_sync = self.get(MIN_IN_SYNC).and_then(|count| count.parse().ok());
        self.unclean_election = self.get(UNCLEAN) == Some("true");
    }

    fn policy(&self) -> &str {
        self.get(POLICY).unwrap_or("delete")
    }

    /// Takes each config from a majority of so many `nodes`. Returns whether every one has a majority.
    fn vote(&mut self, started: &[&Self], nodes: usize) -> bool {
        let given = started.iter().flat_map(|one| one.configs.keys()).map(String::as_str);
        let mut is_decided = true;
        self.configs.clear();
        for name in BTreeSet::from_iter(given.chain(RISKY.map(|(name, _)| name))) {
            let values = Vec::from_iter(started.iter().map(|one| one.get(name)));
            let support = |value| values.iter().filter(|&&other| other == value).count();
            let agreed = values.iter().copied().find(|&value| 2 * support(value) > nodes);
            let safe = RISKY.into_iter().find(|&(risky, _)| risky == name).map(|(_, safe)| safe);
            let undecided = match sparing(name) {
                Some(_) => values.iter().copied().max_by_key(|&v| safety(name, v)).flatten(),
                None => values[0].filter(|_| support(values[0]) == values.len()),
            };
            self.set(name, agreed.or(safe).unwrap_or(undecided));
            is_decided &= agreed.is_some();
        }
        is_decided
    }

    /// To go on risking what `all` nodes have been told to keep would lose records.
    fn risk_no_more_than(&mut self, all: &[&Self]) {
        for name in
            RETENTION.into_iter().chain([MIN_IN_SYNC, UNCLEAN]).chain(SPARING.map(|(name, _)| name))
        {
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
}

/// Ranks the values of a [`RISKY`] or [`SPARING`] config. The greater loses nothing that the lesser keeps.
fn safety(name: &str, value: Option<&str>) -> u64 {
    match name {
        UNCLEAN => (value != Some("true")).into(),
        // Without it, a majority must be in sync: two or three.
        MIN_IN_SYNC => value.and_then(|n| n.parse::<u32>().ok()).map_or(5, |n| 2 * u64::from(n)),
        _ => value.and_then(|limit| limit.parse().ok()).or(sparing(name)).unwrap_or(u64::MAX),
    }
}

fn sparing(name: &str) -> Option<u64> {
    SPARING.into_iter().find(|&(known, _)| known == name).map(|(_, built_in)| built_in)
}

impl Metadata {
    /// A node has started with these settings, and its entry has them already.
    pub(super) fn weigh_defaults(&mut self, started: Defaults) {
        let count = self.nodes.0.len();
        if count == 1 || !self.is_migrated() || is_broken(Rule::KeepClusterDefaults) {
            (self.defaults, self.has_fixed_defaults) = (started, self.is_migrated());
            return;
        }
        let all = Vec::from_iter(self.nodes.0.values().filter_map(|node| node.defaults.as_ref()));
        self.defaults.max_partitions = all.iter().filter_map(|one| one.max_partitions).max();
        if !self.has_fixed_defaults {
            self.has_fixed_defaults = self.defaults.vote(&all, count) || all.len() == count;
        } else if all.len() == count {
            self.defaults.risk_no_more_than(&all);
        }
    }

    /// The defaults about deletion in which `node`'s own settings differ from the cluster's.
    pub(super) fn deletion_defaults_beyond(&self, node: NodeId) -> Configs {
        let own = self.nodes.0.get(&node).and_then(|node| node.defaults.as_ref());
        let own = own.filter(|_| self.has_fixed_defaults).unwrap_or(&self.defaults);
        let differs = |name: &&str| own.get(name) != self.defaults.get(name);
        let entry = |name: &str| {
            let value = match self.defaults.get(name) {
                Some(value) => value.into(),
                None if name == POLICY => self.defaults.policy().into(),
                None => sparing(name)?.to_string(),
            };
            Some((name.into(), value))
        };
        let names = RETENTION.into_iter().chain([POLICY]).chain(SPARING.map(|(name, _)| name));
        names.filter(differs).filter_map(entry).collect()
    }

    /// Those of each node that has joined.
    pub fn floors(&self) -> impl Iterator<Item = &Floors> {
        self.nodes.0.values().filter_map(|node| Some(&node.defaults.as_ref()?.floors))
    }

    /// Whether the defaults are final. Until enough nodes have started, they keep everything.
    pub fn has_fixed_defaults(&self) -> bool {
        self.has_fixed_defaults
    }
}
