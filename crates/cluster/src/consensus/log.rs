//! The vote and the entries since the last snapshot: in memory, and whole in `chiplog.consensus`.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::sync::Arc;

use chiplog_log::{Error, Store};
use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{Entry, LogId, LogState, RaftLogReader, Vote};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::{FORMAT, RETRY, Stored, Types, Voter, failed, read};
use crate::{Run, json};

pub(super) const STATE: &str = "consensus";
/// A log of more bytes than this asks for a snapshot.
const LONG: usize = 256 << 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Contents {
    vote: Option<Vote<Voter>>,
    pub purged: Option<LogId<Voter>>,
    pub entries: VecDeque<Entry<Types>>,
    /// The runs in this directory that the cluster may have as the node's latest.
    runs: Vec<Run>,
    /// The last run that was stopped in good order.
    stopped: Option<Run>,
}

impl Contents {
    /// A log with nothing after what a snapshot covers.
    pub fn after(purged: Option<LogId<Voter>>, vote: Vote<Voter>) -> Self {
        Self { vote: Some(vote), purged, ..Self::default() }
    }
}

/// Told once all that came before it is on stable storage.
type Saved = oneshot::Sender<()>;

#[derive(Clone)]
pub(crate) struct LogStore {
    stored: Arc<Mutex<Contents>>,
    saves: mpsc::UnboundedSender<Saved>,
    /// Why the last write failed, until one succeeds.
    pub trouble: watch::Receiver<Option<Error>>,
    pub is_long: Arc<Notify>,
}

impl LogStore {
    /// It also starts the task that writes.
    pub fn open(store: &Store) -> Result<Self, Error> {
        let stored = Arc::new(Mutex::new(read(store, STATE)?.unwrap_or_default()));
        let ((saves, queue), (report, trouble)) = (mpsc::unbounded_channel(), watch::channel(None));
        let is_long = Arc::new(Notify::new());
        tokio::spawn(write(store.clone(), stored.clone(), queue, report, is_long.clone()));
        Ok(Self { stored, saves, trouble, is_long })
    }

    pub fn is_empty(&self) -> bool {
        let stored = self.stored.lock();
        stored.entries.is_empty() && stored.purged.is_none()
    }

    /// The index up to which the snapshot must stand in for it.
    pub fn purged(&self) -> u64 {
        self.stored.lock().purged.map_or(0, |id| id.index)
    }

    /// openraft has a leader that restarts lead on at once. Not knowing what it had committed, it
    /// would vouch for old metadata. So it must be elected again.
    pub fn abdicate(&self, me: Voter) {
        if let Some(vote) = self.stored.lock().vote.as_mut().filter(|v| v.leader_id.node_id == me) {
            vote.committed = false;
        }
    }

    /// Notes that `run` is about to follow `latest`. Returns whether that was in this directory, and
    /// not in another or in a later state of it. The next write saves this.
    pub fn note_run(&self, run: Run, latest: Option<Run>) -> bool {
        let runs = &mut self.stored.lock().runs;
        runs.retain(|&known| Some(known) == latest && known != run);
        runs.push(run);
        runs.len() > 1
    }

    pub fn stopped_run(&self) -> Option<Run> {
        self.stored.lock().stopped
    }

    pub async fn note_stop(&self, run: Run) -> Stored<()> {
        self.stored.lock().stopped = Some(run);
        self.save().await
    }

    pub async fn save(&self) -> Stored<()> {
        let (saved, done) = oneshot::channel();
        let _ = self.saves.send(saved);
        done.await.map_err(failed)
    }
}

/// A write replaces the file, so one that has failed can be tried again. openraft would stop for good.
async fn write(
    store: Store,
    stored: Arc<Mutex<Contents>>,
    mut queue: mpsc::UnboundedReceiver<Saved>,
    trouble: watch::Sender<Option<Error>>,
    is_long: Arc<Notify>,
) {
    let mut waiting = Vec::new();
    while !waiting.is_empty() || queue.recv_many(&mut waiting, usize::MAX).await > 0 {
        let (store, bytes) = (store.clone(), json(&*stored.lock()));
        if bytes.len() > LONG {
            is_long.notify_one();
        }
        let write = tokio::task::spawn_blocking(move || store.write_state(STATE, FORMAT, &bytes));
        let Ok(written) = write.await else { return };
        let was_well = trouble.send_replace(written.clone().err()).is_none();
        match written {
            Ok(()) => waiting.drain(..).for_each(|saved| _ = saved.send(())),
            Err(error) => {
                if was_well {
                    tracing::error!("{error}; the metadata cannot change until that works");
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> Stored<Vec<Entry<Types>>> {
        let stored = self.stored.lock();
        Ok(stored.entries.iter().filter(|e| range.contains(&e.log_id.index)).cloned().collect())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Stored<LogState<Types>> {
        let stored = self.stored.lock();
        let last_log_id = stored.entries.back().map(|entry| entry.log_id).or(stored.purged);
        Ok(LogState { last_purged_log_id: stored.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn read_vote(&mut self) -> Stored<Option<Vote<Voter>>> {
        Ok(self.stored.lock().vote)
    }

    async fn save_vote(&mut self, vote: &Vote<Voter>) -> Stored<()> {
        self.stored.lock().vote = Some(*vote);
        self.save().await
    }

    async fn append<I>(&mut self, entries: I, callback: LogFlushed<Types>) -> Stored<()>
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
    {
        self.stored.lock().entries.extend(entries);
        self.save().await.map(|()| callback.log_io_completed(Ok(())))
    }

    async fn truncate(&mut self, first: LogId<Voter>) -> Stored<()> {
        self.stored.lock().entries.retain(|entry| entry.log_id.index < first.index);
        self.save().await
    }

    /// The next write takes them out of the file.
    async fn purge(&mut self, last: LogId<Voter>) -> Stored<()> {
        let mut stored = self.stored.lock();
        stored.entries.retain(|entry| entry.log_id.index > last.index);
        stored.purged = stored.purged.max(Some(last));
        Ok(())
    }
}
