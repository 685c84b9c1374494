//! DescribeLogDirs and AlterReplicaLogDirs: which data directory has each replica.

use std::collections::BTreeMap;
use std::path::Path;

use chiplog_log::LogName;
use chiplog_log::internal::{LogDir, LogDirs, MoveRefusal};
use chiplog_security::acl::Operation::{Alter, Describe};
use chiplog_wire::messages::alter_replica_log_dirs_response::*;
use chiplog_wire::messages::describe_log_dirs_response::*;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};

use super::{Call, Guarded, by_topic};
use crate::disk::in_place;
use crate::metadata::{MetadataCache, Topics};

type Listing = BTreeMap<TopicName, Vec<DescribeLogDirsPartition>>;

pub(super) async fn describe_log_dirs(
    call: Call<'_>,
    request: DescribeLogDirsRequest,
    metadata: Guarded<'_, MetadataCache>,
    log_dirs: Guarded<'_, LogDirs>,
) -> DescribeLogDirsResponse {
    let permit = match call.cluster(Describe) {
        Ok(permit) => permit,
        Err(code) => return DescribeLogDirsResponse::default().with_error_code(code.code()),
    };
    let asked =
        request.topics.map(|all| by_topic(all.into_iter().map(|t| (t.topic, t.partitions))));
    let (known, dirs) = (metadata.open(permit).load(), log_dirs.open(permit));
    let futures =
        BTreeMap::from_iter(dirs.future_logs().into_iter().map(|it| (it.name.clone(), it)));
    let mut listings = BTreeMap::<&Path, Listing>::new();
    for topic in known.iter() {
        let is_wanted = |index: &i32| {
            asked
                .as_ref()
                .is_none_or(|asked| asked.get(&topic.name).is_some_and(|all| all.contains(index)))
        };
        let hosted = (0..)
            .zip(topic.partitions.iter())
            .filter(|(index, p)| p.hosted.is_some() && is_wanted(index));
        for (index, partition) in hosted {
            let (Ok(name), Ok(log)) =
                (LogName::new(&topic.name, index as u32), partition.await_health().transpose())
            else {
                continue;
            };
            let mut add = |dir, bytes: u64, future_lag: Option<u64>| {
                let described = DescribeLogDirsPartition::default()
                    .with_partition_index(index)
                    .with_partition_size(bytes as i64)
                    .with_offset_lag(future_lag.unwrap_or(0) as i64)
                    .with_is_future_key(future_lag.is_some());
                listings
                    .entry(dir)
                    .or_default()
                    .entry(topic.name.clone())
                    .or_default()
                    .push(described);
            };
            let (bytes, start, end) = log.map_or((0, 0, 0), |log| (log.bytes, log.start, log.end));
            // Among several directories, a partition of an internal topic has none until it is used.
            dirs.dir_of(&name).inspect(|dir| add(dir.path(), bytes, None));
            if let Some(future) = futures.get(&name) {
                add(
                    future.dir.path(),
                    future.bytes,
                    Some(end.saturating_sub(future.end.0.max(start))),
                );
            }
        }
    }
    let results =
        dirs.all().map(|dir| describe_dir(dir, listings.remove(dir.path()).unwrap_or_default()));
    DescribeLogDirsResponse::default().with_results(results.collect())
}

fn describe_dir(dir: &LogDir, listing: Listing) -> DescribeLogDirsResult {
    let result = DescribeLogDirsResult::default().with_log_dir(text(dir.path().to_string_lossy()));
    if dir.failure().is_some() {
        return result.with_error_code(Code::KafkaStorageError.code());
    }
    let [total, usable] = dir.space().map_or([-1; 2], |space| space.map(|bytes| bytes as i64));
    let topic = |(name, partitions)| {
        DescribeLogDirsTopic::default().with_name(name).with_partitions(partitions)
    };
    result
        .with_topics(listing.into_iter().map(topic).collect())
        .with_total_bytes(total)
        .with_usable_bytes(usable)
}

pub(super) async fn alter_replica_log_dirs(
    call: Call<'_>,
    request: AlterReplicaLogDirsRequest,
    metadata: Guarded<'_, MetadataCache>,
    log_dirs: Guarded<'_, LogDirs>,
) -> AlterReplicaLogDirsResponse {
    // As in Kafka, the last directory that is named for a partition counts.
    let mut wanted = BTreeMap::<&TopicName, BTreeMap<i32, &str>>::new();
    for (dir, topic) in
        request.dirs.iter().flat_map(|dir| dir.topics.iter().map(move |it| (dir, it)))
    {
        wanted
            .entry(&topic.name)
            .or_default()
            .extend(topic.partitions.iter().map(|&index| (index, &*dir.path)));
    }
    let opened = call
        .cluster(Alter)
        .map(|permit| (metadata.open(permit).load_full(), log_dirs.open(permit)));
    let results = wanted.into_iter().map(|(topic, partitions)| {
        let result = |(index, to)| {
            let begun = opened.as_ref().map_err(|code| *code).and_then(|(known, dirs)| {
                in_place(|| begin_move(known, dirs, (topic, index), Path::new(to)))
            });
            AlterReplicaLogDirPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(begun.err().map_or(0, |code| code.code()))
        };
        AlterReplicaLogDirTopicResult::default()
            .with_topic_name(topic.clone())
            .with_partitions(partitions.into_iter().map(result).collect())
    });
    AlterReplicaLogDirsResponse::default().with_results(results.collect())
}

fn begin_move(
    known: &Topics,
    dirs: &LogDirs,
    (topic, index): (&str, i32),
    to: &Path,
) -> Result<(), Code> {
    dirs.all().find(|dir| dir.path() == to).ok_or(Code::LogDirNotFound)?;
    let partition = known.partition(topic, index).ok().filter(|it| it.hosted.is_some());
    let replica = partition.ok_or(Code::ReplicaNotAvailable)?.create_replica().map_err(
        |error| match error.code {
            Code::NotLeaderOrFollower => Code::ReplicaNotAvailable,
            code => code,
        },
    )?;
    dirs.begin_move(replica.log().name(), to).map_err(|refusal| match refusal {
        MoveRefusal::NoSuchDir => Code::LogDirNotFound,
        MoveRefusal::NoSuchLog => Code::ReplicaNotAvailable,
        MoveRefusal::Storage(error) => {
            tracing::warn!("{topic}-{index} cannot be moved: {error}");
            Code::KafkaStorageError
        }
    })
}
