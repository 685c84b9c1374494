//! Subscriptions to clients' metrics (KIP-714). They are stored and have no effect, as in a Kafka
//! without a plugin that receives the metrics.

use chiplog_cluster::Configs;
use chiplog_log::ConfigError;
use chiplog_log::internal::ValueKind;

use crate::settings::key::number;

const INTERVAL: &str = "interval.ms";
const MATCH: &str = "match";

/// The name, the kind and the default of each config.
pub(crate) const CONFIGS: [(&str, ValueKind, &str); 3] = [
    (INTERVAL, ValueKind::Int, "300000"),
    (MATCH, ValueKind::List, ""),
    ("metrics", ValueKind::List, ""),
];

const SELECTORS: [&str; 6] = [
    "client_id",
    "client_instance_id",
    "client_software_name",
    "client_software_version",
    "client_source_address",
    "client_source_port",
];

/// Checks all but `match`, for which Kafka has another error code.
pub(crate) fn check(configs: &Configs) -> Result<(), ConfigError> {
    let names = CONFIGS.map(|(name, ..)| name);
    if let Some(name) = configs.keys().find(|name| !names.contains(&name.as_str())) {
        return Err(ConfigError::unknown(name, names));
    }
    let Some(text) = configs.get(INTERVAL) else { return Ok(()) };
    let interval = number::<u32>(text, 100..=3_600_000);
    interval.map(drop).map_err(|expected| ConfigError::invalid(INTERVAL, text, &expected))
}

pub(crate) fn check_match(configs: &Configs) -> Result<(), ConfigError> {
    let is_valid = |entry: &str| {
        entry.split_once('=').is_some_and(|(selector, _)| SELECTORS.contains(&selector.trim()))
    };
    match configs.get(MATCH).filter(|text| !chiplog_security::entries(text).all(is_valid)) {
        Some(text) => {
            let expected =
                format!("a list of NAME=PATTERN, with names from {}", SELECTORS.join(", "));
            Err(ConfigError::invalid(MATCH, text, &expected))
        }
        None => Ok(()),
    }
}
