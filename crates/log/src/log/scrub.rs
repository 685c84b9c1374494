//! Checking a log's files while it is in service, and dealing with what is found.

use std::sync::Arc;

use super::inventory::Inventory;
use super::replay::{derive_aborts, load_producers};
use super::view::locate;
use super::{Core, Log};
use crate::audit::{Audit, Indexed, Subject, shows_compaction};
use crate::epochs::Epochs;
use crate::error::if_found;
use crate::segment::{Segment, Shortage};
use crate::{BatchError, Error, Offset, Patience, Position, Result, identity, layout, snapshot};

/// The audit of one segment.
pub(crate) struct Scrubbing {
    segment: Arc<Segment>,
    audit: Audit,
    generation: u64,
}

impl Scrubbing {
    pub fn is_done(&self) -> bool {
        self.audit.is_done()
    }

    /// The base of the segment to go on with.
    pub fn next(&self) -> Option<Offset> {
        self.audit.subject().next
    }
}

#[doc(hidden)]
impl Log {
    /// Checks the segment that `offset` falls in now, as the scrub would. Damage stops the log.
    pub fn check_segment(&self, offset: Offset) -> Result<()> {
        self.core.audit_segment(offset, &mut Vec::new()).map(drop)
    }
}

impl Core {
    /// Scrubs the whole segment that `offset` falls in. Returns the base of the next.
    pub(super) fn audit_segment(
        &self,
        offset: Offset,
        found: &mut Vec<Error>,
    ) -> Result<Option<Offset>> {
        let mut scrubbing = self.begin_scrub(offset, found)?;
        while !scrubbing.is_done() {
            self.scrub(&mut scrubbing, 1 << 20, found)?;
        }
        Ok(scrubbing.next())
    }

    /// Has readers check again what has gone unchecked for a while.
    pub(crate) fn age_trust(&self) {
        let segments = self.view.lock().segments.clone();
        segments.iter().for_each(|segment| segment.age_trust());
    }

    /// Checks the log's small files, and writes again those that are at fault. Adds their faults to `found`.
    pub(crate) fn scrub_small_files(&self, found: &mut Vec<Error>) -> Result<()> {
        let (mut upkeep, disk, dir) = (self.upkeep.lock(), &self.env().disk, &self.home.dir);
        self.view.lock().check_readable()?;
        self.check_presence()?;
        let mut note = |flaw: Error| {
            tracing::warn!("{flaw}; writing it again");
            found.push(flaw);
        };
        let (id, flaw) = identity::read_topic_id(disk, dir, Some(self.topic_id))?;
        if let Some(flaw) =
            flaw.or((id != Some(self.topic_id)).then(|| changed(self, layout::TOPIC_ID)))
        {
            note(flaw);
            identity::write_topic_id(disk, dir, self.topic_id)?;
        }
        // Those of a log that has stopped are left for the next start.
        self.view.lock().check_writable()?;
        if upkeep.saved_epochs.is_some()
            && Epochs::load(disk, dir).ok().flatten() != upkeep.saved_epochs
        {
            note(changed(self, layout::EPOCHS));
            upkeep.saved_epochs = None;
        }
        self.check_list(&mut upkeep.listing)?.into_iter().for_each(&mut note);
        // A later one is a follower's, and may be half written.
        let newest = upkeep.snapshots.last().copied();
        for offset in Inventory::take(disk, dir)?
            .offsets(layout::SNAPSHOT)
            .into_iter()
            .filter(|&at| Some(at) <= newest)
        {
            let path = layout::file(dir, offset, layout::SNAPSHOT);
            if let Err(flaw @ Error::Malformed { .. }) = snapshot::read(disk, &path) {
                note(flaw);
                disk.remove(&path)?;
                // If it was the one at the log's end, the flush writes it.
                upkeep.snapshots.retain(|&other| other != offset);
                upkeep.unsynced_names = true;
                self.rebuild_snapshot(offset)?;
            }
        }
        // This also saves the indexes that are only in memory, so that their files can be checked.
        self.flush_with(&mut upkeep)
    }

    /// Begins with the segment that `from` falls in. A file that is gone or cut short is damage.
    pub(crate) fn begin_scrub(&self, from: Offset, found: &mut Vec<Error>) -> Result<Scrubbing> {
        // So that no index is written while it is read.
        let _upkeep = self.upkeep.lock();
        let view = self.view.lock();
        view.check_readable()?;
        // What lies before the start is about to go, and a crash may have taken some of it already.
        let index = locate(&view.segments, from.max(view.start));
        let (segment, next) =
            (view.segments[index].clone(), view.segments.get(index + 1).map(|next| next.base));
        let compacted = view.cleaned.is_some() || self.home.config.load().cleanup.compact;
        let subject = Subject {
            path: segment.data.path.clone(),
            base: segment.base,
            size: if next.is_some() { segment.size() } else { view.end.position },
            next,
            end: next.unwrap_or(view.end.offset),
            start: view.start,
            epochs: view.epochs.clone().into(),
            witnessed: view.start..view.end.offset,
            indexed: match view.place.filter(|_| view.stopped.is_none()) {
                Some(place) if segment.base < place.segment => Indexed::All,
                Some(place) if segment.base == place.segment => Indexed::Until(place),
                _ => Indexed::Nothing,
            },
            compacted,
            has_shrunk: !compacted && segment.shortage() == Some(Shortage::Shrunk),
            is_short: segment.shortage().is_some(),
            foreign: false,
        };
        let generation = view.generation;
        drop(view);
        let size = if_found(self.env().disk.stat(&subject.path))?.map(|stat| Position(stat.size));
        if size < Some(subject.size) && !segment.data.is_retired() {
            let (path, missing) = (subject.path.clone(), subject.base..subject.end);
            let damage = match size {
                Some(position) => Error::Damaged { path, position, fault: BatchError::Incomplete },
                None if missing.is_empty() => Error::malformed(&path, "it is missing"),
                None => Error::Lost { path, missing },
            };
            self.note_damage(&segment, damage, true, found)?;
            self.view.lock().check_writable()?;
        }
        Ok(Scrubbing { audit: Audit::new(&self.env().disk, subject)?, segment, generation })
    }

    /// The base of the segment after the one that `offset` falls in.
    pub(crate) fn base_after(&self, offset: Offset) -> Option<Offset> {
        let view = self.view.lock();
        view.segments.get(locate(&view.segments, offset.max(view.start)) + 1).map(|next| next.base)
    }

    /// Checks about so many more `bytes`, and returns how many it was. Adds what is at fault to `found`.
    pub(crate) fn scrub(
        &self,
        scrubbing: &mut Scrubbing,
        bytes: usize,
        found: &mut Vec<Error>,
    ) -> Result<usize> {
        let Scrubbing { segment, audit, generation } = scrubbing;
        let known = audit.verdict.wounds.len();
        let advanced = audit.advance(bytes);
        let mut upkeep = self.upkeep.lock();
        if segment.data.is_retired() || self.view.lock().generation != *generation {
            // What was read of it may be anything.
            return Err(Error::Truncated(self.home.name.clone()));
        }
        let (advanced, verdict) = (advanced?, &audit.verdict);
        for wound in &verdict.wounds[known..] {
            let is_news =
                segment.wound(wound.bytes.clone(), wound.offsets.clone(), wound.error.clone());
            self.note_damage(segment, wound.error.clone(), is_news, found)?;
        }
        if !audit.is_done() {
            return Ok(advanced);
        }
        let subject = audit.subject();
        let has_gaps = !subject.is_short && (subject.compacted || verdict.shows_compaction);
        if let Some(missing) = verdict.shortfall(subject).filter(|_| !has_gaps)
            && (subject.is_short || !self.shows_compaction(missing.end)?)
        {
            let lost = Error::Lost { path: segment.data.path.clone(), missing: missing.clone() };
            let is_news = segment.wound(subject.size..subject.size, missing, lost.clone());
            self.note_damage(segment, lost, is_news, found)?;
        }
        if self.is_stopped() || (verdict.flaws.is_empty() && !verdict.contradicts_epochs) {
            return Ok(advanced);
        }

        for flaw in &verdict.flaws {
            found.push(flaw.clone());
            match flaw {
                Error::Malformed { path, .. } if path.ends_with(segment.aborts_path()) => {
                    self.rebuild_aborts(segment, flaw)?
                }
                _ => segment.rebuild_indexes(flaw.clone())?,
            }
        }
        if verdict.contradicts_epochs {
            let flaw = Epochs::contradicted(&self.home.dir);
            tracing::warn!("{flaw}; rebuilding it from the log");
            found.push(flaw);
            let (_writer, latest) = (self.writer.lock(), self.view.lock().epochs.latest());
            self.rebuild_epochs(latest.max(verdict.epoch).unwrap_or_default())?;
            self.update(|view| view.epochs.observe(latest, view.end.offset));
        }
        self.flush_with(&mut upkeep).map(|()| advanced)
    }

    /// Whether there is a segment at `base`, and compaction has been at it. Kafka forgets that it
    /// has compacted a log once its topic is no longer set to be compacted.
    fn shows_compaction(&self, base: Offset) -> Result<bool> {
        let segments = self.view.lock().segments_from(base);
        let Some(segment) = segments.first().filter(|s| s.base == base) else { return Ok(false) };
        let mut end = base;
        let found = segment.scan_all()?.find(|header, _| {
            shows_compaction(header, std::mem::replace(&mut end, header.next_offset()))
        });
        match found {
            Err(Error::Damaged { .. }) => Ok(false),
            found => Ok(found?.is_some()),
        }
    }

    /// Checks the segments in which an earlier run found damage. They may have been restored since.
    pub(super) fn check_again(&self, [first, last]: [Offset; 2]) -> Result<()> {
        let (mut next, mut found) = (Some(first), Vec::new());
        while let Some(from) = next.filter(|_| !self.is_stopped()) {
            next = self.audit_segment(from, &mut found)?.filter(|&next| next <= last);
        }
        if !self.is_stopped() {
            self.env().checkpoints.change(&self.home.name, |log| log.damaged = None);
        }
        Ok(())
    }

    /// Stops writes, also after a restart. The caller holds the upkeep lock.
    fn note_damage(
        &self,
        segment: &Segment,
        damage: Error,
        is_news: bool,
        found: &mut Vec<Error>,
    ) -> Result<()> {
        found.push(damage.clone());
        if self.is_stopped() && is_news {
            self.env().report(&damage);
        }
        self.fail(damage);
        self.env().checkpoints.change(&self.home.name, |log| {
            let [first, last] = log.damaged.unwrap_or([segment.base; 2]);
            log.damaged = Some([first.min(segment.base), last.max(segment.base)]);
        });
        self.env().checkpoints.save_table()
    }

    /// Writes the snapshot at `base`, if that is a segment's and there are segments before it.
    fn rebuild_snapshot(&self, base: Offset) -> Result<()> {
        let mut segments = self.view.lock().segments.clone();
        let Ok(index @ 1..) = segments.binary_search_by_key(&base, |segment| segment.base) else {
            return Ok(());
        };
        segments.truncate(index);
        let mut files = Inventory::take(&self.env().disk, &self.home.dir)?;
        let (producers, ..) = load_producers(&self.home, &mut files, &segments, base)?;
        self.write_snapshot(base, &producers.snapshot())
    }

    /// Rebuilds the `.txnindex` that a reader has found at fault. Any other `flaw` is passed on.
    pub(super) fn mend_aborts(&self, flaw: Error, patience: Patience) -> Result<()> {
        let path = match &flaw {
            Error::Malformed { path, .. } => path,
            Error::Io { path, .. } if flaw.is_not_found() => path,
            _ => return Err(flaw),
        };
        if patience == Patience::CacheOnly {
            return Err(Error::NotCached);
        }
        let _upkeep = self.upkeep.lock();
        let segments = self.view.lock().segments.clone();
        match segments.iter().find(|s| s.has_aborts() && s.aborts_path() == *path) {
            Some(segment) => self.rebuild_aborts(segment, &flaw),
            None => Err(flaw),
        }
    }

    fn rebuild_aborts(&self, segment: &Arc<Segment>, cause: &Error) -> Result<()> {
        tracing::warn!("{cause}; rebuilding it from the log");
        let mut segments = self.view.lock().segments.clone();
        // No abort may be noted in it meanwhile, and the file may speak only of what is synced.
        let _writer = segments
            .back()
            .is_some_and(|active| Arc::ptr_eq(active, segment))
            .then(|| self.writer.lock());
        self.sync_to_end()?;
        segments.truncate(locate(&segments, segment.base) + 1);
        let mut files = Inventory::take(&self.env().disk, &self.home.dir)?;
        segment.replace_aborts(&derive_aborts(&self.home, &mut files, &segments, segment.base)?)
    }
}

fn changed(log: &Core, file: &str) -> Error {
    Error::malformed(&log.home.dir.join(file), "it is not as it was written")
}
