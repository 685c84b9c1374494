//! What the journal holds after a crash, and putting that back into the segments.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::format::{EntryBody, Head, JournalEntry, Owner};
use super::lap::{Headless, Lap, heads_lost};
use crate::checkpoint::{Recorded, Stored};
use crate::error::{if_found, shown};
use crate::fs::{Disk, Mode};
use crate::segment::FlushPoint;
use crate::{Error, LogName, Offset, Position, Result, identity, layout, parallel};

/// Bytes that belong in a segment.
pub(crate) struct Patch {
    pub segment: Offset,
    pub position: Position,
    pub bytes: Vec<u8>,
    /// The offset after its last batch.
    end: Offset,
}

/// What the entries of a log's latest generation add up to.
struct Journaled {
    owner: Owner,
    durable: Offset,
    flushed: Option<(Offset, FlushPoint)>,
    patches: Vec<Patch>,
}

#[derive(Default)]
pub(crate) struct Contents {
    /// What each log has beyond its flushed end, in order.
    pub patches: BTreeMap<LogName, Vec<Patch>>,
    pub damage: Vec<Error>,
    /// The files that were read, each with the generations that it has batches of.
    files: Vec<(Lap, BTreeSet<u64>)>,
    /// Those that have lost both heads.
    headless: Vec<PathBuf>,
}

impl Contents {
    /// Reads the laps that count, and brings `stored` up to date with them. Afterwards every log
    /// has an entry there, and its lap is one that has not been written. The disk is not changed.
    pub fn read(disk: &Disk, dir: &Path, stored: &mut Stored) -> Result<Self> {
        let (mut contents, mut laps, mut headless) = (Self::default(), Vec::new(), Vec::new());
        let entries = disk.list(dir)?;
        for entry in &entries {
            let is_side = layout::is_journal_side(&entry.name);
            if is_side || layout::JOURNAL.contains(&entry.name.as_str()) {
                let (path, first) = (dir.join(&entry.name), stored.table.lap);
                match Lap::open(disk, &path)? {
                    Some(lap) => laps.extend((is_side || lap.head.lap >= first).then_some(lap)),
                    None => headless.push((path, is_side)),
                }
            }
        }
        for path in layout::JOURNAL.map(|name| dir.join(name)) {
            if stored.is_own && !stored.was_clean && if_found(disk.stat(&path))?.is_none() {
                contents.damage.push(Error::malformed(&path, "it is missing"));
            }
        }

        laps.sort_by_key(|lap| lap.head);
        for (path, is_side) in headless {
            let number = laps.last().map_or(0, |lap| lap.head.lap + 1).max(stored.table.lap);
            laps.extend(contents.salvage(disk, path, is_side, number, stored)?);
        }
        // So that a repaired head can name a lap that is void.
        stored.table.lap += u64::from(!contents.headless.is_empty() && stored.table.lap == 0);
        let (mut logs, unlisted_from) = (BTreeMap::new(), stored.table.next_generation);
        for lap in laps {
            let (mut generations, next) = (BTreeSet::new(), &mut stored.table.next_generation);
            let walked = lap.walk(|entry| {
                *next = (entry.owner.generation + 1).max(*next);
                generations.insert(entry.owner.generation);
                take(&mut logs, entry);
                Ok(())
            })?;
            contents.damage.extend(walked.damage);
            stored.table.lap = stored.table.lap.max(lap.head.lap + 1);
            contents.files.push((lap, generations));
        }

        let known = stored.names.iter().chain(stored.table.logs.keys()).chain(logs.keys());
        for name in &known.cloned().collect::<BTreeSet<_>>() {
            let listed = stored.table.logs.remove(name);
            let oldest = listed.map_or(unlisted_from, |listed| listed.generation);
            let journaled =
                logs.remove(name).filter(|log: &Journaled| log.owner.generation >= oldest);
            let mut recorded = listed.unwrap_or(Recorded::young(0));
            // If the directory names another topic than this store gave it, replay keeps the entries.
            // After Kafka has had the store, the topic may really be another.
            let counts = |log: &Journaled| {
                let id = log.owner.topic_id;
                (stored.is_own && recorded.topic_id.is_none_or(|known| known == id))
                    || identity::refuse_other_topic(disk, &dir.join(name.to_string()), id).is_ok()
            };
            let patches = journaled.filter(counts).map(|log| log.merge_into(&mut recorded));
            if patches.is_none() && !(listed.is_some() && stored.is_own) {
                recorded.generation = stored.table.new_generation();
            }
            // A directory that was renamed is deleted only once the table has forgotten its log.
            let is_removed = || entries.iter().any(|entry| name.is_retired_as(&entry.name));
            if stored.names.binary_search(name).is_ok() {
                contents.patches.extend(patches.map(|patches| (name.clone(), patches)));
            } else if stored.is_own && recorded.safe() > Offset(0) && !is_removed() {
                stored.vanished.push(name.clone());
            } else {
                continue;
            }
            stored.table.logs.insert(name.clone(), recorded);
        }
        contents.patches.retain(|_, patches| !patches.is_empty());
        Ok(contents)
    }

    /// Records the damage if the file at `path` has lost its heads. Returns its lap, under this
    /// `number`, if that can be replayed. It may be one that was released, which does no harm: only
    /// entries of a log's present generation count, and only past its flushed end.
    fn salvage(
        &mut self,
        disk: &Disk,
        path: PathBuf,
        is_side: bool,
        number: u64,
        Stored { table, is_own, was_clean, .. }: &Stored,
    ) -> Result<Option<Lap>> {
        if *was_clean && !is_side {
            return Ok(None);
        }
        let (found, mut is_needed) = (Headless::open(disk, &path, number)?, false);
        let walk = |found: &Headless| {
            found.lap.walk(|JournalEntry { owner, durable, .. }| {
                is_needed |= match table.logs.get(&owner.name) {
                    Some(log) if log.generation == owner.generation => Some(durable) > log.flushed,
                    Some(log) => log.generation < owner.generation,
                    None => table.next_generation <= owner.generation,
                };
                Ok(())
            })
        };
        let was_synced = found.as_ref().map(walk).transpose()?.is_some_and(|w| w.synced.0 > 0);
        // A side file gets its name only once it is whole.
        if is_side || (was_synced && is_needed) || found.as_ref().is_some_and(|f| f.is_overwritten)
        {
            self.damage.push(heads_lost(&path));
            self.headless.push(path);
        }
        Ok(found.filter(|found| found.is_salt_sure && is_needed && *is_own).map(|found| found.lap))
    }

    /// Writes every patch to its segment, durably. Returns the logs for which that failed, and why.
    /// Their entries are then in side files.
    pub fn replay(
        &mut self,
        disk: &Disk,
        dir: &Path,
        stored: &Stored,
    ) -> Result<BTreeMap<LogName, Error>> {
        let logs = Vec::from_iter(std::mem::take(&mut self.patches));
        let failed = parallel::map(&logs, disk.depth, |(name, patches)| {
            let (dir, id) = (dir.join(name.to_string()), stored.table.logs.get(name)?.topic_id);
            id.map_or(Ok(()), |id| identity::refuse_other_topic(disk, &dir, id))
                .and_then(|()| replay(disk, &dir, patches))
                .err()
                .map(|error| (name.clone(), error))
        });
        let failed: BTreeMap<_, _> = failed.into_iter().flatten().collect();
        let stuck = failed.keys().filter_map(|name| stored.table.logs.get(name));
        let stuck: BTreeSet<_> = stuck.map(|log| log.generation).collect();
        for (lap, _) in self.files.extract_if(.., |(_, held)| !held.is_disjoint(&stuck)) {
            lap.set_aside(disk, dir, &stuck)?;
        }
        Ok(failed)
    }

    /// Removes the side files that have been replayed, and sees to it that lost heads are reported
    /// only once. The table must have been saved since, and the journal not written.
    pub fn discard(self, disk: &Disk) -> Result<()> {
        let is_side = |path: &&Path| {
            layout::is_journal_side(&path.file_name().unwrap_or_default().to_string_lossy())
        };
        for path in self.headless.iter().map(PathBuf::as_path) {
            if is_side(&path) {
                disk.rename(path, &path.with_added_extension("damaged"))?;
            } else {
                let file = disk.open(path, Mode::Write)?;
                file.write_at(Position(0), [&Head::new(0).encode(), &[]])?;
                file.sync()?;
            }
        }
        self.files
            .iter()
            .map(|(lap, _)| lap.path())
            .filter(is_side)
            .try_for_each(|p| disk.remove(p))
    }
}

fn take(
    logs: &mut BTreeMap<LogName, Journaled>,
    JournalEntry { owner, durable, body }: JournalEntry<'_>,
) {
    let generation = owner.generation;
    let blank = || Journaled { owner: owner.clone(), durable, flushed: None, patches: Vec::new() };
    let log = logs.entry(owner.name.clone()).or_insert_with(blank);
    if generation > log.owner.generation {
        *log = blank();
    } else if generation < log.owner.generation {
        return;
    }
    log.durable = log.durable.max(durable);
    match (body, log.patches.last_mut()) {
        (EntryBody::Nothing, _) => {}
        // A lap without heads is read last, though it may be the earlier.
        (EntryBody::Flushed(_), _) if log.flushed.is_some_and(|(end, _)| end > durable) => {}
        (EntryBody::Flushed(place), _) => log.flushed = Some((durable, place)),
        (EntryBody::Batches { segment, position, bytes }, Some(last))
            if (last.segment, last.position + last.bytes.len()) == (segment, position) =>
        {
            last.bytes.extend_from_slice(bytes);
            last.end = durable;
        }
        (EntryBody::Batches { segment, position, bytes }, _) => {
            log.patches.push(Patch { segment, position, bytes: bytes.into(), end: durable });
        }
    }
}

impl Journaled {
    /// Returns the patches that are still needed.
    fn merge_into(mut self, recorded: &mut Recorded) -> Vec<Patch> {
        if recorded.topic_id.is_some_and(|id| id != self.owner.topic_id) {
            // An earlier version accepted a directory that was exchanged for another topic's.
            *recorded = Recorded::default();
        }
        (recorded.topic_id, recorded.generation) =
            (Some(self.owner.topic_id), self.owner.generation);
        recorded.durable = recorded.durable.max(Some(self.durable));
        let known = (recorded.flushed, recorded.place.map(|place| place.segment));
        if let Some((offset, place)) =
            self.flushed.filter(|&(at, place)| (Some(at), Some(place.segment)) > known)
        {
            (recorded.flushed, recorded.place) = (Some(offset), Some(place));
        }
        // Only what is flushed is ever compacted or deleted, so this undoes neither.
        self.patches.retain(|patch| Some(patch.end) > recorded.flushed);
        self.patches
    }
}

impl Patch {
    /// Where the segment in `dir` first differs from this, if it does.
    pub fn first_difference(&self, disk: &Disk, dir: &Path) -> Result<Option<Position>> {
        let path = layout::file(dir, self.segment, layout::LOG);
        let size = if_found(disk.stat(&path))?.map_or(0, |stat| stat.size);
        let mut found = vec![0; self.position.until(Position(size)).min(self.bytes.len())];
        if !found.is_empty() {
            disk.open(&path, Mode::Read)?.salvage(self.position, &mut found)?;
        }
        let agreed = || found.iter().zip(&self.bytes).take_while(|(a, b)| a == b).count();
        Ok((found != self.bytes).then(|| self.position + agreed()))
    }
}

fn replay(disk: &Disk, dir: &Path, patches: &[Patch]) -> Result<()> {
    for patches in patches.chunk_by(|a, b| a.segment == b.segment) {
        let path = layout::file(dir, patches[0].segment, layout::LOG);
        let difference =
            patches.iter().find_map(|patch| patch.first_difference(disk, dir).transpose());
        if let Some(position) = difference.transpose()? {
            tracing::warn!("restoring {} from byte {position} on from the journal", shown(&path));
        }
        let before = if_found(disk.stat(&path))?;
        let file = disk.open(&path, if before.is_some() { Mode::Write } else { Mode::Create })?;
        // Even if they seem to be there: after a failed sync, the page cache shows bytes that the disk lacks.
        patches.iter().try_for_each(|patch| file.write_at(patch.position, [&patch.bytes, &[]]))?;
        // Compaction tells by this how long a log has been idle. Only a file's owner may set it.
        let _ = before.map(|before| file.set_modified(before.modified));
        file.sync()?;
    }
    disk.sync_dir(dir)
}
