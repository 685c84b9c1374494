//! What adopting, exporting and restoring need to know of topic configs.

use chiplog_cluster::Configs;
use chiplog_log::internal::Setting;
use chiplog_log::{Durability, LogConfig, StoreOptions};

pub(crate) const POLICY: &str = "cleanup.policy";
pub(crate) const BY_AGE: &str = "retention.ms";
pub(crate) const BY_SIZE: &str = "retention.bytes";

pub(crate) fn log_config(configs: &Configs) -> Result<LogConfig, chiplog_log::Error> {
    let mut config = LogConfig::default();
    // The others are stored without having any effect.
    let mut honoured = configs.iter().filter(|(name, _)| Setting::named(name).is_some());
    honoured.try_for_each(|(name, value)| config.set(name, value))?;
    Ok(config)
}

/// For a log that is filled as a follower's is, and that nobody reads meanwhile.
pub(crate) fn filling_config(configs: &Configs) -> Result<LogConfig, chiplog_log::Error> {
    let mut config = log_config(configs)?;
    (config.durability, config.internal.replicated, config.preallocate) =
        (Durability::Cached, true, false);
    Ok(config)
}

/// For a store of such logs. It cleans none of them.
pub(crate) fn filling_options() -> StoreOptions {
    let mut options = StoreOptions::default();
    (options.journal_bytes, options.reserve_bytes) = (1 << 20, 0);
    (options.cleaner.retention_interval, options.cleaner.compaction_interval) = (None, None);
    options.scrub.interval = None;
    options
}

/// Adds to a topic's `own` configs what keeps a broker's unknown settings from deleting any of it.
/// Returns whether it has no retention by age for that reason.
pub(crate) fn keep_everything(own: &mut Configs, cluster: &Configs, was_compacted: bool) -> bool {
    let get = |own: &Configs, name: &str| own.get(name).or(cluster.get(name)).cloned();
    let has_limit = [BY_AGE, BY_SIZE].iter().any(|name| get(own, name).is_some_and(|v| v != "-1"));
    if get(own, POLICY).is_none() && was_compacted && has_limit {
        // The broker's policy may have been to compact alone, under which the limit meant nothing.
        own.insert(POLICY.into(), String::new());
    }
    if get(own, POLICY).is_some_and(|policy| !policy.contains("delete")) {
        return false;
    }
    let unset =
        Vec::from_iter([BY_AGE, BY_SIZE].into_iter().filter(|name| get(own, name).is_none()));
    own.extend(unset.iter().map(|&name| (name.into(), "-1".into())));
    unset.contains(&BY_AGE)
}
