//! Changing topics while they are in use.

use chiplog_client::admin;
use chiplog_record::{BatchBuilder, Codec, Timestamp};
use chiplog_wire::configs::{APPEND, DELETE, SET, SUBTRACT, TOPIC};
use chiplog_wire::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use chiplog_wire::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use chiplog_wire::messages::*;
use chiplog_wire::text;

use crate::support::batch::sized;
use crate::support::{Server, eventually, produce_of, unused_name};
use crate::versions::all;

pub fn edit_of(
    topic: &str,
    changes: &[(&str, i8, Option<&str>)],
) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let change = |&(name, operation, value): &(&str, i8, Option<&str>)| {
        AlterableConfig::default()
            .with_name(text(name))
            .with_config_operation(operation)
            .with_value(value.map(text))
    };
    let resource =
        AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text(topic));
    IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(changes.iter().map(change).collect())])
}

/// Waits until the topic's own configs are `expected`. Kafka's brokers learn of a change a little late.
async fn await_configs(server: &Server, topic: &str, expected: &str) {
    let mut client = server.client().await;
    eventually(expected, async || {
        let own = admin::topic_configs(&mut client, topic)
            .await
            .unwrap()
            .into_iter()
            .filter(|(_, config)| config.overridden);
        let shown = own.map(|(name, config)| {
            let mut words: Vec<_> = config.value.as_deref().unwrap().split(',').collect();
            words.sort();
            format!("{name}={}", words.join(","))
        });
        (shown.collect::<Vec<_>>().join(" ") == expected).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_list_is_edited_word_by_word() {
    let mut server = Server::any().await;
    for version in all::<IncrementalAlterConfigsRequest>() {
        let topic = server.topic(&[]).await;
        for (operation, words, expected) in [
            (APPEND, Some("compact"), "cleanup.policy=compact,delete"),
            (APPEND, Some("compact"), "cleanup.policy=compact,delete"),
            (SUBTRACT, Some("delete"), "cleanup.policy=compact"),
            (DELETE, None, ""),
        ] {
            let response = server
                .call_as(version, &edit_of(&topic.name, &[("cleanup.policy", operation, words)]))
                .await;
            assert_eq!(response.responses[0].error_code, 0);
            await_configs(&server, &topic.name, expected).await;
        }
    }
}

#[tokio::test]
async fn a_bad_change_is_named_and_changes_nothing() {
    let mut server = Server::any().await;
    let topic = server.topic(&[("max.compaction.lag.ms", "1000")]).await;
    let good = ("retention.ms", SET, Some("5"));
    for (bad, code) in [
        (("min.cleanable.dirty.ratio", SET, Some("1.5")), 40),
        (("retention.bytes", SET, Some("lots")), 40),
        (("cleanup.policy", APPEND, Some("shred")), 40),
        (("segment.ms", APPEND, Some("1")), 40),
        (("min.compaction.lag.ms", SET, Some("1001")), 40),
        (("remote.storage.enable", SET, Some("true")), 40),
        (("local.retention.ms", SET, Some("-3")), 40),
        (("errors.deadletterqueue.group.enable", SET, Some("maybe")), 40),
        (("leader.replication.throttled.replicas", SET, Some("0")), 40),
        (("no.such.config", SET, Some("1")), 40),
        (("segment.ms", SET, None), 42),
        (good, 42),
    ] {
        let response = server.call(&edit_of(&topic.name, &[good, bad])).await.responses.remove(0);
        assert_eq!(response.error_code, code, "{bad:?}");
        // Kafka says only that tiered storage is off.
        let is_named = code == 40 && bad.0 != "remote.storage.enable";
        assert!(!is_named || response.error_message.unwrap().contains(bad.0), "{bad:?}");
    }
    assert_eq!(
        server.call(&edit_of(&topic.name, &[good]).with_validate_only(true)).await.responses[0]
            .error_code,
        0
    );
    assert_eq!(server.call(&edit_of(&unused_name(), &[good])).await.responses[0].error_code, 3);
    server.call(&edit_of(&topic.name, &[("segment.ms", SET, Some("7"))])).await;
    await_configs(&server, &topic.name, "max.compaction.lag.ms=1000 segment.ms=7").await;
}

#[tokio::test]
async fn configs_that_have_no_effect_are_stored() {
    let mut server = Server::any().await;
    let configs = [
        ("errors.deadletterqueue.group.enable", "true"),
        ("follower.replication.throttled.replicas", "*"),
        ("leader.replication.throttled.replicas", "0:1,1:2"),
        ("local.retention.bytes", "1"),
        ("local.retention.ms", "86400000"),
        ("remote.copy.lag.bytes", "5"),
        ("remote.copy.lag.ms", "-1"),
        ("remote.log.copy.disable", "true"),
        ("remote.log.delete.on.disable", "true"),
        ("remote.storage.enable", "false"),
        ("retention.ms", "-1"),
    ];
    let topic = server.topic(&configs).await;
    let shown = configs.map(|(name, value)| format!("{name}={value}")).join(" ");
    await_configs(&server, &topic.name, &shown).await;
    for (operation, words) in [(APPEND, "2:3"), (SUBTRACT, "0:1")] {
        let edit = edit_of(&topic.name, &[(configs[2].0, operation, Some(words))]);
        assert_eq!(server.call(&edit).await.responses[0].error_code, 0);
    }
    await_configs(&server, &topic.name, &shown.replace("0:1,1:2", "1:2,2:3")).await;
    server.topic(&[("retention.bytes", "-2")]).await;
}

#[tokio::test]
async fn deleting_a_config_that_is_not_set_succeeds() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    let changes = [
        ("errors.deadletterqueue.group.enable", DELETE, None),
        ("max.decompressed.message.bytes", DELETE, None),
        ("message.format.version", DELETE, None),
        ("no.such.config", DELETE, None),
        ("retention.ms", SET, Some("5")),
    ];
    assert_eq!(server.call(&edit_of(&topic.name, &changes)).await.responses[0].error_code, 0);
    await_configs(&server, &topic.name, "retention.ms=5").await;
}

#[tokio::test]
async fn a_compressed_record_may_be_as_large_as_the_topic_allows() {
    let mut server = Server::any().await;
    let topic = server.topic(&[("max.decompressed.message.bytes", "50")]).await;
    // A record has six bytes besides its value.
    for (codec, size, code) in [(Codec::Lz4, 44, 0), (Codec::Lz4, 45, 87), (Codec::None, 45, 0)] {
        let mut batch = BatchBuilder::default();
        (0..2).for_each(|_| batch.push(Timestamp(1), None, Some(&vec![0; size]), []));
        let answer = server.produce(&topic, batch.finish(codec).unwrap()).await;
        assert_eq!(answer.error_code, code, "{codec} {size}");
    }
}

#[tokio::test]
async fn the_older_call_replaces_all_configs_and_a_change_is_live() {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let mut server = Server::any().await;
    for version in all::<AlterConfigsRequest>() {
        let topic = server.topic(&[("segment.ms", "1000")]).await;
        let config = AlterableConfig::default()
            .with_name(text("max.message.bytes"))
            .with_value(Some(text("100")));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(topic.name.0.clone());
        let request = AlterConfigsRequest::default()
            .with_resources(vec![resource.with_configs(vec![config])]);
        assert_eq!(server.call_as(version, &request).await.responses[0].error_code, 0);
        await_configs(&server, &topic.name, "max.message.bytes=100").await;
        eventually("it applies", async || {
            (server.produce(&topic, sized(1, 100)).await.error_code == 10).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn partitions_can_be_added_and_never_taken_away() {
    let mut server = Server::any().await;
    for version in all::<CreatePartitionsRequest>() {
        let topic = server.topic(&[]).await;
        server.append(&topic, sized(3, 1)).await;
        for (count, brokers, code) in [
            (1, None, 37),
            (0, None, 37),
            (2, Some(9), 39),
            (3, Some(1), 39),
            (2, Some(1), 0),
            (3, None, 0),
        ] {
            let assignments = brokers.map(|id| {
                vec![CreatePartitionsAssignment::default().with_broker_ids(vec![BrokerId(id)])]
            });
            let asked = CreatePartitionsTopic::default()
                .with_name(topic.name.clone())
                .with_count(count)
                .with_assignments(assignments);
            let request =
                CreatePartitionsRequest::default().with_topics(vec![asked]).with_timeout_ms(20_000);
            assert_eq!(
                server.call_as(version, &request).await.results[0].error_code,
                code,
                "{count} on {brokers:?}"
            );
        }
        let request = produce_of(&topic, [(); 3].map(|()| sized(1, 1)));
        let all_work = |response: ProduceResponse| {
            response.responses[0].partition_responses.iter().all(|answer| answer.error_code == 0)
        };
        eventually("all take writes", async || all_work(server.call(&request).await).then_some(()))
            .await;
        assert!(server.end(&topic).await > 3);
    }
}

#[tokio::test]
async fn partitions_are_described_a_page_at_a_time() {
    let (mut server, stem) = (Server::any().await, unused_name());
    let names = ["c", "a", "b"].map(|letter| format!("{stem}-{letter}"));
    server.topic_named(&names[0], 2, &[]).await;
    server.topic_named(&names[1], 3, &[]).await;
    let topics =
        names.iter().map(|name| TopicRequest::default().with_name(text(name).into())).collect();
    let mut request = DescribeTopicPartitionsRequest::default()
        .with_topics(topics)
        .with_response_partition_limit(2);
    let mut pages = Vec::new();
    loop {
        let response = server.call(&request).await;
        let topics = response.topics.iter().map(|topic| {
            let indexes: Vec<_> =
                topic.partitions.iter().map(|partition| partition.partition_index).collect();
            format!(
                "{}:{}{indexes:?}",
                &topic.name.as_ref().unwrap()[stem.len() + 1..],
                topic.error_code
            )
        });
        pages.push(topics.collect::<Vec<_>>().join(" "));
        let Some(next) = response.next_cursor else { break };
        request.cursor = Some(
            Cursor::default()
                .with_topic_name(next.topic_name)
                .with_partition_index(next.partition_index),
        );
    }
    assert_eq!(pages, ["a:0[0, 1]", "a:0[2] b:3[] c:0[0]", "c:0[1]"]);
}

#[tokio::test]
async fn a_topic_config_of_kafka_3_sets_those_that_replaced_it_or_nothing() {
    let mut server = Server::ours(&[]).await;
    let (both, before) = ("message.timestamp.difference.max.ms", "message.timestamp.before.max.ms");
    let topic =
        server.topic(&[(both, "5"), (before, "6"), ("message.format.version", "3.0-IV1")]).await;
    let shown = |after, before| {
        format!("message.timestamp.after.max.ms={after} message.timestamp.before.max.ms={before}")
    };
    await_configs(&server, &topic.name, &shown(5, 6)).await;
    assert_eq!(
        server.call(&edit_of(&topic.name, &[(both, SET, Some("7"))])).await.responses[0].error_code,
        0
    );
    await_configs(&server, &topic.name, &shown(7, 7)).await;
}

#[tokio::test]
async fn a_broker_describes_its_id_and_its_listeners() {
    let mut server = Server::any().await;
    let resource = describe_configs_request::DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(text("1"))
        .with_configuration_keys(None);
    let response =
        server.call(&DescribeConfigsRequest::default().with_resources(vec![resource])).await;
    let value = |name: &str| {
        &response.results[0].configs.iter().find(|config| *config.name == *name).unwrap().value
    };
    assert_eq!(value("broker.id").as_deref(), Some("1"));
    assert!(value("listeners").as_ref().unwrap().starts_with("PLAINTEXT://127.0.0.1:"));
    assert_eq!(value("advertised.listeners").as_deref().unwrap_or_default(), "");
}
