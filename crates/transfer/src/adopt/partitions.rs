//! Comparing each partition in Kafka's metadata with what the directory has.

use chiplog_cluster::{MAX_PARTITIONS, Metadata, NodeId, Partition};
use chiplog_log::LogName;
use chiplog_log::internal::Id;
use chiplog_log::internal::transfer::{Directory, LogFiles};

use super::broker::KafkaBroker;
use super::configs::ConfigCarrier;
use super::{Findings, cluster};
use crate::configs::log_config;
use crate::kraft::{self, KraftImage};
use crate::{Error, LogListings, Result, malformed, some_of};

/// Adds Kafka's topics to `metadata`, and returns the logs that belong to them.
pub(super) fn add_topics(
    image: &KraftImage,
    (broker, is_whole_cluster): (&KafkaBroker, bool),
    configs: &mut ConfigCarrier,
    metadata: &mut Metadata,
    findings: &mut Findings,
) -> Result<LogListings> {
    if image.topics.values().map(|topic| topic.partitions.len()).sum::<usize>() > MAX_PARTITIONS {
        return Err(Error::Refused(format!(
            "Kafka has more than {MAX_PARTITIONS} partitions, which is the most that chiplog supports"
        )));
    }
    let (node, logs, mut taken) = (broker.first().node_id(), &broker.logs, LogListings::new());
    for (&id, topic) in image.topics.iter().filter(|(_, topic)| !topic.partitions.is_empty()) {
        if !topic.partitions.keys().copied().eq(0..topic.partitions.len() as u32) {
            let reason = format!("Kafka's metadata lacks some partitions of topic {}", topic.name);
            return Err(malformed(broker.first().path(), reason));
        }
        let mut found = Vec::new();
        for (&index, partition) in &topic.partitions {
            let name = LogName::new(&topic.name, index)?;
            let log = logs.get(&name).filter(|log| belongs(log, id));
            let is_needed = !is_whole_cluster || partition.complete().contains(&node);
            let dir = log.and_then(|_| broker.dir_of(&name));
            if let Some(reason) = why_incomplete(partition, node, dir).filter(|_| is_needed) {
                findings.add_elsewhere(&name, reason);
            } else if is_whole_cluster
                && log
                    .and_then(|log| log.epoch)
                    .is_some_and(|epoch| epoch.0 > partition.leader_epoch)
            {
                return Err(Error::Refused(format!(
                    "{name} has a later leader epoch than the metadata log knows; give every broker a copy of the newest metadata log with --metadata-dir"
                )));
            }
            taken.extend(log.map(|log| (name, log.clone())));
            found.push((partition, log));
        }
        let was_compacted = found.iter().any(|(_, log)| log.is_some_and(|log| log.was_compacted));
        let own = configs.of_topic(&topic.name, image, was_compacted, findings);
        let compacts = log_config(&metadata.configs_with(&own))?.cleanup.compact;
        let partitions = found.into_iter().map(|(partition, log)| {
            if is_whole_cluster {
                return cluster::in_place(partition);
            }
            let written = log.and_then(|log| log.epoch).map_or(0, |epoch| epoch.0);
            let (epoch, factor) =
                (partition.leader_epoch.max(written), partition.replication_factor());
            let alone = Partition::alone(NodeId(node), epoch, factor);
            // It may have been copied from another broker, with gaps in its last segment too.
            Partition { was_replicated: alone.was_replicated || compacts || was_compacted, ..alone }
        });
        metadata.add(topic.name.clone(), id, own, partitions.collect());
    }

    let strays = logs.keys().filter(|name| !taken.contains_key(name));
    let (strays, full): (Vec<_>, Vec<_>) = strays.partition(|name| logs[name].bytes() == 0);
    full.into_iter().for_each(|name| findings.add_unknown(name));
    if !strays.is_empty() {
        findings.notes.push(format!(
            "These empty partitions belong to no topic in Kafka's metadata, and the first start will set them aside: {}.",
            some_of(&strays)
        ));
    }
    Ok(taken)
}

/// Kafka writes the topic id only just before the first record, and before 2.8 not at all.
pub(super) fn belongs(log: &LogFiles, topic: Id) -> bool {
    log.topic_id.is_none_or(|id| id == topic)
}

/// Why the broker `node` may lack records of a partition, if it may.
fn why_incomplete(
    partition: &kraft::KraftPartition,
    node: i32,
    found_in: Option<&Directory>,
) -> Option<String> {
    if !partition.replicas.contains(&node) {
        Some("(on other brokers)".into())
    } else if found_in.is_none() {
        Some("(in another log directory of this broker, or lost)".into())
    } else if found_in.is_some_and(|dir| partition.is_in_other_than(dir)) {
        Some("(found here, but Kafka's metadata places them in another log directory)".into())
    } else if partition.replicas.len() > 1 && !partition.complete().contains(&node) {
        Some(format!(
            "(this broker was not in the ISR; brokers {:?} have all records)",
            partition.complete()
        ))
    } else {
        None
    }
}
