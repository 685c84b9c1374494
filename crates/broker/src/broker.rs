//! Starting and stopping a broker.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use chiplog_cluster::Controller;
use chiplog_log::{ConfigError, LogName, Store};
use tokio::sync::watch;

use crate::node::Node;
use crate::{Settings, server};

/// A running broker. It has its own threads, and stops when it is dropped.
#[derive(Debug)]
pub struct Broker {
    address: SocketAddr,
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
        "{0:?} has partitions but no chiplog.metadata, so it is not a chiplog broker's directory"
    )]
    Foreign(PathBuf),
    #[error(transparent)]
    Storage(#[from] chiplog_log::Error),
    #[error("cannot start the network threads: {0}")]
    Runtime(io::Error),
}

impl Broker {
    /// Opens the data directory, creating it if need be, and returns once clients can connect.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        let listener = settings.listener()?;
        settings.check()?;
        if is_foreign(&settings.data_dir) {
            return Err(Error::Foreign(settings.data_dir));
        }
        // The port comes first, so that a start which cannot work leaves nothing behind.
        let cannot_listen = |source| Error::Listen { address: listener.bind.to_string(), source };
        let socket = TcpListener::bind((listener.bind.host.as_str(), listener.bind.port))
            .map_err(cannot_listen)?;
        let address = socket.local_addr().map_err(cannot_listen)?;
        let socket = server::prepare(socket).map_err(cannot_listen)?;

        let store = Store::open_with(&settings.data_dir, settings.store_options())?;
        let node = Arc::new(Node::open(settings, store.clone())?);
        let (stop, stopping) = watch::channel(false);
        let (ready, started) = std::sync::mpsc::channel();
        // A runtime cannot be dropped inside another, and the caller may be in one.
        let thread = thread::Builder::new().name("chiplog-accept".into()).spawn(move || {
            server::run(node, socket, listener, stopping, &ready);
        });
        let broker = Self { address, store, stop, thread: Some(thread.map_err(Error::Runtime)?) };
        started.recv().map_err(io::Error::other).flatten().map_err(Error::Runtime)?;
        Ok(broker)
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its data directory.
    pub fn data_dir(&self) -> &Path {
        self.store.dir()
    }

    /// The id of its cluster.
    pub fn cluster_id(&self) -> &str {
        self.store.cluster_id()
    }

    /// Answers what is under way, closes the connections, and leaves the directory clean.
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

/// Without metadata, every partition there would look like a stray. Kafka's own log counts too.
fn is_foreign(dir: &Path) -> bool {
    let is_partition =
        |name: &str| LogName::from_dir_name(name).is_some() || name == "__cluster_metadata-0";
    let mut entries = dir.read_dir().into_iter().flatten().flatten();
    !Controller::has_state(dir)
        && entries.any(|entry| {
            entry.file_name().to_str().is_some_and(is_partition) && entry.path().is_dir()
        })
}
