//! `chiplog.backup`: the files of a backup, and what each is a copy of.
//!
//! The next backup may append to a segment that it shares with this one. So restoring begins by
//! cutting each to the size that is recorded here.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use bytes::BufMut;

use crate::binary::{Decode, Encode};
use crate::envelope::{self, StateFile};
use crate::error::if_found;
use crate::fs::{Disk, Mode};
use crate::{Error, LogName, Offset, Position, Result, layout};

const FORMAT: u32 = 1;

/// By log, and then by the name of the file.
#[derive(Default)]
pub(crate) struct Manifest(pub BTreeMap<LogName, Files>);

pub(crate) type Files = BTreeMap<String, Copy>;

/// One file of a backup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Copy {
    pub size: u64,
    /// `None` if the original may have torn writes, which recovery changes.
    pub original: Option<Original>,
    /// For a segment that has an `original`.
    pub reach: Option<Reach>,
}

/// What a segment's batches say about the one that should follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reach {
    pub end: Offset,
    pub shows_compaction: bool,
}

/// What tells a file from another of the same name, size and modification time, which is what
/// compaction can leave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Original {
    /// Its inode, when that was made (or 0), and its log's generation. While these stay, it only grows.
    pub identity: [u64; 3],
    /// When its inode last changed, which nobody can set.
    changed: u64,
}

impl Original {
    pub fn of(metadata: &std::fs::Metadata, generation: u64) -> Self {
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let changed = metadata.ctime().wrapping_mul(1_000_000_000);
        Self {
            identity: [metadata.ino(), born.map_or(0, |born| born.as_nanos() as u64), generation],
            changed: changed.wrapping_add(metadata.ctime_nsec()) as u64,
        }
    }
}

impl Manifest {
    /// `None` if `dir` is no backup.
    pub fn read(disk: &Disk, dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(layout::BACKUP);
        match StateFile::read(disk, &path)? {
            Some(StateFile { version: FORMAT, contents, .. }) => Self::decode(&contents)
                .map(Some)
                .ok_or_else(|| Error::malformed(&path, "it is not a list of files")),
            Some(state) => Err(envelope::other_version(&path, state.version, FORMAT)),
            None => Ok(None),
        }
    }

    pub fn write(&self, disk: &Disk, dir: &Path) -> Result<()> {
        let mut out = Vec::new();
        for (name, files) in &self.0 {
            out.put_name(name);
            out.put_u32(files.len() as u32);
            for (file, Copy { size, original, reach }) in files {
                out.put_bytes_of(file.as_bytes());
                out.put_u64(*size);
                out.put_u8(original.is_some().into());
                let numbers =
                    original.iter().flat_map(|o| o.identity.into_iter().chain([o.changed]));
                numbers.for_each(|number| out.put_u64(number));
                out.put_offset(reach.map(|reach| reach.end));
                out.put_u8(reach.is_some_and(|reach| reach.shows_compaction).into());
            }
        }
        StateFile::write(disk, &dir.join(layout::BACKUP), FORMAT, &out)
    }

    fn decode(mut rest: &[u8]) -> Option<Self> {
        let mut manifest = Self::default();
        while !rest.is_empty() {
            let (name, count) = (rest.name()?, rest.number()?);
            let files = (0..count).map(|_| decode_file(&mut rest)).collect::<Option<_>>()?;
            manifest.0.insert(name, files);
        }
        Some(manifest)
    }
}

fn decode_file(rest: &mut &[u8]) -> Option<(String, Copy)> {
    let name = str::from_utf8(rest.bytes_of()?).ok().filter(|name| !name.contains('/'))?;
    let (size, is_known) = (rest.counter()?, rest.array()? == [1]);
    let mut number = || rest.array().map(u64::from_be_bytes);
    let original = match is_known {
        true => Some(Original { identity: [number()?, number()?, number()?], changed: number()? }),
        false => None,
    };
    let (end, shows_compaction) = (rest.offset()?, rest.array()? == [1]);
    let reach = end.map(|end| Reach { end, shows_compaction });
    Some((name.into(), Copy { size, original, reach }))
}

/// Turns a backup into a directory that has crashed at its cut, and can no longer be updated.
/// After a crash it is still a backup, unless `mark` has succeeded.
pub(crate) fn restore(disk: &Disk, dir: &Path, mark: impl FnOnce() -> Result<()>) -> Result<()> {
    for (name, files) in Manifest::read(disk, dir)?.unwrap_or_default().0 {
        for (file, Copy { size, .. }) in files {
            let path = dir.join(name.to_string()).join(file);
            if if_found(disk.stat(&path))?.is_some_and(|stat| stat.size > size) {
                let file = disk.open(&path, Mode::Write)?;
                file.truncate(Position(size)).and_then(|()| file.sync())?;
            }
        }
    }
    mark()?;
    disk.remove(&dir.join(layout::BACKUP))?;
    disk.sync_dir(dir)
}
