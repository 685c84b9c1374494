//! DeleteRecords and DescribeLogDirs: the room that logs take.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Offset;
use chiplog_log::internal::PartitionLog;
use chiplog_record::OffsetExt;
use chiplog_security::acl::Operation::{Delete, Describe};
use chiplog_wire::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use chiplog_wire::messages::describe_log_dirs_response::*;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};
use tokio::time::{Instant, sleep};

use super::{Call, Guarded, by_topic};
use crate::api_error::ApiError;
use crate::changes::Change;
use crate::disk::{LogDir, on_disk_thread};
use crate::metadata::{MetadataCache, PartitionSnapshot, TopicSnapshot};
use crate::node::Duty;

pub(super) async fn delete_records(
    call: Call<'_>,
    request: DeleteRecordsRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> DeleteRecordsResponse {
    let known = Arc::new(call.topics(metadata, Delete));
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let (topics, asked) = (known.clone(), request.topics.clone());
    let trimmed = on_disk_thread(move || {
        let all =
            asked.iter().flat_map(|topic| topic.partitions.iter().map(move |p| (&topic.name, p)));
        trim(
            all.map(|(name, p)| plan_trim(topics.named(name)?, p.partition_index, p.offset))
                .collect(),
        )
    });
    let (mut trimmed, mut response) = (trimmed.await.into_iter(), DeleteRecordsResponse::default());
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

/// A log, and the offset at which it is to start.
struct Trim<'a> {
    partition: &'a PartitionSnapshot,
    log: &'a PartitionLog,
    offsets: Range<Offset>,
}

/// Returns the offsets that it has deleted of each, which end at the new log start offset.
fn trim(planned: Vec<Result<Trim<'_>, ApiError>>) -> Vec<Result<Range<Offset>, ApiError>> {
    let trims = planned.iter().flatten().map(|trim| (trim.log.clone(), trim.offsets.end));
    let mut starts = PartitionLog::trim_together(&Vec::from_iter(trims)).into_iter();
    let outcome = |planned: Result<Trim<'_>, ApiError>| {
        let Trim { partition, offsets, .. } = planned?;
        let start = starts.next().ok_or(Code::UnknownServerError)?;
        Ok(offsets.start..start.map_err(|error| partition.api_error(error))?)
    };
    planned.into_iter().map(outcome).collect()
}

fn plan_trim(topic: &TopicSnapshot, index: i32, offset: i64) -> Result<Trim<'_>, ApiError> {
    let partition = topic.partition(index)?;
    if topic.is_internal() {
        return Err(Code::InvalidTopicException.into());
    }
    let log = partition.as_leader(Duty::Serve)?.create_log()?;
    // An empty policy keeps everything by itself, but does not forbid deleting on request.
    if log.config().cleanup == chiplog_log::Cleanup::COMPACT {
        return Err(Code::PolicyViolation.into());
    }
    let offset =
        if offset == -1 { Some(log.ends().high_watermark) } else { Offset::from_raw(offset) };
    Ok(Trim { partition, log, offsets: log.ends().start..offset.ok_or(Code::OffsetOutOfRange)? })
}

pub(super) async fn describe_log_dirs(
    call: Call<'_>,
    request: DescribeLogDirsRequest,
    metadata: Guarded<'_, MetadataCache>,
    log_dir: Guarded<'_, LogDir>,
) -> DescribeLogDirsResponse {
    let permit = match call.cluster(Describe) {
        Ok(permit) => permit,
        Err(code) => return DescribeLogDirsResponse::default().with_error_code(code.code()),
    };
    let asked =
        request.topics.map(|all| by_topic(all.into_iter().map(|t| (t.topic, t.partitions))));
    let known = metadata.open(permit).load();
    let topics = known.iter().filter_map(|topic| {
        let wanted = match &asked {
            Some(asked) => Some(asked.get(&topic.name)?),
            None => None,
        };
        let is_wanted = |index: &i32| wanted.is_none_or(|wanted| wanted.contains(index));
        let partitions = (0..)
            .zip(topic.partitions.iter())
            .filter(|(index, _)| is_wanted(index))
            .filter_map(|(index, partition)| {
                partition.hosted.as_ref()?;
                let size =
                    partition.await_health().transpose().ok()?.map_or(0, |log| log.bytes) as i64;
                Some(
                    DescribeLogDirsPartition::default()
                        .with_partition_index(index)
                        .with_partition_size(size),
                )
            });
        let described = DescribeLogDirsTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect());
        (!described.partitions.is_empty()).then_some(described)
    });
    let dir = log_dir.open(permit);
    let [total, usable] = dir.space().map_or([-1; 2], |space| space.map(|bytes| bytes as i64));
    let result = DescribeLogDirsResult::default()
        .with_log_dir(text(dir.path().to_string_lossy()))
        .with_topics(topics.collect());
    DescribeLogDirsResponse::default()
        .with_results(vec![result.with_total_bytes(total).with_usable_bytes(usable)])
}
