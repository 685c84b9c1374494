//! Refusing a transaction marker that another node sent, and has since given up on.
//!
//! In the older protocol, a producer's transactions share one epoch, so a log cannot tell which of
//! them a marker is for. A copy that was held up on its way would end the next one.
//!
//! A coordinator completes a transaction only once its latest try is answered. So by the time that
//! the next can begin, the leader has seen a later stamp than any copy that is still on its way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Replica;
use crate::sabotage::{Rule, is_broken};
use crate::{NodeId, Run};

/// What orders the markers that a shard of the transaction coordinator sends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MarkerStamp {
    /// The node that has the shard.
    pub node: NodeId,
    /// That node's run, in which the numbers rise.
    pub run: Run,
    /// Which shard.
    pub shard: i32,
    /// Greater than that of any marker that the shard has sent before.
    pub number: u64,
    /// The epoch of the leader that it is for. No other knows what that one has seen.
    pub leader_epoch: i32,
}

/// What a leader has seen in its epoch.
#[derive(Default)]
pub(super) struct Stamps {
    /// `None` unless the replica leads.
    epoch: Option<i32>,
    /// From each shard on each node.
    latest: BTreeMap<(NodeId, i32), (Run, u64)>,
}

impl Stamps {
    pub fn of(epoch: Option<i32>) -> Self {
        Self { epoch, latest: BTreeMap::new() }
    }
}

impl Replica {
    /// Has `append` write a marker, unless a later one may have come before it. It asks for the
    /// sender's `current_run` in its turn, so that no marker of a later run can come in between.
    pub fn unless_late<T>(
        &self,
        stamp: MarkerStamp,
        current_run: impl FnOnce(NodeId) -> Option<Run>,
        append: impl FnOnce() -> T,
    ) -> Option<T> {
        if is_broken(Rule::FenceLateMarkers) {
            return Some(append());
        }
        let MarkerStamp { node, run, shard, number, leader_epoch } = stamp;
        let mut stamps = self.stamps.lock();
        let latest = stamps.latest.get(&(node, shard));
        let is_overtaken = latest.is_some_and(|&(its, latest)| its == run && latest >= number);
        if is_overtaken || stamps.epoch != Some(leader_epoch) || current_run(node) != Some(run) {
            return None;
        }
        stamps.latest.insert((node, shard), (run, number));
        Some(append())
    }
}
