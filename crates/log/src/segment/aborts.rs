//! The `.txnindex` file: the aborted transactions whose markers are in a segment.
//!
//! Unlike the other indexes, it cannot be derived from its own segment, because a transaction may
//! begin in an earlier one. A segment without aborts has no such file.

use std::ops::Range;
use std::path::PathBuf;

use chiplog_record::{OffsetExt, ProducerId, crc32c};
use parking_lot::Mutex;

use super::Segment;
use super::index::{Index, IndexEntry, big_endian, encode};
use crate::error::if_found;
use crate::{Error, Offset, Result, layout};

/// A transaction that was aborted. Its producer's batches from `first` to `marker` belong to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Aborted {
    /// Whose it was.
    pub producer: ProducerId,
    /// Where its first batch begins.
    pub first: Offset,
    /// Where its marker is.
    pub marker: Offset,
    /// Every transaction that began before this offset had ended by then.
    pub stable: Offset,
}

impl IndexEntry for Aborted {
    const SIZE: usize = 34;

    fn decode(bytes: &[u8], _: Offset) -> Self {
        let [producer, first, marker, stable] =
            [2, 10, 18, 26].map(|at| big_endian(&bytes[at..][..8]));
        let (first, marker, stable) = (Offset(first), Offset(marker), Offset(stable));
        Self { producer: ProducerId(producer as i64), first, marker, stable }
    }

    fn encode(self, _: Offset, out: &mut Vec<u8>) {
        let fields = [self.producer.0, self.first.raw(), self.marker.raw(), self.stable.raw()];
        out.extend(0i16.to_be_bytes());
        out.extend(fields.into_iter().flat_map(i64::to_be_bytes));
    }
}

/// What tells one list of aborts from another, since a `.txnindex` has no checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct AbortsDigest {
    pub count: u32,
    /// The wrapping sum of each entry's CRC-32C.
    pub sum: u32,
}

impl AbortsDigest {
    pub fn of_bytes(index: &[u8]) -> Self {
        index.chunks_exact(Aborted::SIZE).fold(Self::default(), Self::and)
    }

    fn of(aborts: &[Aborted]) -> Self {
        Self::of_bytes(&encode(aborts, Offset(0)))
    }

    fn and(self, entry: &[u8]) -> Self {
        Self { count: self.count + 1, sum: self.sum.wrapping_add(crc32c(entry)) }
    }

    /// The size of the file that has them.
    pub fn bytes(self) -> usize {
        self.count as usize * Aborted::SIZE
    }
}

pub(super) struct Aborts {
    pub index: Index<Aborted>,
    digest: AbortsDigest,
    /// Whether the file has lately been found to agree with the digest.
    pub is_checked: bool,
}

impl Aborts {
    fn new(index: Index<Aborted>, entries: &[Aborted]) -> Self {
        Self { index, digest: AbortsDigest::of(entries), is_checked: false }
    }
}

impl Segment {
    pub fn has_aborts(&self) -> bool {
        self.aborts.get().is_some()
    }

    pub fn aborts_digest(&self) -> AbortsDigest {
        self.aborts.get().map(|aborts| aborts.lock().digest).unwrap_or_default()
    }

    /// Records an abort whose marker has been written at the end. A flush saves it.
    pub fn add_abort(&self, abort: Aborted) {
        let blank = || Aborts::new(Index::new(&self.home.env, self.aborts_path(), self.base), &[]);
        let mut aborts = self.aborts.get_or_init(|| Box::new(Mutex::new(blank()))).lock();
        aborts.index.push(abort);
        aborts.digest = aborts.digest.and(&encode(&[abort], self.base));
    }

    /// Adds to `found` the aborts that reach into `offsets`. Returns whether later segments may
    /// have more. Fails if the file has changed.
    pub fn find_aborts(&self, offsets: Range<Offset>, found: &mut Vec<Aborted>) -> Result<bool> {
        let Some(shared) = self.aborts.get() else { return Ok(true) };
        let early = |abort: &Aborted| abort.marker < offsets.start;
        let is_last = |abort: &Aborted| abort.stable >= offsets.end;
        let known = shared.lock();
        let (run, digest, never) = (known.index.run(early, is_last), known.digest, |_: &_| false);
        let all = (run.reads_file() && !known.is_checked).then(|| known.index.run(never, never));
        drop(known);
        if let Some(all) = all {
            if AbortsDigest::of(&all.finish(never, never)?) != digest {
                return Err(Error::changed(&self.aborts_path()));
            }
            shared.lock().is_checked = true;
        }
        let aborts = run.finish(early, is_last)?;
        found.extend(aborts.iter().filter(|abort| abort.first < offsets.end));
        Ok(!aborts.last().is_some_and(is_last))
    }

    /// The file's entries, if they can be those of a segment that ends by `end`.
    pub fn read_aborts(&self, end: Offset) -> Result<Vec<Aborted>> {
        let path = self.aborts_path();
        let bytes = self.home.env.disk.read(&path)?;
        let decode = |entry| Aborted::decode(entry, self.base);
        let aborts: Vec<_> = bytes.chunks_exact(Aborted::SIZE).map(decode).collect();
        let is_possible = |abort: &Aborted| {
            (self.base..end).contains(&abort.marker)
                && abort.producer.0 >= 0
                && abort.first < abort.marker
                && abort.stable <= abort.marker.next()
        };
        let intact = !aborts.is_empty()
            && aborts.iter().all(is_possible)
            && aborts.is_sorted_by(|a, b| a.marker < b.marker)
            && encode(&aborts, self.base) == bytes;
        if !intact {
            return Err(Error::malformed(&path, "it is not a list of its segment's aborts"));
        }
        Ok(aborts)
    }

    /// Makes the file hold `aborts`, durably and in one step, and takes it up.
    pub fn replace_aborts(&self, aborts: &[Aborted]) -> Result<()> {
        let (disk, path, bytes) =
            (&self.home.env.disk, self.aborts_path(), encode(aborts, self.base));
        if !aborts.is_empty() {
            disk.replace(&path, &bytes)?;
        } else if if_found(disk.stat(&path))?.is_some() {
            disk.remove(&path)?;
            disk.sync_dir(&self.home.dir)?;
        }
        self.set_aborts(aborts);
        Ok(())
    }

    /// Says what the file holds.
    pub fn set_aborts(&self, aborts: &[Aborted]) {
        let (env, path) = (&self.home.env, self.aborts_path());
        let index = match aborts {
            [] if !self.has_aborts() => return,
            [] => Index::new(env, path, self.base),
            _ => Index::holding(env, path, self.base, aborts),
        };
        match self.aborts.get() {
            Some(known) => *known.lock() = Aborts::new(index, aborts),
            None => _ = self.aborts.set(Box::new(Mutex::new(Aborts::new(index, aborts)))),
        }
    }

    pub(super) fn save_aborts(&self, named: &mut bool) -> Result<()> {
        let Some(aborts) = self.aborts.get().filter(|aborts| aborts.lock().index.count() > 0)
        else {
            return Ok(());
        };
        let Some(unsaved) = aborts.lock().index.unsaved() else { return Ok(()) };
        *named |= unsaved.is_new();
        unsaved.write(&self.home.env.disk)?;
        aborts.lock().index.saved(&unsaved);
        Ok(())
    }

    pub fn aborts_path(&self) -> PathBuf {
        layout::file(&self.home.dir, self.base, layout::TXN_INDEX)
    }
}
