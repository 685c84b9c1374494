//! The topics as requests see them: an immutable snapshot, replaced whole after each change.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use chiplog_coordinator::Catalog;
use chiplog_log::{Error, LeaderEpoch, Log};
use chiplog_wire::Code;
use chiplog_wire::messages::TopicName;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::failure::Failure;

pub(crate) const OFFSETS: &str = "__consumer_offsets";
pub(crate) const TRANSACTIONS: &str = "__transaction_state";
/// The topics that Kafka keeps for its coordinators.
pub(crate) const INTERNAL: [&str; 2] = [OFFSETS, TRANSACTIONS];

#[derive(Default)]
pub(crate) struct Topics {
    /// Counts the snapshots.
    version: u64,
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
    /// Its log, or why it is offline. A partition of an internal topic has neither until it gets data.
    log: Arc<OnceLock<Result<Log, Failure>>>,
    open: Box<dyn Fn() -> Result<Log, Failure> + Send + Sync>,
    /// The last storage error that was logged. Clients retry, and each retry would log it again.
    reported: Mutex<String>,
}

impl Topics {
    /// The snapshot that follows this one.
    pub fn succeeded_by(&self, topics: impl Iterator<Item = Arc<Topic>>) -> Self {
        let by_name: BTreeMap<_, _> = topics.map(|topic| (topic.name.to_string(), topic)).collect();
        let by_id = by_name.values().map(|topic| (topic.id, topic.clone())).collect();
        Self { version: self.version + 1, by_name, by_id }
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
    /// A partition with this log, or one that is offline.
    pub fn new(epoch: LeaderEpoch, log: Result<Log, Failure>) -> Self {
        let (log, open) = (Arc::new(log.clone().into()), Box::new(move || log.clone()));
        Self { epoch, log, open, reported: Mutex::default() }
    }

    /// A partition without files. It sees a log that is made through its `predecessor` meanwhile.
    pub fn dormant(
        epoch: LeaderEpoch,
        open: impl Fn() -> Result<Log, Failure> + Send + Sync + 'static,
        predecessor: Option<&Self>,
    ) -> Self {
        let log = predecessor.map(|before| before.log.clone()).unwrap_or_default();
        Self { epoch, log, open: Box::new(open), reported: Mutex::default() }
    }

    /// Its log. Without one, it is empty.
    pub fn log(&self) -> Result<Option<&Log>, Failure> {
        self.log.get().map(|log| log.as_ref().map_err(Failure::clone)).transpose()
    }

    /// Its log, which is made if there is none. That holds up the thread, once.
    pub fn create(&self) -> Result<&Log, Failure> {
        if let Some(log) = self.log()? {
            return Ok(log);
        }
        let log = tokio::task::block_in_place(&self.open)?;
        self.log.get_or_init(|| Ok(log)).as_ref().map_err(Failure::clone)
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
        // A log that fails says so itself, and so does a store that is full.
        let news =
            (!matches!(error, Error::Failed { .. } | Error::Full(_))).then(|| error.to_string());
        let failure = Failure::from(error);
        if let Some(news) = news.filter(|_| failure.code == Code::KafkaStorageError) {
            let mut reported = self.reported.lock();
            if *reported != news {
                tracing::error!("{news}");
                *reported = news;
            }
        }
        failure
    }
}
