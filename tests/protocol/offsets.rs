//! Committed offsets.

use chiplog_client::admin;
use chiplog_wire::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use chiplog_wire::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use chiplog_wire::messages::offset_fetch_request::*;
use chiplog_wire::messages::*;
use chiplog_wire::text;

use crate::groups::{Member, join_of};
use crate::support::{Server, Topic, Writer, eventually};
use crate::versions::all;

/// From outside the group, for partition 0.
pub fn commit_of(group: &GroupId, topic: &Topic, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_committed_offset(offset)
        .with_committed_leader_epoch(3)
        .with_committed_metadata(Some(text("note")));
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
}

async fn commit(server: &mut Server, version: i16, request: &OffsetCommitRequest) -> i16 {
    server.call_as(version, request).await.topics[0].partitions[0].error_code
}

/// The offset, the leader epoch and the metadata of partition 0.
async fn position(
    server: &mut Server,
    version: i16,
    group: &GroupId,
    topic: &Topic,
) -> (i64, i32, String) {
    let (request, name) = (OffsetFetchRequest::default(), topic.name.clone());
    if version < 8 {
        let topics = Some(vec![
            OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(vec![0]),
        ]);
        let found = &server
            .call_as(version, &request.with_group_id(group.clone()).with_topics(topics))
            .await
            .topics[0]
            .partitions[0];
        return (
            found.committed_offset,
            found.committed_leader_epoch,
            found.metadata.as_deref().unwrap().into(),
        );
    }
    let topics = Some(vec![
        OffsetFetchRequestTopics::default()
            .with_name(name)
            .with_topic_id(topic.id)
            .with_partition_indexes(vec![0]),
    ]);
    let groups =
        vec![OffsetFetchRequestGroup::default().with_group_id(group.clone()).with_topics(topics)];
    let found = &server.call_as(version, &request.with_groups(groups)).await.groups[0].topics[0]
        .partitions[0];
    (
        found.committed_offset,
        found.committed_leader_epoch,
        found.metadata.as_deref().unwrap().into(),
    )
}

#[tokio::test]
async fn offset_metadata_and_epoch_all_come_back_in_every_version() {
    let mut server = Server::any().await;
    let (topic, group) = (server.topic(&[]).await, server.group().await);
    assert_eq!(position(&mut server, 9, &group, &topic).await, (-1, -1, String::new()));
    for committing in all::<OffsetCommitRequest>() {
        assert_eq!(
            commit(&mut server, committing, &commit_of(&group, &topic, committing.into())).await,
            0
        );
        for fetching in all::<OffsetFetchRequest>() {
            let epoch = if committing >= 6 && fetching >= 5 { 3 } else { -1 };
            assert_eq!(
                position(&mut server, fetching, &group, &topic).await,
                (committing.into(), epoch, "note".into())
            );
        }
    }
    assert_eq!(
        admin::committed_offsets(&mut server.client().await, &group).await.unwrap(),
        [((topic.name.to_string(), 0), 10)].into()
    );
}

#[tokio::test]
async fn only_a_current_member_commits_for_a_group_that_has_members() {
    let mut server = Server::any().await;
    let (topic, group) = (server.topic(&[]).await, server.group().await);
    let outsider = || commit_of(&group, &topic, 1);
    for (version, code) in [(8, 22), (9, 69)] {
        assert_eq!(
            commit(&mut server, version, &outsider().with_generation_id_or_member_epoch(1)).await,
            code
        );
    }
    let mut member = Member::found(&server, &group).await;
    let id = member.id.clone();
    let own = |generation| {
        commit_of(&group, &topic, 2)
            .with_member_id(id.clone())
            .with_generation_id_or_member_epoch(generation)
    };
    let (mut wordy, mut nowhere) = (own(1), own(1));
    wordy.topics[0].partitions[0].committed_metadata = Some(text("x".repeat(4097)));
    nowhere.topics[0].partitions[0].partition_index = 1;
    for (request, code) in [
        (own(1), 0),
        (outsider(), 25),
        (own(0), 22),
        (own(1).with_member_id(text("stranger")), 25),
        (wordy, 12),
        (nowhere, 3),
    ] {
        assert_eq!(commit(&mut server, 9, &request).await, code, "{request:?}");
    }
    // Between joining and syncing, it does not know what it owns.
    let joining = member.join(&["a"]).await;
    member.joined(joining).await;
    assert_eq!(commit(&mut server, 9, &own(2)).await, 27);
    assert_eq!(position(&mut server, 9, &group, &topic).await.0, 2);
}

#[tokio::test]
async fn an_offset_is_deleted_unless_its_topic_is_being_read() {
    let mut server = Server::any().await;
    let (read, unread, group) =
        (server.topic(&[]).await, server.topic(&[]).await, server.group().await);
    let delete = |topic: &Topic| {
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        OffsetDeleteRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
    };
    assert_eq!(server.call(&delete(&read)).await.error_code, 69);
    for topic in [&read, &unread] {
        server.call(&commit_of(&group, topic, 1)).await;
    }
    let mut join = join_of(&group, "", &["range"]).with_protocol_type(text("consumer"));
    join.protocols[0].metadata =
        [&[0, 0, 0, 0, 0, 1, 0, read.name.len() as u8], read.name.as_bytes(), &[0xff; 4]]
            .concat()
            .into();
    assert_eq!(server.call_as(3, &join).await.error_code, 0);
    for (topic, code, left) in [(&read, 86, 1), (&unread, 0, -1)] {
        assert_eq!(server.call(&delete(topic)).await.topics[0].partitions[0].error_code, code);
        assert_eq!(position(&mut server, 9, &group, topic).await.0, left);
    }
}

#[tokio::test]
async fn a_deleted_topics_offsets_mean_nothing_in_its_successor() {
    let mut server = Server::any().await;
    let (topic, group) = (server.topic(&[]).await, server.group().await);
    server.call(&commit_of(&group, &topic, 5)).await;
    admin::delete_topic(&mut server.client().await, &topic.name).await.unwrap();
    eventually("the offset is gone", async || {
        (position(&mut server, 9, &group, &topic).await.0 == -1).then_some(())
    })
    .await;
    let successor = server.topic_named(&topic.name, 1, &[]).await;
    assert_eq!(position(&mut server, 9, &group, &successor).await.0, -1);
}

#[tokio::test]
async fn an_id_names_only_the_topic_that_has_it() {
    let mut server = Server::any().await;
    let (group, topic) = (server.group().await, server.topic(&[]).await);
    let stranger = Topic { id: uuid::Uuid::new_v4(), ..topic.clone() };
    assert_eq!(commit(&mut server, 10, &commit_of(&group, &topic, 1)).await, 0);
    assert_eq!(commit(&mut server, 10, &commit_of(&group, &stranger, 2)).await, 100);

    let by_id = OffsetFetchRequestTopics::default()
        .with_topic_id(stranger.id)
        .with_partition_indexes(vec![0]);
    for (asked, meant) in [(None, (topic.id, 0, 1)), (Some(vec![by_id]), (stranger.id, 100, -1))] {
        let asked =
            OffsetFetchRequestGroup::default().with_group_id(group.clone()).with_topics(asked);
        let response =
            server.call_as(10, &OffsetFetchRequest::default().with_groups(vec![asked])).await;
        let [found] = &response.groups[0].topics[..] else { panic!("{response:?}") };
        assert_eq!(
            (found.topic_id, found.partitions[0].error_code, found.partitions[0].committed_offset),
            meant
        );
    }

    let writer = Writer::new(&mut server, &topic, true).await;
    let (own, mut other) = (writer.commit_of(&group, 3), writer.commit_of(&group, 4));
    other.topics[0].topic_id = stranger.id;
    let of_a_member = writer
        .commit_of(&server.group().await, 5)
        .with_generation_id_or_member_epoch(1)
        .with_member_id(text("m"));
    for (version, request, code) in
        [(6, &own, 0), (6, &other, 100), (6, &of_a_member, 69), (5, &of_a_member, 22)]
    {
        assert_eq!(Writer::commit(&mut server, version, request).await, code);
    }
}
