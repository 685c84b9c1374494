//! What a client knows of a topic, and the requests that write to it and read from it.

use std::collections::BTreeMap;

use bytes::Bytes;
use chiplog_wire::Code;
use chiplog_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use chiplog_wire::messages::metadata_response::MetadataResponseTopic;
use chiplog_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use chiplog_wire::messages::{BrokerId, FetchRequest, ProduceRequest, TopicName};
use uuid::Uuid;

use crate::{Error, Result, TIMEOUT_MS};

/// How long a fetch waits for a record.
const MAX_WAIT_MS: i32 = 500;

/// A topic, as the cluster last described it.
#[derive(Clone, Debug)]
pub struct TopicDescription {
    /// Its name.
    pub name: TopicName,
    /// Its id.
    pub id: Uuid,
    /// Whether the brokers keep their own state in it.
    pub internal: bool,
    /// Its partitions, each at the index of its number.
    pub partitions: Vec<TopicPartitionInfo>,
}

/// Where a partition lives.
#[derive(Clone, Debug)]
pub struct TopicPartitionInfo {
    /// The broker that takes its reads and writes, unless it is offline.
    pub leader: Option<i32>,
    /// The brokers that store it.
    pub replicas: Vec<i32>,
    /// The in-sync replicas.
    pub isr: Vec<i32>,
}

impl From<MetadataResponseTopic> for TopicDescription {
    fn from(mut topic: MetadataResponseTopic) -> Self {
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
        let partitions = topic.partitions.iter().map(|partition| TopicPartitionInfo {
            leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
            replicas: ids(&partition.replica_nodes),
            isr: ids(&partition.isr_nodes),
        });
        let (name, partitions) = (topic.name.unwrap_or_default(), partitions.collect());
        Self { name, id: topic.topic_id, internal: topic.is_internal, partitions }
    }
}

impl TopicDescription {
    /// Names one of its partitions in a message.
    pub fn subject(&self, partition: i32) -> String {
        format!("partition {partition} of topic {}", self.name.as_str())
    }

    /// Fails unless it has this partition.
    pub fn require(&self, partition: i32) -> Result<&TopicPartitionInfo> {
        let found = usize::try_from(partition).ok().and_then(|index| self.partitions.get(index));
        found.ok_or_else(|| Error::refused(Code::UnknownTopicOrPartition, self.subject(partition)))
    }

    /// The partitions that are `named`, each once and in order, or all if none is.
    pub fn select(&self, named: &[i32]) -> Result<Vec<i32>> {
        named.iter().try_for_each(|&partition| self.require(partition).map(drop))?;
        Ok((0..self.partitions.len() as i32)
            .filter(|index| named.is_empty() || named.contains(index))
            .collect())
    }

    /// The partitions that have a leader.
    pub fn online(&self) -> Vec<i32> {
        (0..)
            .zip(&self.partitions)
            .filter(|(_, partition)| partition.leader.is_some())
            .map(|(index, _)| index)
            .collect()
    }

    /// The leader of a partition. Fails if the partition is offline.
    pub fn leader(&self, partition: i32) -> Result<i32> {
        let offline = || Error::refused(Code::LeaderNotAvailable, self.subject(partition));
        self.require(partition)?.leader.ok_or_else(offline)
    }

    /// Groups items, each about one partition, by the broker that must get them.
    pub fn by_leader<T>(
        &self,
        items: impl IntoIterator<Item = (i32, T)>,
    ) -> Result<BTreeMap<i32, Vec<T>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (partition, item) in items {
            groups.entry(self.leader(partition)?).or_default().push(item);
        }
        Ok(groups)
    }

    /// A request with each of these batches for its partition.
    pub fn produce_request(
        &self,
        batches: impl IntoIterator<Item = (i32, Bytes)>,
        acks: i16,
    ) -> ProduceRequest {
        let data = |(index, batch)| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch))
        };
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_topic_id(self.id)
            .with_partition_data(batches.into_iter().map(data).collect());
        let request = ProduceRequest::default().with_acks(acks).with_timeout_ms(TIMEOUT_MS);
        request.with_topic_data(vec![topic])
    }

    /// A request for up to `partition_bytes` of each of these partitions, from its offset.
    pub fn fetch_request(
        &self,
        offsets: impl IntoIterator<Item = (i32, i64)>,
        partition_bytes: i32,
    ) -> FetchRequest {
        let ask = |(index, offset)| {
            let partition = FetchPartition::default().with_partition(index);
            partition.with_fetch_offset(offset).with_partition_max_bytes(partition_bytes)
        };
        let topic = FetchTopic::default()
            .with_topic(self.name.clone())
            .with_topic_id(self.id)
            .with_partitions(offsets.into_iter().map(ask).collect());
        let request = FetchRequest::default().with_max_wait_ms(MAX_WAIT_MS).with_min_bytes(1);
        request.with_topics(vec![topic])
    }
}
