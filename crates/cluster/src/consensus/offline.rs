//! The two files, in a directory that no broker has open.

use std::path::Path;

use chiplog_log::{Error, Id, Store, Timestamp, transfer};
use openraft::vote::RaftLeaderId;
use openraft::vote::leader_id_adv::CommittedLeaderId;
use openraft::{EntryPayload, Membership, StoredMembership};
use serde::de::DeserializeOwned;

use super::machine::{Meta, Saved};
use super::{FORMAT, LogId, Vote, Voter, log, machine, read_with};
use crate::{Metadata, NodeId, Origin, VERSION, json};

/// The metadata after all the entries that the node has, committed or not.
pub fn read_metadata(dir: &Path) -> Result<Metadata, Error> {
    let (meta, metadata) =
        read::<Option<Saved>>(dir, machine::STATE)?.flatten().unwrap_or_default();
    let contents = read::<log::Contents>(dir, log::STATE)?;
    let contents = contents.ok_or_else(|| super::missing(dir, log::STATE))?;
    let (mut metadata, applied) = ((*metadata).clone(), meta.last_log_id.map(|id| id.index));
    if contents.purged.map(|id| id.index) > applied {
        return Err(super::missing(dir, machine::STATE));
    }
    for entry in contents.entries.into_iter().filter(|entry| Some(entry.log_id.index) > applied) {
        match entry.payload {
            EntryPayload::Normal(proposal) if proposal.version > VERSION => {
                let reason = format!("it has commands of version {}", proposal.version);
                return Err(Error::Format { path: Store::state_path(dir, log::STATE), reason });
            }
            EntryPayload::Normal(proposal) => {
                proposal.commands.into_iter().for_each(|command| _ = metadata.apply(command))
            }
            EntryPayload::Blank | EntryPayload::Membership(_) => {}
        }
    }
    Ok(metadata)
}

fn read<T: DeserializeOwned>(dir: &Path, name: &str) -> Result<Option<T>, Error> {
    let read = read_with(dir, name, |format| transfer::read_state(dir, name, format))?;
    Ok(read.map(|(_, state)| state))
}

/// The states that make a directory the only voter of a cluster with this metadata, each with its
/// name and version. The log has no entry that led there, so every other node begins with a snapshot.
pub fn seed(
    mut metadata: Metadata,
    node: NodeId,
    directory: Id,
) -> [(&'static str, u32, Vec<u8>); 2] {
    metadata.origin = Some(Origin { directory, time: Timestamp::now().0 });
    let me = Voter { node, directory };
    let last = Some(LogId::new(CommittedLeaderId::new(1, me), 1));
    let voters = Membership::from(std::collections::BTreeMap::from([(me, String::new())]));
    let last_membership = StoredMembership::new(last, voters);
    let meta = Meta { last_log_id: last, last_membership };
    let log = log::Contents::after(last, Vote::new(1, me));
    [(machine::STATE, FORMAT, json(&(meta, metadata))), (log::STATE, FORMAT, json(&log))]
}
