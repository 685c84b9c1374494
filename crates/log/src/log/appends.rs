//! Appends to several logs that are to share one commit.

use std::sync::Arc;

use super::{Core, Guard, Log, Ticket};
use crate::Result;
use crate::agenda::AT_ONCE;

/// Appends whose commit begins only when this is dropped, so that one sync covers them all.
///
/// Drop it before waiting for their tickets.
#[derive(Default)]
pub struct Appends {
    /// The logs that want a sync.
    waiting: Vec<Arc<Core>>,
    max_expanded: Option<usize>,
}

impl Appends {
    /// From now on refuses batches that decompress to more than so many bytes. None may have more than 256 MiB.
    pub fn limit_expansion(&mut self, bytes: usize) {
        self.max_expanded = Some(bytes);
    }

    /// As [`Log::append_batch`], or with a guard as [`Log::append_guarded`].
    pub fn append_batch(
        &mut self,
        log: &Log,
        batch: &[u8],
        guard: Option<Guard>,
    ) -> Result<Ticket> {
        let max_expanded = self.max_expanded.unwrap_or(usize::MAX);
        let (ticket, must_commit) = log.core.append(batch, guard, max_expanded)?;
        if must_commit {
            self.waiting.push(log.core.clone());
        }
        Ok(ticket)
    }
}

impl Drop for Appends {
    fn drop(&mut self) {
        for logs in self.waiting.chunk_by(|a, b| Arc::ptr_eq(&a.home.env, &b.home.env)) {
            let new = logs.iter().filter(|log| log.claim_commit()).map(Arc::downgrade);
            logs[0].env().commits.add_all(AT_ONCE, new);
        }
    }
}

impl std::fmt::Debug for Appends {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.waiting.iter().map(|log| &log.home.name)).finish()
    }
}
