//! A topic's configs, laid over the broker's defaults.

use std::sync::Once;

use chiplog_cluster::Configs;
use chiplog_log::internal::{Setting, ValueKind};
use chiplog_log::{ConfigError, LogConfig};

/// A topic config that does nothing in Kafka either, while a feature that chiplog lacks is off:
/// tiered storage, a rate for throttled replicas, or share groups. It is checked and stored.
pub(crate) struct InactiveConfig {
    pub name: &'static str,
    pub default: &'static str,
    syntax: InactiveSyntax,
}

#[derive(Clone, Copy)]
enum InactiveSyntax {
    Boolean,
    /// The switch of tiered storage, which Kafka too refuses to turn on where there is none.
    False,
    AtLeast(i64),
    Replicas,
}

/// The configs of the features that are off.
pub(crate) const INACTIVE: &[InactiveConfig] = &[
    InactiveConfig::new("remote.storage.enable", "false", InactiveSyntax::False),
    InactiveConfig::new("remote.log.copy.disable", "false", InactiveSyntax::Boolean),
    InactiveConfig::new("remote.log.delete.on.disable", "false", InactiveSyntax::Boolean),
    InactiveConfig::new("remote.copy.lag.bytes", "-1", InactiveSyntax::AtLeast(-1)),
    InactiveConfig::new("remote.copy.lag.ms", "0", InactiveSyntax::AtLeast(-1)),
    InactiveConfig::new("local.retention.bytes", "-2", InactiveSyntax::AtLeast(-2)),
    InactiveConfig::new("local.retention.ms", "-2", InactiveSyntax::AtLeast(-2)),
    InactiveConfig::new("leader.replication.throttled.replicas", "", InactiveSyntax::Replicas),
    InactiveConfig::new("follower.replication.throttled.replicas", "", InactiveSyntax::Replicas),
    InactiveConfig::new("errors.deadletterqueue.group.enable", "false", InactiveSyntax::Boolean),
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

impl InactiveConfig {
    const fn new(name: &'static str, default: &'static str, syntax: InactiveSyntax) -> Self {
        Self { name, default, syntax }
    }

    fn named(name: &str) -> Option<&'static Self> {
        INACTIVE.iter().find(|inactive| inactive.name == name)
    }

    pub fn kind(&self) -> ValueKind {
        match self.syntax {
            InactiveSyntax::Boolean | InactiveSyntax::False => ValueKind::Boolean,
            InactiveSyntax::AtLeast(_) => ValueKind::Long,
            InactiveSyntax::Replicas => ValueKind::List,
        }
    }

    /// Checks a value, and returns it in the spelling that it is described in.
    fn normalized(&self, value: &str) -> Result<String, ConfigError> {
        let text = value.trim().to_ascii_lowercase();
        let (taken, expected) = match self.syntax {
            InactiveSyntax::Boolean => {
                (text.parse::<bool>().is_ok().then_some(text), "true or false".into())
            }
            InactiveSyntax::False => (
                (text == "false").then_some(text),
                "false, because chiplog has no tiered storage".into(),
            ),
            InactiveSyntax::AtLeast(least) => (
                text.parse::<i64>().ok().filter(|&n| n >= least).map(|n| n.to_string()),
                format!("a whole number from {least} to {}", i64::MAX),
            ),
            InactiveSyntax::Replicas => (
                replicas(&text),
                "*, or PARTITION:BROKER pairs with commas between, in 32,767 bytes".into(),
            ),
        };
        taken.ok_or_else(|| ConfigError::invalid(self.name, value, &expected))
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
        match InactiveConfig::named(name) {
            None => config.set(name, value)?,
            Some(inactive) => _ = inactive.normalized(value)?,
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
        } else if let Some(inactive) = InactiveConfig::named(name) {
            *value = inactive.normalized(value)?;
        }
    }
    Ok(configs)
}
