//! One `.log` file and its indexes.
//!
//! The `.log` file is the truth. Indexes have no checksum, so every entry that is used is checked
//! against the batch it points at, and an index that is caught out is rebuilt.

mod aborts;
mod age;
mod damage;
mod draft;
mod history;
mod index;
mod insight;
mod lookup;
mod outline;
mod range;
mod resume;
mod runway;
mod scan;
mod side;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use chiplog_record::Header;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

pub use aborts::Aborted;
use aborts::Aborts;
pub(crate) use aborts::AbortsDigest;
use damage::KnownDamage;
pub(crate) use damage::Shortage;
pub(crate) use draft::Draft;
pub(crate) use history::History;
use index::Index;
pub(crate) use index::{DISAGREES, IndexEntry, encode};
pub use index::{OffsetEntry, TimeEntry};
pub(crate) use lookup::Probe;
use outline::SegmentOutline;
pub use range::FileRange;
pub(crate) use resume::{FlushPoint, Resumed};
use runway::Runway;
pub(crate) use runway::{STRIDE, is_runway};
pub(crate) use scan::{MISPLACED, Scan};
pub(crate) use side::{keep_aside, side_path};

use crate::cache::Lazy;
use crate::env::Env;
use crate::error::PartitionError;
use crate::fs::{File, Mode, SYNC_STEP, WRITE_BACK_STEP, WriteBack};
use crate::{Error, LogConfig, LogName, Offset, Patience, Position, Result, Timestamp, layout};

/// An index's entries go to its file once this many are in memory.
const INDEX_BACKLOG: usize = 8192;

/// What the segments of one log have in common.
pub(crate) struct Home {
    pub env: Arc<Env>,
    pub name: LogName,
    pub dir: PathBuf,
    pub config: arc_swap::ArcSwap<LogConfig>,
}

impl Home {
    /// The error for work on bytes that may have left the log meanwhile.
    pub fn truncated(&self) -> Error {
        PartitionError::Truncated(self.name.clone()).into()
    }

    pub fn closed(&self) -> Error {
        Error::Closed(self.name.clone())
    }
}

pub(crate) struct Segment {
    home: Arc<Home>,
    /// No batch here starts before this offset.
    pub base: Offset,
    pub data: Arc<Lazy<File>>,
    /// The bytes of whole batches. It grows under the outline's lock, after they are written.
    size: AtomicU64,
    /// About how far the file has been synced. Nothing but the pace of syncs depends on it.
    written_back: AtomicU64,
    /// Loaded on first use.
    outline: Mutex<Option<Box<SegmentOutline>>>,
    /// Set once the segment is known to have the marker of an abort.
    aborts: OnceLock<Box<Mutex<Aborts>>>,
    /// Whether the file's name is on stable storage.
    pub named: AtomicBool,
    /// Whether truncation has taken bytes that a reader may still hold a range of.
    pub cut: AtomicBool,
    /// How many file ranges hold the file open.
    pins: AtomicUsize,
    damage: Mutex<KnownDamage>,
    runway: Mutex<Runway>,
    /// When the first of its tombstones expires, once that is known.
    horizon: Mutex<Option<Option<Timestamp>>>,
    /// How far it has been searched for a tombstone, and whether one was found.
    tombstones: Mutex<(Position, bool)>,
}

impl Segment {
    /// The segment in an existing file, which is not touched until it is needed.
    pub fn open(home: &Arc<Home>, base: Offset, size: Position) -> Arc<Self> {
        Arc::new(Self {
            home: home.clone(),
            base,
            data: home.env.files.lazy(layout::file(&home.dir, base, layout::LOG)),
            size: AtomicU64::new(size.0),
            written_back: AtomicU64::new(size.0),
            outline: Mutex::new(None),
            aborts: OnceLock::new(),
            named: AtomicBool::new(true),
            cut: AtomicBool::new(false),
            pins: AtomicUsize::new(0),
            damage: Mutex::default(),
            runway: Mutex::new(Runway::after(size)),
            horizon: Mutex::new(None),
            tombstones: Mutex::default(),
        })
    }

    /// A new segment. Nothing is synced: the first commit to it does that.
    pub fn create(home: &Arc<Home>, base: Offset) -> Result<Arc<Self>> {
        let segment = Self::open(home, base, Position(0));
        segment.preallocate(&home.env.disk.open(&segment.data.path, Mode::Create)?);
        segment.named.store(false, SeqCst);
        *segment.outline.lock() = Some(segment.blank_outline());
        Ok(segment)
    }

    pub fn size(&self) -> Position {
        Position(self.size.load(SeqCst))
    }

    /// The offset after the last batch.
    pub fn end(&self) -> Result<Offset> {
        Ok(self.outline()?.end)
    }

    /// The latest time of any record, and where it is.
    pub fn newest(&self) -> Result<Option<TimeEntry>> {
        Ok(self.outline()?.newest)
    }

    /// The first batch's time, and whether an index has reached `index_bytes`.
    pub fn first_time_and_fullness(&self, index_bytes: u32) -> Result<(Option<Timestamp>, bool)> {
        self.outline().map(|outline| (outline.first_time, outline.is_full(index_bytes)))
    }

    pub fn scan(&self, bytes: Range<Position>, patience: Patience) -> Result<Scan> {
        Ok(Scan::new(self.data.get_with(patience)?, self.base, bytes, patience))
    }

    pub fn scan_all(&self) -> Result<Scan> {
        self.scan(Position(0)..self.size(), Patience::Wait)
    }

    /// Takes in a batch that has been written at the end. Returns true if the indexes want saving.
    pub fn extend(&self, batch: &Header, interval: u32) -> Result<bool> {
        let mut outline = self.outline()?;
        let before = outline.offsets.backlog();
        outline.observe(batch, self.size(), interval);
        self.size.fetch_add(batch.size as u64, SeqCst);
        Ok(outline.offsets.backlog() == INDEX_BACKLOG && before < INDEX_BACKLOG)
    }

    /// Completes the indexes of a segment that gets no more appends for now.
    pub fn seal(&self) {
        if let Some(outline) = &mut *self.outline.lock() {
            outline.index_newest();
        }
    }

    /// The bytes that a sync would have to write.
    pub fn backlog(&self) -> usize {
        Position(self.written_back.load(SeqCst)).until(self.size())
    }

    /// Syncs the present backlog, one [`SYNC_STEP`] at a time.
    pub fn write_back(&self) {
        let end = self.size();
        for at in
            (self.written_back.fetch_max(end.0, SeqCst)..end.0).step_by(SYNC_STEP).map(Position)
        {
            self.data.write_back(at..end.min(at + SYNC_STEP), WriteBack::Flushing);
        }
    }

    /// Writes back the next [`WRITE_BACK_STEP`], if appends have filled it. Returns whether they had.
    pub fn write_back_step(&self) -> bool {
        let (start, step) = (self.written_back.load(SeqCst), WRITE_BACK_STEP as u64);
        let end = (start / step + 1) * step;
        let is_full = end <= self.size().0;
        if is_full {
            self.written_back.fetch_max(end, SeqCst);
            self.data.write_back(Position(start)..Position(end), WriteBack::BesideCommits);
        }
        is_full
    }

    pub fn sync(&self) -> Result<()> {
        self.written_back.fetch_max(self.size().0, SeqCst);
        self.data.sync()
    }

    /// Writes and syncs the index entries that are only in memory. Sets `named` if that makes a file.
    ///
    /// Callers take turns, by holding the log's upkeep lock.
    pub fn save_indexes(&self, named: &mut bool) -> Result<()> {
        // First, because missing indexes are what tells recovery that this one may be missing too.
        self.save_aborts(named)?;
        self.save_index(|outline| &mut outline.offsets, named)?;
        self.save_index(|outline| &mut outline.times, named)
    }

    fn save_index<E: IndexEntry>(
        &self,
        index: fn(&mut SegmentOutline) -> &mut Index<E>,
        named: &mut bool,
    ) -> Result<()> {
        let unsaved = self.outline.lock().as_mut().and_then(|outline| index(outline).unsaved());
        let Some(unsaved) = unsaved else { return Ok(()) };
        *named |= unsaved.is_new();
        unsaved.write(&self.home.env.disk)?;
        index(&mut *self.outline()?).saved(&unsaved);
        Ok(())
    }

    /// Derives the offset and time indexes afresh, because of `cause`. A flush saves them.
    pub fn rebuild_indexes(&self, cause: Error) -> Result<()> {
        // The lock also keeps the segment from growing meanwhile.
        let mut outline = self.outline.lock();
        outline.insert(self.rebuilt_outline(cause)?).index_newest();
        Ok(())
    }

    /// Has readers check again what has gone unchecked for a while.
    pub fn age_trust(&self) {
        self.data.if_open().inspect(|file| file.age_trust(self.size()));
        self.aborts.get().inspect(|aborts| aborts.lock().is_checked = false);
    }

    /// Derives the indexes from the batches that `accept` passes, up to the first that is damaged
    /// or refused. The segment then ends there, though its file is as it was. `accept` is also
    /// told the offset after the batch before.
    pub fn recover(
        &self,
        from: Option<Resumed>,
        accept: impl FnMut(&Header, &mut Scan, Offset) -> Result<()>,
    ) -> Result<()> {
        let Resumed(mut outline, start) =
            from.unwrap_or_else(|| Resumed(self.blank_outline(), Position(0)));
        let mut scan = self.scan(start..self.size(), Patience::Wait)?;
        let result = self.observe_all(&mut outline, &mut scan, accept);
        self.size.store(scan.position().0, SeqCst);
        *self.outline.lock() = Some(outline);
        result
    }

    /// Loads the outline now, and fails if the file does not end with a whole batch.
    pub fn load(&self) -> Result<()> {
        *self.outline.lock() = Some(self.resumed_outline()?);
        Ok(())
    }

    /// Whether there are entries that only memory has. It loads nothing to find out.
    pub fn has_unsaved_indexes(&self) -> bool {
        let is_unsaved =
            |o: &SegmentOutline| o.offsets.unsaved().is_some() || o.times.unsaved().is_some();
        self.outline.lock().as_deref().is_some_and(is_unsaved)
            || self.aborts.get().is_some_and(|aborts| aborts.lock().index.unsaved().is_some())
    }

    fn outline(&self) -> Result<MappedMutexGuard<'_, SegmentOutline>> {
        let mut slot = self.outline.lock();
        let outline = match slot.take() {
            Some(outline) => outline,
            // Only a closed segment can get here.
            None => {
                let mut outline =
                    self.resumed_outline().or_else(|cause| self.rebuilt_outline(cause))?;
                outline.index_newest();
                outline
            }
        };
        Ok(MutexGuard::map(slot, |slot| &mut **slot.insert(outline)))
    }

    fn blank_outline(&self) -> Box<SegmentOutline> {
        Box::new(SegmentOutline::new(&self.home.env, &self.home.dir, self.base))
    }

    /// The outline from the index files, checked at their last entries and completed from there.
    fn resumed_outline(&self) -> Result<Box<SegmentOutline>> {
        let mut outline =
            Box::new(SegmentOutline::load(&self.home.env, &self.home.dir, self.base)?);
        let rest = self.resume_position(&outline)?..self.size();
        let mut scan = self.scan(rest, Patience::Wait)?;
        self.observe_all(&mut outline, &mut scan, |_, _, _| Ok(()))?;
        outline.first_time = self.scan_all()?.next()?.and_then(|first| first.max_timestamp);
        Ok(outline)
    }

    /// The outline from the batches alone, if `cause` is something that a bad index can explain.
    fn rebuilt_outline(&self, cause: Error) -> Result<Box<SegmentOutline>> {
        if !(cause.is_not_found()
            || matches!(cause, Error::Malformed { .. } | Error::Damaged { .. }))
        {
            return Err(cause);
        }
        self.damage.lock().obstacle.clone().map_or(Ok(()), Err)?;
        // Where an index and a batch disagree, it may be the batch that has changed.
        let outline = match self.outline_around_damage(self.size(), !cause.is_not_found()) {
            Err(damage @ Error::Damaged { .. }) => {
                return Err(self.damage.lock().obstacle.insert(damage).clone());
            }
            outline => outline?,
        };
        tracing::warn!("{cause}; rebuilt the segment's indexes");
        Ok(outline)
    }

    /// The outline of the batches before `end` that are not known to be damaged.
    fn outline_around_damage(
        &self,
        end: Position,
        checks_crcs: bool,
    ) -> Result<Box<SegmentOutline>> {
        let mut outline = self.blank_outline();
        let mut scan = self.scan_around_damage(Position(0)..end, Patience::Wait)?;
        self.damage.lock().are_unindexed = !scan.passes_over.is_empty();
        self.observe_all(&mut outline, &mut scan, |header, scan, _| {
            if checks_crcs { scan.verify(header) } else { Ok(()) }
        })?;
        Ok(outline)
    }

    fn observe_all(
        &self,
        outline: &mut SegmentOutline,
        scan: &mut Scan,
        mut accept: impl FnMut(&Header, &mut Scan, Offset) -> Result<()>,
    ) -> Result<()> {
        let interval = self.home.config.load().index_interval;
        while let Some(header) = scan.next()? {
            accept(&header, scan, outline.end)?;
            outline.observe(&header, scan.position(), interval);
        }
        Ok(())
    }
}
