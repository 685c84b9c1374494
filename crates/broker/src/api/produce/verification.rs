//! Transaction verification: checking a Produce request's batches against their transaction.

use std::collections::HashMap;

use chiplog_coordinator::{Incarnation, Version};
use chiplog_log::internal::{Guard, Sequencing};
use chiplog_record::Header;
use chiplog_security::acl::Operation::Write;
use chiplog_wire::Code;
use chiplog_wire::messages::ProduceRequest;

use super::find_topic;
use super::refusals::SEND_AGAIN;
use crate::api::transactions::compatible_code;
use crate::api::{Call, Guarded, PermittedTopics};
use crate::api_error::ApiError;
use crate::coordination::TransactionCoordinator;
use crate::node::Duty;

/// For each transactional batch, by its place in the request: what it may be appended under, or why not.
pub(super) type Guards = HashMap<(usize, usize), Result<Guard, ApiError>>;

/// Asks the coordinator, once, about all the partitions in which the request would begin a transaction.
pub(super) async fn verify_transaction(
    call: Call<'_>,
    topics: &PermittedTopics,
    id: &str,
    request: &ProduceRequest,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> Result<Guards, Code> {
    let mut batches = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    if !batches.any(|data| {
        Header::parse(data.records.as_deref().unwrap_or_default()).is_ok_and(|h| h.transactional)
    }) {
        return Ok(Guards::new());
    }
    let (transactions, version) =
        (transactions.open(call.transaction(Write, id)?), call.head.version);
    let (protocol, sequencing) = match version {
        12.. => (Version::Two, Sequencing::FromZero),
        _ => (Version::One, Sequencing::Continuing),
    };
    let (mut guards, mut sender) = (Guards::new(), None);
    // The batches that would begin a transaction: their places in the request, and their partitions.
    let (mut places, mut partitions) = (Vec::new(), Vec::new());
    for (topic_place, data) in request.topic_data.iter().enumerate() {
        let Some(topic) =
            find_topic(topics, data, version).ok().filter(|topic| !topic.is_internal())
        else {
            continue;
        };
        for (place, data) in data.partition_data.iter().enumerate() {
            let header = Header::parse(data.records.as_deref().unwrap_or_default());
            let Ok(Header { transactional: true, control: false, producer: Some(sent), .. }) =
                header
            else {
                continue;
            };
            let producer = Incarnation { id: sent.id, epoch: sent.epoch };
            let guard = topic.partition(data.index).and_then(|partition| {
                if *sender.get_or_insert(producer) != producer {
                    return Err(ApiError::new(
                        Code::InvalidProducerIdMapping,
                        "the request has batches of two producers",
                    ));
                }
                let log = partition.as_leader(Duty::Serve)?.create_log()?;
                let mut guard = log.guard(producer.id, producer.epoch);
                guard.sequencing = sequencing;
                if !guard.is_open {
                    places.push((topic_place, place));
                    partitions.push((topic.name.to_string(), data.index));
                }
                Ok(guard)
            });
            guards.insert((topic_place, place), guard);
        }
    }
    let Some(producer) = sender.filter(|_| !places.is_empty()) else { return Ok(guards) };
    let outcomes = transactions.verify(id, producer, &partitions, protocol).await;
    for (place, outcome) in places.into_iter().zip(outcomes) {
        let failure = match outcome {
            Ok(()) => continue,
            Err(code @ Code::TransactionAbortable) => {
                let code = if version >= 11 { code } else { Code::InvalidTxnState };
                ApiError::new(code, "the partition is not part of the producer's transaction")
            }
            Err(code) if code == Code::ConcurrentTransactions || code.is_retriable() => {
                ApiError::new(SEND_AGAIN, format!("the transaction cannot be verified yet: {code}"))
            }
            Err(code) => compatible_code(code, false).into(),
        };
        guards.insert(place, Err(failure));
    }
    Ok(guards)
}
