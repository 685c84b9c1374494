//! What a quota does to a client. Kafka's windows would make these cases depend on the time.

use chiplog_wire::messages::create_topics_request::CreatableTopic;
use chiplog_wire::messages::metadata_request::MetadataRequestTopic;
use chiplog_wire::messages::*;
use chiplog_wire::text;

use crate::quotas::alter_of;
use crate::support::batch::sized;
use crate::support::{Server, eventually, fetch_of, produce_of};

/// Every client then has this quota, and can save up a second of it.
async fn server_with(name: &str, value: f64) -> Server {
    let mut server =
        Server::ours(&[("quota.window.num", "1"), ("controller.quota.window.num", "1")]).await;
    server.topic_named("t", 1, &[]).await;
    assert_eq!(
        server.call(&alter_of(&[("user", None)], &[(name, Some(value))])).await.entries[0]
            .error_code,
        0
    );
    // A start puts the quotas into effect before it serves.
    server.restart(|_| ()).await;
    server
}

#[tokio::test]
async fn a_producer_beyond_its_quota_is_told_and_muted_and_loses_nothing() {
    let mut server = server_with("producer_byte_rate", 1.0).await;
    let (topic, mut producer) = (server.topic(&[]).await, server.connect().await);
    let request = produce_of(&topic, [sized(1, 1000)]);
    let response = producer.call(&request).await.unwrap();
    assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
    assert!((1_000_000..1_300_000).contains(&response.throttle_time_ms), "{response:?}");

    let unanswered = producer.send(&request).await.unwrap();
    // Other requests of the same user go on.
    assert_eq!(server.fetch(&topic, 0).await.error_code, 0);
    assert_eq!(server.end(&topic).await, 1);
    drop((unanswered, producer));
    eventually("what was sent is stored", async || (server.end(&topic).await == 2).then_some(()))
        .await;
}

#[tokio::test]
async fn removing_a_quota_ends_its_mutes() {
    let mut server = server_with("producer_byte_rate", 1.0).await;
    let (topic, mut producer) = (server.topic(&[]).await, server.connect().await);
    let request = produce_of(&topic, [sized(1, 1000)]);
    assert!(producer.call(&request).await.unwrap().throttle_time_ms > 0);
    server.call(&alter_of(&[("user", None)], &[("producer_byte_rate", None)])).await;
    assert_eq!(producer.call(&request).await.unwrap().throttle_time_ms, 0);
}

#[tokio::test]
async fn a_consumer_gets_a_second_of_its_quota_in_one_fetch_and_nothing_by_reconnecting() {
    let mut server = server_with("consumer_byte_rate", 100.0).await;
    let topic = server.topic(&[]).await;
    for _ in 0..3 {
        server.append(&topic, sized(1, 50_000)).await;
    }
    for batches in [1, 0] {
        let response = server.connect().await.call(&fetch_of(&topic, &[(0, 0)])).await.unwrap();
        let answer = &response.responses[0].partitions[0];
        let bytes = answer.records.as_ref().map_or(0, |records| records.len());
        assert_eq!((answer.error_code, answer.high_watermark, bytes / 50_000), (0, 3, batches));
        assert!((400_000..520_000).contains(&response.throttle_time_ms), "{response:?}");
    }
}

#[tokio::test]
async fn any_response_names_the_wait_for_request_time_which_is_at_most_a_window() {
    let server = server_with("request_percentage", 0.000_001).await;
    let mut client = server.connect().await;
    let waited = eventually("a response names a wait", async || {
        let response = client.call(&MetadataRequest::default()).await.unwrap();
        Some(response.throttle_time_ms).filter(|&millis| millis > 0)
    });
    assert!(waited.await <= 1000);
}

#[tokio::test]
async fn topics_beyond_the_mutation_rate_are_refused_unless_the_client_is_too_old() {
    let server = server_with("controller_mutation_rate", 0.001).await;
    let create = async |version: i16, names: &[&str]| {
        let topic = |name: &&str| {
            CreatableTopic::default()
                .with_name(text(*name).into())
                .with_num_partitions(2)
                .with_replication_factor(1)
        };
        let request = CreateTopicsRequest::default().with_topics(names.iter().map(topic).collect());
        let mut client = server.connect().await;
        let response = client.send_as(version, &request).await.unwrap().response().await.unwrap();
        (
            Vec::from_iter(response.topics.iter().map(|it| it.error_code)),
            response.throttle_time_ms > 0,
        )
    };
    assert_eq!(create(7, &["t", "a"]).await, (vec![36, 0], false));
    assert_eq!(create(7, &["a", "b"]).await, (vec![36, 89], true));
    assert_eq!(create(5, &["b"]).await, (vec![0], true));

    let topics = vec![MetadataRequestTopic::default().with_name(Some(text("c").into()))];
    let first_use = MetadataRequest::default().with_topics(Some(topics));
    let response = server.connect().await.call(&first_use).await.unwrap();
    assert_eq!((response.topics[0].error_code, response.throttle_time_ms), (5, 0));
}
