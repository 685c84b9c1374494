//! Transactions, by both of Kafka's protocols.

use std::time::Duration;

use chiplog_client::admin;
use chiplog_record::{OffsetExt, Timestamp};
use chiplog_wire::messages::describe_producers_request::TopicRequest;
use chiplog_wire::messages::offset_fetch_request::OffsetFetchRequestTopic;
use chiplog_wire::messages::write_txn_markers_request::*;
use chiplog_wire::messages::*;
use chiplog_wire::{text, times};

use crate::groups::Member;
use crate::offsets::commit_of;
use crate::support::batch::{fetched, keyed};
use crate::support::{Server, Topic, Writer, eventually, fetch_of};
use crate::versions::all;

async fn setting(bumps: bool) -> (Server, Topic, Writer) {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    let writer = Writer::new(&mut server, &topic, bumps).await;
    (server, topic, writer)
}

/// The code and the offset of partition 0.
pub async fn position(
    server: &mut Server,
    group: &GroupId,
    topic: &Topic,
    stable: bool,
) -> (i16, i64) {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partition_indexes(vec![0]);
    let request =
        OffsetFetchRequest::default().with_group_id(group.clone()).with_topics(Some(vec![topic]));
    let found =
        &server.call_as(7, &request.with_require_stable(stable)).await.topics[0].partitions[0];
    (found.error_code, found.committed_offset)
}

#[tokio::test]
async fn only_what_is_committed_is_read_and_an_open_transaction_holds_back_the_rest() {
    for bumps in [false, true] {
        let (mut server, topic, mut writer) = setting(bumps).await;
        for (keys, committed) in [("ab", true), ("x", false)] {
            writer.write(&mut server, keys).await;
            writer.end(&mut server, committed).await;
        }
        writer.write(&mut server, "c").await;
        server.append(&topic, keyed(1, "d")).await;
        assert_eq!(server.committed_keys(&topic).await, "ab");

        let request = fetch_of(&topic, &[(0, 0)]).with_isolation_level(1);
        let data = server.call(&request).await.responses.remove(0).partitions.remove(0);
        let aborted =
            data.aborted_transactions.iter().flatten().map(|a| (a.producer_id, a.first_offset));
        assert_eq!(aborted.collect::<Vec<_>>(), [(writer.id, 3)]);
        assert_eq!((data.last_stable_offset, data.high_watermark, fetched(&data).len()), (5, 7, 4));
        let stable_end = Server::list_offsets_of(&topic, times::LATEST).with_isolation_level(1);
        assert_eq!(server.call(&stable_end).await.topics[0].partitions[0].offset, 5);

        let poll = fetch_of(&topic, &[(0, 5)])
            .with_isolation_level(1)
            .with_min_bytes(1)
            .with_max_wait_ms(20_000);
        let mut consumer = server.connect().await;
        let waiting = consumer.send(&poll).await.unwrap();
        writer.end(&mut server, true).await;
        assert_eq!(
            waiting.response().await.unwrap().responses[0].partitions[0].last_stable_offset,
            8
        );
        assert_eq!(server.committed_keys(&topic).await, "abcd");
    }
}

#[tokio::test]
async fn a_transaction_goes_through_in_every_version() {
    let mut server = Server::any().await;
    let (topic, group) = (server.topic(&[]).await, server.group().await);
    for version in all::<EndTxnRequest>() {
        let mut writer = Writer::unborn(&mut server, &topic, version == 5).await;
        assert_eq!(writer.init(&mut server, version).await, 0);
        if version < 5 {
            assert_eq!(writer.add(&mut server, version.min(3)).await, 0);
            assert_eq!(writer.add_offsets(&mut server, version, &group).await, 0);
        }
        assert_eq!(writer.produce(&mut server, 7 + version, "k").await, 0);
        assert_eq!(
            Writer::commit(&mut server, version, &writer.commit_of(&group, version.into())).await,
            0
        );
        assert_eq!(writer.end_as(&mut server, version, true).await, 0);
        writer.await_state(&mut server, "CompleteCommit").await;
        assert_eq!(
            (writer.epoch, position(&mut server, &group, &topic, true).await),
            (version / 5, (0, version.into()))
        );
    }
    assert_eq!(server.committed_keys(&topic).await, "kkkkkk");
}

#[tokio::test]
async fn a_new_instance_aborts_and_fences_the_old() {
    for bumps in [false, true] {
        let (mut server, topic, mut old) = setting(bumps).await;
        let group = server.group().await;
        old.write(&mut server, "x").await;
        let mut new = old.rival();
        assert_eq!((new.init(&mut server, 5).await, new.id, new.epoch), (0, old.id, 2));
        assert_eq!(old.produce(&mut server, if bumps { 12 } else { 11 }, "y").await, 47);
        assert_eq!([old.add(&mut server, 1).await, old.add(&mut server, 2).await], [47, 90]);
        assert_eq!(old.add_offsets(&mut server, 2, &group).await, 90);
        assert_eq!(Writer::commit(&mut server, 3, &old.commit_of(&group, 1)).await, 47);
        for (version, code) in [(1, 47), (2, 90), (5, 90)] {
            assert_eq!(old.end_as(&mut server, version, true).await, code);
        }
        assert_eq!([old.init(&mut server, 3).await, old.init(&mut server, 4).await], [47, 90]);
        new.write(&mut server, "a").await;
        new.end(&mut server, true).await;
        assert_eq!(server.committed_keys(&topic).await, "a");
    }
}

#[tokio::test]
async fn a_write_outside_its_transaction_is_refused_and_leaves_nothing_hanging() {
    let (mut server, topic, mut writer) = setting(false).await;
    let group = server.group().await;
    for _ in ["before it begins", "after it has ended"] {
        assert_eq!(writer.produce(&mut server, 10, "x").await, 48);
        assert_eq!(writer.produce(&mut server, 11, "x").await, 120);
        assert_eq!(Writer::commit(&mut server, 3, &writer.commit_of(&group, 1)).await, 48);
        assert_eq!(Writer::commit(&mut server, 4, &writer.commit_of(&group, 1)).await, 120);
        writer.write(&mut server, "a").await;
        writer.end(&mut server, true).await;
    }
    let nameless = writer.produce_of("x").with_transactional_id(None);
    assert_eq!(server.call(&nameless).await.responses[0].partition_responses[0].error_code, 53);
    server.append(&topic, keyed(1, "b")).await;
    assert_eq!(server.committed_keys(&topic).await, "aab");
}

#[tokio::test]
async fn with_an_epoch_for_each_transaction_nothing_late_lands_on_the_next() {
    let (mut server, topic, mut writer) = setting(true).await;
    writer.write(&mut server, "a").await;
    let late = writer.clone();
    writer.end(&mut server, true).await;
    let mut retry = late.clone();
    assert_eq!(retry.end_as(&mut server, 5, false).await, 48);
    assert_eq!((retry.end_as(&mut server, 5, true).await, retry.epoch), (0, writer.epoch));

    writer.write(&mut server, "x").await;
    assert_eq!(late.clone().produce(&mut server, 12, "y").await, 47);
    assert_eq!(late.clone().end_as(&mut server, 5, true).await, 90);
    writer.end(&mut server, false).await;
    // With nothing begun there is nothing to commit, but an abort still gives a new epoch.
    assert_eq!(writer.end_as(&mut server, 5, true).await, 48);
    assert_eq!((writer.end_as(&mut server, 5, false).await, writer.epoch), (0, 3));
    assert_eq!(server.committed_keys(&topic).await, "a");

    let other = server.topic(&[]).await;
    server.append(&other, keyed(1, "a")).await;
    assert_eq!(
        Writer { topic: other, sequence: 1, ..writer }.produce(&mut server, 12, "x").await,
        45
    );
}

#[tokio::test]
async fn what_does_not_fit_the_transactions_state_gets_kafkas_code() {
    let (mut server, _, mut writer) = setting(false).await;
    for (request, code) in [
        (writer.init_of().with_transactional_id(Some(text("").into())), 42),
        (writer.init_of().with_transaction_timeout_ms(0), 50),
        (writer.init_of().with_transaction_timeout_ms(900_001), 50),
        (writer.init_of().with_producer_epoch(-1), 42),
        (writer.init_of().with_producer_id(ProducerId(i64::MAX)), 90),
    ] {
        assert_eq!(server.call(&request).await.error_code, code, "{request:?}");
    }
    let mut stranger = Writer { id: ProducerId(i64::MAX), ..writer.clone() };
    assert_eq!(
        [stranger.add(&mut server, 3).await, stranger.end_as(&mut server, 4, true).await],
        [49; 2]
    );
    let added =
        server.call_as(3, &writer.add_of(&[0, 1])).await.results_by_topic_v3_and_below.remove(0);
    let mut codes: Vec<_> = added
        .results_by_partition
        .iter()
        .map(|p| (p.partition_index, p.partition_error_code))
        .collect();
    codes.sort();
    assert_eq!(codes, [(0, 55), (1, 3)]);
    assert_eq!(
        [writer.end_as(&mut server, 4, true).await, writer.end_as(&mut server, 4, false).await],
        [48; 2]
    );
    writer.write(&mut server, "a").await;
    writer.end(&mut server, true).await;
    assert_eq!(
        [writer.end_as(&mut server, 4, true).await, writer.end_as(&mut server, 4, false).await],
        [0, 48]
    );

    // A producer that asks for a new epoch twice, because it missed the answer, gets the same one.
    for mut asker in [writer.clone(), writer.clone()] {
        assert_eq!((asker.init(&mut server, 5).await, asker.epoch), (0, 1));
    }
}

#[tokio::test]
async fn a_transaction_that_times_out_is_aborted_and_its_producer_can_go_on() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    let mut writer = Writer {
        timeout: Duration::from_secs(1),
        ..Writer::unborn(&mut server, &topic, true).await
    };
    writer.init(&mut server, 5).await;
    writer.write(&mut server, "x").await;
    server.append(&topic, keyed(1, "a")).await;
    writer.await_state(&mut server, "CompleteAbort").await;
    assert_eq!(writer.produce(&mut server, 12, "y").await, 47);
    assert_eq!(writer.end_as(&mut server, 5, true).await, 48);
    writer.timeout = Duration::from_secs(60);
    assert_eq!(writer.init(&mut server, 5).await, 0);
    writer.write(&mut server, "b").await;
    writer.end(&mut server, true).await;
    assert_eq!(server.committed_keys(&topic).await, "ab");
}

#[tokio::test]
async fn offsets_count_once_their_transaction_commits() {
    let (mut server, topic, mut writer) = setting(true).await;
    let group = server.group().await;
    server.call(&commit_of(&group, &topic, 1)).await;
    for (offset, committed, after) in [(2, false, 1), (3, true, 3)] {
        assert_eq!(Writer::commit(&mut server, 5, &writer.commit_of(&group, offset)).await, 0);
        assert_eq!(position(&mut server, &group, &topic, false).await, (0, 1));
        assert_eq!(position(&mut server, &group, &topic, true).await, (88, -1));
        writer.end(&mut server, committed).await;
        assert_eq!(position(&mut server, &group, &topic, true).await, (0, after));
    }
    // The later record wins, whichever is committed first.
    Writer::commit(&mut server, 5, &writer.commit_of(&group, 4)).await;
    server.call(&commit_of(&group, &topic, 5)).await;
    writer.end(&mut server, true).await;
    assert_eq!(position(&mut server, &group, &topic, true).await, (0, 5));

    let member = Member::found(&server, &group).await;
    for (id, generation, code) in
        [(&*member.id, 1, 0), (&member.id, 0, 22), ("stranger", 1, 25), ("", -1, 0)]
    {
        let request = writer
            .commit_of(&group, 6)
            .with_member_id(text(id))
            .with_generation_id_or_member_epoch(generation);
        assert_eq!(Writer::commit(&mut server, 5, &request).await, code, "{id} {generation}");
    }
    writer.end(&mut server, false).await;
}

#[tokio::test]
async fn an_administrator_finds_an_open_transaction_and_aborts_it() {
    let (mut server, topic, mut writer) = setting(false).await;
    let before = Timestamp::now().0;
    server.append(&topic, keyed(1, "a")).await;
    writer.write(&mut server, "xy").await;
    server.append(&topic, keyed(1, "b")).await;

    let all_ids = ListTransactionsRequest::default;
    let filtered = |state| all_ids().with_state_filters(vec![text(state), text("Odd")]);
    for (version, request, listed) in [
        (0, all_ids(), true),
        (0, filtered("Ongoing"), true),
        (0, filtered("Empty"), false),
        (0, all_ids().with_producer_id_filters(vec![ProducerId(i64::MAX)]), false),
        (1, all_ids().with_duration_filter(3_600_000), false),
        (2, all_ids().with_transactional_id_pattern(Some(text("case-.*"))), true),
        (2, all_ids().with_transactional_id_pattern(Some(text("case"))), false),
    ] {
        let response = eventually("all is loaded", async || {
            Some(server.call_as(version, &request).await).filter(|r| r.error_code == 0)
        })
        .await;
        assert_eq!(
            response.transaction_states.iter().any(|t| t.transactional_id == writer.name),
            listed,
            "{request:?}"
        );
        assert_eq!(
            response.unknown_state_filters,
            request.state_filters.get(1..).unwrap_or_default()
        );
    }
    assert_eq!(
        server.call(&all_ids().with_transactional_id_pattern(Some(text("(")))).await.error_code,
        128
    );
    let described = writer.describe(&mut server).await;
    assert_eq!(
        (described.transaction_timeout_ms, &described.topics[0].partitions[..]),
        (60_000, &[0][..])
    );
    assert!(described.transaction_start_time_ms >= before - 1000);
    assert_eq!(
        Writer::unborn(&mut server, &topic, false).await.describe(&mut server).await.error_code,
        105
    );

    let asked =
        TopicRequest::default().with_name(topic.name.clone()).with_partition_indexes(vec![0, 1]);
    let partitions = server
        .call(&DescribeProducersRequest::default().with_topics(vec![asked]))
        .await
        .topics
        .remove(0)
        .partitions;
    let [found] = &partitions[0].active_producers[..] else { panic!("{partitions:?}") };
    assert_eq!(
        (found.producer_id, found.last_sequence, found.current_txn_start_offset),
        (writer.id, 1, 1)
    );
    assert_eq!(partitions[1].error_code, 3);

    for (epoch, coordinator_epoch, code) in [(1, 5, 0), (0, 5, 47), (1, 4, 52)] {
        let topic = WritableTxnMarkerTopic::default()
            .with_name(topic.name.clone())
            .with_partition_indexes(vec![0]);
        let marker =
            WritableTxnMarker::default().with_producer_id(writer.id).with_producer_epoch(epoch);
        let marker = marker.with_coordinator_epoch(coordinator_epoch).with_topics(vec![topic]);
        let written =
            server.call(&WriteTxnMarkersRequest::default().with_markers(vec![marker])).await;
        assert_eq!(written.markers[0].topics[0].partitions[0].error_code, code);
    }
    assert_eq!(server.committed_keys(&topic).await, "ab");
}

#[tokio::test]
async fn a_late_marker_of_version_2_does_not_end_the_next_transaction() {
    async fn send(server: &mut Server, writer: &Writer, committed: bool) -> i16 {
        let topic = WritableTxnMarkerTopic::default().with_name(writer.topic.name.clone());
        let marker = WritableTxnMarker::default()
            .with_producer_id(writer.id)
            .with_producer_epoch(writer.epoch)
            .with_transaction_result(committed)
            .with_topics(vec![topic.with_partition_indexes(vec![0])])
            .with_transaction_version(2);
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        server.call_as(2, &request).await.markers[0].topics[0].partitions[0].error_code
    }

    for (committed, visible) in [(true, "a"), (false, "b")] {
        let (mut server, topic, mut writer) = setting(true).await;
        writer.write(&mut server, "a").await;
        writer.end(&mut server, committed).await;
        // The marker has the epoch in which the producer goes on.
        let ended = writer.clone();
        assert_eq!(send(&mut server, &ended, committed).await, 0, "a plain retry");
        writer.write(&mut server, "b").await;
        assert_eq!(send(&mut server, &ended, committed).await, 47);
        writer.end(&mut server, !committed).await;
        assert_eq!(send(&mut server, &ended, committed).await, 47);
        assert_eq!(server.committed_keys(&topic).await, visible);
    }
}

#[tokio::test]
async fn a_transaction_ends_although_its_topic_is_gone() {
    let (mut server, topic, mut writer) = setting(true).await;
    writer.write(&mut server, "a").await;
    admin::delete_topic(&mut server.client().await, &topic.name).await.unwrap();
    writer.end(&mut server, true).await;
}

#[tokio::test]
async fn a_compacted_topic_is_read_to_its_end_when_its_last_transaction_has_gone() {
    let mut server = Server::any().await;
    let configs = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "0"),
    ];
    let topic = server.topic(&configs).await;
    let mut writer = Writer::new(&mut server, &topic, true).await;
    for (keys, committed) in [("ab", true), ("a", true), ("bx", false)] {
        writer.write(&mut server, keys).await;
        writer.end(&mut server, committed).await;
    }
    // Each of these rolls a segment. What is open pins the end of what can be read just after the abort.
    let mut open = Writer::new(&mut server, &topic, true).await;
    eventually("the aborted records are gone", async || {
        open.write(&mut server, "z").await;
        let (mut next, mut count) = (0, 0);
        while next < 8 {
            let data = server.fetch(&topic, next).await;
            let batches = fetched(&data);
            count += batches
                .iter()
                .map(|b| b.header)
                .filter(|h| !h.control && h.base_offset.0 < 8)
                .map(|h| h.count)
                .sum::<i32>();
            next = batches.last()?.header.next_offset().raw();
        }
        (count == 2).then_some(())
    })
    .await;
    assert_eq!(server.committed_keys(&topic).await, "ba");
    open.end(&mut server, false).await;
    assert_eq!(server.committed_keys(&topic).await, "ba");
}
