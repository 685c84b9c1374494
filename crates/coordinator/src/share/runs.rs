//! The states of a stretch of offsets, as runs of neighbours that have the same.

use std::ops::Range;

use chiplog_record::Timestamp;
use serde::{Deserialize, Serialize};

/// Stands for one consumer of one share-partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holder(pub u64);

/// Where a record stands in its delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecordState {
    /// It waits for a consumer.
    Available,
    /// A consumer holds it until this time. That is never stored.
    #[serde(skip)]
    Acquired(Holder, Timestamp),
    /// It waits for its dead letter to be written.
    Archiving(Cause),
    /// It was accepted or archived, or the offset has no record to deliver.
    Finished,
}

/// Why a record becomes a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// A consumer has rejected it.
    Rejected,
    /// It has had all its deliveries.
    Exhausted,
}

/// Neighbouring offsets in one state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Run {
    pub offsets: Range<u64>,
    pub state: RecordState,
    /// It is 0 once they are finished, so that such runs merge.
    pub deliveries: u16,
}

/// Invariant: the runs cover `start..end()` in order, the first is not finished, and no two
/// neighbours are alike. Everything before is finished, and everything after has never been delivered.
#[derive(Clone, Debug, Default)]
pub(super) struct Runs {
    start: u64,
    all: Vec<Run>,
}

impl Run {
    /// How many offsets it has.
    pub fn count(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    pub(super) fn finish(&mut self) {
        (self.state, self.deliveries) = (RecordState::Finished, 0);
    }
}

impl Runs {
    pub fn new(start: u64) -> Self {
        Self { start, all: Vec::new() }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.all.last().map_or(self.start, |last| last.offsets.end)
    }

    /// Beginning with the run that has this offset.
    pub fn from(&self, offset: u64) -> &[Run] {
        &self.all[self.index_of(offset)..]
    }

    /// Has `edit` change these offsets, a run at a time. It is not called for those before the start.
    pub fn edit(&mut self, offsets: Range<u64>, edit: impl FnMut(&mut Run)) {
        let Range { start, end } = offsets.start.max(self.start)..offsets.end;
        if start >= end {
            return;
        } else if end > self.end() {
            let (offsets, state) = (self.end()..end, RecordState::Available);
            self.all.push(Run { offsets, state, deliveries: 0 });
        }
        let places = self.split_at(start)..self.split_at(end);
        self.all[places.clone()].iter_mut().for_each(edit);
        self.merge(places.start.saturating_sub(1)..(places.end + 1).min(self.all.len()));
        if let Some(first) = self.all.first().filter(|it| it.state == RecordState::Finished) {
            self.start = first.offsets.end;
            self.all.remove(0);
        }
    }

    fn index_of(&self, offset: u64) -> usize {
        self.all.partition_point(|run| run.offsets.end <= offset)
    }

    /// Returns the place of the run that now begins at `offset`.
    fn split_at(&mut self, offset: u64) -> usize {
        let index = self.index_of(offset);
        let Some(run) = self.all.get_mut(index).filter(|it| it.offsets.start < offset) else {
            return index;
        };
        let rest = Run { offsets: offset..run.offsets.end, ..*run };
        run.offsets.end = offset;
        self.all.insert(index + 1, rest);
        index + 1
    }

    fn merge(&mut self, places: Range<usize>) {
        let mut last = places.start;
        for index in places.start + 1..places.end {
            let run = self.all[index].clone();
            if (run.state, run.deliveries) == (self.all[last].state, self.all[last].deliveries) {
                self.all[last].offsets.end = run.offsets.end;
            } else {
                last += 1;
                self.all[last] = run;
            }
        }
        self.all.drain(last + 1..places.end);
    }
}
