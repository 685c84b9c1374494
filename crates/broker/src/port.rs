//! A listener's socket, from binding it to accepting its connections.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Endpoint, NodeId};
use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::connection::{self, ConnectionContext};
use crate::limits::ConnectionLimiter;
use crate::settings::{Address, Listener};
use crate::{Error, Settings};

/// The standard backlog of 128 drops connections when many clients return at once.
const BACKLOG: u16 = 4096;
/// How long connections get to finish when the broker stops.
const DRAIN: Duration = Duration::from_secs(5);

pub(crate) struct Port<Socket = TcpSocket> {
    pub listener: Arc<Listener>,
    pub address: SocketAddr,
    socket: Socket,
}

impl Port {
    /// A restart binds the address that the listener had `before`.
    pub fn bind(listener: Listener, before: Option<SocketAddr>) -> Result<Self, Error> {
        let socket = before.map_or_else(|| bind_any(&listener.bind), bind);
        let bound = socket.and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(cannot_listen(&listener.bind))?;
        Ok(Self { listener: Arc::new(listener), address, socket })
    }

    /// A second socket on a port that the system chose, so that no other program gets the port while
    /// the broker is halted. It never listens. Only Linux allows this, and only before the first listens.
    pub fn placeholder(&self) -> Option<TcpSocket> {
        (self.listener.bind.port == 0).then(|| bind(self.address).ok()).flatten()
    }

    /// What other nodes tell clients of this listener. On a wildcard address, the host is that of
    /// this node's peer address.
    pub fn endpoint(&self, settings: &Settings) -> Endpoint {
        let peer =
            settings.store.internal.node_id.and_then(|id| settings.cluster.nodes.get(&NodeId(id)));
        let is_wildcard = self.address.ip().is_unspecified();
        let host = peer.filter(|_| is_wildcard).unwrap_or(&self.listener.bind).host.clone();
        let bound = Address { host, port: self.address.port() };
        let Address { host, port } = self.listener.advertise.clone().unwrap_or(bound);
        Endpoint { host, port }
    }

    /// Has clients wait in the backlog until the broker serves.
    pub fn listen_early(&self) -> Result<(), Error> {
        let listening = rustix::net::listen(&self.socket, BACKLOG.into());
        listening.map_err(io::Error::from).map_err(cannot_listen(&self.listener.bind))
    }

    pub fn listen(self) -> Result<Port<TcpListener>, Error> {
        let Self { listener, address, socket } = self;
        let socket = socket.listen(BACKLOG.into()).map_err(cannot_listen(&listener.bind))?;
        Ok(Port { listener, address, socket })
    }
}

impl Port<TcpListener> {
    pub async fn accept(
        self,
        context: &Arc<ConnectionContext>,
        limiter: &Arc<ConnectionLimiter>,
        mut stopping: watch::Receiver<bool>,
    ) {
        let (mut connections, notice) = (JoinSet::new(), stopping.clone());
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                Some(_) = connections.join_next() => continue,
                _ = stopping.changed() => break,
            };
            match accepted.map(|(socket, from)| (limiter.admit(from.ip()), socket, from)) {
                Ok((Ok(admitted), socket, _)) => {
                    let served = connection::serve(
                        context.clone(),
                        self.listener.clone(),
                        socket,
                        notice.clone(),
                    );
                    let meters = context.meters.clone();
                    meters.opened_connections.add(1);
                    connections.spawn(served.map(move |()| {
                        meters.closed_connections.add(1);
                        drop(admitted);
                    }));
                }
                Ok((Err(limit), _, from)) => context
                    .warnings
                    .warn(format_args!("refusing a connection from {from}: {limit}")),
                Err(error) => {
                    context.warnings.warn(format_args!("cannot accept a connection: {error}"));
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        // Closing would not free the port while a child process, forked but not yet started, has a copy.
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Read);
        drop(self);
        let _ =
            tokio::time::timeout(DRAIN, async { while connections.join_next().await.is_some() {} })
                .await;
    }
}

fn bind_any(Address { host, port }: &Address) -> io::Result<TcpSocket> {
    let mut last = Err(io::Error::other("the host name resolves to no address"));
    for address in (host.as_str(), *port).to_socket_addrs()? {
        last = bind(address);
        if last.is_ok() {
            break;
        }
    }
    last
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

pub(crate) fn cannot_listen(address: &Address) -> impl FnOnce(io::Error) -> Error {
    let address = address.to_string();
    |source| Error::Listen { address, source }
}
