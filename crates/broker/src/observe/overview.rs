//! The whole node at a glance.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chiplog_cluster::{Configs, Fencing, NodeId, Nodes, ThrottleSide};
use chiplog_security::acl::Operation::{Describe, DescribeConfigs};
use chiplog_security::acl::{CLUSTER, ResourceType};
use serde::Serialize;

use super::PAGE;
use super::disks::{DirFacts, DiskFacts};
use super::health::NodeHealth;
use super::restorable::Restorable;
use super::topics::{FaultFacts, TopicFacts, TopicInspector};
use super::viewer::Viewer;
use crate::mirrors::MirrorFacts;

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
    /// What the operator should know although nothing is wrong yet.
    pub warnings: Vec<String>,
    /// The first entities that have quotas, and how many there are. None if the user may not know.
    pub quotas: Vec<(String, Configs)>,
    pub quota_count: usize,
    /// The gravest of what is wrong with partitions, and how much is in all.
    pub problems: Vec<Problem>,
    pub problem_count: usize,
    /// Set if the user may know of the disk.
    pub data_dirs: Option<Vec<DirFacts>>,
    /// What the topics take on this node.
    pub bytes: u64,
    /// What they can come to. Those that have no `retention.bytes` count as they are now.
    pub bound: u64,
    pub unbounded_topics: usize,
    pub largest: Vec<TopicFacts>,
    pub restorable: Option<Restorable>,
    pub mirrors: Vec<MirrorFacts>,
}

#[derive(Serialize)]
pub struct NodeFacts {
    pub id: i32,
    pub standing: &'static str,
    pub rack: Option<String>,
    /// The bytes in a second that its throttled replicas may send, and receive.
    pub throttles: [Option<u64>; 2],
    pub listeners: BTreeMap<String, String>,
    pub leads: usize,
    pub replicas: usize,
    /// `None` if it does not answer, or the user may not know.
    pub disk: Option<DiskFacts>,
}

#[derive(Serialize)]
pub struct Problem {
    pub topic: String,
    pub partition: usize,
    #[serde(flatten)]
    pub trouble: FaultFacts,
}

impl Overview {
    pub(super) fn new(
        viewer: &Viewer,
        health: &NodeHealth,
        topics: &TopicInspector,
        dirs: Vec<DirFacts>,
    ) -> Self {
        let (me, mut nodes) = (health.node.id.0, describe_nodes(&viewer.topics.metadata.nodes));
        let fenced = nodes.values().filter(|node| node.standing != "live" && node.id != me);
        let fenced = fenced.map(|node| format!("node {} is {}", node.id, node.standing));
        let sees_cluster = viewer.may(Describe, ResourceType::Cluster, CLUSTER);
        let mut all = Overview {
            node: me,
            cluster_id: health.node.cluster_id(),
            alarms: health.problems().chain(fenced).collect(),
            data_dirs: sees_cluster.then_some(dirs),
            restorable: Restorable::new(viewer, health),
            ..Overview::default()
        };
        if sees_cluster {
            all.warnings =
                viewer.topics.warnings(|name| viewer.may(Describe, ResourceType::Topic, name));
        }
        if viewer.may(DescribeConfigs, ResourceType::Cluster, CLUSTER) {
            let metadata = &viewer.topics.metadata;
            let quotas = metadata.dynamic.quotas.0.iter().take(PAGE);
            all.quotas.extend(quotas.map(|(entity, rates)| (entity.to_string(), rates.clone())));
            all.quota_count = metadata.dynamic.quotas.0.len();
            for node in nodes.values_mut() {
                let sides = [ThrottleSide::Leader, ThrottleSide::Follower];
                node.throttles = sides.map(|side| metadata.throttle_rate(side, NodeId(node.id)));
            }
        }
        for topic in viewer.visible_topics() {
            let is_counted = !topic.is_internal();
            let facts = topics.sum_up(viewer, topic, |partition| {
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

fn describe_nodes(nodes: &Nodes) -> BTreeMap<i32, NodeFacts> {
    let described = nodes.0.iter().map(|(id, node)| {
        let standing = match node.fencing {
            Fencing::Unfenced => "live",
            Fencing::Fenced => "away",
            Fencing::ShutDown => "stopped",
        };
        let listeners = node.endpoints.iter();
        let listeners =
            listeners.map(|(name, at)| (name.clone(), format!("{}:{}", at.host, at.port)));
        let (id, listeners) = (id.0, listeners.collect());
        (
            id,
            NodeFacts {
                id,
                standing,
                rack: node.rack.clone(),
                throttles: [None; 2],
                listeners,
                leads: 0,
                replicas: 0,
                disk: None,
            },
        )
    });
    described.collect()
}
