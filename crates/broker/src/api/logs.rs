//! DeleteRecords.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Command, Replica};
use chiplog_log::Offset;
use chiplog_log::internal::PartitionLog;
use chiplog_record::OffsetExt;
use chiplog_security::acl::Operation::Delete;
use chiplog_wire::Code;
use chiplog_wire::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use chiplog_wire::messages::*;
use tokio::time::{Instant, sleep};

use super::{Call, Guarded};
use crate::api_error::ApiError;
use crate::changes::Change;
use crate::disk::on_disk_thread;
use crate::metadata::{ControllerChannel, MetadataCache, PartitionSnapshot, TopicSnapshot};
use crate::node::Duty;

pub(super) async fn delete_records(
    call: Call<'_>,
    request: DeleteRecordsRequest,
    metadata: Guarded<'_, MetadataCache>,
    controller: Guarded<'_, ControllerChannel>,
) -> DeleteRecordsResponse {
    let known = Arc::new(call.topics(metadata, Delete));
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let (topics, asked) = (known.clone(), request.topics.clone());
    let disk = known.disk_of(
        asked.iter().flat_map(|t| t.partitions.iter().map(move |p| (&t.name, p.partition_index))),
    );
    let plan = move || {
        let all =
            asked.iter().flat_map(|topic| topic.partitions.iter().map(move |p| (&topic.name, p)));
        Vec::from_iter(
            all.map(|(name, p)| plan_trim(topics.named(name)?, p.partition_index, p.offset)),
        )
    };
    let mut planned = on_disk_thread(disk, plan).await;
    let first = planned.iter().flatten().next().map(|trim| trim.replica.log().name().topic());
    if let Some(Ok(permit)) = first.map(|topic| call.topic(Delete, topic)) {
        record_starts(&mut planned, controller.open(permit)).await;
    }
    let mut trimmed = on_disk_thread(disk, move || trim(planned)).await.into_iter();
    let mut response = DeleteRecordsResponse::default();
    for asked in request.topics {
        let mut partitions = Vec::new();
        for (index, start) in asked.partitions.iter().map(|p| p.partition_index).zip(&mut trimmed) {
            let start = async {
                let Range { start: before, end: start } = start?;
                if before < start {
                    let name = format!("{}-{index}", asked.name.as_str());
                    call.record(Change::new("deleted records", name, before, start));
                }
                await_followers(known.partition(&asked.name, index)?, start, deadline).await
            }
            .await;
            let result = DeleteRecordsPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(ApiError::fields(&start).0);
            partitions.push(result.with_low_watermark(start.map_or(-1, Offset::raw)));
        }
        response.topics.push(
            DeleteRecordsTopicResult::default().with_partitions(partitions).with_name(asked.name),
        );
    }
    response
}

/// Waits until no replica that could take over would show the records again. Followers report their log start offsets at each heartbeat.
async fn await_followers(
    partition: &PartitionSnapshot,
    start: Offset,
    deadline: Instant,
) -> Result<Offset, ApiError> {
    loop {
        let common =
            partition.as_leader(Duty::Serve)?.replica.and_then(|replica| replica.low_watermark());
        if common.ok_or(Code::NotLeaderOrFollower)? >= start {
            return Ok(start);
        } else if Instant::now() >= deadline {
            return Err(Code::RequestTimedOut.into());
        }
        sleep(Duration::from_millis(20)).await;
    }
}

/// A leader, and the offsets that it is to delete.
struct Trim {
    partition: Arc<PartitionSnapshot>,
    replica: Arc<Replica>,
    offsets: Range<Offset>,
}

/// With a bucket, the consensus has the log start offset. It is recorded for a partition that has no
/// history too, because its first span may be on its way.
async fn record_starts(planned: &mut [Result<Trim, ApiError>], controller: &ControllerChannel) {
    let command = |Trim { partition, replica, offsets }: &Trim| {
        (!offsets.is_empty() && partition.catalog.is_some()).then(|| Command::ChangeRemoteLog {
            partition: replica.id(),
            leader_epoch: partition.leader_epoch.0,
            change: Box::new(replica.remote_log().trim(replica.log(), offsets.end)),
        })
    };
    let recorded =
        planned.iter_mut().filter_map(|plan| Some((command(plan.as_ref().ok()?)?, plan)));
    let (commands, plans): (Vec<_>, Vec<_>) = recorded.unzip();
    if commands.is_empty() {
        return;
    }
    let outcomes = controller.propose_and_follow(commands).await;
    for (place, plan) in plans.into_iter().enumerate() {
        match &outcomes {
            Ok(outcomes) if outcomes[place].is_ok() => {}
            Ok(_) => *plan = Err(Code::NotLeaderOrFollower.into()),
            Err(error) => *plan = Err(error.clone().into()),
        }
    }
}

/// Returns the offsets that it has deleted of each, which end at the new log start offset.
fn trim(planned: Vec<Result<Trim, ApiError>>) -> Vec<Result<Range<Offset>, ApiError>> {
    let trims = planned.iter().flatten().map(|trim| (trim.replica.log().clone(), trim.offsets.end));
    let mut trimmed = PartitionLog::trim_together(&Vec::from_iter(trims)).into_iter();
    let outcome = |planned: Result<Trim, ApiError>| {
        let Trim { partition, replica, offsets } = planned?;
        trimmed
            .next()
            .ok_or(Code::UnknownServerError)?
            .map_err(|error| partition.api_error(error))?;
        Ok(offsets.start..replica.log_start())
    };
    planned.into_iter().map(outcome).collect()
}

fn plan_trim(topic: &TopicSnapshot, index: i32, offset: i64) -> Result<Trim, ApiError> {
    let partition = topic.partition(index)?.clone();
    topic.check_unmirrored(&partition)?;
    if topic.is_internal() {
        return Err(Code::InvalidTopicException.into());
    }
    let replica = partition.as_leader(Duty::Serve)?.create_replica()?.clone();
    let log = replica.log();
    // An empty policy keeps everything by itself, but does not forbid deleting on request.
    if log.config().cleanup == chiplog_log::Cleanup::COMPACT {
        return Err(Code::PolicyViolation.into());
    }
    let offset =
        if offset == -1 { Some(log.ends().high_watermark) } else { Offset::from_raw(offset) };
    // The high watermark may pass it meanwhile, and its history would then not be trimmed.
    let offset = offset.filter(|&offset| offset <= log.ends().high_watermark);
    let offsets = replica.log_start()..offset.ok_or(Code::OffsetOutOfRange)?;
    Ok(Trim { partition, replica, offsets })
}
