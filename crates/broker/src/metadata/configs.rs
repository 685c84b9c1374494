//! What a topic gets from this node's settings and the cluster's defaults: its log's
//! configuration, its replication factor, and the names that it may have.

use std::sync::Arc;

use chiplog_cluster::{COPY_DISABLED, Configs, Floors, Metadata, NodeId, TIERED, is_set_to};
use chiplog_log::internal::LogDirs;
use chiplog_log::internal::TieringConfig;
use chiplog_log::{ConfigError, LogConfig};
use tokio::sync::{Mutex, MutexGuard};

use super::cache::MetadataCache;
use crate::Settings;
use crate::settings::{TopicDefaults, normalized};

pub(crate) struct ConfigManager {
    node: NodeId,
    settings: Arc<Settings>,
    defaults: Arc<TopicDefaults>,
    cache: Arc<MetadataCache>,
    ignores_case: bool,
    altering: Mutex<()>,
}

impl ConfigManager {
    pub fn new(
        node: NodeId,
        settings: Arc<Settings>,
        defaults: Arc<TopicDefaults>,
        cache: Arc<MetadataCache>,
        dirs: &LogDirs,
    ) -> Self {
        // Such a file system takes `Orders-0` and `orders-0` for one directory.
        let ignores_case = dirs.stores().any(|store| store.dir().join("META.PROPERTIES").exists());
        let altering = Mutex::default();
        Self { node, settings, defaults, cache, ignores_case, altering }
    }

    /// To be held from reading a topic's configs until the changed ones are in place.
    pub async fn lock_for_altering(&self) -> MutexGuard<'_, ()> {
        self.altering.lock().await
    }

    /// The configuration of a topic that has these configs of its `own`.
    pub fn log_config(&self, own: &Configs) -> Result<LogConfig, ConfigError> {
        self.defaults.log_config(&self.cache.load().metadata, own)
    }

    /// Checks a topic's configs, and returns them in the spelling that they are described in.
    pub fn normalized(&self, configs: Configs) -> Result<Configs, ConfigError> {
        normalized(&self.settings.log, configs)
    }

    /// Whether a topic with these configs of its `own` has tiering turned on.
    pub fn is_tiered(&self, own: &Configs) -> bool {
        self.cache.load().metadata.is_tiered(own)
    }

    /// Fails if a topic cannot have these configs of its `own`.
    pub fn check(&self, own: &Configs) -> Result<(), ConfigError> {
        let config = self.log_config(own)?;
        match self.is_tiered(own) {
            true => TieringConfig::check(
                &config,
                |name| own.contains_key(name),
                is_set_to(own, COPY_DISABLED, true),
            ),
            false if is_set_to(own, TIERED, true) => Err(ConfigError::invalid(
                TIERED,
                "true",
                "false, unless every node is started with the same --bucket",
            )),
            false => Ok(()),
        }
    }

    /// The cluster's defaults for topics: those fixed from the nodes' settings, and those that
    /// admin requests have set.
    pub fn cluster_defaults(&self) -> (Configs, Configs) {
        let Metadata { defaults, configs, .. } = &*self.cache.load().metadata;
        (defaults.configs.clone(), configs.clone())
    }

    /// Says which of this node's settings are not in force, because the cluster has other defaults.
    pub fn overridden_settings(&self) -> Option<String> {
        self.defaults.differences(&self.cache.load().metadata)
    }

    /// The greatest value that any node gives to the replication factor that `setting` picks.
    /// Another node's value counts only up to the number of nodes, or it could stop all nodes from
    /// creating topics.
    pub fn default_factor(&self, setting: impl Fn(&Floors) -> i16) -> u16 {
        let metadata = &self.cache.load().metadata;
        let factor = |floors| self.factor_or_default(setting(floors));
        let node_count = metadata.nodes.0.len() as u16;
        let own = metadata.nodes.0.get(&self.node).and_then(|node| node.defaults.as_ref());
        let all = metadata.floors().map(|floors| factor(floors).min(node_count));
        all.chain(own.map(|own| factor(&own.floors))).max().unwrap_or(1)
    }

    /// The replication factor that is `set`, or else the default for a cluster of this size. A
    /// temporary broker treats every factor as 1.
    pub fn factor_or_default(&self, set: i16) -> u16 {
        let default = || self.cache.load().metadata.nodes.0.len().min(3) as u16;
        let most = if self.settings.is_temporary() { 1 } else { u16::MAX };
        u16::try_from(set).unwrap_or_else(|_| default()).min(most)
    }

    /// Fails if the file system would confuse a new topic's directories with those of the `others`.
    pub fn check_case<'a>(
        &self,
        name: &str,
        mut others: impl Iterator<Item = &'a str>,
    ) -> Result<(), String> {
        let is_twin = |other: &str| other != name && other.eq_ignore_ascii_case(name);
        match self.ignores_case && others.any(is_twin) {
            true => Err(format!(
                "{name} differs from another topic only in case, and this file system ignores case"
            )),
            false => Ok(()),
        }
    }
}
