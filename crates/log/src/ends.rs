//! Where a log starts and ends.

use crate::Offset;

/// A log's bounds at one moment. Each end is the offset after the last record that it covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ends {
    /// The log start offset: the first that can be read. There need be no record at it.
    pub start: Offset,
    /// The log end offset, which covers everything that is written. The next record gets this offset.
    pub end: Offset,
    /// What is on stable storage, in the journal or in its segments.
    pub durable: Offset,
    /// What is on stable storage in its segments, with its indexes, and so needs no recovery. This is
    /// Kafka's recovery point.
    pub flushed: Offset,
    /// What is as safe as the log's [`Durability`](crate::Durability) promises.
    pub committed: Offset,
    /// What is committed on every replica, and so may be read.
    pub high_watermark: Offset,
    /// The last stable offset (LSO): what may be read and belongs to no undecided transaction.
    pub last_stable: Offset,
    /// Raised by each truncation. An offset names the same record only within one generation.
    pub(crate) generation: u64,
}

/// One of the [`Ends`], as a limit to read to or a goal to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// [`Ends::end`].
    Written,
    /// [`Ends::durable`].
    Durable,
    /// [`Ends::committed`].
    Committed,
    /// [`Ends::high_watermark`].
    HighWatermark,
    /// [`Ends::last_stable`].
    LastStable,
}

impl End {
    /// Where this end is among `ends`.
    pub fn of(self, ends: Ends) -> Offset {
        match self {
            Self::Written => ends.end,
            Self::Durable => ends.durable,
            Self::Committed => ends.committed,
            Self::HighWatermark => ends.high_watermark,
            Self::LastStable => ends.last_stable,
        }
    }
}
