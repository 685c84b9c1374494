//! A topic's configs, laid over the broker's defaults.

use chiplog_cluster::Configs;
use chiplog_log::{ConfigError, LogConfig, Setting, ValueKind};

use super::Settings;

/// Kafka's topic configs for features that chiplog lacks, each with the value that turns it off.
/// Tools that copy a topic's configs send these, so that one value is taken.
pub(crate) const OFF: &[(&str, &str, ValueKind)] = &[
    ("remote.storage.enable", "false", ValueKind::Boolean),
    ("remote.log.copy.disable", "false", ValueKind::Boolean),
    ("remote.log.delete.on.disable", "false", ValueKind::Boolean),
    ("remote.copy.lag.bytes", "-1", ValueKind::Long),
    ("remote.copy.lag.ms", "0", ValueKind::Long),
    ("local.retention.bytes", "-2", ValueKind::Long),
    ("local.retention.ms", "-2", ValueKind::Long),
    ("leader.replication.throttled.replicas", "", ValueKind::List),
    ("follower.replication.throttled.replicas", "", ValueKind::List),
];

/// Topic configs that Kafka 4 has removed.
const OBSOLETE: [&str; 3] = [
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.difference.max.ms",
];

fn off_value(name: &str) -> Option<&'static str> {
    OFF.iter().find(|(known, ..)| *known == name).map(|&(_, value, _)| value)
}

impl Settings {
    /// The settings of a topic that has these configs of its own.
    pub(crate) fn log_config(&self, configs: &Configs) -> Result<LogConfig, ConfigError> {
        let mut config = self.log.clone();
        for (name, value) in configs {
            match off_value(name) {
                None if OBSOLETE.contains(&name.as_str()) => {
                    return Err(ConfigError::new(format!(
                        "{name} is obsolete, as it is in Kafka 4; leave it out"
                    )));
                }
                None => config.set(name, value)?,
                Some(off) if value.trim().eq_ignore_ascii_case(off) => {}
                Some(off) => {
                    let expected = format!(
                        "\"{off}\", because chiplog has neither tiered storage nor throttled replication"
                    );
                    return Err(ConfigError::invalid(name, value, &expected));
                }
            }
        }
        config.check().map(|()| config)
    }

    /// Checks a topic's configs, and returns them in the spelling that they are described in.
    pub(crate) fn normalized(&self, mut configs: Configs) -> Result<Configs, ConfigError> {
        let config = self.log_config(&configs)?;
        for (name, value) in &mut configs {
            *value = Setting::named(name)
                .map_or_else(|| value.trim().to_lowercase(), |setting| setting.get(&config));
        }
        Ok(configs)
    }

    /// Fails unless `name` is a topic config.
    pub(crate) fn check_topic_config(name: &str) -> Result<(), ConfigError> {
        match off_value(name).is_some() || Setting::named(name).is_some() {
            true => Ok(()),
            false => {
                Err(ConfigError::unknown(name, Setting::ALL.iter().map(|setting| setting.name)))
            }
        }
    }
}
