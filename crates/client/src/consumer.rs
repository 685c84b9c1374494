//! Reading chosen partitions of one topic.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chiplog_record::{Batches, Offset, OffsetExt, ProducerId, RecordRef, Visibility};
use chiplog_wire::{Code, text};

use crate::offsets::{resolve, resolve_inside};
use crate::{Client, Error, Point, Result, Retry, TIMEOUT, TopicDescription, check};

const PARTITION_BYTES: i32 = 4 << 20;
const RESPONSE_BYTES: i32 = 32 << 20;

/// Reads partitions from one [`Point`] up to another, or without end.
pub struct Consumer {
    pub(crate) client: Client,
    pub(crate) topic: TopicDescription,
    /// What is left to read of each partition.
    pub(crate) wanted: BTreeMap<i32, Range<i64>>,
    /// A poll stops handing out records after this long. The rest is fetched again.
    pub(crate) longest_poll: Option<Duration>,
    /// Which partition goes first in the next request, so that none is starved.
    turn: usize,
    /// The followers that the leaders have named for the client's rack, by partition.
    followers: BTreeMap<i32, i32>,
    buffer: Vec<u8>,
}

impl Consumer {
    /// Reads `partitions`, or all of them if none is given. It stops before `to`.
    pub async fn new(
        mut client: Client,
        topic: &str,
        partitions: &[i32],
        from: Point,
        to: Option<Point>,
    ) -> Result<Self> {
        let mut topic = client.topic(topic, false).await?;
        let partitions = topic.select(partitions)?;
        if let Point::Offset(_) = from {
            resolve_inside(&mut client, &mut topic, &partitions, from).await?;
        }
        Self::anywhere(client, topic, &partitions, from, to).await
    }

    /// Like `new`, but it stops at the present end of each partition at the latest.
    pub async fn up_to_now(
        client: Client,
        topic: &str,
        partitions: &[i32],
        from: Point,
        to: Option<Point>,
    ) -> Result<Self> {
        let mut consumer = Self::new(client, topic, partitions, from, to).await?;
        let Self { client, topic, wanted, .. } = &mut consumer;
        let partitions = Vec::from_iter(wanted.keys().copied());
        for (partition, end) in resolve(client, topic, &partitions, Point::End).await? {
            wanted.entry(partition).and_modify(|range| range.end = range.end.min(end));
        }
        Ok(consumer)
    }

    /// Like `new`, but `from` need not lie in the partitions.
    pub(crate) async fn anywhere(
        mut client: Client,
        mut topic: TopicDescription,
        partitions: &[i32],
        from: Point,
        to: Option<Point>,
    ) -> Result<Self> {
        let starts = resolve(&mut client, &mut topic, partitions, from).await?;
        let ends =
            resolve(&mut client, &mut topic, partitions, to.unwrap_or(Point::Offset(i64::MAX)))
                .await?;
        let range = |index: &i32| Some((*index, *starts.get(index)?..*ends.get(index)?));
        let wanted =
            partitions.iter().map(range).collect::<Option<_>>().ok_or(Error::Unanswered)?;
        let (longest_poll, turn, followers, buffer) = Default::default();
        Ok(Self { client, topic, wanted, longest_poll, turn, followers, buffer })
    }

    /// Has it read these offsets of these partitions. Returns what it had left to read.
    pub fn reassign(&mut self, wanted: BTreeMap<i32, Range<i64>>) -> BTreeMap<i32, Range<i64>> {
        std::mem::replace(&mut self.wanted, wanted)
    }

    /// Hands `visit` the next records and their partitions. Returns false when all are read. A
    /// record for which `visit` fails counts as not read.
    pub async fn poll<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(i32, RecordRef<'_>) -> Result<(), E>,
    ) -> Result<bool, E> {
        if self.wanted.values().all(Range::is_empty) {
            return Ok(false);
        }
        let mut retry = Retry::within(TIMEOUT);
        let fetched = loop {
            match self.fetch().await {
                Ok(fetched) => break fetched,
                Err(error) => {
                    self.followers.clear();
                    self.client.refresh_leaders(&mut self.topic, error, &mut retry).await?
                }
            }
        };
        let deadline = self.longest_poll.map(|span| Instant::now() + span);
        for (partition, bytes, mut visibility) in fetched {
            let Some(range) = self.wanted.get_mut(&partition) else { continue };
            // Kafka cuts its reply at the byte limit, in the middle of a batch.
            for batch in Batches(&bytes)
                .take_while(|batch| !matches!(batch, Err(chiplog_record::Error::Incomplete)))
            {
                let reached = range.start;
                let subject = || format!("{} at offset {reached}", self.topic.subject(partition));
                let damaged = |fault| Error::Batch { subject: subject(), fault };
                let batch =
                    batch.and_then(|batch| batch.verify().map(|()| batch)).map_err(damaged)?;
                let shown = visibility.shows(&batch.header);
                for record in batch.records(&mut self.buffer).map_err(damaged)? {
                    let record = record.map_err(damaged)?;
                    if shown && range.contains(&record.offset.raw()) {
                        visit(partition, record)?;
                        range.start = record.offset.next().raw();
                        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                            return Ok(true);
                        }
                    }
                }
                range.start = range.start.max(range.end.min(batch.header.next_offset().raw()));
            }
        }
        Ok(true)
    }

    async fn fetch(&mut self) -> Result<Vec<(i32, Bytes, Visibility)>> {
        self.turn = (self.turn + 1) % self.wanted.len();
        let in_turn = self.wanted.iter().cycle().skip(self.turn).take(self.wanted.len());
        let (mut by_broker, mut pending) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (&index, range) in in_turn.filter(|(_, range)| !range.is_empty()) {
            let follower = self.followers.get(&index).copied();
            let broker = follower.map_or_else(|| self.topic.leader(index), Ok)?;
            by_broker.entry(broker).or_default().push((index, range.start));
        }
        for (broker, offsets) in by_broker {
            let request = self
                .topic
                .fetch_request(offsets, PARTITION_BYTES)
                .with_isolation_level(self.client.committed_only.into())
                .with_rack_id(text(&self.client.rack))
                .with_max_bytes(RESPONSE_BYTES);
            pending.push(self.client.broker(broker).await?.send(&request).await?);
        }
        let mut fetched = Vec::new();
        for pending in pending {
            let response = pending.response().await?;
            check(response.error_code, None, || format!("topic {}", self.topic.name.as_str()))?;
            for partition in response.responses.into_iter().flat_map(|topic| topic.partitions) {
                let deleted = "the next record to read is no longer in the log".into();
                let reason =
                    (partition.error_code == Code::OffsetOutOfRange.code()).then_some(&deleted);
                check(partition.error_code, reason, || {
                    self.topic.subject(partition.partition_index)
                })?;
                let follower = Some(partition.preferred_read_replica.0).filter(|&id| id >= 0);
                self.followers.extend(follower.map(|id| (partition.partition_index, id)));
                let aborted = partition.aborted_transactions.into_iter().flatten();
                let aborted = aborted.map(|abort| {
                    (ProducerId(abort.producer_id.0), Offset(abort.first_offset as u64))
                });
                let records = partition.records.unwrap_or_default();
                fetched.push((partition.partition_index, records, Visibility::new(aborted)));
            }
        }
        fetched.sort_by_key(|&(partition, ..)| partition);
        Ok(fetched)
    }
}
