//! What openraft needs from us: its types, a log, a state machine and a network.
//!
//! The log and the snapshot are two of the store's state files. So they have its two checked copies,
//! can be written on a full disk, and are known to `verify` and the scrub.

mod log;
mod machine;
mod network;
mod offline;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::{Error, Id, Store};
use openraft::{Config, SnapshotPolicy};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub(crate) use self::log::LogStore;
pub use self::machine::Applied;
pub(crate) use self::machine::Machine;
pub(crate) use self::network::{Message, Network};
pub use self::offline::{read_metadata, seed};
use crate::{Command, Metadata, NodeId, Outcomes, Timing};

/// The format of both files.
const FORMAT: u32 = 1;
/// The pause before a write of either that has failed is tried again.
const RETRY: Duration = Duration::from_millis(500);

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Proposal,
        R = Outcomes,
        NodeId = Voter,
        Node = String,
        SnapshotData = Arc<Metadata>,
);

pub(crate) type Raft = openraft::Raft<Types>;
type Stored<T> = Result<T, openraft::StorageError<Voter>>;

/// A voter must never lose its log, so a node with another directory is another voter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[allow(missing_docs, reason = "the names say it")]
pub struct Voter {
    pub node: NodeId,
    pub directory: Id,
}

/// One entry of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Proposal {
    /// The [`VERSION`](crate::VERSION) that a node needs to apply it.
    pub version: u32,
    pub commands: Vec<Command>,
}

impl Default for Voter {
    fn default() -> Self {
        Self { node: NodeId(0), directory: Id([0; 16]) }
    }
}

impl fmt::Display for Voter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.node, self.directory)
    }
}

impl From<Voter> for String {
    fn from(voter: Voter) -> Self {
        voter.to_string()
    }
}

impl TryFrom<String> for Voter {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = |(node, directory): (&str, &str)| {
            Some(Self { node: NodeId(node.parse().ok()?), directory: Id::parse(directory)? })
        };
        text.split_once(':').and_then(parse).ok_or("a voter is not NODE:DIRECTORY")
    }
}

fn failed(error: impl std::error::Error + 'static) -> openraft::StorageError<Voter> {
    openraft::StorageIOError::write(&error).into()
}

/// A dead leader is replaced within half a session: its lease, and then an election timeout.
pub(crate) fn config(timing: Timing, has_peers: bool) -> Config {
    // A single broker has nobody to wake up for.
    let session = if has_peers { timing.session.as_millis() as u64 } else { 3_600_000 };
    Config {
        heartbeat_interval: session / 20,
        election_timeout_min: session / 10,
        election_timeout_max: session / 5,
        enable_elect: false,
        install_snapshot_timeout: 4 * session,
        // Each append writes the whole log, so it is kept short.
        snapshot_policy: SnapshotPolicy::LogsSinceLast(64),
        max_in_snapshot_log_to_keep: 0,
        // So that a learner has caught up before it votes.
        replication_lag_threshold: 64,
        ..Config::default()
    }
}

fn read<T: DeserializeOwned>(store: &Store, name: &str) -> Result<Option<T>, Error> {
    parse(store.dir(), name, store.read_state(name, FORMAT)?)
}

fn parse<T: DeserializeOwned>(
    dir: &Path,
    name: &str,
    json: Option<Vec<u8>>,
) -> Result<Option<T>, Error> {
    json.map(|json| serde_json::from_slice(&json)).transpose().map_err(|error| Error::Format {
        path: Store::state_path(dir, name),
        reason: error.to_string(),
    })
}

/// Whether [`open`] failed on a file that is damaged or missing, so that the node may start afresh.
/// One that a later version wrote is neither. Were that given up, going back a release on every
/// node would erase every copy of the metadata.
pub(crate) fn is_loss(error: &Error) -> bool {
    matches!(error, Error::Malformed { .. })
}

fn missing(dir: &Path, name: &str) -> Error {
    Error::Malformed { path: Store::state_path(dir, name), reason: "it is missing".into() }
}

/// Whether `dir` has a broker's metadata. This touches nothing.
pub fn has_metadata(dir: &Path) -> bool {
    [log::STATE, machine::STATE].iter().any(|name| Store::state_path(dir, name).exists())
}

/// Makes the node a new voter that knows nothing. Its partitions stay.
pub(crate) fn forget_everything(store: &Store) -> Result<(), Error> {
    store.set_identity(&store.cluster_id(), Id::random())?;
    store.write_state(log::STATE, FORMAT, b"{}")?;
    store.write_state(machine::STATE, FORMAT, b"null")
}

/// `None` for a directory that has never had a broker.
pub(crate) fn open(
    store: &Store,
    applied: &watch::Sender<Applied>,
) -> Result<Option<(LogStore, Machine)>, Error> {
    let missing = |name| missing(store.dir(), name);
    if !Store::state_path(store.dir(), log::STATE).exists() {
        let is_new = !has_metadata(store.dir()) && store.log_names().is_empty();
        return if is_new { Ok(None) } else { Err(missing(log::STATE)) };
    }
    let (log, machine) = (LogStore::open(store)?, Machine::open(store, applied.clone())?);
    if log.purged() > applied.borrow().index {
        return Err(missing(machine::STATE));
    }
    Ok(Some((log, machine)))
}
