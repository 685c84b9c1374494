//! ACLs.

mod walk;

use std::collections::BTreeSet;

use chiplog_client::{BrokerConnection, admin};
use chiplog_security::acl::Operation::*;
use chiplog_security::acl::{self, Filter, PatternType, Permission, ResourceType};
use chiplog_wire::messages::*;
use chiplog_wire::{Request, text};
use uuid::Uuid;

use self::walk::{Step, TOPIC, codes};
use crate::admin::metadata_of;
use crate::consumers::Consumer;
use crate::support::batch::sized;
use crate::support::{
    GUARDED, Server, Topic, Writer, eventually, fetch_of, produce_of, unused_name,
};

/// A topic with a record, a group with an offset, and an open transaction.
async fn belongings(server: &mut Server) -> (Writer, GroupId) {
    let (topic, group) = (server.topic(&[]).await, server.group().await);
    let mut writer = Writer::new(server, &topic, true).await;
    writer.write(server, "a").await;
    let committed = server.call(&crate::offsets::commit_of(&group, &topic, 1)).await;
    assert_eq!(committed.topics[0].partitions[0].error_code, 0);
    (writer, group)
}

async fn assert_all_refused(connection: &mut BrokerConnection, writer: &Writer, group: &GroupId) {
    for Step { key, refusal, ask } in walk::all(writer, group) {
        let response = ask(connection).await.unwrap_or_else(|| panic!("API {key} got no answer"));
        assert_eq!(
            codes(&response),
            BTreeSet::from_iter((refusal != 0).then_some(refusal)),
            "{response}"
        );
        let names = [writer.topic.name.as_str(), group, &writer.name];
        assert!(refusal != 0 || !names.iter().any(|name| response.contains(name)), "{response}");
    }
}

async fn assert_untouched(server: &mut Server, writer: &mut Writer, group: &GroupId) {
    writer.end(server, true).await;
    assert_eq!(server.committed_keys(&writer.topic).await, "a");
    assert_eq!(
        Vec::from_iter(
            admin::committed_offsets(&mut server.client().await, group)
                .await
                .unwrap()
                .into_values()
        )
        .len(),
        1
    );
}

#[tokio::test]
async fn every_api_refuses_a_user_without_rights() {
    let mut server = Server::any_with(&GUARDED).await;
    let ((mut writer, group), mut user) = (belongings(&mut server).await, server.user().await);
    assert_all_refused(&mut user.connection, &writer, &group).await;
    assert_untouched(&mut server, &mut writer, &group).await;
}

#[tokio::test]
async fn every_api_closes_the_connection_of_a_client_that_has_not_logged_in() {
    let mut server = Server::any_with(&GUARDED).await;
    let (mut writer, group) = belongings(&mut server).await;
    for Step { key, ask, .. } in walk::all(&writer, &group) {
        let mut connection = BrokerConnection::open(&server.login_address()).await.unwrap();
        assert_eq!(ask(&mut connection).await, None, "API {key}");
    }
    assert_untouched(&mut server, &mut writer, &group).await;
}

#[tokio::test]
async fn every_api_that_is_advertised_refuses_an_anonymous_client_likewise() {
    let mut server = Server::ours(&GUARDED).await;
    let (mut writer, group) = belongings(&mut server).await;
    let advertised = server.call_as(0, &ApiVersionsRequest::default()).await.api_keys;
    let open = [ApiVersionsRequest::KEY, SaslHandshakeRequest::KEY, SaslAuthenticateRequest::KEY];
    let walked = walk::all(&writer, &group).into_iter().map(|step| step.key).chain(open);
    assert_eq!(BTreeSet::from_iter(walked), advertised.iter().map(|api| api.api_key).collect());

    server.settings.set("super.users", "").unwrap();
    server.restart(|_| ()).await;
    assert_all_refused(&mut server.connection, &writer, &group).await;
    server.settings.set("super.users", acl::ANONYMOUS).unwrap();
    server.restart(|_| ()).await;
    assert_untouched(&mut server, &mut writer, &group).await;
}

#[tokio::test]
async fn a_topic_that_is_hidden_looks_like_one_that_does_not_exist() {
    let mut server = Server::any_with(&GUARDED).await;
    let ((writer, group), mut user) = (belongings(&mut server).await, server.user().await);
    server.allow(&user.name, All, ResourceType::Group, &group).await;
    server.allow(&user.name, All, ResourceType::TransactionalId, &writer.name).await;
    let missing = Topic { name: text(unused_name()).into(), id: Uuid::nil() };
    let mut answers = Vec::new();
    for writer in [writer.clone(), Writer { topic: missing, ..writer.clone() }] {
        let steps =
            walk::on_topic(&writer.topic).into_iter().chain(walk::on_topic_for(&writer, &group));
        let mut all = Vec::new();
        for Step { ask, .. } in steps {
            let response = ask(&mut user.connection).await.unwrap();
            assert_eq!(codes(&response), [TOPIC].into(), "{response}");
            all.push(response.replace(writer.topic.name.as_str(), ""));
        }
        answers.push(all);
    }
    assert_eq!(answers[0], answers[1]);

    let offsets = OffsetFetchRequest::default().with_group_id(group).with_topics(None);
    let offsets = user.connection.send_as(7, &offsets).await.unwrap().response().await.unwrap();
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![writer.name]);
    let transaction = user.connection.call(&request).await.unwrap().transaction_states.remove(0);
    assert_eq!((offsets.error_code, offsets.topics.len()), (0, 0));
    assert_eq!((transaction.error_code, transaction.topics.len()), (0, 0));
}

#[tokio::test]
async fn each_right_on_a_topic_opens_only_its_own_requests() {
    let server = Server::any_with(&GUARDED).await;
    let describing = [
        ListOffsetsRequest::KEY,
        MetadataRequest::KEY,
        DescribeTopicPartitionsRequest::KEY,
        OffsetForLeaderEpochRequest::KEY,
    ];
    let altering = [
        DescribeConfigsRequest::KEY,
        AlterConfigsRequest::KEY,
        IncrementalAlterConfigsRequest::KEY,
    ];
    for (operation, own, describes) in [
        (Describe, &[][..], true),
        (Read, &[FetchRequest::KEY, DescribeProducersRequest::KEY], true),
        (Write, &[ProduceRequest::KEY], true),
        (Alter, &[CreatePartitionsRequest::KEY], true),
        (Delete, &[DeleteTopicsRequest::KEY, DeleteRecordsRequest::KEY], true),
        (Create, &[CreateTopicsRequest::KEY], false),
        (DescribeConfigs, &[DescribeConfigsRequest::KEY], false),
        (AlterConfigs, &altering, false),
    ] {
        let (topic, mut user, mut open) =
            (server.topic(&[]).await, server.user().await, BTreeSet::new());
        server.allow(&user.name, operation, ResourceType::Topic, &topic.name).await;
        for Step { key, ask, .. } in walk::on_topic(&topic) {
            open.extend(
                (!codes(&ask(&mut user.connection).await.unwrap()).contains(&TOPIC)).then_some(key),
            );
        }
        let expected = own.iter().chain(describing.iter().filter(|_| describes));
        assert_eq!(open, expected.copied().collect(), "{operation}");
    }
}

#[tokio::test]
async fn an_acl_that_denies_beats_a_prefix_that_allows_until_it_is_removed() {
    let (server, prefix) = (Server::any_with(&GUARDED).await, unused_name());
    let mut user = server.user().await;
    let [open, shut] = ["open", "shut"].map(|end| format!("{prefix}{end}"));
    let topics = [server.topic_named(&open, 1, &[]).await, server.topic_named(&shut, 1, &[]).await];
    server
        .add_acl(
            Permission::Allow,
            &user.name,
            Write,
            (ResourceType::Topic, PatternType::Prefixed, &prefix),
        )
        .await;
    server
        .add_acl(
            Permission::Deny,
            &user.name,
            Write,
            (ResourceType::Topic, PatternType::Literal, &shut),
        )
        .await;
    let mut both = produce_of(&topics[0], [sized(1, 1)]);
    both.topic_data.extend(produce_of(&topics[1], [sized(1, 1)]).topic_data);
    let answers = user.connection.call(&both).await.unwrap().responses;
    let code = |topic: &Topic| {
        answers.iter().find(|a| a.topic_id == topic.id).unwrap().partition_responses[0].error_code
    };
    assert_eq!(topics.each_ref().map(code), [0, TOPIC]);

    let described = user
        .connection
        .call(&metadata_of(&open, false).with_include_topic_authorized_operations(true))
        .await;
    assert_eq!(
        described.unwrap().topics[0].topic_authorized_operations,
        1 << Write as i32 | 1 << Describe as i32
    );
    let created = user.connection.call(&metadata_of(&format!("{prefix}new"), true)).await;
    assert_eq!(created.unwrap().topics[0].error_code, TOPIC);
    let id = user
        .connection
        .send_as(5, &InitProducerIdRequest::default().with_transactional_id(None))
        .await;
    assert_ne!(id.unwrap().response().await.unwrap().error_code, walk::CLUSTER);

    let mut client = server.client().await;
    let applying = Filter {
        numbers: [ResourceType::Topic as i8, acl::MATCH, 1, 1],
        name: Some(shut),
        ..Filter::ALL
    };
    let found = admin::describe_acls(&mut client, &applying).await.unwrap();
    assert_eq!(
        Vec::from_iter(found.iter().map(|rule| rule.grant.permission)),
        [Permission::Deny, Permission::Allow]
    );
    admin::delete_acls(&mut client, &found[..1]).await.unwrap();
    let is_open = async || {
        codes(&format!("{:?}", user.connection.call(&both).await.unwrap())).is_empty().then_some(())
    };
    eventually("both topics take records", is_open).await;
}

#[tokio::test]
async fn a_pattern_matches_only_the_topics_that_its_member_may_describe() {
    let (server, prefix) = (Server::any_with(&GUARDED).await, unused_name());
    let (group, mut user) = (server.group().await, server.user().await);
    let seen = server.topic_named(&format!("{prefix}seen"), 1, &[]).await;
    server.topic_named(&format!("{prefix}hidden"), 1, &[]).await;
    server.allow(&user.name, Read, ResourceType::Group, &group).await;
    server.allow(&user.name, Read, ResourceType::Topic, &seen.name).await;
    let mut request = Consumer::of(&group, &seen).join;
    (request.subscribed_topic_names, request.subscribed_topic_regex) =
        (Some(Vec::new()), Some(text(format!("{prefix}.*"))));
    let share = eventually("the member has a share", async || {
        let response = user.connection.call(&request).await.unwrap();
        request.member_epoch = response.member_epoch;
        response.assignment.map(|share| share.topic_partitions).filter(|share| !share.is_empty())
    });
    assert_eq!(Vec::from_iter(share.await.iter().map(|topic| topic.topic_id)), [seen.id]);
}

#[tokio::test]
async fn a_fetch_session_is_of_no_use_to_another_user() {
    let mut server = Server::ours(&GUARDED).await;
    let (topic, mut user) = (server.topic(&[]).await, server.user().await);
    let id = server.call(&fetch_of(&topic, &[(0, 0)]).with_session_epoch(0)).await.session_id;
    let next = fetch_of(&topic, &[]).with_session_id(id).with_session_epoch(1);
    assert_eq!(user.connection.call(&next).await.unwrap().error_code, 70);
    user.connection.call(&next.clone().with_session_epoch(-1)).await.unwrap();
    assert_eq!(server.call(&next).await.error_code, 0);
}
