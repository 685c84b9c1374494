//! The share-partitions that consumers are attached to on this node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chiplog_coordinator::share::{Acknowledgement, Claim, Holder, ShareKey, ShareRules};
use chiplog_wire::Code;
use parking_lot::Mutex;
use tokio::sync::futures::Notified;

use super::keeper::{Keeper, KeeperContext};
use super::meters::ShareMeters;
use super::partition::{Haul, InFlight, Room, SharePartition};
use crate::api_error::ApiError;
use crate::metadata::PartitionSnapshot;
use crate::node::Duty;

pub(crate) struct SharePartitions {
    pub(super) context: Arc<KeeperContext>,
    /// It is locked before any of them.
    all: Mutex<BTreeMap<ShareKey, Arc<SharePartition>>>,
    holders: AtomicU64,
}

/// One consumer's use of one share-partition. Dropping it releases the consumer's records.
pub(crate) struct Attachment {
    context: Arc<KeeperContext>,
    shared: Arc<SharePartition>,
    holder: Holder,
}

impl SharePartitions {
    pub(super) fn new(context: KeeperContext) -> Self {
        Self { context: Arc::new(context), all: Mutex::default(), holders: AtomicU64::default() }
    }

    pub fn rules_of(&self, group: &str) -> ShareRules {
        self.context.rules_of(group)
    }

    pub fn meters(&self) -> &Arc<ShareMeters> {
        &self.context.meters
    }

    /// The share-partition is loaded in the background, if no other consumer has it.
    pub fn attach(
        self: &Arc<Self>,
        key: ShareKey,
        partition: &Arc<PartitionSnapshot>,
        member: &str,
    ) -> Result<Attachment, ApiError> {
        let replica = partition.as_leader(Duty::Serve)?.create_replica()?.clone();
        let mut all = self.all.lock();
        let shared = match all.get(&key) {
            Some(shared) if shared.is_of(partition) => shared.clone(),
            Some(newer) if newer.partition.leader_epoch > partition.leader_epoch => {
                return Err(Code::NotLeaderOrFollower.into());
            }
            _ => {
                let meters = self.context.meters.clone();
                let shared = Arc::new(SharePartition::new(
                    key.clone(),
                    (partition.clone(), replica),
                    meters,
                ));
                all.insert(key, shared.clone());
                tokio::spawn(self.clone().keep(shared.clone()));
                shared
            }
        };
        let (holder, mut inner) = (Holder(self.holders.fetch_add(1, Relaxed)), shared.lock());
        inner.holders.insert(holder, member.into());
        inner.doubted = inner.deliveries.as_mut().map_or(0, |deliveries| deliveries.touch());
        shared.wake_keeper(&inner);
        drop(inner);
        Ok(Attachment { context: self.context.clone(), shared, holder })
    }

    pub fn in_flight(&self, group: &str) -> Vec<InFlight> {
        let first = ShareKey { group: group.into(), topic: uuid::Uuid::nil(), partition: 0 };
        let all = self.all.lock();
        all.range(first..)
            .take_while(|(key, _)| key.group == group)
            .map(|(_, it)| it.in_flight())
            .collect()
    }

    /// From now on, the end of a session does not count as a delivery of its records.
    pub fn prepare_to_stop(&self) {
        self.all.lock().values().for_each(|shared| shared.lock().is_stopping = true);
    }

    /// How many cannot write their dead letters.
    pub fn without_letters(&self) -> usize {
        self.all.lock().values().filter(|shared| shared.lock().letter_trouble.is_some()).count()
    }

    async fn keep(self: Arc<Self>, shared: Arc<SharePartition>) {
        let is_idle = || {
            let inner = shared.lock();
            let is_done = |it: &chiplog_coordinator::share::Deliveries| {
                Some(it.version()) <= *shared.saved.borrow() && it.letters().next().is_none()
            };
            inner.holders.is_empty() && inner.deliveries.as_ref().is_none_or(is_done)
        };
        let forget_if = |is_due: &dyn Fn() -> bool| {
            let mut all = self.all.lock();
            let is_due = is_due();
            if is_due && all.get(&shared.key).is_some_and(|it| Arc::ptr_eq(it, &shared)) {
                all.remove(&shared.key);
            }
            is_due
        };
        let retire = || is_idle() && forget_if(&is_idle);
        Keeper { context: &self.context, shared: &shared, retire: &retire }.run().await;
        forget_if(&|| true);
        *shared.lock() = Default::default();
        shared.saved.send_replace(None);
        shared.available.notify_waiters();
    }
}

impl Attachment {
    /// If not, the consumer must attach again, and has lost its locks.
    pub fn is_of(&self, partition: &PartitionSnapshot) -> bool {
        self.shared.saved.borrow().is_some() && self.shared.is_of(partition)
    }

    pub fn holds_any(&self) -> bool {
        self.shared.lock().deliveries.as_ref().is_some_and(|it| it.holds_any(self.holder))
    }

    /// For a fetch that may get more than it asks for, unless it `is_exact`.
    pub fn begin_haul(&self, is_exact: bool) -> Haul {
        Haul::new(Claim::new(self.holder, 1, is_exact))
    }

    /// Adds to the `haul` what is available now.
    pub fn acquire(
        &self,
        haul: &mut Haul,
        room: &mut Room,
        rules: &ShareRules,
    ) -> Result<(), ApiError> {
        self.shared.acquire(haul, room, rules)
    }

    /// Completes when it is this consumer's turn. Call it before [`acquire`](Self::acquire).
    pub fn turn(&self) -> Notified<'_> {
        self.shared.available.notified()
    }

    /// For a fetch that ends, or takes no more of this partition. It may have had another's turn.
    pub fn pass_turn(&self, rules: &ShareRules) {
        self.shared.offer(rules);
    }

    /// They take effect at once. The result completes when they are durable and replicated.
    pub fn acknowledge(
        &self,
        all: &[Acknowledgement],
        rules: &ShareRules,
    ) -> Result<impl Future<Output = Result<(), Code>> + use<>, ApiError> {
        let (version, shared) =
            (self.shared.acknowledge(self.holder, all, rules)?, self.shared.clone());
        let patience = self.context.store.peers.patience();
        Ok(async move { shared.await_saved(version, patience).await })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let (rules, inner) =
            (self.context.rules_of(&self.shared.key.group), &mut *self.shared.lock());
        inner.holders.remove(&self.holder);
        if let (Some(deliveries), false) = (&mut inner.deliveries, inner.is_stopping) {
            deliveries.release(self.holder, &rules);
        }
        self.shared.wake_keeper(inner);
    }
}
