//! Deciding what commands change, and putting the decisions in the log.

use std::sync::Arc;

use chiplog_bucket::Platform;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::consensus::{ConsensusView, LogStore, Proposal, Raft, Replayed};
use crate::host::Host;
use crate::member::error::ControlFailure;
use crate::{Command, CommandOutcomes, Metadata};

const NOT_LEADING: &str = "this node does not run the controller";

/// The index of the entry that has the decision, and an outcome for each command.
pub(in crate::member) type Committed = (u64, CommandOutcomes);

/// Decides in order. A decision builds on the one before without waiting for any disk, so a
/// controller whose disk hangs can still fence its own node.
pub(in crate::member) struct Proposer {
    raft: Raft,
    view: ConsensusView,
    log: LogStore,
    host: Arc<dyn Host>,
    waiting: Mutex<Vec<Request>>,
    has_work: Notify,
}

struct Request {
    commands: Vec<Command>,
    reply: oneshot::Sender<Committed>,
}

impl Proposer {
    pub fn new(raft: Raft, view: ConsensusView, log: LogStore, host: Arc<dyn Host>) -> Self {
        Self { raft, view, log, host, waiting: Mutex::default(), has_work: Notify::new() }
    }

    /// Completes once this node has applied the decision.
    pub async fn propose(&self, commands: Vec<Command>) -> Result<Committed, ControlFailure> {
        let (reply, replied) = oneshot::channel();
        self.waiting.lock().push(Request { commands, reply });
        self.has_work.notify_one();
        Ok(replied.await.or(Err(NOT_LEADING))?)
    }

    /// Requests that wait together become one entry. One that fails is dropped, and its sender
    /// tries again.
    pub async fn run(self: Arc<Self>) {
        // `decided` is the metadata after the entries that are `pending`.
        let (mut pending, mut decided) = (FuturesOrdered::new(), None::<Arc<Metadata>>);
        loop {
            tokio::select! {
                biased;
                Some(Replayed(has_taken_effect)) = pending.next() => {
                    decided.take_if(|_| pending.is_empty() || !has_taken_effect);
                }
                () = self.has_work.notified() => {
                    let base = match decided.take() {
                        Some(base) => base,
                        None => self.applied_metadata().await,
                    };
                    let mut requests = std::mem::take(&mut *self.waiting.lock());
                    requests.retain(|request| !request.reply.is_closed());
                    if requests.is_empty() || !self.view.is_leader() {
                        decided = Some(base).filter(|_| !pending.is_empty());
                        continue;
                    }
                    let (metadata, proposal, outcomes) = self.decide(base, &mut requests).await;
                    decided = Some(metadata);
                    pending.push_back(self.commit(proposal, requests, outcomes));
                }
            }
        }
    }

    /// Entries of version 1 change the metadata but not its revision, so the first decision must
    /// wait for them.
    async fn applied_metadata(&self) -> Arc<Metadata> {
        let (mut applied, leader) = (self.view.applied().clone(), self.view.leader());
        let last = || self.log.last().map_or(0, |id| id.index);
        let is_ready = |now: &crate::Applied| now.metadata.revision != 0 || now.index >= last();
        if self.view.is_leader() {
            tokio::select! {
                biased;
                _ = applied.wait_for(is_ready) => return self.view.metadata(),
                () = self.view.await_leader_change(leader) => {}
            }
        }
        self.waiting.lock().clear();
        self.view.metadata()
    }

    /// Returns the metadata after the decision, and the outcomes for each request.
    async fn decide(
        &self,
        mut metadata: Arc<Metadata>,
        requests: &mut [Request],
    ) -> (Arc<Metadata>, Proposal, Vec<CommandOutcomes>) {
        let counts = Vec::from_iter(requests.iter().map(|request| request.commands.len()));
        let commands = requests.iter_mut().flat_map(|r| std::mem::take(&mut r.commands)).collect();
        let revision = (u128::from_be_bytes(self.host.random().0) as u64).max(1);
        let decide = move || {
            let (proposal, all) =
                Proposal::decide(Arc::make_mut(&mut metadata), commands, revision);
            let mut all = all.into_iter();
            let outcomes = counts.into_iter().map(|count| all.by_ref().take(count).collect());
            (metadata, proposal, outcomes.collect())
        };
        <dyn Platform>::on_disk(&*self.host, decide).await
    }

    async fn commit(
        &self,
        proposal: Proposal,
        requests: Vec<Request>,
        outcomes: Vec<CommandOutcomes>,
    ) -> Replayed {
        let written = self.raft.client_write(proposal).await.ok();
        let Some(written) = written.filter(|written| written.data == Replayed(true)) else {
            return Replayed(false);
        };
        for (request, outcomes) in requests.into_iter().zip(outcomes) {
            let _ = request.reply.send((written.log_id.index, outcomes));
        }
        written.data
    }
}
