//! The topics as requests see them: an immutable snapshot, replaced whole after each change.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use chiplog_cluster::{Lease, Metadata, NodeId, PartitionId, Replica};
use chiplog_coordinator::Catalog;
pub(crate) use chiplog_coordinator::{INTERNAL, OFFSETS, TRANSACTIONS};
use chiplog_log::{Error, LeaderEpoch, Log};
use chiplog_wire::Code;
use chiplog_wire::messages::TopicName;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::failure::{Failure, is_announced};

#[derive(Default)]
pub(crate) struct Topics {
    /// Counts the snapshots.
    version: u64,
    /// Counts the snapshots that lack a topic of the one before.
    pub deletions: u64,
    pub metadata: Arc<Metadata>,
    by_name: BTreeMap<String, Arc<Topic>>,
    by_id: HashMap<Uuid, Arc<Topic>>,
}

pub(crate) struct Topic {
    pub name: TopicName,
    pub id: Uuid,
    pub metadata: Arc<chiplog_cluster::Topic>,
    pub partitions: Vec<Arc<Partition>>,
}

pub(crate) struct Partition {
    pub epoch: LeaderEpoch,
    /// The node that serves it, if any does.
    pub leader: Option<NodeId>,
    /// Set if that is this node.
    pub lease: Option<Arc<Lease>>,
    /// Whether a write may have to wait for other nodes.
    pub is_shared: bool,
    /// Whether enough replicas are in sync for the high watermark to move.
    pub has_enough: bool,
    /// Set if this node has a replica, and has come to open it.
    pub local: Option<Arc<Local>>,
    /// Set if that has no files until it gets data.
    pub open: Option<Box<dyn Fn() -> Opened + Send + Sync>>,
}

/// A replica, or why it is offline.
pub(crate) type Opened = Result<Arc<Replica>, Failure>;

/// What this node has of a partition. It passes from snapshot to snapshot.
#[derive(Default)]
pub(crate) struct Local {
    pub opened: OnceLock<Opened>,
    /// Held while its files are made on first use. Set once the settings for that are out of date.
    pub is_sealed: Mutex<bool>,
    /// The last storage error that was logged. Clients retry, and each retry would log it again.
    reported: Mutex<String>,
}

impl Topics {
    /// The snapshot that follows this one.
    pub fn succeeded_by(&self, metadata: Arc<Metadata>, topics: Vec<Arc<Topic>>) -> Self {
        let by_id: HashMap<_, _> = topics.iter().map(|topic| (topic.id, topic.clone())).collect();
        let by_name = topics.into_iter().map(|topic| (topic.name.to_string(), topic)).collect();
        let lacks_one = self.by_id.keys().any(|id| !by_id.contains_key(id));
        let (version, deletions) = (self.version + 1, self.deletions + u64::from(lacks_one));
        Self { version, deletions, metadata, by_name, by_id }
    }

    pub fn named(&self, name: &str) -> Result<&Arc<Topic>, Failure> {
        self.by_name.get(name).ok_or_else(|| Code::UnknownTopicOrPartition.into())
    }

    pub fn with_id(&self, id: Uuid) -> Result<&Arc<Topic>, Failure> {
        self.by_id.get(&id).ok_or_else(|| Code::UnknownTopicId.into())
    }

    pub fn partition(&self, topic: &str, index: i32) -> Result<&Arc<Partition>, Failure> {
        self.named(topic)?.partition(index)
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    /// This node's replica, whatever its role.
    pub fn replica(&self, id: PartitionId) -> Option<&Arc<Replica>> {
        let topic = self.by_id.get(&Uuid::from_bytes(id.topic.0))?;
        topic.partitions.get(id.index as usize)?.opened()?.ok()
    }

    /// This node's replicas of the partitions that are replicated, or have been.
    pub fn shared(
        &self,
    ) -> impl Iterator<Item = (PartitionId, &chiplog_cluster::Partition, Result<&Arc<Replica>, &Failure>)>
    {
        self.iter().flat_map(|topic| {
            let all = (0..).zip(&topic.metadata.partitions).zip(&topic.partitions);
            all.filter(|((_, placed), _)| placed.shared).filter_map(
                |((index, placed), partition)| {
                    Some((
                        PartitionId { topic: topic.metadata.id, index },
                        placed,
                        partition.opened()?,
                    ))
                },
            )
        })
    }
}

impl Catalog for Topics {
    fn version(&self) -> u64 {
        self.version
    }

    fn topic(&self, name: &str) -> Option<(Uuid, i32)> {
        self.by_name.get(name).map(|topic| (topic.id, topic.partitions.len() as i32))
    }

    fn name(&self, id: Uuid) -> Option<&str> {
        self.by_id.get(&id).map(|topic| topic.name.as_str())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.by_name.keys().map(String::as_str))
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Result<&Arc<Partition>, Failure> {
        let found = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        found.ok_or_else(|| Code::UnknownTopicOrPartition.into())
    }

    pub fn is_internal(&self) -> bool {
        INTERNAL.contains(&self.name.as_str())
    }
}

impl Partition {
    /// This node's replica, whatever its role.
    pub fn opened(&self) -> Option<Result<&Arc<Replica>, &Failure>> {
        self.local.as_ref()?.opened.get().map(Result::as_ref)
    }

    /// Its replica, if this node may serve it. Without one, it is empty.
    pub fn replica(&self) -> Result<Option<&Arc<Replica>>, Failure> {
        if self.local.is_none() || !self.lease.as_ref().is_some_and(|lease| lease.holds()) {
            return Err(Code::NotLeaderOrFollower.into());
        }
        self.opened().transpose().map_err(Failure::clone)
    }

    /// The same for its log.
    pub fn log(&self) -> Result<Option<&Log>, Failure> {
        Ok(self.replica()?.map(|replica| replica.log()))
    }

    /// Its log, which is made if there is none. That holds up the thread, once.
    pub fn create(&self) -> Result<&Log, Failure> {
        if let Some(log) = self.log()? {
            return Ok(log);
        }
        let (local, open) =
            self.local.as_ref().zip(self.open.as_ref()).ok_or(Code::NotLeaderOrFollower)?;
        let opened =
            tokio::task::block_in_place(|| match (local.is_sealed.lock(), local.opened.get()) {
                (_, Some(opened)) => Ok(opened),
                (is_sealed, None) if *is_sealed => Err(Code::NotLeaderOrFollower.into()),
                (_turn, None) => open().map(|replica| local.opened.get_or_init(|| Ok(replica))),
            });
        opened?.as_ref().map(|replica| replica.log()).map_err(Failure::clone)
    }

    /// Like [`create`](Self::create), for a write that is to wait for the replicas.
    pub fn create_if_enough(&self) -> Result<&Log, Failure> {
        let too_few = || {
            Failure::new(
                Code::NotEnoughReplicas,
                "fewer replicas are in sync than min.insync.replicas",
            )
        };
        self.create().and_then(|log| if self.has_enough { Ok(log) } else { Err(too_few()) })
    }

    /// Its log, for a client that believes the leader's epoch to be `believed`, or -1.
    pub fn log_in_epoch(&self, believed: i32) -> Result<Option<&Log>, Failure> {
        match LeaderEpoch::from_raw(believed) {
            Some(believed) if believed < self.epoch => Err(Code::FencedLeaderEpoch.into()),
            Some(believed) if believed > self.epoch => Err(Code::UnknownLeaderEpoch.into()),
            _ => self.log(),
        }
    }

    /// Turns an error of its log into the client's answer. If storage is at fault, the operator hears too.
    pub fn failure(&self, error: Error) -> Failure {
        let news = (!is_announced(&error)).then(|| error.to_string());
        let failure = Failure::from(error);
        let news = news.filter(|_| failure.code == Code::KafkaStorageError);
        if let Some((news, local)) = news.zip(self.local.as_ref()) {
            let mut reported = local.reported.lock();
            if *reported != news {
                tracing::error!("{news}");
                *reported = news;
            }
        }
        failure
    }
}
