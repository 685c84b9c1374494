//! Spreading replicas over the racks, and replicas, bytes and leaders over the nodes, with few moves.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chiplog_client::Placement;

/// The nodes that may have replicas, each with its rack. Those without one count as one rack.
pub type Hosts = BTreeMap<i32, Option<String>>;
/// The bytes of each partition.
pub type Sizes = BTreeMap<(String, i32), u64>;

/// Two nodes are even enough if their bytes differ by no more than this share of the larger, or by
/// no more than this many.
const TOLERANCE: (u64, u64) = (10, 16 << 20);

/// Where the partitions should be.
pub struct Plan<'a> {
    hosts: &'a Hosts,
    present: &'a Placement,
    /// In the order of `present`: each partition's bytes, and its replicas.
    partitions: Vec<(u64, Vec<i32>)>,
    loads: BTreeMap<i32, Load>,
    /// For a pair of nodes, the partitions that might move from the first to the second, by size.
    movable: BTreeMap<[i32; 2], BTreeSet<(u64, usize)>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    replicas: usize,
    bytes: u64,
}

impl<'a> Plan<'a> {
    /// Only replaces the replicas that are not on `hosts`. Each partition gets at least
    /// `min_replicas` replicas, and keeps as many as it has if there are that many hosts.
    pub fn new(
        present: &'a Placement,
        sizes: &Sizes,
        hosts: &'a Hosts,
        min_replicas: usize,
    ) -> Self {
        let loads = hosts.keys().map(|&node| (node, Load::default())).collect();
        let partitions = present.keys().map(|id| (sizes.get(id).copied().unwrap_or(0), Vec::new()));
        let mut plan = Self {
            hosts,
            present,
            partitions: partitions.collect(),
            loads,
            movable: BTreeMap::new(),
        };
        for (index, replicas) in present.values().enumerate() {
            let kept = replicas.iter().filter(|node| hosts.contains_key(node));
            kept.for_each(|&node| plan.add(index, node));
        }
        let mut largest_first = Vec::from_iter(present.values().map(Vec::len).enumerate());
        largest_first.sort_by_key(|&(index, _)| Reverse(plan.partitions[index].0));
        for (index, count) in largest_first {
            for _ in plan.partitions[index].1.len()..count.max(min_replicas) {
                plan.best_host(index).inspect(|&node| plan.add(index, node));
            }
        }
        plan
    }

    /// Racks come first, then the numbers of replicas, then the bytes, and then the leaders.
    pub fn balance(mut self) -> Self {
        (0..self.partitions.len()).for_each(|index| while self.spread_over_racks(index) {});
        // A move can make others possible, which the lists of `movable` partitions do not show.
        loop {
            self.movable.clear();
            let moves = std::iter::from_fn(|| self.even_counts().or_else(|| self.even_bytes()));
            if moves.count() == 0 {
                break;
            }
        }
        self.even_leaders();
        self
    }

    /// The partitions that change, with their new replicas.
    pub fn moves(self) -> Placement {
        let planned = self.present.iter().zip(self.partitions);
        let changed = planned.filter(|((_, before), (_, after))| *before != after);
        changed.map(|((id, _), (_, after))| (id.clone(), after)).collect()
    }

    fn add(&mut self, index: usize, node: i32) {
        self.partitions[index].1.push(node);
        self.count(index, node, 1);
    }

    fn count(&mut self, index: usize, node: i32, sign: isize) {
        let load = self.loads.entry(node).or_default();
        load.replicas = load.replicas.saturating_add_signed(sign);
        load.bytes =
            load.bytes.saturating_add_signed(sign as i64 * self.partitions[index].0 as i64);
    }

    fn shift(&mut self, index: usize, [from, to]: [i32; 2]) {
        self.partitions[index]
            .1
            .iter_mut()
            .filter(|node| **node == from)
            .for_each(|node| *node = to);
        self.count(index, from, -1);
        self.count(index, to, 1);
    }

    /// How many of a partition's replicas are in the rack of `node`.
    fn beside(&self, index: usize, node: i32) -> usize {
        self.partitions[index]
            .1
            .iter()
            .filter(|other| self.hosts[other] == self.hosts[&node])
            .count()
    }

    fn best_host(&self, index: usize) -> Option<i32> {
        let free =
            self.hosts.keys().copied().filter(|node| !self.partitions[index].1.contains(node));
        free.min_by_key(|&node| (self.beside(index, node), self.loads[&node]))
    }

    /// Moves a replica out of the rack that has most, if another could have had it.
    fn spread_over_racks(&mut self, index: usize) -> bool {
        let replicas = self.partitions[index].1.iter().copied();
        let from = replicas.max_by_key(|&node| (self.beside(index, node), self.loads[&node]));
        let pair = from.zip(self.best_host(index));
        let pair = pair.filter(|&(from, to)| self.beside(index, from) > self.beside(index, to) + 1);
        pair.map(|pair| self.shift(index, pair.into())).is_some()
    }

    /// Whether that move is possible, and spreads the partition over the racks no worse.
    fn may_move(&self, index: usize, [from, to]: [i32; 2]) -> bool {
        let replicas = &self.partitions[index].1;
        replicas.contains(&from)
            && !replicas.contains(&to)
            && (self.hosts[&from] == self.hosts[&to]
                || self.beside(index, to) < self.beside(index, from))
    }

    /// Of the partitions that may move between this `pair`, the one whose size is nearest to `bytes`.
    fn nearest(&mut self, pair: [i32; 2], bytes: u64) -> Option<(u64, usize)> {
        let mut movable = self.movable.remove(&pair).unwrap_or_else(|| {
            let all = (0..self.partitions.len()).filter(|&index| self.may_move(index, pair));
            all.map(|index| (self.partitions[index].0, index)).collect()
        });
        let found = loop {
            let around =
                [movable.range(..(bytes, 0)).next_back(), movable.range((bytes, 0)..).next()];
            match around.into_iter().flatten().copied().min_by_key(|(size, _)| size.abs_diff(bytes))
            {
                Some(stale) if !self.may_move(stale.1, pair) => movable.remove(&stale),
                found => break found,
            };
        };
        self.movable.insert(pair, movable);
        found
    }

    /// The pairs of nodes of which the first has more by `measure`, the most unequal first.
    fn uneven_pairs(&self, measure: fn(Load) -> u64) -> Vec<(u64, [i32; 2])> {
        let pairs = self.loads.iter().flat_map(|(&from, &more)| {
            let others = self.loads.iter();
            others
                .map(move |(&to, &less)| (measure(more).saturating_sub(measure(less)), [from, to]))
        });
        let mut pairs = Vec::from_iter(pairs.filter(|&(gap, _)| gap > 0));
        pairs.sort_by_key(|&(gap, [from, to])| {
            (Reverse(gap), Reverse(self.loads[&from]), self.loads[&to])
        });
        pairs
    }

    /// Makes one move, if any evens out the numbers of replicas. It takes along its share of the
    /// bytes that should move too.
    fn even_counts(&mut self) -> Option<()> {
        let pairs = self.uneven_pairs(|load| load.replicas as u64);
        pairs.into_iter().take_while(|&(gap, _)| gap > 1).find_map(|(gap, pair @ [from, to])| {
            let bytes = self.loads[&from].bytes.saturating_sub(self.loads[&to].bytes);
            self.nearest(pair, bytes / gap).map(|(_, index)| self.shift(index, pair))
        })
    }

    /// Makes one move or one swap, if any evens out the bytes and leaves the numbers as even.
    fn even_bytes(&mut self) -> Option<()> {
        self.uneven_pairs(|load| load.bytes).into_iter().find_map(|(gap, [from, to])| {
            let (more, less) = (self.loads[&from], self.loads[&to]);
            let tolerated = (more.bytes / TOLERANCE.0).max(TOLERANCE.1);
            (gap > tolerated).then_some(())?;
            let back = match more.replicas > less.replicas {
                true => None,
                false => Some(self.nearest([to, from], 0)?),
            };
            let returned = back.map_or(0, |(size, _)| size);
            let (size, index) = self.nearest([from, to], gap / 2 + returned)?;
            let left = gap.abs_diff(2 * size.checked_sub(returned)?);
            // What closes next to nothing of the gap is not worth a copy.
            (gap.saturating_sub(left) > (size + returned) / 2).then_some(())?;
            self.shift(index, [from, to]);
            back.inspect(|&(_, index)| self.shift(index, [to, from]));
            Some(())
        })
    }

    /// Changing which replica is first copies nothing.
    fn even_leaders(&mut self) {
        let mut firsts = BTreeMap::from_iter(self.hosts.keys().map(|&node| (node, 0)));
        for first in self.partitions.iter().filter_map(|(_, replicas)| replicas.first()) {
            firsts.entry(*first).and_modify(|count| *count += 1);
        }
        let mut improve = |replicas: &mut [i32]| {
            let best = (0..replicas.len()).min_by_key(|&place| firsts[&replicas[place]])?;
            let (from, to) = (replicas[0], replicas[best]);
            (firsts[&from] > firsts[&to] + 1).then(|| {
                firsts.extend([(from, firsts[&from] - 1), (to, firsts[&to] + 1)]);
                replicas.swap(0, best)
            })
        };
        while self.partitions.iter_mut().filter_map(|(_, replicas)| improve(replicas)).count() > 0 {
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// Each node is in the rack that its place has in `racks`, if that is so long.
    fn hosts(nodes: &[i32], racks: &str) -> Hosts {
        nodes
            .iter()
            .enumerate()
            .map(|(at, &node)| (node, racks.get(at..=at).map(String::from)))
            .collect()
    }

    fn topic(replicas: impl Fn(i32) -> Vec<i32>) -> Placement {
        (0..60).map(|index| (("t".into(), index), replicas(index))).collect()
    }

    /// The outcome, and how many replicas are copied for it. A second plan must change nothing.
    fn balanced(
        present: &Placement,
        sizes: &Sizes,
        hosts: &Hosts,
        least: usize,
    ) -> (Placement, usize) {
        let mut planned = present.clone();
        planned.extend(Plan::new(present, sizes, hosts, least).balance().moves());
        assert_eq!(Plan::new(&planned, sizes, hosts, least).balance().moves(), Placement::new());
        let new =
            planned.iter().flat_map(|(id, all)| all.iter().filter(|it| !present[id].contains(it)));
        (planned.clone(), new.count())
    }

    fn on(node: i32, placement: &Placement) -> impl Iterator<Item = &(String, i32)> {
        placement.iter().filter(move |(_, replicas)| replicas.contains(&node)).map(|(id, _)| id)
    }

    #[test]
    fn a_plan_is_even_and_moves_no_more_than_it_must() {
        let cases: [(&[i32], &[i32], _, _, _); 6] = [
            (&[1], &[1, 2, 3], "", 3, 120),
            (&[1], &[1, 2, 3], "", 1, 40),
            (&[1, 2, 3], &[1, 2, 3, 4], "", 1, 45),
            (&[1, 2, 3], &[2, 3, 4], "", 1, 60),
            (&[1, 2, 3], &[1, 2, 3, 4, 5, 6], "abcabc", 1, 90),
            (&[1, 2, 3], &[1, 2, 3, 4, 5, 6], "aabbcc", 1, 90),
        ];
        for (before, nodes, racks, least, copies) in cases {
            let hosts = hosts(nodes, racks);
            let (planned, copied) =
                balanced(&topic(|_| before.into()), &Sizes::new(), &hosts, least);
            assert_eq!(copied, copies, "{nodes:?} {racks}");
            for &node in nodes {
                assert_eq!(on(node, &planned).count(), 60 * before.len().max(least) / nodes.len());
                let leads = planned.values().filter(|replicas| replicas[0] == node).count();
                assert!(
                    leads.abs_diff(60 / nodes.len()) <= racks.len().min(1),
                    "{nodes:?} {racks}"
                );
            }
            let racks_of =
                |all: &Vec<i32>| BTreeSet::from_iter(all.iter().map(|it| &hosts[it])).len();
            assert!(racks.is_empty() || planned.values().all(|all| racks_of(all) == 3));
        }
    }

    #[test]
    fn a_small_rack_keeps_a_replica_of_every_partition() {
        let (planned, copied) =
            balanced(&topic(|_| vec![1, 2, 3]), &Sizes::new(), &hosts(&[1, 2, 3, 4], "abca"), 1);
        assert_eq!(
            ([1, 2, 3, 4].map(|node| on(node, &planned).count()), copied),
            ([30, 60, 60, 30], 30)
        );
    }

    #[test]
    fn bytes_are_evened_out_too_unless_they_nearly_are() {
        let (present, hosts) = (topic(|index| vec![1 + index % 3]), hosts(&[1, 2, 3], ""));
        let sizes = |of: fn(i32) -> u64| present.keys().map(|id| (id.clone(), of(id.1))).collect();
        let skewed: Sizes = sizes(|index| if index % 3 == 0 && index < 18 { GIB } else { 1000 });
        let (planned, copied) = balanced(&present, &skewed, &hosts, 1);
        for node in [1, 2, 3] {
            let gib = on(node, &planned).map(|id| skewed[id]).sum::<u64>() / GIB;
            assert_eq!((gib, on(node, &planned).count()), (2, 20));
        }
        assert_eq!(copied, 8);
        assert_eq!(
            balanced(&present, &sizes(|index| GIB + (index as u64 % 3) * GIB / 30), &hosts, 1).1,
            0
        );
    }

    #[test]
    fn a_leaving_node_is_replaced_in_its_rack_and_nothing_else_moves() {
        let (present, hosts) =
            (topic(|index| vec![1 + index % 2, 3, 5]), hosts(&[2, 3, 4, 5, 6], "abbcc"));
        let moves = Plan::new(&present, &Sizes::new(), &hosts, 1).moves();
        assert_eq!((moves.len(), moves.values().all(|all| *all == [3, 5, 2])), (30, true));
    }
}
