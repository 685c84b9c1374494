//! One partition: where it lives, and which replicas are in sync. `election.rs` says who leads.
//!
//! A leader that is live gives way only by a *handover*: the partition names a `successor`, the
//! leader stops taking writes, and once its followers have all of them it asks for the election.

use std::collections::BTreeMap;

use chiplog_log::Id;
use serde::{Deserialize, Serialize};

use super::{Change, Metadata, NodeId, Nodes, Outline, Reach, Refusal, Run, Topic};
use crate::sabotage::{Rule, is_broken};

/// Names a partition for good, whatever topics come and go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct PartitionId {
    pub topic: Id,
    pub index: u32,
}

/// One partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Partition {
    /// Its nodes, the preferred leader first. During a move, both the new and the old.
    pub replicas: Vec<NodeId>,
    /// It is in sync. It may be away, if no other can take over: see [`live_leader`](Self::live_leader).
    pub leader: Option<NodeId>,
    /// Rises with each election, and whenever offsets may come to be used again or a copy begins.
    pub epoch: i32,
    /// Rises with every change.
    pub version: u64,
    /// The replicas that the high watermark waits for.
    pub in_sync: Vec<NodeId>,
    /// Those that left when too few remained for the high watermark to move.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub eligible: Vec<NodeId>,
    /// Those that were complete until a crash that may have cost them records, with their claims.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub crashed: BTreeMap<NodeId, Option<Reach>>,
    /// Those that were complete until a crash, and have not been compared with another since.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unverified: Vec<NodeId>,
    /// What replicas have said of their logs in this epoch, for that comparison.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outlines: BTreeMap<NodeId, Outline>,
    /// Those that such a comparison went on without, until they are in sync. They may have had more.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unheard: Vec<NodeId>,
    /// The epoch that began with the last unclean election.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unclean_epoch: Option<i32>,
    /// The replica that has committed records which the last leader lacked. Only an unclean election helps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disputed_by: Option<NodeId>,
    /// The replica that the leader is handing over to. It is live and in sync.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<NodeId>,
    /// Those that are being copied from nothing, until they are in sync.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copying: Vec<NodeId>,
    /// Whether it has ever had more than one replica, so that its log may have been a follower's.
    pub shared: bool,
    /// How many replicas it had where it came from, until it is first moved. Otherwise 0.
    #[serde(skip_serializing_if = "is_zero")]
    pub wanted: usize,
    /// The move that is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moving: Option<Box<Move>>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// A reassignment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Move {
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
}

/// What decisions about a partition depend on, besides itself.
pub(super) struct Rules<'a> {
    pub nodes: &'a Nodes,
    min_in_sync: Option<usize>,
    pub unclean_election: bool,
    hands_over: bool,
}

impl<'a> Rules<'a> {
    pub fn new(metadata: &'a Metadata, topic: &Topic) -> Self {
        let Metadata { nodes, defaults, configs, .. } = metadata;
        let config = |name| topic.configs.get(name).or(configs.get(name));
        let min_in_sync = config("min.insync.replicas").and_then(|n| n.parse().ok());
        let unclean = config("unclean.leader.election.enable");
        Self {
            nodes,
            min_in_sync: min_in_sync.or(defaults.min_in_sync),
            unclean_election: unclean.map_or(defaults.unclean_election, |flag| flag == "true"),
            hands_over: metadata.is_migrated() && !is_broken(Rule::HandOverBeforeElecting),
        }
    }

    /// The leader that must hand over before another leads.
    fn incumbent(&self, partition: &Partition) -> Option<NodeId> {
        partition.live_leader(self.nodes).filter(|_| self.hands_over)
    }

    pub fn min_in_sync(&self, factor: usize) -> usize {
        self.min_in_sync.map_or(factor / 2 + 1, |wanted| wanted.min(factor))
    }
}

impl Partition {
    /// `None` if none of the nodes is live.
    pub(super) fn new(replicas: Vec<NodeId>, nodes: &Nodes) -> Option<Self> {
        let in_sync: Vec<_> = replicas.iter().copied().filter(|&n| nodes.is_live(n)).collect();
        let (leader, shared) = (Some(*in_sync.first()?), replicas.len() > 1);
        Some(Self { leader, shared, replicas, in_sync, ..Self::default() })
    }

    /// The node that serves it, if any does.
    pub fn live_leader(&self, nodes: &Nodes) -> Option<NodeId> {
        self.leader.filter(|&leader| nodes.is_live(leader))
    }

    /// How many replicas it has, not counting those that a move is adding.
    pub fn replication_factor(&self) -> usize {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.from).len()
    }

    /// Whether the replica on `node` has every record below the high watermark.
    pub(crate) fn is_complete(&self, node: NodeId) -> bool {
        self.in_sync.contains(&node) || self.eligible.contains(&node)
    }

    /// Whether the replica on `node` could take over.
    fn is_ready(&self, node: NodeId, nodes: &Nodes) -> bool {
        self.in_sync.contains(&node) && nodes.is_live(node)
    }

    /// Whether the replica on `node` may be discarded: another is complete.
    pub(crate) fn can_spare(&self, node: NodeId) -> bool {
        self.in_sync.iter().chain(&self.eligible).any(|&other| other != node)
    }

    /// Whether it waits for the claims of the replicas that crashed.
    pub(crate) fn awaits_claims(&self) -> bool {
        self.in_sync.is_empty() && self.eligible.is_empty()
    }

    pub(super) fn change(&mut self, change: Change, rules: &Rules<'_>) -> Result<(), Refusal> {
        let nodes = rules.nodes;
        match change {
            Change::InSync { version, members } if version == self.version => {
                self.set_in_sync(&members, nodes)?;
                if self.in_sync.len() >= rules.min_in_sync(self.replication_factor()) {
                    // Enough are complete and alive, so their logs are of no more interest.
                    self.crashed.clear();
                    self.unverified.clear();
                }
            }
            Change::Discard { epoch, node }
                if epoch == self.epoch && self.replicas.contains(&node) && self.can_spare(node) =>
            {
                self.lose(node)
            }
            Change::Claim { epoch, node, run, reach }
                if epoch == self.epoch
                    && self.awaits_claims()
                    && nodes.run_of(node) == Some(run) =>
            {
                *self.crashed.get_mut(&node).ok_or(Refusal::Stale)? = Some(reach)
            }
            Change::Outline { epoch, node, run, log }
                if epoch == self.epoch
                    && self.awaits_outlines(nodes)
                    && self.replicas.contains(&node)
                    && nodes.run_of(node) == Some(run) =>
            {
                self.outlines.insert(node, log);
            }
            Change::Dispute { epoch, node, last_epoch }
                if epoch == self.epoch && self.replicas.contains(&node) =>
            {
                (self.disputed_by, self.leader) = (Some(node), None);
                self.epoch = epoch.max(last_epoch) + 1;
            }
            Change::HandOver { version } if version == self.version => {
                self.elect(self.successor.ok_or(Refusal::Stale)?)
            }
            Change::InSync { .. }
            | Change::Discard { .. }
            | Change::Claim { .. }
            | Change::Outline { .. }
            | Change::Dispute { .. }
            | Change::HandOver { .. } => return Err(Refusal::Stale),
            Change::ElectPreferred => match self.replicas[0] {
                first if self.live_leader(nodes) == Some(first) => {
                    return Err(Refusal::ElectionNotNeeded);
                }
                first if !self.is_ready(first, nodes) || self.disputed_by.is_some() => {
                    return Err(Refusal::NoCandidate);
                }
                first if rules.incumbent(self).is_some() => self.successor = Some(first),
                first => self.elect(first),
            },
            Change::ElectUnclean if self.live_leader(nodes).is_some() => {
                return Err(Refusal::ElectionNotNeeded);
            }
            Change::ElectUnclean => {
                self.elect_unclean(self.best(nodes).ok_or(Refusal::NoCandidate)?)
            }
            Change::Reassign(Some(to)) => {
                nodes.check(&to)?;
                self.begin_move(to, rules.incumbent(self))?
            }
            Change::Reassign(None) => {
                let from = self.moving.as_ref().ok_or(Refusal::NotMoving)?.from.clone();
                self.check_kept(&from)?;
                match rules.incumbent(self).filter(|leader| !from.contains(leader)) {
                    Some(leader) => self.begin_move(from, Some(leader))?,
                    None => self.end_move(from),
                }
            }
        }
        Ok(())
    }

    /// A newcomer that has died or restarted since the leader saw it is left out. The version
    /// rises all the same, which is how the leader learns that no copy of its proposal can still apply.
    fn set_in_sync(&mut self, members: &[(NodeId, Run)], nodes: &Nodes) -> Result<(), Refusal> {
        let is_current =
            |node| nodes.run_of(node).is_some_and(|run| members.contains(&(node, run)));
        if !self.leader.is_some_and(is_current) {
            return Err(Refusal::Stale);
        }
        let stays = |node| members.iter().any(|&(member, _)| member == node);
        let is_member = |&node: &NodeId| match self.in_sync.contains(&node) {
            true => stays(node),
            false => is_current(node) && nodes.is_live(node),
        };
        let in_sync = self.replicas.iter().copied().filter(is_member).collect();
        self.eligible.extend(std::mem::replace(&mut self.in_sync, in_sync));
        self.eligible.retain(|node| !self.in_sync.contains(node));
        for set in [&mut self.copying, &mut self.unverified, &mut self.unheard] {
            set.retain(|node| !self.in_sync.contains(node));
        }
        self.crashed.retain(|node, _| !self.in_sync.contains(node));
        Ok(())
    }

    /// The `incumbent` stays until it has handed over, even if an earlier move brought it in.
    pub(super) fn begin_move(
        &mut self,
        to: Vec<NodeId>,
        incumbent: Option<NodeId>,
    ) -> Result<(), Refusal> {
        let from = self.moving.as_ref().map_or(&self.replicas, |moving| &moving.from).clone();
        let leaving = from.iter().filter(|node| !to.contains(node));
        let mut both: Vec<_> = to.iter().chain(leaving).copied().collect();
        both.extend(incumbent.filter(|leader| !to.contains(leader) && !from.contains(leader)));
        self.check_kept(&both)?;
        let added: Vec<_> = both.iter().filter(|node| !self.replicas.contains(node)).collect();
        self.epoch += i32::from(!added.is_empty());
        (self.shared, self.wanted) = (self.shared || both.len() > 1, 0);
        self.copying.extend(added);
        self.end_move(both);
        self.moving = Some(Box::new(Move { from, to }));
        Ok(())
    }

    fn check_kept(&self, kept: &[NodeId]) -> Result<(), Refusal> {
        let drops = self.replicas.iter().any(|node| !kept.contains(node));
        if drops && !kept.iter().any(|&node| self.is_complete(node)) {
            return Err(Refusal::Assignment(
                "that would drop every replica that is in sync".into(),
            ));
        }
        Ok(())
    }

    fn end_move(&mut self, replicas: Vec<NodeId>) {
        for node in std::mem::replace(&mut self.replicas, replicas) {
            if !self.replicas.contains(&node) {
                self.forget(node);
            }
        }
        self.unheard.retain(|node| self.replicas.contains(node));
        self.moving = None;
    }

    pub(super) fn forget(&mut self, node: NodeId) {
        for set in [&mut self.in_sync, &mut self.eligible, &mut self.copying, &mut self.unverified]
        {
            set.retain(|&other| other != node);
        }
        self.crashed.remove(&node);
        self.outlines.remove(&node);
        self.leader.take_if(|leader| *leader == node);
    }

    /// The replica on `node` has nothing that can be trusted.
    pub(super) fn lose(&mut self, node: NodeId) {
        if !self.replicas.contains(&node) {
            return;
        }
        if is_broken(Rule::BlankIsIncomplete) {
            return;
        }
        self.forget(node);
        self.copying.push(node);
        // What the leader knows of its progress is void in a new epoch.
        self.epoch += i32::from(self.leader.is_some());
        if self.awaits_claims() && self.crashed.is_empty() {
            self.await_all_claims();
        }
    }

    /// `node` was not stopped cleanly. If it was `caching`, it may lack records that it vouched for.
    pub(super) fn crash(&mut self, node: NodeId, caching: bool) {
        if caching && self.is_complete(node) && !is_broken(Rule::CachedCrashIsDoubtful) {
            self.forget(node);
            self.crashed.insert(node, None);
        } else if self.leader == Some(node) {
            // Followers may have what it had not synced.
            self.epoch += 1;
        }
    }

    /// `node` was not stopped cleanly, so its directory may be an earlier copy. If it `is_known` to
    /// be one, its [crash](Self::crash) has made it incomplete already.
    pub(super) fn doubt(&mut self, node: NodeId, is_known: bool) {
        if self.replicas.len() == 1 || is_broken(Rule::VerifyAfterCrash) {
            return;
        }
        if is_known && self.crashed.contains_key(&node) && self.awaits_claims() {
            self.await_all_claims();
        } else if self.is_complete(node) && !self.unverified.contains(&node) {
            self.unverified.push(node);
            self.leader.take_if(|leader| *leader == node);
        }
    }

    pub(super) fn withdraw_claim(&mut self, node: NodeId) {
        self.outlines.remove(&node);
        self.crashed.entry(node).and_modify(|claim| *claim = None);
    }

    /// Draws the consequences of how the nodes stand.
    pub(super) fn settle(&mut self, rules: &Rules<'_>) {
        let nodes = rules.nodes;
        if let Some(Move { from, to }) = self.moving.as_deref() {
            let is_ready = |node: &&NodeId| self.is_ready(**node, nodes);
            if to.iter().all(|node| from.contains(node) || is_ready(&node))
                && to.iter().filter(is_ready).count() >= rules.min_in_sync(to.len())
            {
                match rules.incumbent(self).is_some_and(|leader| !to.contains(&leader)) {
                    true => self.successor = to.iter().find(is_ready).copied(),
                    false => self.end_move(to.clone()),
                }
            }
        }
        if self.live_leader(nodes).is_none() {
            self.find_leader(rules);
        }
        let has_leader = self.live_leader(nodes).is_some();
        self.successor = self.successor.filter(|&node| has_leader && self.is_ready(node, nodes));
        let is_away = |node: &mut NodeId| !nodes.is_live(*node) && self.leader != Some(*node);
        self.eligible.extend(self.in_sync.extract_if(.., is_away));
        if self.in_sync.len() >= rules.min_in_sync(self.replication_factor()) {
            self.eligible.clear();
        }
    }
}
