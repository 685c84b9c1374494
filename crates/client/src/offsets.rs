//! Asking partitions' leaders for the offset of a log's start, of its end, or of a time.

use std::collections::BTreeMap;

use chiplog_record::Timestamp;
use chiplog_wire::messages::ListOffsetsRequest;
use chiplog_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use chiplog_wire::{Code, times};

use crate::{Client, Error, Result, Retry, TIMEOUT, TIMEOUT_MS, TopicDescription, check};

/// A place in each partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// The oldest record.
    Start,
    /// After the newest record, at the moment of asking.
    End,
    /// This offset.
    Offset(i64),
    /// The first record with this time or a later one, or else the end.
    Time(Timestamp),
}

/// The offset that `point` stands for in each partition.
pub async fn resolve(
    client: &mut Client,
    topic: &mut TopicDescription,
    partitions: &[i32],
    point: Point,
) -> Result<BTreeMap<i32, i64>> {
    match point {
        Point::Offset(offset) => {
            Ok(partitions.iter().map(|&partition| (partition, offset)).collect())
        }
        Point::Start => at_time(client, topic, partitions, times::EARLIEST).await,
        Point::End => at_time(client, topic, partitions, times::LATEST).await,
        Point::Time(time) => {
            // The ends come first, so that a record which arrives in between is not passed over.
            let mut offsets = at_time(client, topic, partitions, times::LATEST).await?;
            offsets.extend(at_time(client, topic, partitions, time.0.max(0)).await?);
            Ok(offsets)
        }
    }
}

/// Like [`resolve`], but fails if a partition does not have the offset that is given.
pub async fn resolve_inside(
    client: &mut Client,
    topic: &mut TopicDescription,
    partitions: &[i32],
    point: Point,
) -> Result<BTreeMap<i32, i64>> {
    if let Point::Offset(offset) = point {
        let starts = resolve(client, topic, partitions, Point::Start).await?;
        let ends = high_watermarks(client, topic, partitions).await?;
        let mut ranges = starts.into_iter().zip(ends.into_values());
        if let Some(((partition, start), end)) =
            ranges.find(|&((_, start), end)| !(start..=end).contains(&offset))
        {
            let reason = format!(
                "it starts at offset {start} and ends at {end}, so it has no offset {offset}"
            );
            return Err(Error::Refused {
                code: Code::OffsetOutOfRange,
                subject: topic.subject(partition),
                reason,
            });
        }
    }
    resolve(client, topic, partitions, point).await
}

/// Each partition's high watermark, whatever the client's isolation level.
pub(crate) async fn high_watermarks(
    client: &mut Client,
    topic: &mut TopicDescription,
    partitions: &[i32],
) -> Result<BTreeMap<i32, i64>> {
    let committed_only = false;
    list(client, topic, partitions, times::LATEST, committed_only).await
}

/// Each partition's first offset at `time` or later, which may be one of [`times`].
/// A partition that has no such record is left out.
pub async fn at_time(
    client: &mut Client,
    topic: &mut TopicDescription,
    partitions: &[i32],
    time: i64,
) -> Result<BTreeMap<i32, i64>> {
    list(client, topic, partitions, time, client.committed_only).await
}

async fn list(
    client: &mut Client,
    topic: &mut TopicDescription,
    partitions: &[i32],
    time: i64,
    committed_only: bool,
) -> Result<BTreeMap<i32, i64>> {
    let mut retry = Retry::within(TIMEOUT);
    loop {
        match list_once(client, topic, partitions, time, committed_only).await {
            Err(error) => client.refresh_leaders(topic, error, &mut retry).await?,
            offsets => return offsets,
        }
    }
}

async fn list_once(
    client: &mut Client,
    topic: &TopicDescription,
    partitions: &[i32],
    time: i64,
    committed_only: bool,
) -> Result<BTreeMap<i32, i64>> {
    let ask = |&index| {
        (index, ListOffsetsPartition::default().with_partition_index(index).with_timestamp(time))
    };
    let mut offsets = BTreeMap::new();
    for (leader, partitions) in topic.by_leader(partitions.iter().map(ask))? {
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(committed_only.into())
            .with_timeout_ms(TIMEOUT_MS)
            .with_topics(vec![
                ListOffsetsTopic::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions),
            ]);
        let response = client.broker(leader).await?.call(&request).await?;
        for found in response.topics.into_iter().flat_map(|topic| topic.partitions) {
            check(found.error_code, None, || topic.subject(found.partition_index))?;
            offsets.extend((found.offset >= 0).then_some((found.partition_index, found.offset)));
        }
    }
    Ok(offsets)
}
