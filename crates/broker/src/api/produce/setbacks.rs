//! Explaining the gap in a producer's sequence that a passing refusal leaves.
//!
//! A batch is refused, say because this node is only about to lead, and the next one is on its way
//! already. Told that this is out of order, librdkafka begins a new epoch, and in it sends again
//! what other partitions have stored but not acknowledged. That duplicates records.

use std::collections::HashMap;
use std::hash::BuildHasher;

use chiplog_wire::Code;
use chiplog_wire::messages::ProduceResponse;

/// The most requests that an idempotent producer has in flight.
const IN_FLIGHT: u64 = 5;
/// The most partitions that are remembered.
const MOST: usize = 4096;

/// The recent refusals on one connection that its client will try again after.
#[derive(Default)]
pub(crate) struct Setbacks {
    answered: u64,
    /// By a hash of the partition: its code, and the number of the response that had it.
    recent: HashMap<u64, (Code, u64)>,
}

impl Setbacks {
    /// Gives a batch that is out of order the code of the one before it. Takes each response in turn.
    pub(super) fn explain(&mut self, response: &mut ProduceResponse) {
        self.answered += 1;
        self.recent.retain(|_, (_, at)| self.answered - *at < IN_FLIGHT);
        for topic in &mut response.responses {
            // A topic that is asked for by its id has no name while it is unknown.
            let name = topic.topic_id.is_nil().then_some(&topic.name);
            for answer in &mut topic.partition_responses {
                let Some(code) = Code::try_from_code(answer.error_code) else { continue };
                let key = self.recent.hasher().hash_one((name, topic.topic_id, answer.index));
                if code == Code::OutOfOrderSequenceNumber {
                    answer.error_code = self.recent.get(&key).map_or(code, |first| first.0).code();
                } else if is_passing(code) && self.recent.len() < MOST {
                    self.recent.insert(key, (code, self.answered));
                }
            }
        }
    }
}

fn is_passing(code: Code) -> bool {
    code.is_retriable() && code != Code::CorruptMessage
}
