//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use std::sync::Arc;

use chiplog_coordinator::{Catalog, Groups, Incarnation, Place, Version};
use chiplog_log::ProducerEpoch;
use chiplog_wire::Code;
use chiplog_wire::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use chiplog_wire::messages::add_partitions_to_txn_response::*;
use chiplog_wire::messages::*;

use super::{incarnation, unfenced};
use crate::api::{Call, code_of};
use crate::node::Node;
use crate::topics::OFFSETS;

/// The id and the epoch that a response has for `outcome`.
fn fields(outcome: Result<Incarnation, Code>) -> (ProducerId, i16) {
    outcome.map_or((ProducerId(-1), -1), |producer| (ProducerId(producer.id.0), producer.epoch.0))
}

pub async fn init_producer_id(
    Call { node, version, .. }: Call<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let was = (request.producer_id.0 != -1)
        .then(|| incarnation(request.producer_id, request.producer_epoch));
    let outcome = match &request.transactional_id {
        _ if was.is_some() != (request.producer_epoch != -1) => Err(Code::InvalidRequest),
        None => node.new_producer_id().await.map(|id| Incarnation { id, epoch: ProducerEpoch(0) }),
        Some(id) => {
            let timeout = request.transaction_timeout_ms;
            node.with_transaction(id, |shard, effects| shard.init(id, timeout, was, effects)).await
        }
    };
    let (outcome, (id, epoch)) =
        (outcome.map_err(|code| unfenced(code, version >= 4)), fields(outcome));
    InitProducerIdResponse::default()
        .with_error_code(code_of(&outcome))
        .with_producer_id(id)
        .with_producer_epoch(epoch)
}

/// Up to version 3 it comes from a producer, and after that from a broker that speaks for several.
pub async fn add_partitions_to_txn(
    Call { node, version, .. }: Call<'_>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if version <= 3 {
        let only = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return response
            .with_results_by_topic_v3_and_below(add_partitions(node, &only, version).await);
    }
    for transaction in request.transactions {
        let results = AddPartitionsToTxnResult::default()
            .with_topic_results(add_partitions(node, &transaction, version).await);
        response
            .results_by_transaction
            .push(results.with_transactional_id(transaction.transactional_id));
    }
    response
}

async fn add_partitions(
    node: &Arc<Node>,
    asked: &AddPartitionsToTxnTransaction,
    version: i16,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let (id, producer) =
        (&asked.transactional_id, incarnation(asked.producer_id, asked.producer_epoch));
    let places = asked
        .topics
        .iter()
        .flat_map(|t| t.partitions.iter().map(|&index| (t.name.to_string(), index)));
    let places: Vec<Place> = places.collect();
    let exists = |(topic, index): &Place| node.topics.load().topic_with(topic, *index).is_some();
    let outcomes = if !places.iter().all(exists) {
        let code = |place| {
            if exists(place) { Code::OperationNotAttempted } else { Code::UnknownTopicOrPartition }
        };
        places.iter().map(code).map(Err).collect()
    } else if version > 3 {
        node.vouch(
            id,
            producer,
            &places,
            if asked.verify_only { Version::One } else { Version::Two },
        )
        .await
    } else {
        let added = node.with_transaction(id, |shard, effects| {
            shard.add(id, producer, &places, Version::One, effects)
        });
        vec![added.await.map_err(|code| unfenced(code, version >= 2)); places.len()]
    };
    let mut codes = outcomes.iter().map(code_of);
    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(&index, code)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    topics.collect()
}

pub async fn add_offsets_to_txn(
    Call { node, version, .. }: Call<'_>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let (id, producer) =
        (&request.transactional_id, incarnation(request.producer_id, request.producer_epoch));
    let added = async {
        let place = [(OFFSETS.into(), node.slot::<Groups>(&request.group_id).await?.index)];
        node.with_transaction(id, |shard, effects| {
            shard.add(id, producer, &place, Version::One, effects)
        })
        .await
    };
    let outcome = added.await.map_err(|code| unfenced(code, version >= 2));
    AddOffsetsToTxnResponse::default().with_error_code(code_of(&outcome))
}

pub async fn end_txn(
    Call { node, version, .. }: Call<'_>,
    request: EndTxnRequest,
) -> EndTxnResponse {
    let (id, producer) =
        (&request.transactional_id, incarnation(request.producer_id, request.producer_epoch));
    let protocol = if version >= 5 { Version::Two } else { Version::One };
    let ended = node.with_transaction(id, |shard, effects| {
        shard.end(id, producer, request.committed, protocol, effects)
    });
    let outcome = ended.await.map_err(|code| unfenced(code, version >= 2));
    if outcome.is_ok() {
        node.await_outcome(id).await;
    }
    let (id, epoch) = fields(outcome);
    EndTxnResponse::default()
        .with_error_code(code_of(&outcome))
        .with_producer_id(id)
        .with_producer_epoch(epoch)
}
