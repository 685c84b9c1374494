//! Charging the partitions that a request creates or deletes to its client's quota.

use chiplog_cluster::QuotaKind::Mutations;
use chiplog_cluster::{Command, Layout, Metadata};
use chiplog_wire::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest,
};
use chiplog_wire::{Code, Request};

use super::Call;
use crate::api_error::ApiError;

/// What happens to a request that finds its quota overdrawn.
#[derive(Clone, Copy, PartialEq)]
enum Excess {
    RefusedAndMuted,
    /// The client is too old to know the error code.
    OnlyMuted,
    /// A topic's first use. Its connection also carries the client's records.
    OnlyRefused,
}

/// The mutations of one request.
pub(super) struct MutationBill<'a> {
    call: Call<'a>,
    excess: Excess,
    mutes: bool,
}

impl<'a> MutationBill<'a> {
    pub fn new(call: Call<'a>) -> Self {
        let excess = match (call.head.key, call.head.version) {
            (CreateTopicsRequest::KEY, 6..)
            | (CreatePartitionsRequest::KEY, 3..)
            | (DeleteTopicsRequest::KEY, 5..) => Excess::RefusedAndMuted,
            (MetadataRequest::KEY, _) => Excess::OnlyRefused,
            _ => Excess::OnlyMuted,
        };
        Self { call, excess, mutes: false }
    }

    /// Returns what it has charged. A quota that is not overdrawn yet allows a topic of any size.
    pub fn add(&mut self, command: &Command, metadata: &Metadata) -> Result<f64, ApiError> {
        let (quotas, cost) = (&self.call.caller.quotas, partitions_of(command, metadata) as f64);
        match self.excess {
            _ if cost == 0.0 => {}
            Excess::OnlyMuted => self.mutes = true,
            _ if !quotas.is_overdrawn(Mutations) => {}
            Excess::OnlyRefused => return Err(Code::LeaderNotAvailable.into()),
            Excess::RefusedAndMuted => {
                self.mutes = true;
                let reason = "the client is beyond its controller_mutation_rate";
                return Err(ApiError::new(Code::ThrottlingQuotaExceeded, reason));
            }
        }
        quotas.reserve(Mutations, cost);
        Ok(cost)
    }

    /// Takes back what was charged for the commands that have `failed`.
    pub fn settle(self, failed: f64) {
        self.call.caller.quotas.reserve(Mutations, -failed);
        if self.mutes {
            self.call.caller.quotas.charge(Mutations, 0.0);
        }
    }
}

fn partitions_of(command: &Command, metadata: &Metadata) -> usize {
    let present = |id| metadata.topics.get(id).map_or(0, |topic| topic.partitions.len());
    match command {
        // Many programs create their topics at each start, and expect to hear that they exist.
        Command::CreateTopic { name, .. } if metadata.topics.has_name(name) => 0,
        Command::CreateTopic { layout: Layout::Even { partitions, .. }, .. } => {
            *partitions as usize
        }
        Command::CreateTopic { layout: Layout::Given(all), .. } => all.len(),
        Command::CreatePartitions { id, partitions, .. } => {
            (*partitions as usize).saturating_sub(present(id))
        }
        Command::DeleteTopic(id) => present(id),
        Command::RestoreTopic(topic) => topic.seeds.len(),
        _ => 0,
    }
}
