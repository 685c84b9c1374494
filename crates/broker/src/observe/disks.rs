//! The disks of this node's data directories.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use chiplog_log::internal::{LogDir, LogDirs};
use serde::{Deserialize, Serialize};

/// The size and the free space of a disk, or of several together.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DiskFacts {
    pub bytes: u64,
    pub free_bytes: u64,
}

/// One data directory.
#[derive(Serialize)]
pub struct DirFacts {
    pub path: String,
    pub is_offline: bool,
    pub is_full: bool,
    pub disk: Option<DiskFacts>,
}

impl DiskFacts {
    fn of(dir: &LogDir) -> Option<Self> {
        dir.space().map(|[bytes, free_bytes]| Self { bytes, free_bytes })
    }

    /// Directories on one file system count once.
    pub(super) fn of_all(dirs: &LogDirs) -> Option<Self> {
        let by_device = |dir: &LogDir| Some((Self::of(dir)?, dir.path().metadata().ok()?.dev()));
        let disks = BTreeMap::from_iter(
            dirs.all().filter_map(by_device).map(|(disk, device)| (device, disk)),
        );
        disks.into_values().reduce(|a, b| Self {
            bytes: a.bytes + b.bytes,
            free_bytes: a.free_bytes + b.free_bytes,
        })
    }
}

impl DirFacts {
    pub(super) fn of(dir: &LogDir) -> Self {
        Self {
            path: dir.path().to_string_lossy().into(),
            is_offline: dir.failure().is_some(),
            is_full: dir.store().is_some_and(|store| store.is_full()),
            disk: DiskFacts::of(dir),
        }
    }
}
