//! The phases of a member's life.
//!
//! `lifecycle` moves the member through them, and `handler` may fail it. Other parts only watch.

use super::Error;
use crate::BrokerEpoch;

/// In the order in which a member goes through them.
#[derive(Clone, Debug)]
pub(super) enum Phase {
    /// The node has not registered. Its metadata may be old, so nothing may act on it.
    Joining,
    /// The broker may open its logs. The node waits to be unfenced.
    Registered(BrokerEpoch),
    /// The node has been unfenced, and its replicas have their roles.
    Serving(BrokerEpoch),
    /// The node is handing the controller over, and accepts no proposals.
    Resigning(BrokerEpoch),
    /// The node sends no more heartbeats.
    ShuttingDown(Option<BrokerEpoch>),
    /// The node could not join or register, or its metadata contradicts the leader's.
    Failed(Error),
}

impl Phase {
    /// Whether the node must stop sending heartbeats and renewing its lease.
    pub fn is_over(&self) -> bool {
        matches!(self, Self::ShuttingDown(_) | Self::Failed(_))
    }

    pub fn broker_epoch(&self) -> Option<BrokerEpoch> {
        match *self {
            Self::Registered(epoch) | Self::Serving(epoch) | Self::Resigning(epoch) => Some(epoch),
            Self::ShuttingDown(epoch) => epoch,
            Self::Joining | Self::Failed(_) => None,
        }
    }
}
