//! Following: making the log the same as the leader's.

use chiplog_log::{BatchError, Error, LeaderEpoch, Log, Offset};
use chiplog_record::Batches;

use super::{Delivery, News, Position, Replica, Role, Tip};
use crate::NodeId;

pub(super) struct Follower {
    leader: NodeId,
    /// Whether the leader may know something of this log, in this epoch.
    pub has_spoken: bool,
    /// Whether the log cannot become the leader's, and must be replaced by an empty one.
    pub is_hopeless: bool,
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
        Self { leader, has_spoken: false, is_hopeless, leaders_start, compactable }
    }
}

impl Replica {
    /// What to tell `leader`, if this replica follows it.
    pub fn position(&self, leader: NodeId, wants_more: bool) -> Option<Position> {
        let mut state = self.state.lock();
        let epoch = state.partition.epoch;
        let Role::Follower(follower) = &mut state.role else { return None };
        if follower.leader != leader || follower.is_hopeless || self.log.failure().is_some() {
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
        let is_current = state.partition.epoch == delivery.epoch;
        let Role::Follower(follower) = &mut state.role else { return Ok(Received::Nothing) };
        let ends = log.ends();
        if !is_current || follower.is_hopeless || delivery.tip.end != ends.end {
            return Ok(Received::Nothing);
        }
        // A log whose records have all been deleted meanwhile still agrees, if it did.
        let is_emptied = ends.start == ends.end && delivery.news == News::Agrees;
        if delivery.tip != Tip::of(log, ends) && !is_emptied {
            // The fetch is answered all the same, so the next one is due.
            return Ok(if delivery.is_answer() { Received::Progress } else { Received::Nothing });
        }

        let (marks, batches) = (delivery.marks, delivery.batches.as_ref().map(AsRef::as_ref));
        let first = batches.map(|batches| first_offset(batches, delivery.epoch)).transpose()?;
        match delivery.news {
            News::Diverges(theirs) => {
                let ours = theirs.last_epoch.and_then(|epoch| log.epoch_end(epoch));
                let cut = ours.map_or(theirs.end, |(_, end)| end.min(theirs.end));
                follower.is_hopeless = cut < ends.start;
                if !follower.is_hopeless {
                    tracing::info!("{} differs from its leader, and is cut at {cut}", log.name());
                    log.truncate(cut)?;
                }
                return Ok(Received::Progress);
            }
            // The leader's start may lie inside its first batch.
            News::Obsolete if ends.end == Offset(0) => {
                log.skip_to(first.unwrap_or(marks.start).min(marks.start))?
            }
            News::Agrees if first.is_none_or(|first| first >= ends.end) => {}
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
        if marks.compactable > follower.compactable {
            follower.compactable = marks.compactable;
            log.limit_compaction(marks.compactable);
        }
        Ok(if delivery.is_answer() { Received::Progress } else { Received::Nothing })
    }
}

/// `sendfile` sends what a page holds when it leaves. If the leader was deposed and its log cut
/// meanwhile, that can be good batches of its successor.
fn first_offset(batches: &[u8], epoch: i32) -> Result<Offset, Error> {
    let mut first = None;
    for batch in Batches(batches) {
        let header = batch?.header;
        if header.leader_epoch > Some(LeaderEpoch(epoch)) {
            return Err(BatchError::Invalid("the batch is of a later epoch than its sender").into());
        }
        first.get_or_insert(header.base_offset);
    }
    first.ok_or(BatchError::Invalid("there is no whole batch").into())
}
