//! What can be told of Kafka's metadata from a directory alone, when that was in ZooKeeper.

use std::collections::BTreeMap;

use chiplog_cluster::MAX_PARTITIONS;
use chiplog_coordinator::INTERNAL;
use chiplog_log::internal::Id;

use super::broker::KafkaBroker;
use super::{AdoptOptions, Findings};
use crate::kraft::{KraftImage, KraftPartition, KraftTopic};
use crate::{Error, Result};

/// No Kafka has assigned this many producer ids.
const FIRST_PRODUCER_ID: i64 = 1 << 40;
/// Clients may have seen epochs that ZooKeeper gave out while the broker stopped.
const EPOCH_MARGIN: i32 = 10;
/// The partitions of an internal topic, by Kafka's default.
const INTERNAL_PARTITIONS: u32 = 50;

pub(super) fn guess(
    broker: &KafkaBroker,
    options: &AdoptOptions,
    findings: &mut Findings,
) -> Result<KraftImage> {
    let mut topics = BTreeMap::<&str, (Option<Id>, BTreeMap<u32, i32>)>::new();
    for (name, log) in &broker.logs {
        let (id, epochs) = topics.entry(name.topic()).or_default();
        *id = id.or(log.topic_id);
        epochs.insert(name.partition(), log.epoch.map_or(0, |epoch| epoch.0));
    }
    let mut image = KraftImage { next_producer_id: FIRST_PRODUCER_ID, ..KraftImage::default() };
    for (name, (id, epochs)) in topics {
        let mut count = epochs.keys().last().map_or(0, |last| last + 1);
        if count as usize > MAX_PARTITIONS {
            return Err(Error::Refused(format!(
                "topic {name} has more than {MAX_PARTITIONS} partitions, which is the most that chiplog supports"
            )));
        } else if INTERNAL.contains(&name) && epochs.len() < count as usize {
            // A group's partition is computed from this count, and the last partitions may be missing too.
            count = count.max(INTERNAL_PARTITIONS);
        }
        let partition = |index| {
            let epoch = epochs.get(&index).unwrap_or(&0).saturating_add(EPOCH_MARGIN);
            let replicas = Vec::from_iter(epochs.get(&index).map(|_| broker.first().node_id()));
            (index, KraftPartition { replicas, leader_epoch: epoch, ..KraftPartition::default() })
        };
        let topic =
            KraftTopic { name: name.into(), partitions: (0..count).map(partition).collect() };
        let id = id.filter(|id| !image.topics.contains_key(id));
        image.topics.insert(id.unwrap_or_else(Id::random), topic);
    }

    let setting = |name| options.settings.as_ref().and_then(|all| all.get(name));
    if setting("log.dirs")
        .is_some_and(|dirs| dirs.trim_end_matches(',').split(',').count() > broker.dirs.len())
    {
        findings.add_elsewhere("topics", "(in the other directories of log.dirs)");
    }
    if broker.other_directories()?.iter().any(|name| name == "remote-log-index-cache") {
        findings.add_elsewhere("old segments", "(in remote storage)");
    }
    findings.not_carried.push(
        "the metadata in ZooKeeper: topic configs, replica counts, ACLs, users and quotas".into(),
    );
    findings.notes.push(
        "Kafka's metadata was in ZooKeeper, so the topics were found from the partition directories alone. This directory does not show whether other brokers had more partitions or newer records.".into(),
    );
    Ok(image)
}
