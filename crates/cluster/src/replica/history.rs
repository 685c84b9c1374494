//! What a replica knows of its partition's history in the bucket.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chiplog_bucket::RemoteLog;
use chiplog_log::internal::{PartitionLog, ProducerTrail};
use chiplog_log::{Error, Offset};
use parking_lot::RwLock;

use super::{FollowerPosition, LogRelation, Replica, Tip};
use crate::sabotage::{SafetyRule, is_broken};
use crate::{Partition, Seed};

/// It learns of a span before the log may delete its own copy. So a reader that has missed an offset
/// in the log finds it here, however old the reader's metadata is.
#[derive(Default)]
pub(super) struct History {
    recorded: RwLock<Option<Box<RemoteLog>>>,
    is_ahead_of_log: AtomicBool,
    /// Whether this replica has failed to begin after it.
    pub has_failed: AtomicBool,
}

impl History {
    pub fn follow(&self, partition: &Partition, log: &PartitionLog) {
        let mut known = self.recorded.write();
        known.clone_from(&partition.remote);
        let end = known.as_ref().and_then(|remote| remote.head()).map(|head| head.end());
        log.limit_uploaded(end.unwrap_or_default());
        let is_ahead = |end| [Offset(0), end].contains(&log.ends().end) && is_blank(log);
        self.is_ahead_of_log.store(partition.seed.is_some() || end.is_some_and(is_ahead), Relaxed);
    }
}

/// How a follower's log relates to the leader's `log`, if the history decides that.
pub(super) fn relation_by_history(
    remote: &RemoteLog,
    log: &PartitionLog,
    position: &FollowerPosition,
) -> Option<LogRelation> {
    let (Tip { last_epoch, end }, local_start) = (position.tip, log.ends().start);
    let head = remote.head().filter(|_| end <= local_start)?;
    if head.end() < local_start || !head.is_continued_by(log) {
        None
    } else if end == Offset(0) {
        // A new replica copies only what the bucket lacks, unless it can do without the bucket and must.
        let copies_all = position.lacks_bucket && local_start <= remote.start_in(log);
        (!copies_all).then_some(LogRelation::FollowsHistory(*head))
    } else {
        // The leader's log has forgotten the epoch before its local start.
        (end == local_start && head.is_witnessed_by(end, last_epoch)).then_some(LogRelation::Agrees)
    }
}

/// Whether `log` has never had a record, or was interrupted when it skipped to a later offset.
pub(crate) fn is_blank(log: &PartitionLog) -> bool {
    log.ends().start == Offset(0) && log.size() == 0
}

impl Replica {
    /// What the consensus has recorded.
    pub fn remote_log(&self) -> RemoteLog {
        self.history.recorded.read().as_deref().copied().unwrap_or_default()
    }

    /// The log start offset. The log's own start is later if older records are only in the bucket.
    pub fn log_start(&self) -> Offset {
        match &*self.history.recorded.read() {
            Some(remote) => remote.start_in(&self.log),
            None => self.log.ends().start,
        }
    }

    /// Lets the log delete its own copy of what the bucket has, as far as it had that when `covered`
    /// was recorded.
    pub fn allow_eviction(&self, covered: &RemoteLog) {
        let (ends, recorded) = (self.log.ends(), self.history.recorded.read());
        let present = recorded.as_ref().map_or(Offset(0), |remote| remote.uploaded_of(&self.log));
        if is_broken(SafetyRule::EvictOnlyUploaded) {
            return self.log.set_uploaded(ends.high_watermark, ends);
        }
        let allowed = covered.uploaded_of(&self.log).min(present);
        self.log.set_uploaded(allowed.max(self.log.uploaded().min(present)), ends);
    }

    /// Whether the partition has a history, and this log is empty. As the leader, it must then serve
    /// nobody until it has [begun after the history](Self::begin_after_history). The same holds
    /// while the partition has a [seed](Self::seed).
    pub fn lacks_history(&self) -> bool {
        self.history.is_ahead_of_log.load(Relaxed)
    }

    /// What the leader of a restored partition has yet to make its log from.
    pub fn seed(&self) -> Option<Box<Seed>> {
        self.state().partition.seed.clone()
    }

    /// Runs `work` if the partition still has its seed in this leader epoch. The replica takes no role
    /// until that returns.
    pub fn while_seeded<T>(&self, leader_epoch: i32, work: impl FnOnce() -> T) -> Option<T> {
        let state = self.state();
        (state.partition.leader_epoch == leader_epoch && state.partition.seed.is_some()).then(work)
    }

    /// For a follower that could not get the history's producers. It then copies the leader's whole
    /// log instead, if that starts at the log start offset.
    pub fn give_up_on_history(&self) {
        self.history.has_failed.store(true, Relaxed);
    }

    /// Has an empty log begin at `end`, where the history leaves these `producers`. It does nothing
    /// in another leader epoch. This waits for the disk.
    pub fn begin_after_history(
        &self,
        leader_epoch: i32,
        (end, producers): (Offset, ProducerTrail),
    ) -> Result<(), Error> {
        let state = self.state();
        if state.partition.leader_epoch == leader_epoch && is_blank(&self.log) {
            self.log.continue_from(end, producers)?;
            self.history.follow(&state.partition, &self.log);
            self.log.stir();
        }
        Ok(())
    }
}

#[test]
fn a_restored_log_can_be_made_after_its_partition_had_no_leader() {
    use chiplog_log::internal::simulation::Machine;
    use chiplog_log::internal::{Id, LeaderEpoch};
    use chiplog_log::{LogConfig, LogName, StoreOptions, Timestamp};

    use crate::{Metadata, NodeId, PartitionId};

    let (me, id) = (NodeId(1), PartitionId { topic: Id([2; 16]), index: 0 });
    let store = Machine::new(Timestamp(0)).open(StoreOptions::default()).unwrap();
    let log = store.open_log(&LogName::new("t", 0).unwrap(), Some(id.topic), LogConfig::default());
    let replica = Replica::new(id, me, log.unwrap());
    for (leader_epoch, leader) in [(1, None), (2, Some(me))] {
        let seed = Some(Box::new(Seed { copy: Default::default(), commits: Vec::new() }));
        let (replicas, isr) = (vec![me], Vec::from_iter(leader));
        let partition =
            Partition { replicas, leader, leader_epoch, isr, seed, ..Partition::default() };
        let mut metadata = Metadata::default();
        metadata.add("t".into(), id.topic, Default::default(), vec![partition]);
        replica.assume_role(&metadata, std::time::Instant::now()).unwrap();
    }
    replica.log().lead(LeaderEpoch(2)).unwrap();
    replica.log().append(["a marker, for example"]).unwrap();
}
