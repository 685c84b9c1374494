//! The requests of transactions: those of producers, and those of whoever looks after them.

pub(super) mod admin;
pub(super) mod producer;
pub(super) mod writes;

use std::sync::Arc;

use chiplog_coordinator::{Incarnation, Place, Version};
use chiplog_log::{ProducerEpoch, ProducerId};
use chiplog_wire::{Code, messages};

use crate::node::Node;

pub(super) fn incarnation(id: messages::ProducerId, epoch: i16) -> Incarnation {
    Incarnation { id: ProducerId(id.0), epoch: ProducerEpoch(epoch) }
}

/// Makes sure that each partition will get a marker for what `producer` is about to write there.
/// In the newer protocol, that adds them to its transaction.
pub(super) async fn vouch(
    node: &Arc<Node>,
    id: &str,
    producer: Incarnation,
    partitions: &[Place],
    version: Version,
) -> Vec<Result<(), Code>> {
    let found = node.with_transaction(id, |shard, effects| {
        if version == Version::Two {
            shard.add(id, producer, partitions, version, effects)?;
        }
        shard.verify(id, producer, partitions)
    });
    match found.await {
        Ok(found) => found
            .iter()
            .map(|is_in| is_in.then_some(()).ok_or(Code::TransactionAbortable))
            .collect(),
        Err(code) => vec![Err(code); partitions.len()],
    }
}

/// What a client is told in place of `code`, if it does not know `ProducerFenced`.
pub(super) fn unfenced(code: Code, knows: bool) -> Code {
    if code == Code::ProducerFenced && !knows { Code::InvalidProducerEpoch } else { code }
}
