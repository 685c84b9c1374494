//! OffsetFetch and OffsetDelete.

use chiplog_coordinator::OffsetAndMetadata;
use chiplog_security::acl::Operation::{Delete, Describe};
use chiplog_security::acl::ResourceType;
use chiplog_wire::messages::offset_delete_response::*;
use chiplog_wire::messages::offset_fetch_request::OffsetFetchRequestTopics;
use chiplog_wire::messages::offset_fetch_response::*;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};
use indexmap::{IndexMap, IndexSet};

use super::changes::{self, GroupOffsets};
use super::{answers, code_of, refusals, with_group};
use crate::api::{Call, Guarded, PermittedTopics, by_topic};
use crate::coordination::GroupCoordinator;
use crate::metadata::MetadataCache;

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
    metadata: Guarded<'_, MetadataCache>,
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
    let known = (version >= 10).then(|| call.topics(metadata, Describe));
    for (id, mut group) in asked {
        let refused = known.as_ref().zip(group.topics.as_mut());
        let refused = refused.map(|(known, topics)| take_unknown_ids(known, topics));
        let partitions = group
            .topics
            .map(|all| by_topic(all.into_iter().map(|t| (t.name, t.partition_indexes))));
        let member = (group.member_id.as_deref(), group.member_epoch);
        let found = OffsetQuery { group: &id, member, partitions, stable }.ask(call, groups).await;
        let mut group =
            OffsetFetchResponseGroup::default().with_group_id(id).with_error_code(code_of(&found));
        if let Ok(found) = found {
            group.topics = topics!(found, OffsetFetchResponseTopics, OffsetFetchResponsePartitions);
            if let Some(known) = &known {
                // A topic that has only just been created has no id to be told yet.
                group.topics.retain_mut(|t| {
                    known.named(&t.name).map(|known| t.topic_id = known.id).is_ok()
                });
            }
            group.topics.extend(refused.into_iter().flatten());
        }
        response.groups.push(group);
    }
    response
}

/// Fills in the names of the `topics`. Takes out those that get none, and returns their answers.
fn take_unknown_ids(
    known: &PermittedTopics,
    topics: &mut Vec<OffsetFetchRequestTopics>,
) -> Vec<OffsetFetchResponseTopics> {
    let mut refused = Vec::new();
    topics.retain_mut(|topic| {
        let named = known.with_id(topic.topic_id).map(|found| topic.name.clone_from(&found.name));
        let Err(error) = named else { return true };
        let partitions = topic.partition_indexes.iter().map(|&index| {
            OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_committed_offset(-1)
                .with_error_code(error.code.code())
        });
        let answer = OffsetFetchResponseTopics::default().with_topic_id(topic.topic_id);
        refused.push(answer.with_partitions(partitions.collect()));
        false
    });
    refused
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
        let catalog = effects.catalog;
        let offsets = |shard: &_| GroupOffsets::of(shard, id, named.iter().copied(), catalog);
        let before = offsets(shard);
        let outcomes = shard.delete_offsets(id, &named, effects)?.into_iter().zip(&named);
        let known = |&(topic, index): &(&str, i32)| catalog.topic_with(topic, index);
        let outcomes = outcomes
            .map(|(done, place)| known(place).map_or(Err(Code::UnknownTopicOrPartition), |_| done));
        Ok((outcomes.collect(), [before, offsets(shard)]))
    });
    let outcome = outcome.await.map(|(outcomes, offsets)| {
        if offsets[0] != offsets[1] {
            changes::record(call, "deleted offsets", id, &offsets);
        }
        outcomes
    });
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
