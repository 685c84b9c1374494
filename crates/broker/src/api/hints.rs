//! Telling a client that came to the wrong node where the leader is (KIP-951).

use std::collections::BTreeMap;

use chiplog_cluster::Nodes;
use chiplog_wire::fetch::{CurrentLeader, Endpoints};
use chiplog_wire::{Code, text};

use super::Caller;
use crate::metadata::PartitionSnapshot;

/// The hints of one response.
pub(super) struct LeaderHints<'a> {
    caller: &'a Caller,
    nodes: &'a Nodes,
    /// Of the leaders that have been named.
    pub endpoints: Endpoints,
}

impl<'a> LeaderHints<'a> {
    pub fn new(caller: &'a Caller, nodes: &'a Nodes) -> Self {
        Self { caller, nodes, endpoints: BTreeMap::new() }
    }

    /// Whether an answer with this code can have a hint.
    pub fn may_follow(code: Code) -> bool {
        matches!(code, Code::NotLeaderOrFollower | Code::FencedLeaderEpoch)
    }

    /// For a partition that is answered with such a `code`. A node that refuses to act as the
    /// leader does not name itself, so that the client looks for another.
    pub fn leader_of(
        &mut self,
        partition: &PartitionSnapshot,
        code: Code,
    ) -> Option<CurrentLeader> {
        let helps = code == Code::FencedLeaderEpoch || partition.local_leader.is_none();
        let leader = partition.leader.filter(|_| helps)?;
        let address = self.caller.address_of(self.nodes, leader)?;
        self.endpoints.insert(leader.0, (address, self.nodes.rack(leader).map(text)));
        Some(CurrentLeader { node: leader.0, epoch: partition.leader_epoch })
    }
}
