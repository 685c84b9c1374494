//! Reading a single file of a log, as `chiplog dump` does. The file's store need not be open.

use std::path::{Path, PathBuf};

use chiplog_record::Batch;

use crate::checkpoint::Stored;
use crate::fs::{Disk, Mode};
use crate::journal::Contents;
use crate::segment::{IndexEntry, STRIDE, Scan, is_runway};
pub use crate::segment::{OffsetEntry, TimeEntry};
use crate::snapshot::SnapshotEntry;
use crate::{Aborted, Error, Offset, Position, Result, layout, snapshot};

/// Hands each batch of a segment file to `visit`, with its position. CRCs are not checked.
/// After a crash, that includes those which only the journal has. The zeros after the
/// batches of a segment that is being written fast are passed over.
pub fn batches<E: From<Error>>(
    path: &Path,
    mut visit: impl FnMut(Position, Batch<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let (disk, path) = &through_journal(path)?;
    let size = Position(disk.stat(path)?.size);
    let mut scan = Scan::in_any_order(disk.open(path, Mode::Read)?.into(), Position(0)..size);
    loop {
        let position = match scan.next() {
            Ok(Some(_)) => scan.position(),
            Err(error) if !is_runway(&scan.file, scan.position()..size, STRIDE)? => {
                return Err(error.into());
            }
            _ => return Ok(()),
        };
        scan.with_unchecked_batch(|batch| Ok(visit(position, batch)))??;
    }
}

/// A disk on which the segment at `path` has what its store's journal holds, and its path there.
fn through_journal(path: &Path) -> Result<(Disk, PathBuf)> {
    let (disk, whole) =
        (Disk::os(), std::path::absolute(path).map_err(|e| Error::io("find", path, e))?);
    let has_journal = |dir: &&Path| {
        layout::JOURNAL
            .iter()
            .any(|name| disk.stat(&dir.join(name)).is_ok_and(|stat| stat.size > 0))
    };
    let Some(dir) = whole.ancestors().nth(2).filter(has_journal) else {
        return Ok((disk, path.into()));
    };
    let contents = Contents::read(&disk, dir, &mut Stored::read(&disk, dir, &disk.list(dir)?)?)?;
    Ok((contents.overlay(&disk, dir), whole))
}

/// The entries of a `.index` file.
pub fn offset_index(path: &Path) -> Result<Vec<OffsetEntry>> {
    entries(path)
}

/// The entries of a `.timeindex` file.
pub fn time_index(path: &Path) -> Result<Vec<TimeEntry>> {
    entries(path)
}

/// The entries of a `.txnindex` file.
pub fn transaction_index(path: &Path) -> Result<Vec<Aborted>> {
    entries(path)
}

/// The entries of a `.snapshot` file.
pub fn snapshot(path: &Path) -> Result<Vec<SnapshotEntry>> {
    snapshot::read(&Disk::os(), path)
}

/// Leaves out the zeros that end an index which Kafka had preallocated.
fn entries<E: IndexEntry>(path: &Path) -> Result<Vec<E>> {
    let bytes = Disk::os().read(path)?;
    if !bytes.len().is_multiple_of(E::SIZE) {
        return Err(Error::malformed(path, "it ends inside an entry"));
    }
    let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last / E::SIZE + 1);
    let base = base_offset(path)?;
    Ok(bytes.chunks_exact(E::SIZE).take(used).map(|entry| E::decode(entry, base)).collect())
}

fn base_offset(path: &Path) -> Result<Offset> {
    let parsed = path.file_name().and_then(|name| layout::parse_file(name.to_str()?));
    let reason =
        "an index counts from the offset in its name, and this name does not begin with 20 digits";
    parsed.map(|(base, _)| base).ok_or_else(|| Error::malformed(path, reason))
}
