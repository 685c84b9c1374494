//! The thread: opening what is stored, running the tasks, and stopping in good order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Store;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;

use super::{Error, Guest, Lease, Node, Options, Phase, Request};
use crate::consensus::{self, Disk, Network, Raft};
use crate::host::{Host, System};
use crate::peers::{self, Peers, Purpose};
use crate::{Applied, NodeId, Voter};

/// How long a stop waits for the disk.
const LAST_WRITE: Duration = Duration::from_secs(10);
/// How many connections may be in their handshake. Beyond that, the oldest is closed.
const STRANGERS: usize = 64;

pub(super) fn live(
    store: Store,
    mut options: Options,
    guests: mpsc::UnboundedSender<Guest>,
    opened: &std::sync::mpsc::Sender<Result<(Arc<Node>, Handle), Error>>,
    stopped: oneshot::Receiver<()>,
) {
    let broken = |error: std::io::Error| Error::CannotJoin(format!("cannot start: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let lived = runtime.map_err(broken).and_then(|runtime| {
        runtime.block_on(async {
            let socket = options.socket.take().map(TcpListener::from_std).transpose();
            let socket = socket.map_err(broken)?;
            let node = Node::open(store, options, Arc::new(System)).await?;
            let _ = opened.send(Ok((node.clone(), Handle::current())));
            socket.map(|socket| tokio::spawn(node.clone().listen(socket, guests)));
            node.run(stopped).await;
            Ok(())
        })
    });
    if let Err(error) = lived {
        let _ = opened.send(Err(error));
    }
}

impl Node {
    pub(crate) async fn open(
        store: Store,
        options: Options,
        host: Arc<dyn Host>,
    ) -> Result<Arc<Self>, Error> {
        let (publisher, applied) = watch::channel(Applied::default());
        let (has_peers, disk) = (options.listed.len() > 1, Disk::new(store.clone(), host.clone()));
        if has_peers {
            store.agree_on_time(None);
        }
        // Its old self may have voted, so it must never be taken for that.
        let start_afresh = || consensus::forget_everything(&store, host.random());
        if has_peers && consensus::is_new(&store) {
            start_afresh()?;
        }
        let open = || consensus::open(&disk, host.version(), &publisher);
        let (log, machine) = match open() {
            Err(error) if has_peers && consensus::is_loss(&error) => {
                tracing::error!("{error}; this node gets the metadata from the others");
                start_afresh().and_then(|()| open())
            }
            opened => opened,
        }?;
        let me = Voter { node: NodeId(store.node_id()), directory: store.directory_id()? };
        let timing = options.timing;
        let peers = Peers::new(me, &options.listed, options.protection.clone(), timing.session);
        let peers = Arc::new(peers);
        let transport = host.transport(peers.clone());
        let network = Network { peers, transport, pace: disk.pace, timing };
        let config = Arc::new(consensus::config(timing, !options.listed.is_empty()));
        let raft = Raft::new(me, config, network.clone(), log.clone(), machine).await;
        let raft = raft.map_err(|error| Error::CannotJoin(error.to_string()))?;
        let node = Self {
            me,
            options,
            store,
            log,
            raft,
            network,
            host,
            applied,
            progress: Default::default(),
            phase: watch::Sender::new(Phase::Joining),
            lease: Arc::new(Lease::new()),
            controller: Default::default(),
            news: Default::default(),
            last_answer: Default::default(),
            reports: Default::default(),
            vitals: Default::default(),
            heard_leader: Default::default(),
            bar: Default::default(),
            regrouping: Default::default(),
        };
        if !node.is_blank() {
            node.enter();
        }
        Ok(Arc::new(node))
    }

    /// Does its part until `stopped` completes.
    pub(crate) async fn run(self: Arc<Self>, stopped: impl Future) {
        tokio::spawn(self.clone().shorten_log());
        tokio::spawn(self.clone().mind_other_logs());
        tokio::spawn(self.clone().pace_elections());
        tokio::spawn(self.clone().control());
        let session = tokio::spawn(self.clone().hold_session());
        stopped.await;
        session.abort();
        self.close().await;
    }

    async fn listen(self: Arc<Self>, socket: TcpListener, guests: mpsc::UnboundedSender<Guest>) {
        let mut strangers = VecDeque::<oneshot::Sender<()>>::new();
        loop {
            match socket.accept().await {
                Ok((stream, _)) => {
                    let (patience, dismissal) = oneshot::channel();
                    strangers.retain(|stranger| !stranger.is_closed());
                    strangers.drain(..usize::from(strangers.len() == STRANGERS));
                    strangers.push_back(patience);
                    tokio::spawn(self.clone().receive(stream, dismissal, guests.clone()));
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    tracing::warn!("cannot accept a peer's connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn receive(
        self: Arc<Self>,
        socket: TcpStream,
        dismissal: oneshot::Receiver<()>,
        guests: mpsc::UnboundedSender<Guest>,
    ) {
        let accepted = tokio::select! {
            accepted = self.network.peers.accept(socket) => accepted,
            _ = dismissal => return,
        };
        let Ok((stream, hello)) = accepted else { return };
        let (caller, mut has_beaten) = (hello.voter.node, false);
        if self.voters().contains(&hello.voter) {
            self.network.peers.learn(caller, &hello.address);
        }
        match hello.purpose {
            Purpose::Probe => {}
            Purpose::Broker | Purpose::Follow(_) => {
                // Until the broker serves, nobody would answer it.
                if !matches!(*self.phase.borrow(), Phase::Joining) {
                    let _ = guests.send((stream, hello));
                }
            }
            Purpose::Control => {
                let handle = |request| {
                    has_beaten |= matches!(request, Request::Beat(_));
                    self.clone().answer(caller, request)
                };
                peers::serve(stream, handle).await;
                if has_beaten {
                    self.check_on(caller).await;
                }
            }
        }
    }

    async fn shorten_log(self: Arc<Self>) {
        loop {
            self.log.grown_long().await;
            let _ = self.raft.trigger().snapshot().await;
        }
    }

    /// A run counts as stopped cleanly only if it was registered. Otherwise the doubts about the
    /// run before it still stand.
    async fn close(&self) {
        let _ = self.pace().within(LAST_WRITE, self.raft.shutdown()).await;
        let run = self.phase.send_replace(Phase::Leaving(None)).run();
        if let Some(run) = run {
            let _ = self.pace().within(LAST_WRITE, self.log.note_stop(run)).await;
        }
    }
}
