//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use chiplog_coordinator::Groups;
use chiplog_wire::messages::delete_groups_response::DeletableGroupResult;
use chiplog_wire::messages::describe_groups_response::DescribedGroup;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, StrBytes, text};
use indexmap::IndexSet;

use super::code_of;
use crate::api::Call;

/// Kafka's bits for reading, deleting and describing a group, and for describing and altering its configs.
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

pub async fn list_groups(
    Call { node, .. }: Call<'_>,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let words = |filter: &[StrBytes]| {
        filter.iter().map(|word| word.trim().to_lowercase()).collect::<IndexSet<_>>()
    };
    let (states, types) = (words(&request.states_filter), words(&request.types_filter));
    let passes = |filter: &IndexSet<String>, word: &str| {
        filter.is_empty() || filter.contains(&word.to_lowercase())
    };
    let mut response = ListGroupsResponse::default();
    for slot in node.slots::<Groups>() {
        match slot.call(node, |shard, _| shard.list().collect::<Vec<_>>()).await {
            Ok(groups) => response.groups.extend(groups),
            Err(Code::NotCoordinator) if node.member.lease().holds() => {}
            Err(code) => response.error_code = code.code(),
        }
    }
    response
        .groups
        .retain(|group| passes(&states, &group.group_state) && passes(&types, &group.group_type));
    response
}

pub async fn describe_groups(
    Call { node, version, .. }: Call<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let mut response = DescribeGroupsResponse::default();
    for id in request.groups.into_iter().collect::<IndexSet<_>>() {
        let mut group = match node
            .with_group(&id, |shard, _| shard.describe(&id).ok_or(Code::GroupIdNotFound))
            .await
        {
            Ok(group) => group,
            // Before version 6, a group that does not exist is only called dead.
            Err(Code::GroupIdNotFound) if version < 6 => {
                DescribedGroup::default().with_group_state(text("Dead"))
            }
            Err(code @ Code::GroupIdNotFound) => DescribedGroup::default()
                .with_group_state(text("Dead"))
                .with_error_code(code.code()),
            Err(code) => DescribedGroup::default().with_error_code(code.code()),
        };
        if request.include_authorized_operations {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        response.groups.push(group.with_group_id(id));
    }
    response
}

pub async fn consumer_group_describe(
    Call { node, .. }: Call<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut response = ConsumerGroupDescribeResponse::default();
    for id in request.group_ids.into_iter().collect::<IndexSet<_>>() {
        let unknown = if id.is_empty() { Code::InvalidGroupId } else { Code::GroupIdNotFound };
        let found = node.with_group(&id, |shard, effects| {
            shard.describe_consumers(&id, effects).ok_or(unknown)
        });
        let mut group = found.await.unwrap_or_else(|code| {
            consumer_group_describe_response::DescribedGroup::default().with_error_code(code.code())
        });
        if request.include_authorized_operations {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        response.groups.push(group.with_group_id(id));
    }
    response
}

pub async fn delete_groups(
    Call { node, .. }: Call<'_>,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let mut response = DeleteGroupsResponse::default();
    for id in request.groups_names.into_iter().collect::<IndexSet<_>>() {
        let outcome = node.with_group(&id, |shard, effects| shard.delete(&id, effects)).await;
        response.results.push(
            DeletableGroupResult::default().with_group_id(id).with_error_code(code_of(&outcome)),
        );
    }
    response
}
