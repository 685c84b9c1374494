//! What a broker finds when it starts again.

use std::fs;
use std::path::Path;

use chiplog_client::{admin, offsets};
use chiplog_wire::messages::{GroupId, OffsetFetchRequest};
use chiplog_wire::text;

use crate::admin::metadata_of;
use crate::alter::edit_of;
use crate::cleaning::trim_of;
use crate::fetch::epoch_end;
use crate::groups::Member;
use crate::offsets::commit_of;
use crate::support::batch::{idempotent, offsets, sized};
use crate::support::{Server, Topic, Writer, eventually, fetch_of};

fn as_if_killed(dir: &Path) {
    fs::remove_file(dir.join(".kafka_cleanshutdown")).unwrap();
}

fn subdirectories(dir: &Path) -> Vec<String> {
    let entries = dir.read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn topics_configs_records_and_producers_survive() {
    let mut server = Server::ours(&[]).await;
    let (topic, id) =
        (server.topic(&[("max.message.bytes", "200")]).await, server.producer_id().await);
    for sequence in 0..5 {
        server.append(&topic, idempotent(id, 0, sequence, 1)).await;
    }
    for meanwhile in [|_: &Path| (), as_if_killed] {
        server.restart(meanwhile).await;
        assert_eq!(server.append(&topic, idempotent(id, 0, 0, 1)).await, 0);
        assert_eq!(offsets(&server.fetch(&topic, 0).await), [0, 1, 2, 3, 4]);
        assert_eq!(server.produce(&topic, sized(1, 200)).await.error_code, 10);
        assert!(server.producer_id().await > id);
    }
}

#[tokio::test]
async fn only_an_unclean_start_raises_the_leader_epoch() {
    let mut server = Server::ours(&[]).await;
    let topic = server.topic(&[]).await;
    for (meanwhile, epoch) in [((|_| ()) as fn(&Path), 0), (as_if_killed, 1), (as_if_killed, 2)] {
        server.append(&topic, sized(2, 1)).await;
        server.restart(meanwhile).await;
        assert_eq!(
            server.call(&metadata_of(&topic.name, false)).await.topics[0].partitions[0]
                .leader_epoch,
            epoch
        );
    }
    assert_eq!(epoch_end(&mut server, 4, &topic, 0).await, (0, 4));
    let mut stale = fetch_of(&topic, &[(0, 0)]);
    stale.topics[0].partitions[0].current_leader_epoch = 1;
    assert_eq!(server.call(&stale).await.responses[0].partitions[0].error_code, 74);
}

#[tokio::test]
async fn a_damaged_partition_takes_no_writes_and_the_others_work() {
    let mut server = Server::ours(&[]).await;
    let (bad, good) = (server.topic_named("bad", 1, &[]).await, server.topic(&[]).await);
    for _ in 0..2 {
        server.append(&bad, sized(1, 100)).await;
    }
    let segment = server.dir().join("bad-0/00000000000000000000.log");
    server
        .restart(|_| fs::File::options().write(true).open(&segment).unwrap().set_len(200).unwrap())
        .await;

    let answer = server.produce(&bad, sized(1, 1)).await;
    assert_eq!(answer.error_code, 56);
    assert!(
        answer.error_message.unwrap().contains("00000000000000000000.log is damaged at byte 170")
    );
    assert_eq!(offsets(&server.fetch(&bad, 0).await), [0]);
    // Not OFFSET_OUT_OF_RANGE, on which a consumer would start again elsewhere.
    assert_eq!(server.fetch(&bad, 2).await.error_code, 56);
    assert_eq!(server.append(&good, sized(1, 1)).await, 0);
    assert_eq!(segment.metadata().unwrap().len(), 200);
}

#[tokio::test]
async fn a_damaged_epoch_checkpoint_and_a_recovery_point_beyond_the_end_are_rebuilt() {
    let mut server = Server::ours(&[]).await;
    let topic = server.topic_named("t", 1, &[]).await;
    let files = ["t-0/leader-epoch-checkpoint", "recovery-point-offset-checkpoint"]
        .map(|name| server.dir().join(name));
    for (round, meanwhile) in (1..).zip([|_: &Path| (), as_if_killed]) {
        assert_eq!(server.append(&topic, sized(1, 1)).await, round - 1);
        let damage = |dir: &Path| {
            meanwhile(dir);
            fs::write(&files[0], "0\n9\nnonsense").unwrap();
            fs::write(&files[1], "0\n1\nt 0 9999\n").unwrap();
        };
        server.restart(damage).await;
        assert_eq!(epoch_end(&mut server, 4, &topic, 0).await, (0, round));
        let is_rebuilt =
            || fs::read_to_string(&files[1]).unwrap() == format!("0\n1\nt 0 {round}\n");
        eventually("the checkpoint is rebuilt", async || is_rebuilt().then_some(())).await;
    }
}

#[tokio::test]
async fn offsets_that_are_damaged_are_not_replaced_by_older_ones() {
    let mut server = Server::ours(&[("offsets.topic.num.partitions", "1")]).await;
    let (topic, group) = (server.topic(&[]).await, server.group().await);
    for offset in [1, 2] {
        server.call(&commit_of(&group, &topic, offset)).await;
    }
    let segment = server.dir().join("__consumer_offsets-0/00000000000000000000.log");
    let shorter = segment.metadata().unwrap().len() - 1;
    server
        .restart(|_| {
            fs::File::options().write(true).open(&segment).unwrap().set_len(shorter).unwrap()
        })
        .await;
    let request = OffsetFetchRequest::default().with_group_id(group).with_topics(None);
    assert_eq!(server.call_as(7, &request).await.error_code, 15);
}

#[tokio::test]
async fn on_a_full_disk_only_producers_and_new_partitions_are_refused() {
    let mut server = Server::ours(&[]).await;
    let (topic, group) = (server.topic_named("t", 1, &[]).await, server.group().await);
    let mut writer = Writer::new(&mut server, &topic, true).await;
    writer.write(&mut server, "ab").await;
    server.settings.set("log.min.free.bytes", &i64::MAX.to_string()).unwrap();
    server.restart(as_if_killed).await;

    let answer = server.produce(&topic, sized(1, 1)).await;
    assert!(answer.error_code == 56 && answer.error_message.unwrap().contains("more room"));
    writer.end(&mut server, true).await;
    assert_eq!(server.committed_keys(&topic).await, "ab");
    assert_eq!(
        server.call(&commit_of(&group, &topic, 1)).await.topics[0].partitions[0].error_code,
        0
    );
    let mut client = server.client().await;
    assert!(
        admin::add_partitions(&mut client, "t", 2, false)
            .await
            .unwrap_err()
            .to_string()
            .contains("more room")
    );
    admin::delete_topic(&mut client, "t").await.unwrap();
}

#[tokio::test]
async fn a_directory_of_no_known_topic_is_set_aside_and_never_removed() {
    let mut server = Server::ours(&[]).await;
    let saved = server.dir().join("saved");
    fs::copy(server.dir().join("chiplog.consensus"), &saved).unwrap();
    let topic = server.topic_named("t", 1, &[]).await;
    server.append(&topic, sized(1, 1)).await;
    server.restart(|dir| fs::rename(&saved, dir.join("chiplog.consensus")).unwrap()).await;

    let topic = server.topic_named("t", 1, &[]).await;
    assert_eq!(server.end(&topic).await, 0);
    server.restart(|_| ()).await;
    let [_, stray] = &subdirectories(server.dir())[..] else { panic!() };
    assert!(stray.ends_with("-stray"));
    assert!(
        server.dir().join(stray).join("00000000000000000000.log").metadata().unwrap().len() > 0
    );
}

#[tokio::test]
async fn a_deletion_that_a_crash_interrupted_is_finished() {
    let mut server = Server::ours(&[("log.segment.delete.delay.ms", "0")]).await;
    server.topic_named("t", 1, &[]).await;
    let id_file = fs::read(server.dir().join("t-0/partition.metadata")).unwrap();
    admin::delete_topic(&mut server.client().await, "t").await.unwrap();
    server
        .restart(|dir| {
            fs::create_dir(dir.join("t-0")).unwrap();
            fs::write(dir.join("t-0/partition.metadata"), id_file).unwrap();
        })
        .await;
    eventually("its space is free", async || subdirectories(server.dir()).is_empty().then_some(()))
        .await;
}

#[tokio::test]
async fn a_deleted_topics_directory_with_a_wrong_id_makes_way_for_its_successor() {
    let mut server = Server::ours(&[]).await;
    server.topic_named("t", 1, &[]).await;
    let mut ends = Vec::new();
    server.restart(|dir| ends = fs::read(dir.join("chiplog.ends")).unwrap()).await;
    admin::delete_topic(&mut server.client().await, "t").await.unwrap();
    let topic = server.topic_named("t", 1, &[]).await;
    server
        .restart(|dir| {
            fs::write(dir.join("chiplog.ends"), ends).unwrap();
            let wrong = "version: 0\ntopic_id: AQEBAQEBAQEBAQEBAQEBAQ";
            fs::write(dir.join("t-0/partition.metadata"), wrong).unwrap();
        })
        .await;
    server.append(&topic, sized(1, 1)).await;
    assert!(subdirectories(server.dir()).iter().any(|name| name.ends_with("-stray")));
}

#[tokio::test]
async fn a_log_that_lost_its_end_gets_a_new_epoch_even_after_a_clean_stop() {
    let mut server = Server::ours(&[]).await;
    let topic = server.topic_named("t", 1, &[]).await;
    server.append(&topic, sized(1, 1)).await;
    server.restart(|dir| fs::write(dir.join("t-0/00000000000000000000.log"), "").unwrap()).await;
    assert_eq!(server.call(&metadata_of("t", false)).await.topics[0].partitions[0].leader_epoch, 1);
}

#[tokio::test]
async fn an_epoch_from_the_future_is_traced_to_its_batch_and_repairing_that_is_enough() {
    let mut server = Server::ours(&[]).await;
    let topic = server.topic_named("t", 1, &[]).await;
    server.append(&topic, sized(1, 1)).await;
    let flip = |dir: &Path| {
        let segment = dir.join("t-0/00000000000000000000.log");
        let mut bytes = fs::read(&segment).unwrap();
        bytes[14] ^= 1;
        fs::write(segment, bytes).unwrap();
        as_if_killed(dir);
    };
    server.restart(flip).await;
    let message = server.produce(&topic, sized(1, 1)).await.error_message.unwrap();
    assert!(
        message.contains("0.log is damaged at byte 0") && message.contains("leader epoch"),
        "{message:?}"
    );
    server.restart(flip).await;
    assert_eq!(server.append(&topic, sized(1, 1)).await, 1);
}

#[tokio::test]
async fn altered_configs_added_partitions_and_a_trimmed_start_survive() {
    let mut server =
        Server::ours(&[("log.retention.minutes", "2"), ("log.retention.hours", "1")]).await;
    let topic = server.topic_named("t", 1, &[]).await;
    server.append(&topic, sized(5, 1)).await;
    server.call(&trim_of(&topic, 3)).await;
    server.call(&edit_of("t", &[("retention.bytes", 0, Some("7000"))])).await;
    admin::add_partitions(&mut server.client().await, "t", 2, false).await.unwrap();
    server.restart(as_if_killed).await;

    let mut client = server.client().await;
    let configs = admin::topic_configs(&mut client, "t").await.unwrap();
    assert_eq!(
        ["retention.bytes", "retention.ms"].map(|name| configs[name].value.as_deref().unwrap()),
        ["7000", "120000"]
    );
    assert_eq!(client.topic("t", false).await.unwrap().partitions.len(), 2);
    assert_eq!(server.fetch(&topic, 3).await.log_start_offset, 3);
}

#[tokio::test]
async fn members_and_offsets_carry_on_and_a_deleted_group_stays_deleted() {
    let mut server = Server::ours(&[("log.durability", "cached")]).await;
    let (topic, kept, deleted) = (
        server.topic_named("t", 1, &[]).await,
        GroupId(text("my-group")),
        GroupId(text("polygenelubricants")),
    );
    for group in [&kept, &deleted] {
        server.call(&commit_of(group, &topic, 7)).await;
    }
    let member = Member::found(&server, &kept).await;
    admin::delete_group(&mut server.client().await, &deleted).await.unwrap();
    server.restart(as_if_killed).await;

    let mut client = server.client().await;
    assert_eq!(
        admin::list_groups(&mut client,).await.unwrap(),
        [("my-group".into(), ["Stable".into(), "classic".into()])].into()
    );
    assert_eq!(
        admin::committed_offsets(&mut client, &kept).await.unwrap(),
        [(("t".into(), 0), 7)].into()
    );
    assert_eq!(server.call(&member.heartbeat_of()).await.error_code, 0);

    // Only partitions that got data have files, and the others read as empty.
    let mut offsets = client.topic("__consumer_offsets", false).await.unwrap();
    let ends = offsets::at_time(&mut client, &mut offsets, &[0, 1, 12], -1).await.unwrap();
    assert_eq!(ends, [(0, 3), (1, 0), (12, 2)].into());
    let internal = Topic { name: offsets.name, id: offsets.id };
    assert_eq!(
        server.call(&fetch_of(&internal, &[(1, 0)])).await.responses[0].partitions[0]
            .high_watermark,
        0
    );
    assert_eq!(server.produce(&internal, sized(1, 1)).await.error_code, 17);
    assert_eq!(
        subdirectories(server.dir()),
        ["__consumer_offsets-0", "__consumer_offsets-12", "t-0"]
    );
}

#[tokio::test]
async fn an_offset_with_its_own_expiry_does_not_pass_to_a_topics_successor() {
    let mut server = Server::ours(&[]).await;
    let (topic, group) = (server.topic_named("t", 1, &[]).await, server.group().await);
    server.call_as(2, &commit_of(&group, &topic, 7).with_retention_time_ms(1 << 40)).await;
    assert_eq!(
        admin::committed_offsets(&mut server.client().await, &group).await.unwrap().len(),
        1
    );
    admin::delete_topic(&mut server.client().await, "t").await.unwrap();
    server.topic_named("t", 1, &[]).await;
    server.restart(as_if_killed).await;
    assert_eq!(
        admin::committed_offsets(&mut server.client().await, &group).await.unwrap().len(),
        0
    );
}
