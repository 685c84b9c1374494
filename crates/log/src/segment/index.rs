//! A sparse index: a mapped file of sorted entries, and the newest entries in memory.
//!
//! An append only pushes to memory. A background step moves entries to the file with `pwrite`,
//! because a store into a map on a full disk is SIGBUS. The file grows or is replaced, and never
//! shrinks, for the same reason.

use std::path::PathBuf;
use std::sync::Arc;

use crate::cache::Lazy;
use crate::env::Env;
use crate::fs::{Disk, Map, Mode};
use crate::{Error, Offset, Patience, Position, Result, Timestamp};

/// What is said of an index that has an entry which the batches contradict.
pub(crate) const DISAGREES: &str = "it disagrees with its segment";

pub(crate) trait IndexEntry: Copy {
    const SIZE: usize;

    /// `bytes` are `SIZE` long. Offsets are stored relative to the segment's `base`.
    fn decode(bytes: &[u8], base: Offset) -> Self;
    fn encode(self, base: Offset, out: &mut Vec<u8>);
}

/// An entry of a `.index` file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetEntry {
    /// An offset in the batch at `position`, or in a later one.
    pub offset: Offset,
    /// Where a batch begins.
    pub position: Position,
}

/// An entry of a `.timeindex` file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeEntry {
    /// The latest time in the segment so far.
    pub timestamp: Timestamp,
    /// An offset in the first batch that has that time.
    pub offset: Offset,
}

pub(crate) fn encode<E: IndexEntry>(entries: &[E], base: Offset) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(entries.len() * E::SIZE);
    entries.iter().for_each(|entry| entry.encode(base, &mut bytes));
    bytes
}

pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl IndexEntry for OffsetEntry {
    const SIZE: usize = 8;

    fn decode(bytes: &[u8], base: Offset) -> Self {
        let both = bytes.first_chunk().map_or(0, |&both| u64::from_be_bytes(both));
        Self { offset: Offset(base.0 + (both >> 32)), position: Position(both & 0xFFFF_FFFF) }
    }

    fn encode(self, base: Offset, out: &mut Vec<u8>) {
        out.extend(((self.offset.0 - base.0) as u32).to_be_bytes());
        out.extend((self.position.0 as u32).to_be_bytes());
    }
}

impl IndexEntry for TimeEntry {
    const SIZE: usize = 12;

    fn decode(bytes: &[u8], base: Offset) -> Self {
        let timestamp = Timestamp(big_endian(&bytes[..8]) as i64);
        Self { timestamp, offset: Offset(base.0 + big_endian(&bytes[8..])) }
    }

    fn encode(self, base: Offset, out: &mut Vec<u8>) {
        out.extend(self.timestamp.0.to_be_bytes());
        out.extend(((self.offset.0 - base.0) as u32).to_be_bytes());
    }
}

pub(super) struct Index<E> {
    base: Offset,
    file: Arc<Lazy<Map>>,
    /// Entries in the file. `None` if the file is missing or is to be replaced.
    stored: Option<usize>,
    tail: Vec<E>,
    pub last: Option<E>,
}

impl<E: IndexEntry> Index<E> {
    /// An empty index that will replace whatever is at `path`.
    pub fn new(env: &Env, path: PathBuf, base: Offset) -> Self {
        let file = env.maps.lazy(path);
        Self { base, file, stored: None, tail: Vec::new(), last: None }
    }

    /// The index in a file that is known to hold `entries`, durably.
    pub fn holding(env: &Env, path: PathBuf, base: Offset, entries: &[E]) -> Self {
        let (stored, last) = (Some(entries.len()), entries.last().copied());
        Self { stored, last, ..Self::new(env, path, base) }
    }

    /// Takes the file at its word. The caller checks each entry that it uses against the log.
    pub fn load(env: &Env, path: PathBuf, base: Offset) -> Result<Self> {
        let size = env.disk.stat(&path)?.size as usize;
        if !size.is_multiple_of(E::SIZE) {
            return Err(Error::malformed(&path, "it ends inside an entry"));
        }
        let mut last = None;
        if let Some(at) = size.checked_sub(E::SIZE) {
            let mut bytes = vec![0; E::SIZE];
            env.disk.open(&path, Mode::Read)?.read_at(
                Position(at as u64),
                &mut bytes,
                Patience::Wait,
            )?;
            last = Some(E::decode(&bytes, base));
        }
        Ok(Self { stored: Some(size / E::SIZE), last, ..Self::new(env, path, base) })
    }

    pub fn count(&self) -> usize {
        self.stored.unwrap_or(0) + self.tail.len()
    }

    /// Entries that are only in memory.
    pub fn backlog(&self) -> usize {
        self.tail.len()
    }

    pub fn push(&mut self, entry: E) {
        self.tail.push(entry);
        self.last = Some(entry);
    }

    /// The error for an entry that the log contradicts.
    pub fn contradicted(&self) -> Error {
        Error::malformed(&self.file.path, DISAGREES)
    }

    /// Starts a search for the last entry that is `early`, which holds for a prefix of them.
    pub fn search(&self, early: impl Fn(&E) -> bool) -> IndexSearch<E> {
        if self.last.as_ref().is_some_and(&early) {
            return IndexSearch::Done(self.last);
        }
        match (self.tail.partition_point(&early), self.stored) {
            (0, Some(count @ 1..)) => IndexSearch::InFile(self.in_file(count)),
            (count, _) => IndexSearch::Done(self.tail[..count].last().copied()),
        }
    }

    /// Starts to collect the entries that are not `early`, up to the first that `is_last`.
    pub fn run(&self, early: impl Fn(&E) -> bool, is_last: impl Fn(&E) -> bool) -> IndexRun<E> {
        let skipped = self.tail.partition_point(&early);
        let in_file = skipped == 0 && !self.last.as_ref().is_some_and(early);
        let file =
            self.stored.filter(|&count| count > 0 && in_file).map(|count| self.in_file(count));
        IndexRun { file, tail: through(self.tail[skipped..].iter().copied(), is_last) }
    }

    fn in_file(&self, count: usize) -> InFile {
        InFile { file: self.file.clone(), count, base: self.base }
    }

    /// What to write so that the file has every entry, if anything.
    pub fn unsaved(&self) -> Option<Unsaved> {
        let current = self.stored.is_some() && self.tail.is_empty();
        (!current).then(|| {
            let bytes = encode(&self.tail, self.base);
            let at = self.stored.map(|count| Position((count * E::SIZE) as u64));
            Unsaved { file: self.file.clone(), at, bytes }
        })
    }

    /// Records that `written` is in the file, unless this index has been rebuilt since.
    pub fn saved(&mut self, written: &Unsaved) {
        if Arc::ptr_eq(&self.file, &written.file) {
            let count = written.bytes.len() / E::SIZE;
            self.tail = self.tail.split_off(count);
            self.stored = Some(self.stored.unwrap_or(0) + count);
        }
    }
}

/// A search that is finished without the segment's lock, because touching a map may wait for the disk.
pub(super) enum IndexSearch<E> {
    Done(Option<E>),
    InFile(InFile),
}

impl<E: IndexEntry> IndexSearch<E> {
    /// Fails if `patience` does not reach to mapping the file, which also starts loading it.
    pub fn check(&self, patience: Patience) -> Result<()> {
        match (self, patience) {
            (Self::InFile(InFile { file, .. }), Patience::CacheOnly) => {
                file.get_with(patience).map(drop)
            }
            _ => Ok(()),
        }
    }

    pub fn finish(self, early: impl Fn(&E) -> bool) -> Result<Option<E>> {
        match self {
            Self::Done(entry) => Ok(entry),
            Self::InFile(file) => file.split(early, |before, _| before),
        }
    }
}

/// Neighbouring entries, which are also collected without the lock.
pub(super) struct IndexRun<E> {
    file: Option<InFile>,
    tail: Vec<E>,
}

impl<E: IndexEntry> IndexRun<E> {
    pub fn reads_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn finish(
        self,
        early: impl Fn(&E) -> bool,
        is_last: impl Fn(&E) -> bool,
    ) -> Result<Vec<E>> {
        match self.file {
            Some(file) => file.split(early, |_, rest| through(rest.chain(self.tail), is_last)),
            None => Ok(self.tail),
        }
    }
}

fn through<E>(entries: impl Iterator<Item = E>, is_last: impl Fn(&E) -> bool) -> Vec<E> {
    let mut ended = false;
    entries.take_while(|entry| !std::mem::replace(&mut ended, is_last(entry))).collect()
}

/// The entries that an index's file is known to have.
pub(super) struct InFile {
    file: Arc<Lazy<Map>>,
    count: usize,
    base: Offset,
}

impl InFile {
    /// Hands `take` the last entry that is `early`, and those after it.
    fn split<E: IndexEntry, T>(
        &self,
        early: impl Fn(&E) -> bool,
        take: impl FnOnce(Option<E>, &mut dyn Iterator<Item = E>) -> T,
    ) -> Result<T> {
        let map = self.file.get_if(|map| (**map).as_ref().len() >= self.count * E::SIZE)?;
        let bytes = (**map).as_ref();
        let entry = |index| E::decode(&bytes[index * E::SIZE..][..E::SIZE], self.base);
        let count = self.count.min(bytes.len() / E::SIZE);
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            if early(&entry(middle)) { low = middle + 1 } else { high = middle }
        }
        Ok(take(low.checked_sub(1).map(entry), &mut (low..count).map(entry)))
    }
}

/// Entries on their way to an index's file.
pub(super) struct Unsaved {
    file: Arc<Lazy<Map>>,
    /// `None` to replace the file.
    at: Option<Position>,
    bytes: Vec<u8>,
}

impl Unsaved {
    /// Whether the file gets a name, which is durable only once its directory is synced.
    pub fn is_new(&self) -> bool {
        self.at.is_none()
    }

    pub fn write(&self, disk: &Disk) -> Result<()> {
        let Some(at) = self.at else { return disk.put(&self.file.path, &self.bytes) };
        let file = disk.open(&self.file.path, Mode::Write)?;
        file.write_at(at, [&self.bytes, &[]])?;
        file.sync()
    }
}
