//! The one seam between the engine and the disk.
//!
//! [`Fs`] and [`RawFile`] are what a file system must offer. The engine uses them through [`Disk`]
//! and [`File`], which put the path into every error, and draw on the reserve if the disk is full.

mod aligned;
#[cfg(any(test, feature = "simulation"))]
#[cfg_attr(not(test), allow(dead_code, reason = "the engine's own tests use the rest"))]
pub(crate) mod memory;
mod os;
mod reserve;
pub(crate) mod sys;
mod trust;

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

pub(crate) use self::aligned::AlignedBuffer;
pub(crate) use self::reserve::Draw;
use self::reserve::Reserve;
use self::trust::Trust;
use crate::error::PartitionError;
use crate::error::if_found;
use crate::{Error, Position, Result, Timestamp, layout};

/// Whether a read may wait for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// It waits as long as it takes.
    Wait,
    /// It fails with [`PartitionError::NotCached`] rather than wait, where the system can tell.
    CacheOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    Write,
    /// Like `Write`, for a file that must not exist yet.
    Create,
}

pub(crate) struct DirEntry {
    pub name: String,
    pub is_dir: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stat {
    pub size: u64,
    pub modified: Timestamp,
    /// What tells the file from another that is given its name.
    pub inode: u64,
}

/// The bytes of a file system.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    pub total: u64,
    pub free: u64,
}

pub(crate) type Map = Box<dyn AsRef<[u8]> + Send + Sync>;
/// Holds a directory until it is dropped.
pub(crate) type Lock = Box<dyn Send + Sync>;

pub(crate) trait Fs: Send + Sync {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn RawFile>>;
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>>;
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    fn room(&self, dir: &Path) -> io::Result<Room>;
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a directory with all that is in it.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// The same, but it may free large files a little at a time, and then calls `between`.
    fn remove_in_steps(&self, path: &Path, _between: &mut dyn FnMut()) -> io::Result<()> {
        self.remove(path)
    }
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Fails with `WouldBlock` if someone else has the directory.
    fn lock(&self, dir: &Path) -> io::Result<Lock>;
}

pub(crate) trait RawFile: Send + Sync {
    /// Fills `buffer`, or fails.
    fn read_at(&self, at: Position, buffer: &mut [u8], patience: Patience) -> io::Result<()>;
    /// Writes all of both parts, with one system call unless the system stops short.
    fn write_at(&self, at: Position, parts: [&[u8]; 2]) -> io::Result<()>;
    /// Has writes go straight to the disk, where the file system can. From then on they must be
    /// whole pages, at page boundaries in the file and in memory. They still need a sync.
    fn bypass_cache(&self);
    fn truncate(&self, size: Position) -> io::Result<()>;
    /// Extends the file over `bytes`, and takes the room for them.
    fn allocate(&self, bytes: Range<Position>) -> io::Result<()>;
    fn set_modified(&self, time: Timestamp) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Maps the file. The caller promises that it will never shrink.
    fn map(&self) -> io::Result<Map>;
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
    fn inode(&self) -> io::Result<u64>;
}

#[derive(Clone)]
pub(crate) struct Disk {
    pub fs: Arc<dyn Fs>,
    /// How many syncs are worth asking for at once. A simulated disk is repeatable only with one.
    pub depth: usize,
    /// Without syncs, what is written outlives the process but not a power cut.
    pub syncs: bool,
    reserve: Arc<Reserve>,
}

impl Disk {
    pub fn new(fs: impl Fs + 'static) -> Self {
        Self { fs: Arc::new(fs), depth: 1, syncs: true, reserve: Arc::default() }
    }

    pub fn os() -> Self {
        Self { depth: 8, ..Self::new(os::Os) }
    }

    pub fn open(&self, path: &Path, mode: Mode) -> Result<File> {
        let action = if mode == Mode::Create { "create" } else { "open" };
        let raw = self.reserve.cover(0, Draw::ALL, || self.fs.open(path, mode));
        let raw = raw.map_err(|e| Error::io(action, path, e))?;
        let (reserve, trust) = (self.reserve.clone(), Trust::default());
        Ok(File { path: path.into(), raw, syncs: self.syncs, reserve, trust })
    }

    pub fn list(&self, dir: &Path) -> Result<Vec<DirEntry>> {
        self.fs.list(dir).map_err(|e| Error::io("list", dir, e))
    }

    pub fn stat(&self, path: &Path) -> Result<Stat> {
        self.fs.stat(path).map_err(|e| Error::io("look at", path, e))
    }

    /// What is at `path`. `None` if there is nothing, or another file than the one that is `open`.
    pub fn find(&self, path: &Path, open: Option<&File>) -> Result<Option<Stat>> {
        let inode = open.map(|file| file.raw.inode()).transpose();
        let inode = inode.map_err(|e| Error::io("look at", path, e))?;
        Ok(if_found(self.stat(path))?.filter(|stat| inode.is_none_or(|own| own == stat.inode)))
    }

    pub fn room(&self, dir: &Path) -> Result<Room> {
        self.fs.room(dir).map_err(|e| Error::io("measure the disk of", dir, e))
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let renamed = self.reserve.cover(0, Draw::ALL, || self.fs.rename(from, to));
        renamed.map_err(|e| Error::io("rename", from, e))
    }

    /// Removes `path` if it is there.
    pub fn remove(&self, path: &Path) -> Result<()> {
        if_found(self.fs.remove(path).map_err(|e| Error::io("remove", path, e))).map(drop)
    }

    /// The same, with a call of `between` after each step of freeing a large file.
    pub fn remove_in_steps(&self, path: &Path, mut between: impl FnMut()) -> Result<()> {
        let removed = self.fs.remove_in_steps(path, &mut between);
        if_found(removed.map_err(|e| Error::io("remove", path, e))).map(drop)
    }

    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.sync_names(dir).map_err(|e| Error::io("sync", dir, e))
    }

    fn sync_names(&self, dir: &Path) -> io::Result<()> {
        if self.syncs { self.fs.sync_dir(dir) } else { Ok(()) }
    }

    pub fn lock(&self, dir: &Path) -> Result<Lock> {
        self.fs.lock(dir).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Error::Locked(dir.into()),
            _ => Error::io("write in", dir, error),
        })
    }

    /// Creates `dir` and any missing parents. Nothing is synced.
    pub fn create_dir(&self, dir: &Path) -> Result<()> {
        let Some(parent) = dir.parent() else { return Ok(()) };
        if if_found(self.stat(dir))?.is_some() {
            return Ok(());
        }
        self.create_dir(parent)?;
        match self.reserve.cover(0, Draw::ALL, || self.fs.create_dir(dir)) {
            Err(e) if e.kind() != io::ErrorKind::AlreadyExists => Err(Error::io("create", dir, e)),
            _ => Ok(()),
        }
    }

    /// Makes the whole path to `dir` durable, but for the parts of it that cannot be read or changed.
    pub fn sync_ancestors(&self, dir: &Path) -> Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        let dir = std::path::absolute(dir).map_err(|e| Error::io("find", dir, e))?;
        dir.ancestors().skip(1).try_for_each(|above| match self.sync_names(above) {
            Err(e)
                if [PermissionDenied, InvalidInput, ReadOnlyFilesystem, Unsupported]
                    .contains(&e.kind()) =>
            {
                Ok(())
            }
            synced => synced.map_err(|e| Error::io("sync", above, e)),
        })
    }

    /// The whole of a small file.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.stat(path)?.size as usize];
        self.open(path, Mode::Read)?.read_at(Position(0), &mut bytes, Patience::Wait)?;
        Ok(bytes)
    }

    /// Puts a new, empty file at `path`. An old one is unlinked, not emptied: it may be mapped.
    pub fn recreate(&self, path: &Path) -> Result<File> {
        self.remove(path)?;
        self.open(path, Mode::Create)
    }

    /// After a crash, `path` is as it was or holds all of `bytes`, never a mixture.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.put(path, bytes)?;
        // The new name is directory data, which syncing the file does not cover.
        self.sync_dir(path.parent().unwrap_or(path))
    }

    /// Like [`replace`](Self::replace), but a crash may undo it until the directory is synced.
    pub fn put(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let staged = path.with_added_extension(layout::STAGED);
        let file = self.recreate(&staged)?;
        file.write_at(Position(0), [bytes, &[]])?;
        // Without this sync, the rename could reach the disk ahead of the bytes it names.
        file.sync()?;
        self.rename(&staged, path)
    }
}

/// What a disk loses at once, if it cannot read a sector.
pub(crate) const PAGE: usize = 4096;

/// Background work syncs this much at a time, so that a commit never queues behind more.
pub(crate) const SYNC_STEP: usize = 1 << 20;

/// Beside commits, a segment is written back in steps of this size.
pub(crate) const WRITE_BACK_STEP: usize = 512 << 10;

/// What becomes of the disk's own cache when a part of a file is written back.
#[derive(Clone, Copy)]
pub(crate) enum WriteBack {
    /// It is flushed, or the next commit would have to flush all that has collected there.
    Flushing,
    /// It is left to the commits, which are flushing it all the time.
    BesideCommits,
}

pub(crate) struct File {
    pub path: PathBuf,
    raw: Box<dyn RawFile>,
    syncs: bool,
    reserve: Arc<Reserve>,
    trust: Trust,
}

impl File {
    pub fn read_at(&self, at: Position, buffer: &mut [u8], patience: Patience) -> Result<()> {
        self.raw.read_at(at, buffer, patience).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Error::Partition(PartitionError::NotCached),
            _ => Error::io("read", &self.path, error),
        })
    }

    /// Reads what can be read. A page that the disk cannot deliver reads as zeros, which no CRC accepts.
    pub fn salvage(&self, at: Position, buffer: &mut [u8]) -> Result<()> {
        if self.read_at(at, buffer, Patience::Wait).is_ok() {
            return Ok(());
        }
        let (first, rest) = buffer.split_at_mut(buffer.len().min(PAGE - at.0 as usize % PAGE));
        [first]
            .into_iter()
            .chain(rest.chunks_mut(PAGE))
            .try_fold(at, |at, page| {
                match self.read_at(at, page, Patience::Wait) {
                    Err(Error::Io { source, .. })
                        if Errno::from_io_error(&source) == Some(Errno::IO) =>
                    {
                        page.fill(0)
                    }
                    read => read?,
                }
                Ok(at + page.len())
            })
            .map(drop)
    }

    /// Hands `take` these bytes, [salvaged](Self::salvage), a piece at a time.
    pub fn pieces(
        &self,
        bytes: Range<Position>,
        mut take: impl FnMut(Position, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut at, mut buffer) = (bytes.start, Vec::new());
        while at < bytes.end {
            buffer.resize(at.until(bytes.end).min(256 << 10), 0);
            self.salvage(at, &mut buffer)?;
            take(at, &buffer)?;
            at = at + buffer.len();
        }
        Ok(())
    }

    pub fn write_at(&self, at: Position, parts: [&[u8]; 2]) -> Result<()> {
        self.write_drawing(at, parts, Draw::ALL)
    }

    pub fn write_drawing(&self, at: Position, parts: [&[u8]; 2], draw: Draw) -> Result<()> {
        let written = self
            .reserve
            .cover(parts[0].len() + parts[1].len(), draw, || self.raw.write_at(at, parts));
        written.map_err(|e| Error::io("write", &self.path, e))
    }

    /// See [`RawFile::bypass_cache`]. A disk that does not sync is faster with the cache.
    pub fn bypass_cache(&self) {
        if self.syncs {
            self.raw.bypass_cache();
        }
    }

    pub fn truncate(&self, size: Position) -> Result<()> {
        self.raw.truncate(size).map_err(|e| Error::io("truncate", &self.path, e))
    }

    pub fn set_modified(&self, time: Timestamp) -> Result<()> {
        self.raw.set_modified(time).map_err(|e| Error::io("date", &self.path, e))
    }

    pub fn sync(&self) -> Result<()> {
        let synced = if self.syncs { self.raw.sync() } else { Ok(()) };
        synced.map_err(|e| Error::io("sync", &self.path, e))
    }

    /// Does a part of the next sync's work now. If this fails, so has that sync.
    pub fn write_back(&self, bytes: Range<Position>, how: WriteBack) -> Result<()> {
        let write = match how {
            WriteBack::Flushing => sys::sync_range,
            WriteBack::BesideCommits => sys::write_range,
        };
        let file = self.descriptor().filter(|_| self.syncs);
        let written = file.map_or(Ok(()), |file| write(file, bytes.start.0..bytes.end.0));
        written.map_err(|e| Error::io("sync", &self.path, e))
    }

    pub fn map(&self) -> Result<Map> {
        self.raw.map().map_err(|e| Error::io("map", &self.path, e))
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.raw.descriptor()
    }
}
