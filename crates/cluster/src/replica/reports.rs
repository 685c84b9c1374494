//! What a replica reports to the controller about its own log.

use chiplog_log::internal::PartitionLog;

use crate::{NodeId, Nodes, Outline, Partition, PartitionChange};

/// How many of a log's last leader epochs its outline has.
const OUTLINED_EPOCHS: usize = 8;

/// The change to propose for a replica on `me` that cannot go on, or cannot be opened at all.
///
/// The replica `is_untouched` if it has sent its leader no position in this leader epoch and broker
/// epoch.
pub fn report_unusable(
    me: NodeId,
    partition: &Partition,
    nodes: &Nodes,
    is_untouched: bool,
) -> Option<PartitionChange> {
    let is_discarded = is_untouched && partition.copying.contains(&me);
    let discard = PartitionChange::Discard { leader_epoch: partition.leader_epoch, node: me };
    (partition.can_spare(me) && !is_discarded)
        .then_some(discard)
        .or_else(|| report_for_election(me, partition, nodes, Outline::damaged))
}

/// Whether a replica on `me` that is untouched, as in [`report_unusable`], can be copied afresh
/// now.
pub fn may_be_replaced(me: NodeId, partition: &Partition, nodes: &Nodes) -> bool {
    let has_source = partition.unfenced_leader(nodes).is_some_and(|leader| leader != me);
    partition.copying.contains(&me) && has_source && !partition.awaits_source
}

/// The claim or the outline that an election is waiting for from `me`, if any.
pub(super) fn report_for_election(
    me: NodeId,
    partition: &Partition,
    nodes: &Nodes,
    outline: impl FnOnce() -> Outline,
) -> Option<PartitionChange> {
    let (leader_epoch, broker_epoch) = (partition.leader_epoch, nodes.broker_epoch(me)?);
    if partition.awaits_claims() && partition.crashed.get(&me) == Some(&None) {
        return Some(PartitionChange::Claim {
            leader_epoch,
            node: me,
            broker_epoch,
            reach: outline().reach(),
        });
    }
    (partition.awaits_outlines(nodes) && !partition.outlines.contains_key(&me))
        .then(|| PartitionChange::Outline { leader_epoch, node: me, broker_epoch, log: outline() })
}

pub(super) fn outline_of(log: &PartitionLog) -> Outline {
    let (ends, epochs) = (log.ends(), log.epochs());
    let last = epochs.iter().skip(epochs.len().saturating_sub(OUTLINED_EPOCHS));
    Outline {
        epochs: last.map(|(epoch, first)| (epoch.0, first.0)).collect(),
        end: ends.end.0,
        high_watermark: ends.high_watermark.0,
        is_damaged: false,
    }
}
