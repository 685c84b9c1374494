//! What goes wrong, and what operators do meanwhile.
//!
//! With `synced`, any nodes may lose power at any time. A node loses records that it vouched for
//! (its disk, or with `cached` its power) only while another that has them all has lost none.

use super::node::Ending;
use super::world::World;
use crate::{Change, Command, NodeId};

impl World {
    pub fn misbehave(&mut self) {
        if !self.once_in(25) {
            return;
        }
        self.faults += 1;
        let all: Vec<_> = self.nodes.iter().map(|node| node.id).collect();
        let (one, other) = (all[self.rng.usize(..all.len())], all[self.rng.usize(..all.len())]);
        match self.rng.u8(..20) {
            0..3 => self.cut.extend(
                all.iter().flat_map(|&node| [(one, node), (node, one)]).filter(|(a, b)| a != b),
            ),
            3 if one != other => _ = self.cut.insert((one, other)),
            3..9 => self.cut.clear(),
            9..12 => self.strike(one),
            12..14 => {
                let mut order = all;
                self.rng.shuffle(&mut order);
                order.into_iter().for_each(|node| self.strike(node));
            }
            14 => self.with_node(one, |node, world| node.end(Ending::Stop, world)),
            15 if self.may_lose(one) => {
                self.with_node(one, |node, world| node.end(Ending::Wipe, world))
            }
            16 if self.may_lose(one) => self.with_node(one, |node, _| node.fail_a_sync()),
            17 if !self.caches => self.nodes[one.0 as usize].fail_power_after(self.rng.usize(..40)),
            18 => self.nodes[one.0 as usize].paused_until = self.step + self.rng.u64(..80),
            _ => self.reassign(all),
        }
    }

    fn strike(&mut self, id: NodeId) {
        let loses_power = (!self.caches || self.may_lose(id)) && !self.once_in(4);
        self.with_node(id, |node, world| {
            node.end(if loses_power { Ending::PowerCut } else { Ending::Kill }, world)
        });
    }

    fn may_lose(&mut self, id: NodeId) -> bool {
        let latest = self.latest();
        self.nodes.iter_mut().for_each(|node| node.is_doubtful &= !node.is_whole(&latest));
        self.nodes.iter().all(|node| node.id == id || !node.is_doubtful)
            && latest.partitions().all(|(.., partition)| partition.can_spare(id))
    }

    fn reassign(&mut self, mut all: Vec<NodeId>) {
        self.rng.shuffle(&mut all);
        let id = self.rng.choice(Vec::from_iter(self.histories.keys().copied())).unwrap();
        // Giving up a move may leave one complete replica, which must not be one that has lost records.
        let is_sound = self.nodes.iter().all(|node| !node.is_doubtful);
        let to = (!self.once_in(4)).then(|| all[..3].to_vec());
        if is_sound {
            self.commit(Command::Change(id, Change::Reassign(to)));
        }
    }
}
