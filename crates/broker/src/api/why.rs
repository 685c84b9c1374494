//! What keeps a partition's segments, for `chiplog topic describe --why`.

use chiplog_log::Offset;
use chiplog_log::internal::explore::{self, Detail, SegmentFacts};
use chiplog_record::OffsetExt;
use chiplog_security::acl::Operation::DescribeConfigs;
use chiplog_wire::why::{KeptSegment, SegmentPage, SegmentQuery};

use super::{Call, Guarded};
use crate::api_error::ApiError;
use crate::disk::on_disk_thread;
use crate::metadata::MetadataCache;
use crate::tiering::list_spans;

/// The most segments in one answer.
const PAGE: usize = 1000;

pub(super) async fn explain(
    call: Call<'_>,
    topic: &str,
    question: SegmentQuery,
    metadata: Guarded<'_, MetadataCache>,
) -> SegmentPage {
    let refusal =
        |failure: ApiError| SegmentPage { error: failure.code.code(), ..SegmentPage::default() };
    page(call, topic, question, metadata).await.unwrap_or_else(refusal)
}

async fn page(
    call: Call<'_>,
    topic: &str,
    question: SegmentQuery,
    metadata: Guarded<'_, MetadataCache>,
) -> Result<SegmentPage, ApiError> {
    let partition =
        call.topics(metadata, DescribeConfigs).partition(topic, question.partition)?.clone();
    let Some(log) = partition.leader_log()?.cloned() else {
        return Ok(SegmentPage { next: -1, ..SegmentPage::default() });
    };
    let from = Offset::from_raw(question.from).unwrap_or_default();
    let (mut segments, mut next) = match partition.history() {
        Some(history) => {
            list_spans(&history, &log, from, PAGE).await.map_err(|e| partition.remote_error(&e))?
        }
        None => Default::default(),
    };
    if next.is_none() {
        let strip = on_disk_thread(log.disk(), move || {
            explore::strip(&log, Some(from), PAGE, Detail::Brief)
        })
        .await;
        let strip = strip.map_err(|error| partition.api_error(error))?;
        next = strip.later.map(Offset);
        segments.extend(strip.segments);
    }
    let kept = |SegmentFacts { base, end, bytes, why, .. }| KeptSegment {
        base: base as i64,
        end: end as i64,
        bytes: bytes as i64,
        why,
    };
    let next = next.map_or(-1, Offset::raw);
    Ok(SegmentPage { error: 0, segments: segments.into_iter().map(kept).collect(), next })
}
