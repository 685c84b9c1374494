//! Producer state at an offset before a log's end.

use chiplog_record::{Batch, ProducerId};

use crate::producers::Producers;
use crate::{BatchError, Offset, snapshot};

/// What a log knew of its producers when it ended at some earlier offset. It moves on by being
/// shown the batches that follow.
#[derive(Debug, Default)]
pub struct ProducerTrail(pub(super) Producers);

impl ProducerTrail {
    /// Reads what a `.snapshot` file holds. `None` unless that is intact.
    pub fn decode(snapshot: &[u8]) -> Option<Self> {
        Some(Self(Producers::restore(&snapshot::decode(snapshot)?)))
    }

    /// The bytes of a `.snapshot` file.
    pub fn encode(&self) -> Vec<u8> {
        snapshot::encode(&self.0.snapshot())
    }

    /// Moves past the next batch of the log.
    pub fn follow(&mut self, batch: &Batch) -> Result<(), BatchError> {
        let marker = if batch.header.control { batch.marker()? } else { None };
        self.0.record(&batch.header, marker, None);
        Ok(())
    }

    /// The producers that have a transaction open.
    pub fn open_writers(&self) -> impl Iterator<Item = ProducerId> {
        self.0.open_writers()
    }

    /// Where the oldest open transaction begins.
    pub fn first_open_transaction(&self) -> Option<Offset> {
        self.0.open_transactions().next()
    }
}
