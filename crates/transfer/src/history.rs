//! Using the bucket's copy of a stopped broker's partitions.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use chiplog_cluster::{Metadata, NodeId, PartitionId};
use chiplog_log::internal::transfer::Directory;
use chiplog_log::{LogName, Offset};
use chiplog_record::{Batch, Batches};

use crate::{Result, failed};

/// The histories that a directory's metadata names.
pub trait Histories {
    /// Some checked batches of `partition`, from the one that reaches `from`. They may lie before
    /// its log start offset. `None` if the history has nothing from there on.
    fn read(&self, partition: PartitionId, from: Offset) -> Result<Option<Vec<u8>>>;
}

/// A segment that has got its bytes back.
#[derive(Clone, Debug)]
pub struct RestoredSegment {
    /// Its file.
    pub path: PathBuf,
    /// What the bucket had of it.
    pub offsets: Range<Offset>,
}

/// Shows `visit` the history's batches that end within `offsets`.
pub(crate) fn for_each_batch(
    histories: &dyn Histories,
    partition: PartitionId,
    Range { start: mut next, end }: Range<Offset>,
    mut visit: impl FnMut(Batch<'_>) -> Result<()>,
) -> Result<()> {
    while next < end
        && let Some(bytes) = histories.read(partition, next)?
    {
        for batch in Batches(&bytes) {
            let batch = batch.map_err(chiplog_log::Error::from)?;
            next = batch.header.next_offset();
            if next <= end {
                visit(batch)?;
            }
        }
    }
    Ok(())
}

/// Writes the bucket's bytes over those `damaged` files of the data directory `dir` that are
/// segments. A segment's batches lie in the bucket as they do on the disk, so each goes to its old
/// place. A segment that begins elsewhere than its first batch there is replaced by a new one.
pub fn restore_segments(
    dir: &Path,
    metadata: &Metadata,
    damaged: &[PathBuf],
    histories: &dyn Histories,
    dry_run: bool,
) -> Result<Vec<RestoredSegment>> {
    let (directory, mut restored) = (Directory::ours(dir)?, Vec::new());
    for path in damaged {
        let Some((partition, start, base)) = locate(path, metadata, NodeId(directory.node_id()))
        else {
            continue;
        };
        let (mut writer, mut offsets) = (SegmentWriter::default(), None::<Range<Offset>>);
        for_each_batch(histories, partition, start.max(base)..next_base(path, base)?, |batch| {
            let (first, end) = (batch.header.base_offset, batch.header.next_offset());
            offsets.get_or_insert(first..end).end = end;
            if dry_run { Ok(()) } else { writer.write(path, &batch) }
        })?;
        writer.finish()?;
        let Some(offsets) = offsets else { continue };
        if offsets.start != base && !dry_run {
            set_aside(path)?;
        }
        restored.push(RestoredSegment { path: path.clone(), offsets });
    }
    Ok(restored)
}

/// Writes a segment from its beginning. The batches of missing segments after it go there too,
/// for as long as an index can name their positions.
#[derive(Default)]
struct SegmentWriter {
    open: Option<(PathBuf, File)>,
    position: u64,
}

impl SegmentWriter {
    /// The file is named after its first batch, and lies beside `sibling`.
    fn write(&mut self, sibling: &Path, batch: &Batch<'_>) -> Result<()> {
        let size = batch.bytes().len() as u64;
        if self.position + size > i32::MAX as u64 {
            std::mem::take(self).finish()?;
        }
        let (path, file) = match &self.open {
            Some(open) => open,
            None => {
                let path =
                    sibling.with_file_name(format!("{:020}.log", batch.header.base_offset.0));
                let open = || File::options().write(true).create(true).truncate(false).open(&path);
                let file = fs::create_dir_all(dir_of(&path)).and_then(|()| open());
                self.open.insert((path.clone(), file.map_err(failed("open", &path))?))
            }
        };
        file.write_all_at(batch.bytes(), self.position).map_err(failed("write", path))?;
        self.position += size;
        Ok(())
    }

    fn finish(self) -> Result<()> {
        let Some((path, file)) = self.open else { return Ok(()) };
        let synced = file.sync_all().and_then(|()| File::open(dir_of(&path))?.sync_all());
        Ok(synced.map_err(failed("sync", &path))?)
    }
}

/// Keeps a segment that was replaced as a `.cut` file. `repair` then removes its indexes.
fn set_aside(path: &Path) -> Result<()> {
    let free = (1..).map(|n| path.with_extension(format!("0-{n}.cut"))).find(|side| !side.exists());
    let renamed = free.filter(|_| path.exists()).map_or(Ok(()), |side| fs::rename(path, side));
    Ok(renamed.map_err(failed("rename", path))?)
}

/// A segment's partition, the log start offset of that, and the segment's base, if its replica is known to agree with the history.
fn locate(path: &Path, metadata: &Metadata, node: NodeId) -> Option<(PartitionId, Offset, Offset)> {
    let name = LogName::from_dir_name(path.parent()?.file_name()?.to_str()?)?;
    let topic = metadata.topics.values().find(|topic| topic.name == name.topic())?;
    let placed = topic.partitions.get(name.partition() as usize)?;
    let agrees = placed.unclean_epoch.is_none() || placed.isr.contains(&node);
    let partition = PartitionId { topic: topic.id, index: name.partition() };
    Some((partition, placed.remote_log().start_of_history().filter(|_| agrees)?, base_of(path)?))
}

fn dir_of(segment: &Path) -> &Path {
    segment.parent().unwrap_or(segment)
}

fn base_of(path: &Path) -> Option<Offset> {
    path.file_name()?.to_str()?.strip_suffix(".log")?.parse().ok().map(Offset)
}

/// Where the segment after the one at `path` begins.
fn next_base(path: &Path, base: Offset) -> Result<Offset> {
    let dir = dir_of(path);
    if !dir.exists() {
        return Ok(Offset(u64::MAX));
    }
    let entries = fs::read_dir(dir).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(failed("list", dir))?;
    let later =
        entries.iter().filter_map(|entry| base_of(&entry.path())).filter(|&other| other > base);
    Ok(later.min().unwrap_or(Offset(u64::MAX)))
}
