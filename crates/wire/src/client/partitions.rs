//! Asking partitions' leaders where their logs start and end and how large they are, and trimming them.

use std::collections::BTreeMap;

use chiplog_record::Timestamp;

use super::{Client, Error, Result, Retry, TIMEOUT, TIMEOUT_MS, Topic, check};
use crate::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use crate::messages::describe_log_dirs_request::DescribableLogDirTopic;
use crate::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use crate::messages::{DeleteRecordsRequest, DescribeLogDirsRequest, ListOffsetsRequest};
use crate::{Code, times};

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

impl Client {
    /// The offset that `point` stands for in each partition.
    pub async fn resolve(
        &mut self,
        topic: &mut Topic,
        partitions: &[i32],
        point: Point,
    ) -> Result<BTreeMap<i32, i64>> {
        match point {
            Point::Offset(offset) => {
                Ok(partitions.iter().map(|&partition| (partition, offset)).collect())
            }
            Point::Start => self.offsets(topic, partitions, times::EARLIEST).await,
            Point::End => self.offsets(topic, partitions, times::LATEST).await,
            Point::Time(time) => {
                // The ends come first, so that a record which arrives in between is not passed over.
                let mut offsets = self.offsets(topic, partitions, times::LATEST).await?;
                offsets.extend(self.offsets(topic, partitions, time.0.max(0)).await?);
                Ok(offsets)
            }
        }
    }

    /// Like [`resolve`](Self::resolve), but fails if a partition does not have the offset that is given.
    pub async fn resolve_inside(
        &mut self,
        topic: &mut Topic,
        partitions: &[i32],
        point: Point,
    ) -> Result<BTreeMap<i32, i64>> {
        if let Point::Offset(offset) = point {
            let starts = self.resolve(topic, partitions, Point::Start).await?;
            let ends = self.high_watermarks(topic, partitions).await?;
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
        self.resolve(topic, partitions, point).await
    }

    /// Where the partitions end, also if a transaction is open before that.
    pub(super) async fn high_watermarks(
        &mut self,
        topic: &mut Topic,
        partitions: &[i32],
    ) -> Result<BTreeMap<i32, i64>> {
        let committed_only = std::mem::take(&mut self.committed_only);
        let ends = self.resolve(topic, partitions, Point::End).await;
        self.committed_only = committed_only;
        ends
    }

    /// Each partition's first offset at `time` or later, which may be one of [`crate::times`].
    /// A partition that has no such record is left out.
    pub async fn offsets(
        &mut self,
        topic: &mut Topic,
        partitions: &[i32],
        time: i64,
    ) -> Result<BTreeMap<i32, i64>> {
        let mut retry = Retry::within(TIMEOUT);
        loop {
            match self.try_offsets(topic, partitions, time).await {
                Err(error) => retry.relocate(error, self, topic).await?,
                offsets => return offsets,
            }
        }
    }

    async fn try_offsets(
        &mut self,
        topic: &Topic,
        partitions: &[i32],
        time: i64,
    ) -> Result<BTreeMap<i32, i64>> {
        let ask = |&index| {
            (
                index,
                ListOffsetsPartition::default().with_partition_index(index).with_timestamp(time),
            )
        };
        let mut offsets = BTreeMap::new();
        for (leader, partitions) in topic.by_leader(partitions.iter().map(ask))? {
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_isolation_level(self.committed_only.into())
                .with_timeout_ms(TIMEOUT_MS)
                .with_topics(vec![
                    ListOffsetsTopic::default()
                        .with_name(topic.name.clone())
                        .with_partitions(partitions),
                ]);
            let response = self.broker(leader).await?.call(&request).await?;
            for found in response.topics.into_iter().flat_map(|topic| topic.partitions) {
                check(found.error_code, None, || topic.subject(found.partition_index))?;
                offsets
                    .extend((found.offset >= 0).then_some((found.partition_index, found.offset)));
            }
        }
        Ok(offsets)
    }

    /// The bytes that each partition's leader stores.
    pub async fn sizes(&mut self, topic: &Topic, partitions: &[i32]) -> Result<BTreeMap<i32, i64>> {
        let mut sizes = BTreeMap::new();
        for (leader, partitions) in
            topic.by_leader(partitions.iter().map(|&index| (index, index)))?
        {
            let topics = vec![
                DescribableLogDirTopic::default()
                    .with_topic(topic.name.clone())
                    .with_partitions(partitions),
            ];
            let response = self
                .broker(leader)
                .await?
                .call(&DescribeLogDirsRequest::default().with_topics(Some(topics)))
                .await?;
            check(response.error_code, None, || format!("broker {leader}"))?;
            let found = response
                .results
                .into_iter()
                .flat_map(|dir| dir.topics)
                .flat_map(|topic| topic.partitions);
            sizes.extend(
                found.filter(|p| !p.is_future_key).map(|p| (p.partition_index, p.partition_size)),
            );
        }
        Ok(sizes)
    }

    /// Deletes each partition's records before its offset.
    pub async fn trim(&mut self, topic: &Topic, starts: &BTreeMap<i32, i64>) -> Result<()> {
        let ask = |(&index, &offset)| {
            (
                index,
                DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset),
            )
        };
        for (leader, partitions) in topic.by_leader(starts.iter().map(ask))? {
            let topics = vec![
                DeleteRecordsTopic::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions),
            ];
            let request =
                DeleteRecordsRequest::default().with_topics(topics).with_timeout_ms(TIMEOUT_MS);
            for result in self
                .broker(leader)
                .await?
                .call(&request)
                .await?
                .topics
                .into_iter()
                .flat_map(|topic| topic.partitions)
            {
                check(result.error_code, None, || topic.subject(result.partition_index))?;
            }
        }
        Ok(())
    }
}
