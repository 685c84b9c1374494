//! Who leads a partition whose leader is not live.
//!
//! A replica is *complete* if it has every record below the high watermark. Those that are
//! `in_sync` or `eligible` are, unless they have lost records that they had synced. One that was not
//! stopped cleanly may be on an earlier state of its disk, and cannot tell. So it is *unverified*
//! until it has been compared with another.
//!
//! | The replicas | Elected is |
//! |---|---|
//! | One has refused to cut committed records | Nobody |
//! | A complete one is live, and not unverified | The first such, in the order of `replicas` |
//! | A complete one is live, but unverified | The one that reaches furthest, by [`Partition::compare`] |
//! | One is complete, but away | Nobody |
//! | None is, but some were until they crashed | Once all of those have claimed, the one that reaches furthest |
//! | All that were complete have lost records | The same, among all replicas |
//! | The topic allows unclean elections | Any live replica, in place of waiting |
//!
//! The last three are unclean: records may be lost, so followers may cut below their high watermarks.

use super::partition::Rules;
use super::{NodeId, Nodes, Outline, Partition};
use crate::sabotage::{Rule, is_broken};

/// An election that has not heard every replica skips between so many leader epochs and twice as many.
const LEAP: u64 = 10_000;

/// What comes of comparing the replicas.
enum Verdict {
    Wait,
    /// `is_sure` is false if a replica has later records, which may or may not have been committed.
    Elect {
        node: NodeId,
        is_sure: bool,
    },
    AllAreBehind,
}

impl Partition {
    /// Whether the replicas are to say how their logs stand, so that one can be elected.
    pub(crate) fn awaits_outlines(&self, nodes: &Nodes) -> bool {
        let is_candidate = |&node: &NodeId| self.is_complete(node) && nodes.is_live(node);
        self.live_leader(nodes).is_none()
            && self.disputed_by.is_none()
            && self.unverified.iter().any(is_candidate)
    }

    /// Whether an unclean election may have taken back a committed record of this epoch.
    pub(crate) fn may_have_lost(&self, epoch: Option<i32>) -> bool {
        epoch < self.unclean_epoch
    }

    pub(super) fn find_leader(&mut self, rules: &Rules<'_>) {
        let nodes = rules.nodes;
        let first_of = |set: &[NodeId]| {
            let is_fit = |node: &NodeId| nodes.is_live(*node) && !self.unverified.contains(node);
            self.replicas.iter().copied().find(|node| set.contains(node) && is_fit(node))
        };
        let complete = first_of(&self.in_sync).or_else(|| first_of(&self.eligible));
        if let Some(node) = complete.filter(|_| self.disputed_by.is_none()) {
            return self.elect(node);
        }
        if self.awaits_outlines(nodes) {
            match self.compare(nodes) {
                Verdict::Elect { node, is_sure } => {
                    return self.elect_verified(node, is_sure, nodes);
                }
                Verdict::AllAreBehind => self.await_all_claims(),
                // Even where unclean elections are allowed, those who are up are worth hearing.
                Verdict::Wait if self.lacks_a_live_outline(nodes) => return,
                Verdict::Wait => {}
            }
        }
        let furthest =
            self.crashed.iter().max_by_key(|&(&node, claim)| (claim, nodes.is_live(node)));
        let all_have_claimed = self.crashed.len() == 1
            || self.crashed.values().all(Option::is_some)
            || is_broken(Rule::WaitForAllClaims);
        let is_due = self.awaits_claims() && all_have_claimed && self.disputed_by.is_none();
        let furthest = furthest.map(|(&node, _)| node).filter(|&node| nodes.is_live(node));
        if let Some(node) = furthest.filter(|_| is_due) {
            self.elect_unclean(node);
        } else if (rules.unclean_election || is_broken(Rule::ElectOnlyComplete))
            && let Some(node) = self.best(nodes)
        {
            self.elect_unclean(node);
        }
    }

    fn lacks_a_live_outline(&self, nodes: &Nodes) -> bool {
        self.replicas.iter().any(|node| nodes.is_live(*node) && !self.outlines.contains_key(node))
    }

    /// If one replica is on an earlier state of its disk, any second that was in sync shows that.
    /// So it waits for a second, unless no other was complete.
    fn compare(&self, nodes: &Nodes) -> Verdict {
        let was_complete =
            |node: &&NodeId| self.is_complete(**node) || self.unverified.contains(node);
        let needed = self.replicas.iter().filter(was_complete).count().min(2);
        if self.lacks_a_live_outline(nodes) || self.outlines.len() < needed {
            return Verdict::Wait;
        }
        let mut furthest_first = Vec::from_iter(
            self.replicas.iter().filter_map(|node| Some((*node, self.outlines.get(node)?))),
        );
        furthest_first.retain(|(node, _)| !self.copying.contains(node));
        furthest_first.sort_by_key(|&(node, log)| {
            std::cmp::Reverse((log.reach(), nodes.is_live(node), self.is_complete(node)))
        });
        let mut complete = furthest_first.iter().filter(|(node, _)| self.is_complete(*node));
        // A log that contains a complete one is complete too.
        let mut containing = complete.clone().map(|own| {
            *furthest_first.iter().find(|(_, other)| other.contains(own.1)).unwrap_or(own)
        });
        let are_all_heard =
            self.in_sync.iter().chain(&self.eligible).all(|node| self.outlines.contains_key(node));
        match containing.find(|(_, log)| !log.is_damaged && !self.is_behind(log)) {
            Some((node, _)) if !nodes.is_live(node) => Verdict::Wait,
            Some((node, log)) if log.reach() == furthest_first[0].1.reach() => {
                Verdict::Elect { node, is_sure: true }
            }
            _ if !are_all_heard => Verdict::Wait,
            Some((node, _)) => Verdict::Elect { node, is_sure: complete.count() > 1 },
            // The last complete replica is not given up for being damaged, since it can be repaired.
            None => match complete.find(|(_, log)| log.is_damaged) {
                Some(&(node, _)) if nodes.is_live(node) => Verdict::Elect { node, is_sure: true },
                Some(_) => Verdict::Wait,
                None => Verdict::AllAreBehind,
            },
        }
    }

    /// Whether `log` lacks a record that any replica knows to be committed.
    fn is_behind(&self, log: &Outline) -> bool {
        let still_holds =
            |its: &&Outline| !self.may_have_lost(its.epoch_before(its.high_watermark));
        self.outlines.values().filter(still_holds).any(|other| log.is_behind(other))
    }

    /// The live replica that probably has most.
    pub(super) fn best(&self, nodes: &Nodes) -> Option<NodeId> {
        let live = self.replicas.iter().copied().rev().filter(|&node| nodes.is_live(node));
        live.max_by_key(|node| {
            let outlined = self.outlines.get(node).map(Outline::reach);
            let claimed = self.crashed.get(node);
            (self.disputed_by == Some(*node), !self.copying.contains(node), outlined, claimed)
        })
    }

    /// No replica can be taken for complete, so the one that has most will lead.
    pub(super) fn await_all_claims(&mut self) {
        (self.leader, self.in_sync, self.eligible) = (None, Vec::new(), Vec::new());
        self.replicas.iter().for_each(|&node| _ = self.crashed.entry(node).or_default());
    }

    pub(super) fn elect(&mut self, node: NodeId) {
        self.in_sync.extend(self.eligible.extract_if(.., |other| *other == node));
        (self.leader, self.epoch, self.successor) = (Some(node), self.epoch + 1, None);
        self.outlines.clear();
    }

    fn elect_verified(&mut self, node: NodeId, is_sure: bool, nodes: &Nodes) {
        let is_behind = |other: &&NodeId| {
            **other != node && self.outlines.get(other).is_some_and(|log| self.is_behind(log))
        };
        let behind = Vec::from_iter(self.eligible.iter().filter(is_behind).copied());
        behind.into_iter().chain([node]).for_each(|node| self.forget(node));
        let is_unheard = |other: &&NodeId| {
            let is_empty = self.copying.contains(other);
            self.unheard.contains(other) || !(is_empty || self.outlines.contains_key(other))
        };
        self.unheard = self.replicas.iter().filter(is_unheard).copied().collect();
        self.unheard.retain(|&other| other != node);
        if !self.unheard.is_empty() && !is_broken(Rule::NeverReuseEpochs) {
            // If the metadata has gone back too, such a replica has records of the next few epochs,
            // or of those after another leap. A run is a random number.
            let chance = nodes.run_of(node).map_or(0, |run| run.0 % LEAP);
            self.epoch += (LEAP + chance) as i32;
        }
        self.in_sync.push(node);
        self.elect(node);
        self.unclean_epoch = (!is_sure).then_some(self.epoch).or(self.unclean_epoch);
    }

    /// From now on, the partition is what this replica has.
    pub(super) fn elect_unclean(&mut self, node: NodeId) {
        self.forget(node);
        (self.in_sync, self.eligible, self.unverified) = (vec![node], Vec::new(), Vec::new());
        self.crashed.clear();
        self.elect(node);
        (self.unclean_epoch, self.disputed_by) = (Some(self.epoch), None);
    }
}
