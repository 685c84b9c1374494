//! A topic's configs, laid over the broker's defaults.

use std::sync::Once;

use chiplog_cluster::{COPY_DISABLED, Configs, DELETE_ON_DISABLE, TIERED, ThrottleSide};
use chiplog_log::internal::{Setting, ValueKind};
use chiplog_log::{ConfigError, LogConfig};

pub(crate) const TAKES_LETTERS: &str = "errors.deadletterqueue.group.enable";

/// A topic config that the engine does not know, and that has no default among the broker's settings.
pub(crate) struct TopicOnlyConfig {
    pub name: &'static str,
    pub default: &'static str,
    pub doc: &'static str,
    syntax: Syntax,
}

#[derive(Clone, Copy)]
enum Syntax {
    Boolean,
    Replicas,
}

pub(crate) const TOPIC_ONLY: &[TopicOnlyConfig] = &[
    TopicOnlyConfig::switch(
        TIERED,
        "Whether the topic's history is kept in the bucket. The default is true if the cluster has a bucket.",
    ),
    TopicOnlyConfig::switch(
        COPY_DISABLED,
        "Whether uploads are stopped. What the bucket has can still be read, and retention still deletes it.",
    ),
    TopicOnlyConfig::switch(
        DELETE_ON_DISABLE,
        "Whether setting remote.storage.enable to false may delete the topic's history in the bucket.",
    ),
    TopicOnlyConfig::replicas(
        ThrottleSide::Leader.replicas_config(),
        "The replicas that send no faster than their node's leader.replication.throttled.rate.",
    ),
    TopicOnlyConfig::replicas(
        ThrottleSide::Follower.replicas_config(),
        "The replicas that receive no faster than their node's follower.replication.throttled.rate.",
    ),
    TopicOnlyConfig::switch(
        TAKES_LETTERS,
        "Whether share groups may write dead letters to the topic.",
    ),
];

/// Topic configs that only some releases of Kafka have, each with those that it sets here.
const RENAMED: [(&str, &[&str]); 4] = [
    ("internal.segment.bytes", &["segment.bytes"]),
    ("message.downconversion.enable", &[]),
    ("message.format.version", &[]),
    (
        "message.timestamp.difference.max.ms",
        &["message.timestamp.before.max.ms", "message.timestamp.after.max.ms"],
    ),
];

/// The topic configs that a request sets when it gives `name`. A config that it `has` by its own
/// name is not set by another.
pub(crate) fn current_names(name: &str, has: impl Fn(&str) -> bool) -> Vec<&str> {
    static WARNINGS: [Once; RENAMED.len()] = [const { Once::new() }; RENAMED.len()];
    let Some(place) = RENAMED.iter().position(|(old, _)| *old == name) else { return vec![name] };
    if RENAMED[place].1.is_empty() {
        WARNINGS[place].call_once(|| {
            tracing::warn!("the topic config {name} has no effect in chiplog, and is ignored");
        });
    }
    RENAMED[place].1.iter().copied().filter(|current| !has(current)).collect()
}

impl TopicOnlyConfig {
    const fn switch(name: &'static str, doc: &'static str) -> Self {
        Self { name, default: "false", doc, syntax: Syntax::Boolean }
    }

    const fn replicas(name: &'static str, doc: &'static str) -> Self {
        Self { name, default: "", doc, syntax: Syntax::Replicas }
    }

    fn named(name: &str) -> Option<&'static Self> {
        TOPIC_ONLY.iter().find(|config| config.name == name)
    }

    pub fn kind(&self) -> ValueKind {
        match self.syntax {
            Syntax::Boolean => ValueKind::Boolean,
            Syntax::Replicas => ValueKind::List,
        }
    }

    /// Checks a value, and returns it in the spelling that it is described in.
    fn normalized(&self, value: &str) -> Result<String, ConfigError> {
        let text = value.trim().to_ascii_lowercase();
        let (taken, expected) = match self.syntax {
            Syntax::Boolean => (text.parse::<bool>().is_ok().then_some(text), "true or false"),
            Syntax::Replicas => (
                replicas(&text),
                "*, or PARTITION:BROKER pairs with commas between, in 32,767 bytes",
            ),
        };
        taken.ok_or_else(|| ConfigError::invalid(self.name, value, expected))
    }
}

fn replicas(text: &str) -> Option<String> {
    let is_number = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_digit());
    let is_pair =
        |word: &&str| word.split_once(':').is_some_and(|(a, b)| is_number(a) && is_number(b));
    let words = Vec::from_iter(text.split(',').map(str::trim).filter(|word| !word.is_empty()));
    let list = (words == ["*"] || words.iter().all(is_pair)).then(|| words.join(","));
    // Appending could otherwise make a list that no response has room for.
    list.filter(|list| list.len() <= i16::MAX as usize)
}

/// The configuration of a topic that has these `configs` of its own.
pub(crate) fn overlay(defaults: &LogConfig, configs: &Configs) -> Result<LogConfig, ConfigError> {
    let mut config = defaults.clone();
    for (name, value) in configs {
        match TopicOnlyConfig::named(name) {
            None => config.set(name, value)?,
            Some(other) => _ = other.normalized(value)?,
        }
    }
    config.check().map(|()| config)
}

/// Checks a topic's configs, and returns them in the spelling that they are described in.
pub(crate) fn normalized(
    defaults: &LogConfig,
    mut configs: Configs,
) -> Result<Configs, ConfigError> {
    let config = overlay(defaults, &configs)?;
    for (name, value) in &mut configs {
        if let Some(setting) = Setting::named(name) {
            *value = setting.get(&config);
        } else if let Some(other) = TopicOnlyConfig::named(name) {
            *value = other.normalized(value)?;
        }
    }
    Ok(configs)
}
