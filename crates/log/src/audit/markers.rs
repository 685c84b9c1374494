//! Working out which transaction markers were among the offsets that are lost.
//!
//! Without its marker a transaction would never end, or would share the fate of its producer's
//! next. An abort is known from the `.txnindex`. A commit is known where that has no abort for the
//! transaction, and a snapshot or a later abort shows that it was over. If that
//! `.txnindex` may be lost as well, a transaction that ended in it is aborted.

use std::collections::BTreeMap;
use std::ops::Range;

use chiplog_record::{Marker, ProducerEpoch, ProducerId};

use super::partition::Partition;
use super::walk::{Step, Walk};
use crate::fs::Disk;
use crate::log::Inventory;
use crate::segment::Entry;
use crate::snapshot::{self, SnapshotEntry};
use crate::{Aborted, Offset, Result, layout};

#[derive(Default)]
pub(super) struct Deduced {
    /// The markers to write again, by their offsets.
    pub markers: BTreeMap<Offset, (ProducerId, ProducerEpoch, Marker)>,
    /// Those of them that abort for want of knowing better.
    pub guessed: Vec<Offset>,
    /// Transactions that may have ended among lost offsets that nothing else tells of, each with its first offset.
    pub doubtful: Vec<(ProducerId, Offset)>,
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
    /// The lost offsets that it has been open before.
    holes: Vec<Hole>,
}

struct Evidence {
    aborts: Vec<Aborted>,
    /// The transactions that were open at each snapshot.
    snapshots: BTreeMap<Offset, Vec<SnapshotEntry>>,
    /// What the indexes are complete up to.
    flushed: Offset,
}

/// `holes` are in order.
pub(super) fn deduce(disk: &Disk, partition: &Partition, holes: &[Hole]) -> Result<Deduced> {
    let mut deduced = Deduced::default();
    if holes.is_empty() || !partition.verdicts.iter().any(|verdict| verdict.has_transactions) {
        return Ok(deduced);
    }
    let (evidence, mut open, mut holes) =
        (Evidence::gather(disk, partition)?, BTreeMap::<_, Open>::new(), holes.iter().peekable());
    for subject in &partition.subjects {
        let mut walk = Walk::new(disk, subject.clone())?;
        while let Some(step) = walk.next()? {
            let Step::Batch { header, .. } = step else { continue };
            while let Some(hole) = holes.next_if(|hole| hole.offsets.start < header.base_offset) {
                open.values_mut().for_each(|open| open.holes.push(hole.clone()));
            }
            let Some(producer) = header.producer.filter(|_| header.transactional) else { continue };
            let known = open.remove(&producer.id);
            let known = known.and_then(|known| {
                evidence.settle(producer.id, known, header.base_offset, &mut deduced)
            });
            if !header.control {
                let begun =
                    Open { first: header.base_offset, epoch: producer.epoch, holes: Vec::new() };
                open.insert(producer.id, known.unwrap_or(begun));
            }
        }
    }
    let rest: Vec<_> = holes.cloned().collect();
    for (id, mut known) in open {
        known.holes.extend_from_slice(&rest);
        evidence.settle(id, known, Offset(u64::MAX), &mut deduced);
    }
    Ok(deduced)
}

impl Evidence {
    fn gather(disk: &Disk, partition: &Partition) -> Result<Self> {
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
        Ok(Self { aborts, snapshots, flushed })
    }

    /// Returns the transaction unless it ended in a hole before the offset `now`.
    fn settle(
        &self,
        id: ProducerId,
        open: Open,
        now: Offset,
        deduced: &mut Deduced,
    ) -> Option<Open> {
        let Some(first_hole) = open.holes.first() else { return Some(open) };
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
            None => {
                let moved_on =
                    self.snapshots.range(first_hole.offsets.end..).find_map(|(&at, entries)| {
                        let start = entries
                            .iter()
                            .find(|entry| entry.producer_id == id)
                            .and_then(|entry| entry.transaction_start);
                        start.is_none_or(|start| start > open.first).then(|| start.unwrap_or(at))
                    });
                let over_by = own()
                    .map(|later| later.first)
                    .take(1)
                    .chain(moved_on)
                    .min()
                    .filter(|&by| by <= now);
                let hole =
                    over_by.and_then(|by| open.holes.iter().rfind(|hole| hole.offsets.start < by));
                let is_free = |offset: &Offset| {
                    !deduced.markers.contains_key(offset)
                        && self.aborts.iter().all(|abort| abort.marker != *offset)
                };
                let offset = hole.and_then(|hole| {
                    (hole.offsets.start.0..hole.offsets.end.0).map(Offset).find(is_free)
                });
                let is_known = open.holes.iter().all(|hole| hole.is_indexed);
                deduced.guessed.extend(offset.filter(|_| !is_known));
                offset.map(|offset| (offset, is_known))
            }
        };
        if let Some((offset, committed)) = ending {
            deduced
                .markers
                .insert(offset, (id, open.epoch, Marker { committed, coordinator_epoch: 0 }));
            return None;
        }
        if abort.is_none()
            && open.holes.iter().any(|hole| hole.offsets.end > self.flushed || !hole.is_indexed)
            && !deduced.doubtful.contains(&(id, open.first))
        {
            deduced.doubtful.push((id, open.first));
        }
        Some(open)
    }
}
