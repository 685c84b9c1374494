//! Keeping a producer's batches from overtaking one that is refused for a passing reason.
//!
//! A batch is refused, say because this node is only about to lead, and the next one is on its way
//! already. That one must get the same answer. A log that does not know the producer would store
//! it, and librdkafka would take the first for stored too. A log that does would call it out of
//! order, and librdkafka would begin a new epoch, and send other partitions' batches a second time.

use std::collections::HashMap;
use std::hash::BuildHasher;

use chiplog_record::{Header, Sequence};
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
    /// By the chain and sequence of the batch that would follow: the code, and `requests` at that time.
    recent: HashMap<(u64, Sequence), (Code, u64)>,
}

/// A batch's place among those that one producer sends to one partition.
#[derive(Clone, Copy)]
pub(super) struct Link {
    /// A hash of the partition, the producer and its epoch.
    chain: u64,
    first: Sequence,
    next: Sequence,
}

impl Setbacks {
    pub(super) fn begin_request(&mut self) {
        self.requests += 1;
        self.recent.retain(|_, (_, at)| self.requests - *at <= REQUESTS);
        if self.recent.is_empty() {
            self.recent.shrink_to_fit();
        }
    }

    /// `None` unless the producer is idempotent.
    pub(super) fn link(&self, topic: &TopicProduceData, index: i32, batch: Header) -> Option<Link> {
        let sent = batch.producer?;
        let chain = (&topic.name, topic.topic_id, index, sent.id, sent.epoch);
        let next = sent.sequence.plus(batch.last_offset_delta()).plus(1);
        Some(Link { chain: self.recent.hasher().hash_one(chain), first: sent.sequence, next })
    }

    /// Why the batch before it was refused. It is told once, since that one may never come again.
    pub(super) fn take_before(&mut self, link: Link) -> Option<Code> {
        self.recent.remove(&(link.chain, link.first)).map(|(code, _)| code)
    }

    pub(super) fn note(&mut self, link: Link, code: Code) {
        if code.is_retriable() && code != Code::CorruptMessage && self.recent.len() < MOST {
            self.recent.insert((link.chain, link.next), (code, self.requests));
        }
    }
}
