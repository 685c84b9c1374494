//! Files and maps that open when they are used, and close when too many are open.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::{io, mem};

use parking_lot::Mutex;

use crate::error::PartitionError;
use crate::fs::{Disk, Draw, File, Map, Mode, WriteBack};
use crate::{Error, Patience, Position, Result, parallel};

/// The hand spares no more than so many before it lowers its demands. Otherwise each opening would
/// visit every open file, when all of them have just been written to.
const LONGEST_ROUND: usize = 256;

/// Something that can be had again from its path.
pub(crate) trait Resource: Sized + Send + Sync {
    fn open(disk: &Disk, path: &Path) -> Result<Self>;
    fn sync(&self) -> Result<()>;
}

impl Resource for File {
    fn open(disk: &Disk, path: &Path) -> Result<Self> {
        disk.open(path, Mode::Write)
    }

    fn sync(&self) -> Result<()> {
        self.sync()
    }
}

impl Resource for Map {
    fn open(disk: &Disk, path: &Path) -> Result<Self> {
        disk.open(path, Mode::Read)?.map()
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }
}

/// Keeps at most `capacity` resources open, besides those that are in use at the moment.
pub(crate) struct Cache<T> {
    disk: Disk,
    capacity: usize,
    /// Those that may be open, in the order in which the clock's hand meets them.
    ring: Mutex<VecDeque<Weak<Lazy<T>>>>,
    /// The ring's length, for a look without the lock.
    count: AtomicUsize,
    /// How many handles have been dropped since the ring was last rid of such.
    dropped: AtomicUsize,
}

impl<T> Cache<T> {
    /// A dropped handle keeps its memory for as long as the ring has it.
    fn note_drop(&self) {
        let is_due = 2 * self.dropped.fetch_add(1, Relaxed) >= self.count.load(Relaxed);
        // The hand may be what drops it.
        if let Some(mut ring) = is_due.then(|| self.ring.try_lock()).flatten() {
            ring.retain(|lazy| lazy.strong_count() > 0);
            self.count.store(ring.len(), Relaxed);
            self.dropped.store(0, Relaxed);
        }
    }
}

impl<T: Resource> Cache<T> {
    pub fn new(disk: &Disk, capacity: usize) -> Arc<Self> {
        let (ring, count, dropped) = Default::default();
        Arc::new(Self { disk: disk.clone(), capacity, ring, count, dropped })
    }

    /// A handle on `path`, which is not opened yet.
    pub fn lazy(self: &Arc<Self>, path: PathBuf) -> Arc<Lazy<T>> {
        Arc::new(Lazy {
            cache: self.clone(),
            path,
            slot: Mutex::new(CacheSlot::Closed),
            used: AtomicBool::new(false),
            dirty: AtomicBool::new(false),
            last_sync: Mutex::new(Ok(())),
        })
    }

    /// Whether it is nearly full. Whoever may not wait should then have it [relieved](Self::relieve)
    /// before opening more.
    pub fn is_crowded(&self) -> bool {
        self.count.load(Relaxed) >= self.crowded()
    }

    /// Closes a few, and waits for their syncs together.
    pub fn relieve(&self) {
        let limit = self.crowded().saturating_sub(self.disk.depth);
        if !self.close_beyond(limit, false) {
            let depth = self.disk.depth;
            parallel::map(&vec![(); depth], depth, |()| self.close_beyond(limit, true));
        }
    }

    fn crowded(&self) -> usize {
        self.capacity - self.capacity / 4
    }

    /// Closes what it must for one more to be opened.
    fn make_room(&self) {
        self.close_beyond(self.capacity.saturating_sub(1), true);
    }

    /// Returns whether no more than `limit` are left.
    fn close_beyond(&self, limit: usize, may_sync: bool) -> bool {
        let mut ring = self.ring.lock();
        let round = ring.len().min(ring.len().saturating_sub(limit) + LONGEST_ROUND);
        // The first round spares what was used lately, and the second what needs a sync.
        for step in 0..(2 + usize::from(may_sync)) * round {
            if ring.len() <= limit {
                break;
            }
            let Some(lazy) = ring.pop_front().and_then(|lazy| lazy.upgrade()) else { continue };
            let used = lazy.used.swap(false, Relaxed);
            let spared = (used && step < round) || (lazy.dirty.load(SeqCst) && step < 2 * round);
            let close = || lazy.close(step >= 2 * round);
            if spared || !parking_lot::MutexGuard::unlocked(&mut ring, close) {
                ring.push_back(Arc::downgrade(&lazy));
            }
        }
        self.count.store(ring.len(), Relaxed);
        ring.len() <= limit
    }

    fn enter(&self, opened: Weak<Lazy<T>>) {
        let mut ring = self.ring.lock();
        ring.push_back(opened);
        self.count.store(ring.len(), Relaxed);
    }
}

/// A file or a map that may or may not be open.
pub(crate) struct Lazy<T> {
    cache: Arc<Cache<T>>,
    pub path: PathBuf,
    slot: Mutex<CacheSlot<T>>,
    used: AtomicBool,
    dirty: AtomicBool,
    /// Held while syncing. The kernel reports a lost write once, to one caller, so a failure stays.
    last_sync: Mutex<Result<()>>,
}

enum CacheSlot<T> {
    Closed,
    Open(Arc<T>),
    /// The path may now name another file, and must not be opened.
    Retired,
}

impl<T> Drop for Lazy<T> {
    fn drop(&mut self) {
        self.cache.note_drop();
    }
}

impl<T: Resource> Lazy<T> {
    pub fn get(self: &Arc<Self>) -> Result<Arc<T>> {
        self.get_if(|_| true)
    }

    /// Like `get`, for a caller who may not wait. Opening can, and closing another for it can sync.
    pub fn get_with(self: &Arc<Self>, patience: Patience) -> Result<Arc<T>> {
        match patience {
            Patience::Wait => self.get(),
            Patience::CacheOnly => {
                self.used.store(true, Relaxed);
                self.if_open().ok_or(Error::Partition(PartitionError::NotCached))
            }
        }
    }

    /// Like `get`, but opens the path afresh unless what is open is `good`.
    pub fn get_if(self: &Arc<Self>, good: impl FnOnce(&T) -> bool) -> Result<Arc<T>> {
        self.used.store(true, Relaxed);
        let mut slot = self.slot.lock();
        if matches!(*slot, CacheSlot::Closed) {
            parking_lot::MutexGuard::unlocked(&mut slot, || self.cache.make_room());
        }
        match &*slot {
            CacheSlot::Open(open) if good(open) => return Ok(open.clone()),
            CacheSlot::Retired => {
                return Err(Error::io("open", &self.path, io::ErrorKind::NotFound.into()));
            }
            _ => {}
        }
        let open = Arc::new(T::open(&self.cache.disk, &self.path)?);
        let before = mem::replace(&mut *slot, CacheSlot::Open(open.clone()));
        drop(slot);
        if matches!(before, CacheSlot::Closed) {
            self.cache.enter(Arc::downgrade(self));
        }
        Ok(open)
    }

    pub fn if_open(&self) -> Option<Arc<T>> {
        if let CacheSlot::Open(open) = &*self.slot.lock() { Some(open.clone()) } else { None }
    }

    /// Makes every write that has returned durable.
    pub fn sync(&self) -> Result<()> {
        let mut last_sync = self.last_sync.lock();
        if last_sync.is_ok() && self.dirty.swap(false, SeqCst) {
            // A dirty file is never closed, so if it is not open it is retired and matters no more.
            *last_sync = self.if_open().map_or(Ok(()), |open| open.sync());
        }
        last_sync.clone()
    }

    /// Ends this handle's claim on the path. Whoever has the file open keeps it.
    pub fn retire(&self) {
        *self.slot.lock() = CacheSlot::Retired;
    }

    pub fn is_retired(&self) -> bool {
        matches!(*self.slot.lock(), CacheSlot::Retired)
    }

    /// Returns false if the resource is in use, or needs a sync that it may not have.
    fn close(&self, may_sync: bool) -> bool {
        // Once a file is closed, the kernel may forget that writing it back failed. The outcome
        // is kept for the next caller of `sync`.
        let _ = may_sync.then(|| self.sync());
        let Some(last_sync) = self.last_sync.try_lock() else { return false };
        let mut slot = self.slot.lock();
        let CacheSlot::Open(open) = &*slot else { return true };
        if Arc::strong_count(open) > 1 || (self.dirty.load(SeqCst) && last_sync.is_ok()) {
            return false;
        }
        *slot = CacheSlot::Closed;
        true
    }
}

/// Changes that the next `sync` covers. Holding `file` keeps it open until it is marked dirty.
impl Lazy<File> {
    pub fn write(
        &self,
        file: &Arc<File>,
        at: Position,
        parts: [&[u8]; 2],
        draw: Draw,
    ) -> Result<()> {
        file.write_drawing(at, parts, draw).map(|()| self.dirty.store(true, SeqCst))
    }

    /// Does a part of the next `sync`, which tells how it went.
    pub fn write_back(&self, bytes: Range<Position>, how: WriteBack) {
        let mut last_sync = self.last_sync.lock();
        if let Some(file) = self.if_open().filter(|_| last_sync.is_ok() && self.dirty.load(SeqCst))
        {
            *last_sync = file.write_back(bytes, how);
        }
        // A commit may be waiting to sync this file.
        parking_lot::MutexGuard::unlock_fair(last_sync);
    }

    pub fn truncate(&self, file: &Arc<File>, size: Position) -> Result<()> {
        file.truncate(size).map(|()| self.dirty.store(true, SeqCst))
    }
}

#[test]
fn the_ring_lets_go_of_dropped_handles() {
    let (dir, disk) = (tempfile::tempdir().unwrap(), Disk::os());
    let (path, cache) = (dir.path().join("file"), Cache::<File>::new(&disk, 1000));
    std::fs::write(&path, b"").unwrap();
    let mut handles = Vec::from_iter((0..100).map(|_| cache.lazy(path.clone())));
    handles.iter().for_each(|handle| drop(handle.get().unwrap()));
    handles.truncate(10);
    assert!((10..=20).contains(&cache.ring.lock().len()));
}
