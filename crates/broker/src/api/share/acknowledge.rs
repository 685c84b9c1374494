//! ShareAcknowledge.

use chiplog_security::acl::Operation::Read;
use chiplog_wire::Code;
use chiplog_wire::messages::share_acknowledge_response::*;
use chiplog_wire::messages::{ShareAcknowledgeRequest, ShareAcknowledgeResponse};

use super::session::{SessionCall, leader_after, sent_batches};
use crate::api::hints::LeaderHints;
use crate::api::{Call, Guarded};
use crate::api_error::ApiError;
use crate::metadata::MetadataCache;
use crate::share::{OPENING, Place, ShareService};

pub async fn share_acknowledge(
    call: Call<'_>,
    mut request: ShareAcknowledgeRequest,
    metadata: Guarded<'_, MetadataCache>,
    shares: Guarded<'_, ShareService>,
) -> ShareAcknowledgeResponse {
    let group = request.group_id.clone().map(|id| id.0);
    let begun = match request.share_session_epoch {
        OPENING => call
            .group(Read, group.as_deref().unwrap_or_default())
            .and(Err(Code::InvalidShareSessionEpoch))
            .map_err(ApiError::from),
        epoch => SessionCall::begin(call, shares, [&group, &request.member_id], epoch),
    };
    let (code, message) = ApiError::fields(&begun);
    let mut response =
        ShareAcknowledgeResponse::default().with_error_code(code).with_error_message(message);
    let Ok(session) = begun else { return response };
    let sent = sent_batches!(request);
    let outcomes =
        session.acknowledge(&call.topics(metadata, Read), sent, request.is_renew_ack).await;

    let topics = call.topics(metadata, Read);
    let mut hints = LeaderHints::new(call.caller, topics.nodes());
    let mut answer = |(place, outcome): &(Place, Result<(), ApiError>)| {
        let (code, message) = ApiError::fields(outcome);
        let leader = outcome
            .as_ref()
            .err()
            .and_then(|it| leader_after(&mut hints, &topics, *place, it.code));
        let (id, epoch) = leader.map_or((-1, -1), |leader| (leader.node, leader.epoch.0));
        PartitionData::default()
            .with_partition_index(place.1)
            .with_error_code(code)
            .with_error_message(message)
            .with_current_leader(
                LeaderIdAndEpoch::default().with_leader_id(id).with_leader_epoch(epoch),
            )
    };
    for same in outcomes.chunk_by(|a, b| a.0.0 == b.0.0) {
        let topic = ShareAcknowledgeTopicResponse::default().with_topic_id(same[0].0.0);
        response.responses.push(topic.with_partitions(same.iter().map(&mut answer).collect()));
    }
    let endpoints = hints.endpoints.into_iter().map(|(id, ((host, port), rack))| {
        NodeEndpoint::default()
            .with_node_id(id.into())
            .with_host(host)
            .with_port(port)
            .with_rack(rack)
    });
    let lock_ms = if call.head.version >= 2 { session.lock_ms() } else { 0 };
    response.with_node_endpoints(endpoints.collect()).with_acquisition_lock_timeout_ms(lock_ms)
}
