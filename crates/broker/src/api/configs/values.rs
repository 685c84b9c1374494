//! The configs of each kind of resource, and where their values come from.

use chiplog_cluster::{ConfigOwner, Configs, DynamicConfigs, RETENTION, TIERED};
use chiplog_log::internal::LogDirs;
use chiplog_log::internal::{Setting, ValueKind};
use chiplog_wire::configs::*;
use chiplog_wire::{StrBytes, text};
use tracing::level_filters::LevelFilter;

use crate::Settings;
use crate::api::Call;
use crate::metadata::ConfigManager;
use crate::settings::dynamic::{broker, client_metrics, group, loggers};
use crate::settings::{TOPIC_ONLY, keys};

const WITHOUT_EFFECT: &str = "It is stored, but has no effect.";

/// A name and a value that could decide a config, and their source.
pub(super) type Synonym = (&'static str, StrBytes, i8);

/// One config, and where its value comes from.
pub(in crate::api) struct DescribedConfig {
    pub name: &'static str,
    pub value: StrBytes,
    pub(super) kind: ValueKind,
    pub(super) doc: &'static str,
    pub(super) is_read_only: bool,
    /// The strongest first.
    pub(super) synonyms: Vec<Synonym>,
}

impl DescribedConfig {
    /// The first of the `layers` that is there gives the value.
    fn new(
        name: &'static str,
        kind: ValueKind,
        doc: &'static str,
        layers: impl IntoIterator<Item = Option<Synonym>>,
    ) -> Self {
        let synonyms = Vec::from_iter(layers.into_iter().flatten());
        let value = synonyms.first().map(|(_, value, _)| value.clone()).unwrap_or_default();
        Self { name, value, kind, doc, is_read_only: false, synonyms }
    }

    pub fn source(&self) -> i8 {
        self.synonyms.first().map_or(FROM_DEFAULT, |&(.., source)| source)
    }
}

fn layer(configs: &Configs, name: &'static str, source: i8) -> Option<Synonym> {
    configs.get(name).map(|value| (name, text(value), source))
}

/// A setting as the broker was started with it.
fn at_start(settings: &Settings, name: &'static str, value: impl ToString) -> Option<Synonym> {
    let source = if settings.is_given(name) { FROM_BROKER } else { FROM_DEFAULT };
    Some((name, text(value.to_string()), source))
}

/// For a topic with this replication `factor`.
pub(in crate::api) fn of_topic(
    settings: &Settings,
    manager: &ConfigManager,
    own: &Configs,
    factor: usize,
) -> impl Iterator<Item = DescribedConfig> {
    let (from_settings, from_admin) = manager.cluster_defaults();
    let mut defaults = Settings::default().log;
    defaults.internal.min_insync_replicas = factor as u32 / 2 + 1;
    let honoured = Setting::ALL.iter().map(move |setting| {
        let given = settings.gives_default(setting.name);
        let fixed = match setting.name {
            "durability" => given.then(|| setting.get(&settings.log)),
            name => from_settings.get(name).cloned(),
        };
        let fixed = fixed.filter(|value| {
            given || *value != setting.get(&defaults) || !RETENTION.contains(&setting.name)
        });
        let layers = [
            layer(own, setting.name, FROM_TOPIC),
            from_admin.get(setting.name).map(|v| (setting.broker_name, text(v), FROM_CLUSTER)),
            fixed.map(|value| (setting.broker_name, text(value), FROM_BROKER)),
            Some((setting.broker_name, text(setting.get(&defaults)), FROM_DEFAULT)),
        ];
        DescribedConfig::new(setting.name, setting.kind, setting.doc, layers)
    });
    let is_tiered = manager.is_tiered(own);
    honoured.chain(TOPIC_ONLY.iter().map(move |config| {
        let (name, doc) = (config.name, config.doc);
        let default = if name == TIERED && is_tiered { "true" } else { config.default };
        DescribedConfig {
            value: text(own.get(name).map_or(default, String::as_str)),
            ..DescribedConfig::new(name, config.kind(), doc, [layer(own, name, FROM_TOPIC)])
        }
    }))
}

/// By the names of the broker's settings.
fn topic_defaults(
    settings: &Settings,
    manager: &ConfigManager,
    factor: u16,
) -> Vec<DescribedConfig> {
    let none = Configs::new();
    let configs = of_topic(settings, manager, &none, factor.into()).zip(Setting::ALL);
    let rename = |(config, setting): (_, &Setting)| DescribedConfig {
        name: setting.broker_name,
        is_read_only: setting.name == "durability",
        ..config
    };
    configs.map(rename).collect()
}

/// The settings that can change while a broker runs, as far as they have a value. The `layers` of
/// each are the strongest first.
fn changeable(
    layers: impl Fn(&'static str) -> [Option<Synonym>; 3],
) -> impl Iterator<Item = DescribedConfig> {
    let live = keys().filter(|key| broker::LIVE.contains(&key.name));
    let idle = broker::IDLE.map(|name| (name, ValueKind::Int, WITHOUT_EFFECT));
    let throttles = broker::THROTTLES.map(|(name, doc)| (name, ValueKind::Long, doc));
    let all = live.map(|key| (key.name, key.kind, key.doc)).chain(idle).chain(throttles);
    let described =
        all.map(move |(name, kind, doc)| DescribedConfig::new(name, kind, doc, layers(name)));
    described.filter(|config| !config.synonyms.is_empty())
}

/// Only what admin requests have set for all brokers.
pub(super) fn of_cluster(
    settings: &Settings,
    manager: &ConfigManager,
    dynamic: &DynamicConfigs,
) -> Vec<DescribedConfig> {
    let layers = |name| [layer(&dynamic.all_brokers, name, FROM_CLUSTER), None, None];
    let all = topic_defaults(settings, manager, 1).into_iter().chain(changeable(layers));
    all.filter(|config| config.source() == FROM_CLUSTER).collect()
}

pub(super) fn of_broker(
    call: Call<'_>,
    manager: &ConfigManager,
    dynamic: &DynamicConfigs,
    log_dirs: &LogDirs,
) -> Vec<DescribedConfig> {
    let (settings, node) = (call.settings(), call.node().id);
    let [bound, advertised] = settings.described_listeners();
    // Tools read the retention in hours when they find no finer setting.
    let log = manager.log_config(&Configs::new());
    let retention = log.map_or(settings.log.retention, |log| log.retention);
    let hours = retention.map_or(-1, |span| (span.as_secs() / 3600).min(i32::MAX as u64) as i64);
    let paths = Vec::from_iter(log_dirs.all().map(|dir| dir.path().to_string_lossy()));
    let derived = [
        ("node.id", ValueKind::Int, "This broker's node id.", node.to_string()),
        ("broker.id", ValueKind::Int, "The same as node.id.", node.to_string()),
        ("log.dirs", ValueKind::Word, "The data directories.", paths.join(",")),
        ("listeners", ValueKind::List, "Where the broker listens for clients.", bound),
        (
            "advertised.listeners",
            ValueKind::List,
            "What clients are told, where that is set.",
            advertised,
        ),
        (
            "log.retention.hours",
            ValueKind::Int,
            "log.retention.ms, in whole hours.",
            hours.to_string(),
        ),
    ];
    let tabled = keys().filter(|key| !broker::can_change(key.name)).map(|key| {
        // Tools want a number that they can create a topic with.
        let value = match (key.get)(settings) {
            value if key.name.ends_with(".replication.factor") && value == "-1" => {
                manager.factor_or_default(-1).to_string()
            }
            value => value,
        };
        (key.name, key.kind, key.doc, value)
    });
    let fixed = derived.into_iter().chain(tabled).map(|(name, kind, doc, value)| DescribedConfig {
        is_read_only: true,
        ..DescribedConfig::new(name, kind, doc, [at_start(settings, name, value)])
    });
    let own = dynamic.of(&ConfigOwner::Broker(node));
    let layers = |name| {
        let started = keys().find(|key| key.name == name).map(|key| (key.get)(settings));
        [
            layer(&own, name, FROM_RUNNING_BROKER),
            layer(&dynamic.all_brokers, name, FROM_CLUSTER),
            started.and_then(|value| at_start(settings, name, value)),
        ]
    };
    let factor = manager.default_factor(|floors| floors.topic_factor);
    fixed.chain(changeable(layers)).chain(topic_defaults(settings, manager, factor)).collect()
}

pub(super) fn of_loggers(settings: &Settings, own: &Configs) -> Vec<DescribedConfig> {
    let started = settings.log_control.map_or(LevelFilter::current(), |log| log.level.into());
    let started = (loggers::ROOT, text(started.to_string().to_uppercase()), FROM_LOGGER);
    let level = layer(own, loggers::ROOT, FROM_LOGGER).or(Some(started));
    let doc = "The least severe messages that are logged.";
    vec![DescribedConfig::new(loggers::ROOT, ValueKind::Word, doc, [level])]
}

pub(super) fn of_group(settings: &Settings, own: &Configs) -> Vec<DescribedConfig> {
    let describe = |config: group::GroupConfig| {
        let (setting, default) = config.default(settings);
        let layers = [layer(own, config.name, FROM_GROUP), at_start(settings, setting, default)];
        DescribedConfig::new(config.name, config.kind(), config.doc, layers)
    };
    group::CONFIGS.map(describe).into()
}

pub(super) fn of_client_metrics(own: &Configs) -> Vec<DescribedConfig> {
    let describe = |(name, kind, default)| {
        let layers =
            [layer(own, name, FROM_CLIENT_METRICS), Some((name, text(default), FROM_DEFAULT))];
        DescribedConfig::new(name, kind, WITHOUT_EFFECT, layers)
    };
    client_metrics::CONFIGS.map(describe).into()
}
