//! Share groups, where Kafka differs or cannot be made to show it.

use chiplog_client::admin;
use chiplog_wire::Code;
use chiplog_wire::messages::ShareFetchRequest;

use crate::shares::{ACCEPT, REJECT, RELEASE, await_standing};
use crate::support::batch::{keyed, offsets, sized};
use crate::support::{EAGER, Server, Sharer, eventually, produce_of};

#[tokio::test]
async fn a_restart_keeps_members_verdicts_and_counts_but_no_lock() {
    let mut server = Server::ours(&EAGER).await;
    let topic = server.topic(&[]).await;
    server.append(&topic, sized(4, 10)).await;
    let mut member = server.sharer(&topic, &[]).await;
    member.take(4).await;
    assert_eq!(member.acknowledge(&[(0, 0, RELEASE), (1, 1, ACCEPT), (2, 2, REJECT)]).await, 0);
    server.restart(|_| ()).await;
    (member.connection, member.session_epoch) = (server.connect().await, 0);
    assert_eq!(member.heartbeat().await.error_code, 0);
    assert_eq!(member.take(4).await, [(0, 0, 2), (3, 3, 1)]);
}

#[tokio::test]
async fn a_record_waits_until_its_dead_letter_can_be_written() {
    let mut server = Server::ours(&EAGER).await;
    let topic = server.topic(&[]).await;
    server.append(&topic, sized(2, 10)).await;
    let mut member =
        server.sharer(&topic, &[("errors.deadletterqueue.topic.name", "dlq.later")]).await;
    member.take(2).await;
    assert_eq!(member.acknowledge(&[(0, 0, REJECT), (1, 1, ACCEPT)]).await, 0);
    server.restart(|_| ()).await;
    (member.connection, member.session_epoch) = (server.connect().await, 0);
    assert_eq!(member.try_take().await, []);
    await_standing(&server, &member, 0, 1).await;
    let letters = server
        .topic_named("dlq.later", 1, &[("errors.deadletterqueue.group.enable", "true")])
        .await;
    await_standing(&server, &member, 2, 0).await;
    assert_eq!(offsets(&server.fetch(&letters, 0).await), [0]);
}

#[tokio::test]
async fn nothing_is_skipped_in_a_partition_that_is_added_later() {
    let mut server = Server::ours(&EAGER).await;
    let topic = server.topic(&[]).await;
    let mut member = server.sharer(&topic, &[("share.auto.offset.reset", "latest")]).await;
    admin::add_partitions(&mut server.client().await, &topic.name, 2, false).await.unwrap();
    server.call(&produce_of(&topic, [sized(1, 10), sized(3, 10)])).await;
    let mut fetch = member.fetch_of(9, &[]);
    fetch.topics[0].partitions[0].partition_index = 1;
    assert_eq!(member.take_with(&fetch).await, [(0, 2, 1)]);
}

#[tokio::test]
async fn nothing_is_skipped_in_a_topic_that_is_created_or_replaced_later() {
    let mut server = Server::ours(&EAGER).await;
    let (group, gone) = (server.group().await, server.topic_named("jobs", 1, &[]).await);
    admin::delete_topic(&mut server.client().await, "jobs").await.unwrap();
    let mut early = Sharer::new(&server, &group, &gone).await;
    assert_eq!(early.heartbeat().await.error_code, 0);
    for _ in 0..2 {
        early.topic = server.topic_named("jobs", 1, &[]).await;
        server.append(&early.topic, sized(3, 10)).await;
        assert_eq!(early.heartbeat().await.error_code, 0);
        assert_eq!(early.take(9).await, [(0, 2, 1)]);
        admin::delete_topic(&mut server.client().await, "jobs").await.unwrap();
    }
}

#[tokio::test]
async fn a_last_delivery_shares_its_response_with_no_other_partition() {
    let mut server = Server::ours(&EAGER).await;
    let topic = server.topic_named("jobs", 2, &[]).await;
    server.append(&topic, sized(1, 10)).await;
    let mut member = server.sharer(&topic, &[("share.delivery.count.limit", "3")]).await;
    for _ in 0..2 {
        member.take(1).await;
        assert_eq!(member.acknowledge(&[(0, 0, RELEASE)]).await, 0);
    }
    let mut second = member.fetch_of(0, &[]);
    second.topics[0].partitions[0].partition_index = 1;
    assert_eq!(member.try_with(&second).await, []);
    server.call(&produce_of(&topic, [sized(1, 10), sized(3, 10)])).await;
    let (mut responses, last) = (Vec::<Vec<_>>::new(), (0, 0, 3));
    while !responses.concat().contains(&last) {
        responses.push(member.take(9).await);
    }
    assert_eq!(responses.pop().unwrap(), [last]);
}

#[tokio::test]
async fn compaction_leaves_no_offset_that_holds_the_group_up() {
    let mut server = Server::ours(&EAGER).await;
    let small =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let topic = server.topic(&small).await;
    for (time, key) in (1..).zip("aaaaab".chars()) {
        server.append(&topic, keyed(10 * time, &key.to_string())).await;
    }
    eventually("it is compacted", async || {
        offsets(&server.fetch(&topic, 0).await).starts_with(&[4]).then_some(())
    })
    .await;
    let mut member = server.sharer(&topic, &[]).await;
    assert_eq!(member.take(9).await, [(4, 5, 1)]);
    await_standing(&server, &member, 4, 2).await;
}

#[tokio::test]
async fn a_waiting_fetch_is_woken_by_an_append_and_by_a_release() {
    let mut server = Server::ours(&EAGER).await;
    let topic = server.topic(&[]).await;
    let mut a = server.sharer(&topic, &[]).await;
    let mut b = Sharer::joined(&server, &a.group, &topic).await;
    // Longer than a client waits for an answer.
    let patient =
        |it: &Sharer| -> ShareFetchRequest { it.fetch_of(1, &[]).with_max_wait_ms(600_000) };
    let (first, second) = (patient(&a), patient(&b));
    let (x, y, _) =
        tokio::join!(a.try_with(&first), b.try_with(&second), server.append(&topic, sized(2, 10)));
    assert_eq!(x[0].0 + y[0].0, 1);
    let release = [(x[0].0, x[0].0, RELEASE)];
    let (again, _) = tokio::join!(b.try_with(&second), a.acknowledge(&release));
    assert_eq!(again, [(x[0].0, x[0].0, 2)]);
}

#[tokio::test]
async fn members_and_sessions_are_limited_and_a_stranger_stores_nothing() {
    let limits = [("group.share.max.size", "1"), ("group.share.max.share.sessions", "2")];
    let mut server = Server::ours(&[&EAGER[..], &limits].concat()).await;
    let topic = server.topic(&[]).await;
    let mut a = server.sharer(&topic, &[]).await;
    let mut b = Sharer::new(&server, &a.group, &topic).await;
    let mut stranger = Sharer::new(&server, &server.group().await, &topic).await;
    assert_eq!(b.heartbeat().await.error_code, Code::GroupMaxSizeReached.code());
    let refused = stranger.send(&stranger.fetch_of(1, &[]).with_max_wait_ms(600_000)).await;
    assert_eq!(refused.responses[0].partitions[0].error_code, Code::UnknownServerError.code());
    a.try_take().await;
    assert_eq!(b.send(&b.fetch_of(1, &[])).await.error_code, Code::ShareSessionLimitReached.code());
}
