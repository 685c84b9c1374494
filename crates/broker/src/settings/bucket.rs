//! The settings of tiered storage.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_bucket::{Credentials, Location, Objects};
use chiplog_log::ConfigError;
use chiplog_log::internal::ValueKind;

use super::key::{LONG, SettingKey, key, number};

pub(crate) const URL: &str = "remote.storage.url";
const ENABLE: &str = "remote.log.storage.system.enable";

#[derive(Clone, Debug)]
pub(crate) struct BucketSettings {
    pub location: Option<Location>,
    credentials: Credentials,
    /// What Kafka's own switch says, if it was given.
    is_demanded: Option<bool>,
    pub upload_interval: Duration,
    pub sweep_interval: Duration,
    pub point_interval: Duration,
    pub restore_window: Duration,
    pub cache_bytes: u64,
}

impl Default for BucketSettings {
    fn default() -> Self {
        Self {
            location: None,
            credentials: Credentials::Keys,
            is_demanded: None,
            upload_interval: Duration::from_secs(30),
            sweep_interval: Duration::from_hours(1),
            point_interval: Duration::from_secs(10),
            restore_window: Duration::from_hours(24),
            cache_bytes: 96 << 20,
        }
    }
}

impl BucketSettings {
    /// The error does not show the URL, which may have a key in it.
    pub(super) fn set_url(&mut self, text: &str) -> Result<(), ConfigError> {
        let location = (!text.is_empty()).then(|| text.parse::<Location>()).transpose();
        self.location = location.map_err(|error| ConfigError::new(error.to_string()))?;
        Ok(())
    }

    pub fn url(&self) -> Option<String> {
        self.location.as_ref().map(Location::to_string)
    }

    /// Makes the store's client, with the keys in the process's variables. This sends no request.
    pub fn open(&self) -> Result<Option<Objects>, ConfigError> {
        match (self.is_demanded, &self.location) {
            (Some(true), None) => Err(ConfigError::new(format!(
                "{ENABLE}=true needs a bucket; give --bucket, or {URL}"
            ))),
            (Some(false), Some(_)) => Err(ConfigError::new(format!(
                "{ENABLE}=false contradicts {URL}; remove one of them"
            ))),
            (_, None) => Ok(None),
            (_, Some(location)) => {
                let variables = std::env::vars_os().filter_map(|(name, value)| {
                    name.into_string().ok().zip(value.into_string().ok())
                });
                let objects = location.open(self.credentials, &BTreeMap::from_iter(variables));
                objects.map(Some).map_err(|error| ConfigError::new(error.to_string()))
            }
        }
    }
}

pub(super) const KEYS: &[SettingKey] = &[
    SettingKey {
        name: URL,
        doc: "The bucket and the prefix that hold the history: s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///DIRECTORY.",
        kind: ValueKind::Word,
        get: |settings| settings.bucket.url().unwrap_or_default(),
        set: |settings, text| settings.bucket.set_url(text).or(Err("a bucket's URL".into())),
    },
    SettingKey {
        name: "remote.storage.credentials",
        doc: "With keys, the credentials come only from the provider's variables. With instance, they may also come from the machine's metadata service.",
        kind: ValueKind::Word,
        get: |settings| match settings.bucket.credentials {
            Credentials::Keys => "keys".into(),
            Credentials::Instance => "instance".into(),
        },
        set: |settings, text| {
            settings.bucket.credentials = match text.to_ascii_lowercase().as_str() {
                "keys" => Credentials::Keys,
                "instance" => Credentials::Instance,
                _ => return Err("keys or instance".into()),
            };
            Ok(())
        },
    },
    SettingKey {
        name: ENABLE,
        doc: "Kafka's switch for tiered storage. It follows remote.storage.url, and must not contradict it.",
        kind: ValueKind::Boolean,
        get: |settings| settings.bucket.location.is_some().to_string(),
        set: |settings, text| {
            settings.bucket.is_demanded =
                Some(text.to_lowercase().parse().or(Err("true or false"))?);
            Ok(())
        },
    },
    key!("remote.log.manager.task.interval.ms", bucket.upload_interval: millis 1..=LONG,
        "The longest that a closed segment waits for its upload."),
    key!("remote.log.manager.sweep.interval.ms", bucket.sweep_interval: millis 100..=LONG,
        "How often the bucket is searched for objects that nothing names. An upload that takes longer than this is given up."),
    key!("remote.restore.point.interval.ms", bucket.point_interval: millis 100..=86_400_000,
        "How often a restore point is made, if anything has changed."),
    key!("remote.restore.window.ms", bucket.restore_window: millis 0..=LONG,
        "How far back restore points reach, and so how long deleted records stay in the bucket. The greatest value of any node applies."),
    key!("remote.log.reader.cache.bytes", bucket.cache_bytes: Long 1 << 20..=LONG,
        "The memory for what is downloaded from the bucket. No download is kept on the disk."),
];
