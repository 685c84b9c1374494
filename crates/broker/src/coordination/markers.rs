//! Writing the markers of decided transactions to their partitions.

use std::sync::{Arc, Weak};
use std::time::Duration;

use chiplog_coordinator::{Decision, Groups, Incarnation, Shard, Transactions};
use chiplog_log::{End, Marker, Wait};
use chiplog_wire::Code;
use tokio::time::timeout;

use super::Slot;
use crate::failure::Failure;
use crate::node::Node;
use crate::topics::OFFSETS;

/// How long a marker that could not be written waits for its next try.
const RETRY: Duration = Duration::from_secs(1);

impl Node {
    /// Appends a marker to one partition. It counts once the wait is over.
    pub async fn mark(
        self: &Arc<Self>,
        (topic, index): (&str, i32),
        Incarnation { id, epoch }: Incarnation,
        marker: Marker,
    ) -> Result<Wait, Failure> {
        let partition = self.topics.load().partition(topic, index)?.clone();
        let append = || {
            let ticket = partition.create()?.end_transaction(id, epoch, marker);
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
    let mut is_stuck = false;
    loop {
        if is_stuck {
            let _ = timeout(RETRY, slot.decided.notified()).await;
        } else {
            slot.decided.notified().await;
        }
        let Some(node) = node.upgrade() else { return };
        is_stuck = write_markers(&node, &slot, is_stuck).await != Ok(true);
        slot.marked.notify_waiters();
    }
}

/// Returns whether all were written. Failures are logged unless some `were_known` already.
async fn write_markers(
    node: &Arc<Node>,
    slot: &Slot<Transactions>,
    were_known: bool,
) -> Result<bool, Code> {
    let coordinator_epoch = slot.partition(node)?.epoch.0;
    let mut appended = Vec::new();
    for mut decision in slot.call(node, |shard, _| shard.decisions()).await? {
        let (marker, mut waits) =
            (Marker { committed: decision.committed, coordinator_epoch }, Vec::new());
        for (topic, index) in std::mem::take(&mut decision.partitions) {
            waits.push((node.mark((&topic, index), decision.producer, marker).await, topic, index));
        }
        appended.push((decision, waits));
    }

    let (mut written, mut complete) = (Vec::<Decision>::new(), true);
    for (mut decision, waits) in appended {
        for (wait, topic, index) in waits {
            match async { Ok::<_, Failure>(wait?.await?) }.await {
                // The topic is gone, or a marker from a later epoch has ended the transaction there.
                Ok(())
                | Err(Failure {
                    code: Code::UnknownTopicOrPartition | Code::InvalidProducerEpoch,
                    ..
                }) => {
                    decision.partitions.push((topic, index));
                }
                Err(Failure { code, message, .. }) => {
                    if std::mem::take(&mut complete) && !were_known {
                        let reason =
                            message.map_or(code.to_string(), |message| message.to_string());
                        tracing::warn!(
                            "transaction {:?} waits to end in {topic}-{index}: {reason}",
                            decision.id
                        );
                    }
                }
            }
        }
        written.push(decision);
    }
    slot.run(node, |shard, effects| written.iter().for_each(|done| shard.marked(done, effects)))
        .await?;
    Ok(complete)
}
