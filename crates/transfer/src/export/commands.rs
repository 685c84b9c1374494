//! What Kafka must know before it is given partitions, and the commands that tell it.

use std::fmt;

use chiplog_cluster::{Configs, Metadata, Topic};
use chiplog_coordinator::SHARE_STATES;
use chiplog_log::internal::transfer::Directory;

use crate::configs::{BY_AGE, BY_SIZE, POLICY, keep_everything, log_config};
use crate::kraft::{self, KraftImage};
use crate::{Error, LogListings, Result, some_of};

/// The least that Kafka 4 takes for `segment.bytes`.
const SMALLEST_SEGMENT: u64 = 1 << 20;
/// Without these, Kafka's defaults would delete what we kept.
const VITAL: [&str; 3] = [POLICY, BY_AGE, BY_SIZE];
/// Those of Kafka's defaults for them that delete nothing.
const DEFAULTS: [(&str, &str); 2] = [(POLICY, "delete"), (BY_SIZE, "-1")];

/// A call of one of Kafka's scripts. It prints as a shell takes it.
#[derive(Debug)]
pub struct KafkaCommand(pub Vec<String>);

impl fmt::Display for KafkaCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names and values have been checked, and brackets are all that a shell would read.
        let quoted =
            |word: &String| if word.contains('[') { format!("'{word}'") } else { word.clone() };
        f.write_str(&Vec::from_iter(self.0.iter().map(quoted)).join(" "))
    }
}

pub(super) fn needed(
    metadata: &Metadata,
    logs: &LogListings,
    image: &KraftImage,
    target: &Directory,
) -> Result<Vec<KafkaCommand>> {
    let (node, mut commands, mut misfits) = (target.node_id(), Vec::new(), Vec::new());
    let call = |script: &str, rest: String| {
        let words = format!("{script} --bootstrap-server {} {rest}", address(image, node));
        KafkaCommand(words.split(' ').map(Into::into).collect())
    };
    let mut topics = Vec::from_iter(metadata.topics.values());
    topics.sort_by_key(|topic| &topic.name);
    for topic in topics {
        let (name, count, configs) =
            (&topic.name, topic.partitions.len(), for_kafka(metadata, topic, logs));
        let Some(theirs) = image.topic_named(name) else {
            let placement = match image.brokers.len() {
                ..=1 => format!("--partitions {count} --replication-factor 1"),
                _ => format!("--replica-assignment {}", vec![node.to_string(); count].join(",")),
            };
            let configs: String =
                configs.iter().map(|(k, v)| format!(" --config {k}={v}")).collect();
            commands.push(call(
                "kafka-topics.sh",
                format!("--create --topic={name} {placement}{configs}"),
            ));
            continue;
        };
        misfits.extend(misfit(theirs, count, target).map(|reason| format!("{name} {reason}")));
        let given = metadata.configs_with(&topic.configs);
        let changes = changes(&configs, &given, image.topic_configs.get(name));
        if !changes.is_empty() {
            let rest = format!("--alter --topic={name} --add-config {}", changes.join(","));
            commands.push(call("kafka-configs.sh", rest));
        }
    }
    if !misfits.is_empty() {
        return Err(Error::Refused(format!(
            "some topics in Kafka cannot receive the export: {}; delete those topics in Kafka, and then run the export again to get the commands that create them",
            some_of(&misfits)
        )));
    }
    Ok(commands)
}

/// The configs to set on a topic that Kafka already has, with `theirs`, so that Kafka deletes nothing
/// which we keep. `given` are those of `ours` that were set explicitly.
fn changes(ours: &Configs, given: &Configs, theirs: Option<&Configs>) -> Vec<String> {
    let meaning = |key: &str, value: &str| log_config(&[(key.into(), value.into())].into()).ok();
    let is_needed = |key: &str, value: &str| match theirs.and_then(|theirs| theirs.get(key)) {
        Some(theirs) => meaning(key, theirs) != meaning(key, value),
        // The broker's own default for these has applied to this topic before, so it may stay.
        None => given.contains_key(key) || !DEFAULTS.contains(&(key, value)),
    };
    let vital =
        ours.iter().filter(|(key, value)| VITAL.contains(&key.as_str()) && is_needed(key, value));
    // Only in brackets can a value have commas.
    let pair = |(key, value): (&String, &String)| match value.contains(',') {
        true => format!("{key}=[{value}]"),
        false => format!("{key}={value}"),
    };
    vital.map(pair).collect()
}

/// Why Kafka's topic cannot take ours, if it cannot.
fn misfit(theirs: &kraft::KraftTopic, count: usize, target: &Directory) -> Option<String> {
    let (node, all) = (target.node_id(), || theirs.partitions.values());
    if theirs.partitions.len() != count {
        Some(format!("has {} partitions in Kafka but {count} in chiplog", theirs.partitions.len()))
    } else if all().any(|partition| partition.replicas != [node]) {
        // An empty replica could lead, and have this one truncated.
        Some(format!("has replicas on brokers other than broker {node}"))
    } else {
        let is_elsewhere = all().any(|partition| partition.is_in_other_than(target));
        is_elsewhere.then(|| "has partitions in another log directory".into())
    }
}

/// The topic's configs, as far as Kafka has them, and such that its defaults delete nothing.
fn for_kafka(metadata: &Metadata, topic: &Topic, logs: &LogListings) -> Configs {
    let mut configs = metadata.configs_with(&topic.configs);
    let was_compacted =
        logs.iter().any(|(name, log)| name.topic() == topic.name && log.was_compacted);
    keep_everything(&mut configs, &Configs::new(), was_compacted);
    // Kafka takes an empty policy only from 4.2 on. It trims its share state itself, and must not compact it.
    if configs.get(POLICY).is_some_and(String::is_empty) || topic.name == SHARE_STATES {
        configs.extend(
            [(POLICY, "delete"), (BY_AGE, "-1"), (BY_SIZE, "-1")]
                .map(|(k, v)| (k.into(), v.into())),
        );
    }
    configs.entry(POLICY.into()).or_insert("delete".into());
    if let Some(size) = configs.get_mut("segment.bytes") {
        *size = size.parse().unwrap_or(0).max(SMALLEST_SEGMENT).to_string();
    }
    configs.retain(|name, _| {
        (chiplog_log::internal::Setting::named(name).is_some() || name.starts_with("errors."))
            && !["durability", "validation"].contains(&name.as_str())
            // Kafka gets the whole history on its disk.
            && !["local.", "remote."].iter().any(|family| name.starts_with(family))
    });
    configs
}

fn address(image: &KraftImage, node: i32) -> String {
    let is_plain = |host: &str| {
        !host.is_empty()
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
    };
    let listener = image.brokers.get(&node).and_then(|all| all.iter().find(|l| is_plain(&l.host)));
    listener
        .map_or("localhost:9092".into(), |listener| format!("{}:{}", listener.host, listener.port))
}
