//! The configs of brokers, groups, loggers and subscriptions to clients' metrics.

use std::collections::BTreeMap;

use chiplog_client::BrokerConnection;
use chiplog_wire::configs::*;
use chiplog_wire::messages::describe_configs_request::DescribeConfigsResource;
use chiplog_wire::messages::*;
use chiplog_wire::text;

use crate::alter::edit_of;
use crate::consumers::Consumer;
use crate::support::batch::{keyed, offsets};
use crate::support::{Server, eventually, unused_name};
use crate::versions;

type Resource<'a> = (i8, &'a str);
type Edit<'a> = (&'a str, i8, Option<&'a str>);

const SESSION: &str = "consumer.session.timeout.ms";
const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";
const BACKOFF: &str = "log.cleaner.backoff.ms";

impl Server {
    /// The error code and the message.
    async fn edit(&mut self, (kind, name): Resource<'_>, changes: &[Edit<'_>]) -> (i16, String) {
        let mut request = edit_of(name, changes);
        request.resources[0].resource_type = kind;
        let response = self.call(&request).await.responses.remove(0);
        (response.error_code, response.error_message.unwrap_or_default().to_string())
    }

    async fn set(&mut self, resource: Resource<'_>, name: &str, value: &str) {
        let (code, message) = self.edit(resource, &[(name, SET, Some(value))]).await;
        assert_eq!(code, 0, "{message}");
    }

    async fn unset(&mut self, resource: Resource<'_>, name: &str) {
        assert_eq!(self.edit(resource, &[(name, DELETE, None)]).await.0, 0);
    }

    /// The value and the source of each.
    async fn configs(&mut self, (kind, name): Resource<'_>) -> BTreeMap<String, (String, i8)> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let result = self.call(&request).await.results.remove(0);
        assert_eq!(result.error_code, 0, "{:?}", result.error_message);
        let all = result.configs.into_iter();
        all.map(|c| {
            (c.name.to_string(), (c.value.unwrap_or_default().to_string(), c.config_source))
        })
        .collect()
    }

    /// Kafka's brokers learn of a change a little late.
    async fn await_config(&mut self, resource: Resource<'_>, name: &str, value: &str, source: i8) {
        eventually(&format!("{name} is {value} from {source}"), async || {
            (self.configs(resource).await.get(name) == Some(&(value.into(), source))).then_some(())
        })
        .await;
    }

    async fn resources(&mut self, version: i16, kinds: &[i8]) -> (i16, Vec<(i8, String)>) {
        let request = ListConfigResourcesRequest::default().with_resource_types(kinds.into());
        let response = self.call_as(version, &request).await;
        let all = response.config_resources.iter();
        (response.error_code, all.map(|r| (r.resource_type, r.resource_name.to_string())).collect())
    }
}

#[tokio::test]
async fn a_brokers_own_setting_beats_the_clusters_which_beats_that_of_the_start() {
    let (mut server, one, all) = (Server::any().await, (BROKER, "1"), (BROKER, ""));
    server.set(all, BACKOFF, "101").await;
    server.await_config(one, BACKOFF, "101", FROM_CLUSTER).await;
    server.set(one, BACKOFF, "102").await;
    server.await_config(one, BACKOFF, "102", FROM_RUNNING_BROKER).await;
    server.await_config(all, BACKOFF, "101", FROM_CLUSTER).await;
    server.unset(one, BACKOFF).await;
    server.unset(all, BACKOFF).await;
    server.await_config(one, BACKOFF, "100", FROM_BROKER).await;

    server.set(one, "num.io.threads", "9").await;
    server.await_config(one, "num.io.threads", "9", FROM_RUNNING_BROKER).await;
    server.unset(one, "num.io.threads").await;
}

#[tokio::test]
async fn a_bad_change_to_any_resource_is_named_and_changes_nothing() {
    let (mut server, name) = (Server::any().await, unused_name());
    let (group, metrics) = ((GROUP, name.as_str()), (CLIENT_METRICS, name.as_str()));
    let expiry = ("producer.id.expiration.ms", SET, Some("86400001"));
    for (resource, good, bad, code) in [
        ((BROKER, "1"), expiry, ("log.cleaner.dedupe.buffer.size", SET, Some("lots")), 42),
        ((BROKER, "1"), expiry, ("auto.create.topics.enable", SET, Some("false")), 42),
        ((BROKER, ""), expiry, ("max.connections.per.ip", SET, Some("-1")), 42),
        ((BROKER, ""), expiry, ("log.dirs", SET, Some("/elsewhere")), 42),
        (group, (HEARTBEAT, SET, Some("6000")), (SESSION, SET, Some("1")), 40),
        (group, (HEARTBEAT, SET, Some("6000")), (SESSION, SET, Some("soon")), 40),
        (group, (HEARTBEAT, SET, Some("6000")), ("no.such.config", SET, Some("1")), 40),
        (metrics, ("metrics", SET, Some("a")), ("interval.ms", SET, Some("1")), 42),
        (metrics, ("metrics", SET, Some("a")), ("no.such.config", SET, Some("1")), 42),
        (metrics, ("metrics", SET, Some("a")), ("match", SET, Some("nobody=x")), 40),
    ] {
        let (refusal, message) = server.edit(resource, &[good, bad]).await;
        assert_eq!(refusal, code, "{bad:?}: {message}");
        assert!(server.is_kafka() || message.contains(bad.0), "{message}");
        let now = server.configs(resource).await.remove(good.0);
        assert_ne!(now.as_ref().map(|(value, _)| value.as_str()), good.2);
    }
    for (bad, code) in [
        (("root", SET, Some("LOUD")), 40),
        (("no.such.logger", SET, Some("INFO")), 40),
        (("root", APPEND, Some("INFO")), 42),
    ] {
        assert_eq!(server.edit((LOGGERS, "1"), &[bad]).await.0, code, "{bad:?}");
    }
    assert_eq!(server.edit((GROUP, ""), &[(SESSION, SET, Some("50000"))]).await.0, 42);
}

#[tokio::test]
async fn a_groups_members_are_told_its_own_heartbeat_interval() {
    let mut server = Server::any().await;
    let (topic, group, other) =
        (server.topic(&[]).await, server.group().await, server.group().await);
    let resource = (GROUP, group.as_str());
    assert_eq!(server.configs(resource).await[SESSION], ("45000".into(), FROM_DEFAULT));
    server.set(resource, SESSION, "50000").await;
    server.set(resource, HEARTBEAT, "7000").await;
    server.await_config(resource, SESSION, "50000", FROM_GROUP).await;
    for (group, interval) in [(&group, 7000), (&other, 5000)] {
        eventually("a new member is told the interval", async || {
            let response = server.call(&Consumer::of(group, &topic).join).await;
            (response.heartbeat_interval_ms == interval).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_silent_member_is_removed_when_its_groups_own_session_ends() {
    let mut server = Server::ours(&[
        ("group.consumer.session.timeout.ms", "3600000"),
        ("group.consumer.min.session.timeout.ms", "1"),
        ("group.consumer.heartbeat.interval.ms", "10"),
    ])
    .await;
    let (topic, group) = (server.topic(&[]).await, server.group().await);
    server.set((GROUP, &group), SESSION, "50").await;
    Consumer::of(&group, &topic).beat(&mut server).await;
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group]);
    eventually("the group is empty", async || {
        server.call(&request).await.groups[0].members.is_empty().then_some(())
    })
    .await;
}

#[tokio::test]
async fn whatever_has_configs_is_listed() {
    let (mut server, name) = (Server::any().await, unused_name());
    let (topic, metrics) = (server.topic(&[]).await, (CLIENT_METRICS, name.as_str()));
    server.set((GROUP, &name), SESSION, "50000").await;
    server.set(metrics, "metrics", "a").await;
    server.await_config(metrics, "metrics", "a", FROM_CLIENT_METRICS).await;
    // Kafka refuses to append to this list, with INVALID_CONFIG.
    if !server.is_kafka() {
        assert_eq!(server.edit(metrics, &[("metrics", APPEND, Some("b"))]).await.0, 0);
        server.await_config(metrics, "metrics", "a,b", FROM_CLIENT_METRICS).await;
    }
    assert_eq!(server.configs(metrics).await["interval.ms"], ("300000".into(), FROM_DEFAULT));

    let (_, all) = server.resources(1, &[]).await;
    for (kind, name) in
        [(TOPIC, topic.name.as_str()), (BROKER, "1"), (LOGGERS, "1"), (GROUP, &name), metrics]
    {
        assert!(all.contains(&(kind, name.into())), "{kind} {name}");
    }
    assert_eq!(server.resources(1, &[BROKER]).await, (0, vec![(BROKER, "1".into())]));
    assert_eq!(server.resources(1, &[BROKER, 3]).await, (35, vec![]));
    let (_, oldest) = server.resources(0, &[]).await;
    assert!(oldest.contains(&(CLIENT_METRICS, name.clone())) && !oldest.iter().any(|r| r.1 == "1"));
    // The cases run against a Kafka without log4j, which has no loggers.
    assert!(server.is_kafka() || server.configs((LOGGERS, "1")).await["root"].1 == FROM_LOGGER);
}

#[tokio::test]
async fn a_new_backoff_starts_compaction_while_the_broker_runs_and_after_a_restart() {
    let mut server = Server::ours(&[(BACKOFF, "3600000"), ("log.retention.ms", "-1")]).await;
    let topic =
        server.topic(&[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")]).await;
    server.append(&topic, keyed(1, "aa")).await;
    server.set((BROKER, "1"), BACKOFF, "10").await;
    for last in [1, 3] {
        eventually("only the last record is left", async || {
            (offsets(&server.fetch(&topic, 0).await) == [last]).then_some(())
        })
        .await;
        server.restart(|_| ()).await;
        server.append(&topic, keyed(1, "aa")).await;
    }
}

#[tokio::test]
async fn a_limit_on_connections_applies_at_once_but_never_locks_its_author_out() {
    let (mut server, all) = (Server::ours(&[]).await, (BROKER, ""));
    let overrides = ("max.connections.per.ip.overrides", "127.0.0.1:0");
    for (name, value) in [("max.connections", "2"), ("max.connections.per.ip", "0"), overrides] {
        let (code, message) = server.edit(all, &[(name, SET, Some(value))]).await;
        assert!(code == 42 && message.starts_with(&format!("{name} would allow")), "{message}");
    }
    let others = [server.connect().await, server.connect().await, server.connect().await];
    let (code, message) = server.edit(all, &[("max.connections", SET, Some("4"))]).await;
    assert!(code == 42 && message.contains("are open"), "{message}");
    drop(others);
    eventually("the others have left", async || {
        (server.edit(all, &[(overrides.0, SET, Some("127.0.0.1:3"))]).await.0 == 0).then_some(())
    })
    .await;
    server.set((BROKER, "1"), "max.connections.per.ip", "0").await;
    assert_eq!(server.edit(all, &[(overrides.0, DELETE, None)]).await.0, 42);

    server.restart(|_| ()).await;
    let held = [server.connect().await, server.connect().await];
    assert!(BrokerConnection::open(&server.address).await.is_err());
    server.set(all, overrides.0, "127.0.0.1:4").await;
    eventually("one more is let in", async || BrokerConnection::open(&server.address).await.ok())
        .await;
    drop(held);
}

#[tokio::test]
async fn a_default_for_topics_is_set_for_all_brokers_together_with_other_settings() {
    let (mut server, retention) = (Server::ours(&[]).await, ("log.retention.ms", SET, Some("5")));
    let (code, message) = server.edit((BROKER, "1"), &[retention]).await;
    assert!(code == 42 && message.contains("--entity-default"), "{message}");
    let changes =
        [retention, (BACKOFF, SET, Some("7")), ("log.cleanup.policy", APPEND, Some("compact"))];
    assert_eq!(server.edit((BROKER, ""), &changes).await.0, 0);
    let topic = server.topic(&[]).await;
    assert_eq!(
        server.configs((TOPIC, &topic.name)).await["retention.ms"],
        ("5".into(), FROM_CLUSTER)
    );
    assert_eq!(server.configs((BROKER, "")).await.len(), changes.len());
    assert_eq!(server.edit((BROKER, "7"), &changes[1..2]).await.0, 42);
}

#[tokio::test]
async fn a_feature_can_be_set_only_to_a_level_that_the_broker_has() {
    let mut server = Server::any().await;
    for version in versions::all::<UpdateFeaturesRequest>() {
        for (name, level, code) in
            [("group.version", 1, 0), ("group.version", 9, 95), ("no.such", 1, 95)]
        {
            let update =
                update_features_request::FeatureUpdateKey::default().with_feature(text(name));
            let request = UpdateFeaturesRequest::default()
                .with_feature_updates(vec![update.with_max_version_level(level)]);
            let response = server.call_as(version, &request).await;
            assert_eq!(response.error_code, code, "{name}={level} in version {version}");
            assert_eq!(response.results.len(), usize::from(code == 0 && version < 2));
        }
    }
}
