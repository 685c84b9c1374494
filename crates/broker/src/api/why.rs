//! What keeps a partition's segments, for `chiplog topic describe --why`.

use chiplog_log::Offset;
use chiplog_log::explore::{self, Detail, SegmentFacts};
use chiplog_security::rules::Operation::DescribeConfigs;
use chiplog_wire::why::{Answer, Kept, Question};

use super::Call;
use crate::disk::on_disk_thread;
use crate::failure::Failure;

/// The most segments in one answer.
const PAGE: usize = 1000;

pub(super) async fn explain(call: Call<'_>, topic: &str, question: Question) -> Answer {
    let refusal = |failure: Failure| Answer { error: failure.code.code(), ..Answer::default() };
    page(call, topic, question).await.unwrap_or_else(refusal)
}

async fn page(call: Call<'_>, topic: &str, question: Question) -> Result<Answer, Failure> {
    let partition = call.topics(DescribeConfigs).partition(topic, question.partition)?.clone();
    let Some(log) = partition.log()?.cloned() else {
        return Ok(Answer { next: -1, ..Answer::default() });
    };
    let from = Offset::from_raw(question.from).unwrap_or_default();
    let strip = on_disk_thread(move || explore::strip(&log, Some(from), PAGE, Detail::Brief)).await;
    let strip = strip.map_err(|error| partition.failure(error))?;
    let kept = |SegmentFacts { base, end, bytes, why, .. }| Kept {
        base: base as i64,
        end: end as i64,
        bytes: bytes as i64,
        why,
    };
    let next = strip.later.map_or(-1, |base| base as i64);
    Ok(Answer { error: 0, segments: strip.segments.into_iter().map(kept).collect(), next })
}
