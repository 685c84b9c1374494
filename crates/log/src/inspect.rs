//! Reading single files as they are, without opening a store and without changing anything.

use std::path::Path;

use chiplog_record::Batch;

use crate::fs::{Disk, Mode};
use crate::segment::{Entry, Scan};
pub use crate::segment::{OffsetEntry, TimeEntry};
pub use crate::snapshot::SnapshotEntry;
use crate::{Aborted, Error, Offset, Position, Result, layout, snapshot};

/// Hands each batch of a segment file to `visit`, with its position. CRCs are not checked.
pub fn batches<E: From<Error>>(
    path: &Path,
    mut visit: impl FnMut(Position, Batch<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let disk = Disk::os();
    let bytes = Position(0)..Position(disk.stat(path)?.size);
    let mut scan = Scan::in_any_order(disk.open(path, Mode::Read)?.into(), bytes);
    while scan.next()?.is_some() {
        let position = scan.position();
        scan.with_unchecked_batch(|batch| Ok(visit(position, batch)))??;
    }
    Ok(())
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
fn entries<E: Entry>(path: &Path) -> Result<Vec<E>> {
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
