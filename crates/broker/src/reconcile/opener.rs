//! From a partition in the metadata to a replica: its log's name and configuration, and its first role.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_cluster::{Metadata, NodeId, Partition, PartitionId, Replica, Topic};
use chiplog_coordinator::SHARE_STATES;
use chiplog_coordinator::share::UPDATE_KEYS;
use chiplog_log::internal::{Limits, LogDirs, PartitionLog};
use chiplog_log::{Error, LogConfig, LogName};
use chiplog_wire::Code;

use crate::api_error::ApiError;
use crate::metadata::{HostedReplica, INTERNAL, Opened};
use crate::settings::TopicDefaults;

/// How long a write is waited for, before its disk is looked at.
const WRITE_PATIENCE: Duration = Duration::from_millis(10);

/// Why a write to a replica has not ended.
pub(super) enum Stall {
    /// Its disk is slow, or hangs.
    HeldUp,
    /// Its directory is offline, so the write may never end.
    Offline(LogName, Error),
}

pub(super) struct ReplicaOpener {
    node: NodeId,
    dirs: LogDirs,
    defaults: Arc<TopicDefaults>,
}

impl ReplicaOpener {
    pub fn new(node: NodeId, dirs: LogDirs, defaults: Arc<TopicDefaults>) -> Self {
        Self { node, dirs, defaults }
    }

    /// Opens one partition of `topic` by itself.
    pub fn open(
        &self,
        metadata: &Metadata,
        topic: &Topic,
        id: PartitionId,
    ) -> Result<Arc<Replica>, Error> {
        let (name, config) = self.describe_log(metadata, topic, id.index)?;
        if metadata.nodes.0.len() == 1 && !self.dirs.has_log(&name) {
            self.dirs.check_knows_all_logs()?;
        }
        self.with_role(id, self.dirs.open_log(&name, Some(id.topic), config)?, metadata)
    }

    /// Waits for the writes to a replica that are under way, unless one of several disks stalls them.
    pub fn await_writes(
        &self,
        hosted: &HostedReplica,
        topic: &str,
        index: u32,
    ) -> Result<(), Stall> {
        while self.dirs.are_several() && hosted.is_busy_for(WRITE_PATIENCE) {
            let Ok(name) = LogName::new(topic, index) else { break };
            let Some(dir) = self.dirs.dir_of(&name) else { continue };
            if let Some(failure) = dir.failure() {
                return Err(Stall::Offline(name, failure.clone()));
            } else if dir.is_held_up() {
                return Err(Stall::HeldUp);
            }
        }
        Ok(())
    }

    pub fn is_ready_to_move(&self, replica: &Replica) -> bool {
        self.dirs.is_ready_to_move(replica.log().name())
    }

    fn with_role(
        &self,
        id: PartitionId,
        log: PartitionLog,
        metadata: &Metadata,
    ) -> Result<Arc<Replica>, Error> {
        let replica = Replica::new(id, self.node, log);
        replica.assume_role(metadata, Instant::now()).map(|()| Arc::new(replica))
    }

    /// Makes a replica of a log that has just been opened, and gives the replica its role.
    pub fn replica_of(
        &self,
        id: PartitionId,
        name: &LogName,
        log: Result<PartitionLog, Error>,
        metadata: &Metadata,
    ) -> Opened {
        let replica = log.and_then(|log| self.with_role(id, log, metadata));
        replica.map_err(|error| report_offline(name, error))
    }

    /// The name and the configuration of the log of a partition, which `topic` must have.
    pub fn describe_log(
        &self,
        metadata: &Metadata,
        topic: &Topic,
        index: u32,
    ) -> Result<(LogName, LogConfig), Error> {
        let (name, config) =
            (LogName::new(&topic.name, index)?, self.topic_config(metadata, topic)?);
        Ok((name, partition_config(config, &topic.partitions[index as usize])))
    }

    pub fn topic_config(&self, metadata: &Metadata, topic: &Topic) -> Result<LogConfig, Error> {
        let mut config = self.defaults.log_config(metadata, &topic.configs)?;
        // Consumers must be able to commit, and transactions to end, on a full disk.
        config.internal.essential = INTERNAL.contains(&&*topic.name);
        config.internal.lasting_keys = (topic.name == SHARE_STATES).then_some(UPDATE_KEYS);
        config.retention.take_if(|_| topic.keeps_old_records());
        if metadata.uploads(&topic.configs) && !config.cleanup.compact {
            config.internal.local_retention = Some(Limits::of_local_retention(&config));
        }
        Ok(config)
    }
}

pub(super) fn partition_config(topic_config: LogConfig, placed: &Partition) -> LogConfig {
    let mut config = topic_config;
    config.internal.replicated = placed.was_replicated;
    config.internal.inherited = placed.inherited_end();
    // Whatever the defaults have become, no gap may open between the two tiers.
    if placed.has_history() {
        config.cleanup.compact = false;
        config.internal.local_retention = Some(Limits::of_local_retention(&config));
    }
    // Only the source's log start offset deletes records, so the copy never keeps less.
    if placed.mirrored.is_some() {
        (config.retention, config.retention_bytes) = (None, None);
    }
    config
}

/// Logs that a replica is offline, and returns what its clients are told.
pub(super) fn report_offline(name: impl Display, error: Error) -> ApiError {
    tracing::error!("{name} is offline: {error}");
    ApiError::new(Code::KafkaStorageError, error)
}
