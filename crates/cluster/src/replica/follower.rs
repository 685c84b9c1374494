//! Following: making the log the same as the leader's.

use std::sync::atomic::Ordering::Relaxed;

use chiplog_log::{BatchError, Error, LeaderEpoch, Log, Offset};
use chiplog_record::Batches;

use super::{Delivery, News, Position, Replica, Role, State, Tip};
use crate::sabotage::{Rule, is_broken};
use crate::{NodeId, Partition};

pub(super) struct Follower {
    leader: NodeId,
    /// Whether the leader may know something of this log, in this epoch.
    pub has_spoken: bool,
    /// Whether the log cannot become the leader's, and must be replaced by an empty one.
    pub is_hopeless: bool,
    /// Whether it has committed records that the leader lacks, although no election was unclean.
    pub disputes: bool,
    is_copying: bool,
    pub leaders_start: Offset,
    compactable: Offset,
}

/// What came of a [`Delivery`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// The log has changed, and the next fetch is due.
    Progress,
    /// It had only marks, or was late.
    Nothing,
}

impl Follower {
    pub fn new(leader: NodeId, log: &Log, is_copying: bool, was_hopeless: bool) -> Self {
        // A copy of a compacted log must come from one leader, which holds its compaction back for
        // it. Another may have dropped the tombstone of a key that has been copied.
        let is_hopeless = is_copying
            && (was_hopeless || (log.config().cleanup.compact && log.ends().end > Offset(0)));
        let [leaders_start, compactable] = [Offset(0); 2];
        Self {
            leader,
            has_spoken: false,
            is_hopeless,
            disputes: false,
            is_copying,
            leaders_start,
            compactable,
        }
    }

    /// Whether it has stopped following, until the metadata changes.
    fn is_stuck(&self) -> bool {
        self.is_hopeless || self.disputes
    }

    /// Cuts the log where it begins to differ from the leader's, which would end at `theirs`.
    /// Returns whether it gives up records that may have been committed.
    fn cut(
        &mut self,
        me: NodeId,
        log: &Log,
        partition: &Partition,
        theirs: Tip,
    ) -> Result<bool, Error> {
        let (name, ends) = (log.name(), log.ends());
        let ours = theirs.last_epoch.and_then(|epoch| log.epoch_end(epoch));
        let cut = ours.map_or(theirs.end, |(_, end)| end.min(theirs.end));
        let may_be_lost = |end: Offset| {
            partition
                .may_have_lost(log.epoch_at(Offset(end.0.saturating_sub(1))).map(|epoch| epoch.0))
        };
        let is_committed = cut < ends.high_watermark;
        let must_keep = is_committed
            && !may_be_lost(ends.high_watermark)
            && !is_broken(Rule::RefuseToCutCommitted);
        // Compaction can remove all of an epoch. A leader that was copied since then has never heard of it.
        if must_keep && log.config().cleanup.compact && theirs.end >= ends.high_watermark {
            self.is_hopeless = true;
            tracing::error!(
                "{name} has committed records from offset {cut} on that its leader lacks, perhaps through compaction. It is copied afresh, and its directory is kept"
            );
            return Ok(true);
        } else if must_keep {
            self.disputes = true;
            tracing::error!(
                "{name} is stopped: node {} leads it, but lacks the committed records from offset {cut} on, which this node has. `kafka-leader-election --election-type unclean` has this node lead",
                self.leader
            );
        } else if cut < ends.start {
            self.is_hopeless = true;
        } else {
            // Its high watermark may be old, and a write with `acks=1` is answered before that moves.
            let (kept, last) = (log.truncate_keeping(cut)?, ends.end.0.saturating_sub(1));
            if is_committed || may_be_lost(ends.end) || partition.unheard.contains(&me) {
                tracing::error!(
                    "{name} has lost offsets {cut} to {last} in an election that was unclean, or that this node missed. They may have been acknowledged, and are kept in {kept:?}"
                );
                return Ok(true);
            }
            tracing::warn!(
                "{name} has offsets {cut} to {last}, which its leader lacks and which it does not know to be committed. They are cut, and kept in {kept:?}"
            );
        }
        Ok(false)
    }

    /// Compaction waits for every replica, so only a copy is sent what it has been through. Any
    /// other that is has gone back to an earlier state, and may have missed a tombstone since.
    fn has_missed_compaction(&self, log: &Log, batches: Span) -> bool {
        let has_gaps = batches.has_gaps || batches.first > log.ends().end;
        has_gaps
            && !self.is_copying
            && log.config().cleanup.compact
            && !is_broken(Rule::RecopyAfterMissedCompaction)
    }
}

impl Replica {
    /// What to tell `leader`, if this replica follows it.
    pub fn position(&self, leader: NodeId, wants_more: bool) -> Option<Position> {
        let mut state = self.state.lock();
        let epoch = state.partition.epoch;
        let Role::Follower(follower) = &mut state.role else { return None };
        if follower.leader != leader || follower.is_stuck() || self.log.failure().is_some() {
            return None;
        }
        follower.has_spoken = true;
        let ends = self.log.ends();
        let (partition, tip) = (self.id, Tip::of(&self.log, ends));
        let (start, committed, durable) = (ends.start, ends.committed, ends.durable);
        Some(Position { partition, epoch, tip, start, committed, durable, wants_more })
    }

    /// Does as the leader says. Unless the delivery [agrees](News::Agrees), this waits for the disk.
    pub fn receive(&self, delivery: &Delivery<impl AsRef<[u8]>>) -> Result<Received, Error> {
        let (mut state, log) = (self.state.lock(), &self.log);
        let State { partition, role: Role::Follower(follower), .. } = &mut *state else {
            return Ok(Received::Nothing);
        };
        let ends = log.ends();
        if partition.epoch != delivery.epoch || follower.is_stuck() || delivery.tip.end != ends.end
        {
            return Ok(Received::Nothing);
        }
        // A log whose records have all been deleted meanwhile still agrees, if it did.
        let is_emptied = ends.start == ends.end && delivery.news == News::Agrees;
        if delivery.tip != Tip::of(log, ends) && !is_emptied {
            // The fetch is answered all the same, so the next one is due.
            return Ok(if delivery.is_answer() { Received::Progress } else { Received::Nothing });
        }

        let (marks, batches) = (delivery.marks, delivery.batches.as_ref().map(AsRef::as_ref));
        let span = batches.map(|batches| Span::of(batches, delivery.epoch)).transpose()?;
        let first = span.map(|span| span.first);
        match delivery.news {
            News::Diverges(theirs) => {
                self.has_set_aside
                    .fetch_or(follower.cut(self.me, log, partition, theirs)?, Relaxed);
                return Ok(Received::Progress);
            }
            // The leader's start may lie inside its first batch.
            News::Obsolete if ends.end == Offset(0) => {
                log.skip_to(first.unwrap_or(marks.start).min(marks.start))?
            }
            News::Agrees
                if span.is_none_or(|span| {
                    span.first >= ends.end && !follower.has_missed_compaction(log, span)
                }) => {}
            // It would never learn what became of its producers and their transactions.
            News::Obsolete | News::Agrees => {
                follower.is_hopeless = true;
                return Ok(Received::Nothing);
            }
        }
        if let Some(batches) = batches {
            log.append_replicated(batches)?;
        }
        log.set_high_watermark(marks.high_watermark);
        follower.leaders_start = follower.leaders_start.max(marks.start);
        marks.time.inspect(|&time| log.limit_age(time));
        if marks.compactable > follower.compactable {
            follower.compactable = marks.compactable;
            log.limit_compaction(marks.compactable);
        }
        Ok(if delivery.is_answer() { Received::Progress } else { Received::Nothing })
    }
}

/// The offsets of a delivery's batches.
#[derive(Clone, Copy)]
struct Span {
    first: Offset,
    /// Whether any offset after the first has no record.
    has_gaps: bool,
}

impl Span {
    /// `sendfile` sends what a page holds when it leaves. If the leader was deposed and its log cut
    /// meanwhile, that can be good batches of its successor.
    fn of(batches: &[u8], epoch: i32) -> Result<Self, Error> {
        let (mut first, mut next, mut has_gaps) = (None, None, false);
        for batch in Batches(batches) {
            let header = batch?.header;
            if header.leader_epoch > Some(LeaderEpoch(epoch)) {
                return Err(
                    BatchError::Invalid("the batch is of a later epoch than its sender").into()
                );
            }
            first.get_or_insert(header.base_offset);
            let from = next.replace(header.next_offset()).unwrap_or(header.base_offset);
            has_gaps |=
                header.magic == 2 && header.next_offset().0.abs_diff(from.0) != header.count as u64;
        }
        let first = first.ok_or(BatchError::Invalid("there is no whole batch"))?;
        Ok(Self { first, has_gaps })
    }
}
