//! What readers see of a log: its segments and its ends. No I/O, no clock.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use crate::checkpoint::Recorded;
use crate::epochs::Epochs;
use crate::segment::{Place, Segment};
use crate::{Error, Offset, Position, Result, Timestamp};

/// A log's bounds at one moment. Each end is the offset after the last record that it covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ends {
    /// The first offset that can be read. There need be no record at it.
    pub start: Offset,
    /// Everything that is written. The next record gets this offset.
    pub end: Offset,
    /// What is on stable storage, in the journal or in its segments.
    pub durable: Offset,
    /// What is on stable storage in its segments, with its indexes, and so needs no recovery.
    pub flushed: Offset,
    /// What is as safe as the log's [`Durability`](crate::Durability) promises.
    pub committed: Offset,
    /// What is committed on every replica, and so may be read.
    pub high_watermark: Offset,
    /// What may be read and belongs to no undecided transaction.
    pub last_stable: Offset,
    /// Raised by each truncation. An offset names the same record only within one generation.
    #[doc(hidden)]
    pub generation: u64,
}

/// One of the [`Ends`], as a limit to read to or a goal to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// [`Ends::end`].
    Written,
    /// [`Ends::durable`].
    Durable,
    /// [`Ends::committed`].
    Committed,
    /// [`Ends::high_watermark`].
    HighWatermark,
    /// [`Ends::last_stable`].
    LastStable,
}

impl Ends {
    /// The end that `which` names.
    #[doc(hidden)]
    pub fn get(&self, which: End) -> Offset {
        match which {
            End::Written => self.end,
            End::Durable => self.durable,
            End::Committed => self.committed,
            End::HighWatermark => self.high_watermark,
            End::LastStable => self.last_stable,
        }
    }
}

/// An end whose place in the files is known, so that reading up to it takes no lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark {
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

/// Oldest first, and never empty. The last is the active one.
pub(super) type Segments = VecDeque<Arc<Segment>>;

/// The index of the segment that `offset` falls in.
pub(super) fn locate(segments: &Segments, offset: Offset) -> usize {
    locate_watched(segments, offset, |_| ())
}

/// The same, and tells `watch` each base that it compares.
pub(super) fn locate_watched(
    segments: &Segments,
    offset: Offset,
    mut watch: impl FnMut(Offset),
) -> usize {
    let early = |segment: &Arc<Segment>| {
        watch(segment.base);
        segment.base <= offset
    };
    segments.partition_point(early).saturating_sub(1)
}

pub(super) struct View {
    pub segments: Segments,
    pub epochs: Epochs,
    // Invariant: flushed <= durable <= committed <= end, and start <= high_watermark <= committed.
    pub start: Offset,
    pub flushed: Offset,
    /// Where the flushed end lies, if that is known.
    pub place: Option<Place>,
    pub durable: Mark,
    pub committed: Mark,
    pub end: Mark,
    /// Where the latest batches begin, which is where those who follow the log ask next.
    pub recent: VecDeque<Mark>,
    pub high_watermark: Offset,
    /// The end of the last append that is committed only once it is durable.
    pub must_sync: Offset,
    /// How far the caller says that the other replicas have come.
    pub replicated: Offset,
    /// Whether the caller says that there is no other replica to wait for.
    pub is_alone: bool,
    /// Whether it takes only a leader's batches.
    pub is_following: bool,
    /// Whether it takes no appends, because its leader is handing over.
    pub is_sealed: bool,
    /// Whether it has been told to lead since it was opened.
    pub has_led: bool,
    /// The latest time by which its leader judged age.
    pub leaders_time: Option<Timestamp>,
    /// How far the caller lets compaction go, if the log is replicated.
    pub compactable: Offset,
    /// The first offset of each transaction that readers cannot see the end of, and its marker's.
    pub transactions: BTreeMap<Offset, Option<Offset>>,
    /// Since when the first of those has kept the last stable offset where it is.
    pub held_since: Option<Timestamp>,
    /// Below this offset, compaction has left no key twice. `None` if it has never begun, here or
    /// on a leader whose gaps were copied.
    pub cleaned: Option<Offset>,
    pub generation: u64,
    /// Set once the log has failed or is closed.
    pub stopped: Option<Error>,
}

impl View {
    /// A log in which everything up to `end` is durable.
    pub fn new(
        segments: Segments,
        epochs: Epochs,
        start: Offset,
        end: Mark,
        recorded: Recorded,
    ) -> Self {
        let flushed = recorded.flushed.unwrap_or_default();
        Self {
            segments,
            epochs,
            start,
            flushed: flushed.min(end.offset),
            place: recorded.place.filter(|_| flushed <= end.offset),
            durable: end,
            committed: end,
            end,
            recent: VecDeque::new(),
            high_watermark: start,
            must_sync: end.offset,
            replicated: recorded.high_watermark.unwrap_or(start).min(end.offset),
            is_alone: false,
            is_following: false,
            is_sealed: false,
            has_led: false,
            leaders_time: None,
            compactable: Offset(0),
            transactions: BTreeMap::new(),
            held_since: None,
            cleaned: recorded
                .cleaned
                .map(|cleaned| if cleaned <= end.offset { cleaned } else { Offset(0) }),
            generation: recorded.generation,
            stopped: None,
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

    /// Moves the end past one more batch.
    pub fn extend_to(&mut self, end: Mark) {
        const REMEMBERED: usize = 8;
        self.recent.truncate(REMEMBERED - 1);
        self.recent.push_front(std::mem::replace(&mut self.end, end));
    }

    /// Moves the ends that follow from the others.
    pub fn settle(&mut self, replicated: bool) {
        let waits = self.durable.offset < self.must_sync;
        self.committed = self.committed.max(if waits { self.durable } else { self.end });
        let bound = if replicated && !self.is_alone { self.replicated } else { self.end.offset };
        self.high_watermark = self.high_watermark.max(bound.min(self.committed.offset));
        if !self.transactions.is_empty() {
            let visible = self.high_watermark;
            self.transactions.retain(|_, marker| marker.is_none_or(|marker| marker >= visible));
        }
        debug_assert!(self.flushed <= self.durable.offset && self.committed <= self.end);
        debug_assert!((self.start..=self.committed.offset).contains(&self.high_watermark));
    }

    pub fn check_writable(&self) -> Result<()> {
        self.stopped.clone().map_or(Ok(()), Err)
    }

    /// A log that has failed can still be read.
    pub fn check_readable(&self) -> Result<()> {
        match &self.stopped {
            Some(closed @ Error::Closed(_)) => Err(closed.clone()),
            _ => Ok(()),
        }
    }

    /// The segment and the position from which files may have changed since the last flush.
    pub fn unflushed_from(&self) -> (Offset, Position) {
        let whole = || (self.segments[locate(&self.segments, self.flushed)].base, Position(0));
        self.place.map_or_else(whole, |place| (place.segment, place.position))
    }

    /// The bytes from `position` in the segment with the base `first` to the log's end.
    pub fn parts_after(
        &self,
        first: Offset,
        position: Position,
    ) -> Vec<(Arc<Segment>, Range<Position>)> {
        let parts = self.segments.range(locate(&self.segments, first)..).filter_map(|segment| {
            let start = if segment.base == first { position } else { Position(0) };
            let end =
                if segment.base == self.end.segment { self.end.position } else { segment.size() };
            (start < end).then(|| (segment.clone(), start..end))
        });
        parts.collect()
    }

    /// The segments from the one that `offset` falls in.
    pub fn segments_from(&self, offset: Offset) -> Vec<Arc<Segment>> {
        self.segments.range(locate(&self.segments, offset)..).cloned().collect()
    }
}
