//! Watching the engine's own lookups.

use std::cell::RefCell;

use super::records::records;
use crate::log::surveying;
use crate::segment::{Probe, Segment};
use crate::{End, Fetch, Log, Offset, Patience, Position, Result, Timestamp};

/// Of a walk over segments or batches, only so many of the last steps are kept.
const KEPT: usize = 24;

/// How a fetch finds an offset.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Trace {
    pub offset: u64,
    pub segment_count: usize,
    /// The binary search for its segment.
    pub segments: Vec<SegmentProbe>,
    /// `None` if no batch reaches the offset yet.
    pub search: Option<Search>,
    /// The first record that a consumer gets. It is a later one if compaction has removed this one.
    pub record: Option<u64>,
    /// Whether a fetch needs no search, because the log remembers where its latest batches begin.
    pub remembered: bool,
    /// The bytes of that segment's file that would be sent. None beyond the high watermark.
    pub sent: Option<[u64; 2]>,
}

/// How a time is turned into an offset.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct TimeTrace {
    pub time: i64,
    pub segment_count: usize,
    /// The last of the segments that were asked for their latest time, oldest first.
    pub segments: Vec<SegmentProbe>,
    pub search: Option<Search>,
    /// The first record that has the time or a later one, and its time.
    pub found: Option<(u64, i64)>,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct SegmentProbe {
    /// Its place among the log's segments.
    pub place: usize,
    pub base: u64,
    pub last_time: Option<i64>,
}

/// A lookup inside one segment.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Search {
    pub segment: u64,
    pub segment_end: u64,
    pub segment_bytes: u64,
    /// The entries in the index that was searched.
    pub entries: usize,
    pub probes: Vec<EntryProbe>,
    /// Where the scan began, and where the batch begins that it ended on.
    pub scan_start: u64,
    pub position: u64,
    /// How many headers it read, and the last of those.
    pub header_count: usize,
    pub headers: Vec<HeaderProbe>,
}

/// An entry of the offset index has a position, and one of the time index a time.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct EntryProbe {
    pub offset: u64,
    pub position: Option<u64>,
    pub time: Option<i64>,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct HeaderProbe {
    pub position: u64,
    pub bytes: usize,
    pub base_offset: u64,
    pub last_offset: u64,
    pub time: Option<i64>,
}

/// Follows a fetch of up to `max_bytes` from `offset`.
pub fn trace(log: &Log, offset: Offset, max_bytes: usize) -> Result<Trace> {
    let page = records(log, offset, End::Written, 1)?;
    let record = page.records.first().map(|record| record.offset);
    surveying(&log.parts.state, |survey| {
        let sent = log.parts.fetcher.fetch(Fetch::new(offset, max_bytes))?.batches;
        let sent = sent.map(|range| [range.end().0 - range.size() as u64, range.end().0]);

        let (view, mut bases) = (log.parts.state.view(), Vec::new());
        view.segments.locate_watched(offset, |base| push_new(&mut bases, base));
        let place = |base| view.segments.partition_point(|segment| segment.base < base);
        let probe =
            |base: Offset| SegmentProbe { place: place(base), base: base.0, last_time: None };
        let (segments, segment_count) =
            (bases.into_iter().map(probe).collect(), view.segments.len());
        let remembered = view.marks.is_recent(offset, max_bytes);
        drop(view);

        let mut search = None;
        // Compaction may have left nothing from there to the segment's end.
        for span in survey.spans.iter().filter(|span| span.end > offset) {
            let (segment, watcher) = (&span.segment, Watcher::default());
            let watch = |probe| watcher.record(probe);
            if segment.seek_watched(offset, Position(span.size), Patience::Wait, watch)?.is_some() {
                search = Some(watcher.finish(segment, span.end, segment.index_counts()?.0));
                break;
            }
        }
        Ok(Trace { offset: offset.0, segment_count, segments, search, record, remembered, sent })
    })
}

/// Follows the search for the first record at `time` or later.
pub fn trace_time(log: &Log, time: Timestamp) -> Result<TimeTrace> {
    surveying(&log.parts.state, |survey| {
        let (segment_count, segments) = (survey.spans.len(), Vec::new());
        let mut trace =
            TimeTrace { time: time.0, segment_count, segments, search: None, found: None };
        let readable = survey.spans.iter().enumerate().filter(|(_, s)| s.end > survey.ends.start);
        for (place, span) in readable {
            let (segment, watcher) = (&span.segment, Watcher::default());
            let last_time = segment.newest()?.map(|entry| entry.timestamp.0);
            push_last(&mut trace.segments, SegmentProbe { place, base: segment.base.0, last_time });
            let found =
                segment.find_time_watched(time, survey.ends.start, |p| watcher.record(p))?;
            if let Some((offset, time)) = found {
                trace.search = Some(watcher.finish(segment, span.end, segment.index_counts()?.1));
                trace.found = (offset < survey.ends.high_watermark).then_some((offset.0, time.0));
                break;
            }
        }
        Ok(trace)
    })
}

#[derive(Default)]
struct Watcher {
    entries: RefCell<Vec<Probe>>,
    search: RefCell<Search>,
}

impl Watcher {
    fn record(&self, probe: Probe) {
        let Probe::Batch(header, Position(position)) = probe else {
            return push_new(&mut self.entries.borrow_mut(), probe);
        };
        let search = &mut *self.search.borrow_mut();
        if search.header_count == 0 {
            search.scan_start = position;
        }
        (search.position, search.header_count) = (position, search.header_count + 1);
        let (base_offset, last_offset) = (header.base_offset.0, header.last_offset.0);
        let (bytes, time) = (header.size, header.max_timestamp.map(|time| time.0));
        push_last(
            &mut search.headers,
            HeaderProbe { position, bytes, base_offset, last_offset, time },
        );
    }

    fn finish(self, segment: &Segment, end: Offset, entries: usize) -> Search {
        let probes = self.entries.into_inner().into_iter().filter_map(|probe| match probe {
            Probe::Offsets(e) => {
                Some(EntryProbe { offset: e.offset.0, position: Some(e.position.0), time: None })
            }
            Probe::Times(e) => {
                Some(EntryProbe { offset: e.offset.0, position: None, time: Some(e.timestamp.0) })
            }
            Probe::Batch(..) => None,
        });
        Search {
            segment: segment.base.0,
            segment_end: end.0,
            segment_bytes: segment.size().0,
            entries,
            probes: probes.collect(),
            ..self.search.into_inner()
        }
    }
}

/// A binary search may compare its last candidate twice.
fn push_new<T: PartialEq>(probes: &mut Vec<T>, probe: T) {
    if !probes.contains(&probe) {
        probes.push(probe);
    }
}

fn push_last<T>(steps: &mut Vec<T>, step: T) {
    steps.drain(..usize::from(steps.len() == KEPT));
    steps.push(step);
}
