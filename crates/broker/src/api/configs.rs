//! DescribeConfigs.

use chiplog_cluster::{Configs, RETENTION};
use chiplog_log::LogName;
use chiplog_log::internal::{Setting, ValueKind};
use chiplog_security::acl::Operation::DescribeConfigs;
use chiplog_wire::configs::{BROKER, FROM_BROKER, FROM_CLUSTER, FROM_DEFAULT, FROM_TOPIC, TOPIC};
use chiplog_wire::messages::describe_configs_request::DescribeConfigsResource;
use chiplog_wire::messages::describe_configs_response::*;
use chiplog_wire::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use chiplog_wire::why::SegmentQuery;
use chiplog_wire::{Code, StrBytes, text};
use indexmap::IndexSet;

use super::{Call, Guarded, why};
use crate::Settings;
use crate::api_error::ApiError;
use crate::disk::LogDir;
use crate::metadata::{ConfigManager, MetadataCache};
use crate::settings::{INACTIVE, keys};

/// One config, and where its value comes from.
pub(super) struct DescribedConfig {
    pub name: &'static str,
    pub value: StrBytes,
    kind: ValueKind,
    doc: &'static str,
    /// Each name and value that could decide it, and its source, strongest first.
    synonyms: Vec<(&'static str, StrBytes, i8)>,
}

impl DescribedConfig {
    pub fn source(&self) -> i8 {
        self.synonyms.first().map_or(FROM_DEFAULT, |&(.., source)| source)
    }
}

/// For a topic with this replication `factor`.
pub(super) fn of_topic(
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
            own.get(setting.name).map(|value| (setting.name, text(value), FROM_TOPIC)),
            from_admin.get(setting.name).map(|v| (setting.broker_name, text(v), FROM_CLUSTER)),
            fixed.map(|value| (setting.broker_name, text(value), FROM_BROKER)),
            Some((setting.broker_name, text(setting.get(&defaults)), FROM_DEFAULT)),
        ];
        let synonyms: Vec<_> = layers.into_iter().flatten().collect();
        DescribedConfig {
            name: setting.name,
            value: synonyms[0].1.clone(),
            kind: setting.kind,
            doc: setting.doc,
            synonyms,
        }
    });
    honoured.chain(INACTIVE.iter().map(|inactive| {
        let (name, set) = (inactive.name, own.get(inactive.name));
        DescribedConfig {
            name,
            value: text(set.map_or(inactive.default, String::as_str)),
            kind: inactive.kind(),
            doc: "It has no effect, as in Kafka while the feature that it belongs to is off.",
            synonyms: set.map(|value| (name, text(value), FROM_TOPIC)).into_iter().collect(),
        }
    }))
}

/// By the names of the broker's settings.
fn topic_defaults(
    settings: &Settings,
    manager: &ConfigManager,
    factor: u16,
) -> Vec<DescribedConfig> {
    let (none, names) = (Configs::new(), Setting::ALL.iter().map(|setting| setting.broker_name));
    let configs = of_topic(settings, manager, &none, factor.into()).zip(names);
    configs.map(|(config, name)| DescribedConfig { name, ..config }).collect()
}

fn of_broker(call: Call<'_>, manager: &ConfigManager, log_dir: &LogDir) -> Vec<DescribedConfig> {
    let settings = call.settings();
    let plain = |name, kind, doc, value: String| {
        let (value, source) =
            (text(value), if settings.is_given(name) { FROM_BROKER } else { FROM_DEFAULT });
        DescribedConfig {
            name,
            value: value.clone(),
            kind,
            doc,
            synonyms: vec![(name, value, source)],
        }
    };
    let mut described = vec![
        plain("node.id", ValueKind::Int, "This broker's node id.", call.node().id.0.to_string()),
        plain(
            "log.dirs",
            ValueKind::Word,
            "The data directory.",
            log_dir.path().display().to_string(),
        ),
    ];
    described.push(plain(
        "broker.id",
        ValueKind::Int,
        "The same as node.id.",
        call.node().id.0.to_string(),
    ));
    let [bound, advertised] = settings.described_listeners();
    described.extend([
        plain("listeners", ValueKind::List, "Where the broker listens for clients.", bound),
        plain(
            "advertised.listeners",
            ValueKind::List,
            "What clients are told, where that is set.",
            advertised,
        ),
    ]);
    let factor = manager.default_factor(|floors| floors.topic_factor);
    described.extend(keys().map(|key| {
        // Tools want a number that they can create a topic with.
        let value = match (key.get)(settings) {
            value if key.name.ends_with(".replication.factor") && value == "-1" => {
                manager.factor_or_default(-1).to_string()
            }
            value => value,
        };
        plain(key.name, key.kind, key.doc, value)
    }));
    described.extend(topic_defaults(settings, manager, factor));
    // Tools read the retention in hours when they find no finer setting.
    let hours =
        (manager.log_config(&Configs::new()).map_or(settings.log.retention, |log| log.retention))
            .map_or(-1, |span| (span.as_secs() / 3600).min(i32::MAX as u64) as i64);
    described.push(plain(
        "log.retention.hours",
        ValueKind::Int,
        "log.retention.ms, in whole hours.",
        hours.to_string(),
    ));
    described
}

pub(super) async fn describe_configs(
    call: Call<'_>,
    request: DescribeConfigsRequest,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    log_dir: Guarded<'_, LogDir>,
) -> DescribeConfigsResponse {
    let entry = |config: DescribedConfig, read_only| {
        let synonym = |(name, value, source): &(&'static str, StrBytes, i8)| {
            DescribeConfigsSynonym::default()
                .with_name((*name).into())
                .with_value(Some(value.clone()))
                .with_source(*source)
        };
        DescribeConfigsResourceResult::default()
            .with_name(config.name.into())
            .with_read_only(read_only)
            .with_config_source(config.source())
            .with_synonyms(
                config.synonyms.iter().filter(|_| request.include_synonyms).map(synonym).collect(),
            )
            .with_config_type(type_number(config.kind))
            .with_documentation(request.include_documentation.then(|| config.doc.into()))
            .with_value(Some(config.value))
    };
    // Each is answered once, or a small request could demand a vast response.
    let mut answered = IndexSet::new();
    let resources = request
        .resources
        .iter()
        .filter(|r| answered.insert((r.resource_type, r.resource_name.clone())));
    let results = resources.map(|resource| {
        let described = describe(call, resource, metadata, configs, log_dir);
        let (code, message) = ApiError::fields(&described);
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let wanted =
            |config: &DescribedConfig| keys.is_empty() || keys.iter().any(|key| key == config.name);
        let configs = described.into_iter().flatten().filter(wanted);
        let is_of_one_broker =
            resource.resource_type == BROKER && !resource.resource_name.is_empty();
        DescribeConfigsResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_configs(configs.map(|config| entry(config, is_of_one_broker)).collect())
    });
    let mut response = DescribeConfigsResponse::default().with_results(results.collect());
    let asked = SegmentQuery::among(&request.unknown_tagged_fields);
    if let Some((question, topic)) = asked.zip(request.resources.first()) {
        let answer = why::explain(call, &topic.resource_name, question, metadata).await;
        response.unknown_tagged_fields = answer.to_tags();
    }
    response
}

fn describe(
    call: Call<'_>,
    resource: &DescribeConfigsResource,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    log_dir: Guarded<'_, LogDir>,
) -> Result<Vec<DescribedConfig>, ApiError> {
    let name = resource.resource_name.as_str();
    match resource.resource_type {
        TOPIC => {
            let permit = call.topic(DescribeConfigs, name)?;
            LogName::new(name, 0)?;
            let topic = metadata.open(permit).load().named(name)?.metadata.clone();
            let factor = topic.partitions[0].replication_factor();
            Ok(of_topic(call.settings(), configs.open(permit), &topic.configs, factor).collect())
        }
        BROKER => {
            let permit = call.cluster(DescribeConfigs)?;
            // No name asks for what has been set for the whole cluster.
            if name.is_empty() {
                let all = topic_defaults(call.settings(), configs.open(permit), 1).into_iter();
                Ok(all.filter(|config| config.source() == FROM_CLUSTER).collect())
            } else if name.parse() == Ok(call.node().id.0) {
                Ok(of_broker(call, configs.open(permit), log_dir.open(permit)))
            } else {
                Err(ApiError::new(
                    Code::InvalidRequest,
                    format!("this is broker {}", call.node().id.0),
                ))
            }
        }
        _ => Err(ApiError::new(Code::InvalidRequest, "only topics and brokers have configs")),
    }
}

fn type_number(kind: ValueKind) -> i8 {
    match kind {
        ValueKind::Boolean => 1,
        ValueKind::Int => 3,
        ValueKind::Long => 5,
        ValueKind::Double => 6,
        ValueKind::List => 7,
        _ => 2,
    }
}
