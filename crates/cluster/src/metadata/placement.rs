//! Choosing the nodes of new partitions.

use serde::{Deserialize, Serialize};

use super::topics::Loads;
use super::{NodeId, Nodes, Partition, Refusal, Topic};

/// The default of `max.partitions`, which limits the partitions of all topics together.
pub const MAX_PARTITIONS: usize = 250_000;

/// Where the replicas of new partitions go.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Layout {
    /// Evenly over the racks and the nodes.
    Even { partitions: u32, replicas: u16 },
    /// On these nodes, for each partition.
    Given(Vec<Vec<NodeId>>),
}

/// Places new partitions among the existing ones.
pub(super) struct ReplicaPlacer<'a> {
    pub nodes: &'a Nodes,
    pub loads: &'a Loads,
    pub max_partitions: Option<usize>,
}

impl ReplicaPlacer<'_> {
    /// The partitions of a new topic.
    pub fn place(&self, layout: Layout) -> Result<Vec<Partition>, Refusal> {
        let present = self.loads.partitions;
        let wanted = match &layout {
            Layout::Even { partitions, .. } => *partitions as usize,
            Layout::Given(all) => all.len(),
        };
        let limit = self.max_partitions.unwrap_or(MAX_PARTITIONS);
        if present + wanted > limit {
            return Err(Refusal::TooMany(limit, "partitions in all (max.partitions)".into()));
        }
        let all = match layout {
            Layout::Even { replicas, .. } => self.spread(wanted, replicas.into(), present)?,
            Layout::Given(all) => all,
        };
        if all.is_empty() || all.iter().any(|replicas| replicas.len() != all[0].len()) {
            let rule = "all partitions must have the same number of replicas";
            return Err(Refusal::Assignment(rule.into()));
        }
        let create = |replicas: Vec<NodeId>| {
            self.nodes.check_assignment(&replicas)?;
            Partition::new(replicas, self.nodes).ok_or_else(none_up)
        };
        all.into_iter().map(create).collect()
    }

    /// The partitions that `topic` lacks to have `count`. They get its replication factor.
    pub fn place_more(
        &self,
        topic: &Topic,
        count: u32,
        replicas: Option<Vec<Vec<NodeId>>>,
    ) -> Result<Vec<Partition>, Refusal> {
        let present = &topic.partitions;
        let more = count.checked_sub(present.len() as u32).filter(|&more| more > 0);
        let more = more.ok_or(Refusal::NotMore(present.len()))?;
        let factor = present[0].replication_factor();
        self.place(match replicas {
            Some(all) if all.len() != more as usize || all.iter().any(|r| r.len() != factor) => {
                let rule = format!("each of the {more} new partitions needs {factor} replicas");
                return Err(Refusal::Assignment(rule));
            }
            Some(all) => Layout::Given(all),
            None => Layout::Even { partitions: more, replicas: factor as u16 },
        })
    }

    /// The unfenced nodes take turns as preferred leader, starting with the least loaded.
    fn spread(
        &self,
        partitions: usize,
        factor: usize,
        present: usize,
    ) -> Result<Vec<Vec<NodeId>>, Refusal> {
        let all = self.nodes.0.keys().copied();
        let (mut unfenced, fenced): (Vec<_>, Vec<_>) =
            all.partition(|&node| self.nodes.is_unfenced(node));
        if !(1..=self.nodes.0.len()).contains(&factor) {
            return Err(Refusal::ReplicationFactor(self.nodes.0.len()));
        } else if unfenced.is_empty() {
            return Err(none_up());
        }
        let mut loads = self.loads.by_node.clone();
        unfenced.sort_by_key(|node| loads.get(node).copied().unwrap_or_default());
        let count = unfenced.len();
        let firsts = (0..partitions).map(|index| unfenced[index % count]);
        firsts.clone().for_each(|node| loads.entry(node).or_default().replicas += 1);

        let place = |(index, first)| {
            let mut others =
                Vec::from_iter((1..count).map(|step| unfenced[(index + step) % count]));
            // The second replica varies too, so that all nodes share the load of a failed leader.
            let turn = (present + index) / count;
            others.rotate_left(turn % (count - 1).max(1));
            others.extend(&fenced);
            let mut chosen = vec![first];
            while chosen.len() < factor {
                let candidates = others.iter().copied().filter(|node| !chosen.contains(node));
                let load = |node| loads.get(&node).map_or(0, |load| load.replicas);
                chosen.extend(
                    candidates
                        .min_by_key(|&node| (self.drawbacks(node, &chosen, factor), load(node))),
                );
            }
            others.retain(|node| chosen.contains(node));
            others.iter().for_each(|&node| loads.entry(node).or_default().replicas += 1);
            [first].into_iter().chain(others).collect()
        };
        Ok(firsts.enumerate().map(place).collect())
    }

    /// What speaks against `node` as the next replica beside those `chosen`, the gravest first. A
    /// rack that is down will be back, so it gets a replica while a majority of them is up.
    fn drawbacks(&self, node: NodeId, chosen: &[NodeId], factor: usize) -> (bool, usize, bool) {
        let nodes = self.nodes;
        let is_fenced = !nodes.is_unfenced(node);
        let others_fenced = chosen.iter().filter(|&&other| !nodes.is_unfenced(other)).count();
        let costs_majority = 2 * (others_fenced + 1) >= factor;
        let is_last_resort = is_fenced && (costs_majority || nodes.rack(node).is_none());
        (is_last_resort, nodes.count_beside(node, chosen), is_fenced)
    }
}

fn none_up() -> Refusal {
    Refusal::Assignment("none of a partition's nodes is up".into())
}
