//! Limiting the rate at which reassigned partitions are copied.

use std::collections::BTreeMap;

use chiplog_wire::messages::describe_configs_request::DescribeConfigsResource;
use chiplog_wire::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use chiplog_wire::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use chiplog_wire::{configs, text};

use super::Placement;
use crate::{Client, Result, TopicDescription, check};

const RATE: &str = "follower.replication.throttled.rate";
const REPLICAS: &str = "follower.replication.throttled.replicas";

/// Has each node receive all of its new `copies` together at `rate` bytes in a second.
///
/// No leader is throttled, because that would also slow down a follower that has fallen behind.
pub async fn throttle_copies(client: &mut Client, copies: &Placement, rate: u64) -> Result<()> {
    let (mut topics, mut nodes) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for ((topic, index), receivers) in copies {
        for node in receivers {
            topics.entry(topic).or_default().push(format!("{index}:{node}"));
            nodes.insert(*node, resource(configs::BROKER, &node.to_string(), RATE, Some(rate)));
        }
    }
    let listed = topics.into_iter().map(|(topic, pairs)| {
        // A longer list would not fit in a request.
        let list = Some(pairs.join(",")).filter(|list| list.len() <= i16::MAX as usize);
        resource(configs::TOPIC, topic, REPLICAS, Some(list.unwrap_or("*".into())))
    });
    alter(client, nodes, listed.collect()).await
}

/// Removes the throttles of that kind from all topics, and from all nodes that are up.
pub async fn unthrottle_copies(client: &mut Client) -> Result<()> {
    let asked = |topic: TopicDescription| {
        DescribeConfigsResource::default()
            .with_resource_type(configs::TOPIC)
            .with_resource_name(topic.name.0)
            .with_configuration_keys(Some(vec![text(REPLICAS)]))
    };
    let asked = client.topics().await?.into_iter().map(asked).collect();
    let described = client.call(&DescribeConfigsRequest::default().with_resources(asked)).await?;
    let throttled = described.results.iter().filter(|topic| {
        topic.configs.iter().any(|list| list.value.as_ref().is_some_and(|it| !it.is_empty()))
    });
    let without = |kind, name: &str, config| resource(kind, name, config, None::<u64>);
    let topics = throttled.map(|topic| without(configs::TOPIC, &topic.resource_name, REPLICAS));
    let of_node = |node: i32| (node, without(configs::BROKER, &node.to_string(), RATE));
    let nodes = client.broker_ids().into_iter().map(of_node).collect();
    alter(client, nodes, topics.collect()).await
}

async fn alter(
    client: &mut Client,
    nodes: BTreeMap<i32, AlterConfigsResource>,
    topics: Vec<AlterConfigsResource>,
) -> Result<()> {
    // Kafka takes a broker's configs only at that broker.
    let requests = nodes.into_iter().map(|(node, own)| (Some(node), vec![own]));
    for (node, resources) in requests.chain([(None, topics)]) {
        let request = IncrementalAlterConfigsRequest::default().with_resources(resources);
        let response = match node {
            Some(node) => client.broker(node).await?.call(&request).await?,
            None => client.call(&request).await?,
        };
        // A topic may have been deleted meanwhile.
        let unknown = chiplog_wire::Code::UnknownTopicOrPartition.code();
        for result in response.responses.iter().filter(|result| result.error_code != unknown) {
            let subject = || format!("the throttle of {}", result.resource_name);
            check(result.error_code, result.error_message.as_ref(), subject)?;
        }
    }
    Ok(())
}

fn resource(
    kind: i8,
    name: &str,
    config: &str,
    value: Option<impl ToString>,
) -> AlterConfigsResource {
    let change = AlterableConfig::default()
        .with_name(text(config))
        .with_config_operation(if value.is_some() { configs::SET } else { configs::DELETE })
        .with_value(value.map(|value| text(value.to_string())));
    AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(vec![change])
}
