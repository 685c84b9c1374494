//! The numbers that mean something else to another cluster.
//!
//! | In a batch | Left as it is | So it |
//! |---|---|---|
//! | A leader epoch beyond Kafka's | Consumers would ignore Kafka's metadata as stale | Is lowered to Kafka's |
//! | A producer id | Kafka would give it out again, and drop the new producer's batches as repeats | Is raised beyond all that Kafka reaches |
//! | A marker's coordinator epoch | Kafka's own markers would be refused as late | Is 0 |
//! | The topic id of a committed offset | Kafka would take the offset for a deleted topic's | Is Kafka's |
//! | The topic ids that a share group has read | The same | Are Kafka's |

use std::collections::HashMap;

use chiplog_cluster::Metadata;
use chiplog_coordinator::{
    INTERNAL, OFFSETS, translate_offset, translate_share_topics, translate_transaction,
};
use chiplog_log::LogName;
use chiplog_log::internal::{Id, LeaderEpoch, ProducerId};
use chiplog_record::{Batch, RecordRef};
use uuid::Uuid;

use crate::Result;
use crate::kraft::KraftImage;

/// What each export adds to a producer id. No broker counts that far.
const PRODUCER_ID_SHIFT: i64 = 1 << 48;

/// By the topic's name.
pub(super) struct Translation(HashMap<String, Counterpart>);

struct Counterpart {
    our_id: Id,
    id: Id,
    /// Kafka's, for each partition.
    epochs: Vec<i32>,
}

fn renumber(id: ProducerId) -> ProducerId {
    ProducerId(id.0.saturating_add(PRODUCER_ID_SHIFT))
}

impl Translation {
    pub fn new(metadata: &Metadata, image: &KraftImage) -> Self {
        let ours = HashMap::<_, _>::from_iter(metadata.topics.values().map(|t| (&t.name, t.id)));
        let pairs = image.topics.iter().filter_map(|(&id, topic)| {
            let epochs =
                topic.partitions.values().map(|partition| partition.leader_epoch).collect();
            Some((topic.name.clone(), Counterpart { our_id: *ours.get(&topic.name)?, id, epochs }))
        });
        Self(pairs.collect())
    }

    pub fn topic_id(&self, log: &LogName) -> Option<Id> {
        self.0.get(log.topic()).map(|topic| topic.id)
    }

    /// Kafka's id for the topic with our `id`, and its number of partitions.
    pub fn counterpart(&self, id: Uuid) -> Option<(Uuid, i32)> {
        let topic = self.0.values().find(|topic| topic.our_id.0 == *id.as_bytes())?;
        Some((Uuid::from_bytes(topic.id.0), topic.epochs.len() as i32))
    }

    fn epoch(&self, topic: &str, partition: usize) -> i32 {
        self.0.get(topic).and_then(|topic| topic.epochs.get(partition)).map_or(0, |&e| e.max(0))
    }

    /// Adds a batch of `log` to `out`, as Kafka is to have it.
    pub fn write(&self, log: &LogName, batch: Batch<'_>, out: &mut Vec<u8>) -> Result<()> {
        let (mut header, topic) = (batch.header, log.topic());
        let latest = LeaderEpoch(self.epoch(topic, log.partition() as usize));
        header.leader_epoch = header.leader_epoch.map(|epoch| epoch.min(latest));
        header.producer.iter_mut().for_each(|producer| producer.id = renumber(producer.id));
        if !header.control && !INTERNAL.contains(&topic) {
            batch.write_as(header, out);
            return Ok(());
        }
        let edit = |record: &RecordRef<'_>| match (record.key?, record.value?) {
            (_, value) if header.control => {
                Some([value.get(..2)?, &[0; 4], value.get(6..)?].concat())
            }
            (key, value) if topic == OFFSETS => self
                .committed_offset(key, value)
                .or_else(|| translate_share_topics(key, value, |id| self.counterpart(id))),
            (key, value) => translate_transaction(key, value, renumber),
        };
        Ok(batch.write_edited(header, edit, out).map_err(chiplog_log::Error::from)?)
    }

    fn committed_offset(&self, key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
        translate_offset(key, value, |topic, partition, topic_id, epoch| {
            *epoch = self.epoch(topic, partition as usize).min(*epoch);
            // One with another id is that of an earlier topic, and stays so.
            let same =
                self.0.get(topic).filter(|t| *topic_id == Some(Uuid::from_bytes(t.our_id.0)));
            *topic_id = same.map(|topic| Uuid::from_bytes(topic.id.0)).or(*topic_id);
        })
    }
}
