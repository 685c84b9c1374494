//! DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets.

use std::collections::BTreeMap;

use chiplog_coordinator::SharedTopic;
use chiplog_coordinator::share::{ShareKey, StateRequest};
use chiplog_security::acl::Operation::{Delete, Describe, Read};
use chiplog_security::acl::ResourceType;
use chiplog_wire::messages::alter_share_group_offsets_response::*;
use chiplog_wire::messages::delete_share_group_offsets_response::*;
use chiplog_wire::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use chiplog_wire::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup as DescribedGroup,
    DescribeShareGroupOffsetsResponsePartition as DescribedPartition,
    DescribeShareGroupOffsetsResponseTopic as DescribedTopic,
};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};
use indexmap::{IndexMap, IndexSet};

use crate::api::{Call, Guarded, by_topic, code_of};
use crate::api_error::ApiError;
use crate::changes::{Change, list};
use crate::metadata::MetadataCache;
use crate::share::{ShareService, StartOffset};

/// So many partitions fit in one line of the record of changes, even with the longest names.
const PARTITIONS_PER_LINE: usize = 14;

pub async fn describe_share_group_offsets(
    call: Call<'_>,
    request: DescribeShareGroupOffsetsRequest,
    metadata: Guarded<'_, MetadataCache>,
    shares: Guarded<'_, ShareService>,
) -> DescribeShareGroupOffsetsResponse {
    let mut response = DescribeShareGroupOffsetsResponse::default();
    let asked =
        IndexMap::<_, _>::from_iter(request.groups.into_iter().map(|it| (it.group_id.clone(), it)));
    for (id, asked) in asked {
        let topics = describe(call, asked, metadata, shares).await;
        let group = DescribedGroup::default().with_group_id(id).with_error_code(code_of(&topics));
        response.groups.push(group.with_topics(topics.unwrap_or_default()));
    }
    response
}

async fn describe(
    call: Call<'_>,
    asked: DescribeShareGroupOffsetsRequestGroup,
    metadata: Guarded<'_, MetadataCache>,
    shares: Guarded<'_, ShareService>,
) -> Result<Vec<DescribedTopic>, Code> {
    let (group, topics) = (asked.group_id.as_str(), call.topics(metadata, Describe));
    let offsets = &shares.open(call.group(Describe, group)?).offsets;
    let read = offsets.topics(group).await?.unwrap_or_default().into_iter();
    let read = read.filter(|(name, _)| call.may(Describe, ResourceType::Topic, name));
    let named = match asked.topics {
        Some(named) => by_topic(named.into_iter().map(|it| (it.topic_name, it.partitions))),
        None => by_topic(read.map(|(name, id)| {
            (text(name).into(), offsets.keys(group, id).map(|it| it.partition).collect())
        })),
    };
    let key = |name: &TopicName, partition| {
        let topic = topics.named(name)?;
        topic.partition(partition).map(|_| ShareKey {
            group: group.into(),
            topic: topic.id,
            partition,
        })
    };
    let keys = named.iter().flat_map(|(name, all)| all.iter().flat_map(|&index| key(name, index)));
    let keys = Vec::from_iter(keys);
    let (snapshots, ends) = tokio::join!(offsets.snapshots(&keys), offsets.ends(&keys));
    let snapshots = BTreeMap::from_iter(keys.iter().zip(snapshots));
    let describe = |name: &TopicName, index| {
        let unknown = DescribedPartition::default()
            .with_partition_index(index)
            .with_start_offset(-1)
            .with_leader_epoch(-1);
        match key(name, index).map(|key| (&snapshots[&key], ends.get(&(key.topic, index)))) {
            Err(ApiError { code: code @ Code::TopicAuthorizationFailed, .. })
            | Ok((&Err(code), _)) => unknown.with_error_code(code.code()),
            Err(_) | Ok((Ok(None), _)) => unknown,
            Ok((Ok(Some(snapshot)), end)) => {
                let lag =
                    end.map(|end| (end - (snapshot.start + snapshot.finished()) as i64).max(0));
                let known = unknown
                    .with_start_offset(snapshot.start as i64)
                    .with_leader_epoch(snapshot.leader_epoch.max(0));
                known.with_lag(lag.filter(|_| call.head.version >= 1).unwrap_or(-1))
            }
        }
    };
    let described = named.iter().map(|(name, all)| {
        DescribedTopic::default()
            .with_topic_name(name.clone())
            .with_topic_id(topics.named(name).map(|topic| topic.id).unwrap_or_default())
            .with_partitions(all.iter().map(|&index| describe(name, index)).collect())
    });
    Ok(described.collect())
}

pub async fn alter_share_group_offsets(
    call: Call<'_>,
    request: AlterShareGroupOffsetsRequest,
    metadata: Guarded<'_, MetadataCache>,
    shares: Guarded<'_, ShareService>,
) -> AlterShareGroupOffsetsResponse {
    let (group, topics) = (request.group_id.as_str(), call.topics(metadata, Read));
    let plan = |name: &TopicName, partition, offset: i64| {
        let topic = topics.named(name)?;
        topic.partition(partition)?;
        let offset = offset
            .try_into()
            .or(Err(ApiError::new(Code::InvalidRequest, "the start offset is negative")))?;
        let shared =
            SharedTopic { name: name.to_string(), partitions: topic.partitions.len() as i32 };
        Ok::<_, ApiError>(StartOffset { topic: (topic.id, shared), partition, offset })
    };
    let planned = request.topics.iter().flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|it| plan(&topic.topic_name, it.partition_index, it.start_offset))
    });
    let planned = Vec::from_iter(planned);
    let valid = Vec::from_iter(planned.iter().flatten().cloned());
    let set = async {
        let offsets = &shares.open(call.group(Read, group)?).offsets;
        (!group.is_empty()).then_some(()).ok_or(Code::InvalidGroupId)?;
        offsets.set(group, &valid, StateRequest::Reset).await
    };
    let outcomes = match set.await {
        Ok(outcomes) => outcomes,
        Err(code) => return AlterShareGroupOffsetsResponse::default().with_error_code(code.code()),
    };
    let changed = valid.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
    let changed = Vec::from_iter(
        changed.map(|(it, _)| format!("{}-{}={}", it.topic.1.name, it.partition, it.offset)),
    );
    for some in changed.chunks(PARTITIONS_PER_LINE) {
        call.record(Change::new("set offsets", group, "", list(some)));
    }

    let mut outcomes = outcomes.into_iter();
    let mut outcomes =
        planned.into_iter().map(|plan| plan.and_then(|_| Ok(outcomes.next().transpose()?)));
    let answers = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
            let (code, message) = ApiError::fields(&outcome);
            let answer = AlterShareGroupOffsetsResponsePartition::default()
                .with_partition_index(asked.partition_index);
            answer.with_error_code(code).with_error_message(message)
        });
        AlterShareGroupOffsetsResponseTopic::default()
            .with_topic_id(topics.named(&topic.topic_name).map(|it| it.id).unwrap_or_default())
            .with_topic_name(topic.topic_name.clone())
            .with_partitions(partitions.collect())
    });
    AlterShareGroupOffsetsResponse::default().with_responses(answers.collect())
}

pub async fn delete_share_group_offsets(
    call: Call<'_>,
    request: DeleteShareGroupOffsetsRequest,
    metadata: Guarded<'_, MetadataCache>,
    shares: Guarded<'_, ShareService>,
) -> DeleteShareGroupOffsetsResponse {
    let (group, topics) = (request.group_id.as_str(), call.topics(metadata, Read));
    let names = IndexSet::<_>::from_iter(request.topics.iter().map(|topic| &topic.topic_name));
    let delete = async {
        let offsets = &shares.open(call.group(Delete, group)?).offsets;
        (!group.is_empty()).then_some(()).ok_or(Code::InvalidGroupId)?;
        let read = offsets.topics(group).await?.ok_or(Code::GroupIdNotFound)?;
        let find = |name: &&TopicName| {
            let id = topics.named(name)?.id;
            let unread = || {
                ApiError::new(
                    Code::UnknownTopicOrPartition,
                    "the group has no offsets in the topic",
                )
            };
            read.iter().any(|&(_, read)| read == id).then_some(id).ok_or_else(unread)
        };
        let found = Vec::from_iter(names.iter().map(find));
        offsets
            .delete(group, &Vec::from_iter(found.iter().flatten().copied()))
            .await
            .map(|()| found)
    };
    let found = delete.await;
    let response = DeleteShareGroupOffsetsResponse::default().with_error_code(code_of(&found));
    let answers = names.iter().zip(found.unwrap_or_default()).map(|(&name, id)| {
        let (code, message) = ApiError::fields(&id);
        id.iter()
            .for_each(|_| call.record(Change::new("deleted offsets", group, name.as_str(), "")));
        DeleteShareGroupOffsetsResponseTopic::default()
            .with_topic_name(name.clone())
            .with_topic_id(id.unwrap_or_default())
            .with_error_code(code)
            .with_error_message(message)
    });
    response.with_responses(answers.collect())
}
