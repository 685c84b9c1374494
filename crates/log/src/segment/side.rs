//! `.cut` files, which keep the bytes that recovery or repair takes out of a segment.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::error::if_found;
use crate::fs::{Disk, File, Mode};
use crate::{Position, Result};

/// A name for what lay at `position` in `segment`, that no earlier cut has.
pub(crate) fn side_path(disk: &Disk, segment: &Path, position: Position) -> Result<PathBuf> {
    let named = |attempt| segment.with_extension(format!("{position}-{attempt}.cut"));
    let mut attempt = 1;
    while if_found(disk.stat(&named(attempt)))?.is_some() {
        attempt += 1;
    }
    Ok(named(attempt))
}

/// Copies `bytes` of a segment to a side file, durably. There is none if they are all zeros.
pub(crate) fn keep_aside(
    disk: &Disk,
    segment: &File,
    bytes: Range<Position>,
) -> Result<Option<PathBuf>> {
    let (path, mut side) = (side_path(disk, &segment.path, bytes.start)?, None::<File>);
    segment.pieces(bytes.clone(), |at, piece| {
        if side.is_none() && piece.iter().any(|&byte| byte != 0) {
            side = Some(disk.open(&path, Mode::Create)?);
        }
        side.iter().try_for_each(|side| side.write_at(Position(at.0 - bytes.start.0), [piece, &[]]))
    })?;
    let Some(side) = side else { return Ok(None) };
    side.sync()?;
    disk.sync_dir(path.parent().unwrap_or(&path))?;
    Ok(Some(path))
}
