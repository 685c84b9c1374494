//! Writing to one topic: batched for each partition, pipelined, and exactly once.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use chiplog_record::{BatchBuilder, Codec, ProducerEpoch, ProducerId, Sequence, Timestamp};
use chiplog_wire::messages::{InitProducerIdRequest, ProduceRequest};

use crate::admin::topic_configs;
use crate::{Client, Error, PendingResponse, Result, Retry, TIMEOUT, TopicDescription, check};

const ACKS_ALL: i16 = -1;
/// A broker remembers this many batches of a producer, so no more can safely be sent again.
const MAX_IN_FLIGHT: usize = 5;
/// When all open batches together reach this size, they are sent, full or not.
const MAX_OPEN_BYTES: usize = 16 << 20;
/// More than a record's lengths and deltas can take.
const RECORD_OVERHEAD: usize = 32;

/// What a topic keeps by default.
const USUAL_RETENTION: Duration = Duration::from_hours(7 * 24);

/// The age at which a topic deletes a record, counted from the time that its producer gives it.
#[derive(Clone, Copy, Debug)]
pub struct MaxAge {
    /// Its `retention.ms`.
    pub span: Duration,
    /// False if its configs could not be read, so that this is only the default.
    pub is_known: bool,
}

/// How an [`IdempotentProducer`] batches.
#[derive(Clone, Copy, Debug)]
pub struct ProducerOptions {
    /// How batches are compressed.
    pub codec: Codec,
    /// A batch is sent at this size, before compression, or at less if the topic demands it.
    pub batch_bytes: usize,
    /// The partition for every record. Otherwise the key decides, as in Kafka's Java client.
    pub partition: Option<i32>,
}

/// A record to send.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the parts of a record")]
pub struct NewRecord {
    /// `None` leaves the choice to the producer.
    pub partition: Option<i32>,
    /// `None` is the time of sending.
    pub timestamp: Option<Timestamp>,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

impl NewRecord {
    /// A little more than it takes in a batch.
    fn size(&self) -> usize {
        let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers: usize =
            self.headers.iter().map(|(name, value)| name.len() + length(value) + 10).sum();
        length(&self.key) + length(&self.value) + headers + RECORD_OVERHEAD
    }
}

/// What a topic surely accepts.
struct TopicLimits {
    bytes: usize,
    needs_keys: bool,
    before: Duration,
    after: Duration,
}

/// An idempotent producer with `acks=all`.
pub struct IdempotentProducer {
    client: Client,
    topic: TopicDescription,
    options: ProducerOptions,
    limits: TopicLimits,
    max_age: Option<MaxAge>,
    identity: (ProducerId, ProducerEpoch),
    /// For each partition, the batch being filled and the sequence number that it starts at.
    open: Vec<(BatchBuilder, Sequence)>,
    open_bytes: usize,
    /// Where records without a key go, until that batch is sent.
    sticky: usize,
    in_flight: VecDeque<(Vec<SealedBatch>, Result<PendingResponse<ProduceRequest>>)>,
    acknowledged: u64,
}

struct SealedBatch {
    partition: i32,
    count: i32,
    bytes: Bytes,
}

impl IdempotentProducer {
    /// Finds the topic, which the broker may create, and gets a producer id.
    pub async fn new(
        mut client: Client,
        topic: &str,
        mut options: ProducerOptions,
    ) -> Result<Self> {
        let topic = client.topic(topic, true).await?;
        topic.require(options.partition.unwrap_or(0))?;
        // Not every user may read configs, and batches of the usual size then have to do.
        let configs = topic_configs(&mut client, &topic.name).await.unwrap_or_default();
        let config = |name: &str| configs.get(name).and_then(|config| config.value.as_deref());
        let limit = |name| config(name).and_then(|value| value.parse().ok()).unwrap_or(u64::MAX);
        let bytes = limit("max.message.bytes").min(limit("segment.bytes")) as usize;
        let limits = TopicLimits {
            // There is a header too, and compression can make a batch a little larger.
            bytes: (bytes - bytes / 8).saturating_sub(chiplog_record::HEADER_BYTES),
            needs_keys: config("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
            before: Duration::from_millis(limit("message.timestamp.before.max.ms")),
            after: Duration::from_millis(limit("message.timestamp.after.max.ms")),
        };
        let ages = config("cleanup.policy").is_none_or(|policy| policy.contains("delete"))
            && config("message.timestamp.type") != Some("LogAppendTime");
        let max_age = match config("retention.ms").and_then(|value| value.parse::<i64>().ok()) {
            Some(millis) => u64::try_from(millis)
                .ok()
                .map(|millis| MaxAge { span: Duration::from_millis(millis), is_known: true }),
            None => Some(MaxAge { span: USUAL_RETENTION, is_known: false }),
        };
        let max_age = max_age.filter(|_| ages);
        options.batch_bytes = options.batch_bytes.min(limits.bytes);

        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let mut retry = Retry::within(TIMEOUT);
        let identity = loop {
            let granted = client.call(&request).await?;
            match check(granted.error_code, None, || "getting a producer id".into()) {
                Ok(()) => {
                    break (
                        ProducerId(granted.producer_id.0),
                        ProducerEpoch(granted.producer_epoch),
                    );
                }
                Err(error) => retry.after(error).await?,
            }
        };
        let open = vec![Default::default(); topic.partitions.len()];
        let (sticky, in_flight) = (fastrand::usize(..open.len()), VecDeque::new());
        Ok(Self {
            client,
            topic,
            options,
            limits,
            max_age,
            identity,
            open,
            open_bytes: 0,
            sticky,
            in_flight,
            acknowledged: 0,
        })
    }

    /// How many records the broker has acknowledged.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// `None` if the topic deletes nothing by its producers' timestamps.
    pub fn max_age(&self) -> Option<MaxAge> {
        self.max_age
    }

    /// Whether there is reason to think that the topic may refuse `record`. A caller that
    /// flushes before and after such a record knows exactly what was written.
    pub fn may_be_rejected(&self, record: &NewRecord, now: Timestamp) -> bool {
        let TopicLimits { bytes, needs_keys, before, after } = self.limits;
        record.size() > bytes
            || record.partition.is_some_and(|named| self.topic.require(named).is_err())
            || (needs_keys && record.key.is_none())
            || record
                .timestamp
                .is_some_and(|time| !(now.minus(before)..=now.plus(after)).contains(&time))
    }

    /// Adds a record to its partition's batch, which is sent first if the record would overfill it.
    pub async fn push(&mut self, record: &NewRecord, now: Timestamp) -> Result<()> {
        record.partition.map(|named| self.topic.require(named)).transpose()?;
        let size = record.size();
        let partition = self.partition_of(record);
        let batch = &self.open[partition].0;
        if self.open_bytes + size > MAX_OPEN_BYTES {
            self.send_all().await?;
        } else if batch.count() > 0 && batch.size() + size > self.options.batch_bytes {
            self.send([partition]).await?;
        }

        let partition = self.partition_of(record);
        let batch = &mut self.open[partition].0;
        let (before, headers) = (
            batch.size(),
            record.headers.iter().map(|(name, value)| (&name[..], value.as_deref())),
        );
        batch.push(
            record.timestamp.unwrap_or(now),
            record.key.as_deref(),
            record.value.as_deref(),
            headers,
        );
        self.open_bytes += batch.size() - before;
        Ok(())
    }

    /// Sends every batch, full or not, and waits until all are acknowledged.
    pub async fn flush(&mut self) -> Result<()> {
        self.send_all().await?;
        self.drain_in_flight(0).await
    }

    /// Sends every batch, full or not.
    pub async fn send_all(&mut self) -> Result<()> {
        self.send(0..self.open.len()).await
    }

    fn partition_of(&self, record: &NewRecord) -> usize {
        let hashed = |key: &Bytes| {
            (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % self.open.len()
        };
        (record.partition.or(self.options.partition))
            .map(|fixed| fixed as usize)
            .or(record.key.as_ref().map(hashed))
            .unwrap_or(self.sticky)
    }

    async fn send(&mut self, partitions: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut sealed = Vec::new();
        for partition in partitions {
            sealed.extend(self.seal(partition)?);
        }
        // A batch whose leader is unknown goes alone, fails, and is retried like any other.
        let leader = |batch: &SealedBatch| self.topic.leader(batch.partition).ok();
        sealed.sort_by_key(leader);
        let sizes: Vec<_> = sealed
            .chunk_by(|a, b| leader(a).is_some() && leader(a) == leader(b))
            .map(<[_]>::len)
            .collect();
        for size in sizes {
            let batches: Vec<_> = sealed.drain(..size).collect();
            self.drain_in_flight(MAX_IN_FLIGHT - 1).await?;
            let pending = self.request(&batches).await;
            self.in_flight.push_back((batches, pending));
        }
        Ok(())
    }

    fn seal(&mut self, index: usize) -> Result<Option<SealedBatch>> {
        let (batch, next) = &mut self.open[index];
        let (partition, count) = (index as i32, batch.count());
        if count == 0 {
            return Ok(None);
        }
        let (mut full, (id, epoch)) = (std::mem::take(batch), self.identity);
        full.set_producer(chiplog_record::Producer { id, epoch, sequence: *next });
        *next = next.plus(count);
        self.open_bytes -= full.size() - batch.size();
        if index == self.sticky {
            self.sticky = (index + 1) % self.open.len();
        }
        let failed = |fault| Error::Batch { subject: self.topic.subject(partition), fault };
        Ok(Some(SealedBatch {
            partition,
            count,
            bytes: full.finish(self.options.codec).map_err(failed)?.into(),
        }))
    }

    /// Sends batches that all have one leader.
    async fn request(
        &mut self,
        batches: &[SealedBatch],
    ) -> Result<PendingResponse<ProduceRequest>> {
        let data = batches.iter().map(|batch| (batch.partition, batch.bytes.clone()));
        let request = self.topic.produce_request(data, ACKS_ALL);
        self.client.broker(self.topic.leader(batches[0].partition)?).await?.send(&request).await
    }

    /// Waits until at most `most` requests are in flight.
    async fn drain_in_flight(&mut self, most: usize) -> Result<()> {
        // One failure makes that partition's later batches fail too, so all are collected first.
        let (mut failed, mut cause) = (Vec::new(), None);
        while self.in_flight.len() > if cause.is_none() { most } else { 0 } {
            let Some((mut batches, pending)) = self.in_flight.pop_front() else { break };
            cause = cause.or(self.acknowledge(&mut batches, pending).await.err());
            failed.extend(batches);
        }
        let mut retry = Retry::within(TIMEOUT);
        for batch in failed {
            let mut batches = vec![batch];
            while !batches.is_empty() {
                if let Some(cause) = cause.take() {
                    self.client.refresh_leaders(&mut self.topic, cause, &mut retry).await?;
                }
                let pending = self.request(&batches).await;
                cause = self.acknowledge(&mut batches, pending).await.err();
            }
        }
        Ok(())
    }

    /// Takes out of `batches` those that the response acknowledges. If any is left, says why.
    async fn acknowledge(
        &mut self,
        batches: &mut Vec<SealedBatch>,
        pending: Result<PendingResponse<ProduceRequest>>,
    ) -> Result<()> {
        let mut failure = None;
        for result in
            pending?.response().await?.responses.iter().flat_map(|topic| &topic.partition_responses)
        {
            match check(result.error_code, result.error_message.as_ref(), || {
                self.topic.subject(result.index)
            }) {
                Err(error) => failure = failure.or(Some(error)),
                Ok(()) => {
                    let done = batches.extract_if(.., |batch| batch.partition == result.index);
                    self.acknowledged += done.map(|batch| batch.count as u64).sum::<u64>();
                }
            }
        }
        if batches.is_empty() { Ok(()) } else { Err(failure.unwrap_or(Error::Unanswered)) }
    }
}
