//! Groups, and how far each is behind.

use chiplog_security::rules::Kind;
use chiplog_security::rules::Operation::Describe;
use serde::Serialize;

use super::inquiry::{ByPartition, Search, Standing, Standings, Wanted};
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
    /// Unknown if any of its partitions has no leader that answers.
    pub lag: Option<i64>,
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
    pub offset: i64,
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
        let describe = |(topic, partition, offset, end): (&str, _, _, _)| Position {
            topic: topic.into(),
            partition,
            offset,
            end,
            lag: lag(offset, end),
        };
        let positions = Page::of(group.positions(&ends), skip, describe);
        Ok(GroupDetail { group: group.sum_up(id, &ends), positions })
    }

    async fn page(&self, from: &str, wanted: Wanted) -> Result<GroupPage, Unseen> {
        let (Standings { groups, next, partial }, ends) = self.standings(from, wanted).await?;
        let groups = groups.iter().map(|(id, group)| group.sum_up(id, &ends)).collect();
        Ok(GroupPage { groups, next, partial })
    }

    async fn standings(
        &self,
        from: &str,
        wanted: Wanted,
    ) -> Result<(Standings, ByPartition<i64>), Unseen> {
        let search = Search { from: from.into(), wanted, groups: PAGE, offsets: PAGE_OFFSETS };
        self.on_network_threads(|view| async move {
            let found = view.search(&search).await;
            let ends = view.ends(&found).await;
            (found, ends)
        })
        .await
    }
}

impl Standing {
    /// Each with its topic, its partition, its offset and that partition's end.
    pub(super) fn positions<'a>(
        &'a self,
        ends: &'a ByPartition<i64>,
    ) -> impl Iterator<Item = (&'a str, i32, i64, Option<i64>)> {
        self.offsets.iter().flat_map(|(topic, offsets)| {
            let ends = ends.get(topic);
            offsets.iter().map(move |(index, &offset)| {
                (topic.as_str(), *index, offset, ends.and_then(|ends| ends.get(index)).copied())
            })
        })
    }

    fn sum_up(&self, id: &str, ends: &ByPartition<i64>) -> GroupFacts {
        let mut offsets = self.positions(ends).map(|(_, _, offset, _)| offset);
        let add = |sum: i64, (_, _, offset, end)| Some(sum.saturating_add(lag(offset, end)?));
        GroupFacts {
            id: id.into(),
            state: self.state.clone(),
            members: self.members,
            topics: self.offsets.keys().take(NAMED_TOPICS).cloned().collect(),
            topic_count: self.offsets.len(),
            offset: offsets.next().filter(|_| offsets.next().is_none()),
            lag: self.positions(ends).try_fold(0, add),
        }
    }
}

/// A client can commit any number.
pub(super) fn lag(offset: i64, end: Option<i64>) -> Option<i64> {
    end.map(|end| end - offset.clamp(0, end))
}
