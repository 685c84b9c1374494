//! Requests to a group's coordinator that members and administrators share.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_wire::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use chiplog_wire::messages::offset_fetch_request::OffsetFetchRequestTopic;
use chiplog_wire::messages::*;
use chiplog_wire::{Request, text};

use crate::client::address;
use crate::{Client, Result, Retry, TIMEOUT, check};

/// A little more than other clients give themselves to rejoin, by default.
const REBALANCE_TIME: Duration = Duration::from_mins(6);

/// Sends `request` to the group's coordinator, and retries while `code_of` finds a retriable error.
/// `newest` is the last version that has the request's form, if later versions have another.
pub(crate) async fn ask_coordinator<R: Request>(
    client: &mut Client,
    id: &str,
    newest: Option<i16>,
    request: &R,
    code_of: impl Fn(&R::Response) -> i16,
) -> Result<R::Response> {
    let (subject, mut retry) = (|| format!("group {id}"), Retry::within(TIMEOUT));
    let waits_for_others = [JoinGroupRequest::KEY, SyncGroupRequest::KEY].contains(&R::KEY);
    let patience = if waits_for_others { REBALANCE_TIME } else { TIMEOUT };
    loop {
        let attempt = async {
            let find = FindCoordinatorRequest::default().with_key(text(id));
            let found = client.any_broker().await?.send_as(3, &find).await?.response().await?;
            check(found.error_code, found.error_message.as_ref(), subject)?;
            let coordinator = client.connection(address(&found.host, found.port)).await?;
            let version = coordinator.version::<R>()?.min(newest.unwrap_or(i16::MAX));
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

/// A group's committed offsets in some partitions, once no open transaction can change them.
pub(crate) async fn stable_offsets(
    client: &mut Client,
    id: &str,
    topic: &TopicName,
    partitions: &[i32],
) -> Result<BTreeMap<i32, i64>> {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(topic.clone())
        .with_partition_indexes(partitions.into());
    let request =
        OffsetFetchRequest::default().with_group_id(text(id).into()).with_topics(Some(vec![topic]));
    let code_of = |response: &OffsetFetchResponse| {
        let mut codes =
            response.topics.iter().flat_map(|topic| &topic.partitions).map(|p| p.error_code);
        codes.find(|&code| code != 0).unwrap_or(response.error_code)
    };
    let response =
        ask_coordinator(client, id, Some(7), &request.with_require_stable(true), code_of).await?;
    let known = response
        .topics
        .iter()
        .flat_map(|topic| &topic.partitions)
        .filter(|p| p.committed_offset >= 0);
    Ok(known.map(|partition| (partition.partition_index, partition.committed_offset)).collect())
}

/// Commits as the member with this id and generation.
pub(crate) async fn commit_as(
    client: &mut Client,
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
    // Later versions name the topic by its id.
    ask_coordinator(client, id, Some(9), &request, first_error).await.map(drop)
}
