//! Topics and partitions, and what is wrong with them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Configs, NodeId, Replica};
use chiplog_log::internal::explore::Health;
use chiplog_log::internal::{LogDirs, PartitionLog};
use chiplog_log::{LogConfig, Timestamp};
use chiplog_security::acl::Operation::{self, Describe};
use serde::{Deserialize, Serialize};

use super::viewer::Viewer;
use super::{Page, Unseen};
use crate::api_error::ApiError;
use crate::metadata::{ConfigManager, PartitionSnapshot, TopicSnapshot};
use crate::meters::TopicMeters;

/// A transaction that holds readers back for this long is reported. It is the clients' default timeout.
const LONG_OPEN: Duration = Duration::from_mins(1);

#[derive(Serialize)]
pub struct TopicFacts {
    pub name: String,
    pub id: String,
    pub internal: bool,
    pub partitions: usize,
    pub replicas: usize,
    /// The size of the smallest ISR.
    pub in_sync: usize,
    /// The partitions with anything wrong.
    pub troubled: usize,
    pub usage: Option<Usage>,
    #[serde(skip)]
    pub meters: Arc<TopicMeters>,
}

/// What a topic takes on this node, and what its settings allow it.
#[derive(Serialize)]
pub struct Usage {
    pub bytes: u64,
    pub segments: usize,
    pub compacted: bool,
    pub retention_ms: Option<u64>,
    pub retention_bytes: Option<u64>,
    pub segment_bytes: u32,
    /// What `retention.bytes` lets it grow to.
    pub bound: Option<u64>,
}

#[derive(Serialize)]
pub struct TopicDetail {
    pub topic: TopicFacts,
    /// Those that are set on the topic.
    pub configs: Option<Configs>,
    pub partitions: Page<PartitionFacts>,
    /// Of each node, since it started. `None` if it does not answer.
    pub traffic: BTreeMap<NodeId, Option<Traffic>>,
}

#[derive(Serialize, Deserialize)]
pub struct Traffic {
    pub produced_bytes: u64,
    pub produced_records: u64,
    pub fetched_bytes: u64,
}

impl Traffic {
    pub(super) fn of(meters: &TopicMeters) -> Self {
        Self {
            produced_bytes: meters.produced_bytes.get(),
            produced_records: meters.produced_records.get(),
            fetched_bytes: meters.fetched_bytes.get(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct PartitionFacts {
    pub index: usize,
    pub leader: Option<i32>,
    pub epoch: i32,
    pub replicas: Vec<ReplicaFacts>,
    pub topic_id: String,
    /// Whether this node has a replica.
    pub here: bool,
    /// The node whose replica the rest is of, if any has answered. A replica that has never had a
    /// record has no files, and no ends.
    pub node: Option<NodeId>,
    pub ends: Option<Health>,
    pub bytes: Option<u64>,
    pub segments: Option<usize>,
    /// Set if the partition is tiered.
    pub tier: Option<TierFacts>,
    pub troubles: Vec<FaultFacts>,
}

/// How a partition is divided between the bucket and one replica's disk.
#[derive(Serialize, Deserialize)]
pub struct TierFacts {
    /// The log start offset.
    pub start: u64,
    pub local_start: u64,
    /// The end of what the bucket has.
    pub uploaded: u64,
    /// The records from there to the high watermark.
    pub upload_lag: u64,
}

impl TierFacts {
    fn of(replica: &Replica) -> Option<Self> {
        replica.log().config().internal.local_retention?;
        let (ends, start) = (replica.log().ends(), replica.log_start());
        let uploaded = replica.remote_log().head().map_or(start, |head| head.end()).0;
        let upload_lag = ends.high_watermark.0.saturating_sub(uploaded);
        Some(Self { start: start.0, local_start: ends.start.0, uploaded, upload_lag })
    }
}

impl PartitionFacts {
    /// What is wrong with this node's own replica stays in sight.
    pub(super) fn take_files_of(&mut self, theirs: Self) {
        let own = std::mem::replace(self, Self { here: self.here, ..theirs });
        let is_new = |own: &FaultFacts| self.troubles.iter().all(|known| known.fault != own.fault);
        let own = Vec::from_iter(own.troubles.into_iter().filter(is_new));
        self.troubles.extend(own);
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReplicaFacts {
    pub node: i32,
    pub in_sync: bool,
    /// Its log end offset, if this node knows that.
    pub end: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct FaultFacts {
    pub fault: Fault,
    pub text: String,
}

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Failed,
    Offline,
    BelowMinInSync,
    UnderReplicated,
    CleanerFailing,
    LongTransaction,
}

pub(crate) struct TopicInspector {
    node: NodeId,
    /// Only for its clock.
    dirs: LogDirs,
    configs: Arc<ConfigManager>,
}

impl TopicInspector {
    pub fn new(node: NodeId, dirs: LogDirs, configs: Arc<ConfigManager>) -> Self {
        Self { node, dirs, configs }
    }

    pub(super) fn list(&self, viewer: &Viewer, filter: &str, skip: usize) -> Page<TopicFacts> {
        let filter = filter.to_lowercase();
        let fits = |topic: &&Arc<TopicSnapshot>| topic.name.to_lowercase().contains(&filter);
        let (internal, others): (Vec<_>, Vec<_>) =
            viewer.visible_topics().filter(fits).partition(|topic| topic.is_internal());
        Page::of(others.into_iter().chain(internal), skip, |topic| {
            self.sum_up(viewer, topic, |_| ())
        })
    }

    pub(super) fn topic(
        &self,
        viewer: &Viewer,
        name: &str,
        skip: usize,
    ) -> Result<TopicDetail, Unseen> {
        let topic = viewer.topic(Describe, name)?;
        let shows_storage = viewer.sees_storage(name);
        let describe = |index| {
            topic.partitions[index].await_health();
            self.describe(viewer, topic, index, shows_storage)
        };
        Ok(TopicDetail {
            topic: self.sum_up(viewer, topic, |_| ()),
            configs: shows_storage.then(|| topic.metadata.configs.clone()),
            partitions: Page::of(0..topic.partitions.len(), skip, describe),
            traffic: BTreeMap::new(),
        })
    }

    pub(super) fn partition(
        &self,
        viewer: &Viewer,
        name: &str,
        index: usize,
    ) -> Result<PartitionFacts, Unseen> {
        let topic = viewer.topic(Describe, name)?;
        find_partition(topic, index)?.await_health();
        Ok(self.describe(viewer, topic, index, viewer.sees_storage(name)))
    }

    pub(super) fn log(
        &self,
        viewer: &Viewer,
        operation: Operation,
        name: &str,
        index: usize,
    ) -> Result<Option<PartitionLog>, Unseen> {
        let partition = find_partition(viewer.topic(operation, name)?, index)?;
        match partition.local_log() {
            _ if partition.hosted.is_none() => {
                Err(Unseen::Unready(format!("node {} has no replica of this partition", self.node)))
            }
            Ok(log) => Ok(log.cloned()),
            Err(_) => {
                Err(Unseen::Unready(format!("the replica on node {} cannot be opened", self.node)))
            }
        }
    }

    /// Goes through its partitions, and hands each to `visit`.
    pub(super) fn sum_up(
        &self,
        viewer: &Viewer,
        topic: &TopicSnapshot,
        mut visit: impl FnMut(PartitionFacts),
    ) -> TopicFacts {
        let shows_storage = viewer.sees_storage(&topic.name);
        let placed = &topic.metadata.partitions;
        let mut facts = TopicFacts {
            name: topic.name.to_string(),
            id: topic.metadata.id.to_string(),
            internal: topic.is_internal(),
            partitions: placed.len(),
            replicas: placed.first().map_or(0, |first| first.replication_factor()),
            in_sync: placed.iter().map(|p| p.isr.len()).min().unwrap_or(0),
            troubled: 0,
            meters: topic.meters.clone(),
            usage: self
                .config_of(topic)
                .filter(|_| shows_storage)
                .map(|config| Usage::new(&config)),
        };
        for index in 0..topic.partitions.len() {
            let partition = self.describe(viewer, topic, index, shows_storage);
            facts.troubled += usize::from(!partition.troubles.is_empty());
            facts.usage.iter_mut().for_each(|usage| usage.add(&partition));
            visit(partition);
        }
        facts
    }

    fn config_of(&self, topic: &TopicSnapshot) -> Option<Arc<LogConfig>> {
        let opened = topic.partitions.first().and_then(|first| first.opened()?.ok());
        let made = || self.configs.log_config(&topic.metadata.configs).ok().map(Arc::new);
        opened.map(|replica| replica.log().config()).or_else(made)
    }

    fn describe(
        &self,
        viewer: &Viewer,
        topic: &TopicSnapshot,
        index: usize,
        shows_storage: bool,
    ) -> PartitionFacts {
        let (partition, placed) = (&topic.partitions[index], &topic.metadata.partitions[index]);
        let replica = partition.opened().and_then(Result::ok);
        let health = partition.health();
        let troubles = self.troubles(viewer, topic, index, health.as_ref().map(Result::as_ref));
        let tier = replica.and_then(|replica| TierFacts::of(replica));
        let mut ends = health.and_then(Result::ok);
        ends.iter_mut().zip(&tier).for_each(|(ends, tier)| ends.start = tier.start);
        let replicas = placed.replicas.iter().map(|&node| ReplicaFacts {
            node: node.0,
            in_sync: placed.isr.contains(&node),
            end: match node == self.node {
                true => ends.as_ref().map(|ends| ends.end),
                false => replica.and_then(|replica| replica.end_of(node)).map(|end| end.0),
            },
        });
        let is_measured = shows_storage && partition.hosted.is_some();
        PartitionFacts {
            index,
            leader: partition.leader.map(|leader| leader.0),
            epoch: placed.leader_epoch,
            replicas: replicas.collect(),
            topic_id: topic.metadata.id.to_string(),
            here: partition.hosted.is_some(),
            node: partition.hosted.as_ref().map(|_| self.node),
            bytes: is_measured.then(|| ends.as_ref().map_or(0, |ends| ends.bytes)),
            segments: is_measured.then(|| ends.as_ref().map_or(0, |ends| ends.segments)),
            tier,
            troubles,
            ends,
        }
    }

    fn troubles(
        &self,
        viewer: &Viewer,
        topic: &TopicSnapshot,
        index: usize,
        health: Option<Result<&Health, &ApiError>>,
    ) -> Vec<FaultFacts> {
        let (partition, placed) = (&topic.partitions[index], &topic.metadata.partitions[index]);
        let (in_sync, factor) = (placed.isr.len(), placed.replication_factor());
        let unopened = health.and_then(Result::err).map(|failure| {
            failure.message.as_deref().unwrap_or("this node's replica cannot be opened").into()
        });
        let health = health.and_then(Result::ok);
        let replication = if let Some(node) = placed.disputed_by {
            Some((
                Fault::Offline,
                format!(
                    "the partition is stopped, because its leader lacked committed records that node {node} has"
                ),
            ))
        } else if partition.leader.is_none() {
            Some((
                Fault::Offline,
                "the partition has no leader, so it takes no reads or writes".into(),
            ))
        } else if in_sync >= factor {
            None
        } else if in_sync < viewer.topics.metadata.min_isr(&topic.metadata, placed) {
            let text = format!("{in_sync} of {factor} replicas in sync, too few for acks=all");
            Some((Fault::BelowMinInSync, text))
        } else {
            Some((Fault::UnderReplicated, format!("{in_sync} of {factor} replicas in sync")))
        };
        let held = health.and_then(|health| {
            let span = self.dirs.time().since(Timestamp(health.held_since?));
            let (offset, minutes) = (health.last_stable, span.as_secs() / 60);
            (span >= LONG_OPEN).then(|| {
                format!("an open transaction has kept read_committed consumers at offset {offset} for {minutes} min")
            })
        });
        let all = [
            unopened.or(health.and_then(|h| h.failure.clone())).map(|text| (Fault::Failed, text)),
            replication,
            health.and_then(|h| h.cleaning_failure.clone()).map(|t| (Fault::CleanerFailing, t)),
            held.map(|text| (Fault::LongTransaction, text)),
        ];
        all.into_iter().flatten().map(|(fault, text)| FaultFacts { fault, text }).collect()
    }
}

fn find_partition(topic: &TopicSnapshot, index: usize) -> Result<&Arc<PartitionSnapshot>, Unseen> {
    topic.partitions.get(index).ok_or_else(|| no_such_partition(&topic.name, index))
}

pub(super) fn no_such_partition(topic: &str, index: usize) -> Unseen {
    Unseen::Missing(format!("there is no partition {topic}-{index}"))
}

impl Usage {
    fn new(config: &LogConfig) -> Self {
        let deletes = config.cleanup.delete;
        let retention_bytes = config.retention_bytes.filter(|_| deletes);
        Self {
            bytes: 0,
            segments: 0,
            compacted: config.cleanup.compact,
            retention_ms: config.retention.filter(|_| deletes).map(|span| span.as_millis() as u64),
            retention_bytes,
            segment_bytes: config.segment_bytes,
            bound: retention_bytes.map(|_| 0),
        }
    }

    fn add(&mut self, partition: &PartitionFacts) {
        self.bytes += partition.bytes.unwrap_or(0);
        self.segments += partition.segments.unwrap_or(0);
        if let Some((bound, floor)) =
            self.bound.zip(self.retention_bytes).filter(|_| partition.here)
        {
            self.bound =
                Some(bound.saturating_add(floor).saturating_add(self.segment_bytes.into()));
        }
    }
}
