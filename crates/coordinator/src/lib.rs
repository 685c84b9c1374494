//! Groups, share-partitions and transactions, as state machines. No I/O, no clock, no randomness.
//!
//! [`Groups`] is what one partition of `__consumer_offsets` stores, and [`Transactions`] one of
//! `__transaction_state`. Each call on such a [`Shard`] leaves [`Effects`]: records to append, and
//! replies to requests that were waiting. The caller must not send any answer before those records
//! are committed, and must load the shard afresh if they cannot be.
//!
//! This crate is internal to chiplog and may change in any release.

mod config;
mod groups;
mod pattern;
mod refusal;
pub mod share;
mod timers;
mod transactions;

#[cfg(test)]
mod tests;

use std::time::Duration;

use chiplog_record::{Batch, ProducerEpoch, ProducerId, Timestamp};
pub use chiplog_wire::fields::UnreadableFields;
use chiplog_wire::messages::{JoinGroupResponse, SyncGroupResponse};
use uuid::Uuid;

pub use self::config::{Assignor, CONSUMER_HEARTBEAT, CONSUMER_SESSION, Config, Migration};
pub use self::groups::{
    Commit, GroupMemory, Groups, Joiner, OffsetAndMetadata, OffsetCommitter, Sender, SharedTopic,
    StoredOffset, translate_offset, translate_share_topics,
};
pub use self::pattern::Pattern;
pub use self::refusal::GroupRefusal;
pub use self::transactions::{
    Decision, STATES, TransactionRecord, Transactions, TxnPartition, Version, translate_transaction,
};

/// The topic that stores [`Groups`].
pub const OFFSETS: &str = "__consumer_offsets";
/// The topic that stores [`Transactions`].
pub const TRANSACTIONS: &str = "__transaction_state";
/// The topic that stores [`ShareStates`](share::ShareStates).
pub const SHARE_STATES: &str = "__share_group_state";
/// All internal topics.
pub const INTERNAL: [&str; 3] = [OFFSETS, TRANSACTIONS, SHARE_STATES];
/// The configs of the internal topics. A group's record can have 100 MiB.
pub const INTERNAL_CONFIGS: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("compression.type", "producer"),
    ("durability", "synced"),
    ("max.message.bytes", "104857600"),
];

/// The partition, of `count`, that a group or a transactional id belongs to: Java's
/// `String.hashCode`, made positive.
pub fn partition_for(id: &str, count: usize) -> usize {
    let hash =
        id.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % count.max(1)
}

/// The state that one partition of an internal topic stores.
pub trait Shard: Default + Send + 'static {
    /// Applies the partition's next record. `writer` is the producer whose transaction the record
    /// is part of.
    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        writer: Option<ProducerId>,
        now: Timestamp,
    ) -> Result<(), UnreadableFields>;

    /// Applies a transaction marker, both when it is replayed and when it is written.
    fn replay_marker(&mut self, _writer: ProducerId, _committed: bool) {}

    /// Applies the partition's next batch.
    fn replay_batch(
        &mut self,
        batch: Batch<'_>,
        now: Timestamp,
    ) -> Result<(), Box<dyn std::error::Error>> {
        batch.verify()?;
        let writer =
            batch.header.producer.filter(|_| batch.header.transactional).map(|writer| writer.id);
        if let Some((writer, marker)) = writer.zip(batch.marker()?) {
            self.replay_marker(writer, marker.committed);
        } else if !batch.header.control {
            for record in batch.records(&mut Vec::new())? {
                let record = record?;
                self.replay(record.key.unwrap_or_default(), record.value, writer, now)?;
            }
        }
        Ok(())
    }

    /// Starts the timers, once every record has been replayed.
    fn resume(&mut self, effects: &mut Effects<'_>);

    /// When [`tick`](Self::tick) should next be called.
    fn next_deadline(&self) -> Option<Timestamp>;

    /// Handles every timeout that is due.
    fn tick(&mut self, effects: &mut Effects<'_>);

    /// Deletes what has been unused for too long. This scans the whole shard, so call it seldom.
    fn expire(&mut self, effects: &mut Effects<'_>);
}

/// The topics that exist, and the groups' own configs.
pub trait Catalog {
    /// A number that changes whenever the topics do.
    fn version(&self) -> u64;
    /// A topic's id, and how many partitions it has.
    fn topic(&self, name: &str) -> Option<(Uuid, i32)>;
    /// The name of the topic with this id.
    fn name(&self, id: Uuid) -> Option<&str>;
    /// Every topic's name.
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;

    /// The racks that have a replica of a partition.
    fn racks(&self, _topic: Uuid, _partition: i32) -> Vec<&str> {
        Vec::new()
    }

    /// A config that has been set on one group, such as [`CONSUMER_SESSION`].
    fn group_config(&self, _group: &str, _name: &str) -> Option<&str> {
        None
    }

    /// The same for one in milliseconds.
    fn group_span(&self, group: &str, name: &str) -> Option<Duration> {
        self.group_config(group, name)?.trim().parse().ok().map(Duration::from_millis)
    }

    /// The id of a topic, if it has this partition.
    fn topic_with(&self, name: &str, partition: i32) -> Option<Uuid> {
        self.topic(name).filter(|&(_, count)| (0..count).contains(&partition)).map(|(id, _)| id)
    }
}

/// A producer id with one of its producer epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the types say it")]
pub struct Incarnation {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

/// Identifies a request whose reply may come from a later call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub u64);

/// The reply to a request that waited for the rest of its group.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "named after their requests")]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

/// A key and a value, in Kafka's formats. No value means that the key is deleted.
pub type ShardRecord = (Vec<u8>, Option<Vec<u8>>);

/// The inputs of one call on a shard, and the work that the call leaves to its caller.
pub struct Effects<'a> {
    config: &'a Config,
    /// The topics as they are during the call.
    pub catalog: &'a dyn Catalog,
    /// The memory that all groups use. Without it, each request is checked against the limit by
    /// itself.
    pub memory: Option<&'a GroupMemory>,
    /// The time by a monotonic clock, for deadlines.
    now: Timestamp,
    /// The time by the wall clock, for whatever is stored and compared after a restart.
    date: Timestamp,
    /// Makes a new member's id unique.
    nonce: Uuid,
    /// The records to append.
    pub records: Vec<ShardRecord>,
    /// The producer in whose transaction to append the records, if any.
    pub writer: Option<Incarnation>,
    /// The replies to send. Each token gets exactly one reply.
    pub replies: Vec<(Token, Reply)>,
    /// Whether a transaction was decided, so that there are [markers to
    /// write](Transactions::decisions).
    pub decided: bool,
}

impl<'a> Effects<'a> {
    /// For one call, at the time `now` by a monotonic clock and `date` by the wall clock. `nonce`
    /// should be random.
    pub fn new(
        config: &'a Config,
        catalog: &'a dyn Catalog,
        (now, date): (Timestamp, Timestamp),
        nonce: Uuid,
    ) -> Self {
        let (records, replies) = (Vec::new(), Vec::new());
        Self {
            config,
            catalog,
            memory: None,
            now,
            date,
            nonce,
            records,
            writer: None,
            replies,
            decided: false,
        }
    }

    /// Has `shard` [expire](Shard::expire) what is old at `age_time`, which may differ from the
    /// wall clock.
    pub fn expire(&mut self, shard: &mut impl Shard, age_time: Timestamp) {
        let date = std::mem::replace(&mut self.date, age_time);
        shard.expire(self);
        self.date = date;
    }
}

/// The longest id of a new group, member or transactional producer.
const MAX_ID_BYTES: usize = 1024;

/// A duration that a client or a record gives in milliseconds. A negative one is zero.
fn millis(count: i32) -> Duration {
    Duration::from_millis(count.max(0) as u64)
}

/// Groups partitions by topic. They must be sorted by topic already.
fn by_topic<K: PartialEq, T>(partitions: impl IntoIterator<Item = (K, T)>) -> Vec<(K, Vec<T>)> {
    let mut topics: Vec<(K, Vec<T>)> = Vec::new();
    for (topic, partition) in partitions {
        match topics.last_mut() {
            Some((last, partitions)) if *last == topic => partitions.push(partition),
            _ => topics.push((topic, vec![partition])),
        }
    }
    topics
}
