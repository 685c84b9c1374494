//! The replicas that this node hosts, and the quick work of giving them their roles.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chiplog_cluster::{Metadata, NodeId, Partition, PartitionId};
use chiplog_log::internal::{Id, ParkedLog};
use chiplog_log::{Error, LogConfig, LogName};

use super::changes::Touched;
use super::opener::{ReplicaOpener, Stall, partition_config, report_offline};
use crate::metadata::{HostedReplica, Opened};

pub(super) struct HostedReplicas {
    node: NodeId,
    opener: Arc<ReplicaOpener>,
    replicas: BTreeMap<PartitionId, Arc<HostedReplica>>,
    /// Those whose disks hold up a write. They are not served, until they have got their roles.
    put_off: BTreeMap<PartitionId, PutOff>,
    /// Those of the `replicas` whose directories went offline during a write.
    hung: BTreeSet<PartitionId>,
    /// The partitions whose metadata or replicas have changed since the last snapshot.
    changes: Changes,
}

struct PutOff {
    hosted: Arc<HostedReplica>,
    /// That of its last role.
    leader_epoch: Option<i32>,
}

/// The numbers of partitions, by topic.
pub(super) type Changes = BTreeMap<Id, BTreeSet<u32>>;

impl HostedReplicas {
    pub fn new(node: NodeId, opener: Arc<ReplicaOpener>) -> Self {
        let (replicas, put_off, hung, changes) = Default::default();
        Self { node, opener, replicas, put_off, hung, changes }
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

    /// The replicas that wait for their disks.
    pub fn put_off(&self) -> impl Iterator<Item = PartitionId> {
        self.put_off.keys().copied()
    }

    /// Whether the replica is held up or hung, so that any call on it may wait for long.
    pub fn is_stalled(&self, id: PartitionId) -> bool {
        self.put_off.contains_key(&id) || self.hung.contains(&id)
    }

    /// Gives the `touched` replicas their roles and configurations. Forgets those that this node no
    /// longer hosts, the dormant ones, and one whose log can now move to another directory.
    pub fn assume_roles(&mut self, touched: &Touched<'_>, before: &Metadata, metadata: &Metadata) {
        self.changes.entry(touched.topic.id).or_default().extend(touched.ids().map(|id| id.index));
        let opener = self.opener.clone();
        let config = LazyCell::new(|| opener.topic_config(metadata, touched.topic));
        for id in touched.ids() {
            let last_epoch = || before.partition(id).map(|(_, placed)| placed.leader_epoch);
            let served = self.replicas.remove(&id).map(|hosted| (hosted, last_epoch()));
            let put_off = || self.put_off.remove(&id).map(|it| (it.hosted, it.leader_epoch));
            let Some((hosted, leader_epoch)) = served.or_else(put_off) else { continue };
            let placed = metadata.partition(id).map(|(_, placed)| placed);
            let placed = placed.filter(|placed| placed.replicas.contains(&self.node));
            self.hung.remove(&id);
            let kept = match opener.await_writes(&hosted, &touched.topic.name, id.index) {
                Ok(()) => self.assume_role(hosted, placed, || config.clone(), metadata),
                Err(Stall::HeldUp) => {
                    self.put_off.extend(placed.map(|_| (id, PutOff { hosted, leader_epoch })));
                    None
                }
                // A leader may still count on what it has reported in this leader epoch.
                Err(Stall::Offline(..))
                    if hosted.opened().is_some()
                        && placed.is_some_and(|p| {
                            p.leader.is_some() && Some(p.leader_epoch) == leader_epoch
                        }) =>
                {
                    self.hung.insert(id);
                    Some(hosted)
                }
                Err(Stall::Offline(name, failure)) => Some(offline(&name, failure)),
            };
            self.replicas.extend(kept.filter(|_| placed.is_some()).map(|hosted| (id, hosted)));
        }
    }

    /// Returns what is left of the replica.
    fn assume_role(
        &self,
        hosted: Arc<HostedReplica>,
        placed: Option<&Partition>,
        topic_config: impl FnOnce() -> Result<LogConfig, Error>,
        metadata: &Metadata,
    ) -> Option<Arc<HostedReplica>> {
        hosted.forbid_opening();
        let Ok(replica) = hosted.opened()? else { return Some(hosted) };
        let now = Instant::now();
        if self.opener.is_ready_to_move(replica) && replica.retire_for(metadata, now) {
            return None;
        }
        let configured = placed.map_or(Ok(()), |placed| {
            replica.log().configure(partition_config(topic_config()?, placed))
        });
        Some(match replica.assume_role(metadata, now).and(configured) {
            Ok(()) => hosted,
            Err(error) => offline(replica.log().name(), error),
        })
    }
}

fn offline(name: &LogName, error: Error) -> Arc<HostedReplica> {
    Arc::new(HostedReplica::new(Err(report_offline(name, error))))
}
