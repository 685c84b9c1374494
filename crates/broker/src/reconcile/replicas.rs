//! The replicas that this node hosts, and the quick work of giving them their roles.

use std::cell::LazyCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chiplog_cluster::{Metadata, NodeId, PartitionId};
use chiplog_log::internal::{Id, ParkedLog};

use super::changes::Touched;
use super::opener::{ReplicaOpener, partition_config, report_offline};
use crate::metadata::{HostedReplica, Opened};

pub(super) struct HostedReplicas {
    node: NodeId,
    opener: Arc<ReplicaOpener>,
    replicas: BTreeMap<PartitionId, Arc<HostedReplica>>,
    /// The partitions whose metadata or replicas have changed since the last snapshot.
    changes: Changes,
}

/// The numbers of partitions, by topic.
pub(super) type Changes = BTreeMap<Id, BTreeSet<u32>>;

impl HostedReplicas {
    pub fn new(node: NodeId, opener: Arc<ReplicaOpener>) -> Self {
        Self { node, opener, replicas: BTreeMap::new(), changes: Changes::new() }
    }

    pub fn get(&self, id: PartitionId) -> Option<&Arc<HostedReplica>> {
        self.replicas.get(&id)
    }

    pub fn insert(&mut self, id: PartitionId, opened: Opened) {
        self.replicas.insert(id, Arc::new(HostedReplica::new(opened)));
        self.changes.entry(id.topic).or_default().insert(id.index);
    }

    /// Adds a replica that is opened at its first use. Unless it is `parked`, it has no files yet.
    pub fn insert_dormant(&mut self, id: PartitionId, parked: Option<ParkedLog>) {
        self.replicas.entry(id).or_insert_with(|| Arc::new(HostedReplica::dormant(parked)));
    }

    pub fn remove(&mut self, id: PartitionId) -> Option<Arc<HostedReplica>> {
        self.replicas.remove(&id)
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// Gives the `touched` replicas their roles and configurations. Forgets those that this node no
    /// longer hosts, the dormant ones, and one whose log can now move to another directory.
    pub fn assume_roles(&mut self, touched: &Touched<'_>, before: &Metadata, metadata: &Metadata) {
        self.changes.entry(touched.topic.id).or_default().extend(touched.ids().map(|id| id.index));
        let config = LazyCell::new(|| self.opener.topic_config(metadata, touched.topic));
        let now = Instant::now();
        for id in touched.ids() {
            let Entry::Occupied(mut entry) = self.replicas.entry(id) else { continue };
            let found = metadata.partition(id).filter(|(_, p)| p.replicas.contains(&self.node));
            let hosted = entry.get_mut();
            hosted.forbid_opening();
            if let Some(replica) = hosted.opened().and_then(Result::ok).cloned() {
                if let Some(failure) = replica.is_hung().then(|| replica.log().failure()).flatten()
                {
                    // It counts as a replica that was never opened, once no leader remembers it.
                    let epoch = before.partition(id).map(|(_, placed)| placed.leader_epoch);
                    if found
                        .is_none_or(|(_, p)| p.leader.is_none() || Some(p.leader_epoch) != epoch)
                    {
                        let offline = report_offline(replica.log().name(), failure);
                        *hosted = Arc::new(HostedReplica::new(Err(offline)));
                    }
                    if found.is_none() {
                        entry.remove();
                    }
                    continue;
                } else if self.opener.is_ready_to_move(&replica)
                    && replica.retire_for(metadata, now)
                {
                    entry.remove();
                    continue;
                }
                let configured = found.map_or(Ok(()), |(_, placed)| {
                    replica.log().configure(partition_config(Result::clone(&config)?, placed))
                });
                if let Err(error) = replica.assume_role(metadata, now).and(configured) {
                    let offline = report_offline(replica.log().name(), error);
                    *hosted = Arc::new(HostedReplica::new(Err(offline)));
                }
            }
            if found.is_none() || hosted.opened().is_none() {
                entry.remove();
            }
        }
    }
}
