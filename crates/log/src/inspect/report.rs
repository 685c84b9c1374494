//! What `verify` finds, and what `repair` changes.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::error::{Offsets, shown};
use crate::{Error, Offset, Position};

/// Is told how many bytes have been checked, and of how many. It is called from several threads.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// What was checked, and what was found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// In the order of their partitions and positions.
    pub findings: Vec<Finding>,
    /// How many partitions were checked.
    pub logs: usize,
    /// Their segments.
    pub segments: usize,
    /// The intact batches in those.
    pub batches: u64,
    /// The size of the segments.
    pub bytes: u64,
}

impl Report {
    /// The findings that are more than notes.
    pub fn damage(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.harm != Harm::None)
    }
}

/// What a [`Finding`] costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Harm {
    /// Records, or something else that there is no other copy of.
    Data,
    /// A file that can be made again from others.
    Derived,
    /// Nothing: a crash leaves this, and the next start deals with it.
    None,
}

/// Something about one file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// How bad it is.
    pub harm: Harm,
    /// The file.
    pub path: PathBuf,
    /// Where in it, if that is known.
    pub position: Option<Position>,
    /// The offsets that cannot be read because of it.
    pub offsets: Option<Range<Offset>>,
    message: String,
}

impl Finding {
    pub(super) fn note(path: &Path, position: Position, message: String) -> Self {
        Self {
            harm: Harm::None,
            path: path.into(),
            position: Some(position),
            offsets: None,
            message,
        }
    }

    pub(super) fn of(harm: Harm, error: &Error) -> Self {
        let (path, position, offsets) = match error {
            Error::Damaged { path, position, .. } => (path.clone(), Some(*position), None),
            Error::Lost { path, missing } => (path.clone(), None, Some(missing.clone())),
            Error::Io { path, .. } | Error::Malformed { path, .. } => (path.clone(), None, None),
            _ => Default::default(),
        };
        Self { harm, path, position, offsets, message: error.to_string() }
    }

    pub(super) fn and(self, remark: impl fmt::Display) -> Self {
        Self { message: format!("{}; {remark}", self.message), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Something that [`repair`](super::repair()) does to one file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The file.
    pub path: PathBuf,
    /// The offsets that are gone for good. Compaction may have taken some of them before.
    pub lost: Option<Range<Offset>>,
    /// The side file that now has the bytes that were taken out.
    pub kept_in: Option<PathBuf>,
    pub(super) what: String,
}

impl Change {
    pub(super) fn new(path: &Path, what: String) -> Self {
        Self { path: path.into(), lost: None, kept_in: None, what }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", shown(&self.path), self.what)?;
        self.lost.iter().try_for_each(|lost| write!(f, "; gone: {}", Offsets(lost)))?;
        self.kept_in.iter().try_for_each(|side| write!(f, "; the old bytes are in {}", shown(side)))
    }
}
