//! One node's part in the cluster. It has a thread of its own, so that no load delays a heartbeat.

mod answers;
mod control;
mod election;
mod formation;
mod lease;
mod life;
mod reports;
mod requests;
mod session;
mod vitals;
mod voters;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use chiplog_log::Store;
use chiplog_security::tls::Stream;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::Instant;

pub use self::answers::Quorum;
use self::election::Bar;
pub use self::lease::Lease;
use self::reports::Reports;
pub(crate) use self::requests::Request;
use self::vitals::Vitals;
use crate::consensus::{LogStore, Network, Raft, Vote};
use crate::host::Host;
use crate::peers::{Hello, Peers, Protection};
use crate::{
    Applied, Command, Controller, Defaults, Endpoints, NodeId, Outcome, Outcomes, Pace, Refusal,
    Run, Timing, Voter,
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

/// Why a request is not granted. The node that asked gets only its text.
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// What a node is told when it starts.
pub struct Options {
    /// The nodes, itself included, with their peer addresses. Empty for a single broker.
    pub listed: BTreeMap<NodeId, String>,
    /// Bound to its own peer address.
    pub socket: Option<std::net::TcpListener>,
    /// What protects the connections to peers.
    pub protection: Arc<Protection>,
    /// The same on all nodes.
    pub timing: Timing,
    /// Its settings for topics.
    pub defaults: Defaults,
    /// Where clients reach it.
    pub endpoints: Endpoints,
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

/// A peer's connection that is for the broker, which must [`rehome`](Stream::rehome) it.
pub type Guest = (Stream, Hello);

/// The handle of a node's part. Dropping it ends the thread.
pub struct Member {
    node: Arc<Node>,
    runtime: Handle,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

/// What the thread's tasks share.
pub(crate) struct Node {
    me: Voter,
    options: Options,
    store: Store,
    log: LogStore,
    raft: Raft,
    network: Network,
    host: Arc<dyn Host>,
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
    /// What the nodes have said while it led.
    reports: Mutex<Reports>,
    /// The latest vote that any leader has sent. openraft tells of it only once that is saved.
    heard_leader: watch::Sender<Option<Vote>>,
    bar: Mutex<Bar>,
    vitals: Mutex<Vitals>,
    /// Held while the voters change.
    regrouping: tokio::sync::Mutex<()>,
}

#[derive(Clone, Debug)]
enum Phase {
    /// Its metadata may be old, and nothing may be done by it.
    Joining,
    Registered(Run),
    Serving(Run),
    /// It is handing the controller over, and takes no proposals.
    Resigning(Run),
    Leaving(Option<Run>),
    Failed(Error),
}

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

    /// The handle of a node whose runtime the caller drives.
    #[cfg(test)]
    pub(crate) fn on(runtime: Handle, node: Arc<Node>) -> Self {
        Self { node, runtime, stop: None, thread: None }
    }

    /// The index of the last entry that it has, and of the last that it has applied.
    #[cfg(test)]
    pub(crate) fn indexes(&self) -> (u64, u64) {
        (self.node.log.last().map_or(0, |id| id.index), self.node.applied.borrow().index)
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
            Ok(Phase::Resigning(_) | Phase::Leaving(_)) | Err(_) => Err(Error::Stopped),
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
        &self.node.network.peers
    }

    /// Whether a majority of the nodes agreed on the time when the controller last answered.
    pub fn has_agreed_time(&self) -> bool {
        self.node.vitals.lock().has_time()
    }

    /// How slow the cluster's disks are.
    pub fn pace(&self) -> &Pace {
        self.node.pace()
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

    /// How the consensus stands, by the word of its leader. This node's metadata is then as current.
    pub async fn quorum(&self) -> Result<Quorum, Error> {
        self.on_own_thread(async |node| {
            let (pace, lease) = (node.pace(), node.options.timing.lease());
            let asked = pace.within(lease, node.insist(|| Request::Quorum));
            let quorum: Quorum = asked.await.unwrap_or(Err(Error::NoQuorum))?;
            pace.within(lease, node.settle(quorum.committed - 1)).await;
            Ok(quorum)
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
        self.pace().within(2 * timing.lease(), dismissed).await.unwrap_or(Err(Error::NoQuorum))
    }

    /// Has other nodes take over its partitions and the controller, if they can be reached. The
    /// partitions should be drained by now.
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
    fn pace(&self) -> &Pace {
        &self.network.pace
    }

    fn is_single(&self) -> bool {
        self.options.listed.is_empty()
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.raft.server_metrics().borrow_watched().state.is_leader()
    }

    fn leader(&self) -> Option<Voter> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let heard = self.heard_leader.borrow().filter(|heard| *heard > metrics.vote);
        heard.map(|vote| vote.leader_id.node_id).or(metrics.current_leader)
    }

    fn members(&self) -> openraft::Membership<Voter, String> {
        self.raft.server_metrics().borrow_watched().membership_config.membership().clone()
    }

    fn voters(&self) -> BTreeSet<Voter> {
        self.members().voter_ids().collect()
    }

    fn metadata(&self) -> Arc<crate::Metadata> {
        self.applied.borrow().metadata.clone()
    }
}
