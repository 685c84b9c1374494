//! The nodes, their clients and the time, and what must hold at the end.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use chiplog_bucket::faulty::FaultyStore;
use chiplog_coordinator::{OFFSETS, TRANSACTIONS, Version};
use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use fastrand::Rng;

use super::faults::Fault;
use super::history::{Flaw, History};
use super::network::{Link, Message, Network};
use super::node::{Ending, Node};
use super::restores::Restores;
use super::shares::Queue;
use super::source::Source;
use super::tiers::rejoin;
use super::transactor::Transactor;
use crate::{Applied, Command, Layout, NodeId, PartitionId, Timing};

/// The simulation's tick. A message takes one step to arrive.
pub const STEP: Duration = Duration::from_millis(50);
/// The default session, but leadership goes back more often.
pub const TIMING: Timing =
    Timing { session: Duration::from_secs(2), rebalance: Some(Duration::from_secs(8)) };

const fn partition(topic: u8, index: u32) -> PartitionId {
    PartitionId { topic: Id([topic; 16]), index }
}

pub const PLAIN: PartitionId = partition(0, 0);
pub const COMPACTED: PartitionId = partition(1, 0);
/// The transaction coordinator's partition.
pub const STATES: PartitionId = partition(2, 0);
/// Only a cluster with a bucket has this. One group commits there how far it has read `PLAIN`.
pub const COMMITS: PartitionId = partition(4, 0);
/// Only the worlds of `mirrors.rs` have this.
pub const MIRRORED: PartitionId = partition(6, 0);
/// The same for `shares.rs`. It stores the share group.
pub const SHARES: PartitionId = partition(7, 0);
pub const ORDERS: [PartitionId; 2] = [partition(3, 0), partition(3, 1)];

pub fn steps(span: Duration) -> u64 {
    (span.as_millis() / STEP.as_millis()) as u64
}

#[derive(Clone)]
pub struct Setup {
    pub seed: u64,
    pub nodes: usize,
    /// Whether the topics are `cached`.
    pub caches: bool,
    pub has_bucket: bool,
    /// Whether nodes are often late for the rounds of restore points, of which there are then few.
    pub has_laggards: bool,
    pub transactions: Version,
    pub faults: Vec<Fault>,
    /// For how many steps faults are injected.
    pub steps: u64,
    /// Without them, the nodes have only the metadata.
    pub has_logs: bool,
    /// Little, so that nodes fall behind far enough to need a snapshot.
    pub least_log_growth: usize,
}

impl Setup {
    pub fn with(seed: u64, faults: &[Fault]) -> Self {
        let (transactions, faults) = (Version::One, faults.into());
        Self {
            seed,
            nodes: 3,
            caches: false,
            has_bucket: false,
            has_laggards: true,
            transactions,
            faults,
            steps: 2000,
            has_logs: true,
            least_log_growth: 8 << 10,
        }
    }

    /// Each seed has only some kinds of fault, since one kind can hide what another would show.
    pub fn of(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let kinds: &[_] = if seed % 8 == 7 { &Fault::PLANNED } else { &Fault::ALL };
        let count = rng.usize(3..=kinds.len());
        let mut setup = Self {
            nodes: rng.choice([3, 3, 3, 3, 4, 4, 5, 6]).unwrap(),
            caches: rng.u8(..3) == 0,
            has_bucket: seed % 3 == 1,
            has_laggards: seed % 12 == 1,
            transactions: if rng.u8(..3) == 0 { Version::Two } else { Version::One },
            ..Self::with(seed, &rng.choose_multiple(kinds.iter().copied(), count))
        };
        if seed % 5 == 2 {
            setup.faults.extend(if setup.is_all_planned() {
                &[Fault::MoveLog][..]
            } else {
                &Fault::OF_DISKS
            });
        }
        setup
    }

    /// Whether each node has two data directories.
    pub fn has_two_disks(&self) -> bool {
        self.faults.iter().any(|fault| matches!(fault, Fault::FailedDisk | Fault::MoveLog))
    }

    /// Six nodes are in three racks.
    pub fn rack_of(&self, node: NodeId) -> Option<String> {
        (self.nodes == 6).then(|| (node.0 / 2).to_string())
    }

    /// Whether a topic that was restored is deleted and purged again.
    pub fn purges(&self) -> bool {
        self.seed.is_multiple_of(2)
    }

    pub fn is_all_planned(&self) -> bool {
        self.faults.iter().all(|fault| Fault::PLANNED.contains(fault) || *fault == Fault::MoveLog)
    }
}

pub struct World {
    pub setup: Setup,
    pub rng: Rng,
    pub step: u64,
    origin: Instant,
    pub nodes: Vec<Node>,
    pub network: Network,
    pub bucket: FaultyStore,
    /// The latest metadata that any node has followed.
    pub latest: Applied,
    pub slowest_sync: Duration,
    pub histories: BTreeMap<PartitionId, History>,
    pub transactor: Transactor,
    pub restores: Restores,
    pub source: Source,
    pub queue: Queue,
    pub has_writers: bool,
    pub begins_transactions: bool,
    /// Whether the faults are such that a replica which lacks committed records may be elected.
    pub expects_stale_leader: bool,
    /// Whether replicas are checked against what clients were told.
    pub is_checked: bool,
    pub faults: u64,
    pub moved_logs: u64,
    /// Whether it prints what happens, as it does for a single seed.
    is_told: bool,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        Self {
            rng: Rng::with_seed(setup.seed),
            step: 0,
            origin: Instant::now(),
            nodes: (0..setup.nodes).map(|id| Node::new(NodeId(id as i32))).collect(),
            network: Network::default(),
            bucket: FaultyStore::new(setup.seed),
            latest: Applied::default(),
            slowest_sync: Duration::ZERO,
            histories: BTreeMap::new(),
            transactor: Transactor::new(setup.transactions),
            restores: Restores::default(),
            source: Source::default(),
            queue: Queue::default(),
            has_writers: false,
            begins_transactions: false,
            expects_stale_leader: false,
            is_checked: true,
            faults: 0,
            moved_logs: 0,
            is_told: super::number("CHIPLOG_SEED").is_some(),
            setup,
        }
    }

    pub fn run(&mut self) -> Result<(), Flaw> {
        self.form()?;
        self.bucket.state.lock().rate = [0, 3, 10][self.setup.seed as usize / 3 % 3];
        for _ in 0..self.setup.steps {
            self.misbehave();
            self.restore_now_and_then()?;
            self.advance()?;
        }
        self.recover()?;
        self.conclude()
    }

    /// Ends the faults, and waits for writes. Disks stay as slow as they are, and clocks as wrong.
    pub fn recover(&mut self) -> Result<(), Flaw> {
        self.network.heal();
        // The last complete replica waits for a restart if a sync has failed.
        for id in self.ids() {
            if self.node(id).replicas().any(|replica| replica.log().failure().is_some()) {
                self.end(id, Ending::Kill);
            }
        }
        self.nodes.iter_mut().for_each(Node::calm);
        self.bucket.state.lock().rate = 0;
        self.await_writes(Duration::from_secs(60) + 120 * self.slowest_sync)
    }

    /// Has the nodes form a cluster with the topics, and the clients begin.
    pub fn form(&mut self) -> Result<(), Flaw> {
        self.until("the cluster forms", Duration::from_secs(10), Self::are_whole)?;
        let create = |name: &str, of: PartitionId, partitions, configs: &[(&str, &str)]| {
            let configs =
                configs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
            let layout = Layout::Even { partitions, replicas: 3 };
            Command::CreateTopic { name: name.into(), id: of.topic, layout, configs }
        };
        let compact = ("cleanup.policy", "compact");
        self.nodes[0].process.as_ref().unwrap().propose(vec![
            create("plain", PLAIN, 1, &[]),
            create("compacted", COMPACTED, 1, &[compact]),
            create(TRANSACTIONS, STATES, 1, &[compact, ("durability", "synced")]),
            create("orders", ORDERS[0], 2, &[]),
        ]);
        if self.setup.has_bucket {
            let commits = create(OFFSETS, COMMITS, 1, &[compact, ("durability", "synced")]);
            self.nodes[0].process.as_ref().unwrap().propose(vec![commits]);
        }
        (self.has_writers, self.begins_transactions) = (true, true);
        self.await_writes(Duration::from_secs(30))
    }

    /// Runs until each kind of client has had a write acknowledged.
    pub fn await_writes(&mut self, patience: Duration) -> Result<(), Flaw> {
        let counts = |world: &Self| {
            let acknowledged =
                |id| world.histories.get(id).map_or(0, |history| history.acknowledged);
            [acknowledged(&PLAIN), acknowledged(&COMPACTED), world.transactor.ended()]
        };
        let before = counts(self);
        self.until("writes resume", patience, |world| {
            counts(world).iter().zip(before).all(|(now, then)| *now > then)
        })
    }

    /// Ends the faults and the writes, and checks every replica against what the clients were told.
    pub fn conclude(&mut self) -> Result<(), Flaw> {
        self.network.heal();
        self.nodes.iter_mut().for_each(Node::calm);
        self.set_sync_time(|_| true, 1);
        (self.has_writers, self.begins_transactions) = (false, false);
        self.until("every replica catches up", Duration::from_secs(120), Self::has_converged)?;
        let mut orders = Vec::new();
        for replica in self.nodes.iter().flat_map(Node::replicas) {
            let log = rejoin(replica.log(), &replica.remote_log(), &self.bucket, self.clock())?;
            self.histories.get_mut(&replica.id()).unwrap().check(&log)?;
            self.restores.add_topic(replica.id(), &log, &self.latest.metadata);
            orders.extend(ORDERS.contains(&replica.id()).then_some(log));
        }
        self.transactor.check(orders.iter())?;
        self.conclude_restores()
    }

    pub fn wait(&mut self, span: Duration) -> Result<(), Flaw> {
        (0..steps(span)).try_for_each(|_| self.advance())
    }

    pub fn until(
        &mut self,
        what: &str,
        patience: Duration,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<(), Flaw> {
        self.note(format_args!("waiting until {what}"));
        for _ in 0..steps(patience) {
            self.advance()?;
            if is_done(self) {
                return Ok(());
            }
        }
        for node in &self.nodes {
            let process = node.process.as_ref();
            let state =
                process.map(|p| (p.is_serving(), p.has_controller(), p.broker.member.indexes()));
            self.note(format_args!(
                "node {} serves, controls, has and applied: {state:?}",
                node.id
            ));
            node.replicas()
                .for_each(|r| self.note(format_args!("{}: {:?}", r.log().name(), r.log().ends())));
        }
        Err(Flaw::Stuck(format!("never: {what}")))
    }

    fn has_converged(&self) -> bool {
        self.are_in_sync()
            && self.transactor.is_idle()
            && self.latest.metadata.partitions().all(|(id, _, partition)| {
                let replicas = self.nodes.iter().flat_map(Node::replicas).filter(|r| r.id() == id);
                let ends: Vec<_> = replicas.map(|replica| replica.log().ends()).collect();
                partition.reassignment.is_none()
                    && partition.seed.is_none()
                    && ends.len() == partition.replicas.len()
                    && ends.iter().all(|e| (e.last_stable, e.end) == (ends[0].end, ends[0].end))
            })
    }

    pub fn advance(&mut self) -> Result<(), Flaw> {
        self.step += 1;
        while let Some(((from, to), message)) = self.network.take(self.step) {
            self.with_node(to, |node, world| node.receive(from, message, world));
        }
        self.ids().try_for_each(|id| self.with_node(id, Node::work))?;
        if self.begins_transactions || !self.transactor.is_idle() {
            let (now, asked) = ((self.step, self.clock()), self.rng.usize(..self.nodes.len()));
            let node = &mut self.nodes[asked];
            let process = node.process.as_mut().filter(|_| now.0 >= node.resting_until);
            self.transactor.work(process, now, &mut self.rng);
        }
        Ok(())
    }

    /// Records metadata that a node has followed.
    pub fn learn(&mut self, applied: &Applied) -> Result<(), Flaw> {
        if applied.index <= self.latest.index {
            return Ok(());
        }
        let before = std::mem::replace(&mut self.latest, applied.clone()).metadata;
        for (id, node) in &applied.metadata.nodes.0 {
            if before.nodes.0.get(id).is_none_or(|old| old.fencing != node.fencing) {
                self.note(format_args!("entry {}: node {id} is {:?}", applied.index, node.fencing));
            }
        }
        for (id, topic, placed) in applied.metadata.partitions().filter(|_| self.is_told) {
            if before.partition(id).is_none_or(|(_, old)| old != placed) {
                let placed = serde_json::to_string(placed).unwrap().replace('"', "");
                self.note(format_args!(
                    "entry {}: {}-{} {placed}",
                    applied.index, topic.name, id.index
                ));
            }
        }
        match applied.metadata.partitions().find(|(.., placed)| placed.disputed_by.is_some()) {
            Some((_, topic, _)) if !self.expects_stale_leader => {
                Err(Flaw::Record(format!("a leader of {} lacked committed records", topic.name)))
            }
            _ => Ok(()),
        }
    }

    /// The records and the transactions that were acknowledged, the faults, the changes to
    /// partitions, the records that replicas have left to the bucket, and the whole and the partial
    /// points that were restored.
    pub fn tally(&self) -> [u64; 7] {
        let records: usize = self.histories.values().map(|history| history.acknowledged).sum();
        let changes = self.latest.metadata.partitions().map(|(.., p)| p.partition_epoch).sum();
        let replicas = self.nodes.iter().flat_map(Node::replicas);
        let evicted =
            replicas.map(|r| r.log().ends().start.0.saturating_sub(r.log_start().0)).sum();
        let [whole, partial] = self.restores.tally();
        [
            records as u64,
            self.transactor.committed() as u64,
            self.faults,
            changes,
            evicted,
            whole,
            partial,
        ]
    }

    pub fn note(&self, event: fmt::Arguments<'_>) {
        if self.is_told {
            println!("{:7.2} s: {event}", (STEP * self.step as u32).as_secs_f64());
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        (0..self.setup.nodes as i32).map(NodeId)
    }

    pub fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }

    pub fn with_node<T>(&mut self, id: NodeId, work: impl FnOnce(&mut Node, &mut Self) -> T) -> T {
        let mut node = self.nodes.remove(id.0 as usize);
        let result = work(&mut node, self);
        self.nodes.insert(id.0 as usize, node);
        result
    }

    pub fn send(&mut self, link: Link, message: Message) {
        self.network.send(link, message, self.step, &mut self.rng);
    }

    pub fn now(&self) -> Instant {
        self.origin + STEP * self.step as u32
    }

    /// The true time.
    pub fn clock(&self) -> Timestamp {
        Timestamp(1_800_000_000_000).plus(STEP * self.step as u32)
    }

    /// True once in so many times.
    pub fn once_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }
}
