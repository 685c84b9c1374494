//! What the loss of a whole rack would stop.

use std::collections::BTreeMap;

use super::{Metadata, NodeId, Topic};

/// A sentence names so many partitions, and counts the others.
const NAMED: usize = 5;

/// What would stop without one rack, even if all other nodes were up and in sync.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RackRisk {
    /// Whether the other racks have no majority of the voters.
    pub stops_controller: bool,
    /// The partitions that would have fewer replicas than `min.insync.replicas`.
    pub partitions: usize,
    /// The first few of those.
    examples: Vec<String>,
}

impl Metadata {
    /// For each rack, unless there is only one node. Only the topics that `is_shown` count.
    pub fn rack_risks(&self, is_shown: impl Fn(&Topic) -> bool) -> BTreeMap<String, RackRisk> {
        let nodes = &self.nodes;
        let outside = |rack: &str, all: &[NodeId]| {
            all.iter().filter(|&&node| nodes.rack(node) != Some(rack)).count()
        };
        let voters = nodes.registered().filter(|(_, node)| !node.is_observer);
        let voters = Vec::from_iter(voters.map(|(id, _)| id));
        let of_rack = |rack: &String| {
            let stops_controller = 2 * outside(rack, &voters) <= voters.len();
            (rack.clone(), RackRisk { stops_controller, ..RackRisk::default() })
        };
        let mut risks = BTreeMap::from_iter(
            nodes.0.values().filter_map(|node| node.rack.as_ref()).map(of_rack),
        );
        if risks.is_empty() || nodes.0.len() == 1 {
            return BTreeMap::new();
        }
        for topic in self.topics.values().filter(|topic| is_shown(topic)) {
            let rules = self.rules_for(topic);
            for (index, partition) in topic.partitions.iter().enumerate() {
                let replicas = partition.original_replicas();
                for (rack, risk) in &mut risks {
                    if outside(rack, replicas) < rules.min_isr(replicas.len()) {
                        risk.partitions += 1;
                        let name = || format!("{}-{index}", topic.name);
                        risk.examples.extend((risk.partitions <= NAMED).then(name));
                    }
                }
            }
        }
        risks
    }
}

impl RackRisk {
    /// As a sentence about `rack`. `None` if nothing would stop.
    pub fn describe(&self, rack: &str) -> Option<String> {
        let named = self.examples.join(", ");
        let partitions = match self.partitions - self.examples.len() {
            0 => named,
            more => format!("{named} and {more} more partitions"),
        };
        let stopped = match (self.stops_controller, self.partitions) {
            (true, _) => {
                "the whole cluster, because the other racks have no majority of the voters"
            }
            (false, 0) => return None,
            (false, _) => &format!("writes to {partitions}"),
        };
        Some(format!("the loss of rack {rack} would stop {stopped}"))
    }
}
