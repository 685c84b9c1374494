//! One node's part in the cluster. It has a thread of its own, so that no load delays a heartbeat.

mod control;
mod election;
mod formation;
mod lease;
mod life;
mod session;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use chiplog_log::Store;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::timeout;

pub use self::control::Quorum;
pub use self::lease::Lease;
use crate::consensus::{LogStore, Message, Raft};
use crate::peers::{Calls, Hello, Peers};
use crate::{
    Applied, Command, Controller, Defaults, Endpoint, NodeId, Outcome, Refusal, Run, Timing, Voter,
};

/// Why commands came to nothing, or a node did not start.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Storage(#[from] chiplog_log::Error),
    #[error("a majority of the nodes did not confirm it in time; it may still take effect")]
    NoQuorum,
    #[error("{0}")]
    CannotJoin(String),
    #[error("the broker is stopping")]
    Stopped,
}

/// What a node is told when it starts.
pub struct Options {
    /// The nodes, itself included, with their peer addresses. Empty for a single broker.
    pub listed: BTreeMap<NodeId, String>,
    /// Bound to its own peer address.
    pub socket: Option<std::net::TcpListener>,
    /// What peers must know.
    pub secret: String,
    /// The same on all nodes.
    pub timing: Timing,
    /// The same on all nodes.
    pub defaults: Defaults,
    /// Where clients reach it.
    pub endpoint: Endpoint,
    /// Whether a topic without a `durability` of its own is `cached` here.
    pub caches: bool,
    /// The topics whose partitions, unless they are replicated, get directories only when used.
    pub dormant_topics: &'static [&'static str],
}

/// How far the broker has followed the metadata, by the index of [`Applied`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Its replicas have their roles.
    pub followed: u64,
    /// And all of its logs are open.
    pub settled: u64,
    /// Whether a log has lost its end although the last stop was clean.
    pub has_lost: bool,
}

/// A peer's connection that is for the broker.
pub type Guest = (std::net::TcpStream, Hello);

/// The handle of a node's part. Dropping it ends the thread.
pub struct Member {
    node: Arc<Node>,
    runtime: Handle,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

/// What the thread's tasks share.
struct Node {
    me: Voter,
    options: Options,
    store: Store,
    log: LogStore,
    raft: Raft,
    calls: Arc<Calls>,
    applied: watch::Receiver<Applied>,
    progress: watch::Sender<Progress>,
    phase: watch::Sender<Phase>,
    lease: Arc<Lease>,
    /// While it leads the consensus.
    controller: Mutex<Option<Controller>>,
    /// The controller has something to decide.
    news: Notify,
    /// The controller that last answered, and when.
    last_answer: Mutex<Option<(NodeId, Instant)>>,
    /// When a leader last sent entries or a heartbeat.
    last_append: Mutex<Option<Instant>>,
    /// Held while the voters change.
    regrouping: tokio::sync::Mutex<()>,
}

#[derive(Clone, Debug)]
enum Phase {
    /// Its metadata may be old, and nothing may be done by it.
    Joining,
    Registered(Run),
    Serving(Run),
    Leaving(Option<Run>),
    Failed(Error),
}

/// What one node asks of another.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// For this voter, and no other at its address.
    Consensus(Voter, Box<Message>),
    /// This voter's log has lost entries, so it must become another.
    Reverted(Voter),
    /// Whether the node has heard no leader for a while.
    MissesLeader,
    /// For the controller, and passed on to it: make this node a voter.
    Join(Voter, String),
    /// For the controller. With a run, the node can serve. The answer is the committed index.
    Beat(Option<Run>),
    /// For the controller. The answer is the entry's index and the outcomes.
    Propose(Vec<Command>),
    /// For the controller.
    Quorum,
    /// Answered once the node has settled this index.
    Settle(u64),
}

type Outcomes = Vec<Result<Outcome, Refusal>>;

impl Member {
    /// Loads what is stored, and begins to join. Connections for the broker go to `guests`.
    pub fn start(
        store: Store,
        options: Options,
        guests: mpsc::UnboundedSender<Guest>,
    ) -> Result<Self, Error> {
        let ((stop, stopped), (opened, open)) = (oneshot::channel(), std::sync::mpsc::channel());
        let live = move || life::live(store, options, guests, &opened, stopped);
        let thread = thread::Builder::new().name("chiplog-control".into()).spawn(live);
        let thread =
            thread.map_err(|e| Error::CannotJoin(format!("cannot start a thread: {e}")))?;
        match open.recv().unwrap_or(Err(Error::Stopped)) {
            Ok((node, runtime)) => {
                Ok(Self { node, runtime, stop: Some(stop), thread: Some(thread) })
            }
            Err(error) => thread.join().map_or(Err(Error::Stopped), |()| Err(error)),
        }
    }

    /// The metadata, once it is current enough to act on. Fails if the node cannot join.
    pub async fn metadata(&self) -> Result<watch::Receiver<Applied>, Error> {
        self.reach(|phase| !matches!(phase, Phase::Joining)).await?;
        Ok(self.node.applied.clone())
    }

    /// Completes when the node is live, and has the roles that go with that.
    pub async fn serving(&self) -> Result<(), Error> {
        self.reach(|phase| !matches!(phase, Phase::Joining | Phase::Registered(_))).await
    }

    async fn reach(&self, is_reached: impl FnMut(&Phase) -> bool) -> Result<(), Error> {
        match self.node.phase.subscribe().wait_for(is_reached).await.as_deref() {
            Ok(Phase::Failed(error)) => Err(error.clone()),
            Ok(Phase::Leaving(_)) | Err(_) => Err(Error::Stopped),
            Ok(_) => Ok(()),
        }
    }

    /// Where the broker reports.
    pub fn progress(&self) -> &watch::Sender<Progress> {
        &self.node.progress
    }

    /// Whether the node may serve.
    pub fn lease(&self) -> &Arc<Lease> {
        &self.node.lease
    }

    /// The way to other nodes.
    pub fn peers(&self) -> &Arc<Peers> {
        &self.node.calls.peers
    }

    /// Has `commands` applied in order, and answers for each once every live node has acted on
    /// them, or is slow to. With `dry_run`, nothing changes.
    pub async fn submit(
        &self,
        commands: Vec<Command>,
        dry_run: bool,
    ) -> Vec<Result<Outcome, Error>> {
        let count = commands.len();
        if dry_run || count == 0 {
            let mut metadata = (*self.node.applied.borrow().metadata).clone();
            return commands.into_iter().map(|command| Ok(metadata.apply(command)?)).collect();
        }
        let submitted = self.on_own_thread(async move |node| {
            let (index, outcomes) = node.propose(commands).await?;
            tokio::join!(node.settle(index), node.have_others_settle(index));
            Ok(outcomes)
        });
        match submitted.await {
            Ok(outcomes) => outcomes.into_iter().map(|outcome| Ok(outcome?)).collect(),
            Err(error) => vec![Err(error); count],
        }
    }

    /// Like [`submit`](Self::submit), but waits only until this node has applied them.
    pub async fn propose(&self, commands: Vec<Command>) -> Result<Outcomes, Error> {
        self.on_own_thread(async move |node| Ok(node.propose(commands).await?.1)).await
    }

    /// How the consensus stands, by the word of its leader.
    pub async fn quorum(&self) -> Result<Quorum, Error> {
        self.on_own_thread(async |node| {
            let asked = timeout(node.options.timing.lease(), node.insist(|| Request::Quorum));
            asked.await.unwrap_or(Err(Error::NoQuorum))
        })
        .await
    }

    /// Waits until a node that was removed has lost its vote. Until then, stopping it could cost the majority.
    pub async fn await_dismissal(&self, node: NodeId) -> Result<(), Error> {
        let timing = self.node.options.timing;
        let dismissed = async {
            while self.quorum().await?.voters.keys().any(|voter| voter.node == node) {
                tokio::time::sleep(timing.beat() / 4).await;
            }
            Ok(())
        };
        timeout(2 * timing.lease(), dismissed).await.unwrap_or(Err(Error::NoQuorum))
    }

    /// Hands its partitions to other nodes, if they can be reached.
    pub async fn leave(&self) {
        let node = self.node.clone();
        let _ = self.runtime.spawn(async move { node.leave().await }).await;
    }

    async fn on_own_thread<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Arc<Node>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.runtime.spawn(work(self.node.clone())).await.unwrap_or(Err(Error::Stopped))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.stop = None;
        self.thread.take().map(JoinHandle::join);
    }
}

impl Node {
    fn is_single(&self) -> bool {
        self.options.listed.is_empty()
    }

    fn is_leader(&self) -> bool {
        self.raft.server_metrics().borrow().state.is_leader()
    }

    fn members(&self) -> openraft::Membership<Voter, String> {
        self.raft.server_metrics().borrow().membership_config.membership().clone()
    }

    fn voters(&self) -> BTreeSet<Voter> {
        self.members().voter_ids().collect()
    }

    fn metadata(&self) -> Arc<crate::Metadata> {
        self.applied.borrow().metadata.clone()
    }

    /// One try.
    async fn ask_controller<T: DeserializeOwned>(
        self: &Arc<Self>,
        request: Request,
        patience: Duration,
    ) -> std::io::Result<(NodeId, T)> {
        let leader = self.raft.server_metrics().borrow().current_leader;
        let leader = leader.ok_or_else(|| std::io::Error::other("there is no controller"))?;
        let ask = async {
            match leader == self.me {
                true => timeout(patience, self.clone().answer(self.me.node, request)).await?.open(),
                false => self.calls.call(leader.node, &request, patience).await,
            }
        };
        tokio::select! {
            biased;
            answer = ask => Ok((leader.node, answer?)),
            () = self.controller_is_not(Some(leader)) => Err(std::io::Error::other("the controller has changed")),
        }
    }

    async fn controller_is_not(&self, leader: Option<Voter>) {
        if self.raft.server_metrics().wait_for(|now| now.current_leader != leader).await.is_err() {
            std::future::pending().await
        }
    }

    /// Tries for as long as a few elections take. A single broker waits for its disk.
    async fn insist<T: DeserializeOwned>(
        self: &Arc<Self>,
        request: impl Fn() -> Request,
    ) -> Result<T, Error> {
        let timing = self.options.timing;
        let patience = if self.is_single() { Duration::from_hours(1) } else { 5 * timing.session };
        let tries = async {
            loop {
                let leader = self.raft.server_metrics().borrow().current_leader;
                match self.ask_controller(request(), patience).await {
                    Ok((_, answer)) => return answer,
                    Err(_) => _ = timeout(timing.beat() / 2, self.controller_is_not(leader)).await,
                }
            }
        };
        let mut trouble = self.log.trouble.clone();
        trouble.mark_unchanged();
        let failure = async {
            loop {
                trouble.changed().await.ok()?;
                if let Some(error) = trouble.borrow().clone() {
                    return Some(error);
                }
            }
        };
        tokio::select! {
            answer = timeout(patience, tries) => answer.or(Err(Error::NoQuorum)),
            error = failure => Err(error.map_or(Error::Stopped, Error::Storage)),
        }
    }

    /// Returns the entry's index too, once this node has applied it.
    async fn propose(self: &Arc<Self>, commands: Vec<Command>) -> Result<(u64, Outcomes), Error> {
        let (index, outcomes) = self.insist(|| Request::Propose(commands.clone())).await?;
        let _ = timeout(self.options.timing.lease(), self.apply(index)).await;
        Ok((index, outcomes))
    }

    async fn apply(&self, index: u64) {
        let _ = self.applied.clone().wait_for(|applied| applied.index >= index).await;
    }

    /// Opening logs takes as long as it takes, but a node that is cut off never gets to it.
    async fn settle(&self, index: u64) {
        if timeout(self.options.timing.session, self.apply(index)).await.is_ok() {
            let _ = self.progress.subscribe().wait_for(|progress| progress.settled >= index).await;
        }
    }

    async fn have_others_settle(&self, index: u64) {
        let (nodes, request) = (self.metadata().nodes.clone(), Request::Settle(index));
        let others = nodes.0.keys().filter(|&&node| node != self.me.node && nodes.is_live(node));
        let patience = self.options.timing.session;
        join_all(others.map(|&node| self.calls.call::<()>(node, &request, patience))).await;
    }
}
