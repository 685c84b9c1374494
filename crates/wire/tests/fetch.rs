//! Our Fetch encoder against `kafka-protocol`'s, byte for byte, through a real socket.

use chiplog_log::internal::{BrokerStore, Fetch, FileRange, LeaderEpoch, Patience};
use chiplog_log::{Offset, Record};
use chiplog_record::OffsetExt;
use chiplog_security::tls::Stream;
use chiplog_wire::fetch::{Bounds, CurrentLeader, FetchedPartition, Response, TopicKey};
use chiplog_wire::messages::fetch_response::*;
use chiplog_wire::messages::{FetchRequest, ProducerId};
use chiplog_wire::{Code, Message, Payload, Replies, Request, RequestHead, Transport, text};
use fastrand::Rng;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use uuid::Uuid;

async fn sent(mut replies: Replies) -> Vec<u8> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let mut near = Transport::new(Stream::Plain(socket), Default::default());
    let (mut far, mut bytes) = (listener.accept().await.unwrap().0, Vec::new());
    let (written, read) =
        tokio::join!(async move { near.send(&mut replies).await }, far.read_to_end(&mut bytes));
    written.and(read).unwrap();
    bytes
}

fn partition(
    rng: &mut Rng,
    topic: &TopicKey,
    version: i16,
    ranges: &[FileRange],
) -> (FetchedPartition, PartitionData) {
    let mut offset = || Offset(rng.u64(..1 << 50));
    let bounds = Bounds { start: offset(), high_watermark: offset(), last_stable: offset() };
    let range = ranges.get(rng.usize(..=ranges.len())).cloned();
    let mut records = vec![0; range.as_ref().map_or(0, FileRange::size)];
    range.iter().for_each(|range| range.read(&mut records, Patience::Wait).unwrap());
    let in_memory = rng.bool().then(|| Payload::Memory(records.clone().into()));
    let ours = FetchedPartition {
        preferred_replica: None,
        topic: topic.clone(),
        index: rng.i32(0..),
        error: rng.bool().then_some(Code::OffsetOutOfRange),
        bounds: rng.bool().then_some(bounds),
        diverging: (version >= 12 && rng.bool()).then_some((LeaderEpoch(3), Offset(9))),
        leader: (version >= 12 && rng.bool())
            .then_some(CurrentLeader { node: 2, epoch: LeaderEpoch(7) }),
        aborted: rng.bool().then(|| vec![(5, Offset(6)); rng.usize(..3)]),
        batches: range.map(|range| in_memory.unwrap_or(Payload::File(range))),
    };
    let aborted =
        AbortedTransaction::default().with_producer_id(ProducerId(5)).with_first_offset(6);
    let mut theirs = PartitionData::default()
        .with_partition_index(ours.index)
        .with_error_code(ours.error.map_or(0, |error| error.code()))
        .with_high_watermark(ours.bounds.map_or(-1, |bounds| bounds.high_watermark.raw()))
        .with_last_stable_offset(ours.bounds.map_or(-1, |bounds| bounds.last_stable.raw()))
        .with_log_start_offset(ours.bounds.map_or(-1, |bounds| bounds.start.raw()))
        .with_aborted_transactions(ours.aborted.as_ref().map(|list| vec![aborted; list.len()]))
        .with_records(Some(records.into()));
    if ours.diverging.is_some() {
        theirs.diverging_epoch = EpochEndOffset::default().with_epoch(3).with_end_offset(9);
    }
    if ours.leader.is_some() {
        theirs.current_leader =
            LeaderIdAndEpoch::default().with_leader_id(2.into()).with_leader_epoch(7);
    }
    (ours, theirs)
}

#[tokio::test]
async fn every_version_is_encoded_as_the_crate_encodes_it() {
    let dir = tempfile::tempdir().unwrap();
    let log = BrokerStore::open(&dir).unwrap().log("t", 0).unwrap();
    // Small enough to be copied, large enough for `sendfile`, and more than a socket takes at once.
    let ranges = [10, 20_000, 1_000_000].map(|size| {
        let offsets = log.append([Record::new(vec![size as u8; size])]).unwrap().wait().unwrap();
        log.fetch(Fetch::new(offsets.start, 1)).unwrap().batches.unwrap()
    });
    for version in FetchRequest::VERSIONS.min..=FetchRequest::VERSIONS.max {
        let mut rng = Rng::with_seed(version as u64);
        let (mut our_replies, mut their_replies) = (Replies::default(), Replies::default());
        for correlation_id in 0..6 {
            let session_id = if version >= 7 { rng.i32(..) } else { 0 };
            let mut ours = Response { session_id, throttle_time_ms: 7, ..Response::default() };
            let mut theirs =
                FetchResponse::default().with_session_id(session_id).with_throttle_time_ms(7);
            for node in (0..rng.i32(0..3)).filter(|_| version >= 16) {
                let host = text("h".repeat(100));
                let rack = rng.bool().then(|| text("r"));
                ours.endpoints.insert(node, ((host.clone(), 9092), rack.clone()));
                let endpoint = NodeEndpoint::default().with_node_id(node.into()).with_host(host);
                theirs.node_endpoints.push(endpoint.with_port(9092).with_rack(rack));
            }
            for n in 0..rng.usize(..4) {
                let (name, id) = ("t".repeat(100 * n), Uuid::from_u128(n as u128));
                let key = if version >= 13 {
                    TopicKey::Id(id)
                } else {
                    TopicKey::Name(name.as_str().into())
                };
                let (mine, partitions): (Vec<_>, _) =
                    (0..rng.u8(1..4)).map(|_| partition(&mut rng, &key, version, &ranges)).unzip();
                ours.partitions.extend(mine);
                let topic = FetchableTopicResponse::default()
                    .with_topic(text(name).into())
                    .with_topic_id(id);
                theirs.responses.push(topic.with_partitions(partitions));
            }
            let head = RequestHead { key: FetchRequest::KEY, version, correlation_id };
            ours.push_to(&mut our_replies, &head);
            their_replies.push(&head, &theirs).unwrap();
        }
        assert!(sent(our_replies).await == sent(their_replies).await, "version {version}");
    }
}
