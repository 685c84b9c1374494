//! What compaction knows of a log's transactions.

use std::collections::{BTreeMap, HashSet};

use chiplog_record::{Header, ProducerId};

use crate::{Aborted, Offset};

#[derive(Default)]
pub(crate) struct TransactionOutcomes {
    /// By producer and marker.
    aborts: BTreeMap<(ProducerId, Offset), Aborted>,
    /// The producers of which a batch has been judged since their last marker.
    open: HashSet<ProducerId>,
    /// The offset after the last batch that was judged.
    judged: Offset,
}

impl TransactionOutcomes {
    pub fn add_abort(&mut self, abort: Aborted) {
        self.aborts.insert((abort.producer, abort.marker), abort);
    }

    /// The aborted transaction that a batch or a marker belongs to.
    pub fn abort_of(&self, batch: &Header) -> Option<Aborted> {
        let id = batch.producer.filter(|_| batch.transactional)?.id;
        let (_, next) = self.aborts.range((id, batch.base_offset)..).next()?;
        (next.producer == id && next.first <= batch.last_offset).then_some(*next)
    }

    /// Takes in the next transactional batch to be judged. Returns whether it is a marker that
    /// ends nothing, because earlier passes left no batch of its transaction.
    pub fn is_spent_marker(&mut self, batch: &Header) -> bool {
        // A pass that goes over a segment again has forgotten what came before, and keeps its markers.
        let Some(producer) = batch.producer.filter(|_| batch.base_offset >= self.judged) else {
            return false;
        };
        self.judged = batch.next_offset();
        if !batch.control {
            self.open.insert(producer.id);
        }
        batch.control && !self.open.remove(&producer.id)
    }
}
