//! The configs of one group.

use std::time::Duration;

use chiplog_cluster::Configs;
use chiplog_coordinator::{CONSUMER_HEARTBEAT, CONSUMER_SESSION};
use chiplog_log::ConfigError;

use crate::Settings;
use crate::settings::key::number;

/// The least and the most that a group may set for itself.
#[derive(Clone, Debug)]
pub(crate) struct GroupBounds {
    pub min_session: Duration,
    pub max_session: Duration,
    pub min_heartbeat: Duration,
    pub max_heartbeat: Duration,
}

impl Default for GroupBounds {
    fn default() -> Self {
        Self {
            min_session: Duration::from_secs(45),
            max_session: Duration::from_secs(60),
            min_heartbeat: Duration::from_secs(5),
            max_heartbeat: Duration::from_secs(15),
        }
    }
}

pub(crate) struct GroupConfig {
    pub name: &'static str,
    /// The broker setting that applies to a group without this config.
    pub broker_name: &'static str,
    pub doc: &'static str,
    /// The value of that setting.
    pub default: fn(&Settings) -> Duration,
    bounds: fn(&GroupBounds) -> [Duration; 2],
}

const SESSION: GroupConfig = GroupConfig {
    name: CONSUMER_SESSION,
    broker_name: "group.consumer.session.timeout.ms",
    doc: "How long a member may send no heartbeat before it is removed from the group.",
    default: |settings| settings.coordinator.consumer_session,
    bounds: |bounds| [bounds.min_session, bounds.max_session],
};

const HEARTBEAT: GroupConfig = GroupConfig {
    name: CONSUMER_HEARTBEAT,
    broker_name: "group.consumer.heartbeat.interval.ms",
    doc: "How often a member sends a heartbeat.",
    default: |settings| settings.coordinator.consumer_heartbeat,
    bounds: |bounds| [bounds.min_heartbeat, bounds.max_heartbeat],
};

pub(crate) const CONFIGS: [GroupConfig; 2] = [HEARTBEAT, SESSION];

impl GroupConfig {
    /// In milliseconds. The bounds stretch to the broker's own value, which they do not limit.
    fn value(&self, settings: &Settings, configs: &Configs) -> Result<i64, ConfigError> {
        let millis = |span: Duration| span.as_millis() as i64;
        let default = millis((self.default)(settings));
        let Some(text) = configs.get(self.name) else { return Ok(default) };
        let [least, most] = (self.bounds)(&settings.group_bounds).map(millis);
        let value = number(text, least.min(default)..=most.max(default));
        value.map_err(|expected| ConfigError::invalid(self.name, text, &expected))
    }
}

pub(crate) fn check(settings: &Settings, configs: &Configs) -> Result<(), ConfigError> {
    let names = CONFIGS.map(|config| config.name);
    if let Some(name) = configs.keys().find(|name| !names.contains(&name.as_str())) {
        return Err(ConfigError::new(format!(
            "{name} is not a group config of chiplog, which has only {}",
            names.join(" and ")
        )));
    }
    if HEARTBEAT.value(settings, configs)? >= SESSION.value(settings, configs)? {
        let rule = format!("{CONSUMER_HEARTBEAT} must be less than {CONSUMER_SESSION}");
        return Err(ConfigError::new(rule));
    }
    Ok(())
}
