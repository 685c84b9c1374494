//! Finding groups, and the extents of the partitions that they read, on this node and on the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use chiplog_cluster::NodeId;
use chiplog_cluster::peers::{Answer, answer};
use chiplog_coordinator::share::ShareKey;
use chiplog_coordinator::{Catalog, Groups};
use chiplog_security::acl::Operation::Describe;
use chiplog_security::acl::ResourceType;
use chiplog_wire::Code;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::viewer::Viewer;
use crate::coordination::GroupCoordinator;
use crate::inquiry::{GroupFilter, GroupSearch, Inquiry};
use crate::inter_broker::InterBrokerClient;
use crate::metadata::{MetadataCache, Topics};
use crate::share::ShareService;

/// Something for each of some partitions, by topic and number.
pub(super) type ByPartition<T> = BTreeMap<String, BTreeMap<i32, T>>;

/// What can be read of each of some partitions: from its log start offset to its high watermark.
pub(super) type Extents = ByPartition<Range<i64>>;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FoundGroups {
    pub groups: BTreeMap<String, FoundGroup>,
    /// The first id that did not fit.
    pub next: Option<String>,
    /// Whether a shard or a node did not answer.
    pub partial: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FoundGroup {
    pub state: String,
    pub members: usize,
    /// It has each topic in which the group has committed, or that a member reads.
    pub offsets: ByPartition<i64>,
    /// The partitions of each of those topics that were asked about.
    pub partitions: BTreeMap<String, Range<i32>>,
    /// Whether it has other topics, which the user may not see.
    pub has_hidden_topics: bool,
    /// Only a share group has this: how many offsets are finished after each start offset.
    pub finished: Option<ByPartition<i64>>,
}

pub(crate) struct GroupFinder {
    node: NodeId,
    metadata: Arc<MetadataCache>,
    groups: Arc<GroupCoordinator>,
    pub(super) shares: Arc<ShareService>,
    brokers: Arc<InterBrokerClient>,
}

impl GroupFinder {
    pub fn new(
        node: NodeId,
        metadata: Arc<MetadataCache>,
        groups: Arc<GroupCoordinator>,
        shares: Arc<ShareService>,
        brokers: Arc<InterBrokerClient>,
    ) -> Self {
        Self { node, metadata, groups, shares, brokers }
    }

    /// Answers another node's console.
    pub async fn answer(&self, inquiry: Inquiry) -> Answer {
        let topics = self.metadata.load_full();
        match inquiry {
            Inquiry::Groups(search, rights) => {
                let viewer = Viewer::with_rights(topics, rights);
                answer(Ok::<_, Code>(self.search_locally(&viewer, &search).await))
            }
            Inquiry::Ends(wanted) => answer(Ok::<_, Code>(local_extents(&topics, wanted))),
        }
    }

    /// Among the groups of every node.
    pub(super) async fn search(&self, viewer: &Viewer, search: &GroupSearch) -> FoundGroups {
        let nodes = &viewer.topics.metadata.nodes;
        let others = nodes.0.keys().filter(|&&node| node != self.node && nodes.is_unfenced(node));
        let asked = others.map(|&node| {
            self.brokers.inquire(node, Inquiry::Groups(search.clone(), viewer.rights()))
        });
        let (mut all, theirs) = tokio::join!(self.search_locally(viewer, search), join_all(asked));
        for found in theirs {
            let found = found.unwrap_or(FoundGroups { partial: true, ..FoundGroups::default() });
            all.groups.extend(found.groups);
            all.next = all.next.into_iter().chain(found.next).min();
            all.partial |= found.partial;
        }
        all.next = all.next.into_iter().chain(all.groups.keys().nth(search.groups).cloned()).min();
        all.next.as_ref().map(|next| all.groups.split_off(next));
        all
    }

    /// Among those that this node coordinates.
    pub(super) async fn search_locally(
        &self,
        viewer: &Viewer,
        search: &GroupSearch,
    ) -> FoundGroups {
        let (mut found, mut candidates) = (FoundGroups::default(), BTreeMap::new());
        for slot in self.groups.shards.all() {
            let listed = slot.run(|shard, effects| {
                let count = if let GroupFilter::First = search.wanted { 1 } else { usize::MAX };
                let all = shard.summaries(&search.from).take(count);
                let all =
                    all.filter(|(id, ..)| is_wanted(viewer, search, shard, id, effects.catalog));
                let entry = |(id, state, members)| (String::from(id), (slot, state, members));
                candidates.extend(all.take(search.groups + 1).map(entry));
            });
            match listed.await {
                Err(code) if self.groups.shards.is_elsewhere(code) => {}
                listed => found.partial |= listed.is_err(),
            }
        }
        let mut offset_count = 0;
        for (id, (slot, state, members)) in candidates {
            if found.groups.len() == search.groups || offset_count >= search.offsets {
                found.next = Some(id);
                break;
            }
            let read = slot.run(|shard, effects| {
                let mut offsets = offsets(search, shard, &id, effects.catalog);
                let shared = shard.share_topics(&id, effects.catalog);
                let finished = shared.is_some().then(ByPartition::new);
                let shared =
                    shared.into_iter().flatten().filter(|(name, _)| search.wanted.has(name));
                offsets.extend(shared.map(|(name, _)| (name, BTreeMap::new())));
                let is_hidden =
                    |topic: &String, _: &mut _| !viewer.may(Describe, ResourceType::Topic, topic);
                let has_hidden_topics = offsets.extract_if(.., is_hidden).count() > 0;
                let (partitions, state) =
                    (partitions(search, &offsets, effects.catalog), state.to_string());
                FoundGroup { state, members, offsets, partitions, has_hidden_topics, finished }
            });
            let Ok((group, _)) = read.await else {
                found.partial = true;
                continue;
            };
            offset_count += match group.finished {
                Some(_) => group.partitions.values().map(ExactSizeIterator::len).sum::<usize>(),
                None => group.offsets.values().map(|all| all.len().max(1)).sum(),
            };
            found.groups.insert(id, group);
        }
        self.add_start_offsets(&viewer.topics, &mut found).await;
        found
    }

    /// Of the share groups. They take the place of committed offsets.
    async fn add_start_offsets(&self, topics: &Topics, found: &mut FoundGroups) {
        let mut keys = Vec::new();
        for (id, group) in found.groups.iter().filter(|(_, group)| group.finished.is_some()) {
            for (name, all) in &group.partitions {
                let Some((topic, _)) = topics.topic(name) else { continue };
                keys.extend(all.clone().map(|partition| ShareKey {
                    group: id.clone(),
                    topic,
                    partition,
                }));
            }
        }
        for (key, snapshot) in keys.iter().zip(self.shares.offsets.snapshots(&keys).await) {
            found.partial |= snapshot.is_err();
            let (Ok(Some(snapshot)), Some(name), Some(group)) =
                (snapshot, topics.name(key.topic), found.groups.get_mut(&key.group))
            else {
                continue;
            };
            let all = [
                (&mut group.offsets, snapshot.start),
                (group.finished.get_or_insert_default(), snapshot.finished()),
            ];
            for (by_topic, number) in all {
                by_topic.entry(name.into()).or_default().insert(key.partition, number as i64);
            }
        }
    }

    /// The extents of the partitions that these groups read, as far as their leaders answer.
    pub(super) async fn extents(&self, topics: &Topics, found: &FoundGroups) -> Extents {
        let mut by_leader = BTreeMap::<NodeId, BTreeMap<String, BTreeSet<i32>>>::new();
        let read = found.groups.values().flat_map(|group| &group.partitions);
        for (name, first, end) in BTreeSet::from_iter(read.map(|(name, p)| (name, p.start, p.end)))
        {
            let Ok(topic) = topics.named(name) else { continue };
            for index in first..end {
                let Some(leader) = topic.partition(index).ok().and_then(|p| p.leader) else {
                    continue;
                };
                by_leader.entry(leader).or_default().entry(name.clone()).or_default().insert(index);
            }
        }
        let mut ends = local_extents(topics, by_leader.remove(&self.node).unwrap_or_default());
        let asked =
            by_leader.into_iter().map(|(node, all)| self.brokers.inquire(node, Inquiry::Ends(all)));
        let theirs: Vec<Option<Extents>> = join_all(asked).await;
        for (topic, found) in theirs.into_iter().flatten().flatten() {
            ends.entry(topic).or_default().extend(found);
        }
        ends
    }
}

fn is_wanted(
    viewer: &Viewer,
    search: &GroupSearch,
    shard: &Groups,
    id: &str,
    catalog: &dyn Catalog,
) -> bool {
    let fits = match &search.wanted {
        GroupFilter::First => id == search.from,
        GroupFilter::Containing(part) => part.is_empty() || id.to_lowercase().contains(part),
        GroupFilter::In(topic, index) => {
            matches!(shard.position(id, (topic, *index), false, catalog), Ok(Some(_)))
                || shard
                    .share_topics(id, catalog)
                    .is_some_and(|all| all.iter().any(|it| it.0 == *topic))
        }
    };
    fits && viewer.may(Describe, ResourceType::Group, id)
}

fn offsets(
    search: &GroupSearch,
    shard: &Groups,
    id: &str,
    catalog: &dyn Catalog,
) -> ByPartition<i64> {
    let (places, subscribed) = match &search.wanted {
        GroupFilter::In(topic, index) => (vec![(topic.as_str(), vec![*index])], BTreeSet::new()),
        _ => (shard.committed_partitions(id, catalog), shard.subscribed_topics(id)),
    };
    let of_topic = |(topic, indexes): (&str, Vec<i32>)| {
        let offset =
            |index| Some((index, shard.position(id, (topic, index), false, catalog).ok()??.offset));
        (topic.into(), indexes.into_iter().filter_map(offset).collect())
    };
    let mut all = ByPartition::from_iter(places.into_iter().map(of_topic));
    for topic in subscribed.into_iter().filter(|topic| catalog.topic(topic).is_some()) {
        all.entry(topic).or_default();
    }
    all
}

fn local_extents(topics: &Topics, wanted: BTreeMap<String, BTreeSet<i32>>) -> Extents {
    let of_topic = |(name, indexes): (String, BTreeSet<i32>)| {
        let end = |index| Some((index, topics.partition(&name, index).ok()?.leader_extent().ok()?));
        let ends = indexes.into_iter().filter_map(end).collect();
        (name, ends)
    };
    wanted.into_iter().map(of_topic).collect()
}

fn partitions(
    search: &GroupSearch,
    offsets: &ByPartition<i64>,
    catalog: &dyn Catalog,
) -> BTreeMap<String, Range<i32>> {
    let asked = |topic: &str| match search.wanted {
        GroupFilter::In(_, index) => index..index.saturating_add(1),
        _ => 0..catalog.topic(topic).map_or(0, |(_, count)| count),
    };
    offsets.keys().map(|topic| (topic.clone(), asked(topic))).collect()
}
