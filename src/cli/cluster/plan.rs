//! Spreading replicas and leaders evenly, with few moves.

use std::collections::BTreeMap;

use chiplog_client::Placement;

/// Where the partitions should be, if only `nodes` are to have replicas. Each gets at least
/// `min_replicas` replicas, and keeps as many as it has if there are that many nodes.
pub fn plan(present: &Placement, nodes: &[i32], min_replicas: usize) -> Placement {
    let mut planned = present.clone();
    planned.values_mut().for_each(|replicas| replicas.retain(|node| nodes.contains(node)));
    let mut loads = count(nodes, planned.values().flatten());
    for (replicas, before) in planned.values_mut().zip(present.values()) {
        while let Some(node) = lightest(&loads, |node| !replicas.contains(&node))
            .filter(|_| replicas.len() < before.len().max(min_replicas))
        {
            replicas.push(node);
            loads.entry(node).and_modify(|load| *load += 1);
        }
    }

    improve_until_stable(&mut planned, |replicas| move_replica(replicas, &mut loads));

    // Changing which replica is first copies nothing.
    let mut firsts = count(nodes, planned.values().filter_map(|replicas| replicas.first()));
    improve_until_stable(&mut planned, |replicas| move_preferred_leader(replicas, &mut firsts));
    planned
}

/// Applies `improve` to every partition, in rounds, until a round changes nothing.
fn improve_until_stable(planned: &mut Placement, mut improve: impl FnMut(&mut [i32]) -> bool) {
    let mut has_changed = true;
    while has_changed {
        has_changed = false;
        for replicas in planned.values_mut() {
            has_changed |= improve(replicas);
        }
    }
}

type Loads = BTreeMap<i32, usize>;

fn count<'a>(nodes: &[i32], given: impl Iterator<Item = &'a i32>) -> Loads {
    let mut loads: Loads = nodes.iter().map(|&node| (node, 0)).collect();
    given.for_each(|&node| *loads.entry(node).or_default() += 1);
    loads
}

fn lightest(loads: &Loads, may_take: impl Fn(i32) -> bool) -> Option<i32> {
    loads
        .iter()
        .filter(|&(&node, _)| may_take(node))
        .min_by_key(|&(_, load)| load)
        .map(|(&node, _)| node)
}

/// Moves one unit of load from `from` to `to`, if that makes the two more even.
fn shift(loads: &mut Loads, from: i32, to: i32) -> bool {
    let helps = loads[&from] > loads[&to] + 1;
    if helps {
        loads.extend([(from, loads[&from] - 1), (to, loads[&to] + 1)]);
    }
    helps
}

/// Moves the replica of the busiest node, if that helps.
fn move_replica(replicas: &mut [i32], loads: &mut Loads) -> bool {
    let to = lightest(loads, |node| !replicas.contains(&node));
    let from = replicas.iter_mut().max_by_key(|node| loads[node]);
    from.zip(to)
        .filter(|(from, to)| shift(loads, **from, *to))
        .map(|(from, to)| *from = to)
        .is_some()
}

/// Makes the node with the fewest preferred leaders this partition's preferred leader, if that helps.
fn move_preferred_leader(replicas: &mut [i32], firsts: &mut Loads) -> bool {
    let best = (0..replicas.len()).min_by_key(|&index| firsts[&replicas[index]]);
    let best = best.filter(|&best| shift(firsts, replicas[0], replicas[best]));
    best.map(|best| replicas.swap(0, best)).is_some()
}

#[test]
fn a_plan_is_even_and_moves_no_more_than_it_must() {
    let on = |nodes: &[i32]| -> Placement {
        (0..60).map(|i| (("t".into(), i), nodes.to_vec())).collect()
    };
    let cases: [(&[i32], &[i32], _, _); 4] = [
        (&[1], &[1, 2, 3], 3, 120),
        (&[1], &[1, 2, 3], 1, 40),
        (&[1, 2, 3], &[1, 2, 3, 4], 1, 45),
        (&[1, 2, 3], &[2, 3, 4], 1, 60),
    ];
    for (before, nodes, min_replicas, copies) in cases {
        let planned = plan(&on(before), nodes, min_replicas);
        assert_eq!(
            planned.values().flatten().filter(|node| !before.contains(node)).count(),
            copies
        );
        let each = 60 * before.len().max(min_replicas) / nodes.len();
        assert!(count(nodes, planned.values().flatten()).values().all(|&load| load == each));
        assert!(
            count(nodes, planned.values().map(|r| &r[0])).values().all(|&n| n == 60 / nodes.len())
        );
        assert_eq!(plan(&planned, nodes, min_replicas), planned);
    }
}
