//! What a replica reports about its log, so that an election can compare it with other replicas.

use serde::{Deserialize, Serialize};

/// How far a replica's log goes. The order is by last leader epoch, and then by log end offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum LogReach {
    Damaged,
    To { last_epoch: Option<i32>, end: u64 },
}

/// A summary of a log, which is enough to tell whether another log contains it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    /// The last few leader epochs that have records, oldest first, each with its first offset.
    pub epochs: Vec<(i32, u64)>,
    /// The log end offset.
    pub end: u64,
    /// The replica knows that the records before this offset are committed.
    pub high_watermark: u64,
    /// Whether the log has failed or cannot be opened. If so, the other fields have no meaning.
    pub is_damaged: bool,
}

impl Outline {
    /// The outline of a log that cannot be used.
    pub fn damaged() -> Self {
        Self { is_damaged: true, ..Self::default() }
    }

    pub(crate) fn reach(&self) -> LogReach {
        match self.is_damaged {
            true => LogReach::Damaged,
            false => LogReach::To { last_epoch: self.epoch_before(self.end), end: self.end },
        }
    }

    /// The leader epoch of the record before `offset`, if the outline shows it.
    pub(crate) fn epoch_before(&self, offset: u64) -> Option<i32> {
        self.epochs.iter().rev().find(|&&(_, first)| first < offset).map(|&(epoch, _)| epoch)
    }

    /// Whether this log certainly has every record that `other` has.
    pub(super) fn contains(&self, other: &Self) -> bool {
        let last = other.epoch_before(other.end);
        let agrees = other.end == 0 || (last.is_some() && self.epoch_before(other.end) == last);
        !self.is_damaged && !other.is_damaged && self.end >= other.end && agrees
    }

    /// Whether this log certainly lacks a record that `other` knows to be committed.
    pub(super) fn is_behind(&self, other: &Self) -> bool {
        let committed = other.high_watermark;
        let epochs = self.epoch_before(committed).zip(other.epoch_before(committed));
        self.end < committed || epochs.is_some_and(|(ours, theirs)| ours != theirs)
    }
}
