//! The limits and timeouts of all groups and transactions.

use std::time::Duration;

use crate::share::ShareConfig;

/// The group config that overrides [`Config::consumer_session`].
pub const CONSUMER_SESSION: &str = "consumer.session.timeout.ms";
/// The group config that overrides [`Config::consumer_heartbeat`].
pub const CONSUMER_HEARTBEAT: &str = "consumer.heartbeat.interval.ms";

/// The limits and timeouts of all groups and transactions.
#[derive(Clone, Debug)]
pub struct Config {
    /// The shortest session timeout that a classic member may ask for.
    pub min_session: Duration,
    /// The longest session timeout that a classic member may ask for.
    pub max_session: Duration,
    /// How long the first rebalance of an empty classic group waits for more members.
    pub initial_delay: Duration,
    /// The most members in a classic group, counting those that have only been given an id.
    pub max_members: usize,
    /// Whether members may use the consumer protocol.
    pub offers_consumer_protocol: bool,
    /// The session timeout of a member that uses the consumer protocol.
    pub consumer_session: Duration,
    /// How often such a member is told to send a heartbeat.
    pub consumer_heartbeat: Duration,
    /// The most members in a consumer group.
    pub max_consumers: usize,
    /// The assignors that members may ask for. The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a group that has members may change its protocol.
    pub migration: Migration,
    /// For share groups.
    pub share: ShareConfig,
    /// The longest metadata string of a committed offset.
    pub max_offset_metadata: usize,
    /// The most bytes that all groups may take, with their members and their offsets.
    pub max_group_memory: usize,
    /// How long unused offsets are kept.
    pub offset_retention: Duration,
    /// The longest timeout that a transactional producer may ask for.
    pub max_transaction_timeout: Duration,
    /// How long an unused transactional id is kept.
    pub transactional_id_retention: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            min_session: Duration::from_secs(6),
            max_session: Duration::from_mins(30),
            initial_delay: Duration::ZERO,
            max_members: 10_000,
            offers_consumer_protocol: true,
            consumer_session: Duration::from_secs(45),
            consumer_heartbeat: Duration::from_secs(5),
            max_consumers: 10_000,
            assignors: vec![Assignor::Uniform, Assignor::Range],
            migration: Migration { upgrade: true, downgrade: true },
            share: ShareConfig::default(),
            max_offset_metadata: 4096,
            max_group_memory: 256 << 20,
            offset_retention: Duration::from_hours(7 * 24),
            max_transaction_timeout: Duration::from_mins(15),
            transactional_id_retention: Duration::from_hours(7 * 24),
        }
    }
}

/// A way to share partitions among the members of a consumer group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// As evenly as the subscriptions allow, moving as few partitions as it can.
    Uniform,
    /// Assigns each topic separately, so that topics with equal partition counts are assigned
    /// alike.
    Range,
}

impl Assignor {
    /// Kafka's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }
}

/// The ways in which a group may change its protocol while it has members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Migration {
    /// From classic to consumer, when the first member that uses the consumer protocol joins.
    pub upgrade: bool,
    /// From consumer to classic, when the last such member leaves.
    pub downgrade: bool,
}
