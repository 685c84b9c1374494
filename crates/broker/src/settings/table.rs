//! The broker's own settings, by Kafka's names. Defaults for topics are in the engine's table.

use std::time::Duration;

use chiplog_coordinator::{Assignor, Migration};
use chiplog_log::internal::ValueKind;

use super::key::{INT, LONG, MOST_PARTITIONS, SettingKey, key, number};

fn factor(text: &str) -> Result<i16, String> {
    let factor = text.parse().ok().filter(|&factor| factor == -1 || factor > 0);
    factor.ok_or(format!("-1, or a whole number from 1 to {}", i16::MAX))
}

const SELECTORS_PACKAGE: &str = "org.apache.kafka.common.replica.";
const SELECTORS: [&str; 2] = ["LeaderSelector", "RackAwareReplicaSelector"];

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

pub(super) const KEYS: &[SettingKey] = &[
    key!("auto.create.topics.enable", auto_create: bool, "Whether a topic is created when a producer first asks for it."),
    key!("delete.topic.enable", allow_deletion: bool, "Whether topics can be deleted."),
    key!("log.dir.failure.timeout.ms", dir_failure_timeout: millis 1..=LONG, "With several data directories, one goes offline if its disk takes this long for a small write, and at least a second."),
    key!("num.partitions", partitions: Int 1..=MOST_PARTITIONS, "The number of partitions of a topic that is created without one."),
    key!(factor "default.replication.factor", cluster.factor, "The replication factor of a topic that is created without one. -1 means 3, or the number of nodes if that is smaller."),
    key!(factor "offsets.topic.replication.factor", groups.factor, "The replication factor of __consumer_offsets and __share_group_state. -1 means 3, or the number of nodes if that is smaller."),
    key!(factor "transaction.state.log.replication.factor", transactions.factor, "The replication factor of __transaction_state. -1 means 3, or the number of nodes if that is smaller."),
    SettingKey {
        name: "broker.rack",
        doc: "This node's rack or zone. Replicas and votes are spread over the racks.",
        kind: ValueKind::Word,
        get: |settings| settings.cluster.rack.clone().unwrap_or_default(),
        set: |settings, text| {
            let is_plain = text.len() <= 255 && !text.contains(char::is_control);
            is_plain
                .then_some(())
                .ok_or("a name of at most 255 bytes, without control characters")?;
            settings.cluster.rack = (!text.is_empty()).then(|| text.into());
            Ok(())
        },
    },
    SettingKey {
        name: "replica.selector.class",
        doc: "With RackAwareReplicaSelector, a consumer that has a client.rack reads from a replica in that rack. With LeaderSelector, all consumers read from leaders. Kafka's package name may come first.",
        kind: ValueKind::Word,
        get: |settings| {
            format!("{SELECTORS_PACKAGE}{}", SELECTORS[usize::from(settings.cluster.reads_by_rack)])
        },
        set: |settings, text| {
            let class = text.strip_prefix(SELECTORS_PACKAGE).unwrap_or(text);
            settings.cluster.reads_by_rack = class != SELECTORS[0];
            let is_known = class.is_empty() || SELECTORS.contains(&class);
            is_known.then_some(()).ok_or(SELECTORS.join(" or "))
        },
    },
    key!("broker.session.timeout.ms", cluster.session: millis 200..=3_600_000,
        "How long a node may send no heartbeat before it is fenced and other nodes lead its partitions. A node that is cut off keeps serving for twice this time."),
    key!("replica.lag.time.max.ms", cluster.tolerance.lag: millis 1..=INT, "How long a follower may be behind before it is removed from the ISR."),
    key!("replica.compaction.wait.ms", cluster.tolerance.absence: millis 1..=LONG,
        "How long compaction waits for a replica whose node is fenced. If the node returns later than that, its replica is copied afresh from the leader."),
    key!("auto.leader.rebalance.enable", cluster.rebalances: bool, "Whether leadership returns to the preferred replica once that replica is in the ISR."),
    key!("leader.imbalance.check.interval.seconds", cluster.rebalance_seconds: Long 1..=INT, "How often leadership is returned to the preferred replicas."),
    key!("log.retention.check.interval.ms", retention_interval: millis 1..=LONG,
        "How often retention runs. The first run is at most 30 seconds after the start."),
    key!("log.cleaner.enable", compacts: bool, "Whether compaction runs at all."),
    key!("log.cleaner.backoff.ms", compaction_interval: millis 0..=LONG, "How long compaction waits before it looks for work again."),
    key!("log.cleaner.dedupe.buffer.size", store.cleaner.memory: Long 1024..=1 << 36,
        "The memory for keys while a partition is compacted. A key takes about 30 bytes. If the keys do not fit, compaction sorts them on the disk."),
    SettingKey {
        name: "log.cleaner.io.max.bytes.per.second",
        doc: "The maximum number of bytes that compaction reads and writes in a second. The default is no limit, and so is 0 or less.",
        kind: ValueKind::Double,
        get: |settings| {
            settings
                .store
                .cleaner
                .bytes_per_second
                .map_or("1.7976931348623157E308".into(), |rate| rate.to_string())
        },
        set: |settings, text| {
            let rate = text.parse().ok().filter(|rate: &f64| !rate.is_nan()).ok_or("a number")?;
            settings.store.cleaner.bytes_per_second =
                Some(rate.ceil() as u64).filter(|rate| (1..u64::MAX).contains(rate));
            Ok(())
        },
    },
    key!("group.min.session.timeout.ms", coordinator.min_session: millis 0..=INT, "The shortest session timeout that a member of a classic group may ask for."),
    key!("group.max.session.timeout.ms", coordinator.max_session: millis 0..=INT, "The longest session timeout that a member of a classic group may ask for."),
    key!("group.initial.rebalance.delay.ms", coordinator.initial_delay: millis 0..=INT, "How long an empty classic group's first rebalance waits for more members. In a cluster, the default is 3000."),
    key!("group.max.size", coordinator.max_members: Int 1..=INT, "The maximum number of members in a classic group."),
    SettingKey {
        name: "group.coordinator.rebalance.protocols",
        doc: "The protocols that members of a group may use. Share groups always work, and streams is accepted and ignored.",
        kind: ValueKind::List,
        get: |settings| {
            if settings.coordinator.offers_consumer_protocol {
                "classic,consumer"
            } else {
                "classic"
            }
            .into()
        },
        set: |settings, text| {
            let has = |name| text.split(',').any(|given| given.trim().eq_ignore_ascii_case(name));
            let known =
                ["classic", "consumer", "share", "streams"].into_iter().filter(|&name| has(name));
            settings.coordinator.offers_consumer_protocol = has("consumer");
            let is_valid = has("classic") && known.count() == text.split(',').count();
            is_valid.then_some(()).ok_or("classic, and any of consumer, share and streams".into())
        },
    },
    key!("group.consumer.session.timeout.ms", coordinator.consumer_session: millis 1..=INT, "How long a member that uses the consumer protocol may send no heartbeat before it is removed from its group."),
    key!("group.consumer.heartbeat.interval.ms", coordinator.consumer_heartbeat: millis 1..=INT, "How often a member that uses the consumer protocol sends a heartbeat."),
    key!("group.consumer.min.session.timeout.ms", group_bounds.session.least: millis 1..=INT, "The least that a group's own consumer.session.timeout.ms may be."),
    key!("group.consumer.max.session.timeout.ms", group_bounds.session.most: millis 1..=INT, "The most that a group's own consumer.session.timeout.ms may be."),
    key!("group.consumer.min.heartbeat.interval.ms", group_bounds.heartbeat.least: millis 1..=INT, "The least that a group's own consumer.heartbeat.interval.ms may be."),
    key!("group.consumer.max.heartbeat.interval.ms", group_bounds.heartbeat.most: millis 1..=INT, "The most that a group's own consumer.heartbeat.interval.ms may be."),
    key!("group.consumer.max.size", coordinator.max_consumers: Int 1..=INT, "The maximum number of members in a group that uses the consumer protocol."),
    SettingKey {
        name: "group.consumer.assignors",
        doc: "The assignors that members may ask for. The first is used if no member asks for one.",
        kind: ValueKind::List,
        get: |settings| {
            settings
                .coordinator
                .assignors
                .iter()
                .map(|known| known.name())
                .collect::<Vec<_>>()
                .join(",")
        },
        set: |settings, text| {
            let assignors = text.split(',').map(assignor).collect::<Option<_>>();
            settings.coordinator.assignors = assignors.ok_or("a list of uniform and range")?;
            Ok(())
        },
    },
    SettingKey {
        name: "group.consumer.migration.policy",
        doc: "Whether a group with members may change from the classic to the consumer protocol (upgrade), back (downgrade), both ways (bidirectional) or not at all (disabled).",
        kind: ValueKind::Word,
        get: |settings| {
            let current =
                MIGRATIONS.iter().filter(|(_, policy)| *policy == settings.coordinator.migration);
            current.map(|(name, _)| *name).collect()
        },
        set: |settings, text| {
            let named = MIGRATIONS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            settings.coordinator.migration =
                named.ok_or("bidirectional, upgrade, downgrade or disabled")?.1;
            Ok(())
        },
    },
    key!("offset.metadata.max.bytes", coordinator.max_offset_metadata: Int 0..=INT, "The maximum size of the metadata of a committed offset."),
    SettingKey {
        name: "offsets.retention.minutes",
        doc: "How long a group's offsets are kept once no member reads their topic.",
        kind: ValueKind::Int,
        get: |settings| (settings.coordinator.offset_retention.as_secs() / 60).to_string(),
        set: |settings, text| {
            number(text, 1..=INT)
                .map(|minutes| settings.coordinator.offset_retention = Duration::from_mins(minutes))
        },
    },
    key!("offsets.retention.check.interval.ms", groups.expiry_interval: millis 1..=LONG, "How often offsets are checked for expiry."),
    key!("offsets.topic.num.partitions", groups.partitions: Int 1..=1000, "The number of partitions of __consumer_offsets. It applies only when that topic is created."),
    key!("offsets.topic.segment.bytes", groups.segment_bytes: Int 1024..=INT, "The segment.bytes of __consumer_offsets. It applies only when that topic is created."),
    key!("transaction.max.timeout.ms", coordinator.max_transaction_timeout: millis 1..=INT, "The longest timeout that a transactional producer may ask for."),
    key!("transactional.id.expiration.ms", coordinator.transactional_id_retention: millis 1..=INT, "How long an unused transactional id is remembered."),
    key!("transaction.remove.expired.transaction.cleanup.interval.ms", transactions.expiry_interval: millis 1..=INT,
        "How often transactional ids are checked for expiry."),
    key!("transaction.state.log.num.partitions", transactions.partitions: Int 1..=1000, "The number of partitions of __transaction_state. It applies only when that topic is created."),
    key!("transaction.state.log.segment.bytes", transactions.segment_bytes: Int 1024..=INT, "The segment.bytes of __transaction_state. It applies only when that topic is created."),
    key!("producer.id.expiration.ms", store.internal.producer_expiry: millis 1..=INT, "How long an idle idempotent producer is remembered."),
    key!("log.flush.offset.checkpoint.interval.ms", store.checkpoint_interval: millis 1..=INT,
        "How often every partition is flushed, and Kafka's checkpoints are written."),
    key!("log.unflushed.max.bytes", store.max_unflushed_bytes: Long 1 << 20..=LONG,
        "How many bytes all partitions together may have beyond their flushed ends (Kafka's recovery points). A start after a crash must read these bytes."),
    key!("log.journal.bytes", store.journal_bytes: Long 1 << 16..=INT, "The size of the journal. The journal never takes more than a 16th of the disk."),
    key!("log.reserve.bytes", store.reserve_bytes: Long 0..=1 << 40, "The size of the reserve: the space that is set aside for when the disk is full. The reserve never takes more than a 16th of the disk."),
    key!("log.min.free.bytes", store.min_free_bytes: Long 0..=LONG,
        "Producers are refused when the free space is less than this, or less than half of the reserve."),
    key!("log.scrub.enable", scrubs: bool, "Whether the scrub checks all stored data in the background."),
    key!("log.scrub.interval.ms", scrub_interval: millis 1..=LONG,
        "How long the scrub waits between passes. The first pass begins at most a minute after the start."),
    key!("log.scrub.io.max.bytes.per.second", store.scrub.bytes_per_second: Long 1024..=LONG, "The maximum number of bytes that the scrub reads in a second."),
];

/// Kafka's names for a topic default in coarser units, or for two at once: the name, the topic
/// config, and the unit in milliseconds. Of those that are given, the finest wins.
pub(super) const COARSE: &[(&str, &str, i64)] = &[
    ("log.retention.minutes", "retention.ms", 60_000),
    ("log.retention.hours", "retention.ms", 3_600_000),
    ("log.roll.hours", "segment.ms", 3_600_000),
    ("log.roll.jitter.hours", "segment.jitter.ms", 3_600_000),
    ("log.message.timestamp.difference.max.ms", "message.timestamp.before.max.ms", 1),
    ("log.message.timestamp.difference.max.ms", "message.timestamp.after.max.ms", 1),
];
