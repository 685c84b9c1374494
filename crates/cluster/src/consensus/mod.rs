//! The Raft consensus that orders the controller's decisions: openraft's log, state machine and
//! network.
//!
//! The log and the snapshot are two of the engine's state files. So each has two checked copies,
//! can be written on a full disk, and is checked by `verify` and by the scrub.

mod compaction;
mod files;
mod log;
mod machine;
mod network;
mod offline;
mod proposal;
mod stored;
#[cfg(test)]
mod tests;
mod types;
mod view;

use chiplog_log::Error;
use openraft::{Config, SnapshotPolicy};
use tokio::sync::watch;

pub(crate) use self::compaction::compact_log;
pub(crate) use self::files::{ConsensusFiles, is_loss};
pub use self::files::{STATE_FILES, blank};
pub(crate) use self::log::{LOST_HISTORY, LogStore};
pub use self::machine::Applied;
pub(crate) use self::machine::MetadataMachine;
pub(crate) use self::network::{Network, RaftMessage, RaftTransport};
pub use self::offline::{has_metadata, last_entry, read_metadata, seed};
pub(crate) use self::proposal::{Proposal, Replayed};
#[cfg(test)]
pub(crate) use self::types::Runtime;
pub(crate) use self::types::{LogId, Vote};
use self::types::{RaftEntry, Types};
pub(crate) use self::view::ConsensusView;
pub use self::view::Quorum;
use crate::Timing;

pub(crate) type Raft = openraft::Raft<Types, MetadataMachine>;

/// A silent leader is replaced within a session: first its lease ends, then an election timeout.
/// Neither needs to grow with slow disks, because elections stay disabled until the member allows
/// them.
pub(crate) fn config(timing: Timing, has_peers: bool) -> Config {
    // A single broker sends no heartbeats, so it need not wake up often.
    let session = if has_peers { timing.session.as_millis() as u64 } else { 3_600_000 };
    Config {
        heartbeat_interval: session / 11,
        election_timeout_min: session / 10,
        election_timeout_max: session * 9 / 20,
        // The controller sends them on the beat that all nodes keep.
        enable_heartbeat: false,
        enable_elect: false,
        enable_pre_vote: Some(true),
        // A node may restart on an older copy of its disk, so it must not resume as the leader.
        enable_leader_restore: Some(false),
        // The leader sends such a node the entries that it has lost.
        allow_log_reversion: Some(true),
        // The followers write an entry at the same time as the leader.
        broadcast_submitted_on_append: Some(true),
        // Applying waits for the disk, and heartbeats must not wait with it.
        enable_unbounded_state_machine_buffer: Some(true),
        // A node's heartbeat is answered without waking openraft.
        enable_local_lease_read: Some(true),
        // `compact_log` decides both by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u32::MAX.into(),
        // A learner must have caught up before it votes.
        replication_lag_threshold: 64,
        ..Config::default()
    }
}

/// Loads the log and the snapshot, for a node that applies commands up to `version`. The metadata
/// is published to `applied`. Only a directory that `is_new` may lack the log.
pub(crate) fn open(
    files: &ConsensusFiles,
    is_new: bool,
    version: u32,
    applied: &watch::Sender<Applied>,
) -> Result<(LogStore, MetadataMachine), Error> {
    if !files.has(files::LOG) && !is_new {
        return Err(files::missing(files.dir(), files::LOG));
    }
    let log = LogStore::open(files)?;
    let machine = MetadataMachine::open(files, &log, version, applied.clone())?;
    if log.purged() > applied.borrow().index {
        return Err(files::missing(files.dir(), files::SNAPSHOT));
    }
    Ok((log, machine))
}
