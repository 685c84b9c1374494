//! Finding records by time.

use std::sync::Arc;

use super::{Core, End, Log};
use crate::segment::Segment;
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
            segments
                .iter()
                .find_map(|segment| segment.find_time(time, start).transpose())
                .transpose()
        })
    }

    /// The first record that has the latest time in the log, if it lies before `until`.
    pub fn find_latest_time(&self, until: End) -> Result<Option<Found>> {
        self.core.search(until, |segments, start| {
            let mut latest = None;
            for segment in segments {
                let newest = segment.newest_from(start)?;
                if newest > latest.map(|(time, _)| time) {
                    latest = newest.map(|time| (time, segment));
                }
            }
            latest.map_or(Ok(None), |(time, segment)| segment.find_time(time, start))
        })
    }
}

impl Core {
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
