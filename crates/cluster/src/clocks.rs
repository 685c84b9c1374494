//! The majority's clock, by which all nodes judge the age of records.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_log::Timestamp;
use tokio::time::Instant;

use crate::NodeId;

/// Two clocks agree if they are no further apart than this.
pub const CLOCK_TOLERANCE: Duration = Duration::from_mins(5);

/// The wall clock that each node reported in its latest heartbeat, and when that arrived.
#[derive(Default)]
pub(crate) struct NodeClocks(BTreeMap<NodeId, (Instant, Timestamp)>);

impl NodeClocks {
    /// Records a node's clock, and forgets the reports that are older than `session`.
    pub fn record(&mut self, node: NodeId, time: Timestamp, session: Duration) {
        let now = Instant::now();
        self.0.retain(|_, (reported, _)| now < *reported + session);
        self.0.insert(node, (now, time));
    }

    /// The time now, if a majority of a cluster of `nodes` agrees on it. If more nodes than that
    /// have reported, it takes a majority of those.
    pub fn majority(&self, nodes: usize) -> Option<Timestamp> {
        let now = Instant::now();
        let clocks = self.0.values().map(|&(reported, time)| time.plus(now - reported));
        majority_time(clocks.collect(), nodes)
    }
}

/// The earliest clock of the latest majority that agrees. So a majority has reached this time, and
/// no minority can move it by more than the tolerance.
fn majority_time(mut read: Vec<Timestamp>, nodes: usize) -> Option<Timestamp> {
    read.sort();
    let mut majorities = read.windows(nodes.max(read.len()) / 2 + 1).rev();
    majorities.find(|all| all[all.len() - 1].since(all[0]) <= CLOCK_TOLERANCE).map(|all| all[0])
}

#[test]
fn a_minority_of_wrong_clocks_decides_nothing() {
    const DAY: i64 = 86_400_000;
    let time = |read: &[i64], nodes| {
        majority_time(read.iter().copied().map(Timestamp).collect(), nodes).map(|time| time.0)
    };
    assert_eq!(time(&[DAY, DAY + 7, DAY + 2], 3), Some(DAY + 2));
    assert_eq!(time(&[DAY, 31 * DAY, DAY + 2], 3), Some(DAY));
    assert_eq!(time(&[DAY, 0, DAY + 2], 3), Some(DAY));
    assert_eq!(time(&[DAY, 31 * DAY], 3), None);
    assert_eq!(time(&[31 * DAY, DAY, 31 * DAY, DAY], 5), None);
    assert_eq!(time(&[DAY], 3), None);
    assert_eq!(time(&[31 * DAY, DAY, 31 * DAY, DAY, DAY], 3), Some(DAY));
}
