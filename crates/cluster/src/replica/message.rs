//! The messages between a follower and its leader, and their encoding. Numbers are big-endian.

use bytes::{Buf, BufMut, Bytes, TryGetError};
use chiplog_bucket::Head;
use chiplog_log::internal::{Id, LeaderEpoch, PartitionLog};
use chiplog_log::{Ends, Offset, Timestamp};
use chiplog_record::TimestampExt;

use crate::PartitionId;

/// Why a message cannot be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum UnreadableMessage {
    #[error("a replication message is cut short: {0}")]
    Short(#[from] TryGetError),
    #[error("a replication message has the unknown log relation {0}")]
    LogRelation(u8),
    #[error("a replication message names a history that cannot be read: {0}")]
    History(#[from] serde_json::Error),
}

/// The end of a log. Two logs with the same tip hold the same records before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tip {
    /// The leader epoch of the last record, if the log has one.
    pub last_epoch: Option<LeaderEpoch>,
    /// The log end offset.
    pub end: Offset,
}

/// A follower's fetch, or its report of how far it has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FollowerPosition {
    /// The partition.
    pub partition: PartitionId,
    /// The leader epoch in which the follower follows.
    pub leader_epoch: i32,
    /// Where the follower's log ends.
    pub tip: Tip,
    /// The follower's log start offset.
    pub start: Offset,
    /// The end of the records that are as safe as the topic's `durability` requires.
    pub committed: Offset,
    /// The end of the records that are on stable storage.
    pub durable: Offset,
    /// Whether this is a fetch, which the leader answers once it has something to send. Otherwise
    /// it only reports the position.
    pub wants_more: bool,
    /// Whether the follower has failed to read the bucket.
    pub lacks_bucket: bool,
}

/// The leader's offsets and time, which its followers take over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// The log start offset.
    pub start: Offset,
    /// The high watermark.
    pub high_watermark: Offset,
    /// Every replica has the records before this offset on stable storage, so they may be
    /// compacted.
    pub compactable: Offset,
    /// The time by which the age of tombstones is judged, if the log is compacted.
    pub time: Option<Timestamp>,
}

/// A leader's answer to a [`FollowerPosition`].
#[derive(Clone, Debug)]
pub struct Delivery<B> {
    /// The partition.
    pub partition: PartitionId,
    /// The leader's epoch.
    pub leader_epoch: i32,
    /// The follower's tip that this answers. A follower with another tip must ignore the delivery.
    pub tip: Tip,
    /// The leader's offsets and time.
    pub marks: Marks,
    /// How the follower's log relates to the leader's.
    pub relation: LogRelation,
    /// The next batches, from the tip or from the leader's log start offset.
    pub batches: Option<B>,
}

/// How a follower's log relates to its leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogRelation {
    /// The follower's log is a prefix of the leader's.
    Agrees,
    /// The follower's log ends before the leader's records begin, so the two cannot be compared.
    Obsolete,
    /// The logs diverge. This is where the leader's log would end without the epochs that are later
    /// than the follower's last, like Kafka's diverging epoch.
    Diverges(Tip),
    /// The follower's log is empty, and is to begin where this history in the bucket ends.
    FollowsHistory(Head),
}

impl Tip {
    pub(super) fn of(log: &PartitionLog, Ends { start, end, .. }: Ends) -> Self {
        Self { last_epoch: (start < end).then(|| log.epoch_at(Offset(end.0 - 1))).flatten(), end }
    }

    fn put(self, out: &mut impl BufMut) {
        out.put_i32(LeaderEpoch::raw(self.last_epoch));
        out.put_u64(self.end.0);
    }

    fn take(from: &mut Bytes) -> Result<Self, TryGetError> {
        Ok(Self { last_epoch: LeaderEpoch::from_raw(from.try_get_i32()?), end: offset(from)? })
    }
}

impl FollowerPosition {
    /// The size of the encoded message.
    pub const SIZE: usize = 61;

    /// Appends the encoded message to `out`.
    pub fn put(&self, out: &mut impl BufMut) {
        put_subject(self.partition, self.leader_epoch, self.tip, out);
        [self.start, self.committed, self.durable].iter().for_each(|offset| out.put_u64(offset.0));
        out.put_u8(u8::from(self.wants_more) | u8::from(self.lacks_bucket) << 1);
    }

    /// Decodes a message.
    pub fn parse(mut from: Bytes) -> Result<Self, UnreadableMessage> {
        let from = &mut from;
        let (partition, leader_epoch, tip) = take_subject(from)?;
        let (start, committed, durable) = (offset(from)?, offset(from)?, offset(from)?);
        let flags = from.try_get_u8()?;
        let (wants_more, lacks_bucket) = (flags & 1 != 0, flags & 2 != 0);
        Ok(Self {
            partition,
            leader_epoch,
            tip,
            start,
            committed,
            durable,
            wants_more,
            lacks_bucket,
        })
    }
}

impl<B> Delivery<B> {
    /// Whether this answers a fetch. Otherwise it only updates the marks.
    pub fn is_answer(&self) -> bool {
        self.relation != LogRelation::Agrees || self.batches.is_some()
    }

    /// Appends the bytes that come before the batches to `out`.
    pub fn put_head(&self, out: &mut impl BufMut) {
        put_subject(self.partition, self.leader_epoch, self.tip, out);
        let Marks { start, high_watermark, compactable, time } = self.marks;
        [start, high_watermark, compactable].iter().for_each(|offset| out.put_u64(offset.0));
        out.put_i64(Timestamp::raw(time));
        match self.relation {
            LogRelation::Agrees => out.put_u8(0),
            LogRelation::Obsolete => out.put_u8(1),
            LogRelation::Diverges(tip) => {
                out.put_u8(2);
                tip.put(out);
            }
            LogRelation::FollowsHistory(head) => {
                out.put_u8(3);
                out.put_slice(&crate::json(&head));
            }
        }
    }
}

impl Delivery<Bytes> {
    /// Decodes a message. The bytes after its head are its batches.
    pub fn parse(mut rest: Bytes) -> Result<Self, UnreadableMessage> {
        let from = &mut rest;
        let (partition, leader_epoch, tip) = take_subject(from)?;
        let marks = Marks {
            start: offset(from)?,
            high_watermark: offset(from)?,
            compactable: offset(from)?,
            time: Timestamp::from_raw(from.try_get_i64()?),
        };
        let relation = match from.try_get_u8()? {
            0 => LogRelation::Agrees,
            1 => LogRelation::Obsolete,
            2 => LogRelation::Diverges(Tip::take(from)?),
            3 => LogRelation::FollowsHistory(serde_json::from_slice(&std::mem::take(from))?),
            // Guessing here could truncate a log.
            other => return Err(UnreadableMessage::LogRelation(other)),
        };
        Ok(Self {
            partition,
            leader_epoch,
            tip,
            marks,
            relation,
            batches: (!rest.is_empty()).then_some(rest),
        })
    }
}

fn put_subject(partition: PartitionId, leader_epoch: i32, tip: Tip, out: &mut impl BufMut) {
    out.put_slice(&partition.topic.0);
    out.put_u32(partition.index);
    out.put_i32(leader_epoch);
    tip.put(out);
}

fn take_subject(from: &mut Bytes) -> Result<(PartitionId, i32, Tip), TryGetError> {
    let topic = Id(from.try_get_u128()?.to_be_bytes());
    Ok((PartitionId { topic, index: from.try_get_u32()? }, from.try_get_i32()?, Tip::take(from)?))
}

/// Kafka's offsets have 63 bits. Clamping to that means that adding one never overflows.
fn offset(from: &mut Bytes) -> Result<Offset, TryGetError> {
    from.try_get_u64().map(|raw| Offset(raw.min(i64::MAX as u64)))
}

#[test]
fn an_unknown_log_relation_is_refused() {
    let (partition, tip) =
        (PartitionId { topic: Id([1; 16]), index: 2 }, Tip { last_epoch: None, end: Offset(3) });
    let (marks, relation, mut bytes) = (Marks::default(), LogRelation::Diverges(tip), Vec::new());
    Delivery::<Bytes> { partition, leader_epoch: 4, tip, marks, relation, batches: None }
        .put_head(&mut bytes);
    assert_eq!(Delivery::parse(bytes.clone().into()).unwrap().relation, relation);
    let kind = bytes.len() - 13;
    bytes[kind] = 4;
    assert!(matches!(Delivery::parse(bytes.into()), Err(UnreadableMessage::LogRelation(4))));
}
