//! Splitting a segment whose offsets lie too far apart for its indexes.
//!
//! An index holds an offset in 31 bits, counted from the segment's base. Kafka before 2.0 could
//! write a segment that needs more, when it compacted a log or copied a compacted one. The pieces
//! replace it as the segments of a compaction do, so a crash leaves either it or them.

use std::path::Path;
use std::sync::Arc;

use crate::checkpoint::{Recorded, SegmentList};
use crate::error::shown;
use crate::fs::{Disk, Mode};
use crate::inventory::Inventory;
use crate::segment::{MISPLACED, Scan, keep_aside};
use crate::{Error, Offset, Patience, Position, Result, layout};

/// Whether a segment that begins at `base` is too narrow for the offsets before `end`.
pub(crate) fn is_too_wide(base: Offset, end: Offset) -> bool {
    end.0.saturating_sub(base.0) > 1 << 31
}

pub(crate) struct Splitter<'a> {
    pub disk: &'a Disk,
    pub dir: &'a Path,
    pub recorded: &'a Recorded,
    /// Whether the log may have been compacted and was not closed, so that nothing says where it ends.
    pub may_end_anywhere: bool,
}

impl Splitter<'_> {
    /// Splits the segments that need it, and returns whether there were any. `files` must be tidy.
    pub fn run(&self, files: &mut Inventory) -> Result<bool> {
        let (bases, mut has_split) = (files.offsets(layout::LOG), false);
        for (place, &base) in bases.iter().enumerate() {
            let next = bases.get(place + 1).copied();
            let Some(end) = next.or(self.kafkas_end()).filter(|&end| is_too_wide(base, end)) else {
                continue;
            };
            if !self.is_listed(base)? && self.split(base, end, next.is_none())? {
                *files = Inventory::take(self.disk, self.dir)?;
                files.tidy(self.disk, self.dir)?;
                has_split = true;
            }
        }
        Ok(has_split)
    }

    /// How far the log may reach, if Kafka had it last. An offset beyond that is damage.
    fn kafkas_end(&self) -> Option<Offset> {
        let known = self.recorded.flushed.filter(|_| !self.may_end_anywhere);
        self.recorded.durable.is_none().then_some(known.unwrap_or(Offset(u64::MAX)))
    }

    /// A listed segment has been here before, so it need not be read at each start.
    fn is_listed(&self, base: Offset) -> Result<bool> {
        let list =
            SegmentList::read(self.disk, self.dir)?.0.filter(|list| list.is_about(self.recorded));
        Ok(list.is_some_and(|list| list.segments.iter().any(|listed| listed.base == base)))
    }

    /// Leaves the pieces as swaps, unless the segment is narrow enough or is damaged.
    fn split(&self, base: Offset, end: Offset, is_last: bool) -> Result<bool> {
        let (disk, path) = (self.disk, layout::file(self.dir, base, layout::LOG));
        let (file, stat) = (Arc::new(disk.open(&path, Mode::Read)?), disk.stat(&path)?);
        let size = Position(stat.size);
        let mut scan = Scan::new(file.clone(), base, Position(0)..size, Patience::Wait).until(end);
        let mut pieces = vec![(base, Position(0))];
        loop {
            match scan.next() {
                Ok(Some(batch)) if is_too_wide(pieces[pieces.len() - 1].0, batch.next_offset()) => {
                    pieces.push((batch.base_offset, scan.position()));
                }
                Ok(Some(_)) => {}
                Ok(None) => break,
                // Only the last segment may end in a torn write. One with a wrong offset is not torn.
                Err(Error::Damaged { fault, .. }) if is_last && fault != MISPLACED => break,
                Err(Error::Damaged { .. }) => return Ok(false),
                Err(error) => return Err(error),
            }
        }
        if pieces.len() == 1 {
            return Ok(false);
        }
        let good = scan.position();
        if let Some(side) = keep_aside(disk, &file, good..size)? {
            tracing::warn!(
                "{} ends in bytes that are no batch; they are in {}",
                shown(&path),
                shown(&side)
            );
        }
        let draft =
            |base| layout::file(self.dir, base, layout::LOG).with_added_extension(layout::CLEANED);
        let ends = pieces.iter().skip(1).map(|&(_, start)| start).chain([good]);
        for (&(base, start), end) in pieces.iter().zip(ends) {
            let piece = disk.recreate(&draft(base))?;
            file.pieces(start..end, |at, bytes| {
                piece.write_at(Position(at.0 - start.0), [bytes, &[]])
            })?;
            // Messages without timestamps are as old as their file.
            piece.set_modified(stat.modified)?;
            piece.sync()?;
            disk.sync_dir(self.dir)?;
        }
        // The first is renamed last, because a draft voids every swap from its offset on.
        for &(base, _) in pieces.iter().rev() {
            disk.rename(&draft(base), &layout::file(self.dir, base, layout::LOG_SWAP))?;
            disk.sync_dir(self.dir)?;
        }
        tracing::info!(
            "split {} into {} segments, because its offsets lie too far apart",
            shown(&path),
            pieces.len()
        );
        Ok(true)
    }
}
