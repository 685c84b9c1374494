//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use chiplog_coordinator::{Effects, Groups};
use chiplog_security::acl::Operation::{Delete, Describe};
use chiplog_security::acl::ResourceType;
use chiplog_wire::messages::delete_groups_response::DeletableGroupResult;
use chiplog_wire::messages::describe_groups_response::DescribedGroup;
use chiplog_wire::messages::list_groups_response::ListedGroup;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, StrBytes, text};
use indexmap::IndexSet;

use super::changes::{self, GroupOffsets};
use super::{code_of, with_group};
use crate::api::{Call, Guarded};
use crate::coordination::GroupCoordinator;
use crate::share::ShareService;

pub async fn list_groups(
    call: Call<'_>,
    request: ListGroupsRequest,
    groups: Guarded<'_, GroupCoordinator>,
) -> ListGroupsResponse {
    let words = |filter: &[StrBytes]| {
        filter.iter().map(|word| word.trim().to_lowercase()).collect::<IndexSet<_>>()
    };
    let (states, types) = (words(&request.states_filter), words(&request.types_filter));
    let passes = |filter: &IndexSet<String>, word: &str| {
        filter.is_empty() || filter.contains(&word.to_lowercase())
    };
    let mut response = ListGroupsResponse::default();
    let list = |shard: &mut Groups, _: &mut Effects<'_>| shard.list().collect();
    (response.groups, response.error_code) =
        call.list_groups(groups, list, |group: &ListedGroup| &group.group_id).await;
    response
        .groups
        .retain(|group| passes(&states, &group.group_state) && passes(&types, &group.group_type));
    response
}

pub async fn describe_groups(
    call: Call<'_>,
    request: DescribeGroupsRequest,
    groups: Guarded<'_, GroupCoordinator>,
) -> DescribeGroupsResponse {
    let mut response = DescribeGroupsResponse::default();
    for id in request.groups.into_iter().collect::<IndexSet<_>>() {
        let mut group = match with_group(call, groups, Describe, &id, |shard, _| {
            shard.describe(&id).ok_or(Code::GroupIdNotFound)
        })
        .await
        {
            Ok(group) => group,
            // Before version 6, a group that does not exist is only called dead.
            Err(Code::GroupIdNotFound) if call.head.version < 6 => {
                DescribedGroup::default().with_group_state(text("Dead"))
            }
            Err(code @ Code::GroupIdNotFound) => DescribedGroup::default()
                .with_group_state(text("Dead"))
                .with_error_code(code.code()),
            Err(code) => DescribedGroup::default().with_error_code(code.code()),
        };
        group.authorized_operations =
            call.operations(request.include_authorized_operations, ResourceType::Group, &id);
        response.groups.push(group.with_group_id(id));
    }
    response
}

pub async fn consumer_group_describe(
    call: Call<'_>,
    request: ConsumerGroupDescribeRequest,
    groups: Guarded<'_, GroupCoordinator>,
) -> ConsumerGroupDescribeResponse {
    let mut response = ConsumerGroupDescribeResponse::default();
    for id in request.group_ids.into_iter().collect::<IndexSet<_>>() {
        let unknown = if id.is_empty() { Code::InvalidGroupId } else { Code::GroupIdNotFound };
        let found = with_group(call, groups, Describe, &id, |shard, effects| {
            let group = shard.describe_consumers(&id, effects).ok_or(unknown)?;
            let shares = group.members.iter().flat_map(|m| [&m.assignment, &m.target_assignment]);
            for topic in shares.flat_map(|share| &share.topic_partitions) {
                call.topic(Describe, &topic.topic_name)?;
            }
            Ok(group)
        });
        let mut group = found.await.unwrap_or_else(|code| {
            consumer_group_describe_response::DescribedGroup::default().with_error_code(code.code())
        });
        group.authorized_operations =
            call.operations(request.include_authorized_operations, ResourceType::Group, &id);
        response.groups.push(group.with_group_id(id));
    }
    response
}

pub async fn delete_groups(
    call: Call<'_>,
    request: DeleteGroupsRequest,
    groups: Guarded<'_, GroupCoordinator>,
    shares: Guarded<'_, ShareService>,
) -> DeleteGroupsResponse {
    let mut response = DeleteGroupsResponse::default();
    for id in request.groups_names.into_iter().collect::<IndexSet<_>>() {
        let deleted = with_group(call, groups, Delete, &id, |shard, effects| {
            let before = GroupOffsets::all(shard, &id, effects.catalog);
            shard.delete(&id, effects).map(|()| [before, GroupOffsets::default()])
        });
        let deleted = match (deleted.await, call.group(Delete, &id)) {
            (Err(Code::GroupIdNotFound), Ok(permit)) => {
                shares.open(permit).offsets.delete_group(&id).await.map(|()| Default::default())
            }
            (deleted, _) => deleted,
        };
        let outcome = deleted.map(|offsets| changes::record(call, "deleted group", &id, &offsets));
        let result = DeletableGroupResult::default().with_group_id(id).with_error_message(None);
        response.results.push(result.with_error_code(code_of(&outcome)));
    }
    response
}
