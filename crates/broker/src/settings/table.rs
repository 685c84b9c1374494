//! The broker's own settings, by Kafka's names. Defaults for topics are in the engine's table.

use std::ops::RangeInclusive;
use std::time::Duration;

use chiplog_coordinator::{Assignor, Migration};
use chiplog_log::ValueKind;

use super::Settings;

pub(crate) struct Key {
    pub name: &'static str,
    pub doc: &'static str,
    pub kind: ValueKind,
    pub get: fn(&Settings) -> String,
    /// Fails with what the value must be.
    pub set: fn(&mut Settings, &str) -> Result<(), String>,
}

pub(super) const INT: i64 = i32::MAX as i64;
pub(super) const LONG: i64 = i64::MAX;
/// The metadata of so many still fits in a message between nodes.
pub(super) const MOST_PARTITIONS: i64 = 1_000_000;

pub(super) fn number<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Result<T, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    let expected = || format!("a whole number from {} to {}", range.start(), range.end());
    number.and_then(|number: i64| number.try_into().ok()).ok_or_else(expected)
}

fn factor(text: &str) -> Result<i16, String> {
    let factor = text.parse().ok().filter(|&factor| factor == -1 || factor > 0);
    factor.ok_or(format!("-1, or a whole number from 1 to {}", i16::MAX))
}

macro_rules! key {
    (factor $name:literal, $($field:ident).+, $doc:literal) => {
        key!(@ $name, $($field).+, $doc, Int, ToString::to_string, factor)
    };
    ($name:literal, $($field:ident).+: bool, $doc:literal) => {
        key!(@ $name, $($field).+, $doc, Boolean, ToString::to_string,
            |text: &str| text.to_lowercase().parse().map_err(|_| "true or false".to_string()))
    };
    ($name:literal, $($field:ident).+: millis $range:expr, $doc:literal) => {
        key!(@ $name, $($field).+, $doc, Long, |span: &Duration| span.as_millis().to_string(),
            |text| number(text, $range).map(Duration::from_millis))
    };
    ($name:literal, $($field:ident).+: $kind:ident $range:expr, $doc:literal) => {
        key!(@ $name, $($field).+, $doc, $kind, ToString::to_string, |text| number(text, $range))
    };
    (@ $name:literal, $($field:ident).+, $doc:literal, $kind:ident, $show:expr, $parse:expr) => {
        Key {
            name: $name,
            doc: $doc,
            kind: ValueKind::$kind,
            get: |settings| $show(&settings.$($field).+),
            set: |settings, text| $parse(text).map(|value| settings.$($field).+ = value),
        }
    };
}

pub(super) use key;

/// Those of all tables.
pub(crate) fn keys() -> impl Iterator<Item = &'static Key> {
    KEYS.iter().chain(super::bounds::KEYS).chain(super::security::KEYS)
}

const MIGRATIONS: [(&str, Migration); 4] = [
    ("bidirectional", Migration { upgrade: true, downgrade: true }),
    ("upgrade", Migration { upgrade: true, downgrade: false }),
    ("downgrade", Migration { upgrade: false, downgrade: true }),
    ("disabled", Migration { upgrade: false, downgrade: false }),
];

/// Takes an assignor's name, or that of Kafka's class for it.
fn assignor(name: &str) -> Option<Assignor> {
    let class = name.trim().strip_prefix("org.apache.kafka.coordinator.group.assignor.");
    let name = class.and_then(|class| class.strip_suffix("Assignor")).unwrap_or(name.trim());
    [Assignor::Uniform, Assignor::Range]
        .into_iter()
        .find(|known| known.name().eq_ignore_ascii_case(name))
}

pub(super) const KEYS: &[Key] = &[
    key!("auto.create.topics.enable", auto_create: bool, "Whether a topic is created when a producer first asks for it."),
    key!("delete.topic.enable", allow_deletion: bool, "Whether topics can be deleted."),
    key!("num.partitions", partitions: Int 1..=MOST_PARTITIONS, "The partitions of a topic that is created without a number."),
    key!(factor "default.replication.factor", cluster.factor, "The replicas of a topic that is created without a number. -1 is 3, or as many as there are nodes."),
    key!(factor "offsets.topic.replication.factor", groups.factor, "The same for __consumer_offsets."),
    key!(factor "transaction.state.log.replication.factor", transactions.factor, "The same for __transaction_state."),
    key!("broker.session.timeout.ms", cluster.session: millis 200..=3_600_000,
        "How long a node may be silent before others lead for it. One that is cut off serves for twice as long."),
    key!("replica.lag.time.max.ms", cluster.tolerance.lag: millis 1..=INT, "How long a follower may be behind before it is no longer in sync."),
    key!("replica.compaction.wait.ms", cluster.tolerance.absence: millis 1..=LONG,
        "How long compaction waits for a replica whose node is away. After that, the replica is copied afresh when it returns."),
    key!("auto.leader.rebalance.enable", cluster.rebalances: bool, "Whether leadership goes back to the first replica once that is in sync."),
    key!("leader.imbalance.check.interval.seconds", cluster.rebalance_seconds: Long 1..=INT, "How often that happens."),
    key!("log.retention.check.interval.ms", retention_interval: millis 1..=LONG,
        "How often retention runs. The first time is at most 30 seconds after the start."),
    key!("log.cleaner.enable", compacts: bool, "Whether compaction runs at all."),
    key!("log.cleaner.backoff.ms", compaction_interval: millis 0..=LONG, "How long compaction rests before it looks for work again."),
    key!("log.cleaner.dedupe.buffer.size", store.cleaner.memory: Long 1024..=1 << 36,
        "The memory for keys while a partition is compacted, at about 30 bytes each. More keys take more passes."),
    Key {
        name: "log.cleaner.io.max.bytes.per.second",
        doc: "The most that compaction reads and writes in a second. The default is no limit.",
        kind: ValueKind::Double,
        get: |settings| {
            settings
                .store
                .cleaner
                .bytes_per_second
                .map_or("1.7976931348623157E308".into(), |rate| rate.to_string())
        },
        set: |settings, text| {
            let rate =
                text.parse().ok().filter(|&rate: &f64| rate >= 1.0).ok_or("a number from 1 up")?;
            settings.store.cleaner.bytes_per_second =
                Some(rate as u64).filter(|&rate| rate < u64::MAX);
            Ok(())
        },
    },
    key!("group.min.session.timeout.ms", limits.min_session: millis 0..=INT, "The shortest session that a member of a classic group may ask for."),
    key!("group.max.session.timeout.ms", limits.max_session: millis 0..=INT, "The longest session that a member of a classic group may ask for."),
    key!("group.initial.rebalance.delay.ms", limits.initial_delay: millis 0..=INT, "How long an empty classic group's first rebalance waits for more members."),
    key!("group.max.size", limits.max_members: Int 1..=INT, "The most members in a classic group."),
    Key {
        name: "group.coordinator.rebalance.protocols",
        doc: "The protocols that members of a group may speak. Kafka's share and streams are passed over.",
        kind: ValueKind::List,
        get: |settings| {
            if settings.limits.offers_consumer_protocol { "classic,consumer" } else { "classic" }
                .into()
        },
        set: |settings, text| {
            let has = |name| text.split(',').any(|given| given.trim().eq_ignore_ascii_case(name));
            let known =
                ["classic", "consumer", "share", "streams"].into_iter().filter(|&name| has(name));
            settings.limits.offers_consumer_protocol = has("consumer");
            let is_valid = has("classic") && known.count() == text.split(',').count();
            is_valid.then_some(()).ok_or("classic, and any of consumer, share and streams".into())
        },
    },
    key!("group.consumer.session.timeout.ms", limits.consumer_session: millis 1..=INT, "How long a member that speaks the consumer protocol may be silent."),
    key!("group.consumer.heartbeat.interval.ms", limits.consumer_heartbeat: millis 1..=INT, "How often such a member sends a heartbeat."),
    key!("group.consumer.max.size", limits.max_consumers: Int 1..=INT, "The most members in a consumer group."),
    Key {
        name: "group.consumer.assignors",
        doc: "The assignors that members may ask for. The first serves where none does.",
        kind: ValueKind::List,
        get: |settings| {
            settings.limits.assignors.iter().map(|known| known.name()).collect::<Vec<_>>().join(",")
        },
        set: |settings, text| {
            let assignors = text.split(',').map(assignor).collect::<Option<_>>();
            settings.limits.assignors = assignors.ok_or("a list of uniform and range")?;
            Ok(())
        },
    },
    Key {
        name: "group.consumer.migration.policy",
        doc: "Whether a group with members may change to the consumer protocol, back, both ways or neither.",
        kind: ValueKind::Word,
        get: |settings| {
            let current =
                MIGRATIONS.iter().filter(|(_, policy)| *policy == settings.limits.migration);
            current.map(|(name, _)| *name).collect()
        },
        set: |settings, text| {
            let named = MIGRATIONS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            settings.limits.migration =
                named.ok_or("bidirectional, upgrade, downgrade or disabled")?.1;
            Ok(())
        },
    },
    key!("offset.metadata.max.bytes", limits.max_offset_metadata: Int 0..=INT, "The longest metadata of a committed offset."),
    Key {
        name: "offsets.retention.minutes",
        doc: "How long a group's offsets are kept once no member reads their topic.",
        kind: ValueKind::Int,
        get: |settings| (settings.limits.offset_retention.as_secs() / 60).to_string(),
        set: |settings, text| {
            number(text, 1..=INT)
                .map(|minutes| settings.limits.offset_retention = Duration::from_mins(minutes))
        },
    },
    key!("offsets.retention.check.interval.ms", groups.expiry_interval: millis 1..=LONG, "How often offsets are checked for expiry."),
    key!("offsets.topic.num.partitions", groups.partitions: Int 1..=1000, "The partitions of __consumer_offsets, when it is created."),
    key!("transaction.max.timeout.ms", limits.max_transaction_timeout: millis 1..=INT, "The longest timeout that a transactional producer may ask for."),
    key!("transactional.id.expiration.ms", limits.transactional_id_retention: millis 1..=INT, "How long an unused transactional id is remembered."),
    key!("transaction.remove.expired.transaction.cleanup.interval.ms", transactions.expiry_interval: millis 1..=INT,
        "How often transactional ids are checked for expiry."),
    key!("transaction.state.log.num.partitions", transactions.partitions: Int 1..=1000, "The partitions of __transaction_state, when it is created."),
    key!("producer.id.expiration.ms", store.producer_expiry: millis 1..=INT, "How long a silent idempotent producer is remembered."),
    key!("log.flush.offset.checkpoint.interval.ms", store.checkpoint_interval: millis 1..=INT,
        "How often every partition is flushed, and Kafka's checkpoints are written."),
    key!("log.unflushed.max.bytes", store.max_unflushed_bytes: Long 1 << 20..=LONG,
        "How much all partitions together may have beyond their flushed ends, which is what a start after a crash reads."),
    key!("log.journal.bytes", store.journal_bytes: Long 1 << 16..=INT, "The size of the journal, but no more than a 16th of the disk."),
    key!("log.reserve.bytes", store.reserve_bytes: Long 0..=1 << 40, "The room that is set aside for a full disk, but no more than a 16th of that."),
    key!("log.min.free.bytes", store.min_free_bytes: Long 0..=LONG,
        "Producers are refused when less than this is free, or less than half of the reserve."),
    key!("log.scrub.enable", scrubs: bool, "Whether all that is stored is checked in the background."),
    key!("log.scrub.interval.ms", scrub_interval: millis 1..=LONG,
        "How long the scrub rests between passes. The first begins at most a minute after the start."),
    key!("log.scrub.io.max.bytes.per.second", store.scrub.bytes_per_second: Long 1024..=LONG, "The most that the scrub reads in a second."),
];

/// Kafka's names for a topic default in coarser units: the name, the topic config, and the unit
/// in milliseconds. Of those that are given, the finest wins.
pub(super) const COARSE: &[(&str, &str, i64)] = &[
    ("log.retention.minutes", "retention.ms", 60_000),
    ("log.retention.hours", "retention.ms", 3_600_000),
    ("log.roll.hours", "segment.ms", 3_600_000),
    ("log.roll.jitter.hours", "segment.jitter.ms", 3_600_000),
];
