//! Working out which transaction markers were among the offsets that are lost.
//!
//! Without its marker a transaction would never end, or would share the fate of its producer's
//! next. An abort is known from the `.txnindex`. A commit is known where that has no abort for the
//! transaction, and a snapshot or a later abort shows that it was over. Where the `.txnindex` is
//! not known to be whole, a transaction is aborted unless something shows that it went on.

use std::collections::BTreeMap;
use std::ops::Range;

use chiplog_record::{Header, Marker, ProducerEpoch, ProducerId};

use super::partition::AuditedPartition;
use crate::audit::{Step, Walk};
use crate::fs::Disk;
use crate::inventory::Inventory;
use crate::segment::IndexEntry;
use crate::snapshot::{self, SnapshotEntry};
use crate::{Aborted, Offset, Position, Result, layout};

#[derive(Default)]
pub(super) struct Deduced {
    /// The markers to write again, by their offsets.
    pub markers: BTreeMap<Offset, (ProducerId, ProducerEpoch, Marker)>,
    /// Those of them that abort for want of knowing better.
    pub guessed: Vec<Offset>,
    /// The batches that make way for their own transactions' aborts, for want of a lost offset.
    pub displaced: Vec<Spot>,
}

/// An intact batch.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    /// Which of the partition's subjects has it.
    pub subject: usize,
    pub position: Position,
    pub header: Header,
}

#[derive(Clone)]
pub(super) struct Hole {
    pub offsets: Range<Offset>,
    /// Whether the `.txnindex` would have any abort that was in it.
    pub is_indexed: bool,
}

struct Open {
    first: Offset,
    epoch: ProducerEpoch,
    latest: Spot,
    /// The lost offsets that it has been open before.
    holes: Vec<Hole>,
}

struct Evidence {
    aborts: Vec<Aborted>,
    /// The transactions that were open at each snapshot.
    snapshots: BTreeMap<Offset, Vec<SnapshotEntry>>,
}

/// `holes` are in order.
pub(super) fn deduce(disk: &Disk, partition: &AuditedPartition, holes: &[Hole]) -> Result<Deduced> {
    let mut deduced = Deduced::default();
    if holes.is_empty() || !partition.verdicts.iter().any(|verdict| verdict.has_transactions) {
        return Ok(deduced);
    }
    let (evidence, mut open, mut holes) =
        (Evidence::gather(disk, partition)?, BTreeMap::<_, Open>::new(), holes.iter().peekable());
    for (index, subject) in partition.subjects.iter().enumerate() {
        let mut walk = Walk::new(disk, subject.clone())?;
        while let Some(step) = walk.next()? {
            let Step::Batch { header, position, .. } = step else { continue };
            while let Some(hole) = holes.next_if(|hole| hole.offsets.start < header.base_offset) {
                open.values_mut().for_each(|open| open.holes.push(hole.clone()));
            }
            let Some(producer) = header.producer.filter(|_| header.transactional) else { continue };
            let known = open.remove(&producer.id);
            let known = known.and_then(|known| {
                evidence.resolve(producer.id, known, header.base_offset, &mut deduced)
            });
            if !header.control {
                let (first, latest) =
                    (header.base_offset, Spot { subject: index, position, header });
                let begun = Open { first, epoch: producer.epoch, latest, holes: Vec::new() };
                open.insert(producer.id, Open { latest, ..known.unwrap_or(begun) });
            }
        }
    }
    let rest: Vec<_> = holes.cloned().collect();
    for (id, mut known) in open {
        known.holes.extend_from_slice(&rest);
        evidence.resolve(id, known, Offset(u64::MAX), &mut deduced);
    }
    Ok(deduced)
}

impl Evidence {
    fn gather(disk: &Disk, partition: &AuditedPartition) -> Result<Self> {
        let (dir, flushed) = (&partition.dir, partition.recorded.flushed.unwrap_or_default());
        let (mut aborts, mut snapshots) = (Vec::new(), BTreeMap::new());
        let files = Inventory::take(disk, dir)?;
        for base in files.offsets(layout::TXN_INDEX) {
            let bytes = disk.read(&layout::file(dir, base, layout::TXN_INDEX))?;
            aborts.extend(
                bytes.chunks_exact(Aborted::SIZE).map(|entry| Aborted::decode(entry, base)),
            );
        }
        for offset in files.offsets(layout::SNAPSHOT).into_iter().filter(|&at| at <= flushed) {
            if let Ok(mut entries) =
                snapshot::read(disk, &layout::file(dir, offset, layout::SNAPSHOT))
            {
                entries.retain(|entry| entry.transaction_start.is_some());
                snapshots.insert(offset, entries);
            }
        }
        Ok(Self { aborts, snapshots })
    }

    /// Returns the transaction unless it ended in a hole before the offset `now`.
    fn resolve(
        &self,
        id: ProducerId,
        open: Open,
        now: Offset,
        deduced: &mut Deduced,
    ) -> Option<Open> {
        if open.holes.is_empty() {
            return Some(open);
        }
        let own = || {
            self.aborts.iter().filter(|abort| {
                (abort.producer == id || abort.first == open.first) && abort.marker > open.first
            })
        };
        let is_lost = |offset| open.holes.iter().any(|hole| hole.offsets.contains(&offset));
        // No checksum covers an entry, so one that fits but for one field is taken for this transaction's.
        let abort = own().next().filter(|abort| {
            abort.first <= open.first || (is_lost(abort.marker) && !is_lost(abort.first))
        });
        let ending = match abort {
            Some(abort) => is_lost(abort.marker).then_some((abort.marker, false)),
            None => self.infer(id, &open, own().next().map(|later| later.first), now, deduced),
        };
        let Some((offset, committed)) = ending else { return Some(open) };
        deduced
            .markers
            .insert(offset, (id, open.epoch, Marker { committed, coordinator_epoch: 0 }));
        None
    }

    /// For a transaction of which no index has an abort: where it is to end before the offset
    /// `now`, and whether it commits. `next_aborted` is where its producer's next aborted one begins.
    fn infer(
        &self,
        id: ProducerId,
        open: &Open,
        next_aborted: Option<Offset>,
        now: Offset,
        deduced: &mut Deduced,
    ) -> Option<(Offset, bool)> {
        let start_in = |entries: &[SnapshotEntry]| {
            entries.iter().find(|entry| entry.producer_id == id)?.transaction_start
        };
        let is_open_in = |entries: &[_]| start_in(entries).is_some_and(|start| start <= open.first);
        let outlived = self.snapshots.iter().rev().find(|(_, entries)| is_open_in(entries));
        let may_have_ended = |hole: &&Hole| outlived.is_none_or(|(&at, _)| at < hole.offsets.end);
        let holes = Vec::from_iter(open.holes.iter().filter(may_have_ended));

        let mut later = self.snapshots.range(holes.first()?.offsets.end..);
        let moved_on = later.next().map(|(&at, entries)| start_in(entries).unwrap_or(at));
        let over_by = next_aborted.into_iter().chain(moved_on).min().filter(|&by| by <= now);
        let is_known = holes.iter().all(|hole| hole.is_indexed);
        // If it is known to have no abort, it may safely end with its producer's next commit.
        let by = if is_known { over_by? } else { over_by.unwrap_or(now) };

        let is_free = |offset: &Offset| {
            !deduced.markers.contains_key(offset)
                && self.aborts.iter().all(|abort| abort.marker != *offset)
        };
        // A marker before its latest batch would leave that batch to the next transaction.
        let after = open.latest.header.last_offset;
        let hole = holes.iter().rfind(|hole| (after..by).contains(&hole.offsets.start));
        let free =
            hole.and_then(|h| (h.offsets.start.0..h.offsets.end.0).map(Offset).find(is_free));
        if is_known {
            return free.map(|offset| (offset, true));
        }
        let offset = free.unwrap_or(open.latest.header.base_offset);
        deduced.displaced.extend(free.is_none().then_some(open.latest));
        deduced.guessed.push(offset);
        Some((offset, false))
    }
}
