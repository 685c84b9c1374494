//! Asking the nodes that know, so that any node's console shows the whole cluster.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_cluster::{NodeId, Partition};
use chiplog_security::acl::Operation::{Describe, Read};
use chiplog_security::acl::{CLUSTER, ResourceType};
use futures_util::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::health::NodeHealth;
use super::node::NodeInspector;
use super::partitioners::likely_partitions;
use super::topics::{PartitionFacts, no_such_partition};
use super::viewer::Viewer;
use super::{PAGE, Page, Unseen};
use crate::changes::{LatestChanges, RecordedChange};
use crate::inquiry::{NodeQuestion, ReplicaQuery};
use crate::inter_broker::InterBrokerClient;

#[derive(Serialize)]
pub struct ChangePage {
    #[serde(flatten)]
    pub page: Page<RecordedChange>,
    /// The nodes that did not answer, whose changes are missing.
    pub silent: Vec<NodeId>,
}

/// What a search of a topic has to cover.
#[derive(Serialize)]
pub struct SearchPlan {
    pub topic_id: String,
    pub partitions: usize,
    /// Where the usual clients would put the key today. It may be in any other partition too.
    pub likely: Vec<usize>,
}

impl SearchPlan {
    pub(super) fn new(viewer: &Viewer, name: &str, key: Option<&str>) -> Result<Self, Unseen> {
        let topic = viewer.topic(Read, name)?;
        let partitions = topic.partitions.len();
        let likely =
            key.map(|key| likely_partitions(key.as_bytes(), partitions)).unwrap_or_default();
        Ok(Self { topic_id: topic.metadata.id.to_string(), partitions, likely })
    }
}

pub(crate) struct ClusterInspector {
    pub health: Arc<NodeHealth>,
    pub local: Arc<NodeInspector>,
    pub brokers: Arc<InterBrokerClient>,
}

impl ClusterInspector {
    /// The newest first.
    pub(super) async fn changes(&self, viewer: &Viewer, skip: usize) -> Result<ChangePage, Unseen> {
        viewer.check(Describe, ResourceType::Cluster, CLUSTER)?;
        let (mut all, mut silent) = (LatestChanges::default(), Vec::new());
        for (node, answer) in
            self.ask_all(viewer, NodeQuestion::Changes(skip.saturating_add(PAGE))).await
        {
            silent.extend(answer.is_none().then_some(node));
            let LatestChanges { newest, total } = answer.unwrap_or_default();
            all.newest.extend(newest);
            all.total += total;
        }
        all.newest.sort_by_key(|change| Reverse(change.time));
        let page = Page::of(all.newest.into_iter(), skip, |change| change);
        Ok(ChangePage { page: Page { total: all.total, ..page }, silent })
    }

    /// Puts in the place of each partition what the node knows whose files its pages show. One
    /// whose node does not answer stays as this node knows it.
    pub(super) async fn complete(
        &self,
        viewer: &Viewer,
        name: &str,
        partitions: &mut [PartitionFacts],
    ) {
        let Ok(topic) = viewer.topics.named(name) else { return };
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for facts in partitions {
            let node = self.node_for_pages(viewer, &topic.metadata.partitions[facts.index]);
            if let Some(node) = node.filter(|&node| node != self.health.node.id) {
                by_node.entry(node).or_default().push(facts);
            }
        }
        let ask = async |(node, known): (_, Vec<&mut PartitionFacts>)| {
            let question = NodeQuestion::Partitions(
                name.into(),
                known.iter().map(|facts| facts.index).collect(),
            );
            let theirs: Vec<PartitionFacts> =
                self.ask(viewer, node, question).await.unwrap_or_default();
            known.into_iter().zip(theirs).for_each(|(facts, theirs)| facts.take_files_of(theirs));
        };
        join_all(by_node.into_iter().map(ask)).await;
    }

    /// A search reads the leader, because only that is sure to have every record.
    pub(super) async fn read(
        &self,
        viewer: &Viewer,
        name: &str,
        index: usize,
        query: ReplicaQuery,
    ) -> Result<Value, Unseen> {
        let topic = viewer.topic(Describe, name)?;
        let placed =
            topic.metadata.partitions.get(index).ok_or_else(|| no_such_partition(name, index))?;
        let node = match query {
            ReplicaQuery::Search(_) => placed.leader.ok_or("the partition has no leader"),
            _ => self.node_for_pages(viewer, placed).ok_or("no node that has a replica is running"),
        };
        let node = node.map_err(|reason| Unseen::Unready(reason.into()))?;
        let mut answer: Value =
            self.ask(viewer, node, NodeQuestion::Replica(name.into(), index, query)).await?;
        answer["topic_id"] = topic.metadata.id.to_string().into();
        Ok(answer)
    }

    /// `None` for each node that does not answer, or refuses.
    pub(super) async fn ask_all<T: DeserializeOwned>(
        &self,
        viewer: &Viewer,
        question: NodeQuestion,
    ) -> BTreeMap<NodeId, Option<T>> {
        let ask = async |node| (node, self.ask(viewer, node, question.clone()).await.ok());
        join_all(viewer.topics.metadata.nodes.0.keys().copied().map(ask))
            .await
            .into_iter()
            .collect()
    }

    /// This node if its replica is in the ISR, or else the leader, or else any node that is running.
    fn node_for_pages(&self, viewer: &Viewer, partition: &Partition) -> Option<NodeId> {
        let (me, nodes) = (self.health.node.id, &viewer.topics.metadata.nodes);
        let running = partition
            .replicas
            .iter()
            .copied()
            .filter(|&node| node == me || nodes.is_unfenced(node));
        let in_sync = Some(me).filter(|me| partition.isr.contains(me));
        in_sync.or(partition.leader).or(running.max_by_key(|&node| node == me))
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        viewer: &Viewer,
        node: NodeId,
        question: NodeQuestion,
    ) -> Result<T, Unseen> {
        let answer = if node == self.health.node.id {
            Some(self.local.answer(viewer, question).await)
        } else if viewer.topics.metadata.nodes.is_unfenced(node) {
            let (brokers, rights) = (self.brokers.clone(), viewer.rights());
            self.health
                .run_if_ready(async move { brokers.inspect(node, question, rights).await })
                .await?
        } else {
            None
        };
        let answer =
            answer.ok_or_else(|| Unseen::Unready(format!("node {node} does not answer")))??;
        serde_json::from_value(answer)
            .map_err(|error| Unseen::Failed(format!("node {node} is not understood: {error}")))
    }
}
