//! ElectLeaders, AlterPartitionReassignments and ListPartitionReassignments.

use std::time::Duration;

use chiplog_cluster::{Command, NodeId, PartitionChange, PartitionId};
use chiplog_security::acl::Operation::{Alter, Describe};
use chiplog_wire::Code;
use chiplog_wire::messages::alter_partition_reassignments_response::*;
use chiplog_wire::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use chiplog_wire::messages::list_partition_reassignments_response::*;
use chiplog_wire::messages::*;
use indexmap::{IndexMap, IndexSet};
use tokio::time::{Instant, timeout_at};

use super::submit::submit;
use super::{Call, Guarded, broker_ids, by_topic, code_of, node_ids};
use crate::api_error::ApiError;
use crate::metadata::{ControllerChannel, MetadataCache, Topics};

fn find<'a>(
    known: &'a Topics,
    name: &str,
    index: i32,
) -> Result<(PartitionId, &'a chiplog_cluster::Partition), ApiError> {
    let topic = known.named(name)?;
    topic.partition(index)?;
    let id = PartitionId { topic: topic.metadata.id, index: index as u32 };
    Ok((id, &topic.metadata.partitions[index as usize]))
}

/// The partitions that are named, or else all.
fn named_or_all(
    known: &Topics,
    named: Option<impl Iterator<Item = (TopicName, Vec<i32>)>>,
) -> IndexMap<TopicName, IndexSet<i32>> {
    let all = known.iter().map(|t| (t.name.clone(), (0..t.partitions.len() as i32).collect()));
    named.map_or_else(|| by_topic(all), by_topic)
}

pub(super) async fn elect_leaders(
    call: Call<'_>,
    request: ElectLeadersRequest,
    metadata: Guarded<'_, MetadataCache>,
    controller: Guarded<'_, ControllerChannel>,
) -> ElectLeadersResponse {
    let permit = match call.cluster(Alter) {
        Ok(permit) => permit,
        Err(code) => return refuse_elections(request, code, call.head.version),
    };
    let (change, unavailable) = match request.election_type {
        0 => (PartitionChange::ElectPreferred, Code::PreferredLeaderNotAvailable),
        1 => (PartitionChange::ElectUnclean, Code::EligibleLeadersNotAvailable),
        _ => return ElectLeadersResponse::default().with_error_code(Code::InvalidRequest.code()),
    };
    let (known, is_for_all) =
        (metadata.open(permit).load_full(), request.topic_partitions.is_none());
    let named =
        request.topic_partitions.map(|all| all.into_iter().map(|t| (t.topic, t.partitions)));
    let asked = named_or_all(&known, named);
    let places = asked.iter().flat_map(|(name, all)| all.iter().map(move |&index| (name, index)));
    let places = Vec::from_iter(places);
    let plans = places.iter().map(|&(name, index)| {
        Ok((permit, Some(Command::Change(find(&known, name, index)?.0, change.clone())), ()))
    });
    let mut outcomes = submit(call, controller, plans.collect(), false).await;
    if change == PartitionChange::ElectPreferred {
        let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64);
        let elections = places.into_iter().zip(&mut outcomes).collect();
        await_handovers(metadata.open(permit), elections, timeout).await;
    }
    let mut outcomes = outcomes.into_iter();
    let results = asked.into_iter().map(|(name, partitions)| {
        let partitions = partitions.into_iter().zip(&mut outcomes).map(|(index, outcome)| {
            let (code, message) = ApiError::fields(&outcome);
            let is_unavailable = code == Code::EligibleLeadersNotAvailable.code();
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(if is_unavailable { unavailable.code() } else { code })
                .with_error_message(message)
        });
        let is_news = |result: &PartitionResult| {
            !is_for_all || result.error_code != Code::ElectionNotNeeded.code()
        };
        ReplicaElectionResult::default()
            .with_topic(name)
            .with_partition_result(partitions.filter(is_news).collect())
    });
    ElectLeadersResponse::default().with_replica_election_results(results.collect())
}

type Election<'a> = ((&'a TopicName, i32), &'a mut Result<(), ApiError>);

/// An election that has been granted is a handover, and counts only once the first replica leads.
async fn await_handovers(
    metadata: &MetadataCache,
    mut elections: Vec<Election<'_>>,
    timeout: Duration,
) {
    elections.retain(|(_, outcome)| outcome.is_ok());
    let (mut changes, deadline) = (metadata.changes(), Instant::now() + timeout);
    let mut is_late = false;
    while !elections.is_empty() {
        let known = metadata.load_full();
        elections.retain_mut(|((name, index), outcome)| {
            **outcome = match find(&known, name, *index) {
                Ok((_, placed)) if placed.leader == Some(placed.replicas[0]) => Ok(()),
                Ok((_, placed)) if placed.successor.is_none() => {
                    Err(Code::PreferredLeaderNotAvailable.into())
                }
                Ok(_) if is_late => {
                    Err(ApiError::new(Code::RequestTimedOut, "the leader is still handing over"))
                }
                Ok(_) => return true,
                Err(failure) => Err(failure),
            };
            false
        });
        is_late = !elections.is_empty() && timeout_at(deadline, changes.changed()).await.is_err();
    }
}

/// Version 0 has no code for the whole request.
fn refuse_elections(
    request: ElectLeadersRequest,
    code: Code,
    version: i16,
) -> ElectLeadersResponse {
    let partition =
        |index| PartitionResult::default().with_partition_id(index).with_error_code(code.code());
    let topics = request.topic_partitions.into_iter().flatten().map(|topic| {
        let partitions = topic.partitions.into_iter().map(partition).collect();
        ReplicaElectionResult::default().with_topic(topic.topic).with_partition_result(partitions)
    });
    let response = ElectLeadersResponse::default().with_replica_election_results(topics.collect());
    response.with_error_code(if version == 0 { 0 } else { code.code() })
}

pub(super) async fn alter_partition_reassignments(
    call: Call<'_>,
    request: AlterPartitionReassignmentsRequest,
    metadata: Guarded<'_, MetadataCache>,
    controller: Guarded<'_, ControllerChannel>,
) -> AlterPartitionReassignmentsResponse {
    let (permit, may_resize) = (call.cluster(Alter), request.allow_replication_factor_change);
    let asked = request.topics.iter().flat_map(|t| t.partitions.iter().map(move |p| (&t.name, p)));
    let plans = asked.map(|(name, asked)| {
        let permit = permit?;
        let known = metadata.open(permit).load();
        let (id, placed) = find(&known, name, asked.partition_index)?;
        let (to, factor) = (asked.replicas.as_deref().map(node_ids), placed.replication_factor());
        if !may_resize && to.as_ref().is_some_and(|to| to.len() != factor) {
            let reason =
                format!("the request forbids changing the replication factor, which is {factor}");
            return Err(ApiError::new(Code::InvalidReplicationFactor, reason));
        }
        Ok((permit, Some(Command::Change(id, PartitionChange::Reassign(to))), ()))
    });
    let mut outcomes = submit(call, controller, plans.collect(), false).await.into_iter();
    let responses = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
            let (code, message) = ApiError::fields(&outcome);
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_resize)
        .with_error_code(code_of(&permit))
        .with_error_message(None)
        .with_responses(responses.collect())
}

pub(super) async fn list_partition_reassignments(
    call: Call<'_>,
    request: ListPartitionReassignmentsRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> ListPartitionReassignmentsResponse {
    let known = match call.cluster(Describe) {
        Ok(permit) => metadata.open(permit).load(),
        Err(code) => {
            return ListPartitionReassignmentsResponse::default().with_error_code(code.code());
        }
    };
    let named = request.topics.map(|all| all.into_iter().map(|t| (t.name, t.partition_indexes)));
    let topics = named_or_all(&known, named).into_iter().filter_map(|(name, partitions)| {
        let moves = partitions.into_iter().filter_map(|index| {
            let (_, placed) = find(&known, &name, index).ok()?;
            let moving = placed.reassignment.as_ref()?;
            let but = |these: &[NodeId]| {
                broker_ids(placed.replicas.iter().filter(|n| !these.contains(n)))
            };
            let ongoing = OngoingPartitionReassignment::default()
                .with_partition_index(index)
                .with_replicas(but(&[]))
                .with_adding_replicas(but(&moving.from))
                .with_removing_replicas(but(&moving.to));
            Some(ongoing)
        });
        let topic = OngoingTopicReassignment::default().with_partitions(moves.collect());
        (!topic.partitions.is_empty()).then(|| topic.with_name(name))
    });
    ListPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_topics(topics.collect())
}
