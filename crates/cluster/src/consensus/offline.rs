//! Reading and creating the state files of a directory that no broker has open.

use std::path::Path;

use chiplog_log::internal::Id;
use chiplog_log::{Error, Timestamp};
use openraft::vote::RaftLeaderId;
use openraft::vote::leader_id_adv::CommittedLeaderId;
use openraft::{EntryPayload, Membership, StoredMembership};

use super::files::{self, FORMAT, LOG, SNAPSHOT, read_log_offline, read_snapshot_offline};
use super::machine::{SnapshotInfo, StoredSnapshot};
use super::stored::StoredLog;
use super::{LogId, Vote};
use crate::{Metadata, NodeId, Origin, VERSION, Voter, json};

/// Whether `dir` has a broker's metadata. This changes nothing in it.
pub fn has_metadata(dir: &Path) -> bool {
    [LOG, SNAPSHOT].iter().any(|name| files::path(dir, name).exists())
}

/// The metadata after all the entries that the node has, committed or not.
pub fn read_metadata(dir: &Path) -> Result<Metadata, Error> {
    let (meta, metadata) = read_snapshot_offline::<StoredSnapshot>(dir)?.unwrap_or_default();
    let contents = read_log_offline(dir)?.ok_or_else(|| files::missing(dir, LOG))?;
    let (mut metadata, applied) = ((*metadata).clone(), meta.last_log_id.map(|id| id.index));
    if contents.purged.map(|id| id.index) > applied {
        return Err(files::missing(dir, SNAPSHOT));
    }
    for entry in contents.entries.into_iter().filter(|entry| Some(entry.log_id.index) > applied) {
        let EntryPayload::Normal(proposal) = entry.payload else { continue };
        let unreadable = |reason| Error::Format { path: files::path(dir, LOG), reason };
        if proposal.version > VERSION {
            return Err(unreadable(format!(
                "the file has commands of version {}",
                proposal.version
            )));
        }
        proposal.replay(&mut metadata).map_err(|error| unreadable(error.to_string()))?;
    }
    Ok(metadata)
}

/// The term and the index of the node's last entry. Of two nodes, the later has the newer metadata.
pub fn last_entry(dir: &Path) -> Result<Option<(u64, u64)>, Error> {
    let last = read_log_offline(dir)?.and_then(|log| log.last());
    Ok(last.map(|id| (id.leader_id.term, id.index)))
}

/// The state files that make a directory the only voter of a cluster with this metadata, each as
/// its name, format and contents. The log has no entries, so every node that joins begins with a
/// snapshot.
pub fn seed(
    mut metadata: Metadata,
    node: NodeId,
    directory: Id,
) -> [(&'static str, u32, Vec<u8>); 2] {
    let origin = metadata.origin.map_or(directory, |origin| origin.directory);
    metadata.origin = Some(Origin { directory: origin, time: Timestamp::now().0 });
    let me = Voter { node, directory };
    let last = Some(LogId::new(CommittedLeaderId::new(1, me), 1));
    let voters = Membership::from(std::collections::BTreeMap::from([(me, String::new())]));
    let last_membership = StoredMembership::new(last, voters);
    let meta = SnapshotInfo { last_log_id: last, last_membership };
    let log = StoredLog::after(last, Vote::new(1, me));
    [(SNAPSHOT, FORMAT, json(&(meta, metadata))), (LOG, FORMAT, json(&log))]
}
