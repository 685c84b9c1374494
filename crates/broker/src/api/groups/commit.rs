//! OffsetCommit and TxnOffsetCommit.

use std::time::Duration;

use chiplog_coordinator::{Commit, Incarnation, OffsetAndMetadata, OffsetCommitter, Version};
use chiplog_security::acl::Operation::{Read, Write};
use chiplog_wire::Code;
use chiplog_wire::messages::offset_commit_response::*;
use chiplog_wire::messages::txn_offset_commit_response::*;
use chiplog_wire::messages::*;

use super::{answers, refusals};
use crate::api::transactions::{compatible_code, incarnation};
use crate::api::{Call, Guarded};
use crate::api_error::ApiError;
use crate::coordination::{GroupCoordinator, TransactionCoordinator};
use crate::metadata::OFFSETS;
use crate::node::Duty;

// The two requests have the same fields under different types.
macro_rules! commits {
    ($request:expr, $refusals:expr) => {{
        let allowed = $request.topics.iter().zip($refusals).filter(|(_, code)| code.is_none());
        let commits = allowed.flat_map(|(topic, _)| {
            topic.partitions.iter().map(|given| {
                let metadata = given.committed_metadata.as_deref().unwrap_or_default().into();
                let (offset, leader_epoch) = (given.committed_offset, given.committed_leader_epoch);
                let position = OffsetAndMetadata { offset, leader_epoch, metadata };
                Commit { topic: &topic.name, partition: given.partition_index, position }
            })
        });
        commits.collect::<Vec<_>>()
    }};
}

pub async fn offset_commit(
    call: Call<'_>,
    request: OffsetCommitRequest,
    groups: Guarded<'_, GroupCoordinator>,
) -> OffsetCommitResponse {
    let (permit, version) = (call.group(Read, &request.group_id), call.head.version);
    let refusals = refusals(call, permit.err(), request.topics.iter().map(|topic| &topic.name));
    let by = OffsetCommitter {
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
        let slot = groups.open(permit?).shards.of(by.group).await?;
        slot.call(|shard, effects| shard.commit(by, commits, effects)).await?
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
    groups: Guarded<'_, GroupCoordinator>,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> TxnOffsetCommitResponse {
    let (permit, version) = (call.transaction(Write, &request.transactional_id), call.head.version);
    let permit = permit.and_then(|_| call.group(Read, &request.group_id));
    let refusals = refusals(call, permit.err(), request.topics.iter().map(|topic| &topic.name));
    let writer = incarnation(request.producer_id, request.producer_epoch);
    let protocol = if version >= 5 { Version::Two } else { Version::One };
    let committed = async {
        let (groups, transactions) = (groups.open(permit?), transactions.open(permit?));
        let commits = commits!(request, &refusals);
        commit_in_transaction(groups, transactions, &request, commits, writer, protocol).await
    };
    let outcome = committed.await.map_err(|code| match code {
        Code::GroupIdNotFound | Code::StaleMemberEpoch => Code::IllegalGeneration,
        Code::TransactionAbortable if version < 4 => Code::InvalidTxnState,
        Code::ConcurrentTransactions => Code::CoordinatorLoadInProgress,
        other => compatible_code(other, false),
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
    groups: &GroupCoordinator,
    transactions: &TransactionCoordinator,
    request: &TxnOffsetCommitRequest,
    commits: Vec<Commit<'_>>,
    writer: Incarnation,
    version: Version,
) -> Result<Vec<Result<(), Code>>, Code> {
    let by = OffsetCommitter {
        group: &request.group_id,
        member: &request.member_id,
        instance: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
        knows_epochs: true,
        retention: None,
        writer: Some(writer),
    };
    let slot = groups.shards.of(by.group).await?;
    let (partition, place) = (slot.partition()?, [(OFFSETS.into(), slot.index)]);
    let verify = async || {
        transactions
            .verify(&request.transactional_id, writer, &place, version)
            .await
            .into_iter()
            .collect::<Result<(), _>>()
    };
    if let Ok(None) = partition.leader_log() {
        // So that a request which is refused makes no files.
        verify().await?;
    }
    let log = partition.as_leader(Duty::Serve).and_then(|leader| leader.create_log());
    let log = log.or(Err(Code::CoordinatorNotAvailable))?.clone();
    let guard = log.guard(writer.id, writer.epoch);
    if !guard.is_open {
        verify().await?;
    }
    // This log's markers are written in the shard's turn too, so none can come between.
    let committed = slot.call(|shard, effects| {
        log.check_guard(guard).map_err(|error| ApiError::from(error).code)?;
        shard.commit(by, commits, effects)
    });
    committed.await?
}
