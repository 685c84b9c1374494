//! Checking the end of a log after a crash.
//!
//! The recovery point divides the log. What lies below it was synced with its indexes, so it is
//! not read now, and a fault in it is damage: it is reported and left alone. What lies above may
//! be torn, so it is read and checked, and from the first fault on it moves to a side file.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::inventory::Inventory;
use super::view::Segments;
use crate::checkpoint::Kind;
use crate::epochs::Epochs;
use crate::error::shown;
use crate::fs::{File, Mode};
use crate::segment::{Home, Segment};
use crate::{BatchError, Error, Offset, Patience, Position, Result, layout};

/// Bytes that recovery took off the end of a log, because they were not whole, intact batches or
/// came after such bytes. None of them was known to be durable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cut {
    /// The segment file.
    pub path: PathBuf,
    /// Where it was cut.
    pub position: Position,
    /// How much was cut.
    pub bytes: u64,
    /// The side file that now holds those bytes. There is none if they were all zeros.
    pub kept_in: Option<PathBuf>,
}

pub(super) struct Recovery<'a> {
    pub home: &'a Home,
    pub files: &'a mut Inventory,
    pub epochs: &'a mut Epochs,
    /// Gets the bases of the segments whose `.txnindex` may lack aborts, or have too many.
    pub doubtful: &'a mut BTreeSet<Offset>,
    /// `None` if nothing is known of the log's past.
    pub recovery_point: Option<Offset>,
}

impl Recovery<'_> {
    /// Checks the segments from the `first` on, syncs what it keeps, and cuts the rest.
    pub fn run(&mut self, segments: &mut Segments, first: usize) -> Result<Vec<Cut>> {
        let mut cuts = Vec::new();
        for index in first..segments.len() {
            let (segment, size) = (segments[index].clone(), segments[index].size());
            let gapless = self.is_gapless(index + 1 == segments.len());
            let mut expected = segment.base;
            let mut has_markers = self.files.has(segment.base, layout::TXN_INDEX);
            let fault = match segment.recover(|batch, scan| {
                scan.with_batch(|_| Ok(()))?;
                // No CRC covers the offset. One that jumped ahead would carry the log's end past
                // the recovery point, and have the good batches after it taken for a torn tail.
                if gapless && batch.magic == 2 && batch.base_offset != expected {
                    return Err(scan.damage(BatchError::Header("offset for its place in the log")));
                }
                (expected, has_markers) = (batch.next_offset(), has_markers || batch.control);
                self.epochs.observe(batch.leader_epoch, batch.base_offset);
                Ok(())
            }) {
                Err(fault @ Error::Damaged { .. })
                    if Some(segment.end()?) >= self.recovery_point =>
                {
                    Some(fault)
                }
                other => other.map(|()| None)?,
            };

            self.doubtful.extend(has_markers.then_some(segment.base));
            let (end, next) = (segment.end()?, segments.get(index + 1).map(|next| next.base));
            let torn = fault.is_some();
            if let Some(fault) = fault {
                tracing::warn!(
                    "{fault}; this lies past what is known to be durable, as a torn write would"
                );
                cuts.push(self.copy_tail(&segment, size)?);
            }
            // A zero-filled tail is no reason to doubt a next segment that follows on exactly.
            if next.is_some_and(|next| next != end && (torn || !self.explains_gap_before(next))) {
                for later in segments.drain(index + 1..).rev() {
                    cuts.push(self.set_aside(&later)?);
                }
            }

            // After `kill -9` the batches may be only in the page cache.
            let file = segment.data.get()?;
            if torn || self.home.config.load().preallocate {
                file.truncate(segment.size())?;
            }
            if size.0 > 0 {
                file.sync()?;
            }
            if index + 1 == segments.len() {
                break;
            }
            segment.seal();
        }
        self.home.env.disk.sync_dir(&self.home.dir)?;
        for Cut { path, position, bytes, kept_in } in cuts.iter().filter(|cut| cut.bytes > 0) {
            let fate = kept_in.as_ref().map_or("they were all zeros".into(), |side| {
                format!("they are in {}", shown(side))
            });
            tracing::warn!("cut {bytes} bytes off {} at byte {position}; {fate}", shown(path));
        }
        Ok(cuts)
    }

    /// Whether a segment must have every offset. Only a follower leaves gaps in an active one.
    fn is_gapless(&self, active: bool) -> bool {
        let (config, checkpoints) = (self.home.config.load(), &self.home.env.checkpoints);
        let compacted =
            config.cleanup.compact || checkpoints.get(Kind::Cleaner, &self.home.name).is_some();
        !config.replicated && self.recovery_point.is_some() && (active || !compacted)
    }

    /// A power cut can take whole batches off a segment and still leave the next one. Compaction
    /// leaves such gaps too, but only in segments that were flushed, and a flush leaves a snapshot.
    fn explains_gap_before(&self, next: Offset) -> bool {
        self.recovery_point.is_none_or(|point| point >= next)
            || self.files.offsets(layout::SNAPSHOT).last() >= Some(&next)
    }

    /// Copies what lies between the segment's last good batch and `size` to a side file.
    fn copy_tail(&self, segment: &Segment, size: Position) -> Result<Cut> {
        let (from, position) = (segment.data.get()?, segment.size());
        let path = self.side_path(segment, position);
        let (mut side, mut buffer) = (None::<File>, vec![0; 64 << 10]);
        for done in (0..position.until(size)).step_by(buffer.len()) {
            let count = buffer.len().min((position + done).until(size));
            from.read_at(position + done, &mut buffer[..count], Patience::Wait)?;
            if side.is_none() && buffer[..count].iter().any(|&byte| byte != 0) {
                side = Some(self.home.env.disk.open(&path, Mode::Create)?);
            }
            side.iter().try_for_each(|side| {
                side.write_at(Position(done as u64), [&buffer[..count], &[]])
            })?;
        }
        if let Some(side) = &side {
            side.sync()?;
            self.home.env.disk.sync_dir(&self.home.dir)?;
        }
        let bytes = position.until(size) as u64;
        Ok(Cut { path: from.path.clone(), position, bytes, kept_in: side.map(|_| path) })
    }

    /// Takes a whole segment out of the log.
    fn set_aside(&mut self, segment: &Segment) -> Result<Cut> {
        let (disk, dir) = (&self.home.env.disk, &self.home.dir);
        let (path, bytes) = (segment.data.path.clone(), segment.size().0);
        let kept_in = (bytes > 0).then(|| self.side_path(segment, Position(0)));
        match &kept_in {
            Some(side) => disk.rename(&path, side)?,
            None => disk.remove(&path)?,
        }
        disk.sync_dir(dir)?;
        self.files.remove(disk, dir, |offset, rest| {
            offset == segment.base && layout::INDEXES.contains(&rest)
        })?;
        Ok(Cut { path, position: Position(0), bytes, kept_in })
    }

    /// A name that no earlier cut has.
    fn side_path(&self, segment: &Segment, position: Position) -> PathBuf {
        let name = |attempt| format!("{position}-{attempt}.cut");
        let taken =
            (1..).take_while(|&attempt| self.files.has(segment.base, &name(attempt))).count();
        layout::file(&self.home.dir, segment.base, &name(taken + 1))
    }
}
