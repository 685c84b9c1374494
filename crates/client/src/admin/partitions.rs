//! The sizes of partitions, and deleting their oldest records.

use std::collections::BTreeMap;

use chiplog_wire::Code;
use chiplog_wire::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use chiplog_wire::messages::describe_log_dirs_request::DescribableLogDirTopic;
use chiplog_wire::messages::{DeleteRecordsRequest, DescribeLogDirsRequest};

use crate::{Client, Result, TIMEOUT_MS, TopicDescription, check};

/// The bytes that each partition's leader stores.
pub async fn partition_sizes(
    client: &mut Client,
    topic: &TopicDescription,
    partitions: &[i32],
) -> Result<BTreeMap<i32, i64>> {
    let mut sizes = BTreeMap::new();
    for (leader, partitions) in topic.by_leader(partitions.iter().map(|&index| (index, index)))? {
        let topics = vec![
            DescribableLogDirTopic::default()
                .with_topic(topic.name.clone())
                .with_partitions(partitions),
        ];
        let response = client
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
pub async fn delete_records(
    client: &mut Client,
    topic: &TopicDescription,
    starts: &BTreeMap<i32, i64>,
) -> Result<()> {
    let ask = |(&index, &offset)| {
        (index, DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset))
    };
    for (leader, partitions) in topic.by_leader(starts.iter().map(ask))? {
        let topics = vec![
            DeleteRecordsTopic::default().with_name(topic.name.clone()).with_partitions(partitions),
        ];
        let request =
            DeleteRecordsRequest::default().with_topics(topics).with_timeout_ms(TIMEOUT_MS);
        for result in client
            .broker(leader)
            .await?
            .call(&request)
            .await?
            .topics
            .into_iter()
            .flat_map(|topic| topic.partitions)
        {
            // The response has no room for the broker's own words.
            let is_mirrored = result.error_code == Code::InvalidRequest.code();
            let reason = is_mirrored.then(|| "it is read-only, because a mirror copies it".into());
            check(result.error_code, reason.as_ref(), || topic.subject(result.partition_index))?;
        }
    }
    Ok(())
}
