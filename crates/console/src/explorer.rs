//! The explorer's JSON. Nothing here changes the broker.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use chiplog_broker::observe::{
    ChangePage, GroupDetail, GroupPage, Overview, Page, PartitionFacts, TopicDetail, TopicFacts,
};
use chiplog_log::internal::explore::{
    self, BatchPage, Detail, RecordPage, Strip, TimeTrace, Trace,
};
use chiplog_log::internal::{End, PartitionLog};
use chiplog_log::{Offset, Timestamp};
use chiplog_security::acl::Operation::{self, DescribeConfigs, Read};
use serde::{Deserialize, Serialize};

use crate::access::Visitor;
use crate::history::{Activity, ActivityHistory};
use crate::http_error::HttpError;
use crate::workers::WorkerPool;

const MAX_SEGMENTS: usize = 32;
const MAX_BATCHES: usize = 25;
const MAX_RECORDS: usize = 50;
/// The default of a consumer's `max.partition.fetch.bytes`.
const FETCH_BYTES: usize = 1 << 20;

type JsonReply<T> = Result<Json<T>, HttpError>;
type PartitionPath = Path<(String, u32)>;

/// Selects a page of a list of topics, partitions or groups.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NameQuery {
    filter: String,
    skip: usize,
    from: String,
    id: String,
}

/// Selects a range of a log.
#[derive(Deserialize)]
pub(crate) struct RangeQuery {
    from: Option<u64>,
    count: Option<usize>,
}

impl RangeQuery {
    fn count(&self, max: usize) -> usize {
        self.count.unwrap_or(max).clamp(1, max)
    }
}

#[derive(Serialize)]
pub(crate) struct OverviewReply {
    #[serde(flatten)]
    overview: Overview,
    activity: Option<Activity>,
}

pub(crate) async fn overview(
    State(workers): State<WorkerPool>,
    State(history): State<Arc<ActivityHistory>>,
    visitor: Visitor,
) -> JsonReply<OverviewReply> {
    let overview = workers.run(move || Ok(visitor.view.overview())).await?;
    let activity = overview.data_dir.as_ref().and_then(|_| history.activity());
    Ok(Json(OverviewReply { overview, activity }))
}

pub(crate) async fn changes(
    visitor: Visitor,
    Query(query): Query<NameQuery>,
) -> JsonReply<ChangePage> {
    Ok(Json(visitor.view.changes(query.skip).await?))
}

pub(crate) async fn topics(
    State(workers): State<WorkerPool>,
    visitor: Visitor,
    Query(query): Query<NameQuery>,
) -> JsonReply<Page<TopicFacts>> {
    workers.run(move || Ok(Json(visitor.view.topics(&query.filter, query.skip)))).await
}

pub(crate) async fn topic(
    State(workers): State<WorkerPool>,
    visitor: Visitor,
    Path(name): Path<String>,
    Query(query): Query<NameQuery>,
) -> JsonReply<TopicDetail> {
    workers.run(move || Ok(Json(visitor.view.topic(&name, query.skip)?))).await
}

pub(crate) async fn partition(
    State(workers): State<WorkerPool>,
    visitor: Visitor,
    Path((topic, index)): PartitionPath,
) -> JsonReply<PartitionFacts> {
    workers.run(move || Ok(Json(visitor.view.partition(&topic, index as usize)?))).await
}

pub(crate) async fn segments(
    State(workers): State<WorkerPool>,
    visitor: Visitor,
    path: PartitionPath,
    Query(query): Query<RangeQuery>,
) -> JsonReply<Strip> {
    // The Read permission shows where the batches are, but not how long they are retained.
    let shows_why = visitor.view.shows_storage(&path.0.0);
    with_log(&workers, visitor, if shows_why { DescribeConfigs } else { Read }, path, move |log| {
        let mut strip =
            explore::strip(log, query.from.map(Offset), query.count(MAX_SEGMENTS), Detail::Full)?;
        for segment in strip.segments.iter_mut().filter(|_| !shows_why) {
            (segment.why, segment.due) =
                ("not shown without the describe-configs permission".into(), false);
        }
        Ok(strip)
    })
    .await
}

pub(crate) async fn batches(
    State(workers): State<WorkerPool>,
    visitor: Visitor,
    path: PartitionPath,
    Query(query): Query<RangeQuery>,
) -> JsonReply<BatchPage> {
    with_log(&workers, visitor, Read, path, move |log| {
        explore::batches(log, query.from.map_or(log.ends().start, Offset), query.count(MAX_BATCHES))
    })
    .await
}

/// Without `from`, returns the newest records.
pub(crate) async fn records(
    State(workers): State<WorkerPool>,
    visitor: Visitor,
    path: PartitionPath,
    Query(query): Query<RangeQuery>,
) -> JsonReply<RecordPage> {
    with_log(&workers, visitor, Read, path, move |log| {
        let count = query.count(MAX_RECORDS);
        let from = query.from.unwrap_or(log.ends().high_watermark.0.saturating_sub(count as u64));
        explore::records(log, Offset(from), End::HighWatermark, count)
    })
    .await
}

#[derive(Deserialize)]
pub(crate) struct TraceQuery {
    offset: Option<u64>,
    time: Option<i64>,
    bytes: Option<u32>,
}

#[derive(Default, Serialize)]
pub(crate) struct LookupTraces {
    by_time: Option<TimeTrace>,
    by_offset: Option<Trace>,
}

/// Like a consumer, first resolves a time to an offset, and then fetches that offset.
pub(crate) async fn trace(
    State(workers): State<WorkerPool>,
    visitor: Visitor,
    path: PartitionPath,
    Query(target): Query<TraceQuery>,
) -> JsonReply<LookupTraces> {
    if target.offset.is_some() == target.time.is_some() {
        return Err(HttpError::bad_request("give either an offset or a time"));
    }
    with_log(&workers, visitor, Read, path, move |log| {
        let by_time =
            target.time.map(|time| explore::trace_time(log, Timestamp(time))).transpose()?;
        let offset = target.offset.or(by_time.as_ref().and_then(|trace| Some(trace.found?.0)));
        let bytes = target.bytes.map_or(FETCH_BYTES, |bytes| bytes as usize);
        let by_offset =
            offset.map(|offset| explore::trace(log, Offset(offset), bytes)).transpose()?;
        Ok(LookupTraces { by_time, by_offset })
    })
    .await
}

pub(crate) async fn groups(
    visitor: Visitor,
    Query(query): Query<NameQuery>,
) -> JsonReply<GroupPage> {
    Ok(Json(visitor.view.groups(&query.filter, &query.from).await?))
}

pub(crate) async fn groups_in(
    visitor: Visitor,
    Path((topic, index)): PartitionPath,
    Query(query): Query<NameQuery>,
) -> JsonReply<GroupPage> {
    Ok(Json(visitor.view.groups_in(&topic, index as i32, &query.from).await?))
}

pub(crate) async fn group(
    visitor: Visitor,
    Query(query): Query<NameQuery>,
) -> JsonReply<GroupDetail> {
    Ok(Json(visitor.view.group(&query.id, query.skip).await?))
}

/// Checks the permission, and runs `read` on a worker. A partition without files gives `T::default()`.
async fn with_log<T: Default + Send + 'static>(
    workers: &WorkerPool,
    visitor: Visitor,
    operation: Operation,
    Path((topic, index)): PartitionPath,
    read: impl FnOnce(&PartitionLog) -> chiplog_log::Result<T> + Send + 'static,
) -> JsonReply<T> {
    let log = visitor.view.log(operation, &topic, index as usize)?;
    workers.run(move || Ok(Json(log.as_ref().map(read).transpose()?.unwrap_or_default()))).await
}
