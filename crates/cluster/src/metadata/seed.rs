//! The metadata that a cluster of one begins with, if it has data from Kafka or from a backup.

use std::sync::Arc;

use chiplog_log::Id;
use serde::{Deserialize, Serialize};

use super::{Configs, Metadata, Node, NodeId, Nodes, Partition, Topic};

/// A restored cluster goes on so far beyond its backup. Its clients may have seen later leader
/// epochs than that has, and would ignore earlier ones, and they may have later producer ids.
const EPOCH_MARGIN: i32 = 10_000;
const PRODUCER_ID_MARGIN: i64 = 1 << 32;

/// How a cluster came by its first metadata, unless it was founded empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The directory of its first node. Two clusters with the same id are told apart by this.
    pub directory: Id,
    /// When, in milliseconds since 1970.
    pub time: i64,
}

/// How far a cluster that began as a backup has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Restore {
    /// No node deletes anything for its age.
    Waiting,
    /// The operator has let deletion go on.
    Resumed,
}

impl Metadata {
    /// That of `node` alone, without topics.
    pub fn of_one(node: NodeId, configs: Configs, next_producer_id: i64) -> Self {
        let nodes = Nodes([(node, Node::default())].into());
        Self { nodes, configs, next_producer_id, ..Self::default() }
    }

    /// Adds a topic whose partitions are there already.
    pub fn add(&mut self, name: String, id: Id, configs: Configs, partitions: Vec<Partition>) {
        self.topics.insert(id, Arc::new(Topic::new(name, id, configs, partitions)));
    }

    /// What a backup of `node` is restored with.
    pub fn for_backup(&self, node: NodeId) -> Self {
        let next_producer_id = self.next_producer_id + PRODUCER_ID_MARGIN;
        // With the node's own settings, the restored broker would delete what the cluster keeps.
        let mut configs = self.deletion_defaults_beyond(node);
        configs.extend(self.configs.clone());
        let mut alone = Self::of_one(node, configs, next_producer_id);
        (alone.access, alone.restore) = (self.access.clone(), Some(Restore::Waiting));
        for topic in self.topics.values() {
            let partitions = topic.partitions.iter().map(|old| {
                let factor = old.replication_factor().max(old.wanted);
                let new = Partition::alone(node, old.epoch.saturating_add(EPOCH_MARGIN), factor);
                Partition { shared: old.shared, ..new }
            });
            alone.add(topic.name.clone(), topic.id, topic.configs.clone(), partitions.collect());
        }
        alone
    }
}

impl Partition {
    /// One that only `node` has, and that gets `factor` replicas again once there are so many nodes.
    pub fn alone(node: NodeId, epoch: i32, factor: usize) -> Self {
        let (replicas, in_sync) = (vec![node], vec![node]);
        let (shared, wanted) = (factor > 1, if factor > 1 { factor } else { 0 });
        Self { replicas, in_sync, epoch, shared, wanted, ..Self::default() }
    }

    /// Begins the move to as many replicas as it wants, if enough nodes are `live`. `turn` counts
    /// such moves, so that replicas and leaders spread evenly.
    pub(super) fn regrow(&mut self, live: &[NodeId], turn: &mut usize) {
        if self.wanted <= self.replicas.len() || live.len() < self.wanted {
            return;
        }
        let mut others = Vec::from_iter(live.iter().filter(|node| !self.replicas.contains(node)));
        let (count, mut to) = (others.len(), self.replicas.clone());
        others.rotate_left(*turn % count);
        to.extend(others.into_iter().take(self.wanted - to.len()));
        to.rotate_left((*turn / count) % self.wanted);
        *turn += 1;
        // It drops no replica, which is all that a move is refused for.
        let _ = self.begin_move(to, None);
    }
}
