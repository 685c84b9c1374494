//! The broker's handle of its member, and the member's thread.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use chiplog_log::internal::LogDirs;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};

use super::context::MemberContext;
use super::parts::MemberParts;
use super::phase::Phase;
use super::{BrokerProgress, Error, Lease, MemberOptions, PeerConnection};
use crate::host::System;
use crate::peers::{Calls, Peers, Purpose};
use crate::rpc::ControlRequest;
use crate::{Applied, Command, CommandOutcome, CommandOutcomes, Metadata, NodeId, Pace, Quorum};

/// The result of work that has begun on the member's thread. It is boxed, so that callers in other
/// crates do not compile that work, and openraft with it, a second time.
type MemberTask<T> = BoxFuture<'static, Result<T, Error>>;

/// The broker's handle of this node's part in the cluster. Dropping it ends the member's thread.
pub struct ClusterMember {
    parts: Arc<MemberParts>,
    runtime: Handle,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl ClusterMember {
    /// Loads the stored metadata, and begins to join the cluster. Connections from peers that are
    /// meant for the broker are sent to `broker`.
    pub fn start(
        dirs: LogDirs,
        options: MemberOptions,
        broker: mpsc::UnboundedSender<PeerConnection>,
    ) -> Result<Self, Error> {
        let ((stop, stopped), (opened, open)) = (oneshot::channel(), std::sync::mpsc::channel());
        let run = move || run_thread(dirs, options, broker, &opened, stopped);
        let thread = thread::Builder::new().name("chiplog-control".into()).spawn(run);
        let thread =
            thread.map_err(|e| Error::CannotJoin(format!("cannot start a thread: {e}")))?;
        match open.recv().unwrap_or(Err(Error::Stopped)) {
            Ok((parts, runtime)) => {
                Ok(Self { parts, runtime, stop: Some(stop), thread: Some(thread) })
            }
            Err(error) => thread.join().map_or(Err(Error::Stopped), |()| Err(error)),
        }
    }

    /// The handle of a member whose runtime the caller drives.
    #[cfg(test)]
    pub(crate) fn on(runtime: Handle, parts: Arc<MemberParts>) -> Self {
        Self { parts, runtime, stop: None, thread: None }
    }

    /// The index of the last entry in the log, and of the last entry that was applied.
    #[cfg(test)]
    pub(crate) fn indexes(&self) -> (u64, u64) {
        let MemberParts { log, view, .. } = &*self.parts;
        (log.last().map_or(0, |id| id.index), view.applied().borrow().index)
    }

    /// The metadata, once the node has registered and may act on it. Fails if the node cannot join.
    pub async fn metadata(&self) -> Result<watch::Receiver<Applied>, Error> {
        self.await_phase(|phase| !matches!(phase, Phase::Joining)).await?;
        Ok(self.parts.view.applied().clone())
    }

    /// Completes when the node is unfenced, and its replicas have the roles that follow from that.
    pub async fn serving(&self) -> Result<(), Error> {
        self.await_phase(|phase| !matches!(phase, Phase::Joining | Phase::Registered(_))).await
    }

    /// Where the broker reports how far it has followed the metadata.
    pub fn progress(&self) -> &watch::Sender<BrokerProgress> {
        self.parts.progress.local()
    }

    /// Says whether the node may serve.
    pub fn lease(&self) -> &Arc<Lease> {
        &self.parts.lease
    }

    /// Connects to other nodes.
    pub fn peers(&self) -> &Arc<Peers> {
        &self.parts.peers
    }

    /// Whether a majority of the nodes has agreed on the time in recent heartbeats.
    pub fn has_agreed_time(&self) -> bool {
        self.parts.clock.has_agreed_time()
    }

    /// Stretches timeouts by how slow the cluster's disks are.
    pub fn pace(&self) -> &Pace {
        &self.parts.context.pace
    }

    /// Applies `commands` in order, and returns a result for each. It waits until every unfenced
    /// node has acted on them, or has taken too long. With `dry_run`, nothing changes.
    pub async fn submit(
        &self,
        commands: Vec<Command>,
        dry_run: bool,
    ) -> Vec<Result<CommandOutcome, Error>> {
        let count = commands.len();
        if dry_run || count == 0 {
            let mut metadata = (*self.parts.view.metadata()).clone();
            return commands.into_iter().map(|command| Ok(metadata.apply(command)?)).collect();
        }
        match self.propose_to_all(commands).await {
            Ok(outcomes) => outcomes.into_iter().map(|outcome| Ok(outcome?)).collect(),
            Err(error) => vec![Err(error); count],
        }
    }

    /// Like [`submit`](Self::submit), but waits only until this node has applied the commands.
    pub fn propose(&self, commands: Vec<Command>) -> MemberTask<CommandOutcomes> {
        self.on_own_thread(async move |parts| Ok(parts.channel.propose(commands).await?.1))
    }

    /// Like [`propose`](Self::propose), but also waits until this node's broker has acted on them.
    pub fn propose_and_follow(&self, commands: Vec<Command>) -> MemberTask<CommandOutcomes> {
        self.on_own_thread(async move |parts| {
            let (index, outcomes) = parts.channel.propose(commands).await?;
            parts.progress.await_logs_open(index).await;
            Ok(outcomes)
        })
    }

    /// Waits until every unfenced node has acted on what this node has applied, or has taken too long.
    pub fn await_all_nodes(&self) -> MemberTask<()> {
        self.on_own_thread(async |parts| {
            let index = parts.view.applied().borrow().index;
            parts.progress.await_logs_open_everywhere(index).await;
            Ok(())
        })
    }

    /// The metadata as far as this node has applied it. Its broker may not have acted on it yet.
    pub fn applied_metadata(&self) -> Arc<Metadata> {
        self.parts.view.metadata()
    }

    /// The same, once it has all that was committed before this call.
    pub async fn current_metadata(&self) -> Result<Applied, Error> {
        let committed = self.quorum().await?.committed;
        let applied = self.parts.view.applied().borrow().clone();
        (applied.index + 1 >= committed).then_some(applied).ok_or(Error::NoQuorum)
    }

    /// Asks the controller for the state of the consensus, and lets this node catch up with it.
    pub fn quorum(&self) -> MemberTask<Quorum> {
        self.on_own_thread(async |parts| {
            let MemberContext { pace, timing, .. } = &parts.context;
            let call = parts.channel.call(|| ControlRequest::DescribeQuorum);
            let quorum: Quorum =
                pace.within(timing.lease(), call).await.unwrap_or(Err(Error::NoQuorum))?;
            pace.within(timing.lease(), parts.progress.await_logs_open(quorum.committed - 1)).await;
            Ok(quorum)
        })
    }

    /// Waits until a removed node is no longer a voter. Until then, stopping that node could cost
    /// the cluster its majority.
    pub async fn await_voter_removal(&self, node: NodeId) -> Result<(), Error> {
        let timing = self.parts.context.timing;
        let removed = async {
            while self.quorum().await?.voters.keys().any(|voter| voter.node == node) {
                tokio::time::sleep(timing.retry_interval() / 4).await;
            }
            Ok(())
        };
        self.pace().within(2 * timing.lease(), removed).await.unwrap_or(Err(Error::NoQuorum))
    }

    /// Has the partitions that stop with this node take no more writes, so that a restore point can
    /// have all of them. Returns whether the whole cluster stops. The node must shut down afterwards.
    pub fn announce_stop(&self) -> MemberTask<bool> {
        self.on_own_thread(async |parts| parts.shutdown.announce().await)
    }

    /// Hands this node's partitions and the controller to other nodes, if they can be reached.
    /// [Drain](crate::Replica::drain) the replicas first.
    pub fn controlled_shutdown(&self) -> BoxFuture<'static, ()> {
        let parts = self.parts.clone();
        self.runtime.spawn(async move { parts.shutdown.hand_over().await }).map(drop).boxed()
    }

    fn propose_to_all(&self, commands: Vec<Command>) -> MemberTask<CommandOutcomes> {
        self.on_own_thread(async move |parts| {
            let (index, outcomes) = parts.channel.propose(commands).await?;
            parts.progress.await_logs_open_everywhere(index).await;
            Ok(outcomes)
        })
    }

    async fn await_phase(&self, is_reached: impl FnMut(&Phase) -> bool) -> Result<(), Error> {
        match self.parts.phase.clone().wait_for(is_reached).await.as_deref() {
            Ok(Phase::Failed(error)) => Err(error.clone()),
            Ok(Phase::Resigning(_) | Phase::ShuttingDown(_)) | Err(_) => Err(Error::Stopped),
            Ok(_) => Ok(()),
        }
    }

    fn on_own_thread<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Arc<MemberParts>) -> F,
    ) -> MemberTask<T>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let task = self.runtime.spawn(work(self.parts.clone()));
        task.map(|ended| ended.unwrap_or(Err(Error::Stopped))).boxed()
    }
}

impl Drop for ClusterMember {
    fn drop(&mut self) {
        self.stop = None;
        self.thread.take().map(JoinHandle::join);
    }
}

/// The member's thread. It reports to `opened` once, and then runs until `stopped` completes.
fn run_thread(
    dirs: LogDirs,
    mut options: MemberOptions,
    broker: mpsc::UnboundedSender<PeerConnection>,
    opened: &std::sync::mpsc::Sender<Result<(Arc<MemberParts>, Handle), Error>>,
    stopped: oneshot::Receiver<()>,
) {
    let cannot_start = |error: std::io::Error| Error::CannotJoin(format!("cannot start: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let ran = runtime.map_err(cannot_start).and_then(|runtime| {
        runtime.block_on(async {
            let socket = options.socket.take().map(TcpListener::from_std).transpose();
            let socket = socket.map_err(cannot_start)?;
            let connect = |peers| Arc::new(Calls::new(peers, Purpose::Control)) as _;
            let parts =
                Arc::new(MemberParts::open(dirs, options, Arc::new(System), connect).await?);
            let _ = opened.send(Ok((parts.clone(), Handle::current())));
            socket.map(|socket| tokio::spawn(Arc::new(parts.listener(broker)).run(socket)));
            parts.run(stopped).await;
            Ok(())
        })
    });
    if let Err(error) = ran {
        let _ = opened.send(Err(error));
    }
}
