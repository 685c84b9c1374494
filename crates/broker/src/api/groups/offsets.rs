//! OffsetFetch and OffsetDelete.

use std::sync::Arc;

use chiplog_coordinator::{Catalog, Position};
use chiplog_wire::messages::offset_delete_response::*;
use chiplog_wire::messages::offset_fetch_response::*;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};
use indexmap::{IndexMap, IndexSet};

use super::{code_of, codes_of};
use crate::api::{Call, by_topic};
use crate::node::Node;

/// What an OffsetFetch wants to know of one group.
struct Question<'a> {
    group: &'a str,
    /// The id and the epoch of the member that asks, if one does.
    member: (Option<&'a str>, i32),
    /// `None` for all that have an offset.
    partitions: Option<IndexMap<TopicName, IndexSet<i32>>>,
    /// Whether an offset that a transaction may yet change is withheld.
    stable: bool,
}

type Found = Result<Option<Position>, Code>;
type Positions = Vec<(TopicName, Vec<(i32, Found)>)>;

impl Question<'_> {
    async fn ask(&self, node: &Arc<Node>) -> Result<Positions, Code> {
        node.with_group(self.group, |groups, effects| {
            groups.admit_fetch(self.group, self.member.0, self.member.1)?;
            let all = || {
                let all = groups.committed_partitions(self.group, effects.catalog).into_iter();
                by_topic(all.map(|(name, partitions)| (text(name).into(), partitions)))
            };
            let find = |topic: &str, index| {
                groups
                    .position(self.group, (topic, index), self.stable, effects.catalog)
                    .map(|found| found.cloned())
            };
            Ok(each(self.partitions.clone().unwrap_or_else(all), find))
        })
        .await
    }
}

fn each(
    partitions: IndexMap<TopicName, IndexSet<i32>>,
    find: impl Fn(&str, i32) -> Found,
) -> Positions {
    let topics = partitions.into_iter().map(|(name, partitions)| {
        let found = partitions.into_iter().map(|index| (index, find(&name, index))).collect();
        (name, found)
    });
    topics.collect()
}

pub async fn offset_fetch(
    Call { node, version, .. }: Call<'_>,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    // The two forms of the response have the same fields under different types.
    macro_rules! topics {
        ($positions:expr, $topic:ty, $partition:ty) => {{
            let partition = |(index, found): (i32, Found)| {
                let none = Position { offset: -1, leader_epoch: -1, metadata: String::new() };
                let (code, position) = (code_of(&found), found.ok().flatten().unwrap_or(none));
                <$partition>::default()
                    .with_partition_index(index)
                    .with_committed_offset(position.offset)
                    .with_committed_leader_epoch(position.leader_epoch)
                    .with_metadata(Some(text(position.metadata)))
                    .with_error_code(code)
            };
            let topic = |(name, partitions): (_, Vec<_>)| {
                <$topic>::default()
                    .with_name(name)
                    .with_partitions(partitions.into_iter().map(partition).collect())
            };
            Positions::into_iter($positions).map(topic).collect()
        }};
    }
    let (mut response, stable) = (OffsetFetchResponse::default(), request.require_stable);
    if version < 8 {
        let partitions = request
            .topics
            .map(|all| by_topic(all.into_iter().map(|t| (t.name, t.partition_indexes))));
        let question =
            Question { group: &request.group_id, member: (None, -1), partitions, stable };
        let found = question.ask(node).await;
        response.error_code = code_of(&found);
        // Version 1 has no code for the whole request, so there each partition gets it.
        let refused = |code| {
            each(question.partitions.filter(|_| version < 2).unwrap_or_default(), |_, _| Err(code))
        };
        let topics = topics!(
            found.unwrap_or_else(refused),
            OffsetFetchResponseTopic,
            OffsetFetchResponsePartition
        );
        return response.with_topics(topics);
    }
    let groups: IndexMap<_, _> =
        request.groups.into_iter().map(|group| (group.group_id.clone(), group)).collect();
    for (id, group) in groups {
        let partitions = group
            .topics
            .map(|all| by_topic(all.into_iter().map(|t| (t.name, t.partition_indexes))));
        let member = (group.member_id.as_deref(), group.member_epoch);
        let found = Question { group: &id, member, partitions, stable }.ask(node).await;
        let group =
            OffsetFetchResponseGroup::default().with_group_id(id).with_error_code(code_of(&found));
        let topics = topics!(
            found.unwrap_or_default(),
            OffsetFetchResponseTopics,
            OffsetFetchResponsePartitions
        );
        response.groups.push(group.with_topics(topics));
    }
    response
}

pub async fn offset_delete(
    Call { node, .. }: Call<'_>,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let named = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|p| (topic.name.as_str(), p.partition_index))
    });
    let (named, id): (Vec<_>, _) = (named.collect(), &request.group_id);
    let outcome =
        node.with_group(id, |shard, effects| shard.delete_offsets(id, &named, effects)).await;
    if let Err(code) = outcome {
        return OffsetDeleteResponse::default().with_error_code(code.code());
    }
    let (mut codes, known) = (codes_of(outcome), node.topics.load());
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            let index = partition.partition_index;
            let code = known
                .topic_with(&topic.name, index)
                .map_or(Code::UnknownTopicOrPartition.code(), |_| code);
            OffsetDeleteResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(code)
        });
        OffsetDeleteResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
