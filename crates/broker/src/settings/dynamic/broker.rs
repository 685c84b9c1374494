//! The broker settings that can change while the broker runs.

use std::net::IpAddr;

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

/// What Kafka's admin tools need to take a limit away again.
const ADMIN_CONNECTIONS: usize = 3;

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

    /// Fails if the limits would keep the `admin` who sets them from changing them again. They
    /// outlive a restart, so nothing else could.
    pub(crate) fn check_admits(&self, admin: IpAddr) -> Result<(), ConfigError> {
        let limits = [
            ("max.connections", self.limits.connections),
            self.limits.connections_from(admin.to_canonical()),
        ];
        match limits.into_iter().find(|&(_, most)| most < ADMIN_CONNECTIONS) {
            Some((name, most)) => Err(ConfigError::new(format!(
                "{name} would allow this client {most} connections, but an admin tool needs {ADMIN_CONNECTIONS} to change it again"
            ))),
            None => Ok(()),
        }
    }
}
