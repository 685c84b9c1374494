//! Produce: append now, answer after the commit.

mod append;
mod pending;
mod refusals;
mod verification;

use std::sync::Arc;
use std::time::Duration;

use chiplog_record::Header;
use chiplog_security::acl::Operation::Write;
use chiplog_wire::messages::ProduceRequest;
use chiplog_wire::messages::produce_request::TopicProduceData;
use chiplog_wire::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use chiplog_wire::{Code, text};

use self::append::{ProducedBatch, RequestAppender};
pub(crate) use self::pending::PendingProduce;
use self::pending::refuse;
pub(crate) use self::refusals::RecentRefusals;
use self::refusals::RefusedAhead;
use self::verification::{Guards, verify_transaction};
use super::{Call, Guarded, PermittedTopics};
use crate::api_error::ApiError;
use crate::coordination::TransactionCoordinator;
use crate::metadata::{MetadataCache, TopicSnapshot};

/// Appends the request's batches. If the producer wants no answer, it returns nothing, or fails
/// with the code of the first batch that was refused.
///
/// The connection awaits this before it reads on, so an append that has to wait is not overtaken.
pub(super) async fn produce(
    call: Call<'_>,
    request: ProduceRequest,
    metadata: Guarded<'_, MetadataCache>,
    transactions: Guarded<'_, TransactionCoordinator>,
    refusals: &RecentRefusals,
) -> Result<Option<PendingProduce>, Code> {
    let (topics, head) = (call.topics(metadata, Write), call.head);
    let has_peers = topics.nodes().0.len() > 1;
    let mut guards = match &request.transactional_id {
        Some(id) => Box::pin(verify_transaction(call, &topics, id, &request, transactions)).await,
        None => Ok(Guards::new()),
    };
    let mut pending = PendingProduce::new(head);
    let mut appender = RequestAppender::new(call, request.acks);
    for (topic_place, data) in request.topic_data.iter().enumerate() {
        let admitted = guards.as_ref().map_err(|&code| ApiError::from(code));
        let topic = admitted.and_then(|_| find_topic(&topics, data, head.version));
        // A client without the right to a topic must not affect the answers to the topic's producers.
        let is_permitted = topic.as_ref().err().is_none_or(|failure| failure.code.is_retriable());
        let sent_name = (head.version < 13).then_some(data.name.as_str());
        let name = topic.as_ref().map_or(sent_name, |topic| Some(topic.name.as_str()));
        let mut answers = Vec::with_capacity(data.partition_data.len());
        for (place, sent) in data.partition_data.iter().enumerate() {
            let (place, index) = ((topic_place, place), sent.index);
            let bytes = sent.records.as_deref().unwrap_or_default();
            let header = Header::parse(bytes).ok();
            let producer = header.and_then(|header| header.producer).filter(|_| is_permitted);
            let link = producer.map(|by| refusals.link(call.caller.from, (name, index), by));
            let ahead =
                link.map_or(RefusedAhead::Nothing, |link| refusals.ahead_of(link, has_peers));
            let guard = guards.as_mut().ok().and_then(|all| all.remove(&place));
            let mut answer = PartitionProduceResponse::default().with_index(index);
            let outcome = async {
                let (topic, guard) = (topic.clone()?, guard.transpose()?);
                let batch = ProducedBatch { index, bytes, header, guard, ahead };
                appender.append(topic, batch, &mut answer).await
            };
            match outcome.await {
                Ok(wait) => {
                    link.into_iter().for_each(|link| refusals.record_append(link));
                    pending.await_commit(wait, place, link);
                }
                Err(failure) => {
                    link.into_iter().for_each(|link| refusals.record_refusal(link, failure.code));
                    refuse(&mut answer, failure);
                }
            }
            answers.push(answer);
        }
        let name =
            topic.map_or_else(|_| text(data.name.as_str()).into(), |topic| topic.name.clone());
        let answer = TopicProduceResponse::default().with_name(name).with_topic_id(data.topic_id);
        pending.response.responses.push(answer.with_partition_responses(answers));
    }
    if appender.finish() && request.acks == -1 {
        let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64);
        pending.limit_wait(timeout, call.node().clone());
    }
    if request.acks != 0 {
        pending.response.throttle_time_ms = call.caller.quotas.throttle_time_ms();
        return Ok(Some(pending));
    }
    call.count_errors(&pending.response);
    let mut answers =
        pending.response.responses.iter().flat_map(|topic| &topic.partition_responses);
    answers.find_map(|answer| Code::try_from_code(answer.error_code)).map_or(Ok(None), Err)
}

fn find_topic<'a>(
    topics: &'a PermittedTopics,
    data: &TopicProduceData,
    version: i16,
) -> Result<&'a Arc<TopicSnapshot>, ApiError> {
    if version >= 13 { topics.with_id(data.topic_id) } else { topics.named(&data.name) }
}
