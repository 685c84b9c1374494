//! The requests of transactions: those of producers, and those of administrators.

pub(super) mod admin;
pub(super) mod producer;

use chiplog_coordinator::Incarnation;
use chiplog_log::internal::{ProducerEpoch, ProducerId};
use chiplog_wire::{Code, messages};

pub(super) fn incarnation(id: messages::ProducerId, epoch: i16) -> Incarnation {
    Incarnation { id: ProducerId(id.0), epoch: ProducerEpoch(epoch) }
}

/// What a client is told in place of `code`, since old clients do not know `ProducerFenced`.
pub(super) fn compatible_code(code: Code, knows_producer_fenced: bool) -> Code {
    if code == Code::ProducerFenced && !knows_producer_fenced {
        Code::InvalidProducerEpoch
    } else {
        code
    }
}
