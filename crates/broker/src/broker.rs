//! What a program holds of a broker: starting, halting and stopping it.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::observe::Observer;
use crate::port::Port;
use crate::run::BrokerRun;
use crate::sockets::Sockets;
use crate::{Error, Settings};

/// A broker. It has its own threads, and stops when it is dropped.
#[derive(Debug)]
pub struct Broker {
    /// `None` while it is halted. It comes first, so that it ends before its directory is deleted.
    run: Option<BrokerRun>,
    settings: Settings,
    /// Never empty.
    listeners: Vec<(String, SocketAddr)>,
    cluster_id: String,
    _placeholders: Vec<TcpSocket>,
    _temporary_dir: Option<TempDir>,
}

/// A broker that is on its way. Await it under any runtime, or drop it to give up.
#[must_use = "dropping it stops the broker"]
pub struct Starting {
    broker: BoxFuture<'static, Result<Broker, Error>>,
    pub(crate) observer: Observer,
}

impl Broker {
    /// Starts a [throwaway broker](Settings::temporary) on a free port.
    pub fn temporary() -> Result<Self, Error> {
        Self::start(Settings::temporary())
    }

    /// Opens the data directory, creating it if need be, and returns once clients can connect. A
    /// node of a cluster waits for the others that it needs.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        pollster::block_on(Self::begin(settings)?)
    }

    /// Like [`start`](Self::start), but without that wait.
    pub fn begin(mut settings: Settings) -> Result<Starting, Error> {
        // The ports come first, so that a start which cannot work leaves nothing behind.
        let sockets = Sockets::bind(&settings, &[])?;
        let ports = &sockets.ports;
        let _placeholders = ports.iter().filter_map(Port::placeholder).collect();
        let listeners = Vec::from_iter(ports.iter().map(|p| (p.listener.name.clone(), p.address)));
        let dir = settings.is_temporary().then(|| TempDir::with_prefix("chiplog-"));
        let dir = dir.transpose().map_err(Error::Temporary)?;
        dir.iter().for_each(|dir| _ = settings.data_dir(dir.path()));

        let (run, ready) = BrokerRun::begin(settings.clone(), sockets)?;
        // A restart must not follow the working directory, or bring back a deleted topic.
        let given = run.dirs.all().take(settings.data_dirs.len());
        settings.data_dirs = given.map(|dir| dir.path().into()).collect();
        settings.topics.clear();
        let (dirs, observer) = (run.dirs.clone(), run.observer.clone());
        let (run, cluster_id) = (Some(run), String::new());
        let mut broker =
            Self { run, settings, listeners, cluster_id, _placeholders, _temporary_dir: dir };
        let broker = async move {
            ready.await?;
            // A new node learns it when it joins.
            broker.cluster_id = dirs.identity().cluster_id();
            Ok(broker)
        };
        Ok(Starting { broker: broker.boxed(), observer })
    }

    /// The address of its first listener.
    pub fn address(&self) -> SocketAddr {
        self.listeners[0].1
    }

    /// The name and the address of each listener.
    pub fn listeners(&self) -> impl Iterator<Item = (&str, SocketAddr)> {
        self.listeners.iter().map(|(name, address)| (name.as_str(), *address))
    }

    /// Its data directory, or the first of them.
    pub fn data_dir(&self) -> &Path {
        &self.settings.data_dirs[0]
    }

    /// Each of its data directories.
    pub fn data_dirs(&self) -> impl Iterator<Item = &Path> {
        self.settings.data_dirs.iter().map(AsRef::as_ref)
    }

    /// The id of its cluster.
    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    /// Hands its partitions to other nodes if there are any, answers what is under way, closes the
    /// connections, and leaves the directory clean. A temporary directory is deleted.
    pub fn stop(mut self) -> Result<(), Error> {
        self.halt()
    }

    /// Stops it until [`restart`](Self::restart), and keeps its data. Clients are refused meanwhile.
    pub fn halt(&mut self) -> Result<(), Error> {
        self.run.take().map_or(Ok(()), |mut run| run.end())
    }

    /// Halts it if it runs, and starts it again with the same addresses and data.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.halt()?;
        let sockets = Sockets::bind(&self.settings, &self.listeners)?;
        let (run, ready) = BrokerRun::begin(self.settings.clone(), sockets)?;
        pollster::block_on(ready).map(|()| self.run = Some(run))
    }
}

impl Future for Starting {
    type Output = Result<Broker, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.broker.poll_unpin(context)
    }
}

impl fmt::Debug for Starting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Starting").finish_non_exhaustive()
    }
}
