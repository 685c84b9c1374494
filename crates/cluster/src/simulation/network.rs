//! The network between the nodes, which is cut, stalls, and loses and repeats messages.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;
use fastrand::Rng;
use tokio::sync::oneshot;

use super::coordinator::Marking;
use crate::peers::{Answer, Hello};
use crate::points::{PointReply, PointRequest};
use crate::rpc::ControlRequest;
use crate::{BrokerEpoch, NodeId};

pub type Caller<T> = oneshot::Sender<io::Result<T>>;

pub enum Message {
    /// To a leader, from a follower in this broker epoch.
    Fetch(BrokerEpoch, Bytes),
    /// To a follower in this broker epoch.
    Delivery(BrokerEpoch, Bytes),
    Marker(Marking),
    /// The marker with this number, from this broker epoch, is committed.
    Marked(BrokerEpoch, u64),
    /// From a member of this cluster. Nobody waits for the answer to a copy.
    Call {
        cluster: Option<String>,
        request: ControlRequest,
        caller: Option<Caller<Answer>>,
    },
    /// Nobody waits for the answer to a copy of this either.
    Point(PointRequest, Option<Caller<PointReply>>),
    Probe(Caller<Hello>),
    /// Hands an answer to the task that waits for it.
    Reply(Box<dyn FnOnce() + Send>),
    /// The sender's process has ended, and its connections with it.
    HangUp,
}

impl Message {
    pub fn reply<T: Send + 'static>(caller: Caller<T>, answer: io::Result<T>) -> Self {
        Self::Reply(Box::new(|| _ = caller.send(answer)))
    }

    fn copy(&self) -> Option<Self> {
        Some(match self {
            Self::Fetch(broker_epoch, bytes) => Self::Fetch(*broker_epoch, bytes.clone()),
            Self::Delivery(broker_epoch, bytes) => Self::Delivery(*broker_epoch, bytes.clone()),
            Self::Marker(marking) => Self::Marker(marking.clone()),
            Self::Call { cluster, request, .. } => {
                Self::Call { cluster: cluster.clone(), request: request.clone(), caller: None }
            }
            Self::Point(request, _) => Self::Point(request.clone(), None),
            _ => return None,
        })
    }
}

/// From whom, and to whom.
pub type Link = (NodeId, NodeId);

#[derive(Default)]
pub struct Network {
    /// By the step at which they arrive, and then in the order in which they were sent.
    in_flight: BTreeMap<(u64, u64), (Link, Message)>,
    pub sent: u64,
    /// If set, it adds up the calls between members, and the bytes of their requests.
    pub calls: Option<[usize; 2]>,
    /// Nothing gets through these.
    pub cut: BTreeSet<Link>,
    /// On these, some connections hold what they are given until this step.
    pub stalled: BTreeMap<Link, u64>,
    /// Whether single messages are lost, late or repeated.
    pub is_lossy: bool,
}

impl Network {
    pub fn send(&mut self, link: Link, message: Message, step: u64, rng: &mut Rng) {
        if let (Some([count, bytes]), Message::Call { request, .. }) = (&mut self.calls, &message) {
            (*count, *bytes) = (*count + 1, *bytes + crate::json(request).len());
        }
        let chance = if self.is_lossy && link.0 != link.1 { rng.u8(..120) } else { u8::MAX };
        if self.cut.contains(&link) || chance == 0 {
            return;
        }
        let copy = (chance == 1).then(|| message.copy()).flatten();
        let stall =
            self.stalled.get(&link).copied().filter(|&until| until > step && rng.u8(..3) == 0);
        let late = |rng: &mut Rng| step + rng.u64(1..200);
        let arrival = if chance == 2 { late(rng) } else { stall.unwrap_or(step + 1) };
        for (arrival, message) in
            [(arrival, message)].into_iter().chain(copy.map(|copy| (late(rng), copy)))
        {
            self.sent += 1;
            self.in_flight.insert((arrival, self.sent), (link, message));
        }
    }

    /// The next message that has arrived by `step`.
    pub fn take(&mut self, step: u64) -> Option<(Link, Message)> {
        self.in_flight
            .first_entry()
            .filter(|entry| entry.key().0 <= step)
            .map(|entry| entry.remove())
    }

    pub fn heal(&mut self) {
        (self.cut, self.stalled, self.is_lossy) = Default::default();
    }
}
