//! One partition in a snapshot, and the check of leadership that stands before its log.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use chiplog_bucket::{Catalog, RemoteReader};
use chiplog_cluster::{NodeId, Replica};
use chiplog_log::internal::explore::{self, Health};
use chiplog_log::internal::{LeaderEpoch, ParkedLog, PartitionLog};
use chiplog_log::{Error, Offset};
use chiplog_record::OffsetExt;
use chiplog_wire::Code;
use parking_lot::Mutex;

use crate::api_error::{ApiError, is_already_logged};
use crate::disk::in_place;
use crate::node::{Duty, LocalNode};

pub(crate) struct PartitionSnapshot {
    pub leader_epoch: LeaderEpoch,
    /// The leader, unless there is none or it is fenced.
    pub leader: Option<NodeId>,
    /// Set if the leader is this node.
    pub local_leader: Option<Arc<LocalNode>>,
    /// Set if this node has a follower that consumers may read from.
    pub local_follower: Option<Arc<LocalNode>>,
    /// Whether a write may have to wait for other nodes.
    pub has_followers: bool,
    /// Whether the ISR is large enough for the high watermark to advance.
    pub has_min_isr: bool,
    /// Whether it takes only a mirror's copies.
    pub is_mirrored: bool,
    /// If it is or was mirrored: its first leader epoch, and the end of the records from the source.
    pub copied: Option<(LeaderEpoch, Offset)>,
    /// Set if this node has a replica, and the reconciler has come to it.
    pub hosted: Option<Arc<HostedReplica>>,
    /// Set if that replica is dormant, which means that it is opened at its first use.
    pub open_on_use: Option<OpenOnUse>,
    /// Set if this node has a bucket.
    pub catalog: Option<Arc<Catalog>>,
}

/// A replica, or why it is offline.
pub(crate) type Opened = Result<Arc<Replica>, ApiError>;
pub(crate) type OpenOnUse = Box<dyn Fn() -> Result<Arc<Replica>, Error> + Send + Sync>;

/// What this node has of a partition. It passes from snapshot to snapshot.
#[derive(Default)]
pub(crate) struct HostedReplica {
    /// Empty while the replica is dormant.
    opened: OnceLock<Opened>,
    /// Set if the replica is, or was, dormant although it has files.
    parked: Option<ParkedLog>,
    /// Held while a dormant replica is opened. Set once the settings for that are out of date.
    is_outdated: Mutex<bool>,
    /// The last storage error that was logged. Clients retry, and each retry would log it again.
    last_logged: Mutex<String>,
}

/// A partition that has just passed the check of leadership.
///
/// The metadata may change right afterwards. A write is safe all the same, because a log that has
/// become a follower's refuses it under the writer's lock.
#[derive(Clone, Copy)]
pub(crate) struct LedPartition<'a> {
    partition: &'a PartitionSnapshot,
    /// `None` while the replica has no files, and so is empty.
    pub replica: Option<&'a Arc<Replica>>,
}

impl PartitionSnapshot {
    /// Fails unless the metadata makes this node the leader, and the node may act on that now.
    pub fn check_leadership(&self, duty: Duty) -> Result<(), Code> {
        self.local_leader.as_ref().ok_or(Code::NotLeaderOrFollower)?.check_leadership(duty)
    }

    /// A request's only way to the partition's log. It also fails if the replica is offline.
    pub fn as_leader(&self, duty: Duty) -> Result<LedPartition<'_>, ApiError> {
        self.check_leadership(duty)?;
        let replica = self.replica()?;
        if replica.is_some_and(|replica| replica.lacks_history()) {
            let reason = "the leader is making its log from the bucket";
            return Err(ApiError::new(Code::KafkaStorageError, reason));
        }
        Ok(LedPartition { partition: self, replica })
    }

    /// The same for a reader that believes the leader epoch to be `believed`, or sends -1.
    pub fn as_leader_in_epoch(&self, believed: i32) -> Result<LedPartition<'_>, ApiError> {
        self.check_epoch(believed)?;
        self.as_leader(Duty::Serve)
    }

    pub fn check_epoch(&self, believed: i32) -> Result<(), Code> {
        match LeaderEpoch::from_raw(believed) {
            Some(believed) if believed < self.leader_epoch => Err(Code::FencedLeaderEpoch),
            Some(believed) if believed > self.leader_epoch => Err(Code::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    /// This node's follower, if consumers may read its committed records now.
    pub fn as_follower(&self) -> Option<&Arc<Replica>> {
        let replica = self.opened()?.ok()?;
        let is_current = self.local_follower.as_ref()?.holds_lease();
        (is_current && replica.log().failure().is_none()).then_some(replica)
    }

    /// The leader's log, to read it. `None` while the replica has no files.
    pub fn leader_log(&self) -> Result<Option<&PartitionLog>, ApiError> {
        self.as_leader(Duty::Serve).map(LedPartition::log)
    }

    /// From the leader's log start offset to its high watermark. A parked log stays parked.
    pub fn leader_extent(&self) -> Result<Range<i64>, ApiError> {
        self.check_leadership(Duty::Serve)?;
        if self.opened().is_none()
            && let Some(health) = self.await_health()
        {
            return health.map(|log| log.start as i64..log.high_watermark as i64);
        }
        let replica = self.as_leader(Duty::Serve)?.replica;
        Ok(replica.map_or(0..0, |r| r.log_start().raw()..r.log().ends().high_watermark.raw()))
    }

    /// The log start offset, if this node's replica is open.
    pub fn log_start(&self) -> Option<Offset> {
        Some(self.opened()?.ok()?.log_start())
    }

    /// The part that is in the bucket, as this node's replica knows it now.
    pub fn history(&self) -> Option<RemoteReader> {
        let replica = self.opened()?.ok()?;
        RemoteReader::new(self.catalog.as_ref()?, replica.id().into(), &replica.remote_log())
    }

    /// Turns an error of the bucket into an answer on which clients try again, and logs it.
    pub fn remote_error(&self, error: &impl ToString) -> ApiError {
        let text = error.to_string();
        // The store's reason follows, and says how long each attempt took.
        let subject = text.split(": ").next().unwrap_or_default();
        self.hosted.iter().for_each(|hosted| hosted.log_once(subject, &text));
        ApiError::new(Code::KafkaStorageError, "the bucket cannot be read")
    }

    /// This node's log, whatever its role, to describe it. `None` while the replica has no files.
    pub fn local_log(&self) -> Result<Option<&PartitionLog>, ApiError> {
        Ok(self.replica()?.map(|replica| replica.log()))
    }

    /// This node's replica, whatever its role. It is created if it has no files.
    pub fn create_replica(&self) -> Result<&Arc<Replica>, ApiError> {
        self.replica()?.map_or_else(|| self.open(), Ok)
    }

    /// This node's replica, whatever its role, unless it is dormant.
    pub fn opened(&self) -> Option<Result<&Arc<Replica>, &ApiError>> {
        self.hosted.as_ref()?.opened()
    }

    /// How this node's log is, or why it cannot be opened. This opens nothing, and waits for nothing.
    pub fn health(&self) -> Option<Result<Health, ApiError>> {
        Some(match self.opened() {
            Some(opened) => {
                opened.map(|replica| explore::health(replica.log())).map_err(ApiError::clone)
            }
            None => self.parked()?.health()?.map_err(ApiError::from),
        })
    }

    /// The same, but it waits if the store has not looked at a parked log yet.
    pub fn await_health(&self) -> Option<Result<Health, ApiError>> {
        self.health().or_else(|| {
            self.parked().map(|parked| in_place(|| parked.look()))?;
            self.health()
        })
    }

    fn parked(&self) -> Option<&ParkedLog> {
        self.hosted.as_ref()?.parked.as_ref()
    }

    /// Opens a parked replica. `None` while the replica has no files.
    fn replica(&self) -> Result<Option<&Arc<Replica>>, ApiError> {
        let hosted = self.hosted.as_deref().ok_or(Code::NotLeaderOrFollower)?;
        match hosted.opened() {
            None if hosted.parked.is_some() => self.open().map(Some),
            opened => opened.transpose().map_err(ApiError::clone),
        }
    }

    /// Opens a dormant replica. That blocks the thread, once.
    fn open(&self) -> Result<&Arc<Replica>, ApiError> {
        let (hosted, open) = self
            .hosted
            .as_deref()
            .zip(self.open_on_use.as_ref())
            .ok_or(Code::NotLeaderOrFollower)?;
        in_place(|| hosted.open_once(|| open().map_err(|error| self.api_error(error))))
    }

    /// Turns an error of the log into the client's answer, and logs it if storage is at fault.
    pub fn api_error(&self, error: Error) -> ApiError {
        let text = (!is_already_logged(&error)).then(|| error.to_string());
        let error = ApiError::from(error);
        let text = text.filter(|_| error.code == Code::KafkaStorageError);
        if let Some((text, hosted)) = text.zip(self.hosted.as_ref()) {
            hosted.log_once(&text, &text);
        }
        error
    }
}

impl<'a> LedPartition<'a> {
    /// `None` while the replica has no files.
    pub fn log(self) -> Option<&'a PartitionLog> {
        self.replica.map(|replica| replica.log())
    }

    /// The log, which is created if the replica has no files.
    pub fn create_log(self) -> Result<&'a PartitionLog, ApiError> {
        self.create_replica().map(|replica| replica.log())
    }

    /// The replica of that log.
    pub fn create_replica(self) -> Result<&'a Arc<Replica>, ApiError> {
        self.replica.map_or_else(|| self.partition.open(), Ok)
    }

    /// Like [`create_log`](Self::create_log), for a write that is to wait for the ISR.
    pub fn create_log_with_min_isr(self) -> Result<&'a PartitionLog, ApiError> {
        let log = self.create_log()?;
        self.partition.has_min_isr.then_some(log).ok_or_else(|| {
            ApiError::new(Code::NotEnoughReplicas, "the ISR is smaller than min.insync.replicas")
        })
    }
}

impl HostedReplica {
    pub fn new(opened: Opened) -> Self {
        Self { opened: opened.into(), ..Self::default() }
    }

    pub fn dormant(parked: Option<ParkedLog>) -> Self {
        Self { parked, ..Self::default() }
    }

    /// `None` while the replica is dormant.
    pub fn opened(&self) -> Option<Result<&Arc<Replica>, &ApiError>> {
        self.opened.get().map(Result::as_ref)
    }

    /// Whether it is being opened or written to, and that does not end within this `time`.
    pub fn is_busy_for(&self, time: Duration) -> bool {
        match self.opened() {
            Some(opened) => opened.is_ok_and(|replica| replica.is_busy_for(time)),
            None => self.is_outdated.try_lock_for(time).is_none(),
        }
    }

    /// Keeps a dormant replica from being opened by an older snapshot. If one is opening it now,
    /// this waits, so afterwards [`opened`](Self::opened) no longer changes.
    pub fn forbid_opening(&self) {
        *self.is_outdated.lock() = true;
    }

    fn open_once(&self, open: impl FnOnce() -> Opened) -> Result<&Arc<Replica>, ApiError> {
        let is_outdated = self.is_outdated.lock();
        let opened = match self.opened.get() {
            Some(opened) => opened,
            None if *is_outdated => return Err(Code::NotLeaderOrFollower.into()),
            None => open().map(|replica| self.opened.get_or_init(|| Ok(replica)))?,
        };
        opened.as_ref().map_err(ApiError::clone)
    }

    /// Unless the last error had the same `subject`.
    fn log_once(&self, subject: &str, error: &str) {
        let mut last_logged = self.last_logged.lock();
        if *last_logged != subject {
            tracing::error!("{error}");
            *last_logged = subject.into();
        }
    }
}
