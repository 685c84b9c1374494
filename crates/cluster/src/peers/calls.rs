//! Requests and answers in JSON. A connection carries one at a time, and is kept for the next.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use chiplog_security::tls::Stream;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{Peers, Purpose, read_frame, write_frame};
use crate::{NodeId, json};

/// A snapshot of the most partitions fits.
const LARGEST: u32 = 256 << 20;
/// How many idle connections to a node are kept.
const KEPT: usize = 16;
/// One that is silent for so long is closed. Its other end may have gone without a word.
const IDLE: Duration = Duration::from_mins(10);

/// The bytes of a value, or of the reason why there is none.
pub struct Answer(Vec<u8>);

/// Encodes what a call returns.
pub fn answer<T: Serialize>(result: Result<T, impl Display>) -> Answer {
    Answer(json(&result.map_err(|error| error.to_string())))
}

impl Answer {
    pub(crate) fn open<T: DeserializeOwned>(self) -> io::Result<T> {
        serde_json::from_slice::<Result<T, String>>(&self.0)?.map_err(io::Error::other)
    }
}

/// Makes calls for one purpose.
pub struct Calls {
    pub(crate) peers: Arc<Peers>,
    purpose: Purpose,
    idle: Mutex<BTreeMap<NodeId, Vec<Stream>>>,
}

impl Calls {
    /// It has no connection yet.
    pub fn new(peers: Arc<Peers>, purpose: Purpose) -> Self {
        Self { peers, purpose, idle: Mutex::default() }
    }

    /// Has `node` answer `request`. It may see the request twice.
    pub async fn call<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: &impl Serialize,
        patience: Duration,
    ) -> io::Result<T> {
        self.ask(node, request, patience).await?.open()
    }

    pub(crate) async fn ask(
        &self,
        node: NodeId,
        request: &impl Serialize,
        patience: Duration,
    ) -> io::Result<Answer> {
        let request = json(request);
        let answered = timeout(patience, async {
            let kept = self.idle.lock().get_mut(&node).and_then(Vec::pop);
            if let Some(stream) = kept {
                match self.exchange(node, stream, &request).await {
                    Ok(answer) => return Ok(answer),
                    // The node has restarted.
                    Err(_) => _ = self.idle.lock().remove(&node),
                }
            }
            self.exchange(node, self.peers.connect(node, self.purpose).await?.0, &request).await
        });
        answered.await.inspect_err(|_| _ = self.idle.lock().remove(&node))?
    }

    async fn exchange(&self, node: NodeId, mut to: Stream, ask: &[u8]) -> io::Result<Answer> {
        write_frame(&mut to, ask).await?;
        let answer = read_frame(&mut to, LARGEST).await?;
        let mut idle = self.idle.lock();
        let idle = idle.entry(node).or_default();
        idle.extend((idle.len() < KEPT).then_some(to));
        Ok(Answer(answer))
    }
}

/// Answers the calls on a connection until it closes.
pub async fn serve<R: DeserializeOwned, F: Future<Output = Answer>>(
    mut stream: Stream,
    mut handle: impl FnMut(R) -> F,
) {
    while let Ok(Ok(frame)) = timeout(IDLE, read_frame(&mut stream, LARGEST)).await {
        let Answer(bytes) = match serde_json::from_slice(&frame) {
            Ok(request) => handle(request).await,
            Err(error) => answer::<()>(Err(format!("the request is not understood: {error}"))),
        };
        if !matches!(timeout(IDLE, write_frame(&mut stream, &bytes)).await, Ok(Ok(()))) {
            return;
        }
    }
}
