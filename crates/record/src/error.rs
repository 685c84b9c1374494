//! Why a batch cannot be read or appended.

use crate::{Codec, Timestamp};

/// What is wrong with a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes end inside the batch.
    #[error("the batch is incomplete")]
    Incomplete,
    /// The header is impossible, so where the batch ends is unknown.
    #[error("the batch header has an impossible {0}")]
    Header(&'static str),
    /// The bytes changed after they were written.
    #[error("the batch has CRC {computed:#010x}, but its header says {stored:#010x}")]
    Checksum {
        /// The CRC in the header.
        stored: u32,
        /// The CRC of the bytes.
        computed: u32,
    },
    /// The payload is not what its codec writes.
    #[error("the batch is not valid {codec}: {reason}")]
    Decompress {
        /// The codec that the header names.
        codec: Codec,
        /// The codec's error message.
        reason: String,
    },
    /// The codec failed, which means that it ran out of memory.
    #[error("cannot compress the batch: {0}")]
    Compress(String),
    /// The batch is intact, but breaks a rule of the format.
    #[error("{0}")]
    Invalid(&'static str),
    /// The batch is larger than the topic allows.
    #[error("the batch has {size} bytes, but max.message.bytes is {limit}")]
    TooLarge {
        /// Its size, as far as it was measured.
        size: usize,
        /// The largest size allowed.
        limit: usize,
    },
    /// The batch decompresses to more than chiplog takes.
    #[error("the batch decompresses to more than {limit} bytes")]
    Expands {
        /// The most that is allowed.
        limit: usize,
    },
    /// A record for a compacted topic has no key.
    #[error("a record has no key, which a compacted topic needs")]
    MissingKey {
        /// The record's place in the batch.
        index: i32,
    },
    /// A record's time is too far from the clock.
    #[error("a record's timestamp, {timestamp}, is further {}",
        if timestamp > latest { "ahead than message.timestamp.after.max.ms allows" } else { "back than message.timestamp.before.max.ms allows" })]
    Timestamp {
        /// The record's place in the batch.
        index: i32,
        /// The record's time.
        timestamp: Timestamp,
        /// The latest time allowed.
        latest: Timestamp,
    },
    /// A producer claimed that the log had set the time.
    #[error("a producer may not set the timestamp type to LogAppendTime")]
    TimestampType,
}

impl Error {
    /// The place in the batch of the record at fault, if the fault is that record's alone.
    pub fn record(&self) -> Option<i32> {
        match *self {
            Self::MissingKey { index } | Self::Timestamp { index, .. } => Some(index),
            _ => None,
        }
    }
}
