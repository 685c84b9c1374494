//! Cutting off the end of a log, as a follower does when its leader has other records there.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::append::Writer;
use super::flush::Upkeep;
use super::inventory::Inventory;
use super::view::Mark;
use super::{Core, Log, replay};
use crate::checkpoint::Table;
use crate::segment::{Segment, keep_aside};
use crate::{Error, Offset, Patience, Position, Result, layout};

#[doc(hidden)]
impl Log {
    /// Removes every batch that reaches `offset`, durably, and raises the generation. Tickets and
    /// file ranges from before may then fail with [`Error::Truncated`].
    pub fn truncate(&self, offset: Offset) -> Result<()> {
        self.cut_at(offset, |_, _| Ok(()))
    }

    /// The same, but first copies those batches to `.cut` files in the log's directory, and returns
    /// their paths.
    pub fn truncate_keeping(&self, offset: Offset) -> Result<Vec<PathBuf>> {
        let (disk, mut paths) = (&self.core.env().disk, Vec::new());
        self.cut_at(offset, |segment, from| {
            paths.extend(keep_aside(disk, &*segment.data.get()?, from..segment.size())?);
            Ok(())
        })?;
        Ok(paths)
    }

    /// Shows `before` each segment that loses bytes, with the position of the first.
    fn cut_at(
        &self,
        offset: Offset,
        mut before: impl FnMut(&Segment, Position) -> Result<()>,
    ) -> Result<()> {
        let core = &self.core;
        let (mut upkeep, mut writer) = (core.upkeep.lock(), core.writer.lock());
        // The cut forgets where the flushed end lies, and so which closed segments may have zeros.
        core.end_runways()?;
        core.sync_to_end()?;
        let mut view = core.view.lock();
        let ends = view.ends();
        if offset < ends.start {
            return Err(Error::OutOfRange { requested: offset, available: ends.start..ends.end });
        }
        if offset >= ends.end {
            view.epochs.truncate(offset);
            drop(view);
            let stock = core.take_stock(&upkeep, &mut writer)?;
            return core.save_stock(&mut upkeep, stock);
        }
        let old = view.segments_from(offset);
        drop(view);

        let size = old[0].size();
        let kept =
            old[0].seek(offset, size, Patience::Wait)?.map_or(size, |(scan, _)| scan.position());
        before(&old[0], kept)?;
        old[1..].iter().try_for_each(|segment| before(segment, Position(0)))?;
        let shortened = Segment::open(&core.home, old[0].base, kept);
        shortened.recover(None, |_, _, _| Ok(()))?;
        let (mut aborts, end) = (Vec::new(), shortened.end()?);
        old[0].find_aborts(Offset(0)..Offset(u64::MAX), &mut aborts)?;
        aborts.into_iter().filter(|abort| abort.marker < end).for_each(|a| shortened.note_abort(a));
        core.cut(&mut upkeep, &mut writer, &old, shortened).map_err(|error| core.fail(error))
    }
}

impl Core {
    /// Puts `shortened` in the place of the `old` segments, which are the last of the log.
    fn cut(
        &self,
        upkeep: &mut Upkeep,
        writer: &mut Writer,
        old: &[Arc<Segment>],
        shortened: Arc<Segment>,
    ) -> Result<()> {
        let (disk, dir) = (&self.env().disk, &self.home.dir);
        let end = Mark::end_of(&shortened, shortened.end()?);

        // From its save on, the journal's entries for the log are void. They are all in its segments.
        let generation = self.env().checkpoints.change_table(Table::new_generation);
        // Readers move to the shorter log before any file changes.
        let segments = self.update(|view| {
            view.segments.truncate(view.segments.len() - old.len());
            view.segments.push_back(shortened.clone());
            view.epochs.truncate(end.offset);
            (view.end, view.committed, view.durable) = (end, end, end);
            view.recent.clear();
            (view.flushed, view.place) = (view.flushed.min(shortened.base), None);
            for offset in [
                &mut view.start,
                &mut view.high_watermark,
                &mut view.replicated,
                &mut view.must_sync,
            ]
            .into_iter()
            .chain(&mut view.cleaned)
            {
                *offset = end.offset.min(*offset);
            }
            view.generation = generation;
            view.segments.clone()
        });
        for segment in old {
            segment.cut.store(true, SeqCst);
            segment.data.retire();
        }

        // First take back every promise about the bytes that go. A crash from here on leaves a
        // log that recovery finds somewhere between the old end and the new.
        self.note_ends();
        self.env().checkpoints.save()?;
        let mut files = Inventory::take(disk, dir)?;
        files.remove_snapshots(disk, dir, |offset| offset > end.offset)?;

        for segment in old[1..].iter().rev() {
            for extension in [layout::LOG].iter().chain(&layout::INDEXES) {
                disk.remove(&layout::file(dir, segment.base, extension))?;
            }
            disk.sync_dir(dir)?;
        }
        if old[0].has_aborts() {
            disk.remove(&layout::file(dir, shortened.base, layout::TXN_INDEX))?;
            disk.sync_dir(dir)?;
        }
        shortened.data.truncate(&shortened.data.get()?, end.position)?;
        shortened.data.sync()?;

        let (producers, snapshot, later) =
            replay::load_producers(&self.home, &mut files, &segments, end.offset)?;
        self.update(|view| {
            view.transactions = producers.open_transactions().map(|first| (first, None)).collect()
        });
        (writer.active, writer.producers, writer.snapshots) = (shortened, producers, later);
        upkeep.snapshots.retain(|&offset| Some(offset) < snapshot);
        upkeep.snapshots.extend(snapshot);
        let stock = self.take_stock(upkeep, writer)?;
        self.save_stock(upkeep, stock)
    }
}
