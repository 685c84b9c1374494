//! Share groups.

use std::collections::BTreeMap;

use chiplog_client::admin;
use chiplog_record::Timestamp;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, text};

use crate::support::batch::{dated, keyed, records, sized};
use crate::support::{Server, Sharer, Topic, Writer, eventually, unused_name};

pub const ACCEPT: &[i8] = &[1];
pub const RELEASE: &[i8] = &[2];
pub const REJECT: &[i8] = &[3];
const RENEW: &[i8] = &[4];
const INVALID: i16 = 42;
const NOT_HELD: i16 = 121;
const SHORT_LOCKS: (&str, &str) = ("share.record.lock.duration.ms", "1000");

/// A topic with batches of these numbers of records.
async fn filled(server: &mut Server, batches: &[usize]) -> Topic {
    let topic = server.topic(&[]).await;
    for &count in batches {
        server.append(&topic, sized(count, 10)).await;
    }
    topic
}

/// Kafka stores a start offset only with the next change, so there only the lag is compared.
pub async fn await_standing(server: &Server, member: &Sharer, start: i64, lag: i64) {
    let mut client = server.client().await;
    eventually(&format!("the start offset is {start}, and the lag {lag}"), async || {
        let (_, found) =
            admin::start_offsets(&mut client, &member.group).await.ok()?.pop_first()?;
        ((server.is_kafka() || found.0 == start) && found.1 == Some(lag)).then_some(())
    })
    .await
}

#[tokio::test]
async fn members_share_one_partition_and_each_record_has_its_own_fate() {
    let mut server = Server::any().await;
    let topic = filled(&mut server, &[10]).await;
    let mut a = server.sharer(&topic, &[]).await;
    let mut b = Sharer::joined(&server, &a.group, &topic).await;
    assert_eq!((a.take(4).await, b.take(4).await), (vec![(0, 3, 1)], vec![(4, 7, 1)]));
    assert_eq!(a.acknowledge(&[(0, 3, &[1, 2, 3, 1])]).await, 0);
    await_standing(&server, &a, 1, 7).await;
    assert_eq!(b.take(1).await, [(1, 1, 2)]);
    assert_eq!(b.try_with(&b.fetch_of(9, &[(1, 1, ACCEPT), (4, 7, ACCEPT)])).await, [(8, 9, 1)]);
    await_standing(&server, &a, 8, 2).await;
    assert_eq!(a.try_take().await, []);
}

#[tokio::test]
async fn only_the_first_acquire_mode_ends_on_a_batch() {
    let mut server = Server::any().await;
    let topic = filled(&mut server, &[5, 5, 5, 5]).await;
    let mut member = server.sharer(&topic, &[]).await;
    assert_eq!(
        member.take_with(&member.fetch_of(7, &[]).with_share_acquire_mode(0)).await,
        [(0, 9, 1)]
    );
    assert_eq!(member.take(7).await, [(10, 16, 1)]);
    assert_eq!(member.take_with(&member.fetch_of(9, &[]).with_max_bytes(1)).await, [(17, 19, 1)]);
}

#[tokio::test]
async fn a_bad_acknowledgement_changes_nothing() {
    let mut server = Server::any().await;
    let topic = filled(&mut server, &[3, 3, 3]).await;
    let mut a = server.sharer(&topic, &[]).await;
    let mut b = Sharer::joined(&server, &a.group, &topic).await;
    assert_eq!((a.take(3).await, b.take(3).await), (vec![(0, 2, 1)], vec![(3, 5, 1)]));
    let mut codes = Vec::new();
    for acks in [
        &[(2, 0, ACCEPT)][..],
        &[(0, 2, &[])],
        &[(0, 2, &[1, 1])],
        &[(0, 2, &[9])],
        &[(1, 2, ACCEPT), (0, 0, ACCEPT)],
        &[(0, 2, ACCEPT), (3, 5, ACCEPT)],
        &[(0, 2, ACCEPT), (7, 8, ACCEPT)],
        &[(0, i64::MAX, ACCEPT)],
    ] {
        codes.push(a.acknowledge(acks).await);
    }
    assert_eq!(codes, [INVALID, INVALID, INVALID, INVALID, INVALID, NOT_HELD, INVALID, INVALID]);
    assert_eq!(a.acknowledge(&[(1, 2, ACCEPT)]).await, 0);
    assert_eq!(a.acknowledge(&[(1, 2, RELEASE)]).await, NOT_HELD);
    assert_eq!(a.acknowledge(&[(0, 0, ACCEPT)]).await, 0);
    assert_eq!(
        a.acknowledge(&[(0, 2, RELEASE)]).await,
        0,
        "offsets before the start are passed over"
    );
    assert_eq!(a.take(9).await, [(6, 8, 1)]);
}

#[tokio::test]
async fn a_session_has_its_epochs_and_its_end_releases_its_records() {
    let mut server = Server::any().await;
    let topic = filled(&mut server, &[3]).await;
    let mut a = server.sharer(&topic, &[]).await;
    assert_eq!(a.acknowledge(&[(0, 0, ACCEPT)]).await, Code::InvalidShareSessionEpoch.code());
    assert_eq!(a.send(&a.fetch_of(1, &[(0, 0, ACCEPT)])).await.error_code, INVALID);
    a.session_epoch = 1;
    assert_eq!(a.send(&a.fetch_of(1, &[])).await.error_code, Code::ShareSessionNotFound.code());
    a.session_epoch = 0;
    assert_eq!(a.take(3).await, [(0, 2, 1)]);
    a.session_epoch += 1;
    assert_eq!(a.send(&a.fetch_of(1, &[])).await.error_code, Code::InvalidShareSessionEpoch.code());
    a.session_epoch = -1;
    assert_eq!(a.acknowledge(&[(0, 0, ACCEPT)]).await, 0);

    let mut b = Sharer::joined(&server, &a.group, &topic).await;
    assert_eq!(b.take(3).await, [(1, 2, 2)]);
    drop(b);
    a.session_epoch = 0;
    assert_eq!(a.take(3).await, [(1, 2, 3)], "a lost connection ends the session too");
}

#[tokio::test]
async fn a_lock_expires_unless_it_is_renewed() {
    let mut server = Server::any().await;
    let topic = filled(&mut server, &[1, 1]).await;
    let mut a = server.sharer(&topic, &[("share.record.lock.duration.ms", "3000")]).await;
    let mut b = Sharer::joined(&server, &a.group, &topic).await;
    assert_eq!(a.take(2).await, [(0, 1, 1)]);
    let expired = eventually("a lock has expired", async || {
        assert_eq!(a.acknowledge(&[(0, 0, RENEW)]).await, 0);
        Some(b.try_take().await).filter(|taken| !taken.is_empty())
    });
    assert_eq!(expired.await, [(1, 1, 2)]);
    assert_eq!(a.acknowledge(&[(1, 1, ACCEPT)]).await, NOT_HELD);
    let fetch = a.fetch_of(1, &[(0, 0, RENEW)]).with_is_renew_ack(true);
    assert_eq!(a.send(&fetch).await.error_code, INVALID);

    let mut other = server.sharer(&topic, &[("share.renew.acknowledge.enable", "false")]).await;
    other.take(1).await;
    assert_eq!(other.acknowledge(&[(0, 0, RENEW)]).await, NOT_HELD);
}

#[tokio::test]
async fn the_last_delivery_of_a_record_goes_alone() {
    let mut server = Server::any().await;
    let topic = filled(&mut server, &[4]).await;
    let mut member = server.sharer(&topic, &[("share.delivery.count.limit", "3")]).await;
    for expected in [(0, 3, 1), (0, 3, 2), (0, 0, 3), (1, 1, 3), (2, 2, 3), (3, 3, 3)] {
        assert_eq!(
            member.take_with(&member.fetch_of(500, &[]).with_share_acquire_mode(0)).await,
            [expected]
        );
        assert_eq!(member.acknowledge(&[(expected.0, expected.1, RELEASE)]).await, 0);
    }
    await_standing(&server, &member, 4, 0).await;
}

#[tokio::test]
async fn the_limit_of_locks_bounds_the_span_from_the_start_offset() {
    let mut server = Server::any().await;
    let topic = filled(&mut server, &[50, 50, 50]).await;
    let mut member = server.sharer(&topic, &[("share.partition.max.record.locks", "100")]).await;
    assert_eq!(member.take(500).await, [(0, 99, 1)]);
    assert_eq!(member.acknowledge(&[(1, 99, ACCEPT)]).await, 0);
    assert_eq!(member.try_take().await, []);
    assert_eq!(member.acknowledge(&[(0, 0, ACCEPT)]).await, 0);
    assert_eq!(member.take(500).await, [(100, 149, 1)]);
}

#[tokio::test]
async fn a_group_begins_where_its_config_says() {
    let mut server = Server::any().await;
    let (topic, now) = (server.topic(&[]).await, Timestamp::now().0);
    for time in [now - 7_200_000, now - 60_000] {
        server.append(&topic, dated(Default::default(), &[time])).await;
    }
    let mut recent =
        server.sharer(&topic, &[("share.auto.offset.reset", "by_duration:PT1H")]).await;
    assert_eq!(recent.take(9).await, [(1, 1, 1)]);
    let mut latest = server.sharer(&topic, &[("share.auto.offset.reset", "latest")]).await;
    let taken = eventually("a new record is delivered", async || {
        server.append(&topic, sized(1, 10)).await;
        latest.try_take().await.first().copied()
    });
    assert!(taken.await.0 >= 2);
    for (name, value) in [
        ("share.auto.offset.reset", "none"),
        ("share.delivery.count.limit", "11"),
        ("errors.deadletterqueue.topic.name", "__x"),
    ] {
        assert_eq!(
            server.configure_group(&latest.group, &[(name, value)]).await,
            Code::InvalidConfig.code()
        );
    }
}

#[tokio::test]
async fn aborted_records_are_delivered_only_under_read_uncommitted() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    let mut writer = Writer::new(&mut server, &topic, true).await;
    for (keys, commits) in [("ab", false), ("cd", true)] {
        writer.write(&mut server, keys).await;
        writer.end(&mut server, commits).await;
    }
    writer.write(&mut server, "e").await;
    // A client passes over markers, which Kafka hands out among the records.
    let records = |all: Vec<(i64, i64, i16)>| {
        Vec::from_iter(all.iter().flat_map(|it| it.0..=it.1).filter(|it| ![2, 5].contains(it)))
    };
    assert_eq!(records(server.sharer(&topic, &[]).await.take(9).await), [0, 1, 3, 4, 6]);
    let mut committed = server.sharer(&topic, &[("share.isolation.level", "read_committed")]).await;
    assert_eq!(records(committed.take(9).await), [3, 4]);
    writer.end(&mut server, true).await;
    assert_eq!(committed.take(9).await[0].0, 6);
}

#[tokio::test]
async fn records_before_the_log_start_are_archived() {
    let mut server = Server::any().await;
    let topic = filled(&mut server, &[3, 3]).await;
    let mut member = server.sharer(&topic, &[]).await;
    member.take(3).await;
    assert_eq!(member.acknowledge(&[(0, 2, RELEASE)]).await, 0);
    let mut client = server.client().await;
    let described = client.topic(&topic.name, false).await.unwrap();
    admin::delete_records(&mut client, &described, &BTreeMap::from([(0, 3)])).await.unwrap();
    assert_eq!(member.take(9).await, [(3, 5, 1)]);
}

#[tokio::test]
async fn rejected_and_exhausted_records_become_dead_letters() {
    let mut server = Server::any().await;
    let (topic, name) = (server.topic(&[]).await, format!("dlq.{}", unused_name()));
    let letters =
        server.topic_named(&name, 1, &[("errors.deadletterqueue.group.enable", "true")]).await;
    server.append(&topic, keyed(Timestamp::now().0, "ab")).await;
    let configs = [
        SHORT_LOCKS,
        ("share.delivery.count.limit", "2"),
        ("errors.deadletterqueue.topic.name", &name),
        ("errors.deadletterqueue.copy.record.enable", "true"),
    ];
    let mut member = server.sharer(&topic, &configs).await;
    member.take(2).await;
    assert_eq!(member.acknowledge(&[(0, 0, REJECT)]).await, 0);
    assert_eq!(member.take(2).await, [(1, 1, 2)]);
    await_standing(&server, &member, 2, 0).await;

    let show = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap()).into_owned();
    let found = records(&server.fetch(&letters, 0).await, |record| {
        let headers =
            record.headers.map(|(name, value)| format!("{}={}", show(Some(name)), show(value)));
        (show(record.key), Vec::from_iter(headers))
    });
    let expected = [
        ("a", 0, 1, "Offset rejected by client."),
        ("b", 1, 2, "Offset delivery count exceeded the threshold."),
    ];
    let expected = expected.map(|(key, offset, count, message)| {
        let (topic, group) = (topic.name.as_str(), member.group.as_str());
        let headers = format!("topic={topic}|partition=0|offset={offset}|group={group}|delivery.count={count}|message={message}");
        (key.to_owned(), Vec::from_iter(headers.split('|').map(|it| format!("__dlq.errors.{it}"))))
    });
    assert_eq!(found, expected);
}

#[tokio::test]
async fn heartbeats_are_checked_and_every_partition_gets_a_member() {
    let mut server = Server::any().await;
    let topic = server.topic_named(&unused_name(), 4, &[]).await;
    let mut a = server.sharer(&topic, &[]).await;
    let (beat, stranger) = (a.heartbeat_of(), Sharer::new(&server, &a.group, &topic).await);
    let consumers = server.group().await;
    admin::commit_offsets(&mut server.client().await, &consumers, &topic.name, &[(0, 0)].into())
        .await
        .unwrap();
    for (request, code) in [
        (beat.clone().with_member_epoch(1000), Code::FencedMemberEpoch),
        (beat.clone().with_member_epoch(-2), Code::InvalidRequest),
        (beat.clone().with_member_id(text("")), Code::InvalidRequest),
        (beat.clone().with_group_id(text(unused_name()).into()), Code::GroupIdNotFound),
        (stranger.heartbeat_of().with_member_epoch(1), Code::UnknownMemberId),
        (stranger.heartbeat_of().with_subscribed_topic_names(None), Code::InvalidRequest),
        (stranger.heartbeat_of().with_group_id(consumers), Code::GroupIdNotFound),
    ] {
        assert_eq!(server.call(&request).await.error_code, code.code(), "{request:?}");
    }
    let refused =
        admin::commit_offsets(&mut server.client().await, &a.group, &topic.name, &[(0, 0)].into())
            .await;
    assert_eq!(refused.unwrap_err().code(), Some(Code::GroupIdNotFound));

    let (mut b, mut client) =
        (Sharer::joined(&server, &a.group, &topic).await, server.client().await);
    eventually("each has two partitions", async || {
        _ = (a.heartbeat().await, b.heartbeat().await);
        let group = admin::describe_group(&mut client, &a.group).await.unwrap().unwrap();
        let mut shares = Vec::from_iter(
            group.members.iter().flat_map(|it| &it.partitions).map(|it| it.1.clone()),
        );
        let (is_even, mut all) =
            (shares.iter().all(|it| it.len() == 2), shares.drain(..).flatten().collect::<Vec<_>>());
        all.sort();
        (is_even && all == [0, 1, 2, 3]).then_some(())
    })
    .await;
    assert_eq!(
        admin::list_groups(&mut client).await.unwrap()[a.group.as_str()],
        ["Stable", "share"]
    );
}

#[tokio::test]
async fn only_an_empty_group_has_its_offsets_altered_or_deleted() {
    let mut server = Server::any().await;
    let (topic, mut client) = (filled(&mut server, &[5]).await, server.client().await);
    let mut member = server.sharer(&topic, &[]).await;
    let (group, to_2) = (member.group.clone(), BTreeMap::from([(0, 2)]));
    let delete = delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic::default()
        .with_topic_name(topic.name.clone());
    let delete = DeleteShareGroupOffsetsRequest::default()
        .with_group_id(group.clone())
        .with_topics(vec![delete]);
    member.take(5).await;
    assert_eq!(member.acknowledge(&[(0, 4, ACCEPT)]).await, 0);
    let altered = admin::set_start_offsets(&mut client, &group, &topic.name, &to_2).await;
    let deleted = admin::delete_group(&mut client, &group).await;
    assert_eq!([altered, deleted].map(|it| it.unwrap_err().code()), [Some(Code::NonEmptyGroup); 2]);
    assert_eq!(server.call(&delete).await.error_code, Code::NonEmptyGroup.code());

    member.leave().await;
    admin::set_start_offsets(&mut client, &group, &topic.name, &to_2).await.unwrap();
    let mut member = Sharer::joined(&server, &group, &topic).await;
    assert_eq!(member.take(5).await, [(2, 4, 1)]);
    member.leave().await;
    let response = server.call(&delete).await;
    assert_eq!((response.error_code, response.responses[0].error_code), (0, 0));
    assert_eq!(admin::start_offsets(&mut client, &group).await.unwrap(), BTreeMap::new());
    assert_eq!(
        server.call(&delete).await.responses[0].error_code,
        Code::UnknownTopicOrPartition.code()
    );

    let mut member = Sharer::joined(&server, &group, &topic).await;
    assert_eq!(member.take(5).await, [(0, 4, 1)]);
    member.leave().await;
    admin::delete_group(&mut client, &group).await.unwrap();
    assert!(admin::describe_group(&mut client, &group).await.unwrap().is_none());
    assert_eq!(server.call(&delete).await.error_code, Code::GroupIdNotFound.code());
}
