//! The records of the internal topics, and of Kafka's metadata.

use chiplog_coordinator::*;
use chiplog_record::{ProducerId, Timestamp};
use chiplog_wire::messages::ConsumerGroupHeartbeatRequest;
use chiplog_wire::text;
use uuid::Uuid;

use crate::{fixtures, joined, pieces};

struct Orders;

impl Catalog for Orders {
    fn version(&self) -> u64 {
        1
    }

    fn topic(&self, name: &str) -> Option<(Uuid, i32)> {
        (name == "orders").then_some((Uuid::max(), 3))
    }

    fn name(&self, id: Uuid) -> Option<&str> {
        id.is_max().then_some("orders")
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(["orders"].into_iter())
    }
}

fn at(time: i64, config: &Config) -> Effects<'_> {
    Effects::new(config, &Orders, (Timestamp(time), Timestamp(time)), Uuid::max())
}

fn join(groups: &mut Groups, member: &str, effects: &mut Effects<'_>) {
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text("g").into())
        .with_member_id(text(member))
        .with_rebalance_timeout_ms(1000)
        .with_subscribed_topic_regex(Some(text("o.*")))
        .with_topic_partitions(Some(Vec::new()));
    let sender = Sender { version: 1, client_id: "c", host: "/h", sees: &|_| true };
    let _ = groups.consumer_heartbeat(&request, sender, effects);
}

pub fn internal_seeds() -> Vec<Vec<u8>> {
    let segments =
        ["__consumer", "__transaction"].map(|name| fixtures::segments("kraft-clean", name));
    let mut seeds = Vec::from_iter(
        segments.concat().iter().map(|bytes| joined(fixtures::records(bytes).concat())),
    );
    let (config, mut groups) = (Config::default(), Groups::default());
    let mut effects = at(0, &config);
    ["a", "b"].iter().for_each(|member| join(&mut groups, member, &mut effects));
    seeds.push(joined(
        effects.records.into_iter().flat_map(|(key, value)| [key, value.unwrap_or_default()]),
    ));
    seeds
}

fn load<S: Shard>(
    input: &[u8],
    config: &Config,
    used: impl FnOnce(&mut S, &mut Effects<'_>),
) -> bool {
    let (mut shard, pieces, mut is_read) = (S::default(), Vec::from_iter(pieces(input)), true);
    for (number, &[key, value]) in pieces.as_chunks().0.iter().enumerate() {
        let _ = (
            translate_offset(key, value, |_, _, id, _| *id = None),
            translate_transaction(key, value, |id| id),
        );
        let (value, writer) = (
            Some(value).filter(|value| !value.is_empty()),
            (number % 5 == 4).then_some(ProducerId(1)),
        );
        is_read &= shard.replay(key, value, writer, Timestamp(0)).is_ok();
    }
    shard.replay_marker(ProducerId(1), true);
    shard.resume(&mut at(0, config));
    used(&mut shard, &mut at(1, config));
    for time in [60_000, 1 << 42] {
        shard.tick(&mut at(time, config));
        shard.expire(&mut at(time, config));
    }
    is_read
}

pub fn internal(input: &[u8]) -> bool {
    let config = Config::default();
    let as_groups = load(input, &config, |groups: &mut Groups, effects| {
        for listed in Vec::from_iter(groups.list()) {
            let _ = (
                groups.describe(&listed.group_id),
                groups.describe_consumers(&listed.group_id, effects),
            );
        }
        join(groups, "c", effects);
    });
    let as_transactions = load(input, &config, |all: &mut Transactions, effects| {
        for listed in all.list(None, effects) {
            let _ = (
                all.describe(&listed.transactional_id),
                all.init(&listed.transactional_id, 1000, None, effects),
            );
        }
    });
    as_groups || as_transactions
}

pub fn kraft_seeds() -> Vec<Vec<u8>> {
    let log = fixtures::records(&fixtures::segments("kraft-clean", "__cluster_metadata").concat());
    let values = Vec::from_iter(log.into_iter().map(|[_, value]| value));
    // A user, and an access rule, which the archive has none of.
    let user = b"\x01\x0b\0\x02a\x01\x02s\x02k\x02k\0\0\x10\0\0";
    let rule = [&b"\x01\x12\0"[..], &[7; 16], b"\x02\x02t\x03\x07User:a\x02*\x03\x03\0"].concat();
    vec![joined(&values[..values.len().min(40)]), joined(&values), joined([&user[..], &rule])]
}

pub fn kraft(input: &[u8]) -> bool {
    chiplog_transfer::can_replay_kraft_records(pieces(input))
}
