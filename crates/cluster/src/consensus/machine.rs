//! Applying committed entries to the metadata, and its snapshot in `chiplog.metadata`.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use chiplog_bucket::Platform;
use chiplog_log::Error;
use futures_util::{Stream, TryStreamExt};
use openraft::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use tokio::sync::{Mutex, watch};

use super::files::RETRY;
use super::{ConsensusFiles, LogId, LogStore, Proposal, RaftEntry, Replayed, Types};
use crate::{Metadata, Node};

/// Replaying more bytes of records than this would delay the messages of the consensus.
const LARGE: usize = 64 << 10;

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
        let stored = files.read_snapshot::<StoredSnapshot>()?;
        let saved = stored.clone().map(|(meta, snapshot)| Snapshot { meta, snapshot });
        let ((meta, metadata), saved) = (stored.unwrap_or_default(), Arc::new(Mutex::new(saved)));
        let (files, log) = (files.clone(), log.clone());
        let mut machine = Self { files, log, version, meta, metadata, saved, applied };
        machine.publish();
        Ok(machine)
    }

    fn publish(&mut self) {
        self.mark_observers();
        self.log.mark_applied(self.meta.last_log_id);
        let index = self.meta.last_log_id.map_or(0, |id| id.index);
        self.applied.send_replace(Applied { index, metadata: self.metadata.clone() });
    }

    /// Lets simulated nodes share one copy of very many topics.
    #[cfg(test)]
    pub fn share_topics(&mut self, topics: crate::metadata::Topics) {
        Arc::make_mut(&mut self.metadata).topics = topics;
        self.publish();
    }

    fn mark_observers(&mut self) {
        let voters = BTreeSet::from_iter(self.meta.last_membership.voter_ids().map(|v| v.node));
        let is_wrong = |(id, node): (_, &Node)| node.is_observer == voters.contains(id);
        if self.metadata.nodes.0.iter().any(is_wrong) {
            let nodes = &mut Arc::make_mut(&mut self.metadata).nodes.0;
            nodes.iter_mut().for_each(|(id, node)| node.is_observer = !voters.contains(id));
        }
    }

    async fn apply_one(&mut self, entry: RaftEntry) -> io::Result<Replayed> {
        let mut replayed = Replayed(true);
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
            EntryPayload::Normal(proposal) if proposal.size() > LARGE => {
                let mut metadata = self.metadata.clone();
                let replay = move || Ok((proposal.replay(Arc::make_mut(&mut metadata))?, metadata));
                let done: io::Result<_> = <dyn Platform>::on_disk(&*self.files.host, replay).await;
                (replayed, self.metadata) = done?;
            }
            EntryPayload::Normal(proposal) => {
                replayed = proposal.replay(Arc::make_mut(&mut self.metadata))?
            }
        }
        self.meta.last_log_id = Some(entry.log_id);
        self.log.mark_applied(self.meta.last_log_id);
        Ok(replayed)
    }

    /// Saves a snapshot, unless a later one is saved already. A failed write is retried.
    async fn save(&self) -> Snapshot {
        let snapshot = Snapshot { meta: self.meta.clone(), snapshot: self.metadata.clone() };
        let mut saved = self.saved.lock().await;
        let mut is_logged = false;
        while saved.as_ref().is_none_or(|saved| saved.meta.last_log_id < self.meta.last_log_id) {
            let state = (self.meta.clone(), self.metadata.clone());
            match self.files.write_snapshot(state).await {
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
            let replayed = self.apply_one(entry).await?;
            answers.extend(responder.map(|responder| (responder, replayed)));
        }
        self.publish();
        answers.into_iter().for_each(|(responder, replayed)| responder.send(replayed));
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
        tracing::info!("this node was far behind, and has got a snapshot of the metadata");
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
