//! What a fetch returns, and when.

use chiplog_client::admin;
use chiplog_wire::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use chiplog_wire::messages::{FetchResponse, OffsetForLeaderEpochRequest};
use chiplog_wire::text;
use uuid::Uuid;

use crate::support::batch::{offsets, sized};
use crate::support::{Server, Topic, fetch_of, produce_of, unused_name};

/// Longer than the client waits, so a fetch that is not woken fails its test.
const FOREVER_MS: i32 = 100_000;

fn offsets_by_partition(response: &FetchResponse) -> Vec<Vec<u64>> {
    response.responses.iter().flat_map(|topic| &topic.partitions).map(offsets).collect()
}

#[tokio::test]
async fn an_offset_inside_a_batch_gets_the_whole_batch() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    server.append(&topic, sized(3, 10)).await;
    assert_eq!(offsets(&server.fetch(&topic, 1).await), [0, 1, 2]);
}

#[tokio::test]
async fn only_the_first_batch_of_a_reply_may_break_the_limits() {
    let mut server = Server::any().await;
    let topic = server.topic_named(&unused_name(), 3, &[]).await;
    for _ in 0..2 {
        server.call(&produce_of(&topic, [(); 3].map(|()| sized(1, 10 << 10)))).await;
    }
    let mut request = fetch_of(&topic, &[(0, 2), (1, 0), (2, 0)]).with_max_bytes(100);
    request.topics[0]
        .partitions
        .iter_mut()
        .for_each(|partition| partition.partition_max_bytes = 100);
    assert_eq!(offsets_by_partition(&server.call(&request).await), [vec![], vec![0], vec![]]);

    let request = fetch_of(&topic, &[(0, 0), (1, 0), (2, 0)]).with_max_bytes(35 << 10);
    assert_eq!(offsets_by_partition(&server.call(&request).await), [vec![0, 1], vec![0], vec![]]);
}

#[tokio::test]
async fn the_end_is_an_empty_success_and_beyond_it_is_out_of_range() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    server.append(&topic, sized(2, 10)).await;
    for (offset, expected) in [(2, (0, 2, 0)), (3, (1, -1, -1)), (-1, (1, -1, -1))] {
        let data = server.fetch(&topic, offset).await;
        assert_eq!((data.error_code, data.high_watermark, data.log_start_offset), expected);
        assert!(offsets(&data).is_empty());
    }
}

#[tokio::test]
async fn what_does_not_exist_is_reported_at_once() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    let missing = Topic { name: text(unused_name()).into(), id: Uuid::new_v4() };
    for (version, topic, partition, code) in
        [(12, &missing, 0, 3), (13, &missing, 0, 100), (13, &topic, 1, 3)]
    {
        let request =
            fetch_of(topic, &[(partition, 0)]).with_min_bytes(1).with_max_wait_ms(FOREVER_MS);
        assert_eq!(
            server.call_as(version, &request).await.responses[0].partitions[0].error_code,
            code
        );
    }
}

#[tokio::test]
async fn a_long_poll_ends_when_enough_has_come() {
    let mut server = Server::any().await;
    let topic = server.topic_named(&unused_name(), 2, &[]).await;
    let mut consumer = server.connect().await;
    let request =
        fetch_of(&topic, &[(1, 0), (0, 0)]).with_min_bytes(2500).with_max_wait_ms(FOREVER_MS);
    let pending = consumer.send(&request).await.unwrap();
    for _ in 0..3 {
        server.append(&topic, sized(1, 1000)).await;
    }
    assert_eq!(offsets_by_partition(&pending.response().await.unwrap()), [vec![], vec![0, 1, 2]]);
}

#[tokio::test]
async fn a_long_poll_ends_with_what_there_is_when_its_time_is_up() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    server.append(&topic, sized(1, 10)).await;
    let request = fetch_of(&topic, &[(0, 0)]).with_min_bytes(1 << 20).with_max_wait_ms(50);
    assert_eq!(offsets_by_partition(&server.call(&request).await), [[0]]);
}

#[tokio::test]
async fn a_long_poll_ends_when_its_topic_is_deleted() {
    let server = Server::any().await;
    let (topic, mut consumer) = (server.topic(&[]).await, server.connect().await);
    let request = fetch_of(&topic, &[(0, 0)]).with_min_bytes(1).with_max_wait_ms(FOREVER_MS);
    let pending = consumer.send(&request).await.unwrap();
    admin::delete_topic(&mut server.client().await, &topic.name).await.unwrap();
    assert!(
        [3, 6, 100]
            .contains(&pending.response().await.unwrap().responses[0].partitions[0].error_code)
    );
}

#[tokio::test]
async fn a_fetch_sees_the_writes_sent_before_it_on_its_connection() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    let mut pending = Vec::new();
    for _ in 0..50 {
        pending.push(server.connection.send(&produce_of(&topic, [sized(1, 10)])).await.unwrap());
    }
    assert_eq!(offsets(&server.fetch(&topic, 0).await).len(), 50);
    for (offset, pending) in (0..).zip(pending) {
        assert_eq!(
            pending.response().await.unwrap().responses[0].partition_responses[0].base_offset,
            offset
        );
    }
}

#[tokio::test]
async fn leader_epochs_are_checked_and_tell_where_logs_diverge() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    server.append(&topic, sized(2, 10)).await;
    // The fetcher's current epoch, last fetched epoch and offset; the error and the diverging epoch.
    for (given, expected) in [
        ((1, -1, 0), (75, -1, -1)),
        ((0, 0, 5), (0, 0, 2)),
        ((0, 0, 2), (0, -1, -1)),
        ((0, 1, 2), (1, -1, -1)),
    ] {
        let mut request = fetch_of(&topic, &[(0, 0)]);
        let asked = &mut request.topics[0].partitions[0];
        (asked.current_leader_epoch, asked.last_fetched_epoch, asked.fetch_offset) = given;
        let data = &server.call(&request).await.responses[0].partitions[0];
        assert_eq!(
            (data.error_code, data.diverging_epoch.epoch, data.diverging_epoch.end_offset),
            expected,
            "{given:?}"
        );
    }
    for version in 2..=4 {
        for (epoch, expected) in [(0, (0, 2)), (1, (-1, -1))] {
            assert_eq!(epoch_end(&mut server, version, &topic, epoch).await, expected);
        }
    }
}

pub async fn epoch_end(server: &mut Server, version: i16, topic: &Topic, epoch: i32) -> (i32, i64) {
    let partitions = vec![OffsetForLeaderPartition::default().with_leader_epoch(epoch)];
    let topic =
        OffsetForLeaderTopic::default().with_topic(topic.name.clone()).with_partitions(partitions);
    let response = server
        .call_as(version, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic]))
        .await;
    let end = &response.topics[0].partitions[0];
    (end.leader_epoch, end.end_offset)
}
