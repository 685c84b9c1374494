//! Writing records to the journal's two files, in whole pages and past the page cache.
//!
//! A record begins where the last one ended. So the unfinished page stays in memory, and is written
//! again with the next record, as the page cache would do.

use std::path::Path;

use super::format::{FRAME_BYTES, HEAD_BYTES, Head};
use crate::error::if_found;
use crate::fs::{AlignedBuffer, Disk, Draw, File, Mode, PAGE};
use crate::space::Space;
use crate::{Error, Position, Result, layout};

/// A file doubles, but by no more than this. Overwriting is synced sooner than appending.
const LARGEST_GROWTH: u64 = 1 << 20;

pub(super) struct LapWriter {
    /// Each with its size in whole pages. A lap is written to the one that its number's parity names.
    files: [(File, u64); 2],
    pub head: Head,
    /// Where the next record goes. At 0, the head has yet to be written.
    pub end: Position,
    synced: Position,
    /// The bytes from the last page boundary before `end`, and then the record that is being built.
    pub buffer: AlignedBuffer,
}

/// Why a record was not written. The lap is as it was.
pub(super) enum Unwritten {
    /// The file cannot grow.
    NoRoom,
    Failed,
}

impl LapWriter {
    pub fn open(disk: &Disk, dir: &Path, lap: u64, space: &Space) -> Result<Self> {
        let open = |name: &str| {
            let path = dir.join(name);
            let size = if_found(disk.stat(&path))?.map(|stat| stat.size);
            space.cover(size.unwrap_or(0));
            let file = disk.open(&path, if size.is_some() { Mode::Write } else { Mode::Create })?;
            file.bypass_cache();
            Ok::<_, Error>((file, size.unwrap_or(0) / PAGE as u64 * PAGE as u64))
        };
        let files = [open(layout::JOURNAL[0])?, open(layout::JOURNAL[1])?];
        let (end, synced, buffer) = Default::default();
        Ok(Self { files, head: Head::new(lap), end, synced, buffer })
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.files.iter().map(|(file, _)| file)
    }

    pub fn begin_lap(&mut self) {
        (self.head, self.end, self.synced) =
            (Head::new(self.head.lap + 1), Position(0), Position(0));
    }

    /// Begins a record. Its entries are then added to the buffer.
    pub fn begin_record(&mut self) {
        self.buffer.set_len(self.end.0 as usize % PAGE);
        if self.end == Position(0) {
            self.buffer.extend_from_slice(&self.head.encode());
        }
        self.buffer.extend_from_slice(&[0; FRAME_BYTES]);
    }

    /// Writes the record. The file grows for it, but beyond `limit` only as far as it must.
    pub fn write_record(&mut self, space: &Space, limit: u64) -> Result<(), Unwritten> {
        let kept = self.end.0 as usize % PAGE;
        let start = if self.end == Position(0) { HEAD_BYTES } else { kept };
        self.head.frame(&mut self.buffer[start..], self.synced);
        let at = Position(self.end.0 - kept as u64);
        let end = at + self.buffer.len();

        let (file, size) = &mut self.files[self.head.lap as usize % 2];
        if end.0 > *size {
            let step = (*size).clamp(2 * HEAD_BYTES as u64, LARGEST_GROWTH);
            let grown = (*size + step).min(limit).max(end.0).next_multiple_of(PAGE as u64);
            let zeros = AlignedBuffer::zeros((grown - *size) as usize);
            (space.admit(2 * zeros.len()))
                .and_then(|()| file.write_drawing(Position(*size), [&zeros, &[]], Draw::Never))
                .map_err(|_| Unwritten::NoRoom)?;
            space.cover(grown - *size);
            *size = grown;
        }
        let pages = self.buffer.whole_pages();
        file.write_drawing(at, [pages, &[]], Draw::Never).map_err(|_| Unwritten::Failed)?;
        self.buffer.drop_full_pages();
        self.end = end;
        Ok(())
    }

    pub fn has_unsynced(&self) -> bool {
        self.synced < self.end
    }

    pub fn sync(&mut self) -> Result<()> {
        self.files[self.head.lap as usize % 2].0.sync().map(|()| self.synced = self.end)
    }

    /// Frees the room of both files.
    pub fn empty(&self) -> Result<()> {
        let mut written = self.files.iter().filter(|(_, size)| *size > 0);
        written.try_for_each(|(file, _)| file.truncate(Position(0)))
    }
}
