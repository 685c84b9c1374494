//! Checking a log's files while it is in service, and dealing with what is found.

use std::sync::Arc;

use super::append::LogAppender;
use super::commit::Committer;
use super::flush::Flusher;
use super::recorder::Recorder;
use super::replay::{derive_aborts, derive_epochs, load_producers};
use super::snapshots::write_snapshot;
use super::state::LogState;
use crate::audit::{Audit, Indexed, Subject, shows_compaction};
use crate::census::Census;
use crate::epochs::Epochs;
use crate::error::{PartitionError, if_found};
use crate::inventory::Inventory;
use crate::segment::{Segment, Shortage};
use crate::{
    BatchError, Error, LeaderEpoch, Offset, Patience, Position, Result, identity, layout, snapshot,
};

/// Decides whether a log is damaged. It stops the log for damaged records, and rebuilds derived files.
pub(crate) struct Auditor {
    state: Arc<LogState>,
    committer: Arc<Committer>,
    appender: Arc<LogAppender>,
    flusher: Arc<Flusher>,
    recorder: Recorder,
    census: Arc<Census>,
}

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

impl Auditor {
    pub fn new(
        state: Arc<LogState>,
        committer: Arc<Committer>,
        appender: Arc<LogAppender>,
        flusher: Arc<Flusher>,
        recorder: Recorder,
        census: Arc<Census>,
    ) -> Self {
        Self { state, committer, appender, flusher, recorder, census }
    }

    /// Scrubs the whole segment that `offset` falls in. Returns the base of the next.
    pub fn audit_segment(&self, offset: Offset, found: &mut Vec<Error>) -> Result<Option<Offset>> {
        let mut scrubbing = self.begin_scrub(offset, found)?;
        while !scrubbing.is_done() {
            self.scrub(&mut scrubbing, 1 << 20, found)?;
        }
        Ok(scrubbing.next())
    }

    /// Checks the log's small files, and writes again those that are at fault. Adds their faults to `found`.
    pub fn scrub_small_files(&self, found: &mut Vec<Error>) -> Result<()> {
        let (mut upkeep, disk, dir) =
            (self.flusher.lock(), &self.state.env().disk, &self.state.home.dir);
        self.state.view().check_readable()?;
        self.state.check_presence()?;
        let mut report = |flaw: Error| {
            tracing::warn!("{flaw}; writing the file again");
            found.push(flaw);
        };
        if let Some(flaw) = identity::check_topic_id(disk, dir, self.state.topic_id)? {
            report(flaw);
            identity::write_topic_id(disk, dir, self.state.topic_id)?;
        }
        // Those of a log that has stopped are left for the next start.
        self.state.check_writable()?;
        upkeep.check_epochs().into_iter().for_each(&mut report);
        upkeep.check_list()?.into_iter().for_each(&mut report);
        // A later one is a follower's, and may be half written.
        let newest = upkeep.newest_snapshot();
        for offset in Inventory::take(disk, dir)?
            .offsets(layout::SNAPSHOT)
            .into_iter()
            .filter(|&at| Some(at) <= newest)
        {
            let path = layout::file(dir, offset, layout::SNAPSHOT);
            if let Err(flaw @ Error::Malformed { .. }) = snapshot::read(disk, &path) {
                report(flaw);
                disk.remove(&path)?;
                upkeep.forget_snapshot(offset);
                self.rebuild_snapshot(offset)?;
            }
        }
        // This also saves the indexes that are only in memory, so that their files can be checked.
        upkeep.flush()
    }

    /// Begins with the segment that `from` falls in. A file that is gone or cut short is damage.
    pub fn begin_scrub(&self, from: Offset, found: &mut Vec<Error>) -> Result<Scrubbing> {
        // So that no index is written while it is read.
        let _upkeep = self.flusher.lock();
        let view = self.state.view();
        view.check_readable()?;
        // What lies before the start is about to be deleted, and a crash may have taken some of it already.
        let index = view.segments.locate(from.max(view.marks.start()));
        let (segment, next) =
            (view.segments[index].clone(), view.segments.get(index + 1).map(|next| next.base));
        let compacted =
            view.marks.cleaned().is_some() || self.state.home.config.load().cleanup.compact;
        let subject = Subject {
            path: segment.data.path.clone(),
            base: segment.base,
            size: if next.is_some() { segment.size() } else { view.marks.end().position },
            next,
            end: next.unwrap_or(view.marks.end().offset),
            start: view.marks.start(),
            epochs: view.epochs.clone().into(),
            witnessed: view.marks.start()..view.marks.end().offset,
            indexed: match view.marks.place().filter(|_| view.stopped.is_none()) {
                Some(place) if segment.base < place.segment => Indexed::All,
                Some(place) if segment.base == place.segment => Indexed::Until(place),
                _ => Indexed::Nothing,
            },
            compacted,
            has_shrunk: !compacted && segment.shortage() == Some(Shortage::Shrunk),
            is_short: segment.shortage().is_some(),
            foreign: false,
        };
        let generation = view.marks.generation();
        drop(view);
        let size =
            if_found(self.state.env().disk.stat(&subject.path))?.map(|stat| Position(stat.size));
        if size < Some(subject.size) && !segment.data.is_retired() {
            let (path, missing) = (subject.path.clone(), subject.base..subject.end);
            let damage = match size {
                Some(position) => Error::Damaged { path, position, fault: BatchError::Incomplete },
                None if missing.is_empty() => Error::malformed(&path, "it is missing"),
                None => Error::Lost { path, missing },
            };
            self.record_damage(&segment, damage, true, found)?;
            self.state.check_writable()?;
        }
        Ok(Scrubbing { audit: Audit::new(&self.state.env().disk, subject)?, segment, generation })
    }

    /// The base of the segment after the one that `offset` falls in.
    pub fn base_after(&self, offset: Offset) -> Option<Offset> {
        let view = self.state.view();
        view.segments
            .get(view.segments.locate(offset.max(view.marks.start())) + 1)
            .map(|next| next.base)
    }

    /// Checks about so many more `bytes`, and returns how many it was. Adds what is at fault to `found`.
    pub fn scrub(
        &self,
        scrubbing: &mut Scrubbing,
        bytes: usize,
        found: &mut Vec<Error>,
    ) -> Result<usize> {
        let Scrubbing { segment, audit, generation } = scrubbing;
        let known = audit.verdict.damaged_ranges.len();
        let advanced = audit.advance(bytes);
        let mut upkeep = self.flusher.lock();
        if segment.data.is_retired() || self.state.view().marks.generation() != *generation {
            // What was read of it may be anything.
            return Err(self.state.home.truncated());
        }
        let (advanced, verdict) = (advanced?, &audit.verdict);
        for damaged in &verdict.damaged_ranges[known..] {
            let is_new = segment.mark_damaged(
                damaged.bytes.clone(),
                damaged.offsets.clone(),
                damaged.error.clone(),
            );
            self.record_damage(segment, damaged.error.clone(), is_new, found)?;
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
            let is_new = segment.mark_damaged(subject.size..subject.size, missing, lost.clone());
            self.record_damage(segment, lost, is_new, found)?;
        }
        if self.state.is_stopped() || (verdict.flaws.is_empty() && !verdict.contradicts_epochs) {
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
            let flaw = Epochs::contradicted(&self.state.home.dir);
            tracing::warn!("{flaw}; rebuilding the file from the log");
            found.push(flaw);
            let (_writer, latest) = (self.appender.lock(), self.state.view().epochs.latest());
            self.replace_epochs(latest.max(verdict.epoch).unwrap_or_default())?;
            self.state.update(|view| view.epochs.observe(latest, view.marks.end().offset));
        }
        upkeep.flush().map(|()| advanced)
    }

    /// Whether there is a segment at `base`, and compaction has been at it. Kafka forgets that it
    /// has compacted a log once its topic is no longer set to be compacted.
    fn shows_compaction(&self, base: Offset) -> Result<bool> {
        let segments = self.state.view().segments.starting_at(base);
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
    pub fn check_again(&self, [first, last]: [Offset; 2]) -> Result<()> {
        let (mut next, mut found) = (Some(first), Vec::new());
        while let Some(from) = next.filter(|_| !self.state.is_stopped()) {
            next = self.audit_segment(from, &mut found)?.filter(|&next| next <= last);
        }
        if !self.state.is_stopped() {
            self.recorder.change(|log| log.damaged = None);
        }
        Ok(())
    }

    /// Stops writes, also after a restart. The caller holds the upkeep lock.
    fn record_damage(
        &self,
        segment: &Segment,
        damage: Error,
        is_new: bool,
        found: &mut Vec<Error>,
    ) -> Result<()> {
        found.push(damage.clone());
        if self.state.is_stopped() && is_new {
            self.state.env().report(&damage);
        }
        self.state.fail(damage);
        self.recorder.change(|log| {
            let [first, last] = log.damaged.unwrap_or([segment.base; 2]);
            log.damaged = Some([first.min(segment.base), last.max(segment.base)]);
        });
        self.recorder.save()
    }

    /// Writes the snapshot at `base`, if that is a segment's and there are segments before it.
    fn rebuild_snapshot(&self, base: Offset) -> Result<()> {
        let mut segments = self.state.view().segments.clone();
        let Some(index @ 1..) = segments.index_of(base) else {
            return Ok(());
        };
        segments.keep_first(index);
        let mut files = Inventory::take(&self.state.env().disk, &self.state.home.dir)?;
        let (producers, ..) =
            load_producers(&self.state.home, &self.census, &mut files, &segments, base)?;
        write_snapshot(&self.state.home, base, &producers.snapshot())
    }

    /// Rebuilds the `.txnindex` that a reader has found at fault. Any other `flaw` is passed on.
    pub fn repair_aborts(&self, flaw: Error, patience: Patience) -> Result<()> {
        let path = match &flaw {
            Error::Malformed { path, .. } => path,
            Error::Io { path, .. } if flaw.is_not_found() => path,
            _ => return Err(flaw),
        };
        if patience == Patience::CacheOnly {
            return Err(PartitionError::NotCached.into());
        }
        let _upkeep = self.flusher.lock();
        let segments = self.state.view().segments.clone();
        match segments.iter().find(|s| s.has_aborts() && s.aborts_path() == *path) {
            Some(segment) => self.rebuild_aborts(segment, &flaw),
            None => Err(flaw),
        }
    }

    /// Derives the epochs afresh from the batches, and fails at any that claims one after `latest`.
    pub fn rebuild_epochs(&self, latest: LeaderEpoch) -> Result<()> {
        let _held = (self.flusher.lock(), self.appender.lock());
        self.replace_epochs(latest)
    }

    /// The caller holds both the upkeep lock and the writer's.
    fn replace_epochs(&self, latest: LeaderEpoch) -> Result<()> {
        let view = self.state.view();
        let (segments, start) = (view.segments.clone(), view.marks.start());
        drop(view);
        let mut epochs = derive_epochs(&segments, start, latest)?;
        self.state.update(|view| {
            epochs.trim(view.marks.start());
            view.epochs = epochs;
        });
        Ok(())
    }

    fn rebuild_aborts(&self, segment: &Arc<Segment>, cause: &Error) -> Result<()> {
        tracing::warn!("{cause}; rebuilding the file from the log");
        let mut segments = self.state.view().segments.clone();
        // No abort may be added to it meanwhile, and the file may speak only of what is synced.
        let _writer = Arc::ptr_eq(segments.active(), segment).then(|| self.appender.lock());
        self.committer.sync_to_end()?;
        segments.keep_first(segments.locate(segment.base) + 1);
        let mut files = Inventory::take(&self.state.env().disk, &self.state.home.dir)?;
        segment.replace_aborts(&derive_aborts(
            &self.state.home,
            &mut files,
            &segments,
            segment.base,
        )?)
    }
}
