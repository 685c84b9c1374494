//! Every call that only Linux has, and what stands in for it elsewhere.

#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use portable::*;

/// Lowers this thread's priority for good, where the system can do that for one thread.
pub fn give_way() {
    lower_thread_priority();
}

/// The same, for a thread that works in bursts. Others that wake up need not wait for its turn to end.
pub fn give_way_at_once() {
    lower_thread_priority();
    lengthen_time_slice();
}

/// Makes the process give its free pages back to the system from now on, so that deleted topics
/// and groups stop costing memory. This affects the whole process, so only its owner may call it.
#[allow(unsafe_code)]
pub fn keep_releasing_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: these calls take no pointer, and lock each heap while they work on it.
        unsafe {
            // After one large allocation, glibc would keep up to 64 MiB at the end of each heap.
            libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 10);
            libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        }
        // By itself, glibc releases no page in the middle of a heap.
        let _ = std::thread::Builder::new().name("chiplog-memory".into()).spawn(|| {
            loop {
                std::thread::sleep(std::time::Duration::from_secs(30));
                // SAFETY: as above.
                unsafe { libc::malloc_trim(0) };
            }
        });
    }
}

/// How long the machine has been up, with the time for which it was suspended.
#[allow(unsafe_code)]
pub(crate) fn uptime() -> std::time::Duration {
    // On macOS, the monotonic clock goes on during sleep. On Linux it does not.
    #[cfg(target_os = "linux")]
    use libc::CLOCK_BOOTTIME as CLOCK;
    #[cfg(not(target_os = "linux"))]
    use libc::CLOCK_MONOTONIC as CLOCK;

    let mut time = std::mem::MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: zeros are a valid time, and the call only writes another in their place.
    let (status, time) =
        unsafe { (libc::clock_gettime(CLOCK, time.as_mut_ptr()), time.assume_init()) };
    assert_eq!(status, 0, "the system has no steady clock");
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Whether the file is known to have blocks for less than half of its size.
pub(crate) fn is_sparse(file: std::os::fd::BorrowedFd) -> bool {
    rustix::fs::fstat(file)
        .is_ok_and(|stat| (stat.st_blocks as u64) * 512 < stat.st_size as u64 / 2)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io::{self, IoSliceMut};
    use std::num::NonZero;
    use std::ops::Range;
    use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
    use std::os::unix::fs::MetadataExt;

    use rustix::fs::Advice;
    use rustix::io::{Errno, ReadWriteFlags};

    use super::portable;

    /// Sends up to `count` bytes from the page cache, without copying them. Returns how many.
    pub fn send(file: BorrowedFd, at: u64, count: usize, to: BorrowedFd) -> io::Result<usize> {
        match rustix::fs::sendfile(to, file, Some(&mut { at }), count) {
            Err(Errno::INVAL | Errno::NOSYS) => portable::send(file, at, count, to),
            sent => Ok(sent?),
        }
    }

    /// Fills `buffer` from the page cache, or fails with `WouldBlock`.
    pub fn read_cached(file: &File, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        let wanted = buffer.len();
        let slices = &mut [IoSliceMut::new(buffer)];
        match rustix::io::preadv2(file, slices, at, ReadWriteFlags::NOWAIT) {
            Ok(read) if read == wanted => Ok(()),
            Ok(_) | Err(Errno::AGAIN) => Err(io::ErrorKind::WouldBlock.into()),
            // Not every file system can tell, and a real error will come again.
            Err(_) => portable::read_cached(file, at, buffer),
        }
    }

    /// How many of the pages that have `bytes` the page cache has, and how many there are. Linux
    /// can tell from 6.5 on, but counts no page of a file on overlayfs.
    #[allow(unsafe_code)]
    pub fn cached_pages(file: BorrowedFd, bytes: Range<u64>) -> Option<(u64, u64)> {
        const CACHESTAT: libc::c_long = 451;
        let (range, mut pages) = ([bytes.start, bytes.end - bytes.start], [0u64; 5]);
        // SAFETY: the call reads a start and a length, and writes five counts. It keeps no pointer.
        let status = unsafe {
            libc::syscall(CACHESTAT, file.as_raw_fd(), &raw const range, &raw mut pages, 0)
        };
        let page = rustix::param::page_size() as u64;
        (status == 0).then(|| (pages[0], bytes.end.div_ceil(page) - bytes.start / page))
    }

    /// How much of the first `size` bytes the page cache has. Of a large file, it takes samples.
    #[allow(unsafe_code)]
    pub fn cached_share(file: BorrowedFd, size: usize) -> Option<f64> {
        const SAMPLES: usize = 64;
        const SAMPLE_PAGES: usize = 16;
        let page = rustix::param::page_size();
        let pages = NonZero::new(size.div_ceil(page))?.get();
        let map = memmap2::MmapOptions::new().len(size).map_raw_read_only(&file).ok()?;
        let (mut cached, mut seen) = (0, 0);
        for first in (0..pages).step_by(SAMPLE_PAGES.max(pages.div_ceil(SAMPLES))) {
            let (mut flags, count) = ([0u8; SAMPLE_PAGES], SAMPLE_PAGES.min(pages - first));
            let start = map.as_mut_ptr().wrapping_add(first * page).cast();
            // SAFETY: the pages lie in the map and are not touched, and `flags` has a byte for each.
            (unsafe { libc::mincore(start, count * page, flags.as_mut_ptr()) } == 0)
                .then_some(())?;
            cached += flags.iter().filter(|&flag| flag & 1 != 0).count();
            seen += count;
        }
        Some(cached as f64 / seen as f64)
    }

    /// Lets the page cache drop what it has of `bytes`, which is only a hint.
    pub fn forget(file: BorrowedFd, bytes: Range<u64>) {
        if let Some(size) = NonZero::new(bytes.end - bytes.start) {
            let _ = rustix::fs::fadvise(file, bytes.start, Some(size), Advice::DontNeed);
        }
    }

    /// Syncs only `bytes`, which `msync` can do through a map that nothing touches.
    pub fn sync_range(file: BorrowedFd, bytes: Range<u64>) -> io::Result<()> {
        let size = (bytes.end - bytes.start) as usize;
        // Without a map nothing has been tried, and the next sync does it all.
        let map = memmap2::MmapOptions::new().offset(bytes.start).len(size).map_raw(&file);
        map.map_or(Ok(()), |map| map.flush())
    }

    /// Writes `bytes` to the disk, and flushes neither the disk's cache nor the file's metadata.
    #[allow(unsafe_code)]
    pub fn write_range(file: BorrowedFd, bytes: Range<u64>) -> io::Result<()> {
        const ALL: libc::c_uint = libc::SYNC_FILE_RANGE_WAIT_BEFORE
            | libc::SYNC_FILE_RANGE_WRITE
            | libc::SYNC_FILE_RANGE_WAIT_AFTER;
        // On overlayfs the call does not reach the file underneath.
        if rustix::fs::fstatfs(file).is_ok_and(|fs| fs.f_type == libc::OVERLAYFS_SUPER_MAGIC as _) {
            return sync_range(file, bytes);
        }
        let (start, size) = (bytes.start as _, (bytes.end - bytes.start) as _);
        // SAFETY: the call takes only numbers, and `file` is open.
        if unsafe { libc::sync_file_range(file.as_raw_fd(), start, size, ALL) } == 0 {
            return Ok(());
        }
        match io::Error::last_os_error() {
            // A sandbox may forbid the call.
            error if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => {
                sync_range(file, bytes)
            }
            error => Err(error),
        }
    }

    /// Turns direct I/O on or off. Returns whether that has changed anything.
    pub fn set_direct(file: &File, is_direct: bool) -> bool {
        let Ok(before) = rustix::fs::fcntl_getfl(file) else { return false };
        let mut flags = before;
        flags.set(rustix::fs::OFlags::DIRECT, is_direct);
        flags != before && rustix::fs::fcntl_setfl(file, flags).is_ok()
    }

    /// Whether the file is known to have no name, and to be open nowhere else.
    #[allow(unsafe_code)]
    pub fn is_last_hold(file: &File) -> bool {
        // SAFETY: the call takes only numbers, and `file` is open.
        let lease = |kind: libc::c_int| unsafe {
            libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) == 0
        };
        // Only the sole user of a file gets a write lease. Without a name, it cannot get another.
        file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
            && lease(libc::F_WRLCK)
            && lease(libc::F_UNLCK)
    }

    /// Sets blocks aside for a file to grow into. Its size stays as it is.
    pub fn reserve(file: BorrowedFd, bytes: Range<u64>) {
        // Only a hint: without it the blocks are found as they are written.
        let size = bytes.end.saturating_sub(bytes.start);
        let _ =
            rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, bytes.start, size);
    }

    /// Extends a file over `bytes`, and takes the blocks for them.
    pub fn allocate(file: &File, bytes: Range<u64>) -> io::Result<()> {
        match rustix::fs::fallocate(
            file,
            rustix::fs::FallocateFlags::empty(),
            bytes.start,
            bytes.end - bytes.start,
        ) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => portable::allocate(file, bytes),
            // ZFS only makes the file longer.
            Ok(()) if super::is_sparse(file.as_fd()) => portable::allocate(file, bytes),
            allocated => Ok(allocated?),
        }
    }

    /// Has this thread, and on Linux only this one, get a tenth of the CPU that another wants too.
    pub fn lower_thread_priority() {
        use rustix::process::{getpid, getpriority_process, setpriority_process};
        // A thread inherits the value of the thread that starts it, so this goes by the first.
        let usual = getpriority_process(Some(getpid()));
        let _ = usual.and_then(|usual| setpriority_process(None, usual + 10));
    }

    /// From Linux 6.12 on, a thread that wakes up preempts one whose slice is longer than its own.
    #[allow(unsafe_code)]
    pub fn lengthen_time_slice() {
        const SLICE_NANOS: u64 = 20_000_000;
        let Ok(nice) = rustix::process::getpriority_process(None) else { return };
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: libc::SCHED_OTHER as u32,
            sched_flags: 0,
            sched_nice: nice,
            sched_priority: 0,
            sched_runtime: SLICE_NANOS,
            sched_deadline: 0,
            sched_period: 0,
        };
        // SAFETY: the call only reads `attributes`, whose size is in its first field.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    }

    /// For memory that is used at random, where small pages mean a TLB miss for each use.
    pub fn prefer_huge_pages(memory: &memmap2::MmapMut) {
        let _ = memory.advise(memmap2::Advice::HugePage);
    }
}

mod portable {
    use std::fs::File;
    use std::hash::{BuildHasher, RandomState};
    use std::io;
    use std::ops::Range;
    use std::os::fd::BorrowedFd;
    use std::os::unix::fs::FileExt;

    pub fn send(file: BorrowedFd, at: u64, count: usize, to: BorrowedFd) -> io::Result<usize> {
        let mut buffer = vec![0; count.min(64 << 10)];
        let read = rustix::io::pread(file, &mut buffer[..], at)?;
        Ok(rustix::io::write(to, &buffer[..read])?)
    }

    pub fn read_cached(file: &File, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        file.read_exact_at(buffer, at)
    }

    /// It writes noise, because a file system that compresses or deduplicates keeps no blocks for zeros.
    pub fn allocate(file: &File, bytes: Range<u64>) -> io::Result<()> {
        const PIECE: u64 = 64 << 10;
        let noise = RandomState::new();
        bytes.clone().step_by(PIECE as usize).try_for_each(|at| {
            let words = (at..).step_by(8).flat_map(|place| noise.hash_one(place).to_ne_bytes());
            file.write_all_at(&Vec::from_iter(words.take(PIECE.min(bytes.end - at) as usize)), at)
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn cached_pages(_file: BorrowedFd, _bytes: Range<u64>) -> Option<(u64, u64)> {
        None
    }

    #[cfg(not(target_os = "linux"))]
    pub fn cached_share(_file: BorrowedFd, _size: usize) -> Option<f64> {
        None
    }

    #[cfg(not(target_os = "linux"))]
    pub fn forget(_file: BorrowedFd, _bytes: Range<u64>) {}

    #[cfg(not(target_os = "linux"))]
    pub fn lower_thread_priority() {}

    #[cfg(not(target_os = "linux"))]
    pub fn lengthen_time_slice() {}

    #[cfg(not(target_os = "linux"))]
    pub fn is_last_hold(_file: &File) -> bool {
        false
    }

    #[cfg(not(target_os = "linux"))]
    pub fn sync_range(_file: BorrowedFd, _bytes: Range<u64>) -> io::Result<()> {
        Ok(())
    }

    #[cfg(not(target_os = "linux"))]
    pub use sync_range as write_range;

    #[cfg(not(target_os = "linux"))]
    pub fn set_direct(_file: &File, _is_direct: bool) -> bool {
        false
    }

    #[cfg(not(target_os = "linux"))]
    pub fn reserve(_file: BorrowedFd, _bytes: Range<u64>) {}

    #[cfg(not(target_os = "linux"))]
    pub fn prefer_huge_pages(_memory: &memmap2::MmapMut) {}
}

#[test]
fn the_fallbacks_move_the_same_bytes() {
    use std::io::{Read, Write};
    use std::os::{fd::AsFd, unix::net::UnixStream};

    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"0123456789").unwrap();
    for send in [send, portable::send] {
        let (to, mut from) = UnixStream::pair().unwrap();
        assert_eq!(send(file.as_fd(), 2, 5, to.as_fd()).unwrap(), 5);
        assert_eq!(send(file.as_fd(), 10, 5, to.as_fd()).unwrap(), 0);
        drop(to);
        let mut received = String::new();
        from.read_to_string(&mut received).unwrap();
        assert_eq!(received, "23456");
    }
    for read in [read_cached, portable::read_cached] {
        let mut buffer = [0; 3];
        read(&file, 7, &mut buffer).unwrap();
        assert_eq!(&buffer, b"789");
        assert!(read(&file, 8, &mut buffer).is_err());
    }
    for allocate in [allocate, portable::allocate] {
        use std::os::unix::fs::MetadataExt;
        let before = file.metadata().unwrap().len();
        allocate(&file, before..before + 100_000).unwrap();
        assert_eq!(file.metadata().unwrap().len(), before + 100_000);
        assert!(file.metadata().unwrap().blocks() * 512 >= before + 100_000);
    }
}
