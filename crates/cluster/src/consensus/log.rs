//! The vote and the entries since the last snapshot: in memory, and whole in `chiplog.consensus`.
//!
//! openraft does nothing else while it waits for its log, so it is made to wait as seldom as is safe.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use chiplog_log::Error;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::Instant;

use super::disk::RETRY;
use super::{Disk, Entry, FORMAT, LogId, Types, Vote, read};
use crate::{Command, Run, json};

pub(super) const STATE: &str = "consensus";
pub(crate) const LOST_HISTORY: &str = "the other nodes have lost changes to the metadata that this node has applied. \
    Restart this node to give those changes up. If the start fails with this error, first move chiplog.consensus and chiplog.metadata out of its data directory";
/// A log of more bytes than this asks for a snapshot.
const LONG: usize = 256 << 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Contents {
    vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub entries: VecDeque<Entry>,
    /// The runs in this directory that the cluster may have as the node's latest.
    runs: Vec<Run>,
    /// The last run that was stopped in good order.
    stopped: Option<Run>,
}

impl Contents {
    /// A log with nothing after what a snapshot covers.
    pub fn after(purged: Option<LogId>, vote: Vote) -> Self {
        Self { vote: Some(vote), purged, ..Self::default() }
    }
}

/// Called once all that came before it is on stable storage.
type Saved = Box<dyn FnOnce() + Send>;

struct Shared {
    contents: Mutex<Contents>,
    /// That of the file. It stays as it was found until a leader of this version sends entries.
    format: Mutex<u32>,
    /// The first index of each append that is not on stable storage, oldest first.
    unsaved: watch::Sender<VecDeque<u64>>,
    /// When openraft last had to wait for the disk, or `None` while it does.
    waited: Mutex<Option<Instant>>,
    /// The last entry that has been applied.
    applied: Mutex<Option<LogId>>,
    is_long: Notify,
}

#[derive(Clone)]
pub(crate) struct LogStore {
    shared: Arc<Shared>,
    saves: mpsc::UnboundedSender<Saved>,
    /// Why the last write failed, until one succeeds.
    pub trouble: watch::Receiver<Option<Error>>,
}

impl LogStore {
    /// It also starts the task that writes.
    pub fn open(disk: &Disk) -> Result<Self, Error> {
        let (format, contents) = read(&disk.store, STATE)?.unwrap_or((FORMAT, Contents::default()));
        let shared = Arc::new(Shared {
            contents: Mutex::new(contents),
            format: Mutex::new(format),
            unsaved: Default::default(),
            waited: Mutex::new(Some(Instant::now())),
            applied: Mutex::default(),
            is_long: Notify::new(),
        });
        let ((saves, queue), (report, trouble)) = (mpsc::unbounded_channel(), watch::channel(None));
        tokio::spawn(write(disk.clone(), shared.clone(), queue, report));
        Ok(Self { shared, saves, trouble })
    }

    pub fn is_empty(&self) -> bool {
        self.last().is_none()
    }

    pub fn last(&self) -> Option<LogId> {
        let contents = self.shared.contents.lock();
        contents.entries.back().map(|entry| entry.log_id).or(contents.purged)
    }

    /// The index up to which the snapshot must stand in for it.
    pub fn purged(&self) -> u64 {
        self.shared.contents.lock().purged.map_or(0, |id| id.index)
    }

    /// Completes when it should be shortened by a snapshot.
    pub async fn grown_long(&self) {
        self.shared.is_long.notified().await
    }

    /// When openraft last waited for the disk, and so heard nobody.
    pub fn last_wait(&self) -> Instant {
        self.shared.waited.lock().unwrap_or_else(Instant::now)
    }

    /// Counts this moment as the end of such a wait, unless one is under way.
    pub fn note_wait(&self) {
        self.shared.waited.lock().iter_mut().for_each(|ended| *ended = Instant::now());
    }

    /// Waits until the entry at `index` may be applied, which is once it is on this node's disk.
    /// So all that a replica has acted on outlives the loss of any other node's copy of it.
    pub(super) async fn admit(&self, index: u64) {
        let is_saved = |unsaved: &VecDeque<u64>| unsaved.iter().all(|&first| first > index);
        let _ = self.shared.unsaved.subscribe().wait_for(is_saved).await;
    }

    /// From now on, entries up to `last` cannot be taken back.
    pub(super) fn note_applied(&self, last: Option<LogId>) {
        *self.shared.applied.lock() = last;
    }

    /// Whether a leader with an entry of this `id` has another history than the one applied here.
    /// openraft takes that for impossible, and would apply the one on top of the other.
    pub fn is_contradicted_by(&self, id: LogId) -> bool {
        self.shared.applied.lock().is_some_and(|last| id.index <= last.index && id > last)
    }

    /// Notes that `run` is about to follow `latest`. Returns whether that was in this directory, and
    /// not in another or in a later state of it. The next write saves this.
    pub fn note_run(&self, run: Run, latest: Option<Run>) -> bool {
        let runs = &mut self.shared.contents.lock().runs;
        runs.retain(|&known| Some(known) == latest && known != run);
        runs.push(run);
        runs.len() > 1
    }

    pub fn stopped_run(&self) -> Option<Run> {
        self.shared.contents.lock().stopped
    }

    pub async fn note_stop(&self, run: Run) -> io::Result<()> {
        self.shared.contents.lock().stopped = Some(run);
        self.save().await
    }

    pub async fn save(&self) -> io::Result<()> {
        let (saved, done) = oneshot::channel();
        let _ = self.saves.send(Box::new(|| _ = saved.send(())));
        done.await.map_err(io::Error::other)
    }

    async fn save_for_openraft(&self) -> io::Result<()> {
        *self.shared.waited.lock() = None;
        let saved = self.save().await;
        *self.shared.waited.lock() = Some(Instant::now());
        saved
    }
}

/// A write replaces the file, so one that has failed can be tried again. openraft would stop for good.
async fn write(
    disk: Disk,
    shared: Arc<Shared>,
    mut queue: mpsc::UnboundedReceiver<Saved>,
    trouble: watch::Sender<Option<Error>>,
) {
    let mut waiting = Vec::new();
    while !waiting.is_empty() || queue.recv_many(&mut waiting, usize::MAX).await > 0 {
        let (bytes, format) = (json(&*shared.contents.lock()), *shared.format.lock());
        if bytes.len() > LONG {
            shared.is_long.notify_one();
        }
        let written = disk.write(STATE, format, || bytes).await;
        let was_well = trouble.send_replace(written.clone().err()).is_none();
        match written {
            Ok(()) => waiting.drain(..).for_each(|saved| saved()),
            Err(error) => {
                if was_well {
                    tracing::error!("{error}; the metadata cannot change until that works");
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

/// This node does not know whether the change was committed. If it was, two nodes have lost it.
fn report_lost(change: String) {
    tracing::error!(
        "the other nodes do not have a change that this one had, so it is undone: {change}. If it was confirmed, a node has gone back to an old copy of its disk; make the change again"
    );
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let contents = self.shared.contents.lock();
        Ok(contents.entries.iter().filter(|e| range.contains(&e.log_id.index)).cloned().collect())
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

    /// That the candidate of the saved vote has won is no new promise, so the next write saves it.
    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let before = self.shared.contents.lock().vote.replace(*vote);
        match before.is_some_and(|before| before.leader_id == vote.leader_id) {
            true => Ok(()),
            false => self.save_for_openraft().await,
        }
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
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
                proposal.commands.iter().filter_map(Command::admin_summary).for_each(report_lost);
            }
            stays
        });
        // A snapshot may come next, and the file must not contradict it.
        self.save_for_openraft().await
    }

    /// The next write takes them out of the file.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut contents = self.shared.contents.lock();
        contents.entries.retain(|entry| entry.log_id.index > last.index);
        contents.purged = contents.purged.max(Some(last));
        Ok(())
    }
}
