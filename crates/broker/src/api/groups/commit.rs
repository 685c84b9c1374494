//! OffsetCommit and TxnOffsetCommit.

use std::sync::Arc;
use std::time::Duration;

use chiplog_coordinator::{Commit, Committer, Groups, Incarnation, Position, Version};
use chiplog_security::rules::Operation::{Read, Write};
use chiplog_wire::Code;
use chiplog_wire::messages::offset_commit_response::*;
use chiplog_wire::messages::txn_offset_commit_response::*;
use chiplog_wire::messages::*;

use super::{answers, refusals};
use crate::api::Call;
use crate::api::transactions::{incarnation, unfenced};
use crate::failure::Failure;
use crate::node::Node;
use crate::topics::OFFSETS;

// The two requests have the same fields under different types.
macro_rules! commits {
    ($request:expr, $refusals:expr) => {{
        let allowed = $request.topics.iter().zip($refusals).filter(|(_, code)| code.is_none());
        let commits = allowed.flat_map(|(topic, _)| {
            topic.partitions.iter().map(|given| {
                let metadata = given.committed_metadata.as_deref().unwrap_or_default().into();
                let (offset, leader_epoch) = (given.committed_offset, given.committed_leader_epoch);
                let position = Position { offset, leader_epoch, metadata };
                Commit { topic: &topic.name, partition: given.partition_index, position }
            })
        });
        commits.collect::<Vec<_>>()
    }};
}

pub async fn offset_commit(call: Call<'_>, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let (permit, version) = (call.group(Read, &request.group_id), call.head.version);
    let refusals = refusals(call, permit.err(), request.topics.iter().map(|topic| &topic.name));
    let by = Committer {
        group: &request.group_id,
        member: &request.member_id,
        instance: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
        knows_epochs: version >= 9,
        retention: request.retention_time_ms.try_into().ok().map(Duration::from_millis),
        writer: None,
    };
    let commits = commits!(request, &refusals);
    let outcome = async {
        let slot = permit?.slot::<Groups>(by.group).await?;
        slot.call(permit?, |groups, effects| groups.commit(by, commits, effects)).await?
    };
    let outcome = outcome.await.map_err(|code| match code {
        Code::GroupIdNotFound if version < 9 => Code::IllegalGeneration,
        other => other,
    });
    let topics = answers!(
        request,
        refusals,
        outcome,
        OffsetCommitResponseTopic,
        OffsetCommitResponsePartition
    );
    OffsetCommitResponse::default().with_topics(topics)
}

pub async fn txn_offset_commit(
    call: Call<'_>,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let (permit, version) = (call.transaction(Write, &request.transactional_id), call.head.version);
    let permit = permit.and_then(|_| call.group(Read, &request.group_id));
    let refusals = refusals(call, permit.err(), request.topics.iter().map(|topic| &topic.name));
    let writer = incarnation(request.producer_id, request.producer_epoch);
    let protocol = if version >= 5 { Version::Two } else { Version::One };
    let committed = async {
        commit_in_transaction(permit?, &request, commits!(request, &refusals), writer, protocol)
            .await
    };
    let outcome = committed.await.map_err(|code| match code {
        Code::GroupIdNotFound | Code::StaleMemberEpoch => Code::IllegalGeneration,
        Code::TransactionAbortable if version < 4 => Code::InvalidTxnState,
        Code::ConcurrentTransactions => Code::CoordinatorLoadInProgress,
        other => unfenced(other, false),
    });
    let topics = answers!(
        request,
        refusals,
        outcome,
        TxnOffsetCommitResponseTopic,
        TxnOffsetCommitResponsePartition
    );
    TxnOffsetCommitResponse::default().with_topics(topics)
}

async fn commit_in_transaction(
    node: &Arc<Node>,
    request: &TxnOffsetCommitRequest,
    commits: Vec<Commit<'_>>,
    writer: Incarnation,
    version: Version,
) -> Result<Vec<Result<(), Code>>, Code> {
    let by = Committer {
        group: &request.group_id,
        member: &request.member_id,
        instance: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
        knows_epochs: true,
        retention: None,
        writer: Some(writer),
    };
    let slot = node.slot::<Groups>(by.group).await?;
    let (partition, place) = (slot.partition(node)?, [(OFFSETS.into(), slot.index)]);
    let check = async || {
        node.vouch(&request.transactional_id, writer, &place, version)
            .await
            .into_iter()
            .collect::<Result<(), _>>()
    };
    if let Ok(None) = partition.log() {
        // So that a request which is refused makes no files.
        check().await?;
    }
    let log = partition.create().or(Err(Code::CoordinatorNotAvailable))?.clone();
    let guard = log.guard(writer.id, writer.epoch);
    if !guard.is_open {
        check().await?;
    }
    // This log's markers are written in the shard's turn too, so none can come between.
    let committed = slot.call(node, |groups, effects| {
        log.check_guard(guard).map_err(|error| Failure::from(error).code)?;
        groups.commit(by, commits, effects)
    });
    committed.await?
}
