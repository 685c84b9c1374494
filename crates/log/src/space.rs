//! Refusing appends before the disk is full, and taking them again when it is not.
//!
//! As the disk fills, ordinary appends stop first, while some of it is still free. Essential
//! appends and markers may then use that, and half of the reserve's base. The rest of the reserve
//! is for what frees room or starts the store: small files, rolls, flushes and replay.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::agenda::{AT_ONCE, Agenda};
use crate::clock::Clocks;
use crate::task::Task;

use crate::error::shown;
use crate::fs::{Disk, Draw};
use crate::{Error, Result, Timestamp, envelope, layout};

/// The disk is looked at again after so many bytes at most, because others write to it too.
const LONGEST_STRIDE: u64 = 16 << 20;
/// What a flush of one log may need: a block for each index, for its snapshot and for its epochs.
pub(crate) const LOG_COVER: u64 = 16 << 10;
/// A quota does not show in the free space, so a refusal by the system is believed for this long.
const REFUSAL_HOLDS: Duration = Duration::from_secs(1);

/// Uploaded segments are evicted when less than so many sixteenths of the disk are spare.
const LOW: u64 = 3;
/// An eviction waits so long, in which the files of the last one are deleted.
const EVICTION_PAUSE: Duration = Duration::from_millis(200);

/// How much room a store's options want kept.
pub(crate) struct SpaceLimits {
    pub has_reserve: bool,
    pub reserve_bytes: u64,
    pub min_free_bytes: u64,
}

pub(crate) struct Space {
    disk: Disk,
    dir: PathBuf,
    clocks: Arc<dyn Clocks>,
    /// Gets [`Task::Evict`] when the disk is low, and [`Task::MakeRoom`] when it becomes full.
    tasks: Arc<Agenda<Task>>,
    /// The most that the journal and the reserve's base may each take.
    pub share: u64,
    base: u64,
    /// What ordinary appends leave free.
    headroom: u64,
    /// What the reserve holds beyond its base: enough to replay the journal and flush each log.
    covered: AtomicU64,
    /// What may be appended before the disk is looked at again.
    allowance: AtomicI64,
    /// Set while appends are refused, to the time before which they are in any case.
    full: Mutex<Option<Timestamp>>,
    /// What the last look at the disk found, for those who must not wait for it.
    was_full: AtomicBool,
    was_low: AtomicBool,
    /// Whether the store's owner has a bucket.
    may_evict: AtomicBool,
    has_requested_eviction: AtomicBool,
}

impl Space {
    pub fn open(
        disk: &Disk,
        dir: &Path,
        limits: SpaceLimits,
        clocks: Arc<dyn Clocks>,
        tasks: Arc<Agenda<Task>>,
    ) -> Result<Self> {
        if limits.has_reserve {
            disk.open_reserve(&dir.join(layout::RESERVE), &envelope::seal(1, &[]))?;
        }
        let share = disk.room(dir)?.total / 16;
        let base = limits.reserve_bytes.min(share);
        Ok(Self {
            disk: disk.clone(),
            dir: dir.into(),
            clocks,
            tasks,
            share,
            base,
            headroom: limits.min_free_bytes.max(base / 2),
            covered: 0.into(),
            allowance: 0.into(),
            full: Mutex::new(None),
            was_full: false.into(),
            was_low: false.into(),
            may_evict: false.into(),
            has_requested_eviction: false.into(),
        })
    }

    /// Has the reserve grow by `bytes` when the disk is next looked at.
    pub fn cover(&self, bytes: u64) {
        self.covered.fetch_add(bytes, Relaxed);
    }

    pub fn uncover(&self, bytes: u64) {
        let _ = self
            .covered
            .fetch_update(Relaxed, Relaxed, |covered| Some(covered.saturating_sub(bytes)));
    }

    /// How far an essential append may draw on the reserve.
    pub fn essential_draw(&self) -> Draw {
        Draw::Above(self.target() - self.base / 2)
    }

    /// What ordinary appends may still use, once the reserve is whole. Makes it so if it can.
    fn spare(&self) -> u64 {
        // If the system cannot tell, the writes will.
        let free = self.disk.room(&self.dir).map_or(u64::MAX, |room| room.free);
        let reserved = self.disk.reserved();
        let usable = free.saturating_sub(self.headroom).saturating_add(reserved);
        let wanted = self.target().min(usable);
        if wanted != reserved {
            self.disk.resize_reserve(wanted);
        }
        self.was_low.store(usable - wanted < LOW * self.share, Relaxed);
        usable - wanted
    }

    /// Whether so much can be written for work that can wait, with room still left for appends.
    pub fn can_afford(&self, bytes: u64) -> bool {
        self.spare() > bytes + self.base / 2
    }

    /// How much more can be written before the disk is [low](Self::is_low).
    pub fn surplus(&self) -> u64 {
        self.spare().saturating_sub(LOW * self.share)
    }

    fn target(&self) -> u64 {
        self.base + self.covered.load(Relaxed).min(4 * self.share)
    }

    /// Accounts for an ordinary write of so many bytes, or refuses it.
    pub fn admit(&self, bytes: usize) -> Result<()> {
        if self.allowance.fetch_sub(bytes as i64, Relaxed) > bytes as i64 {
            return Ok(());
        }
        self.look_for_room(bytes as u64)
    }

    /// Fails unless an ordinary write of so many bytes would be admitted now.
    pub fn look_for_room(&self, bytes: u64) -> Result<()> {
        let mut full = self.full.lock();
        // Some room must come back first, or appends would stop and start with each block.
        let needed = bytes.max(if full.is_some() { self.base / 4 } else { 0 }).max(1);
        let spare =
            if full.is_some_and(|until| self.clocks.steady() < until) { 0 } else { self.spare() };
        if spare < LOW * self.share {
            self.request_eviction();
        }
        if spare < needed {
            return Err(self.become_full(&mut full, AT_ONCE));
        }
        if full.take().is_some() {
            self.was_full.store(false, Relaxed);
            tracing::info!("{} has room again, and takes writes", shown(&self.dir));
        }
        self.allowance.store(((spare - bytes) / 2).min(LONGEST_STRIDE) as i64, Relaxed);
        Ok(())
    }

    pub fn is_low(&self) -> bool {
        self.spare() < LOW * self.share
    }

    /// The same as of the last look at the disk.
    pub fn was_low(&self) -> bool {
        self.was_low.load(Relaxed)
    }

    /// Has uploaded segments evicted whenever the disk is low, and so perhaps at once.
    pub fn begin_evicting(&self) {
        self.may_evict.store(true, Relaxed);
        self.request_eviction();
    }

    fn request_eviction(&self) {
        if self.may_evict.load(Relaxed) && !self.has_requested_eviction.swap(true, Relaxed) {
            self.tasks.add(self.clocks.steady().plus(EVICTION_PAUSE), Task::Evict);
        }
    }

    /// For the eviction that was requested: how many bytes it should free.
    pub fn take_shortfall(&self) -> u64 {
        self.has_requested_eviction.store(false, Relaxed);
        let spare = self.spare();
        if spare < LOW * self.share { (LOW + 1) * self.share - spare } else { 0 }
    }

    /// Passes on the error of a write, as [`Error::Full`] if the system had no room for it.
    pub fn check_refusal(&self, error: Error) -> Error {
        if !error.is_lack_of_room() {
            return error;
        }
        self.become_full(&mut self.full.lock(), self.clocks.steady().plus(REFUSAL_HOLDS))
    }

    /// Whether the last ordinary write was refused.
    pub fn is_full(&self) -> bool {
        self.was_full.load(Relaxed)
    }

    fn become_full(&self, full: &mut Option<Timestamp>, until: Timestamp) -> Error {
        let error = Error::Full(self.dir.clone());
        if full.is_none() {
            self.tasks.add(AT_ONCE, Task::MakeRoom);
        }
        *full = Some(until).max(*full);
        self.was_full.store(true, Relaxed);
        self.allowance.store(0, Relaxed);
        error
    }
}
