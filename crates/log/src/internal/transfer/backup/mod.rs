//! Making a backup: a directory that looks as if its broker had crashed at a cut.
//!
//! The new one is built beside the old, with hard links to what has not changed, and the two then
//! exchange their names. So one whole backup exists at every moment. The old one is
//! deleted, unless it has records that the source has lost.

mod comparison;
mod destination;
mod file;
mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;

use self::comparison::{Side, Source};
use self::plan::Part;
use super::StoreCut;
use super::cut::Extent;
use crate::checkpoint::{Checkpoints, Expected, Recorded, SegmentList, Stored, Table};
use crate::error::if_found;
use crate::fs::{Disk, Lock};
use crate::identity::Meta;
use crate::inspect::Progress;
use crate::manifest::{Files, Manifest};
use crate::{Error, Id, LogName, Position, Result, audit, layout, parallel};

/// What is added to the destination's name for the backup that is being built, and for the one
/// before it on a file system that cannot exchange two names.
const PARTIAL: &str = "chiplog-partial";
const PREVIOUS: &str = "chiplog-previous";
/// What is added, with a number, for an earlier backup that is kept.
const KEPT: &str = "chiplog-kept";
/// The backup's directory on a volume of its own.
const IN_VOLUME: &str = "chiplog-backup";

/// A backup that is being built.
pub struct Backup {
    disk: Disk,
    destination: PathBuf,
    partial: PathBuf,
    cluster_id: String,
    /// What the destination has.
    previous: Manifest,
    /// What `partial` has, also from cuts that were given up.
    built: Mutex<Manifest>,
    /// Of the latest cut that was copied whole.
    source: Source,
    locks: Vec<Lock>,
}

/// What a backup came to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Copied {
    /// Its logs.
    pub logs: usize,
    /// The size of their files.
    pub bytes: u64,
    /// How much of that had to be written.
    pub written: u64,
}

/// An earlier backup that was not deleted when it was replaced.
#[derive(Clone, Debug)]
pub struct KeptBackup {
    /// Where it is now.
    pub path: PathBuf,
    /// Why it was kept, as the end of a sentence.
    pub reason: String,
}

impl Backup {
    /// Where a backup goes if `path` is named for it. The root of a volume cannot be replaced, so
    /// a backup gets a directory in it.
    pub fn place(path: &Path) -> PathBuf {
        if destination::is_free_volume(path) { path.join(IN_VOLUME) } else { path.into() }
    }

    /// Begins one of the cluster with this id. `destination` must be missing, empty, or an earlier
    /// backup of that cluster. With `dry_run`, it is only good for [`estimate`](Self::estimate).
    pub fn begin(destination: &Path, cluster_id: &str, dry_run: bool) -> Result<Self> {
        let (disk, destination) = (Disk::os(), destination::resolve(destination)?);
        let (partial, mut locks) = (destination.with_added_extension(PARTIAL), Vec::new());
        let previous = destination.with_added_extension(PREVIOUS);
        if !dry_run && previous.exists() && !destination.exists() {
            disk.rename(&previous, &destination)?;
        }
        destination::check(&disk, &destination, cluster_id)?;
        if !dry_run {
            disk.create_dir(&partial)?;
            locks.push(disk.lock(&partial)?);
            destination::pass_on_rights(&destination, &partial)?;
            locks.extend(destination.exists().then(|| disk.lock(&destination)).transpose()?);
            let leftovers = disk.list(&partial)?.into_iter().filter(|e| e.name != layout::LOCK);
            let mut leftovers = leftovers.map(|entry| partial.join(entry.name)).chain([previous]);
            leftovers.try_for_each(|path| disk.remove(&path))?;
        }
        let previous = Manifest::read(&disk, &destination)?.unwrap_or_default();
        let (cluster_id, built, source) = (cluster_id.into(), Mutex::default(), Source::default());
        Ok(Self { disk, destination, partial, cluster_id, previous, built, source, locks })
    }

    /// What copying `cut` would come to.
    pub fn estimate(&self, cut: &StoreCut) -> Result<Copied> {
        Ok(sum(&self.plan(cut)?))
    }

    /// The topics of the previous backup that `cut` lacks, or has only under another id.
    pub fn dropped_topics(&self, cut: &StoreCut) -> BTreeSet<String> {
        let read =
            || Stored::read(&self.disk, &self.destination, &self.disk.list(&self.destination)?);
        let before = read().map(|stored| stored.table.logs).unwrap_or_default();
        let now =
            BTreeMap::from_iter(cut.logs.iter().map(|(name, log)| (name.topic(), log.topic_id)));
        let is_dropped = |name: &&LogName| {
            let then = before.get(*name).and_then(|log| log.topic_id);
            now.get(name.topic())
                .is_none_or(|now| now.zip(then).is_some_and(|(now, then)| now != then))
        };
        self.previous.0.keys().filter(is_dropped).map(|name| name.topic().into()).collect()
    }

    /// Copies `cut`, and tells `done` of each log as soon as its files are needed no more. After a
    /// failure, it can be given another cut.
    pub fn copy(
        &mut self,
        cut: &StoreCut,
        progress: Progress<'_>,
        done: &(dyn Fn(&LogName) -> Result<()> + Sync),
    ) -> Result<Copied> {
        let plan = self.plan(cut)?;
        let (total, written) = (sum(&plan), AtomicU64::new(0));
        let count = |bytes| progress(written.fetch_add(bytes, Relaxed) + bytes, total.written);
        let copy = |(name, parts): &(LogName, Vec<Part>)| {
            // Until it is back, a later cut starts afresh with this log.
            self.built.lock().0.remove(name);
            let mut files = self.copy_log(cut, name, parts, &count)?;
            done(name)?;
            let copy = self.partial.join(name.to_string());
            cut.renumber(name, &copy)?;
            let (list, _) = SegmentList::read(&self.disk, &copy)?;
            files.retain(|file, _| file != layout::SEGMENTS || copy.join(file).exists());
            let (dir, recorded) = (cut.source_of(name).1, &cut.logs[name]);
            check_whole(&dir, recorded, &Expected::of(list.as_ref(), recorded), parts, &files)?;
            self.built.lock().0.insert(name.clone(), files);
            Ok(())
        };
        parallel::map(&plan, self.disk.depth / 2, copy).into_iter().collect::<Result<()>>()?;
        let has_crashed = matches!(cut.extent, Extent::Stopped { was_clean: false });
        self.source = Source { table: cut.table(), topics: cut.topics.clone(), has_crashed };
        Ok(total)
    }

    fn copy_log(
        &self,
        cut: &StoreCut,
        log: &LogName,
        parts: &[Part],
        count: &dyn Fn(u64),
    ) -> Result<Files> {
        let (dir, mut files) = (self.partial.join(log.to_string()), Files::new());
        self.disk.create_dir(&dir)?;
        for part in parts {
            let copy = file::copy(cut.source_of(log).0, part, &dir.join(&part.name), count)?;
            files.extend(copy.map(|copy| (part.name.clone(), copy)));
        }
        for entry in self.disk.list(&dir)?.iter().filter(|e| !files.contains_key(&e.name)) {
            self.disk.remove(&dir.join(&entry.name))?;
        }
        self.disk.sync_dir(&dir).map(|()| files)
    }

    /// Gives the copy its identity and the `states` of its owner, each with its name and version,
    /// and puts it in the destination's place.
    pub fn finish(
        mut self,
        node_id: i32,
        directory_id: Id,
        states: &[(&str, u32, Vec<u8>)],
    ) -> Result<Option<KeptBackup>> {
        let (disk, dir, logs) = (&self.disk, &self.partial, &self.source.table.logs);
        let built = &mut *self.built.lock();
        built.0.retain(|name, _| logs.contains_key(name));
        let is_kept =
            |name: &str| LogName::from_dir_name(name).is_none_or(|n| logs.contains_key(&n));
        for entry in disk.list(dir)?.iter().filter(|entry| !is_kept(&entry.name)) {
            disk.remove(&dir.join(&entry.name))?;
        }

        let meta = Meta::new(self.cluster_id.clone(), node_id, directory_id);
        disk.put(&dir.join(layout::META), &meta.bytes)?;
        layout::JOURNAL.iter().try_for_each(|name| disk.put(&dir.join(name), &[]))?;
        let mut names = BTreeSet::new();
        for (name, version, state) in states {
            super::write_state(dir, name, *version, state)?;
            names.insert(format!("{}{name}", layout::OWN));
        }
        let next_generation = logs.values().map(|log| log.generation + 1).max().unwrap_or(0);
        // Every copy that was made during the run that crashed has that run's lineage too.
        let lineage = Some(self.source.table.lineage.clone()).filter(|_| !self.source.has_crashed);
        let table = Table {
            lineage: lineage.unwrap_or_default(),
            next_generation,
            meta: meta.bytes,
            states: names,
            ..self.source.table.clone()
        };
        Checkpoints::new(disk, dir, table, false).save()?;
        built.write(disk, dir)?;

        let old = Side { dir: &self.destination, manifest: &self.previous };
        let reason = comparison::reason_to_keep(&old, &Side { dir, manifest: built }, &self.source);
        let kept = reason.map(|reason| self.keep_previous(reason)).transpose()?;

        // A lock is removed by its path, which is about to change.
        disk.remove(&dir.join(layout::LOCK))?;
        let old = self.exchange()?;
        disk.sync_ancestors(&self.destination)?;
        let removed = disk.remove(&old);
        self.locks.clear();
        removed.map(|()| kept)
    }

    /// Moves the destination to a name of its own, which no later run deletes. Until the new
    /// backup has taken its place, that is the only whole backup.
    fn keep_previous(&self, reason: String) -> Result<KeptBackup> {
        let name = |number| self.destination.with_added_extension(format!("{KEPT}-{number}"));
        let path = name((1..).take_while(|&number| name(number).exists()).count() + 1);
        self.disk.rename(&self.destination, &path)?;
        Ok(KeptBackup { path, reason })
    }

    /// Returns where the previous backup is now, if there was one.
    fn exchange(&self) -> Result<PathBuf> {
        let (disk, new, place) = (&self.disk, &self.partial, &self.destination);
        match rustix::fs::renameat_with(CWD, new, CWD, place, RenameFlags::EXCHANGE) {
            Ok(()) => return Ok(new.clone()),
            Err(Errno::NOENT | Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
            Err(error) => return Err(Error::io("replace", place, error.into())),
        }
        let aside = place.with_added_extension(PREVIOUS);
        if_found(disk.rename(place, &aside))?;
        disk.rename(new, place).map(|()| aside)
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        // One that failed must not keep the room. What stays after all, the next run removes.
        if !self.locks.is_empty() {
            let _ = self.disk.remove(&self.partial);
        }
    }
}

fn sum(plan: &[(LogName, Vec<Part>)]) -> Copied {
    let parts = || plan.iter().flat_map(|(_, parts)| parts);
    let (bytes, kept): (u64, u64) = (parts().map(|p| p.size).sum(), parts().map(Part::kept).sum());
    Copied { logs: plan.len(), bytes, written: bytes - kept }
}

/// Fails if records have been lost, which an earlier backup may still have.
fn check_whole(
    dir: &Path,
    recorded: &Recorded,
    expected: &Expected,
    parts: &[Part],
    files: &Files,
) -> Result<()> {
    let segment =
        |part: &Part| Some((part.segment?, (files.get(&part.name)?.reach?, part.may_be_torn())));
    let segments = BTreeMap::from_iter(parts.iter().filter_map(segment));
    let lost = |base, missing| Error::Lost { path: layout::file(dir, base, layout::LOG), missing };
    let first = segments.keys().next().copied().unwrap_or(recorded.safe());
    if recorded.has_known_start() && recorded.start < first {
        return Err(lost(first, recorded.start..first));
    }
    let has_gaps =
        recorded.cleaned.is_some() || segments.values().any(|(reach, _)| reach.shows_compaction);
    let followers = segments.keys().skip(1).copied().map(Some).chain([None]);
    for ((&base, &(reach, may_be_torn)), next) in segments.iter().zip(followers) {
        let gap = reach.end.max(recorded.start)..next.unwrap_or(recorded.safe());
        let is_lost = match may_be_torn && (next.is_none() || next > recorded.flushed) {
            true => gap.start < recorded.safe(),
            false => {
                let size =
                    Position(files.get(&format!("{:020}.log", base.0)).map_or(0, |f| f.size));
                !has_gaps || next.and_then(|next| expected.shortage(base, size, next)).is_some()
            }
        };
        if let Some(missing) = audit::loss(gap, next.is_none()).filter(|_| is_lost) {
            return Err(lost(base, missing));
        }
    }
    Ok(())
}
