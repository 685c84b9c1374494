//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup, and ConsumerGroupHeartbeat, which does the work of all four.

use bytes::Bytes;
use chiplog_coordinator::{GroupRefusal, Joiner, Reply, Sender};
use chiplog_security::acl::Operation::{Describe, Read};
use chiplog_security::acl::ResourceType;
use chiplog_wire::messages::leave_group_response::MemberResponse;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, Malformed, RequestHead};

use super::{code_of, codes_of, with_group};
use crate::api::{Call, Guarded, RawCall};
use crate::api_error::ApiError;
use crate::coordination::{GroupCoordinator, Parked};

pub async fn join_group(
    mut raw: RawCall<'_>,
    frame: Bytes,
    groups: Guarded<'_, GroupCoordinator>,
) -> Result<(), Malformed> {
    let (call, head, client_id) =
        (raw.call, raw.call.head, RequestHead::client_id(&frame).to_owned());
    // The request, and with it the frame, is dropped before the wait begins.
    let parked = {
        let (request, host) = (call.decode::<JoinGroupRequest>(frame)?, call.caller.origin());
        let sender =
            Sender { version: head.version, client_id: &client_id, host: &host, sees: &|_| false };
        let joiner = Joiner { request: &request, sender };
        async {
            let groups = groups.open(call.group(Read, &request.group_id)?);
            let slot = groups.shards.of(&request.group_id).await?;
            slot.park(|shard, token, effects| shard.join(joiner, token, effects)).await
        }
        .await
    };
    let mut response = match await_reply(&mut raw, parked).await {
        Ok(Reply::Join(response)) => response,
        other => {
            JoinGroupResponse::default().with_error_code(failure_of(other)).with_generation_id(-1)
        }
    };
    if head.version < 7 {
        response.protocol_name.get_or_insert_default();
    } else if response.error_code != 0 {
        response.protocol_name = None;
    }
    raw.replies.push(&head, &call.finish(response))
}

pub async fn sync_group(
    mut raw: RawCall<'_>,
    frame: Bytes,
    groups: Guarded<'_, GroupCoordinator>,
) -> Result<(), Malformed> {
    let (call, head) = (raw.call, raw.call.head);
    let parked = {
        let request: SyncGroupRequest = call.decode(frame)?;
        async {
            if head.version >= 5
                && (request.protocol_type.is_none() || request.protocol_name.is_none())
            {
                return Err(Code::InconsistentGroupProtocol);
            }
            let groups = groups.open(call.group(Read, &request.group_id)?);
            let slot = groups.shards.of(&request.group_id).await?;
            slot.park(|shard, token, effects| shard.sync(&request, token, effects)).await
        }
        .await
    };
    let response = match await_reply(&mut raw, parked).await {
        Ok(Reply::Sync(response)) => response,
        other => SyncGroupResponse::default().with_error_code(failure_of(other)),
    };
    raw.replies.push(&head, &call.finish(response))
}

/// If the broker stops first, the client is sent to look for its coordinator again.
async fn await_reply(raw: &mut RawCall<'_>, parked: Result<Parked, Code>) -> Result<Reply, Code> {
    tokio::select! {
        biased;
        reply = parked?.reply() => reply,
        () = &mut raw.interrupt => Err(Code::NotCoordinator),
    }
}

fn failure_of(unexpected: Result<Reply, Code>) -> i16 {
    unexpected.err().unwrap_or(Code::UnknownServerError).code()
}

pub async fn heartbeat(
    call: Call<'_>,
    request: HeartbeatRequest,
    groups: Guarded<'_, GroupCoordinator>,
) -> HeartbeatResponse {
    let outcome = with_group(call, groups, Read, &request.group_id, |shard, effects| {
        shard.heartbeat(&request, effects)
    })
    .await;
    HeartbeatResponse::default().with_error_code(code_of(&outcome))
}

pub async fn leave_group(
    call: Call<'_>,
    request: LeaveGroupRequest,
    groups: Guarded<'_, GroupCoordinator>,
) -> LeaveGroupResponse {
    let version = call.head.version;
    let listed = request
        .members
        .iter()
        .map(|member| (member.member_id.as_str(), member.group_instance_id.as_deref()));
    let members: Vec<_> =
        listed.chain((version < 3).then_some((request.member_id.as_str(), None))).collect();
    let outcome = with_group(call, groups, Read, &request.group_id, |shard, effects| {
        shard.leave(&request.group_id, &members, effects)
    })
    .await;
    // That there is no such group is said of each member, and not of the request.
    let whole = if matches!(outcome, Err(Code::UnknownMemberId)) { 0 } else { code_of(&outcome) };
    let mut codes = codes_of(outcome);
    if version < 3 {
        return LeaveGroupResponse::default().with_error_code(codes.next().unwrap_or(whole));
    }
    let members = request.members.into_iter().zip(codes).map(|(member, code)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(code)
    });
    LeaveGroupResponse::default().with_error_code(whole).with_members(members.collect())
}

pub async fn consumer_group_heartbeat(
    RawCall { call, replies, .. }: RawCall<'_>,
    frame: Bytes,
    groups: Guarded<'_, GroupCoordinator>,
) -> Result<(), Malformed> {
    let _turn = call.turns().for_request(frame.len()).await;
    let (client_id, host) = (RequestHead::client_id(&frame).to_owned(), call.caller.origin());
    let request: ConsumerGroupHeartbeatRequest = call.decode(frame)?;
    let (head, sees) = (call.head, &|name: &str| call.may(Describe, ResourceType::Topic, name));
    let sender = Sender { version: head.version, client_id: &client_id, host: &host, sees };
    let outcome = with_group(call, groups, Read, &request.group_id, |shard, effects| {
        let mut named = request.subscribed_topic_names.iter().flatten();
        named.try_for_each(|name| call.topic(Describe, name).map(drop))?;
        Ok(shard.consumer_heartbeat(&request, sender, effects))
    });
    let response = outcome.await.map_err(GroupRefusal::from).flatten().unwrap_or_else(
        |GroupRefusal(code, message)| {
            let message = message.and_then(|message| ApiError::new(code, message).message);
            ConsumerGroupHeartbeatResponse::default()
                .with_error_code(code.code())
                .with_error_message(message)
        },
    );
    replies.push(&head, &call.finish(response))
}
