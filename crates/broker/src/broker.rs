//! Starting and stopping a broker.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::thread::{self, JoinHandle};

use chiplog_cluster::Metadata;
use chiplog_log::transfer::{ADOPTION, KRAFT};
use chiplog_log::{ConfigError, LogName, Store};
use chiplog_transfer::adopt::Takeover;
use tokio::sync::{oneshot, watch};

use crate::node::{self, Node};
use crate::observe::Observer;
use crate::port::{Port, cannot_listen};
use crate::{Settings, server};

/// A running broker. It has its own threads, and stops when it is dropped.
#[derive(Debug)]
pub struct Broker {
    /// Never empty.
    listeners: Vec<(String, SocketAddr)>,
    store: Store,
    stop: watch::Sender<bool>,
    thread: Option<JoinHandle<()>>,
}

/// Why a broker did not start, or did not stop cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Setting(#[from] ConfigError),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: String, source: io::Error },
    #[error(
        "{0:?} has partitions but no chiplog.consensus, so it is not a chiplog broker's directory"
    )]
    Foreign(PathBuf),
    #[error(transparent)]
    Storage(#[from] chiplog_log::Error),
    #[error("cannot start the network threads: {0}")]
    Runtime(io::Error),
    #[error("{0}")]
    Cluster(String),
    #[error("{0}")]
    Adoption(String),
}

/// A broker that is on its way. Await it under any runtime, or drop it to give up.
#[derive(Debug)]
#[must_use = "dropping it stops the broker"]
pub struct Starting {
    broker: Option<Broker>,
    ready: oneshot::Receiver<Result<(), Error>>,
    pub(crate) observer: Observer,
}

impl From<chiplog_cluster::Error> for Error {
    fn from(error: chiplog_cluster::Error) -> Self {
        match error {
            chiplog_cluster::Error::Storage(error) => Self::Storage(error),
            other => Self::Cluster(other.to_string()),
        }
    }
}

impl From<chiplog_transfer::Error> for Error {
    fn from(error: chiplog_transfer::Error) -> Self {
        match error {
            chiplog_transfer::Error::Storage(error) => Self::Storage(error),
            refused => Self::Adoption(refused.to_string()),
        }
    }
}

impl Future for Starting {
    type Output = Result<Broker, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let ended = || Error::Runtime(io::Error::other("they have ended"));
        let started = ready!(Pin::new(&mut self.ready).poll(context)).unwrap_or(Err(ended()));
        let broker = self.broker.take().ok_or_else(ended);
        Poll::Ready(started.and(broker))
    }
}

impl Broker {
    /// Opens the data directory, creating it if need be, and returns once clients can connect. A
    /// node of a cluster waits for the others that it needs.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        pollster::block_on(Self::begin(settings)?)
    }

    /// Like [`start`](Self::start), but without that wait.
    pub fn begin(settings: Settings) -> Result<Starting, Error> {
        let (listeners, peer_address) = (settings.listeners()?, settings.peer_address()?);
        let protection = settings.protection(&listeners)?;
        settings.check()?;
        if is_foreign(&settings.data_dir, peer_address.is_some()) {
            return Err(Error::Foreign(settings.data_dir));
        }
        // The ports come first, so that a start which cannot work leaves nothing behind.
        let ports = listeners.into_iter().map(Port::bind).collect::<Result<Vec<_>, _>>()?;
        let peers = peer_address.map(|peers| {
            let socket = TcpListener::bind((peers.host.as_str(), peers.port));
            socket.and_then(|s| s.set_nonblocking(true).map(|()| s)).map_err(cannot_listen(peers))
        });
        let peers = peers.transpose()?;
        // A node that has yet to join refuses clients, which then try another.
        if peers.is_none() {
            ports.iter().try_for_each(Port::listen_early)?;
        }

        let check = |metadata: &Metadata| settings.mind_rules(metadata);
        let takeover = Takeover::begin(&settings.data_dir, settings.store.node_id, check)?;
        let store = Store::open_with(&settings.data_dir, settings.store_options())?;
        takeover.map(|takeover| takeover.finish(&store)).transpose()?;
        let listeners = Vec::from_iter(ports.iter().map(|p| (p.listener.name.clone(), p.address)));
        let endpoint =
            |p: &Port| (p.listener.name.clone(), node::endpoint(&settings, &p.listener, p.address));
        let endpoints = ports.iter().map(endpoint).collect();
        let (node, guests) = Node::open(settings, store.clone(), endpoints, protection, peers)?;
        let ((stop, stopping), (started, ready)) = (watch::channel(false), oneshot::channel());
        let node = Arc::new(node);
        let observer = Observer::new(&node, ports.iter().map(|p| p.listener.clone()).collect());
        let server = server::Server { node, ports, guests };
        // A runtime cannot be dropped inside another, and the caller may be in one.
        let run = move || server.run(stopping, started);
        let thread = thread::Builder::new().name("chiplog-accept".into()).spawn(run);
        let broker = Self { listeners, store, stop, thread: Some(thread.map_err(Error::Runtime)?) };
        Ok(Starting { broker: Some(broker), ready, observer })
    }

    /// The address of its first listener.
    pub fn address(&self) -> SocketAddr {
        self.listeners[0].1
    }

    /// The name and the address of each listener.
    pub fn listeners(&self) -> impl Iterator<Item = (&str, SocketAddr)> {
        self.listeners.iter().map(|(name, address)| (name.as_str(), *address))
    }

    /// Its data directory.
    pub fn data_dir(&self) -> &Path {
        self.store.dir()
    }

    /// The id of its cluster.
    pub fn cluster_id(&self) -> String {
        self.store.cluster_id()
    }

    /// Hands its partitions to other nodes if there are any, answers what is under way, closes the connections, and leaves the directory clean.
    pub fn stop(mut self) -> Result<(), Error> {
        self.shut_down()
    }

    fn shut_down(&mut self) -> Result<(), Error> {
        self.stop.send_replace(true);
        self.thread.take().map(JoinHandle::join);
        Ok(self.store.close()?)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::error!("{error}");
        }
    }
}

/// Without metadata, every partition there would look like a stray. Kafka's own log counts too. A
/// node that has only lost its metadata gets it from the others.
fn is_foreign(dir: &Path, has_peers: bool) -> bool {
    let is_partition = |name: &str| LogName::from_dir_name(name).is_some() || name == KRAFT;
    let mut entries = dir.read_dir().into_iter().flatten().flatten();
    let is_ours = chiplog_cluster::has_metadata(dir)
        || Store::state_path(dir, ADOPTION).exists()
        || (has_peers && Store::state_path(dir, "ends").exists());
    !is_ours
        && entries.any(|entry| {
            entry.file_name().to_str().is_some_and(is_partition) && entry.path().is_dir()
        })
}
