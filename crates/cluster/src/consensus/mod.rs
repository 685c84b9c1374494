//! What openraft needs from us: its types, a log, a state machine and a network.
//!
//! The log and the snapshot are two of the store's state files. So they have its two checked copies,
//! can be written on a full disk, and are known to `verify` and the scrub.

mod disk;
mod log;
mod machine;
mod network;
mod offline;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;

use chiplog_log::{Error, Id, Store};
use openraft::{Config, SnapshotPolicy};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub(crate) use self::disk::Disk;
pub(crate) use self::log::{LOST_HISTORY, LogStore};
pub use self::machine::Applied;
pub(crate) use self::machine::Machine;
pub(crate) use self::network::{Message, Network};
pub use self::offline::{read_metadata, seed};
use crate::{Command, NodeId, Outcomes, Timing, migration};

/// The format of both files.
const FORMAT: u32 = 2;

#[cfg(not(test))]
type Runtime = openraft::impls::TokioRuntime;
/// A simulation seeds openraft's election timeouts.
#[cfg(test)]
pub(crate) type Runtime =
    openraft::rt::deterministic_rng::DeterministicRng<openraft::impls::TokioRuntime>;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Proposal,
        R = Outcomes,
        NodeId = Voter,
        Node = String,
        AsyncRuntime = Runtime,
);

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type LogId = openraft::alias::LogIdOf<Types>;
type Entry = openraft::alias::EntryOf<Types>;
pub(crate) type Vote = openraft::alias::VoteOf<Types>;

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

impl fmt::Display for Proposal {
    /// Commands can hold credentials, so openraft's messages only count them.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.commands.len())
    }
}

/// A dead leader is replaced within half a session: its lease, and then an election timeout.
/// Slow disks lengthen neither, because `member/election.rs` holds elections back for them.
pub(crate) fn config(timing: Timing, has_peers: bool) -> Config {
    // A single broker has nobody to wake up for.
    let session = if has_peers { timing.session.as_millis() as u64 } else { 3_600_000 };
    Config {
        heartbeat_interval: session / 20,
        election_timeout_min: session / 10,
        election_timeout_max: session / 5,
        enable_elect: false,
        enable_pre_vote: Some(true),
        // A node that starts may be on an earlier state of its disk, so it has no claim to lead.
        enable_leader_restore: Some(false),
        // Such a node gets again what it has lost.
        allow_log_reversion: Some(true),
        // The followers' disks work while the leader's does.
        broadcast_submitted_on_append: Some(true),
        // Applying waits for the disk, and heartbeats must not.
        enable_unbounded_state_machine_buffer: Some(true),
        // Each append writes the whole log, so it is kept short.
        snapshot_policy: SnapshotPolicy::LogsSinceLast(64),
        max_in_snapshot_log_to_keep: 0,
        // So that a learner has caught up before it votes.
        replication_lag_threshold: 64,
        ..Config::default()
    }
}

/// The state called `name`, with its format.
fn read<T: DeserializeOwned>(store: &Store, name: &str) -> Result<Option<(u32, T)>, Error> {
    read_with(store.dir(), name, |format| store.read_state(name, format))
}

fn read_with<T: DeserializeOwned>(
    dir: &Path,
    name: &str,
    read: impl Fn(u32) -> Result<Option<Vec<u8>>, Error>,
) -> Result<Option<(u32, T)>, Error> {
    let Some((format, json)) = migration::read_any_format(FORMAT, read)? else { return Ok(None) };
    let state = serde_json::from_slice(&json).map_err(|error| Error::Format {
        path: Store::state_path(dir, name),
        reason: error.to_string(),
    })?;
    Ok(Some((format, state)))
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
pub(crate) fn forget_everything(store: &Store, directory: Id) -> Result<(), Error> {
    store.set_identity(&store.cluster_id(), directory)?;
    store.write_state(log::STATE, FORMAT, b"{}")?;
    store.write_state(machine::STATE, FORMAT, b"null")
}

/// Whether the directory has never had a broker.
pub(crate) fn is_new(store: &Store) -> bool {
    !store.has_state(log::STATE) && !store.has_state(machine::STATE) && store.log_names().is_empty()
}

/// For a node that applies commands up to this `version`.
pub(crate) fn open(
    disk: &Disk,
    version: u32,
    applied: &watch::Sender<Applied>,
) -> Result<(LogStore, Machine), Error> {
    let missing = |name| missing(disk.store.dir(), name);
    if !disk.store.has_state(log::STATE) && !is_new(&disk.store) {
        return Err(missing(log::STATE));
    }
    let log = LogStore::open(disk)?;
    let machine = Machine::open(disk, &log, version, applied.clone())?;
    if log.purged() > applied.borrow().index {
        return Err(missing(machine::STATE));
    }
    Ok((log, machine))
}
