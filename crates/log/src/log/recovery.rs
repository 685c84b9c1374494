//! Checking the end of a log after a crash.
//!
//! | Where | What is known | It is | A fault there |
//! |---|---|---|---|
//! | Below the flushed end | It was synced with its indexes | Not read | Is for its first reader or the scrub to find |
//! | Below the durable end | It was synced, or has been replayed | Read and indexed | Is damage. The log stops before it, and nothing is changed |
//! | Beyond | Nothing | Read, written again and synced | Is a torn write. From there on, all moves to side files |

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use super::segments::Segments;
use crate::audit::{Audit, DamagedRange, Indexed, Subject};
use crate::checkpoint::Recorded;
use crate::epochs::Epochs;
use crate::error::{if_found, shown};
use crate::inventory::Inventory;
use crate::segment::{
    FlushPoint, Home, MISPLACED, Resumed, Segment, is_runway, keep_aside, side_path,
};
use crate::split::is_too_wide;
use crate::{Error, Offset, Position, Result, layout};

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
    pub recorded: Recorded,
    pub outcome: Recovered,
}

#[derive(Default)]
pub(super) struct Recovered {
    pub cuts: Vec<Cut>,
    pub damage: Option<Error>,
    /// The bases of the segments whose `.txnindex` may lack aborts, or have too many. Each comes
    /// with the offset from which that is so.
    pub doubtful: BTreeMap<Offset, Offset>,
    /// Whether a segment past the flushed end rightly ends short of the next.
    pub has_unflushed_gap: bool,
}

/// What reading one segment found.
struct Checked {
    fault: Option<Error>,
    /// Where the batches begin that were not known to be durable.
    unsynced: Option<Position>,
}

impl Recovery<'_> {
    /// Checks what lies past the flushed end, syncs what it keeps, and cuts the rest. `clean` says
    /// that the last run closed the log.
    pub fn run(mut self, segments: &mut Segments, clean: bool) -> Result<Recovered> {
        let (last, flushed) = (segments.len() - 1, self.recorded.flushed);
        let placed = self
            .recorded
            .place
            .and_then(|place| segments.iter().position(|s| s.base == place.segment));
        let first = match placed {
            Some(index) => index,
            None if !clean => segments.locate(flushed.unwrap_or_default()),
            None if segments[last].load().is_err() => last,
            None if flushed
                .is_some_and(|point| segments[last].end().is_ok_and(|end| end > point)) =>
            {
                last
            }
            // The last segment is gone.
            None if self.recorded.durable > Some(segments[last].end()?) => last,
            None => return Ok(self.outcome),
        };
        if let Some(before) = first.checked_sub(1).filter(|_| placed.is_none()) {
            // It may have rolled after its last flush, and lack its last time entry.
            segments[before].end()?;
        }

        let mut index = first;
        while let Some(segment) = segments.get(index).cloned() {
            index += 1;
            let (size, next) = (segment.size(), segments.get(index).map(|next| next.base));
            let Checked { fault, unsynced } = self.check(&segment, next.is_none())?;
            let end = segment.end()?;
            let breaks_off = next.is_some_and(|next| {
                next != end && (fault.is_some() || !self.explains_gap(segment.base, end..next))
            });
            if let Some(damage) = self.damage(&segment, &fault, next, breaks_off)? {
                segments.keep_first(index);
                self.outcome.damage.get_or_insert(damage);
                break;
            }

            if let Some(fault) = &fault
                && !is_runway(&*segment.data.get()?, segment.size()..size, self.home.env.stride)?
            {
                tracing::warn!(
                    "{fault}; this is after the last record known to be durable, so it is treated as a write that a crash interrupted"
                );
                self.copy_tail(&segment, size)?;
            }
            for later in segments
                .keep_first(if breaks_off { index } else { segments.len() })
                .into_iter()
                .rev()
            {
                self.set_aside(&later)?;
            }
            self.keep(&segment, unsynced, fault.is_some(), clean)?;
            if index < segments.len() {
                self.outcome.has_unflushed_gap |= next != Some(end) && next > flushed;
                segment.seal();
            }
        }
        for Cut { path, position, bytes, kept_in } in
            self.outcome.cuts.iter().filter(|cut| cut.bytes > 0)
        {
            let fate = kept_in.as_ref().map_or("they were all zeros".into(), |side| {
                format!("they are in {}", shown(side))
            });
            tracing::warn!("cut {bytes} bytes off {} at byte {position}; {fate}", shown(path));
        }
        Ok(self.outcome)
    }

    /// Reads what is not flushed of a segment, up to its first fault. The segment then ends there.
    fn check(&mut self, segment: &Segment, active: bool) -> Result<Checked> {
        let Recorded { flushed, place, .. } = self.recorded;
        let flushed = flushed.zip(place).filter(|(_, place)| place.segment == segment.base);
        let resumed = flushed.map(|(end, place)| self.resume(segment, end, place));
        let resumed = resumed.transpose()?.flatten();
        let trusted = flushed.filter(|_| resumed.is_some()).map(|(end, _)| end);

        let (mut unsynced, mut has_markers) = (None, false);
        let (start, safe, gapless_from) =
            (self.recorded.start, self.recorded.safe(), self.gapless_from(active));
        let is_replicated = self.home.config.load().internal.replicated;
        let recovered = segment.recover(resumed, |batch, scan, expected| {
            scan.verify(batch)?;
            // No CRC covers the offset, so a torn write can zero it alone. One that jumped ahead would
            // carry the log's end past the durable end, and have the good batches after it cut off.
            let is_gapless = batch.magic == 2 && gapless_from.is_some_and(|from| expected >= from);
            if batch.base_offset < expected || (is_gapless && batch.base_offset > expected) {
                return Err(scan.damage(MISPLACED));
            }
            if batch.next_offset() > safe {
                unsynced.get_or_insert(scan.position());
            }
            has_markers |= batch.control;
            // It may have led an epoch without writing, and then followed an older leader's batches.
            if is_replicated
                && batch.leader_epoch.is_some_and(|e| Some(e) < self.epochs.at(batch.base_offset))
            {
                self.epochs.truncate(batch.base_offset);
            }
            // The epochs of deleted batches are forgotten, so later ones may be lower.
            self.epochs.observe(
                batch.leader_epoch.filter(|_| batch.last_offset >= start),
                batch.base_offset,
            );
            Ok(())
        });
        if has_markers || (trusted.is_none() && self.files.has(segment.base, layout::TXN_INDEX)) {
            self.outcome.doubtful.insert(segment.base, trusted.unwrap_or(segment.base));
        }
        match recovered {
            Err(fault @ Error::Damaged { .. }) => Ok(Checked { fault: Some(fault), unsynced }),
            other => other.map(|()| Checked { fault: None, unsynced }),
        }
    }

    /// The segment as it was at its flushed `end`. If a batch before that is damaged, the log will
    /// stop, but the batches after it can be served: what is derived from them is in the small files.
    fn resume(
        &mut self,
        segment: &Segment,
        end: Offset,
        place: FlushPoint,
    ) -> Result<Option<Resumed>> {
        let (disk, resumed) = (&self.home.env.disk, segment.resume(end, place)?);
        if resumed.is_some() || segment.size() < place.position {
            return Ok(resumed);
        }
        let aborts = if_found(disk.stat(&segment.aborts_path()))?.map_or(0, |stat| stat.size);
        let has_small_files = aborts == place.index_bytes()[2] as u64
            && self.files.has(end, layout::SNAPSHOT)
            && self.epochs.latest().is_some();
        if !has_small_files {
            return Ok(None);
        }
        let subject = Subject {
            path: segment.data.path.clone(),
            base: segment.base,
            size: place.position,
            next: None,
            end,
            start: self.recorded.start,
            epochs: self.epochs.clone().into(),
            witnessed: self.recorded.start..end,
            indexed: Indexed::Nothing,
            compacted: self.recorded.cleaned.is_some(),
            has_shrunk: false,
            is_short: false,
            foreign: false,
        };
        let mut audit = Audit::new(disk, subject)?;
        while !audit.is_done() {
            audit.advance(usize::MAX)?;
        }
        for DamagedRange { bytes, offsets, error, .. } in audit.verdict.damaged_ranges {
            segment.mark_damaged(bytes, offsets, error.clone());
            self.outcome.damage.get_or_insert(error);
        }
        segment.is_damaged().then(|| segment.resume_around_damage(end, place)).transpose()
    }

    /// What is wrong, if the log cannot go on after `segment` although it was durable further.
    fn damage(
        &self,
        segment: &Segment,
        fault: &Option<Error>,
        next: Option<Offset>,
        breaks_off: bool,
    ) -> Result<Option<Error>> {
        let end = segment.end()?;
        if next.is_some() && !breaks_off {
            return Ok(None);
        }
        // Kafka's recovery point has no checksum, so alone it proves no loss.
        let durable = self.recorded.durable.filter(|&durable| end < durable);
        let missing = durable.map(|durable| end..next.unwrap_or(durable));
        let lost = missing.map(|missing| Error::Lost { path: segment.data.path.clone(), missing });
        Ok(fault.clone().filter(|_| end < self.recorded.safe()).or(lost))
    }

    /// Makes the segment's file hold its good batches and no more, durably.
    fn keep(
        &self,
        segment: &Segment,
        unsynced: Option<Position>,
        is_cut: bool,
        clean: bool,
    ) -> Result<()> {
        let (file, must_shrink) =
            (segment.data.get()?, is_cut || self.home.config.load().preallocate);
        if must_shrink {
            file.truncate(segment.size())?;
        }
        // After a failed sync, the page cache shows bytes that the disk lacks and no sync would write.
        if let Some(from) = unsynced.filter(|_| self.recorded.durable.is_some()) {
            file.pieces(from..segment.size(), |at, bytes| file.write_at(at, [bytes, &[]]))?;
        }
        // Even with nothing new in it: a run that was killed may have shortened it.
        if is_cut || unsynced.is_some() || !clean { file.sync() } else { Ok(()) }
    }

    /// From where a segment must have every offset. Only a follower leaves gaps in an active one.
    fn gapless_from(&self, active: bool) -> Option<Offset> {
        let (config, cleaned) = (self.home.config.load(), self.recorded.cleaned);
        let compacted = config.cleanup.compact || cleaned.is_some();
        (!(config.internal.replicated && cleaned.is_some())
            && self.recorded.flushed.is_some()
            && (active || !compacted))
            .then_some(cleaned.unwrap_or_default())
    }

    /// A power cut can take whole batches off a segment and still leave the next one. Compaction
    /// leaves such gaps too, but only in segments that were flushed, and a follower leaves a snapshot.
    /// Kafka compacts whatever its recovery point is, and has a snapshot at each segment's base.
    /// Splitting the segment at `base` leaves a gap that no segment could span.
    fn explains_gap(&self, base: Offset, gap: Range<Offset>) -> bool {
        let Recorded { flushed, place, durable, cleaned, .. } = self.recorded;
        let is_lost = place.is_some() && !self.home.config.load().internal.replicated;
        flushed.is_none_or(|point| point >= gap.end)
            || (durable.is_none()
                && (cleaned >= Some(gap.end) || is_too_wide(base, gap.end.next())))
            || (!is_lost && self.files.offsets(layout::SNAPSHOT).last() >= Some(&gap.end))
    }

    /// Copies what lies between the segment's last good batch and `size` to a side file.
    fn copy_tail(&mut self, segment: &Segment, size: Position) -> Result<()> {
        let (from, position) = (segment.data.get()?, segment.size());
        let kept_in = keep_aside(&self.home.env.disk, &from, position..size)?;
        self.outcome.cuts.push(Cut {
            path: from.path.clone(),
            position,
            bytes: position.until(size) as u64,
            kept_in,
        });
        Ok(())
    }

    /// Takes a whole segment out of the log.
    fn set_aside(&mut self, segment: &Segment) -> Result<()> {
        let (disk, dir) = (&self.home.env.disk, &self.home.dir);
        let (path, bytes) = (segment.data.path.clone(), segment.size().0);
        let kept_in = (bytes > 0).then(|| side_path(disk, &path, Position(0))).transpose()?;
        match &kept_in {
            Some(side) => disk.rename(&path, side)?,
            None => disk.remove(&path)?,
        }
        disk.sync_dir(dir)?;
        self.files.remove(disk, dir, |offset, rest| {
            offset == segment.base && layout::INDEXES.contains(&rest)
        })?;
        self.outcome.cuts.push(Cut { path, position: Position(0), bytes, kept_in });
        Ok(())
    }
}
