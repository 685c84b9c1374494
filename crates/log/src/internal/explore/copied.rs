//! Looking into batches that a log no longer has, and that its owner has fetched from elsewhere.

use std::ops::Range;

use chiplog_record::{Header, ProducerId};

use crate::Offset;

/// Whole batches from before a log's local start.
#[derive(Clone, Debug, Default)]
pub struct Copied {
    pub batches: Vec<u8>,
    /// The offsets to look at. The first and the last batch may have others too.
    pub offsets: Range<Offset>,
    /// The aborted transactions that reach into them, each from its first offset to its marker.
    pub aborts: Vec<(ProducerId, Range<Offset>)>,
}

impl Copied {
    pub(super) fn is_aborted(&self, producer: ProducerId, batch: &Header) -> bool {
        self.aborts
            .iter()
            .any(|(id, offsets)| *id == producer && offsets.contains(&batch.base_offset))
    }
}
