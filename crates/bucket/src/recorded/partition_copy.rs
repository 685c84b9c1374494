//! What a restore point has of one partition.

use chiplog_log::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Head, RemoteLog, Witness};

/// How much of a partition restore points have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contents {
    /// Only where it ends.
    #[default]
    Nothing,
    /// Only its recorded history.
    History,
    /// All records.
    All,
    /// The same for a compacted log, which has no history.
    Compacted,
}

/// A partition's records from `start` to [`end`](Self::end), in two parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionCopy {
    /// The log start offset.
    pub start: Offset,
    pub(crate) end: Witness,
    /// What it was made to have.
    pub contents: Contents,
    /// What lies below the LSO. It continues the recorded history, and a restore leaves it in the bucket.
    pub(crate) history: Option<Chain>,
    /// Where the recorded history ended when that chain was written, or else the start at that time.
    pub(crate) own_from: Offset,
    /// What comes after that, which a restore downloads. It has no producers and no aborts.
    pub(crate) rest: Option<Chain>,
    /// How far the log was compacted when its oldest records were last copied.
    pub(crate) cleaned: Offset,
    pub(crate) renewal: Option<Renewal>,
}

/// A row of spans that a manifest lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Chain {
    pub head: Head,
    /// When the oldest of its records that lie in packs was first copied.
    pub packed_since: Option<Timestamp>,
}

/// Copying a compacted log again, from its start on, a span at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Renewal {
    pub next: Offset,
    pub until: Offset,
    pub began: Timestamp,
}

impl PartitionCopy {
    /// It has no records, and ends at `end`.
    pub fn empty(end: Offset, contents: Contents) -> Self {
        Self { start: end, end: Witness { end, epoch: None }, contents, ..Self::default() }
    }

    /// It has only the `recorded` history, if there is one.
    pub fn of_history(recorded: &RemoteLog, contents: Contents) -> Option<Self> {
        let head = recorded.head?;
        // A restored log ends here, so it could never show a later witness.
        let end = Witness { end: head.end(), ..head.witness };
        let history = Some(Chain { head: Head { witness: end, ..head }, packed_since: None });
        let (start, own_from) = (recorded.start, end.end);
        Some(Self { start, end, contents, history, own_from, ..Self::default() })
    }

    /// The offset after the last that it has.
    pub fn end(&self) -> Offset {
        self.end.end
    }

    /// The part that stays in the bucket, as a restored partition records it.
    pub fn history(&self) -> RemoteLog {
        RemoteLog::new(self.start, self.history.map(|chain| chain.head))
    }

    /// The part that a restore downloads.
    pub fn rest(&self) -> RemoteLog {
        RemoteLog::new(self.rest_from(), self.rest.map(|chain| chain.head))
    }

    /// Where that part begins.
    pub fn rest_from(&self) -> Offset {
        self.history().head.map_or(self.start, |head| head.end())
    }

    /// When it began to need work that no new record calls for. Records must leave their packs in
    /// time, because a pack stays for as long as any of it is needed.
    pub fn due_since(&self) -> Option<Timestamp> {
        let packed = [self.history, self.rest].into_iter().filter_map(|chain| chain?.packed_since);
        self.renewal.map(|_| Timestamp(0)).into_iter().chain(packed).min()
    }
}
