//! Completing decided transactions: sending their markers to the leaders of their partitions.
//!
//! Each transaction has a task of its own, so a slow partition delays only the transactions that
//! wrote to it. Their markers still share syncs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use chiplog_cluster::NodeId;
use chiplog_cluster::replica::MarkerStamp;
use chiplog_coordinator::{Decision, Transactions, TxnPartition};
use chiplog_log::internal::{LeaderEpoch, Marker};
use chiplog_wire::Code;
use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::markers::MarkerWriter;
use super::slot::ShardSlot;
use crate::api_error::ApiError;
use crate::inter_broker::{InterBrokerClient, MarkerWrite};
use crate::metadata::MetadataCache;

/// The first pause before another try is short, because a marker is refused if that of another
/// transaction has overtaken it.
const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_millis(200);
/// Each call to another node takes a connection.
const MOST_CALLS: usize = 256;

pub(crate) struct MarkerSender {
    node: NodeId,
    metadata: Arc<MetadataCache>,
    local: Arc<MarkerWriter>,
    brokers: Arc<InterBrokerClient>,
    calls: Semaphore,
    /// How many markers this process has sent.
    sent: AtomicU64,
}

/// A shard, in the leader epoch in which it handed out a decision.
struct Origin {
    slot: Arc<ShardSlot<Transactions>>,
    epoch: LeaderEpoch,
}

impl Origin {
    /// In another epoch, another node may have completed the transaction and decided the next.
    fn check(&self) -> Result<(), Code> {
        let is_same = self.slot.partition()?.leader_epoch == self.epoch;
        is_same.then_some(()).ok_or(Code::NotCoordinator)
    }
}

impl MarkerSender {
    pub fn new(
        node: NodeId,
        metadata: Arc<MetadataCache>,
        local: Arc<MarkerWriter>,
        brokers: Arc<InterBrokerClient>,
    ) -> Self {
        Self { node, metadata, local, brokers, calls: Semaphore::new(MOST_CALLS), sent: 0.into() }
    }

    /// Starts a task for each decision of a shard, and never two at a time for one transactional id.
    pub(super) async fn complete_transactions(self: Arc<Self>, slot: Arc<ShardSlot<Transactions>>) {
        // An id leaves `running` only between two listings. So no decision that a task has
        // completed meanwhile is taken for a new one.
        let (mut tasks, mut running) = (JoinSet::new(), BTreeSet::new());
        let (mut passed_over, mut is_stuck) = (BTreeSet::new(), false);
        loop {
            tokio::select! {
                () = slot.decided.notified() => {}
                () = sleep(LONGEST_RETRY), if is_stuck => {}
                Some(Ok((id, is_complete))) = tasks.join_next() => {
                    running.remove(&id);
                    if !passed_over.remove(&id) && is_complete {
                        continue;
                    }
                }
            }
            let listed = list_decisions(&slot).await;
            // Otherwise whoever loads the shard next hands its decisions out again.
            is_stuck = listed.is_err() && slot.is_assigned();
            slot.marked.notify_waiters();
            let Ok((origin, decisions)) = listed else { continue };
            for decision in decisions {
                let (id, sender, origin) = (decision.id.clone(), self.clone(), origin.clone());
                if running.insert(id.clone()) {
                    tasks.spawn(
                        async move { (id, sender.complete(&origin, decision).await.is_ok()) },
                    );
                } else {
                    passed_over.insert(id);
                }
            }
        }
    }

    /// Tries until every marker is written, or the shard cannot be used.
    async fn complete(&self, origin: &Origin, mut decision: Decision) -> Result<(), Code> {
        let (mut unmarked, mut pause) = (std::mem::take(&mut decision.partitions), FIRST_RETRY);
        let mut has_warned = false;
        loop {
            let mut failure = None;
            for (place, outcome) in
                self.send(origin, &decision, std::mem::take(&mut unmarked)).await?
            {
                match outcome {
                    // A marker from a later epoch has ended the transaction there.
                    Ok(()) | Err(ApiError { code: Code::InvalidProducerEpoch, .. }) => {
                        decision.partitions.push(place)
                    }
                    Err(error) => {
                        failure.get_or_insert((place.clone(), error));
                        unmarked.push(place);
                    }
                }
            }
            let record = origin.slot.run(|shard, effects| {
                origin.check().map(|()| shard.markers_written(&decision, effects))
            });
            record.await?.0?;
            origin.slot.marked.notify_waiters();
            let Some((place, error)) = failure else { return Ok(()) };
            let may_be_overtaken = error.code == Code::NotLeaderOrFollower && pause < LONGEST_RETRY;
            if !may_be_overtaken && !std::mem::replace(&mut has_warned, true) {
                warn_of_wait(&decision.id, place, error);
            }
            sleep(pause).await;
            pause = LONGEST_RETRY.min(2 * pause);
        }
    }

    /// One try at the markers for these `places`.
    async fn send(
        &self,
        origin: &Origin,
        decision: &Decision,
        places: Vec<TxnPartition>,
    ) -> Result<Vec<(TxnPartition, Result<(), ApiError>)>, Code> {
        origin.check()?;
        let (node, shard, topics) = (self.node, origin.slot.index, self.metadata.load_full());
        let broker_epoch = topics.metadata.nodes.broker_epoch(node).ok_or(Code::NotCoordinator)?;
        let &Decision { producer, committed, version, .. } = decision;
        let marker = Marker { committed, coordinator_epoch: origin.epoch.0 };
        let (mut by_leader, mut outcomes) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for place in places {
            // A deleted topic needs no marker.
            let Ok(partition) = topics.partition(&place.0, place.1) else {
                outcomes.push((place, Ok(())));
                continue;
            };
            let (leader, leader_epoch) =
                (partition.leader.unwrap_or(node), partition.leader_epoch.0);
            let number = self.sent.fetch_add(1, Relaxed) + 1;
            let stamp = MarkerStamp { node, broker_epoch, shard, number, leader_epoch };
            let stamp = (leader != node).then_some(stamp);
            by_leader.entry(leader).or_default().push(MarkerWrite {
                place,
                producer,
                marker,
                version,
                stamp,
            });
        }
        let written = by_leader.iter().map(|(&leader, markers)| self.send_to(leader, markers));
        let written = join_all(Vec::from_iter(written)).await.into_iter().flatten();
        outcomes.extend(by_leader.into_values().flatten().map(|write| write.place).zip(written));
        Ok(outcomes)
    }

    async fn send_to(&self, leader: NodeId, markers: &[MarkerWrite]) -> Vec<Result<(), ApiError>> {
        if leader == self.node {
            return self.local.write(markers).await;
        }
        let _turn = self.calls.acquire().await;
        let outcomes = self.brokers.write_markers(leader, markers).await;
        outcomes.into_iter().map(|outcome| outcome.map_err(ApiError::from)).collect()
    }
}

/// The decisions that are committed.
async fn list_decisions(
    slot: &Arc<ShardSlot<Transactions>>,
) -> Result<(Arc<Origin>, Vec<Decision>), Code> {
    let origin = Origin { slot: slot.clone(), epoch: slot.partition()?.leader_epoch };
    let decisions = slot.call(|shard, _| shard.decisions()).await?;
    origin.check().map(|()| (Arc::new(origin), decisions))
}

fn warn_of_wait(id: &str, (topic, partition): TxnPartition, error: ApiError) {
    let reason = error.message.map_or(error.code.to_string(), |message| message.to_string());
    tracing::warn!(
        "transaction {id:?} waits to end in {topic}-{partition}, because its marker cannot be written yet: {reason}"
    );
}
