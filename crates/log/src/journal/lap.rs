//! Reading one of the journal's files, and copying entries out of it.

use std::collections::BTreeSet;
use std::path::Path;

use super::format::{EntryBody, FRAME_BYTES, HEAD_BYTES, Head, JournalEntry, guess_frame, unframe};
use crate::error::if_found;
use crate::fs::{Disk, File, Mode, PAGE, sys};
use crate::{Error, Position, Result, layout};

const WINDOW: usize = 1 << 20;

/// What one lap wrote to one file.
pub(super) struct Lap {
    file: File,
    size: Position,
    pub head: Head,
    /// Whether the two copies of the head differ.
    is_head_split: bool,
}

/// How a walk over a lap ended.
#[derive(Default)]
pub(super) struct Walked {
    /// Where the last intact record ends.
    pub end: Position,
    /// How far that record says that the file had been synced.
    pub synced: Position,
    /// Faults in what a later record says was synced. Any other is a torn write.
    pub damage: Vec<Error>,
}

pub(super) fn heads_lost(path: &Path) -> Error {
    Error::malformed(path, "both copies of its head are damaged")
}

/// A file that has no head. A crash leaves one if it comes before the first sync.
pub(super) struct Headless {
    /// It has the salt of the first intact record, if there is one.
    pub lap: Lap,
    /// Whether that record is the file's first. Any other may be only the bytes of some batch.
    pub is_salt_sure: bool,
    /// Whether both heads have been written over with something.
    pub is_overwritten: bool,
}

impl Headless {
    /// `None` if the file is missing, or too short for a head. The lap is given this `number`.
    pub fn open(disk: &Disk, path: &Path, number: u64) -> Result<Option<Self>> {
        let size = if_found(disk.stat(path))?.map_or(0, |stat| stat.size);
        if size < HEAD_BYTES as u64 {
            return Ok(None);
        }
        let (file, head) = (disk.open(path, Mode::Read)?, Head::new(number));
        let mut lap = Lap { file, size: Position(size), head, is_head_split: false };
        let mut window = Window { lap: &lap, start: Position(0), bytes: Vec::new() };
        let is_written = |copy: &[u8]| copy.iter().any(|&byte| byte != 0);
        let is_overwritten = window.get(Position(0), HEAD_BYTES)?.chunks(PAGE).all(is_written);
        let first = window.find_record()?;
        lap.head.salt = first.map_or(head.salt, |(_, salt)| salt);
        let is_salt_sure = first.is_some_and(|(at, _)| at == Position(HEAD_BYTES as u64));
        Ok(Some(Self { lap, is_salt_sure, is_overwritten }))
    }
}

impl Lap {
    /// `None` if the file is missing, or has no head.
    pub fn open(disk: &Disk, path: &Path) -> Result<Option<Self>> {
        let size = if_found(disk.stat(path))?.map_or(0, |stat| stat.size);
        if size < HEAD_BYTES as u64 {
            return Ok(None);
        }
        let (file, mut bytes) = (disk.open(path, Mode::Read)?, [0; HEAD_BYTES]);
        // The file is written past the page cache, so nothing that is cached of it is relied on.
        file.descriptor().inspect(|&file| sys::forget(file, 0..size));
        file.salvage(Position(0), &mut bytes)?;
        let copies = Head::decode(path, &bytes)?;
        let Some(&head) = copies.iter().max() else { return Ok(None) };
        Ok(Some(Self { file, size: Position(size), head, is_head_split: copies != [head; 2] }))
    }

    /// Visits the entries of every intact record, also of those after a fault.
    pub fn walk(&self, mut visit: impl FnMut(JournalEntry<'_>) -> Result<()>) -> Result<Walked> {
        let mut window = Window { lap: self, start: Position(0), bytes: Vec::new() };
        let mut faults: Vec<_> = self.is_head_split.then_some(Position(0)).into_iter().collect();
        let (mut walked, mut synced) = (Walked::default(), Position(0));
        let mut next = Some(Position(HEAD_BYTES as u64));
        while let Some(at) = next {
            let size = self.head.size_of(window.get(at, FRAME_BYTES)?);
            let size = size.filter(|&size| size <= at.until(self.size)).unwrap_or(0);
            let Some((was_synced, entries)) = unframe(window.get(at, size)?) else {
                faults.push(at);
                next = window.find_salt(at + 1)?;
                continue;
            };
            entries.into_iter().try_for_each(&mut visit)?;
            (walked.end, synced, next) = (at + size, was_synced, Some(at + size));
        }
        walked.synced = synced;
        walked.damage =
            faults.into_iter().filter(|&at| at < synced).map(|at| self.damage(at)).collect();
        Ok(walked)
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    pub fn damage(&self, at: Position) -> Error {
        Error::malformed(&self.file.path, format!("it is damaged at byte {at}"))
    }

    /// Copies the batches of the logs with these generations to the lap's side file, durably.
    pub fn set_aside(&self, disk: &Disk, dir: &Path, generations: &BTreeSet<u64>) -> Result<()> {
        let path = dir.join(layout::journal_side(self.head.lap));
        let staged = path.with_added_extension(layout::STAGED);
        let (side, mut end) = (disk.recreate(&staged)?, Position(HEAD_BYTES as u64));
        side.write_at(Position(0), [&self.head.encode(), &[]])?;
        let mut record = vec![0; FRAME_BYTES];
        let mut write = |record: &mut Vec<u8>| {
            // It gets its name only once all of it is synced.
            self.head.frame(record, end);
            side.write_at(end, [record, &[]])?;
            end = end + record.len();
            record.truncate(FRAME_BYTES);
            Ok(())
        };
        self.walk(|entry| {
            if matches!(entry.body, EntryBody::Batches { .. })
                && generations.contains(&entry.owner.generation)
            {
                entry.encode(&mut record);
            }
            if record.len() >= WINDOW { write(&mut record) } else { Ok(()) }
        })?;
        // The second is empty, and says that the first was synced.
        (0..2).try_for_each(|_| write(&mut record))?;
        side.sync()?;
        disk.rename(&staged, &path)?;
        disk.sync_dir(dir)
    }
}

/// The part of a lap's file that is in memory.
struct Window<'a> {
    lap: &'a Lap,
    start: Position,
    bytes: Vec<u8>,
}

impl Window<'_> {
    /// So many bytes from `at` on, or as many as the file has.
    fn get(&mut self, at: Position, count: usize) -> Result<&[u8]> {
        let left = at.until(self.lap.size);
        let count = count.min(left);
        if at < self.start || self.start + self.bytes.len() < at + count {
            self.start = at;
            self.bytes.resize(count.max(WINDOW).min(left), 0);
            self.lap.file.salvage(at, &mut self.bytes)?;
        }
        Ok(&self.bytes[self.start.until(at)..][..count])
    }

    /// The first intact record of any lap, and its salt.
    fn find_record(&mut self) -> Result<Option<(Position, [u8; 8])>> {
        let end = self.lap.size.0 - FRAME_BYTES as u64;
        for at in (HEAD_BYTES as u64..=end).map(Position) {
            let Some((salt, size)) = guess_frame(self.get(at, FRAME_BYTES)?, at) else { continue };
            if size <= at.until(self.lap.size) && unframe(self.get(at, size)?).is_some() {
                return Ok(Some((at, salt)));
            }
        }
        Ok(None)
    }

    fn find_salt(&mut self, mut at: Position) -> Result<Option<Position>> {
        let salt = self.lap.head.salt;
        while at.until(self.lap.size) >= FRAME_BYTES {
            let bytes = self.get(at, WINDOW)?;
            if let Some(found) = memchr::memmem::find(bytes, &salt) {
                return Ok(Some(at + found));
            }
            at = at + (bytes.len() - salt.len() + 1);
        }
        Ok(None)
    }
}
