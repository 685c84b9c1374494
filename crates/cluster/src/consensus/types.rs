//! The types that openraft is instantiated with.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Command, CommandOutcomes, Voter};

#[cfg(not(test))]
type Runtime = openraft::impls::TokioRuntime;
/// The simulation seeds openraft's election timeouts.
#[cfg(test)]
pub(crate) type Runtime =
    openraft::rt::deterministic_rng::DeterministicRng<openraft::impls::TokioRuntime>;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Proposal,
        R = CommandOutcomes,
        NodeId = Voter,
        Node = String,
        AsyncRuntime = Runtime,
);

pub(crate) type LogId = openraft::alias::LogIdOf<Types>;
pub(crate) type Vote = openraft::alias::VoteOf<Types>;
pub(super) type RaftEntry = openraft::alias::EntryOf<Types>;

/// The payload of one log entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Proposal {
    /// The [`VERSION`](crate::VERSION) that a node needs to apply the commands.
    pub version: u32,
    pub commands: Vec<Command>,
}

impl fmt::Display for Proposal {
    /// Commands can hold credentials, so openraft's log messages show only their number.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.commands.len())
    }
}
