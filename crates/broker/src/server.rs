//! The network threads, and accepting connections.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use chiplog_cluster::Guest;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use crate::broker::cannot_listen;
use crate::node::Node;
use crate::settings::Listener;
use crate::{Error, connection, cuts, reconcile, replication};

/// How long connections get to finish when the broker stops.
const DRAIN: Duration = Duration::from_secs(5);
/// Descriptors that stay free for the small files and directories that are open for a moment.
const SPARE_DESCRIPTORS: usize = 128;
/// Threads that wait for the disk on behalf of fetches and lookups.
const DISK_THREADS: usize = 16;

/// The standard backlog of 128 drops connections when many clients return at once.
const BACKLOG: u16 = 4096;

/// Has clients wait in the backlog until the broker serves.
pub(crate) fn listen_early(socket: &TcpSocket) -> io::Result<()> {
    Ok(rustix::net::listen(socket, BACKLOG.into())?)
}

pub(crate) struct Server {
    pub node: Arc<Node>,
    pub socket: TcpSocket,
    pub listener: Listener,
    pub guests: mpsc::UnboundedReceiver<Guest>,
}

impl Server {
    /// Serves until `stopping` is set. Tells `ready` when it has begun, or why it cannot.
    pub fn run(self, stopping: watch::Receiver<bool>, ready: oneshot::Sender<Result<(), Error>>) {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.enable_all().thread_name("chiplog-net").max_blocking_threads(DISK_THREADS);
        let ((reconciling, reconciled), node) = (watch::channel(()), self.node.clone());
        let threads = builder.build().and_then(|runtime| {
            let (node, handle) = (node.clone(), runtime.handle().clone());
            let reconciler = thread::Builder::new().name("chiplog-replicas".into());
            Ok((reconciler.spawn(|| reconcile::run(node, handle, reconciled))?, runtime))
        });
        let (reconciler, runtime) = match threads {
            Ok(threads) => threads,
            Err(error) => return drop(ready.send(Err(Error::Runtime(error)))),
        };
        runtime.block_on(self.serve(stopping, ready));
        drop(reconciling);
        let _ = reconciler.join();
        // The tasks go before the node, whose own thread may not be ended from one of them.
        drop(runtime);
    }

    async fn serve(
        self,
        mut stopping: watch::Receiver<bool>,
        ready: oneshot::Sender<Result<(), Error>>,
    ) {
        let Self { node, socket, listener, guests } = self;
        tokio::spawn(replication::run(node.clone(), guests));
        let started = tokio::select! {
            started = node.member.serving() => started.map_err(Error::from),
            _ = stopping.changed() => return,
        };
        let listen = |()| socket.listen(BACKLOG.into()).map_err(cannot_listen(&listener.bind));
        let socket = match started.and_then(listen) {
            Ok(socket) => socket,
            Err(error) => return drop(ready.send(Err(error))),
        };
        tokio::spawn(node.clone().run_coordinators());
        tokio::spawn(cuts::serve(node.clone()));
        let _ = ready.send(Ok(()));
        // Clients are served during the hand-over, and so learn where to go.
        let (closed, closing) = watch::channel(false);
        let leave = async {
            let _ = stopping.wait_for(|stop| *stop).await;
            replication::leave(&node).await;
            closed.send_replace(true);
        };
        tokio::join!(leave, accept(&node, socket, Arc::new(listener), closing));
    }
}

async fn accept(
    node: &Arc<Node>,
    socket: TcpListener,
    listener: Arc<Listener>,
    mut stopping: watch::Receiver<bool>,
) {
    // A log that cannot open its directory to sync it must stop, so sockets may not take them all.
    let descriptors =
        getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let room = descriptors
        .saturating_sub(node.settings.store.max_open_files + SPARE_DESCRIPTORS.min(descriptors / 4))
        .max(1);
    let most = node.settings.connections.min(room);

    let (mut connections, notice) = (JoinSet::new(), stopping.clone());
    let mut warned = false;
    loop {
        if connections.len() >= most && !std::mem::replace(&mut warned, true) {
            let cure = if most == room {
                "the limit on open files (ulimit -n)"
            } else {
                "max.connections"
            };
            tracing::warn!(
                "{most} connections are open, and more must wait; to serve more, raise {cure}"
            );
        }
        let accepted = tokio::select! {
            accepted = socket.accept(), if connections.len() < most => accepted,
            Some(_) = connections.join_next() => continue,
            _ = stopping.changed() => break,
        };
        match accepted {
            Ok((stream, _)) => {
                _ = connections.spawn(connection::serve(
                    node.clone(),
                    listener.clone(),
                    stream,
                    notice.clone(),
                ))
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(socket);
    let _ = tokio::time::timeout(DRAIN, async { while connections.join_next().await.is_some() {} })
        .await;
}
