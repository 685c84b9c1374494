//! The records that loads write: the same in every run, and as compressible as an event log.

use std::io::Write;

use bytes::Bytes;
use chiplog_client::{Error, Result, TopicDescription};
use chiplog_record::{BatchBuilder, Codec, Timestamp};
use chiplog_wire::messages::ProduceRequest;

/// What a load's batches look like.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The size of each value. Records have no key.
    pub record_bytes: usize,
    /// The records in each batch.
    pub records: usize,
    /// How a batch is compressed.
    pub codec: Codec,
}

impl Shape {
    /// A request with one batch for each of `partitions`.
    pub(crate) fn request(
        &self,
        topic: &TopicDescription,
        partitions: &[i32],
        acks: i16,
    ) -> Result<ProduceRequest> {
        let batch = |&index: &i32| {
            let unusable = |fault| Error::Batch { subject: topic.subject(index), fault };
            self.batch(index as u64).map(|batch| (index, batch)).map_err(unusable)
        };
        let batches = partitions.iter().map(batch).collect::<Result<Vec<_>>>()?;
        Ok(topic.produce_request(batches, acks))
    }

    fn batch(&self, seed: u64) -> Result<Bytes, chiplog_record::Error> {
        let (mut random, now) = (fastrand::Rng::with_seed(seed), Timestamp::now());
        let (mut batch, mut value) = (BatchBuilder::default(), Vec::new());
        for _ in 0..self.records {
            value.clear();
            while value.len() < self.record_bytes {
                event(&mut random, &mut value);
            }
            batch.push(now, None, Some(&value[..self.record_bytes]), []);
        }
        batch.finish(self.codec).map(Bytes::from)
    }
}

fn event(random: &mut fastrand::Rng, out: &mut Vec<u8>) {
    const ACTIONS: [&str; 4] = ["view", "search", "add-to-cart", "purchase"];
    let (id, user, item) = (random.u64(..), random.u32(..100_000), random.u32(..5000));
    let (action, cents) = (ACTIONS[random.usize(..ACTIONS.len())], random.u32(..20_000));
    let _ = writeln!(
        out,
        r#"{{"id":"{id:016x}","user":{user},"action":"{action}","item":"sku-{item}","cents":{cents}}}"#
    );
}
