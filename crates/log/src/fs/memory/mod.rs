//! A seeded disk in memory that loses power, fills up, and fails any call.

mod node;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;

use self::node::{Inode, NameChange, SECTOR};
use super::{DirEntry, Fs, Lock, Map, Mode, PAGE, Patience, Position, RawFile, Room, Stat};
use crate::Timestamp;

#[derive(Clone)]
pub(crate) struct Memory(Arc<Mutex<DiskState>>);

/// What is going to go wrong.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Faults {
    /// Changes until the power fails, after which every change fails.
    pub power: Option<usize>,
    /// Calls until one fails, and how.
    pub error: Option<(usize, Errno)>,
    /// Every call fails.
    pub is_broken: bool,
    /// The next sync of a path that this accepts fails.
    pub failing_sync: Option<fn(&Path) -> bool>,
    /// Syncs of the paths that this accepts do nothing, as if they had been left out.
    pub missing_syncs: Option<fn(&Path) -> bool>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub calls: usize,
    pub changes: usize,
    /// Of files.
    pub syncs: usize,
    pub bytes_read: usize,
    pub failures: usize,
}

/// Runs after a sync has done its work and before it returns, as another thread could.
pub(crate) type Meanwhile = Box<dyn FnMut(&Path) + Send>;

struct DiskState {
    /// The root directory comes first.
    nodes: Vec<Inode>,
    capacity: Option<usize>,
    faults: Faults,
    counts: Counts,
    meanwhile: Option<Meanwhile>,
    rng: Rng,
    now: Timestamp,
}

impl Memory {
    pub fn new() -> Self {
        Self::with(vec![Inode::new(true, Timestamp(0))], None, Rng::with_seed(0))
    }

    fn with(nodes: Vec<Inode>, capacity: Option<usize>, rng: Rng) -> Self {
        let (faults, counts, meanwhile, now) = Default::default();
        Self(Arc::new(Mutex::new(DiskState {
            nodes,
            capacity,
            faults,
            counts,
            meanwhile,
            rng,
            now,
        })))
    }

    /// Returns those that were set before.
    pub fn set_faults(&self, faults: Faults) -> Faults {
        std::mem::replace(&mut self.0.lock().faults, faults)
    }

    /// Lets `changes` more changes through, and fails the rest.
    pub fn fail_after(&self, changes: usize) {
        self.0.lock().faults.power = Some(changes);
    }

    pub fn has_power(&self) -> bool {
        self.0.lock().faults.power != Some(0)
    }

    pub fn will_lose_power(&self) -> bool {
        self.0.lock().faults.power.is_some()
    }

    pub fn set_capacity(&self, bytes: usize) {
        self.0.lock().capacity = Some(bytes);
    }

    pub fn set_meanwhile(&self, meanwhile: Option<Meanwhile>) {
        // Dropping it may close a store, which uses the disk.
        let _before = std::mem::replace(&mut self.0.lock().meanwhile, meanwhile);
    }

    /// Dates the files that are written from now on.
    pub fn set_time(&self, now: Timestamp) {
        self.0.lock().now = now;
    }

    /// About the memory that it takes, which includes every file that it has ever had.
    pub fn footprint(&self) -> usize {
        self.0.lock().nodes.iter().map(Inode::footprint).sum()
    }

    pub fn counts(&self) -> Counts {
        self.0.lock().counts
    }

    /// What a process finds after another was killed: the page cache is as it was.
    pub fn after_kill(&self, rng: &mut Rng) -> Self {
        let state = self.0.lock();
        // Only what can still be reached is copied.
        let (mut nodes, mut places, mut done) = (vec![state.nodes[0].clone()], BTreeMap::new(), 0);
        while let Some(node) = nodes.get_mut(done) {
            let mut found = Vec::new();
            for child in node.children() {
                let next = places.len() + 1;
                *child = *places.entry(*child).or_insert_with(|| {
                    found.push(state.nodes[*child].clone());
                    next
                });
            }
            nodes.extend(found);
            done += 1;
        }
        Self::with(nodes, state.capacity, rng.fork())
    }

    pub fn after_power_cut(&self, rng: &mut Rng) -> Self {
        let after = self.after_kill(rng);
        after.0.lock().nodes.iter_mut().for_each(|node| node.lose_power(rng));
        after
    }

    fn call(&self) -> io::Result<MutexGuard<'_, DiskState>> {
        let mut state = self.0.lock();
        state.call().map(|()| state)
    }

    fn change(&self) -> io::Result<MutexGuard<'_, DiskState>> {
        let mut state = self.0.lock();
        state.change().map(|()| state)
    }

    fn sync(&self, node: usize, path: &Path) -> io::Result<()> {
        let mut guard = self.0.lock();
        let state = &mut *guard;
        let chosen = state.faults.failing_sync.take_if(|chooses| chooses(path));
        if let Err(error) =
            state.change().and_then(|()| chosen.map_or(Ok(()), |_| state.fail(Errno::IO.into())))
        {
            // Without power nothing more happens. After `kill -9`, it is as if the call had not been made.
            if error.raw_os_error().is_some() {
                state.nodes[node].fail_sync(&mut state.rng);
            }
            return Err(error);
        }
        if !state.faults.missing_syncs.is_some_and(|misses| misses(path)) {
            state.nodes[node].sync();
        }
        state.counts.syncs += usize::from(!state.nodes[node].is_dir);
        if let Some(mut meanwhile) = state.meanwhile.take() {
            MutexGuard::unlocked(&mut guard, || meanwhile(path));
            guard.meanwhile = Some(meanwhile);
        }
        Ok(())
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().into()
}

impl DiskState {
    fn fail(&mut self, error: io::Error) -> io::Result<()> {
        self.counts.failures += 1;
        Err(error)
    }

    fn call(&mut self) -> io::Result<()> {
        self.counts.calls += 1;
        if self.faults.is_broken {
            return self.fail(Errno::IO.into());
        }
        let Some((calls, errno)) = self.faults.error.take() else { return Ok(()) };
        self.faults.error = calls.checked_sub(1).map(|calls| (calls, errno));
        if calls == 0 { self.fail(errno.into()) } else { Ok(()) }
    }

    fn change(&mut self) -> io::Result<()> {
        self.counts.changes += 1;
        match &mut self.faults.power {
            Some(0) => return self.fail(io::Error::other("the power failed")),
            power => power.iter_mut().for_each(|changes| *changes -= 1),
        }
        self.call()
    }

    fn free(&self) -> usize {
        fn used(nodes: &[Inode], node: usize) -> usize {
            nodes[node].size()
                + nodes[node].names.values().map(|&child| 512 + used(nodes, child)).sum::<usize>()
        }
        self.capacity.map_or(usize::MAX, |capacity| capacity.saturating_sub(used(&self.nodes, 0)))
    }

    fn claim(&mut self, bytes: usize) -> io::Result<()> {
        if bytes > 0 && bytes > self.free() { self.fail(Errno::NOSPC.into()) } else { Ok(()) }
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        let child = |node: usize, name| self.nodes[node].names.get(name).copied();
        let mut names = path.to_str().unwrap().split('/').filter(|name| !name.is_empty());
        names.try_fold(0, child).ok_or(ErrorKind::NotFound.into())
    }

    fn bind(&mut self, beside: &Path, change: NameChange) -> io::Result<()> {
        let dir = self.find(beside.parent().unwrap())?;
        self.nodes[dir].rename(change);
        Ok(())
    }

    fn create(&mut self, path: &Path, is_dir: bool) -> io::Result<()> {
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.claim(512)?;
        self.nodes.push(Inode::new(is_dir, self.now));
        self.bind(path, vec![(name_of(path), Some(self.nodes.len() - 1))])
    }
}

impl Fs for Memory {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn RawFile>> {
        let mut state = if mode == Mode::Create { self.change()? } else { self.call()? };
        if mode == Mode::Create {
            state.create(path, false)?;
        }
        let (node, is_direct) = (state.find(path)?, false.into());
        Ok(Box::new(MemoryFile { node, fs: self.clone(), path: path.into(), is_direct }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let state = self.call()?;
        let names = state.nodes[state.find(dir)?].names.clone().into_iter();
        Ok(names.map(|(name, node)| DirEntry { name, is_dir: state.nodes[node].is_dir }).collect())
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let state = self.call()?;
        let inode = state.find(path)?;
        let node = &state.nodes[inode];
        Ok(Stat { size: node.size() as u64, modified: node.modified, inode: inode as u64 })
    }

    fn room(&self, _: &Path) -> io::Result<Room> {
        let state = self.call()?;
        Ok(Room { total: state.capacity.unwrap_or(usize::MAX) as u64, free: state.free() as u64 })
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.change()?.create(dir, true)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "a rename is atomic only within one directory");
        let mut state = self.change()?;
        let node = state.find(from)?;
        state.bind(from, vec![(name_of(from), None), (name_of(to), Some(node))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.lock().find(path)?;
        self.change()?.bind(path, vec![(name_of(path), None)])
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let node = self.0.lock().find(dir)?;
        self.sync(node, dir)
    }

    fn lock(&self, _dir: &Path) -> io::Result<Lock> {
        Ok(Box::new(()))
    }
}

struct MemoryFile {
    fs: Memory,
    node: usize,
    path: PathBuf,
    is_direct: AtomicBool,
}

impl RawFile for MemoryFile {
    fn read_at(&self, at: Position, buffer: &mut [u8], _: Patience) -> io::Result<()> {
        let mut state = self.fs.call()?;
        state.counts.bytes_read += buffer.len();
        let mut rest = state.nodes[self.node].bytes.get(at.0 as usize..).unwrap_or_default();
        io::Read::read_exact(&mut rest, buffer)
    }

    fn write_at(&self, at: Position, parts: [&[u8]; 2]) -> io::Result<()> {
        let (mut state, bytes, at) = (self.fs.0.lock(), parts.concat(), at.0 as usize);
        let growth = (at + bytes.len()).saturating_sub(state.nodes[self.node].size());
        let outcome = state.change().and_then(|()| state.claim(growth));
        if self.is_direct.load(Relaxed) {
            let numbers = [at, parts[0].as_ptr().addr(), parts[0].len()];
            assert!(numbers.iter().all(|number| number % PAGE == 0) && parts[1].is_empty());
            if outcome.as_ref().is_err_and(|error| error.raw_os_error().is_some()) {
                // The disk had the sectors in any order when the write failed.
                let DiskState { nodes, rng, .. } = &mut *state;
                let within = nodes[self.node].bytes.len().saturating_sub(at).min(bytes.len());
                let sectors = bytes[..within].chunks(SECTOR).zip((at..).step_by(SECTOR));
                for (sector, at) in sectors.filter(|_| rng.bool()) {
                    nodes[self.node].write(at, sector);
                }
                return outcome;
            }
        }
        let count = match &outcome {
            Ok(()) => bytes.len(),
            // It stopped short before it failed.
            Err(error) if error.raw_os_error().is_some() => {
                let hole = at.saturating_sub(state.nodes[self.node].size());
                state.rng.usize(..=bytes.len() / 2).min(state.free().saturating_sub(hole))
            }
            Err(_) => 0,
        };
        if count > 0 {
            state.nodes[self.node].modified = state.now;
            state.nodes[self.node].write(at, &bytes[..count]);
        }
        outcome
    }

    fn bypass_cache(&self) {
        self.is_direct.store(true, Relaxed);
    }

    fn truncate(&self, size: Position) -> io::Result<()> {
        self.fs.change()?.nodes[self.node].truncate(size.0 as usize);
        Ok(())
    }

    fn allocate(&self, bytes: Range<Position>) -> io::Result<()> {
        let mut state = self.fs.change()?;
        state.claim(bytes.start.until(bytes.end))?;
        state.nodes[self.node].allocated = bytes.end.0 as usize;
        Ok(())
    }

    fn set_modified(&self, time: Timestamp) -> io::Result<()> {
        self.fs.change()?.nodes[self.node].modified = time;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.fs.sync(self.node, &self.path)
    }

    fn map(&self) -> io::Result<Map> {
        Ok(Box::new(self.fs.call()?.nodes[self.node].bytes.clone()))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn inode(&self) -> io::Result<u64> {
        Ok(self.node as u64)
    }
}

#[test]
fn a_write_that_stops_short_does_not_pass_the_capacity() {
    let (memory, path) = (Memory::new(), Path::new("/file"));
    memory.set_capacity(1 << 16);
    let disk = super::Disk::new(memory);
    let file = disk.open(path, Mode::Create).unwrap();
    assert!(file.write_at(Position(1 << 20), [&[1; 1000], &[]]).is_err());
    assert_eq!(disk.stat(path).unwrap().size, 0);
}
