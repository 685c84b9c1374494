//! Whether a new backup lacks records of the one that it replaces, which nobody meant to delete.
//!
//! That happens after a repair, after an unclean election, and when the source was restored from an
//! older copy. Retention, compaction and the deletion of a topic are believed only of a source that
//! descends from the earlier backup.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use chiplog_record::Header;

use crate::checkpoint::{Format, Recorded, Stored, Table};
use crate::fs::{Disk, Mode};
use crate::manifest::{Copy, Files, Manifest};
use crate::segment::Scan;
use crate::{Error, Id, LogName, Offset, Patience, Position, Result, layout};

/// One of the two backups.
pub(super) struct Side<'a> {
    pub dir: &'a Path,
    pub manifest: &'a Manifest,
}

/// What the new backup was made from.
#[derive(Default)]
pub(super) struct Source {
    pub table: Table,
    /// The topics that exist, with or without a log.
    pub topics: BTreeSet<Id>,
    pub has_crashed: bool,
}

/// Why `old` must be kept beside `new`, as the end of a sentence.
pub(super) fn reason_to_keep(old: &Side<'_>, new: &Side<'_>, source: &Source) -> Option<String> {
    compare(old, new, source)
        .unwrap_or_else(|error| Some(format!("it could not be compared with the new one: {error}")))
}

fn compare(old: &Side<'_>, new: &Side<'_>, source: &Source) -> Result<Option<String>> {
    if old.manifest.0.is_empty() {
        return Ok(None);
    }
    let disk = Disk::os();
    let before = Stored::read(&disk, old.dir, &disk.list(old.dir)?)?.table;
    if before.format != Format::WithLists {
        return Ok(Some("an earlier version made it, and cannot read the new one".into()));
    }
    let descends = source.table.lineage.descends_from(&before.lineage);
    for name in old.manifest.0.keys() {
        let then = before.logs.get(name).copied().unwrap_or_default();
        let now = source.table.logs.get(name).filter(|now| now.topic_id == then.topic_id);
        let deleted_below = match now {
            _ if descends != Some(true) => Offset(0),
            // Its disk was dropped.
            None if then.topic_id.is_some_and(|id| source.topics.contains(&id)) => Offset(0),
            None => continue,
            // A truncation or a repair begins a new generation.
            Some(now) if now.generation != then.generation => Offset(0),
            Some(now) => now.start.max(now.cleaned.unwrap_or_default()),
        };
        let from = then.start.max(deleted_below);
        if let Some(offset) = first_missing(&old.log(name), &new.log(name), from, now)? {
            return Ok(Some(format!(
                "it has offset {offset} of {name}, which the source has lost"
            )));
        }
    }
    // It may have users, ACLs or configs that the source has lost.
    let stranger =
        "the source is an older copy, or another node, than the one that it was made from";
    Ok((descends == Some(false)).then(|| stranger.into()))
}

/// A segment of a backup.
struct SegmentCopy {
    path: PathBuf,
    base: Offset,
    copy: Copy,
}

impl Side<'_> {
    /// The segments of a log, in order.
    fn log(&self, name: &LogName) -> Vec<SegmentCopy> {
        let segment = |(file, &copy): (&String, &Copy)| {
            let (base, _) = layout::parse_file(file).filter(|(_, rest)| *rest == layout::LOG)?;
            Some(SegmentCopy { path: self.dir.join(name.to_string()).join(file), base, copy })
        };
        self.manifest.0.get(name).into_iter().flat_map(Files::iter).filter_map(segment).collect()
    }
}

/// The first offset from `from` on whose batch `old` has and `new` does not.
fn first_missing(
    old: &[SegmentCopy],
    new: &[SegmentCopy],
    from: Offset,
    now: Option<&Recorded>,
) -> Result<Option<Offset>> {
    for segment in old.iter().filter(|old| old.copy.reach.is_none_or(|reach| reach.end > from)) {
        let rest = &new[new.partition_point(|new| new.base <= segment.base).saturating_sub(1)..];
        if rest.first().is_some_and(|first| first.is_link_to(segment)) {
            continue;
        }
        let mut kept = rest.iter().flat_map(SegmentCopy::headers);
        for header in segment.headers() {
            let header = header?;
            if header.last_offset < from {
                continue;
            }
            let is_earlier = |new: &Header| new.base_offset < header.base_offset;
            let found = kept.find(|new| !new.as_ref().is_ok_and(is_earlier)).transpose()?;
            let is_served = now.is_some_and(|now| now.start <= header.base_offset.max(from));
            if !is_served || found.is_none_or(|new| new != header) {
                return Ok(Some(header.base_offset.max(from)));
            }
        }
    }
    Ok(None)
}

impl SegmentCopy {
    fn is_link_to(&self, other: &Self) -> bool {
        let inode = |segment: &Self| segment.path.metadata().ok().map(|file| file.ino());
        inode(self).is_some_and(|ours| inode(other) == Some(ours))
    }

    /// The headers of its batches. They end at a write that was torn in the source.
    fn headers(&self) -> Box<dyn Iterator<Item = Result<Header>> + '_> {
        let bytes = Position(0)..Position(self.copy.size);
        let mut scan = match Disk::os().open(&self.path, Mode::Read) {
            Ok(file) => Scan::new(file.into(), self.base, bytes, Patience::Wait),
            Err(error) => return Box::new([Err(error)].into_iter()),
        };
        Box::new(std::iter::from_fn(move || match scan.next() {
            Err(Error::Damaged { .. }) if self.copy.original.is_none() => None,
            next => next.transpose(),
        }))
    }
}
