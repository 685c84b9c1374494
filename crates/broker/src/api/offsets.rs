//! ListOffsets and OffsetForLeaderEpoch: questions about where things are in a log.

use chiplog_log::Timestamp;
use chiplog_log::internal::{End, Found, LeaderEpoch};
use chiplog_record::OffsetExt;
use chiplog_security::acl::Operation::{ClusterAction, Describe};
use chiplog_wire::messages::list_offsets_request::ListOffsetsPartition;
use chiplog_wire::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use chiplog_wire::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, times};

use super::{Call, Guarded, PermittedTopics, repeated};
use crate::api_error::ApiError;
use crate::disk::on_disk_thread;
use crate::metadata::{MetadataCache, PartitionSnapshot};

/// How far a consumer at this isolation level may read.
pub(super) fn visible_end(isolation_level: i8) -> End {
    if isolation_level == 1 { End::LastStable } else { End::HighWatermark }
}

pub(super) async fn list_offsets(
    call: Call<'_>,
    request: ListOffsetsRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> ListOffsetsResponse {
    let (topics, version) = (call.topics(metadata, Describe), call.head.version);
    let mut asked = request.topics.iter().flat_map(|topic| &topic.partitions);
    if asked.all(|partition| matches!(partition.timestamp, times::EARLIEST | times::LATEST)) {
        return answer(&topics, &request, version);
    }
    on_disk_thread(move || answer(&topics, &request, version)).await
}

fn answer(
    topics: &PermittedTopics,
    request: &ListOffsetsRequest,
    version: i16,
) -> ListOffsetsResponse {
    let keys = request
        .topics
        .iter()
        .flat_map(|t| t.partitions.iter().map(|p| (&t.name, p.partition_index)));
    let twice = repeated(keys);
    let answers = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let index = asked.partition_index;
            let found = if twice.contains(&(&topic.name, index)) {
                Err(Code::InvalidRequest.into())
            } else {
                let until = visible_end(request.isolation_level);
                topics
                    .partition(&topic.name, index)
                    .and_then(|partition| look_up(partition, asked, until, version))
            };
            let (code, _) = ApiError::fields(&found);
            let (offset, timestamp, epoch) = found.ok().flatten().unwrap_or((-1, -1, None));
            ListOffsetsPartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(code)
                .with_offset(offset)
                .with_timestamp(timestamp)
                .with_leader_epoch(LeaderEpoch::raw(epoch.filter(|_| version >= 4)))
        });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(answers.collect())
}

/// An offset, its time or -1, and its epoch.
type ListedOffset = (i64, i64, Option<LeaderEpoch>);

fn look_up(
    partition: &PartitionSnapshot,
    asked: &ListOffsetsPartition,
    until: End,
    version: i16,
) -> Result<Option<ListedOffset>, ApiError> {
    let leader = partition.as_leader_in_epoch(asked.current_leader_epoch)?;
    let Some(log) = leader.log() else {
        let at_a_bound =
            matches!(asked.timestamp, times::LATEST | times::EARLIEST | times::EARLIEST_LOCAL);
        return Ok(at_a_bound.then_some((0, -1, Some(partition.leader_epoch))));
    };
    // An earlier leader may have shown a later high watermark, and that must never go back.
    let is_early = leader.replica.is_some_and(|replica| replica.is_catching_up());
    if is_early && !matches!(asked.timestamp, times::EARLIEST | times::EARLIEST_LOCAL) {
        return Err(
            if version >= 5 { Code::OffsetNotAvailable } else { Code::LeaderNotAvailable }.into()
        );
    }
    let ends = log.ends();
    let found = match (asked.timestamp, version) {
        (times::LATEST, _) => {
            return Ok(Some((until.of(ends).raw(), -1, Some(partition.leader_epoch))));
        }
        (times::EARLIEST, _) | (times::EARLIEST_LOCAL, 8..) => {
            return Ok(Some((ends.start.raw(), -1, log.epoch_at(ends.start))));
        }
        (times::LATEST_TIERED, 9..) | (times::EARLIEST_PENDING_UPLOAD, 11..) => Ok(None),
        (times::MAX_TIMESTAMP, 7..) => log.find_latest_time(until),
        (time @ 0.., _) => log.find_time(Timestamp(time), until),
        _ => return Err(Code::UnsupportedVersion.into()),
    };
    let place = |Found { offset, timestamp, epoch, .. }| (offset.raw(), timestamp.0, epoch);
    found.map(|found| found.map(place)).map_err(|error| partition.api_error(error))
}

pub(super) async fn offset_for_leader_epoch(
    call: Call<'_>,
    request: OffsetForLeaderEpochRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> OffsetForLeaderEpochResponse {
    let topics = call.topics_or_all(metadata, Describe, ClusterAction);
    let answers = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let partition = topics.partition(&topic.topic, asked.partition);
            let log = partition.and_then(|partition| {
                Ok(partition.as_leader_in_epoch(asked.current_leader_epoch)?.log())
            });
            let (code, _) = ApiError::fields(&log);
            let end =
                log.ok().and_then(|log| log?.epoch_end(LeaderEpoch::from_raw(asked.leader_epoch)?));
            let (epoch, offset) = end.map_or((-1, -1), |(epoch, offset)| (epoch.0, offset.raw()));
            EpochEndOffset::default()
                .with_partition(asked.partition)
                .with_error_code(code)
                .with_leader_epoch(epoch)
                .with_end_offset(offset)
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(answers.collect())
}
