//! The requests that members send each other, and the client that sends them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::consensus::{RaftMessage, RaftTransport};
use crate::host::unblocked;
use crate::peers::{Answer, Calls, Hello, PendingCall, Purpose};
use crate::{BrokerEpoch, Command, NodeId, Pace, Voter, json};

/// A request from one member to another.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum ControlRequest {
    /// A message of openraft. Any other voter at the same address must refuse it.
    Consensus(Voter, Box<RaftMessage>),
    /// Asks this voter for the id of its last log entry.
    LastEntry(Voter),
    /// Asks for the vote of the last leader that this node has found dead.
    DeadLeader,
    /// Asks the controller to add this member, which has this peer address. Any node forwards it.
    Join(Voter, String),
    /// For the controller, which answers with a [`BrokerHeartbeatReply`].
    #[serde(rename = "Beat")]
    Heartbeat(BrokerHeartbeat),
    /// For the controller, which answers with the entry's index and the commands' outcomes.
    Propose(Vec<Command>),
    /// For the controller, which answers with a [`Quorum`](crate::Quorum).
    #[serde(rename = "Quorum")]
    DescribeQuorum,
    /// Answered once the node has applied the entry at this index and opened the logs for it.
    #[serde(rename = "Settle")]
    AwaitLogsOpen(u64),
    /// Answered once the node's replicas are ready for the full stop that began at this index.
    AwaitDrained(u64),
}

/// A node's heartbeat to the controller.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BrokerHeartbeat {
    /// Set if the node can serve. A heartbeat without it does not keep the node unfenced.
    #[serde(rename = "run")]
    pub broker_epoch: Option<BrokerEpoch>,
    /// The node's wall clock, in milliseconds since 1970.
    pub time: i64,
}

/// The controller's answer to a heartbeat.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BrokerHeartbeatReply {
    /// The index that the node's metadata must reach to be current.
    pub index: u64,
    /// How long the slowest node takes to write the metadata.
    pub slowest: Duration,
    /// The time by the majority's clock, if a majority agrees.
    pub time: Option<i64>,
}

/// Carries requests to other members: over peer connections, or through the simulation.
pub(crate) trait ControlTransport: Send + Sync {
    /// Sends `request` to `node`. The node may get it twice, or long after the call has failed.
    fn call(
        &self,
        node: NodeId,
        request: ControlRequest,
        timeout: Duration,
    ) -> PendingCall<'_, Answer>;

    /// Asks `node` who it is.
    fn probe(&self, node: NodeId) -> PendingCall<'_, Hello>;
}

impl ControlTransport for Calls {
    fn call(
        &self,
        node: NodeId,
        request: ControlRequest,
        timeout: Duration,
    ) -> PendingCall<'_, Answer> {
        let is_large = matches!(&request, ControlRequest::Consensus(_, sent) if sent.is_snapshot());
        let encode = move || json(&request);
        async move {
            let encoded = if is_large { unblocked(encode).await } else { encode() };
            self.call_encoded(node, encoded, timeout).await
        }
        .boxed()
    }

    fn probe(&self, node: NodeId) -> PendingCall<'_, Hello> {
        async move { Ok(self.peers.connect(node, Purpose::Probe).await?.1) }.boxed()
    }
}

/// Calls other members, and decodes their answers.
#[derive(Clone)]
pub(crate) struct ControlClient {
    transport: Arc<dyn ControlTransport>,
    pace: Arc<Pace>,
}

impl ControlClient {
    pub fn new(transport: Arc<dyn ControlTransport>, pace: Arc<Pace>) -> Self {
        Self { transport, pace }
    }

    /// For a request that is answered from memory.
    pub async fn call<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: ControlRequest,
        timeout: Duration,
    ) -> io::Result<T> {
        self.transport.call(node, request, timeout).await?.decode()
    }

    /// For a request whose answer waits for a disk. The timeout grows when disks are slow.
    pub async fn call_paced<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: ControlRequest,
        timeout: Duration,
    ) -> io::Result<T> {
        self.pace.call_within(timeout, |longest| self.call(node, request, longest)).await
    }

    pub async fn probe(&self, node: NodeId) -> io::Result<Hello> {
        self.transport.probe(node).await
    }
}

impl RaftTransport for ControlClient {
    fn send(&self, to: Voter, message: RaftMessage, timeout: Duration) -> PendingCall<'_, Answer> {
        self.transport.call(to.node, ControlRequest::Consensus(to, message.into()), timeout)
    }
}
