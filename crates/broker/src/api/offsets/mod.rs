//! ListOffsets and OffsetForLeaderEpoch: questions about where things are in a log.

mod lookup;

use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Offset;
use chiplog_log::internal::{End, LeaderEpoch};
use chiplog_record::OffsetExt;
use chiplog_record::TimestampExt;
use chiplog_security::acl::Operation::{ClusterAction, Describe};
use chiplog_wire::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use chiplog_wire::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use chiplog_wire::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, times};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use self::lookup::{Listed, Lookup, Question};
use super::{Call, Guarded, PermittedTopics, repeated};
use crate::api_error::ApiError;
use crate::disk::on_disk_thread;
use crate::metadata::{MetadataCache, PartitionSnapshot};

/// One request asks the bucket about so many partitions at once.
const TOGETHER: usize = 32;
/// How long a request without a timeout of its own waits for the bucket. It is Kafka's default.
const PATIENCE: Duration = Duration::from_secs(30);
/// An offset that is known waits only so long for its leader epoch, which clients can do without.
const EPOCH_PATIENCE: Duration = Duration::from_secs(1);

/// How far a consumer at this isolation level may read.
pub(super) fn visible_end(isolation_level: i8) -> End {
    if isolation_level == 1 { End::LastStable } else { End::HighWatermark }
}

pub(super) async fn list_offsets(
    call: Call<'_>,
    request: ListOffsetsRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> ListOffsetsResponse {
    let (topics, version, began) =
        (call.topics(metadata, Describe), call.head.version, Instant::now());
    let mut asked = request.topics.iter().flat_map(|topic| &topic.partitions);
    let needs_disk = !asked.all(|asked| matches!(asked.timestamp, times::EARLIEST | times::LATEST));
    let named = request
        .topics
        .iter()
        .flat_map(|t| t.partitions.iter().map(move |p| (&t.name, p.partition_index)));
    let disk = needs_disk.then(|| topics.disk_of(named)).flatten();
    let begin = move || (begin_lookups(&topics, &request, version), request);
    let (lookups, request) = if needs_disk { on_disk_thread(disk, begin).await } else { begin() };

    let timeout = u64::try_from(request.timeout_ms).ok().filter(|&millis| millis > 0);
    let deadline = began + timeout.map_or(PATIENCE, Duration::from_millis);
    let found = stream::iter(lookups).map(|lookup| finish_lookup(lookup, began, deadline));
    let mut found = found.buffered(TOGETHER).collect::<Vec<_>>().await.into_iter();
    let answers = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut found).map(|(asked, found)| {
            let (code, _) = ApiError::fields(&found);
            let found = found.ok().flatten();
            let epoch = found.and_then(|found| found.epoch).filter(|_| version >= 4);
            ListOffsetsPartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
                .with_offset(found.map_or(-1, |found| found.offset.raw()))
                .with_timestamp(chiplog_log::Timestamp::raw(
                    found.and_then(|found| found.timestamp),
                ))
                .with_leader_epoch(LeaderEpoch::raw(epoch))
        });
        ListOffsetsTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(answers.collect())
}

type BegunLookup = Result<(Arc<PartitionSnapshot>, Lookup), ApiError>;

/// One for each partition that the request names, in its order.
fn begin_lookups(
    topics: &PermittedTopics,
    request: &ListOffsetsRequest,
    version: i16,
) -> Vec<BegunLookup> {
    let all = || request.topics.iter().flat_map(|t| t.partitions.iter().map(move |p| (&t.name, p)));
    let twice = repeated(all().map(|(name, asked)| (name, asked.partition_index)));
    let until = visible_end(request.isolation_level);
    let lookups = all().map(|(name, asked)| {
        if twice.contains(&(name, asked.partition_index)) {
            return Err(Code::InvalidRequest.into());
        }
        let partition = topics.partition(name, asked.partition_index)?;
        Ok((partition.clone(), Lookup::begin(partition, asked, until, version)?))
    });
    lookups.collect()
}

async fn finish_lookup(
    begun: BegunLookup,
    began: Instant,
    deadline: Instant,
) -> Result<Option<Listed>, ApiError> {
    let (partition, lookup) = begun?;
    match lookup.remote {
        None => Ok(lookup.local),
        Some((_, Question::Epoch)) => {
            let found = timeout_at(deadline.min(began + EPOCH_PATIENCE), lookup.finish()).await;
            Ok(found.ok().and_then(Result::ok).unwrap_or(lookup.local))
        }
        Some(_) => ask_bucket(&partition, deadline, lookup.finish()).await,
    }
}

async fn ask_bucket<T>(
    partition: &PartitionSnapshot,
    deadline: Instant,
    question: impl Future<Output = chiplog_bucket::Result<T>>,
) -> Result<T, ApiError> {
    let answer = timeout_at(deadline, Box::pin(question)).await.or(Err(Code::RequestTimedOut))?;
    answer.map_err(|error| partition.remote_error(&error))
}

pub(super) async fn offset_for_leader_epoch(
    call: Call<'_>,
    request: OffsetForLeaderEpochRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> OffsetForLeaderEpochResponse {
    let topics = call.topics_or_all(metadata, Describe, ClusterAction);
    let (deadline, mut response) =
        (Instant::now() + PATIENCE, OffsetForLeaderEpochResponse::default());
    for topic in request.topics {
        let ends = topic.partitions.into_iter().map(|asked| {
            let partition = topics.partition(&topic.topic, asked.partition).cloned();
            async move {
                let end = async { epoch_end(&*partition?, &asked, deadline).await }.await;
                let (code, _) = ApiError::fields(&end);
                let (epoch, offset) =
                    end.ok().flatten().map_or((-1, -1), |(epoch, offset)| (epoch.0, offset.raw()));
                EpochEndOffset::default()
                    .with_partition(asked.partition)
                    .with_error_code(code)
                    .with_leader_epoch(epoch)
                    .with_end_offset(offset)
            }
        });
        let partitions = stream::iter(ends).buffered(TOGETHER).collect().await;
        response.topics.push(
            OffsetForLeaderTopicResult::default()
                .with_partitions(partitions)
                .with_topic(topic.topic),
        );
    }
    response
}

async fn epoch_end(
    partition: &PartitionSnapshot,
    asked: &OffsetForLeaderPartition,
    deadline: Instant,
) -> Result<Option<(LeaderEpoch, Offset)>, ApiError> {
    let leader = partition.as_leader_in_epoch(asked.current_leader_epoch)?;
    let Some((log, epoch)) = leader.log().zip(LeaderEpoch::from_raw(asked.leader_epoch)) else {
        return Ok(None);
    };
    // A consumer that comes from a mirror's source has read nothing here that is not in its place.
    if let Some((_, copied)) = partition.copied.filter(|&(first, _)| epoch < first) {
        return Ok(Some((epoch, copied.min(log.ends().end))));
    }
    // The log forgets the epochs before its local start.
    let local = log.epoch_end(epoch);
    let is_forgotten = local.is_some_and(|(_, end)| end <= log.ends().start);
    let Some(history) = partition.history().filter(|_| is_forgotten) else { return Ok(local) };
    if let Some((last, (_, end))) = history.latest_epoch().filter(|&last| last <= epoch).zip(local)
    {
        // A consumer at the end of the history must not depend on the bucket.
        return Ok(Some((last, end)));
    }
    let found = history.epoch_end(epoch);
    Ok(ask_bucket(partition, deadline, found).await?.or(local))
}
