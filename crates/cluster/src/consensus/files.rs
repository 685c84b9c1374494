//! Reading and writing the two state files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Error;
use chiplog_log::internal::{StateFiles, transfer};
use serde::de::DeserializeOwned;

use crate::Pace;
use crate::host::Host;

/// The name of `chiplog.consensus`, which has the vote and the log.
pub(super) const LOG: &str = "consensus";
/// The name of `chiplog.metadata`, which has the snapshot.
pub(super) const SNAPSHOT: &str = "metadata";
/// The current format of both files.
pub(super) const FORMAT: u32 = 2;
/// Format 2 only adds fields to this one, so the same code reads both.
const FIRST_FORMAT: u32 = 1;
/// The pause before a failed write is tried again.
pub(super) const RETRY: Duration = Duration::from_millis(500);

/// The state files of a running node.
#[derive(Clone)]
pub(crate) struct ConsensusFiles {
    states: StateFiles,
    host: Arc<dyn Host>,
    pace: Arc<Pace>,
    /// State files are written one at a time. The wait for that must not count as write time.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl ConsensusFiles {
    /// `pace` is told how long each write takes.
    pub fn new(states: StateFiles, host: Arc<dyn Host>, pace: Arc<Pace>) -> Self {
        Self { states, host, pace, turn: Arc::default() }
    }

    pub(super) fn dir(&self) -> &Path {
        self.states.dir()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.states.exists(name)
    }

    /// Whether either file exists.
    pub fn exist(&self) -> bool {
        self.has(LOG) || self.has(SNAPSHOT)
    }

    /// Replaces both files with those of a voter that has no entries. The node must have taken a
    /// new directory id first, because its old identity may have voted.
    pub fn reset(&self) -> Result<(), Error> {
        self.states.write(LOG, FORMAT, b"{}")?;
        self.states.write(SNAPSHOT, FORMAT, b"null")
    }

    /// The format and the contents of the file called `name`.
    pub(super) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<(u32, T)>, Error> {
        decode(self.dir(), name, |format| self.states.read(name, format))
    }

    /// Replaces the file called `name` with what `encode` returns.
    pub(super) async fn write(
        &self,
        name: &'static str,
        format: u32,
        encode: impl FnOnce() -> Vec<u8> + Send + 'static,
    ) -> Result<(), Error> {
        let (_turn, states) = (self.turn.lock().await, self.states.clone());
        let write = move || states.write(name, format, &encode());
        self.pace.measure(self.host.write(Box::new(write))).await
    }
}

/// The contents of the file called `name`, in a directory that no broker has open.
pub(super) fn read_offline<T: DeserializeOwned>(
    dir: &Path,
    name: &str,
) -> Result<Option<T>, Error> {
    let read = decode(dir, name, |format| transfer::read_state(dir, name, format))?;
    Ok(read.map(|(_, contents)| contents))
}

/// Calls `read` with the current format, and then with the first. Returns the format that matched.
fn decode<T: DeserializeOwned>(
    dir: &Path,
    name: &str,
    read: impl Fn(u32) -> Result<Option<Vec<u8>>, Error>,
) -> Result<Option<(u32, T)>, Error> {
    let read = |format| Ok::<_, Error>(read(format)?.map(|bytes| (format, bytes)));
    let found = read(FORMAT).or_else(|error| read(FIRST_FORMAT).or(Err(error)))?;
    let Some((format, json)) = found else { return Ok(None) };
    let contents = serde_json::from_slice(&json)
        .map_err(|error| Error::Format { path: path(dir, name), reason: error.to_string() })?;
    Ok(Some((format, contents)))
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
