//! Looking at consumer groups, and moving or deleting their offsets.

use std::collections::BTreeMap;

use chiplog_wire::assignment::{AssignedPartitions, CONSUMER, Subscription, parse_assignment};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};

use crate::coordinator::{ask_coordinator, commit_as};
use crate::{Client, Error, Result, check};

/// An offset for each topic and partition.
pub type GroupOffsets = BTreeMap<(String, i32), i64>;

/// A group, as its coordinator describes it.
#[derive(Clone, Debug)]
pub struct GroupDescription {
    /// Kafka's name for its state, such as `Stable`.
    pub state: String,
    /// Whether it is a share group. Otherwise it is a consumer group.
    pub is_share_group: bool,
    /// Its members.
    pub members: Vec<MemberDescription>,
}

/// A member of a group.
#[derive(Clone, Debug)]
pub struct MemberDescription {
    /// The id that the coordinator gave it.
    pub id: String,
    /// Where it connects from.
    pub host: String,
    /// The topics and partitions that it reads, if it is a consumer.
    pub partitions: AssignedPartitions,
    /// The topics that it has asked for by name, as far as the coordinator shows them.
    pub topics: Vec<String>,
}

impl MemberDescription {
    fn new(id: &str, host: &str, partitions: AssignedPartitions, topics: Vec<String>) -> Self {
        Self { id: id.into(), host: host.trim_start_matches('/').into(), partitions, topics }
    }
}

/// Each group's id, with its state and its type, from every broker. An old Kafka leaves out the type.
pub async fn list_groups(client: &mut Client) -> Result<BTreeMap<String, [String; 2]>> {
    client.metadata(MetadataRequest::default()).await?;
    let mut groups = BTreeMap::new();
    for id in client.broker_ids() {
        let response = client.broker(id).await?.call(&ListGroupsRequest::default()).await?;
        check(response.error_code, None, || format!("broker {id}"))?;
        groups.extend(response.groups.iter().map(|group| {
            (
                group.group_id.to_string(),
                [&group.group_state, &group.group_type].map(|it| it.to_string()),
            )
        }));
    }
    Ok(groups)
}

/// One group, or `None` if there is no such group.
pub async fn describe_group(client: &mut Client, id: &str) -> Result<Option<GroupDescription>> {
    match describe_classic_group(client, id).await? {
        None if client.any_broker().await?.version::<ConsumerGroupDescribeRequest>().is_ok() => {
            match describe_consumer_group(client, id).await? {
                None => describe_share_group(client, id).await,
                found => Ok(found),
            }
        }
        found => Ok(found),
    }
}

async fn describe_consumer_group(
    client: &mut Client,
    id: &str,
) -> Result<Option<GroupDescription>> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(id).into()]);
    let code_of = |r: &ConsumerGroupDescribeResponse| r.groups.first().map_or(0, |g| g.error_code);
    let described = match ask_coordinator(client, id, None, &request, code_of).await {
        Err(error)
            if matches!(error.code(), Some(Code::GroupIdNotFound | Code::UnsupportedVersion)) =>
        {
            return Ok(None);
        }
        response => response?.groups.pop().ok_or(Error::Unanswered)?,
    };
    let members = described.members.into_iter().map(|member| {
        let topics = member.assignment.topic_partitions.into_iter();
        let partitions = topics.map(|topic| (topic.topic_name.to_string(), topic.partitions));
        let named = member.subscribed_topic_names.iter().map(|name| name.to_string());
        MemberDescription::new(
            &member.member_id,
            &member.client_host,
            partitions.collect(),
            named.collect(),
        )
    });
    Ok(Some(GroupDescription {
        state: described.group_state.to_string(),
        is_share_group: false,
        members: members.collect(),
    }))
}

async fn describe_share_group(client: &mut Client, id: &str) -> Result<Option<GroupDescription>> {
    let request = ShareGroupDescribeRequest::default().with_group_ids(vec![text(id).into()]);
    let code_of = |r: &ShareGroupDescribeResponse| r.groups.first().map_or(0, |g| g.error_code);
    let described = match ask_coordinator(client, id, None, &request, code_of).await {
        Err(
            Error::Unsupported(_)
            | Error::Refused { code: Code::GroupIdNotFound | Code::UnsupportedVersion, .. },
        ) => return Ok(None),
        response => response?.groups.pop().ok_or(Error::Unanswered)?,
    };
    let members = described.members.into_iter().map(|member| {
        let topics = member.assignment.topic_partitions.into_iter();
        let partitions = topics.map(|it| (it.topic_name.to_string(), it.partitions)).collect();
        let named = member.subscribed_topic_names.iter().map(|name| name.to_string()).collect();
        MemberDescription::new(&member.member_id, &member.client_host, partitions, named)
    });
    let (state, members) = (described.group_state.to_string(), members.collect());
    Ok(Some(GroupDescription { state, is_share_group: true, members }))
}

async fn describe_classic_group(client: &mut Client, id: &str) -> Result<Option<GroupDescription>> {
    let request = DescribeGroupsRequest::default().with_groups(vec![text(id).into()]);
    let described = match ask_coordinator(client, id, None, &request, |r| {
        r.groups.first().map_or(0, |group| group.error_code)
    })
    .await
    {
        Err(error) if error.code() == Some(Code::GroupIdNotFound) => return Ok(None),
        response => response?.groups.pop().ok_or(Error::Unanswered)?,
    };
    let members = described.members.iter().map(|member| {
        let consumes = described.protocol_type == *CONSUMER;
        let share = parse_assignment(&member.member_assignment).ok().filter(|_| consumes);
        let topics = Subscription::topics(&member.member_metadata).ok().filter(|_| consumes);
        let (share, topics) = (share.unwrap_or_default().0, topics.unwrap_or_default());
        MemberDescription::new(&member.member_id, &member.client_host, share, topics)
    });
    Ok(Some(GroupDescription {
        state: described.group_state.to_string(),
        is_share_group: false,
        members: members.collect(),
    })
    .filter(|group| group.state != "Dead"))
}

/// Every offset that a group has committed.
pub async fn committed_offsets(client: &mut Client, id: &str) -> Result<GroupOffsets> {
    // The last version in which a request is about one group.
    let request = OffsetFetchRequest::default().with_group_id(text(id).into()).with_topics(None);
    let response =
        ask_coordinator(client, id, Some(7), &request, |response| response.error_code).await?;
    let positions = response.topics.iter().flat_map(|topic| {
        let known = topic.partitions.iter().filter(|partition| partition.committed_offset >= 0);
        known.map(|partition| {
            ((topic.name.to_string(), partition.partition_index), partition.committed_offset)
        })
    });
    Ok(positions.collect())
}

/// Sets offsets in one topic for a group that has no members.
pub async fn commit_offsets(
    client: &mut Client,
    id: &str,
    topic: &str,
    offsets: &BTreeMap<i32, i64>,
) -> Result<()> {
    commit_as(client, id, ("", -1), topic, offsets).await
}

/// Deletes a group that has no members, with its offsets.
pub async fn delete_group(client: &mut Client, id: &str) -> Result<()> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text(id).into()]);
    ask_coordinator(client, id, None, &request, |response| {
        response.results.first().map_or(0, |result| result.error_code)
    })
    .await
    .map(drop)
}
