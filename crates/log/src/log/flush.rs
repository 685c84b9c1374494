//! Bringing everything that is derived from the log up to date on disk, and closing the log.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Core;
use crate::agenda::AT_ONCE;
use crate::checkpoint::Kind;
use crate::env::Chore;
use crate::epochs::Epochs;
use crate::segment::Segment;
use crate::snapshot::{self, SnapshotEntry};
use crate::{Error, Offset, Result, Timestamp, layout};

/// What the log's small files hold.
pub(super) struct Upkeep {
    pub opened: Timestamp,
    /// `None` if the checkpoint is missing or damaged.
    pub saved_epochs: Option<Epochs>,
    /// The offset of the newest snapshot.
    pub saved_snapshot: Option<Offset>,
    /// Segments that retention took out of the log, and whose files have yet to be renamed.
    pub expired: Vec<Arc<Segment>>,
}

impl Core {
    pub(super) fn request_flush(self: &Arc<Self>) {
        if !self.flush_requested.swap(true, SeqCst) {
            self.env().chores.add(AT_ONCE, Chore::Flush(Arc::downgrade(self)));
        }
    }

    /// The flush step: syncs closed segments, and moves the flushed end up to the durable end.
    pub(crate) fn flush(&self) -> Result<()> {
        self.flush_requested.store(false, SeqCst);
        let mut upkeep = self.upkeep.lock();
        let stopped = self.view.lock().stopped.is_some();
        if stopped { Ok(()) } else { self.flush_with(&mut upkeep) }
    }

    pub(super) fn flush_with(&self, upkeep: &mut Upkeep) -> Result<()> {
        // Taken before the sync, so that it speaks only of durable batches.
        let snapshot = self.writer.lock().snapshot.take();
        self.sync_closed_segments()?;
        self.save_derived(upkeep, snapshot.as_ref()).inspect_err(|_| {
            let newer = &mut self.writer.lock().snapshot;
            *newer = newer.take().or(snapshot);
        })
    }

    /// Saves indexes, epochs and `snapshot`, after which what is durable needs no recovery.
    pub(super) fn save_derived(
        &self,
        upkeep: &mut Upkeep,
        snapshot: Option<&(Offset, Vec<SnapshotEntry>)>,
    ) -> Result<()> {
        let (disk, dir) = (&self.env().disk, &self.home.dir);
        let view = self.view.lock();
        let (durable, segments, epochs) =
            (view.durable.offset, view.segments.clone(), view.epochs.clone());
        drop(view);

        let mut wrote = false;
        segments.iter().rev().skip(1).try_for_each(|closed| closed.release_reserve())?;
        for segment in &segments {
            wrote |= segment.save_indexes(segment.base < durable)?;
        }
        if let Some((offset, entries)) = snapshot {
            self.write_snapshot(*offset, entries)?;
            upkeep.saved_snapshot = Some(*offset);
            wrote = true;
        }
        if upkeep.saved_epochs.as_ref() != Some(&epochs) {
            epochs.save(disk, dir)?;
            upkeep.saved_epochs = Some(epochs);
        } else if wrote {
            disk.sync_dir(dir)?;
        }
        self.view.lock().flushed = durable;
        self.note_ends();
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
        let (ends, cleaned) = (view.ends(), view.cleaned);
        drop(view);
        let (checkpoints, name) = (&self.env().checkpoints, &self.home.name);
        checkpoints.set(Kind::RecoveryPoint, name, Some(ends.flushed));
        checkpoints.set(Kind::Cleaner, name, Some(cleaned).filter(|&cleaned| cleaned > Offset(0)));
        checkpoints.set(Kind::HighWatermark, name, Some(ends.high_watermark));
        // Kafka leaves out a start that is the first segment's base. But an older file may have
        // survived its deletion, and its records would then come back.
        checkpoints.set(Kind::LogStart, name, Some(ends.start).filter(|&start| start > Offset(0)));
    }

    /// Returns how many are left.
    pub(crate) fn expire_producers(&self, limit: Duration) -> usize {
        let opened = self.upkeep.lock().opened;
        self.writer.lock().producers.expire(self.env().now(), opened, limit)
    }

    /// Leaves the files as Kafka leaves them after a clean stop. Waiting tickets complete first.
    pub(crate) fn close(&self) -> Result<()> {
        let (mut upkeep, mut writer) = (self.upkeep.lock(), self.writer.lock());
        let result = self.sync_to_end().and_then(|()| {
            if let Some((offset, entries)) = writer.snapshot.take() {
                self.write_snapshot(offset, &entries)?;
            }
            writer.active.seal();
            writer.active.release_reserve()?;
            // Kafka takes a clean stop without a snapshot to mean that there are no producers.
            let end = self.view.lock().end.offset;
            let current = end == Offset(0) || upkeep.saved_snapshot == Some(end);
            self.save_derived(
                &mut upkeep,
                (!current).then(|| (end, writer.producers.snapshot())).as_ref(),
            )?;
            // An empty active segment has had no commit to make its name durable.
            if !writer.active.named.load(SeqCst) {
                self.env().disk.sync_dir(&self.home.dir)?;
            }
            Ok(())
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
