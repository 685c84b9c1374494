//! Connections between nodes. Each begins with a handshake, and then serves one [`Purpose`].
//!
//! Everything is in frames: a 32-bit length, and that many bytes.

mod calls;
mod complaints;
#[doc(hidden)]
pub mod fuzz;
mod handshake;
mod proof;
mod protection;
#[cfg(test)]
mod tests;
mod version_1;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Id;
use chiplog_security::tls::Stream;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub use self::calls::{Answer, Calls, answer, serve};
use self::complaints::Complaints;
use self::handshake::{Handshake, Side};
pub use self::handshake::{Hello, Purpose};
use self::protection::Channel;
pub use self::protection::{Encryption, Protection};
use self::version_1::Version1;
use crate::{NodeId, Voter};

/// The first byte of a connection with TLS. That of a frame is 0.
const TLS_HANDSHAKE: u8 = 22;

/// Who this node is to the others, and where they are.
pub struct Peers {
    protection: Arc<Protection>,
    /// How long a handshake may take.
    patience: Duration,
    me: Mutex<Hello>,
    addresses: Mutex<BTreeMap<NodeId, String>>,
    complaints: Complaints,
    version_1: Version1,
}

impl Peers {
    pub(crate) fn new(
        me: Voter,
        listed: &BTreeMap<NodeId, String>,
        protection: Arc<Protection>,
        patience: Duration,
    ) -> Self {
        let (me, addresses) = (Mutex::new(Hello::new(me, listed)), Mutex::new(listed.clone()));
        let (complaints, version_1) = Default::default();
        Self { protection, patience, me, addresses, complaints, version_1 }
    }

    /// What this node would say of itself.
    #[cfg(test)]
    pub(crate) fn hello(&self) -> Hello {
        self.me.lock().clone()
    }

    pub(crate) fn enter(&self, cluster: String, origin: Option<Id>) {
        let mut me = self.me.lock();
        (me.cluster, me.origin) = (Some(cluster), origin);
    }

    /// An address that is used unless another is known.
    pub(crate) fn suggest(&self, node: NodeId, address: &str) {
        if !address.is_empty() {
            self.addresses.lock().entry(node).or_insert_with(|| address.into());
        }
    }

    /// The address that a voter has given for itself.
    pub(crate) fn learn(&self, node: NodeId, address: &str) {
        if !address.is_empty() {
            self.addresses.lock().insert(node, address.into());
        }
    }

    /// Connects to `node`, and returns what it said of itself.
    pub async fn connect(&self, node: NodeId, purpose: Purpose) -> io::Result<(Stream, Hello)> {
        let address = self.addresses.lock().get(&node).cloned();
        let address = address.ok_or_else(|| io::Error::other("its address is not known"))?;
        let called = self.call(node, &address, purpose).await;
        called.inspect_err(|error| self.complaints.make(&address, error))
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
        if !self.protection.insists(&socket)? {
            let greeted = self.greet(Stream::Plain(socket), Channel::Plain, side);
            match timeout(self.patience, greeted).await? {
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                greeted => return greeted,
            }
            socket = self.dial(address).await?;
        }
        match timeout(self.patience, self.protection.connect(address, socket)).await? {
            Ok((stream, channel)) => {
                timeout(self.patience, self.greet(stream, channel, side)).await?
            }
            Err(error) if self.protection.connector.is_some() => Err(error),
            Err(error) => self.refuse_version_1(node, address).await.and(Err(error)),
        }
    }

    /// Fails if `node` speaks version 1. That has no TLS without certificates, so this asks in
    /// plaintext, on a connection that can serve for nothing else.
    async fn refuse_version_1(&self, node: NodeId, address: &str) -> io::Result<()> {
        let ask = async {
            let stream = Stream::Plain(self.dial(address).await?);
            self.greet(stream, Channel::Exposed, Side::Caller(node, Purpose::Probe)).await
        };
        match timeout(self.patience, ask).await {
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
        let socket = timeout(self.patience, TcpStream::connect(address)).await??;
        socket.set_nodelay(true).map(|()| socket)
    }

    /// Finds out who has connected.
    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, Hello)> {
        let from = socket.peer_addr()?.ip().to_string();
        let answered = timeout(self.patience, self.answer(socket)).await?;
        answered.inspect_err(|error| self.complaints.make(&from, error))
    }

    async fn answer(&self, socket: TcpStream) -> io::Result<(Stream, Hello)> {
        let mut first = [0];
        socket.set_nodelay(true)?;
        socket.peek(&mut first).await?;
        let (stream, channel) = match first {
            [TLS_HANDSHAKE] => self.protection.accept(socket).await?,
            _ if self.protection.insists(&socket)? => (Stream::Plain(socket), Channel::Exposed),
            _ => (Stream::Plain(socket), Channel::Plain),
        };
        self.greet(stream, channel, Side::Callee).await
    }

    async fn greet(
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

async fn read_frame(stream: &mut (impl AsyncRead + Unpin), limit: u32) -> io::Result<Vec<u8>> {
    let (size, mut frame) = (stream.read_u32().await?, Vec::new());
    if size > limit {
        return Err(io::Error::new(ErrorKind::InvalidData, "a frame is too large"));
    }
    // It grows as the bytes come, so a mere claim takes no memory.
    frame.reserve(size.min(64 << 10) as usize);
    match stream.take(size.into()).read_to_end(&mut frame).await? == size as usize {
        true => Ok(frame),
        false => Err(ErrorKind::UnexpectedEof.into()),
    }
}

async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await?;
    stream.flush().await
}
