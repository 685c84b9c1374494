//! The network threads, and accepting connections.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::connection;
use crate::node::Node;
use crate::settings::Listener;

/// How long connections get to finish when the broker stops.
const DRAIN: Duration = Duration::from_secs(5);
/// Descriptors that stay free for the small files and directories that are open for a moment.
const SPARE_DESCRIPTORS: usize = 128;
/// Threads that wait for the disk on behalf of fetches and lookups.
const DISK_THREADS: usize = 16;

pub(crate) fn prepare(socket: std::net::TcpListener) -> io::Result<std::net::TcpListener> {
    // The standard backlog of 128 drops connections when many clients return at once.
    rustix::net::listen(&socket, 4096)?;
    socket.set_nonblocking(true).map(|()| socket)
}

/// Serves until `stopping` is set. Tells `ready` when it has begun, or why it cannot.
pub(crate) fn run(
    node: Arc<Node>,
    socket: std::net::TcpListener,
    listener: Listener,
    stopping: watch::Receiver<bool>,
    ready: &mpsc::Sender<io::Result<()>>,
) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime =
        builder.enable_all().thread_name("chiplog-net").max_blocking_threads(DISK_THREADS).build();
    let served = runtime.and_then(|runtime| {
        runtime.block_on(async {
            let socket = TcpListener::from_std(socket)?;
            node.start_coordinators();
            let _ = ready.send(Ok(()));
            accept(&node, socket, Arc::new(listener), stopping).await;
            Ok(())
        })
    });
    let _ = ready.send(served);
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
