//! One node's copy of one partition: its log, and what it does as leader or follower.
//!
//! There are no sockets and no clock here. A follower tells its leader its [`Position`], and gets a
//! [`Delivery`]. Either may be lost, late or repeated.

mod follower;
mod leader;
mod markers;
mod message;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use chiplog_log::{Error, LeaderEpoch, Log, Offset};
use parking_lot::{Mutex, RwLock};

use self::follower::Follower;
pub use self::follower::Received;
use self::leader::Leader;
pub use self::markers::MarkerStamp;
use self::markers::Stamps;
pub use self::message::{Delivery, Marks, News, Position, Tip, Unreadable};
use crate::{Change, Metadata, NodeId, Nodes, Outline, Partition, PartitionId, Run};

/// How many of a log's last epochs are compared with other logs.
const OUTLINED_EPOCHS: usize = 8;

/// A partition's log on this node, in the role that the metadata gives it.
pub struct Replica {
    id: PartitionId,
    me: NodeId,
    log: Log,
    state: Mutex<State>,
    /// The epoch that it leads in. Whoever holds this for reading keeps it so.
    reign: RwLock<Option<i32>>,
    stamps: Mutex<Stamps>,
    has_set_aside: AtomicBool,
}

struct State {
    partition: Partition,
    min_in_sync: usize,
    role: Role,
    /// Whether its node is stopping, so that it takes no more writes.
    is_draining: bool,
}

impl State {
    fn idle() -> Self {
        Self {
            partition: Partition::default(),
            min_in_sync: 1,
            role: Role::Idle,
            is_draining: false,
        }
    }

    fn is_drained(&self, log: &Log, nodes: &Nodes) -> bool {
        match &self.role {
            Role::Leader(leader) => leader.is_drained(log.ends(), &self.partition, nodes),
            Role::Idle | Role::Follower(_) => true,
        }
    }
}

enum Role {
    Idle,
    Leader(Leader),
    Follower(Follower),
}

/// How long a leader waits for a follower.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    /// Before it is no longer in sync.
    pub lag: Duration,
    /// Before compaction goes on without one that is away, which is then copied afresh.
    pub absence: Duration,
}

impl Replica {
    /// It neither leads nor follows until it has [assumed](Self::assume) a role.
    pub fn new(id: PartitionId, me: NodeId, log: Log) -> Self {
        let (state, reign) = (Mutex::new(State::idle()), RwLock::new(None));
        Self { id, me, log, state, reign, stamps: Mutex::default(), has_set_aside: false.into() }
    }

    /// Which partition it is of.
    pub fn id(&self) -> PartitionId {
        self.id
    }

    /// Its log.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Takes the role that `metadata` gives it. Versions of that may be skipped, but not go back.
    pub fn assume(&self, metadata: &Metadata, now: Instant) -> Result<(), Error> {
        let mut state = self.state.lock();
        let found = metadata.partition(self.id).filter(|(_, p)| p.replicas.contains(&self.me));
        let Some((topic, partition)) = found else {
            (*self.reign.write(), *state) = (None, State::idle());
            *self.stamps.lock() = Stamps::of(None);
            self.log.follow();
            return Ok(());
        };
        let before = std::mem::replace(&mut state.partition, partition.clone());
        state.min_in_sync = metadata.min_in_sync(topic, partition);
        // The seal comes before a new role, and goes after it, so that no write slips in between.
        let is_sealed = state.is_draining || partition.successor.is_some();
        if is_sealed {
            self.log.seal(true);
        }
        if (before.epoch, before.leader) != (partition.epoch, partition.leader) {
            // The new role must find the log as the old one left it, so appends stop first.
            let mut reign = self.reign.write();
            let was_hopeless = matches!(&state.role, Role::Follower(f) if f.is_hopeless);
            let mut stamps = self.stamps.lock();
            (*reign, *stamps, state.role) = (None, Stamps::of(None), Role::Idle);
            if partition.leader != Some(self.me) {
                self.log.follow();
            }
            // A replica may be about to be copied from this one.
            self.log.limit_compaction(Offset(0));
            state.role = match partition.leader {
                None => Role::Idle,
                Some(leader) if leader != self.me => {
                    let is_copying = partition.copying.contains(&self.me);
                    Role::Follower(Follower::new(leader, &self.log, is_copying, was_hopeless))
                }
                Some(_) => {
                    self.lead(partition)?;
                    *reign = Some(partition.epoch);
                    *stamps = Stamps::of(*reign);
                    Role::Leader(Leader::new(self.me, self.log.ends()))
                }
            };
        }
        let State { partition, min_in_sync, role, .. } = &mut *state;
        if let Role::Leader(leader) = role {
            let had_log = |n: &&NodeId| before.replicas.contains(n) && !before.copying.contains(n);
            for node in partition.copying.iter().filter(had_log) {
                tracing::info!("{}: node {node} needs a fresh copy", self.log.name());
            }
            self.log.seal(is_sealed);
            leader.is_sealed = is_sealed;
            leader.revise(partition, before.version != partition.version, self.log.ends(), now);
            leader.release(&self.log, partition, *min_in_sync);
        }
        Ok(())
    }

    fn lead(&self, partition: &Partition) -> Result<(), Error> {
        let (log, epoch) = (&self.log, LeaderEpoch(partition.epoch));
        if let Err(stale) = log.lead(epoch) {
            // No leader came after this one, so the epoch checkpoint or a batch is wrong.
            log.rebuild_epochs(epoch).and_then(|()| log.lead(epoch))?;
            tracing::warn!("{}: {stale}; rebuilt its epoch checkpoint from the log", log.name());
        }
        Ok(())
    }

    /// Runs `work` if it leads in `epoch`, and keeps it so meanwhile.
    pub fn while_leading<T>(&self, epoch: LeaderEpoch, work: impl FnOnce() -> T) -> Option<T> {
        let reign = self.reign.read();
        (*reign == Some(epoch.0)).then(work)
    }

    /// Takes no more writes, in any role, because its node is stopping.
    pub fn drain(&self) {
        let mut state = self.state.lock();
        self.log.seal(true);
        state.is_draining = true;
        if let Role::Leader(leader) = &mut state.role {
            leader.is_sealed = true;
        }
    }

    /// Whether any replica that could be elected in its place has all that it has taken.
    pub fn is_drained(&self, nodes: &Nodes) -> bool {
        self.state.lock().is_drained(&self.log, nodes)
    }

    /// What to propose once its successor can take over without losing a record.
    pub fn hand_over(&self, nodes: &Nodes) -> Option<Change> {
        let state = self.state.lock();
        let is_due = matches!(state.role, Role::Leader(_)) && state.partition.successor.is_some();
        (is_due && state.is_drained(&self.log, nodes))
            .then_some(Change::HandOver { version: state.partition.version })
    }

    /// What should be done now and then. Returns what to propose; that may be lost, and is then
    /// returned again. It may wait for the disk.
    pub fn tend(&self, nodes: &Nodes, tolerance: Tolerance, now: Instant) -> Option<Change> {
        let mut state = self.state.lock();
        let State { partition, min_in_sync, role, .. } = &mut *state;
        let (me, has_failed, mut start) = (self.me, self.log.failure().is_some(), None);
        let change = match role {
            Role::Leader(_) if has_failed => Self::plead(me, partition, nodes, false),
            Role::Leader(leader) => {
                leader.tend(&self.log, partition, *min_in_sync, nodes, tolerance, now)
            }
            Role::Follower(follower) if follower.disputes => {
                let last_epoch =
                    Tip::of(&self.log, self.log.ends()).last_epoch.unwrap_or_default().0;
                Some(Change::Dispute { epoch: partition.epoch, node: me, last_epoch })
            }
            Role::Follower(follower) if has_failed || follower.is_hopeless => {
                Self::plead(me, partition, nodes, !follower.has_spoken)
            }
            Role::Follower(follower) => {
                let wanted = follower.leaders_start.min(self.log.ends().high_watermark);
                start = (wanted > self.log.ends().start).then_some(wanted);
                claim(me, partition, nodes, || self.outline())
            }
            Role::Idle if has_failed => Self::plead(me, partition, nodes, true),
            Role::Idle => claim(me, partition, nodes, || self.outline()),
        };
        drop(state);
        if let Some(Err(error)) = start.map(|start| self.log.trim(start)) {
            tracing::warn!("{} cannot delete what its leader has: {error}", self.log.name());
        }
        change
    }

    /// What to propose for a replica that cannot go on, or cannot be opened at all. It
    /// `is_untouched` if the leader has heard nothing of it in this epoch and run.
    pub fn plead(
        me: NodeId,
        partition: &Partition,
        nodes: &Nodes,
        is_untouched: bool,
    ) -> Option<Change> {
        let is_discarded = is_untouched && partition.copying.contains(&me);
        let discard = Change::Discard { epoch: partition.epoch, node: me };
        (partition.can_spare(me) && !is_discarded)
            .then_some(discard)
            .or_else(|| claim(me, partition, nodes, Outline::damaged))
    }

    /// Whether the log should be replaced by an empty one now. Nobody counts on it then.
    pub fn is_to_be_replaced(&self, nodes: &Nodes) -> bool {
        let state = self.state.lock();
        let Role::Follower(follower) = &state.role else { return false };
        (follower.is_hopeless || self.log.failure().is_some())
            && !follower.has_spoken
            && Self::may_be_replaced(self.me, &state.partition, nodes)
    }

    /// Whether a replica that is untouched, as in [`plead`](Self::plead), can be copied afresh now.
    pub fn may_be_replaced(me: NodeId, partition: &Partition, nodes: &Nodes) -> bool {
        partition.copying.contains(&me) && partition.live_leader(nodes).is_some_and(|n| n != me)
    }

    /// Whether it has given up records that may have been committed, since it was opened.
    pub fn has_set_aside(&self) -> bool {
        self.has_set_aside.load(Relaxed)
    }

    /// Whether the log may hold committed records that no other has, and so must never be dropped.
    pub fn is_evidence(&self) -> bool {
        let ends = self.log.ends();
        let last_epoch = Tip::of(&self.log, ends).last_epoch.map(|epoch| epoch.0);
        let partition = &self.state.lock().partition;
        let may_have_more =
            partition.may_have_lost(last_epoch) || partition.unheard.contains(&self.me);
        self.log.failure().is_some()
            || self.has_set_aside()
            || (ends.start < ends.end && may_have_more)
    }

    fn outline(&self) -> Outline {
        let (ends, epochs) = (self.log.ends(), self.log.epochs());
        let last = epochs.iter().skip(epochs.len().saturating_sub(OUTLINED_EPOCHS));
        Outline {
            epochs: last.map(|(epoch, first)| (epoch.0, first.0)).collect(),
            end: ends.end.0,
            high_watermark: ends.high_watermark.0,
            is_damaged: false,
        }
    }
}

/// What an election waits to hear from this node, if it does.
fn claim(
    me: NodeId,
    partition: &Partition,
    nodes: &Nodes,
    outline: impl FnOnce() -> Outline,
) -> Option<Change> {
    let (epoch, run): (_, Run) = (partition.epoch, nodes.run_of(me)?);
    if partition.awaits_claims() && partition.crashed.get(&me) == Some(&None) {
        return Some(Change::Claim { epoch, node: me, run, reach: outline().reach() });
    }
    (partition.awaits_outlines(nodes) && !partition.outlines.contains_key(&me))
        .then(|| Change::Outline { epoch, node: me, run, log: outline() })
}
