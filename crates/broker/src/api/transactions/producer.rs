//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use chiplog_coordinator::{Incarnation, TxnPartition, Version};
use chiplog_log::internal::ProducerEpoch;
use chiplog_security::acl::Operation::{ClusterAction, IdempotentWrite, Read, Write};
use chiplog_wire::Code;
use chiplog_wire::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use chiplog_wire::messages::add_partitions_to_txn_response::*;
use chiplog_wire::messages::*;

use super::{compatible_code, incarnation};
use crate::api::{Call, Guarded, Permit, code_of};
use crate::coordination::{GroupCoordinator, ProducerIdManager, TransactionCoordinator};
use crate::metadata::{MetadataCache, OFFSETS};

/// The id and the epoch that a response has for `outcome`.
fn fields(outcome: Result<Incarnation, Code>) -> (ProducerId, i16) {
    outcome.map_or((ProducerId(-1), -1), |producer| (ProducerId(producer.id.0), producer.epoch.0))
}

pub async fn init_producer_id(
    call: Call<'_>,
    request: InitProducerIdRequest,
    producer_ids: Guarded<'_, ProducerIdManager>,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> InitProducerIdResponse {
    let was = (request.producer_id.0 != -1)
        .then(|| incarnation(request.producer_id, request.producer_epoch));
    let outcome = async {
        let permit = match &request.transactional_id {
            Some(id) => call.transaction(Write, id)?,
            None => call.some_topic(Write).map_or_else(|| call.cluster(IdempotentWrite), Ok)?,
        };
        match &request.transactional_id {
            _ if was.is_some() != (request.producer_epoch != -1) => Err(Code::InvalidRequest),
            None => producer_ids
                .open(permit)
                .allocate()
                .await
                .map(|id| Incarnation { id, epoch: ProducerEpoch(0) }),
            Some(id) => {
                let timeout = request.transaction_timeout_ms;
                transactions
                    .open(permit)
                    .call(id, |shard, effects| shard.init(id, timeout, was, effects))
                    .await
            }
        }
    }
    .await;
    let (outcome, (id, epoch)) =
        (outcome.map_err(|code| compatible_code(code, call.head.version >= 4)), fields(outcome));
    InitProducerIdResponse::default()
        .with_error_code(code_of(&outcome))
        .with_producer_id(id)
        .with_producer_epoch(epoch)
}

/// Up to version 3 it comes from a producer, and after that from a broker that speaks for several.
pub async fn add_partitions_to_txn(
    call: Call<'_>,
    request: AddPartitionsToTxnRequest,
    metadata: Guarded<'_, MetadataCache>,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if call.head.version <= 3 {
        let only = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        let permit = call.transaction(Write, &only.transactional_id);
        let results = add_partitions(call, permit, &only, metadata, transactions).await;
        return response.with_results_by_topic_v3_and_below(results);
    }
    let permit = call.cluster(ClusterAction);
    response.error_code = code_of(&permit);
    for transaction in request.transactions.into_iter().filter(|_| permit.is_ok()) {
        let results = AddPartitionsToTxnResult::default().with_topic_results(
            add_partitions(call, permit, &transaction, metadata, transactions).await,
        );
        response
            .results_by_transaction
            .push(results.with_transactional_id(transaction.transactional_id));
    }
    response
}

async fn add_partitions(
    call: Call<'_>,
    permit: Result<Permit, Code>,
    asked: &AddPartitionsToTxnTransaction,
    metadata: Guarded<'_, MetadataCache>,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let (id, producer) =
        (&asked.transactional_id, incarnation(asked.producer_id, asked.producer_epoch));
    let places = asked
        .topics
        .iter()
        .flat_map(|t| t.partitions.iter().map(|&index| (t.name.to_string(), index)));
    let places: Vec<TxnPartition> = places.collect();
    let (version, topics) =
        (call.head.version, permit.map(|_| call.topics_or_all(metadata, Write, ClusterAction)));
    let fault = |(topic, index): &TxnPartition| match &topics {
        Ok(topics) => topics.partition(topic, *index).err().map(|failure| failure.code),
        Err(code) => Some(*code),
    };
    let faults = Vec::from_iter(places.iter().map(fault));
    let outcomes = match permit.ok().filter(|_| faults.iter().all(Option::is_none)) {
        None => {
            faults.iter().map(|fault| Err(fault.unwrap_or(Code::OperationNotAttempted))).collect()
        }
        Some(permit) if version > 3 => {
            let protocol = if asked.verify_only { Version::One } else { Version::Two };
            transactions.open(permit).verify(id, producer, &places, protocol).await
        }
        Some(permit) => {
            let added = transactions
                .open(permit)
                .call(id, |shard, effects| shard.add(id, producer, &places, Version::One, effects));
            vec![added.await.map_err(|code| compatible_code(code, version >= 2)); places.len()]
        }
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
    call: Call<'_>,
    request: AddOffsetsToTxnRequest,
    groups: Guarded<'_, GroupCoordinator>,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> AddOffsetsToTxnResponse {
    let (id, producer) =
        (&request.transactional_id, incarnation(request.producer_id, request.producer_epoch));
    let added = async {
        let permit =
            call.transaction(Write, id).and_then(|_| call.group(Read, &request.group_id))?;
        let place =
            [(OFFSETS.into(), groups.open(permit).shards.of(&request.group_id).await?.index)];
        transactions
            .open(permit)
            .call(id, |shard, effects| shard.add(id, producer, &place, Version::One, effects))
            .await
    };
    let outcome = added.await.map_err(|code| compatible_code(code, call.head.version >= 2));
    AddOffsetsToTxnResponse::default().with_error_code(code_of(&outcome))
}

pub async fn end_txn(
    call: Call<'_>,
    request: EndTxnRequest,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> EndTxnResponse {
    let (id, producer) =
        (&request.transactional_id, incarnation(request.producer_id, request.producer_epoch));
    let protocol = if call.head.version >= 5 { Version::Two } else { Version::One };
    let ended = async {
        let transactions = transactions.open(call.transaction(Write, id)?);
        let next = transactions
            .call(id, |shard, effects| {
                shard.end(id, producer, request.committed, protocol, effects)
            })
            .await?;
        transactions.await_completion(id).await;
        Ok(next)
    };
    let outcome = ended.await.map_err(|code| compatible_code(code, call.head.version >= 2));
    let (id, epoch) = fields(outcome);
    EndTxnResponse::default()
        .with_error_code(code_of(&outcome))
        .with_producer_id(id)
        .with_producer_epoch(epoch)
}
