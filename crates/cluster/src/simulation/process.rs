//! One process of a node: a real member on a runtime of its own, and what a broker does around it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::internal::{Limits, LogDirs, Patience, simulation};
use chiplog_log::{LogConfig, LogName, Offset, Timestamp};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::{Builder, RngSeed, Runtime, UnhandledPanic};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, advance, sleep_until};

use super::coordinator::Coordinator;
use super::history::Flaw;
use super::host::{Simulated, Surroundings};
use super::mirrors::MirrorLeader;
use super::network::Message;
use super::node::Node;
use super::shares::ShareNode;
use super::tiering::{Tiering, URL};
use super::world::{STEP, TIMING, World, steps};
use super::writer::Writer;
use crate::member::MemberParts;
use crate::metadata::Topics;
use crate::points::TransactionGate;
use crate::replica::{self, Delivery, FollowerPosition, LogRelation, Received, Rounds, Tolerance};
use crate::{
    Applied, BrokerEpoch, ClusterMember, Command, Error, MemberOptions, Metadata, NodeId,
    Partition, PartitionChange, PartitionId, Replica, Topic, consensus,
};

const TOLERANCE: Tolerance =
    Tolerance { lag: Duration::from_secs(10), absence: Duration::from_secs(12) };

pub type Proposal = JoinHandle<Result<crate::CommandOutcomes, Error>>;

pub struct Process {
    pub broker: Broker,
    pub coordinator: Coordinator,
    writer: Writer,
    mirror: MirrorLeader,
    shares: ShareNode,
    /// It begins once the member has registered.
    tiering: Option<Tiering>,
    pub parts: Arc<MemberParts>,
    /// The metadata, once the member has registered.
    source: Option<watch::Receiver<Applied>>,
    /// The step at which it started, and what its steady clock showed then.
    origin: (u64, Instant),
    /// The last position of each follower that has not been answered.
    fetches: BTreeMap<(NodeId, PartitionId), (BrokerEpoch, FollowerPosition)>,
    /// The steps before which its disk is busy with a commit, and with opening logs.
    busy_until: (u64, u64),
    proposal: Option<Proposal>,
    rounds: Rounds,
    /// The replicas whose logs cannot be opened.
    offline: BTreeSet<PartitionId>,
    stage: Stage,
    /// Dropping this stops the member.
    stop: Option<oneshot::Sender<()>>,
    life: JoinHandle<()>,
    runtime: Runtime,
}

/// What requests see of a process.
pub struct Broker {
    pub id: NodeId,
    pub member: Arc<ClusterMember>,
    pub host: Simulated,
    /// As far as the replicas have followed it. Empty until the member has registered.
    pub applied: Applied,
    pub replicas: BTreeMap<PartitionId, Arc<Replica>>,
    pub holds_lease: bool,
    pub dirs: LogDirs,
    pub gate: TransactionGate,
}

/// How far a controlled shutdown has come.
enum Stage {
    Running,
    /// A node with a bucket announces its stop, and then waits for a restore point.
    Announcing(JoinHandle<()>),
    /// The replicas have been draining since this step.
    Draining(u64),
    ShuttingDown(JoinHandle<()>),
    Closing,
    Stopped,
}

impl Broker {
    pub fn metadata(&self) -> &Metadata {
        &self.applied.metadata
    }

    pub fn broker_epoch(&self) -> Option<BrokerEpoch> {
        self.metadata().nodes.broker_epoch(self.id)
    }

    /// As DeleteRecords does on the leader.
    pub fn trim(&self, replica: &Replica, offset: Offset) {
        let (partition, change) = (replica.id(), replica.remote_log().trim(replica.log(), offset));
        match self.metadata().partition(partition).filter(|_| self.metadata().uses_bucket()) {
            Some((_, &Partition { leader_epoch, .. })) => {
                let change = change.into();
                drop(self.member.propose(vec![Command::ChangeRemoteLog {
                    partition,
                    leader_epoch,
                    change,
                }]));
            }
            None => _ = replica.log().trim(offset),
        }
    }

    /// The replica, if this node would take a write to it with `acks=all`.
    pub fn leader_of(&self, id: PartitionId) -> Option<&Replica> {
        let (metadata, (topic, placed)) = (self.metadata(), self.metadata().partition(id)?);
        let leads = placed.unfenced_leader(&metadata.nodes) == Some(self.id) && self.holds_lease;
        self.replicas
            .get(&id)
            .map(Arc::as_ref)
            .filter(|replica| !replica.lacks_history())
            .filter(|_| leads && placed.isr.len() >= metadata.min_isr(topic, placed))
    }
}

impl Process {
    pub fn start(on: &Node, dirs: LogDirs, world: &mut World) -> Result<Self, Error> {
        let (seed, rng) = (world.rng.u64(..), world.rng.fork());
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .rng_seed(RngSeed::from_bytes(&seed.to_be_bytes()))
            .unhandled_panic(UnhandledPanic::ShutdownRuntime)
            .build()
            .unwrap();
        let (sync_time, wall_clock, version) = (on.sync_time, on.machine.wall_clock(), on.version);
        let least_log_growth = world.setup.least_log_growth;
        let surroundings = Surroundings {
            sync_time,
            wall_clock,
            version,
            least_log_growth,
            rng,
            outbox: Vec::new(),
        };
        let host = Simulated(Arc::new(Mutex::new(surroundings)));
        let mut defaults = on.defaults.clone();
        defaults.floors.bucket = world.setup.has_bucket.then(|| URL.into());
        let options = MemberOptions {
            listed: world.ids().map(|id| (id, format!("node-{id}"))).collect(),
            socket: None,
            protection: Arc::default(),
            timing: TIMING,
            defaults,
            endpoints: Default::default(),
            rack: world.setup.rack_of(on.id),
            caches: world.setup.caches,
            dormant_topics: &[],
            adopted: None,
        };
        let connect = |peers| host.transport(peers);
        let open = MemberParts::open(dirs.clone(), options, Arc::new(host.clone()), connect);
        let parts = Arc::new(runtime.block_on(consensus::Runtime::scope(seed, open))?);
        let (stop, stopped) = oneshot::channel();
        let member = Arc::new(ClusterMember::on(runtime.handle().clone(), parts.clone()));
        let (applied, replicas) = Default::default();
        Ok(Self {
            broker: Broker {
                id: on.id,
                member,
                host,
                applied,
                replicas,
                holds_lease: false,
                dirs,
                gate: TransactionGate::default(),
            },
            coordinator: Coordinator::default(),
            writer: Writer::default(),
            mirror: MirrorLeader::default(),
            shares: ShareNode::default(),
            tiering: None,
            origin: (world.step, runtime.block_on(async { Instant::now() })),
            source: None,
            fetches: BTreeMap::new(),
            busy_until: (0, 0),
            proposal: None,
            rounds: Rounds::default(),
            offline: BTreeSet::new(),
            stage: Stage::Running,
            stop: Some(stop),
            life: runtime.spawn(parts.clone().run(stopped)),
            parts,
            runtime,
        })
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.broker.replicas.values().map(Arc::as_ref)
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.stage, Stage::Running)
            && self.broker.holds_lease
            && matches!(self.broker.member.serving().now_or_never(), Some(Ok(())))
    }

    /// Keeps the replicas from following the metadata before this step.
    pub fn follow_at(&mut self, step: u64) {
        self.busy_until.1 = step;
    }

    pub fn has_controller(&self) -> bool {
        self.parts.view.is_leader()
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.stage, Stage::Stopped)
    }

    /// Begins a controlled shutdown, as SIGTERM does.
    pub fn stop(&mut self, step: u64) {
        let member = self.broker.member.clone();
        self.stage = match (&self.stage, &self.tiering) {
            (Stage::Running, None) => Stage::Draining(step),
            (Stage::Running, Some(_)) => Stage::Announcing(self.runtime.spawn(async move {
                let _ = member.announce_stop().await;
                tokio::time::sleep(Duration::from_millis(step % 1500)).await;
            })),
            _ => return,
        };
    }

    pub fn propose(&self, commands: Vec<Command>) -> Proposal {
        let member = self.broker.member.clone();
        self.runtime.spawn(async move { member.propose(commands).await })
    }

    pub fn share_topics(&self, topics: Topics) {
        let raft = self.parts.raft.clone();
        self.runtime.spawn(async move {
            raft.with_state_machine(|machine| async { machine.share_topics(topics) }.boxed()).await
        });
    }

    pub fn surround(&self, sync_time: Duration, wall_clock: Timestamp) {
        let surroundings = &mut *self.broker.host.0.lock();
        (surroundings.sync_time, surroundings.wall_clock) = (sync_time, wall_clock);
    }

    pub fn take_outbox(&self) -> Vec<(NodeId, Message)> {
        std::mem::take(&mut self.broker.host.0.lock().outbox)
    }

    /// One step. No client is answered unless the machine still `has_power`.
    pub fn work(
        &mut self,
        inbox: impl Iterator<Item = (NodeId, Message)>,
        world: &mut World,
        has_power: impl Fn() -> bool,
    ) -> Result<(), Flaw> {
        inbox.for_each(|(from, message)| self.receive(from, message));
        let end = self.origin.1 + STEP * (world.step - self.origin.0) as u32;
        let before = self.status();
        self.broker.holds_lease = self.runtime.block_on(async {
            // After a pause, its clock has jumped.
            advance((end - STEP).saturating_duration_since(Instant::now())).await;
            sleep_until(end).await;
            self.broker.member.lease().holds()
        });
        self.go_on_stopping(world.step);
        if self.status() != before {
            let (id, (lease, controller, stage)) = (self.broker.id, self.status());
            world
                .note(format_args!("node {id} is {stage}; lease: {lease}, controls: {controller}"));
        }
        if matches!(self.stage, Stage::Closing | Stage::Stopped) {
            return Ok(());
        }
        self.follow_metadata(world)?;
        self.use_disk(world);
        if has_power() {
            self.writer.work(&self.broker, world)?;
            self.shares.work(&self.broker, world)?;
        }
        self.coordinator.work(&self.broker, world);
        if let Some(command) = self.mirror.work(&self.broker, world).filter(|_| world.once_in(4)) {
            self.propose(vec![command]);
        }
        self.maintain_replicas(world);
        self.replicate(world);
        if world.setup.has_bucket && self.broker.applied.index > 0 {
            let begin = || Tiering::new(&self.broker, &world.bucket, self.runtime.handle().clone());
            self.tiering.get_or_insert_with(begin).work(&self.broker, world);
        }
        if world.once_in(25) {
            self.broker.dirs.stores().for_each(|store| _ = store.clean());
        }
        Ok(())
    }

    fn status(&self) -> (bool, bool, &'static str) {
        let stage = match self.stage {
            Stage::Running => "running",
            Stage::Announcing(_) | Stage::Draining(_) => "draining",
            Stage::ShuttingDown(_) | Stage::Closing | Stage::Stopped => "shutting down",
        };
        (self.broker.holds_lease, self.has_controller(), stage)
    }

    fn go_on_stopping(&mut self, step: u64) {
        let (member, nodes) = (self.broker.member.clone(), &self.broker.metadata().nodes);
        self.stage = match &self.stage {
            Stage::Announcing(task) if task.is_finished() => Stage::Draining(step),
            &Stage::Draining(began) => {
                let _clock = self.runtime.enter();
                self.replicas().for_each(Replica::drain);
                if step < began + steps(member.pace().stretch(TOLERANCE.lag + TIMING.session))
                    && self.broker.holds_lease
                    && !self.replicas().all(|r| r.is_drained(nodes))
                {
                    return;
                }
                Stage::ShuttingDown(
                    self.runtime.spawn(async move { member.controlled_shutdown().await }),
                )
            }
            Stage::ShuttingDown(task) if task.is_finished() => {
                self.stop = None;
                Stage::Closing
            }
            Stage::Closing if self.life.is_finished() => {
                let _ = self.broker.dirs.close();
                Stage::Stopped
            }
            _ => return,
        };
    }

    fn receive(&mut self, from: NodeId, message: Message) {
        let (broker, parts, host) = (&self.broker, self.parts.clone(), self.broker.host.clone());
        match message {
            Message::Fetch(broker_epoch, bytes) => {
                let position = FollowerPosition::parse(bytes).unwrap();
                if let Some(replica) = broker.replicas.get(&position.partition) {
                    replica.update_follower(
                        &broker.metadata().nodes,
                        (from, broker_epoch),
                        &position,
                    );
                }
                self.fetches.insert((from, position.partition), (broker_epoch, position));
            }
            Message::Delivery(broker_epoch, bytes)
                if broker.broker_epoch() == Some(broker_epoch) =>
            {
                let delivery = Delivery::parse(bytes).unwrap();
                let Some(replica) = broker.replicas.get(&delivery.partition) else { return };
                if let LogRelation::FollowsHistory(head) = delivery.relation
                    && let Some(tiering) = &mut self.tiering
                {
                    tiering.begin_after(replica.clone(), delivery.leader_epoch, head);
                } else if let Ok(Received::Progress) =
                    replica.receive(&delivery, &mut Default::default())
                {
                    self.fetch(replica);
                }
            }
            Message::Marker(marking) => self.coordinator.mark(broker, marking),
            Message::Marked(broker_epoch, number)
                if broker.broker_epoch() == Some(broker_epoch) =>
            {
                self.coordinator.marked(number)
            }
            Message::Delivery(..) | Message::Marked(..) => {}
            Message::Call { cluster, request, caller } => {
                let is_admitted = cluster == broker.member.peers().hello().cluster;
                self.runtime.spawn(async move {
                    let answer = match is_admitted {
                        true => Ok(parts.handler.handle(from, request).await),
                        false => Err(io::Error::other(
                            "one of the two nodes has not joined the cluster yet",
                        )),
                    };
                    caller.map(|caller| host.send(from, Message::reply(caller, answer)))
                });
            }
            Message::Point(request, caller) => {
                if let Some(tiering) = &self.tiering {
                    tiering.points.answer(from, request, caller)
                }
            }
            Message::Probe(caller) => {
                host.send(from, Message::reply(caller, Ok(broker.member.peers().hello())))
            }
            Message::Reply(deliver) => deliver(),
            Message::HangUp => _ = self.runtime.spawn(parts.handler.clone().handle_hang_up(from)),
        }
    }

    fn sync_steps(&self) -> u64 {
        steps(self.broker.host.0.lock().sync_time)
    }

    /// Like a real broker, this skips versions of the metadata, and falls behind while it opens
    /// logs.
    fn follow_metadata(&mut self, world: &mut World) -> Result<(), Flaw> {
        if self.source.is_none() {
            let source = self.broker.member.metadata().now_or_never().transpose();
            self.source =
                source.map_err(|error| Flaw::Stuck(format!("a node cannot start: {error}")))?;
        }
        let applied = self.source.as_ref().map(|source| source.borrow().clone());
        let is_due = world.step >= self.busy_until.1 && !world.once_in(4);
        let Some(applied) = applied.filter(|new| is_due && new.index > self.broker.applied.index)
        else {
            return Ok(());
        };
        world.learn(&applied)?;
        let (sync_steps, metadata, index) =
            (self.sync_steps(), applied.metadata.clone(), applied.index);
        let Broker { id: me, replicas, dirs, member, .. } = &mut self.broker;
        for (_, deleted) in replicas.extract_if(.., |&id, _| metadata.partition(id).is_none()) {
            let _ = dirs.remove(deleted.log().name());
        }
        for (id, topic, placed) in metadata.partitions().take_while(|_| world.setup.has_logs) {
            let name = LogName::new(&topic.name, id.index).unwrap();
            let mut config = config(&metadata, topic, world.setup.caches);
            config.internal.inherited = placed.inherited_end();
            let is_moving = |replica: &Arc<Replica>| {
                dirs.is_ready_to_move(&name) && replica.retire_for(&metadata, world.now())
            };
            if replicas.get(&id).is_some_and(is_moving) {
                replicas.remove(&id);
                dirs.finish_move(&name);
                world.note(format_args!("node {me} moves {name}"));
                world.moved_logs += 1;
            }
            let (known, was_offline) = (replicas.get(&id), self.offline.remove(&id));
            known.inspect(|replica| {
                let _ = replica.log().configure(config.clone());
                replica.assume_role(&metadata, world.now()).unwrap()
            });
            if !placed.replicas.contains(me)
                || (was_offline && replica::may_be_replaced(*me, placed, &metadata.nodes))
                || known.is_some_and(|r| r.is_to_be_replaced(&metadata.nodes))
            {
                replicas.remove(&id);
                let _ = dirs.remove(&name);
            }
            if placed.replicas.contains(me) && !replicas.contains_key(&id) {
                let Ok(log) = dirs.open_log(&name, Some(id.topic), config) else {
                    self.offline.insert(id);
                    continue;
                };
                let replica = Replica::new(id, *me, log);
                replica.assume_role(&metadata, world.now()).unwrap();
                replicas.insert(id, Arc::new(replica));
                self.writer.forget(id);
                self.busy_until.1 = world.step + 4 * sync_steps;
            }
        }
        member
            .progress()
            .send_modify(|progress| (progress.followed, progress.logs_open) = (index, index));
        self.broker.applied = applied;
        Ok(())
    }

    fn use_disk(&mut self, world: &mut World) {
        if world.step >= self.busy_until.0 && world.once_in(2) {
            self.broker.dirs.stores().for_each(|store| simulation::commit(store));
            self.busy_until.0 = world.step + self.sync_steps();
        }
        if world.once_in(8) {
            self.broker.dirs.stores().for_each(|store| simulation::run_tasks(store));
        }
        if self.broker.dirs.are_several() && world.once_in(4) {
            let _ = self.broker.dirs.watch(std::time::Duration::MAX);
        }
    }

    /// Has a replica move to the directory with this number.
    pub fn begin_move(&self, id: PartitionId, to: usize) -> Option<()> {
        let (dirs, replica) = (&self.broker.dirs, self.broker.replicas.get(&id)?);
        dirs.begin_move(replica.log().name(), dirs.all().nth(to)?.path()).ok()
    }

    /// What the replicas that cannot be opened, or are ready to move, have to propose.
    fn changes_for_disks(&self) -> Vec<Command> {
        let (me, metadata) = (self.broker.id, self.broker.metadata());
        let ready = self.broker.dirs.copy_for_move().and_then(|step| step.ready);
        let change = |(id, _, placed): (PartitionId, _, &Partition)| {
            let change = match self.offline.contains(&id) {
                true => replica::report_unusable(me, placed, &metadata.nodes, true),
                false => (ready == Some((id.topic, id.index)))
                    .then_some(PartitionChange::Reopen { leader_epoch: placed.leader_epoch }),
            };
            Some(Command::Change(id, change?))
        };
        metadata.partitions().filter_map(change).collect()
    }

    fn maintain_replicas(&mut self, world: &mut World) {
        if !self.replicas().any(|replica| replica.delays_stop(&self.broker.metadata().nodes)) {
            self.broker.member.progress().send_modify(|now| now.drained = now.followed);
        }
        if self.proposal.as_ref().is_some_and(|proposal| !proposal.is_finished()) {
            return;
        }
        let (nodes, is_heartbeat) = (
            &self.broker.metadata().nodes,
            world.step.is_multiple_of(steps(TIMING.retry_interval())),
        );
        let due = is_heartbeat.then(|| self.rounds.take_due(&self.broker.dirs, world.now()));
        let command = |replica: &Replica| {
            let is_due = due.as_ref().is_some_and(|due| due.contains(&replica.id()));
            let upkeep = is_due.then(|| replica.maintain(nodes, TOLERANCE, world.now()));
            let upkeep = upkeep.unwrap_or_default();
            self.rounds.record(replica.id(), &upkeep);
            upkeep.new_start.map(|start| replica.log().trim(start));
            Some(Command::Change(replica.id(), upkeep.change.or_else(|| replica.hand_over(nodes))?))
        };
        let mut commands =
            Vec::from_iter(self.broker.replicas.values().map(Arc::as_ref).filter_map(command));
        if is_heartbeat && self.broker.dirs.are_several() {
            commands.extend(self.changes_for_disks());
        }
        self.proposal = (!commands.is_empty()).then(|| self.propose(commands));
    }

    fn fetch(&self, replica: &Replica) -> Option<()> {
        let (leader, mut bytes) =
            (self.broker.metadata().partition(replica.id())?.1.leader?, Vec::new());
        replica.position(leader)?.put(&mut bytes);
        self.broker.host.send(leader, Message::Fetch(self.broker.broker_epoch()?, bytes.into()));
        Some(())
    }

    fn replicate(&mut self, world: &mut World) {
        for replica in self.replicas().filter(|_| world.once_in(4)) {
            self.fetch(replica);
        }
        let (broker, nodes) = (&self.broker, &self.broker.metadata().nodes);
        for ((follower, id), (broker_epoch, position)) in
            self.fetches.extract_if(.., |_, _| world.rng.u8(..4) > 0)
        {
            let Some(replica) = broker.replicas.get(&id) else { continue };
            let room = [1, 300, 10_000][position.tip.end.0 as usize % 3];
            if let Ok(Some(delivery)) =
                replica.deliver(nodes, (follower, broker_epoch), &position, room, Patience::Wait)
            {
                let mut bytes = Vec::new();
                delivery.put_head(&mut bytes);
                let (head, batches) = (bytes.len(), delivery.batches.as_ref());
                bytes.resize(head + batches.map_or(0, |batches| batches.size()), 0);
                if batches
                    .is_none_or(|batches| batches.read(&mut bytes[head..], Patience::Wait).is_ok())
                {
                    broker.host.send(follower, Message::Delivery(broker_epoch, bytes.into()));
                }
            }
        }
    }
}

pub fn config(metadata: &Metadata, topic: &Topic, caches: bool) -> LogConfig {
    let mut config = LogConfig::default();
    let fixed = [
        ("durability", if caches { "cached" } else { "synced" }),
        ("segment.bytes", "1024"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "100"),
        ("file.delete.delay.ms", "0"),
    ];
    let given = metadata.defaults.configs.iter().chain(&topic.configs);
    for (name, value) in fixed.into_iter().chain(given.map(|(name, value)| (&**name, &**value))) {
        config.set(name, value).unwrap();
    }
    config.internal.replicated = true;
    let local = Limits { age: None, bytes: Some(1024) };
    config.internal.local_retention = metadata.uploads(&topic.configs).then_some(local);
    config
}
