//! The records that loads write: the same in every run, and as compressible as an event log.

use std::io::Write;

use bytes::Bytes;
use chiplog_client::{Error, Result, TopicDescription};
use chiplog_record::{BatchBuilder, Codec, Timestamp};
use chiplog_wire::messages::ProduceRequest;

/// What a load's batches look like.
#[derive(Clone, Debug)]
pub struct Shape {
    /// The size of each value. Records have no key.
    pub record_bytes: usize,
    /// The records in each batch.
    pub records: usize,
    /// How a batch is compressed.
    pub codec: Codec,
    /// What values are cut from, if they are not to be made up. It must not be empty.
    pub payload: Option<Bytes>,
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
        // Each partition's values begin at another place in it.
        let mut payload =
            self.payload.as_ref().map(|all| all.iter().cycle().skip(random.usize(..all.len())));
        for _ in 0..self.records {
            value.clear();
            value.extend(payload.iter_mut().flatten().take(self.record_bytes));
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
