//! Refusing a transaction marker that arrives after its coordinator has retried it.
//!
//! In the older transaction protocol, all transactions of a producer share one producer epoch, so a
//! log cannot tell which transaction a marker is for. A delayed copy would end the next
//! transaction.
//!
//! A coordinator completes a transaction only once its latest try is answered. So before the next
//! transaction can begin, the leader has seen a later stamp than that of any copy still on its way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{BrokerEpoch, NodeId};

/// Orders the markers that one shard of the transaction coordinator sends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MarkerStamp {
    /// The node that has the shard.
    pub node: NodeId,
    /// That node's broker epoch. Numbers can be compared only within one broker epoch.
    #[serde(rename = "run")]
    pub broker_epoch: BrokerEpoch,
    /// The shard's partition of `__transaction_state`.
    pub shard: i32,
    /// Greater than the number of any marker that the shard has sent before.
    pub number: u64,
    /// The leader epoch that the marker is for. A later leader does not know the earlier stamps.
    pub leader_epoch: i32,
}

/// The latest stamps that a leader has accepted in its leader epoch.
#[derive(Default)]
pub(super) struct SeenMarkers {
    /// `None` unless the replica leads.
    leader_epoch: Option<i32>,
    /// By node and shard.
    latest: BTreeMap<(NodeId, i32), (BrokerEpoch, u64)>,
}

impl SeenMarkers {
    pub fn new(leader_epoch: Option<i32>) -> Self {
        Self { leader_epoch, latest: BTreeMap::new() }
    }

    /// Returns whether the marker may be written, and if so records its stamp.
    pub fn accept(
        &mut self,
        stamp: MarkerStamp,
        broker_epoch_of: impl FnOnce(NodeId) -> Option<BrokerEpoch>,
    ) -> bool {
        let MarkerStamp { node, broker_epoch, shard, number, leader_epoch } = stamp;
        let latest = self.latest.get(&(node, shard));
        let is_overtaken = latest.is_some_and(|&(epoch, n)| epoch == broker_epoch && n >= number);
        let is_current = !is_overtaken
            && self.leader_epoch == Some(leader_epoch)
            && broker_epoch_of(node) == Some(broker_epoch);
        if is_current {
            self.latest.insert((node, shard), (broker_epoch, number));
        }
        is_current
    }
}
