//! A woken fetch reads only the partitions that changed, and must answer as if it had read them all.

use std::time::Duration;

use chiplog_client::{BrokerConnection, PendingResponse};
use chiplog_wire::messages::FetchRequest;
use chiplog_wire::messages::fetch_response::PartitionData;

use crate::cleaning::trim_of;
use crate::support::batch::{offsets, sized};
use crate::support::{Server, Topic, Writer, fetch_of};

/// A broker, and two topics of one partition each.
async fn setting() -> (Server, Topic, Topic) {
    let server = Server::ours(&[]).await;
    let (first, second) = (server.topic(&[]).await, server.topic(&[]).await);
    (server, first, second)
}

/// Of each topic from its offset. It waits for longer than the client does.
fn long_poll(from: [(&Topic, i64); 2], min_bytes: i32) -> FetchRequest {
    let topics = from.iter().flat_map(|&(topic, offset)| fetch_of(topic, &[(0, offset)]).topics);
    let request = FetchRequest::default().with_topics(topics.collect());
    request.with_max_bytes(1 << 20).with_min_bytes(min_bytes).with_max_wait_ms(100_000)
}

/// Lets the broker do its next pass. If it is slower than this, the answers must be the same.
async fn pause() {
    tokio::time::sleep(Duration::from_millis(100)).await;
}

async fn begin(
    consumer: &mut BrokerConnection,
    request: &FetchRequest,
) -> PendingResponse<FetchRequest> {
    let pending = consumer.send(request).await.unwrap();
    pause().await;
    pending
}

async fn answers(pending: PendingResponse<FetchRequest>) -> [PartitionData; 2] {
    let topics = pending.response().await.unwrap().responses;
    Vec::from_iter(topics.into_iter().flat_map(|topic| topic.partitions)).try_into().unwrap()
}

#[tokio::test]
async fn what_several_wake_ups_have_found_adds_up_to_min_bytes() {
    let (mut server, first, second) = setting().await;
    let mut consumer = server.connect().await;
    let pending = begin(&mut consumer, &long_poll([(&first, 0), (&second, 0)], 3500)).await;
    for topic in [&second, &first, &first, &second] {
        server.append(topic, sized(1, 1000)).await;
        pause().await;
    }
    assert_eq!(answers(pending).await.each_ref().map(offsets), [[0, 1], [0, 1]]);
}

#[tokio::test]
async fn a_partition_gives_its_room_up_to_an_earlier_one_that_gets_data_later() {
    let (mut server, first, second) = setting().await;
    let mut consumer = server.connect().await;
    server.append(&second, sized(1, 1000)).await;
    let request = long_poll([(&first, 0), (&second, 0)], 10_000).with_max_bytes(1500);
    let pending = begin(&mut consumer, &request).await;
    server.append(&first, sized(1, 1000)).await;
    assert_eq!(answers(pending).await.each_ref().map(offsets), [vec![0], vec![]]);
}

#[tokio::test]
async fn a_partition_without_new_records_shows_its_new_log_start_offset() {
    let (mut server, first, second) = setting().await;
    let mut consumer = server.connect().await;
    server.append(&first, sized(3, 10)).await;
    let pending = begin(&mut consumer, &long_poll([(&first, 3), (&second, 0)], 1)).await;
    server.call(&trim_of(&first, 2)).await;
    server.append(&second, sized(1, 10)).await;
    let [idle, woken] = answers(pending).await;
    assert_eq!((idle.log_start_offset, offsets(&woken)), (2, vec![0]));
}

#[tokio::test]
async fn a_partition_behind_an_open_transaction_shows_its_new_high_watermark() {
    let (mut server, first, second) = setting().await;
    let mut consumer = server.connect().await;
    let mut writer = Writer::new(&mut server, &first, false).await;
    writer.write(&mut server, "a").await;
    let request = long_poll([(&first, 0), (&second, 0)], 1).with_isolation_level(1);
    let pending = begin(&mut consumer, &request).await;
    server.append(&first, sized(1, 10)).await;
    server.append(&second, sized(1, 10)).await;
    let [held, woken] = answers(pending).await;
    assert_eq!((held.last_stable_offset, held.high_watermark, offsets(&woken)), (0, 2, vec![0]));
}
