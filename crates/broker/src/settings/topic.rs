//! A topic's configs, laid over the broker's defaults.

use chiplog_cluster::Configs;
use chiplog_log::{ConfigError, LogConfig, Setting, ValueKind};

use super::Settings;

/// A topic config that does nothing in Kafka either, while a feature that chiplog lacks is off:
/// tiered storage, a rate for throttled replicas, or share groups. It is checked and stored.
pub(crate) struct Dormant {
    pub name: &'static str,
    pub default: &'static str,
    syntax: Syntax,
}

#[derive(Clone, Copy)]
enum Syntax {
    Boolean,
    /// The switch of tiered storage, which Kafka too refuses to turn on where there is none.
    False,
    AtLeast(i64),
    Replicas,
}

/// The configs of the features that are off.
pub(crate) const OFF: &[Dormant] = &[
    Dormant::new("remote.storage.enable", "false", Syntax::False),
    Dormant::new("remote.log.copy.disable", "false", Syntax::Boolean),
    Dormant::new("remote.log.delete.on.disable", "false", Syntax::Boolean),
    Dormant::new("remote.copy.lag.bytes", "-1", Syntax::AtLeast(-1)),
    Dormant::new("remote.copy.lag.ms", "0", Syntax::AtLeast(-1)),
    Dormant::new("local.retention.bytes", "-2", Syntax::AtLeast(-2)),
    Dormant::new("local.retention.ms", "-2", Syntax::AtLeast(-2)),
    Dormant::new("leader.replication.throttled.replicas", "", Syntax::Replicas),
    Dormant::new("follower.replication.throttled.replicas", "", Syntax::Replicas),
    Dormant::new("errors.deadletterqueue.group.enable", "false", Syntax::Boolean),
];

/// Topic configs that Kafka 4 has removed.
const OBSOLETE: [&str; 3] = [
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.difference.max.ms",
];

impl Dormant {
    const fn new(name: &'static str, default: &'static str, syntax: Syntax) -> Self {
        Self { name, default, syntax }
    }

    fn named(name: &str) -> Option<&'static Self> {
        OFF.iter().find(|dormant| dormant.name == name)
    }

    pub fn kind(&self) -> ValueKind {
        match self.syntax {
            Syntax::Boolean | Syntax::False => ValueKind::Boolean,
            Syntax::AtLeast(_) => ValueKind::Long,
            Syntax::Replicas => ValueKind::List,
        }
    }

    /// Checks a value, and returns it in the spelling that it is described in.
    fn normalized(&self, value: &str) -> Result<String, ConfigError> {
        let text = value.trim().to_ascii_lowercase();
        let (taken, expected) = match self.syntax {
            Syntax::Boolean => {
                (text.parse::<bool>().is_ok().then_some(text), "true or false".into())
            }
            Syntax::False => (
                (text == "false").then_some(text),
                "false, because chiplog has no tiered storage".into(),
            ),
            Syntax::AtLeast(least) => (
                text.parse::<i64>().ok().filter(|&n| n >= least).map(|n| n.to_string()),
                format!("a whole number from {least} to {}", i64::MAX),
            ),
            Syntax::Replicas => (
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

impl Settings {
    /// The settings of a topic that has these configs of its own.
    pub(crate) fn log_config(&self, configs: &Configs) -> Result<LogConfig, ConfigError> {
        let mut config = self.log.clone();
        for (name, value) in configs {
            match Dormant::named(name) {
                None if OBSOLETE.contains(&name.as_str()) => {
                    return Err(ConfigError::new(format!(
                        "{name} is obsolete, as it is in Kafka 4; leave it out"
                    )));
                }
                None => config.set(name, value)?,
                Some(dormant) => _ = dormant.normalized(value)?,
            }
        }
        config.check().map(|()| config)
    }

    /// Checks a topic's configs, and returns them in the spelling that they are described in.
    pub(crate) fn normalized(&self, mut configs: Configs) -> Result<Configs, ConfigError> {
        let config = self.log_config(&configs)?;
        for (name, value) in &mut configs {
            if let Some(setting) = Setting::named(name) {
                *value = setting.get(&config);
            } else if let Some(dormant) = Dormant::named(name) {
                *value = dormant.normalized(value)?;
            }
        }
        Ok(configs)
    }
}
