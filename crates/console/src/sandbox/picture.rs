//! All that the page draws of a sandbox, read back from its files.

use std::collections::BTreeMap;

use chiplog_log::explore::{self, BatchFacts, Detail, Excerpt, Health, SegmentFacts, Trace};
use chiplog_log::{End, Log, Offset, Result};
use serde::Serialize;

use super::measure::{Curve, Pattern};
use super::producer::Chip;
use super::session::{MOST_RECORDS, MOST_SEGMENTS, Sandbox};
use super::settings::Settings;
use crate::refusal::Refusal;

#[derive(Serialize)]
pub(crate) struct Picture {
    id: String,
    settings: Settings,
    now: i64,
    /// Whether a tick would send or sync something.
    busy: bool,
    full: bool,
    waiting: Vec<Chip>,
    waiting_bytes: usize,
    waited_ms: u128,
    ends: Health,
    segments: Vec<Segment>,
    records: Vec<Chip>,
    consumer: u64,
    read: Vec<Chip>,
    notes: Vec<(u64, String)>,
    trace: Option<Trace>,
    curves: BTreeMap<Pattern, Curve>,
}

#[derive(Serialize)]
struct Segment {
    #[serde(flatten)]
    facts: SegmentFacts,
    batches: Vec<BatchFacts>,
}

impl Sandbox {
    pub fn picture(&self, id: &str) -> Result<Picture, Refusal> {
        let (log, now) = (&self.partition.log, self.partition.now);
        let with_batches = |facts: SegmentFacts| {
            let batches = explore::batches(log, Offset(facts.base), 2 * MOST_RECORDS)?.batches;
            Ok(Segment { facts, batches })
        };
        let segments =
            segments(log, 2 * MOST_SEGMENTS, Detail::Brief)?.into_iter().map(with_batches);
        Ok(Picture {
            id: id.into(),
            settings: self.settings.clone(),
            now: now.0,
            busy: self.producer.since.is_some() || log.ends().committed < log.ends().end,
            full: self.is_full()?,
            waiting: self.producer.waiting.clone(),
            waiting_bytes: self.producer.bytes(),
            waited_ms: self.producer.since.map_or(0, |since| now.since(since).as_millis()),
            ends: explore::health(log),
            segments: segments.collect::<Result<_>>()?,
            records: chips(log, Offset(0), End::Written, usize::MAX)?.0,
            consumer: self.consumer.0,
            read: self.read.iter().cloned().collect(),
            notes: self.notes.iter().cloned().collect(),
            trace: self.trace.clone(),
            curves: self.curves.clone(),
        })
    }
}

/// The last so many.
pub(super) fn segments(log: &Log, count: usize, detail: Detail) -> Result<Vec<SegmentFacts>> {
    explore::strip(log, None, count, detail).map(|strip| strip.segments)
}

/// Up to `count` records, and the offset to go on from.
pub(super) fn chips(
    log: &Log,
    from: Offset,
    until: End,
    count: usize,
) -> Result<(Vec<Chip>, Offset)> {
    let page = explore::records(log, from, until, count)?;
    let text = |field: Excerpt| String::from_utf8_lossy(&field.bytes).into_owned();
    let chips = page.records.into_iter().map(|record| Chip {
        offset: Some(record.offset),
        key: record.key.map(text).unwrap_or_default(),
        value: record.value.map(text),
    });
    Ok((chips.collect(), Offset(page.next)))
}
