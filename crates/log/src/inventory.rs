//! The files in a partition's directory, and clearing away what an interrupted step left there.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;

use crate::fs::{Disk, Mode};
use crate::segment::Scan;
use crate::{Offset, Patience, Position, Result, layout};

/// The files that are named after an offset, each with what follows the offset in its name.
#[derive(Default)]
pub(crate) struct Inventory(BTreeSet<(Offset, Cow<'static, str>)>);

impl Inventory {
    pub fn take(disk: &Disk, dir: &Path) -> Result<Self> {
        let parse =
            |name: &str| layout::parse_file(name).map(|(offset, rest)| (offset, extension(rest)));
        Ok(Self(disk.list(dir)?.iter().filter_map(|entry| parse(&entry.name)).collect()))
    }

    /// The offsets of the files with this extension, in order.
    pub fn offsets(&self, extension: &str) -> Vec<Offset> {
        self.0.iter().filter(|(_, rest)| rest == extension).map(|&(offset, _)| offset).collect()
    }

    pub fn has(&self, offset: Offset, extension: &str) -> bool {
        self.0.contains(&(offset, self::extension(extension)))
    }

    /// The bases of the swaps that are committed: those below every file that is still called `.cleaned`.
    pub fn committed_swaps(&self) -> Vec<Offset> {
        let unfinished = self.first_draft();
        self.offsets(layout::LOG_SWAP)
            .into_iter()
            .filter(|&base| unfinished.is_none_or(|draft| base < draft))
            .collect()
    }

    /// Whether a swap is under way, so that segments and indexes need not belong together.
    pub fn is_swapping(&self) -> bool {
        self.0.iter().any(|(_, rest)| rest.ends_with(layout::SWAP))
    }

    /// Whether no compaction has left anything to finish or to undo.
    pub fn is_at_rest(&self) -> bool {
        !self.is_swapping() && self.first_draft().is_none()
    }

    fn first_draft(&self) -> Option<Offset> {
        self.0.iter().find(|(_, rest)| rest.ends_with(layout::CLEANED)).map(|file| file.0)
    }

    /// Finishes or undoes a deletion or a compaction that a crash interrupted, by Kafka's rules.
    pub fn tidy(&mut self, disk: &Disk, dir: &Path) -> Result<()> {
        if self.0.iter().any(|(_, rest)| matches!(rest, Cow::Owned(_))) {
            self.resolve_leftovers(disk, dir)?;
        }
        let logs = self.offsets(layout::LOG);
        self.remove(disk, dir, |offset, rest| {
            layout::INDEXES.contains(&rest) && logs.binary_search(&offset).is_err()
        })
    }

    fn resolve_leftovers(&mut self, disk: &Disk, dir: &Path) -> Result<()> {
        // The drafts are the evidence that a swap is not committed, so they are removed last.
        let unfinished = self.first_draft();
        let undecided = |offset| unfinished.is_some_and(|unfinished| offset >= unfinished);
        self.remove(disk, dir, |offset, rest| {
            layout::is_void(rest) || (rest.ends_with(layout::SWAP) && undecided(offset))
        })?;
        self.remove(disk, dir, |_, rest| rest.ends_with(layout::CLEANED))?;

        for base in self.offsets(layout::LOG_SWAP) {
            let replaced = base..end_of_swap(disk, dir, base)?.max(base.next());
            let segment_file = |rest: &str| rest == layout::LOG || layout::INDEXES.contains(&rest);
            self.remove(disk, dir, |offset, rest| {
                replaced.contains(&offset) && segment_file(rest)
            })?;
            // Until the `.log.swap` has its name, the next start would do all this again.
            self.promote(disk, dir, base, layout::LOG)?;
        }
        for extension in layout::INDEXES {
            for base in self.offsets(&format!("{extension}.swap")) {
                self.promote(disk, dir, base, extension)?;
            }
        }
        Ok(())
    }

    pub fn remove_snapshots(
        &mut self,
        disk: &Disk,
        dir: &Path,
        doomed: impl Fn(Offset) -> bool,
    ) -> Result<()> {
        self.remove(disk, dir, |offset, rest| rest == layout::SNAPSHOT && doomed(offset))
    }

    /// Removes files, durably.
    pub fn remove(
        &mut self,
        disk: &Disk,
        dir: &Path,
        doomed: impl Fn(Offset, &str) -> bool,
    ) -> Result<()> {
        let files: Vec<_> = self.0.extract_if(.., |(offset, rest)| doomed(*offset, rest)).collect();
        files
            .iter()
            .try_for_each(|(offset, rest)| disk.remove(&layout::file(dir, *offset, rest)))?;
        if files.is_empty() { Ok(()) } else { disk.sync_dir(dir) }
    }

    fn promote(&mut self, disk: &Disk, dir: &Path, base: Offset, extension: &str) -> Result<()> {
        let swap = format!("{extension}.swap");
        disk.rename(&layout::file(dir, base, &swap), &layout::file(dir, base, extension))?;
        self.0.remove(&(base, swap.into()));
        self.0.insert((base, self::extension(extension)));
        disk.sync_dir(dir)
    }
}

fn end_of_swap(disk: &Disk, dir: &Path, base: Offset) -> Result<Offset> {
    let path = layout::file(dir, base, layout::LOG_SWAP);
    let bytes = Position(0)..Position(disk.stat(&path)?.size);
    let mut scan = Scan::new(disk.open(&path, Mode::Read)?.into(), base, bytes, Patience::Wait);
    let mut end = base;
    while let Some(header) = scan.next()? {
        end = header.next_offset();
    }
    Ok(end)
}

/// Borrowed exactly if a log at rest has such files.
fn extension(text: &str) -> Cow<'static, str> {
    let mut usual = [layout::LOG, layout::SNAPSHOT].into_iter().chain(layout::INDEXES);
    usual.find(|usual| *usual == text).map_or_else(|| Cow::Owned(text.into()), Cow::Borrowed)
}
