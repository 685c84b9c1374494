//! The replicas that this node hosts, and the quick work of giving them their roles.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chiplog_cluster::{Metadata, NodeId, PartitionId};
use chiplog_log::internal::Id;

use super::opener::{ReplicaOpener, partition_config, report_offline};
use crate::metadata::{HostedReplica, Opened};

pub(super) struct HostedReplicas {
    node: NodeId,
    opener: Arc<ReplicaOpener>,
    replicas: BTreeMap<PartitionId, Arc<HostedReplica>>,
    /// The topics whose metadata or replicas have changed since the last snapshot.
    changed_topics: BTreeSet<Id>,
}

impl HostedReplicas {
    pub fn new(node: NodeId, opener: Arc<ReplicaOpener>) -> Self {
        Self { node, opener, replicas: BTreeMap::new(), changed_topics: BTreeSet::new() }
    }

    pub fn get(&self, id: PartitionId) -> Option<&Arc<HostedReplica>> {
        self.replicas.get(&id)
    }

    pub fn insert(&mut self, id: PartitionId, opened: Opened) {
        self.replicas.insert(id, Arc::new(HostedReplica::new(opened)));
        self.changed_topics.insert(id.topic);
    }

    /// Adds a replica that has no files until its first use.
    pub fn insert_dormant(&mut self, id: PartitionId) {
        self.replicas.entry(id).or_default();
    }

    pub fn remove(&mut self, id: PartitionId) -> Option<Arc<HostedReplica>> {
        self.replicas.remove(&id)
    }

    pub fn changed_topics(&self) -> &BTreeSet<Id> {
        &self.changed_topics
    }

    pub fn take_changed_topics(&mut self) -> BTreeSet<Id> {
        std::mem::take(&mut self.changed_topics)
    }

    /// Gives the replicas of every changed topic their roles and configurations. Forgets those that
    /// this node no longer hosts, and the dormant ones of those topics.
    pub fn assume_roles(&mut self, before: &Metadata, metadata: &Metadata) {
        let affects_all = (&before.nodes, &before.defaults, &before.configs)
            != (&metadata.nodes, &metadata.defaults, &metadata.configs);
        let is_same = |id, topic| before.topics.get(id).is_some_and(|old| Arc::ptr_eq(old, topic));
        let changed =
            metadata.topics.iter().filter(|(id, topic)| affects_all || !is_same(id, topic));
        self.changed_topics.extend(changed.map(|(&id, _)| id));

        let (now, mut configs) = (Instant::now(), BTreeMap::new());
        self.replicas.retain(|&id, hosted| {
            let found = metadata.partition(id).filter(|(_, p)| p.replicas.contains(&self.node));
            if found.is_some() && !self.changed_topics.contains(&id.topic) {
                return true;
            }
            hosted.forbid_opening();
            if let Some(replica) = hosted.opened().and_then(Result::ok).cloned() {
                let configured = found.map_or(Ok(()), |(topic, placed)| {
                    let config = configs
                        .entry(id.topic)
                        .or_insert_with(|| self.opener.topic_config(metadata, topic));
                    replica.log().configure(partition_config(config.clone()?, placed))
                });
                if let Err(error) = replica.assume_role(metadata, now).and(configured) {
                    let offline = report_offline(replica.log().name(), error);
                    *hosted = Arc::new(HostedReplica::new(Err(offline)));
                }
            }
            found.is_some() && hosted.opened().is_some()
        });
    }
}
