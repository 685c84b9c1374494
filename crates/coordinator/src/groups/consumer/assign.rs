//! The assignors.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chiplog_wire::assignment::ranges;
use uuid::Uuid;

use super::member::{Share, TopicIdPartition};
use super::racks::{Bundle, localize};
use crate::Assignor;

pub(super) struct Subscriber<'a> {
    /// The topics that it subscribes to, each with its number of partitions.
    pub topics: BTreeMap<Uuid, i32>,
    /// Its previous target assignment.
    pub had: &'a Share,
    /// Its `client.rack`.
    pub rack: Option<&'a str>,
}

/// The subscribers of each topic, by its id and its number of partitions.
type Subscriptions = BTreeMap<(Uuid, i32), Vec<usize>>;

impl Assignor {
    /// Gives each partition of a subscribed topic to one of its subscribers. `racks_of` gives the
    /// racks that have a replica of a partition.
    pub(super) fn assign<'a>(
        self,
        members: &[Subscriber<'a>],
        racks_of: impl Fn(TopicIdPartition) -> Vec<&'a str>,
    ) -> Vec<Share> {
        let mut topics = Subscriptions::new();
        for (index, member) in members.iter().enumerate() {
            member
                .topics
                .iter()
                .for_each(|(&id, &count)| topics.entry((id, count)).or_default().push(index));
        }
        let sets = match self {
            Self::Uniform => vec![uniform(members, topics)],
            Self::Range => range(topics),
        };
        let mut shares = vec![Share::new(); members.len()];
        let has_racks = members.iter().any(|member| member.rack.is_some());
        for mut bundles in sets {
            if has_racks {
                bundles
                    .iter_mut()
                    .for_each(|it| it.racks = common_racks(&it.partitions, &racks_of));
                let wants = |member: usize, bundle: &Bundle<'_>| {
                    members[member].topics.contains_key(&bundle.partitions[0].0)
                };
                localize(&mut bundles, |member| members[member].rack, wants);
            }
            bundles.into_iter().for_each(|bundle| shares[bundle.owner].extend(bundle.partitions));
        }
        shares
    }
}

fn uniform<'a>(members: &[Subscriber<'_>], topics: Subscriptions) -> Vec<Bundle<'a>> {
    // Topics with few subscribers are assigned first, while those subscribers still have room.
    let mut scarce_first = Vec::from_iter(topics);
    scarce_first.sort_by_key(|(_, subscribers)| subscribers.len());
    let all =
        scarce_first.into_iter().flat_map(|((id, count), _)| (0..count).map(move |p| (id, p)));
    let assignments = UniformAssignment::keeping(members).assign_unowned(all).balance();
    let owned = assignments.into_iter().enumerate().flat_map(|(owner, partitions)| {
        partitions.into_iter().map(move |it| Bundle {
            partitions: vec![it],
            racks: Vec::new(),
            owner,
        })
    });
    owned.collect()
}

/// One set of bundles for the topics that have the same subscribers and as many partitions. Their
/// partitions of one number go to one member, which joins rely on.
fn range<'a>(topics: Subscriptions) -> Vec<Vec<Bundle<'a>>> {
    let mut alike = BTreeMap::<_, Vec<Uuid>>::new();
    for ((id, count), subscribers) in topics {
        alike.entry((count, subscribers)).or_default().push(id);
    }
    let bundles_of = |((count, subscribers), ids): ((i32, Vec<usize>), Vec<Uuid>)| {
        let runs = ranges(count as usize, subscribers.len()).zip(subscribers);
        let bundle = |(index, owner)| Bundle {
            partitions: ids.iter().map(|&id| (id, index)).collect(),
            racks: Vec::new(),
            owner,
        };
        runs.flat_map(|(run, owner)| run.map(move |index| (index, owner))).map(bundle).collect()
    };
    alike.into_iter().map(bundles_of).collect()
}

fn common_racks<'a>(
    partitions: &[TopicIdPartition],
    racks_of: impl Fn(TopicIdPartition) -> Vec<&'a str>,
) -> Vec<&'a str> {
    let each = partitions.iter().map(|&partition| BTreeSet::from_iter(racks_of(partition)));
    each.reduce(|common, next| &common & &next).into_iter().flatten().collect()
}

/// The uniform assignor's work in progress.
struct UniformAssignment<'a> {
    members: &'a [Subscriber<'a>],
    /// Each member's partitions. Those that it had before come first, and are the last to be moved.
    assignments: Vec<Vec<TopicIdPartition>>,
    /// Each member's number of partitions, and its index.
    by_load: BTreeSet<(usize, usize)>,
    kept: HashSet<TopicIdPartition>,
}

impl<'a> UniformAssignment<'a> {
    /// Each member keeps its previous partitions, if they exist and it still subscribes to them.
    fn keeping(members: &'a [Subscriber<'a>]) -> Self {
        let mut kept = HashSet::new();
        let mut assignment = |member: &Subscriber<'_>| -> Vec<_> {
            let exists = |(topic, index): &TopicIdPartition| {
                member.topics.get(topic).is_some_and(|count| index < count)
            };
            member.had.iter().copied().filter(|p| exists(p) && kept.insert(*p)).collect()
        };
        let assignments: Vec<_> = members.iter().map(&mut assignment).collect();
        Self {
            members,
            by_load: assignments.iter().map(Vec::len).zip(0..).collect(),
            assignments,
            kept,
        }
    }

    /// Gives each unowned partition to the subscriber that has the fewest.
    fn assign_unowned(mut self, partitions: impl Iterator<Item = TopicIdPartition>) -> Self {
        for partition in partitions {
            let mut by_load = self.by_load.iter().map(|&(_, member)| member);
            if !self.kept.contains(&partition)
                && let Some(member) = by_load.find(|&member| self.wants(member, partition))
            {
                self.change(member, |assignment| assignment.push(partition));
            }
        }
        self
    }

    /// Moves partitions, from the most loaded member first, until no move would make two members
    /// more equal.
    fn balance(mut self) -> Vec<Vec<TopicIdPartition>> {
        // The members that had no partition to give away when they were last tried.
        let (mut stuck, mut has_moved) = (HashSet::new(), false);
        loop {
            let Some(&(load, from)) =
                self.by_load.iter().rfind(|(_, member)| !stuck.contains(member))
            else {
                if !std::mem::take(&mut has_moved) {
                    return self.assignments;
                }
                stuck.clear();
                continue;
            };
            let mut lighter = self.by_load.iter().take_while(|(other, _)| other + 1 < load);
            let movable = |to| {
                self.assignments[from].iter().rposition(|&partition| self.wants(to, partition))
            };
            match lighter.find_map(|&(_, to)| Some((to, movable(to)?))) {
                Some((to, place)) => {
                    let partition = self.change(from, |assignment| assignment.remove(place));
                    self.change(to, |assignment| assignment.push(partition));
                    has_moved = true;
                }
                None => _ = stuck.insert(from),
            }
        }
    }

    fn wants(&self, member: usize, (topic, _): TopicIdPartition) -> bool {
        self.members[member].topics.contains_key(&topic)
    }

    fn change<T>(
        &mut self,
        member: usize,
        change: impl FnOnce(&mut Vec<TopicIdPartition>) -> T,
    ) -> T {
        self.by_load.remove(&(self.assignments[member].len(), member));
        let result = change(&mut self.assignments[member]);
        self.by_load.insert((self.assignments[member].len(), member));
        result
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn assign(assignor: Assignor, topics: &[BTreeMap<Uuid, i32>], had: &[Share]) -> Vec<Share> {
        let members = topics.iter().zip(had).map(|(topics, had)| Subscriber {
            topics: topics.clone(),
            had,
            rack: None,
        });
        assignor.assign(&members.collect::<Vec<_>>(), |_| Vec::new())
    }

    #[test]
    fn members_get_partitions_in_their_own_racks_and_no_more_of_them() {
        const RACKS: [&str; 3] = ["a", "b", "c"];
        let topics = BTreeMap::from([1, 2].map(|id| (Uuid::from_u128(id), 24)));
        for (seed, replicas) in (0..40).zip([1, 2].into_iter().cycle()) {
            let mut firsts = Vec::from_iter(0..24);
            Rng::with_seed(seed).shuffle(&mut firsts);
            let racks_of = |(_, index): TopicIdPartition| {
                Vec::from_iter((0..replicas).map(|n| RACKS[(firsts[index as usize] + n) % 3]))
            };
            for assignor in [Assignor::Uniform, Assignor::Range] {
                let assign = |had: &[Share]| {
                    let member =
                        |(had, rack)| Subscriber { topics: topics.clone(), had, rack: Some(rack) };
                    let members = had.iter().zip(RACKS.into_iter().cycle()).map(member);
                    assignor.assign(&Vec::from_iter(members), |it| {
                        Vec::from_iter(racks_of(it).into_iter().map(|rack| -> &str { rack }))
                    })
                };
                let shares = assign(&vec![Share::new(); 6]);
                for (share, rack) in shares.iter().zip(RACKS.into_iter().cycle()) {
                    assert_eq!(share.len(), 8);
                    assert!(share.iter().all(|&it| racks_of(it).contains(&rack)), "seed {seed}");
                    let numbers = BTreeSet::from_iter(share.iter().map(|&(_, index)| index));
                    assert!(assignor == Assignor::Uniform || numbers.len() == 4);
                }
                assert_eq!(assign(&shares), shares, "seed {seed}");
            }
        }
    }

    fn random_topics(rng: &mut Rng) -> BTreeMap<Uuid, i32> {
        (0..rng.u128(1..6)).map(|id| (Uuid::from_u128(id), rng.i32(1..20))).collect()
    }

    #[test]
    fn each_partition_goes_to_one_subscriber_and_none_could_be_better_placed() {
        for seed in 0..500 {
            let mut rng = Rng::with_seed(seed);
            let mut shares = Vec::new();
            for _ in 0..4 {
                let (all, count) = (random_topics(&mut rng), rng.usize(1..8));
                let mut some = || all.clone().into_iter().filter(|_| rng.bool()).collect();
                let topics: Vec<BTreeMap<_, _>> = (0..count).map(|_| some()).collect();
                shares.resize(count, Share::new());
                let ranged = assign(Assignor::Range, &topics, &shares);
                shares = assign(Assignor::Uniform, &topics, &shares);

                let wanted = topics
                    .iter()
                    .flatten()
                    .flat_map(|(&id, &count)| (0..count).map(move |p| (id, p)));
                let wanted = Vec::from_iter(wanted.collect::<Share>());
                for shares in [&ranged, &shares] {
                    let mut given: Vec<_> = shares.iter().flatten().copied().collect();
                    given.sort();
                    assert_eq!(given, wanted, "seed {seed}");
                    assert!(
                        shares
                            .iter()
                            .zip(&topics)
                            .all(|(s, t)| s.iter().all(|p| t.contains_key(&p.0)))
                    );
                }
                for (share, (other, wants)) in
                    shares.iter().flat_map(|s| shares.iter().zip(&topics).map(move |o| (s, o)))
                {
                    let could_give = share.iter().any(|(topic, _)| wants.contains_key(topic));
                    assert!(!could_give || share.len() <= other.len() + 1, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn uniform_moves_only_what_a_newcomer_gets_or_a_leaver_had() {
        for seed in 0..500 {
            let mut rng = Rng::with_seed(seed);
            let (topics, mut shares) = (vec![random_topics(&mut rng); 12], Vec::new());
            for _ in 0..12 {
                let grows = shares.len() < 2 || rng.u8(..3) > 0;
                if grows {
                    shares.push(Share::new())
                } else {
                    _ = shares.remove(rng.usize(..shares.len()))
                }
                let next = assign(Assignor::Uniform, &topics, &shares);
                let stayed = shares.iter().zip(&next).take(shares.len() - usize::from(grows));
                for (before, after) in stayed {
                    assert!(
                        if grows { after.is_subset(before) } else { before.is_subset(after) },
                        "seed {seed}"
                    );
                }
                shares = next;
            }
        }
    }
}
