//! Deriving from a log's batches what its small files say: producers, aborts and epochs.

use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_record::Header;

use super::segments::Segments;
use super::snapshots::Snapshots;
use crate::census::Census;
use crate::epochs::Epochs;
use crate::inventory::Inventory;
use crate::producers::{Producers, TransactionEvent};
use crate::segment::{Home, Scan};
use crate::{Aborted, BatchError, Error, LeaderEpoch, Offset, Patience, Result, layout, snapshot};

/// A marker's batch has 78 bytes. This leaves room for later versions of it.
const LARGEST_MARKER: usize = 128;

/// Producer state at the log's end, from the newest good snapshot that is not after `latest` and
/// the batches after it. Also returns that snapshot's offset, and those that later segments lack.
pub(super) fn load_producers(
    home: &Home,
    census: &Arc<Census>,
    files: &mut Inventory,
    segments: &Segments,
    latest: Offset,
) -> Result<(Producers, Option<Offset>, Snapshots)> {
    let ((mut producers, restored), mut later) =
        (restore(home, files, latest)?, Snapshots::default());
    let (from, mut tally) = (restored.unwrap_or_default(), census.enter(&producers));
    let inherited = home.config.load().internal.inherited;
    for (index, segment) in segments.range(segments.locate(from)..).enumerate() {
        if index > 0 {
            later.take(segment.base, &producers);
        }
        replay(&Segments::from_iter([segment.clone()]), from, |batch, scan| {
            follow(&mut producers, batch, scan)?;
            producers.forget_if_before(batch, inherited);
            tally.count(&mut producers);
            Ok(())
        })?;
    }
    Ok((producers, restored, later))
}

/// Gives each segment its aborts: from its `.txnindex`, unless that is damaged. Where a segment's
/// base is among the `doubtful`, those from the offset given there on are derived. Unless the log
/// `may_change`, that is only in memory.
pub(super) fn load_aborts(
    home: &Home,
    files: &mut Inventory,
    segments: &Segments,
    mut doubtful: BTreeMap<Offset, Offset>,
    may_change: bool,
) -> Result<()> {
    let mut trusted = BTreeMap::new();
    for base in files.offsets(layout::TXN_INDEX) {
        let index = segments.locate(base);
        if segments[index].base != base || doubtful.get(&base) == Some(&base) {
            continue;
        }
        let end = segments.get(index + 1).map_or_else(|| segments[index].end(), |s| Ok(s.base))?;
        match segments[index].read_aborts(end) {
            Err(error @ Error::Malformed { .. }) => {
                tracing::warn!("{error}; rebuilding the file from the log");
                doubtful.insert(base, base);
            }
            // Recovery found that it held nothing that was flushed.
            Err(error) if error.is_not_found() => {}
            aborts if doubtful.contains_key(&base) => _ = trusted.insert(base, aborts?),
            aborts => segments[index].set_aborts(&aborts?),
        }
    }
    let Some((&from, &last)) = doubtful.values().next().zip(doubtful.keys().last()) else {
        return Ok(());
    };
    let needed: Segments = segments.range(..=segments.locate(last)).cloned().collect();
    let derived = derive_aborts(home, files, &needed, from)?;
    for (index, segment) in needed.iter().enumerate() {
        let Some(&from) = doubtful.get(&segment.base) else { continue };
        let before = |offset| derived.partition_point(|abort| abort.marker < offset);
        let end = needed.get(index + 1).map_or(derived.len(), |next| before(next.base));
        let mut aborts = trusted.remove(&segment.base).unwrap_or_default();
        aborts.extend(&derived[before(from)..end]);
        match may_change {
            true => segment.replace_aborts(&aborts)?,
            false => aborts.into_iter().for_each(|abort| segment.add_abort(abort)),
        }
    }
    Ok(())
}

/// The aborts whose markers lie in `segments`, from the offset `from` on.
pub(super) fn derive_aborts(
    home: &Home,
    files: &mut Inventory,
    segments: &Segments,
    from: Offset,
) -> Result<Vec<Aborted>> {
    let ((producers, restored), mut aborts) = (restore(home, files, from)?, Vec::new());
    let (mut producers, start) = (producers.for_aborts(), restored.unwrap_or_default());
    for segment in segments.range(segments.locate(start)..) {
        // A snapshot also knows of the batches that compaction or a repair has taken.
        let path = layout::file(&home.dir, segment.base, layout::SNAPSHOT);
        if let Some(Ok(entries)) =
            (segment.base > start).then(|| snapshot::read(&home.env.disk, &path))
        {
            producers = Producers::restore(&entries).for_aborts();
        }
        replay(&Segments::from_iter([segment.clone()]), start, |batch, scan| {
            // Or a marker with a damaged header would pass for a record.
            if batch.size <= LARGEST_MARKER {
                scan.verify(batch)?;
            }
            let aborted = follow(&mut producers, batch, scan)?.and_then(|ended| ended.aborted);
            aborts.extend(aborted.filter(|abort| abort.marker >= from));
            Ok(())
        })?;
    }
    Ok(aborts)
}

/// The epochs that the batches from `start` on show, none of which may be after `latest`.
pub(super) fn derive_epochs(
    segments: &Segments,
    start: Offset,
    latest: LeaderEpoch,
) -> Result<Epochs> {
    let mut epochs = Epochs::default();
    replay(segments, start, |batch, scan| {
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
) -> Result<Option<TransactionEvent>> {
    let marker = if batch.control { scan.with_batch(|batch| batch.marker())? } else { None };
    Ok(producers.record(batch, marker, None))
}

/// Visits the header of every batch that reaches `from`.
pub(super) fn replay(
    segments: &Segments,
    from: Offset,
    mut visit: impl FnMut(&Header, &mut Scan) -> Result<()>,
) -> Result<()> {
    for segment in segments.range(segments.locate(from)..) {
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
pub(super) fn restore(
    home: &Home,
    files: &mut Inventory,
    latest: Offset,
) -> Result<(Producers, Option<Offset>)> {
    let (disk, dir) = (&home.env.disk, &home.dir);
    for offset in files.offsets(layout::SNAPSHOT).into_iter().rev().filter(|&at| at <= latest) {
        match snapshot::read(disk, &layout::file(dir, offset, layout::SNAPSHOT)) {
            Err(error @ Error::Malformed { .. }) => {
                tracing::warn!("{error}; rebuilding the file from the log");
                files.remove_snapshots(disk, dir, |bad| bad == offset)?;
            }
            entries => return Ok((Producers::restore(&entries?), Some(offset))),
        }
    }
    Ok((Producers::default(), None))
}
