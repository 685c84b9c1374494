//! One node's copy of one partition: its log, and what it does as leader or follower.
//!
//! There are no sockets and no clock here. A follower sends its leader a [`FollowerPosition`], and
//! gets a [`Delivery`]. Either message may be lost, late or repeated.
//!
//! [`Replica`] holds the locks and switches roles. `leader.rs` and `follower.rs` each own the state
//! of one role, and do not know the replica.

mod follower;
mod history;
mod leader;
mod markers;
mod message;
mod reports;
mod rounds;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use chiplog_log::internal::{Appends, End, Fetch, FileRange, LeaderEpoch, PartitionLog, Patience};
use chiplog_log::{Error, Offset};
use parking_lot::{Mutex, MutexGuard, RwLock};

use self::follower::Follower;
pub use self::follower::Received;
pub(crate) use self::history::is_blank;
use self::history::{History, relation_by_history};
pub use self::leader::Tolerance;
use self::leader::{Leader, compare_logs};
pub use self::markers::MarkerStamp;
use self::markers::SeenMarkers;
pub use self::message::{Delivery, FollowerPosition, LogRelation, Marks, Tip, UnreadableMessage};
pub use self::reports::{may_be_replaced, report_unusable};
use self::reports::{outline_of, report_for_election};
pub use self::rounds::{Rounds, Upkeep};
use crate::sabotage::{SafetyRule, is_broken};
use crate::{BrokerEpoch, Metadata, NodeId, Nodes, Partition, PartitionChange, PartitionId};

/// A replica that is locked for longer than this is waiting for its disk.
const BRIEF: Duration = Duration::from_millis(1);

/// A partition's log on this node, in the role that the metadata gives it.
///
/// The lock order is `state`, `leading_epoch`, `markers`, `history`.
pub struct Replica {
    id: PartitionId,
    me: NodeId,
    log: PartitionLog,
    state: Mutex<ReplicaState>,
    /// The leader epoch in which this replica leads. A read lock keeps it the leader.
    leading_epoch: RwLock<Option<i32>>,
    markers: Mutex<SeenMarkers>,
    history: History,
    has_set_aside: AtomicBool,
}

struct ReplicaState {
    partition: Partition,
    min_isr: usize,
    role: Role,
    /// Whether the node is shutting down, so that the log takes no more writes.
    is_draining: bool,
    /// The last leader epoch in which the log was empty. All its records were copied since then.
    empty_in: Option<i32>,
}

enum Role {
    Idle,
    Leader(Leader),
    Follower(Follower),
}

impl ReplicaState {
    fn idle() -> Self {
        Self {
            partition: Partition::default(),
            min_isr: 1,
            role: Role::Idle,
            is_draining: false,
            empty_in: None,
        }
    }

    fn leader(&self) -> Option<&Leader> {
        if let Role::Leader(leader) = &self.role { Some(leader) } else { None }
    }

    fn is_drained(&self, log: &PartitionLog, nodes: &Nodes) -> bool {
        self.leader().is_none_or(|leader| leader.is_drained(log.ends(), &self.partition, nodes))
    }

    /// How a follower's log relates to `log`. `None` unless this replica leads that follower, in
    /// the leader epoch and the broker epoch that the follower names.
    fn relation_to(
        &self,
        log: &PartitionLog,
        nodes: &Nodes,
        (node, broker_epoch): (NodeId, BrokerEpoch),
        position: &FollowerPosition,
    ) -> Option<LogRelation> {
        let is_ours = self.leader().is_some()
            && position.leader_epoch == self.partition.leader_epoch
            && self.partition.replicas.contains(&node)
            && nodes.broker_epoch(node) == Some(broker_epoch);
        // A failed log may lack its last records, and must not make followers truncate theirs.
        let remote = self.partition.remote.as_deref();
        (is_ours && log.failure().is_none()).then(|| {
            let by_history = remote.and_then(|remote| relation_by_history(remote, log, position));
            by_history.unwrap_or_else(|| compare_logs(log, position.tip))
        })
    }
}

/// Once too few nodes run to change the metadata, nobody could record which of them has the last
/// writes. So the last nodes of a cluster that is being stopped take none. Nor do the last replicas
/// of a partition, whose writes no later restore point could copy.
fn is_sealed_by_stop(partition: &Partition, nodes: &Nodes) -> bool {
    (nodes.is_cluster_stopping() || partition.isr.iter().all(|&node| nodes.is_leaving(node)))
        && !is_broken(SafetyRule::KeepTailThroughFullStop)
}

/// In any role.
impl Replica {
    /// The replica neither leads nor follows until it has [assumed a role](Self::assume_role).
    pub fn new(id: PartitionId, me: NodeId, log: PartitionLog) -> Self {
        Self {
            id,
            me,
            log,
            state: Mutex::new(ReplicaState::idle()),
            leading_epoch: RwLock::new(None),
            markers: Mutex::default(),
            history: History::default(),
            has_set_aside: false.into(),
        }
    }

    /// The partition that this is a replica of.
    pub fn id(&self) -> PartitionId {
        self.id
    }

    /// The replica's log.
    pub fn log(&self) -> &PartitionLog {
        &self.log
    }

    /// A follower holds this lock while it writes.
    fn state(&self) -> MutexGuard<'_, ReplicaState> {
        self.state.try_lock().unwrap_or_else(|| self.log.aside(|| self.state.lock()))
    }

    /// Whether a write is under way, and does not end within this `time`. Other calls would wait
    /// for that write.
    pub fn is_busy_for(&self, time: Duration) -> bool {
        self.state.try_lock_for(time).is_none()
            || self.leading_epoch.try_write_for(time).is_none()
            || self.log.is_busy_for(time)
    }

    /// Takes the role that `metadata` gives this replica. The caller may skip versions of the
    /// metadata, but must not go back to an older one.
    pub fn assume_role(&self, metadata: &Metadata, now: Instant) -> Result<(), Error> {
        let mut state = self.state();
        self.log.stir();
        let found = metadata.partition(self.id).filter(|(_, p)| p.replicas.contains(&self.me));
        let Some((topic, partition)) = found else {
            (*self.leading_epoch.write(), *state) = (None, ReplicaState::idle());
            *self.markers.lock() = SeenMarkers::new(None);
            self.log.follow();
            return Ok(());
        };
        let before = std::mem::replace(&mut state.partition, partition.clone());
        self.history.follow(partition, &self.log);
        state.min_isr = metadata.min_isr(topic, partition);
        if self.log.ends().end == Offset(0) {
            state.empty_in = Some(partition.leader_epoch);
        }
        // The log is sealed before a role change and unsealed after it, so no write slips in
        // between.
        let is_sealed = state.is_draining
            || partition.successor.is_some()
            || is_sealed_by_stop(partition, &metadata.nodes);
        if is_sealed {
            self.log.seal(true);
        }
        if (before.leader_epoch, before.leader) != (partition.leader_epoch, partition.leader) {
            self.switch_role(&mut state.role, partition)?;
        }
        let ReplicaState { partition, min_isr, role, .. } = &mut *state;
        if let Role::Leader(leader) = role {
            let had_log = |n: &&NodeId| before.replicas.contains(n) && !before.copying.contains(n);
            for node in partition.copying.iter().filter(had_log) {
                tracing::info!("{}: node {node} needs a fresh copy", self.log.name());
            }
            self.log.seal(is_sealed);
            leader.is_sealed = is_sealed;
            let is_new_epoch = before.partition_epoch != partition.partition_epoch;
            leader.update_partition(partition, is_new_epoch, self.log.ends(), now);
            leader.advance_high_watermark(&self.log, partition, *min_isr);
        } else if partition.seed.is_some() {
            // Making the log ends its open transactions.
            self.log.seal(is_sealed);
        }
        Ok(())
    }

    /// Starts a new role for a new leader epoch. After an error, the replica is idle.
    fn switch_role(&self, role: &mut Role, partition: &Partition) -> Result<(), Error> {
        // The new role must find the log as the old role left it, so appends stop first.
        let mut leading_epoch = self.leading_epoch.write();
        let needed_fresh_copy = matches!(role, Role::Follower(f) if f.needs_fresh_copy);
        let mut markers = self.markers.lock();
        (*leading_epoch, *markers, *role) = (None, SeenMarkers::new(None), Role::Idle);
        let leader = partition.leader.filter(|_| partition.seed.is_none());
        if leader != Some(self.me) {
            self.log.follow();
        }
        // Another replica may be about to be copied from this one.
        self.log.limit_compaction(Offset(0));
        *role = match leader {
            None => Role::Idle,
            Some(leader) if leader != self.me => {
                let is_copying = partition.copying.contains(&self.me);
                Role::Follower(Follower::new(
                    self.me,
                    leader,
                    &self.log,
                    is_copying,
                    needed_fresh_copy,
                ))
            }
            Some(_) => {
                let leader =
                    Leader::begin(self.me, &self.log, LeaderEpoch(partition.leader_epoch))?;
                *leading_epoch = Some(partition.leader_epoch);
                *markers = SeenMarkers::new(*leading_epoch);
                Role::Leader(leader)
            }
        };
        Ok(())
    }

    /// The periodic work, for a replica that [`Rounds`] says is due: a leader shrinks or expands
    /// the ISR, and a follower looks at its leader's log start offset. This waits for no disk.
    pub fn maintain(&self, nodes: &Nodes, tolerance: Tolerance, now: Instant) -> Upkeep {
        self.log.calm();
        let Some(mut state) = self.state.try_lock_for(BRIEF) else {
            self.log.stir();
            return Upkeep { is_hung: self.log.is_offline(), ..Upkeep::default() };
        };
        let ReplicaState { partition, min_isr, role, .. } = &mut *state;
        let (me, log) = (self.me, &self.log);
        let (has_failed, mut new_start) = (log.failure().is_some(), None);
        let change = match role {
            Role::Leader(_) if has_failed => report_unusable(me, partition, nodes, false),
            Role::Leader(_) if partition.awaits_source => {
                Some(PartitionChange::Vouch { leader_epoch: partition.leader_epoch })
            }
            Role::Leader(leader) => {
                leader.maintain(log, partition, *min_isr, nodes, tolerance, now)
            }
            Role::Follower(follower) if follower.disputes_leader => {
                let last_epoch = Tip::of(log, log.ends()).last_epoch.unwrap_or_default().0;
                Some(PartitionChange::Dispute {
                    leader_epoch: partition.leader_epoch,
                    node: me,
                    last_epoch,
                })
            }
            Role::Follower(follower) if has_failed || follower.needs_fresh_copy => {
                report_unusable(me, partition, nodes, !follower.has_fetched)
            }
            Role::Follower(follower) => {
                new_start = follower.new_log_start(log, partition);
                report_for_election(me, partition, nodes, || outline_of(log))
            }
            Role::Idle if has_failed => report_unusable(me, partition, nodes, true),
            Role::Idle => report_for_election(me, partition, nodes, || outline_of(log)),
        };
        let leader = state.leader().filter(|_| !has_failed);
        let is_waiting = leader.is_some_and(|l| l.is_waiting(log.ends(), &state.partition, nodes));
        if is_waiting || change.is_some() || new_start.is_some() {
            log.stir();
        }
        let tells_time = leader.is_some() && log.config().cleanup.compact;
        Upkeep { change, new_start, is_hung: false, tells_time }
    }

    /// If `metadata` begins a new leader epoch, gives up its role for good, and returns true. Nobody
    /// remembers anything of a replica across leader epochs, so another can then take over its log.
    pub fn retire_for(&self, metadata: &Metadata, now: Instant) -> bool {
        let leader_epoch = self.state().partition.leader_epoch;
        let is_new =
            metadata.partition(self.id).is_some_and(|(_, p)| p.leader_epoch != leader_epoch);
        is_new && self.assume_role(&Metadata::default(), now).is_ok()
    }

    /// Takes no more writes, in any role, because the node is shutting down.
    pub fn drain(&self) {
        let mut state = self.state();
        self.log.seal(true);
        self.log.stir();
        state.is_draining = true;
        if let Role::Leader(leader) = &mut state.role {
            leader.is_sealed = true;
        }
    }

    /// Whether every replica that could be elected in its place has all the records it accepted.
    pub fn is_drained(&self, nodes: &Nodes) -> bool {
        self.state().is_drained(&self.log, nodes)
    }

    /// Whether the cluster or the whole ISR is being stopped, and must wait for this replica to be drained.
    pub fn delays_stop(&self, nodes: &Nodes) -> bool {
        let state = self.state();
        is_sealed_by_stop(&state.partition, nodes) && !state.is_drained(&self.log, nodes)
    }

    /// Whether the replica has truncated records that may have been committed, since it was opened.
    pub fn has_set_aside(&self) -> bool {
        self.has_set_aside.load(Relaxed)
    }

    /// Whether the log may hold committed records that no other replica has. Such a log must never
    /// be deleted.
    pub fn may_hold_unique_records(&self) -> bool {
        let ends = self.log.ends();
        let last_epoch = Tip::of(&self.log, ends).last_epoch.map(|epoch| epoch.0);
        let ReplicaState { partition, empty_in, .. } = &*self.state();
        let may_have_more = partition.may_have_lost(last_epoch.max(*empty_in))
            || partition.unheard.contains(&self.me);
        self.log.failure().is_some()
            || self.has_set_aside()
            || (ends.start < ends.end && may_have_more)
    }
}

/// As the leader.
impl Replica {
    /// Whether this replica leads, in whatever leader epoch.
    pub fn is_leader(&self) -> bool {
        self.leading_epoch.read().is_some()
    }

    /// Runs `work` if this replica leads in `epoch`. It stays the leader until `work` returns.
    pub fn while_leading<T>(&self, epoch: LeaderEpoch, work: impl FnOnce() -> T) -> Option<T> {
        let leading_epoch = self.leading_epoch.read();
        (*leading_epoch == Some(epoch.0)).then(work)
    }

    /// Records a follower's position, and advances the high watermark. Returns false unless this
    /// replica leads that follower.
    pub fn update_follower(
        &self,
        nodes: &Nodes,
        follower: (NodeId, BrokerEpoch),
        position: &FollowerPosition,
    ) -> bool {
        let mut state = self.state();
        let Some(relation) = state.relation_to(&self.log, nodes, follower, position) else {
            return false;
        };
        let ReplicaState { partition, min_isr, role, .. } = &mut *state;
        if let (Role::Leader(leader), LogRelation::Agrees) = (role, relation) {
            let may_join = nodes.is_unfenced(follower.0) && !partition.isr.contains(&follower.0);
            leader.record_position(follower, position, may_join);
            self.log.stir();
            leader.advance_high_watermark(&self.log, partition, *min_isr);
        }
        true
    }

    /// Answers a follower's fetch with at most about `room` bytes. `None` unless this replica leads
    /// that follower.
    pub fn deliver(
        &self,
        nodes: &Nodes,
        follower: (NodeId, BrokerEpoch),
        position: &FollowerPosition,
        room: usize,
        patience: Patience,
    ) -> Result<Option<Delivery<FileRange>>, Error> {
        let compare = || {
            let state = self.state();
            let marks = state.leader()?.marks(self.log.ends());
            Some((state.relation_to(&self.log, nodes, follower, position)?, marks))
        };
        let Some((relation, marks)) = compare() else { return Ok(None) };
        let from = match relation {
            LogRelation::Agrees => Some(position.tip.end),
            LogRelation::Obsolete => Some(marks.start),
            LogRelation::Diverges(_) | LogRelation::FollowsHistory(_) => None,
        };
        let mut batches = None;
        if let Some(from) = from.filter(|_| room > 0) {
            let mut fetch = Fetch::new(from, room);
            (fetch.until, fetch.patience) = (End::Written, patience);
            batches = self.log.fetch(fetch)?.batches;
        }
        // No lock was held during the read, so the log may have begun to follow another leader.
        let FollowerPosition { partition, leader_epoch, tip, .. } = *position;
        let delivery = Delivery { partition, leader_epoch, tip, marks, relation, batches };
        Ok((*self.leading_epoch.read() == Some(leader_epoch)).then_some(delivery))
    }

    /// Has `append` write a transaction marker, unless a later marker from the same sender may have
    /// arrived first. `broker_epoch_of` is called under the lock, so that no marker from a later
    /// broker epoch can be written between that check and the append.
    pub fn append_marker_unless_late<T>(
        &self,
        stamp: MarkerStamp,
        broker_epoch_of: impl FnOnce(NodeId) -> Option<BrokerEpoch>,
        append: impl FnOnce() -> T,
    ) -> Option<T> {
        if is_broken(SafetyRule::FenceLateMarkers) {
            return Some(append());
        }
        let mut markers = self.markers.lock();
        markers.accept(stamp, broker_epoch_of).then(append)
    }

    /// Whether the high watermark may still be lower than one that an earlier leader has shown.
    pub fn is_catching_up(&self) -> bool {
        let high_watermark = self.log.ends().high_watermark;
        let state = self.state();
        state.partition.was_replicated
            && state.leader().is_some_and(|leader| high_watermark < leader.epoch_start())
    }

    /// The log end offset, if this replica leads in `epoch` and the whole ISR ends there too.
    pub fn settled_end(&self, epoch: LeaderEpoch) -> Option<Offset> {
        let (state, ends) = (self.state(), self.log.ends());
        let leader = state.leader().filter(|_| state.partition.leader_epoch == epoch.0)?;
        leader.is_settled(ends, &state.partition).then_some(ends.end)
    }

    /// The end of what `follower` has committed, if this replica leads and has had a fetch from it.
    pub fn end_of(&self, follower: NodeId) -> Option<Offset> {
        self.state().leader()?.end_of(follower)
    }

    /// Which of the `nearby` nodes a consumer at `offset` should read from, if any.
    pub fn follower_for_reader(&self, nearby: &[NodeId], offset: Offset) -> Option<NodeId> {
        let state = self.state();
        state.leader()?.follower_for_reader(&state.partition, nearby, offset)
    }

    /// Whether this replica leads, and writes wait for `follower`. That begins shortly before it
    /// joins the ISR.
    pub fn waits_for(&self, follower: NodeId) -> bool {
        let state = self.state();
        state.leader().is_some_and(|leader| leader.waits_for(follower, &state.partition))
    }

    /// The lowest log start offset in the ISR, if this replica leads. This is Kafka's low
    /// watermark.
    pub fn low_watermark(&self) -> Option<Offset> {
        let state = self.state();
        Some(state.leader()?.low_watermark(&state.partition, self.log.ends()))
    }

    /// The change to propose, once the successor can take over without losing a record.
    pub fn hand_over(&self, nodes: &Nodes) -> Option<PartitionChange> {
        let state = self.state();
        let is_due = state.leader().is_some() && state.partition.successor.is_some();
        (is_due && state.is_drained(&self.log, nodes)).then_some(PartitionChange::HandOver {
            partition_epoch: state.partition.partition_epoch,
        })
    }
}

/// As a follower.
impl Replica {
    /// The fetch to send to `leader`, if this replica follows that node.
    pub fn position(&self, leader: NodeId) -> Option<FollowerPosition> {
        let mut state = self.log.lock_unless_offline(|time| self.state.try_lock_for(time))?;
        let leader_epoch = state.partition.leader_epoch;
        let Role::Follower(follower) = &mut state.role else { return None };
        if !follower.fetches_from(leader) || self.log.failure().is_some() {
            return None;
        }
        follower.has_fetched = true;
        let ends = self.log.ends();
        let (partition, tip) = (self.id, Tip::of(&self.log, ends));
        let (start, committed, durable) = (ends.start, ends.committed, ends.durable);
        Some(FollowerPosition {
            partition,
            leader_epoch,
            tip,
            start,
            committed,
            durable,
            wants_more: true,
            lacks_bucket: self.history.has_failed.load(Relaxed),
        })
    }

    /// Appends or truncates as the leader's delivery says. This waits for the disk, unless the logs
    /// [agree](LogRelation::Agrees).
    pub fn receive(
        &self,
        delivery: &Delivery<impl AsRef<[u8]>>,
        appends: &mut Appends,
    ) -> Result<Received, Error> {
        match &mut *self.state() {
            ReplicaState { partition, role: Role::Follower(follower), .. } => {
                self.log.stir();
                follower.receive(&self.log, partition, delivery, appends, &self.has_set_aside)
            }
            _ => Ok(Received::Nothing),
        }
    }

    /// Whether the log should be replaced by an empty one now, while no leader relies on it.
    pub fn is_to_be_replaced(&self, nodes: &Nodes) -> bool {
        let state = self.state();
        let Role::Follower(follower) = &state.role else { return false };
        (follower.needs_fresh_copy || self.log.failure().is_some())
            && !follower.has_fetched
            && may_be_replaced(self.me, &state.partition, nodes)
    }
}
