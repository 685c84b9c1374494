//! One node: what a broker does with its replicas, in random order, and a client on each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::simulation::{self, Machine};
use chiplog_log::{
    End, LogConfig, LogName, Offset, Patience, Record, Store, StoreOptions, Timestamp, Wait,
};

use super::history::{Entry, Flaw};
use super::world::{Message, World};
use crate::replica::{Delivery, Position, Received, Tolerance};
use crate::{
    Command, Defaults, Endpoints, Metadata, NodeId, PartitionId, Registration, Replica, Run,
    Standing, VERSION,
};

const TOLERANCE: Tolerance =
    Tolerance { lag: Duration::from_millis(600), absence: Duration::from_millis(1500) };

pub struct Node {
    pub id: NodeId,
    machine: Machine,
    runs: Vec<Run>,
    stopped: Option<Run>,
    process: Option<Process>,
    pub paused_until: u64,
    /// It may lack records that it vouched for.
    pub is_doubtful: bool,
}

struct Process {
    store: Store,
    run: Run,
    applied: usize,
    metadata: Arc<Metadata>,
    /// Each with how far it has been read.
    replicas: BTreeMap<PartitionId, (Replica, Offset)>,
    fetches: BTreeMap<(NodeId, PartitionId), (Run, Position)>,
    unanswered: Vec<(PartitionId, Offset, Entry, Wait)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Stop,
    Kill,
    PowerCut,
    Wipe,
}

impl Node {
    pub fn new(id: NodeId) -> Self {
        let (machine, runs) = (Machine::new(Timestamp(0)), Vec::new());
        Self {
            id,
            machine,
            runs,
            stopped: None,
            process: None,
            paused_until: 0,
            is_doubtful: false,
        }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn has_applied(&self, index: usize) -> bool {
        self.process.as_ref().is_some_and(|p| p.applied == index && p.is_registered(self.id))
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.process
            .iter()
            .flat_map(|process| process.replicas.values())
            .map(|(replica, _)| replica)
    }

    /// Whether the cluster knows what it lost, and it has made up for that.
    pub fn is_whole(&self, latest: &Metadata) -> bool {
        let mut held = latest.partitions().filter(|(.., p)| p.replicas.contains(&self.id));
        self.process.as_ref().is_some_and(|p| latest.nodes.run_of(self.id) == Some(p.run))
            && held.all(|(.., partition)| partition.in_sync.contains(&self.id))
            && self.replicas().all(|replica| replica.log().failure().is_none())
    }

    pub fn calm(&mut self) {
        self.paused_until = 0;
        if self.machine.has_power() {
            self.machine.fail_after(usize::MAX);
        }
    }

    pub fn fail_power_after(&self, changes: usize) {
        self.machine.fail_after(changes);
    }

    pub fn fail_a_sync(&mut self) {
        let log = self.replicas().next().map(|replica| replica.log().clone());
        if let Some(log) = log.filter(|_| self.machine.has_power()) {
            self.machine.fail_a_sync_in(|| _ = log.trim(Offset(0)));
            self.is_doubtful = true;
        }
    }

    pub fn end(&mut self, ending: Ending, world: &mut World) {
        let process = self.process.take();
        if let Some(process) = process.as_ref().filter(|_| ending == Ending::Stop) {
            let (node, run) = (self.id, process.run);
            world.send(
                node,
                Message::Propose(Command::Stand { node, run, standing: Standing::Stopped }),
            );
            self.stopped = process.is_registered(node).then_some(run).or(self.stopped);
            let _ = process.store.close();
        }
        let loses_power = ending == Ending::PowerCut || !self.machine.has_power();
        self.is_doubtful |= ending == Ending::Wipe || (loses_power && world.caches);
        self.machine = self.machine.after_crash(loses_power, &mut world.rng);
        if ending == Ending::Wipe {
            (self.machine, self.stopped) = (Machine::new(world.clock()), None);
            self.runs.clear();
        }
        let longest = if world.once_in(3) { 120 } else { 8 };
        self.paused_until = world.step + world.rng.u64(..longest);
    }

    fn start(&mut self, world: &mut World) {
        let mut options = StoreOptions::default();
        (options.journal_bytes, options.reserve_bytes) = (1 << 16, 0);
        (options.checkpoint_interval, options.scrub.interval) = (Duration::from_secs(2), None);
        options.cleaner.memory = 4096;
        let store = match self.machine.open(options) {
            Err(_) if !self.machine.has_power() => return,
            store => store.unwrap(),
        };
        let (applied, metadata, replicas, fetches, unanswered) = Default::default();
        let run = Run(world.rng.u64(..));
        self.runs.push(run);
        self.process =
            Some(Process { store, run, applied, metadata, replicas, fetches, unanswered });
    }

    pub fn work(&mut self, world: &mut World) -> Result<(), Flaw> {
        self.machine.set_time(world.clock());
        if !self.machine.has_power() {
            self.end(Ending::PowerCut, world);
        }
        match &mut self.process {
            _ if world.step < self.paused_until => {}
            None => self.start(world),
            Some(process) => {
                let mut outbox = Vec::new();
                process.catch_up(self.id, world);
                if process.is_registered(self.id) {
                    process.work(self.id, world, &mut outbox)?;
                } else if world.hears_controller(self.id) && world.once_in(3) {
                    outbox.push(self.registration(world));
                }
                self.post(outbox, world);
            }
        }
        Ok(())
    }

    fn registration(&self, world: &World) -> Message {
        let (process, latest) = (self.process.as_ref().unwrap(), world.latest());
        let replaces = latest.nodes.run_of(self.id);
        Message::Propose(Command::Register(Box::new(Registration {
            node: self.id,
            run: process.run,
            replaces,
            was_clean: process.store.was_closed_cleanly() && self.stopped == replaces,
            has_same_disk: replaces.is_some_and(|run| self.runs.contains(&run)),
            missing: latest.missing(self.id, &process.store.log_names(), &[]),
            endpoints: Endpoints::new(),
            listed: BTreeMap::new(),
            caches: world.caches,
            defaults: Defaults::default(),
            version: VERSION,
        })))
    }

    fn post(&self, outbox: Vec<Message>, world: &mut World) {
        outbox
            .into_iter()
            .filter(|_| self.machine.has_power())
            .for_each(|m| world.send(self.id, m));
    }

    pub fn receive(
        &mut self,
        from: NodeId,
        message: Message,
        world: &mut World,
    ) -> Result<(), Flaw> {
        let Some(process) = self.process.as_mut().filter(|_| world.step >= self.paused_until)
        else {
            return Ok(());
        };
        let mut outbox = Vec::new();
        match message {
            Message::Position(_, run, bytes) => {
                let position = Position::parse(bytes).unwrap();
                if let Some((replica, _)) = process.replicas.get(&position.partition) {
                    replica.hear(&process.metadata.nodes, (from, run), &position);
                }
                process.fetches.insert((from, position.partition), (run, position));
            }
            Message::Delivery(_, run, bytes) if run == process.run => {
                let delivery = Delivery::parse(bytes).unwrap();
                if let Some((replica, _)) = process.replicas.get(&delivery.partition)
                    && let Ok(Received::Progress) = replica.receive(&delivery)
                {
                    outbox.extend(process.fetch(replica));
                }
            }
            _ => {}
        }
        self.post(outbox, world);
        Ok(())
    }
}

impl Process {
    fn is_registered(&self, me: NodeId) -> bool {
        self.metadata.nodes.run_of(me) == Some(self.run)
    }

    /// It skips versions, and may stay behind.
    fn catch_up(&mut self, me: NodeId, world: &mut World) {
        if !world.hears_controller(me) || world.once_in(3) || self.applied + 1 == world.states.len()
        {
            return;
        }
        self.applied = if world.once_in(3) { self.applied + 1 } else { world.states.len() - 1 };
        self.metadata = world.states[self.applied].clone();
        let (metadata, is_registered) = (self.metadata.clone(), self.is_registered(me));
        for (id, topic, placed) in metadata.partitions().filter(|_| is_registered) {
            let name = LogName::new(&topic.name, id.index).unwrap();
            let known = self.replicas.get(&id).map(|(replica, _)| replica);
            known.inspect(|replica| replica.assume(&metadata, world.now()).unwrap());
            if !placed.replicas.contains(&me)
                || known.is_some_and(|r| r.is_to_be_replaced(&metadata.nodes))
            {
                self.replicas.remove(&id);
                let _ = self.store.remove(&name);
            }
            if placed.replicas.contains(&me)
                && !self.replicas.contains_key(&id)
                && let Ok(log) =
                    self.store.open_log(&name, Some(id.topic), config(&topic.name, world.caches))
            {
                let replica = Replica::new(id, me, log);
                replica.assume(&metadata, world.now()).unwrap();
                self.replicas.insert(id, (replica, Offset(0)));
            }
        }
    }

    fn fetch(&self, replica: &Replica) -> Option<Message> {
        let (leader, mut bytes) = (self.metadata.partition(replica.id())?.1.leader?, Vec::new());
        replica.position(leader, true)?.put(&mut bytes);
        Some(Message::Position(leader, self.run, bytes.into()))
    }

    fn work(
        &mut self,
        me: NodeId,
        world: &mut World,
        outbox: &mut Vec<Message>,
    ) -> Result<(), Flaw> {
        outbox.extend(world.once_in(2).then_some(Message::Beat(self.run)));
        if world.once_in(3) {
            simulation::commit(&self.store);
        }
        if world.once_in(4) {
            simulation::do_chores(&self.store);
        }
        self.serve_clients(me, world)?;
        let nodes = &self.metadata.nodes;
        for (&id, (replica, _)) in &self.replicas {
            outbox.extend(world.once_in(4).then(|| self.fetch(replica)).flatten());
            let change =
                world.once_in(3).then(|| replica.tend(nodes, TOLERANCE, world.now())).flatten();
            outbox.extend(change.map(|change| Message::Propose(Command::Change(id, change))));
        }
        for ((follower, id), (run, position)) in
            self.fetches.extract_if(.., |_, _| world.rng.u8(..4) > 0)
        {
            let Some((replica, _)) = self.replicas.get(&id) else { continue };
            let room = [1, 300, 10_000][position.tip.end.0 as usize % 3];
            if let Ok(Some(delivery)) =
                replica.deliver(nodes, (follower, run), &position, room, Patience::Wait)
            {
                let mut bytes = Vec::new();
                delivery.put_head(&mut bytes);
                let (head, batches) = (bytes.len(), delivery.batches.as_ref());
                bytes.resize(head + batches.map_or(0, |batches| batches.size()), 0);
                if batches
                    .is_none_or(|batches| batches.read(&mut bytes[head..], Patience::Wait).is_ok())
                {
                    outbox.push(Message::Delivery(follower, run, bytes.into()));
                }
            }
        }
        if world.once_in(12) {
            self.store.clean();
        }
        Ok(())
    }

    /// It writes wherever it believes that it leads, however long it has been cut off.
    fn serve_clients(&mut self, me: NodeId, world: &mut World) -> Result<(), Flaw> {
        for (&id, (replica, next)) in &mut self.replicas {
            let (log, leader) =
                (replica.log(), self.metadata.partition(id).and_then(|(_, p)| p.leader));
            let compacts = log.config().cleanup.compact;
            if leader == Some(me) && !world.is_calm && world.once_in(2) {
                // Keys go out of use, so a tombstone that is missed is not made up for.
                let key = (world.step / 30 + world.rng.u64(..4)).to_string().into_bytes();
                let value = (!compacts || world.rng.bool())
                    .then(|| world.rng.u64(..).to_be_bytes().to_vec());
                let record =
                    value.clone().map_or(Record::tombstone([]), Record::new).key(key.clone());
                if let Ok(ticket) = log.append([record]) {
                    self.unanswered.push((
                        id,
                        ticket.offsets().start,
                        (key, value),
                        ticket.until(End::HighWatermark),
                    ));
                }
            }
            let trims = leader == Some(me) && !compacts && !world.is_calm && world.once_in(250);
            let history = world.histories.get_mut(&id).unwrap();
            history.read(log, next)?;
            if trims {
                let offset = Offset(next.0.saturating_sub(world.rng.u64(..40)));
                history.trimmed = history.trimmed.max(offset);
                let _ = log.trim(offset);
            }
        }
        for (id, offset, entry, wait) in
            self.unanswered.extract_if(.., |(.., wait)| wait.outcome().is_some())
        {
            if let Some(Ok(())) = wait.outcome() {
                let history = world.histories.get_mut(&id).unwrap();
                history.acknowledged += 1;
                history.show(offset, entry)?;
            }
        }
        Ok(())
    }
}

fn config(policy: &str, caches: bool) -> LogConfig {
    let mut config = LogConfig::default();
    let durability = if caches { "cached" } else { "synced" };
    for (name, value) in [
        ("cleanup.policy", policy),
        ("durability", durability),
        ("segment.bytes", "1024"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "100"),
        ("file.delete.delay.ms", "0"),
    ] {
        config.set(name, value).unwrap();
    }
    config.replicated = true;
    config
}
