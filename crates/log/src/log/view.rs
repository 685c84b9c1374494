//! What readers see of a log at one moment. No I/O, no clock.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::segments::Segments;
use super::watermarks::{Mark, Watermarks};
use crate::activity::Listed;
use crate::epochs::Epochs;
use crate::segment::Segment;
use crate::{Error, Offset, Position, Result, Timestamp};

/// The parts that must change together, and so share a lock.
pub(crate) struct View {
    pub segments: Segments,
    pub epochs: Epochs,
    pub marks: Watermarks,
    pub role: ReplicaRole,
    pub listed: Listed,
    /// Set while the log is being copied.
    pub bounds: Weak<CleaningBounds>,
    /// Set once the log has failed or is closed.
    pub stopped: Option<Error>,
    /// Set once its whole directory has failed.
    pub is_offline: bool,
}

/// What the log has been told of its place among the replicas since it was opened.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReplicaRole {
    /// Whether it takes only a leader's batches.
    pub is_following: bool,
    /// Whether it takes no appends, because its leader is handing over.
    pub is_sealed: bool,
    pub has_led: bool,
    /// The latest time by which its leader judged age.
    pub leaders_time: Option<Timestamp>,
    /// How far the caller lets compaction go, if the log is replicated.
    pub compactable: Offset,
    /// The records before this are kept elsewhere too.
    pub uploaded: Offset,
}

/// How far cleaning may go while a log is being copied.
#[derive(Debug)]
pub(crate) struct CleaningBounds {
    pub compactable: Offset,
    pub uploaded: Offset,
}

impl View {
    pub fn new(segments: Segments, epochs: Epochs, marks: Watermarks) -> Self {
        let (role, listed, bounds, stopped, is_offline) = Default::default();
        Self { segments, epochs, marks, role, listed, bounds, stopped, is_offline }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.stopped.clone().map_or(Ok(()), Err)
    }

    /// A log that has failed can still be read, unless it is offline.
    pub fn check_readable(&self) -> Result<()> {
        match &self.stopped {
            Some(closed @ Error::Closed(_)) => Err(closed.clone()),
            Some(failure) if self.is_offline => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    /// The segment and the position from which files may have changed since the last flush.
    pub fn unflushed_from(&self) -> (Offset, Position) {
        let whole = || {
            let index = self.segments.locate(self.marks.ends().flushed);
            (self.segments[index].base, Position(0))
        };
        self.marks.place().map_or_else(whole, |place| (place.segment, place.position))
    }

    /// The segments that may have changed since the last flush.
    pub fn unflushed_segments(&self) -> Vec<Arc<Segment>> {
        self.segments.starting_at(self.unflushed_from().0)
    }

    /// The bytes from `position` in the segment with the base `first` to the log's end.
    pub fn parts_after(
        &self,
        first: Offset,
        position: Position,
    ) -> Vec<(Arc<Segment>, Range<Position>)> {
        let last = self.marks.end();
        let parts = self.segments.range(self.segments.locate(first)..).filter_map(|segment| {
            let start = if segment.base == first { position } else { Position(0) };
            let end = if segment.base == last.segment { last.position } else { segment.size() };
            (start < end).then(|| (segment.clone(), start..end))
        });
        parts.collect()
    }

    /// Makes `segment` the active one.
    pub fn roll(&mut self, segment: Arc<Segment>) {
        self.marks.roll(&segment);
        self.segments.push(segment);
    }

    /// For a log start offset that is durable: forgets the epochs before it.
    pub fn trim(&mut self, start: Offset) {
        self.marks.raise_start(start);
        self.epochs.trim(self.marks.start());
    }

    /// Puts `shortened`, which reaches to `end`, in the place of the `old` segments, which are the last.
    pub fn truncate(
        &mut self,
        old: &[Arc<Segment>],
        shortened: Arc<Segment>,
        end: Mark,
        generation: u64,
    ) {
        self.segments.replace(old, [shortened]);
        self.epochs.truncate(end.offset);
        self.role.uploaded = self.role.uploaded.min(end.offset);
        self.marks.truncate(end, generation);
    }
}
