//! What a repair does to one partition.
//!
//! Lost offsets are spanned by batches without records. So every other record stays at its offset,
//! no offset is used twice, and the log has no gap that would look like more damage.

use std::ops::Range;
use std::path::Path;

use chiplog_record::{Header, claims, filler, restamp};

use super::markers::{Deduced, Hole, Spot, deduce};
use super::partition::AuditedPartition;

use super::{Change, Harm};
use crate::audit::{DamagedRange, Indexed, LARGEST_BATCH, Subject};
use crate::checkpoint::SegmentList;
use crate::error::if_found;
use crate::fs::{Disk, Draw, Mode};
use crate::log::{OpenLog, Services};
use crate::segment::keep_aside;
use crate::store::LogSet;
use crate::{Id, LeaderEpoch, LogConfig, Offset, Position, Result, Timestamp, layout};

/// Bytes of a segment, and what takes their place.
struct Edit<'a> {
    subject: &'a Subject,
    bytes: Range<Position>,
    offsets: Range<Offset>,
    epoch: Option<LeaderEpoch>,
    /// The batch itself, if only what no CRC covers was wrong with it.
    repaired_batch: Option<Vec<u8>>,
}

pub(super) struct RepairPlan<'a> {
    partition: &'a AuditedPartition,
    edits: Vec<Edit<'a>>,
    deduced: Deduced,
}

impl<'a> RepairPlan<'a> {
    pub fn new(disk: &Disk, partition: &'a AuditedPartition) -> Result<Self> {
        let mut edits = Vec::new();
        for (subject, verdict) in partition.subjects.iter().zip(&partition.verdicts) {
            for damaged in verdict
                .damaged_ranges
                .iter()
                .filter(|damaged| partition.is_damage(subject, damaged))
            {
                let (bytes, offsets, repaired_batch) = (
                    damaged.bytes.clone(),
                    damaged.offsets.clone(),
                    repair_header(disk, subject, damaged)?,
                );
                edits.push(Edit { subject, bytes, offsets, epoch: damaged.epoch, repaired_batch });
            }
            edits.extend(partition.loss(subject, verdict).map(|offsets| {
                let (bytes, epoch) = (
                    subject.size..subject.size,
                    subject.epochs.at(offsets.start).max(verdict.epoch),
                );
                Edit { subject, bytes, offsets, epoch, repaired_batch: None }
            }));
        }
        let holes = edits.iter().filter(|edit| edit.repaired_batch.is_none()).map(|edit| Hole {
            offsets: edit.offsets.clone(),
            is_indexed: is_indexed(disk, partition, edit),
        });
        let deduced = deduce(disk, partition, &holes.collect::<Vec<_>>())?;
        edits.extend(deduced.displaced.iter().map(|Spot { subject, position, header }| Edit {
            subject: &partition.subjects[*subject],
            bytes: *position..*position + header.size,
            offsets: header.base_offset..header.next_offset(),
            epoch: header.leader_epoch,
            repaired_batch: None,
        }));
        edits.sort_by_key(|edit| (edit.subject.base, &edit.subject.path, edit.bytes.start));
        Ok(Self { partition, edits, deduced })
    }

    pub fn apply(&self, logs: &LogSet, mut tell: impl FnMut(Change)) -> Result<()> {
        let Services { env, checkpoints, .. } = &logs.services;
        let AuditedPartition { name: Some(name), dir, recorded, .. } = self.partition else {
            return Ok(());
        };
        logs.check_replayed(name)?;
        // Positions change, so nothing that speaks of them may be believed from here on.
        let generation = checkpoints.change_table(|table| table.new_generation());
        // But if this repair is interrupted, the next one needs the list of segments.
        let list = SegmentList::read(&env.disk, dir)?.0.filter(|list| list.is_about(recorded));
        list.map_or(Ok(()), |list| SegmentList { generation, ..list }.write(&env.disk, dir))?;
        self.remarks().for_each(&mut tell);
        let start = self.lost_start().map_or(recorded.start, |lost| lost.end);
        checkpoints
            .change(name, |log| (log.generation, log.place, log.start) = (generation, None, start));
        checkpoints.save_table()?;

        for edits in self.edits.chunk_by(|a, b| a.subject.path == b.subject.path) {
            self.rewrite(&env.disk, edits, &mut tell)?;
        }
        // Without a snapshot, what a later segment says of transactions depends on what is lost.
        let first_edited = self.edits.first().map(|edit| edit.subject.base);
        for Subject { path, base, .. } in &self.partition.subjects {
            let has = |extension| env.disk.stat(&path.with_extension(extension)).is_ok();
            if first_edited.is_some_and(|first| first < *base)
                && has(layout::TXN_INDEX)
                && !has(layout::SNAPSHOT)
            {
                remove_indexes(&env.disk, path)?;
            }
        }
        for finding in
            self.partition.all_findings().iter().filter(|finding| finding.harm == Harm::Derived)
        {
            match finding.path.extension().and_then(|extension| extension.to_str()) {
                Some(extension) if layout::INDEXES.contains(&extension) => {
                    remove_indexes(&env.disk, &finding.path)?
                }
                _ if finding.path.ends_with(layout::EPOCHS) => env.disk.remove(&finding.path)?,
                _ => {}
            }
        }
        env.disk.sync_dir(dir)?;
        env.disk.remove(&dir.join(layout::SEGMENTS))?;

        let id = logs
            .repair_topic_id(name)
            .ok()
            .flatten()
            .or(recorded.topic_id)
            .unwrap_or_else(Id::random);
        // Its settings are not known here, and these allow the most.
        let mut config = LogConfig::default();
        config.internal.replicated = true;
        // The scrub sees only a segment and the next, and must not take the gaps for losses again.
        let was_compacted = self.partition.verdicts.iter().any(|verdict| verdict.shows_compaction);
        checkpoints.change(name, |log| {
            (log.damaged, log.cleaned) = (None, log.cleaned.or(was_compacted.then_some(Offset(0))))
        });
        let log = OpenLog::open(&logs.services, name, config, id, false)?;
        log.auditor.scrub_small_files(&mut Vec::new())?;
        log.flusher.close()
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.remarks().chain(self.edits.iter().flat_map(|edit| self.changes_of(edit)))
    }

    /// The offsets before the first segment that should be there.
    fn lost_start(&self) -> Option<Range<Offset>> {
        self.partition.findings.iter().find_map(|finding| finding.offsets.clone())
    }

    /// What belongs to no edit.
    fn remarks(&self) -> impl Iterator<Item = Change> {
        let dir = &self.partition.dir;
        let first = self.lost_start().map(|lost| Change {
            lost: Some(lost),
            ..Change::new(dir, "its first segments are missing".into())
        });
        first.into_iter()
    }

    /// The edit itself, and then the markers that it writes.
    fn changes_of(
        &self,
        Edit { subject, bytes, offsets, repaired_batch, .. }: &Edit<'_>,
    ) -> Vec<Change> {
        let what = match (repaired_batch, bytes.start.until(bytes.end)) {
            (Some(_), _) => format!("the header of the batch at byte {} is corrected", bytes.start),
            (None, 0) => format!("what should follow byte {} is missing", bytes.start),
            (None, _)
                if self.deduced.displaced.iter().any(|d| d.header.base_offset == offsets.start) =>
            {
                format!(
                    "the batch at byte {} is replaced by an abort marker for its transaction",
                    bytes.start
                )
            }
            (None, count) => {
                format!("{count} unreadable bytes at byte {} are taken out", bytes.start)
            }
        };
        let lost = Some(offsets.start.max(self.partition.recorded.start)..offsets.end)
            .filter(|lost| repaired_batch.is_none() && !lost.is_empty());
        let markers = self.deduced.markers.range(offsets.clone()).map(|(offset, (id, _, marker))| {
            let outcome = if marker.committed { "commit" } else { "abort" };
            Change::new(&self.partition.dir, match self.deduced.guessed.contains(offset) {
                true => format!("the outcome of producer {id}'s transaction is lost, so it is aborted, at offset {offset}"),
                false => format!("the {outcome} marker of producer {id} is written again, at offset {offset}"),
            })
        });
        [Change { lost, ..Change::new(&subject.path, what) }].into_iter().chain(markers).collect()
    }

    /// Replaces a segment with a copy that has these edits. A crash leaves the one or the other.
    fn rewrite(&self, disk: &Disk, edits: &[Edit<'_>], tell: impl FnMut(Change)) -> Result<()> {
        let (path, dir) = (&edits[0].subject.path, &self.partition.dir);
        let staged = path.with_added_extension(layout::STAGED);
        let changes = self.stage(disk, edits, &staged).inspect_err(|_| _ = disk.remove(&staged))?;
        changes.into_iter().for_each(tell);
        remove_indexes(disk, path)?;
        disk.sync_dir(dir)?;
        disk.rename(&staged, path)?;
        disk.sync_dir(dir)
    }

    fn stage(&self, disk: &Disk, edits: &[Edit<'_>], staged: &Path) -> Result<Vec<Change>> {
        let Subject { path, size, base, .. } = edits[0].subject;
        let (old, new) = (if_found(disk.open(path, Mode::Read))?, disk.recreate(staged)?);
        let (mut copied, mut written, mut changes) = (Position(0), Position(0), Vec::new());
        let mut write = |bytes: &[u8]| {
            new.write_drawing(written, [bytes, &[]], Draw::Never)
                .map(|()| written = written + bytes.len())
        };
        for edit in edits {
            let mut own = self.changes_of(edit);
            if let Some(old) = &old {
                old.pieces(copied..edit.bytes.start, |_, bytes| write(bytes))?;
                own[0].kept_in = keep_aside(disk, old, edit.bytes.clone())?;
            }
            write(
                &edit
                    .repaired_batch
                    .clone()
                    .map_or_else(|| stand_in(edit, *base, &self.deduced), Ok)?,
            )?;
            changes.extend(own);
            copied = edit.bytes.end;
        }
        old.iter().try_for_each(|old| old.pieces(copied..*size, |_, bytes| write(bytes)))?;
        // Retention goes by this where records have no time.
        if_found(disk.stat(path))?.map_or(Ok(()), |stat| new.set_modified(stat.modified))?;
        new.sync().map(|()| changes)
    }
}

/// Whether its segment's `.txnindex` is known to have every abort among the edit's offsets.
fn is_indexed(disk: &Disk, partition: &AuditedPartition, edit: &Edit<'_>) -> bool {
    let Edit { subject, bytes, offsets, .. } = edit;
    let size =
        disk.stat(&subject.path.with_extension(layout::TXN_INDEX)).map_or(0, |stat| stat.size);
    let is_as_listed = partition.has_its_aborts.get(&subject.base).copied();
    match subject.indexed {
        _ if Some(offsets.end) > partition.recorded.flushed => false,
        Indexed::Until(place) if subject.next.is_none_or(|_| !bytes.is_empty()) => {
            is_as_listed != Some(false) && size >= place.index_bytes()[2] as u64
        }
        // They may have been in a segment that is gone.
        _ if bytes.is_empty() => false,
        // Without a list, a file that is lost cannot be told from one that never was.
        indexed => is_as_listed.unwrap_or(indexed == Indexed::All && size > 0),
    }
}

/// The damaged range as one batch with a new header, if that makes it intact and fit its place.
fn repair_header(
    disk: &Disk,
    subject: &Subject,
    damaged: &DamagedRange,
) -> Result<Option<Vec<u8>>> {
    let size = damaged.bytes.start.until(damaged.bytes.end);
    let mut bytes = vec![0; if size <= LARGEST_BATCH { size } else { 0 }];
    disk.open(&subject.path, Mode::Read)?.salvage(damaged.bytes.start, &mut bytes)?;
    let Range { start, end } = damaged.offsets;
    let (claimed, _) = claims(&bytes);
    let mut fits = |base, holds: &dyn Fn(Header) -> bool| {
        restamp(&mut bytes, base, damaged.epoch).is_some_and(holds)
    };
    // In a compacted log it need not fill its place, and only its own word says where it lies.
    let is_repaired = fits(start, &|header| header.next_offset() == end)
        || claimed
            .is_some_and(|base| base >= start && fits(base, &|header| header.next_offset() <= end));
    Ok(is_repaired.then_some(bytes))
}

/// Without them, opening the log rebuilds all three. The `.txnindex` stays as evidence until then.
fn remove_indexes(disk: &Disk, beside: &Path) -> Result<()> {
    [layout::INDEX, layout::TIME_INDEX]
        .into_iter()
        .try_for_each(|extension| disk.remove(&beside.with_extension(extension)))
}

/// Batches that span the edit's offsets, as far as a segment that begins at `base` can.
fn stand_in(edit: &Edit<'_>, base: Offset, deduced: &Deduced) -> Result<Vec<u8>> {
    let (mut next, end) =
        (edit.offsets.start, edit.offsets.end.min(Offset(base.0 + i32::MAX as u64)));
    let mut bytes = Vec::new();
    let fill = |bytes: &mut Vec<u8>, offsets: Range<Offset>| {
        bytes.extend((!offsets.is_empty()).then(|| filler(offsets, edit.epoch)).iter().flatten())
    };
    for (&offset, &(id, epoch, marker)) in deduced.markers.range(next..end.max(next)) {
        fill(&mut bytes, next..offset);
        // Its time is unknown, and the present would keep its segment from retention.
        let mut batch = marker.encode(id, epoch, Timestamp(0))?;
        restamp(&mut batch, offset, edit.epoch);
        bytes.extend(batch);
        next = offset.next();
    }
    fill(&mut bytes, next..end);
    Ok(bytes)
}
