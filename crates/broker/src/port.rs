//! A listener's socket, from binding it to accepting its connections.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::limits::Door;
use crate::node::Node;
use crate::settings::{Address, Listener};
use crate::{Error, connection};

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

    /// A socket that keeps the system from giving a port that it chose to another, while the broker
    /// is halted. It never listens. Only Linux allows it, and only before this one listens.
    pub fn placeholder(&self) -> Option<TcpSocket> {
        (self.listener.bind.port == 0).then(|| bind(self.address).ok()).flatten()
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
        node: &Arc<Node>,
        door: &Arc<Door>,
        mut stopping: watch::Receiver<bool>,
    ) {
        let (mut connections, notice) = (JoinSet::new(), stopping.clone());
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                Some(_) = connections.join_next() => continue,
                _ = stopping.changed() => break,
            };
            match accepted.map(|(socket, from)| (door.admit(from.ip()), socket, from)) {
                Ok((Ok(pass), socket, _)) => {
                    let served = connection::serve(
                        node.clone(),
                        self.listener.clone(),
                        socket,
                        notice.clone(),
                    );
                    let node = node.clone();
                    node.meters.opened_connections.add(1);
                    connections.spawn(served.map(move |()| {
                        node.meters.closed_connections.add(1);
                        drop(pass);
                    }));
                }
                Ok((Err(limit), _, from)) => {
                    node.complaints.add(format_args!("turning {from} away: {limit}"))
                }
                Err(error) => {
                    node.complaints.add(format_args!("cannot accept a connection: {error}"));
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
    let mut last = Err(io::Error::other("the name has no address"));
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
