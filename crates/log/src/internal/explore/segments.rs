//! A run of segments, and what keeps each.

use std::ops::Range;

use crate::cleaning::{Cause, SegmentStatus, Span, Tier};
use crate::config::Limits;
use crate::log::surveying;
use crate::{Log, Offset, Patience, Result, Retention, Timestamp};

/// A compacted segment's offsets are cut into so many bands, and in each so many batches are counted.
const BANDS: u64 = 8;
const BAND_BATCHES: usize = 32;
/// So much of a segment is read for its earliest time.
const TIMED_BYTES: usize = 64 << 10;

/// How much is found out about each segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Its extent, and what keeps it.
    Brief,
    /// Also its times, its index, its gaps and its share in the page cache.
    Full,
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Strip {
    pub segments: Vec<SegmentFacts>,
    /// How many the log has before these, and in all.
    pub skipped: usize,
    pub total: usize,
    /// Where the page before begins, and the next.
    pub earlier: Option<u64>,
    pub later: Option<u64>,
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct SegmentFacts {
    pub base: u64,
    pub end: u64,
    pub bytes: u64,
    pub active: bool,
    /// What keeps it and until when, or why that cannot be told.
    pub why: String,
    /// Whether the next pass of retention deletes it.
    pub due: bool,
    pub damaged: bool,
    /// The earliest time of its records, or only of those at its beginning. No index has that.
    pub first_time: Option<i64>,
    pub is_first_time_sampled: bool,
    pub last_time: Option<i64>,
    pub index_entries: usize,
    pub cached: Option<f64>,
    /// For equal parts of its offsets, the share that still have a record. Empty if all have.
    pub bands: Vec<f64>,
    /// Whether those come from samples.
    pub estimated: bool,
}

/// Up to `count` segments, from the one that has the offset `from`, or else the last.
pub fn strip(log: &Log, from: Option<Offset>, count: usize, detail: Detail) -> Result<Strip> {
    let has_gaps = log.parts.state.view().marks.cleaned().is_some();
    surveying(&log.parts.state, |survey| {
        let (spans, total) = (&survey.spans, survey.spans.len());
        let place_of = |from| spans.partition_point(|s| s.segment.base <= from).saturating_sub(1);
        let skipped = from.map_or(total.saturating_sub(count), place_of);
        // One damaged segment must not hide the others.
        let compaction = survey.config.cleanup.compact.then(|| survey.compaction().ok()).flatten();
        let mut segments = Vec::new();
        for (place, retention) in survey.retention().enumerate().skip(skipped).take(count) {
            let Span { segment, end, size, active } = &spans[place];
            let mut facts = SegmentFacts {
                base: segment.base.0,
                end: end.0,
                bytes: *size,
                active: *active,
                damaged: segment.is_damaged(),
                ..SegmentFacts::default()
            };
            let looked = retention.and_then(|retention| {
                let compaction = compaction.as_ref().map(|verdicts| verdicts[place]);
                facts.why = survey
                    .status(place, retention, compaction, log.parts.cleaning_failure())
                    .to_string();
                facts.due = matches!(retention, Retention::Due(_));
                match detail {
                    Detail::Brief => Ok(()),
                    Detail::Full => facts.look_into(&spans[place], has_gaps && !active),
                }
            });
            match looked {
                Err(error) if segment.data.is_retired() => return Err(error),
                Err(error) => (facts.why, facts.damaged) = (error.to_string(), true),
                Ok(()) => {}
            }
            segments.push(facts);
        }
        let base = |place: usize| spans.get(place).map(|span| span.segment.base.0);
        let earlier = base(skipped.saturating_sub(count)).filter(|_| skipped > 0);
        Ok(Strip { segments, skipped, total, earlier, later: base(skipped + count) })
    })
}

impl SegmentFacts {
    /// Of a span that only the bucket has of `log`, and that so many bytes follow.
    pub fn of_span(
        log: &Log,
        offsets: Range<Offset>,
        bytes: u64,
        newest: Timestamp,
        later_bytes: u64,
    ) -> Self {
        let Limits { age, bytes: floor } = Limits::of_retention(&log.config());
        let clock = &log.parts.state.env().clock;
        let (until, bytes_to_come) =
            (age.map(|age| newest.plus(age)), floor.map(|floor| floor.saturating_sub(later_bytes)));
        let retention = match (until, bytes_to_come) {
            (None, None) => Retention::Unlimited,
            (_, Some(0)) => Retention::Due(Cause::Size),
            (Some(until), _) if Some(until) < clock.age_time() => Retention::Due(Cause::Age),
            (Some(until), _) if until < clock.date() => Retention::Held,
            _ => Retention::Kept { newest, until, bytes_to_come },
        };
        let (Range { start: base, end }, as_of, tier) = (offsets, clock.date(), Some(Tier::Bucket));
        let (active, compaction, failure) = Default::default();
        let status =
            SegmentStatus { base, end, bytes, active, retention, compaction, failure, as_of, tier };
        let (due, last_time) = (matches!(retention, Retention::Due(_)), Some(newest.0));
        Self {
            base: base.0,
            end: end.0,
            bytes,
            why: status.to_string(),
            due,
            last_time,
            ..Self::default()
        }
    }

    fn look_into(&mut self, span: &Span, has_gaps: bool) -> Result<()> {
        // First, because what follows reads from it.
        self.cached = span.segment.cached_share();
        self.first_time =
            span.segment.earliest_in(TIMED_BYTES, 16 * TIMED_BYTES)?.map(|time| time.0);
        self.is_first_time_sampled = span.size > TIMED_BYTES as u64;
        self.last_time = span.segment.newest()?.map(|entry| entry.timestamp.0);
        self.index_entries = span.segment.index_counts()?.0;
        let offsets = self.end - self.base;
        let bands = if has_gaps { BANDS.min(offsets) } else { 0 };
        for band in 0..bands {
            let edge = |band| self.base + (u128::from(offsets) * band / u128::from(bands)) as u64;
            let (share, is_exact) = density(span, edge(band.into())..edge(u128::from(band) + 1))?;
            self.bands.push(share);
            self.estimated |= !is_exact;
        }
        Ok(())
    }
}

/// The share of `offsets` that have a record, and whether all their batches were counted. A batch's
/// records count as spread evenly over its offsets.
fn density(span: &Span, offsets: Range<u64>) -> Result<(f64, bool)> {
    let segment = &span.segment;
    let mut next = segment.seek(Offset(offsets.start), segment.size(), Patience::Wait)?;
    let (mut records, mut counted) = (0.0, 0);
    while let Some((mut scan, batch)) = next.filter(|(_, batch)| batch.base_offset.0 < offsets.end)
    {
        let (first, end) = (batch.base_offset.0, batch.next_offset().0);
        if counted == BAND_BATCHES {
            return Ok((records / (first - offsets.start) as f64, false));
        }
        let inside = end.min(offsets.end) - first.max(offsets.start);
        records += f64::from(batch.count) * inside as f64 / (end - first) as f64;
        counted += 1;
        next = scan.next()?.map(|batch| (scan, batch));
    }
    Ok((records / (offsets.end - offsets.start) as f64, true))
}
