//! ListTransactions, DescribeTransactions, DescribeProducers and WriteTxnMarkers.

use std::collections::HashSet;
use std::time::Duration;

use chiplog_coordinator::{Effects, Pattern, STATES, Transactions, Version};
use chiplog_log::Offset;
use chiplog_log::internal::{Marker, PartitionLog};
use chiplog_record::OffsetExt;
use chiplog_security::acl::Operation::{Alter, ClusterAction, Describe, Read};
use chiplog_security::acl::ResourceType;
use chiplog_wire::Code;
use chiplog_wire::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use chiplog_wire::messages::describe_transactions_response::TransactionState;
use chiplog_wire::messages::write_txn_markers_response::*;
use chiplog_wire::messages::*;
use indexmap::IndexSet;

use super::incarnation;
use crate::api::{Call, Guarded, by_topic};
use crate::api_error::ApiError;
use crate::coordination::{MarkerWriter, TransactionCoordinator};
use crate::inter_broker::MarkerWrite;
use crate::metadata::MetadataCache;

pub async fn list_transactions(
    call: Call<'_>,
    request: ListTransactionsRequest,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> ListTransactionsResponse {
    let mut response = ListTransactionsResponse::default();
    let pattern = request.transactional_id_pattern.filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.map(|pattern| Pattern::new(&pattern)).transpose() else {
        return response.with_error_code(Code::InvalidRegularExpression.code());
    };
    let older_than = request.duration_filter.try_into().ok().map(Duration::from_millis);
    let list =
        |shard: &mut Transactions, effects: &mut Effects<'_>| shard.list(older_than, effects);
    (response.transaction_states, response.error_code) =
        call.list_transactions(transactions, list, |listed| &listed.transactional_id).await;
    let states = IndexSet::<_>::from_iter(request.state_filters);
    let producers = HashSet::<_>::from_iter(request.producer_id_filters);
    response.transaction_states.retain(|listed| {
        (states.is_empty() || states.contains(&listed.transaction_state))
            && (producers.is_empty() || producers.contains(&listed.producer_id))
            && pattern.as_ref().is_none_or(|pattern| pattern.matches(&listed.transactional_id))
    });
    response.with_unknown_state_filters(
        states.into_iter().filter(|state| !STATES.contains(&state.as_str())).collect(),
    )
}

pub async fn describe_transactions(
    call: Call<'_>,
    request: DescribeTransactionsRequest,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> DescribeTransactionsResponse {
    let mut response = DescribeTransactionsResponse::default();
    for id in IndexSet::<_>::from_iter(request.transactional_ids) {
        let unknown =
            if id.is_empty() { Code::InvalidRequest } else { Code::TransactionalIdNotFound };
        let found = async {
            let transactions = transactions.open(call.transaction(Describe, &id)?);
            transactions.call(&id, |shard, _| shard.describe(&id).ok_or(unknown)).await
        };
        let mut state = found
            .await
            .unwrap_or_else(|code| TransactionState::default().with_error_code(code.code()));
        state.topics.retain(|topic| call.may(Describe, ResourceType::Topic, &topic.topic));
        response.transaction_states.push(state.with_transactional_id(id));
    }
    response
}

pub async fn describe_producers(
    call: Call<'_>,
    request: DescribeProducersRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> DescribeProducersResponse {
    let known = call.topics(metadata, Read);
    let asked =
        by_topic(request.topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)));
    let topics = asked.into_iter().map(|(name, partitions)| {
        let partitions = partitions.into_iter().map(|index| {
            let log = known.partition(&name, index).and_then(|partition| partition.local_log());
            let (code, message) = ApiError::fields(&log);
            PartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(code)
                .with_error_message(message)
                .with_active_producers(log.ok().flatten().map(producers).unwrap_or_default())
        });
        TopicResponse::default().with_partitions(partitions.collect()).with_name(name)
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn producers(log: &PartitionLog) -> Vec<ProducerState> {
    let states = log.producers().into_iter().map(|producer| {
        ProducerState::default()
            .with_producer_id(ProducerId(producer.producer_id.0))
            .with_producer_epoch(producer.epoch.0.into())
            .with_last_sequence(producer.last_sequence.0)
            .with_last_timestamp(producer.timestamp.0)
            .with_coordinator_epoch(producer.coordinator_epoch)
            .with_current_txn_start_offset(producer.transaction_start.map_or(-1, Offset::raw))
    });
    states.collect()
}

/// This is how an administrator aborts a transaction that no coordinator knows of.
pub async fn write_txn_markers(
    call: Call<'_>,
    request: WriteTxnMarkersRequest,
    metadata: Guarded<'_, MetadataCache>,
    markers: Guarded<'_, MarkerWriter>,
) -> WriteTxnMarkersResponse {
    let mut response = WriteTxnMarkersResponse::default();
    let permit = call.cluster_or(Alter, || call.cluster(ClusterAction));
    for asked in request.markers {
        let producer = incarnation(asked.producer_id, asked.producer_epoch);
        let marker = Marker {
            committed: asked.transaction_result,
            coordinator_epoch: asked.coordinator_epoch,
        };
        let version = if asked.transaction_version >= 2 { Version::Two } else { Version::One };
        let mut result = WritableTxnMarkerResult::default().with_producer_id(asked.producer_id);
        for (name, partitions) in
            by_topic(asked.topics.into_iter().map(|t| (t.name, t.partition_indexes)))
        {
            let mut topic = WritableTxnMarkerTopicResult::default();
            for index in partitions {
                let written = async {
                    let markers = markers.open(permit?);
                    if producer.id.0 < 0 || producer.epoch.0 < 0 {
                        return Err(Code::InvalidRequest.into());
                    }
                    if let Ok(topic) = metadata.open(permit?).load().named(&name) {
                        topic.check_unmirrored(topic.partition(index)?)?;
                    }
                    let place = (name.to_string(), index);
                    markers
                        .write(&[MarkerWrite { place, producer, marker, version, stamp: None }])
                        .await
                        .into_iter()
                        .collect::<Result<(), _>>()
                };
                let answer =
                    WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                topic.partitions.push(answer.with_error_code(ApiError::fields(&written.await).0));
            }
            result.topics.push(topic.with_name(name));
        }
        response.markers.push(result);
    }
    response
}
