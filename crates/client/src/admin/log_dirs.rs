//! The data directories of a node, and moving replicas between them.

use std::collections::BTreeMap;

use chiplog_wire::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use chiplog_wire::messages::describe_log_dirs_request::DescribableLogDirTopic;
use chiplog_wire::messages::describe_log_dirs_response::DescribeLogDirsResult;
use chiplog_wire::messages::{AlterReplicaLogDirsRequest, DescribeLogDirsRequest};
use chiplog_wire::{Code, text};

use crate::{Client, Result, check};

/// A topic, and the number of one of its partitions.
type Partition = (String, i32);

/// One data directory.
#[derive(Clone, Debug)]
pub struct LogDirDescription {
    /// As the node has it.
    pub path: String,
    /// Nothing else is known of it then.
    pub is_offline: bool,
    /// On its disk.
    pub free_bytes: Option<u64>,
    /// The bytes of each replica.
    pub replicas: BTreeMap<Partition, u64>,
    /// The bytes that have arrived of each replica that is being moved here.
    pub futures: BTreeMap<Partition, u64>,
}

/// The directories of `node`, with all their replicas or `only` one.
pub async fn describe_log_dirs(
    client: &mut Client,
    node: i32,
    only: Option<&Partition>,
) -> Result<Vec<LogDirDescription>> {
    let asked = |(topic, index): &Partition| {
        vec![
            DescribableLogDirTopic::default()
                .with_topic(text(topic).into())
                .with_partitions(vec![*index]),
        ]
    };
    let request = DescribeLogDirsRequest::default().with_topics(only.map(asked));
    let response = client.broker(node).await?.call(&request).await?;
    check(response.error_code, None, || format!("broker {node}"))?;
    let describe = |dir: &DescribeLogDirsResult| {
        let sizes = |are_futures| {
            let all = dir
                .topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(move |p| (topic, p)));
            let meant = all.filter(|(_, p)| p.is_future_key == are_futures);
            meant
                .map(|(topic, p)| {
                    ((topic.name.to_string(), p.partition_index), p.partition_size.max(0) as u64)
                })
                .collect()
        };
        LogDirDescription {
            path: dir.log_dir.to_string(),
            is_offline: dir.error_code != 0,
            free_bytes: dir.usable_bytes.try_into().ok(),
            replicas: sizes(false),
            futures: sizes(true),
        }
    };
    Ok(response.results.iter().map(describe).collect())
}

/// The bytes of each replica on `node`.
pub async fn replica_sizes(client: &mut Client, node: i32) -> Result<BTreeMap<Partition, u64>> {
    Ok(describe_log_dirs(client, node, None)
        .await?
        .into_iter()
        .flat_map(|dir| dir.replicas)
        .collect())
}

/// Has `node` begin to move its replica to the directory `to`.
pub async fn move_replica(
    client: &mut Client,
    node: i32,
    (topic, index): &Partition,
    to: &str,
) -> Result<()> {
    let topics = vec![
        AlterReplicaLogDirTopic::default()
            .with_name(text(topic).into())
            .with_partitions(vec![*index]),
    ];
    let dirs = vec![AlterReplicaLogDir::default().with_path(text(to)).with_topics(topics)];
    let response = client
        .broker(node)
        .await?
        .call(&AlterReplicaLogDirsRequest::default().with_dirs(dirs))
        .await?;
    response.results.iter().flat_map(|topic| &topic.partitions).try_for_each(|result| {
        let reason = match Code::try_from_code(result.error_code) {
            Some(Code::LogDirNotFound) => Some(format!("the node has no data directory {to:?}")),
            Some(Code::ReplicaNotAvailable) => Some("the node has no replica of it".into()),
            Some(Code::KafkaStorageError) => Some(
                "a directory is offline, or has too little room; the node's log says which".into(),
            ),
            _ => None,
        };
        check(result.error_code, reason.map(text).as_ref(), || {
            format!("{topic}-{index} on node {node}")
        })
    })
}
