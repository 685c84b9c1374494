//! The follower's side of replication: making its log the same as the leader's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chiplog_log::internal::{Appends, LeaderEpoch, PartitionLog};
use chiplog_log::{BatchError, Error, Offset};
use chiplog_record::Batches;

use super::history::is_blank;
use super::{Delivery, LogRelation, Tip};
use crate::sabotage::{SafetyRule, is_broken};
use crate::{NodeId, Partition};

/// A follower's state in one leader epoch.
pub(super) struct Follower {
    me: NodeId,
    leader: NodeId,
    /// Whether it has sent a position in this leader epoch, so that the leader may rely on its log.
    pub has_fetched: bool,
    /// Whether the log cannot be made the same as the leader's, and must be replaced by an empty
    /// one.
    pub needs_fresh_copy: bool,
    /// Whether it has committed records that the leader lacks, although no election was unclean.
    pub disputes_leader: bool,
    is_copying: bool,
    leaders_start: Offset,
    compactable: Offset,
}

/// The effect of a [`Delivery`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// The delivery answered the fetch, so the next fetch is due.
    Progress,
    /// The delivery only updated the marks, or was late.
    Nothing,
}

impl Follower {
    pub fn new(
        me: NodeId,
        leader: NodeId,
        log: &PartitionLog,
        is_copying: bool,
        needed_fresh_copy: bool,
    ) -> Self {
        // A compacted log must be copied from a single leader, which holds its compaction back for
        // the copy. Another leader may have dropped the tombstone of a key that is already copied.
        let needs_fresh_copy = is_copying
            && (needed_fresh_copy || (log.config().cleanup.compact && log.ends().end > Offset(0)));
        // It would claim offsets that it has skipped.
        let needs_fresh_copy = needs_fresh_copy
            || (is_blank(log) && log.ends().end > Offset(0) && !log.config().cleanup.compact);
        Self {
            me,
            leader,
            has_fetched: false,
            needs_fresh_copy,
            disputes_leader: false,
            is_copying,
            leaders_start: Offset(0),
            compactable: Offset(0),
        }
    }

    pub fn fetches_from(&self, leader: NodeId) -> bool {
        self.leader == leader && !self.has_stopped()
    }

    /// The offset up to which the log should be trimmed to follow the leader's log start offset.
    /// With a history, the leader's own start is only a local one, and each replica has its own.
    pub fn new_log_start(&self, log: &PartitionLog, partition: &Partition) -> Option<Offset> {
        let (ends, remote) =
            (log.ends(), partition.remote.as_ref().filter(|_| partition.has_history()));
        let start = remote
            .map_or(self.leaders_start, |remote| remote.start_in(log).min(self.leaders_start));
        Some(start.min(ends.high_watermark)).filter(|&start| start > ends.start)
    }

    /// Sets `has_set_aside` if it gives up records that may have been committed.
    pub fn receive(
        &mut self,
        log: &PartitionLog,
        partition: &Partition,
        delivery: &Delivery<impl AsRef<[u8]>>,
        appends: &mut Appends,
        has_set_aside: &AtomicBool,
    ) -> Result<Received, Error> {
        let ends = log.ends();
        if partition.leader_epoch != delivery.leader_epoch
            || self.has_stopped()
            || delivery.tip.end != ends.end
        {
            return Ok(Received::Nothing);
        }
        let received = if delivery.is_answer() { Received::Progress } else { Received::Nothing };
        // A log that agreed still agrees if all of its records have been deleted meanwhile.
        let is_emptied = ends.start == ends.end && delivery.relation == LogRelation::Agrees;
        if delivery.tip != Tip::of(log, ends) && !is_emptied {
            // The delivery is of no use, but it may still have answered the fetch.
            return Ok(received);
        }

        let (marks, batches) = (delivery.marks, delivery.batches.as_ref().map(AsRef::as_ref));
        let span = batches.map(|bytes| BatchSpan::of(bytes, delivery.leader_epoch)).transpose()?;
        match delivery.relation {
            LogRelation::Diverges(theirs) => {
                has_set_aside.fetch_or(self.truncate(log, partition, theirs)?, Relaxed);
                return Ok(Received::Progress);
            }
            // The caller needs the bucket for this, and calls `begin_after_history`.
            LogRelation::FollowsHistory(_) => return Ok(Received::Progress),
            // The leader's log start offset may lie inside its first batch.
            LogRelation::Obsolete if ends.end == Offset(0) => {
                log.skip_to(span.map_or(marks.start, |span| span.first.min(marks.start)))?
            }
            LogRelation::Agrees
                if span.is_none_or(|span| {
                    // Where this cluster has compacted nothing yet, a gap is that of a mirror's source.
                    let is_as_copied =
                        (marks.compactable..partition.inherited_end()).contains(&span.first);
                    span.first >= ends.end
                        && (is_as_copied || !self.has_missed_compaction(log, span))
                }) => {}
            // If the log skipped records, it would never learn how its open transactions ended, or
            // what its producers wrote.
            LogRelation::Obsolete | LogRelation::Agrees => {
                self.needs_fresh_copy = true;
                return Ok(Received::Nothing);
            }
        }
        if let Some(batches) = batches {
            appends.append_replicated(log, batches)?;
        }
        log.set_high_watermark(marks.high_watermark);
        self.leaders_start = self.leaders_start.max(marks.start);
        marks.time.inspect(|&time| log.limit_age(time));
        if marks.compactable > self.compactable {
            self.compactable = marks.compactable;
            log.limit_compaction(marks.compactable);
        }
        Ok(received)
    }

    /// Whether it has stopped fetching until the metadata changes.
    fn has_stopped(&self) -> bool {
        self.needs_fresh_copy || self.disputes_leader
    }

    /// Truncates the log where it diverges from the leader's, whose matching epoch ends at
    /// `theirs`. Returns whether it gives up records that may have been committed.
    fn truncate(
        &mut self,
        log: &PartitionLog,
        partition: &Partition,
        theirs: Tip,
    ) -> Result<bool, Error> {
        let (name, ends) = (log.name(), log.ends());
        let ours = theirs.last_epoch.and_then(|epoch| log.epoch_end(epoch));
        let cut = ours.map_or(theirs.end, |(_, end)| end.min(theirs.end));
        let may_be_lost = |end: Offset| {
            let last_epoch = log.epoch_at(Offset(end.0.saturating_sub(1)));
            partition.may_have_lost(last_epoch.map(|epoch| epoch.0))
        };
        let is_committed = cut < ends.high_watermark;
        let must_keep = is_committed
            && !may_be_lost(ends.high_watermark)
            && !is_broken(SafetyRule::RefuseToCutCommitted);
        // Compaction can remove every record of an epoch. A leader that was copied after that does
        // not know the epoch, although it has lost nothing.
        if must_keep && log.config().cleanup.compact && theirs.end >= ends.high_watermark {
            self.needs_fresh_copy = true;
            tracing::error!(
                "{name} has committed records from offset {cut} on that its leader lacks, perhaps because of compaction. This replica is copied afresh, and its old directory is kept"
            );
            return Ok(true);
        } else if must_keep {
            self.disputes_leader = true;
            tracing::error!(
                "{name} is stopped: its leader, node {}, lacks the committed records from offset {cut} on, which this node has. To make this node the leader, run `kafka-leader-election --election-type unclean`",
                self.leader
            );
        } else if cut < ends.start {
            self.needs_fresh_copy = true;
        } else {
            // The records are kept in any case. This high watermark may be out of date, and a write
            // with `acks=1` is acknowledged before the high watermark passes it.
            let (kept, last) = (log.truncate_keeping(cut)?, ends.end.0.saturating_sub(1));
            if is_committed || may_be_lost(ends.end) || partition.unheard.contains(&self.me) {
                tracing::error!(
                    "{name} has lost offsets {cut} to {last} in an election that was unclean, or that this node missed. These records may have been acknowledged, and are kept in {kept:?}"
                );
                return Ok(true);
            }
            tracing::warn!(
                "{name} is truncated: its leader lacks offsets {cut} to {last}, which are not known to be committed. These records are kept in {kept:?}"
            );
        }
        Ok(false)
    }

    /// Compaction waits for every replica, so only a fresh copy should ever receive compacted
    /// batches. Any other follower that does has gone back to an older state, and may have missed a
    /// tombstone.
    fn has_missed_compaction(&self, log: &PartitionLog, batches: BatchSpan) -> bool {
        let has_gaps = batches.has_gaps || batches.first > log.ends().end;
        has_gaps
            && !self.is_copying
            && log.config().cleanup.compact
            && !is_broken(SafetyRule::RecopyAfterMissedCompaction)
    }
}

/// The offsets of a delivery's batches.
#[derive(Clone, Copy)]
struct BatchSpan {
    first: Offset,
    /// Whether any offset after the first has no record.
    has_gaps: bool,
}

impl BatchSpan {
    /// Refuses batches of a later epoch than the sender's. `sendfile` sends what a page holds when
    /// it is transmitted. If the sender was deposed and truncated its log meanwhile, the page can
    /// hold valid batches from the next leader.
    fn of(batches: &[u8], leader_epoch: i32) -> Result<Self, Error> {
        let (mut first, mut next, mut has_gaps) = (None, None, false);
        for batch in Batches(batches) {
            let header = batch?.header;
            if header.leader_epoch > Some(LeaderEpoch(leader_epoch)) {
                let reason = "the batch has a later leader epoch than its sender";
                return Err(BatchError::Invalid(reason).into());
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
