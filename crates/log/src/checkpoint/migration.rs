//! The formats of `chiplog.ends`, and the step from the first to the second.
//!
//! Format 2 adds the lineage and additions, and says that logs may have a `chiplog.segments`. Version 0.1
//! would compact a log without keeping that list true, so it must refuse such a directory. A
//! directory therefore has format 1 until its first log is opened, and no list is written before
//! that is durable.

use std::path::Path;

use super::Checkpoints;
use crate::{Result, envelope};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Format {
    #[default]
    WithoutLists = 1,
    WithLists = 2,
}

impl Format {
    pub(super) fn of(path: &Path, version: u32) -> Result<Self> {
        let known = [Self::WithoutLists, Self::WithLists];
        let found = known.into_iter().find(|&format| format as u32 == version);
        found.ok_or_else(|| envelope::other_version(path, version, Self::WithLists as u32))
    }
}

impl Checkpoints {
    /// Makes sure that `chiplog.ends` has format 2, durably.
    pub fn allow_lists(&self) -> Result<()> {
        if self.written.lock().table.as_ref().is_some_and(|t| t.format == Format::WithLists) {
            return Ok(());
        }
        self.change_table(|table| table.format = Format::WithLists);
        self.save_table()
    }
}
