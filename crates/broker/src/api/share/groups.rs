//! ShareGroupHeartbeat and ShareGroupDescribe.

use chiplog_coordinator::{GroupRefusal, Sender};
use chiplog_security::acl::Operation::{Describe, Read};
use chiplog_security::acl::ResourceType;
use chiplog_wire::Code;
use chiplog_wire::messages::share_group_describe_response::DescribedGroup;
use chiplog_wire::messages::*;
use indexmap::IndexSet;

use crate::api::groups::with_group;
use crate::api::{Call, Guarded};
use crate::api_error::ApiError;
use crate::coordination::GroupCoordinator;

pub async fn share_group_heartbeat(
    call: Call<'_>,
    request: ShareGroupHeartbeatRequest,
    groups: Guarded<'_, GroupCoordinator>,
) -> ShareGroupHeartbeatResponse {
    let (version, host) = (call.head.version, &call.caller.origin());
    let sender = Sender { version, client_id: call.client_id, host, sees: &|_| true };
    let outcome = with_group(call, groups, Read, &request.group_id, |shard, effects| {
        let mut named = request.subscribed_topic_names.iter().flatten();
        named.try_for_each(|name| call.topic(Describe, name).map(drop))?;
        Ok(shard.share_heartbeat(&request, sender, effects))
    });
    outcome.await.map_err(GroupRefusal::from).flatten().unwrap_or_else(
        |GroupRefusal(code, message)| {
            let message = message.and_then(|message| ApiError::new(code, message).message);
            ShareGroupHeartbeatResponse::default()
                .with_error_code(code.code())
                .with_error_message(message)
        },
    )
}

pub async fn share_group_describe(
    call: Call<'_>,
    request: ShareGroupDescribeRequest,
    groups: Guarded<'_, GroupCoordinator>,
) -> ShareGroupDescribeResponse {
    let mut response = ShareGroupDescribeResponse::default();
    for id in request.group_ids.into_iter().collect::<IndexSet<_>>() {
        let unknown = if id.is_empty() { Code::InvalidGroupId } else { Code::GroupIdNotFound };
        let found = with_group(call, groups, Describe, &id, |shard, effects| {
            let group = shard.describe_share_group(&id, effects.catalog).ok_or(unknown)?;
            for topic in group.members.iter().flat_map(|it| &it.assignment.topic_partitions) {
                call.topic(Describe, &topic.topic_name)?;
            }
            Ok(group)
        });
        let mut group = found
            .await
            .unwrap_or_else(|code| DescribedGroup::default().with_error_code(code.code()));
        group.authorized_operations =
            call.operations(request.include_authorized_operations, ResourceType::Group, &id);
        response.groups.push(group.with_group_id(id));
    }
    response
}
