//! The settings of share groups that the coordinators do not know.

use std::time::Duration;

use chiplog_log::internal::ValueKind;

use super::InternalTopicSettings;
use super::key::{INT, SettingKey, key, number};

#[derive(Clone, Debug)]
pub(crate) struct ShareSettings {
    pub max_sessions: usize,
    pub letter_prefix: String,
    pub creates_letter_topics: bool,
    pub states: InternalTopicSettings,
    /// The least and the most that a group may set for itself.
    pub(super) session: Bounds<Duration>,
    pub(super) heartbeat: Bounds<Duration>,
    pub(super) lock_duration: Bounds<Duration>,
    pub(super) delivery_limit: Bounds<i64>,
    pub(super) max_locks: Bounds<i64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds<T> {
    pub least: T,
    pub most: T,
}

impl Bounds<Duration> {
    pub const fn seconds(least: u64, most: u64) -> Self {
        Self { least: Duration::from_secs(least), most: Duration::from_secs(most) }
    }
}

impl Default for ShareSettings {
    fn default() -> Self {
        let expiry_interval = Duration::from_mins(10);
        Self {
            max_sessions: 2000,
            letter_prefix: "dlq.".into(),
            creates_letter_topics: false,
            states: InternalTopicSettings {
                partitions: 50,
                factor: -1,
                segment_bytes: 100 << 20,
                expiry_interval,
            },
            session: Bounds::seconds(45, 60),
            heartbeat: Bounds::seconds(5, 15),
            lock_duration: Bounds::seconds(15, 60),
            delivery_limit: Bounds { least: 2, most: 10 },
            max_locks: Bounds { least: 100, most: 4000 },
        }
    }
}

pub(super) const KEYS: &[SettingKey] = &[
    key!("group.share.session.timeout.ms", coordinator.share.defaults.session: millis 1..=INT, "How long a member of a share group may send no heartbeat before it is removed from its group."),
    key!("group.share.min.session.timeout.ms", shares.session.least: millis 1..=INT, "The least that a group's own share.session.timeout.ms may be."),
    key!("group.share.max.session.timeout.ms", shares.session.most: millis 1..=INT, "The most that a group's own share.session.timeout.ms may be."),
    key!("group.share.heartbeat.interval.ms", coordinator.share.defaults.heartbeat: millis 1..=INT, "How often a member of a share group sends a heartbeat."),
    key!("group.share.min.heartbeat.interval.ms", shares.heartbeat.least: millis 1..=INT, "The least that a group's own share.heartbeat.interval.ms may be."),
    key!("group.share.max.heartbeat.interval.ms", shares.heartbeat.most: millis 1..=INT, "The most that a group's own share.heartbeat.interval.ms may be."),
    key!("group.share.record.lock.duration.ms", coordinator.share.defaults.lock_duration: millis 1..=INT, "How long a consumer holds a record before it is delivered again."),
    key!("group.share.min.record.lock.duration.ms", shares.lock_duration.least: millis 1..=INT, "The least that a group's own share.record.lock.duration.ms may be."),
    key!("group.share.max.record.lock.duration.ms", shares.lock_duration.most: millis 1..=INT, "The most that a group's own share.record.lock.duration.ms may be."),
    key!("group.share.delivery.count.limit", coordinator.share.defaults.delivery_limit: Int 1..=1000, "How often a record is delivered before it is given up."),
    key!("group.share.min.delivery.count.limit", shares.delivery_limit.least: Int 1..=1000, "The least that a group's own share.delivery.count.limit may be."),
    key!("group.share.max.delivery.count.limit", shares.delivery_limit.most: Int 1..=1000, "The most that a group's own share.delivery.count.limit may be."),
    key!("group.share.partition.max.record.locks", coordinator.share.defaults.max_locks: Int 1..=10_000, "How far beyond a partition's oldest unfinished record a share group gets records."),
    key!("group.share.min.partition.max.record.locks", shares.max_locks.least: Int 1..=10_000, "The least that a group's own share.partition.max.record.locks may be."),
    key!("group.share.max.partition.max.record.locks", shares.max_locks.most: Int 1..=10_000, "The most that a group's own share.partition.max.record.locks may be."),
    key!("group.share.max.size", coordinator.share.max_members: Int 1..=INT, "The maximum number of members in a share group."),
    key!("group.share.max.share.sessions", shares.max_sessions: Int 1..=INT, "The maximum number of share sessions on this node. Each consumer has one on each node that it reads from."),
    key!("share.coordinator.state.topic.num.partitions", shares.states.partitions: Int 1..=1000, "The number of partitions of __share_group_state. It applies only when that topic is created."),
    key!("share.coordinator.state.topic.segment.bytes", shares.states.segment_bytes: Int 1024..=INT, "The segment.bytes of __share_group_state. It applies only when that topic is created."),
    key!("errors.deadletterqueue.auto.create.topics.enable", shares.creates_letter_topics: bool, "Whether a share group's dead-letter topic is created if it is missing."),
    SettingKey {
        name: "errors.deadletterqueue.topic.name.prefix",
        doc: "What the name of each dead-letter topic must begin with.",
        kind: ValueKind::Word,
        get: |settings| settings.shares.letter_prefix.clone(),
        set: |settings, text| {
            settings.shares.letter_prefix = text.into();
            Ok(())
        },
    },
];
