//! The console's questions about records that only the bucket has.

use chiplog_bucket::{BlockTrace, RemoteReader, Result};
use chiplog_log::internal::PartitionLog;
use chiplog_log::internal::explore::{Copied, SegmentFacts};
use chiplog_log::{Offset, Timestamp};
use serde::Serialize;

use crate::inquiry::{PageQuery, ReplicaQuery, TraceQuery};
use crate::tiering::list_spans;

const MAX_SPANS: usize = 32;
/// One step of a search downloads so many blocks.
const SEARCHED_BLOCKS: usize = 16;

/// What the bucket contributes to an answer.
pub(super) enum FromBucket {
    Spans(SpanPage),
    /// For a page of records that begins there.
    Following(Copied),
    /// For a page of records that ends there, or a step of a search.
    Preceding(Copied),
    Trace(RemoteTrace),
}

#[derive(Default, Serialize)]
pub(super) struct SpanPage {
    pub spans: Vec<SegmentFacts>,
    /// Where the next page begins.
    later: Option<u64>,
}

/// How a fetch finds an offset in the bucket.
#[derive(Serialize)]
pub(super) struct RemoteTrace {
    /// The time that was asked for, and that of the record.
    times: Option<[i64; 2]>,
    #[serde(flatten)]
    block: BlockTrace,
}

/// `None` if the answer lies in the `log`.
pub(super) async fn ask_bucket(
    history: &RemoteReader,
    log: &PartitionLog,
    query: &ReplicaQuery,
) -> Result<Option<FromBucket>> {
    let local_start = log.ends().start;
    let is_remote = |before: &u64| *before <= local_start.0;
    Ok(match query {
        ReplicaQuery::Spans(page) => {
            let from = Offset(page.from.unwrap_or(0));
            let (spans, later) = list_spans(history, log, from, MAX_SPANS).await?;
            Some(FromBucket::Spans(SpanPage { spans, later: later.map(|later| later.0) }))
        }
        ReplicaQuery::Records(PageQuery { from: None, time: None, before, .. }) => {
            match before.filter(is_remote) {
                Some(before) => {
                    Some(FromBucket::Preceding(history.copy_before(Offset(before), 1, None).await?))
                }
                None => None,
            }
        }
        &ReplicaQuery::Records(PageQuery { from, time, .. }) => {
            match find(history, from, time, local_start).await? {
                Some((from, _)) => Some(FromBucket::Following(history.copy_from(from).await?)),
                None => None,
            }
        }
        ReplicaQuery::Search(step) => match step.before.filter(is_remote) {
            Some(before) => {
                let copied =
                    history.copy_before(Offset(before), SEARCHED_BLOCKS, step.since.map(Timestamp));
                Some(FromBucket::Preceding(copied.await?))
            }
            None => None,
        },
        ReplicaQuery::Trace(target) => {
            trace(history, target, local_start).await?.map(FromBucket::Trace)
        }
        ReplicaQuery::Segments(_) | ReplicaQuery::Batches(_) => None,
    })
}

/// The offset that is given, or else that of the `time` with its record's time, if it lies before
/// the local start.
async fn find(
    history: &RemoteReader,
    offset: Option<u64>,
    time: Option<i64>,
    local_start: Offset,
) -> Result<Option<(Offset, Option<i64>)>> {
    let found = match (offset, time) {
        (None, Some(time)) => {
            let found = history.find_time(Timestamp(time), local_start).await?;
            found.map(|found| (found.offset, Some(found.timestamp.0)))
        }
        (offset, _) => offset.map(|offset| (Offset(offset), None)),
    };
    Ok(found.filter(|&(offset, _)| offset < local_start))
}

async fn trace(
    history: &RemoteReader,
    target: &TraceQuery,
    local_start: Offset,
) -> Result<Option<RemoteTrace>> {
    let found = find(history, target.offset, target.time, local_start).await?;
    let Some((offset, time)) = found else { return Ok(None) };
    let times = target.time.zip(time).map(Into::into);
    Ok(history.trace(offset).await?.map(|block| RemoteTrace { times, block }))
}
