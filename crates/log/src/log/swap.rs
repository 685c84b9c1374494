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

use super::discard::discard;
use super::flush::Flusher;
use super::pass::CompactionPass;
use super::state::LogState;
use crate::inventory::Inventory;
use crate::segment::{Draft, Segment};
use crate::{Offset, Result, layout};

/// The only part of compaction that makes or changes names in the log's directory.
pub(super) struct Swapper<'a> {
    pub state: &'a LogState,
    pub flusher: &'a Flusher,
}

impl Swapper<'_> {
    pub fn remove_drafts(&self) -> Result<()> {
        let (_upkeep, disk, dir) =
            (self.flusher.lock(), &self.state.env().disk, &self.state.home.dir);
        self.state.check_writable()?;
        Inventory::take(disk, dir)?.remove(disk, dir, |_, rest| rest.ends_with(layout::CLEANED))
    }

    pub fn create_draft(&self, base: Offset) -> Result<Draft> {
        let _upkeep = self.flusher.lock();
        self.state.check_writable()?;
        Draft::create(&self.state.home, base)
    }

    /// Replaces `old`, which are neighbours, with `drafts`, which are closed.
    pub fn swap(
        &self,
        pass: &CompactionPass<'_>,
        old: &[Arc<Segment>],
        drafts: Vec<Draft>,
    ) -> Result<()> {
        let mut upkeep = self.flusher.lock();
        pass.check_still_wanted()?;
        let is_same_log = self.state.view().marks.generation() == pass.survey.ends.generation;
        if !is_same_log || old.iter().any(|segment| segment.data.is_retired()) {
            // Retention or truncation got there first.
            return Err(self.state.home.truncated());
        }
        let new: Vec<_> = drafts.into_iter().map(Draft::finish).collect::<Result<_>>()?;
        self.state.env().disk.sync_dir(&self.state.home.dir)?;
        upkeep.unlist_segments(old[0].base..=old[old.len() - 1].base)?;

        // From here on a failure leaves a swap that only the next start can finish or undo, so the log stops.
        // The first segment is renamed last, because a `.cleaned` voids every `.swap` from its offset on.
        for segment in new.iter().rev() {
            self.rename(segment, layout::CLEANED, Some(layout::SWAP))
                .map_err(|error| self.state.fail(error))?;
        }

        self.state.replace_segments(old, &new, || {
            discard(&self.state.home, old, Some(old[0].base))?;
            new.iter().try_for_each(|segment| self.rename(segment, layout::SWAP, None))
        })?;
        upkeep.list_segments(false)
    }

    /// Changes what is added to the names of its files, durably.
    fn rename(&self, segment: &Segment, from: &str, to: Option<&str>) -> Result<()> {
        let (disk, dir) = (&self.state.env().disk, &self.state.home.dir);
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
}
