//! The members of the cluster, and what their coming and going does to the partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use chiplog_log::{Id, LogName};
use serde::{Deserialize, Serialize};

use super::{Defaults, Metadata, Refusal, Registration};
use crate::migration;

/// A node's number, which is its broker id.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NodeId(pub i32);

/// One life of a node's process, from its start to its end. The number is random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run(pub u64);

/// The nodes, by id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nodes(pub BTreeMap<NodeId, Node>);

/// One node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Where other nodes reach it. Empty for a single broker.
    pub peer: String,
    /// Its latest run. None until it has joined.
    pub run: Option<Run>,
    /// How that run stands.
    pub standing: Standing,
    /// Where clients reach it.
    pub endpoints: Endpoints,
    /// The newest version of commands that it applies.
    pub version: u32,
    /// Its own settings for topics, which need not be the cluster's.
    #[serde(default)]
    pub defaults: Option<Defaults>,
    caches: bool,
}

/// Whether a node may lead and be in sync.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// It is starting, or the controller does not hear it.
    #[default]
    Away,
    /// It may.
    Live,
    /// It has said that this run is over.
    Stopped,
}

/// By the name of the listener.
pub type Endpoints = BTreeMap<String, Endpoint>;

/// An address for clients.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Nodes {
    /// Whether `node` may lead and be in sync.
    pub fn is_live(&self, node: NodeId) -> bool {
        self.0.get(&node).is_some_and(|node| node.standing == Standing::Live)
    }

    /// The node's latest run.
    pub fn run_of(&self, node: NodeId) -> Option<Run> {
        self.0.get(&node)?.run
    }
}

impl Metadata {
    /// The partitions that `node` should have directories of, and that are not among those `present`.
    /// One of a `dormant` topic needs none unless it is replicated.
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
                && (partition.shared || !dormant.contains(&name))
            {
                if partition.replicas.len() == 1 {
                    tracing::warn!("{name}-{} has no directory, and starts empty", id.index);
                }
                missing.entry(id.topic).or_default().insert(id.index);
            }
        }
        missing
    }

    /// Whether every node that has joined applies commands of this `version`.
    pub(crate) fn is_understood(&self, version: u32) -> bool {
        let mut joined = self.nodes.0.values().filter(|node| node.run.is_some());
        joined.all(|node| node.version.max(migration::SECOND) >= version)
    }

    pub(super) fn admit(&mut self, id: NodeId, peer: String) -> Result<(), Refusal> {
        let node = self.nodes.0.entry(id).or_default();
        if node.run.is_some() && node.peer != peer {
            return Err(Refusal::NodeExists(id));
        }
        node.peer = peer;
        self.removed.remove(&id);
        Ok(())
    }

    pub(super) fn remove(&mut self, id: NodeId) -> Result<(), Refusal> {
        let held = self.partitions().filter(|(.., p)| p.replicas.contains(&id)).count();
        if self.removed.contains(&id) {
            return Ok(());
        } else if !self.nodes.0.contains_key(&id) {
            return Err(Refusal::NoSuchNode(id));
        } else if self.nodes.0.iter().all(|(&other, node)| other == id || node.run.is_none()) {
            return Err(Refusal::LastNode);
        } else if held > 0 {
            return Err(Refusal::NodeInUse(id, held));
        }
        self.nodes.0.remove(&id);
        self.removed.insert(id);
        self.finish_deletions(id, |_| true);
        Ok(())
    }

    pub(super) fn register(&mut self, new: Registration) -> Result<(), Refusal> {
        let id = new.node;
        match self.nodes.run_of(id) {
            _ if self.removed.contains(&id) => return Err(Refusal::NoSuchNode(id)),
            run if run == Some(new.run) => return Ok(()),
            run if run != new.replaces => return Err(Refusal::Stale),
            _ => {}
        }
        self.migrate(new.version);
        let is_migrated = self.is_migrated();
        for (&other, peer) in new.listed.iter().filter(|(other, _)| !self.removed.contains(other)) {
            let node = self.nodes.0.entry(other).or_default();
            if node.run.is_none() {
                node.peer.clone_from(peer);
            }
        }
        let node = Node {
            peer: new.listed.get(&id).cloned().unwrap_or_default(),
            run: Some(new.run),
            standing: Standing::Away,
            endpoints: new.endpoints,
            version: new.version,
            defaults: is_migrated.then(|| new.defaults.clone()),
            caches: new.caches,
        };
        let old = self.nodes.0.insert(id, node).unwrap_or_default();
        let has_moved = !new.has_same_disk;
        self.weigh_defaults(new.defaults);
        self.revise(
            |_| true,
            |place, topic, partition| {
                if new.missing.get(&place.topic).is_some_and(|all| all.contains(&place.index)) {
                    partition.lose(id);
                } else if has_moved || !new.was_clean {
                    partition.crash(id, has_moved || topic.may_have_cached(old.caches));
                    if is_migrated {
                        partition.doubt(id, has_moved);
                    }
                }
                partition.withdraw_claim(id);
            },
        );
        Ok(())
    }

    pub(super) fn stand(&mut self, id: NodeId, run: Run, new: Standing) -> Result<(), Refusal> {
        let node = self.nodes.0.get_mut(&id).ok_or(Refusal::NoSuchNode(id))?;
        if node.run != Some(run) || node.standing == Standing::Stopped {
            return Err(Refusal::Stale);
        }
        let returns = std::mem::replace(&mut node.standing, new) != new && new == Standing::Live;
        let live = self.nodes.0.keys().copied().filter(|&node| self.nodes.is_live(node));
        let (live, mut turn) = (Vec::from_iter(live), 0);
        self.revise(
            |_| true,
            |_, _, partition| {
                // Compaction did not wait for it while it was away, so its copy must begin again.
                if returns && partition.copying.contains(&id) && partition.leader.is_some() {
                    partition.epoch += 1;
                }
                partition.regrow(&live, &mut turn);
            },
        );
        Ok(())
    }
}
