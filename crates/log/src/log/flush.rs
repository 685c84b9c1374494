//! Bringing everything that is derived from the log up to date on disk, and closing the log.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Core;
use super::append::Writer;
use super::listing::Listing;
use crate::agenda::AT_ONCE;
use crate::env::Chore;
use crate::epochs::Epochs;
use crate::fs::HELPING;
use crate::journal::News;
use crate::producers::Producers;
use crate::segment::{AbortsDigest, Place, Segment};
use crate::snapshot::{self, SnapshotEntry};
use crate::{Error, Offset, Position, Result, Timestamp, layout};

/// What the log's small files hold.
pub(super) struct Upkeep {
    pub opened: Timestamp,
    /// `None` if the checkpoint is missing or damaged.
    pub saved_epochs: Option<Epochs>,
    /// The offsets of the newest snapshots, oldest first. An older one stays only at a segment's base.
    pub snapshots: Vec<Offset>,
    /// Whether a flush has made files, and failed before it synced their names.
    pub unsynced_names: bool,
    /// Segments that retention took out of the log, and whose files have yet to be renamed.
    pub expired: Vec<Arc<Segment>>,
    pub listing: Listing,
}

/// Producer state as of some offsets, oldest first.
#[derive(Clone, Default)]
pub(super) struct Snapshots(VecDeque<(Offset, Arc<[SnapshotEntry]>)>);

impl Snapshots {
    /// If flushes fall this far behind, some segments go without. That only makes replays longer.
    const MOST: usize = 32;

    pub fn take(&mut self, offset: Offset, producers: &Producers) {
        self.0.drain(..usize::from(self.0.len() == Self::MOST));
        self.0.push_back((offset, producers.snapshot().into()));
    }
}

/// The log's end at one moment, and all that is derived from what lies before it.
pub(super) struct Stock {
    end: Offset,
    place: Place,
    /// Those of the segment that `place` is in.
    aborts: AbortsDigest,
    snapshots: Snapshots,
}

impl Core {
    pub(super) fn request_flush(self: &Arc<Self>) {
        if !self.flush_requested.swap(true, SeqCst) {
            self.env().chores.add(AT_ONCE, Chore::Flush(Arc::downgrade(self)));
        }
    }

    /// The flush step: moves the flushed end to where the log ends now.
    pub(crate) fn flush(&self) -> Result<()> {
        self.flush_requested.store(false, SeqCst);
        let mut upkeep = self.upkeep.lock();
        if self.is_stopped() { Ok(()) } else { self.flush_with(&mut upkeep) }
    }

    pub(super) fn flush_with(&self, upkeep: &mut Upkeep) -> Result<()> {
        let stock = self.take_stock(upkeep, &mut self.writer.lock())?;
        self.save_stock(upkeep, stock)
    }

    /// What recovery would have to read.
    pub(crate) fn unflushed_bytes(&self) -> u64 {
        self.unflushed().iter().map(|(_, bytes)| bytes.end.0 - bytes.start.0).sum()
    }

    /// Whether syncing it in one go would keep the disk from commits for long.
    pub(crate) fn has_backlog(&self) -> bool {
        self.unflushed().iter().map(|(segment, _)| segment.backlog()).sum::<usize>() > HELPING
    }

    /// Leaves little for the next sync to do, unless appends outrun the disk.
    pub(crate) fn write_back(&self) {
        for _ in (0..4).take_while(|_| self.has_backlog()) {
            self.unflushed().iter().for_each(|(segment, _)| segment.write_back());
        }
    }

    fn unflushed(&self) -> Vec<(Arc<Segment>, Range<Position>)> {
        let view = self.view.lock();
        let (segment, position) = view.unflushed_from();
        if view.stopped.is_none() { view.parts_after(segment, position) } else { Vec::new() }
    }

    pub(super) fn take_stock(&self, upkeep: &Upkeep, writer: &mut Writer) -> Result<Stock> {
        let (end, saved) =
            (self.view.lock().end.offset, upkeep.snapshots.last().copied().unwrap_or_default());
        writer.snapshots.0.retain(|(offset, _)| *offset > saved);
        let mut snapshots = writer.snapshots.clone();
        // Kafka takes a clean stop without a snapshot to mean that there are no producers.
        if snapshots.0.back().map_or(saved, |(offset, _)| *offset) < end {
            snapshots.take(end, &writer.producers);
        }
        Ok(Stock {
            end,
            place: writer.active.place()?,
            aborts: writer.active.aborts_digest(),
            snapshots,
        })
    }

    /// Syncs the batches, then saves indexes, epochs and snapshots. Up to `stock`, the log then needs no recovery.
    pub(super) fn save_stock(&self, upkeep: &mut Upkeep, stock: Stock) -> Result<()> {
        self.check_presence()?;
        self.end_runways()?;
        self.sync_to_end()?;
        self.save_derived(upkeep, &stock.snapshots).map_err(|error| self.fail_if_sync(error))?;

        let mut view = self.view.lock();
        let (generation, is_news) = (view.generation, view.flushed < stock.end);
        (view.flushed, view.place) = (stock.end, Some(stock.place));
        drop(view);
        self.note_ends();
        if is_news {
            self.env()
                .journal
                .note(self.env(), &self.entry(generation, stock.end, News::Flushed(stock.place)));
        }
        upkeep.listing.flushed = Some((stock.place.segment, stock.aborts));
        self.list_segments(&mut upkeep.listing, false).map_err(|error| self.fail_if_sync(error))
    }

    fn fail_if_sync(&self, error: Error) -> Error {
        if error.is_failed_sync() { self.fail(error) } else { error }
    }

    /// Takes the zeros off the closed segments, which nothing reads for them once they are flushed.
    pub(super) fn end_runways(&self) -> Result<()> {
        let view = self.view.lock();
        view.check_writable()?;
        let unflushed = view.segments_from(view.unflushed_from().0);
        drop(view);
        unflushed.iter().rev().skip(1).try_for_each(|closed| closed.end_runway().map(drop))
    }

    /// Gives back the room that lies ahead of the log's end, unless the log is still busy and not `pressed`.
    pub(crate) fn rest(&self, pressed: bool) -> Result<()> {
        let writer = self.writer.lock();
        if self.is_stopped() { Ok(()) } else { writer.active.rest(pressed) }
    }

    fn save_derived(&self, upkeep: &mut Upkeep, Snapshots(snapshots): &Snapshots) -> Result<()> {
        let (disk, dir) = (&self.env().disk, &self.home.dir);
        let view = self.view.lock();
        let (segments, epochs) = (view.segments.clone(), view.epochs.clone());
        drop(view);

        for segment in &segments {
            segment.save_indexes(&mut upkeep.unsynced_names)?;
        }
        if !snapshots.is_empty() {
            upkeep.unsynced_names = true;
            // Until the new flushed end is on disk, recovery wants the snapshot at the old one.
            self.drop_old_snapshots(upkeep)?;
            snapshots
                .iter()
                .try_for_each(|(offset, entries)| self.write_snapshot(*offset, entries))?;
        }
        if upkeep.saved_epochs.take().as_ref() != Some(&epochs) {
            epochs.save(disk, dir)?;
        } else if upkeep.unsynced_names {
            disk.sync_dir(dir)?;
        }
        (upkeep.saved_epochs, upkeep.unsynced_names) = (Some(epochs), false);
        upkeep.snapshots.extend(snapshots.iter().map(|(offset, _)| offset));
        Ok(())
    }

    /// Removes all but the newest of the snapshots that lie inside a segment.
    fn drop_old_snapshots(&self, upkeep: &mut Upkeep) -> Result<()> {
        while let [oldest, _, ..] = upkeep.snapshots[..] {
            if self.view.lock().segments.binary_search_by_key(&oldest, |s| s.base).is_err() {
                self.env().disk.remove(&layout::file(&self.home.dir, oldest, layout::SNAPSHOT))?;
            }
            upkeep.snapshots.remove(0);
        }
        Ok(())
    }

    pub(super) fn write_snapshot(&self, offset: Offset, entries: &[SnapshotEntry]) -> Result<()> {
        snapshot::write(
            &self.env().disk,
            &layout::file(&self.home.dir, offset, layout::SNAPSHOT),
            entries,
        )
    }

    /// Hands the log's ends to the checkpoints. The caller holds the upkeep lock.
    pub(super) fn note_ends(&self) {
        let view = self.view.lock();
        let (ends, cleaned, place) = (view.ends(), view.cleaned, view.place);
        drop(view);
        self.env().checkpoints.change(&self.home.name, |log| {
            (log.generation, log.start, log.cleaned) =
                (ends.generation, ends.start, cleaned.or(log.cleaned));
            (log.flushed, log.place) = (Some(ends.flushed), place);
            (log.durable, log.high_watermark) = (Some(ends.durable), Some(ends.high_watermark));
        });
    }

    /// Returns how many are left.
    pub(crate) fn expire_producers(&self, limit: Duration) -> usize {
        let clock = &self.env().clock;
        let opened = clock.date_of(self.upkeep.lock().opened);
        let Writer { producers, tally, .. } = &mut *self.writer.lock();
        producers.expire(clock.age_time().unwrap_or(crate::clock::NEVER), opened, limit);
        tally.count(producers);
        producers.count()
    }

    /// Leaves the files as Kafka leaves them after a clean stop. Waiting tickets complete first.
    pub(crate) fn close(&self) -> Result<()> {
        let (mut upkeep, mut writer) = (self.upkeep.lock(), self.writer.lock());
        let result = self.sync_to_end().and_then(|()| {
            writer.active.seal();
            writer.active.end_runway()?;
            let stock = self.take_stock(&upkeep, &mut writer)?;
            self.save_stock(&mut upkeep, stock)?;
            self.list_segments(&mut upkeep.listing, true)?;
            self.drop_old_snapshots(&mut upkeep)
        });
        self.shut();
        result
    }

    /// Closes the log without saving anything, because its directory is about to go.
    pub(crate) fn abandon(&self) {
        let _held = (self.upkeep.lock(), self.writer.lock());
        self.shut();
    }

    fn shut(&self) {
        let segments = self.update(|view| {
            view.stopped = Some(Error::Closed(self.home.name.clone()));
            view.segments.clone()
        });
        segments.iter().for_each(|segment| segment.data.retire());
    }
}
