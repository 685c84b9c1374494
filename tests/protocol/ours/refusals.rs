//! Where chiplog says no and Kafka does not, or says it differently.

use chiplog::Broker;
use chiplog_client::admin;
use chiplog_record::Codec;
use chiplog_wire::Code;

use crate::admin::{creatable, create, metadata_of};
use crate::support::Server;
use crate::support::batch::*;

#[tokio::test]
async fn batches_that_would_harm_their_readers_are_refused() {
    let mut server = Server::ours(&[]).await;
    let topic = server.topic(&[("segment.bytes", "1024")]).await;
    let good = || dated(Codec::None, &[1, 1]);
    let cases = [
        ("a payload that is not zstd", patched(good(), ATTRIBUTES, &[4]), 87),
        ("bytes after the batch", [good(), vec![0; 5]].concat(), 87),
        ("two records with one offset", patched(good(), 76, &[0]), 87),
        ("a producer's LogAppendTime", patched(good(), ATTRIBUTES, &[8]), 32),
        ("more than a segment", sized(1, 1024), 18),
    ];
    for (what, batch, code) in cases {
        let answer = server.produce(&topic, batch).await;
        assert_eq!((answer.error_code, answer.error_message.is_some()), (code, true), "{what}");
    }
    assert_eq!(server.end(&topic).await, 0);
}

#[tokio::test]
async fn the_offsets_topic_is_the_brokers_own() {
    let server = Server::ours(&[]).await;
    let mut client = server.client().await;
    server.group().await;
    let refusals = [
        admin::delete_topic(&mut client, "__consumer_offsets").await,
        admin::add_partitions(&mut client, "__consumer_offsets", 60, false).await,
    ];
    assert_eq!(
        refusals.map(|refusal| refusal.unwrap_err().code()),
        [Some(Code::InvalidTopicException); 2]
    );
    for (name, value, code) in [
        ("cleanup.policy", None, Some(Code::InvalidConfig)),
        ("max.message.bytes", None, Some(Code::InvalidConfig)),
        ("durability", Some("cached"), Some(Code::InvalidConfig)),
        ("min.cleanable.dirty.ratio", Some("0.1"), None),
    ] {
        let altered = admin::alter_configs(
            &mut client,
            "__consumer_offsets",
            &[(name.into(), value.map(Into::into))],
            false,
        )
        .await;
        assert_eq!(altered.err().and_then(|error| error.code()), code, "{name}");
    }
}

#[tokio::test]
async fn topics_that_would_share_a_directory_are_refused() {
    async fn codes(server: &mut Server, names: [&str; 3]) -> Vec<i16> {
        let created = server.call(&create(names.map(creatable).into())).await;
        created.topics.iter().map(|topic| topic.error_code).collect()
    }
    // This file is how a broker finds out that its disk ignores case.
    let ignore_case =
        |dir: &std::path::Path| std::fs::write(dir.join("META.PROPERTIES"), "").unwrap();
    let mut server = Server::ours(&[]).await;
    server.restart(ignore_case).await;
    assert_eq!(codes(&mut server, ["a", "b", "B"]).await, [0, 0, 17]);
    assert_eq!(codes(&mut server, ["A", "b", "c"]).await, [17, 36, 0]);

    let (dir, mut settings) = (tempfile::tempdir().unwrap(), server.settings.clone());
    ignore_case(dir.path());
    settings.data_dir(dir.path()).topic("d", 1).unwrap().topic("D", 1).unwrap();
    let refusal = Broker::start(settings).unwrap_err().to_string();
    assert!(refusal.contains("only in case") && !dir.path().join("d-0").exists(), "{refusal}");
}

#[tokio::test]
async fn creation_on_first_use_and_deletion_can_be_switched_off() {
    let mut server =
        Server::ours(&[("auto.create.topics.enable", "false"), ("delete.topic.enable", "false")])
            .await;
    assert_eq!(server.call(&metadata_of("t", true)).await.topics[0].error_code, 3);
    let topic = server.topic(&[]).await;
    let refusal = admin::delete_topic(&mut server.client().await, &topic.name).await.unwrap_err();
    assert_eq!(refusal.code(), Some(Code::TopicDeletionDisabled));
}
