//! CreateTopics, CreatePartitions and DeleteTopics.

use std::sync::Arc;

use chiplog_cluster::{Command, Configs, Layout, NodeId};
use chiplog_log::LogName;
use chiplog_log::internal::Id;
use chiplog_security::acl::Operation::{Alter, Create, Delete, Describe, DescribeConfigs};
use chiplog_security::acl::ResourceType;
use chiplog_wire::Code;
use chiplog_wire::messages::create_partitions_response::CreatePartitionsTopicResult;
use chiplog_wire::messages::create_topics_request::CreatableTopic;
use chiplog_wire::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use chiplog_wire::messages::delete_topics_response::DeletableTopicResult;
use chiplog_wire::messages::*;
use indexmap::IndexSet;
use uuid::Uuid;

use super::configs::{ConfigEditor, DescribedConfig, of_topic};
use super::submit::submit;
use super::{Call, Guarded, node_ids, repeated};
use crate::api_error::ApiError;
use crate::coordination::GroupCoordinator;
use crate::metadata::{
    ConfigManager, ControllerChannel, INTERNAL, MetadataCache, TopicSnapshot, Topics,
};

/// The most topics that one request creates. Its response lists every config of each.
const MAX_TOPICS: usize = 10_000;

/// A topic that was created, or could be.
pub(super) struct CreatedTopic {
    id: Id,
    layout: Layout,
    configs: Configs,
}

pub(super) async fn create_topics(
    call: Call<'_>,
    request: CreateTopicsRequest,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    controller: Guarded<'_, ControllerChannel>,
) -> CreateTopicsResponse {
    let outcomes =
        create(call, &request.topics, request.validate_only, metadata, configs, controller).await;
    let mut answered = IndexSet::new();
    let results = request
        .topics
        .into_iter()
        .zip(outcomes)
        .filter(|(topic, _)| answered.insert(topic.name.clone()));
    let results = results.map(|(topic, outcome)| {
        let (code, message) = ApiError::fields(&outcome);
        let result = CreatableTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message);
        let Some(created) = outcome.ok().filter(|_| call.head.version >= 5) else { return result };
        let result = result.with_topic_id(Uuid::from_bytes(created.id.0));
        let may_know = call.may(DescribeConfigs, ResourceType::Topic, &topic.name);
        let Some(Ok(permit)) = may_know.then(|| call.topic(DescribeConfigs, &topic.name)) else {
            return result.with_topic_config_error_code(Code::TopicAuthorizationFailed.code());
        };
        let (partitions, factor) = match &created.layout {
            Layout::Even { partitions, replicas } => (*partitions as usize, usize::from(*replicas)),
            Layout::Given(all) => (all.len(), all[0].len()),
        };
        let entry = |config: DescribedConfig| {
            let source = config.source();
            CreatableTopicConfigs::default()
                .with_name(config.name.into())
                .with_value(Some(config.value))
                .with_config_source(source)
        };
        result
            .with_num_partitions(partitions as i32)
            .with_replication_factor(factor as i16)
            .with_configs(Some(
                of_topic(call.settings(), configs.open(permit), &created.configs, factor)
                    .map(entry)
                    .collect(),
            ))
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

/// Creates each topic that is in order, and returns once all can be written to.
pub(super) async fn create(
    call: Call<'_>,
    topics: &[CreatableTopic],
    dry_run: bool,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    controller: Guarded<'_, ControllerChannel>,
) -> Vec<Result<CreatedTopic, ApiError>> {
    let twice = repeated(topics.iter().map(|topic| &topic.name));
    let plans = topics.iter().enumerate().map(|(index, topic)| {
        if topics.len() > MAX_TOPICS {
            return Err(ApiError::new(
                Code::PolicyViolation,
                format!("one request can create at most {MAX_TOPICS} topics"),
            ));
        }
        if twice.contains(&topic.name) {
            return Err(ApiError::repeated(Code::InvalidRequest));
        }
        let permit = call.cluster_or(Create, || call.topic(Create, &topic.name))?;
        let known = metadata.open(permit).load();
        let created = plan(call, &known, configs.open(permit), topic, &topics[..index])?;
        let (name, id) = (topic.name.to_string(), created.id);
        let (layout, configs) = (created.layout.clone(), created.configs.clone());
        Ok((permit, Some(Command::CreateTopic { name, id, layout, configs }), created))
    });
    submit(call, controller, plans.collect(), dry_run).await
}

/// `earlier` are the topics that come before it in its request.
fn plan(
    call: Call<'_>,
    known: &Topics,
    manager: &ConfigManager,
    topic: &CreatableTopic,
    earlier: &[CreatableTopic],
) -> Result<CreatedTopic, ApiError> {
    let name = topic.name.as_str();
    LogName::new(name, 0)?;
    if INTERNAL.contains(&name) {
        return Err(ApiError::new(
            Code::InvalidTopicException,
            "that name is kept for the broker's own use",
        ));
    }
    let others =
        known.iter().map(|other| &other.name).chain(earlier.iter().map(|other| &other.name));
    manager
        .check_case(name, others.map(|other| other.as_str()))
        .map_err(|clash| ApiError::new(Code::InvalidTopicException, clash))?;
    let given = topic.configs.iter().map(|config| (&config.name, &config.value));
    let configs = ConfigEditor::for_topic(call, manager).replace(given)?;
    Ok(CreatedTopic { id: Id::random(), layout: layout(call, manager, topic)?, configs })
}

fn layout(
    call: Call<'_>,
    manager: &ConfigManager,
    topic: &CreatableTopic,
) -> Result<Layout, ApiError> {
    let refuse = |code, message: &str| Err(ApiError::new(code, message));
    if !topic.assignments.is_empty() {
        let mut given = Vec::from_iter(&topic.assignments);
        given.sort_by_key(|assignment| assignment.partition_index);
        return if (topic.num_partitions, topic.replication_factor) != (-1, -1) {
            refuse(
                Code::InvalidRequest,
                "give either assignments, or the numbers of partitions and replicas",
            )
        } else if !given.iter().map(|given| given.partition_index).eq(0..given.len() as i32) {
            refuse(Code::InvalidReplicaAssignment, "partitions must be numbered 0, 1, 2 and so on")
        } else {
            Ok(Layout::Given(given.iter().map(|given| assigned(call, &given.broker_ids)).collect()))
        };
    }
    let replicas = match topic.replication_factor {
        -1 => manager.default_factor(|floors| floors.topic_factor),
        factor => manager.factor_or_default(factor.max(0)),
    };
    match topic.num_partitions {
        -1 => Ok(Layout::Even { partitions: call.settings().partitions, replicas }),
        ..=0 => refuse(Code::InvalidPartitions, "a topic needs at least one partition"),
        count => Ok(Layout::Even { partitions: count as u32, replicas }),
    }
}

/// A temporary broker stands in for any nodes.
fn assigned(call: Call<'_>, replicas: &[BrokerId]) -> Vec<NodeId> {
    match call.settings().is_temporary() && !replicas.is_empty() {
        true => vec![call.node().id],
        false => node_ids(replicas),
    }
}

pub(super) async fn create_partitions(
    call: Call<'_>,
    request: CreatePartitionsRequest,
    metadata: Guarded<'_, MetadataCache>,
    controller: Guarded<'_, ControllerChannel>,
) -> CreatePartitionsResponse {
    let twice = repeated(request.topics.iter().map(|topic| &topic.name));
    let plans = request.topics.iter().map(|asked| {
        if twice.contains(&asked.name) {
            return Err(ApiError::repeated(Code::InvalidRequest));
        }
        let permit = call.topic(Alter, &asked.name)?;
        let known = metadata.open(permit).load();
        let (topic, partitions) =
            (known.named(&asked.name).and_then(not_internal)?, asked.count.max(0) as u32);
        let given = asked.assignments.as_ref();
        let replicas =
            given.map(|all| all.iter().map(|given| assigned(call, &given.broker_ids)).collect());
        Ok((
            permit,
            Some(Command::CreatePartitions { id: topic.metadata.id, partitions, replicas }),
            (),
        ))
    });
    let outcomes = submit(call, controller, plans.collect(), request.validate_only).await;
    let results = request.topics.iter().zip(outcomes).map(|(asked, outcome)| {
        let (code, message) = ApiError::fields(&outcome);
        CreatePartitionsTopicResult::default()
            .with_name(asked.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

pub(super) async fn delete_topics(
    call: Call<'_>,
    request: DeleteTopicsRequest,
    metadata: Guarded<'_, MetadataCache>,
    controller: Guarded<'_, ControllerChannel>,
    groups: Guarded<'_, GroupCoordinator>,
) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let asked: Vec<_> = by_name
        .chain(request.topics.into_iter().map(|topic| (topic.name, topic.topic_id)))
        .collect();
    let twice = repeated(asked.clone());
    let asked: IndexSet<_> = asked.into_iter().collect();

    let (known, version) = (call.topics_or_all(metadata, Describe, Delete), call.head.version);
    let plans = asked.iter().map(|key| {
        let topic = match key {
            _ if !call.settings().allow_deletion => {
                let code =
                    if version < 3 { Code::InvalidRequest } else { Code::TopicDeletionDisabled };
                Err(ApiError::new(code, "delete.topic.enable is false"))
            }
            _ if twice.contains(key) => Err(ApiError::repeated(Code::InvalidRequest)),
            (Some(name), id) if id.is_nil() => known.named(name),
            (None, id) if !id.is_nil() => known.with_id(*id),
            _ => Err(ApiError::new(Code::InvalidRequest, "give either a topic's name or its id")),
        }?;
        let permit = call.cluster_or(Delete, || call.topic(Delete, &topic.name))?;
        Ok((permit, Some(Command::DeleteTopic(not_internal(topic)?.metadata.id)), (permit, topic)))
    });
    let outcomes = submit(call, controller, plans.collect(), false).await;
    if let Some(&(permit, _)) = outcomes.iter().flatten().next() {
        groups.open(permit).forget_deleted_topics().await;
    }
    let results = asked.into_iter().zip(outcomes).map(|(key, outcome)| {
        let (code, message) = ApiError::fields(&outcome);
        let (name, id) = outcome.map_or(key, |(_, topic)| (Some(topic.name.clone()), topic.id));
        DeletableTopicResult::default()
            .with_name(name)
            .with_topic_id(id)
            .with_error_code(code)
            .with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

/// Deleting such a topic, or changing which partition a group belongs to, would lose every committed offset.
fn not_internal(topic: &Arc<TopicSnapshot>) -> Result<&Arc<TopicSnapshot>, ApiError> {
    if topic.is_internal() {
        Err(ApiError::new(
            Code::InvalidTopicException,
            "the topic is internal: the broker keeps its own state in it",
        ))
    } else {
        Ok(topic)
    }
}
