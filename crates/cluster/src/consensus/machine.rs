//! Applying committed entries to the metadata, and its snapshot in `chiplog.metadata`.

use std::io;
use std::sync::Arc;

use chiplog_log::Error;
use futures_util::{Stream, TryStreamExt};
use openraft::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use tokio::sync::{Mutex, watch};

use super::files::{FORMAT, RETRY, SNAPSHOT};
use super::{ConsensusFiles, LogId, LogStore, Proposal, RaftEntry, Types};
use crate::{CommandOutcomes, Metadata, json};

pub(super) type Snapshot = SnapshotOf<Types, Arc<Metadata>>;
pub(super) type SnapshotInfo = SnapshotMetaOf<Types>;
/// The contents of `chiplog.metadata`. The file has `null` if there is no snapshot.
pub(super) type StoredSnapshot = (SnapshotInfo, Arc<Metadata>);

/// The metadata as far as this node has applied it.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    /// The index of the last entry that was applied.
    pub index: u64,
    /// The metadata after that entry.
    pub metadata: Arc<Metadata>,
}

/// openraft's state machine.
#[derive(Clone)]
pub(crate) struct MetadataMachine {
    files: ConsensusFiles,
    log: LogStore,
    /// The newest version of commands that this node can apply.
    version: u32,
    meta: SnapshotInfo,
    metadata: Arc<Metadata>,
    /// The snapshot in the file. The lock is held while the file is written.
    saved: Arc<Mutex<Option<Snapshot>>>,
    applied: watch::Sender<Applied>,
}

impl MetadataMachine {
    pub fn open(
        files: &ConsensusFiles,
        log: &LogStore,
        version: u32,
        applied: watch::Sender<Applied>,
    ) -> Result<Self, Error> {
        let stored = files.read::<Option<StoredSnapshot>>(SNAPSHOT)?.and_then(|(_, saved)| saved);
        let saved = stored.clone().map(|(meta, snapshot)| Snapshot { meta, snapshot });
        let ((meta, metadata), saved) = (stored.unwrap_or_default(), Arc::new(Mutex::new(saved)));
        let (files, log) = (files.clone(), log.clone());
        let machine = Self { files, log, version, meta, metadata, saved, applied };
        machine.publish();
        Ok(machine)
    }

    fn publish(&self) {
        self.log.mark_applied(self.meta.last_log_id);
        let index = self.meta.last_log_id.map_or(0, |id| id.index);
        self.applied.send_replace(Applied { index, metadata: self.metadata.clone() });
    }

    fn apply_one(&mut self, entry: RaftEntry) -> io::Result<CommandOutcomes> {
        let mut outcomes = Vec::new();
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                self.meta.last_membership = StoredMembership::new(Some(entry.log_id), members)
            }
            EntryPayload::Normal(Proposal { version, .. }) if version > self.version => {
                return Err(io::Error::other(format!(
                    "the cluster uses commands of version {version}; upgrade this node"
                )));
            }
            EntryPayload::Normal(Proposal { commands, .. }) => {
                let metadata = Arc::make_mut(&mut self.metadata);
                outcomes.extend(commands.into_iter().map(|command| metadata.apply(command)));
            }
        }
        self.meta.last_log_id = Some(entry.log_id);
        self.log.mark_applied(self.meta.last_log_id);
        Ok(outcomes)
    }

    /// Saves a snapshot, unless a later one is saved already. A failed write is retried.
    async fn save(&self) -> Snapshot {
        let snapshot = Snapshot { meta: self.meta.clone(), snapshot: self.metadata.clone() };
        let mut saved = self.saved.lock().await;
        let mut is_logged = false;
        while saved.as_ref().is_none_or(|saved| saved.meta.last_log_id < self.meta.last_log_id) {
            let state = (self.meta.clone(), self.metadata.clone());
            match self.files.write(SNAPSHOT, FORMAT, move || json(&state)).await {
                Ok(()) => *saved = Some(snapshot.clone()),
                Err(_) if is_logged => tokio::time::sleep(RETRY).await,
                Err(error) => {
                    tracing::error!("{error}");
                    is_logged = true;
                }
            }
        }
        snapshot
    }
}

impl RaftStateMachine<Types> for MetadataMachine {
    type SnapshotData = Arc<Metadata>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let entries: Vec<_> = entries.try_collect().await?;
        if let Some((last, _)) = entries.last() {
            self.log.await_saved(last.log_id.index).await;
        }
        let mut answers = Vec::new();
        for (entry, responder) in entries {
            let outcomes = self.apply_one(entry)?;
            answers.extend(responder.map(|responder| (responder, outcomes)));
        }
        self.publish();
        answers.into_iter().for_each(|(responder, outcomes)| responder.send(outcomes));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotInfo,
        metadata: Arc<Metadata>,
    ) -> io::Result<()> {
        (self.meta, self.metadata) = (meta.clone(), metadata);
        self.save().await;
        self.publish();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.saved.lock().await.clone())
    }
}

impl RaftSnapshotBuilder<Types> for MetadataMachine {
    type SnapshotData = Arc<Metadata>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(self.save().await)
    }
}
