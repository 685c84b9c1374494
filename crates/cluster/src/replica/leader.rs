//! The leader's side of replication: tracking the followers, shrinking and expanding the ISR, and
//! advancing the high watermark.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chiplog_log::internal::{LeaderEpoch, PartitionLog};
use chiplog_log::{Ends, Error, Offset, Timestamp};

use super::{FollowerPosition, LogRelation, Marks, Tip};
use crate::sabotage::{SafetyRule, is_broken};
use crate::{BrokerEpoch, NodeId, Nodes, Partition, PartitionChange};

/// For how many calls of `maintain` the high watermark waits for a follower that has nearly caught
/// up.
const TURNS_TO_JOIN: u8 = 4;
/// For how many calls of `maintain` a sealed leader waits for the ELR to copy its last records. A
/// node that is shutting down still fetches.
const TURNS_FOR_ELR: u8 = 2;
/// The time for expiring tombstones moves in steps of about this size, because each step is a message.
pub(super) const TIME_STEP: Duration = Duration::from_secs(10);

/// How long a leader waits for a follower.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    /// How long a follower may lag before it leaves the ISR.
    pub lag: Duration,
    /// How long compaction waits for a fenced follower. After that, the follower needs a fresh
    /// copy.
    pub absence: Duration,
}

/// A leader's state in one leader epoch.
pub(super) struct Leader {
    me: NodeId,
    /// The log end offset when this epoch began. An earlier leader's high watermark may have been
    /// that high.
    epoch_start: Offset,
    followers: BTreeMap<NodeId, FollowerProgress>,
    /// The ISR in the pending AlterPartition. It may still be applied until the partition epoch
    /// rises.
    proposed_isr: Option<Vec<(NodeId, BrokerEpoch)>>,
    /// The high watermark at the last call of `maintain`.
    recent_high_watermark: Offset,
    /// See [`Marks::compactable`].
    compactable: Offset,
    /// See [`Marks::time`].
    tombstone_time: Option<Timestamp>,
    /// What the log was last told: whether its high watermark waits for no follower.
    is_alone: Option<bool>,
    /// Whether the log takes no writes, because of a handover or a shutdown.
    pub is_sealed: bool,
    /// For how many calls of `maintain` the sealed log has had records that the ELR lacks.
    turns_ahead_of_elr: u8,
}

/// What the leader knows about one follower.
struct FollowerProgress {
    /// The broker epoch in which its log was found to agree. Within that epoch, its offsets only
    /// rise.
    broker_epoch: Option<BrokerEpoch>,
    start: Offset,
    committed: Offset,
    durable: Offset,
    /// The leader's log end offset at some moment, and that moment. It is renewed when the follower
    /// reaches the offset, so its age is the follower's lag.
    goal: (Offset, Instant),
    /// For how many more turns the high watermark waits for it, although it is outside the ISR.
    /// Under load, a follower would never catch up with a high watermark that did not wait.
    joining_turns: u8,
}

impl FollowerProgress {
    fn new(goal: (Offset, Instant)) -> Self {
        let [start, committed, durable] = [Offset(0); 3];
        Self { broker_epoch: None, start, committed, durable, goal, joining_turns: 0 }
    }

    fn has(&self, offset: Offset) -> bool {
        self.broker_epoch.is_some() && self.committed >= offset
    }

    /// Whether the present process of `node` is unfenced, and has sent a position.
    fn is_fetching(&self, node: NodeId, nodes: &Nodes) -> bool {
        nodes.is_unfenced(node) && nodes.broker_epoch(node) == self.broker_epoch
    }

    fn lag(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.goal.1)
    }
}

impl Leader {
    /// Starts `epoch` in the log.
    pub fn begin(me: NodeId, log: &PartitionLog, epoch: LeaderEpoch) -> Result<Self, Error> {
        if let Err(stale) = log.lead(epoch) {
            // No later leader has existed, so the epoch checkpoint or a batch must be wrong.
            log.rebuild_epochs(epoch).and_then(|()| log.lead(epoch))?;
            tracing::warn!("{}: {stale}; rebuilt its epoch checkpoint from the log", log.name());
        }
        let ends = log.ends();
        Ok(Self {
            me,
            epoch_start: ends.end,
            followers: BTreeMap::new(),
            proposed_isr: None,
            recent_high_watermark: ends.high_watermark,
            compactable: Offset(0),
            tombstone_time: None,
            is_alone: None,
            is_sealed: false,
            turns_ahead_of_elr: 0,
        })
    }

    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    pub fn marks(&self, Ends { start, high_watermark, .. }: Ends) -> Marks {
        Marks { start, high_watermark, compactable: self.compactable, time: self.tombstone_time }
    }

    pub fn end_of(&self, follower: NodeId) -> Option<Offset> {
        self.followers.get(&follower).filter(|p| p.broker_epoch.is_some()).map(|p| p.committed)
    }

    /// The member of the ISR among `nearby` that has come furthest, if it can serve a reader at `offset`.
    pub fn follower_for_reader(
        &self,
        partition: &Partition,
        nearby: &[NodeId],
        offset: Offset,
    ) -> Option<NodeId> {
        let in_sync = nearby.iter().filter(|node| partition.isr.contains(node));
        let able = in_sync.filter_map(|node| Some((*node, self.followers.get(node)?)));
        let able = able.filter(|(_, progress)| progress.start <= offset && progress.has(offset));
        able.max_by_key(|(_, progress)| progress.committed).map(|(node, _)| node)
    }

    /// Whether the high watermark waits for `follower`.
    pub fn waits_for(&self, follower: NodeId, partition: &Partition) -> bool {
        let progress = self.followers.get(&follower);
        progress.is_some_and(|progress| self.is_in_maximal_isr(follower, progress, partition))
    }

    pub fn low_watermark(&self, partition: &Partition, ends: Ends) -> Offset {
        let followers = partition.isr.iter().filter_map(|node| self.followers.get(node));
        followers.map(|progress| progress.start).fold(ends.start, Offset::min)
    }

    /// Follows a change to the partition within this leader epoch. A new partition epoch ends the
    /// pending AlterPartition, whether or not that was applied.
    pub fn update_partition(
        &mut self,
        partition: &Partition,
        is_new_epoch: bool,
        ends: Ends,
        now: Instant,
    ) {
        self.followers.retain(|node, _| partition.replicas.contains(node));
        for &node in partition.replicas.iter().filter(|&&node| node != self.me) {
            let new = FollowerProgress::new((ends.end, now));
            let progress = self.followers.entry(node).or_insert(new);
            if is_new_epoch {
                progress.joining_turns = 0;
            }
        }
        self.proposed_isr.take_if(|_| is_new_epoch);
    }

    /// Records the position of a follower whose log agrees with the leader's.
    pub fn record_position(
        &mut self,
        (node, broker_epoch): (NodeId, BrokerEpoch),
        position: &FollowerPosition,
        may_join: bool,
    ) {
        let Some(progress) = self.followers.get_mut(&node) else { return };
        if progress.broker_epoch != Some(broker_epoch) {
            *progress = FollowerProgress::new(progress.goal);
            progress.broker_epoch = Some(broker_epoch);
        }
        let committed = match is_broken(SafetyRule::WaitForFollowersSync) {
            true => position.tip.end,
            false => position.committed.min(position.tip.end),
        };
        let has_advanced = committed > progress.committed;
        progress.start = progress.start.max(position.start);
        progress.committed = progress.committed.max(committed);
        progress.durable = progress.durable.max(position.durable.min(committed));
        if may_join
            && has_advanced
            && progress.joining_turns == 0
            && progress.has(self.recent_high_watermark)
        {
            progress.joining_turns = TURNS_TO_JOIN;
        }
    }

    /// Whether a follower is in the ISR, or may be about to join it.
    fn is_in_maximal_isr(
        &self,
        node: NodeId,
        progress: &FollowerProgress,
        partition: &Partition,
    ) -> bool {
        partition.isr.contains(&node)
            || progress.joining_turns > 0
            || self.proposed_isr.iter().flatten().any(|&(member, _)| member == node)
    }

    /// Whether the log is sealed, and every follower that could be elected has all of it.
    pub fn is_drained(&self, ends: Ends, partition: &Partition, nodes: &Nodes) -> bool {
        let mut candidates = self.followers.iter().filter(|&(&node, progress)| {
            self.is_in_maximal_isr(node, progress, partition)
                || (partition.is_complete(node) && nodes.is_unfenced(node))
        });
        self.is_sealed
            && ends.committed == ends.end
            && candidates.all(|(_, p)| p.has(ends.end))
            && !self.is_ahead_of_elr(ends, partition)
    }

    /// Whether the whole log is committed, and every follower in the ISR has exactly that.
    pub fn is_settled(&self, ends: Ends, partition: &Partition) -> bool {
        let agrees = |(&node, progress): (&NodeId, &FollowerProgress)| {
            progress.has(ends.end) || !self.is_in_maximal_isr(node, progress, partition)
        };
        ends.high_watermark == ends.end && self.followers.iter().all(agrees)
    }

    /// Whether a member of the ELR could be elected although it lacks the last records.
    fn is_ahead_of_elr(&self, ends: Ends, partition: &Partition) -> bool {
        let lacks_some = |node| self.followers.get(node).is_some_and(|p| !p.has(ends.end));
        ends.high_watermark < ends.end
            && partition.elr.iter().any(lacks_some)
            && !partition.is_elr_behind
            && !is_broken(SafetyRule::KeepTailThroughFullStop)
    }

    /// Has elections wait for this leader, if the ELR does not get its last records.
    fn report_elr_behind(&mut self, ends: Ends, partition: &Partition) -> Option<PartitionChange> {
        self.turns_ahead_of_elr = match self.is_sealed && self.is_ahead_of_elr(ends, partition) {
            true => self.turns_ahead_of_elr.saturating_add(1),
            false => 0,
        };
        let partition_epoch = partition.partition_epoch;
        (self.turns_ahead_of_elr > TURNS_FOR_ELR)
            .then_some(PartitionChange::ElrIsBehind { partition_epoch })
    }

    /// Advances the high watermark to what the whole maximal ISR has, unless the ISR is below its
    /// minimum size.
    pub fn advance_high_watermark(
        &mut self,
        log: &PartitionLog,
        partition: &Partition,
        min_isr: usize,
    ) {
        let maximal_isr =
            self.followers.iter().filter(|&(&node, p)| self.is_in_maximal_isr(node, p, partition));
        let least = maximal_isr.map(|(_, progress)| progress.committed).min();
        let may_advance =
            partition.isr.len() >= min_isr || is_broken(SafetyRule::StandStillBelowMinimum);
        let is_alone = may_advance && least.is_none();
        if self.is_alone.replace(is_alone) != Some(is_alone) {
            log.set_alone(is_alone);
        }
        if let Some(least) = least.filter(|_| may_advance) {
            log.set_high_watermark(least);
        }
    }

    /// One turn of the periodic work. Returns a change to propose.
    pub fn maintain(
        &mut self,
        log: &PartitionLog,
        partition: &Partition,
        min_isr: usize,
        nodes: &Nodes,
        tolerance: Tolerance,
        now: Instant,
    ) -> Option<PartitionChange> {
        let ends = log.ends();
        self.review_followers(ends, partition, nodes, now);
        // From here on, the high watermark cannot pass a follower that is joining.
        self.advance_high_watermark(log, partition, min_isr);
        self.recent_high_watermark = log.ends().high_watermark;
        self.advance_compactable(log, partition, nodes);
        self.advance_tombstone_time(log);
        self.shrink_or_expand_isr(ends, partition, nodes, tolerance.lag, now)
            .or_else(|| self.report_elr_behind(ends, partition))
            .or_else(|| self.discard_absent_follower(log, partition, nodes, tolerance.absence, now))
    }

    /// Whether a later turn may do something although nothing happens until then.
    pub fn is_waiting(&self, ends: Ends, partition: &Partition, nodes: &Nodes) -> bool {
        let is_unsettled = |(&node, progress): (&NodeId, &FollowerProgress)| {
            let is_fetching = progress.is_fetching(node, nodes);
            match partition.isr.contains(&node) {
                true => !(is_fetching && progress.has(ends.end)),
                false => is_fetching,
            }
        };
        self.followers.iter().any(is_unsettled) || self.turns_ahead_of_elr > 0
    }

    /// Gives a new goal to each follower that has reached its goal, and decides who is joining.
    fn review_followers(&mut self, ends: Ends, partition: &Partition, nodes: &Nodes, now: Instant) {
        for (node, progress) in &mut self.followers {
            let is_fetching = progress.is_fetching(*node, nodes);
            let is_outside_isr = !partition.isr.contains(node);
            if is_fetching && (progress.has(progress.goal.0) || is_outside_isr) {
                progress.goal = (ends.end, now);
            }
            progress.joining_turns = match is_fetching && is_outside_isr {
                true if progress.has(ends.high_watermark) => TURNS_TO_JOIN,
                true => progress.joining_turns.saturating_sub(1),
                false => 0,
            };
        }
    }

    /// The pending AlterPartition. A new one drops the followers that lag by more than `max_lag`,
    /// and adds those that have caught up.
    fn shrink_or_expand_isr(
        &mut self,
        ends: Ends,
        partition: &Partition,
        nodes: &Nodes,
        max_lag: Duration,
        now: Instant,
    ) -> Option<PartitionChange> {
        // A follower that joins a sealed leader may be elected next, so it needs every record.
        let needed = match self.is_sealed {
            true => ends.end,
            false => self.recent_high_watermark.max(self.epoch_start),
        };
        let belongs = |node: &NodeId| match self.followers.get(node) {
            None => true,
            Some(progress) if partition.isr.contains(node) => progress.lag(now) <= max_lag,
            Some(progress) => progress.joining_turns > 0 && progress.has(needed),
        };
        let differs = |node: &NodeId| belongs(node) != partition.isr.contains(node);
        if self.proposed_isr.is_none() && partition.replicas.iter().any(differs) {
            let members = partition.replicas.iter().filter(|node| belongs(node));
            let members = members.filter_map(|&node| Some((node, nodes.broker_epoch(node)?)));
            self.proposed_isr = Some(members.collect());
        }
        let partition_epoch = partition.partition_epoch;
        self.proposed_isr
            .clone()
            .map(|isr| PartitionChange::AlterPartition { partition_epoch, isr })
    }

    /// Discards a fenced follower that has held compaction back for longer than `max_absence`.
    fn discard_absent_follower(
        &self,
        log: &PartitionLog,
        partition: &Partition,
        nodes: &Nodes,
        max_absence: Duration,
        now: Instant,
    ) -> Option<PartitionChange> {
        let holds_compaction_back = |(node, progress): &(&NodeId, &FollowerProgress)| {
            progress.lag(now) > max_absence
                && progress.durable < self.recent_high_watermark
                && !(nodes.is_unfenced(**node) || partition.is_complete(**node))
                && !partition.copying.contains(node)
        };
        let absent = self.followers.iter().find(holds_compaction_back);
        let (&node, _) = absent.filter(|_| log.config().cleanup.compact)?;
        Some(PartitionChange::Discard { leader_epoch: partition.leader_epoch, node })
    }

    /// Compaction stays below what every replica has on stable storage. So no replica misses a
    /// tombstone, a marker or the start of a leader epoch. A fenced replica that will be copied
    /// afresh does not count.
    fn advance_compactable(&mut self, log: &PartitionLog, partition: &Partition, nodes: &Nodes) {
        let counts = |node: NodeId| {
            (nodes.is_unfenced(node) || !partition.copying.contains(&node))
                && !is_broken(SafetyRule::CompactOnlyWhatAllHave)
        };
        let others = self.followers.iter().filter(|(node, _)| counts(**node));
        let own = self.recent_high_watermark.min(log.ends().durable);
        let least = others.map(|(_, progress)| progress.durable).fold(own, Offset::min);
        if least > self.compactable {
            self.compactable = least;
            log.limit_compaction(least);
        }
    }

    fn advance_tombstone_time(&mut self, log: &PartitionLog) {
        let time = log.config().cleanup.compact.then(|| log.age_time()).flatten();
        if time.zip(self.tombstone_time).is_none_or(|(now, sent)| now.since(sent) >= TIME_STEP / 2)
        {
            self.tombstone_time = time;
        }
    }
}

/// How a follower's log that ends at `theirs` relates to the leader's `log`.
pub(super) fn compare_logs(log: &PartitionLog, theirs: Tip) -> LogRelation {
    let (ends, Tip { last_epoch, end }) = (log.ends(), theirs);
    let is_unverifiable = last_epoch.is_some() && last_epoch != log.epoch_at(ends.start);
    if end < ends.start || (end == ends.start && is_unverifiable) {
        return LogRelation::Obsolete;
    }
    let ours = match last_epoch.filter(|_| !is_broken(SafetyRule::TruncateByEpoch)) {
        None => Tip { last_epoch, end: ends.end },
        Some(last) => match log.epoch_end(last) {
            Some((epoch, end)) => Tip { last_epoch: Some(epoch), end },
            None => Tip { last_epoch: None, end: ends.start },
        },
    };
    if ours.last_epoch == last_epoch && ours.end >= end {
        LogRelation::Agrees
    } else {
        LogRelation::Diverges(ours)
    }
}
