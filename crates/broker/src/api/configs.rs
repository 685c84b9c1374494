//! DescribeConfigs.

use chiplog_cluster::{Configs, RETENTION};
use chiplog_log::{LogName, Setting, ValueKind};
use chiplog_security::rules::Operation::DescribeConfigs;
use chiplog_wire::configs::{BROKER, FROM_BROKER, FROM_CLUSTER, FROM_DEFAULT, FROM_TOPIC, TOPIC};
use chiplog_wire::messages::describe_configs_request::DescribeConfigsResource;
use chiplog_wire::messages::describe_configs_response::*;
use chiplog_wire::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use chiplog_wire::why::Question;
use chiplog_wire::{Code, StrBytes, text};
use indexmap::IndexSet;

use super::{Call, why};
use crate::Settings;
use crate::failure::Failure;
use crate::node::Node;
use crate::settings::{OFF, keys};

/// One config, and where its value comes from.
pub(super) struct Described {
    pub name: &'static str,
    pub value: StrBytes,
    kind: ValueKind,
    doc: &'static str,
    /// Each name and value that could decide it, and its source, strongest first.
    synonyms: Vec<(&'static str, StrBytes, i8)>,
}

impl Described {
    pub fn source(&self) -> i8 {
        self.synonyms.first().map_or(FROM_DEFAULT, |&(.., source)| source)
    }
}

/// For a topic with this replication `factor`.
pub(super) fn of_topic(
    node: &Node,
    own: &Configs,
    factor: usize,
) -> impl Iterator<Item = Described> {
    let (settings, metadata) = (&node.settings, node.topics.load().metadata.clone());
    let mut defaults = Settings::default().log;
    defaults.min_insync_replicas = factor as u32 / 2 + 1;
    let honoured = Setting::ALL.iter().map(move |setting| {
        let given = settings.gives_default(setting.name);
        let fixed = match setting.name {
            "durability" => given.then(|| setting.get(&settings.log)),
            name => metadata.defaults.configs.get(name).cloned(),
        };
        let fixed = fixed.filter(|value| {
            given || *value != setting.get(&defaults) || !RETENTION.contains(&setting.name)
        });
        let layers = [
            own.get(setting.name).map(|value| (setting.name, text(value), FROM_TOPIC)),
            (metadata.configs.get(setting.name))
                .map(|v| (setting.broker_name, text(v), FROM_CLUSTER)),
            fixed.map(|value| (setting.broker_name, text(value), FROM_BROKER)),
            Some((setting.broker_name, text(setting.get(&defaults)), FROM_DEFAULT)),
        ];
        let synonyms: Vec<_> = layers.into_iter().flatten().collect();
        Described {
            name: setting.name,
            value: synonyms[0].1.clone(),
            kind: setting.kind,
            doc: setting.doc,
            synonyms,
        }
    });
    honoured.chain(OFF.iter().map(|dormant| {
        let (name, set) = (dormant.name, own.get(dormant.name));
        Described {
            name,
            value: text(set.map_or(dormant.default, String::as_str)),
            kind: dormant.kind(),
            doc: "It has no effect, as in Kafka while the feature that it belongs to is off.",
            synonyms: set.map(|value| (name, text(value), FROM_TOPIC)).into_iter().collect(),
        }
    }))
}

/// By the names of the broker's settings.
fn topic_defaults(node: &Node, factor: u16) -> Vec<Described> {
    let (none, names) = (Configs::new(), Setting::ALL.iter().map(|setting| setting.broker_name));
    let configs = of_topic(node, &none, factor.into()).zip(names);
    configs.map(|(config, name)| Described { name, ..config }).collect()
}

fn of_broker(node: &Node) -> Vec<Described> {
    let settings = &node.settings;
    let plain = |name, kind, doc, value: String| {
        let (value, source) =
            (text(value), if settings.is_given(name) { FROM_BROKER } else { FROM_DEFAULT });
        Described { name, value: value.clone(), kind, doc, synonyms: vec![(name, value, source)] }
    };
    let mut described = vec![
        plain("node.id", ValueKind::Int, "This broker's number.", node.id.0.to_string()),
        plain(
            "log.dirs",
            ValueKind::Word,
            "The data directory.",
            node.store.dir().display().to_string(),
        ),
    ];
    let factor = node.default_factor(|floors| floors.topic_factor);
    described.extend(keys().map(|key| {
        // Tools want a number that they can create a topic with.
        let value = match (key.get)(settings) {
            value if key.name.ends_with(".replication.factor") && value == "-1" => {
                node.factor_or_default(-1).to_string()
            }
            value => value,
        };
        plain(key.name, key.kind, key.doc, value)
    }));
    described.extend(topic_defaults(node, factor));
    // Tools read the retention in hours when they find no finer setting.
    let hours =
        (node.log_config(&Configs::new()).map_or(settings.log.retention, |log| log.retention))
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
) -> DescribeConfigsResponse {
    let entry = |config: Described, read_only| {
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
        let described = describe(call, resource);
        let (code, message) = Failure::fields(&described);
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let wanted =
            |config: &Described| keys.is_empty() || keys.iter().any(|key| key == config.name);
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
    let asked = Question::among(&request.unknown_tagged_fields);
    if let Some((question, topic)) = asked.zip(request.resources.first()) {
        let answer = why::explain(call, &topic.resource_name, question).await;
        response.unknown_tagged_fields = answer.to_tags();
    }
    response
}

fn describe(call: Call<'_>, resource: &DescribeConfigsResource) -> Result<Vec<Described>, Failure> {
    let name = resource.resource_name.as_str();
    match resource.resource_type {
        TOPIC => {
            let node = call.topic(DescribeConfigs, name)?;
            LogName::new(name, 0)?;
            let topic = node.topics.load().named(name)?.metadata.clone();
            Ok(of_topic(node, &topic.configs, topic.partitions[0].replication_factor()).collect())
        }
        BROKER => {
            let node = call.cluster(DescribeConfigs)?;
            // No name asks for what has been set for the whole cluster.
            if name.is_empty() {
                let all = topic_defaults(node, 1).into_iter();
                Ok(all.filter(|config| config.source() == FROM_CLUSTER).collect())
            } else if name.parse() == Ok(node.id.0) {
                Ok(of_broker(node))
            } else {
                Err(Failure::new(Code::InvalidRequest, format!("this is broker {}", node.id.0)))
            }
        }
        _ => Err(Failure::new(Code::InvalidRequest, "only topics and brokers have configs")),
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
