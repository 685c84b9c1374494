//! The explorer's JSON. Nothing here changes the broker.

use axum::Json;
use axum::extract::{Path, Query, State};
use chiplog_broker::observe::{
    GroupDetail, GroupPage, Overview, Page, PartitionFacts, TopicDetail, TopicFacts,
};
use chiplog_log::explore::{self, BatchPage, Detail, RecordPage, Strip, TimeTrace, Trace};
use chiplog_log::{End, Log, Offset, Timestamp};
use chiplog_security::rules::Operation::{self, DescribeConfigs, Read};
use serde::{Deserialize, Serialize};

use crate::access::Visitor;
use crate::app::{App, Shared};
use crate::history::Activity;
use crate::refusal::Refusal;

const SEGMENTS: usize = 32;
const BATCHES: usize = 25;
const RECORDS: usize = 50;
/// What consumers ask of a partition unless they are told otherwise.
const FETCH_BYTES: usize = 1 << 20;

type Reply<T> = Result<Json<T>, Refusal>;
type Place = Path<(String, u32)>;

/// Which part of a listing of names.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Listing {
    filter: String,
    skip: usize,
    from: String,
    id: String,
}

/// Which part of a log.
#[derive(Deserialize)]
pub(crate) struct Extent {
    from: Option<u64>,
    count: Option<usize>,
}

impl Extent {
    fn count(&self, most: usize) -> usize {
        self.count.unwrap_or(most).clamp(1, most)
    }
}

#[derive(Serialize)]
pub(crate) struct Glance {
    #[serde(flatten)]
    overview: Overview,
    activity: Option<Activity>,
}

pub(crate) async fn overview(State(app): Shared, visitor: Visitor) -> Reply<Glance> {
    let overview = app.work(move || Ok(visitor.view.overview())).await?;
    let activity = overview.data_dir.as_ref().and_then(|_| app.history.lock().activity());
    Ok(Json(Glance { overview, activity }))
}

pub(crate) async fn topics(
    State(app): Shared,
    visitor: Visitor,
    Query(part): Query<Listing>,
) -> Reply<Page<TopicFacts>> {
    app.work(move || Ok(Json(visitor.view.topics(&part.filter, part.skip)))).await
}

pub(crate) async fn topic(
    State(app): Shared,
    visitor: Visitor,
    Path(name): Path<String>,
    Query(part): Query<Listing>,
) -> Reply<TopicDetail> {
    app.work(move || Ok(Json(visitor.view.topic(&name, part.skip)?))).await
}

pub(crate) async fn partition(
    State(app): Shared,
    visitor: Visitor,
    Path((topic, index)): Place,
) -> Reply<PartitionFacts> {
    app.work(move || Ok(Json(visitor.view.partition(&topic, index as usize)?))).await
}

pub(crate) async fn segments(
    State(app): Shared,
    visitor: Visitor,
    place: Place,
    Query(part): Query<Extent>,
) -> Reply<Strip> {
    // One who may read the batches can tell where they lie, but not how long they are kept.
    let shows_why = visitor.view.shows_storage(&place.0.0);
    with_log(&app, visitor, if shows_why { DescribeConfigs } else { Read }, place, move |log| {
        let mut strip =
            explore::strip(log, part.from.map(Offset), part.count(SEGMENTS), Detail::Full)?;
        for segment in strip.segments.iter_mut().filter(|_| !shows_why) {
            (segment.why, segment.due) = ("what keeps it needs describe-configs".into(), false);
        }
        Ok(strip)
    })
    .await
}

pub(crate) async fn batches(
    State(app): Shared,
    visitor: Visitor,
    place: Place,
    Query(part): Query<Extent>,
) -> Reply<BatchPage> {
    with_log(&app, visitor, Read, place, move |log| {
        explore::batches(log, part.from.map_or(log.ends().start, Offset), part.count(BATCHES))
    })
    .await
}

/// Without `from`, the last.
pub(crate) async fn records(
    State(app): Shared,
    visitor: Visitor,
    place: Place,
    Query(part): Query<Extent>,
) -> Reply<RecordPage> {
    with_log(&app, visitor, Read, place, move |log| {
        let count = part.count(RECORDS);
        let from = part.from.unwrap_or(log.ends().high_watermark.0.saturating_sub(count as u64));
        explore::records(log, Offset(from), End::HighWatermark, count)
    })
    .await
}

#[derive(Deserialize)]
pub(crate) struct Target {
    offset: Option<u64>,
    time: Option<i64>,
    bytes: Option<u32>,
}

#[derive(Default, Serialize)]
pub(crate) struct Lookup {
    by_time: Option<TimeTrace>,
    by_offset: Option<Trace>,
}

/// As a consumer would, it turns a time into an offset, and then fetches that.
pub(crate) async fn trace(
    State(app): Shared,
    visitor: Visitor,
    place: Place,
    Query(target): Query<Target>,
) -> Reply<Lookup> {
    if target.offset.is_some() == target.time.is_some() {
        return Err(Refusal::bad("give either an offset or a time"));
    }
    with_log(&app, visitor, Read, place, move |log| {
        let by_time =
            target.time.map(|time| explore::trace_time(log, Timestamp(time))).transpose()?;
        let offset = target.offset.or(by_time.as_ref().and_then(|trace| Some(trace.found?.0)));
        let bytes = target.bytes.map_or(FETCH_BYTES, |bytes| bytes as usize);
        let by_offset =
            offset.map(|offset| explore::trace(log, Offset(offset), bytes)).transpose()?;
        Ok(Lookup { by_time, by_offset })
    })
    .await
}

pub(crate) async fn groups(visitor: Visitor, Query(part): Query<Listing>) -> Reply<GroupPage> {
    Ok(Json(visitor.view.groups(&part.filter, &part.from).await?))
}

pub(crate) async fn groups_in(
    visitor: Visitor,
    Path((topic, index)): Place,
    Query(part): Query<Listing>,
) -> Reply<GroupPage> {
    Ok(Json(visitor.view.groups_in(&topic, index as i32, &part.from).await?))
}

pub(crate) async fn group(visitor: Visitor, Query(part): Query<Listing>) -> Reply<GroupDetail> {
    Ok(Json(visitor.view.group(&part.id, part.skip).await?))
}

/// A partition that has no files yet has nothing of anything.
async fn with_log<T: Default + Send + 'static>(
    app: &App,
    visitor: Visitor,
    operation: Operation,
    Path((topic, index)): Place,
    read: impl FnOnce(&Log) -> chiplog_log::Result<T> + Send + 'static,
) -> Reply<T> {
    let log = visitor.view.log(operation, &topic, index as usize)?;
    app.work(move || Ok(Json(log.as_ref().map(read).transpose()?.unwrap_or_default()))).await
}
