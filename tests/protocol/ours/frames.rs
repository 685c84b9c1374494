//! Bad frames close their own connection, and nothing else happens.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::BytesMut;
use chiplog_wire::messages::create_topics_request::CreatableTopic;
use chiplog_wire::messages::*;
use chiplog_wire::{Request, text};
use kafka_protocol::protocol::encode_request_header_into_buffer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::admin::metadata_of;
use crate::consumers::Consumer;
use crate::support::batch::{dated, offsets, sized};
use crate::support::{Server, Topic, Writer, fetch_of, produce_of};
use crate::versions::all;

pub fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

pub fn encoded<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let header =
        RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut bytes = BytesMut::new();
    encode_request_header_into_buffer(&mut bytes, &header).unwrap();
    request.encode(&mut bytes, version).unwrap();
    bytes.into()
}

/// Sends `bytes`, and returns all that the broker sends before it closes the connection.
async fn exchange(server: &Server, bytes: &[u8], hang_up: bool) -> Vec<u8> {
    let (mut socket, mut answer) = (TcpStream::connect(&server.address).await.unwrap(), Vec::new());
    socket.write_all(bytes).await.unwrap();
    if hang_up {
        socket.shutdown().await.unwrap();
    }
    // A reset is as good as a close.
    let _ = socket.read_to_end(&mut answer).await;
    answer
}

#[tokio::test]
async fn a_bad_frame_closes_only_its_own_connection() {
    let mut server = Server::ours(&[]).await;
    let topic = server.topic(&[]).await;
    let overlong = Topic { name: text("x".repeat(256)).into(), ..topic };
    let cases = [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        vec![0xff; 4],
        framed(b""),
        framed(b"\0\x03\0"),
        framed(b"\x7f\x7f\0\0\0\0\0\0\xff\xff"),
        // Produce v2, Fetch v3, and Metadata from the future.
        framed(b"\0\0\0\x02\0\0\0\0\xff\xff\0\x01\0\0\0\0\0\0\0\0"),
        framed(b"\0\x01\0\x03\0\0\0\0\xff\xff"),
        framed(b"\0\x03\0\x63\0\0\0\0\xff\xff"),
        framed(&encoded(6, &Server::list_offsets_of(&overlong, -1))),
        framed(&encoded(12, &fetch_of(&overlong, &[(0, 0)]))),
        framed(&encoded(9, &metadata_of(&"x".repeat(32_768), false))),
        // Metadata for 2³¹−1 and for 2³²−2 topics.
        framed(b"\0\x03\0\x01\0\0\0\0\xff\xff\x7f\xff\xff\xff"),
        framed(b"\0\x03\0\x09\0\0\0\0\xff\xff\0\xff\xff\xff\xff\x0f"),
    ];
    for (offset, bad) in (0..).zip(cases) {
        assert_eq!(exchange(&server, &bad, false).await, b"", "{bad:x?}");
        assert_eq!(server.append(&topic, sized(1, 1)).await, offset);
    }
}

#[tokio::test]
async fn a_write_before_a_bad_frame_is_still_answered() {
    let mut server = Server::ours(&[]).await;
    let topic = server.topic(&[]).await;
    let good = framed(&encoded(7, &produce_of(&topic, [sized(1, 1)])));
    assert!(!exchange(&server, &[good, framed(b"")].concat(), false).await.is_empty());
    assert_eq!(offsets(&server.fetch(&topic, 0).await), [0]);
}

#[tokio::test]
async fn a_request_larger_than_the_connections_own_buffer_is_taken() {
    let mut server =
        Server::ours(&[("message.max.bytes", "9000000"), ("queued.max.request.bytes", "1")]).await;
    let topic = server.topic(&[]).await;
    for offset in 0..15 {
        assert_eq!(server.append(&topic, sized(1, 8 << 20)).await, offset);
    }
    assert_eq!(offsets(&server.fetch(&topic, 14).await), [14]);
}

#[tokio::test]
async fn a_silent_connection_is_closed() {
    let server = Server::ours(&[("connections.max.idle.ms", "1000")]).await;
    assert_eq!(exchange(&server, b"\0\0\0\x09\0", false).await, b"");
}

#[tokio::test]
async fn no_damage_to_a_request_makes_the_broker_panic() {
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        let in_broker =
            std::thread::current().name().is_some_and(|name| name.starts_with("chiplog"));
        PANICS.fetch_add(in_broker.into(), SeqCst);
        usual(info);
    }));
    fn each_version<R: Request>(request: R) -> Vec<Vec<u8>> {
        all::<R>().map(|version| encoded(version, &request)).collect()
    }

    let mut server =
        Server::ours(&[("log.durability", "cached"), ("auto.create.topics.enable", "false")]).await;
    let topic = server.topic_named("t", 2, &[]).await;
    let new = CreatableTopic::default()
        .with_name(topic.name.clone())
        .with_num_partitions(1)
        .with_replication_factor(1);
    let group = GroupId(text("g"));
    let writer = Writer::new(&mut server, &topic, true).await;
    let marker = write_txn_markers_request::WritableTxnMarker::default().with_topics(vec![
        write_txn_markers_request::WritableTxnMarkerTopic::default()
            .with_name(topic.name.clone())
            .with_partition_indexes(vec![1]),
    ]);
    let requests = [
        each_version(Consumer::of(&group, &topic).join),
        each_version(ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()])),
        each_version(writer.produce_of("k")),
        (0..=3).map(|version| encoded(version, &writer.add_of(&[0]))).collect(),
        vec![encoded(
            4,
            &AddPartitionsToTxnRequest::default().with_transactions(vec![Default::default()]),
        )],
        each_version(writer.add_offsets_of(&group)),
        each_version(writer.commit_of(&group, 5)),
        each_version(writer.end_of(false)),
        each_version(WriteTxnMarkersRequest::default().with_markers(vec![marker])),
        each_version(ListTransactionsRequest::default()),
        each_version(
            DescribeTransactionsRequest::default()
                .with_transactional_ids(vec![writer.name.clone()]),
        ),
        each_version(DescribeProducersRequest::default().with_topics(vec![Default::default()])),
        each_version(produce_of(&topic, [sized(2, 3), dated(chiplog_record::Codec::Lz4, &[1])])),
        each_version(fetch_of(&topic, &[(0, 0), (1, 0)]).with_max_wait_ms(1).with_max_bytes(500)),
        each_version(Server::list_offsets_of(&topic, 1)),
        each_version(metadata_of("t", true)),
        each_version(
            CreateTopicsRequest::default().with_topics(vec![new]).with_validate_only(true),
        ),
        each_version(DeleteTopicsRequest::default()),
        each_version(DescribeConfigsRequest::default().with_resources(vec![Default::default()])),
        each_version(OffsetForLeaderEpochRequest::default().with_topics(vec![Default::default()])),
        each_version(AlterConfigsRequest::default().with_resources(vec![Default::default()])),
        each_version(
            crate::alter::edit_of("t", &[("cleanup.policy", 2, Some("compact"))])
                .with_validate_only(true),
        ),
        each_version(CreatePartitionsRequest::default().with_topics(vec![Default::default()])),
        each_version(crate::cleaning::trim_of(&topic, 0)),
        each_version(DescribeLogDirsRequest::default()),
        each_version(AlterReplicaLogDirsRequest::default()),
        each_version(
            DescribeTopicPartitionsRequest::default().with_cursor(Some(Default::default())),
        ),
        each_version(crate::groups::join_of(&group, "", &["range"]).with_rebalance_timeout_ms(1)),
        each_version(
            SyncGroupRequest::default()
                .with_group_id(group.clone())
                .with_assignments(vec![Default::default()]),
        ),
        each_version(HeartbeatRequest::default().with_group_id(group.clone())),
        each_version(LeaveGroupRequest::default().with_group_id(group.clone())),
        each_version(crate::offsets::commit_of(&group, &topic, 5)),
        each_version(OffsetFetchRequest::default()),
        each_version(OffsetDeleteRequest::default().with_group_id(group.clone())),
        each_version(ListGroupsRequest::default()),
        each_version(DescribeGroupsRequest::default().with_groups(vec![group.clone()])),
        each_version(DeleteGroupsRequest::default().with_groups_names(vec![group.clone()])),
        each_version(InitProducerIdRequest::default()),
        each_version(FindCoordinatorRequest::default()),
        each_version(DescribeClusterRequest::default()),
        each_version(ApiVersionsRequest::default()),
    ]
    .concat();
    let mut answered = 0;
    for seed in 0..4000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = rng.choice(&requests).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = [0, 1, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..6)];
        }
        answered += usize::from(!exchange(&server, &framed(&bytes), true).await.is_empty());
        assert_eq!(PANICS.load(SeqCst), 0, "seed {seed}");
    }
    assert!((500..3500).contains(&answered), "{answered} were answered");
    let topic = server.topic(&[]).await;
    server.append(&topic, sized(1, 1)).await;
}

#[tokio::test]
async fn half_a_request_behind_a_long_poll_holds_none_of_the_budget() {
    let mut server = Server::ours(&[("queued.max.request.bytes", "1")]).await;
    let (topic, silent) = (server.topic(&[]).await, server.topic(&[]).await);
    let poll = framed(&encoded(
        11,
        &fetch_of(&silent, &[(0, 0)]).with_min_bytes(1).with_max_wait_ms(i32::MAX),
    ));
    let mut socket = TcpStream::connect(&server.address).await.unwrap();
    socket
        .write_all(&[poll, (100u32 << 20).to_be_bytes().into(), vec![0; 140_000]].concat())
        .await
        .unwrap();
    for offset in 0..20 {
        assert_eq!(server.append(&topic, sized(1, 500_000)).await, offset);
    }
}
