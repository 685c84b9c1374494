//! The whole node at a glance.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chiplog_cluster::Standing;
use chiplog_log::meters;
use chiplog_security::rules::Operation::Describe;
use chiplog_security::rules::{CLUSTER, Kind};
use serde::Serialize;

use super::topics::Trouble;
use super::{PAGE, TopicFacts, View, alarms, readiness};

/// How many of the largest topics are named.
const LARGEST: usize = 8;

#[derive(Default, Serialize)]
pub struct Overview {
    pub node: i32,
    pub cluster_id: String,
    pub nodes: Vec<NodeFacts>,
    /// Without the internal ones.
    pub topics: usize,
    pub partitions: usize,
    /// What is wrong with this node as a whole.
    pub alarms: Vec<String>,
    /// The gravest of what is wrong with partitions, and how much is in all.
    pub problems: Vec<Problem>,
    pub problem_count: usize,
    /// Set if the user may know of the disk.
    pub data_dir: Option<String>,
    /// What the topics take on this node.
    pub bytes: u64,
    /// What they can come to. Those that have no `retention.bytes` count as they are now.
    pub bound: u64,
    pub unbounded_topics: usize,
    pub largest: Vec<TopicFacts>,
}

#[derive(Serialize)]
pub struct NodeFacts {
    pub id: i32,
    pub standing: &'static str,
    pub listeners: BTreeMap<String, String>,
    pub leads: usize,
    pub replicas: usize,
}

#[derive(Serialize)]
pub struct Problem {
    pub topic: String,
    pub partition: usize,
    #[serde(flatten)]
    pub trouble: Trouble,
}

impl View {
    pub fn overview(&self) -> Overview {
        let (store, mut nodes) = (&self.node.store, self.nodes());
        let is_full =
            meters::is_full(store).then(|| "the disk is full, so writes are refused".into());
        let away =
            nodes.values().filter(|node| node.standing != "live" && node.id != self.node.id.0);
        let away = away.map(|node| format!("node {} is {}", node.id, node.standing));
        let unready = readiness(&self.node).err().map(|reason| reason.to_string());
        let raised = alarms::check(&self.node).filter_map(|(_, text)| text);
        let sees_cluster = self.may(Describe, Kind::Cluster, CLUSTER);
        let mut all = Overview {
            node: self.node.id.0,
            cluster_id: store.cluster_id(),
            alarms: unready.into_iter().chain(is_full).chain(raised).chain(away).collect(),
            data_dir: sees_cluster.then(|| store.dir().to_string_lossy().into()),
            ..Overview::default()
        };
        for topic in self.visible() {
            let is_counted = !topic.is_internal();
            let facts = self.sum_up(topic, |partition| {
                for replica in partition.replicas.iter().filter(|_| is_counted) {
                    nodes.entry(replica.node).and_modify(|node| {
                        node.replicas += 1;
                        node.leads += usize::from(partition.leader == Some(node.id));
                    });
                }
                all.problems.extend(partition.troubles.into_iter().map(|trouble| Problem {
                    topic: topic.name.to_string(),
                    partition: partition.index,
                    trouble,
                }));
            });
            all.add(facts);
        }
        all.problem_count = all.problems.len();
        all.problems.sort_by_key(|problem| problem.trouble.fault);
        all.problems.truncate(PAGE);
        all.largest.sort_by_key(|topic| Reverse(topic.usage.as_ref().map(|usage| usage.bytes)));
        all.largest.truncate(LARGEST);
        Overview { nodes: nodes.into_values().collect(), ..all }
    }

    fn nodes(&self) -> BTreeMap<i32, NodeFacts> {
        let described = self.topics.metadata.nodes.0.iter().map(|(id, node)| {
            let standing = match node.standing {
                Standing::Live => "live",
                Standing::Away => "away",
                Standing::Stopped => "stopped",
            };
            let listeners = node.endpoints.iter();
            let listeners =
                listeners.map(|(name, at)| (name.clone(), format!("{}:{}", at.host, at.port)));
            let (id, listeners) = (id.0, listeners.collect());
            (id, NodeFacts { id, standing, listeners, leads: 0, replicas: 0 })
        });
        described.collect()
    }
}

impl Overview {
    fn add(&mut self, topic: TopicFacts) {
        if !topic.internal {
            self.topics += 1;
            self.partitions += topic.partitions;
        }
        let Some(usage) = &topic.usage else { return };
        self.bytes += usage.bytes;
        self.bound = self.bound.saturating_add(usage.bound.unwrap_or(0).max(usage.bytes));
        self.unbounded_topics += usize::from(usage.bound.is_none() && !topic.internal);
        if usage.bytes > 0 {
            self.largest.push(topic);
        }
    }
}
