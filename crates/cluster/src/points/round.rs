//! The maker's calls in one round.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_bucket::{Copied, CopyJob, Error, PartitionCopy, Result};
use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use futures_util::future::{join_all, try_join_all};

use super::messages::{NotedPartition, PointReply, PointRequest, PointTransport, Step};
use crate::{NodeId, PartitionId};

/// For a step that goes through a node's partitions in memory.
const PATIENCE: Duration = Duration::from_secs(5);
/// A turn of copying is short, unless the bucket is slow.
const COPY_PATIENCE: Duration = Duration::from_mins(4);
/// A node that misses the end of a round only notes its partitions again.
const FINISH_PATIENCE: Duration = Duration::from_millis(500);
/// The most jobs in one request.
const JOBS: usize = 20_000;

pub(super) struct Round<'a> {
    pub id: Id,
    pub nodes: Vec<NodeId>,
    pub transport: &'a dyn PointTransport,
}

/// What one node has made of its jobs.
#[derive(Default)]
pub(super) struct Copies {
    /// Each is complete, unless there is a `failure` or it has `failed`.
    pub made: BTreeMap<PartitionId, PartitionCopy>,
    pub failed: BTreeMap<PartitionId, String>,
    pub failure: Option<Error>,
}

impl Round<'_> {
    /// Returns whether any node has noted anything.
    pub async fn prepare(
        &self,
        index: u64,
        wanted: &BTreeMap<NodeId, Vec<PartitionId>>,
    ) -> Result<bool> {
        let step =
            |node| Step::Prepare { index, wanted: wanted.get(&node).cloned().unwrap_or_default() };
        Ok(self.call_all(step, PATIENCE).await?.iter().any(|reply| reply.has_noted))
    }

    /// Has the nodes note their ends, while they hold transactions for at most `limit`.
    pub async fn note(&self, limit: Duration) -> Result<Vec<(NodeId, Vec<NotedPartition>)>> {
        for step in [Step::Hold(limit), Step::NoteOffsets, Step::NoteData] {
            self.call_all(|_| step.clone(), limit).await?;
        }
        let replies = self.call_all(|_| Step::Release, PATIENCE).await?;
        Ok(self.nodes.iter().copied().zip(replies.into_iter().map(|it| it.noted)).collect())
    }

    /// Gives `node` turns until each of its `jobs` is complete or has failed.
    pub async fn copy(
        &self,
        node: NodeId,
        mut jobs: BTreeMap<PartitionId, CopyJob>,
        due_by: Timestamp,
    ) -> Copies {
        let mut copies = Copies::default();
        while !jobs.is_empty() {
            let next = jobs.iter().take(JOBS).map(|(&id, &job)| (id, job)).collect();
            let reply =
                match self.call(node, Step::Copy { jobs: next, due_by }, COPY_PATIENCE).await {
                    Ok(reply) => reply,
                    Err(failure) => return Copies { failure: Some(failure), ..copies },
                };
            for (id, copied) in reply.copied {
                let job = jobs.remove(&id);
                match copied {
                    Copied::Complete(copy) => _ = copies.made.insert(id, copy),
                    Copied::Begun(copy) => {
                        let go_on =
                            |job| (id, CopyJob { prior: Some(copy), current_at: None, ..job });
                        jobs.extend(job.map(go_on));
                        copies.made.insert(id, copy);
                    }
                    Copied::Failed(reason) => _ = copies.failed.insert(id, reason),
                }
            }
        }
        copies
    }

    pub async fn finish(&self, is_done: bool) {
        let finish = |&node| self.call(node, Step::Finish { is_done }, FINISH_PATIENCE);
        join_all(Vec::from_iter(self.nodes.iter().map(finish))).await;
    }

    async fn call_all(
        &self,
        step: impl Fn(NodeId) -> Step,
        timeout: Duration,
    ) -> Result<Vec<PointReply>> {
        let calls = self.nodes.iter().map(|&node| self.call(node, step(node), timeout));
        try_join_all(Vec::from_iter(calls)).await
    }

    async fn call(&self, node: NodeId, step: Step, timeout: Duration) -> Result<PointReply> {
        let reply = self.transport.call(node, PointRequest { round: self.id, step }, timeout).await;
        reply.map_err(|reason| {
            Error::Refused(format!("node {node} has failed at its part: {reason}"))
        })
    }
}
