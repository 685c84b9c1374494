//! OffsetCommit and TxnOffsetCommit.

use std::time::Duration;

use chiplog_coordinator::{Commit, Incarnation, OffsetAndMetadata, OffsetCommitter, Version};
use chiplog_security::acl::Operation::{Read, Write};
use chiplog_wire::Code;
use chiplog_wire::messages::offset_commit_response::*;
use chiplog_wire::messages::txn_offset_commit_response::*;
use chiplog_wire::messages::*;
use uuid::Uuid;

use super::changes::{self, GroupOffsets};
use super::topics::{check_ids, name_by_id};
use super::{answers, refusals};
use crate::api::transactions::{compatible_code, incarnation};
use crate::api::{Call, Guarded};
use crate::api_error::ApiError;
use crate::coordination::{GroupCoordinator, TransactionCoordinator};
use crate::metadata::{MetadataCache, OFFSETS};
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

/// The refusal of each topic, and the ids of the others. In a request that `has_ids`, this also
/// fills in the names.
macro_rules! admit {
    ($call:expr, $request:expr, $has_ids:expr, $metadata:expr, $whole:expr) => {{
        let topics = $request.topics.iter_mut().map(|topic| (&mut topic.name, topic.topic_id));
        let refusals = match $has_ids {
            true => name_by_id($call, $metadata, $whole, topics),
            false => refusals($call, $whole, topics.map(|(name, _)| &*name)),
        };
        let allowed = $request.topics.iter().zip(&refusals).filter(|(_, code)| code.is_none());
        let ids = Vec::from_iter(allowed.map(|(topic, _)| topic.topic_id));
        (refusals, ids)
    }};
}

pub async fn offset_commit(
    call: Call<'_>,
    mut request: OffsetCommitRequest,
    metadata: Guarded<'_, MetadataCache>,
    groups: Guarded<'_, GroupCoordinator>,
) -> OffsetCommitResponse {
    let (permit, version) = (call.group(Read, &request.group_id), call.head.version);
    let (refusals, ids) = admit!(call, request, version >= 10, metadata, permit.err());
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
        // Only a commit from outside the group can be an administrator's.
        let watched = commits.iter().filter(|_| by.generation < 0);
        let watched = Vec::from_iter(watched.map(|commit| (commit.topic, commit.partition)));
        let committed = slot.call(|shard, effects| {
            let catalog = effects.catalog;
            let offsets =
                |shard: &_| GroupOffsets::of(shard, by.group, watched.iter().copied(), catalog);
            let before = check_ids(catalog, &ids).map(|()| offsets(shard))?;
            shard.commit(by, commits, effects).map(|results| (results, [before, offsets(shard)]))
        });
        let (results, offsets) = committed.await??;
        changes::record_commit(call, by.group, &offsets);
        Ok(results)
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
        OffsetCommitResponsePartition,
        topic_id
    );
    OffsetCommitResponse::default().with_topics(topics)
}

pub async fn txn_offset_commit(
    call: Call<'_>,
    mut request: TxnOffsetCommitRequest,
    metadata: Guarded<'_, MetadataCache>,
    groups: Guarded<'_, GroupCoordinator>,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> TxnOffsetCommitResponse {
    let (permit, version) = (call.transaction(Write, &request.transactional_id), call.head.version);
    let permit = permit.and_then(|_| call.group(Read, &request.group_id));
    let (refusals, ids) = admit!(call, request, version >= 6, metadata, permit.err());
    let writer = incarnation(request.producer_id, request.producer_epoch);
    let protocol = if version >= 5 { Version::Two } else { Version::One };
    let committed = async {
        let (groups, transactions) = (groups.open(permit?), transactions.open(permit?));
        let commits = commits!(request, &refusals);
        commit_in_transaction(groups, transactions, &request, (commits, &ids), writer, protocol)
            .await
    };
    let outcome = committed.await.map_err(|code| match code {
        Code::GroupIdNotFound | Code::StaleMemberEpoch if version < 6 => Code::IllegalGeneration,
        Code::TransactionAbortable if version < 4 => Code::InvalidTxnState,
        Code::ConcurrentTransactions => Code::CoordinatorLoadInProgress,
        other => compatible_code(other, false),
    });
    let topics = answers!(
        request,
        refusals,
        outcome,
        TxnOffsetCommitResponseTopic,
        TxnOffsetCommitResponsePartition,
        topic_id
    );
    TxnOffsetCommitResponse::default().with_topics(topics)
}

async fn commit_in_transaction(
    groups: &GroupCoordinator,
    transactions: &TransactionCoordinator,
    request: &TxnOffsetCommitRequest,
    (commits, ids): (Vec<Commit<'_>>, &[Uuid]),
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
        check_ids(effects.catalog, ids)?;
        shard.commit(by, commits, effects)
    });
    committed.await?
}
