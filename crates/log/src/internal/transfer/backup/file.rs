//! Copying one file, or what an earlier copy lacks of it.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::plan::Part;
use crate::error::if_found;
use crate::fs::{Disk, File, Mode, sys};
use crate::manifest::{Copy, Reach};
use crate::segment::Scan;
use crate::{Error, Offset, Patience, Position, Result, audit};

const PIECE: u64 = 1 << 20;
/// So much is written between syncs, which keeps the page cache and the disk free for the broker.
const SYNCED_TOGETHER: u64 = 16 * PIECE;

/// Makes `to` a durable copy. `None` if the file is derived from the segments, and has gone meanwhile.
pub(super) fn copy(
    from: &Disk,
    part: &Part,
    to: &Path,
    count: &dyn Fn(u64),
) -> Result<Option<Copy>> {
    let disk = Disk::os();
    let is_linked = match &part.earlier {
        Some((earlier, _)) if earlier == to => true,
        earlier => {
            disk.remove(to)?;
            // Not every file system has links.
            earlier.as_ref().is_some_and(|(earlier, _)| fs::hard_link(earlier, to).is_ok())
        }
    };
    let kept = part.earlier.as_ref().map(|(_, copy)| *copy).filter(|_| is_linked);
    let is_done = is_linked && part.kept() == part.size && disk.stat(to)?.size == part.size;
    let (size, reach) = match part.segment {
        _ if is_done => (Some(part.size), kept.and_then(|kept| kept.reach)),
        Some(base) => {
            let target = disk.open(to, if is_linked { Mode::Write } else { Mode::Create })?;
            (Some(part.size), Some(copy_segment(from, part, base, &target, kept, count)?))
        }
        None => {
            disk.remove(to)?;
            let size =
                if_found(copy_other(part, to).map_err(|e| Error::io("copy", &part.source, e)))?;
            (size.inspect(|_| count(part.size - part.kept())), None)
        }
    };
    Ok(size.map(|size| Copy { size, original: part.original, reach }))
}

fn copy_segment(
    from: &Disk,
    part: &Part,
    base: Offset,
    target: &File,
    kept: Option<Copy>,
    count: &dyn Fn(u64),
) -> Result<Reach> {
    let empty = Reach { end: base, shows_compaction: false };
    let mut reach = kept.and_then(|kept| kept.reach).unwrap_or(empty);
    let kept = kept.map_or(0, |kept| kept.size);
    let source = Arc::new(from.open(&part.source, Mode::Read)?);
    // A backup that was interrupted may have appended to it.
    target.truncate(Position(kept))?;
    let (mut buffer, mut synced) = (Vec::new(), kept);
    let new = Position(kept)..Position(part.size);
    // Damage must not take the place of a good copy.
    let (mut scan, mut is_torn) = (Scan::new(source.clone(), base, new, Patience::Wait), false);
    for at in (kept..part.size).step_by(PIECE as usize) {
        let end = part.size.min(at + PIECE);
        buffer.resize((end - at) as usize, 0);
        source.read_at(Position(at), &mut buffer, Patience::Wait)?;
        target.write_at(Position(at), [&buffer, &[]])?;
        while !is_torn && scan.position().0 < end {
            let checked = scan.next().and_then(|header| {
                header.iter().try_for_each(|header| scan.verify(header))?;
                Ok(header)
            });
            // Whether that is early enough to be a loss is judged once all segments are copied.
            is_torn = part.may_be_torn() && matches!(checked, Err(Error::Damaged { .. }));
            let Some(header) = (if is_torn { None } else { checked? }) else { break };
            reach.shows_compaction |= audit::shows_compaction(&header, reach.end);
            reach.end = header.next_offset();
        }
        if end - synced >= SYNCED_TOGETHER {
            target.sync()?;
            target.descriptor().inspect(|&file| sys::forget(file, synced..end));
            synced = end;
        }
        count(end.saturating_sub(at.max(part.kept())));
    }
    // Retention goes by this where records have no times.
    target.set_modified(from.stat(&part.source)?.modified)?;
    target.sync().map(|()| reach)
}

/// The file may be replaced at any moment, so its size is that of what has been opened.
fn copy_other(part: &Part, to: &Path) -> io::Result<u64> {
    let limit = if part.is_whole { u64::MAX } else { part.size };
    let (mut source, mut target) =
        (fs::File::open(&part.source)?.take(limit), fs::File::create(to)?);
    let size = io::copy(&mut source, &mut target)?;
    target.sync_data().map(|()| size)
}
