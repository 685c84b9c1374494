//! A listener's sockets, from binding them to accepting their connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Endpoint, NodeId};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::connection::{self, ConnectionContext};
use crate::limits::ConnectionLimiter;
use crate::settings::{Address, Listener};
use crate::{Error, Settings};

/// The standard backlog of 128 drops connections when many clients return at once.
const BACKLOG: u16 = 4096;
/// How often the system is asked again for a free port.
const PICKS: usize = 8;
/// How long connections get to finish when the broker stops.
const DRAIN: Duration = Duration::from_secs(5);

pub(crate) struct Port<Socket = TcpSocket> {
    pub listener: Arc<Listener>,
    /// That of the first socket.
    pub address: SocketAddr,
    /// One for each address of the listener's host, all with the same port. Never empty.
    sockets: Vec<Socket>,
}

impl Port {
    /// A restart binds the port that the listener had `before`.
    pub fn bind(listener: Listener, before: Option<u16>) -> Result<Self, Error> {
        let wanted =
            Address { port: before.unwrap_or(listener.bind.port), ..listener.bind.clone() };
        let mut bound = bind_all(&wanted);
        // The port that the system picks for one address may be taken on another.
        for _ in (0..PICKS).filter(|_| wanted.port == 0) {
            bound = bound.or_else(|_| bind_all(&wanted));
        }
        let bound = bound.and_then(|sockets| Ok((sockets[0].local_addr()?, sockets)));
        let (address, sockets) = bound.map_err(cannot_listen(&listener.bind))?;
        Ok(Self { listener: Arc::new(listener), address, sockets })
    }

    /// A second socket on a port that the system chose, so that no other program gets the port while
    /// the broker is halted. It never listens. Only Linux allows this, and only before the first listens.
    pub fn placeholder(&self) -> Option<TcpSocket> {
        (self.listener.bind.port == 0).then(|| bind(self.address, false).ok()).flatten()
    }

    /// What other nodes tell clients of this listener. On a wildcard address, the host is that of
    /// this node's peer address.
    pub fn endpoint(&self, settings: &Settings) -> Endpoint {
        let peer =
            settings.store.internal.node_id.and_then(|id| settings.cluster.nodes.get(&NodeId(id)));
        let is_wildcard = self.address.ip().is_unspecified();
        let host = peer.filter(|_| is_wildcard).unwrap_or(&self.listener.bind).host.clone();
        let bound = Address::new(host, self.address.port());
        let Address { host, port, .. } = self.listener.advertise.clone().unwrap_or(bound);
        Endpoint { host, port }
    }

    /// Has clients wait in the backlog until the broker serves.
    pub fn listen_early(&self) -> Result<(), Error> {
        let listening =
            self.sockets.iter().try_for_each(|socket| rustix::net::listen(socket, BACKLOG.into()));
        listening.map_err(io::Error::from).map_err(cannot_listen(&self.listener.bind))
    }

    pub fn listen(self) -> Result<Port<TcpListener>, Error> {
        let Self { listener, address, sockets } = self;
        let sockets = sockets.into_iter().map(|socket| socket.listen(BACKLOG.into()));
        let sockets = sockets.collect::<Result<_, _>>().map_err(cannot_listen(&listener.bind))?;
        Ok(Port { listener, address, sockets })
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
        let incoming =
            |socket| stream::poll_fn(move |cx| TcpListener::poll_accept(socket, cx).map(Some));
        let mut incoming = stream::select_all(self.sockets.iter().map(incoming));
        loop {
            let accepted = tokio::select! {
                Some(accepted) = incoming.next() => accepted,
                Some(_) = connections.join_next() => continue,
                _ = stopping.changed() => break,
            };
            match accepted.map(|(socket, from)| (limiter.admit(from.ip()), socket, from)) {
                Ok((Ok(admitted), socket, from)) => {
                    let served = connection::serve(
                        context.clone(),
                        self.listener.clone(),
                        (socket, from),
                        notice.clone(),
                    );
                    let meters = context.meters.clone();
                    meters.opened_connections.add(1);
                    connections.spawn(served.map(move |()| {
                        meters.closed_connections.add(1);
                        drop(admitted);
                    }));
                    let pause = limiter.count_creation();
                    if !pause.is_zero() {
                        tokio::time::sleep(pause).await;
                    }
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
        for socket in &self.sockets {
            let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Read);
        }
        drop(incoming);
        drop(self);
        let _ =
            tokio::time::timeout(DRAIN, async { while connections.join_next().await.is_some() {} })
                .await;
    }
}

/// Passes over the addresses that this machine does not have, unless it has none of them.
fn bind_all(wanted: &Address) -> io::Result<Vec<TcpSocket>> {
    let (mut sockets, mut port) = (Vec::new(), wanted.port);
    let mut last = io::Error::other("the host name resolves to no address");
    for mut address in wanted.resolve()? {
        address.set_port(port);
        match bind(address, wanted.is_any_host) {
            Ok(socket) => {
                port = socket.local_addr()?.port();
                sockets.push(socket);
            }
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
            Err(error) => last = error,
        }
    }
    if sockets.is_empty() { Err(last) } else { Ok(sockets) }
}

/// A wildcard of IPv6 takes IPv4 too, unless that `has_own_socket`.
fn bind(address: SocketAddr, has_own_socket: bool) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() && has_own_socket {
        rustix::net::sockopt::set_ipv6_v6only(&socket, true)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

pub(crate) fn cannot_listen(address: &Address) -> impl FnOnce(io::Error) -> Error {
    let address = address.to_string();
    |source| Error::Listen { address, source }
}
