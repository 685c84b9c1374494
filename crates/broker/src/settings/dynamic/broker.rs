//! The broker settings that can change while the broker runs.

use chiplog_cluster::{Configs, ThrottleSide};
use chiplog_log::ConfigError;

use crate::Settings;
use crate::settings::key::{INT, LONG, number};

/// `tuner.rs` puts these into effect.
pub(crate) const LIVE: [&str; 8] = [
    "log.cleaner.backoff.ms",
    "log.cleaner.dedupe.buffer.size",
    "log.cleaner.io.max.bytes.per.second",
    "max.connection.creation.rate",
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

/// The throttle of moves between a node's data directories.
pub(crate) const MOVE_RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";

/// As in Kafka, only an admin request sets these. Each comes with its description.
pub(crate) const THROTTLES: [(&str, &str); 3] = [
    (
        MOVE_RATE,
        "The bytes in a second that this node copies from one of its data directories to another.",
    ),
    (
        ThrottleSide::Leader.rate_config(),
        "The bytes in a second that this node sends to throttled replicas outside the ISR.",
    ),
    (
        ThrottleSide::Follower.rate_config(),
        "The bytes in a second that this node's throttled replicas receive while they are outside the ISR.",
    ),
];

pub(crate) fn is_throttle(name: &str) -> bool {
    THROTTLES.iter().any(|(throttle, _)| *throttle == name)
}

pub(crate) fn can_change(name: &str) -> bool {
    LIVE.contains(&name) || IDLE.contains(&name) || is_throttle(name)
}

impl Settings {
    /// These settings with `configs` in force. It may wait for a name server.
    pub(crate) fn overridden_by(&self, configs: &Configs) -> Result<Self, ConfigError> {
        let mut settings = self.clone();
        for (name, value) in configs {
            let invalid = |expected: String| ConfigError::invalid(name, value, &expected);
            if IDLE.contains(&name.as_str()) {
                number::<u32>(value, 1..=INT).map_err(invalid)?;
            } else if is_throttle(name) {
                number::<u64>(value, 0..=LONG).map_err(invalid)?;
            } else {
                settings.set(name, value)?;
            }
        }
        Ok(settings)
    }
}
