//! What `chiplog.*` files have in common.
//!
//! An envelope is the magic `chiplog\0`, a CRC-32C of the rest, a 32-bit format version, and the
//! contents. A state file is two equal envelopes, so that damage to one loses nothing. Each begins
//! a page, and its contents begin with their 32-bit length.
//!
//! *Additions* may follow, so that a small change to a large state is a small write. Each is two
//! such envelopes again, and fills whole pages, so a torn write cannot harm what lies before it.
//! Its contents begin with its own position in the file. Once it is synced, a *size mark* after the
//! file's first copy says so. Without that, a lost addition would look like one that was never made.

use std::path::Path;

use chiplog_record::crc32c;

use crate::error::if_found;
use crate::fs::{Disk, Mode, PAGE};
use crate::{Error, Position, Result};

const MAGIC: &[u8; 8] = b"chiplog\0";
/// What an envelope adds to its contents.
pub(crate) const BYTES: usize = 16;
/// What the envelopes of an addition have in place of a version.
const ADDITION: u32 = u32::MAX;
/// The room for a size mark. It begins at a multiple of this, so no crash tears it.
const MARK: usize = 16;
/// Additions may take this much room, or as much as the file had without them.
const ROOM_FOR_ADDITIONS: u64 = if cfg!(test) { 32 << 10 } else { 1 << 20 };

pub(crate) fn seal(version: u32, contents: &[u8]) -> Vec<u8> {
    let rest = [&version.to_be_bytes(), contents].concat();
    [MAGIC, &crc32c(&rest).to_be_bytes()[..], &rest].concat()
}

/// The version and the contents, if they are intact.
pub(crate) fn unseal(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (crc, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (version, contents) = rest.split_first_chunk()?;
    (u32::from_be_bytes(*crc) == crc32c(rest)).then_some((u32::from_be_bytes(*version), contents))
}

pub(crate) fn other_version(path: &Path, found: u32, known: u32) -> Error {
    Error::Format { path: path.into(), reason: format!("it has format {found}, not {known}") }
}

/// What a state file holds.
pub(crate) struct StateFile {
    pub version: u32,
    pub contents: Vec<u8>,
    /// Oldest first.
    pub additions: Vec<Vec<u8>>,
    /// Set if only one copy of something is intact.
    pub flaw: Option<Error>,
    /// Whether it ends as a crash in the middle of an addition would leave it.
    pub is_torn: bool,
}

/// How this process has left a state file.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    /// Its size when it was last written whole.
    whole: u64,
    size: u64,
    /// Where its size mark is, if its version has one.
    mark: Option<usize>,
}

impl StateFile {
    pub fn read(disk: &Disk, path: &Path) -> Result<Option<Self>> {
        loop {
            let Some(stat) = if_found(disk.stat(path))? else { return Ok(None) };
            let mut bytes = vec![0; stat.size as usize];
            disk.open(path, Mode::Read)?.salvage(Position(0), &mut bytes)?;
            let decoded = Self::decode(path, &bytes);
            // A running broker may have moved the size mark meanwhile.
            if decoded.is_ok() || disk.stat(path)?.size == stat.size {
                return decoded.map(Some);
            }
        }
    }

    fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        let lost = || Error::malformed(path, "both of its copies are damaged");
        let (version, contents) =
            next_copy(bytes, 0).filter(|&(version, _)| version != ADDITION).ok_or_else(lost)?;
        let (mut intact, mut additions) = (encode(version, contents), Vec::new());
        let mut settled = intact.len();
        while let Some((kind, found)) = next_copy(bytes, intact.len().next_multiple_of(PAGE)) {
            let at = intact.len().next_multiple_of(PAGE);
            let addition = found.strip_prefix(&(at as u64).to_be_bytes());
            let addition = addition.filter(|_| kind == ADDITION).ok_or_else(lost)?;
            // An addition is begun only once all before it is synced.
            settled = at;
            intact.resize(at, 0);
            intact.extend(encode_addition(at as u64, addition));
            additions.push(addition.into());
        }
        if let Some(at) = mark_position(version, contents)
            && let Some(synced) = bytes.get(at..).and_then(decode_mark)
        {
            if synced > intact.len() {
                return Err(Error::malformed(path, "its latest changes are lost"));
            }
            intact[at..][..MARK].copy_from_slice(&encode_mark(synced as u64));
            settled = settled.max(synced);
        }
        let flaw = (bytes.get(..settled) != intact.get(..settled))
            .then(|| Error::malformed(path, "one of its two copies is damaged"));
        Ok(Self { version, contents: contents.into(), additions, flaw, is_torn: bytes != intact })
    }

    /// Fails unless the file at `path`, which this is from, has the `known` version.
    pub fn check_version(&self, known: u32, path: &Path) -> Result<()> {
        match self.version {
            version if version == known => Ok(()),
            version => Err(other_version(path, version, known)),
        }
    }

    /// The contents of a file that never has additions. It fails as [`Self::check_version`] does.
    pub fn contents_if(self, known: u32, path: &Path) -> Result<Vec<u8>> {
        self.check_version(known, path).map(|()| self.contents)
    }

    pub fn write(disk: &Disk, path: &Path, version: u32, contents: &[u8]) -> Result<()> {
        Extent::write(disk, path, version, contents).map(drop)
    }

    /// Replaces the file with an intact one that holds the same.
    pub fn write_again(&self, disk: &Disk, path: &Path) -> Result<()> {
        let mut bytes = encode(self.version, &self.contents);
        for addition in &self.additions {
            bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
            bytes.extend(encode_addition(bytes.len() as u64, addition));
        }
        let mark = mark_position(self.version, &self.contents);
        if let Some(at) = mark.filter(|_| !self.additions.is_empty()) {
            let mark = encode_mark(bytes.len() as u64);
            bytes[at..][..MARK].copy_from_slice(&mark);
        }
        disk.replace(path, &bytes)
    }
}

impl Extent {
    /// Replaces a state file, atomically and durably.
    pub fn write(disk: &Disk, path: &Path, version: u32, contents: &[u8]) -> Result<Self> {
        let bytes = encode(version, contents);
        disk.replace(path, &bytes)?;
        let (size, mark) = (bytes.len() as u64, mark_position(version, contents));
        Ok(Self { whole: size, size, mark })
    }

    /// Appends to the file, durably. Returns `None` if it must be written whole instead: it has
    /// grown too much, the disk is nearly full, someone else has changed it, or the write has failed.
    pub fn add(self, disk: &Disk, path: &Path, addition: &[u8]) -> Option<Self> {
        let (at, mark) = (self.size.next_multiple_of(PAGE as u64), self.mark?);
        let bytes = encode_addition(at, addition);
        let size = at + bytes.len() as u64;
        let has_room = size - self.whole <= self.whole.max(ROOM_FOR_ADDITIONS)
            && disk.room(path.parent()?).ok()?.free >= 8 * ROOM_FOR_ADDITIONS + bytes.len() as u64;
        (has_room && disk.stat(path).ok()?.size == self.size).then_some(())?;
        let file = disk.open(path, Mode::Write).ok()?;
        file.write_at(Position(at), [&bytes, &[]]).and_then(|()| file.sync()).ok()?;
        // Either mark is true after a crash, so this one needs no sync.
        file.write_at(Position(mark as u64), [&encode_mark(size), &[]]).ok()?;
        Some(Self { size, ..self })
    }
}

/// The version and the contents of the first intact copy from the page boundary `from` on.
fn next_copy(bytes: &[u8], from: usize) -> Option<(u32, &[u8])> {
    (from..bytes.len()).step_by(PAGE).find_map(|at| {
        let length = u32::from_be_bytes(*bytes.get(at + BYTES..)?.first_chunk()?) as usize;
        let (version, rest) = unseal(bytes[at..].get(..BYTES + 4 + length)?)?;
        Some((version, &rest[4..]))
    })
}

fn encode(version: u32, contents: &[u8]) -> Vec<u8> {
    let copy = seal(version, &[&(contents.len() as u32).to_be_bytes(), contents].concat());
    let taken = mark_position(version, contents).map_or(copy.len(), |at| at + MARK);
    let gap = vec![0; taken.next_multiple_of(PAGE) - copy.len()];
    [&copy[..], &gap, &copy].concat()
}

/// Version 1 has no additions, and so no size mark.
fn mark_position(version: u32, contents: &[u8]) -> Option<usize> {
    (!matches!(version, 1 | ADDITION)).then(|| (BYTES + 4 + contents.len()).next_multiple_of(MARK))
}

fn encode_mark(synced: u64) -> Vec<u8> {
    let size = synced.to_be_bytes();
    [size, u64::from(crc32c(&size)).to_be_bytes()].concat()
}

fn decode_mark(bytes: &[u8]) -> Option<usize> {
    let synced = u64::from_be_bytes(*bytes.first_chunk()?);
    bytes.starts_with(&encode_mark(synced)).then_some(synced as usize)
}

fn encode_addition(at: u64, addition: &[u8]) -> Vec<u8> {
    let mut bytes = encode(ADDITION, &[&at.to_be_bytes(), addition].concat());
    bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDED: [&[u8]; 3] = [b"one", &[2; PAGE], b"three"];

    /// A file of 10 pages. Its additions begin at pages 2, 4 and 8.
    fn file() -> Vec<u8> {
        let mut bytes = encode(7, b"base");
        bytes.resize(2 * PAGE, 0);
        for addition in ADDED {
            bytes.extend(encode_addition(bytes.len() as u64, addition));
        }
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<StateFile> {
        StateFile::decode(Path::new("chiplog.notes"), bytes)
    }

    #[test]
    fn the_loss_of_any_one_page_loses_nothing() {
        for page in 0..file().len() / PAGE {
            let mut bytes = file();
            bytes[page * PAGE..][..PAGE].fill(0xff);
            let state = decode(&bytes).unwrap();
            assert_eq!((state.version, &state.contents[..]), (7, &b"base"[..]));
            assert_eq!(state.additions, ADDED);
            assert_eq!((state.flaw.is_some(), state.is_torn), (page < 8, true), "page {page}");
        }
    }

    #[test]
    fn a_torn_addition_counts_whole_or_not_at_all() {
        for size in (8 * PAGE..10 * PAGE).step_by(13) {
            let state = decode(&file()[..size]).unwrap();
            let count = if size < 8 * PAGE + BYTES + 12 + ADDED[2].len() { 2 } else { 3 };
            assert_eq!(state.additions, ADDED[..count]);
            assert!(state.flaw.is_none());
        }
    }

    #[test]
    fn the_loss_of_synced_additions_is_damage_wherever_the_file_ends() {
        let (dir, disk) = (tempfile::tempdir().unwrap(), Disk::os());
        let (path, added) = (dir.path().join("chiplog.notes"), [b"one", b"two"]);
        // The second leaves no room for the mark in the page of its first copy.
        for base in [&b"base"[..], &[1; PAGE - BYTES - 4]] {
            let extent = Extent::write(&disk, &path, 2, base).unwrap();
            added.iter().fold(extent, |extent, &next| extent.add(&disk, &path, next).unwrap());
            for _ in ["as it was added to", "as it is written again"] {
                let whole = std::fs::read(&path).unwrap();
                let state = decode(&whole).unwrap();
                assert!(state.additions == added && !state.is_torn);
                for kept in (PAGE + MARK..whole.len() - 2 * PAGE).step_by(PAGE / 2) {
                    let zeroed = [&whole[..kept], &vec![0; whole.len() - kept]].concat();
                    assert!(decode(&whole[..kept]).is_err() && decode(&zeroed).is_err(), "{kept}");
                }
                assert!(decode(&whole[..whole.len() - PAGE]).unwrap().flaw.is_some());
                state.write_again(&disk, &path).unwrap();
            }
        }
    }

    #[test]
    fn nothing_is_passed_over_that_has_lost_both_copies() {
        for pages in [0..2, 2..4, 4..8] {
            let mut bytes = file();
            bytes[pages.start * PAGE..pages.end * PAGE].fill(0);
            assert!(matches!(decode(&bytes), Err(Error::Malformed { .. })), "pages {pages:?}");
        }
    }
}
