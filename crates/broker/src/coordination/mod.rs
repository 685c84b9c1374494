//! Driving the state machines of groups and transactions, one for each partition of their topics.

mod markers;
mod peers;
mod slot;
mod storage;
mod transactions;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use chiplog_cluster::{Floors, NodeId};
use chiplog_coordinator::{GroupMemory, Groups, Shard, Transactions, partition_for};
use chiplog_log::Timestamp;
use chiplog_wire::Code;
use tokio::time::Instant;

pub(crate) use self::markers::Marking;
pub(crate) use self::peers::{Ask, serve_peer};
pub(crate) use self::slot::{Parked, Slot};
pub(crate) use self::storage::check_internal_config;
use crate::Settings;
use crate::node::Node;
use crate::topics::{OFFSETS, TRANSACTIONS};

pub(crate) struct Coordinators {
    /// One for each partition of the topic, once that exists.
    groups: OnceLock<Vec<Arc<Slot<Groups>>>>,
    transactions: OnceLock<Vec<Arc<Slot<Transactions>>>>,
    memory: GroupMemory,
    /// The wall clock at one moment. Time goes on from there steadily, so that setting the clock ends no session.
    origin: (Timestamp, Instant),
}

impl Coordinators {
    pub fn new() -> Self {
        let origin = (Timestamp::now(), Instant::now());
        Self {
            groups: OnceLock::new(),
            transactions: OnceLock::new(),
            memory: GroupMemory::default(),
            origin,
        }
    }

    fn now(&self) -> Timestamp {
        self.origin.0.plus(self.origin.1.elapsed())
    }
}

/// How one kind of shard is kept.
#[derive(Clone, Debug)]
pub(crate) struct Keeping {
    /// The partitions of its topic, when that is created.
    pub partitions: u32,
    /// Their replicas, or -1 for the default.
    pub factor: i16,
    pub expiry_interval: Duration,
}

/// A kind of shard that the broker keeps in an internal topic.
pub(crate) trait Kept: Shard {
    const TOPIC: &str;

    fn slots(coordinators: &Coordinators) -> &OnceLock<Vec<Arc<Slot<Self>>>>;
    fn keeping(settings: &Settings) -> &Keeping;
    fn factor(floors: &Floors) -> i16;
    /// The time by which its entries are old, if any may expire.
    fn age_time(node: &Node) -> Option<Timestamp>;
    /// Starts what it needs besides its timers.
    fn start(_: &Arc<Node>, _: &Arc<Slot<Self>>) {}
}

/// The time by which this node's `own` retention ends where the longest of any node does.
fn age_time_for(
    node: &Node,
    own: Duration,
    retention: fn(&Floors) -> Duration,
) -> Option<Timestamp> {
    let longest = node.topics.load().metadata.floors().map(retention).max().unwrap_or(own);
    Some(node.store.age_time()?.minus(longest.saturating_sub(own)))
}

impl Kept for Groups {
    const TOPIC: &str = OFFSETS;

    fn slots(coordinators: &Coordinators) -> &OnceLock<Vec<Arc<Slot<Self>>>> {
        &coordinators.groups
    }

    fn keeping(settings: &Settings) -> &Keeping {
        &settings.groups
    }

    fn factor(floors: &Floors) -> i16 {
        floors.offsets_factor
    }

    /// Kafka may have kept offsets for longer, so those that were adopted count from then.
    fn age_time(node: &Node) -> Option<Timestamp> {
        let began = node.topics.load().metadata.origin.map_or(0, |origin| origin.time);
        let own = node.settings.limits.offset_retention;
        let now = age_time_for(node, own, |floors| floors.offsets_retention);
        now.filter(|&now| Timestamp(began).plus(own) <= now)
    }
}

impl Kept for Transactions {
    const TOPIC: &str = TRANSACTIONS;

    fn slots(coordinators: &Coordinators) -> &OnceLock<Vec<Arc<Slot<Self>>>> {
        &coordinators.transactions
    }

    fn keeping(settings: &Settings) -> &Keeping {
        &settings.transactions
    }

    fn factor(floors: &Floors) -> i16 {
        floors.transactions_factor
    }

    fn age_time(node: &Node) -> Option<Timestamp> {
        let own = node.settings.limits.transactional_id_retention;
        age_time_for(node, own, |floors| floors.transactional_id_retention)
    }

    fn start(node: &Arc<Node>, slot: &Arc<Slot<Self>>) {
        tokio::spawn(markers::complete_transactions(Arc::downgrade(node), slot.clone()));
    }
}

impl Node {
    /// Starts the shards as soon as their topics exist, because sessions and transactions time out
    /// whether or not anyone asks, and tells them of deletions that other nodes were asked for.
    pub async fn run_coordinators(self: Arc<Self>) {
        let (mut changes, mut deletions) = (self.changes(), 0);
        loop {
            self.slots::<Groups>();
            self.slots::<Transactions>();
            if std::mem::replace(&mut deletions, self.topics.load().deletions) != deletions {
                self.forget_deleted_topics().await;
            }
            let Ok(()) = changes.changed().await else { return };
        }
    }

    /// The node that has the shard of a group or a transactional id.
    pub async fn coordinator<S: Kept>(self: &Arc<Self>, id: &str) -> Result<NodeId, Code> {
        let (index, topics) = (self.slot::<S>(id).await?.index, self.topics.load());
        let leader = topics.partition(S::TOPIC, index).ok().and_then(|partition| partition.leader);
        leader.filter(|_| self.member.lease().holds()).ok_or(Code::CoordinatorNotAvailable)
    }

    /// Every shard of a kind, with its timers running. There is none until their topic exists.
    pub fn slots<S: Kept>(self: &Arc<Self>) -> &[Arc<Slot<S>>] {
        let count = self.topics.load().named(S::TOPIC).map_or(0, |topic| topic.partitions.len());
        let start = || (0..count as i32).map(|index| Slot::start(self, index)).collect();
        if count == 0 { &[] } else { S::slots(&self.coordinators).get_or_init(start) }
    }

    /// The shard that a group or a transactional id belongs to. Its topic is created if need be.
    pub async fn slot<S: Kept>(self: &Arc<Self>, id: &str) -> Result<&Slot<S>, Code> {
        if self.slots::<S>().is_empty() {
            storage::create_topic::<S>(self).await?;
        }
        let slots = self.slots();
        let slot = slots.get(partition_for(id, slots.len()));
        slot.map(|slot| &**slot).ok_or(Code::CoordinatorNotAvailable)
    }

    /// Deletes the offsets in topics that are gone. Some do not say which topic of that name they
    /// were for, and would otherwise pass to the next.
    pub async fn forget_deleted_topics(self: &Arc<Self>) {
        for slot in self.slots::<Groups>() {
            // A shard that cannot write has said so, and tries again when its offsets next expire.
            let _ = slot.call(self, Groups::forget_deleted_topics).await;
        }
    }
}
