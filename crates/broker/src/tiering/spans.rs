//! The spans that only the bucket has, as `--why` and the console list them.

use chiplog_bucket::{RemoteReader, Result};
use chiplog_log::Offset;
use chiplog_log::internal::PartitionLog;
use chiplog_log::internal::explore::SegmentFacts;

use crate::disk::on_disk_thread;

/// Up to `count` of them from the offset `from` on, and the offset at which more follow.
pub(crate) async fn list_spans(
    history: &RemoteReader,
    log: &PartitionLog,
    mut from: Offset,
    count: usize,
) -> Result<(Vec<SegmentFacts>, Option<Offset>)> {
    let (local, end, local_start) = (log.clone(), history.end(), log.ends().start);
    let not_uploaded = on_disk_thread(log.disk(), move || local.backlog_from(end)).await?.bytes;
    let mut spans = Vec::new();
    while from < local_start
        && let Some(span) =
            history.describe_span(from).await?.filter(|span| span.offsets.start < local_start)
    {
        if spans.len() == count {
            return Ok((spans, Some(from)));
        }
        from = span.offsets.end;
        let later_bytes = span.later_bytes + not_uploaded;
        spans.push(SegmentFacts::of_span(log, span.offsets, span.bytes, span.newest, later_bytes));
    }
    Ok((spans, None))
}
