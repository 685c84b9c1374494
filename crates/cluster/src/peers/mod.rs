//! Connections between nodes. Each begins with a handshake, and then serves one [`Purpose`].
//!
//! Everything is in frames: a 32-bit length, and that many bytes.

mod calls;
mod handshake;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use chiplog_log::Id;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub use self::calls::{Answer, Calls, answer, serve};
pub use self::handshake::{Hello, Purpose};
use self::handshake::{Side, shake_hands};
use crate::{NodeId, Voter};

/// Who this node is to the others, and where they are.
pub struct Peers {
    secret: String,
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
        secret: String,
        patience: Duration,
    ) -> Self {
        let (me, addresses) = (Mutex::new(Hello::new(me, listed)), Mutex::new(listed.clone()));
        Self { secret, patience, me, addresses, complaints: Mutex::default() }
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
    pub async fn connect(&self, node: NodeId, purpose: Purpose) -> io::Result<(TcpStream, Hello)> {
        let address = self.addresses.lock().get(&node).cloned();
        let address = address.ok_or_else(|| io::Error::other("its address is not known"))?;
        let mut stream = timeout(self.patience, TcpStream::connect(&address)).await??;
        let theirs = self.greet(&mut stream, Side::Caller(node, purpose)).await;
        let theirs = theirs.inspect_err(|error| self.complain(Some(node), &address, error))?;
        self.complaints.lock().remove(&Some(node));
        Ok((stream, theirs))
    }

    /// Finds out who has connected.
    pub(crate) async fn accept(&self, stream: &mut TcpStream) -> io::Result<Hello> {
        let from = stream.peer_addr()?.ip().to_string();
        let theirs = self.greet(stream, Side::Callee).await;
        theirs.inspect_err(|error| self.complain(None, &from, error))
    }

    async fn greet(&self, stream: &mut TcpStream, side: Side) -> io::Result<Hello> {
        stream.set_nodelay(true)?;
        let mine = self.me.lock().clone();
        timeout(self.patience, shake_hands(stream, mine, side, &self.secret)).await?
    }

    /// Only refusals are worth a word. That a node is down, the controller says.
    fn complain(&self, node: Option<NodeId>, address: &str, error: &io::Error) {
        let complaint = format!("refusing the peer at {address}: {error}");
        if error.kind() == io::ErrorKind::PermissionDenied
            && self.complaints.lock().insert(node, complaint.clone()).as_ref() != Some(&complaint)
        {
            tracing::error!("{complaint}");
        }
    }
}

async fn read_frame(stream: &mut TcpStream, limit: u32) -> io::Result<Vec<u8>> {
    let (size, mut frame) = (stream.read_u32().await?, Vec::new());
    if size > limit {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is too large"));
    }
    // It grows as the bytes come, so a mere claim takes no memory.
    frame.reserve(size.min(64 << 10) as usize);
    match stream.take(size.into()).read_to_end(&mut frame).await? == size as usize {
        true => Ok(frame),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

async fn write_frame(stream: &mut TcpStream, frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await
}
