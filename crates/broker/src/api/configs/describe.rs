//! DescribeConfigs and ListConfigResources.

use std::collections::BTreeSet;

use chiplog_cluster::ConfigOwner;
use chiplog_log::LogName;
use chiplog_log::internal::LogDirs;
use chiplog_log::internal::ValueKind;
use chiplog_security::acl::Operation::DescribeConfigs;
use chiplog_wire::configs::{BROKER, CLIENT_METRICS, GROUP, LOGGERS, TOPIC};
use chiplog_wire::messages::describe_configs_request::DescribeConfigsResource;
use chiplog_wire::messages::describe_configs_response::*;
use chiplog_wire::messages::list_config_resources_response::ConfigResource;
use chiplog_wire::messages::{
    DescribeConfigsRequest, DescribeConfigsResponse, ListConfigResourcesRequest,
    ListConfigResourcesResponse,
};
use chiplog_wire::why::SegmentQuery;
use chiplog_wire::{Code, text};
use indexmap::IndexSet;

use super::scope::ConfigScope;
use super::values::{self, DescribedConfig, Synonym};
use crate::api::{Call, Guarded, code_of, why};
use crate::api_error::ApiError;
use crate::metadata::{ConfigManager, MetadataCache};

pub(in crate::api) async fn describe_configs(
    call: Call<'_>,
    request: DescribeConfigsRequest,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    log_dirs: Guarded<'_, LogDirs>,
) -> DescribeConfigsResponse {
    let entry = |config: DescribedConfig| {
        let synonym = |(name, value, source): &Synonym| {
            DescribeConfigsSynonym::default()
                .with_name((*name).into())
                .with_value(Some(value.clone()))
                .with_source(*source)
        };
        DescribeConfigsResourceResult::default()
            .with_name(config.name.into())
            .with_read_only(config.is_read_only)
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
        let described = describe(call, resource, metadata, configs, log_dirs);
        let (code, message) = ApiError::fields(&described);
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let wanted =
            |config: &DescribedConfig| keys.is_empty() || keys.iter().any(|key| key == config.name);
        let configs = described.into_iter().flatten().filter(wanted);
        DescribeConfigsResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_configs(configs.map(entry).collect())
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
    log_dirs: Guarded<'_, LogDirs>,
) -> Result<Vec<DescribedConfig>, ApiError> {
    let (name, settings) = (resource.resource_name.as_str(), call.settings());
    let (scope, permit) =
        ConfigScope::authorize(call, DescribeConfigs, resource.resource_type, name)?;
    let (known, manager) = (metadata.open(permit).load(), configs.open(permit));
    let dynamic = &known.metadata.dynamic;
    Ok(match scope {
        ConfigScope::Topic => {
            LogName::new(name, 0)?;
            let topic = &known.named(name)?.metadata;
            let factor = topic.partitions[0].replication_factor();
            values::of_topic(settings, manager, &topic.configs, factor).collect()
        }
        ConfigScope::Cluster => values::of_cluster(settings, manager, dynamic),
        ConfigScope::Own(owner) => match owner {
            // Only the node itself knows how it was started.
            ConfigOwner::Broker(node) | ConfigOwner::Loggers(node) if node != call.node().id => {
                let reason = format!("this is broker {}", call.node().id);
                return Err(ApiError::new(Code::InvalidRequest, reason));
            }
            ConfigOwner::Broker(_) => {
                values::of_broker(call, manager, dynamic, log_dirs.open(permit))
            }
            ConfigOwner::Loggers(_) => values::of_loggers(settings, &dynamic.of(&owner)),
            ConfigOwner::Group(_) => values::of_group(settings, &dynamic.of(&owner)),
            ConfigOwner::ClientMetrics(_) => values::of_client_metrics(&dynamic.of(&owner)),
            ConfigOwner::Quota(_) => Vec::new(),
        },
    })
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

pub(in crate::api) async fn list_config_resources(
    call: Call<'_>,
    request: ListConfigResourcesRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> ListConfigResourcesResponse {
    let kinds = match &request.resource_types[..] {
        _ if call.head.version == 0 => &[CLIENT_METRICS][..],
        [] => &[TOPIC, BROKER, LOGGERS, CLIENT_METRICS, GROUP],
        asked => asked,
    };
    let listed = list(call, kinds.iter().copied().collect(), metadata);
    ListConfigResourcesResponse::default()
        .with_error_code(code_of(&listed))
        .with_config_resources(listed.unwrap_or_default())
}

fn list(
    call: Call<'_>,
    kinds: BTreeSet<i8>,
    metadata: Guarded<'_, MetadataCache>,
) -> Result<Vec<ConfigResource>, Code> {
    let known = metadata.open(call.cluster(DescribeConfigs)?).load();
    let (nodes, dynamic) = (&known.metadata.nodes, &known.metadata.dynamic);
    let mut resources = Vec::new();
    for kind in kinds {
        let names: Vec<_> = match kind {
            TOPIC => known.iter().map(|topic| topic.name.0.clone()).collect(),
            BROKER | LOGGERS => nodes.0.keys().map(|node| text(node.to_string())).collect(),
            CLIENT_METRICS => dynamic.client_metrics.keys().map(text).collect(),
            GROUP => dynamic.groups.keys().map(text).collect(),
            _ => return Err(Code::UnsupportedVersion),
        };
        let resource = ConfigResource::default().with_resource_type(kind);
        resources.extend(names.into_iter().map(|name| resource.clone().with_resource_name(name)));
    }
    Ok(resources)
}
