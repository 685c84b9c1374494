//! Giving members the partitions that have a replica in their own rack, by swaps. So every member
//! keeps the number of partitions that its assignor gave it.

use std::collections::BTreeMap;

use super::member::TopicIdPartition;

/// Where members subscribe to different topics, a swap is given up after so many candidates.
const TRIED: usize = 32;

/// Partitions that must stay with one member.
pub(super) struct Bundle<'a> {
    pub partitions: Vec<TopicIdPartition>,
    /// The racks that have a replica of each of them, in order.
    pub racks: Vec<&'a str>,
    /// The member's index.
    pub owner: usize,
}

/// Swaps bundles for as long as that makes fewer of them remote. `rack_of` gives a member's rack,
/// and `wants` says whether a member may have a bundle.
pub(super) fn localize<'a>(
    bundles: &mut [Bundle<'a>],
    rack_of: impl Fn(usize) -> Option<&'a str>,
    wants: impl Fn(usize, &Bundle<'a>) -> bool,
) {
    let cost = |rack: Option<&str>, racks: &[&str]| {
        usize::from(rack.is_some_and(|rack| !racks.contains(&rack)))
    };
    // The bundles of one class are as good as each other for a swap.
    let class_of = |bundle: &Bundle<'a>| (rack_of(bundle.owner), bundle.racks.clone());
    let mut classes = BTreeMap::<_, Vec<usize>>::new();
    for (place, bundle) in bundles.iter().enumerate() {
        classes.entry(class_of(bundle)).or_default().push(place);
    }
    loop {
        let remote = classes.iter().filter(|((rack, racks), _)| cost(*rack, racks) > 0);
        let pairs = remote.flat_map(|one| classes.iter().map(move |other| (one, other)));
        let mut gainful = pairs.filter(|(((ours, have), _), ((theirs, offer), _))| {
            cost(*ours, offer) + cost(*theirs, have) < 1 + cost(*theirs, offer)
        });
        let swap = gainful.find_map(|((_, ones), (_, others))| {
            let [ones, others] = [ones, others].map(|all| all.iter().copied().rev().take(TRIED));
            ones.flat_map(|one| others.clone().map(move |other| [one, other])).find(|&[a, b]| {
                wants(bundles[a].owner, &bundles[b]) && wants(bundles[b].owner, &bundles[a])
            })
        });
        let Some([one, other]) = swap else { return };
        for (place, owner) in [(one, bundles[other].owner), (other, bundles[one].owner)] {
            let class = class_of(&bundles[place]);
            let mut rest = classes.remove(&class).unwrap_or_default();
            rest.iter().rposition(|&it| it == place).map(|at| rest.swap_remove(at));
            classes.extend((!rest.is_empty()).then_some((class, rest)));
            bundles[place].owner = owner;
            classes.entry(class_of(&bundles[place])).or_default().push(place);
        }
    }
}
