//! The requests of transactions: those of producers, and those of whoever looks after them.

pub(super) mod admin;
pub(super) mod producer;

use chiplog_coordinator::Incarnation;
use chiplog_log::{ProducerEpoch, ProducerId};
use chiplog_wire::{Code, messages};

pub(super) fn incarnation(id: messages::ProducerId, epoch: i16) -> Incarnation {
    Incarnation { id: ProducerId(id.0), epoch: ProducerEpoch(epoch) }
}

/// What a client is told in place of `code`, if it does not know `ProducerFenced`.
pub(super) fn unfenced(code: Code, knows: bool) -> Code {
    if code == Code::ProducerFenced && !knows { Code::InvalidProducerEpoch } else { code }
}
