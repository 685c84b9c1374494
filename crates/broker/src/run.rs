//! One run of a broker, from opening its directory to closing it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use chiplog_cluster::Metadata;
use chiplog_log::transfer::{ADOPTION, KRAFT};
use chiplog_log::{LogName, Store};
use chiplog_transfer::adopt::Takeover;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{oneshot, watch};

use crate::node::{self, Node};
use crate::observe::Observer;
use crate::port::Port;
use crate::server::Server;
use crate::sockets::Sockets;
use crate::{Error, Settings};

/// It ends when it is dropped.
#[derive(Debug)]
pub(crate) struct Run {
    pub store: Store,
    pub observer: Observer,
    stop: watch::Sender<bool>,
    thread: Option<JoinHandle<()>>,
}

/// Completes once clients can connect.
pub(crate) type Ready = BoxFuture<'static, Result<(), Error>>;

impl Run {
    pub fn begin(settings: Settings, sockets: Sockets) -> Result<(Self, Ready), Error> {
        let Sockets { ports, peers, protection } = sockets;
        if is_foreign(&settings.data_dir, peers.is_some()) {
            return Err(Error::Foreign(settings.data_dir));
        }
        // A node that has yet to join refuses clients, which then try another.
        if peers.is_none() {
            ports.iter().try_for_each(Port::listen_early)?;
        }

        let check = |metadata: &Metadata| settings.mind_rules(metadata);
        let takeover = Takeover::begin(&settings.data_dir, settings.store.node_id, check)?;
        let store = Store::open_with(&settings.data_dir, settings.store_options())?;
        takeover.map(|takeover| takeover.finish(&store)).transpose()?;
        let endpoint =
            |p: &Port| (p.listener.name.clone(), node::endpoint(&settings, &p.listener, p.address));
        let endpoints = ports.iter().map(endpoint).collect();
        let (node, guests) = Node::open(settings, store.clone(), endpoints, protection, peers)?;

        let ((stop, stopping), (started, ready)) = (watch::channel(false), oneshot::channel());
        let node = Arc::new(node);
        let observer = Observer::new(&node, ports.iter().map(|p| p.listener.clone()).collect());
        // A runtime cannot be dropped inside another, and the caller may be in one.
        let serve = move || Server { node, ports, guests }.run(stopping, started);
        let thread = thread::Builder::new().name("chiplog-accept".into()).spawn(serve);
        let run = Self { store, observer, stop, thread: Some(thread.map_err(Error::Runtime)?) };
        let ended = |_| Err(Error::Runtime(io::Error::other("they have ended")));
        Ok((run, ready.map(move |started| started.unwrap_or_else(ended)).boxed()))
    }

    pub fn end(&mut self) -> Result<(), Error> {
        self.stop.send_replace(true);
        self.thread.take().map(JoinHandle::join);
        Ok(self.store.close()?)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Err(error) = self.end() {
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
