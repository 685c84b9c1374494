//! Topics, configs and the cluster, in every version.

use chiplog_wire::configs::{BROKER, FROM_DEFAULT, FROM_TOPIC, TOPIC};
use chiplog_wire::messages::create_topics_request::*;
use chiplog_wire::messages::delete_topics_request::DeleteTopicState;
use chiplog_wire::messages::describe_configs_request::DescribeConfigsResource;
use chiplog_wire::messages::metadata_request::MetadataRequestTopic;
use chiplog_wire::messages::*;
use chiplog_wire::text;
use uuid::Uuid;

use crate::support::batch::sized;
use crate::support::{Server, eventually, unused_name};
use crate::versions::all;

pub fn creatable(name: &str) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(text(name).into())
        .with_num_partitions(2)
        .with_replication_factor(1)
}

pub fn create(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics)
}

pub fn metadata_of(name: &str, auto_create: bool) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(text(name).into()));
    MetadataRequest::default()
        .with_topics(Some(vec![topic]))
        .with_allow_auto_topic_creation(auto_create)
}

#[tokio::test]
async fn topics_are_created_and_deleted_in_every_version() {
    let mut server = Server::any().await;
    for (creating, deleting) in all::<CreateTopicsRequest>().zip(all::<DeleteTopicsRequest>()) {
        let name = unused_name();
        let request = create(vec![creatable(&name)]);
        for (dry_run, code) in [(true, 0), (false, 0), (false, 36)] {
            let result = &server
                .call_as(creating, &request.clone().with_validate_only(dry_run))
                .await
                .topics[0];
            assert_eq!(result.error_code, code);
            assert_eq!(result.num_partitions, if code == 0 && creating >= 5 { 2 } else { -1 });
        }
        let mut request = DeleteTopicsRequest::default().with_timeout_ms(20_000);
        match deleting {
            ..6 => request.topic_names.push(text(&name).into()),
            6.. => {
                request.topics.push(DeleteTopicState::default().with_name(Some(text(&name).into())))
            }
        }
        for code in [0, 3] {
            assert_eq!(server.call_as(deleting, &request).await.responses[0].error_code, code);
        }
    }
}

#[tokio::test]
async fn a_topic_that_cannot_be_gets_kafkas_code() {
    let mut server = Server::any().await;
    let taken = unused_name();
    server.topic_named(&format!("{taken}.a"), 1, &[]).await;
    let plain = || creatable(&unused_name());
    let with = |name: &str, value: Option<&str>| {
        plain().with_configs(vec![
            CreatableTopicConfig::default().with_name(text(name)).with_value(value.map(text)),
        ])
    };
    let placed = |index, broker| {
        let assignment = CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(vec![BrokerId(broker)]);
        plain()
            .with_assignments(vec![assignment])
            .with_num_partitions(-1)
            .with_replication_factor(-1)
    };
    let cases = [
        (creatable("a/b"), 17),
        (creatable(".."), 17),
        (creatable(&"x".repeat(250)), 17),
        (creatable(&format!("{taken}_a")), 17),
        (plain().with_num_partitions(0), 37),
        (plain().with_num_partitions(i32::MAX), 44),
        (plain().with_replication_factor(0), 38),
        (plain().with_replication_factor(2), 38),
        (placed(0, 1), 0),
        (placed(0, 9), 39),
        (placed(1, 1), 39),
        (placed(0, 1).with_num_partitions(1), 42),
        (with("no.such.config", Some("1")), 40),
        (with("segment.ms", Some("0")), 40),
        (with("segment.ms", None), 40),
        (with("compression.type", Some("none")), 40),
    ];
    for (topic, code) in cases {
        assert_eq!(
            server.call(&create(vec![topic.clone()])).await.topics[0].error_code,
            code,
            "{topic:?}"
        );
    }
    let results = server.call(&create(vec![plain(); 2])).await.topics;
    assert_eq!(results.iter().map(|result| result.error_code).collect::<Vec<_>>(), [42]);
}

#[tokio::test]
async fn a_topic_created_again_is_empty_and_has_a_new_id() {
    let mut server = Server::any().await;
    let old = server.topic(&[]).await;
    server.append(&old, sized(3, 1)).await;
    let by_id = DeleteTopicsRequest::default()
        .with_timeout_ms(20_000)
        .with_topics(vec![DeleteTopicState::default().with_topic_id(old.id)]);
    assert_eq!(server.call(&by_id).await.responses[0].name, Some(old.name.clone()));
    assert_eq!(server.call(&by_id).await.responses[0].error_code, 100);
    eventually("it is gone", async || {
        (server.call(&metadata_of(&old.name, false)).await.topics[0].error_code == 3).then_some(())
    })
    .await;

    let new = server.topic_named(&old.name, 1, &[]).await;
    assert_eq!(server.append(&new, sized(1, 1)).await, 0);
    assert_eq!(server.produce(&old, sized(1, 1)).await.error_code, 100);
}

#[tokio::test]
async fn metadata_describes_topics_in_every_version() {
    let mut server = Server::any().await;
    let topic = server.topic_named(&unused_name(), 2, &[]).await;
    for version in all::<MetadataRequest>() {
        let response = server.call_as(version, &metadata_of(&topic.name, true)).await;
        let broker = &response.brokers[0];
        assert_eq!(format!("{}:{}", broker.host.as_str(), broker.port), server.address);
        let leaders: Vec<_> = response.topics[0]
            .partitions
            .iter()
            .map(|p| (p.leader_id, p.isr_nodes.clone()))
            .collect();
        assert_eq!(leaders, vec![(broker.node_id, vec![broker.node_id]); 2]);

        let listed = server
            .call_as(version, &MetadataRequest::default().with_topics(Some(Vec::new())))
            .await
            .topics;
        assert_eq!(listed.is_empty(), version > 0, "an empty list means all only in version 0");
    }
    for (id, expected) in [(topic.id, (0, Some(topic.name))), (Uuid::new_v4(), (100, None))] {
        let request = MetadataRequest::default().with_topics(Some(vec![
            MetadataRequestTopic::default().with_name(None).with_topic_id(id),
        ]));
        let found = server.call(&request).await.topics.remove(0);
        assert_eq!((found.error_code, found.name), expected);
    }
}

#[tokio::test]
async fn a_topic_is_created_on_first_use_only_if_the_client_allows_it() {
    let mut server = Server::any().await;
    let name = unused_name();
    for _ in 0..2 {
        assert_eq!(server.call(&metadata_of(&name, false)).await.topics[0].error_code, 3);
    }
    assert_eq!(server.call(&metadata_of("a b", true)).await.topics[0].error_code, 17);
    let created = async || {
        Some(server.call(&metadata_of(&name, true)).await.topics.remove(0))
            .filter(|topic| topic.error_code == 0)
    };
    assert_eq!(eventually("it is created", created).await.partitions.len(), 1);
}

#[tokio::test]
async fn configs_say_where_their_values_come_from() {
    let mut server = Server::any().await;
    let topic = server.topic(&[("segment.ms", "1000")]).await;
    let ask = |kind, name: &str, keys: &[&str]| {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name));
        let keys = Some(keys.iter().copied().map(text).collect());
        DescribeConfigsRequest::default()
            .with_resources(vec![resource.with_configuration_keys(keys)])
            .with_include_synonyms(true)
    };
    for version in all::<DescribeConfigsRequest>() {
        let request = ask(TOPIC, &topic.name, &["segment.ms", "max.message.bytes"]);
        let mut configs = server.call_as(version, &request).await.results.remove(0).configs;
        configs.sort_by_key(|config| config.name.clone());
        let found: Vec<_> = configs
            .iter()
            .map(|c| (c.value.as_deref(), c.config_source, c.synonyms[0].name.as_str()))
            .collect();
        assert_eq!(
            found,
            [
                (Some("1048588"), FROM_DEFAULT, "message.max.bytes"),
                (Some("1000"), FROM_TOPIC, "segment.ms")
            ]
        );
    }
    assert_eq!(server.call(&ask(TOPIC, &unused_name(), &[])).await.results[0].error_code, 3);
    assert_eq!(server.call(&ask(BROKER, "9", &[])).await.results[0].error_code, 42);
    let configs =
        server.call(&ask(BROKER, "1", &["num.partitions"])).await.results.remove(0).configs;
    assert_eq!(configs[0].value.as_deref(), Some("1"));
}

#[tokio::test]
async fn the_cluster_is_described_in_every_version() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    let request = metadata_of(&topic.name, false).with_include_topic_authorized_operations(true);
    let metadata =
        server.call_as(10, &request.with_include_cluster_authorized_operations(true)).await;
    assert_eq!(
        (metadata.topics[0].topic_authorized_operations, metadata.cluster_authorized_operations),
        (3576, 8096)
    );
    for version in all::<DescribeClusterRequest>() {
        let cluster = server.call_as(version, &DescribeClusterRequest::default()).await;
        assert_eq!(
            (Some(cluster.cluster_id), cluster.brokers[0].port),
            (metadata.cluster_id.clone(), metadata.brokers[0].port)
        );
    }
    assert_eq!(
        server.call(&DescribeClusterRequest::default().with_endpoint_type(2)).await.error_code,
        114
    );
}
