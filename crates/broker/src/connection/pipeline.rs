//! The Produce requests of one connection whose commit has not come.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Instant;

use crate::api::PendingProduce;

/// How many partitions' answers may wait for their commit before the connection stops reading.
const MAX_WEIGHT: usize = 4096;

#[derive(Default)]
pub(super) struct Pipeline {
    /// Oldest first, each with when it was read.
    requests: VecDeque<(PendingProduce, Instant)>,
    /// Invariant: the sum of their weights.
    weight: usize,
}

impl Pipeline {
    pub fn push(&mut self, pending: PendingProduce, began: Instant) {
        self.weight += pending.weight();
        self.requests.push_back((pending, began));
    }

    /// Only the oldest can leave, so that replies keep the order of their requests.
    pub fn pop_finished(&mut self) -> Option<(PendingProduce, Instant)> {
        let (pending, began) = self.requests.pop_front_if(|(first, _)| first.is_finished())?;
        self.weight -= pending.weight();
        Some((pending, began))
    }

    /// Completes when the oldest can be answered, and never if there is none.
    pub fn first_commit(&mut self) -> impl Future<Output = ()> {
        poll_fn(|context| {
            self.requests.front_mut().map_or(Poll::Pending, |(first, _)| first.poll(context))
        })
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn is_overfull(&self) -> bool {
        self.weight > MAX_WEIGHT
    }
}
