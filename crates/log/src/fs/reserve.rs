//! A file that only takes up room, and gives it up to what must work on a full disk.

use std::io;
use std::path::Path;

use parking_lot::Mutex;

use super::{Disk, Mode, Position, RawFile, sys};
use crate::Result;
use crate::error::{if_found, is_lack_of_room};

/// What is given up besides the bytes that are wanted: room for the file system's own blocks.
const MARGIN: u64 = 64 << 10;
/// Another process may take what is given up, or the disk may lack something other than room.
const TRIES: usize = 4;

/// How far a write may draw on the reserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Draw {
    Never,
    /// For as long as it keeps so many bytes.
    Above(u64),
}

impl Draw {
    pub const ALL: Self = Self::Above(0);
}

/// The file and its size, once a store has opened it.
#[derive(Default)]
pub(super) struct Reserve(Mutex<Option<(Box<dyn RawFile>, u64)>>);

impl Reserve {
    /// Runs `change`, which needs about so many `bytes`, and again if it can be given the room that it lacks.
    pub fn cover<T>(
        &self,
        bytes: usize,
        draw: Draw,
        change: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        for _ in 1..TRIES {
            match change() {
                Err(error) if is_lack_of_room(&error) && self.give(bytes as u64, draw) => {}
                done => return done,
            }
        }
        change()
    }

    fn give(&self, bytes: u64, draw: Draw) -> bool {
        let (Draw::Above(floor), Some((file, size))) = (draw, &mut *self.0.lock()) else {
            return false;
        };
        let left = size.saturating_sub(bytes + MARGIN).max(floor);
        let given = left < *size && file.truncate(Position(left)).is_ok();
        if given {
            *size = left;
        }
        given
    }
}

impl Disk {
    /// Makes the file at `path` the reserve, as large as it is. A new one begins with `head`.
    pub fn open_reserve(&self, path: &Path, head: &[u8]) -> Result<()> {
        let size = if_found(self.stat(path))?.map(|stat| stat.size);
        let file = self.open(path, if size.is_some() { Mode::Write } else { Mode::Create })?;
        // Nothing reads it, so on a full disk it can do without.
        let _ = file.raw.write_at(Position(0), [head, &[]]);
        // A copy of the directory, or an earlier version on ZFS, may have left it without blocks.
        let held = size.filter(|_| !file.descriptor().is_some_and(sys::is_sparse));
        *self.reserve.0.lock() = Some((file.raw, held.unwrap_or(0)));
        Ok(())
    }

    pub fn reserved(&self) -> u64 {
        self.reserve.0.lock().as_ref().map_or(0, |(_, size)| *size)
    }

    /// Makes the reserve so large, if there is room.
    pub fn resize_reserve(&self, wanted: u64) {
        let Some((file, size)) = &mut *self.reserve.0.lock() else { return };
        let resized = if wanted < *size {
            file.truncate(Position(wanted))
        } else {
            file.allocate(Position(*size)..Position(wanted))
        };
        if resized.is_ok() {
            *size = wanted;
        }
    }
}

#[test]
fn a_reserve_that_has_only_a_length_gets_blocks() {
    use std::os::unix::fs::MetadataExt;

    const SIZE: u64 = 1 << 20;
    let (disk, file) = (Disk::os(), tempfile::NamedTempFile::new().unwrap());
    file.as_file().set_len(SIZE).unwrap();
    disk.open_reserve(file.path(), b"head").unwrap();
    disk.resize_reserve(SIZE);
    assert!(file.as_file().metadata().unwrap().blocks() * 512 >= SIZE);
}
