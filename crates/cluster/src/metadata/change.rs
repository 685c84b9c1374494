//! How a partition changes: on request, and when its nodes restart or are fenced.
//!
//! An unfenced leader is replaced only by a *handover*. The partition names a `successor`, and the
//! leader stops taking writes. Once its followers have every record, the leader asks for the
//! election.

use serde::{Deserialize, Serialize};

use super::election::{await_all_claims, elect, elect_unclean, try_elect, unclean_candidate};
use super::partition::PartitionRules;
use super::{BrokerEpoch, LogReach, NodeId, Nodes, Outline, Partition, Reassignment, Refusal};
use crate::sabotage::{SafetyRule, is_broken};

/// A change to one partition. A change that names an epoch is refused in any other epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields as in `Partition`")]
pub enum PartitionChange {
    /// The leader proposes a new ISR. Each member has the broker epoch in which the leader saw it.
    #[serde(rename = "InSync")]
    AlterPartition {
        #[serde(rename = "version")]
        partition_epoch: u64,
        #[serde(rename = "members")]
        isr: Vec<(NodeId, BrokerEpoch)>,
    },
    /// The replica on `node` is damaged or too far behind, and needs a fresh copy.
    Discard {
        #[serde(rename = "epoch")]
        leader_epoch: i32,
        node: NodeId,
    },
    /// The leader's log works, so the replicas that were discarded can be copied from it.
    Vouch {
        #[serde(rename = "epoch")]
        leader_epoch: i32,
    },
    /// A replica that crashed reports how far its log reaches, or that it cannot open the log.
    Claim {
        #[serde(rename = "epoch")]
        leader_epoch: i32,
        node: NodeId,
        #[serde(rename = "run")]
        broker_epoch: BrokerEpoch,
        reach: LogReach,
    },
    /// A replica reports the outline of its log, for comparison with an unverified replica.
    Outline {
        #[serde(rename = "epoch")]
        leader_epoch: i32,
        node: NodeId,
        #[serde(rename = "run")]
        broker_epoch: BrokerEpoch,
        log: Outline,
    },
    /// The replica on `node` has committed records that its leader lacks. This stops the partition.
    Dispute {
        #[serde(rename = "epoch")]
        leader_epoch: i32,
        node: NodeId,
        /// The leader epoch of the replica's last record. Metadata that was restored from an older
        /// copy may not have reached that epoch.
        last_epoch: i32,
    },
    /// The leader takes no more writes and its followers have every record. Elects the successor.
    HandOver {
        #[serde(rename = "version")]
        partition_epoch: u64,
    },
    /// The leader takes no more writes, and has records that a fenced member of the ELR lacks.
    ElrIsBehind {
        #[serde(rename = "version")]
        partition_epoch: u64,
    },
    /// Begins a new leader epoch with the same leader, so that a replica can close its log and open
    /// it in another directory.
    Reopen {
        #[serde(rename = "epoch")]
        leader_epoch: i32,
    },
    /// Starts a handover to the preferred leader.
    ElectPreferred,
    /// Elects any unfenced replica if the partition has no leader. This may lose records.
    ElectUnclean,
    /// Reassigns the partition to these nodes. `None` cancels the reassignment in progress.
    Reassign(Option<Vec<NodeId>>),
}

impl Partition {
    pub(super) fn change(
        &mut self,
        change: PartitionChange,
        rules: &PartitionRules<'_>,
    ) -> Result<(), Refusal> {
        let nodes = rules.nodes;
        match change {
            PartitionChange::AlterPartition { partition_epoch, isr }
                if partition_epoch == self.partition_epoch =>
            {
                self.alter_isr(&isr, rules)?
            }
            PartitionChange::Discard { leader_epoch, node }
                if leader_epoch == self.leader_epoch
                    && self.replicas.contains(&node)
                    && self.can_spare(node) =>
            {
                self.discard_replica(node);
                self.awaits_source = rules.hands_over
            }
            PartitionChange::Vouch { leader_epoch } if leader_epoch == self.leader_epoch => {
                self.awaits_source = false
            }
            PartitionChange::Claim { leader_epoch, node, broker_epoch, reach }
                if leader_epoch == self.leader_epoch
                    && self.awaits_claims()
                    && nodes.broker_epoch(node) == Some(broker_epoch) =>
            {
                *self.crashed.get_mut(&node).ok_or(Refusal::Stale)? = Some(reach)
            }
            PartitionChange::Outline { leader_epoch, node, broker_epoch, log }
                if leader_epoch == self.leader_epoch
                    && self.awaits_outlines(nodes)
                    && self.replicas.contains(&node)
                    && nodes.broker_epoch(node) == Some(broker_epoch) =>
            {
                self.outlines.insert(node, log);
            }
            PartitionChange::Dispute { leader_epoch, node, last_epoch }
                if leader_epoch == self.leader_epoch && self.replicas.contains(&node) =>
            {
                (self.disputed_by, self.leader) = (Some(node), None);
                self.leader_epoch = leader_epoch.max(last_epoch) + 1;
            }
            PartitionChange::HandOver { partition_epoch }
                if partition_epoch == self.partition_epoch =>
            {
                elect(self, self.successor.ok_or(Refusal::Stale)?)
            }
            PartitionChange::ElrIsBehind { partition_epoch }
                if partition_epoch == self.partition_epoch =>
            {
                self.is_elr_behind = true
            }
            PartitionChange::Reopen { leader_epoch }
                if leader_epoch == self.leader_epoch && self.seed.is_none() =>
            {
                self.leader_epoch += 1
            }
            PartitionChange::AlterPartition { .. }
            | PartitionChange::Reopen { .. }
            | PartitionChange::Vouch { .. }
            | PartitionChange::ElrIsBehind { .. }
            | PartitionChange::Discard { .. }
            | PartitionChange::Claim { .. }
            | PartitionChange::Outline { .. }
            | PartitionChange::Dispute { .. }
            | PartitionChange::HandOver { .. } => return Err(Refusal::Stale),
            PartitionChange::ElectPreferred => match self.replicas[0] {
                first if self.unfenced_leader(nodes) == Some(first) => {
                    return Err(Refusal::ElectionNotNeeded);
                }
                first if !self.can_take_over(first, nodes) || self.disputed_by.is_some() => {
                    return Err(Refusal::NoCandidate);
                }
                first if rules.incumbent(self).is_some() => self.successor = Some(first),
                first => elect(self, first),
            },
            PartitionChange::ElectUnclean if self.unfenced_leader(nodes).is_some() => {
                return Err(Refusal::ElectionNotNeeded);
            }
            PartitionChange::ElectUnclean => {
                elect_unclean(self, unclean_candidate(self, nodes).ok_or(Refusal::NoCandidate)?)
            }
            PartitionChange::Reassign(Some(to)) => {
                nodes.check_assignment(&to)?;
                self.begin_reassignment(to, rules.incumbent(self))?
            }
            PartitionChange::Reassign(None) => self.cancel_reassignment(rules)?,
        }
        Ok(())
    }

    /// Follows any change to the partition or to its nodes: completes a reassignment, elects a
    /// leader, and moves fenced followers from the ISR to the ELR.
    pub(super) fn reconcile(&mut self, rules: &PartitionRules<'_>) {
        let nodes = rules.nodes;
        self.try_complete_reassignment(rules);
        self.is_elr_behind &= !self.isr.is_empty();
        if self.unfenced_leader(nodes).is_none() {
            try_elect(self, rules);
        }
        let has_leader = self.unfenced_leader(nodes).is_some();
        self.successor =
            self.successor.filter(|&node| has_leader && self.can_take_over(node, nodes));
        let is_fenced_follower =
            |node: &mut NodeId| !nodes.is_unfenced(*node) && self.leader != Some(*node);
        self.elr.extend(self.isr.extract_if(.., is_fenced_follower));
        if self.isr.len() >= rules.min_isr(self.replication_factor()) {
            self.elr.clear();
        }
        self.is_elr_behind &= !self.elr.is_empty();
    }

    /// A new member is left out if it was fenced or has restarted since the leader saw it. The
    /// partition epoch still rises, which tells the leader that no copy of its proposal can apply.
    fn alter_isr(
        &mut self,
        proposed: &[(NodeId, BrokerEpoch)],
        rules: &PartitionRules<'_>,
    ) -> Result<(), Refusal> {
        let nodes = rules.nodes;
        let is_current =
            |node| nodes.broker_epoch(node).is_some_and(|epoch| proposed.contains(&(node, epoch)));
        if !self.leader.is_some_and(is_current) {
            return Err(Refusal::Stale);
        }
        let is_member = |&node: &NodeId| match self.isr.contains(&node) {
            true => proposed.iter().any(|&(member, _)| member == node),
            false => is_current(node) && nodes.is_unfenced(node),
        };
        let isr = self.replicas.iter().copied().filter(is_member).collect();
        self.elr.extend(std::mem::replace(&mut self.isr, isr));
        for set in [&mut self.elr, &mut self.copying, &mut self.unverified, &mut self.unheard] {
            set.retain(|node| !self.isr.contains(node));
        }
        self.crashed.retain(|node, _| !self.isr.contains(node));
        if self.isr.len() >= rules.min_isr(self.replication_factor()) {
            // Enough replicas are complete, so no election will need the logs of the others.
            self.crashed.clear();
            self.unverified.clear();
        }
        Ok(())
    }
}

/// A restored partition.
impl Partition {
    /// The replicas take their roles in a new leader epoch.
    pub(super) fn finish_seed(&mut self, leader_epoch: i32) -> Result<(), Refusal> {
        self.seed.take_if(|_| leader_epoch == self.leader_epoch).ok_or(Refusal::Stale)?;
        self.leader_epoch += 1;
        Ok(())
    }
}

/// Reassignment.
impl Partition {
    /// The `incumbent` stays a replica until it has handed over, even if only an earlier,
    /// unfinished reassignment had added it.
    fn begin_reassignment(
        &mut self,
        to: Vec<NodeId>,
        incumbent: Option<NodeId>,
    ) -> Result<(), Refusal> {
        let from = self.original_replicas().to_vec();
        let removing = from.iter().filter(|node| !to.contains(node));
        let mut both: Vec<_> = to.iter().chain(removing).copied().collect();
        both.extend(incumbent.filter(|leader| !to.contains(leader) && !from.contains(leader)));
        self.check_keeps_a_complete_replica(&both)?;
        let adding: Vec<_> = both.iter().filter(|node| !self.replicas.contains(node)).collect();
        self.leader_epoch += i32::from(!adding.is_empty());
        self.was_replicated |= both.len() > 1;
        self.original_factor = 0;
        self.copying.extend(adding);
        self.set_replicas(both);
        self.reassignment = Some(Box::new(Reassignment { from, to }));
        Ok(())
    }

    fn cancel_reassignment(&mut self, rules: &PartitionRules<'_>) -> Result<(), Refusal> {
        let from = self.reassignment.as_ref().ok_or(Refusal::NoReassignment)?.from.clone();
        self.check_keeps_a_complete_replica(&from)?;
        match rules.incumbent(self).filter(|leader| !from.contains(leader)) {
            Some(leader) => self.begin_reassignment(from, Some(leader))?,
            None => self.set_replicas(from),
        }
        Ok(())
    }

    /// Completes the reassignment once the new replicas are in the ISR. A leader that is being
    /// removed hands over first.
    fn try_complete_reassignment(&mut self, rules: &PartitionRules<'_>) {
        let Some(Reassignment { from, to }) = self.reassignment.as_deref() else { return };
        let is_ready = |node: &&NodeId| self.can_take_over(**node, rules.nodes);
        if to.iter().all(|node| from.contains(node) || is_ready(&node))
            && to.iter().filter(is_ready).count() >= rules.min_isr(to.len())
        {
            match rules.incumbent(self).is_some_and(|leader| !to.contains(&leader)) {
                true => self.successor = to.iter().find(is_ready).copied(),
                false => self.set_replicas(to.clone()),
            }
        }
    }

    /// Reassigns an adopted or restored partition to its original number of replicas, if enough
    /// nodes are `unfenced`. `turn` counts such reassignments, to spread replicas and leaders
    /// evenly.
    pub(super) fn restore_replication_factor(
        &mut self,
        (nodes, unfenced): (&Nodes, &[NodeId]),
        turn: &mut usize,
    ) {
        let factor = self.original_factor;
        if factor <= self.replicas.len() || unfenced.len() < factor {
            return;
        }
        let mut to = self.replicas.clone();
        let mut others = Vec::from_iter(unfenced.iter().copied().filter(|n| !to.contains(n)));
        let count = others.len();
        others.rotate_left(*turn % count);
        for _ in to.len()..factor {
            let candidates = others.iter().copied().filter(|node| !to.contains(node));
            to.extend(candidates.min_by_key(|&node| nodes.count_beside(node, &to)));
        }
        to.rotate_left((*turn / count) % factor);
        *turn += 1;
        // This cannot fail, because it drops no replica.
        let _ = self.begin_reassignment(to, None);
    }

    fn check_keeps_a_complete_replica(&self, kept: &[NodeId]) -> Result<(), Refusal> {
        let drops = self.replicas.iter().any(|node| !kept.contains(node));
        if drops && !kept.iter().any(|&node| self.is_complete(node)) {
            return Err(Refusal::Assignment(
                "the assignment would drop every replica that is in the ISR".into(),
            ));
        }
        Ok(())
    }

    /// Replaces the replicas, which also ends any reassignment.
    fn set_replicas(&mut self, replicas: Vec<NodeId>) {
        for node in std::mem::replace(&mut self.replicas, replicas) {
            if !self.replicas.contains(&node) {
                self.forget(node);
            }
        }
        self.unheard.retain(|node| self.replicas.contains(node));
        self.reassignment = None;
    }
}

/// What a node's restart does to its replica.
impl Partition {
    /// The log on `node` is missing or cannot be trusted, so the replica needs a fresh copy.
    pub(super) fn discard_replica(&mut self, node: NodeId) {
        if !self.replicas.contains(&node) || is_broken(SafetyRule::BlankIsIncomplete) {
            return;
        }
        self.forget(node);
        self.copying.push(node);
        // A new leader epoch makes the leader forget how far the old log had come.
        self.leader_epoch += i32::from(self.leader.is_some());
        if self.awaits_claims() && self.crashed.is_empty() {
            await_all_claims(self);
        }
    }

    /// `node` did not shut down cleanly. If it `may_lack_records` that it had acknowledged, its
    /// replica is no longer complete.
    pub(super) fn mark_crashed(&mut self, node: NodeId, may_lack_records: bool) {
        if may_lack_records
            && self.is_complete(node)
            && !is_broken(SafetyRule::CachedCrashIsDoubtful)
        {
            self.forget(node);
            self.crashed.insert(node, None);
        } else if self.leader == Some(node) {
            // Followers may have records that the leader had not synced, at offsets it will reuse.
            self.leader_epoch += 1;
        }
    }

    /// `node` did not shut down cleanly, so its directory may be an older copy. If it
    /// `is_known_stale`, [`mark_crashed`](Self::mark_crashed) has already made it incomplete.
    pub(super) fn mark_unverified(&mut self, node: NodeId, is_known_stale: bool) {
        if self.replicas.len() == 1 || is_broken(SafetyRule::VerifyAfterCrash) {
            return;
        }
        if is_known_stale && self.crashed.contains_key(&node) && self.awaits_claims() {
            await_all_claims(self);
        } else if self.is_complete(node) && !self.unverified.contains(&node) {
            self.unverified.push(node);
            self.leader.take_if(|leader| *leader == node);
        }
    }

    /// Drops the outline and the claim that `node` reported before it restarted.
    pub(super) fn withdraw_reports(&mut self, node: NodeId) {
        self.outlines.remove(&node);
        self.crashed.entry(node).and_modify(|claim| *claim = None);
    }
}
