//! Groups, and how far each is behind.

use std::collections::BTreeMap;
use std::ops::Range;

use chiplog_security::rules::Kind;
use chiplog_security::rules::Operation::Describe;
use serde::Serialize;

use super::inquiry::{Extents, Search, Standing, Standings, Wanted};
use super::{PAGE, Page, Unseen, View};

/// A page ends early once its groups have so many offsets.
const PAGE_OFFSETS: usize = 50_000;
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
}

#[derive(Serialize)]
pub struct GroupDetail {
    pub group: GroupFacts,
    pub positions: Page<Position>,
}

#[derive(Serialize)]
pub struct Position {
    pub topic: String,
    pub partition: i32,
    /// `None` if the group has no commit here.
    pub offset: Option<i64>,
    pub end: Option<i64>,
    pub lag: Option<i64>,
}

impl View {
    /// Those from the id `from` on that have `filter` in it.
    pub async fn groups(&self, filter: &str, from: &str) -> Result<GroupPage, Unseen> {
        self.page(from, Wanted::Containing(filter.to_lowercase())).await
    }

    /// Those that have an offset in this partition.
    pub async fn groups_in(
        &self,
        topic: &str,
        index: i32,
        from: &str,
    ) -> Result<GroupPage, Unseen> {
        self.check(Describe, Kind::Topic, topic)?;
        self.page(from, Wanted::In(topic.into(), index)).await
    }

    pub async fn group(&self, id: &str, skip: usize) -> Result<GroupDetail, Unseen> {
        self.check(Describe, Kind::Group, id)?;
        let (found, ends) = self.standings(id, Wanted::First).await?;
        let group = match found.groups.get(id) {
            Some(group) => group,
            None if found.partial => return Err(Unseen::Unready("a coordinator does not answer")),
            None => return Err(Unseen::Missing(format!("there is no group {id}"))),
        };
        let describe = |(topic, partition): (&str, i32)| {
            let offset = group.offsets.get(topic).and_then(|all| all.get(&partition)).copied();
            let end = ends.of(topic, partition).map(|extent| extent.end);
            let lag = offset.zip(end).map(|(offset, end)| lag(offset, end));
            Position { topic: topic.into(), partition, offset, end, lag }
        };
        let positions = Page::of(group.places(), skip, describe);
        Ok(GroupDetail { group: group.sum_up(id, &ends), positions })
    }

    async fn page(&self, from: &str, wanted: Wanted) -> Result<GroupPage, Unseen> {
        let (Standings { groups, next, partial }, ends) = self.standings(from, wanted).await?;
        let groups = groups.iter().map(|(id, group)| group.sum_up(id, &ends)).collect();
        Ok(GroupPage { groups, next, partial })
    }

    async fn standings(&self, from: &str, wanted: Wanted) -> Result<(Standings, Ends), Unseen> {
        let search = Search { from: from.into(), wanted, groups: PAGE, offsets: PAGE_OFFSETS };
        self.on_network_threads(|view| async move {
            let found = view.search(&search).await;
            let ends = Ends::new(view.ends(&found).await);
            (found, ends)
        })
        .await
    }
}

impl Standing {
    /// Every partition of its topics.
    fn places(&self) -> impl Iterator<Item = (&str, i32)> {
        let topics = self.partitions.iter();
        topics.flat_map(|(topic, all)| all.clone().map(move |index| (topic.as_str(), index)))
    }

    /// For each of its topics. The work goes by its commits, and not by the topics' partitions.
    pub(super) fn lags<'a>(&'a self, ends: &'a Ends) -> impl Iterator<Item = (&'a str, Lag)> {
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
                sum.records =
                    Some(lag(offset, extent.end).saturating_add(sum.records.unwrap_or(0)));
                sum.uncommitted_records -= extent.end - extent.start;
            }
            (topic.as_str(), sum)
        })
    }

    fn sum_up(&self, id: &str, ends: &Ends) -> GroupFacts {
        let mut offsets = self.offsets.values().flat_map(BTreeMap::values).copied();
        let lags = Vec::from_iter(self.lags(ends).map(|(_, lag)| lag));
        let is_known = lags.iter().all(|lag| lag.unanswered == 0);
        GroupFacts {
            id: id.into(),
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
}

impl Lag {
    pub fn is_complete(&self) -> bool {
        self.uncommitted_partitions + self.unanswered == 0
    }
}

/// What the leaders have answered.
pub(super) struct Ends {
    extents: Extents,
    /// For each topic, the offsets in all those extents.
    records: BTreeMap<String, i64>,
}

impl Ends {
    pub fn new(extents: Extents) -> Self {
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
