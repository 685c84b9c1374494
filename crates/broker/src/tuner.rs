//! Putting into effect the settings that admin requests change while the broker runs.

use std::sync::Arc;

use chiplog_cluster::{ConfigOwner, Configs, DynamicConfigs, NodeId};
use chiplog_log::internal::LogDirs;
use parking_lot::Mutex;
use tokio::task::block_in_place;

use crate::Settings;
use crate::changes::{self, list};
use crate::limits::{ClientQuotas, ConnectionLimiter};
use crate::metadata::MetadataCache;
use crate::settings::dynamic::{broker, loggers};

pub(crate) struct Tuner {
    pub node: NodeId,
    /// As the broker was started.
    pub settings: Arc<Settings>,
    pub dirs: LogDirs,
    pub connections: Arc<ConnectionLimiter>,
    pub quotas: Arc<ClientQuotas>,
    pub in_force: Mutex<Overrides>,
}

/// What admin requests have set for one node.
#[derive(Default)]
pub(crate) struct Overrides {
    settings: Configs,
    loggers: Configs,
}

impl Tuner {
    /// Never returns.
    pub async fn follow(&self, metadata: &MetadataCache) {
        let mut changes = metadata.changes();
        loop {
            self.apply(&metadata.load_full().metadata.dynamic);
            let _ = changes.changed().await;
        }
    }

    pub fn apply(&self, dynamic: &Arc<DynamicConfigs>) {
        self.quotas.follow(dynamic);
        let wanted = Overrides {
            settings: dynamic.settings_of(self.node),
            loggers: dynamic.of(&ConfigOwner::Loggers(self.node)),
        };
        let mut in_force = self.in_force.lock();
        if wanted.loggers != in_force.loggers {
            self.set_log_level(&wanted.loggers);
        }
        if wanted.settings != in_force.settings {
            block_in_place(|| self.override_settings(&wanted.settings));
        }
        *in_force = wanted;
    }

    fn override_settings(&self, configs: &Configs) {
        let (mut settings, mut shown) = (Settings::clone(&self.settings), Vec::new());
        for (name, value) in configs {
            if broker::IDLE.contains(&name.as_str()) {
                tracing::warn!("{name:?} has no effect in chiplog, and is ignored");
            } else if let Some(Err(error)) =
                (!broker::is_throttle(name)).then(|| settings.set(name, value))
            {
                // A host's name no longer resolves. The other settings still apply.
                tracing::warn!("{error}, so the value from the start applies");
            } else {
                shown.push(format!("{name}={value}"));
            }
        }
        self.dirs.reconfigure(&settings.store_options());
        self.connections.set_limits(settings.limits);
        tracing::info!(settings = list(shown), "admin requests override these settings");
    }

    fn set_log_level(&self, configs: &Configs) {
        let Some(control) = self.settings.log_control else { return };
        let (level, source) = match loggers::level(configs) {
            Ok(Some(level)) => (level, "an admin request"),
            _ => (control.level, "--log-level"),
        };
        (control.set_level)(level);
        // At every level, or nothing would explain why the log has gone quiet.
        tracing::info!(target: changes::TARGET, "the log level is {level}, from {source}");
    }
}
