//! The nodes of the cluster, their registrations, and whether they are fenced.

use std::collections::{BTreeMap, BTreeSet};

use chiplog_log::internal::Id;
use serde::{Deserialize, Serialize};

use super::{BrokerEpoch, Defaults, NodeId, Refusal};

/// The nodes, by id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nodes(pub BTreeMap<NodeId, Node>);

/// One node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// The address at which other nodes reach it. Empty for a single broker.
    pub peer: String,
    /// The epoch of its latest registration. `None` until it has registered.
    #[serde(rename = "run")]
    pub broker_epoch: Option<BrokerEpoch>,
    /// Whether it is fenced in that broker epoch.
    #[serde(rename = "standing")]
    pub fencing: Fencing,
    /// Whether it has announced that this broker epoch ends, and waits only for a restore point.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stopping: bool,
    /// The addresses at which clients reach it.
    pub endpoints: Endpoints,
    /// Its `broker.rack`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rack: Option<String>,
    /// The newest version of commands that it applies.
    pub version: u32,
    /// Its own topic defaults, which may differ from the cluster's.
    #[serde(default)]
    pub defaults: Option<Defaults>,
    /// See [`Registration::caches`].
    pub(super) caches: bool,
    /// Whether it follows the consensus without a vote. This is not stored, but taken from Raft's
    /// membership.
    #[serde(skip)]
    pub is_observer: bool,
}

/// Whether a node may lead partitions and be in an ISR. Only an unfenced node may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fencing {
    /// The node is starting, or the controller gets no heartbeats from it.
    #[default]
    #[serde(rename = "Away")]
    Fenced,
    /// The node is ready, and the controller gets its heartbeats.
    #[serde(rename = "Live")]
    Unfenced,
    /// The node has made a controlled shutdown. It stays fenced until it registers again.
    #[serde(rename = "Stopped")]
    ShutDown,
}

/// Addresses for clients, by the name of the listener.
pub type Endpoints = BTreeMap<String, Endpoint>;

/// An address for clients.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

/// What a node reports about itself when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    /// The node that registers.
    pub node: NodeId,
    /// Its new broker epoch.
    #[serde(rename = "run")]
    pub broker_epoch: BrokerEpoch,
    /// Its previous broker epoch. The registration is refused if the metadata has another.
    pub replaces: Option<BrokerEpoch>,
    /// Whether its directory is the one used in the previous broker epoch, and not an older copy.
    pub has_same_disk: bool,
    /// Whether the previous broker epoch ended with a clean shutdown.
    pub was_clean: bool,
    /// For each topic, the partitions whose directories the node should have and does not.
    pub missing: BTreeMap<Id, BTreeSet<u32>>,
    /// The addresses at which clients reach it.
    pub endpoints: Endpoints,
    /// Its `broker.rack`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rack: Option<String>,
    /// The nodes in its `--cluster` list, itself included, with their peer addresses.
    pub listed: BTreeMap<NodeId, String>,
    /// Whether topics without a `durability` of their own are `cached` on this node.
    pub caches: bool,
    /// Its topic defaults.
    pub defaults: Defaults,
    /// Its [`VERSION`](crate::VERSION).
    pub version: u32,
}

impl Nodes {
    /// Whether `node` may lead partitions and be in an ISR.
    pub fn is_unfenced(&self, node: NodeId) -> bool {
        self.0.get(&node).is_some_and(|node| node.fencing == Fencing::Unfenced)
    }

    pub(crate) fn is_observer(&self, node: NodeId) -> bool {
        self.0.get(&node).is_some_and(|node| node.is_observer)
    }

    /// Whether `node` has shut down, or has announced that it will.
    pub(crate) fn is_leaving(&self, node: NodeId) -> bool {
        self.0.get(&node).is_some_and(|it| it.is_stopping || it.fencing == Fencing::ShutDown)
    }

    /// Whether so many voters are leaving that the others are no majority.
    pub fn is_cluster_stopping(&self) -> bool {
        let voters = || self.registered().filter(|(_, node)| !node.is_observer);
        let leaving = voters().filter(|&(id, _)| self.is_leaving(id)).count();
        leaving > 0 && 2 * leaving >= voters().count()
    }

    /// Whether any replica may have to [take no writes](crate::Replica::delays_stop) for a stop.
    pub fn is_stop_under_way(&self) -> bool {
        self.is_cluster_stopping() || self.unfenced().any(|node| self.is_leaving(node))
    }

    /// Whether the cluster was stopping `before`, and cannot have taken a write since.
    pub(crate) fn is_still_stopping(&self, before: &Self) -> bool {
        let part = |(&id, node): (&NodeId, &Node)| (id, node.broker_epoch, node.is_observer);
        before.is_cluster_stopping() && self.0.iter().map(part).eq(before.0.iter().map(part))
    }

    /// The epoch of the node's latest registration.
    pub fn broker_epoch(&self, node: NodeId) -> Option<BrokerEpoch> {
        self.0.get(&node)?.broker_epoch
    }

    /// Where replicas and votes are spread, the nodes without a rack count as one rack.
    pub fn rack(&self, node: NodeId) -> Option<&str> {
        self.0.get(&node)?.rack.as_deref()
    }

    /// How many of these `others` are in the rack of `node`.
    pub(super) fn count_beside(&self, node: NodeId, others: &[NodeId]) -> usize {
        others.iter().filter(|&&other| self.rack(other) == self.rack(node)).count()
    }

    /// In order of their ids.
    pub fn unfenced(&self) -> impl Iterator<Item = NodeId> {
        self.0.keys().copied().filter(|&node| self.is_unfenced(node))
    }

    /// The nodes that have registered at least once.
    pub(crate) fn registered(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.0.iter().filter(|(_, node)| node.broker_epoch.is_some()).map(|(&id, node)| (id, node))
    }

    /// Fails unless `replicas` could be the replicas of a partition.
    pub(super) fn check_assignment(&self, replicas: &[NodeId]) -> Result<(), Refusal> {
        let fault = |(index, node): (usize, &NodeId)| match self.0.contains_key(node) {
            false => Some(format!("the cluster has no node {node}")),
            true => {
                replicas[..index].contains(node).then(|| format!("node {node} is listed twice"))
            }
        };
        let fault = replicas.iter().enumerate().find_map(fault);
        let fault = fault.or(replicas.is_empty().then(|| "a partition needs a replica".into()));
        fault.map_or(Ok(()), |fault| Err(Refusal::Assignment(fault)))
    }

    pub(super) fn add(&mut self, id: NodeId, peer: String) -> Result<(), Refusal> {
        let node = self.0.entry(id).or_default();
        if node.broker_epoch.is_some() && node.peer != peer {
            return Err(Refusal::NodeExists(id));
        }
        node.peer = peer;
        Ok(())
    }

    /// Removes a node, unless it is the last one or still holds some `replicas`.
    pub(super) fn remove(&mut self, id: NodeId, replicas: usize) -> Result<(), Refusal> {
        if !self.0.contains_key(&id) {
            return Err(Refusal::NoSuchNode(id));
        } else if self.registered().all(|(other, _)| other == id) {
            return Err(Refusal::LastNode);
        } else if replicas > 0 {
            return Err(Refusal::NodeInUse(id, replicas));
        }
        self.0.remove(&id);
        Ok(())
    }

    /// Enters a node as fenced, and adds the other nodes that it lists unless they were `removed`.
    /// Returns the node's previous entry.
    pub(super) fn register(
        &mut self,
        new: &Registration,
        removed: &BTreeSet<NodeId>,
        keeps_defaults: bool,
    ) -> Node {
        for (&other, peer) in new.listed.iter().filter(|(other, _)| !removed.contains(other)) {
            let node = self.0.entry(other).or_default();
            if node.broker_epoch.is_none() {
                node.peer.clone_from(peer);
            }
        }
        let node = Node {
            peer: new.listed.get(&new.node).cloned().unwrap_or_default(),
            broker_epoch: Some(new.broker_epoch),
            fencing: Fencing::Fenced,
            is_stopping: false,
            endpoints: new.endpoints.clone(),
            rack: new.rack.clone(),
            version: new.version,
            defaults: keeps_defaults.then(|| new.defaults.clone()),
            caches: new.caches,
            is_observer: false,
        };
        self.0.insert(new.node, node).unwrap_or_default()
    }

    /// Returns the node's previous state. A controlled shutdown is final for its broker epoch.
    pub(super) fn set_fencing(
        &mut self,
        id: NodeId,
        broker_epoch: BrokerEpoch,
        fencing: Fencing,
    ) -> Result<Fencing, Refusal> {
        Ok(std::mem::replace(&mut self.running(id, broker_epoch)?.fencing, fencing))
    }

    pub(super) fn announce_stop(&mut self, id: NodeId, epoch: BrokerEpoch) -> Result<(), Refusal> {
        self.running(id, epoch).map(|node| node.is_stopping = true)
    }

    fn running(&mut self, id: NodeId, broker_epoch: BrokerEpoch) -> Result<&mut Node, Refusal> {
        let node = self.0.get_mut(&id).ok_or(Refusal::NoSuchNode(id))?;
        let runs = node.broker_epoch == Some(broker_epoch) && node.fencing != Fencing::ShutDown;
        runs.then_some(node).ok_or(Refusal::Stale)
    }
}
