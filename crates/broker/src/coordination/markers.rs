//! Writing the markers of decided transactions to their partitions.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use chiplog_cluster::replica::MarkerStamp;
use chiplog_coordinator::{Groups, Incarnation, Place, Shard, Transactions, Version};
use chiplog_log::{End, Marker, Wait};
use chiplog_wire::Code;
use futures_util::future::join_all;
use tokio::time::{Instant, timeout, timeout_at};

use super::Slot;
use super::slot::COMMIT_PATIENCE;
use crate::failure::Failure;
use crate::node::Node;
use crate::topics::OFFSETS;

/// How long a marker that could not be written waits for its next try.
const RETRY: Duration = Duration::from_millis(200);

/// A marker on its way to a partition.
#[derive(Clone)]
pub(crate) struct Marking {
    pub place: Place,
    pub producer: Incarnation,
    pub marker: Marker,
    pub version: Version,
    /// Set if it travels between nodes, and so may come late.
    pub stamp: Option<MarkerStamp>,
}

impl Node {
    /// Writes markers to partitions that this node leads. They share their syncs.
    pub async fn mark_all(self: &Arc<Self>, markers: &[Marking]) -> Vec<Result<(), Failure>> {
        let (mut waits, mut outcomes) = (Vec::new(), Vec::new());
        for marking in markers {
            waits.push(self.mark(marking).await);
        }
        let deadline = Instant::now() + self.member.pace().stretch(COMMIT_PATIENCE);
        for wait in waits {
            let written =
                async { Ok(timeout_at(deadline, wait?).await.or(Err(Code::RequestTimedOut))??) };
            outcomes.push(written.await);
        }
        outcomes
    }

    /// Appends a marker to one partition. It counts once the wait is over.
    async fn mark(self: &Arc<Self>, marking: &Marking) -> Result<Wait, Failure> {
        let &Marking { place: (ref topic, index), producer, marker, version, stamp } = marking;
        let Incarnation { id, epoch } = producer;
        let partition = self.topics.load().partition(topic, index)?.clone();
        let append = || {
            let log = partition.create_if_enough()?;
            let end = || match version {
                Version::One => log.end_transaction(id, epoch, marker),
                Version::Two => log.end_transaction_v2(id, epoch, marker),
            };
            let current_run = |node| self.topics.load().metadata.nodes.run_of(node);
            let ticket = match stamp.zip(partition.replica()?) {
                Some((stamp, replica)) => {
                    replica.unless_late(stamp, current_run, end).ok_or(Code::NotLeaderOrFollower)?
                }
                None => end(),
            };
            Ok(ticket.map_err(|error| partition.failure(error))?.until(End::HighWatermark))
        };
        let Some(slot) =
            (topic == OFFSETS).then(|| self.slots::<Groups>().get(index as usize)).flatten()
        else {
            return append();
        };
        // In the shard's turn, so that it sees offsets and markers in the order of its log.
        slot.run(self, |groups, _| append().inspect(|_| groups.replay_marker(id, marker.committed)))
            .await?
            .0
    }
}

/// The one task that writes a shard's markers. All that are due share their syncs.
pub(super) async fn complete_transactions(node: Weak<Node>, slot: Arc<Slot<Transactions>>) {
    let (mut is_stuck, mut sent) = (false, 0);
    loop {
        if is_stuck {
            let _ = timeout(RETRY, slot.decided.notified()).await;
        } else {
            slot.decided.notified().await;
        }
        let Some(node) = node.upgrade() else { return };
        is_stuck = match write_markers(&node, &slot, &mut sent, is_stuck).await {
            Ok(are_written) => !are_written,
            // Otherwise whoever loads the shard next hands its decisions out again.
            Err(_) => slot.is_assigned(&node),
        };
        slot.marked.notify_waiters();
    }
}

/// Returns whether all were written. `sent` counts the markers that the shard has ever sent from
/// here. Failures are logged unless some `were_known` already.
async fn write_markers(
    node: &Arc<Node>,
    slot: &Slot<Transactions>,
    sent: &mut u64,
    were_known: bool,
) -> Result<bool, Code> {
    let coordinator_epoch = slot.partition(node)?.epoch.0;
    let mut decisions = slot.call(node, |shard, _| shard.decisions()).await?;
    // This node may have led and lost the shard meanwhile, and its markers would be taken for late.
    if slot.partition(node)?.epoch.0 != coordinator_epoch {
        return Ok(false);
    }
    let (topics, mut complete) = (node.topics.load_full(), true);
    let run = topics.metadata.nodes.run_of(node.id).ok_or(Code::NotCoordinator)?;
    let mut by_leader = BTreeMap::<_, (Vec<usize>, Vec<Marking>)>::new();
    for (index, decision) in decisions.iter_mut().enumerate() {
        let marker = Marker { committed: decision.committed, coordinator_epoch };
        // Those that stay count as marked. Here they are the ones whose topic is gone.
        decision.partitions.retain(|place| {
            let Ok(partition) = topics.partition(&place.0, place.1) else { return true };
            let (leader, leader_epoch) = (partition.leader.unwrap_or(node.id), partition.epoch.0);
            *sent += 1;
            let stamp =
                MarkerStamp { node: node.id, run, shard: slot.index, number: *sent, leader_epoch };
            let (place, producer, version) = (place.clone(), decision.producer, decision.version);
            let stamp = (leader != node.id).then_some(stamp);
            let marking = Marking { place, producer, marker, version, stamp };
            by_leader.entry(leader).or_default().extend([(index, marking)]);
            false
        });
    }
    let written = by_leader.iter().map(async |(&leader, (_, markers))| match leader == node.id {
        true => node.mark_all(markers).await,
        false => node.mark_there(leader, markers).await,
    });
    let written = join_all(Vec::from_iter(written)).await.into_iter().flatten();
    let asked =
        by_leader.into_values().flat_map(|(indexes, markers)| indexes.into_iter().zip(markers));
    for ((index, Marking { place, .. }), outcome) in asked.zip(written) {
        match outcome {
            // A marker from a later epoch has ended the transaction there.
            Ok(()) | Err(Failure { code: Code::InvalidProducerEpoch, .. }) => {
                decisions[index].partitions.push(place)
            }
            Err(Failure { code, message, .. }) => {
                if std::mem::take(&mut complete) && !were_known {
                    let reason = message.map_or(code.to_string(), |message| message.to_string());
                    let (id, (topic, partition)) = (&decisions[index].id, place);
                    tracing::warn!(
                        "transaction {id:?} waits to end in {topic}-{partition}: {reason}"
                    );
                }
            }
        }
    }
    slot.run(node, |shard, effects| decisions.iter().for_each(|done| shard.marked(done, effects)))
        .await?;
    Ok(complete)
}
