//! What the maker of a restore point asks of the other nodes, and of its own.

use std::time::Duration;

use chiplog_bucket::{Copied, CopyJob};
use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::{NodeId, PartitionId};

/// One step of a round. It may arrive late, or twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PointRequest {
    pub(super) round: Id,
    pub(crate) step: Step,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    /// Begins the round, once the node has followed the metadata at `index`. The `wanted` partitions
    /// are noted even if their logs have not changed.
    Prepare {
        index: u64,
        wanted: Vec<PartitionId>,
    },
    /// Holds the transaction coordinator, for at most so long.
    Hold(Duration),
    NoteOffsets,
    NoteData,
    Release,
    /// Takes one turn at these jobs. What has been in packs since `due_by` leaves them.
    Copy {
        jobs: Vec<(PartitionId, CopyJob)>,
        due_by: Timestamp,
    },
    /// Ends the round. If it `is_done`, the bucket has all that was noted.
    Finish {
        is_done: bool,
    },
}

/// A node's answer. Each step fills in at most one part.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PointReply {
    /// To `Prepare`: whether the node has noted anything.
    pub(super) has_noted: bool,
    /// To `Release`.
    pub(super) noted: Vec<NotedPartition>,
    /// To `Copy`, for the jobs that it came to.
    pub(super) copied: Vec<(PartitionId, Copied)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct NotedPartition {
    pub id: PartitionId,
    /// `None` if its leader cannot tell where it ends.
    pub leader_epoch: Option<i32>,
    pub has_records: bool,
}

impl PointRequest {
    /// Whether the answer takes time and processor time. Transactions wait for the other steps.
    pub fn is_slow(&self) -> bool {
        matches!(self.step, Step::Copy { .. })
    }
}

/// Carries requests to the participants.
pub trait PointTransport: Send + Sync {
    /// Fails with the reason, at the latest after `timeout`.
    fn call(
        &self,
        node: NodeId,
        request: PointRequest,
        timeout: Duration,
    ) -> BoxFuture<'_, Result<PointReply, String>>;
}
