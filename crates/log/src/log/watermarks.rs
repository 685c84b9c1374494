//! A log's ends, and the rules by which each moves. No I/O, no clock.

use std::collections::{BTreeMap, VecDeque};

use crate::checkpoint::Recorded;
use crate::producers::TransactionEvent;
use crate::segment::{FlushPoint, Segment};
use crate::{Durability, Ends, LogConfig, Offset, Position, Timestamp};

/// So many of the latest batches can be found without a lookup.
const REMEMBERED: usize = 8;

pub(crate) struct Watermarks {
    // Invariant: flushed <= durable <= committed <= end, and start <= high_watermark <= committed.
    // Within one generation, none of them falls.
    start: Offset,
    flushed: Offset,
    durable: Mark,
    committed: Mark,
    end: Mark,
    high_watermark: Offset,
    generation: u64,

    /// Where the flushed end lies, if that is known.
    place: Option<FlushPoint>,
    /// Where the latest batches begin, which is where those who follow the log ask next.
    recent: VecDeque<Mark>,
    /// The end of the last append that is committed only once it is durable.
    must_sync: Offset,
    /// How far the caller says that the ISR has come.
    replicated: Offset,
    /// Whether the caller says that there is no other replica to wait for.
    is_alone: bool,
    /// The first offset of each transaction that readers cannot see the end of, and its marker's.
    transactions: BTreeMap<Offset, Option<Offset>>,
    /// Since when the first of those has kept the LSO where it is.
    held_since: Option<Timestamp>,
    /// Below this offset, compaction has left no key twice. `None` if it has never begun, here or
    /// on a leader whose gaps were copied.
    cleaned: Option<Offset>,
}

/// An end whose place in the files is known, so that reading up to it takes no lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    pub offset: Offset,
    /// The base of the segment that `position` is in.
    pub segment: Offset,
    pub position: Position,
}

impl Mark {
    pub fn start_of(segment: &Segment) -> Self {
        Self { offset: segment.base, segment: segment.base, position: Position(0) }
    }

    pub fn end_of(segment: &Segment, offset: Offset) -> Self {
        Self { offset, segment: segment.base, position: segment.size() }
    }
}

impl Watermarks {
    /// For a log in which everything up to `end` is durable.
    pub fn new(start: Offset, end: Mark, recorded: Recorded) -> Self {
        let flushed = recorded.flushed.unwrap_or_default();
        let within = |cleaned| if cleaned <= end.offset { cleaned } else { Offset(0) };
        Self {
            start,
            flushed: flushed.min(end.offset),
            durable: end,
            committed: end,
            end,
            high_watermark: start,
            generation: recorded.generation,
            place: recorded.place.filter(|_| flushed <= end.offset),
            recent: VecDeque::new(),
            must_sync: end.offset,
            replicated: recorded.high_watermark.unwrap_or(start).min(end.offset),
            is_alone: false,
            transactions: BTreeMap::new(),
            held_since: None,
            cleaned: recorded.cleaned.map(within),
        }
    }

    pub fn ends(&self) -> Ends {
        let undecided = self.transactions.keys().next().map(|&first| first.max(self.start));
        Ends {
            start: self.start,
            end: self.end.offset,
            durable: self.durable.offset,
            flushed: self.flushed,
            committed: self.committed.offset,
            high_watermark: self.high_watermark,
            last_stable: undecided
                .map_or(self.high_watermark, |first| first.min(self.high_watermark)),
            generation: self.generation,
        }
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn end(&self) -> Mark {
        self.end
    }

    pub fn durable(&self) -> Mark {
        self.durable
    }

    pub fn place(&self) -> Option<FlushPoint> {
        self.place
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn cleaned(&self) -> Option<Offset> {
        self.cleaned
    }

    pub fn held_since(&self) -> Option<Timestamp> {
        self.held_since
    }

    /// Where `offset` lies in the segment with this `base`, if that takes no lookup.
    pub fn position_of(&self, offset: Offset, base: Offset, is_active: bool) -> Option<Position> {
        // Compaction moves the batches of closed segments.
        let recent = self.recent.iter().filter(|_| is_active);
        let mut marks = [&self.end, &self.committed].into_iter().chain(recent);
        marks.find(|mark| mark.offset == offset && mark.segment == base).map(|mark| mark.position)
    }

    /// Whether one of the latest batches begins at `offset`, at most `max_bytes` before the end.
    pub fn is_recent(&self, offset: Offset, max_bytes: usize) -> bool {
        self.recent.iter().any(|mark| {
            (mark.offset, mark.segment) == (offset, self.end.segment)
                && mark.position.until(self.end.position) <= max_bytes
        })
    }

    /// Moves the end past one more batch. Returns whether that is committed only once it is durable.
    pub fn append(&mut self, end: Mark, is_transactional: bool, config: &LogConfig) -> bool {
        self.recent.truncate(REMEMBERED - 1);
        self.recent.push_front(std::mem::replace(&mut self.end, end));
        let must_sync = config.durability == Durability::Synced
            || is_transactional
            || end.offset.0 - self.durable.offset.max(self.must_sync).0 >= config.flush_messages;
        if must_sync {
            self.must_sync = end.offset;
        }
        must_sync
    }

    /// Moves the end to the start of a new active segment.
    pub fn roll(&mut self, segment: &Segment) {
        self.end = Mark::start_of(segment);
    }

    pub fn track_transaction(&mut self, event: Option<TransactionEvent>) {
        self.transactions.extend(event.map(|event| (event.first, event.marker)));
    }

    /// Forgets all transactions but those that are open, and begin at these offsets.
    pub fn reset_transactions(&mut self, open: impl Iterator<Item = Offset>) {
        self.transactions = open.map(|first| (first, None)).collect();
    }

    pub fn raise_start(&mut self, start: Offset) {
        self.start = self.start.max(start);
    }

    pub fn raise_durable(&mut self, end: Mark) {
        self.durable = self.durable.max(end);
    }

    /// Returns whether the flushed end has risen.
    pub fn set_flushed(&mut self, end: Offset, place: FlushPoint) -> bool {
        self.place = Some(place);
        std::mem::replace(&mut self.flushed, end) < end
    }

    /// Lets the high watermark of a replicated log rise to `offset`.
    pub fn raise_replicated(&mut self, offset: Offset) {
        self.replicated = offset.min(self.end.offset).max(self.replicated);
    }

    pub fn set_alone(&mut self, is_alone: bool) {
        self.is_alone = is_alone;
    }

    /// From here on, a gap in the log is no loss.
    pub fn expect_gaps(&mut self) {
        self.cleaned.get_or_insert_default();
    }

    pub fn set_cleaned(&mut self, end: Offset) {
        self.cleaned = Some(end);
    }

    /// Begins a new `generation`, in which the log is durable up to `end` and has no more.
    pub fn truncate(&mut self, end: Mark, generation: u64) {
        (self.end, self.committed, self.durable) = (end, end, end);
        self.recent.clear();
        (self.flushed, self.place) = (self.flushed.min(end.segment), None);
        let others =
            [&mut self.start, &mut self.high_watermark, &mut self.replicated, &mut self.must_sync];
        for offset in others.into_iter().chain(&mut self.cleaned) {
            *offset = end.offset.min(*offset);
        }
        self.generation = generation;
    }

    /// Advances the committed end, the high watermark and the LSO, which follow from the others.
    pub fn advance(&mut self, is_replicated: bool) {
        let waits = self.durable.offset < self.must_sync;
        self.committed = self.committed.max(if waits { self.durable } else { self.end });
        let bound = if is_replicated && !self.is_alone { self.replicated } else { self.end.offset };
        self.high_watermark = self.high_watermark.max(bound.min(self.committed.offset));
        if !self.transactions.is_empty() {
            let visible = self.high_watermark;
            self.transactions.retain(|_, marker| marker.is_none_or(|marker| marker >= visible));
        }
        debug_assert!(self.flushed <= self.durable.offset && self.committed <= self.end);
        debug_assert!((self.start..=self.committed.offset).contains(&self.high_watermark));
    }

    /// Keeps the time since which a transaction holds the LSO back, after a change of the ends.
    pub fn time_lso(&mut self, before: &Ends, after: &Ends, now: impl FnOnce() -> Timestamp) {
        if after.last_stable == after.high_watermark {
            self.held_since = None;
        } else if self.held_since.is_none() || before.last_stable != after.last_stable {
            self.held_since = Some(now());
        }
    }
}
