//! Reading and writing the two state files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Error;
use chiplog_log::internal::{LogDirs, State, StateFiles, transfer};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::stored::StoredLog;
use crate::host::Host;
use crate::{Pace, json};

/// The name of `chiplog.consensus`, which has the vote and the log.
pub(super) const LOG: &str = "consensus";
/// The name of `chiplog.metadata`, which has the snapshot.
pub(super) const SNAPSHOT: &str = "metadata";
/// The files of which each of a node's directories has a copy.
pub const STATE_FILES: [&str; 2] = [LOG, SNAPSHOT];
/// The current format of both files.
pub(super) const FORMAT: u32 = 2;
/// Format 2 only adds fields to this one, so the same code reads both.
const FIRST_FORMAT: u32 = 1;
/// The pause before a failed write is tried again.
pub(super) const RETRY: Duration = Duration::from_millis(500);

/// The state files of a running node.
#[derive(Clone)]
pub(crate) struct ConsensusFiles {
    dirs: LogDirs,
    pub(super) host: Arc<dyn Host>,
    pace: Arc<Pace>,
}

impl ConsensusFiles {
    /// `pace` is told how long each write of the log takes.
    pub fn new(dirs: LogDirs, host: Arc<dyn Host>, pace: Arc<Pace>) -> Self {
        Self { dirs, host, pace }
    }

    pub(super) fn dir(&self) -> &Path {
        self.dirs.dir()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.dirs.has_state(name)
    }

    /// Whether either file exists.
    pub fn exist(&self) -> bool {
        self.has(LOG) || self.has(SNAPSHOT)
    }

    /// Replaces both files with those of a voter that has no entries. The node must have taken a
    /// new directory id first, because its old identity may have voted.
    pub fn reset(&self) -> Result<(), Error> {
        blank()
            .into_iter()
            .try_for_each(|(name, format, state)| self.dirs.write_state(name, format, state))
    }

    /// The log, and the format of its file.
    pub(super) fn read_log(&self) -> Result<Option<(u32, StoredLog)>, Error> {
        decode_log(self.dir(), |format| self.dirs.read_state(LOG, format))
    }

    pub(super) fn read_snapshot<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        decode_snapshot(self.dir(), |format| self.dirs.read_state(SNAPSHOT, format))
    }

    pub(super) async fn write_log(&self, format: u32, log: StoredLog) -> Result<(), Error> {
        let dirs = self.dirs.clone();
        let write = move || dirs.write_state(LOG, format, json(&log)).map(|()| true);
        self.pace.measure(self.host.write(Box::new(write))).await.map(drop)
    }

    /// Returns false if the log must be written whole instead.
    pub(super) async fn add_to_log(&self, addition: StoredLog) -> Result<bool, Error> {
        let dirs = self.dirs.clone();
        let add = move || dirs.add_to_state(LOG, json(&addition));
        self.pace.measure(self.host.write(Box::new(add))).await
    }

    /// The log can be written meanwhile.
    pub(super) async fn write_snapshot(
        &self,
        snapshot: impl Serialize + Send + 'static,
    ) -> Result<(), Error> {
        let dirs = self.dirs.clone();
        let write = move || dirs.write_state(SNAPSHOT, FORMAT, json(&snapshot)).map(|()| true);
        self.host.write(Box::new(write)).await.map(drop)
    }
}

/// The state files of a node that has no entries, each as its name, format and contents.
pub fn blank() -> [(&'static str, u32, Vec<u8>); 2] {
    [(LOG, FORMAT, b"{}".into()), (SNAPSHOT, FORMAT, b"null".into())]
}

/// The log of a directory that no broker has open.
pub(super) fn read_log_offline(dir: &Path) -> Result<Option<StoredLog>, Error> {
    Ok(decode_log(dir, |format| transfer::read_state(dir, LOG, format))?.map(|(_, log)| log))
}

/// The same for the snapshot.
pub(super) fn read_snapshot_offline<T: DeserializeOwned>(dir: &Path) -> Result<Option<T>, Error> {
    decode_snapshot(dir, |format| transfer::read_state(dir, SNAPSHOT, format))
}

/// Reads a file, if it has the given format.
trait Read: Fn(u32) -> Result<Option<State>, Error> {}
impl<F: Fn(u32) -> Result<Option<State>, Error>> Read for F {}

fn decode_log(dir: &Path, read: impl Read) -> Result<Option<(u32, StoredLog)>, Error> {
    let Some((format, State { contents, additions })) = in_any_format(read)? else {
        return Ok(None);
    };
    let amend = |log: StoredLog, json: &Vec<u8>| parse(dir, LOG, json).map(|new| log.amend(new));
    Ok(Some((format, additions.iter().try_fold(parse(dir, LOG, &contents)?, amend)?)))
}

fn decode_snapshot<T: DeserializeOwned>(dir: &Path, read: impl Read) -> Result<Option<T>, Error> {
    in_any_format(read)?.map_or(Ok(None), |(_, state)| parse(dir, SNAPSHOT, &state.contents))
}

/// Calls `read` with the current format, and then with the first. Returns the format that matched.
fn in_any_format(read: impl Read) -> Result<Option<(u32, State)>, Error> {
    let read = |format| Ok::<_, Error>(read(format)?.map(|state| (format, state)));
    read(FORMAT).or_else(|error| read(FIRST_FORMAT).or(Err(error)))
}

fn parse<T: DeserializeOwned>(dir: &Path, name: &str, json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json)
        .map_err(|error| Error::Format { path: path(dir, name), reason: error.to_string() })
}

pub(super) fn path(dir: &Path, name: &str) -> PathBuf {
    StateFiles::path(dir, name)
}

pub(super) fn missing(dir: &Path, name: &str) -> Error {
    Error::Malformed { path: path(dir, name), reason: "the file is missing".into() }
}

/// Whether `error` is about a damaged or missing file, which a node may replace from its peers.
///
/// A file that a later release wrote is neither. If nodes replaced such a file, downgrading all of
/// them would erase every copy of the metadata.
pub(crate) fn is_loss(error: &Error) -> bool {
    matches!(error, Error::Malformed { .. })
}
