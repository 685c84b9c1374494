//! Setting and listing client quotas.

use chiplog_wire::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use chiplog_wire::messages::describe_client_quotas_request::ComponentData;
use chiplog_wire::messages::*;
use chiplog_wire::text;

use crate::support::{Server, eventually, unused_name};
use crate::versions::all;

const PRODUCE: &str = "producer_byte_rate";

type Parts<'a> = &'a [(&'a str, Option<&'a str>)];

/// A quota without a value is removed.
pub fn alter_of(entity: Parts<'_>, changes: &[(&str, Option<f64>)]) -> AlterClientQuotasRequest {
    let part = |&(kind, name): &(&str, Option<&str>)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    };
    let change = |&(name, value): &(&str, Option<f64>)| {
        OpData::default()
            .with_key(text(name))
            .with_value(value.unwrap_or(0.0))
            .with_remove(value.is_none())
    };
    let entry = EntryData::default().with_entity(entity.iter().map(part).collect());
    AlterClientQuotasRequest::default()
        .with_entries(vec![entry.with_ops(changes.iter().map(change).collect())])
}

fn filter_of(components: &[(&str, i8, Option<&str>)], strict: bool) -> DescribeClientQuotasRequest {
    let component = |&(kind, how, name): &(&str, i8, Option<&str>)| {
        ComponentData::default()
            .with_entity_type(text(kind))
            .with_match_type(how)
            .with_match(name.map(text))
    };
    DescribeClientQuotasRequest::default()
        .with_components(components.iter().map(component).collect())
        .with_strict(strict)
}

/// Kafka's brokers learn of a change a little late.
async fn await_values(server: &mut Server, filter: DescribeClientQuotasRequest, expected: &[i64]) {
    eventually(&format!("{filter:?} finds {expected:?}"), async || {
        let entries = server.call(&filter).await.entries?;
        let mut found =
            Vec::from_iter(entries.iter().flat_map(|it| &it.values).map(|it| it.value as i64));
        found.sort();
        (found == expected).then_some(())
    })
    .await
}

#[tokio::test]
async fn quotas_are_set_found_by_their_entities_and_removed() {
    let mut server = Server::any().await;
    for version in all::<AlterClientQuotasRequest>() {
        let name = unused_name();
        let (user, named) = (("user", Some(&*name)), ("user", 0, Some(&*name)));
        let entities: [Parts<'_>; 3] =
            [&[user], &[user, ("client-id", None)], &[("client-id", Some("app")), user]];
        for (entity, value) in entities.into_iter().zip([1.0, 2.0, 3.0]) {
            let dry =
                alter_of(entity, &[("consumer_byte_rate", Some(9.0))]).with_validate_only(true);
            for request in [dry, alter_of(entity, &[(PRODUCE, Some(value))])] {
                assert_eq!(server.call_as(version, &request).await.entries[0].error_code, 0);
            }
        }
        await_values(&mut server, filter_of(&[named], false), &[1, 2, 3]).await;
        await_values(&mut server, filter_of(&[named], true), &[1]).await;
        await_values(&mut server, filter_of(&[named, ("client-id", 1, None)], false), &[2]).await;
        await_values(&mut server, filter_of(&[named, ("client-id", 2, None)], true), &[2, 3]).await;
        for entity in entities {
            server.call_as(version, &alter_of(entity, &[(PRODUCE, None)])).await;
        }
        await_values(&mut server, filter_of(&[named], false), &[]).await;
    }
}

#[tokio::test]
async fn a_bad_quota_or_filter_is_refused_and_changes_nothing() {
    let (mut server, name) = (Server::any().await, unused_name());
    let (user, fine) = (("user", Some(&*name)), ("request_percentage", Some(1.5)));
    for request in [
        alter_of(&[], &[fine]),
        alter_of(&[("group", Some("g"))], &[fine]),
        alter_of(&[("user", Some(""))], &[fine]),
        alter_of(&[user, ("ip", Some("10.0.0.1"))], &[fine]),
        alter_of(&[("ip", Some("10.0.0.1"))], &[fine]),
        alter_of(&[("ip", Some("10.0.0.1"))], &[("connection_creation_rate", Some(3e9))]),
        alter_of(&[user], &[fine, ("connection_creation_rate", Some(1.0))]),
        alter_of(&[user], &[fine, ("speed", Some(1.0))]),
        alter_of(&[user], &[fine, (PRODUCE, Some(0.0))]),
        alter_of(&[user], &[fine, (PRODUCE, Some(1.5))]),
    ] {
        assert_eq!(server.call(&request).await.entries[0].error_code, 42, "{request:?}");
    }
    await_values(&mut server, filter_of(&[("user", 0, Some(&name))], false), &[]).await;
    for (components, code) in [
        (&[("group", 2, None)][..], 35),
        (&[("user", 0, None)], 42),
        (&[("user", 1, Some("a"))], 42),
        (&[("user", 2, None), ("user", 1, None)], 42),
        (&[("user", 2, None), ("ip", 2, None)], 42),
    ] {
        assert_eq!(
            server.call(&filter_of(components, false)).await.error_code,
            code,
            "{components:?}"
        );
    }
}
