//! How much of a tiered log stays on the disk, and how long its segments wait for their upload.

use std::time::Duration;

use super::{ConfigError, LogConfig};

/// For local retention: take the limit of total retention.
const AS_IN_TOTAL: i64 = -2;

/// Kafka's configs of tiered storage, with its special numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TieringConfig {
    pub(super) local_millis: i64,
    pub(super) local_bytes: i64,
    pub(super) lag_millis: i64,
    pub(super) lag_bytes: i64,
}

/// An age and a size, of which the first that is reached counts. `None` is never reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Limits {
    pub age: Option<Duration>,
    pub bytes: Option<u64>,
}

impl Default for TieringConfig {
    fn default() -> Self {
        Self { local_millis: AS_IN_TOTAL, local_bytes: AS_IN_TOTAL, lag_millis: 0, lag_bytes: -1 }
    }
}

impl Limits {
    /// `retention.ms` and `retention.bytes`, if the policy deletes.
    pub fn of_retention(config: &LogConfig) -> Self {
        let limits = Self { age: config.retention, bytes: config.retention_bytes };
        if config.cleanup.delete { limits } else { Self::default() }
    }

    /// `local.retention.ms` and `local.retention.bytes`, which never exceed total retention.
    pub fn of_local_retention(config: &LogConfig) -> Self {
        let TieringConfig { local_millis, local_bytes, .. } = config.internal.tiering;
        let (own, total) = (Self::given(local_millis, local_bytes), Self::of_retention(config));
        Self { age: least(own.age, total.age), bytes: least(own.bytes, total.bytes) }
    }

    /// `remote.copy.lag.ms` and `remote.copy.lag.bytes`. A segment never waits beyond local retention.
    pub fn of_copy_lag(config: &LogConfig) -> Self {
        let TieringConfig { lag_millis, lag_bytes, .. } = config.internal.tiering;
        let (own, local) = (Self::given(lag_millis, lag_bytes), Self::of_local_retention(config));
        Self { age: least(own.age, local.age), bytes: least(own.bytes, local.bytes) }
    }

    /// A negative number is no limit.
    fn given(millis: i64, bytes: i64) -> Self {
        Self {
            age: millis.try_into().ok().map(Duration::from_millis),
            bytes: bytes.try_into().ok(),
        }
    }
}

impl TieringConfig {
    /// Kafka's rules for a tiered topic with this `config`. They apply only to what it `sets` itself,
    /// because a broker's default yields to a shorter total retention.
    pub fn check(
        config: &LogConfig,
        sets: impl Fn(&str) -> bool,
        is_copy_disabled: bool,
    ) -> Result<(), ConfigError> {
        let (own, total) = (config.internal.tiering, Limits::of_retention(config));
        let total_millis = total.age.map(|age| age.as_millis() as u64);
        for (unit, local, total) in
            [("ms", own.local_millis, total_millis), ("bytes", own.local_bytes, total.bytes)]
        {
            let (name, limit) = (format!("local.retention.{unit}"), u64::try_from(local).ok());
            let rule = match local {
                AS_IN_TOTAL => continue,
                _ if !sets(&name) => continue,
                _ if least(limit, total) != limit => "at most",
                _ if is_copy_disabled && limit != total => {
                    "-2 while remote.log.copy.disable is set, or"
                }
                _ => continue,
            };
            let expected = format!("{rule} retention.{unit}");
            return Err(ConfigError::invalid(&name, &local.to_string(), &expected));
        }
        Ok(())
    }
}

fn least<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}
