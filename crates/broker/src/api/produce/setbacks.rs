//! Keeping a producer's batches from overtaking one that is refused for a passing reason.
//!
//! A batch is refused, say because this node is only about to lead, and the next one is on its way
//! already. That one must get the same answer. A log that does not know the producer would store
//! it, and librdkafka would take the first for stored too. A log that does would call it out of
//! order, and librdkafka would begin a new epoch, and send other partitions' batches a second time.

use std::collections::HashMap;
use std::hash::BuildHasher;

use chiplog_record::{Header, Producer, Sequence};
use chiplog_wire::Code;
use chiplog_wire::messages::produce_request::TopicProduceData;

/// For how many requests a refusal is remembered: more than a producer has in flight.
const REQUESTS: u64 = 16;
/// The most that are remembered: more than the batches in a request of 1 MiB.
const MOST: usize = 16_384;

/// The recent refusals on one connection that its client will try again after.
#[derive(Default)]
pub(crate) struct Setbacks {
    requests: u64,
    by_chain: HashMap<u64, Setback>,
}

struct Setback {
    code: Code,
    /// How many requests there had been.
    at: u64,
    /// Where the latest batch began: the refused one, or one behind it.
    latest: Sequence,
}

/// A batch's place among those that one producer sends to one partition.
#[derive(Clone, Copy)]
pub(super) struct Link {
    /// A hash of the partition, the producer and its epoch.
    chain: u64,
    sequence: Sequence,
}

impl Link {
    /// Sequences wrap, so later means less than half of the way round.
    fn is_later_than(self, other: Sequence) -> bool {
        (1..=i32::MAX / 2).contains(&self.sequence.plus(other.0.wrapping_neg()).0)
    }
}

impl Setbacks {
    pub(super) fn begin_request(&mut self) {
        self.requests += 1;
        self.by_chain.retain(|_, setback| self.requests - setback.at <= REQUESTS);
        if self.by_chain.is_empty() {
            self.by_chain.shrink_to_fit();
        }
    }

    /// `None` unless the producer is idempotent.
    pub(super) fn link(&self, topic: &TopicProduceData, index: i32, batch: Header) -> Option<Link> {
        let Producer { id, epoch, sequence } = batch.producer?;
        let chain = (&topic.name, topic.topic_id, index, id, epoch);
        Some(Link { chain: self.by_chain.hasher().hash_one(chain), sequence })
    }

    /// Why a batch before it was refused. That is forgotten once the producer sends anything again.
    pub(super) fn ahead_of(&mut self, link: Link) -> Option<Code> {
        let setback = self.by_chain.remove(&link.chain).filter(|s| link.is_later_than(s.latest))?;
        self.by_chain.insert(link.chain, Setback { latest: link.sequence, ..setback });
        Some(setback.code)
    }

    pub(super) fn note(&mut self, Link { chain, sequence }: Link, code: Code) {
        if code.is_retriable() && code != Code::CorruptMessage && self.by_chain.len() < MOST {
            self.by_chain.insert(chain, Setback { code, at: self.requests, latest: sequence });
        }
    }
}
