//! Putting compacted segments in the place of old ones, by Kafka's sequence of renames.
//!
//! | After | A crash leaves | The next start |
//! |---|---|---|
//! | The drafts are written | `.cleaned` files, perhaps some `.swap` | Removes both |
//! | The last `.cleaned` is `.swap` | `.swap` files, and old segments | Removes the old, and finishes |
//! | The old are `.deleted` | `.swap` files, perhaps some finished | Finishes |
//!
//! Every name is made under the upkeep lock, because the log may be removed meanwhile and its
//! directory's name given to another.

use std::sync::Arc;

use super::Core;
use super::inventory::Inventory;
use super::view::locate;
use crate::cleaning::Survey;
use crate::segment::{Draft, Segment};
use crate::{Error, Offset, Patience, Result, layout};

impl Core {
    pub(super) fn prepare_for_swaps(&self) -> Result<()> {
        // A leftover `.cleaned` would make the next start discard a swap that was committed.
        self.remove_drafts()?;
        self.check_last_batches()?;
        // From here on its gaps are no loss, even if the pass ends early.
        self.view.lock().cleaned.get_or_insert_default();
        // Above the flushed end, replay would write to the new segments as if they were the old.
        self.flush()?;
        self.env().checkpoints.save()
    }

    pub(super) fn remove_drafts(&self) -> Result<()> {
        let (_upkeep, disk, dir) = (self.upkeep.lock(), &self.env().disk, &self.home.dir);
        self.view.lock().check_writable()?;
        Inventory::take(disk, dir)?.remove(disk, dir, |_, rest| rest.ends_with(layout::CLEANED))
    }

    pub(super) fn create_draft(&self, base: Offset) -> Result<Draft> {
        let _upkeep = self.upkeep.lock();
        self.view.lock().check_writable()?;
        Draft::create(&self.home, base)
    }

    /// Replaces `old`, which are neighbours, with `drafts`, which are closed.
    pub(super) fn swap(
        &self,
        survey: &Survey,
        old: &[Arc<Segment>],
        drafts: Vec<Draft>,
    ) -> Result<()> {
        let mut upkeep = self.upkeep.lock();
        self.check_still_wanted(survey)?;
        let is_same_log = self.view.lock().generation == survey.ends.generation;
        if !is_same_log || old.iter().any(|segment| segment.data.is_retired()) {
            // Retention or truncation got there first.
            return Err(Error::Truncated(self.home.name.clone()));
        }
        let new: Vec<_> = drafts.into_iter().map(Draft::finish).collect::<Result<_>>()?;
        self.env().disk.sync_dir(&self.home.dir)?;
        self.unlist_segments(&mut upkeep.listing, old[0].base..=old[old.len() - 1].base)?;

        // From here on a failure leaves a swap that only the next start can settle, so the log stops.
        // The first segment goes last, because a `.cleaned` voids every `.swap` from its offset on.
        for segment in new.iter().rev() {
            self.rename(segment, layout::CLEANED, Some(layout::SWAP))
                .map_err(|error| self.fail(error))?;
        }

        let swapping = self.swapping.lock();
        old.iter().for_each(|segment| segment.data.retire());
        let finish =
            |()| new.iter().try_for_each(|segment| self.rename(segment, layout::SWAP, None));
        self.discard(old, Some(old[0].base)).and_then(finish).map_err(|error| self.fail(error))?;

        let mut view = self.view.lock();
        let segments = &mut view.segments;
        let first = locate(segments, old[0].base);
        let later = segments.split_off(first + old.len());
        segments.truncate(first);
        segments.extend(new.into_iter().chain(later));
        drop((view, swapping));
        self.list_segments(&mut upkeep.listing, false)
    }

    /// Changes what is added to the names of its files, durably.
    fn rename(&self, segment: &Segment, from: &str, to: Option<&str>) -> Result<()> {
        let (disk, dir) = (&self.env().disk, &self.home.dir);
        let rename = |extensions: &[&str]| {
            for extension in extensions {
                let path = layout::file(dir, segment.base, extension);
                let new = path.with_added_extension(to.unwrap_or_default());
                disk.rename(&path.with_added_extension(from), &new)?;
            }
            disk.sync_dir(dir)
        };
        // Beside a `.log.swap`, the next start would remove an index as the old segment's.
        rename(&[layout::LOG])?;
        rename(&layout::INDEXES[..if segment.has_aborts() { 3 } else { 2 }])
    }

    /// For a reader that finds `retired` under its feet: returns once the view has moved on.
    pub(super) fn await_replacement(
        &self,
        retired: &Arc<Segment>,
        patience: Patience,
    ) -> Result<()> {
        let _swapping = match patience {
            Patience::Wait => self.swapping.lock(),
            Patience::CacheOnly => self.swapping.try_lock().ok_or(Error::NotCached)?,
        };
        let view = self.view.lock();
        // If it is still there, the log was closed, or failed in the middle of a swap.
        let stuck = Arc::ptr_eq(&view.segments[locate(&view.segments, retired.base)], retired);
        if stuck { view.check_writable() } else { Ok(()) }
    }
}
