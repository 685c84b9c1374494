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
    /// Evenly over the nodes.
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
            let none_up = || Refusal::Assignment("none of a partition's nodes is up".into());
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

    /// The nodes take turns as preferred leader, starting with the least loaded. The other replicas
    /// go to the nodes with the fewest. Fenced nodes are used only if too few nodes are unfenced.
    fn spread(
        &self,
        partitions: usize,
        factor: usize,
        present: usize,
    ) -> Result<Vec<Vec<NodeId>>, Refusal> {
        let mut pool: Vec<_> = self.nodes.0.keys().copied().collect();
        if !(1..=pool.len()).contains(&factor) {
            return Err(Refusal::ReplicationFactor(pool.len()));
        }
        pool.sort_by_key(|&node| !self.nodes.is_unfenced(node));
        pool.truncate(pool.partition_point(|&node| self.nodes.is_unfenced(node)).max(factor));

        let mut loads = self.loads.by_node.clone();
        pool.sort_by_key(|node| loads.get(node).copied().unwrap_or_default());
        let count = pool.len();
        let firsts = (0..partitions).map(|index| pool[index % count]);
        firsts.clone().for_each(|node| loads.entry(node).or_default().replicas += 1);

        let place = |(index, first)| {
            let mut others: Vec<_> = (1..count).map(|step| pool[(index + step) % count]).collect();
            // The second replica varies too, so that all nodes share the load of a failed leader.
            let turn = (present + index) / count;
            others.rotate_left(turn % (count - 1).max(1));
            let mut least = others.clone();
            least.sort_by_key(|node| loads.get(node).map_or(0, |load| load.replicas));
            others.retain(|node| least[..factor - 1].contains(node));
            others.iter().for_each(|&node| loads.entry(node).or_default().replicas += 1);
            [first].into_iter().chain(others).collect()
        };
        Ok(firsts.enumerate().map(place).collect())
    }
}
