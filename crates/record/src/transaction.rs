//! How a transaction ends in a partition, and how a reader leaves out those that were aborted.

use std::collections::HashSet;

use crate::input::array;
use crate::{
    Batch, BatchBuilder, Codec, Error, Header, Offset, Producer, ProducerEpoch, ProducerId,
    Sequence, Timestamp,
};

/// The end of a transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    /// Whether the transaction committed. Otherwise it aborted.
    pub committed: bool,
    /// The epoch of the coordinator that decided.
    pub coordinator_epoch: i32,
}

impl Marker {
    /// The control batch that holds it.
    pub fn encode(
        self,
        id: ProducerId,
        epoch: ProducerEpoch,
        now: Timestamp,
    ) -> Result<Vec<u8>, Error> {
        let key = [0, 0, 0, self.committed.into()];
        let value = [&[0, 0][..], &self.coordinator_epoch.to_be_bytes()].concat();
        let mut batch = BatchBuilder::default();
        batch.push(now, Some(&key), Some(&value), []);
        batch.set_producer(Producer { id, epoch, sequence: Sequence(-1) });
        batch.set_transactional();
        batch.header.control = true;
        batch.finish(Codec::None)
    }
}

impl Batch<'_> {
    /// The transaction marker in a control batch. Compaction may have emptied the batch, and
    /// Kafka's metadata log has control records of other kinds.
    pub fn marker(&self) -> Result<Option<Marker>, Error> {
        if !self.header.control {
            return Ok(None);
        }
        let mut buffer = Vec::new();
        let Some(record) = self.records(&mut buffer)?.next().transpose()? else { return Ok(None) };
        let short = Error::Invalid("a control record is too short");
        let committed = match array(&mut record.key.unwrap_or_default()).ok_or(short.clone())? {
            [_, _, 0, kind @ (0 | 1)] => kind == 1,
            _ => return Ok(None),
        };
        let [_, _, epoch @ ..] = array::<6>(&mut record.value.unwrap_or_default()).ok_or(short)?;
        Ok(Some(Marker { committed, coordinator_epoch: i32::from_be_bytes(epoch) }))
    }
}

/// Tells which of the batches of one fetch hold records for its reader.
#[derive(Clone, Debug, Default)]
pub struct Visibility {
    /// Where each aborted transaction that is still to come begins, last first.
    ahead: Vec<(ProducerId, Offset)>,
    aborting: HashSet<ProducerId>,
}

impl Visibility {
    /// `aborted` says where each aborted transaction that reaches into the fetch begins.
    pub fn new(aborted: impl IntoIterator<Item = (ProducerId, Offset)>) -> Self {
        let mut ahead: Vec<_> = aborted.into_iter().collect();
        ahead.sort_by_key(|&(_, first)| std::cmp::Reverse(first));
        Self { ahead, aborting: HashSet::new() }
    }

    /// Whether the next batch is neither a marker nor aborted.
    pub fn shows(&mut self, batch: &Header) -> bool {
        let Some(producer) = batch.producer.filter(|_| batch.transactional) else {
            return !batch.control;
        };
        while let Some((id, _)) = self.ahead.pop_if(|(_, first)| *first <= batch.last_offset) {
            self.aborting.insert(id);
        }
        if batch.control {
            self.aborting.remove(&producer.id);
        }
        !batch.control && !self.aborting.contains(&producer.id)
    }
}
