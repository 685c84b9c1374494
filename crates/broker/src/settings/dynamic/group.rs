//! The configs of one group.

use std::time::Duration;

use chiplog_cluster::Configs;
use chiplog_coordinator::share::{OffsetReset, names};
use chiplog_coordinator::{CONSUMER_HEARTBEAT, CONSUMER_SESSION};
use chiplog_log::internal::ValueKind;
use chiplog_log::{ConfigError, LogName};

use crate::Settings;
use crate::settings::key::number;
use crate::settings::shares::Bounds;

/// The least and the most that a consumer group may set for itself.
#[derive(Clone, Debug)]
pub(in crate::settings) struct GroupBounds {
    pub session: Bounds<Duration>,
    pub heartbeat: Bounds<Duration>,
}

impl Default for GroupBounds {
    fn default() -> Self {
        Self { session: Bounds::seconds(45, 60), heartbeat: Bounds::seconds(5, 15) }
    }
}

pub(crate) struct GroupConfig {
    pub name: &'static str,
    pub doc: &'static str,
    values: Values,
}

#[derive(Clone, Copy)]
enum Values {
    /// The broker setting that applies to a group without this config, and its value and bounds.
    Number(&'static str, fn(&Settings) -> (i64, Bounds<i64>)),
    Switch(bool),
    /// The default, the check, and what the check asks for.
    Word(&'static str, fn(&str) -> bool, &'static str),
}

pub(crate) const CONFIGS: [GroupConfig; 12] = [
    GroupConfig {
        name: CONSUMER_HEARTBEAT,
        doc: "How often a member sends a heartbeat.",
        values: Values::Number("group.consumer.heartbeat.interval.ms", |it| {
            millis(it.coordinator.consumer_heartbeat, it.group_bounds.heartbeat)
        }),
    },
    GroupConfig {
        name: CONSUMER_SESSION,
        doc: "How long a member may send no heartbeat before it is removed from the group.",
        values: Values::Number("group.consumer.session.timeout.ms", |it| {
            millis(it.coordinator.consumer_session, it.group_bounds.session)
        }),
    },
    GroupConfig {
        name: names::HEARTBEAT,
        doc: "How often a member of a share group sends a heartbeat.",
        values: Values::Number("group.share.heartbeat.interval.ms", |it| {
            millis(it.coordinator.share.defaults.heartbeat, it.shares.heartbeat)
        }),
    },
    GroupConfig {
        name: names::SESSION,
        doc: "How long a member of a share group may send no heartbeat before it is removed.",
        values: Values::Number("group.share.session.timeout.ms", |it| {
            millis(it.coordinator.share.defaults.session, it.shares.session)
        }),
    },
    GroupConfig {
        name: names::LOCK_DURATION,
        doc: "How long a consumer holds a record before it is delivered again.",
        values: Values::Number("group.share.record.lock.duration.ms", |it| {
            millis(it.coordinator.share.defaults.lock_duration, it.shares.lock_duration)
        }),
    },
    GroupConfig {
        name: names::DELIVERY_LIMIT,
        doc: "How often a record is delivered before it is given up.",
        values: Values::Number("group.share.delivery.count.limit", |it| {
            (it.coordinator.share.defaults.delivery_limit.into(), it.shares.delivery_limit)
        }),
    },
    GroupConfig {
        name: names::MAX_LOCKS,
        doc: "How far beyond a partition's oldest unfinished record the group gets records.",
        values: Values::Number("group.share.partition.max.record.locks", |it| {
            (it.coordinator.share.defaults.max_locks.into(), it.shares.max_locks)
        }),
    },
    GroupConfig {
        name: names::RESET,
        doc: "Where the group begins in a topic that it has not read before.",
        values: Values::Word(
            "latest",
            |text| text.parse::<OffsetReset>().is_ok(),
            "earliest, latest, or by_duration: and a duration such as PT12H",
        ),
    },
    GroupConfig {
        name: names::ISOLATION,
        doc: "Whether the group gets the records of open and aborted transactions.",
        values: Values::Word(
            "read_uncommitted",
            |text| ["read_committed", "read_uncommitted"].contains(&text),
            "read_committed or read_uncommitted",
        ),
    },
    GroupConfig {
        name: names::RENEW,
        doc: "Whether a consumer may renew its locks.",
        values: Values::Switch(true),
    },
    GroupConfig {
        name: names::LETTER_TOPIC,
        doc: "The topic that gets a dead letter for each record that is rejected or has had all its deliveries.",
        values: Values::Word(
            "",
            |text| text.is_empty() || (LogName::new(text, 0).is_ok() && !text.starts_with("__")),
            "the name of a topic that does not begin with __",
        ),
    },
    GroupConfig {
        name: names::LETTER_COPIES,
        doc: "Whether a dead letter has the key and the value of its record.",
        values: Values::Switch(false),
    },
];

fn millis(value: Duration, Bounds { least, most }: Bounds<Duration>) -> (i64, Bounds<i64>) {
    let [value, least, most] = [value, least, most].map(|span| span.as_millis() as i64);
    (value, Bounds { least, most })
}

impl GroupConfig {
    pub fn kind(&self) -> ValueKind {
        match self.values {
            Values::Number(..) => ValueKind::Int,
            Values::Switch(_) => ValueKind::Boolean,
            Values::Word(..) => ValueKind::Word,
        }
    }

    /// What applies to a group without this config, and the name of the setting that says so.
    pub fn default(&self, settings: &Settings) -> (&'static str, String) {
        match self.values {
            Values::Number(setting, read) => (setting, read(settings).0.to_string()),
            Values::Switch(is_on) => (self.name, is_on.to_string()),
            Values::Word(word, ..) => (self.name, word.into()),
        }
    }

    /// The bounds stretch to the broker's own value, which they do not limit.
    fn check(&self, settings: &Settings, text: &str) -> Result<(), ConfigError> {
        let checked = match self.values {
            Values::Number(_, read) => {
                let (default, Bounds { least, most }) = read(settings);
                number::<i64>(text, least.min(default)..=most.max(default)).map(drop)
            }
            Values::Switch(_) => {
                text.to_lowercase().parse::<bool>().map(drop).or(Err("true or false".into()))
            }
            Values::Word(_, is_valid, expected) => {
                is_valid(text).then_some(()).ok_or(expected.into())
            }
        };
        checked.map_err(|expected| ConfigError::invalid(self.name, text, &expected))
    }
}

pub(crate) fn check(settings: &Settings, configs: &Configs) -> Result<(), ConfigError> {
    let find = |name: &str| CONFIGS.iter().find(|config| config.name == name);
    for (name, text) in configs {
        let known = || CONFIGS.map(|config| config.name).join(", ");
        let unknown = || {
            ConfigError::new(format!(
                "{name} is not a group config of chiplog, which has only {}",
                known()
            ))
        };
        find(name).ok_or_else(unknown)?.check(settings, text)?;
    }
    let value = |name| {
        configs
            .get(name)
            .cloned()
            .or(find(name).map(|it| it.default(settings).1))?
            .parse::<i64>()
            .ok()
    };
    for (heartbeat, session) in
        [(CONSUMER_HEARTBEAT, CONSUMER_SESSION), (names::HEARTBEAT, names::SESSION)]
    {
        if value(heartbeat) >= value(session) {
            return Err(ConfigError::new(format!("{heartbeat} must be less than {session}")));
        }
    }
    Ok(())
}
