//! Connections between nodes. Each begins with a handshake, and then serves one [`Purpose`].

mod calls;
mod frames;
mod handshake;
mod proof;
mod protection;
mod refusal_log;
#[cfg(test)]
mod tests;
mod version_1;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::internal::Id;
use chiplog_security::tls::Stream;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::timeout;

pub(crate) use self::calls::PendingCall;
pub use self::calls::{Answer, Calls, answer, serve};
pub(crate) use self::handshake::{Handshake, Side};
pub use self::handshake::{Hello, Purpose};
pub(crate) use self::protection::Channel;
pub use self::protection::{Encryption, Protection};
use self::refusal_log::RefusalLog;
use self::version_1::Version1;
use crate::{NodeId, Voter};

/// The first byte of a TLS connection. The first byte of a frame is 0.
const TLS_HANDSHAKE: u8 = 22;

/// This node's identity towards its peers, and their addresses.
pub struct Peers {
    protection: Arc<Protection>,
    /// How long each step of connecting may take.
    handshake_timeout: Duration,
    me: Mutex<Hello>,
    addresses: Mutex<BTreeMap<NodeId, String>>,
    refusal_log: RefusalLog,
    version_1: Version1,
}

impl Peers {
    pub(crate) fn new(
        me: Voter,
        listed: &BTreeMap<NodeId, String>,
        protection: Arc<Protection>,
        handshake_timeout: Duration,
    ) -> Self {
        let (me, addresses) = (Mutex::new(Hello::new(me, listed)), Mutex::new(listed.clone()));
        let (refusal_log, version_1) = Default::default();
        Self { protection, handshake_timeout, me, addresses, refusal_log, version_1 }
    }

    /// What this node would say about itself in a handshake.
    #[cfg(test)]
    pub(crate) fn hello(&self) -> Hello {
        self.me.lock().clone()
    }

    /// Sets the cluster that this node names in its handshakes from now on.
    pub(crate) fn set_cluster(&self, cluster: String, origin: Option<Id>) {
        let mut me = self.me.lock();
        (me.cluster, me.origin) = (Some(cluster), origin);
    }

    /// Sets a node's address, unless one is known already.
    pub(crate) fn suggest_address(&self, node: NodeId, address: &str) {
        if !address.is_empty() {
            self.addresses.lock().entry(node).or_insert_with(|| address.into());
        }
    }

    /// Replaces a node's address with the one that the node itself has reported.
    pub(crate) fn set_address(&self, node: NodeId, address: &str) {
        if !address.is_empty() {
            self.addresses.lock().insert(node, address.into());
        }
    }

    /// Connects to `node`, and returns what it said about itself.
    pub async fn connect(&self, node: NodeId, purpose: Purpose) -> io::Result<(Stream, Hello)> {
        let address = self.addresses.lock().get(&node).cloned();
        let address =
            address.ok_or_else(|| io::Error::other("the node's peer address is not known"))?;
        let called = self.call(node, &address, purpose).await;
        called.inspect_err(|error| self.refusal_log.report(&address, error))
    }

    async fn call(
        &self,
        node: NodeId,
        address: &str,
        purpose: Purpose,
    ) -> io::Result<(Stream, Hello)> {
        if self.version_1.nodes.lock().contains(&node) {
            self.refuse_version_1(node, address).await?;
        }
        let (side, mut socket) = (Side::Caller(node, purpose), self.dial(address).await?);
        if !self.protection.requires_tls(&socket)? {
            let greeted = self.handshake(Stream::Plain(socket), Channel::Plain, side);
            match timeout(self.handshake_timeout, greeted).await? {
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                greeted => return greeted,
            }
            socket = self.dial(address).await?;
        }
        match timeout(self.handshake_timeout, self.protection.connect(address, socket)).await? {
            Ok((stream, channel)) => {
                timeout(self.handshake_timeout, self.handshake(stream, channel, side)).await?
            }
            Err(error) if self.protection.connector.is_some() => Err(error),
            Err(error) => self.refuse_version_1(node, address).await.and(Err(error)),
        }
    }

    /// Fails if `node` speaks version 1. That version has no TLS without certificates, so this asks
    /// in plaintext, on a connection that is used for nothing else.
    async fn refuse_version_1(&self, node: NodeId, address: &str) -> io::Result<()> {
        let ask = async {
            let stream = Stream::Plain(self.dial(address).await?);
            self.handshake(stream, Channel::Exposed, Side::Caller(node, Purpose::Probe)).await
        };
        match timeout(self.handshake_timeout, ask).await {
            Ok(Err(error)) if error.to_string() == version_1::REFUSAL => {
                self.version_1.nodes.lock().insert(node);
                Err(error)
            }
            _ => {
                self.version_1.nodes.lock().remove(&node);
                Ok(())
            }
        }
    }

    async fn dial(&self, address: &str) -> io::Result<TcpStream> {
        let socket = timeout(self.handshake_timeout, TcpStream::connect(address)).await??;
        socket.set_nodelay(true).map(|()| socket)
    }

    /// Runs the handshake on an incoming connection, and returns what the caller said about itself.
    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, Hello)> {
        let from = socket.peer_addr()?.ip().to_string();
        let answered = timeout(self.handshake_timeout, self.answer(socket)).await?;
        answered.inspect_err(|error| self.refusal_log.report(&from, error))
    }

    async fn answer(&self, socket: TcpStream) -> io::Result<(Stream, Hello)> {
        let mut first = [0];
        socket.set_nodelay(true)?;
        socket.peek(&mut first).await?;
        let (stream, channel) = match first {
            [TLS_HANDSHAKE] => self.protection.accept(socket).await?,
            _ if self.protection.requires_tls(&socket)? => {
                (Stream::Plain(socket), Channel::Exposed)
            }
            _ => (Stream::Plain(socket), Channel::Plain),
        };
        self.handshake(stream, channel, Side::Callee).await
    }

    async fn handshake(
        &self,
        mut stream: Stream,
        channel: Channel,
        side: Side,
    ) -> io::Result<(Stream, Hello)> {
        let (mine, binding) = (self.me.lock().clone(), &stream.binding()?);
        let (secret, version_1) = (&self.protection.secret, &self.version_1);
        let handshake = Handshake { mine, side, channel, binding, secret, version_1 };
        handshake.run(&mut stream).await.map(|theirs| (stream, theirs))
    }
}
