//! Kafka's replication throttles. A throttle holds where a topic lists the replica, and the
//! replica's node has a rate.

use std::collections::BTreeSet;

use super::{Metadata, NodeId, PartitionId, Topic};

/// The end of a copy at which a throttle holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThrottleSide {
    /// It limits what a node sends.
    Leader,
    /// It limits what a node receives.
    Follower,
}

impl ThrottleSide {
    /// The broker config that has the bytes for a second.
    pub const fn rate_config(self) -> &'static str {
        match self {
            Self::Leader => "leader.replication.throttled.rate",
            Self::Follower => "follower.replication.throttled.rate",
        }
    }

    /// The topic config that has the replicas.
    pub const fn replicas_config(self) -> &'static str {
        match self {
            Self::Leader => "leader.replication.throttled.replicas",
            Self::Follower => "follower.replication.throttled.replicas",
        }
    }

    /// The partitions of `topic` whose replicas on `node` are listed.
    fn listed(self, topic: &Topic, node: NodeId) -> impl Iterator<Item = u32> {
        let list = topic.configs.get(self.replicas_config()).map_or("", String::as_str);
        let pairs = list.split(',').filter_map(move |pair| {
            let (index, broker) = pair.split_once(':')?;
            index.parse().ok().filter(|_| broker.parse() == Ok(node.0))
        });
        let all = if list == "*" { topic.partitions.len() as u32 } else { 0 };
        pairs.chain(0..all)
    }
}

impl Metadata {
    /// The bytes in a second that `node` may send or receive for all of its throttled replicas.
    pub fn throttle_rate(&self, side: ThrottleSide, node: NodeId) -> Option<u64> {
        let layers = self.dynamic.brokers.get(&node).into_iter().chain([&self.dynamic.all_brokers]);
        layers.filter_map(|configs| configs.get(side.rate_config())).next()?.parse().ok()
    }

    /// The same, if the node's replica of this partition is one of those.
    pub fn throttle_of(&self, side: ThrottleSide, node: NodeId, id: PartitionId) -> Option<u64> {
        let rate = self.throttle_rate(side, node)?;
        side.listed(self.topics.get(&id.topic)?, node)
            .any(|index| index == id.index)
            .then_some(rate)
    }

    /// How many leaders share the rate of `follower`. This visits every topic.
    pub fn throttled_sources(&self, follower: NodeId) -> usize {
        let listed = self.topics.values().flat_map(|topic| {
            let indexes = ThrottleSide::Follower.listed(topic, follower);
            indexes.filter_map(|index| topic.partitions.get(index as usize))
        });
        let copies =
            listed.filter(|it| it.replicas.contains(&follower) && !it.isr.contains(&follower));
        BTreeSet::from_iter(copies.filter_map(|it| it.unfenced_leader(&self.nodes))).len()
    }

    /// The nodes that have a rate, although no partition is being reassigned.
    pub fn needless_throttles(&self) -> Vec<NodeId> {
        let has_rate = |&node: &NodeId| {
            let sides = [ThrottleSide::Leader, ThrottleSide::Follower];
            sides.into_iter().any(|side| self.throttle_rate(side, node).is_some())
        };
        let nodes = Vec::from_iter(self.nodes.0.keys().copied().filter(has_rate));
        let is_moving = || self.partitions().any(|(.., placed)| placed.reassignment.is_some());
        if nodes.is_empty() || is_moving() { Vec::new() } else { nodes }
    }
}
