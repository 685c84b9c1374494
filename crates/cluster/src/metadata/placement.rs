//! Choosing the nodes of new partitions.

use std::collections::BTreeMap;

use super::{Layout, MAX_PARTITIONS, Metadata, NodeId, Nodes, Partition, Refusal};

/// What a node has been given.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    /// The partitions that it is the first replica of, and so leads when all is well.
    first: usize,
    replicas: usize,
}

impl Metadata {
    pub(super) fn lay_out(&self, layout: Layout) -> Result<Vec<Partition>, Refusal> {
        let present: usize = self.topics.values().map(|topic| topic.partitions.len()).sum();
        let wanted = match &layout {
            Layout::Even { partitions, .. } => *partitions as usize,
            Layout::Given(all) => all.len(),
        };
        let most = self.defaults.max_partitions.unwrap_or(MAX_PARTITIONS);
        if present + wanted > most {
            return Err(Refusal::TooMany(most, "partitions in all (max.partitions)".into()));
        }
        let all = match layout {
            Layout::Even { replicas, .. } => self.spread(wanted, replicas.into(), present)?,
            Layout::Given(all) => all,
        };
        if all.is_empty() || all.iter().any(|replicas| replicas.len() != all[0].len()) {
            return Err(Refusal::Assignment("all partitions need as many replicas".into()));
        }
        let begin = |replicas: Vec<NodeId>| {
            self.nodes.check(&replicas)?;
            let none_up = || Refusal::Assignment("none of a partition's nodes is up".into());
            Partition::new(replicas, &self.nodes).ok_or_else(none_up)
        };
        all.into_iter().map(begin).collect()
    }

    /// The nodes take turns to be first, from the one that has least. The other replicas go to
    /// those with the fewest. Nodes that are away get some only if there are too few others.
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
        pool.sort_by_key(|&node| !self.nodes.is_live(node));
        pool.truncate(pool.partition_point(|&node| self.nodes.is_live(node)).max(factor));

        let mut loads = BTreeMap::<_, Load>::new();
        for (.., partition) in self.partitions().filter(|_| pool.len() > 1) {
            loads.entry(partition.replicas[0]).or_default().first += 1;
            partition.replicas.iter().for_each(|&n| loads.entry(n).or_default().replicas += 1);
        }
        pool.sort_by_key(|node| loads.get(node).copied().unwrap_or_default());
        let count = pool.len();
        let firsts = (0..partitions).map(|index| pool[index % count]);
        firsts.clone().for_each(|node| loads.entry(node).or_default().replicas += 1);

        let place = |(index, first)| {
            let mut others: Vec<_> = (1..count).map(|step| pool[(index + step) % count]).collect();
            // The second varies too, so that all share the partitions of a node that fails.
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

impl Nodes {
    /// Fails unless these could be the replicas of a partition.
    pub(super) fn check(&self, replicas: &[NodeId]) -> Result<(), Refusal> {
        let fault = |(index, node): (usize, &NodeId)| match self.0.contains_key(node) {
            false => Some(format!("the cluster has no node {node}")),
            true => replicas[..index].contains(node).then(|| format!("node {node} comes twice")),
        };
        let fault = replicas.iter().enumerate().find_map(fault);
        let fault = fault.or(replicas.is_empty().then(|| "a partition needs a replica".into()));
        fault.map_or(Ok(()), |fault| Err(Refusal::Assignment(fault)))
    }
}
