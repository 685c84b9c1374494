//! Applying committed entries to the metadata, and its snapshot in `chiplog.metadata`.

use std::sync::Arc;

use chiplog_log::{Error, Store};
use openraft::storage::RaftStateMachine;
use openraft::{Entry, EntryPayload, LogId, RaftSnapshotBuilder, StoredMembership};
use tokio::sync::{Mutex, watch};

use super::{FORMAT, Proposal, RETRY, Stored, Types, Voter, failed, read};
use crate::{Metadata, Outcomes, VERSION, json};

pub(super) const STATE: &str = "metadata";

type Snapshot = openraft::Snapshot<Types>;
pub(super) type Meta = openraft::SnapshotMeta<Voter, String>;
/// What the file holds, unless that is `null`.
pub(super) type Saved = (Meta, Arc<Metadata>);

/// The metadata as far as this node has applied it.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    /// The index of the last entry.
    pub index: u64,
    /// The state after it.
    pub metadata: Arc<Metadata>,
}

#[derive(Clone)]
pub(crate) struct Machine {
    store: Store,
    meta: Meta,
    metadata: Arc<Metadata>,
    /// What the file holds. The lock is held while that is written.
    saved: Arc<Mutex<Option<Snapshot>>>,
    applied: watch::Sender<Applied>,
}

impl Machine {
    pub fn open(store: &Store, applied: watch::Sender<Applied>) -> Result<Self, Error> {
        let stored: Option<Saved> = read(store, STATE)?.flatten();
        let saved =
            stored.clone().map(|(meta, snapshot)| Snapshot { meta, snapshot: Box::new(snapshot) });
        let ((meta, metadata), saved) = (stored.unwrap_or_default(), Arc::new(Mutex::new(saved)));
        let machine = Self { store: store.clone(), meta, metadata, saved, applied };
        machine.publish();
        Ok(machine)
    }

    fn publish(&self) {
        let index = self.meta.last_log_id.map_or(0, |id| id.index);
        self.applied.send_replace(Applied { index, metadata: self.metadata.clone() });
    }

    /// Makes the state durable, unless a later one is. As with the log, a failed write is tried again.
    async fn save(&self) -> Stored<Snapshot> {
        let snapshot =
            Snapshot { meta: self.meta.clone(), snapshot: Box::new(self.metadata.clone()) };
        let mut saved = self.saved.lock().await;
        let mut is_known = false;
        while saved.as_ref().is_none_or(|saved| saved.meta.last_log_id < self.meta.last_log_id) {
            let (store, state) = (self.store.clone(), (self.meta.clone(), self.metadata.clone()));
            let write = move || store.write_state(STATE, FORMAT, &json(&state));
            match tokio::task::spawn_blocking(write).await.map_err(failed)? {
                Ok(()) => *saved = Some(snapshot.clone()),
                Err(_) if is_known => tokio::time::sleep(RETRY).await,
                Err(error) => {
                    tracing::error!("{error}");
                    is_known = true;
                }
            }
        }
        Ok(snapshot)
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> Stored<(Option<LogId<Voter>>, StoredMembership<Voter, String>)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<I>(&mut self, entries: I) -> Stored<Vec<Outcomes>>
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
    {
        let mut answers = Vec::new();
        for entry in entries {
            let mut outcomes = Vec::new();
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(members) => {
                    self.meta.last_membership = StoredMembership::new(Some(entry.log_id), members)
                }
                EntryPayload::Normal(Proposal { version, .. }) if version > VERSION => {
                    let reason = format!(
                        "the cluster uses commands of version {version}; upgrade this node"
                    );
                    return Err(failed(std::io::Error::other(reason)));
                }
                EntryPayload::Normal(Proposal { commands, .. }) => {
                    let metadata = Arc::make_mut(&mut self.metadata);
                    outcomes.extend(commands.into_iter().map(|command| metadata.apply(command)));
                }
            }
            self.meta.last_log_id = Some(entry.log_id);
            answers.push(outcomes);
        }
        self.publish();
        Ok(answers)
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Stored<Box<Arc<Metadata>>> {
        Ok(Box::default())
    }

    async fn install_snapshot(&mut self, meta: &Meta, metadata: Box<Arc<Metadata>>) -> Stored<()> {
        (self.meta, self.metadata) = (meta.clone(), *metadata);
        self.save().await.map(|_| self.publish())
    }

    async fn get_current_snapshot(&mut self) -> Stored<Option<Snapshot>> {
        Ok(self.saved.lock().await.clone())
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    async fn build_snapshot(&mut self) -> Stored<Snapshot> {
        self.meta.snapshot_id =
            self.meta.last_log_id.map(|id| id.index.to_string()).unwrap_or_default();
        self.save().await
    }
}
