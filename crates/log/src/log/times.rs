//! Finding records by time.

use std::cell::Cell;
use std::sync::Arc;

use super::checks::ReadChecks;
use super::state::LogState;
use crate::segment::{Probe, Segment};
use crate::{End, LeaderEpoch, Offset, Patience, Result, Timestamp};

/// A record found by its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// Its offset.
    pub offset: Offset,
    /// Its time.
    pub timestamp: Timestamp,
    /// The epoch of the leader that appended it.
    pub epoch: Option<LeaderEpoch>,
}

/// It keeps no state between calls.
pub(crate) struct TimeSearch<'a> {
    pub state: &'a LogState,
    pub checks: &'a ReadChecks,
    /// Whether records were missing at the log's end when it was opened.
    pub has_lost_end: bool,
}

impl TimeSearch<'_> {
    /// The first record before `until` whose time is `time` or later.
    pub fn find_time(&self, time: Timestamp, until: End) -> Result<Option<Found>> {
        self.search(until, |segments, start| {
            let find = |index| self.find_time_in(segments, index, time, start).transpose();
            (0..segments.len()).find_map(find).transpose()
        })
    }

    /// The first record that has the latest time in the log, if it lies before `until`.
    pub fn find_latest_time(&self, until: End) -> Result<Option<Found>> {
        self.search(until, |segments, start| {
            let mut latest = None;
            for (index, segment) in segments.iter().enumerate() {
                let newest = self.checks.examining(segment, Patience::Wait, || {
                    let newest = segment.newest_from(start)?;
                    self.check_passed(segments, index, start).map(|()| newest)
                })?;
                if newest > latest.map(|(time, _)| time) {
                    latest = newest.map(|time| (time, index));
                }
            }
            latest.map_or(Ok(None), |(time, at)| self.find_time_in(segments, at, time, start))
        })
    }

    /// Searches the segment at `index`, and checks the batches whose headers decided the answer.
    fn find_time_in(
        &self,
        segments: &[Arc<Segment>],
        index: usize,
        time: Timestamp,
        start: Offset,
    ) -> Result<Option<(Offset, Timestamp)>> {
        let segment = &segments[index];
        self.checks.examining(segment, Patience::Wait, || {
            let (first, end) = (Cell::new(None), Cell::new(segment.size()));
            let found = segment.find_time_watched(time, start, |probe| {
                if let Probe::Batch(header, at) = probe {
                    first.set(first.get().or(Some(at)));
                    end.set(at + header.size);
                }
            })?;
            if let Some(first) = first.get() {
                segment.check_passage_by_time(start, first)?;
                if let Some(damaged) =
                    segment.next_damage(first)?.filter(|&damaged| damaged < end.get())
                {
                    segment.next_damage(damaged)?;
                }
                let file = segment.data.get()?;
                self.checks.check_batches(
                    segment,
                    &file,
                    first..end.get(),
                    Patience::Wait,
                    false,
                )?;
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
            Some(next) => self.checks.check_end(segment, segment.end()?.max(start)..next.base),
            // The end that is lost may have had the answer.
            None if self.has_lost_end => self.state.check_writable(),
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
            let view = self.state.view();
            view.check_readable()?;
            let (ends, segments) =
                (view.marks.ends(), view.segments.starting_at(view.marks.start()));
            drop(view);
            let found = find(&segments, ends.start);
            if let Some(gone) =
                segments.iter().find(|segment| found.is_err() && segment.data.is_retired())
            {
                self.state.await_replacement(gone, Patience::Wait)?;
                continue;
            }
            let visible = found?.filter(|&(offset, _)| offset < until.of(ends));
            let epoch = |offset| self.state.view().epochs.at(offset);
            return Ok(visible.map(|(offset, timestamp)| Found {
                offset,
                timestamp,
                epoch: epoch(offset),
            }));
        }
    }
}
