//! The numbers that monitoring collects.

use std::collections::BTreeMap;

use chiplog_log::Store;
use chiplog_log::meters::{self, Distribution};
use chiplog_security::rules::Kind;
use chiplog_security::rules::Operation::{Describe, DescribeConfigs};

use super::groups::{Ends, Lag};
use super::inquiry::{Search, Wanted};
use super::{Fault, Observer, TopicFacts, Unseen, View, alarms, readiness};
use crate::meters::disk_space;

/// Lag is reported for so many groups, with so many offsets together.
const GROUPS: usize = 10_000;
const OFFSETS: usize = 200_000;

/// What costs nothing to read.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub appended_bytes: u64,
    pub direct_bytes: u64,
    pub copied_bytes: u64,
    pub disk_bytes: u64,
    pub free_bytes: u64,
}

pub struct Metrics {
    pub store: Store,
    pub totals: Totals,
    pub is_ready: bool,
    pub connections: u64,
    pub requests: Vec<(String, Distribution)>,
    /// By API and error.
    pub errors: Vec<(String, String, u64)>,
    pub nodes: usize,
    pub live_nodes: usize,
    /// Of this node.
    pub replicas: usize,
    pub leaders: usize,
    pub bytes: u64,
    pub segments: usize,
    /// How many partitions have each.
    pub faults: BTreeMap<Fault, usize>,
    /// Of the groups that this node coordinates.
    pub greatest_lag: i64,
    /// Whether that covers every partition of every such group.
    pub is_lag_complete: bool,
    /// Each by name, and whether it is raised.
    pub alarms: Vec<(&'static str, bool)>,
    /// From here on, only what the reader may see.
    pub topics: Vec<TopicFacts>,
    /// By group and topic.
    pub lags: BTreeMap<(String, String), Lag>,
}

impl Observer {
    pub fn totals(&self) -> Result<Totals, Unseen> {
        let node = self.node()?;
        let [disk_bytes, free_bytes] = disk_space(node.store.dir()).unwrap_or_default();
        Ok(Totals {
            appended_bytes: meters::appended_bytes(&node.store),
            direct_bytes: node.meters.traffic.direct.get(),
            copied_bytes: node.meters.traffic.copied.get(),
            disk_bytes,
            free_bytes,
        })
    }

    /// Sums cover everything. Without a `reader`, no topic or group is named.
    pub async fn metrics(&self, reader: Option<&View>) -> Result<Metrics, Unseen> {
        let view = View::new(self.node()?, None);
        let (node, nodes) = (&view.node, &view.topics.metadata.nodes);
        let may =
            |operation, kind, name: &str| reader.is_some_and(|r| r.may(operation, kind, name));
        let closed = node.meters.closed_connections.get();
        let (lags, has_every_group) = view.on_network_threads(View::lags).await.unwrap_or_default();
        let mut all = Metrics {
            store: node.store.clone(),
            totals: self.totals()?,
            is_ready: readiness(node).is_ok(),
            connections: node.meters.opened_connections.get().saturating_sub(closed),
            requests: node.meters.requests(),
            errors: node.meters.errors(),
            nodes: nodes.0.len(),
            live_nodes: nodes.0.keys().filter(|&&id| nodes.is_live(id)).count(),
            replicas: 0,
            leaders: 0,
            bytes: 0,
            segments: 0,
            faults: BTreeMap::new(),
            greatest_lag: lags.values().filter_map(|lag| lag.records).max().unwrap_or(0),
            is_lag_complete: has_every_group && lags.values().all(Lag::is_complete),
            alarms: alarms::check(node).map(|(name, text)| (name, text.is_some())).collect(),
            topics: Vec::new(),
            lags,
        };
        for topic in view.visible() {
            let mut facts = view.sum_up(topic, |partition| {
                all.replicas += usize::from(partition.here);
                all.leaders += usize::from(partition.leader == Some(node.id.0));
                all.bytes += partition.bytes.unwrap_or(0);
                all.segments += partition.segments.unwrap_or(0);
                partition
                    .troubles
                    .iter()
                    .for_each(|t| *all.faults.entry(t.fault).or_default() += 1);
            });
            facts.usage.take_if(|_| !may(DescribeConfigs, Kind::Topic, &topic.name));
            all.topics.extend(may(Describe, Kind::Topic, &topic.name).then_some(facts));
        }
        all.lags.retain(|(group, topic), _| {
            may(Describe, Kind::Group, group) && may(Describe, Kind::Topic, topic)
        });
        Ok(all)
    }
}

impl View {
    /// Also returns whether that is every group of this node.
    async fn lags(self) -> (BTreeMap<(String, String), Lag>, bool) {
        let (from, wanted) = (String::new(), Wanted::Containing(String::new()));
        let found =
            self.search_here(&Search { from, wanted, groups: GROUPS, offsets: OFFSETS }).await;
        let (ends, mut lags) = (Ends::new(self.ends(&found).await), BTreeMap::new());
        for (id, group) in &found.groups {
            lags.extend(group.lags(&ends).map(|(topic, lag)| ((id.clone(), topic.into()), lag)));
        }
        (lags, !found.partial && found.next.is_none())
    }
}
