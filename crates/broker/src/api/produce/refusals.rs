//! InternalTopicSettings a producer's batches from overtaking one that is refused with a retriable error.
//!
//! A batch is refused, say because this node is only about to lead, and the next one is on its way
//! already. That one must get the same answer. A log that does not know the producer would store
//! it, and librdkafka would take the first for stored too. A log that does would call it out of
//! order, and librdkafka would begin a new epoch, and send other partitions' batches a second time.
//!
//! This node cannot know of every refusal, above all not of another node's. But a producer that
//! sends a batch again has gone back to the first that it has no answer for. So where there is
//! doubt, a log that does not know the producer takes a late start only the second time.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use chiplog_record::{Producer, ProducerEpoch, ProducerId, Sequence};
use chiplog_wire::Code;
use parking_lot::{Mutex, MutexGuard};

/// The one code on which every client sends its batch again.
pub(super) const SEND_AGAIN: Code = Code::NotEnoughReplicas;
/// A refusal is remembered for at least this long, which is as long as librdkafka goes on trying.
const LIFETIME: Duration = Duration::from_mins(5);
/// So many tables, so that connections seldom meet at a lock.
const TABLES: usize = 16;
/// The most refusals in one generation of a table.
const MOST: usize = 2048;

/// The recent refusals on this node that their producers will try again after.
#[derive(Default)]
pub(crate) struct RecentRefusals {
    tables: [Mutex<RefusalTable>; TABLES],
    hasher: RandomState,
}

/// A batch's place among those that one producer sends to one partition.
#[derive(Clone, Copy)]
pub(super) struct ChainLink {
    chain: BatchChain,
    sequence: Sequence,
    /// A hash of the connection's address.
    connection: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BatchChain {
    producer: (ProducerId, ProducerEpoch),
    /// A hash of the topic's name, which outlasts its id. `None` for an id that this node does not know.
    topic: Option<u64>,
    partition: i32,
}

/// What may have been refused ahead of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RefusedAhead {
    Nothing,
    /// Anything, without this node's knowing.
    Unknown,
    Refused(Code),
}

#[derive(Clone, Copy)]
struct ChainRefusal {
    code: Code,
    /// Where the earliest refused batch begins.
    first: Sequence,
    /// The connection and the start of the batch that came last.
    latest: (u64, Sequence),
}

#[derive(Default)]
struct RefusalTable {
    young: HashMap<BatchChain, ChainRefusal>,
    old: HashMap<BatchChain, ChainRefusal>,
    /// When the young generation began. `None` while there is nothing to remember.
    since: Option<Instant>,
    /// When refusals last had to make room for others, unless that is a lifetime ago.
    overflowed: Option<Instant>,
}

/// Sequences wrap, so later means less than half of the way round.
fn is_later(one: Sequence, other: Sequence) -> bool {
    (1..=i32::MAX / 2).contains(&one.plus(other.0.wrapping_neg()).0)
}

impl RecentRefusals {
    pub(super) fn link(
        &self,
        from: SocketAddr,
        (topic, partition): (Option<&str>, i32),
        Producer { id, epoch, sequence }: Producer,
    ) -> ChainLink {
        let topic = topic.map(|name| self.hasher.hash_one(name));
        let chain = BatchChain { producer: (id, epoch), topic, partition };
        ChainLink { chain, sequence, connection: self.hasher.hash_one(from) }
    }

    /// Records that a batch has come. `has_peers` says that its producer may have asked another node.
    pub(super) fn ahead_of(&self, link: ChainLink, has_peers: bool) -> RefusedAhead {
        let mut table = self.table(link);
        let known = table.since.and_then(|_| table.ahead_of(link, Instant::now()));
        known.unwrap_or(if has_peers { RefusedAhead::Unknown } else { RefusedAhead::Nothing })
    }

    pub(super) fn record_refusal(&self, link: ChainLink, code: Code) {
        if code.is_retriable() {
            // Only some clients try again after that, and the batches behind are not corrupt.
            let code = if code == Code::CorruptMessage { SEND_AGAIN } else { code };
            self.table(link).record_refusal(link, code, Instant::now());
        }
    }

    /// The batch is in its log, which holds the rest to their order from now on.
    pub(super) fn record_append(&self, link: ChainLink) {
        let RefusalTable { young, old, .. } = &mut *self.table(link);
        for generation in [young, old] {
            if generation.get(&link.chain).is_some_and(|s| !is_later(s.first, link.sequence)) {
                generation.remove(&link.chain);
            }
        }
    }

    fn table(&self, ChainLink { chain, .. }: ChainLink) -> MutexGuard<'_, RefusalTable> {
        let number = chain.producer.0.0.wrapping_add(chain.partition.into());
        self.tables[number as usize % TABLES].lock()
    }
}

impl RefusalTable {
    /// `None` if nothing here bears on the batch.
    fn ahead_of(&mut self, link: ChainLink, now: Instant) -> Option<RefusedAhead> {
        self.age(now);
        let ChainLink { chain, sequence, connection } = link;
        let Some(refusal) = self.find(chain) else {
            let nameless = self.find(BatchChain { topic: None, ..chain });
            let may_be_behind = nameless.is_some_and(|refusal| is_later(sequence, refusal.first));
            return (may_be_behind || self.overflowed.is_some()).then_some(RefusedAhead::Unknown);
        };
        // The producer has gone back, and no further than this: it has given up what was before.
        // On another connection that proves nothing, since a lost one may still be delivering.
        let (before, latest) = std::mem::replace(&mut refusal.latest, (connection, sequence));
        let is_again = before == connection && !is_later(sequence, latest);
        if is_again && chain.topic.is_some() && is_later(sequence, refusal.first) {
            refusal.first = sequence;
        }
        let is_behind = is_later(sequence, refusal.first);
        Some(if is_behind { RefusedAhead::Refused(refusal.code) } else { RefusedAhead::Nothing })
    }

    fn record_refusal(
        &mut self,
        ChainLink { chain, sequence, connection }: ChainLink,
        code: Code,
        now: Instant,
    ) {
        self.age(now);
        let new = ChainRefusal { code, first: sequence, latest: (connection, sequence) };
        let known = self.young.remove(&chain).or_else(|| self.old.remove(&chain)).unwrap_or(new);
        if self.young.len() >= MOST {
            self.overflowed = (!self.old.is_empty()).then_some(now).or(self.overflowed);
            (self.old, self.since) = (std::mem::take(&mut self.young), None);
        }
        let first = if is_later(known.first, sequence) { sequence } else { known.first };
        self.young.insert(chain, ChainRefusal { code, first, ..known });
        self.since.get_or_insert(now);
    }

    fn find(&mut self, chain: BatchChain) -> Option<&mut ChainRefusal> {
        self.young.get_mut(&chain).or_else(|| self.old.get_mut(&chain))
    }

    fn age(&mut self, now: Instant) {
        let is_over = |since: &mut Instant| now.duration_since(*since) >= LIFETIME;
        self.overflowed.take_if(is_over);
        if self.since.take_if(is_over).is_some() {
            self.old = std::mem::take(&mut self.young);
            self.since = (!self.old.is_empty() || self.overflowed.is_some()).then_some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(producer: i64, sequence: i32) -> ChainLink {
        let producer = (ProducerId(producer), ProducerEpoch(0));
        let chain = BatchChain { producer, topic: Some(0), partition: 0 };
        ChainLink { chain, sequence: Sequence(sequence), connection: 0 }
    }

    #[test]
    fn a_flood_of_refusals_takes_bounded_room_and_leaves_doubt_for_a_while() {
        let (mut table, now) = (RefusalTable::default(), Instant::now());
        for producer in 0..5 * MOST as i64 {
            table.record_refusal(link(producer, 0), Code::UnknownTopicOrPartition, now);
            assert!(table.young.len() + table.old.len() <= 2 * MOST);
        }
        assert_eq!(table.ahead_of(link(0, 1), now), Some(RefusedAhead::Unknown));
        table.record_refusal(link(0, 1), SEND_AGAIN, now);
        assert_eq!(table.ahead_of(link(0, 1), now), Some(RefusedAhead::Nothing));

        assert_eq!(
            table.ahead_of(link(0, 2), now + LIFETIME),
            Some(RefusedAhead::Refused(SEND_AGAIN))
        );
        assert_eq!(table.ahead_of(link(0, 3), now + 2 * LIFETIME), None);
        assert_eq!((table.since, table.young.capacity() + table.old.capacity()), (None, 0));
    }
}
