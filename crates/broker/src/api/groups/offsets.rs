//! OffsetFetch and OffsetDelete.

use chiplog_coordinator::OffsetAndMetadata;
use chiplog_security::acl::Operation::{Delete, Describe};
use chiplog_security::acl::ResourceType;
use chiplog_wire::messages::offset_delete_response::*;
use chiplog_wire::messages::offset_fetch_response::*;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};
use indexmap::{IndexMap, IndexSet};

use super::{answers, code_of, refusals, with_group};
use crate::api::{Call, Guarded, by_topic};
use crate::coordination::GroupCoordinator;

/// What an OffsetFetch wants to know of one group.
struct OffsetQuery<'a> {
    group: &'a str,
    /// The id and the epoch of the member that asks, if one does.
    member: (Option<&'a str>, i32),
    /// `None` for all that have an offset.
    partitions: Option<IndexMap<TopicName, IndexSet<i32>>>,
    /// Whether an offset that a transaction may yet change is withheld.
    stable: bool,
}

type FetchedOffset = Result<Option<OffsetAndMetadata>, Code>;
type FetchedOffsets = Vec<(TopicName, Vec<(i32, FetchedOffset)>)>;

impl OffsetQuery<'_> {
    async fn ask(
        &self,
        call: Call<'_>,
        groups: Guarded<'_, GroupCoordinator>,
    ) -> Result<FetchedOffsets, Code> {
        with_group(call, groups, Describe, self.group, |shard, effects| {
            shard.validate_fetch(self.group, self.member.0, self.member.1)?;
            let all = || {
                let all = shard.committed_partitions(self.group, effects.catalog).into_iter();
                let all = all.filter(|(name, _)| call.may(Describe, ResourceType::Topic, name));
                by_topic(all.map(|(name, partitions)| (text(name).into(), partitions)))
            };
            let find = |topic: &str, index| {
                call.topic(Describe, topic)?;
                shard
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
    find: impl Fn(&str, i32) -> FetchedOffset,
) -> FetchedOffsets {
    let topics = partitions.into_iter().map(|(name, partitions)| {
        let found = partitions.into_iter().map(|index| (index, find(&name, index))).collect();
        (name, found)
    });
    topics.collect()
}

pub async fn offset_fetch(
    call: Call<'_>,
    request: OffsetFetchRequest,
    groups: Guarded<'_, GroupCoordinator>,
) -> OffsetFetchResponse {
    // The two forms of the response have the same fields under different types.
    macro_rules! topics {
        ($positions:expr, $topic:ty, $partition:ty) => {{
            let partition = |(index, found): (i32, FetchedOffset)| {
                let none =
                    OffsetAndMetadata { offset: -1, leader_epoch: -1, metadata: String::new() };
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
            FetchedOffsets::into_iter($positions).map(topic).collect()
        }};
    }
    let (mut response, stable) = (OffsetFetchResponse::default(), request.require_stable);
    let version = call.head.version;
    if version < 8 {
        let partitions = request
            .topics
            .map(|all| by_topic(all.into_iter().map(|t| (t.name, t.partition_indexes))));
        let query =
            OffsetQuery { group: &request.group_id, member: (None, -1), partitions, stable };
        let found = query.ask(call, groups).await;
        response.error_code = code_of(&found);
        // Version 1 has no code for the whole request, so there each partition gets it.
        let refused = |code| {
            each(query.partitions.filter(|_| version < 2).unwrap_or_default(), |_, _| Err(code))
        };
        let topics = topics!(
            found.unwrap_or_else(refused),
            OffsetFetchResponseTopic,
            OffsetFetchResponsePartition
        );
        return response.with_topics(topics);
    }
    let asked: IndexMap<_, _> =
        request.groups.into_iter().map(|group| (group.group_id.clone(), group)).collect();
    for (id, group) in asked {
        let partitions = group
            .topics
            .map(|all| by_topic(all.into_iter().map(|t| (t.name, t.partition_indexes))));
        let member = (group.member_id.as_deref(), group.member_epoch);
        let found = OffsetQuery { group: &id, member, partitions, stable }.ask(call, groups).await;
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
    call: Call<'_>,
    request: OffsetDeleteRequest,
    groups: Guarded<'_, GroupCoordinator>,
) -> OffsetDeleteResponse {
    let (id, names) = (&request.group_id, request.topics.iter().map(|topic| &topic.name));
    let refusals = refusals(call, call.group(Delete, id).err(), names);
    let allowed = request.topics.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
    let named = Vec::from_iter(allowed.flat_map(|(topic, _)| {
        topic.partitions.iter().map(|p| (topic.name.as_str(), p.partition_index))
    }));
    let outcome = with_group(call, groups, Delete, id, |shard, effects| {
        let outcomes = shard.delete_offsets(id, &named, effects)?.into_iter().zip(&named);
        let known = |&(topic, index): &(&str, i32)| effects.catalog.topic_with(topic, index);
        Ok(outcomes
            .map(|(done, place)| known(place).map_or(Err(Code::UnknownTopicOrPartition), |_| done))
            .collect())
    })
    .await;
    if let Err(code) = outcome {
        return OffsetDeleteResponse::default().with_error_code(code.code());
    }
    let topics = answers!(
        request,
        refusals,
        outcome,
        OffsetDeleteResponseTopic,
        OffsetDeleteResponsePartition
    );
    OffsetDeleteResponse::default().with_topics(topics)
}
