//! One machine: its disk and its clock, and the processes that come and go on it.

use std::io::ErrorKind;
use std::time::Duration;

use chiplog_log::internal::simulation::Machine;
use chiplog_log::{StoreOptions, Timestamp};
use fastrand::Rng;

use super::history::Flaw;
use super::network::Message;
use super::process::Process;
use super::world::World;
use crate::{Defaults, Metadata, NodeId, Replica, STATE_FILES, VERSION};

/// How many earlier states of a disk are kept.
const COPIES: usize = 3;

pub struct Node {
    pub id: NodeId,
    pub machine: Machine,
    copies: Vec<Machine>,
    pub process: Option<Process>,
    /// What has arrived while its process was paused.
    inbox: Vec<(NodeId, Message)>,
    /// Until this step its process is paused, or is not started.
    pub resting_until: u64,
    /// Whether no process is started once this one has ended.
    pub stays_down: bool,
    /// Whether connections are refused while it has no process. Without power, they time out.
    refuses_connections: bool,
    /// The node whose probes it refuses although it runs.
    pub seems_dead_to: Option<NodeId>,
    /// It may lack records that it acknowledged.
    pub may_lack_records: bool,
    pub sync_time: Duration,
    pub clock_error: i64,
    /// What its next process is started with.
    pub defaults: Defaults,
    pub version: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Kill,
    PowerCut,
    Wipe,
    /// It returns on one of the copies of its disk.
    RollBack,
}

pub fn usual_defaults() -> Defaults {
    let configs = [("retention.ms", "604800000"), ("retention.bytes", "-1")];
    let configs = configs.map(|(name, value)| (name.into(), value.into())).into();
    Defaults { configs, ..Defaults::default() }
}

impl Node {
    pub fn new(id: NodeId) -> Self {
        Self {
            id,
            machine: Machine::new(Timestamp(0)),
            copies: Vec::new(),
            process: None,
            inbox: Vec::new(),
            resting_until: 0,
            stays_down: false,
            refuses_connections: true,
            seems_dead_to: None,
            may_lack_records: false,
            sync_time: Duration::from_millis(1),
            clock_error: 0,
            defaults: usual_defaults(),
            version: VERSION,
        }
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.process.iter().flat_map(Process::replicas)
    }

    /// Whether it serves, and all of its replicas are healthy and in the ISR.
    pub fn is_whole(&self, latest: &Metadata) -> bool {
        let mut held = latest.partitions().filter(|(.., p)| p.replicas.contains(&self.id));
        self.process.as_ref().is_some_and(|process| process.is_serving())
            && latest.nodes.is_unfenced(self.id)
            && held.all(|(.., partition)| partition.isr.contains(&self.id))
            && self.replicas().all(|replica| replica.log().failure().is_none())
            && self.has_noticed_failures(latest)
    }

    /// Whether no replica is still on a broken disk.
    fn has_noticed_failures(&self, latest: &Metadata) -> bool {
        let held = latest.partitions().filter(|(.., p)| p.replicas.contains(&self.id));
        let Some(dirs) = self.process.as_ref().map(|process| &process.broker.dirs) else {
            return false;
        };
        !dirs.are_several()
            || (self.machine.can_lose_a_disk() || dirs.stores().count() == 1)
                && held.count() == self.replicas().count()
    }

    pub fn calm(&mut self) {
        self.resting_until = 0;
        if self.machine.has_power() {
            self.machine.fail_after(usize::MAX);
        }
    }

    /// Keeps a copy of its disk, as a snapshot of its volume would.
    pub fn copy_disk(&mut self, rng: &mut Rng) {
        if self.machine.has_power() {
            if self.copies.len() == COPIES {
                self.copies.swap_remove(rng.usize(..COPIES));
            }
            self.copies.push(self.machine.after_crash(rng.bool(), rng));
        }
    }

    pub fn has_copies(&self) -> bool {
        !self.copies.is_empty()
    }

    pub fn fail_a_sync(&mut self) {
        let log = self.replicas().next().map(|replica| replica.log().clone());
        if let Some(log) = log.filter(|_| self.machine.has_power()) {
            self.machine.fail_a_sync_in(|| _ = log.truncate(log.ends().end));
            self.may_lack_records = true;
        }
    }

    /// Only while the other disk has all of the metadata.
    pub fn break_a_disk(&mut self, number: usize) -> Option<()> {
        let dirs = &self.process.as_ref()?.broker.dirs;
        let may_lose =
            self.machine.can_lose_a_disk() && dirs.stores().count() == 2 && dirs.has_all_copies();
        (may_lose && self.machine.has_power()).then(|| self.machine.break_disk(number))?;
        self.may_lack_records = true;
        Some(())
    }

    pub fn end(&mut self, ending: Ending, world: &mut World) {
        world.note(format_args!("node {} ends: {ending:?}", self.id));
        let loses_power = ending == Ending::PowerCut || !self.machine.has_power();
        let machine = match ending {
            Ending::Wipe => Machine::new(world.clock()),
            Ending::RollBack => {
                world.rng.choice(&self.copies).unwrap().after_crash(false, &mut world.rng)
            }
            Ending::Kill | Ending::PowerCut => {
                self.machine.after_crash(loses_power, &mut world.rng)
            }
        };
        // Nothing that the process does while it is dropped reaches the new disk.
        (self.machine, self.process, self.refuses_connections) = (machine, None, !loses_power);
        self.inbox.clear();
        self.may_lack_records |= matches!(ending, Ending::Wipe | Ending::RollBack)
            || (loses_power && world.setup.caches);
        for other in world.ids().filter(|&other| other != self.id && !loses_power) {
            world.send((self.id, other), Message::HangUp);
        }
        let longest = if world.once_in(3) { 240 } else { 20 };
        self.resting_until = world.step + world.rng.u64(..longest);
    }

    fn start(&mut self, world: &mut World) {
        let mut options = StoreOptions::default();
        (options.journal_bytes, options.reserve_bytes) = (1 << 16, 0);
        (options.checkpoint_interval, options.scrub.interval) = (Duration::from_secs(4), None);
        (options.cleaner.memory, options.internal.node_id) = (4096, Some(self.id.0));
        world.note(format_args!("node {} starts", self.id));
        if world.setup.has_two_disks() {
            self.machine.add_disk();
            if world.rng.bool() {
                self.machine.mend_disk();
            }
        }
        let dirs = self.machine.open_dirs(options, &STATE_FILES).map_err(crate::Error::from);
        match dirs.and_then(|dirs| Process::start(self, dirs, world)) {
            Err(_) if !self.machine.has_power() => {}
            process => self.process = Some(process.unwrap()),
        }
    }

    pub fn receive(&mut self, from: NodeId, message: Message, world: &mut World) {
        let refusal = match message {
            Message::Probe(caller) if self.seems_dead_to == Some(from) => {
                let refusal = Message::reply(caller, Err(ErrorKind::ConnectionRefused.into()));
                return world.send((self.id, from), refusal);
            }
            _ if self.process.is_some() => return self.inbox.push((from, message)),
            Message::Call { caller: Some(caller), .. } => {
                Message::reply(caller, Err(ErrorKind::ConnectionRefused.into()))
            }
            Message::Probe(caller) => {
                Message::reply(caller, Err(ErrorKind::ConnectionRefused.into()))
            }
            _ => return,
        };
        if self.refuses_connections {
            world.send((self.id, from), refusal);
        }
    }

    pub fn work(&mut self, world: &mut World) -> Result<(), Flaw> {
        self.machine.set_time(world.clock());
        self.machine.set_clock_error(self.clock_error);
        if !self.machine.has_power() {
            self.end(Ending::PowerCut, world);
        }
        match &mut self.process {
            _ if world.step < self.resting_until => {}
            None if self.stays_down => {}
            None => self.start(world),
            Some(process) => {
                process.surround(self.sync_time, self.machine.wall_clock());
                let machine = &self.machine;
                let worked = process.work(self.inbox.drain(..), world, || machine.has_power());
                let sent = process.take_outbox();
                if !self.machine.has_power() {
                    return Ok(());
                }
                sent.into_iter().for_each(|(to, message)| world.send((self.id, to), message));
                worked?;
                if process.has_stopped() {
                    self.end(Ending::Kill, world);
                }
            }
        }
        Ok(())
    }
}
