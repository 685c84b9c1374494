//! Requests and answers in JSON. A connection carries one call at a time, and is reused.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use chiplog_security::tls::Stream;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time;

use super::frames::{read_frame, write_frame};
use super::{Peers, Purpose};
use crate::host::unblocked;
use crate::{NodeId, json};

/// Large enough for a snapshot of the metadata with the most partitions.
const MAX_CALL_FRAME: u32 = 256 << 20;
/// Decoding a larger request would delay the other calls on its thread.
const LARGE: usize = 256 << 10;
/// How many idle connections to a node are kept.
const MAX_IDLE: usize = 64;
/// A connection that is idle for this long is closed. Its other end may have vanished without
/// closing it.
const IDLE: Duration = Duration::from_mins(10);

/// A call in progress.
pub(crate) type PendingCall<'a, T> = BoxFuture<'a, io::Result<T>>;

/// An encoded answer: a value, or an error message.
pub struct Answer(Vec<u8>);

/// Encodes what a call returns.
pub fn answer<T: Serialize>(result: Result<T, impl Display>) -> Answer {
    Answer(json(&result.map_err(|error| error.to_string())))
}

impl Answer {
    pub(crate) fn decode<T: DeserializeOwned>(self) -> io::Result<T> {
        serde_json::from_slice::<Result<T, String>>(&self.0)?.map_err(io::Error::other)
    }
}

/// Calls other nodes, over a pool of connections that all have one [`Purpose`].
pub struct Calls {
    pub(crate) peers: Arc<Peers>,
    purpose: Purpose,
    idle: Mutex<BTreeMap<NodeId, Vec<Stream>>>,
}

impl Calls {
    /// Connections are opened when calls need them.
    pub fn new(peers: Arc<Peers>, purpose: Purpose) -> Self {
        Self { peers, purpose, idle: Mutex::default() }
    }

    /// Sends `request` to `node`, and returns its answer. The node may get the request twice.
    pub async fn call<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: &impl Serialize,
        timeout: Duration,
    ) -> io::Result<T> {
        self.call_encoded(node, json(request), timeout).await?.decode()
    }

    pub(crate) async fn call_encoded(
        &self,
        node: NodeId,
        request: Vec<u8>,
        timeout: Duration,
    ) -> io::Result<Answer> {
        let answered = time::timeout(timeout, async {
            let kept = self.idle.lock().get_mut(&node).and_then(Vec::pop);
            if let Some(stream) = kept {
                match self.exchange(node, stream, &request).await {
                    Ok(answer) => return Ok(answer),
                    // The node has probably restarted, so its other idle connections are dead too.
                    Err(_) => _ = self.idle.lock().remove(&node),
                }
            }
            self.exchange(node, self.peers.connect(node, self.purpose).await?.0, &request).await
        });
        answered.await.inspect_err(|_| _ = self.idle.lock().remove(&node))?
    }

    async fn exchange(&self, node: NodeId, mut to: Stream, request: &[u8]) -> io::Result<Answer> {
        write_frame(&mut to, request).await?;
        let answer = read_frame(&mut to, MAX_CALL_FRAME).await?;
        let mut idle = self.idle.lock();
        let idle = idle.entry(node).or_default();
        idle.extend((idle.len() < MAX_IDLE).then_some(to));
        Ok(Answer(answer))
    }
}

/// Answers the calls on a connection until it closes.
pub async fn serve<R: DeserializeOwned + Send + 'static, F: Future<Output = Answer>>(
    mut stream: Stream,
    mut handle: impl FnMut(R) -> F,
) {
    while let Ok(Ok(frame)) = time::timeout(IDLE, read_frame(&mut stream, MAX_CALL_FRAME)).await {
        let (is_large, decode) = (frame.len() > LARGE, move || serde_json::from_slice(&frame));
        let Answer(bytes) = match if is_large { unblocked(decode).await } else { decode() } {
            Ok(request) => handle(request).await,
            Err(error) => answer::<()>(Err(format!("the request is not understood: {error}"))),
        };
        if !matches!(time::timeout(IDLE, write_frame(&mut stream, &bytes)).await, Ok(Ok(()))) {
            return;
        }
    }
}
