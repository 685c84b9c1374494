//! What `chiplog.consensus` holds: the vote, and the entries that have not been purged.

use std::collections::VecDeque;
use std::ops::{Bound, RangeBounds};

use openraft::EntryPayload;
use serde::{Deserialize, Serialize};

use super::{LogId, RaftEntry, Vote};
use crate::BrokerEpoch;

/// About what an entry takes besides its records.
const ENTRY_BYTES: usize = 256;

/// The whole log, or an addition to its file, which has only the new entries.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct StoredLog {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    /// Their indexes have no gaps.
    pub entries: VecDeque<RaftEntry>,
    /// The broker epochs that began in this directory, and that the metadata may have as the node's
    /// latest.
    #[serde(rename = "runs")]
    pub broker_epochs: Vec<BrokerEpoch>,
    /// The last broker epoch that ended with a clean shutdown.
    #[serde(rename = "stopped")]
    pub clean_shutdown: Option<BrokerEpoch>,
}

impl StoredLog {
    /// A log that has no entries after the snapshot.
    pub fn after(purged: Option<LogId>, vote: Vote) -> Self {
        Self { vote: Some(vote), purged, ..Self::default() }
    }

    pub fn last(&self) -> Option<LogId> {
        self.entries.back().map(|entry| entry.log_id).or(self.purged)
    }

    pub fn range(
        &self,
        indexes: impl RangeBounds<u64>,
    ) -> impl DoubleEndedIterator<Item = &RaftEntry> {
        let count_while = |is_before: &dyn Fn(u64) -> bool| {
            self.entries.partition_point(|entry| is_before(entry.log_id.index))
        };
        let start = count_while(&|at| !(indexes.start_bound(), Bound::Unbounded).contains(&at));
        let end = count_while(&|at| (Bound::Unbounded, indexes.end_bound()).contains(&at));
        self.entries.range(start..end.max(start))
    }

    /// The addition for a file that has the entries up to `written`.
    pub fn since(&self, written: Option<LogId>) -> Self {
        let entries = self.range(written.map_or(0, |id| id.index + 1)..).cloned().collect();
        Self { entries, broker_epochs: self.broker_epochs.clone(), ..*self }
    }

    pub fn amend(mut self, mut addition: Self) -> Self {
        self.entries.append(&mut addition.entries);
        let mut amended = Self { entries: self.entries, ..addition };
        amended.purged.inspect(|&last| amended.purge(last));
        amended
    }

    pub fn purge(&mut self, last: LogId) {
        self.entries.drain(..self.entries.partition_point(|e| e.log_id.index <= last.index));
        self.purged = self.purged.max(Some(last));
    }
}

/// Roughly the bytes of an entry, in the file and in memory.
pub(super) fn size_of(entry: &RaftEntry) -> usize {
    ENTRY_BYTES
        + if let EntryPayload::Normal(proposal) = &entry.payload { proposal.size() } else { 0 }
}
