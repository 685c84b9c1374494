//! What nodes tell the controller of their disks and clocks, and what it makes of that for all.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_log::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::clocks::majority_time;
use crate::{NodeId, Run};

/// A node's heartbeat.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Beat {
    /// Set if the node can serve.
    pub run: Option<Run>,
    /// How long its writes of the metadata take.
    pub write_time: Duration,
    /// Its wall clock, in milliseconds.
    pub time: i64,
}

/// The controller's answer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Echo {
    /// The index that the node's metadata must reach to be current.
    pub index: u64,
    /// The longest `write_time` of any node.
    pub slowest: Duration,
    /// The majority's clock, if a majority agrees.
    pub time: Option<i64>,
}

/// Each node's latest beat, with when it came.
#[derive(Default)]
pub(super) struct Reports(BTreeMap<NodeId, (Instant, Beat)>);

impl Reports {
    /// Beats that are older than `session` are forgotten.
    pub fn hear(&mut self, node: NodeId, beat: Beat, session: Duration) {
        self.0.retain(|_, (heard, _)| heard.elapsed() < session);
        self.0.insert(node, (Instant::now(), beat));
    }

    /// How long the writes of `node` take, if it has lately said so.
    pub fn write_time(&self, node: NodeId) -> Option<Duration> {
        self.0.get(&node).map(|(_, beat)| beat.write_time)
    }

    /// For a cluster of so many `nodes`.
    pub fn echo(&self, index: u64, nodes: usize) -> Echo {
        let clocks =
            self.0.values().map(|(heard, beat)| Timestamp(beat.time).plus(heard.elapsed()));
        Echo {
            index,
            slowest: self.0.values().map(|(_, beat)| beat.write_time).max().unwrap_or_default(),
            time: majority_time(clocks.collect(), nodes).map(|time| time.0),
        }
    }
}
