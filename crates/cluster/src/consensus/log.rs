//! openraft's log. It is kept in memory, and each write appends what is new to `chiplog.consensus`.
//! The file is written whole after a start or a truncation, and when it has doubled.
//!
//! openraft does nothing else while it waits for its log, so it is made to wait only where safety
//! requires that.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use chiplog_log::Error;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::files::{FORMAT, RETRY};
use super::stored::{StoredLog, size_of};
use super::{ConsensusFiles, LogId, RaftEntry, Types, Vote};
use crate::BrokerEpoch;

/// Tells the operator that the leader's log contradicts entries which this node has applied.
pub(crate) const LOST_HISTORY: &str = "the other nodes have lost changes to the metadata that this node has applied. \
    Restart this node to give those changes up. If the start fails with this error, first move chiplog.consensus and chiplog.metadata out of its data directory";
/// One message to a follower has about so many bytes of entries at most, beyond its first.
const MESSAGE_BYTES: usize = 1 << 20;

/// Called once every earlier change is on stable storage.
type OnSaved = Box<dyn FnOnce() + Send>;

struct SharedLog {
    contents: Mutex<StoredLog>,
    /// The format to write. A file keeps its old format until a leader of this version sends
    /// entries.
    format: Mutex<u32>,
    /// The first index of each append that is not on stable storage, oldest first.
    unsaved: watch::Sender<VecDeque<u64>>,
    /// When openraft last finished waiting for the disk. `None` while it is waiting.
    waited: watch::Sender<Option<Instant>>,
    /// The last entry that has been applied.
    applied: Mutex<Option<LogId>>,
    /// Whether the file may have entries that the log has lost.
    is_truncated: AtomicBool,
}

/// openraft's log storage.
#[derive(Clone)]
pub(crate) struct LogStore {
    shared: Arc<SharedLog>,
    saves: mpsc::UnboundedSender<OnSaved>,
    /// Why the last write failed, until one succeeds.
    pub write_error: watch::Receiver<Option<Error>>,
}

impl LogStore {
    /// Loads the log, and starts the task that writes it.
    pub fn open(files: &ConsensusFiles) -> Result<Self, Error> {
        let (format, contents) = files.read_log()?.unwrap_or((FORMAT, StoredLog::default()));
        let shared = Arc::new(SharedLog {
            contents: Mutex::new(contents),
            format: Mutex::new(format),
            unsaved: Default::default(),
            waited: watch::Sender::new(Some(Instant::now())),
            applied: Mutex::default(),
            is_truncated: false.into(),
        });
        let ((saves, queue), (report, write_error)) =
            (mpsc::unbounded_channel(), watch::channel(None));
        tokio::spawn(write_on_request(files.clone(), shared.clone(), queue, report));
        Ok(Self { shared, saves, write_error })
    }

    pub fn is_empty(&self) -> bool {
        self.last().is_none()
    }

    pub fn last(&self) -> Option<LogId> {
        self.shared.contents.lock().last()
    }

    /// The index of the last entry that was purged. The snapshot must cover it.
    pub fn purged(&self) -> u64 {
        self.shared.contents.lock().purged.map_or(0, |id| id.index)
    }

    /// Roughly the bytes of the entries with these `indexes`.
    pub(super) fn size_of(&self, indexes: impl RangeBounds<u64>) -> usize {
        self.shared.contents.lock().range(indexes).map(size_of).sum()
    }

    /// The last entry that lies more than so many `bytes` before the end of the one at `index`.
    pub(super) fn last_beyond(&self, mut bytes: usize, index: u64) -> Option<u64> {
        let contents = self.shared.contents.lock();
        let is_beyond =
            |e: &&RaftEntry| bytes.checked_sub(size_of(e)).map(|left| bytes = left).is_none();
        contents.range(..=index).rev().find(is_beyond).map(|entry| entry.log_id.index)
    }

    /// When openraft last waited for the disk. It handles no messages during such a wait.
    pub fn last_wait(&self) -> Instant {
        self.shared.waited.borrow().unwrap_or_else(Instant::now)
    }

    /// Completes once [`last_wait`](Self::last_wait) is later than `known`.
    pub async fn await_wait_after(&self, known: Instant) {
        let _ = self.shared.waited.subscribe().wait_for(|ended| *ended != Some(known)).await;
    }

    /// Acts as if a wait for the disk had just ended, unless one is in progress.
    pub fn restart_wait_clock(&self) {
        self.shared.waited.send_modify(|ended| *ended = ended.map(|_| Instant::now()));
    }

    /// Completes once the entry at `index` is on this node's disk, and so may be applied. Whatever
    /// a replica has acted on then survives the loss of another node's copy.
    pub(super) async fn await_saved(&self, index: u64) {
        let is_saved = |unsaved: &VecDeque<u64>| unsaved.iter().all(|&first| first > index);
        let _ = self.shared.unsaved.subscribe().wait_for(is_saved).await;
    }

    /// From now on, entries up to `last` must not be truncated.
    pub(super) fn mark_applied(&self, last: Option<LogId>) {
        *self.shared.applied.lock() = last;
    }

    /// Whether a leader that has an entry with this `id` has a different history from the one applied
    /// here. openraft assumes that this cannot happen, and would apply one on top of the other.
    pub fn is_contradicted_by(&self, id: LogId) -> bool {
        self.shared.applied.lock().is_some_and(|last| id.index <= last.index && id > last)
    }

    /// Records that `broker_epoch` is about to replace `latest`. The next write saves this. Returns
    /// whether `latest` began in this directory, and not in another or in a newer copy of it.
    pub fn begin_broker_epoch(
        &self,
        broker_epoch: BrokerEpoch,
        latest: Option<BrokerEpoch>,
    ) -> bool {
        let broker_epochs = &mut self.shared.contents.lock().broker_epochs;
        broker_epochs.retain(|&known| Some(known) == latest && known != broker_epoch);
        broker_epochs.push(broker_epoch);
        broker_epochs.len() > 1
    }

    /// The last broker epoch that ended with a clean shutdown.
    pub fn last_clean_shutdown(&self) -> Option<BrokerEpoch> {
        self.shared.contents.lock().clean_shutdown
    }

    pub async fn record_clean_shutdown(&self, broker_epoch: BrokerEpoch) -> io::Result<()> {
        self.shared.contents.lock().clean_shutdown = Some(broker_epoch);
        self.save().await
    }

    /// Completes once everything so far is on stable storage.
    pub async fn save(&self) -> io::Result<()> {
        let (saved, done) = oneshot::channel();
        let _ = self.saves.send(Box::new(|| _ = saved.send(())));
        done.await.map_err(io::Error::other)
    }

    async fn save_for_openraft(&self) -> io::Result<()> {
        self.shared.waited.send_replace(None);
        let saved = self.save().await;
        self.shared.waited.send_replace(Some(Instant::now()));
        saved
    }
}

/// Retries until a write succeeds, because openraft would stop for good on an error. That is safe,
/// since the write after a failure replaces the whole file.
async fn write_on_request(
    files: ConsensusFiles,
    shared: Arc<SharedLog>,
    mut queue: mpsc::UnboundedReceiver<OnSaved>,
    write_error: watch::Sender<Option<Error>>,
) {
    let (mut waiting, mut last_written) = (Vec::new(), None);
    while !waiting.is_empty() || queue.recv_many(&mut waiting, usize::MAX).await > 0 {
        let written = write(&files, &shared, &mut last_written).await;
        let was_healthy = write_error.send_replace(written.clone().err()).is_none();
        match written {
            Ok(()) => waiting.drain(..).for_each(|saved| saved()),
            Err(error) => {
                if was_healthy {
                    tracing::error!(
                        "{error}; the metadata cannot change until this node can write that file"
                    );
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

/// `last` is the last entry in the file, if the file may be added to.
async fn write(
    files: &ConsensusFiles,
    shared: &SharedLog,
    last: &mut Option<LogId>,
) -> Result<(), Error> {
    let may_add = !shared.is_truncated.swap(false, SeqCst) && *shared.format.lock() == FORMAT;
    if let Some(written) = last.take().filter(|_| may_add) {
        let addition = shared.contents.lock().since(Some(written));
        let reached = addition.last().max(Some(written));
        if files.add_to_log(addition).await? {
            *last = reached;
            return Ok(());
        }
    }
    let (whole, format) = (shared.contents.lock().clone(), *shared.format.lock());
    let reached = whole.last().filter(|_| format == FORMAT);
    files.write_log(format, whole).await.map(|()| *last = reached)
}

/// This node cannot tell whether the change was committed. If it was, two nodes have lost it.
fn report_undone(change: String) {
    tracing::error!(
        "the other nodes lack a metadata change that this node had, so it is undone: {change}. If the change had been confirmed, a node has restarted on an old copy of its disk. Make the change again"
    );
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<RaftEntry>> {
        Ok(self.shared.contents.lock().range(range).cloned().collect())
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<RaftEntry>> {
        let (contents, mut bytes) = (self.shared.contents.lock(), 0);
        let fits = |entry: &&RaftEntry| {
            let before = bytes;
            bytes += size_of(entry);
            before < MESSAGE_BYTES
        };
        Ok(contents.range(start..end).take_while(fits).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.shared.contents.lock().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.shared.contents.lock().purged;
        Ok(LogState { last_purged_log_id, last_log_id: self.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    /// A vote for the same candidate only records that it has won. That is no new promise, so it
    /// can wait for the next write.
    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let before = self.shared.contents.lock().vote.replace(*vote);
        match before.is_some_and(|before| before.leader_id == vote.leader_id) {
            true => Ok(()),
            false => self.save_for_openraft().await,
        }
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
    {
        let (shared, entries) = (self.shared.clone(), Vec::from_iter(entries));
        let first = entries.first().map_or(u64::MAX, |entry| entry.log_id.index);
        shared.contents.lock().entries.extend(entries);
        *shared.format.lock() = FORMAT;
        shared.unsaved.send_modify(|unsaved| unsaved.push_back(first));
        let saved = move || {
            shared.unsaved.send_modify(|unsaved| _ = unsaved.pop_front());
            callback.io_completed(Ok(()));
        };
        self.saves.send(Box::new(saved)).map_err(|_| io::Error::other("the node is stopping"))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let kept = last.map(|id| id.index);
        if kept < self.shared.applied.lock().map(|id| id.index) {
            return Err(io::Error::other(LOST_HISTORY));
        }
        self.shared.contents.lock().entries.retain(|entry| {
            let stays = Some(entry.log_id.index) <= kept;
            if let (false, EntryPayload::Normal(proposal)) = (stays, &entry.payload) {
                proposal.summaries().for_each(report_undone);
            }
            stays
        });
        self.shared.is_truncated.store(true, SeqCst);
        // A snapshot may come next, and the file must not contradict it.
        self.save_for_openraft().await
    }

    /// The entries stay in the file until it is written whole.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.shared.contents.lock().purge(last);
        Ok(())
    }
}
