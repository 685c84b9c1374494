//! Deriving from a log's batches what its small files say: producers, aborts and epochs.

use std::collections::BTreeSet;

use chiplog_record::Header;

use super::inventory::Inventory;
use super::view::{Segments, locate};
use crate::epochs::Epochs;
use crate::producers::{Producers, Transaction};
use crate::segment::{Home, Scan};
use crate::{BatchError, Error, LeaderEpoch, Offset, Patience, Result, layout, snapshot};

/// Producer state at the log's end, from the newest good snapshot and the batches after it.
/// Also returns that snapshot's offset.
pub(super) fn load_producers(
    home: &Home,
    files: &mut Inventory,
    segments: &Segments,
) -> Result<(Producers, Option<Offset>)> {
    let (mut producers, from) = restore(home, files, Offset(u64::MAX))?;
    replay(segments, from.unwrap_or_default(), |batch, scan| {
        follow(&mut producers, batch, scan).map(drop)
    })?;
    Ok((producers, from))
}

/// Gives each segment its aborts: from its `.txnindex`, unless that is damaged or the segment's
/// base is among the `doubtful`.
pub(super) fn load_aborts(
    home: &Home,
    files: &mut Inventory,
    segments: &Segments,
    mut doubtful: BTreeSet<Offset>,
) -> Result<()> {
    for base in files.offsets(layout::TXN_INDEX) {
        let index = locate(segments, base);
        if segments[index].base != base || doubtful.contains(&base) {
            continue;
        }
        let end = segments.get(index + 1).map_or_else(|| segments[index].end(), |s| Ok(s.base))?;
        match segments[index].load_aborts(end) {
            Err(error @ Error::Malformed { .. }) => {
                tracing::warn!("{error}; rebuilding it from the log");
                doubtful.insert(base);
            }
            loaded => loaded?,
        }
    }
    let Some((&first, &last)) = doubtful.first().zip(doubtful.last()) else { return Ok(()) };
    let ((mut producers, from), mut aborts) = (restore(home, files, first)?, Vec::new());
    let needed: Segments = segments.range(..=locate(segments, last)).cloned().collect();
    replay(&needed, from.unwrap_or_default(), |batch, scan| {
        aborts.extend(follow(&mut producers, batch, scan)?.and_then(|ended| ended.aborted));
        Ok(())
    })?;
    for (index, segment) in needed.iter().enumerate().filter(|(_, s)| doubtful.contains(&s.base)) {
        let before = |offset| aborts.partition_point(|abort| abort.marker < offset);
        let end = needed.get(index + 1).map_or(aborts.len(), |next| before(next.base));
        segment.replace_aborts(&aborts[before(segment.base)..end])?;
    }
    Ok(())
}

/// The epochs that the batches show, none of which may be after `latest`.
pub(super) fn derive_epochs(segments: &Segments, latest: LeaderEpoch) -> Result<Epochs> {
    let mut epochs = Epochs::default();
    replay(segments, Offset(0), |batch, scan| {
        if batch.leader_epoch > Some(latest) {
            return Err(scan.damage(BatchError::Header("leader epoch")));
        }
        epochs.observe(batch.leader_epoch, batch.base_offset);
        Ok(())
    })?;
    Ok(epochs)
}

/// Tells `producers` of the batch that `scan` stands on.
pub(super) fn follow(
    producers: &mut Producers,
    batch: &Header,
    scan: &mut Scan,
) -> Result<Option<Transaction>> {
    let marker = if batch.control { scan.with_batch(|batch| batch.marker())? } else { None };
    Ok(producers.record(batch, marker, None))
}

/// Visits the header of every batch that reaches `from`.
pub(super) fn replay(
    segments: &Segments,
    from: Offset,
    mut visit: impl FnMut(&Header, &mut Scan) -> Result<()>,
) -> Result<()> {
    for segment in segments.range(locate(segments, from)..) {
        let Some((mut scan, header)) = segment.seek(from, segment.size(), Patience::Wait)? else {
            continue;
        };
        visit(&header, &mut scan)?;
        while let Some(header) = scan.next()? {
            visit(&header, &mut scan)?;
        }
    }
    Ok(())
}

/// The newest good snapshot that is not after `latest`, and its offset.
fn restore(
    home: &Home,
    files: &mut Inventory,
    latest: Offset,
) -> Result<(Producers, Option<Offset>)> {
    let (disk, dir) = (&home.env.disk, &home.dir);
    for offset in files.offsets(layout::SNAPSHOT).into_iter().rev().filter(|&at| at <= latest) {
        match snapshot::read(disk, &layout::file(dir, offset, layout::SNAPSHOT)) {
            Err(error @ Error::Malformed { .. }) => {
                tracing::warn!("{error}; rebuilding it from the log");
                files.remove_snapshots(disk, dir, |bad| bad == offset)?;
            }
            entries => return Ok((Producers::restore(&entries?), Some(offset))),
        }
    }
    Ok((Producers::default(), None))
}
