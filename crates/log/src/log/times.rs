//! Finding records by time.

use std::cell::Cell;
use std::sync::Arc;

use super::{Core, End, Log};
use crate::segment::{Probe, Segment};
use crate::{LeaderEpoch, Offset, Patience, Result, Timestamp};

/// A record found by its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// Its offset.
    pub offset: Offset,
    /// Its time.
    pub timestamp: Timestamp,
    /// The epoch of the leader that appended it.
    pub epoch: Option<LeaderEpoch>,
}

#[doc(hidden)]
impl Log {
    /// The first record before `until` whose time is `time` or later.
    pub fn find_time(&self, time: Timestamp, until: End) -> Result<Option<Found>> {
        self.core.search(until, |segments, start| {
            let find = |index| self.core.find_time_in(segments, index, time, start).transpose();
            (0..segments.len()).find_map(find).transpose()
        })
    }

    /// The first record that has the latest time in the log, if it lies before `until`.
    pub fn find_latest_time(&self, until: End) -> Result<Option<Found>> {
        self.core.search(until, |segments, start| {
            let mut latest = None;
            for (index, segment) in segments.iter().enumerate() {
                let newest = self.core.examining(segment, Patience::Wait, || {
                    let newest = segment.newest_from(start)?;
                    self.core.check_passed(segments, index, start).map(|()| newest)
                })?;
                if newest > latest.map(|(time, _)| time) {
                    latest = newest.map(|time| (time, index));
                }
            }
            latest.map_or(Ok(None), |(time, at)| self.core.find_time_in(segments, at, time, start))
        })
    }
}

impl Core {
    /// Searches the segment at `index`, and checks the batches whose headers decided the answer.
    fn find_time_in(
        &self,
        segments: &[Arc<Segment>],
        index: usize,
        time: Timestamp,
        start: Offset,
    ) -> Result<Option<(Offset, Timestamp)>> {
        let segment = &segments[index];
        self.examining(segment, Patience::Wait, || {
            let (first, end) = (Cell::new(None), Cell::new(segment.size()));
            let found = segment.find_time_watched(time, start, |probe| {
                if let Probe::Batch(header, at) = probe {
                    first.set(first.get().or(Some(at)));
                    end.set(at + header.size);
                }
            })?;
            if let Some(first) = first.get() {
                segment.check_passage_by_time(start, first)?;
                if let Some(wound) = segment.next_wound(first)?.filter(|&wound| wound < end.get()) {
                    segment.next_wound(wound)?;
                }
                let file = segment.data.get()?;
                self.check_batches(segment, &file, first..end.get(), Patience::Wait, false)?;
            }
            if found.is_none() {
                self.check_passed(segments, index, start)?;
            }
            Ok(found)
        })
    }

    /// Fails if records of unknown times are lost in the segment at `index`, or just after it.
    fn check_passed(&self, segments: &[Arc<Segment>], index: usize, start: Offset) -> Result<()> {
        let segment = &segments[index];
        segment.check_passage_by_time(start, segment.size())?;
        match segments.get(index + 1) {
            Some(next) => self.check_end(segment, segment.end()?.max(start)..next.base),
            // The end that is lost may have had the answer.
            None if self.lost.is_some() => self.view.lock().check_writable(),
            None => Ok(()),
        }
    }

    /// Runs `find` over the segments and the log's start, again if a segment leaves meanwhile.
    fn search(
        &self,
        until: End,
        find: impl Fn(&[Arc<Segment>], Offset) -> Result<Option<(Offset, Timestamp)>>,
    ) -> Result<Option<Found>> {
        loop {
            let view = self.view.lock();
            view.check_readable()?;
            let (ends, segments) = (view.ends(), view.segments_from(view.start));
            drop(view);
            let found = find(&segments, ends.start);
            if let Some(gone) =
                segments.iter().find(|segment| found.is_err() && segment.data.is_retired())
            {
                self.await_replacement(gone, Patience::Wait)?;
                continue;
            }
            let visible = found?.filter(|&(offset, _)| offset < ends.get(until));
            let epoch = |offset| self.view.lock().epochs.at(offset);
            return Ok(visible.map(|(offset, timestamp)| Found {
                offset,
                timestamp,
                epoch: epoch(offset),
            }));
        }
    }
}
