//! The level of the broker's log. Kafka has a logger for each class, and chiplog only the root.

use chiplog_cluster::Configs;
use chiplog_log::ConfigError;
use tracing::Level;

pub(crate) const ROOT: &str = "root";

/// How the program that runs the broker lets it change the level of the log.
#[derive(Clone, Copy, Debug)]
pub struct LogControl {
    /// The level while no admin request has set one.
    pub level: Level,
    /// Puts a level into effect.
    pub set_level: fn(Level),
}

/// The level that `configs` set, if any.
pub(crate) fn level(configs: &Configs) -> Result<Option<Level>, ConfigError> {
    if let Some(name) = configs.keys().find(|&name| name != ROOT) {
        return Err(ConfigError::new(format!(
            "there is no logger {name:?}; the only one is {ROOT}"
        )));
    }
    let parse = |text: &String| match text.as_str() {
        "FATAL" | "ERROR" => Ok(Level::ERROR),
        "WARN" => Ok(Level::WARN),
        "INFO" => Ok(Level::INFO),
        "DEBUG" | "TRACE" => Ok(Level::DEBUG),
        _ => Err(ConfigError::invalid(ROOT, text, "FATAL, ERROR, WARN, INFO, DEBUG or TRACE")),
    };
    configs.get(ROOT).map(parse).transpose()
}
