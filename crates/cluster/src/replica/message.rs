//! What a follower and its leader say to each other, and its bytes. Numbers are big-endian.

use bytes::{Buf, BufMut, Bytes, TryGetError};
use chiplog_log::{Ends, Id, LeaderEpoch, Log, Offset, Timestamp};

use crate::PartitionId;

/// Why a message cannot be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Unreadable {
    #[error("a message is cut short: {0}")]
    Short(#[from] TryGetError),
    #[error("a message has news of the unknown kind {0}")]
    News(u8),
}

/// The end of a log. Two logs with the same tip hold the same records before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tip {
    /// The epoch of its last record, if it has one.
    pub last_epoch: Option<LeaderEpoch>,
    /// The offset after that.
    pub end: Offset,
}

/// Where a follower stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Of which partition.
    pub partition: PartitionId,
    /// The epoch of the leader that it speaks to.
    pub epoch: i32,
    /// Where its log ends.
    pub tip: Tip,
    /// Where its log starts.
    pub start: Offset,
    /// How much of it is as safe as the topic's durability asks.
    pub committed: Offset,
    /// How much of it is on stable storage.
    pub durable: Offset,
    /// Whether this is a fetch, which the leader answers once it has news. Otherwise it is a report.
    pub wants_more: bool,
}

/// The leader's bounds, which its followers take over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "as in chiplog_log::Ends")]
pub struct Marks {
    pub start: Offset,
    pub high_watermark: Offset,
    /// What every replica has for good, and so may be compacted.
    pub compactable: Offset,
    /// By when tombstones may be judged, if the log is compacted.
    pub time: Option<Timestamp>,
}

/// A leader's answer to a [`Position`].
#[derive(Clone, Debug)]
pub struct Delivery<B> {
    /// Of which partition.
    pub partition: PartitionId,
    /// The leader's epoch.
    pub epoch: i32,
    /// The tip that it answers. To a log with another, it says nothing.
    pub tip: Tip,
    /// The leader's bounds.
    pub marks: Marks,
    /// How the follower's log relates to the leader's.
    pub news: News,
    /// What comes next, from the tip or from the leader's start.
    pub batches: Option<B>,
}

/// How a follower's log relates to its leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    /// The leader's log begins with it.
    Agrees,
    /// The leader has deleted all that it has, and cannot vouch for it.
    Obsolete,
    /// It goes on differently. This is where the leader's log would end if it had no later epoch.
    Diverges(Tip),
}

impl Tip {
    pub(super) fn of(log: &Log, Ends { start, end, .. }: Ends) -> Self {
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

impl Position {
    /// The size of its bytes.
    pub const SIZE: usize = 61;

    /// Appends its bytes to `out`.
    pub fn put(&self, out: &mut impl BufMut) {
        put_subject(self.partition, self.epoch, self.tip, out);
        [self.start, self.committed, self.durable].iter().for_each(|offset| out.put_u64(offset.0));
        out.put_u8(self.wants_more.into());
    }

    /// Reads one.
    pub fn parse(mut from: Bytes) -> Result<Self, Unreadable> {
        let from = &mut from;
        let (partition, epoch, tip) = take_subject(from)?;
        let (start, committed, durable) = (offset(from)?, offset(from)?, offset(from)?);
        let wants_more = from.try_get_u8()? != 0;
        Ok(Self { partition, epoch, tip, start, committed, durable, wants_more })
    }
}

impl<B> Delivery<B> {
    /// Whether it answers a fetch. Otherwise it only brings the marks up to date.
    pub fn is_answer(&self) -> bool {
        self.news != News::Agrees || self.batches.is_some()
    }

    /// Appends the bytes that come before the batches to `out`.
    pub fn put_head(&self, out: &mut impl BufMut) {
        put_subject(self.partition, self.epoch, self.tip, out);
        let Marks { start, high_watermark, compactable, time } = self.marks;
        [start, high_watermark, compactable].iter().for_each(|offset| out.put_u64(offset.0));
        out.put_i64(Timestamp::raw(time));
        match self.news {
            News::Agrees => out.put_u8(0),
            News::Obsolete => out.put_u8(1),
            News::Diverges(tip) => {
                out.put_u8(2);
                tip.put(out);
            }
        }
    }
}

impl Delivery<Bytes> {
    /// Reads one, whose batches are the rest of `from`.
    pub fn parse(mut rest: Bytes) -> Result<Self, Unreadable> {
        let from = &mut rest;
        let (partition, epoch, tip) = take_subject(from)?;
        let marks = Marks {
            start: offset(from)?,
            high_watermark: offset(from)?,
            compactable: offset(from)?,
            time: Timestamp::from_raw(from.try_get_i64()?),
        };
        let news = match from.try_get_u8()? {
            0 => News::Agrees,
            1 => News::Obsolete,
            2 => News::Diverges(Tip::take(from)?),
            // To take it for any other could cut a log.
            other => return Err(Unreadable::News(other)),
        };
        Ok(Self { partition, epoch, tip, marks, news, batches: (!rest.is_empty()).then_some(rest) })
    }
}

fn put_subject(partition: PartitionId, epoch: i32, tip: Tip, out: &mut impl BufMut) {
    out.put_slice(&partition.topic.0);
    out.put_u32(partition.index);
    out.put_i32(epoch);
    tip.put(out);
}

fn take_subject(from: &mut Bytes) -> Result<(PartitionId, i32, Tip), TryGetError> {
    let topic = Id(from.try_get_u128()?.to_be_bytes());
    Ok((PartitionId { topic, index: from.try_get_u32()? }, from.try_get_i32()?, Tip::take(from)?))
}

/// Kafka's offsets have 63 bits, so that one more never overflows.
fn offset(from: &mut Bytes) -> Result<Offset, TryGetError> {
    from.try_get_u64().map(|raw| Offset(raw.min(i64::MAX as u64)))
}

#[test]
fn news_of_an_unknown_kind_is_refused() {
    let (partition, tip) =
        (PartitionId { topic: Id([1; 16]), index: 2 }, Tip { last_epoch: None, end: Offset(3) });
    let (marks, news, mut bytes) = (Marks::default(), News::Diverges(tip), Vec::new());
    Delivery::<Bytes> { partition, epoch: 4, tip, marks, news, batches: None }.put_head(&mut bytes);
    assert_eq!(Delivery::parse(bytes.clone().into()).unwrap().news, news);
    let kind = bytes.len() - 13;
    bytes[kind] = 3;
    assert!(matches!(Delivery::parse(bytes.into()), Err(Unreadable::News(3))));
}
