//! The types that openraft is instantiated with.

use super::proposal::{Proposal, Replayed};
use crate::Voter;

#[cfg(not(test))]
type Runtime = openraft::impls::TokioRuntime;
/// The simulation seeds openraft's election timeouts.
#[cfg(test)]
pub(crate) type Runtime =
    openraft::rt::deterministic_rng::DeterministicRng<openraft::impls::TokioRuntime>;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Proposal,
        R = Replayed,
        NodeId = Voter,
        Node = String,
        AsyncRuntime = Runtime,
);

pub(crate) type LogId = openraft::alias::LogIdOf<Types>;
pub(crate) type Vote = openraft::alias::VoteOf<Types>;
pub(super) type RaftEntry = openraft::alias::EntryOf<Types>;
