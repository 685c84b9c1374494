//! Holding what the metadata says of each partition against what the directory has.

use chiplog_cluster::{MAX_PARTITIONS, Metadata, NodeId, Partition};
use chiplog_log::transfer::{Directory, Listing};
use chiplog_log::{Id, LogName};

use super::Findings;
use super::configs::Carrier;
use crate::configs::log_config;
use crate::kraft::{self, Image};
use crate::{Error, Logs, Result, malformed, some_of};

/// Adds Kafka's topics to `metadata`, and returns the logs that belong to them.
pub(super) fn take(
    image: &Image,
    directory: &Directory,
    logs: &Logs,
    configs: &mut Carrier,
    metadata: &mut Metadata,
    findings: &mut Findings,
) -> Result<Logs> {
    if image.topics.values().map(|topic| topic.partitions.len()).sum::<usize>() > MAX_PARTITIONS {
        return Err(Error::Refused(format!("chiplog has at most {MAX_PARTITIONS} partitions")));
    }
    let (node, mut taken) = (directory.node_id(), Logs::new());
    for (&id, topic) in image.topics.iter().filter(|(_, topic)| !topic.partitions.is_empty()) {
        if !topic.partitions.keys().copied().eq(0..topic.partitions.len() as u32) {
            let reason = format!("its metadata lacks partitions of {}", topic.name);
            return Err(malformed(directory.path(), reason));
        }
        let mut found = Vec::new();
        for (&index, partition) in &topic.partitions {
            let name = LogName::new(&topic.name, index)?;
            let log = logs.get(&name).filter(|log| belongs(log, id));
            if let Some(reason) = lack(partition, log.is_some(), directory) {
                findings.lives_elsewhere(&name, reason);
            }
            taken.extend(log.map(|log| (name, log.clone())));
            found.push((partition, log));
        }
        let was_compacted = found.iter().any(|(_, log)| log.is_some_and(|log| log.was_compacted));
        let own = configs.of_topic(&topic.name, image, was_compacted, findings);
        let compacts = log_config(&metadata.configs_with(&own))?.cleanup.compact;
        let partitions = found.into_iter().map(|(partition, log)| {
            let written = log.and_then(|log| log.epoch).map_or(0, |epoch| epoch.0);
            let (epoch, factor) = (partition.epoch.max(written), partition.replication_factor());
            let alone = Partition::alone(NodeId(node), epoch, factor);
            // It may have been copied from another broker, with gaps in its last segment too.
            Partition { shared: alone.shared || compacts || was_compacted, ..alone }
        });
        metadata.add(topic.name.clone(), id, own, partitions.collect());
    }

    let strays = logs.keys().filter(|name| !taken.contains_key(name));
    let (strays, full): (Vec<_>, Vec<_>) = strays.partition(|name| logs[name].bytes() == 0);
    full.into_iter().for_each(|name| findings.is_unknown(name));
    if !strays.is_empty() {
        findings.notes.push(format!(
            "These belong to no topic of Kafka's, and the first start sets them aside: {}.",
            some_of(&strays)
        ));
    }
    Ok(taken)
}

/// Kafka writes the id only before the first record, and before 2.8 not at all.
pub(super) fn belongs(log: &Listing, topic: Id) -> bool {
    log.topic_id.is_none_or(|id| id == topic)
}

/// Why the directory may lack records of a partition, if it may.
fn lack(partition: &kraft::Partition, is_here: bool, directory: &Directory) -> Option<String> {
    let node = directory.node_id();
    if !partition.replicas.contains(&node) {
        Some("(on other brokers)".into())
    } else if !is_here {
        Some("(in another log directory of this broker, or lost)".into())
    } else if partition.is_in_other_than(directory) {
        Some("(here, but Kafka's metadata has them in another log directory)".into())
    } else if partition.replicas.len() > 1 && !partition.complete().contains(&node) {
        Some(format!("(out of sync here, and complete on brokers {:?})", partition.complete()))
    } else {
        None
    }
}
