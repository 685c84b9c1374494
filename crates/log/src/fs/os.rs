//! The real file system.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FlockOperation;
use rustix::io::{Errno, retry_on_intr};

use super::{
    DirEntry, Disk, Fs, Lock, Map, Mode, PAGE, Patience, Position, RawFile, Room, Stat, sys,
};
use crate::error::if_found;
use crate::{Error, Timestamp, layout};

pub(super) struct Os;

impl Fs for Os {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn RawFile>> {
        let mut options = File::options();
        options.read(true).write(mode != Mode::Read).create_new(mode == Mode::Create);
        // The metadata has the hashes of passwords.
        if path.file_name().is_some_and(|name| name.as_bytes().starts_with(layout::OWN.as_bytes()))
        {
            options.mode(0o600);
        }
        Ok(Box::new(options.open(path)?))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let describe = |entry: fs::DirEntry| {
            let kind = entry.file_type()?;
            let is_dir = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
            Ok(DirEntry { name: entry.file_name().to_string_lossy().into_owned(), is_dir })
        };
        fs::read_dir(dir)?.map(|entry| describe(entry?)).collect()
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let metadata = fs::metadata(path)?;
        Ok(Stat {
            size: metadata.len(),
            modified: metadata.modified()?.into(),
            inode: metadata.ino(),
        })
    }

    fn room(&self, dir: &Path) -> io::Result<Room> {
        /// A disk with fewer files to spare counts as full, because the reserve holds none.
        const SPARE_FILES: u64 = 32;
        let stat = rustix::fs::statvfs(dir)?;
        // As for `df`, the blocks that are kept for other users are no part of the disk. They would
        // make a disk that is half empty count as low.
        let usable = stat.f_blocks.saturating_sub(stat.f_bfree).saturating_add(stat.f_bavail);
        let [total, free] =
            [usable, stat.f_bavail].map(|blocks| blocks.saturating_mul(stat.f_frsize));
        Ok(match total {
            // It has no size, or does not tell.
            0 => Room { total: u64::MAX, free: u64::MAX },
            _ if stat.f_files > 0 && stat.f_favail < SPARE_FILES => Room { total, free: 0 },
            _ => Room { total, free },
        })
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let is_dir = fs::symlink_metadata(path)?.is_dir();
        if is_dir { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    }

    fn remove_in_steps(&self, path: &Path, between: &mut dyn FnMut()) -> io::Result<()> {
        /// Freeing a file's blocks keeps the disk from commits, so it is done this much at a time.
        const STEP: u64 = 2 << 20;
        let metadata = fs::symlink_metadata(path)?;
        if metadata.is_dir() {
            for entry in fs::read_dir(path)? {
                self.remove_in_steps(&entry?.path(), between)?;
            }
            return fs::remove_dir(path);
        }
        let is_log = path.file_name().and_then(OsStr::to_str).is_some_and(layout::awaits_deletion);
        if is_log && metadata.is_symlink() && path.is_dir() {
            self.empty_linked_log(path, between)?;
        }
        // An index may be mapped, and then it must not shrink.
        let takes_steps =
            metadata.is_file() && metadata.len() > 2 * STEP && !layout::is_index(path);
        let file = takes_steps.then(|| File::options().write(true).open(path).ok()).flatten();
        fs::remove_file(path)?;
        // A reply on its way, a backup or a hard link may still need it whole.
        if let Some(file) = file.filter(sys::is_last_hold) {
            let _ = (0..metadata.len() / STEP)
                .rev()
                .try_for_each(|steps| file.set_len(steps * STEP).map(|()| between()));
        }
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn lock(&self, dir: &Path) -> io::Result<Lock> {
        // Kafka sees only a record lock on `.lock`. But that kind does not exclude a second store
        // in this process, whose closing the file would even release it. So `flock` comes first.
        let directory = Flock::take(dir)?;
        let path = dir.join(layout::LOCK);
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        lock_record(&file, FlockOperation::NonBlockingLockExclusive)?;
        Ok(Box::new((LockFile { path, _file: file }, directory)))
    }
}

impl Os {
    /// Removes the files of a deleted log from the directory that `link` points to. The directory
    /// stays, with all else that is in it: it may be the root of another disk.
    fn empty_linked_log(&self, link: &Path, between: &mut dyn FnMut()) -> io::Result<()> {
        let target = link.canonicalize()?;
        for other in fs::read_dir(link.parent().unwrap_or(link))? {
            let other = other?;
            let is_kept = !other.file_name().to_str().is_some_and(layout::awaits_deletion);
            let may_lead_there =
                other.file_type()?.is_symlink() || target.ends_with(other.file_name());
            if is_kept && may_lead_there && other.path().canonicalize().is_ok_and(|to| to == target)
            {
                // The directory has become another log's.
                return Ok(());
            }
        }
        for entry in self.list(&target)? {
            if !entry.is_dir && layout::belongs_to_log(&entry.name) {
                self.remove_in_steps(&target.join(entry.name), between)?;
            }
        }
        // After a power cut, only the link would lead to files that came back.
        self.sync_dir(&target)
    }
}

impl Disk {
    /// Like [`lock`](Self::lock), for a directory of the real file system that must not change.
    /// It makes no file, so it stops Kafka from starting only if that has left its `.lock`.
    pub fn lock_to_read(dir: &Path) -> crate::Result<Lock> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::WouldBlock => Error::Locked(dir.into()),
            _ => Error::io("open", dir, error),
        };
        let directory = Flock::take(dir).map_err(failed)?;
        let file = if_found(File::open(dir.join(layout::LOCK)).map_err(failed))?;
        if let Some(file) = &file {
            lock_record(file, FlockOperation::NonBlockingLockShared).map_err(failed)?;
        }
        Ok(Box::new((file, directory)))
    }
}

/// Fails with `WouldBlock` if another process has a lock that excludes this one.
fn lock_record(file: &File, operation: FlockOperation) -> io::Result<()> {
    match rustix::fs::fcntl_lock(file, operation) {
        Err(Errno::ACCESS) => Err(io::ErrorKind::WouldBlock.into()),
        locked => Ok(locked?),
    }
}

/// A directory under `flock`. It must outlive the `.lock` file: closing that later would release
/// the record lock of the next holder in this process.
struct Flock(File);

impl Flock {
    fn take(dir: &Path) -> io::Result<Self> {
        let directory = File::open(dir)?;
        directory.try_lock()?;
        Ok(Self(directory))
    }
}

impl Drop for Flock {
    fn drop(&mut self) {
        // Closing would not do while a child process, forked but not yet started, has a copy.
        let _ = self.0.unlock();
    }
}

struct LockFile {
    path: PathBuf,
    _file: File,
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // One that is left behind locks nothing, so failing to remove it does no harm.
        let _ = fs::remove_file(&self.path);
    }
}

impl RawFile for File {
    fn read_at(&self, at: Position, buffer: &mut [u8], patience: Patience) -> io::Result<()> {
        match patience {
            Patience::Wait => self.read_exact_at(buffer, at.0),
            Patience::CacheOnly => sys::read_cached(self, at.0, buffer),
        }
    }

    fn write_at(&self, mut at: Position, parts: [&[u8]; 2]) -> io::Result<()> {
        let mut slices = parts.map(IoSlice::new);
        let mut rest = &mut slices[..];
        IoSlice::advance_slices(&mut rest, 0);
        while !rest.is_empty() {
            let written = match retry_on_intr(|| rustix::io::pwritev(self, rest, at.0)) {
                // Some file systems refuse direct I/O only now, or want more than page alignment.
                Err(Errno::INVAL) if sys::set_direct(self, false) => continue,
                written => written?,
            };
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            IoSlice::advance_slices(&mut rest, written);
            at = at + written;
        }
        Ok(())
    }

    fn bypass_cache(&self) {
        sys::set_direct(self, true);
    }

    fn truncate(&self, size: Position) -> io::Result<()> {
        self.set_len(size.0)
    }

    fn allocate(&self, bytes: Range<Position>) -> io::Result<()> {
        sys::allocate(self, bytes.start.0..bytes.end.0)
    }

    fn set_modified(&self, time: Timestamp) -> io::Result<()> {
        self.set_modified(std::time::UNIX_EPOCH + time.since(Timestamp(0)))
    }

    fn sync(&self) -> io::Result<()> {
        // On macOS this is F_FULLFSYNC, which `rustix::fs::fdatasync` is not.
        self.sync_data()
    }

    #[allow(unsafe_code)]
    fn map(&self) -> io::Result<Map> {
        // A map takes a page, a fault, and the attention of every core when it is unmapped.
        let size = self.metadata()?.len() as usize;
        if size <= PAGE {
            let mut bytes = vec![0; size];
            return self.read_exact_at(&mut bytes, 0).map(|()| Box::new(bytes) as Map);
        }
        // SAFETY: the file must not shrink, nor its bytes change, while the map is read. Only the
        // indexes of an open log are mapped, and the directory's lock keeps other stores and Kafka
        // out. A flush appends to an index, writes the same entries again after a failure, or
        // renames a new file over it. Deletion unlinks it whole. Only recovery and restoring a
        // backup shorten one, and they do so before it is mapped.
        let map = unsafe { memmap2::Mmap::map(self)? };
        // Later searches are made by threads that should not wait for the disk.
        let _ = map.advise(memmap2::Advice::WillNeed);
        Ok(Box::new(map))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }

    fn inode(&self) -> io::Result<u64> {
        Ok(self.metadata()?.ino())
    }
}

#[test]
fn a_large_file_that_is_removed_stays_whole_for_whoever_still_has_it() {
    const SIZE: u64 = 20 << 20;
    let dir = tempfile::tempdir().unwrap();
    let (doomed, link) = (dir.path().join("t-0"), dir.path().join("backup"));
    fs::create_dir(&doomed).unwrap();
    for name in ["open", "linked", "unused", "00000000000000000000.index.deleted"] {
        File::create(doomed.join(name)).unwrap().set_len(SIZE).unwrap();
    }
    let reader = File::open(doomed.join("open")).unwrap();
    fs::hard_link(doomed.join("linked"), &link).unwrap();
    let mut steps = 0;
    Os.remove_in_steps(&doomed, &mut || steps += 1).unwrap();
    assert_eq!(steps, if cfg!(target_os = "linux") { 10 } else { 0 });
    assert!(!doomed.exists());
    assert_eq!([reader.metadata(), link.metadata()].map(|found| found.unwrap().len()), [SIZE; 2]);
}

#[test]
fn a_write_that_direct_io_refuses_goes_through_the_page_cache() {
    let file = tempfile::tempfile().unwrap();
    file.bypass_cache();
    RawFile::write_at(&file, Position(3), [b"odd", &[]]).unwrap();
    assert_eq!(file.metadata().unwrap().len(), 6);
}
