//! Making a damaged directory whole, and keeping every byte that is taken out of it.
//!
//! Lost offsets are spanned by batches without records. So every other record stays at its offset,
//! no offset is used twice, and the log has no gap that would look like more damage.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chiplog_record::{Header, filler, restamp};

use super::directory::{Examination, Scope};
use super::markers::{Deduced, Hole, deduce};
use super::partition::Partition;
use super::{Finding, Harm, Progress, Report, Subject, Wound};
use crate::error::{Offsets, if_found, shown};
use crate::fs::{Disk, Mode};
use crate::log::Core;
use crate::segment::keep_aside;
use crate::store::Shared;
use crate::{
    Id, LeaderEpoch, LogConfig, Offset, Position, Result, Store, StoreOptions, Timestamp, layout,
};

/// No batch is larger than a request can be.
const LARGEST_BATCH: usize = 128 << 20;

/// What [`repair`] found and did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Repaired {
    /// The directory as it was.
    pub before: Report,
    /// What was done about it, or would be.
    pub changes: Vec<Change>,
    /// The damage that is still there, or would be.
    pub left: Vec<Finding>,
}

/// Something that [`repair`] does to one file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The file.
    pub path: PathBuf,
    /// The offsets that are gone for good. Compaction may have taken some of them before.
    pub lost: Option<Range<Offset>>,
    /// The side file that now has the bytes that were taken out.
    pub kept_in: Option<PathBuf>,
    what: String,
}

impl Change {
    fn new(path: &Path, what: String) -> Self {
        Self { path: path.into(), lost: None, kept_in: None, what }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", shown(&self.path), self.what)?;
        self.lost.iter().try_for_each(|lost| write!(f, "; gone: {}", Offsets(lost)))?;
        self.kept_in.iter().try_for_each(|side| write!(f, "; the old bytes are in {}", shown(side)))
    }
}

/// Repairs what [`verify`](super::verify) finds. It fails if a store or Kafka has the directory.
/// With `dry_run` it changes nothing.
pub fn repair(dir: &Path, dry_run: bool, progress: Progress<'_>) -> Result<Repaired> {
    repair_on(&Disk::os(), &Scope::of(dir)?, dry_run, progress)
}

pub(crate) fn repair_on(
    disk: &Disk,
    scope: &Scope,
    dry_run: bool,
    progress: Progress<'_>,
) -> Result<Repaired> {
    let lock = (!dry_run).then(|| disk.lock(&scope.dir)).transpose()?;
    let found = Examination::run(disk, scope, progress)?;
    let before = found.report();
    let needs_repair = |p: &&Partition| {
        p.recorded.damaged.is_some() || p.all_findings().iter().any(|f| f.harm != Harm::None)
    };
    let affected: Vec<_> = found.partitions.iter().filter(needs_repair).collect();
    let plans = affected
        .iter()
        .filter(|partition| partition.beyond_repair().is_empty())
        .map(|partition| Plan::new(&found.disk, partition));
    let mut plans = plans.collect::<Result<Vec<_>>>()?;
    let is_final =
        |finding: &&Finding| finding.harm == Harm::Data && !found.vanished.contains(&finding.path);
    let mut left: Vec<_> = found.findings.iter().filter(is_final).cloned().collect();
    for partition in affected.iter().filter(|partition| !partition.beyond_repair().is_empty()) {
        left.extend(
            partition.all_findings().into_iter().filter(|finding| finding.harm != Harm::None),
        );
    }
    if !dry_run && (before.damage().count() > left.len() || !plans.is_empty()) {
        drop(lock);
        apply(disk, &scope.dir, found.is_own, &mut plans)?;
        let only = Some(affected.iter().map(|partition| partition.dir.clone()).collect());
        left = Examination::run(disk, &Scope { only, ..scope.clone() }, &|_, _| ())?
            .report()
            .damage()
            .cloned()
            .collect();
    }

    let is_mended = |finding: &&Finding| {
        finding.harm == Harm::Derived && left.iter().all(|still| still.path != finding.path)
    };
    let rebuilt = before
        .findings
        .iter()
        .filter(is_mended)
        .map(|finding| Change::new(&finding.path, "rebuilt".into()));
    let forgotten = found
        .vanished
        .iter()
        .map(|dir| Change::new(dir, "it is gone, and is no longer expected".into()));
    let changes =
        plans.into_iter().flat_map(Plan::changes).chain(rebuilt).chain(forgotten).collect();
    Ok(Repaired { before, changes, left })
}

/// The engine itself replays the journal, and rebuilds the derived files that it finds missing.
fn apply(disk: &Disk, dir: &Path, is_own: bool, plans: &mut [Plan<'_>]) -> Result<()> {
    let (entries, marker) =
        (disk.list(dir)?, if_found(disk.read(&dir.join(layout::CLEAN_MARKER)))?);
    let store = Store::open_without_threads(
        disk.clone(),
        Arc::new(Timestamp::now),
        dir,
        StoreOptions::default(),
    )?;
    let applied = plans.iter_mut().try_for_each(|plan| plan.apply(store.shared()));
    // One that has lost both copies is reported afterwards.
    let states = entries.iter().filter(|entry| layout::holds_state(&entry.name));
    states.for_each(|entry| _ = store.shared().read_state(&dir.join(&entry.name)));
    let closed = store.close();
    if !is_own {
        // It stays Kafka's.
        let added =
            [layout::ENDS, layout::RESERVE, layout::JOURNAL[0], layout::JOURNAL[1], layout::META];
        let added =
            added.into_iter().filter(|name| entries.iter().all(|entry| entry.name != *name));
        added.into_iter().try_for_each(|name| disk.remove(&dir.join(name)))?;
        marker.map_or_else(
            || disk.sync_dir(dir),
            |bytes| disk.replace(&dir.join(layout::CLEAN_MARKER), &bytes),
        )?;
    }
    applied.and(closed)
}

/// Bytes of a segment, and what takes their place.
struct Edit<'a> {
    subject: &'a Subject,
    bytes: Range<Position>,
    offsets: Range<Offset>,
    epoch: Option<LeaderEpoch>,
    /// The batch itself, if only what no CRC covers was wrong with it.
    mended: Option<Vec<u8>>,
    kept_in: Option<PathBuf>,
}

struct Plan<'a> {
    partition: &'a Partition,
    edits: Vec<Edit<'a>>,
    deduced: Deduced,
}

impl<'a> Plan<'a> {
    fn new(disk: &Disk, partition: &'a Partition) -> Result<Self> {
        let mut edits = Vec::new();
        for (subject, verdict) in partition.subjects.iter().zip(&partition.verdicts) {
            for wound in verdict.wounds.iter().filter(|wound| partition.is_damage(subject, wound)) {
                let (bytes, offsets, mended) =
                    (wound.bytes.clone(), wound.offsets.clone(), mend(disk, subject, wound)?);
                edits.push(Edit {
                    subject,
                    bytes,
                    offsets,
                    epoch: wound.epoch,
                    mended,
                    kept_in: None,
                });
            }
            edits.extend(partition.loss(subject, verdict).map(|offsets| {
                let (bytes, epoch) = (
                    subject.size..subject.size,
                    subject.epochs.at(offsets.start).max(verdict.epoch),
                );
                Edit { subject, bytes, offsets, epoch, mended: None, kept_in: None }
            }));
        }
        let holes = edits
            .iter()
            .filter(|edit| edit.mended.is_none())
            .map(|edit| Hole { offsets: edit.offsets.clone(), is_indexed: !edit.bytes.is_empty() });
        let deduced = deduce(disk, partition, &holes.collect::<Vec<_>>())?;
        Ok(Self { partition, edits, deduced })
    }

    fn apply(&mut self, store: &Shared) -> Result<()> {
        let (env, Partition { name: Some(name), dir, recorded, .. }) = (&store.env, self.partition)
        else {
            return Ok(());
        };
        store.check_replayed(name)?;
        // Positions change, so nothing that speaks of them may be believed from here on.
        let generation = env.checkpoints.change_table(|table| table.new_generation());
        env.checkpoints.change(name, |log| (log.generation, log.place) = (generation, None));
        env.checkpoints.save_table()?;

        for edits in self.edits.chunk_by_mut(|a, b| a.subject.path == b.subject.path) {
            rewrite(&env.disk, edits, &self.deduced)?;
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

        let id = store
            .mend_topic_id(name)
            .ok()
            .flatten()
            .or(recorded.topic_id)
            .unwrap_or_else(Id::random);
        // Its settings are not known here, and these allow the most.
        let config = LogConfig { replicated: true, ..LogConfig::default() };
        env.checkpoints.change(name, |log| log.damaged = None);
        let log = Core::open(store.home_of(name, config), id, false)?;
        log.scrub_small_files(&mut Vec::new())?;
        log.close()
    }

    fn changes(self) -> Vec<Change> {
        let (dir, start) = (&self.partition.dir, self.partition.recorded.start);
        let before_first =
            self.partition.findings.iter().filter(|finding| finding.offsets.is_some());
        let mut changes: Vec<_> = before_first
            .map(|finding| Change {
                lost: finding.offsets.clone(),
                ..Change::new(dir, "its first segments are missing".into())
            })
            .collect();
        for Edit { subject, bytes, offsets, mended, kept_in, .. } in self.edits {
            let what = match (&mended, bytes.start.until(bytes.end)) {
                (Some(_), _) => {
                    format!("the header of the batch at byte {} is put right", bytes.start)
                }
                (None, 0) => "what should follow it is missing".into(),
                (None, count) => {
                    format!("{count} unreadable bytes at byte {} are taken out", bytes.start)
                }
            };
            let lost = Some(offsets.start.max(start)..offsets.end)
                .filter(|lost| mended.is_none() && !lost.is_empty());
            changes.push(Change { lost, kept_in, ..Change::new(&subject.path, what) });
        }
        for (offset, (id, _, marker)) in self.deduced.markers {
            let outcome = if marker.committed { "commit" } else { "abort" };
            changes.push(Change::new(dir, match self.deduced.guessed.contains(&offset) {
                true => format!("the outcome of producer {id}'s transaction is lost, so it is aborted, at offset {offset}"),
                false => format!("the {outcome} marker of producer {id} is written again, at offset {offset}"),
            }));
        }
        changes.extend(self.deduced.doubtful.into_iter().map(|(id, first)| {
            Change::new(dir, format!(
                "the transaction that producer {id} began at offset {first} may have lost its marker; if so it ends as that producer's next does, or stays open until it is aborted"
            ))
        }));
        changes
    }
}

/// The wound as one batch with a new header, if that makes it intact and fit its place.
fn mend(disk: &Disk, subject: &Subject, wound: &Wound) -> Result<Option<Vec<u8>>> {
    let size = wound.bytes.start.until(wound.bytes.end);
    let mut bytes = vec![0; if size <= LARGEST_BATCH { size } else { 0 }];
    disk.open(&subject.path, Mode::Read)?.salvage(wound.bytes.start, &mut bytes)?;
    let Range { start, end } = wound.offsets;
    let claimed =
        bytes.first_chunk().and_then(|offset| Offset::from_raw(i64::from_be_bytes(*offset)));
    let mut fits = |base, holds: &dyn Fn(Header) -> bool| {
        restamp(&mut bytes, base, wound.epoch).is_some_and(holds)
    };
    // In a compacted log it need not fill its place, and only its own word says where it lies.
    let is_mended = fits(start, &|header| header.next_offset() == end)
        || claimed
            .is_some_and(|base| base >= start && fits(base, &|header| header.next_offset() <= end));
    Ok(is_mended.then_some(bytes))
}

/// Without them, opening the log rebuilds all three. The `.txnindex` stays as evidence until then.
fn remove_indexes(disk: &Disk, beside: &Path) -> Result<()> {
    [layout::INDEX, layout::TIME_INDEX]
        .into_iter()
        .try_for_each(|extension| disk.remove(&beside.with_extension(extension)))
}

/// Replaces a segment with a copy that has these edits. A crash leaves the one or the other.
fn rewrite(disk: &Disk, edits: &mut [Edit<'_>], deduced: &Deduced) -> Result<()> {
    let Subject { path, size, base, .. } = edits[0].subject;
    let (staged, dir) = (path.with_added_extension(layout::STAGED), path.parent().unwrap_or(path));
    let (old, new) = (if_found(disk.open(path, Mode::Read))?, disk.recreate(&staged)?);
    let (mut copied, mut written) = (Position(0), Position(0));
    let mut write = |bytes: &[u8]| {
        new.write_at(written, [bytes, &[]]).map(|()| written = written + bytes.len())
    };
    for edit in edits.iter_mut() {
        if let Some(old) = &old {
            old.pieces(copied..edit.bytes.start, |_, bytes| write(bytes))?;
            edit.kept_in = keep_aside(disk, old, edit.bytes.clone())?;
        }
        write(&edit.mended.clone().map_or_else(|| stand_in(edit, *base, deduced), Ok)?)?;
        copied = edit.bytes.end;
    }
    old.iter().try_for_each(|old| old.pieces(copied..*size, |_, bytes| write(bytes)))?;
    // Retention goes by this where records have no time.
    if_found(disk.stat(path))?.map_or(Ok(()), |stat| new.set_modified(stat.modified))?;
    new.sync()?;
    remove_indexes(disk, path)?;
    disk.sync_dir(dir)?;
    disk.rename(&staged, path)?;
    disk.sync_dir(dir)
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
