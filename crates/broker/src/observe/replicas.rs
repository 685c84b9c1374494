//! Reading a replica's files for the console, off the threads that serve clients.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use chiplog_bucket::RemoteReader;
use chiplog_log::internal::explore::{self, Detail, RecordFacts, SegmentFacts, TimeTrace, Trace};
use chiplog_log::internal::{End, PartitionLog};
use chiplog_log::{Offset, Result, Timestamp};
use chiplog_record::RecordFilter;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::Unseen;
use super::history::{FromBucket, RemoteTrace, SpanPage, ask_bucket};
use crate::inquiry::{PageQuery, ReplicaQuery, SearchQuery, TraceQuery};

const MAX_SEGMENTS: usize = 32;
const MAX_BATCHES: usize = 25;
const MAX_RECORDS: usize = 50;
/// The default of a consumer's `max.partition.fetch.bytes`.
const FETCH_BYTES: usize = 1 << 20;

/// A page waits no longer for the bucket. The downloads go on, so a later try gets further.
const BUCKET_PATIENCE: Duration = Duration::from_secs(8);

const UNCONFIRMED: &str = "a follower or a new leader has answered, which cannot show its last records until they are confirmed";

#[derive(Clone, Copy)]
pub(super) struct ReadContext {
    /// Without this, the replica's retention is hidden.
    pub shows_why: bool,
    /// Whether records past the high watermark may have been acknowledged by an earlier leader.
    pub is_catching_up: bool,
}

/// Limits how many reads run at a time, which is what bounds their memory.
pub(super) struct ReplicaReader {
    pages: Arc<Semaphore>,
    searches: Arc<Semaphore>,
}

impl ReplicaReader {
    pub fn new() -> Self {
        Self { pages: Arc::new(Semaphore::new(2)), searches: Arc::new(Semaphore::new(1)) }
    }

    /// A replica that has no files yet has no `log`.
    pub async fn read(
        &self,
        log: Option<PartitionLog>,
        history: Option<RemoteReader>,
        query: ReplicaQuery,
        context: ReadContext,
    ) -> Result<Value, Unseen> {
        let is_search = matches!(query, ReplicaQuery::Search(_));
        let turn =
            if is_search { &self.searches } else { &self.pages }.clone().acquire_owned().await;
        let tiers = history.as_ref().zip(log.as_ref());
        let tiers = tiers.filter(|(history, log)| history.start() < log.ends().start);
        let from_bucket = match tiers {
            Some((history, log)) => timeout(BUCKET_PATIENCE, ask_bucket(history, log, &query))
                .await
                .or(Err(Unseen::Unready("the bucket does not answer".into())))?
                .map_err(|error| Unseen::Unready(error.to_string()))?,
            None => None,
        };
        let remote = Remote { start: history.map(|history| history.start()), from_bucket };
        let (sender, answer) = oneshot::channel();
        // A thread of its own, because one that has given way cannot get its priority back.
        let started = thread::Builder::new().name("chiplog-explore".into()).spawn(move || {
            // The work continues if its client disconnects, so the work must hold the turn.
            let _turn = turn;
            if is_search {
                chiplog_log::internal::give_way();
            }
            let _ = sender.send(read(log.as_ref(), remote, &query, context));
        });
        started.map_err(|error| {
            Unseen::Failed(format!("the broker cannot start a thread: {error}"))
        })?;
        answer.await.map_err(|_| Unseen::Failed("the read ended without an answer".into()))?
    }
}

/// What a read knows of the partition's history.
struct Remote {
    /// The log start offset, if there is a history.
    start: Option<Offset>,
    from_bucket: Option<FromBucket>,
}

impl Remote {
    /// Where paging backwards goes on, if it has stopped at `next` or has reached the local start.
    /// It never goes over the records again that it has `found`, however the local start moves.
    fn earlier(&self, log: &PartitionLog, next: Option<u64>, found: &[RecordFacts]) -> Option<u64> {
        let Some(start) = self.start else { return next };
        let oldest = found.iter().map(|record| record.offset).fold(log.ends().start.0, u64::min);
        next.or(Some(oldest)).filter(|&next| next > start.0)
    }
}

fn read(
    log: Option<&PartitionLog>,
    remote: Remote,
    query: &ReplicaQuery,
    ReadContext { shows_why, is_catching_up }: ReadContext,
) -> Result<Value, Unseen> {
    fn of<T: Default + Serialize>(
        log: Option<&PartitionLog>,
        read: impl FnOnce(&PartitionLog) -> Result<T>,
    ) -> Result<Value, Unseen> {
        Ok(json!(log.map(read).transpose()?.unwrap_or_default()))
    }
    match query {
        ReplicaQuery::Segments(page) => of(log, |log| segments(log, page, shows_why)),
        ReplicaQuery::Spans(_) => {
            let Some(FromBucket::Spans(mut page)) = remote.from_bucket else {
                return Ok(json!(SpanPage::default()));
            };
            hide_retention_unless(shows_why, &mut page.spans);
            Ok(json!(page))
        }
        ReplicaQuery::Batches(page) => of(log, |log| batches(log, page)),
        ReplicaQuery::Records(page) => of(log, |log| {
            let count = at_most(page.count, MAX_RECORDS);
            let mut page = match &remote.from_bucket {
                Some(FromBucket::Following(copied)) => explore::copied_records(log, copied, count),
                Some(FromBucket::Preceding(copied)) => {
                    explore::copied_records_before(log, copied, count)
                }
                _ => records(log, page, count),
            }?;
            page.earlier = remote.earlier(log, page.earlier, &page.records);
            if is_catching_up && !page.more {
                page.omission.get_or_insert(UNCONFIRMED.into());
            }
            Ok(page)
        }),
        ReplicaQuery::Trace(target) if target.offset.is_some() == target.time.is_some() => {
            Err(Unseen::Invalid("give either an offset or a time".into()))
        }
        ReplicaQuery::Trace(target) => match remote.from_bucket {
            Some(FromBucket::Trace(trace)) => {
                Ok(json!(LookupTraces { in_bucket: Some(trace), ..LookupTraces::default() }))
            }
            _ => of(log, |log| trace(log, target)),
        },
        ReplicaQuery::Search(step) => of(log, |log| {
            let (filter, count) = (filter_of(step), at_most(step.count, MAX_RECORDS));
            let mut found = match &remote.from_bucket {
                Some(FromBucket::Preceding(copied)) => {
                    explore::search_copied(log, copied, &filter, count)
                }
                _ => explore::search(log, &filter, Offset(step.before.unwrap_or(u64::MAX)), count),
            }?;
            found.next = remote.earlier(log, found.next, &found.records);
            found.start = remote.start.map_or(found.start, |start| start.0);
            if is_catching_up && step.before.is_none_or(|before| before > found.end) {
                found.omissions.push(UNCONFIRMED.into());
            }
            Ok(found)
        }),
    }
}

fn at_most(asked: Option<usize>, most: usize) -> usize {
    asked.unwrap_or(most).clamp(1, most)
}

fn segments(log: &PartitionLog, page: &PageQuery, shows_why: bool) -> Result<explore::Strip> {
    let mut strip = explore::strip(
        log,
        page.from.map(Offset),
        at_most(page.count, MAX_SEGMENTS),
        Detail::Full,
    )?;
    hide_retention_unless(shows_why, &mut strip.segments);
    Ok(strip)
}

fn hide_retention_unless(shows_why: bool, segments: &mut [SegmentFacts]) {
    for segment in segments.iter_mut().filter(|_| !shows_why) {
        (segment.why, segment.due) =
            ("not shown without the describe-configs permission".into(), false);
    }
}

fn batches(log: &PartitionLog, page: &PageQuery) -> Result<explore::BatchPage> {
    let count = at_most(page.count, MAX_BATCHES);
    match page.before {
        Some(before) => explore::batches_before(log, Offset(before), count),
        None => explore::batches(log, page.from.map_or(log.ends().start, Offset), count),
    }
}

/// If the query names no place, these are the newest records.
fn records(log: &PartitionLog, page: &PageQuery, count: usize) -> Result<explore::RecordPage> {
    let end = log.ends().high_watermark;
    let at_time =
        page.time.map(|time| log.find_time(Timestamp(time), End::HighWatermark)).transpose()?;
    match page.from.map(Offset).or(at_time.map(|found| found.map_or(end, |found| found.offset))) {
        Some(from) => explore::records(log, from, End::HighWatermark, count),
        None => explore::records_before(log, page.before.map_or(end, Offset), count),
    }
}

#[derive(Default, Serialize)]
struct LookupTraces {
    by_time: Option<TimeTrace>,
    by_offset: Option<Trace>,
    in_bucket: Option<RemoteTrace>,
}

/// Like a consumer, first resolves a time to an offset, and then fetches that offset.
fn trace(log: &PartitionLog, target: &TraceQuery) -> Result<LookupTraces> {
    let by_time = target.time.map(|time| explore::trace_time(log, Timestamp(time))).transpose()?;
    let offset = target.offset.or(by_time.as_ref().and_then(|trace| Some(trace.found?.0)));
    let bytes = target.bytes.map_or(FETCH_BYTES, |bytes| bytes as usize);
    let by_offset = offset.map(|offset| explore::trace(log, Offset(offset), bytes)).transpose()?;
    Ok(LookupTraces { by_time, by_offset, in_bucket: None })
}

fn filter_of(step: &SearchQuery) -> RecordFilter {
    let mut filter = RecordFilter::default();
    step.key.iter().for_each(|key| filter.require_key(key.as_bytes()));
    step.text.iter().for_each(|text| filter.require_text(text.as_bytes()));
    step.header.iter().for_each(|header| filter.require_header(header));
    if step.since.or(step.until).is_some() {
        let [since, until] =
            [step.since.unwrap_or(i64::MIN), step.until.unwrap_or(i64::MAX)].map(Timestamp);
        filter.require_times(since..until);
    }
    filter
}
