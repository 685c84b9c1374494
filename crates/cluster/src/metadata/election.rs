//! Electing a leader for a partition whose leader is fenced or missing.
//!
//! A replica is *complete* if it has every record below the high watermark. Members of the ISR and
//! the ELR are complete, unless they have lost records that they had synced. A node that did not
//! shut down cleanly may have restarted on an older copy of its disk, and cannot detect that. Its
//! replicas are therefore *unverified* until they have been compared with another replica.
//!
//! | Situation | Who is elected |
//! |---|---|
//! | A replica has refused to truncate committed records | Nobody |
//! | A complete replica is unfenced and not unverified | The first such replica in `replicas`. One from the ELR waits if a planned stop left it behind |
//! | A complete replica is unfenced, but unverified | The replica whose log reaches furthest, by [`compare`] |
//! | Every complete replica is fenced | Nobody |
//! | No replica is complete, but some were until they crashed | The one of those whose log reaches furthest, once all of them have reported |
//! | Every replica that was complete has lost records | The same, among all replicas |
//! | The topic allows unclean elections | Any unfenced replica, instead of waiting |
//!
//! The last three elections are unclean. Records may be lost, so followers may truncate below their
//! high watermarks.

use super::partition::PartitionRules;
use super::{NodeId, Nodes, Outline, Partition};
use crate::sabotage::{SafetyRule, is_broken};

/// An election that lacks a replica's outline skips between this many leader epochs and twice as many.
const SKIPPED_EPOCHS: u64 = 10_000;

/// The result of comparing the replicas' outlines.
enum Comparison {
    Wait,
    Elect {
        node: NodeId,
        /// False if another replica has later records, which may or may not have been committed.
        is_clean: bool,
    },
    AllAreBehind,
}

/// Elects a leader by the table above, if any replica qualifies.
pub(super) fn try_elect(partition: &mut Partition, rules: &PartitionRules<'_>) {
    let nodes = rules.nodes;
    if let Some(node) = verified_candidate(partition, nodes) {
        return elect(partition, node);
    }
    if partition.awaits_outlines(nodes) {
        match compare(partition, nodes) {
            Comparison::Elect { node, is_clean } => {
                return elect_after_comparison(partition, node, is_clean, nodes);
            }
            Comparison::AllAreBehind => await_all_claims(partition),
            // Even an unclean election waits for the outlines of the unfenced replicas.
            Comparison::Wait if lacks_an_unfenced_outline(partition, nodes) => return,
            Comparison::Wait => {}
        }
    }
    if let Some(node) = furthest_claimant(partition, nodes) {
        elect_unclean(partition, node);
    } else if (rules.unclean_election || is_broken(SafetyRule::ElectOnlyComplete))
        && let Some(node) = unclean_candidate(partition, nodes)
    {
        elect_unclean(partition, node);
    }
}

/// The first replica that may lead without a comparison: from the ISR, or else from the ELR.
fn verified_candidate(partition: &Partition, nodes: &Nodes) -> Option<NodeId> {
    let is_fit = |node: &NodeId| nodes.is_unfenced(*node) && !partition.unverified.contains(node);
    let first_of = |set: &[NodeId]| {
        partition.replicas.iter().copied().find(|node| set.contains(node) && is_fit(node))
    };
    let complete = first_of(&partition.isr)
        .or_else(|| first_of(&partition.elr).filter(|_| !partition.is_elr_behind));
    complete.filter(|_| partition.disputed_by.is_none())
}

/// The crashed replica whose log reaches furthest, if it is unfenced and all have made their
/// claims.
fn furthest_claimant(partition: &Partition, nodes: &Nodes) -> Option<NodeId> {
    let crashed = &partition.crashed;
    let furthest = crashed.iter().max_by_key(|&(&node, claim)| (claim, nodes.is_unfenced(node)));
    let all_have_claimed = crashed.len() == 1
        || crashed.values().all(Option::is_some)
        || is_broken(SafetyRule::WaitForAllClaims);
    let is_due = partition.awaits_claims() && all_have_claimed && partition.disputed_by.is_none();
    furthest.map(|(&node, _)| node).filter(|&node| is_due && nodes.is_unfenced(node))
}

/// The unfenced replica that probably has the most records.
pub(super) fn unclean_candidate(partition: &Partition, nodes: &Nodes) -> Option<NodeId> {
    let Partition { replicas, outlines, crashed, disputed_by, copying, .. } = partition;
    let unfenced = replicas.iter().copied().rev().filter(|&node| nodes.is_unfenced(node));
    unfenced.max_by_key(|node| {
        let outlined = outlines.get(node).map(Outline::reach);
        (*disputed_by == Some(*node), !copying.contains(node), outlined, crashed.get(node))
    })
}

fn lacks_an_unfenced_outline(partition: &Partition, nodes: &Nodes) -> bool {
    let Partition { replicas, outlines, .. } = partition;
    replicas.iter().any(|node| nodes.is_unfenced(*node) && !outlines.contains_key(node))
}

/// If one replica is on an older copy of its disk, any other replica from the ISR reveals that. The
/// comparison therefore waits for two outlines, unless only one replica was complete.
fn compare(partition: &Partition, nodes: &Nodes) -> Comparison {
    let Partition { replicas, isr, elr, unverified, outlines, copying, .. } = partition;
    let was_complete = |node: &&NodeId| partition.is_complete(**node) || unverified.contains(node);
    let needed = replicas.iter().filter(was_complete).count().min(2);
    if lacks_an_unfenced_outline(partition, nodes) || outlines.len() < needed {
        return Comparison::Wait;
    }
    let mut furthest_first =
        Vec::from_iter(replicas.iter().filter_map(|node| Some((*node, outlines.get(node)?))));
    furthest_first.retain(|(node, _)| !copying.contains(node));
    furthest_first.sort_by_key(|&(node, log)| {
        std::cmp::Reverse((log.reach(), nodes.is_unfenced(node), partition.is_complete(node)))
    });
    let mut complete = furthest_first.iter().filter(|(node, _)| partition.is_complete(*node));
    // A log that contains a complete log is complete too.
    let mut containing = complete
        .clone()
        .map(|own| *furthest_first.iter().find(|(_, other)| other.contains(own.1)).unwrap_or(own));
    let have_all_reported = isr.iter().chain(elr).all(|node| outlines.contains_key(node));
    match containing.find(|(_, log)| !log.is_damaged && !is_behind(partition, log)) {
        Some((node, _)) if !nodes.is_unfenced(node) => Comparison::Wait,
        Some((node, log)) if log.reach() == furthest_first[0].1.reach() => {
            Comparison::Elect { node, is_clean: true }
        }
        _ if !have_all_reported => Comparison::Wait,
        Some((node, _)) => Comparison::Elect { node, is_clean: complete.count() > 1 },
        // The last complete replica is kept even if it is damaged, because it can be repaired.
        None => match complete.find(|(_, log)| log.is_damaged) {
            Some(&(node, _)) if nodes.is_unfenced(node) => {
                Comparison::Elect { node, is_clean: true }
            }
            Some(_) => Comparison::Wait,
            None => Comparison::AllAreBehind,
        },
    }
}

/// Whether `log` lacks a record that any replica knows to be committed.
fn is_behind(partition: &Partition, log: &Outline) -> bool {
    let still_holds =
        |its: &&Outline| !partition.may_have_lost(its.epoch_before(its.high_watermark));
    partition.outlines.values().filter(still_holds).any(|other| log.is_behind(other))
}

/// Treats no replica as complete. The replica whose log reaches furthest will lead.
pub(super) fn await_all_claims(partition: &mut Partition) {
    (partition.leader, partition.isr, partition.elr) = (None, Vec::new(), Vec::new());
    for &node in &partition.replicas {
        partition.crashed.entry(node).or_default();
    }
}

/// Makes `node`, which is in the ISR or the ELR, the leader in a new leader epoch.
pub(super) fn elect(partition: &mut Partition, node: NodeId) {
    partition.isr.extend(partition.elr.extract_if(.., |other| *other == node));
    (partition.leader, partition.successor) = (Some(node), None);
    partition.leader_epoch += 1;
    partition.outlines.clear();
}

fn elect_after_comparison(partition: &mut Partition, node: NodeId, is_clean: bool, nodes: &Nodes) {
    let has_lost_records = |other: &&NodeId| {
        let outline = partition.outlines.get(other);
        **other != node && outline.is_some_and(|log| is_behind(partition, log))
    };
    let behind = Vec::from_iter(partition.elr.iter().filter(has_lost_records).copied());
    behind.into_iter().chain([node]).for_each(|node| partition.forget(node));
    let is_unheard = |other: &&NodeId| {
        let is_empty = partition.copying.contains(other);
        partition.unheard.contains(other) || !(is_empty || partition.outlines.contains_key(other))
    };
    partition.unheard = partition.replicas.iter().filter(is_unheard).copied().collect();
    partition.unheard.retain(|&other| other != node);
    if !partition.unheard.is_empty() && !is_broken(SafetyRule::NeverReuseEpochs) {
        // If the metadata is from an older copy too, an unheard replica may have records of the next
        // few epochs, or of those after another such skip. The broker epoch serves as a random number.
        let random = nodes.broker_epoch(node).map_or(0, |epoch| epoch.0 % SKIPPED_EPOCHS);
        partition.leader_epoch += (SKIPPED_EPOCHS + random) as i32;
    }
    partition.isr.push(node);
    elect(partition, node);
    if !is_clean {
        partition.unclean_epoch = Some(partition.leader_epoch);
    }
}

/// From now on, the log on `node` defines the partition. Records that it lacks are lost.
pub(super) fn elect_unclean(partition: &mut Partition, node: NodeId) {
    partition.forget(node);
    (partition.isr, partition.elr, partition.unverified) = (vec![node], Vec::new(), Vec::new());
    partition.crashed.clear();
    elect(partition, node);
    (partition.unclean_epoch, partition.disputed_by) = (Some(partition.leader_epoch), None);
}
