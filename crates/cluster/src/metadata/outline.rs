//! What a replica says of its log, so that it can be compared with the others.

use serde::{Deserialize, Serialize};

/// How far a replica's log goes. The greater has all that the lesser can vouch for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Reach {
    Damaged,
    To { last_epoch: Option<i32>, end: u64 },
}

/// Enough of a log to tell whether another log contains it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    /// Its last few leader epochs that have records, oldest first, each with its first offset.
    pub epochs: Vec<(i32, u64)>,
    /// The offset after its last record.
    pub end: u64,
    /// What it knows to be committed.
    pub high_watermark: u64,
    /// Whether it has failed, or cannot be opened. Then the rest says nothing.
    pub is_damaged: bool,
}

impl Outline {
    /// That of a log which cannot be used.
    pub fn damaged() -> Self {
        Self { is_damaged: true, ..Self::default() }
    }

    pub(crate) fn reach(&self) -> Reach {
        match self.is_damaged {
            true => Reach::Damaged,
            false => Reach::To { last_epoch: self.epoch_before(self.end), end: self.end },
        }
    }

    /// The epoch of the record before `offset`, if that is known.
    pub(crate) fn epoch_before(&self, offset: u64) -> Option<i32> {
        self.epochs.iter().rev().find(|&&(_, first)| first < offset).map(|&(epoch, _)| epoch)
    }

    /// Whether it is sure to have all that `other` has.
    pub(super) fn contains(&self, other: &Self) -> bool {
        let last = other.epoch_before(other.end);
        let agrees = other.end == 0 || (last.is_some() && self.epoch_before(other.end) == last);
        !self.is_damaged && !other.is_damaged && self.end >= other.end && agrees
    }

    /// Whether it is sure to lack a record that `other` knows to be committed.
    pub(super) fn is_behind(&self, other: &Self) -> bool {
        let committed = other.high_watermark;
        let epochs = self.epoch_before(committed).zip(other.epoch_before(committed));
        self.end < committed || epochs.is_some_and(|(ours, theirs)| ours != theirs)
    }
}
