//! The nodes, the network between them, the consensus and the controller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chiplog_log::{Id, Timestamp};
use fastrand::Rng;

use super::history::{Flaw, History};
use super::node::Node;
use crate::{Command, Controller, Layout, Metadata, NodeId, PartitionId, Run, Timing};

pub const STEP: Duration = Duration::from_millis(25);
pub const TIMING: Timing =
    Timing { session: Duration::from_millis(400), rebalance: Some(Duration::from_secs(3)) };
const STEPS: u64 = 1500;

#[derive(Clone)]
pub enum Message {
    /// To a leader, from this run of a follower.
    Position(NodeId, Run, Bytes),
    /// To this run of a follower.
    Delivery(NodeId, Run, Bytes),
    Beat(Run),
    Propose(Command),
}

pub struct World {
    pub rng: Rng,
    pub step: u64,
    origin: Instant,
    /// Whether the topics are `cached`.
    pub caches: bool,
    pub nodes: Vec<Node>,
    /// Every state that the metadata has had.
    pub states: Vec<Arc<Metadata>>,
    controller: Option<(NodeId, Controller)>,
    /// By when they arrive, each with its sender.
    in_flight: BTreeMap<(u64, u64), (NodeId, Message)>,
    sent: u64,
    /// From whom to whom nothing gets through.
    pub cut: BTreeSet<(NodeId, NodeId)>,
    pub histories: BTreeMap<PartitionId, History>,
    pub faults: usize,
    pub is_calm: bool,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let count = if seed % 5 == 4 { 4 } else { 3 };
        Self {
            rng: Rng::with_seed(seed),
            step: 0,
            origin: Instant::now(),
            caches: seed % 2 == 1,
            nodes: (0..count).map(|id| Node::new(NodeId(id))).collect(),
            states: vec![Arc::default()],
            controller: None,
            in_flight: BTreeMap::new(),
            sent: 0,
            cut: BTreeSet::new(),
            histories: BTreeMap::new(),
            faults: 0,
            is_calm: true,
        }
    }

    pub fn run(&mut self) -> Result<(), Flaw> {
        let count = self.nodes.len();
        self.until("every node is live", |world| {
            (0..count).all(|id| world.latest().nodes.is_live(NodeId(id as i32)))
        })?;
        for (index, policy) in (0..).zip(["delete", "compact"]) {
            let configs = [("cleanup.policy".into(), policy.into())].into();
            let (id, layout) = (Id([index; 16]), Layout::Even { partitions: 1, replicas: 3 });
            self.commit(Command::CreateTopic { name: policy.into(), id, layout, configs });
            self.histories.insert(PartitionId { topic: id, index: 0 }, History::default());
        }
        self.is_calm = false;
        for _ in 0..STEPS {
            self.misbehave();
            self.advance()?;
        }
        (self.is_calm, self.cut) = (true, BTreeSet::new());
        self.nodes.iter_mut().for_each(Node::calm);
        self.until("every replica has caught up", Self::has_converged)?;
        let replicas = self.nodes.iter().flat_map(Node::replicas);
        replicas
            .into_iter()
            .try_for_each(|r| self.histories.get_mut(&r.id()).unwrap().check(r.log()))
    }

    fn until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) -> Result<(), Flaw> {
        for _ in 0..4 * STEPS {
            self.advance()?;
            if is_done(self) {
                return Ok(());
            }
        }
        let partitions: Vec<_> = self.latest().partitions().map(|(.., p)| p.clone()).collect();
        let logs: Vec<_> = self.nodes.iter().flat_map(Node::replicas).map(|r| r.log()).collect();
        Err(Flaw::Stuck(format!("never: {what}; {partitions:?}; {logs:?}")))
    }

    fn has_converged(&self) -> bool {
        let latest = self.latest();
        self.nodes.iter().all(|node| node.has_applied(self.states.len() - 1))
            && latest.partitions().all(|(id, _, partition)| {
                let replicas = self.nodes.iter().flat_map(Node::replicas).filter(|r| r.id() == id);
                let ends: Vec<_> = replicas.map(|replica| replica.log().ends()).collect();
                partition.in_sync.len() == partition.replicas.len()
                    && partition.moving.is_none()
                    && ends.len() == partition.replicas.len()
                    && ends.iter().all(|e| (e.high_watermark, e.end) == (ends[0].end, ends[0].end))
            })
    }

    fn advance(&mut self) -> Result<(), Flaw> {
        self.step += 1;
        while let Some(entry) = self.in_flight.first_entry().filter(|e| e.key().0 <= self.step) {
            let (from, message) = entry.remove();
            match message {
                Message::Position(to, ..) | Message::Delivery(to, ..) => {
                    self.with_node(to, |node, world| node.receive(from, message, world))?
                }
                Message::Propose(command) if self.controller.is_some() => self.commit(command),
                Message::Propose(_) => {}
                Message::Beat(run) => {
                    let now = self.now();
                    self.controller.iter_mut().for_each(|(_, c)| c.hear(from, run, now))
                }
            }
        }
        self.control();
        let ids: Vec<_> = self.nodes.iter().map(|node| node.id).collect();
        ids.into_iter().try_for_each(|id| self.with_node(id, Node::work))
    }

    pub fn with_node<T>(&mut self, id: NodeId, work: impl FnOnce(&mut Node, &mut Self) -> T) -> T {
        let mut node = self.nodes.remove(id.0 as usize);
        let result = work(&mut node, self);
        self.nodes.insert(id.0 as usize, node);
        result
    }

    /// The controller is on a node that a majority can talk with.
    fn control(&mut self) {
        let up: Vec<_> = self.nodes.iter().filter(|node| node.is_running()).map(|n| n.id).collect();
        let can_lead = |id: &NodeId| {
            up.contains(id)
                && 2 * up.iter().filter(|&&n| self.can_talk(*id, n)).count() > self.nodes.len()
        };
        let (now, leader) = (self.now(), self.controller.as_ref().map(|&(id, _)| id));
        if !leader.as_ref().is_some_and(can_lead) {
            let heir = up.iter().copied().find(can_lead);
            self.controller = heir.map(|id| (id, Controller::new(id, TIMING, None, now)));
        }
        let latest = self.latest();
        if let Some((id, controller)) = &mut self.controller {
            let (id, commands) = (*id, controller.decide(&latest, now));
            commands.into_iter().for_each(|command| self.send(id, Message::Propose(command)));
        }
    }

    fn can_talk(&self, a: NodeId, b: NodeId) -> bool {
        !self.cut.contains(&(a, b)) && !self.cut.contains(&(b, a))
    }

    pub fn hears_controller(&self, node: NodeId) -> bool {
        self.controller.as_ref().is_some_and(|&(leader, _)| self.can_talk(node, leader))
    }

    pub fn commit(&mut self, command: Command) {
        let mut next = Metadata::clone(&self.latest());
        if next.apply(command).is_ok() && next != *self.latest() {
            self.states.push(Arc::new(next));
        }
    }

    pub fn send(&mut self, from: NodeId, message: Message) {
        let gets_through = match message {
            Message::Position(to, ..) | Message::Delivery(to, ..) => {
                !self.cut.contains(&(from, to))
            }
            Message::Beat(_) | Message::Propose(_) => self.hears_controller(from),
        };
        let copies = match self.rng.u8(..30) {
            _ if !gets_through => 0,
            0 if !self.is_calm => 0,
            1 if !self.is_calm => 2,
            _ => 1,
        };
        for _ in 0..copies {
            let longest = if !self.is_calm && self.rng.u8(..25) == 0 { 200 } else { 2 };
            self.sent += 1;
            self.in_flight.insert(
                (self.step + self.rng.u64(1..=longest), self.sent),
                (from, message.clone()),
            );
        }
    }

    pub fn latest(&self) -> Arc<Metadata> {
        self.states[self.states.len() - 1].clone()
    }

    pub fn now(&self) -> Instant {
        self.origin + STEP * self.step as u32
    }

    pub fn clock(&self) -> Timestamp {
        Timestamp(1_000_000).plus(STEP * self.step as u32)
    }

    /// True once in so many times.
    pub fn once_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }
}
