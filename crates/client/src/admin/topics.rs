//! Creating, describing, changing and deleting topics.

use std::collections::BTreeMap;

use chiplog_wire::messages::create_partitions_request::CreatePartitionsTopic;
use chiplog_wire::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use chiplog_wire::messages::delete_topics_request::DeleteTopicState;
use chiplog_wire::messages::describe_configs_request::DescribeConfigsResource;
use chiplog_wire::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use chiplog_wire::messages::{CreatePartitionsRequest, IncrementalAlterConfigsRequest};
use chiplog_wire::messages::{CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest};
use chiplog_wire::{configs, text};

use crate::{Client, Error, Result, TIMEOUT_MS, check};

/// A topic to create.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    /// Its name.
    pub name: String,
    /// `None` takes the broker's default.
    pub partitions: Option<i32>,
    /// `None` takes the broker's default.
    pub replicas: Option<i16>,
    /// Names and values.
    pub configs: Vec<(String, String)>,
}

/// One config of a topic.
#[derive(Clone, Debug)]
pub struct ConfigValue {
    /// `None` if the broker keeps it secret.
    pub value: Option<String>,
    /// Whether it was set on the topic, and is not a default.
    pub overridden: bool,
    /// What it would be without that, if the broker says.
    pub default: Option<String>,
}

/// Creates a topic, or with `dry_run` only asks whether it could. Returns its partition count.
pub async fn create_topic(client: &mut Client, topic: &NewTopic, dry_run: bool) -> Result<i32> {
    let config = |(name, value): &(String, String)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    let creatable = CreatableTopic::default()
        .with_name(text(&topic.name).into())
        .with_num_partitions(topic.partitions.unwrap_or(-1))
        .with_replication_factor(topic.replicas.unwrap_or(-1))
        .with_configs(topic.configs.iter().map(config).collect());
    let request =
        CreateTopicsRequest::default().with_topics(vec![creatable]).with_timeout_ms(TIMEOUT_MS);
    let result = client
        .call(&request.with_validate_only(dry_run))
        .await?
        .topics
        .pop()
        .ok_or(Error::Unanswered)?;
    check(result.error_code, result.error_message.as_ref(), || format!("topic {}", topic.name))?;
    Ok(result.num_partitions)
}

/// Deletes a topic and all its records.
pub async fn delete_topic(client: &mut Client, name: &str) -> Result<()> {
    let broker = client.any_broker().await?;
    let mut request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    match broker.version::<DeleteTopicsRequest>()? {
        ..6 => request.topic_names.push(text(name).into()),
        6.. => request.topics.push(DeleteTopicState::default().with_name(Some(text(name).into()))),
    }
    let result = broker.call(&request).await?.responses.pop().ok_or(Error::Unanswered)?;
    check(result.error_code, result.error_message.as_ref(), || format!("topic {name}"))
}

/// Sets configs of a topic, and returns those without a value to their default.
pub async fn alter_configs(
    client: &mut Client,
    name: &str,
    changes: &[(String, Option<String>)],
    dry_run: bool,
) -> Result<()> {
    alter_configs_of(client, (configs::TOPIC, "topic"), name, changes, dry_run).await
}

/// The same for a group, which need not exist.
pub async fn alter_group_configs(
    client: &mut Client,
    name: &str,
    changes: &[(String, Option<String>)],
) -> Result<()> {
    alter_configs_of(client, (configs::GROUP, "group"), name, changes, false).await
}

async fn alter_configs_of(
    client: &mut Client,
    (kind, noun): (i8, &str),
    name: &str,
    changes: &[(String, Option<String>)],
    dry_run: bool,
) -> Result<()> {
    let change = |(name, value): &(String, Option<String>)| {
        let operation = if value.is_some() { configs::SET } else { configs::DELETE };
        AlterableConfig::default()
            .with_name(text(name))
            .with_config_operation(operation)
            .with_value(value.as_ref().map(text))
    };
    let resource =
        AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let resources = vec![resource.with_configs(changes.iter().map(change).collect())];
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(resources)
        .with_validate_only(dry_run);
    let result = client.call(&request).await?.responses.pop().ok_or(Error::Unanswered)?;
    check(result.error_code, result.error_message.as_ref(), || format!("{noun} {name}"))
}

/// Gives a topic more partitions, so that it has `count`.
pub async fn add_partitions(
    client: &mut Client,
    name: &str,
    count: i32,
    dry_run: bool,
) -> Result<()> {
    let topic = CreatePartitionsTopic::default()
        .with_name(text(name).into())
        .with_count(count)
        .with_assignments(None);
    let request =
        CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
    let result = client
        .call(&request.with_validate_only(dry_run))
        .await?
        .results
        .pop()
        .ok_or(Error::Unanswered)?;
    check(result.error_code, result.error_message.as_ref(), || format!("topic {name}"))
}

/// Every config of a topic.
pub async fn topic_configs(
    client: &mut Client,
    name: &str,
) -> Result<BTreeMap<String, ConfigValue>> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(configs::TOPIC)
        .with_resource_name(text(name))
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource])
        .with_include_synonyms(true);
    let result = client.call(&request).await?.results.pop().ok_or(Error::Unanswered)?;
    check(result.error_code, result.error_message.as_ref(), || format!("topic {name}"))?;
    let entries = result.configs.into_iter().map(|config| {
        let (value, overridden) =
            (config.value.map(|v| v.to_string()), config.config_source == configs::FROM_TOPIC);
        // Kafka also lists synonyms that are in hours or minutes.
        let coarse = |name: &str| name.ends_with(".hours") || name.ends_with(".minutes");
        let default =
            config.synonyms.iter().find(|s| s.source != configs::FROM_TOPIC && !coarse(&s.name));
        let default = default.and_then(|synonym| synonym.value.as_deref()).map(String::from);
        (config.name.to_string(), ConfigValue { value, overridden, default })
    });
    Ok(entries.collect())
}
