//! Groups, and how far each is behind.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use chiplog_security::acl::Operation::Describe;
use chiplog_security::acl::ResourceType;
use serde::Serialize;

use super::finder::{Extents, FoundGroup, FoundGroups, GroupFinder};
use super::health::NodeHealth;
use super::viewer::Viewer;
use super::{PAGE, Page, Unseen};
use crate::inquiry::{GroupFilter, GroupSearch};
use crate::share::InFlight;

/// A page ends early once its groups have so many offsets.
const PAGE_OFFSETS: usize = 50_000;
/// The metrics report lag for so many groups, with so many offsets together.
const LAG_GROUPS: usize = 10_000;
const LAG_OFFSETS: usize = 200_000;
/// How many of a group's topics a listing names.
const NAMED_TOPICS: usize = 4;

#[derive(Serialize)]
pub struct GroupPage {
    pub groups: Vec<GroupFacts>,
    /// The id that the next page begins with.
    pub next: Option<String>,
    /// Whether groups may be missing, because their coordinator did not answer.
    pub partial: bool,
}

#[derive(Serialize)]
pub struct GroupFacts {
    pub id: String,
    pub is_share_group: bool,
    pub state: String,
    pub members: usize,
    pub topics: Vec<String>,
    pub topic_count: usize,
    /// Its offset, if it has only one, or only one was asked for.
    pub offset: Option<i64>,
    /// In the partitions in which it has a commit. Unknown if there is none, or if any of them has
    /// no leader that answers.
    pub lag: Option<i64>,
    /// How many partitions of its topics have no commit, and so are missing from the lag.
    pub uncommitted: usize,
    /// The offsets in the lag that were deleted before the group had read them.
    pub lost: i64,
    /// Whether it has topics that the user may not see, and that are missing from all of this.
    pub has_hidden_topics: bool,
}

#[derive(Serialize)]
pub struct GroupDetail {
    pub group: GroupFacts,
    pub positions: Page<OffsetFacts>,
    /// Of a share group's first partitions that have any.
    pub in_flight: Vec<InFlight>,
}

#[derive(Serialize)]
pub struct OffsetFacts {
    pub topic: String,
    pub partition: i32,
    /// `None` if the group has no commit here.
    pub offset: Option<i64>,
    pub end: Option<i64>,
    pub lag: Option<i64>,
    pub lost: i64,
}

/// The groups as one viewer sees them.
pub(super) struct GroupInspector<'a> {
    pub finder: &'a Arc<GroupFinder>,
    pub health: &'a NodeHealth,
    pub viewer: &'a Viewer,
}

impl GroupInspector<'_> {
    pub async fn list(&self, filter: &str, from: &str) -> Result<GroupPage, Unseen> {
        self.page(from, GroupFilter::Containing(filter.to_lowercase())).await
    }

    pub async fn list_in(&self, topic: &str, index: i32, from: &str) -> Result<GroupPage, Unseen> {
        self.viewer.check(Describe, ResourceType::Topic, topic)?;
        self.page(from, GroupFilter::In(topic.into(), index)).await
    }

    pub async fn group(&self, id: &str, skip: usize) -> Result<GroupDetail, Unseen> {
        self.viewer.check(Describe, ResourceType::Group, id)?;
        let (found, ends) = self.search(id, GroupFilter::First).await?;
        let group = match found.groups.get(id) {
            Some(group) => group,
            None if found.partial => {
                return Err(Unseen::Unready("a coordinator does not answer".into()));
            }
            None => return Err(Unseen::Missing(format!("there is no group {id}"))),
        };
        let describe = |(topic, partition): (&str, i32)| {
            let offset = group.offsets.get(topic).and_then(|all| all.get(&partition)).copied();
            let end = ends.of(topic, partition).map(|extent| extent.end);
            let lag = offset.zip(end).map(|(offset, end)| group.lag(topic, partition, offset, end));
            let lost = offset
                .zip(ends.of(topic, partition))
                .map_or(0, |(offset, extent)| lost(offset, extent));
            OffsetFacts { topic: topic.into(), partition, offset, end, lag, lost }
        };
        let positions = Page::of(group.places(), skip, describe);
        let in_flight =
            if group.finished.is_some() { self.in_flight(id).await? } else { Vec::new() };
        Ok(GroupDetail { group: group.sum_up(id, &ends), positions, in_flight })
    }

    async fn in_flight(&self, id: &str) -> Result<Vec<InFlight>, Unseen> {
        let (shares, id) = (self.finder.shares.clone(), id.to_owned());
        let mut all = self.health.run_if_ready(async move { shares.in_flight(&id).await }).await?;
        all.retain(|it| {
            !it.runs.is_empty() && self.viewer.may(Describe, ResourceType::Topic, &it.topic)
        });
        all.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        all.truncate(PAGE);
        Ok(all)
    }

    async fn page(&self, from: &str, wanted: GroupFilter) -> Result<GroupPage, Unseen> {
        let (FoundGroups { groups, next, partial }, ends) = self.search(from, wanted).await?;
        let groups = groups.iter().map(|(id, group)| group.sum_up(id, &ends)).collect();
        Ok(GroupPage { groups, next, partial })
    }

    async fn search(
        &self,
        from: &str,
        wanted: GroupFilter,
    ) -> Result<(FoundGroups, LeaderExtents), Unseen> {
        let search = GroupSearch { from: from.into(), wanted, groups: PAGE, offsets: PAGE_OFFSETS };
        let (finder, viewer) = (self.finder.clone(), self.viewer.clone());
        let find = async move {
            let found = finder.search(&viewer, &search).await;
            let ends = LeaderExtents::new(finder.extents(&viewer.topics, &found).await);
            (found, ends)
        };
        self.health.run_if_ready(find).await
    }

    /// The lags of the groups that this node coordinates, by group and topic. Also returns whether
    /// that is every such group.
    pub async fn local_lags(&self) -> (BTreeMap<(String, String), Lag>, bool) {
        let (from, wanted) = (String::new(), GroupFilter::Containing(String::new()));
        let search = GroupSearch { from, wanted, groups: LAG_GROUPS, offsets: LAG_OFFSETS };
        let (finder, viewer) = (self.finder.clone(), self.viewer.clone());
        let find = async move {
            let found = finder.search_locally(&viewer, &search).await;
            let ends = LeaderExtents::new(finder.extents(&viewer.topics, &found).await);
            let mut lags = BTreeMap::new();
            for (id, group) in &found.groups {
                lags.extend(
                    group.lags(&ends).map(|(topic, lag)| ((id.clone(), topic.into()), lag)),
                );
            }
            (lags, !found.partial && found.next.is_none())
        };
        self.health.run_if_ready(find).await.unwrap_or_default()
    }
}

impl FoundGroup {
    fn lag(&self, topic: &str, index: i32, offset: i64, end: i64) -> i64 {
        let finished = self.finished.as_ref().and_then(|all| all.get(topic)?.get(&index));
        lag(offset.saturating_add(finished.copied().unwrap_or(0)), end)
    }

    /// Every partition of its topics.
    fn places(&self) -> impl Iterator<Item = (&str, i32)> {
        let topics = self.partitions.iter();
        topics.flat_map(|(topic, all)| all.clone().map(move |index| (topic.as_str(), index)))
    }

    /// For each of its topics. The work grows with its commits, and not with the topics' partitions.
    fn lags<'a>(&'a self, ends: &'a LeaderExtents) -> impl Iterator<Item = (&'a str, Lag)> {
        self.offsets.iter().map(|(topic, offsets)| {
            let partitions = self.partitions.get(topic).map_or(0, ExactSizeIterator::len);
            let mut sum = Lag {
                uncommitted_partitions: partitions.saturating_sub(offsets.len()),
                uncommitted_records: ends.records.get(topic).copied().unwrap_or(0),
                ..Lag::default()
            };
            for (&index, &offset) in offsets {
                let Some(extent) = ends.of(topic, index) else {
                    sum.unanswered += 1;
                    continue;
                };
                sum.records = Some(
                    self.lag(topic, index, offset, extent.end)
                        .saturating_add(sum.records.unwrap_or(0)),
                );
                sum.lost = sum.lost.saturating_add(lost(offset, extent));
                sum.uncommitted_records -= extent.end - extent.start;
            }
            (topic.as_str(), sum)
        })
    }

    fn sum_up(&self, id: &str, ends: &LeaderExtents) -> GroupFacts {
        let mut offsets = self.offsets.values().flat_map(BTreeMap::values).copied();
        let lags = Vec::from_iter(self.lags(ends).map(|(_, lag)| lag));
        let is_known = lags.iter().all(|lag| lag.unanswered == 0);
        GroupFacts {
            id: id.into(),
            is_share_group: self.finished.is_some(),
            state: self.state.clone(),
            members: self.members,
            topics: self.offsets.keys().take(NAMED_TOPICS).cloned().collect(),
            topic_count: self.offsets.len(),
            offset: offsets.next().filter(|_| offsets.next().is_none()),
            lag: lags
                .iter()
                .filter_map(|lag| lag.records)
                .reduce(i64::saturating_add)
                .filter(|_| is_known),
            uncommitted: lags.iter().map(|lag| lag.uncommitted_partitions).sum(),
            lost: lags.iter().map(|lag| lag.lost).fold(0, i64::saturating_add),
            has_hidden_topics: self.has_hidden_topics,
        }
    }
}

/// How far a group is behind in one topic.
#[derive(Clone, Copy, Default)]
pub struct Lag {
    /// In the partitions whose lag is known, if there are any.
    pub records: Option<i64>,
    /// The partitions in which it has no commit, and the offsets that those hold.
    pub uncommitted_partitions: usize,
    pub uncommitted_records: i64,
    /// The partitions in which it has one, but whose leaders did not answer.
    unanswered: usize,
    /// The part of `records` that is deleted.
    lost: i64,
}

impl Lag {
    pub fn is_complete(&self) -> bool {
        self.uncommitted_partitions + self.unanswered == 0
    }
}

/// What the leaders have answered.
struct LeaderExtents {
    extents: Extents,
    /// For each topic, the offsets in all those extents.
    records: BTreeMap<String, i64>,
}

impl LeaderExtents {
    fn new(extents: Extents) -> Self {
        let sum = |all: &BTreeMap<_, Range<i64>>| {
            all.values().fold(0i64, |sum, extent| sum.saturating_add(extent.end - extent.start))
        };
        let records = extents.iter().map(|(topic, all)| (topic.clone(), sum(all))).collect();
        Self { extents, records }
    }

    fn of(&self, topic: &str, index: i32) -> Option<&Range<i64>> {
        self.extents.get(topic)?.get(&index)
    }
}

/// A client can commit any number.
fn lag(offset: i64, end: i64) -> i64 {
    end - offset.clamp(0, end)
}

fn lost(offset: i64, extent: &Range<i64>) -> i64 {
    lag(offset, extent.start)
}
