//! Where a tiered partition starts, and which manifest describes its history.

use std::ops::Range;

use chiplog_log::Offset;
use chiplog_log::internal::{Id, LeaderEpoch, PartitionLog};
use chiplog_record::crc32c;
use serde::{Deserialize, Serialize};

use super::{Outdated, Ownership};

/// Names a partition in the bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionKey {
    /// Its topic's id.
    pub topic: Id,
    /// Its number.
    pub index: u32,
}

/// Names a span within its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SpanId {
    pub base: Offset,
    pub end: Offset,
    /// The epoch of the leader that uploaded it.
    pub leader_epoch: LeaderEpoch,
    /// The serial of the cluster's latest claim when the upload began.
    pub serial: u64,
    /// Tells its objects from all others, also from those of another attempt at the same span.
    pub nonce: Id,
    pub home: Home,
}

/// Where a span's bytes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Home {
    /// In objects of its own, under the topic that it was uploaded for. Restored topics share them.
    Topic(Id),
    /// In the pack that has its serial and its nonce.
    Pack,
}

/// Some bytes of an object, and what proves that they are the right ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub position: u64,
    pub size: u64,
    pub crc: u32,
}

impl Piece {
    pub fn of(position: u64, bytes: &[u8]) -> Self {
        Self { position, size: bytes.len() as u64, crc: crc32c(bytes) }
    }

    pub fn is(self, bytes: &[u8]) -> bool {
        Self::of(self.position, bytes) == self
    }

    pub fn range(self) -> Range<u64> {
        self.position..self.position + self.size
    }
}

/// A place in a log. Two logs that have the same leader epoch there agree on all before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Witness {
    pub end: Offset,
    /// The epoch of the offset before `end`.
    pub epoch: Option<LeaderEpoch>,
}

impl Witness {
    pub fn of(log: &PartitionLog, end: Offset) -> Self {
        Self { end, epoch: log.epoch_at(Offset(end.0.saturating_sub(1))) }
    }
}

/// The last span of a history. Its sidecar has the manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub(crate) span: SpanId,
    pub(crate) manifest: Piece,
    /// The end of the span, or a later place by which all of its transactions had ended.
    pub(crate) witness: Witness,
}

impl Head {
    /// The offset after the last that the history has.
    pub fn end(&self) -> Offset {
        self.span.end
    }

    /// The epoch of the leader that uploaded it.
    pub fn uploaded_in(&self) -> LeaderEpoch {
        self.span.leader_epoch
    }

    /// No record of the history has a later leader epoch.
    pub fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.witness.epoch
    }

    /// Whether a log that ends at `end`, with a record of `epoch`, is known to agree with the history.
    pub fn is_witnessed_by(&self, end: Offset, epoch: Option<LeaderEpoch>) -> bool {
        self.witness == Witness { end, epoch }
    }

    /// Whether `log` is a continuation of the history. After an unclean election it may not be.
    /// Until it is, retention must not go by the history, and no new replica may begin from it.
    pub fn is_continued_by(&self, log: &PartitionLog) -> bool {
        let (ends, end) = (log.ends(), self.witness.end);
        end <= ends.start || (end <= ends.end && Witness::of(log, end) == self.witness)
    }
}

/// The part of a partition that is in the bucket. A replica's own log starts at its *local* start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteLog {
    /// The log start offset.
    pub(crate) start: Offset,
    /// The leader epoch in which `start` was last set.
    start_epoch: Option<LeaderEpoch>,
    /// Invariant: it ends after `start`.
    pub(crate) head: Option<Head>,
}

/// What a leader asks the consensus to record.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum RemoteLogChange {
    /// Moves the log start offset. [`RemoteLog::trim`] makes one.
    #[non_exhaustive]
    Trim(Offset),
    /// Replaces the head.
    #[non_exhaustive]
    Upload {
        /// The nonce of the head that it replaces.
        before: Option<Id>,
        /// The new head.
        after: Option<Head>,
        /// The log start offset.
        start: Offset,
    },
}

impl RemoteLog {
    /// The offsets from `start` on, of the spans that lead up to `head`.
    pub(crate) fn new(start: Offset, head: Option<Head>) -> Self {
        Self { start, start_epoch: None, head: head.filter(|head| head.end() > start) }
    }

    /// The last span, if the bucket has any of the partition.
    pub fn head(&self) -> Option<&Head> {
        self.head.as_ref()
    }

    /// The log start offset, if there is a history. Otherwise that is where the leader's log starts.
    pub fn start_of_history(&self) -> Option<Offset> {
        self.head.map(|_| self.start)
    }

    /// The log start offset, where `log` is the leader's.
    pub fn start_in(&self, log: &PartitionLog) -> Offset {
        // After an unclean election, a leader writes to offsets that an earlier one had trimmed.
        let epoch_end = self.start_epoch.and_then(|epoch| log.epoch_end(epoch));
        let start = epoch_end.map_or(self.start, |(_, end)| end.min(self.start));
        if self.head.is_some() { start } else { start.max(log.ends().start) }
    }

    /// The change that moves the log start offset towards `offset`, for the leader whose log is `log`.
    pub fn trim(&self, log: &PartitionLog, offset: Offset) -> RemoteLogChange {
        RemoteLogChange::Trim(offset.min(log.ends().high_watermark).max(self.start_in(log)))
    }

    /// The offset before which the bucket is known to have what `log` has. A replica may delete
    /// its own copy up to there, provided that the prefix is still its cluster's.
    pub fn uploaded_of(&self, log: &PartitionLog) -> Offset {
        let is_committed = |head: &Head| head.witness.end <= log.ends().high_watermark;
        let head = self.head.filter(|head| is_committed(head) && head.is_continued_by(log));
        head.map_or(Offset(0), |head| head.end())
    }

    /// Leaves only what the replicas have. The log start offset does not move back.
    pub fn drop_history(&mut self) {
        self.head = None;
    }

    /// Applies a change by the leader of `epoch`, or refuses it and changes nothing. The caller
    /// has made sure that `epoch` is the partition's current one.
    pub fn apply(
        &mut self,
        change: RemoteLogChange,
        epoch: LeaderEpoch,
        ownership: &Ownership,
    ) -> Result<(), Outdated> {
        let start = match change {
            RemoteLogChange::Trim(start) => start,
            RemoteLogChange::Upload { after, .. } if after.is_some() && after == self.head => {
                return Ok(());
            }
            RemoteLogChange::Upload { before, after, start } => {
                let may_be_swept = after.is_some_and(|h| h.span.serial < ownership.oldest_upload);
                if may_be_swept || before != self.head.map(|head| head.span.nonce) {
                    return Err(Outdated);
                }
                self.head = after;
                start
            }
        };
        let is_same_leader = self.start_epoch.replace(epoch) == Some(epoch);
        self.start = if is_same_leader { start.max(self.start) } else { start };
        self.head.take_if(|head| head.end() <= self.start);
        Ok(())
    }
}
