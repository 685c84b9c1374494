//! Appends to several logs that are to share one commit.

use std::sync::Arc;

use chiplog_record::Batch;

use super::partition::PartitionLog;
use crate::log::Committer;
use crate::producers::Guard;
use crate::{Result, Ticket};

/// Appends whose commit begins only when this is dropped, so that one sync covers them all.
///
/// Drop it before waiting for their tickets.
#[derive(Debug, Default)]
pub struct Appends {
    /// The logs that want a sync.
    waiting: Vec<Arc<Committer>>,
    max_expanded: Option<usize>,
}

impl Appends {
    /// From now on refuses batches that decompress to more than so many bytes. None may have more than 256 MiB.
    pub fn limit_expansion(&mut self, bytes: usize) {
        self.max_expanded = Some(bytes);
    }

    /// As [`PartitionLog::append_batch`], or with a guard as [`PartitionLog::append_guarded`].
    pub fn append_batch(
        &mut self,
        log: &PartitionLog,
        batch: &[u8],
        guard: Option<Guard>,
    ) -> Result<Ticket> {
        let max_expanded = self.max_expanded.unwrap_or(usize::MAX);
        let (ticket, must_commit) = log.parts.appender.append(batch, guard, max_expanded)?;
        if must_commit {
            self.waiting.push(log.parts.committer.clone());
        }
        Ok(ticket)
    }

    /// For the leader of a log that is [still copying](super::PartitionConfig::STILL_COPYING):
    /// appends batches with their offsets, gaps included. It checks their CRCs and their order, and
    /// changes only their leader epochs, which no CRC covers.
    pub fn append_copied(&mut self, log: &PartitionLog, batches: &[Batch<'_>]) -> Result<()> {
        let mut must_commit = false;
        let appended = log.parts.appender.append_copied(batches, &mut must_commit);
        self.waiting.extend(must_commit.then(|| log.parts.committer.clone()));
        appended
    }

    /// As [`PartitionLog::append_replicated`].
    pub fn append_replicated(&mut self, log: &PartitionLog, batches: &[u8]) -> Result<Ticket> {
        let mut must_commit = false;
        let appended =
            log.aside(|| log.parts.appender.append_replicated(batches, &mut must_commit));
        self.waiting.extend(must_commit.then(|| log.parts.committer.clone()));
        appended
    }
}

impl Drop for Appends {
    fn drop(&mut self) {
        Committer::request_together(&self.waiting);
    }
}
