//! What nodes tell the controller at each beat, and what it answers.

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
    /// Its wall clock, in milliseconds.
    pub time: i64,
}

/// The controller's answer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Echo {
    /// The index that the node's metadata must reach to be current.
    pub index: u64,
    /// How long the slowest node takes to write the metadata.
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

    /// The time by a majority of so many `nodes`.
    pub fn time(&self, nodes: usize) -> Option<Timestamp> {
        let clocks =
            self.0.values().map(|(heard, beat)| Timestamp(beat.time).plus(heard.elapsed()));
        majority_time(clocks.collect(), nodes)
    }
}
