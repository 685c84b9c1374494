//! Moving a broker's data: from Kafka in place, back to Kafka, into a backup, and out of a restore point.
//!
//! This crate is internal to chiplog and may change in any release.

pub mod adopt;
pub mod backup;
mod configs;
pub mod export;
pub mod history;
mod kraft;
pub mod restore;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use chiplog_log::LogName;
use chiplog_log::internal::transfer::LogFiles;
pub use kraft::can_replay_kraft_records;

/// Why something was not done.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read or written.
    #[error(transparent)]
    Storage(#[from] chiplog_log::Error),
    /// It would not have been safe. The message gives the cause, and what to do.
    #[error("{0}")]
    Refused(String),
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;
type LogListings = BTreeMap<LogName, LogFiles>;

fn malformed(path: &Path, reason: impl ToString) -> Error {
    chiplog_log::Error::Malformed { path: path.into(), reason: reason.to_string() }.into()
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(std::io::Error) -> chiplog_log::Error {
    let path = path.into();
    move |error| chiplog_log::Error::Io { action, path, source: error.into() }
}

/// A directory that is given twice would seem to be in use by another process.
fn check_distinct(dirs: &[PathBuf]) -> Result<()> {
    let mut seen = BTreeSet::new();
    match dirs.iter().find(|dir| dir.canonicalize().is_ok_and(|whole| !seen.insert(whole))) {
        Some(dir) => Err(Error::Refused(format!("{dir:?} is given twice"))),
        None => Ok(()),
    }
}

/// Removes all that `dir` has, if it exists, except for the names that `stay`.
fn empty_out(dir: &Path, stay: impl Fn(&OsStr) -> bool) -> Result<()> {
    for entry in dir.read_dir().into_iter().flatten() {
        let entry = entry.map_err(failed("list", dir))?;
        let path = entry.path();
        let remove = if path.is_dir() { std::fs::remove_dir_all } else { std::fs::remove_file };
        if !stay(&entry.file_name()) {
            remove(path.clone()).map_err(failed("remove", &path))?;
        }
    }
    Ok(())
}

/// The first few of `all`, and how many more there are.
fn some_of(all: &[impl Display]) -> String {
    const SHOWN: usize = 3;
    let shown = Vec::from_iter(all.iter().take(SHOWN).map(ToString::to_string)).join(", ");
    match all.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
