//! What a member gets in place of the operating system.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::Platform;
use chiplog_log::internal::Id;
use chiplog_log::{Error, Timestamp};
use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::network::Message;
use crate::NodeId;
use crate::host::{BlockingWrite, Host};
use crate::peers::{Answer, Hello, Peers, PendingCall};
use crate::rpc::{ControlRequest, ControlTransport};

/// One process's side of its machine. The world sets what is in it, and takes what it sends.
#[derive(Clone)]
pub struct Simulated(pub Arc<Mutex<Surroundings>>);

pub struct Surroundings {
    pub sync_time: Duration,
    pub wall_clock: Timestamp,
    pub version: u32,
    pub least_log_growth: usize,
    pub rng: Rng,
    pub outbox: Vec<(NodeId, Message)>,
}

impl Simulated {
    pub fn send(&self, to: NodeId, message: Message) {
        self.0.lock().outbox.push((to, message));
    }

    pub fn transport(&self, peers: Arc<Peers>) -> Arc<dyn ControlTransport> {
        Arc::new(Connections { host: self.clone(), peers })
    }
}

impl Platform for Simulated {
    fn run_on_disk(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        async { work() }.boxed()
    }

    fn time(&self) -> Timestamp {
        self.0.lock().wall_clock
    }

    fn random(&self) -> Id {
        Id(self.0.lock().rng.u128(..).to_be_bytes())
    }
}

impl Host for Simulated {
    fn write(&self, write: BlockingWrite) -> BoxFuture<'static, Result<bool, Error>> {
        let sync_time = self.0.lock().sync_time;
        async move {
            sleep(2 * sync_time).await;
            write()
        }
        .boxed()
    }

    fn version(&self) -> u32 {
        self.0.lock().version
    }

    fn least_log_growth(&self) -> usize {
        self.0.lock().least_log_growth
    }
}

struct Connections {
    host: Simulated,
    peers: Arc<Peers>,
}

/// A message that is lost leaves its caller waiting.
pub fn await_reply<T: Send + 'static>(
    reply: oneshot::Receiver<io::Result<T>>,
    patience: Duration,
) -> PendingCall<'static, T> {
    let replied = async {
        match reply.await {
            Ok(reply) => reply,
            Err(_) => std::future::pending().await,
        }
    };
    async move { timeout(patience, replied).await? }.boxed()
}

impl ControlTransport for Connections {
    fn call(
        &self,
        node: NodeId,
        request: ControlRequest,
        patience: Duration,
    ) -> PendingCall<'_, Answer> {
        let ((caller, reply), cluster) = (oneshot::channel(), self.peers.hello().cluster);
        self.host.send(node, Message::Call { cluster, request, caller: Some(caller) });
        await_reply(reply, patience)
    }

    fn probe(&self, node: NodeId) -> PendingCall<'_, Hello> {
        let (caller, reply) = oneshot::channel();
        self.host.send(node, Message::Probe(caller));
        await_reply(reply, super::world::TIMING.session)
    }
}
