//! Producer snapshots on their way from the appender to the disk.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::producers::Producers;
use crate::segment::Home;
use crate::snapshot::{self, SnapshotEntry};
use crate::{Offset, Result, layout};

/// Producer state as of some offsets, oldest first.
#[derive(Clone, Default)]
pub(crate) struct Snapshots(VecDeque<(Offset, Arc<[SnapshotEntry]>)>);

impl Snapshots {
    /// If flushes fall this far behind, some segments go without. That only makes replays longer.
    const MOST: usize = 32;

    pub fn take(&mut self, offset: Offset, producers: &Producers) {
        self.0.drain(..usize::from(self.0.len() == Self::MOST));
        self.0.push_back((offset, producers.snapshot().into()));
    }

    pub fn offsets(&self) -> impl DoubleEndedIterator<Item = Offset> {
        self.0.iter().map(|&(offset, _)| offset)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn forget_through(&mut self, saved: Offset) {
        self.0.retain(|(offset, _)| *offset > saved);
    }

    /// They are durable once the log's directory is synced.
    pub fn write(&self, home: &Home) -> Result<()> {
        self.0.iter().try_for_each(|(offset, entries)| write_snapshot(home, *offset, entries))
    }
}

/// It is durable once the log's directory is synced.
pub(super) fn write_snapshot(home: &Home, offset: Offset, entries: &[SnapshotEntry]) -> Result<()> {
    snapshot::write(&home.env.disk, &layout::file(&home.dir, offset, layout::SNAPSHOT), entries)
}
