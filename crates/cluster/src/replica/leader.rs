//! Leading: what the followers have, who is in sync, and how far the high watermark may go.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chiplog_log::{End, Ends, Error, Fetch, FileRange, Log, Offset, Patience, Timestamp};

use super::{Delivery, Marks, News, Position, Replica, Role, State, Tip, Tolerance};
use crate::sabotage::{Rule, is_broken};
use crate::{Change, NodeId, Nodes, Partition, Run};

/// For how many turns of `tend` the high watermark waits for a follower that has nearly caught up.
const TURNS_TO_JOIN: u8 = 4;
/// How stale the time may be by which followers expire tombstones. Each new one is a message.
const TIME_STEP: Duration = Duration::from_secs(10);

pub(super) struct Leader {
    me: NodeId,
    /// Where the log ended when this leader began. An earlier one may have shown all of that.
    inherited: Offset,
    followers: BTreeMap<NodeId, Progress>,
    /// The in-sync set that was asked for. Until the partition's version moves, it may yet apply.
    proposed: Option<Vec<(NodeId, Run)>>,
    /// The high watermark at the last turn.
    recent: Offset,
    compactable: Offset,
    /// The time by which followers may expire tombstones.
    time: Option<Timestamp>,
    is_alone: Option<bool>,
    /// Whether its log takes no writes, because another is to lead.
    pub is_sealed: bool,
}

/// What is known of one follower in this epoch.
struct Progress {
    /// The run in which its log was found to agree. Within that, its ends only rise.
    run: Option<Run>,
    start: Offset,
    committed: Offset,
    durable: Offset,
    /// The leader's end at a moment, which is kept until the follower has come that far.
    goal: (Offset, Instant),
    /// Turns for which it counts although it is not in sync. Under load it would never catch up
    /// with a high watermark that did not wait.
    joining: u8,
}

impl Replica {
    /// Takes note of where a follower stands. Returns false unless it speaks to this leader.
    pub fn hear(&self, nodes: &Nodes, (node, run): (NodeId, Run), position: &Position) -> bool {
        let mut state = self.state.lock();
        let Some(news) = self.judge(&state, nodes, (node, run), position) else { return false };
        let State { partition, min_in_sync, role, .. } = &mut *state;
        if let (Role::Leader(leader), News::Agrees) = (role, news) {
            leader.note(
                node,
                run,
                position,
                nodes.is_live(node) && !partition.in_sync.contains(&node),
            );
            leader.release(&self.log, partition, *min_in_sync);
        }
        true
    }

    /// The answer to a follower, with about `room` bytes at most. `None` unless it speaks to this leader.
    pub fn deliver(
        &self,
        nodes: &Nodes,
        follower: (NodeId, Run),
        position: &Position,
        room: usize,
        patience: Patience,
    ) -> Result<Option<Delivery<FileRange>>, Error> {
        let judge = || {
            let state = self.state.lock();
            let Role::Leader(leader) = &state.role else { return None };
            let Ends { start, high_watermark, .. } = self.log.ends();
            let marks =
                Marks { start, high_watermark, compactable: leader.compactable, time: leader.time };
            Some((self.judge(&state, nodes, follower, position)?, marks))
        };
        let Some((news, marks)) = judge() else { return Ok(None) };
        let from = match news {
            News::Agrees => Some(position.tip.end),
            News::Obsolete => Some(marks.start),
            News::Diverges(_) => None,
        };
        let mut batches = None;
        if let Some(from) = from.filter(|_| room > 0) {
            let mut fetch = Fetch::new(from, room);
            (fetch.until, fetch.patience) = (End::Written, patience);
            batches = self.log.fetch(fetch)?.batches;
        }
        // The lock was not held during the read, so the log may have become another leader's.
        let Position { partition, epoch, tip, .. } = *position;
        let delivery = Delivery { partition, epoch, tip, marks, news, batches };
        Ok((*self.reign.read() == Some(epoch)).then_some(delivery))
    }

    fn judge(
        &self,
        state: &State,
        nodes: &Nodes,
        (node, run): (NodeId, Run),
        position: &Position,
    ) -> Option<News> {
        let is_ours = matches!(state.role, Role::Leader(_))
            && position.epoch == state.partition.epoch
            && state.partition.replicas.contains(&node)
            && nodes.run_of(node) == Some(run);
        // A log that has failed may lack its end, and must not have others cut theirs.
        (is_ours && self.log.failure().is_none()).then(|| compare(&self.log, position))
    }

    /// Whether the high watermark may be lower than one that an earlier leader has shown.
    pub fn is_catching_up(&self) -> bool {
        let shown = self.log.ends().high_watermark;
        let state = self.state.lock();
        matches!(&state.role, Role::Leader(l) if state.partition.shared && shown < l.inherited)
    }

    /// How far a follower has come, if this one leads and has heard from it.
    pub fn end_of(&self, follower: NodeId) -> Option<Offset> {
        let Role::Leader(leader) = &self.state.lock().role else { return None };
        leader.followers.get(&follower).filter(|p| p.run.is_some()).map(|p| p.committed)
    }

    /// The lowest start among the replicas that are in sync, if this one leads.
    pub fn common_start(&self) -> Option<Offset> {
        let state = self.state.lock();
        let Role::Leader(leader) = &state.role else { return None };
        let others = state.partition.in_sync.iter().filter_map(|node| leader.followers.get(node));
        others.map(|progress| progress.start).chain([self.log.ends().start]).min()
    }
}

fn compare(log: &Log, position: &Position) -> News {
    let (ends, Tip { last_epoch, end }) = (log.ends(), position.tip);
    let is_unverifiable = last_epoch.is_some() && last_epoch != log.epoch_at(ends.start);
    if end < ends.start || (end == ends.start && is_unverifiable) {
        return News::Obsolete;
    }
    let ours = match last_epoch.filter(|_| !is_broken(Rule::TruncateByEpoch)) {
        None => Tip { last_epoch, end: ends.end },
        Some(last) => {
            log.epoch_end(last).map_or(Tip { last_epoch: None, end: ends.start }, |(epoch, end)| {
                Tip { last_epoch: Some(epoch), end }
            })
        }
    };
    if ours.last_epoch == last_epoch && ours.end >= end {
        News::Agrees
    } else {
        News::Diverges(ours)
    }
}

impl Progress {
    fn new(goal: (Offset, Instant)) -> Self {
        let [start, committed, durable] = [Offset(0); 3];
        Self { run: None, start, committed, durable, goal, joining: 0 }
    }

    fn has(&self, offset: Offset) -> bool {
        self.run.is_some() && self.committed >= offset
    }
}

impl Leader {
    pub fn new(me: NodeId, ends: Ends) -> Self {
        Self {
            me,
            inherited: ends.end,
            followers: BTreeMap::new(),
            proposed: None,
            recent: ends.high_watermark,
            compactable: Offset(0),
            time: None,
            is_alone: None,
            is_sealed: false,
        }
    }

    /// Follows a change to the partition within this epoch.
    pub fn revise(&mut self, partition: &Partition, is_new: bool, ends: Ends, now: Instant) {
        self.followers.retain(|node, _| partition.replicas.contains(node));
        for &node in partition.replicas.iter().filter(|&&node| node != self.me) {
            let progress = self.followers.entry(node).or_insert(Progress::new((ends.end, now)));
            progress.joining *= u8::from(!is_new);
        }
        self.proposed.take_if(|_| is_new);
    }

    fn note(&mut self, node: NodeId, run: Run, position: &Position, may_join: bool) {
        let Some(progress) = self.followers.get_mut(&node) else { return };
        if progress.run != Some(run) {
            *progress = Progress { run: Some(run), ..Progress::new(progress.goal) };
        }
        let committed = match is_broken(Rule::WaitForFollowersSync) {
            true => position.tip.end,
            false => position.committed.min(position.tip.end),
        };
        let is_news = committed > progress.committed;
        progress.start = progress.start.max(position.start);
        progress.committed = progress.committed.max(committed);
        progress.durable = progress.durable.max(position.durable.min(committed));
        if may_join && is_news && progress.joining == 0 && progress.has(self.recent) {
            progress.joining = TURNS_TO_JOIN;
        }
    }

    /// Whether a follower is in sync, or may come to be.
    fn counts(&self, node: NodeId, progress: &Progress, partition: &Partition) -> bool {
        partition.in_sync.contains(&node)
            || progress.joining > 0
            || self.proposed.iter().flatten().any(|&(member, _)| member == node)
    }

    /// Whether its log ends where it does for good, and all who could be elected have come that far.
    pub fn is_drained(&self, ends: Ends, partition: &Partition, nodes: &Nodes) -> bool {
        let mut candidates = self.followers.iter().filter(|&(&node, progress)| {
            self.counts(node, progress, partition)
                || (partition.is_complete(node) && nodes.is_live(node))
        });
        self.is_sealed && ends.committed == ends.end && candidates.all(|(_, p)| p.has(ends.end))
    }

    /// Lets the high watermark rise to what all have that count.
    pub fn release(&mut self, log: &Log, partition: &Partition, min_in_sync: usize) {
        let counted = self.followers.iter().filter(|&(&node, p)| self.counts(node, p, partition));
        let least = counted.map(|(_, progress)| progress.committed).min();
        let may_move =
            partition.in_sync.len() >= min_in_sync || is_broken(Rule::StandStillBelowMinimum);
        let is_alone = may_move && least.is_none();
        if self.is_alone.replace(is_alone) != Some(is_alone) {
            log.set_alone(is_alone);
        }
        if let Some(least) = least.filter(|_| may_move) {
            log.set_high_watermark(least);
        }
    }

    pub fn tend(
        &mut self,
        log: &Log,
        partition: &Partition,
        min_in_sync: usize,
        nodes: &Nodes,
        tolerance: Tolerance,
        now: Instant,
    ) -> Option<Change> {
        let ends = log.ends();
        for (node, progress) in &mut self.followers {
            let is_here = nodes.is_live(*node) && nodes.run_of(*node) == progress.run;
            let is_out = !partition.in_sync.contains(node);
            if is_here && (progress.has(progress.goal.0) || is_out) {
                progress.goal = (ends.end, now);
            }
            progress.joining = match is_here && is_out {
                true if progress.has(ends.high_watermark) => TURNS_TO_JOIN,
                true => progress.joining.saturating_sub(1),
                false => 0,
            };
        }
        // From here on, the high watermark cannot pass those who are joining.
        self.release(log, partition, min_in_sync);
        self.recent = log.ends().high_watermark;
        self.allow_compaction(log, partition, nodes);
        let time = log.config().cleanup.compact.then(|| log.store().age_time()).flatten();
        if time.zip(self.time).is_none_or(|(now, told)| now.since(told) >= TIME_STEP) {
            self.time = time;
        }

        let waited = |progress: &Progress| now.saturating_duration_since(progress.goal.1);
        // One that joins now may be elected next.
        let needed = if self.is_sealed { ends.end } else { self.recent.max(self.inherited) };
        let belongs = |node: &NodeId| match self.followers.get(node) {
            None => true,
            Some(progress) if partition.in_sync.contains(node) => waited(progress) <= tolerance.lag,
            Some(progress) => progress.joining > 0 && progress.has(needed),
        };
        let differs = |node: &NodeId| belongs(node) != partition.in_sync.contains(node);
        if self.proposed.is_none() && partition.replicas.iter().any(differs) {
            let members = partition.replicas.iter().filter(|node| belongs(node));
            let members = members.filter_map(|&node| Some((node, nodes.run_of(node)?)));
            self.proposed = Some(members.collect());
        }
        if let Some(members) = self.proposed.clone() {
            return Some(Change::InSync { version: partition.version, members });
        }
        let holds_up_compaction = |(node, progress): &(&NodeId, &Progress)| {
            waited(progress) > tolerance.absence
                && progress.durable < self.recent
                && !(nodes.is_live(**node) || partition.is_complete(**node))
                && !partition.copying.contains(node)
        };
        let absent = self.followers.iter().find(holds_up_compaction);
        let (&node, _) = absent.filter(|_| log.config().cleanup.compact)?;
        Some(Change::Discard { epoch: partition.epoch, node })
    }

    /// Compaction stays below what every replica has for good. So none misses a tombstone, a
    /// marker or the change of an epoch. One that is away and will be copied afresh does not count.
    fn allow_compaction(&mut self, log: &Log, partition: &Partition, nodes: &Nodes) {
        let counts = |node: NodeId| {
            (nodes.is_live(node) || !partition.copying.contains(&node))
                && !is_broken(Rule::CompactOnlyWhatAllHave)
        };
        let others = self.followers.iter().filter(|(node, _)| counts(**node));
        let own = self.recent.min(log.ends().durable);
        let least = others.map(|(_, progress)| progress.durable).fold(own, Offset::min);
        if least > self.compactable {
            self.compactable = least;
            log.limit_compaction(least);
        }
    }
}
