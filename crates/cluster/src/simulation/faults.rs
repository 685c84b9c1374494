//! What goes wrong, and what operators do meanwhile.
//!
//! With `synced`, any nodes may lose power at any time. A node loses acknowledged records (with its
//! disk, or with `cached` in a power cut) only while another node has all of them. A node restarts
//! on an older copy of its disk only if all others were in the ISR. At most one clock is wrong by
//! more than seconds.

use std::time::Duration;

use super::node::{Ending, Node, usual_defaults};
use super::world::{World, steps};
use crate::{Command, NodeId, PartitionChange};

const DAY: i64 = 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// One node from all others, or one direction between two.
    Cut,
    /// Connections between two nodes hold messages back, and deliver them late.
    Stall,
    /// Single messages are lost, late or repeated.
    Loss,
    Crash,
    CrashAll,
    /// The power fails in the middle of writing.
    TornWrite,
    FailedSync,
    Wipe,
    RollBack,
    Pause,
    /// Syncs take from 1 ms to 2 s, on one node or on all.
    SlowDisk,
    WrongClock,
    /// A node restarts with settings that keep nothing and promise little.
    OtherSettings,
    Stop,
    Reassign,
    /// One of a node's two disks fails every call. It may work again at a later start.
    FailedDisk,
    /// A replica moves to its node's other disk.
    MoveLog,
}

use Fault::*;

impl Fault {
    pub const ALL: [Self; 15] = [
        Cut,
        Stall,
        Loss,
        Crash,
        CrashAll,
        TornWrite,
        FailedSync,
        Wipe,
        RollBack,
        Pause,
        SlowDisk,
        WrongClock,
        OtherSettings,
        Stop,
        Reassign,
    ];
    /// A cluster that has either of these has two disks in each node.
    pub const OF_DISKS: [Self; 2] = [FailedDisk, MoveLog];
    /// These must not lose even a write with `acks=1`.
    pub const PLANNED: [Self; 5] = [SlowDisk, WrongClock, OtherSettings, Stop, Reassign];
}

impl World {
    pub fn misbehave(&mut self) {
        let one = self.any_node();
        if self.setup.faults.contains(&RollBack) && self.once_in(60) {
            self.with_node(one, |node, world| node.copy_disk(&mut world.rng));
        }
        if self.once_in(100) {
            self.network.cut.clear();
            self.network.is_lossy = false;
        }
        if self.once_in(50) {
            let fault = *self.rng.choice(&self.setup.faults).unwrap();
            if self.cause(fault, one).is_some() {
                self.note(format_args!("{fault:?} at node {one}"));
                self.faults += 1;
            }
        }
    }

    /// Returns `None` if the fault would be more than chiplog promises to survive.
    fn cause(&mut self, fault: Fault, one: NodeId) -> Option<()> {
        let (mut all, other) = (Vec::from_iter(self.ids()), self.any_node());
        self.rng.shuffle(&mut all);
        match fault {
            Cut if self.once_in(3) => {
                _ = self.network.cut.insert(Some((one, other)).filter(|_| one != other)?)
            }
            Cut => self.isolate(one),
            Stall => {
                let until = self.step + self.rng.u64(..steps(Duration::from_secs(12)));
                self.network.stalled.insert(Some((one, other)).filter(|_| one != other)?, until);
            }
            Loss => self.network.is_lossy = true,
            Crash => self.strike(one),
            CrashAll => all.into_iter().for_each(|node| self.strike(node)),
            TornWrite if !self.setup.caches && self.node(one).machine.has_power() => {
                let changes = self.rng.usize(..40);
                self.node(one).machine.fail_after(changes)
            }
            FailedSync if self.may_lose(one) => self.node(one).fail_a_sync(),
            Wipe if self.may_lose(one) => self.end(one, Ending::Wipe),
            RollBack if self.node(one).has_copies() && self.may_lose(one) && self.are_in_sync() => {
                let kills_all = self.rng.bool();
                all.into_iter()
                    .filter(|&node| kills_all && node != one)
                    .for_each(|node| self.end(node, Ending::Kill));
                self.end(one, Ending::RollBack);
            }
            Pause => {
                self.node(one).resting_until =
                    self.step + self.rng.u64(..steps(Duration::from_secs(6)))
            }
            SlowDisk => {
                let millis = self.rng.choice([1, 1, 1, 20, 120, 450, 1000, 2000]).unwrap();
                let is_everywhere = self.rng.bool() || millis == 1;
                self.set_sync_time(|node| is_everywhere || node == one, millis);
            }
            WrongClock => {
                let months = self.rng.i64(30 * DAY..200 * DAY);
                let error = self.rng.choice([months, months, -months, 0]).unwrap();
                for node in all {
                    self.node(node).clock_error =
                        if node == one { error } else { self.rng.i64(-20_000..20_000) };
                }
            }
            OtherSettings if self.may_stop() => {
                self.nodes.iter_mut().for_each(|node| node.defaults = usual_defaults());
                let defaults = &mut self.node(one).defaults;
                (defaults.min_isr, defaults.unclean_election) = (Some(1), true);
                let odd = [
                    ("retention.ms", "1"),
                    ("min.insync.replicas", "1"),
                    ("unclean.leader.election.enable", "true"),
                ];
                defaults.configs.extend(odd.map(|(name, value)| (name.into(), value.into())));
                self.stop(one)?;
            }
            Stop if self.may_stop() => self.stop(one)?,
            // Cancelling a reassignment may leave one complete replica, which must not have lost
            // records.
            Reassign if self.nodes.iter().all(|node| !node.may_lack_records) => {
                let id = self.rng.choice(Vec::from_iter(self.histories.keys().copied()))?;
                let change =
                    PartitionChange::Reassign((!self.once_in(4)).then(|| all[..3].to_vec()));
                self.node(one).process.as_ref()?.propose(vec![Command::Change(id, change)]);
            }
            FailedDisk if self.may_lose(one) => {
                let number = self.rng.usize(..2);
                self.node(one).break_a_disk(number)?
            }
            MoveLog => {
                let (id, to) = (
                    self.rng.choice(Vec::from_iter(self.histories.keys().copied()))?,
                    self.rng.usize(..2),
                );
                self.node(one).process.as_ref()?.begin_move(id, to)?
            }
            TornWrite | FailedSync | FailedDisk | Wipe | RollBack | OtherSettings | Stop
            | Reassign => {
                return None;
            }
        }
        Some(())
    }

    fn any_node(&mut self) -> NodeId {
        NodeId(self.rng.usize(..self.setup.nodes) as i32)
    }

    pub fn isolate(&mut self, one: NodeId) {
        let others = self.ids().filter(|&other| other != one);
        self.network.cut.extend(others.flat_map(|other| [(one, other), (other, one)]));
    }

    pub fn set_sync_time(&mut self, is_meant: impl Fn(NodeId) -> bool, millis: u64) {
        let meant = self.nodes.iter_mut().filter(|node| is_meant(node.id));
        meant.for_each(|node| node.sync_time = Duration::from_millis(millis));
        let times = Vec::from_iter(self.nodes.iter().map(|node| node.sync_time));
        self.note(format_args!("syncs take {times:?}"));
        self.slowest_sync = self.nodes.iter().map(|node| node.sync_time).max().unwrap();
    }

    pub fn end(&mut self, id: NodeId, ending: Ending) {
        self.with_node(id, |node, world| node.end(ending, world))
    }

    pub fn stop(&mut self, id: NodeId) -> Option<()> {
        let step = self.step;
        self.node(id).process.as_mut().map(|process| process.stop(step))
    }

    fn strike(&mut self, id: NodeId) {
        let loses_power = (!self.setup.caches || self.may_lose(id)) && !self.once_in(4);
        self.end(id, if loses_power { Ending::PowerCut } else { Ending::Kill });
    }

    /// The manual has an operator wait until all is well before the next node is stopped.
    fn may_stop(&self) -> bool {
        !self.setup.is_all_planned() || self.are_whole()
    }

    pub fn are_whole(&self) -> bool {
        self.nodes.iter().all(|node| node.is_whole(&self.latest.metadata))
    }

    /// Whether every node has all records and all of the metadata.
    pub fn are_in_sync(&self) -> bool {
        let indexes = |node: &Node| Some(node.process.as_ref()?.broker.member.indexes());
        let latest = Some((self.latest.index, self.latest.index));
        self.are_whole() && self.nodes.iter().all(|node| indexes(node) == latest)
    }

    fn may_lose(&mut self, id: NodeId) -> bool {
        let latest = self.latest.metadata.clone();
        self.nodes.iter_mut().for_each(|node| node.may_lack_records &= !node.is_whole(&latest));
        self.nodes.iter().all(|node| node.id == id || !node.may_lack_records)
            && latest.partitions().all(|(.., partition)| partition.can_spare(id))
    }
}
