//! What can be set in a sandbox, and within which limits.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use chiplog_log::internal::Limits;
use chiplog_log::{Codec, LogConfig};
use serde::Serialize;
use serde_json::Value;

use crate::http_error::HttpError;

pub(super) const MONTH_MS: u64 = 30 * 86_400_000;

/// Some settings by name, each as a number or as a text that may have a unit.
pub(crate) type SettingChanges = BTreeMap<String, Value>;

#[derive(Clone, Debug, PartialEq, Serialize)]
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
    pub bucket: String,
    pub local_retention_ms: u64,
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
            bucket: "off".into(),
            local_retention_ms: 60_000,
        }
    }
}

impl SandboxSettings {
    /// Makes each change that is valid. Returns why the others were not made.
    pub fn change(&mut self, changes: &SettingChanges) -> Vec<String> {
        let change = |(name, value): (&String, &Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
            let expected = self.set(name, &text).err()?;
            Some(format!("the setting {name} {expected}, so “{text}” was not used"))
        };
        changes.iter().filter_map(change).collect()
    }

    fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
        const MONTH: i64 = MONTH_MS as i64;
        match name {
            "segment_bytes" => self.segment_bytes = size(text, 1024..=16_384)?,
            "index_interval" => self.index_interval = size(text, 0..=16_384)?,
            // A codec may add to a small batch, which must still fit in the smallest segment.
            "batch_bytes" => self.batch_bytes = size(text, 1..=900)?,
            "linger_ms" => self.linger_ms = span(text, 0..=10_000)?,
            "codec" => self.codec = word(text, Codec::ALL.iter().map(|codec| codec.name()))?,
            "keys" => self.keys = number(text, None, 1..=26, "")?,
            "policy" => self.policy = word(text, ["delete", "compact", "compact,delete"])?,
            "retention_ms" => self.retention_ms = span(text, -1..=MONTH)?,
            "retention_bytes" => self.retention_bytes = size(text, -1..=1 << 20)?,
            "tombstone_ms" => self.tombstone_ms = span(text, 0..=MONTH)?,
            "durability" => self.durability = word(text, ["synced", "cached"])?,
            "bucket" => self.bucket = word(text, ["off", "on"])?,
            "local_retention_ms" => self.local_retention_ms = span(text, 0..=MONTH)?,
            _ => return Err("does not exist".into()),
        }
        Ok(())
    }

    pub fn config(&self) -> Result<LogConfig, HttpError> {
        let mut config = LogConfig::default();
        (config.segment_bytes, config.index_interval) = (self.segment_bytes, self.index_interval);
        config.tombstone_retention = Duration::from_millis(self.tombstone_ms);
        (config.min_dirty_ratio, config.delete_delay) = (0.0, Duration::ZERO);
        for (name, value) in [
            ("cleanup.policy", self.policy.clone()),
            ("retention.ms", self.retention_ms.to_string()),
            ("retention.bytes", self.retention_bytes.to_string()),
            ("durability", self.durability.clone()),
            ("local.retention.ms", self.local_retention_ms.to_string()),
        ] {
            config.set(name, &value).map_err(HttpError::bad_request)?;
        }
        config.internal.local_retention =
            self.uploads().then(|| Limits::of_local_retention(&config));
        Ok(config)
    }

    /// A compacted log stays whole on the disk.
    pub fn uploads(&self) -> bool {
        self.bucket == "on" && self.policy == "delete"
    }

    pub fn codec(&self) -> Result<Codec, HttpError> {
        let found = Codec::ALL.iter().copied().find(|codec| codec.name() == self.codec);
        found.ok_or_else(|| HttpError::bad_request("codec must be none, gzip, snappy, lz4 or zstd"))
    }
}

/// `converted` is what `text` stands for if it has a unit.
fn number<T: TryFrom<i64>>(
    text: &str,
    converted: Option<u128>,
    range: RangeInclusive<i64>,
    unit: &str,
) -> Result<T, String> {
    let number = text.parse().ok().or(converted.and_then(|number| number.try_into().ok()));
    let number = number.filter(|number| range.contains(number)).and_then(|n| n.try_into().ok());
    number.ok_or_else(|| format!("must be from {} to {}{unit}", range.start(), range.end()))
}

fn size<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Result<T, String> {
    let bytes =
        text.parse::<bytesize::ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
    number(text, bytes.map(|bytes| bytes.as_u64().into()), range, " bytes")
}

fn span<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Result<T, String> {
    let span = humantime::parse_duration(text).ok();
    number(text, span.map(|span| span.as_millis()), range, " milliseconds")
}

fn word<'a>(text: &str, words: impl IntoIterator<Item = &'a str>) -> Result<String, String> {
    let words = Vec::from_iter(words);
    let found = words.iter().find(|word| word.eq_ignore_ascii_case(text));
    found.map(|&word| word.into()).ok_or_else(|| format!("must be one of {}", words.join(", ")))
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
