//! Spreading replicas and leaders evenly, with few moves.

use std::collections::BTreeMap;

use chiplog_wire::client::Placement;

/// Where the partitions should be, if only `nodes` are to have replicas. Each gets at least
/// `least` replicas, and keeps as many as it has if there are that many nodes.
pub fn plan(present: &Placement, nodes: &[i32], least: usize) -> Placement {
    let mut planned = present.clone();
    planned.values_mut().for_each(|replicas| replicas.retain(|node| nodes.contains(node)));
    let mut loads = count(nodes, planned.values().flatten());
    for (replicas, before) in planned.values_mut().zip(present.values()) {
        while let Some(node) = lightest(&loads, |node| !replicas.contains(&node))
            .filter(|_| replicas.len() < before.len().max(least))
        {
            replicas.push(node);
            loads.entry(node).and_modify(|load| *load += 1);
        }
    }

    settle(&mut planned, |replicas| lighten(replicas, &mut loads));

    // Changing which replica is first copies nothing.
    let mut firsts = count(nodes, planned.values().filter_map(|replicas| replicas.first()));
    settle(&mut planned, |replicas| promote(replicas, &mut firsts));
    planned
}

/// Has `improve` go over all partitions, again and again, until it changes none.
fn settle(planned: &mut Placement, mut improve: impl FnMut(&mut [i32]) -> bool) {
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

/// Passes one of `from`'s load to `to`, if that makes them more even.
fn shift(loads: &mut Loads, from: i32, to: i32) -> bool {
    let helps = loads[&from] > loads[&to] + 1;
    if helps {
        loads.extend([(from, loads[&from] - 1), (to, loads[&to] + 1)]);
    }
    helps
}

/// Moves the replica of the busiest node, if that helps.
fn lighten(replicas: &mut [i32], loads: &mut Loads) -> bool {
    let to = lightest(loads, |node| !replicas.contains(&node));
    let from = replicas.iter_mut().max_by_key(|node| loads[node]);
    from.zip(to)
        .filter(|(from, to)| shift(loads, **from, *to))
        .map(|(from, to)| *from = to)
        .is_some()
}

/// Puts the replica first whose node is first least often, if that helps.
fn promote(replicas: &mut [i32], firsts: &mut Loads) -> bool {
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
    for (before, nodes, least, copies) in cases {
        let planned = plan(&on(before), nodes, least);
        assert_eq!(
            planned.values().flatten().filter(|node| !before.contains(node)).count(),
            copies
        );
        let each = 60 * before.len().max(least) / nodes.len();
        assert!(count(nodes, planned.values().flatten()).values().all(|&load| load == each));
        assert!(
            count(nodes, planned.values().map(|r| &r[0])).values().all(|&n| n == 60 / nodes.len())
        );
        assert_eq!(plan(&planned, nodes, least), planned);
    }
}
