//! What a node knows of groups and of ends, for its own console or for another node's.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::NodeId;
use chiplog_cluster::peers::{Answer, answer};
use chiplog_coordinator::{Catalog, Groups};
use chiplog_security::rules::Operation::Describe;
use chiplog_security::rules::{Asker, Kind};
use chiplog_wire::Code;
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::View;
use crate::coordination::Ask;
use crate::node::Node;

/// A page is shown without a node that takes longer.
const PATIENCE: Duration = Duration::from_secs(1);

/// Something for each of some partitions, by topic and number.
pub(super) type ByPartition<T> = BTreeMap<String, BTreeMap<i32, T>>;

/// What can be read of each of some partitions: from its start to its high watermark.
pub(super) type Extents = ByPartition<Range<i64>>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Inquiry {
    /// Answered with [`Standings`]. The rest is an [`Asker`].
    Groups(Search, Option<(String, IpAddr, bool)>),
    /// Answered with the [`Extents`] of those that the node leads.
    Ends(BTreeMap<String, BTreeSet<i32>>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Search {
    /// The first id that may be found.
    pub from: String,
    pub wanted: Wanted,
    /// It ends with so many groups, or once they have so many offsets.
    pub groups: usize,
    pub offsets: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Wanted {
    /// The group `from`.
    First,
    /// Those that have this in their ids, in lower case.
    Containing(String),
    /// Those with an offset in this partition, and only that offset.
    In(String, i32),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Standings {
    pub groups: BTreeMap<String, Standing>,
    /// The first id that did not fit.
    pub next: Option<String>,
    /// Whether a shard or a node did not answer.
    pub partial: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Standing {
    pub state: String,
    pub members: usize,
    /// It has each topic in which the group has committed, or that a member reads.
    pub offsets: ByPartition<i64>,
    /// The partitions of each of those topics that were asked about.
    pub partitions: BTreeMap<String, Range<i32>>,
}

impl Inquiry {
    pub(crate) async fn answer(self, node: &Arc<Node>) -> Answer {
        match self {
            Self::Groups(search, asker) => {
                let asker = asker.map(|(principal, host, takes_the_unruled)| Asker {
                    principal,
                    host,
                    takes_the_unruled,
                });
                answer(Ok::<_, Code>(View::new(node.clone(), asker).search_here(&search).await))
            }
            Self::Ends(wanted) => {
                answer(Ok::<_, Code>(View::new(node.clone(), None).ends_here(wanted)))
            }
        }
    }
}

impl View {
    /// Among the groups of every node.
    pub(super) async fn search(&self, search: &Search) -> Standings {
        let asker = self.asker.as_ref().map(|a| (a.principal.clone(), a.host, a.takes_the_unruled));
        let nodes = &self.topics.metadata.nodes;
        let others = nodes.0.keys().filter(|&&node| node != self.node.id && nodes.is_live(node));
        let asked =
            others.map(|&node| self.ask(node, Inquiry::Groups(search.clone(), asker.clone())));
        let (mut all, theirs) = tokio::join!(self.search_here(search), join_all(asked));
        for found in theirs {
            let found = found.unwrap_or(Standings { partial: true, ..Standings::default() });
            all.groups.extend(found.groups);
            all.next = all.next.into_iter().chain(found.next).min();
            all.partial |= found.partial;
        }
        all.next = all.next.into_iter().chain(all.groups.keys().nth(search.groups).cloned()).min();
        all.next.as_ref().map(|next| all.groups.split_off(next));
        all
    }

    /// Among those that this node coordinates.
    pub(super) async fn search_here(&self, search: &Search) -> Standings {
        let (mut found, mut candidates) = (Standings::default(), BTreeMap::new());
        for slot in self.node.slots::<Groups>() {
            let listed = slot.run(&self.node, |shard, effects| {
                let count = if let Wanted::First = search.wanted { 1 } else { usize::MAX };
                let all = shard.summaries(&search.from).take(count);
                let all = all.filter(|(id, ..)| self.is_wanted(search, shard, id, effects.catalog));
                let entry = |(id, state, members)| (String::from(id), (slot, state, members));
                candidates.extend(all.take(search.groups + 1).map(entry));
            });
            match listed.await {
                Err(Code::NotCoordinator) if self.node.member.lease().holds() => {}
                listed => found.partial |= listed.is_err(),
            }
        }
        let mut offset_count = 0;
        for (id, (slot, state, members)) in candidates {
            if found.groups.len() == search.groups || offset_count >= search.offsets {
                return Standings { next: Some(id), ..found };
            }
            let read = slot.run(&self.node, |shard, effects| {
                let offsets = self.offsets(search, shard, &id, effects.catalog);
                (partitions(search, &offsets, effects.catalog), offsets)
            });
            let Ok(((partitions, offsets), _)) = read.await else {
                found.partial = true;
                continue;
            };
            offset_count += offsets.values().map(|all| all.len().max(1)).sum::<usize>();
            let state = state.to_string();
            found.groups.insert(id, Standing { state, members, offsets, partitions });
        }
        found
    }

    fn is_wanted(&self, search: &Search, shard: &Groups, id: &str, catalog: &dyn Catalog) -> bool {
        let fits = match &search.wanted {
            Wanted::First => id == search.from,
            Wanted::Containing(part) => part.is_empty() || id.to_lowercase().contains(part),
            Wanted::In(topic, index) => {
                matches!(shard.position(id, (topic, *index), false, catalog), Ok(Some(_)))
            }
        };
        fits && self.may(Describe, Kind::Group, id)
    }

    fn offsets(
        &self,
        search: &Search,
        shard: &Groups,
        id: &str,
        catalog: &dyn Catalog,
    ) -> ByPartition<i64> {
        let (places, subscribed) = match &search.wanted {
            Wanted::In(topic, index) => (vec![(topic.as_str(), vec![*index])], BTreeSet::new()),
            _ => (shard.committed_partitions(id, catalog), shard.subscribed_topics(id)),
        };
        let of_topic = |(topic, indexes): (&str, Vec<i32>)| {
            let offset = |index| {
                Some((index, shard.position(id, (topic, index), false, catalog).ok()??.offset))
            };
            (topic.into(), indexes.into_iter().filter_map(offset).collect())
        };
        let mut all = ByPartition::from_iter(places.into_iter().map(of_topic));
        for topic in subscribed.into_iter().filter(|topic| catalog.topic(topic).is_some()) {
            all.entry(topic).or_default();
        }
        all.retain(|topic, _| self.may(Describe, Kind::Topic, topic));
        all
    }

    /// The extents of the partitions that these groups read, as far as their leaders answer.
    pub(super) async fn ends(&self, standings: &Standings) -> Extents {
        let mut by_leader = BTreeMap::<NodeId, BTreeMap<String, BTreeSet<i32>>>::new();
        let read = standings.groups.values().flat_map(|group| &group.partitions);
        for (name, first, end) in BTreeSet::from_iter(read.map(|(name, p)| (name, p.start, p.end)))
        {
            let Ok(topic) = self.topics.named(name) else { continue };
            for index in first..end {
                let Some(leader) = topic.partition(index).ok().and_then(|p| p.leader) else {
                    continue;
                };
                by_leader.entry(leader).or_default().entry(name.clone()).or_default().insert(index);
            }
        }
        let mut ends = self.ends_here(by_leader.remove(&self.node.id).unwrap_or_default());
        let asked = by_leader.into_iter().map(|(node, all)| self.ask(node, Inquiry::Ends(all)));
        let theirs: Vec<Option<Extents>> = join_all(asked).await;
        for (topic, found) in theirs.into_iter().flatten().flatten() {
            ends.entry(topic).or_default().extend(found);
        }
        ends
    }

    fn ends_here(&self, wanted: BTreeMap<String, BTreeSet<i32>>) -> Extents {
        let of_topic = |(name, indexes): (String, BTreeSet<i32>)| {
            let end = |index| {
                let log = self.topics.partition(&name, index).ok()?.log().ok()?;
                let ends = log.map(|log| log.ends());
                Some((index, ends.map_or(0..0, |ends| ends.start.raw()..ends.high_watermark.raw())))
            };
            let ends = indexes.into_iter().filter_map(end).collect();
            (name, ends)
        };
        wanted.into_iter().map(of_topic).collect()
    }

    async fn ask<T: DeserializeOwned>(&self, node: NodeId, inquiry: Inquiry) -> Option<T> {
        self.node.calls.call(node, &Ask::Observe(inquiry), PATIENCE).await.ok()
    }
}

fn partitions(
    search: &Search,
    offsets: &ByPartition<i64>,
    catalog: &dyn Catalog,
) -> BTreeMap<String, Range<i32>> {
    let asked = |topic: &str| match search.wanted {
        Wanted::In(_, index) => index..index.saturating_add(1),
        _ => 0..catalog.topic(topic).map_or(0, |(_, count)| count),
    };
    offsets.keys().map(|topic| (topic.clone(), asked(topic))).collect()
}
