//! A data directory as it will be once its journal is replayed, for those who may not change it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::contents::{Contents, Patch};
use crate::fs::{DirEntry, Disk, Fs, Lock, Map, Mode, RawFile, Room, Stat};
use crate::{Patience, Position, Timestamp, layout};

struct Overlay {
    under: Arc<dyn Fs>,
    patches: BTreeMap<PathBuf, Arc<Vec<Patch>>>,
}

impl Contents {
    /// A view of `disk` on which the segments in `dir` have their patches. It refuses every change.
    pub fn overlay(self, disk: &Disk, dir: &Path) -> Disk {
        let mut patches = BTreeMap::<_, Vec<_>>::new();
        for (name, all) in self.patches {
            for patch in all {
                let path = layout::file(&dir.join(name.to_string()), patch.segment, layout::LOG);
                patches.entry(path).or_default().push(patch);
            }
        }
        let patches = patches.into_iter().map(|(path, all)| (path, all.into())).collect();
        Disk::new(Overlay { under: disk.fs.clone(), patches })
    }
}

fn refuse<T>() -> io::Result<T> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result
        .map(Some)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

impl Fs for Overlay {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn RawFile>> {
        match (mode, self.patches.get(path)) {
            (Mode::Read, None) => self.under.open(path, mode),
            (Mode::Read, Some(patches)) => {
                let size = Position(if_there(self.under.stat(path))?.map_or(0, |stat| stat.size));
                let under = if_there(self.under.open(path, mode))?;
                Ok(Box::new(Patched { under, size, patches: patches.clone() }))
            }
            _ => refuse(),
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut entries = self.under.list(dir)?;
        let inside =
            self.patches.range(dir.to_owned()..).take_while(|(path, _)| path.parent() == Some(dir));
        for name in inside.filter_map(|(path, _)| path.file_name()?.to_str()) {
            if entries.iter().all(|entry| entry.name != name) {
                entries.push(DirEntry { name: name.into(), is_dir: false });
            }
        }
        Ok(entries)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let Some(patches) = self.patches.get(path) else { return self.under.stat(path) };
        let stat = if_there(self.under.stat(path))?.unwrap_or(Stat {
            size: 0,
            modified: Timestamp(0),
            inode: 0,
        });
        let ends = patches.iter().map(|patch| (patch.position + patch.bytes.len()).0);
        Ok(Stat { size: ends.fold(stat.size, u64::max), ..stat })
    }

    fn room(&self, dir: &Path) -> io::Result<Room> {
        self.under.room(dir)
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        refuse()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        refuse()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        refuse()
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        refuse()
    }

    fn lock(&self, _: &Path) -> io::Result<Lock> {
        refuse()
    }
}

struct Patched {
    under: Option<Box<dyn RawFile>>,
    /// That of the file underneath.
    size: Position,
    patches: Arc<Vec<Patch>>,
}

impl RawFile for Patched {
    fn bypass_cache(&self) {}

    fn read_at(&self, at: Position, buffer: &mut [u8], patience: Patience) -> io::Result<()> {
        let (stored, beyond) = buffer.split_at_mut(at.until(self.size).min(buffer.len()));
        self.under.iter().try_for_each(|file| file.read_at(at, stored, patience))?;
        beyond.fill(0);
        for patch in self.patches.iter() {
            let from = patch.bytes.get(patch.position.until(at)..).unwrap_or_default();
            let to = buffer.get_mut(at.until(patch.position)..).unwrap_or_default();
            let count = from.len().min(to.len());
            to[..count].copy_from_slice(&from[..count]);
        }
        Ok(())
    }

    fn write_at(&self, _: Position, _: [&[u8]; 2]) -> io::Result<()> {
        refuse()
    }

    fn truncate(&self, _: Position) -> io::Result<()> {
        refuse()
    }

    fn allocate(&self, _: Range<Position>) -> io::Result<()> {
        refuse()
    }

    fn set_modified(&self, _: Timestamp) -> io::Result<()> {
        refuse()
    }

    fn sync(&self) -> io::Result<()> {
        refuse()
    }

    fn map(&self) -> io::Result<Map> {
        Err(ErrorKind::Unsupported.into())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn inode(&self) -> io::Result<u64> {
        self.under.as_ref().map_or(Ok(0), |file| file.inode())
    }
}
