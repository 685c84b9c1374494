//! Past a limit, one client is refused and the next is served. `interop/` has them all at once, under a memory cap.

use chiplog_client::{BrokerConnection, NewTopic, admin};
use chiplog_record::{BatchBuilder, Codec, Timestamp};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::frames::{encoded, framed};
use crate::support::batch::sized;
use crate::support::{GUARDED, Server, eventually, fetch_of};

async fn send(address: &str, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(bytes).await.unwrap();
    socket
}

/// Returns once the broker has closed it, with how many bytes came before.
async fn closed(mut socket: TcpStream) -> usize {
    let mut bytes = Vec::new();
    let reading =
        tokio::time::timeout(std::time::Duration::from_secs(25), socket.read_to_end(&mut bytes));
    let _ = reading.await.expect("it is still open");
    bytes.len()
}

#[tokio::test]
async fn a_connection_too_many_is_closed_until_another_has_gone() {
    let overrides = ("max.connections.per.ip.overrides", "10.0.0.1:9, 127.0.0.1:2");
    for settings in [
        &[("max.connections", "2")][..],
        &[("max.connections.per.ip", "2")],
        &[("max.connections.per.ip", "0"), overrides],
    ] {
        let server = Server::ours(settings).await;
        let second = server.connect().await;
        assert_eq!(closed(send(&server.address, b"").await).await, 0);
        drop(second);
        eventually("there is room", async || BrokerConnection::open(&server.address).await.ok())
            .await;
    }
}

#[tokio::test]
async fn before_the_login_there_is_little_time_and_only_room_for_small_frames() {
    let hasty = Server::ours(&[GUARDED[0], ("connections.max.login.ms", "200")]).await;
    closed(send(&hasty.login_address(), b"").await).await;

    let patient = Server::ours(&[GUARDED[0], ("connections.max.login.ms", "600000")]).await;
    assert_eq!(closed(send(&patient.login_address(), &16_385u32.to_be_bytes()).await).await, 0);
    let large = crate::admin::metadata_of(&"x".repeat(20_000), false);
    assert!(patient.user().await.connection.call(&large).await.is_ok());
}

#[tokio::test]
async fn a_request_that_is_half_sent_or_has_too_many_elements_closes_its_connection() {
    let mut server = Server::ours(&[
        ("connections.max.request.ms", "100"),
        ("socket.request.max.elements", "3"),
    ])
    .await;
    closed(send(&server.address, b"\0\0\0\x09\0").await).await;
    let of = |count| DescribeGroupsRequest::default().with_groups(vec![text("g").into(); count]);
    assert!(server.connect().await.call(&of(4)).await.is_err());
    assert_eq!(server.call(&of(3)).await.groups.len(), 1);
}

#[tokio::test]
async fn a_client_that_stalls_with_memory_loses_it_to_one_that_wants_it() {
    let settings = [("queued.max.request.bytes", "1"), ("connections.max.request.ms", "600000")];
    let mut server = Server::ours(&settings).await;
    let (topic, half) = (server.topic(&[]).await, &framed(&vec![0; 2 << 20])[..200_000]);
    let stalled = [send(&server.address, half).await, send(&server.address, half).await];
    futures_util::future::select_all(stalled.map(|socket| Box::pin(closed(socket)))).await;
    assert_eq!(server.append(&topic, sized(1, 900_000)).await, 0);
}

#[tokio::test]
async fn a_client_that_does_not_take_a_large_reply_loses_it_to_a_smaller_one() {
    let mut server = Server::ours(&[("queued.max.response.bytes", "1")]).await;
    let names = (0..1000).map(|n| {
        metadata_request::MetadataRequestTopic::default()
            .with_name(Some(text(format!("{n:030000}")).into()))
    });
    let mut request = MetadataRequest::default()
        .with_topics(Some(names.collect()))
        .with_allow_auto_topic_creation(false);
    let mut socket = send(&server.address, &framed(&encoded(4, &request))).await;
    let size = socket.read_u32().await.unwrap() as usize;
    request.topics.iter_mut().for_each(|topics| topics.truncate(500));
    assert_eq!(server.call(&request).await.topics.len(), 500);
    assert!(closed(socket).await < size);
}

#[tokio::test]
async fn a_batch_may_decompress_to_the_limit_and_no_further() {
    let mut server = Server::ours(&[("max.decompressed.batch.bytes", "9000000")]).await;
    let topic = server.topic(&[]).await;
    for (size, code) in [(8_999_000, 0), (9_000_000, 10), (100, 0)] {
        let mut batch = BatchBuilder::default();
        batch.push(Timestamp::now(), None, Some(&vec![0; size]), []);
        assert_eq!(
            server.produce(&topic, batch.finish(Codec::Zstd).unwrap()).await.error_code,
            code
        );
    }
    assert_eq!(server.end(&topic).await, 2);
}

#[tokio::test]
async fn partitions_and_those_in_fetch_sessions_have_limits() {
    let mut server =
        Server::ours(&[("max.partitions", "3"), ("max.incremental.fetch.session.partitions", "2")])
            .await;
    let topic = server.topic_named("t", 3, &[]).await;
    let one_more = NewTopic { name: "u".into(), ..NewTopic::default() };
    let refused =
        admin::create_topic(&mut server.client().await, &one_more, false).await.unwrap_err();
    assert_eq!(refused.code(), Some(Code::PolicyViolation));
    for (from, has_session) in [(&[(0, 0), (1, 0), (2, 0)][..], false), (&[(0, 0), (1, 0)], true)] {
        let response = server.call(&fetch_of(&topic, from).with_session_epoch(0)).await;
        assert_eq!(
            (response.responses[0].partitions.len(), response.session_id != 0),
            (from.len(), has_session)
        );
    }
}

#[tokio::test]
async fn when_groups_have_taken_their_memory_none_grows_until_one_has_gone() {
    let mut server = Server::ours(&[("group.coordinator.max.bytes", "250000")]).await;
    let (topic, [old, new]) = (server.topic(&[]).await, ["old", "new"].map(|id| GroupId(text(id))));
    let commit = async |server: &mut Server, group: &GroupId| {
        server.call(&crate::offsets::commit_of(group, &topic, 1)).await.topics[0].partitions[0]
            .error_code
    };
    let join = async |server: &mut Server, group: &str, bytes: usize| {
        let mut request = crate::groups::join_of(&text(group).into(), "", &["range"]);
        request.protocols[0].metadata = vec![0; bytes].into();
        server.call_as(3, &request).await
    };
    assert_eq!(commit(&mut server, &old).await, 0);
    let first = join(&mut server, "a", 200_000).await;
    assert_eq!([first.error_code, join(&mut server, "b", 200_000).await.error_code], [0, 15]);
    assert_eq!(join(&mut server, "c", 46_000).await.error_code, 0);
    assert_eq!([commit(&mut server, &old).await, commit(&mut server, &new).await], [0, 15]);

    let leave = LeaveGroupRequest::default()
        .with_group_id(text("a").into())
        .with_member_id(first.member_id);
    assert_eq!(server.call_as(2, &leave).await.error_code, 0);
    assert_eq!(commit(&mut server, &new).await, 0);
}
