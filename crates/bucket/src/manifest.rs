//! The list of a partition's spans.
//!
//! Each upload writes a new manifest, so a manifest must stay small. It lists only the latest
//! spans itself. For earlier ones it points to *pages*, which are older manifests whose lists were
//! full. A page lies in the sidecar of its own last span, so it is deleted after all that it lists.

use std::ops::Range;

use chiplog_log::internal::LeaderEpoch;
use chiplog_log::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

use crate::index::Correction;
use crate::recorded::{Head, Piece, SpanId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub pages: Vec<Page>,
    /// The spans after the last page.
    pub spans: Vec<Span>,
    /// Each leader epoch with its first offset.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    /// Oldest first.
    pub corrections: Vec<Correction>,
    /// The bytes of all spans that the history has ever had.
    pub size: u64,
    /// The producer snapshot at the end of the history, in the same sidecar as this manifest.
    pub producers: Option<Piece>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Page {
    /// The span in whose sidecar the page lies.
    pub holder: SpanId,
    pub manifest: Piece,
    pub base: Offset,
    pub newest: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub id: SpanId,
    /// The end of what counts. After an unclean election, the object may have more.
    pub end: Offset,
    /// The latest time of any record.
    pub newest: Option<Timestamp>,
    pub uploaded: Timestamp,
    /// The size of its segment.
    pub bytes: u64,
    /// The bytes of this span and all before it.
    pub size_through: u64,
    pub index: Piece,
}

impl Span {
    /// In a pack, its blocks lie directly before its index.
    pub fn in_pack(&self) -> Range<u64> {
        self.index.position.saturating_sub(self.bytes)..self.index.range().end
    }
}

impl Page {
    pub fn end(&self) -> Offset {
        self.holder.end
    }
}

impl Manifest {
    /// The pages that have offsets from `from` on.
    pub fn pages_from(&self, from: Offset) -> &[Page] {
        &self.pages[self.pages.partition_point(|page| page.end() <= from)..]
    }

    /// Those of its own spans that have offsets from `from` on.
    pub fn spans_from(&self, from: Offset) -> &[Span] {
        &self.spans[self.spans.partition_point(|span| span.end <= from)..]
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs[..self.epochs_begun_by(offset)].last().map(|&(epoch, _)| epoch)
    }

    fn epochs_begun_by(&self, offset: Offset) -> usize {
        self.epochs.partition_point(|&(_, first)| first <= offset)
    }

    /// The latest epoch that is not after `wanted`, and where it ends. `None` if no later epoch
    /// begins in the history.
    pub fn epoch_end(&self, wanted: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let (known, later) = self.epochs.split_at(self.epochs.partition_point(|e| e.0 <= wanted));
        Some((known.last().map_or(wanted, |&(epoch, _)| epoch), later.first()?.1))
    }

    /// A copy without what lies before `start`.
    pub fn trimmed(&self, start: Offset) -> Self {
        let epochs = self.epochs[self.epochs_begun_by(start).saturating_sub(1)..].into();
        let (pages, spans) = (self.pages_from(start).into(), self.spans_from(start).into());
        let corrections = self.corrections.iter().filter(|c| c.at > start).cloned().collect();
        Self { pages, spans, epochs, corrections, size: self.size, producers: None }
    }

    /// Makes a page of the spans, if there are so many. They must be those of the manifest in `head`.
    pub fn turn_page(&mut self, head: &Head, most_spans: usize) {
        if self.spans.len() >= most_spans {
            let (base, newest) = (self.spans[0].id.base, newest_of(&self.spans));
            self.pages.push(Page { holder: head.span, manifest: head.manifest, base, newest });
            self.spans.clear();
        }
    }

    /// Adds the next span, and those of a log's `epochs` that begin in it.
    pub fn push(&mut self, span: Span, epochs: &[(LeaderEpoch, Offset)]) {
        let begun = epochs.partition_point(|&(_, first)| first <= span.id.base);
        for &(epoch, first) in &epochs[begun.saturating_sub(1)..] {
            if first < span.end && self.epochs.last().is_none_or(|&(latest, _)| latest < epoch) {
                self.epochs.push((epoch, first.max(span.id.base)));
            }
        }
        self.size = span.size_through;
        self.spans.push(span);
    }
}

pub(crate) fn newest_of(spans: &[Span]) -> Option<Timestamp> {
    spans.iter().filter_map(|span| span.newest).max()
}
