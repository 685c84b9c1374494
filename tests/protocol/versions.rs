//! Agreeing on versions, and every version that is agreed on.

use chiplog_record::{BatchBuilder, Codec, Timestamp};
use chiplog_wire::messages::*;
pub use chiplog_wire::versions_of as all;
use chiplog_wire::{Request, RequestHead, text, times};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::batch::{offsets, sized};
use crate::support::{Server, fetch_of, produce_of};

#[tokio::test]
async fn a_version_from_the_future_gets_an_answer_in_version_0() {
    let server = Server::any().await;
    let mut socket = TcpStream::connect(&server.address).await.unwrap();
    socket.write_all(b"\0\0\0\x0e\0\x12\0\x63\0\0\0\x07\xff\xff\0\x01\x01\0").await.unwrap();
    let mut frame = vec![0; socket.read_u32().await.unwrap() as usize];
    socket.read_exact(&mut frame).await.unwrap();

    let head = RequestHead { key: ApiVersionsRequest::KEY, version: 0, correlation_id: 7 };
    let response = head.decode_response::<ApiVersionsRequest>(frame.into()).unwrap();
    let [own] = &response.api_keys[..] else { panic!("{response:?}") };
    assert_eq!((response.error_code, own.api_key, own.min_version), (35, head.key, 0));
    assert!(own.max_version >= 4);
}

#[tokio::test]
async fn what_librdkafka_needs_for_compression_is_listed_from_version_0() {
    let mut server = Server::any().await;
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("t"))
        .with_client_software_version(text("1"));
    for version in all::<ApiVersionsRequest>() {
        let apis = server.call_as(version, &request).await.api_keys;
        for key in [ProduceRequest::KEY, FindCoordinatorRequest::KEY] {
            assert_eq!(apis.iter().find(|api| api.api_key == key).unwrap().min_version, 0);
        }
    }
    assert_eq!(
        server.call_as(3, &request.with_client_software_name(text("a b"))).await.error_code,
        42
    );
}

#[tokio::test]
async fn records_go_in_and_come_out_in_every_version() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    for (offset, version) in (0..).zip(all::<ProduceRequest>()) {
        let response = server.call_as(version, &produce_of(&topic, [sized(1, 1000)])).await;
        assert_eq!(response.responses[0].partition_responses[0].base_offset, offset);
    }
    let end = all::<ProduceRequest>().count() as u64;
    for version in all::<FetchRequest>() {
        let response = server
            .call_as(
                version,
                &fetch_of(&topic, &[(0, 1)]).with_isolation_level((version % 2) as i8),
            )
            .await;
        let data = &response.responses[0].partitions[0];
        assert_eq!((offsets(data), data.last_stable_offset), ((1..end).collect(), end as i64));
        assert_eq!(data.aborted_transactions.is_some(), version % 2 == 1);
    }
    for version in all::<ListOffsetsRequest>() {
        let found = &server.call_as(version, &Server::list_offsets_of(&topic, -1)).await.topics[0]
            .partitions[0];
        assert_eq!(
            (found.offset, found.leader_epoch),
            (end as i64, if version < 4 { -1 } else { 0 })
        );
    }
}

#[tokio::test]
async fn each_version_gives_out_a_new_producer_id() {
    let mut server = Server::any().await;
    let mut last = server.producer_id().await;
    for version in all::<InitProducerIdRequest>() {
        let response = server
            .call_as(version, &InitProducerIdRequest::default().with_transactional_id(None))
            .await;
        assert!(response.producer_id.0 > last && response.producer_epoch == 0, "{response:?}");
        last = response.producer_id.0;
    }
}

#[tokio::test]
async fn a_client_that_means_another_node_or_cluster_is_told_to_begin_again() {
    let mut server = Server::any().await;
    let cluster = server.call(&DescribeClusterRequest::default()).await;
    let (ours, node) = (Some(cluster.cluster_id), cluster.brokers[0].broker_id.0);
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("t"))
        .with_client_software_version(text("1"));
    for (cluster, node, code) in [
        (ours.clone(), node, 0),
        (ours.clone(), node + 1, 129),
        (Some(text("other")), node, 129),
        (ours, -1, 42),
        (None, node, 42),
    ] {
        let request = request.clone().with_cluster_id(cluster).with_node_id(node);
        assert_eq!(server.call_as(5, &request).await.error_code, code, "{request:?}");
    }
}

#[tokio::test]
async fn every_record_at_fault_is_named() {
    let mut server = Server::any().await;
    let topic = server.topic(&[("cleanup.policy", "compact")]).await;
    for codec in [Codec::None, Codec::Lz4] {
        let mut batch = BatchBuilder::default();
        for key in [Some(&b"k"[..]), None, Some(b"k"), None] {
            batch.push(Timestamp::now(), key, Some(b"v"), []);
        }
        let response = server.call_as(8, &produce_of(&topic, [batch.finish(codec).unwrap()])).await;
        let answer = &response.responses[0].partition_responses[0];
        let named = Vec::from_iter(answer.record_errors.iter().map(|record| record.batch_index));
        assert_eq!((answer.error_code, named), (87, vec![1, 3]));
    }
}

#[tokio::test]
async fn nothing_waits_for_an_upload_without_tiered_storage() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    server.append(&topic, sized(1, 1000)).await;
    assert_eq!(server.look_up(&topic, times::EARLIEST_PENDING_UPLOAD).await, (0, -1, -1));
}
