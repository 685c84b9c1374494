//! What all shards share, and what tells the kinds of shard apart.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::Floors;
use chiplog_cluster::points::TransactionGate;
use chiplog_coordinator::share::ShareStates;
use chiplog_coordinator::{Effects, GroupMemory, Groups, SHARE_STATES, Shard, Transactions};
use chiplog_log::Timestamp;
use chiplog_log::internal::LogDirs;
use tokio::sync::RwLockReadGuard;
use tokio::time::Instant;
use uuid::Uuid;

use crate::Settings;
use crate::metadata::{ControllerChannel, MetadataCache, OFFSETS, TRANSACTIONS, Topics};
use crate::settings::InternalTopicSettings;

pub(crate) struct ShardContext {
    pub(super) settings: Arc<Settings>,
    pub(super) metadata: Arc<MetadataCache>,
    pub(super) controller: Arc<ControllerChannel>,
    /// Only for its clocks.
    dirs: LogDirs,
    memory: GroupMemory,
    /// Set if the node has a bucket.
    gate: Option<TransactionGate>,
    /// The wall clock at one moment. Time goes on from there steadily, so that setting the clock ends no session.
    origin: (Timestamp, Instant),
}

impl ShardContext {
    pub fn new(
        settings: Arc<Settings>,
        metadata: Arc<MetadataCache>,
        controller: Arc<ControllerChannel>,
        dirs: LogDirs,
        gate: Option<TransactionGate>,
    ) -> Self {
        let (memory, origin) = (GroupMemory::default(), (Timestamp::now(), Instant::now()));
        Self { settings, metadata, controller, dirs, memory, gate, origin }
    }

    /// The time that deadlines go by.
    pub(super) fn now(&self) -> Timestamp {
        self.origin.0.plus(self.origin.1.elapsed())
    }

    /// The time that records are stamped with.
    pub(super) fn record_time(&self) -> Timestamp {
        self.dirs.time()
    }

    /// Waits while a restore point holds the transactions. No hold begins until the result is dropped.
    pub(super) async fn pass_gate<S: ShardKind>(&self) -> Option<RwLockReadGuard<'_, ()>> {
        Some(self.gate.as_ref().filter(|_| S::TOPIC == TRANSACTIONS)?.read().await)
    }

    /// For one call on a shard.
    pub(super) fn effects<'a>(&'a self, topics: &'a Topics) -> Effects<'a> {
        let (times, nonce) =
            ((self.now(), self.record_time()), Uuid::from_u128(fastrand::u128(..)));
        let mut effects = Effects::new(&self.settings.coordinator, topics, times, nonce);
        effects.memory = Some(&self.memory);
        effects
    }

    /// The time to judge age by, set back so that this node's `own` retention ends when the longest
    /// `retention` of any node does.
    fn age_time(&self, own: Duration, retention: fn(&Floors) -> Duration) -> Option<Timestamp> {
        let longest = self.metadata.load().metadata.floors().map(retention).max().unwrap_or(own);
        Some(self.dirs.age_time()?.minus(longest.saturating_sub(own)))
    }
}

/// A kind of shard that the broker keeps in an internal topic.
pub(crate) trait ShardKind: Shard {
    const TOPIC: &str;

    fn topic_settings(settings: &Settings) -> &InternalTopicSettings;
    fn replication_factor(floors: &Floors) -> i16;
    /// The time by which the age of its entries is judged, if any may expire.
    fn age_time(context: &ShardContext) -> Option<Timestamp>;
}

impl ShardKind for Groups {
    const TOPIC: &str = OFFSETS;

    fn topic_settings(settings: &Settings) -> &InternalTopicSettings {
        &settings.groups
    }

    fn replication_factor(floors: &Floors) -> i16 {
        floors.offsets_factor
    }

    /// Kafka may have kept offsets for longer, so the age of adopted offsets counts from the adoption.
    fn age_time(context: &ShardContext) -> Option<Timestamp> {
        let began = context.metadata.load().metadata.origin.map_or(0, |origin| origin.time);
        let own = context.settings.coordinator.offset_retention;
        let now = context.age_time(own, |floors| floors.offsets_retention);
        now.filter(|&now| Timestamp(began).plus(own) <= now)
    }
}

impl ShardKind for Transactions {
    const TOPIC: &str = TRANSACTIONS;

    fn topic_settings(settings: &Settings) -> &InternalTopicSettings {
        &settings.transactions
    }

    fn replication_factor(floors: &Floors) -> i16 {
        floors.transactions_factor
    }

    fn age_time(context: &ShardContext) -> Option<Timestamp> {
        let own = context.settings.coordinator.transactional_id_retention;
        context.age_time(own, |floors| floors.transactional_id_retention)
    }
}

impl ShardKind for ShareStates {
    const TOPIC: &str = SHARE_STATES;

    fn topic_settings(settings: &Settings) -> &InternalTopicSettings {
        &settings.shares.states
    }

    fn replication_factor(floors: &Floors) -> i16 {
        floors.offsets_factor
    }

    fn age_time(context: &ShardContext) -> Option<Timestamp> {
        context.dirs.age_time()
    }
}
