//! Looking at consumer groups, and moving or deleting their offsets.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Client, Error, Result, Retry, TIMEOUT, check};
use crate::assignment::{CONSUMER, Share, Subscription, parse_share};
use crate::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use crate::messages::offset_fetch_request::OffsetFetchRequestTopic;
use crate::messages::*;
use crate::{Code, Request, text};

/// A little more than other clients give themselves to rejoin, by default.
const REBALANCE_TIME: Duration = Duration::from_mins(6);

/// An offset for each topic and partition.
pub type Positions = BTreeMap<(String, i32), i64>;

/// A group, as its coordinator describes it.
#[derive(Clone, Debug)]
pub struct Group {
    /// Kafka's name for its state, such as `Stable`.
    pub state: String,
    /// Its members.
    pub members: Vec<Member>,
}

/// A member of a group.
#[derive(Clone, Debug)]
pub struct Member {
    /// The id that the coordinator gave it.
    pub id: String,
    /// Where it connects from.
    pub host: String,
    /// The topics and partitions that it reads, if it is a consumer.
    pub partitions: Share,
    /// The topics that it has asked for by name, as far as the coordinator shows them.
    pub topics: Vec<String>,
}

impl Member {
    fn new(id: &str, host: &str, partitions: Share, topics: Vec<String>) -> Self {
        Self { id: id.into(), host: host.trim_start_matches('/').into(), partitions, topics }
    }
}

impl Client {
    /// Each group's id and state, from every broker.
    pub async fn groups(&mut self) -> Result<BTreeMap<String, String>> {
        self.metadata(MetadataRequest::default()).await?;
        let mut groups = BTreeMap::new();
        for id in self.brokers.keys().copied().collect::<Vec<_>>() {
            let response = self.broker(id).await?.call(&ListGroupsRequest::default()).await?;
            check(response.error_code, None, || format!("broker {id}"))?;
            groups.extend(
                response
                    .groups
                    .iter()
                    .map(|group| (group.group_id.to_string(), group.group_state.to_string())),
            );
        }
        Ok(groups)
    }

    /// One group, or `None` if there is no such group.
    pub async fn group(&mut self, id: &str) -> Result<Option<Group>> {
        match self.classic_group(id).await? {
            None if self.any_broker().await?.version::<ConsumerGroupDescribeRequest>().is_ok() => {
                self.consumer_group(id).await
            }
            found => Ok(found),
        }
    }

    async fn consumer_group(&mut self, id: &str) -> Result<Option<Group>> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(id).into()]);
        let code_of =
            |r: &ConsumerGroupDescribeResponse| r.groups.first().map_or(0, |g| g.error_code);
        let described = match self.ask_coordinator(id, None, &request, code_of).await {
            Err(error)
                if matches!(
                    error.code(),
                    Some(Code::GroupIdNotFound | Code::UnsupportedVersion)
                ) =>
            {
                return Ok(None);
            }
            response => response?.groups.pop().ok_or(Error::Unanswered)?,
        };
        let members = described.members.into_iter().map(|member| {
            let topics = member.assignment.topic_partitions.into_iter();
            let partitions = topics.map(|topic| (topic.topic_name.to_string(), topic.partitions));
            let named = member.subscribed_topic_names.iter().map(|name| name.to_string());
            Member::new(
                &member.member_id,
                &member.client_host,
                partitions.collect(),
                named.collect(),
            )
        });
        Ok(Some(Group { state: described.group_state.to_string(), members: members.collect() }))
    }

    async fn classic_group(&mut self, id: &str) -> Result<Option<Group>> {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(id).into()]);
        let described = match self
            .ask_coordinator(id, None, &request, |r| {
                r.groups.first().map_or(0, |group| group.error_code)
            })
            .await
        {
            Err(error) if error.code() == Some(Code::GroupIdNotFound) => return Ok(None),
            response => response?.groups.pop().ok_or(Error::Unanswered)?,
        };
        let members = described.members.iter().map(|member| {
            let consumes = described.protocol_type == *CONSUMER;
            let share = parse_share(&member.member_assignment).ok().filter(|_| consumes);
            let topics = Subscription::topics(&member.member_metadata).ok().filter(|_| consumes);
            let (share, topics) = (share.unwrap_or_default().0, topics.unwrap_or_default());
            Member::new(&member.member_id, &member.client_host, share, topics)
        });
        Ok(Some(Group { state: described.group_state.to_string(), members: members.collect() })
            .filter(|group| group.state != "Dead"))
    }

    /// Every offset that a group has committed.
    pub async fn committed(&mut self, id: &str) -> Result<Positions> {
        // The last version in which a request is about one group.
        let request =
            OffsetFetchRequest::default().with_group_id(text(id).into()).with_topics(None);
        let response =
            self.ask_coordinator(id, Some(7), &request, |response| response.error_code).await?;
        let positions = response.topics.iter().flat_map(|topic| {
            let known = topic.partitions.iter().filter(|partition| partition.committed_offset >= 0);
            known.map(|partition| {
                ((topic.name.to_string(), partition.partition_index), partition.committed_offset)
            })
        });
        Ok(positions.collect())
    }

    /// Where a group stands in some partitions, once no open transaction can change that.
    pub(super) async fn stable_offsets(
        &mut self,
        id: &str,
        topic: &TopicName,
        partitions: &[i32],
    ) -> Result<BTreeMap<i32, i64>> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic.clone())
            .with_partition_indexes(partitions.into());
        let request = OffsetFetchRequest::default()
            .with_group_id(text(id).into())
            .with_topics(Some(vec![topic]));
        let code_of = |response: &OffsetFetchResponse| {
            let mut codes =
                response.topics.iter().flat_map(|topic| &topic.partitions).map(|p| p.error_code);
            codes.find(|&code| code != 0).unwrap_or(response.error_code)
        };
        let response =
            self.ask_coordinator(id, Some(7), &request.with_require_stable(true), code_of).await?;
        let known = response
            .topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .filter(|p| p.committed_offset >= 0);
        Ok(known.map(|partition| (partition.partition_index, partition.committed_offset)).collect())
    }

    /// Sets offsets in one topic for a group that has no members.
    pub async fn commit(
        &mut self,
        id: &str,
        topic: &str,
        offsets: &BTreeMap<i32, i64>,
    ) -> Result<()> {
        self.commit_as(id, ("", -1), topic, offsets).await
    }

    /// Commits as the member with this id and generation.
    pub(super) async fn commit_as(
        &mut self,
        id: &str,
        (member, generation): (&str, i32),
        topic: &str,
        offsets: &BTreeMap<i32, i64>,
    ) -> Result<()> {
        let partition = |(&index, &offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
        };
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(topic).into())
            .with_partitions(offsets.iter().map(partition).collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(text(id).into())
            .with_member_id(text(member))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![topic]);
        let first_error = |response: &OffsetCommitResponse| {
            response
                .topics
                .iter()
                .flat_map(|topic| &topic.partitions)
                .map(|p| p.error_code)
                .find(|&code| code != 0)
                .unwrap_or(0)
        };
        self.ask_coordinator(id, None, &request, first_error).await.map(drop)
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(&mut self, id: &str) -> Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(id).into()]);
        self.ask_coordinator(id, None, &request, |response| {
            response.results.first().map_or(0, |result| result.error_code)
        })
        .await
        .map(drop)
    }

    /// Sends `request` to the group's coordinator, until the error that `code_of` finds is none or will not pass.
    pub(super) async fn ask_coordinator<R: Request>(
        &mut self,
        id: &str,
        version: Option<i16>,
        request: &R,
        code_of: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let (subject, mut retry) = (|| format!("group {id}"), Retry::within(TIMEOUT));
        let waits_for_others = [JoinGroupRequest::KEY, SyncGroupRequest::KEY].contains(&R::KEY);
        let patience = if waits_for_others { REBALANCE_TIME } else { TIMEOUT };
        loop {
            let attempt = async {
                let find = FindCoordinatorRequest::default().with_key(text(id));
                let found = self.any_broker().await?.send_as(3, &find).await?.response().await?;
                check(found.error_code, found.error_message.as_ref(), subject)?;
                let coordinator = self.connection(super::address(&found.host, found.port)).await?;
                let version = version.map_or_else(|| coordinator.version::<R>(), Ok)?;
                let response =
                    coordinator.send_as(version, request).await?.response_within(patience).await?;
                check(code_of(&response), None, subject).map(|()| response)
            };
            match attempt.await {
                Err(error) => retry.after(error).await?,
                response => return response,
            }
        }
    }
}
