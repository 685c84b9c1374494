//! Completing decided transactions: sending their markers to the leaders of their partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::NodeId;
use chiplog_cluster::replica::MarkerStamp;
use chiplog_coordinator::Transactions;
use chiplog_log::internal::Marker;
use chiplog_wire::Code;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::markers::MarkerWriter;
use super::slot::ShardSlot;
use crate::api_error::ApiError;
use crate::inter_broker::{InterBrokerClient, MarkerWrite};
use crate::metadata::MetadataCache;

/// How long a marker that could not be written waits for its next try.
const RETRY: Duration = Duration::from_millis(200);

pub(crate) struct MarkerSender {
    pub node: NodeId,
    pub metadata: Arc<MetadataCache>,
    pub local: Arc<MarkerWriter>,
    pub brokers: Arc<InterBrokerClient>,
}

impl MarkerSender {
    /// The one task that writes a shard's markers. All that are due share their syncs.
    pub(super) async fn complete_transactions(self: Arc<Self>, slot: Arc<ShardSlot<Transactions>>) {
        let (mut is_stuck, mut sent) = (false, 0);
        loop {
            if is_stuck {
                let _ = timeout(RETRY, slot.decided.notified()).await;
            } else {
                slot.decided.notified().await;
            }
            is_stuck = match self.send_markers(&slot, &mut sent, is_stuck).await {
                Ok(are_written) => !are_written,
                // Otherwise whoever loads the shard next hands its decisions out again.
                Err(_) => slot.is_assigned(),
            };
            slot.marked.notify_waiters();
        }
    }

    /// Returns whether all were written. `sent` counts the markers that the shard has ever sent from
    /// here. The first failure is logged, unless this `is_retry`.
    async fn send_markers(
        &self,
        slot: &ShardSlot<Transactions>,
        sent: &mut u64,
        is_retry: bool,
    ) -> Result<bool, Code> {
        let coordinator_epoch = slot.partition()?.leader_epoch.0;
        let mut decisions = slot.call(|shard, _| shard.decisions()).await?;
        // This node may have led and lost the shard meanwhile, and its markers would be taken for late.
        if slot.partition()?.leader_epoch.0 != coordinator_epoch {
            return Ok(false);
        }
        let (topics, mut complete) = (self.metadata.load_full(), true);
        let broker_epoch =
            topics.metadata.nodes.broker_epoch(self.node).ok_or(Code::NotCoordinator)?;
        let mut by_leader = BTreeMap::<_, (Vec<usize>, Vec<MarkerWrite>)>::new();
        for (index, decision) in decisions.iter_mut().enumerate() {
            let marker = Marker { committed: decision.committed, coordinator_epoch };
            // The partitions that stay in the list count as marked. So far, those are of deleted topics.
            decision.partitions.retain(|place| {
                let Ok(partition) = topics.partition(&place.0, place.1) else { return true };
                let (leader, leader_epoch) =
                    (partition.leader.unwrap_or(self.node), partition.leader_epoch.0);
                *sent += 1;
                let stamp = MarkerStamp {
                    node: self.node,
                    broker_epoch,
                    shard: slot.index,
                    number: *sent,
                    leader_epoch,
                };
                let (place, producer, version) =
                    (place.clone(), decision.producer, decision.version);
                let stamp = (leader != self.node).then_some(stamp);
                let write = MarkerWrite { place, producer, marker, version, stamp };
                by_leader.entry(leader).or_default().extend([(index, write)]);
                false
            });
        }
        let written = by_leader.iter().map(|(&leader, (_, markers))| self.send_to(leader, markers));
        let written = join_all(Vec::from_iter(written)).await.into_iter().flatten();
        let asked =
            by_leader.into_values().flat_map(|(indexes, markers)| indexes.into_iter().zip(markers));
        for ((index, MarkerWrite { place, .. }), outcome) in asked.zip(written) {
            match outcome {
                // A marker from a later epoch has ended the transaction there.
                Ok(()) | Err(ApiError { code: Code::InvalidProducerEpoch, .. }) => {
                    decisions[index].partitions.push(place)
                }
                Err(ApiError { code, message, .. }) => {
                    if std::mem::take(&mut complete) && !is_retry {
                        let reason =
                            message.map_or(code.to_string(), |message| message.to_string());
                        let (id, (topic, partition)) = (&decisions[index].id, place);
                        tracing::warn!(
                            "transaction {id:?} waits to end in {topic}-{partition}, because its marker cannot be written yet: {reason}"
                        );
                    }
                }
            }
        }
        slot.run(|shard, effects| {
            decisions.iter().for_each(|done| shard.markers_written(done, effects))
        })
        .await?;
        Ok(complete)
    }

    async fn send_to(&self, leader: NodeId, markers: &[MarkerWrite]) -> Vec<Result<(), ApiError>> {
        if leader == self.node {
            return self.local.write(markers).await;
        }
        let outcomes = self.brokers.write_markers(leader, markers).await;
        outcomes.into_iter().map(|outcome| outcome.map_err(ApiError::from)).collect()
    }
}
