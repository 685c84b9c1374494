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
    pub fn bind(listener: Listener) -> Result<Self, Error> {
        let bound = bind(&listener.bind).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(cannot_listen(&listener.bind))?;
        Ok(Self { listener: Arc::new(listener), address, socket })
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
        drop(self);
        let _ =
            tokio::time::timeout(DRAIN, async { while connections.join_next().await.is_some() {} })
                .await;
    }
}

fn bind(Address { host, port }: &Address) -> io::Result<TcpSocket> {
    let mut last = Err(io::Error::other("the name has no address"));
    for address in (host.as_str(), *port).to_socket_addrs()? {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        last =
            socket.and_then(|s| s.set_reuseaddr(true).and_then(|()| s.bind(address)).map(|()| s));
        if last.is_ok() {
            break;
        }
    }
    last
}

pub(crate) fn cannot_listen(address: &Address) -> impl FnOnce(io::Error) -> Error {
    let address = address.to_string();
    |source| Error::Listen { address, source }
}
