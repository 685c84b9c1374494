//! Carrying configs over, so that nothing is deleted here which Kafka would have kept.
//!
//! Whatever decides about deletion is written on each topic, because the broker may be started
//! with other settings than Kafka had.

use std::collections::BTreeMap;

use chiplog_cluster::Configs;
use chiplog_coordinator::{INTERNAL, INTERNAL_CONFIGS};
use chiplog_log::internal::Setting;
use chiplog_log::{ConfigError, LogConfig};

use super::Findings;
use crate::configs::{BY_AGE, BY_SIZE, POLICY, keep_everything};
use crate::kraft::KraftImage;
use crate::{Error, Result, some_of};

const DELETING: [&str; 5] =
    [POLICY, BY_AGE, BY_SIZE, "delete.retention.ms", "min.compaction.lag.ms"];
const KAFKAS_RETENTION: i64 = 7 * 24 * 3_600_000;

pub(super) struct ConfigCarrier {
    /// What holds for every topic without its own.
    pub cluster: Configs,
    /// Those of [`DELETING`] that `server.properties` gives, if that is known.
    broker: Option<Configs>,
    /// The topics that get unlimited retention, because theirs is unknown.
    unlimited: Vec<String>,
    /// The topics that Kafka compacted, but for which no known config enables compaction.
    uncompacted: Vec<String>,
    /// For each config that is left behind, the topics that had it.
    dropped: BTreeMap<String, Vec<String>>,
}

/// Adds a config to `to` in its canonical spelling, if it is valid together with `beneath` and `to`.
fn insert_if_valid(
    to: &mut Configs,
    beneath: &Configs,
    name: &str,
    value: &str,
) -> Result<(), ConfigError> {
    // To Kafka, any size below zero means no limit.
    let value = if name == BY_SIZE && value.trim().starts_with('-') { "-1" } else { value };
    let mut config = LogConfig::default();
    let earlier = beneath.iter().chain(&*to).map(|(name, value)| (name.as_str(), value.as_str()));
    earlier.chain([(name, value)]).try_for_each(|(name, value)| config.set(name, value))?;
    config.check()?;
    to.extend(Setting::named(name).map(|setting| (name.into(), setting.get(&config))));
    Ok(())
}

impl ConfigCarrier {
    pub fn new(
        image: &KraftImage,
        node: i32,
        settings: Option<&Configs>,
        findings: &mut Findings,
    ) -> Result<Self> {
        let set_on = |broker: &str| image.broker_configs.get(broker).into_iter().flatten();
        let dynamic = BTreeMap::from_iter(set_on("").chain(set_on(&node.to_string())));
        let (mut cluster, mut others) = (Configs::new(), Vec::new());
        for (name, value) in dynamic {
            let setting = Setting::ALL.iter().find(|setting| setting.broker_name == name);
            // Kafka writes its default there by itself, and ours is safer.
            let is_default = (name.as_str(), value.as_str()) == ("min.insync.replicas", "1");
            let is_taken =
                |s: &Setting| insert_if_valid(&mut cluster, &Configs::new(), s.name, value).is_ok();
            if !is_default && !setting.is_some_and(is_taken) {
                // Not the value, which may be a password.
                others.push(name.as_str());
            }
        }
        if !others.is_empty() {
            let names = others.join(", ");
            findings
                .not_carried
                .push(format!("broker settings that were changed while Kafka ran: {names}"));
        }
        let broker = settings.map(deleting_settings).transpose()?;
        let (unlimited, uncompacted, dropped) = Default::default();
        Ok(Self { cluster, broker, unlimited, uncompacted, dropped })
    }

    pub fn of_topic(
        &mut self,
        topic: &str,
        image: &KraftImage,
        was_compacted: bool,
        findings: &mut Findings,
    ) -> Configs {
        let (mut own, given) = (Configs::new(), image.topic_configs.get(topic));
        for (name, value) in given.into_iter().flatten() {
            let is_on = value.trim().eq_ignore_ascii_case("true");
            match name.strip_prefix("internal.").unwrap_or(name) {
                "remote.storage.enable" if is_on => {
                    findings.add_elsewhere(topic, "(in remote storage)")
                }
                "remote.storage.enable" => {}
                name @ "errors.deadletterqueue.group.enable" => {
                    _ = own.insert(name.into(), is_on.to_string())
                }
                // Kafka's `internal.` variant, which is for tests, sorts first and wins.
                name if own.contains_key(name) => {}
                name if insert_if_valid(&mut own, &self.cluster, name, value).is_ok() => {}
                _ => self.dropped.entry(format!("{name}={value}")).or_default().push(topic.into()),
            }
        }
        if INTERNAL.contains(&topic) {
            own.extend(INTERNAL_CONFIGS.map(|(name, value)| (name.into(), value.into())));
            // Kafka's default for these topics.
            own.entry("segment.bytes".into()).or_insert((100 << 20).to_string());
        }
        match &self.broker {
            Some(broker) => {
                for (name, value) in
                    broker.iter().filter(|(name, _)| !self.cluster.contains_key(*name))
                {
                    if !own.contains_key(name) {
                        // This fails only for a minimum lag above the topic's maximum, which Kafka would not honour either.
                        let _ = insert_if_valid(&mut own, &self.cluster, name, value);
                    }
                }
            }
            None => {
                if was_compacted && !own.contains_key(POLICY) && !self.cluster.contains_key(POLICY)
                {
                    self.uncompacted.push(topic.into());
                }
                if keep_everything(&mut own, &self.cluster, was_compacted) {
                    self.unlimited.push(topic.into());
                }
            }
        }
        own
    }

    /// `has_configs` says that Kafka's metadata was found.
    pub fn finish(mut self, has_configs: bool, findings: &mut Findings) {
        for (config, mut topics) in self.dropped {
            topics.sort();
            findings
                .not_carried
                .push(format!("the topic config {config} on {}", topics.join(", ")));
        }
        [&mut self.unlimited, &mut self.uncompacted].into_iter().for_each(|topics| topics.sort());
        let (cause, cure) = match has_configs {
            true => (
                "they have no retention of their own and the broker's is unknown",
                "adopt again with --config server.properties, or set their retention",
            ),
            false => ("their configs were in ZooKeeper", "set their retention"),
        };
        if !self.unlimited.is_empty() {
            findings.notes.push(format!(
                "These topics will keep all their records, because {cause}: {}. To limit them, {cure} with `chiplog topic alter`.",
                some_of(&self.unlimited)
            ));
        }
        if !self.uncompacted.is_empty() {
            findings.notes.push(format!(
                "Kafka compacted these topics, but chiplog will not compact them until you set cleanup.policy=compact with `chiplog topic alter`: {}.",
                self.uncompacted.join(", ")
            ));
        }
    }
}

/// What `server.properties` says about deletion, by the names of topic configs.
fn deleting_settings(settings: &Configs) -> Result<Configs> {
    let wrong = |name: &str, fault: &dyn std::fmt::Display| {
        Error::Refused(format!("{name} in the --config file: {fault}"))
    };
    let units = [
        ("log.retention.ms", 1),
        ("log.retention.minutes", 60_000),
        ("log.retention.hours", 3_600_000),
    ];
    let finest = units.into_iter().find_map(|(name, unit)| Some((name, unit, settings.get(name)?)));
    let millis = finest.map_or(Ok(KAFKAS_RETENTION), |(name, unit, text)| {
        let count =
            text.trim().parse().map_err(|_| wrong(name, &format!("{text:?} is not a number")));
        count.map(|count: i64| count.saturating_mul(unit).max(-1))
    })?;

    let mut configs = Configs::from([(BY_AGE.into(), millis.to_string())]);
    for setting in DELETING.into_iter().filter(|&name| name != BY_AGE).filter_map(Setting::named) {
        if let Some(value) = settings.get(setting.broker_name) {
            insert_if_valid(&mut configs, &Configs::new(), setting.name, value)
                .map_err(|fault| wrong(setting.broker_name, &fault))?;
        }
    }
    Ok(configs)
}
