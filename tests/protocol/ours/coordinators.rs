//! Groups and transactions across a restart, and where a transaction is surer here than in Kafka.

use std::fs;

use chiplog_client::{self as client, GroupConsumer, Point, admin};
use chiplog_record::RecordRef;

use crate::consumers::Consumer;
use crate::support::{Server, Writer, eventually};
use crate::transactions::position;

#[tokio::test]
async fn a_commit_is_answered_once_it_can_be_read_and_the_next_transaction_need_not_retry() {
    let mut server = Server::ours(&[]).await;
    let topic = server.topic(&[]).await;
    let mut writer = Writer::new(&mut server, &topic, false).await;
    for count in 1..=20 {
        let added = server.call_as(3, &writer.add_of(&[0])).await.results_by_topic_v3_and_below;
        assert_eq!(added[0].results_by_partition[0].partition_error_code, 0);
        writer.produce(&mut server, 11, "k").await;
        assert_eq!(server.call_as(4, &writer.end_of(true)).await.error_code, 0);
        assert_eq!(server.committed_keys(&topic).await.len(), count);
    }
}

#[tokio::test]
async fn an_open_transaction_and_its_offsets_go_on_after_a_restart() {
    let mut server = Server::ours(&[]).await;
    let (topic, group) = (server.topic(&[]).await, server.group().await);
    let mut writer = Writer::new(&mut server, &topic, true).await;
    for (offset, committed, keys, after) in
        [(1, true, "ab", 1), (2, false, "ab", 1), (3, true, "abab", 3)]
    {
        writer.write(&mut server, "a").await;
        Writer::commit(&mut server, 5, &writer.commit_of(&group, offset)).await;
        server.restart(|dir| fs::remove_file(dir.join(".kafka_cleanshutdown")).unwrap()).await;
        assert_eq!(position(&mut server, &group, &topic, true).await, (88, -1));
        writer.write(&mut server, "b").await;
        writer.end(&mut server, committed).await;
        server.restart(|_| ()).await;
        assert_eq!(server.committed_keys(&topic).await, keys);
        assert_eq!(position(&mut server, &group, &topic, true).await, (0, after));
    }
}

#[tokio::test]
async fn offsets_outside_a_transaction_make_no_files() {
    let mut server = Server::ours(&[]).await;
    let (topic, group) = (server.topic(&[]).await, server.group().await);
    let writer = Writer::new(&mut server, &topic, false).await;
    assert_eq!(Writer::commit(&mut server, 3, &writer.commit_of(&group, 1)).await, 48);
    let mut names = server.dir().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!names.any(|name| name.to_str().unwrap().starts_with("__consumer_offsets")));
}

#[tokio::test]
async fn our_member_waits_for_what_an_open_transaction_will_decide() {
    let mut server = Server::ours(&[]).await;
    let (topic, group) = (server.topic(&[]).await, server.group().await);
    let mut writer = Writer::new(&mut server, &topic, true).await;
    writer.write(&mut server, "abc").await;
    Writer::commit(&mut server, 5, &writer.commit_of(&group, 2)).await;
    let (mut client, mut keys) = (server.client().await, Vec::<u8>::new());
    client.committed_only = true;
    // Its start lies beyond the last stable offset.
    let (from, to) = (Point::Offset(1), Some(Point::Offset(3)));
    let mut member = GroupConsumer::new(client, &group, &topic.name, from, to).await.unwrap();
    let mut keep = |_, record: RecordRef<'_>| {
        keys.extend(record.key.unwrap());
        Ok::<_, client::Error>(())
    };
    tokio::join!(async { while member.poll(&mut keep).await.unwrap() {} }, async {
        let mut admin = server.client().await;
        let has_joined = async || {
            admin::list_groups(&mut admin)
                .await
                .unwrap()
                .values()
                .any(|[state, _]| state == "Stable")
                .then_some(())
        };
        eventually("it has joined", has_joined).await;
        writer.end(&mut server, true).await;
    });
    assert_eq!(keys, b"c");
}

#[tokio::test]
async fn a_decided_transaction_completes_when_its_partitions_are_back() {
    let mut server = Server::ours(&[]).await;
    let (near, far) = (server.topic(&[]).await, server.topic_named("far", 1, &[]).await);
    let mut writer = Writer::new(&mut server, &near, true).await;
    Writer { topic: far.clone(), ..writer.clone() }.write(&mut server, "b").await;
    writer.write(&mut server, "a").await;
    let id_file = server.dir().join("far-0/partition.metadata");

    server
        .restart(|_| fs::remove_file(&id_file).and_then(|()| fs::create_dir(&id_file)).unwrap())
        .await;
    assert_eq!(writer.end_as(&mut server, 5, true).await, 0);
    assert_eq!(server.committed_keys(&near).await, "a");
    let described = writer.describe(&mut server).await;
    assert_eq!(
        (described.transaction_state.as_str(), &described.topics[0].topic),
        ("PrepareCommit", &far.name)
    );
    assert_eq!(
        server.call(&writer.produce_of("x")).await.responses[0].partition_responses[0].error_code,
        19
    );

    // Nobody asks about the transaction, and still it ends.
    server.restart(|_| fs::remove_dir(&id_file).unwrap()).await;
    eventually("the marker is written", async || {
        (server.committed_keys(&far).await == "b").then_some(())
    })
    .await;
    writer.write(&mut server, "c").await;
    writer.end(&mut server, true).await;
    assert_eq!(server.committed_keys(&near).await, "ac");
}

#[tokio::test]
async fn a_fenced_producer_cannot_abort_its_successors_transaction_by_asking_for_a_new_epoch() {
    let mut server = Server::ours(&[]).await;
    let topic = server.topic(&[]).await;
    let mut old = Writer::new(&mut server, &topic, false).await;
    let mut new = old.rival();
    new.init(&mut server, 5).await;
    new.write(&mut server, "a").await;
    assert_eq!(old.init(&mut server, 5).await, 90);
    new.end(&mut server, true).await;
    assert_eq!(server.committed_keys(&topic).await, "a");
}

#[tokio::test]
async fn consumers_carry_on_after_a_restart_in_the_middle_of_a_handover() {
    let mut server = Server::ours(&[]).await;
    let (group, topic) = (server.group().await, server.topic_named("t", 2, &[]).await);
    let [mut first, mut second] = [(); 2].map(|()| Consumer::of(&group, &topic));
    assert_eq!(
        [
            first.beat(&mut server).await,
            second.beat(&mut server).await,
            first.beat(&mut server).await
        ],
        [2, 0, 1]
    );
    let epoch = second.epoch;
    server.restart(|_| ()).await;
    assert_eq!(
        [
            second.beat(&mut server).await,
            first.beat(&mut server).await,
            second.beat(&mut server).await
        ],
        [0, 1, 1]
    );
    assert_eq!([first.epoch, second.epoch], [epoch; 2]);
}
