//! Connections between nodes. Each begins with a handshake, and then serves one [`Purpose`].
//!
//! Everything is in frames: a 32-bit length, and that many bytes.

mod calls;
#[doc(hidden)]
pub mod fuzz;
mod handshake;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Id;
use chiplog_security::Secret;
use chiplog_security::tls::{Acceptor, Connector, Stream};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub use self::calls::{Answer, Calls, answer, serve};
pub use self::handshake::{Hello, Purpose};
use self::handshake::{LARGEST, ONLY_TLS, Side, shake_hands};
use crate::{NodeId, Voter};

/// The first byte of a connection with TLS. That of a frame is 0.
const TLS_HANDSHAKE: u8 = 22;

/// What protects the connections between nodes.
#[derive(Default)]
pub struct Protection {
    /// What peers must know.
    pub secret: Secret,
    /// With these, it speaks TLS to every peer that wants to. So nodes can change over one by one.
    pub tls: Option<(Acceptor, Connector)>,
    /// Whether it speaks nothing else.
    pub insists: bool,
}

/// Who this node is to the others, and where they are.
pub struct Peers {
    protection: Arc<Protection>,
    /// How long a handshake may take.
    patience: Duration,
    me: Mutex<Hello>,
    addresses: Mutex<BTreeMap<NodeId, String>>,
    /// The last complaint about each node, so that retries do not fill the log.
    complaints: Mutex<BTreeMap<Option<NodeId>, String>>,
}

impl Peers {
    pub(crate) fn new(
        me: Voter,
        listed: &BTreeMap<NodeId, String>,
        protection: Arc<Protection>,
        patience: Duration,
    ) -> Self {
        let (me, addresses) = (Mutex::new(Hello::new(me, listed)), Mutex::new(listed.clone()));
        Self { protection, patience, me, addresses, complaints: Mutex::default() }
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
        let call = async |with_tls| {
            let socket = timeout(self.patience, TcpStream::connect(&address)).await??;
            timeout(
                self.patience,
                self.call(socket, &address, with_tls, Side::Caller(node, purpose)),
            )
            .await?
        };
        let called = match call(self.protection.insists).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => call(true).await,
            called => called,
        };
        let called = called.inspect_err(|error| self.complain(Some(node), &address, error))?;
        self.complaints.lock().remove(&Some(node));
        Ok(called)
    }

    async fn call(
        &self,
        socket: TcpStream,
        address: &str,
        with_tls: bool,
        side: Side,
    ) -> io::Result<(Stream, Hello)> {
        socket.set_nodelay(true)?;
        let stream = match &self.protection.tls {
            _ if !with_tls => Stream::Plain(socket),
            Some((_, connector)) => {
                connector.connect(address, socket).await.map_err(refused_by_tls)?
            }
            None => return Err(lacks_key()),
        };
        self.greet(stream, side).await
    }

    /// Finds out who has connected.
    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, Hello)> {
        let from = socket.peer_addr()?.ip().to_string();
        let answered = timeout(self.patience, self.answer(socket)).await?;
        answered.inspect_err(|error| self.complain(None, &from, error))
    }

    async fn answer(&self, mut socket: TcpStream) -> io::Result<(Stream, Hello)> {
        let mut first = [0];
        socket.set_nodelay(true)?;
        socket.peek(&mut first).await?;
        let stream = match (&self.protection.tls, first == [TLS_HANDSHAKE]) {
            (Some((acceptor, _)), true) => acceptor.accept(socket).await.map_err(refused_by_tls)?,
            (None, true) => return Err(lacks_key()),
            (_, false) if !self.protection.insists => Stream::Plain(socket),
            (_, false) => {
                read_frame(&mut socket, LARGEST).await?;
                write_frame(&mut socket, ONLY_TLS).await?;
                return Err(ErrorKind::Unsupported.into());
            }
        };
        self.greet(stream, Side::Callee).await
    }

    async fn greet(&self, mut stream: Stream, side: Side) -> io::Result<(Stream, Hello)> {
        let (mine, binding) = (self.me.lock().clone(), stream.binding()?);
        let theirs =
            shake_hands(&mut stream, mine, side, &self.protection.secret, &binding).await?;
        Ok((stream, theirs))
    }

    /// Only refusals are worth a word. That a node is down, the controller says.
    fn complain(&self, node: Option<NodeId>, address: &str, error: &io::Error) {
        let complaint = format!("refusing the peer at {address}: {error}");
        if error.kind() == ErrorKind::PermissionDenied
            && self.complaints.lock().insert(node, complaint.clone()).as_ref() != Some(&complaint)
        {
            tracing::error!("{complaint}");
        }
    }
}

fn lacks_key() -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, "it speaks only TLS, and this node has no key")
}

fn refused_by_tls(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::InvalidData => io::Error::new(ErrorKind::PermissionDenied, error),
        _ => error,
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
