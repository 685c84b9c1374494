//! What can be set in a sandbox, and within which limits.

use std::ops::RangeInclusive;
use std::time::Duration;

use chiplog_log::{Codec, LogConfig};
use serde::{Deserialize, Serialize};

use crate::http_error::HttpError;

pub(super) const MONTH_MS: u64 = 30 * 86_400_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SandboxSettings {
    pub segment_bytes: u32,
    pub index_interval: u32,
    pub batch_bytes: usize,
    pub linger_ms: u64,
    pub codec: String,
    pub keys: u8,
    pub policy: String,
    /// -1 is no limit.
    pub retention_ms: i64,
    pub retention_bytes: i64,
    pub tombstone_ms: u64,
    pub durability: String,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self {
            segment_bytes: 1024,
            index_interval: 256,
            batch_bytes: 200,
            linger_ms: 1000,
            codec: "none".into(),
            keys: 6,
            policy: "delete".into(),
            retention_ms: 86_400_000,
            retention_bytes: -1,
            tombstone_ms: 3_600_000,
            durability: "synced".into(),
        }
    }
}

impl SandboxSettings {
    /// Fails if a setting is out of range.
    pub fn config(&self) -> Result<LogConfig, HttpError> {
        check_range("segment_bytes", self.segment_bytes.into(), 1024..=16_384)?;
        check_range("index_interval", self.index_interval.into(), 0..=16_384)?;
        // A codec may add to a small batch, which must still fit in the smallest segment.
        check_range("batch_bytes", self.batch_bytes as u64, 1..=900)?;
        check_range("linger_ms", self.linger_ms, 0..=10_000)?;
        check_range("keys", self.keys.into(), 1..=26)?;
        check_range("tombstone_ms", self.tombstone_ms, 0..=MONTH_MS)?;
        self.codec()?;

        let mut config = LogConfig::default();
        (config.segment_bytes, config.index_interval) = (self.segment_bytes, self.index_interval);
        config.tombstone_retention = Duration::from_millis(self.tombstone_ms);
        (config.min_dirty_ratio, config.delete_delay) = (0.0, Duration::ZERO);
        for (name, value) in [
            ("cleanup.policy", self.policy.clone()),
            ("retention.ms", self.retention_ms.to_string()),
            ("retention.bytes", self.retention_bytes.to_string()),
            ("durability", self.durability.clone()),
        ] {
            config.set(name, &value).map_err(HttpError::bad_request)?;
        }
        Ok(config)
    }

    pub fn codec(&self) -> Result<Codec, HttpError> {
        let found = Codec::ALL.iter().copied().find(|codec| codec.name() == self.codec);
        found.ok_or_else(|| HttpError::bad_request("codec must be none, gzip, snappy, lz4 or zstd"))
    }
}

pub(super) fn check_range(
    name: &str,
    value: u64,
    range: RangeInclusive<u64>,
) -> Result<(), HttpError> {
    let refusal = || {
        HttpError::bad_request(format!("{name} must be from {} to {}", range.start(), range.end()))
    };
    range.contains(&value).then_some(()).ok_or_else(refusal)
}
