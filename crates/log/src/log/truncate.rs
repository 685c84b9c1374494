//! Cutting off the end of a log, as a follower does when its leader has other records there.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::append::LogAppender;
use super::commit::Committer;
use super::flush::{Flusher, Upkeep};
use super::recorder::Recorder;
use super::replay;
use super::state::LogState;
use super::watermarks::Mark;
use super::writer::Writer;
use crate::census::Census;
use crate::checkpoint::Awaited;
use crate::inventory::Inventory;
use crate::segment::{Segment, keep_aside};
use crate::{Error, Offset, Patience, Position, Result, layout};

/// The only way in which a log's ends fall. It keeps no state between calls.
pub(crate) struct Truncator<'a> {
    pub state: &'a LogState,
    pub committer: &'a Committer,
    pub appender: &'a LogAppender,
    pub flusher: &'a Flusher,
    pub recorder: &'a Recorder,
    pub census: &'a Arc<Census>,
}

impl Truncator<'_> {
    /// Removes every batch that reaches `offset`, durably, and raises the generation.
    pub fn truncate(&self, offset: Offset) -> Result<()> {
        self.cut_at(offset, |_, _| Ok(()))
    }

    /// The same, but first copies those batches to `.cut` files in the log's directory, and returns
    /// their paths.
    pub fn truncate_keeping(&self, offset: Offset) -> Result<Vec<PathBuf>> {
        let (disk, mut paths) = (&self.state.env().disk, Vec::new());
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
        let (mut upkeep, mut writer) = (self.flusher.lock(), self.appender.lock());
        // The cut forgets where the flushed end lies, and so which closed segments may have zeros.
        self.committer.end_runways()?;
        self.committer.sync_to_end()?;
        let mut view = self.state.view();
        let ends = view.marks.ends();
        if offset < ends.start {
            return Err(Error::OutOfRange { requested: offset, available: ends.start..ends.end });
        }
        if offset >= ends.end {
            view.epochs.truncate(offset);
            drop(view);
            return upkeep.save_truncation();
        }
        let old = view.segments.starting_at(offset);
        drop(view);

        // After a failover, thousands of logs may be truncated.
        let (saver, size) = (self.recorder.announce_save(), old[0].size());
        let kept =
            old[0].seek(offset, size, Patience::Wait)?.map_or(size, |(scan, _)| scan.position());
        before(&old[0], kept)?;
        old[1..].iter().try_for_each(|segment| before(segment, Position(0)))?;
        let shortened = Segment::open(&self.state.home, old[0].base, kept);
        shortened.recover(None, |_, _, _| Ok(()))?;
        let (mut aborts, end) = (Vec::new(), shortened.end()?);
        old[0].find_aborts(Offset(0)..Offset(u64::MAX), &mut aborts)?;
        aborts.into_iter().filter(|abort| abort.marker < end).for_each(|a| shortened.add_abort(a));
        let cut = self.cut(&mut upkeep, &mut writer, &old, shortened, saver);
        cut.map_err(|error| self.state.fail(error))
    }

    /// Puts `shortened` in the place of the `old` segments, which are the last of the log.
    fn cut(
        &self,
        upkeep: &mut Upkeep,
        writer: &mut Writer,
        old: &[Arc<Segment>],
        shortened: Arc<Segment>,
        saver: Awaited<'_>,
    ) -> Result<()> {
        let (disk, dir) = (&self.state.env().disk, &self.state.home.dir);
        let end = Mark::end_of(&shortened, shortened.end()?);

        // From its save on, the journal's entries for the log are void. They are all in its segments.
        let generation = self.recorder.new_generation();
        // Readers move to the shorter log before any file changes.
        let segments = self.state.update(|view| {
            view.truncate(old, shortened.clone(), end, generation);
            view.segments.clone()
        });
        for segment in old {
            segment.cut.store(true, SeqCst);
            segment.data.retire();
        }

        // First take back every promise about the bytes that are cut. A crash from here on leaves a
        // log that recovery finds somewhere between the old end and the new.
        self.recorder.record_ends();
        saver.arrive();
        self.recorder.save()?;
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

        let (producers, snapshot, later) = replay::load_producers(
            &self.state.home,
            self.census,
            &mut files,
            &segments,
            end.offset,
        )?;
        writer.restart(shortened, producers, later);
        upkeep.rewind(snapshot);
        upkeep.save_truncation()
    }
}
