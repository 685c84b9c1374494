//! The broker settings that can change while the broker runs.

use chiplog_cluster::Configs;
use chiplog_log::ConfigError;

use crate::Settings;
use crate::settings::key::{INT, number};

/// `tuner.rs` puts these into effect.
pub(crate) const LIVE: [&str; 7] = [
    "log.cleaner.backoff.ms",
    "log.cleaner.dedupe.buffer.size",
    "log.cleaner.io.max.bytes.per.second",
    "max.connections",
    "max.connections.per.ip",
    "max.connections.per.ip.overrides",
    "producer.id.expiration.ms",
];

/// Kafka can resize these pools and buffers, which chiplog does not have. They are only stored.
pub(crate) const IDLE: [&str; 7] = [
    "background.threads",
    "log.cleaner.io.buffer.size",
    "log.cleaner.threads",
    "num.io.threads",
    "num.network.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.fetchers",
];

pub(crate) fn can_change(name: &str) -> bool {
    LIVE.contains(&name) || IDLE.contains(&name)
}

impl Settings {
    /// These settings with `configs` in force. It may wait for a name server.
    pub(crate) fn overridden_by(&self, configs: &Configs) -> Result<Self, ConfigError> {
        let mut settings = self.clone();
        for (name, value) in configs {
            if IDLE.contains(&name.as_str()) {
                let count = number::<u32>(value, 1..=INT);
                count.map_err(|expected| ConfigError::invalid(name, value, &expected))?;
            } else {
                settings.set(name, value)?;
            }
        }
        Ok(settings)
    }
}
