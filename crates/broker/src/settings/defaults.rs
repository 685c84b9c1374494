//! The settings that give topics their defaults, which a cluster has only once.

use std::sync::Arc;

use chiplog_cluster::{Configs, Defaults, Floors, Metadata, RETENTION};
use chiplog_log::internal::Setting;
use chiplog_log::{ConfigError, LogConfig};

use super::Settings;
use super::topic::overlay;

/// Elections must know whether each node syncs, so `durability` is a setting of each node.
fn shared_settings() -> impl Iterator<Item = &'static Setting> {
    Setting::ALL.iter().filter(|setting| setting.name != "durability")
}

/// What this node would have the cluster's defaults be.
pub(crate) fn cluster_defaults(settings: &Settings) -> Defaults {
    let min_in_sync = settings.log.internal.min_insync_replicas as usize;
    let given =
        shared_settings().filter(|s| settings.gives_default(s.name) || RETENTION.contains(&s.name));
    Defaults {
        min_isr: settings.is_given("min.insync.replicas").then_some(min_in_sync),
        unclean_election: settings.log.internal.unclean_election,
        max_partitions: Some(settings.limits.partitions),
        configs: given.map(|setting| (setting.name.into(), setting.get(&settings.log))).collect(),
        floors: Floors {
            topic_factor: settings.cluster.factor,
            offsets_factor: settings.groups.factor,
            transactions_factor: settings.transactions.factor,
            offsets_retention: settings.coordinator.offset_retention,
            bucket: settings.bucket.url(),
            restore_window: settings.bucket.url().map(|_| settings.bucket.restore_window),
            transactional_id_retention: settings.coordinator.transactional_id_retention,
        },
    }
}

/// This node's settings for topics, to be compared with the cluster's.
pub(crate) struct TopicDefaults {
    settings: Arc<Settings>,
    own: Configs,
    built_in: LogConfig,
}

impl TopicDefaults {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            own: cluster_defaults(&settings).configs,
            built_in: Settings::default().log,
            settings,
        }
    }

    /// The value of `setting` among these `configs`, which lack what is as built in.
    fn value(&self, configs: &Configs, setting: &Setting) -> String {
        configs.get(setting.name).cloned().unwrap_or_else(|| setting.get(&self.built_in))
    }

    /// The settings of a topic that has these configs of its `own`.
    pub fn log_config(&self, metadata: &Metadata, own: &Configs) -> Result<LogConfig, ConfigError> {
        let (cluster, mut configs) = (&metadata.defaults.configs, metadata.configs_with(own));
        for setting in shared_settings().filter(|_| *cluster != self.own) {
            configs.entry(setting.name.into()).or_insert_with(|| self.value(cluster, setting));
        }
        overlay(&self.settings.log, &configs)
    }

    /// Says which of this node's settings are not in force, because the cluster has others.
    pub fn differences(&self, metadata: &Metadata) -> Option<String> {
        // The minimum ISR is a majority of each topic's replicas, unless it is given.
        let shown = |configs: &Configs, setting: &Setting| match setting.name {
            name @ "min.insync.replicas" if !configs.contains_key(name) => "a majority".into(),
            _ => format!("{:?}", self.value(configs, setting)),
        };
        let describe = |setting: &Setting| {
            let (own, cluster) =
                (shown(&self.own, setting), shown(&metadata.defaults.configs, setting));
            // An admin request is meant to override the settings.
            let differs = own != cluster && !metadata.configs.contains_key(setting.name);
            differs.then(|| format!("{} is {own} here and {cluster} there", setting.broker_name))
        };
        if self.own == metadata.defaults.configs {
            return None;
        }
        let all = Vec::from_iter(shared_settings().filter_map(describe));
        (metadata.has_fixed_defaults() && !all.is_empty()).then(|| {
            format!(
                "this node's settings differ from the cluster's defaults, which stay in force: {}. To change a default, run `kafka-configs --alter --entity-type brokers --entity-default --add-config NAME=VALUE`",
                all.join(", ")
            )
        })
    }
}
