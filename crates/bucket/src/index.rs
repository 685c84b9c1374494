//! A span's index: its blocks, and the aborted transactions that reach into it.

use chiplog_log::internal::{Aborted, ProducerId};
use chiplog_log::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

use crate::recorded::Piece;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SpanIndex {
    pub blocks: Vec<Block>,
    /// In the order of their markers. A marker may lie beyond the span.
    pub aborts: Vec<Abort>,
}

/// Whole batches that are downloaded together. Its checksum also covers their offsets and leader
/// epochs, which their own CRCs do not.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Block {
    pub base: Offset,
    pub end: Offset,
    /// The latest time of any record.
    pub newest: Option<Timestamp>,
    pub bytes: Piece,
}

/// The producer's batches from `first` to `marker` were aborted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the comment above says it")]
pub struct Abort {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
}

/// An unclean election lost the records from `at` on. The transactions that were open there have
/// ended anew, perhaps otherwise than the indexes say.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Correction {
    pub at: Offset,
    /// Those of them that were aborted.
    pub aborts: Vec<Abort>,
}

impl From<&Aborted> for Abort {
    fn from(&Aborted { producer, first, marker, .. }: &Aborted) -> Self {
        Self { producer, first, marker }
    }
}

impl SpanIndex {
    /// The blocks that have offsets from `from` on and before `end`.
    pub fn blocks_between(&self, from: Offset, end: Offset) -> impl Iterator<Item = Block> {
        let first = self.blocks.partition_point(|block| block.end <= from);
        self.blocks[first..].iter().copied().take_while(move |block| block.base < end)
    }

    /// The aborts that reach into `from..end`.
    pub fn aborts_between(
        &self,
        from: Offset,
        end: Offset,
        corrections: &[Correction],
    ) -> Vec<Abort> {
        let later = &self.aborts[self.aborts.partition_point(|abort| abort.marker < from)..];
        let mut aborts = Vec::from_iter(later.iter().filter(|abort| abort.first < end));
        for Correction { at, aborts: right } in corrections {
            aborts.retain(|abort| !(abort.first < *at && *at <= abort.marker));
            aborts.extend(right.iter().filter(|abort| abort.first < end && from <= abort.marker));
        }
        aborts.into_iter().copied().collect()
    }
}
