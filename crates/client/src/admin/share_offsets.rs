//! The start offsets of share groups.

use std::collections::BTreeMap;

use chiplog_wire::messages::alter_share_group_offsets_request::*;
use chiplog_wire::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use chiplog_wire::messages::*;
use chiplog_wire::text;

use crate::coordinator::ask_coordinator;
use crate::{Client, Result};

/// By topic and partition: each start offset, with the lag if the broker knows it.
pub async fn start_offsets(
    client: &mut Client,
    id: &str,
) -> Result<BTreeMap<(String, i32), (i64, Option<i64>)>> {
    let group = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(text(id).into());
    let request =
        DescribeShareGroupOffsetsRequest::default().with_groups(vec![group.with_topics(None)]);
    let code_of = |response: &DescribeShareGroupOffsetsResponse| {
        let partitions =
            response.groups.iter().flat_map(|it| &it.topics).flat_map(|it| &it.partitions);
        first_error(
            response
                .groups
                .iter()
                .map(|it| it.error_code)
                .chain(partitions.map(|it| it.error_code)),
        )
    };
    let (response, mut all) =
        (ask_coordinator(client, id, None, &request, code_of).await?, BTreeMap::new());
    for topic in response.groups.iter().flat_map(|group| &group.topics) {
        for known in topic.partitions.iter().filter(|it| it.start_offset >= 0) {
            let place = (topic.topic_name.to_string(), known.partition_index);
            all.insert(place, (known.start_offset, Some(known.lag).filter(|&lag| lag >= 0)));
        }
    }
    Ok(all)
}

/// For a share group that has no members. It forgets what it has done after those offsets.
pub async fn set_start_offsets(
    client: &mut Client,
    id: &str,
    topic: &str,
    offsets: &BTreeMap<i32, i64>,
) -> Result<()> {
    let partition = |(&index, &offset)| {
        AlterShareGroupOffsetsRequestPartition::default()
            .with_partition_index(index)
            .with_start_offset(offset)
    };
    let topic = AlterShareGroupOffsetsRequestTopic::default().with_topic_name(text(topic).into());
    let topics = vec![topic.with_partitions(offsets.iter().map(partition).collect())];
    let request =
        AlterShareGroupOffsetsRequest::default().with_group_id(text(id).into()).with_topics(topics);
    let code_of = |response: &AlterShareGroupOffsetsResponse| {
        let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        first_error(partitions.map(|it| it.error_code).chain([response.error_code]))
    };
    ask_coordinator(client, id, None, &request, code_of).await.map(drop)
}

fn first_error(mut codes: impl Iterator<Item = i16>) -> i16 {
    codes.find(|&code| code != 0).unwrap_or(0)
}
