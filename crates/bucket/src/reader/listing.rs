//! Looking through a history, for an operator.

use std::ops::Range;

use chiplog_log::internal::explore::Copied;
use chiplog_log::{Offset, Timestamp};
use futures_util::future::try_join_all;
use serde::Serialize;

use super::RemoteReader;
use crate::Result;
use crate::index::Block;
use crate::manifest::Span;
use crate::names::{self, SpanObject};

/// One span, as far as it still counts.
#[derive(Clone, Debug)]
pub struct SpanFacts {
    /// Its offsets.
    pub offsets: Range<Offset>,
    /// The size of its segment.
    pub bytes: u64,
    /// The time by which retention judges it.
    pub newest: Timestamp,
    /// The bytes of the spans that come after it.
    pub later_bytes: u64,
    /// The URL of its segment.
    pub url: String,
}

/// How a fetch finds an offset. Each pair is the start and the end of a range.
#[derive(Clone, Debug, Serialize)]
pub struct BlockTrace {
    offset: Offset,
    url: String,
    span: [Offset; 2],
    span_bytes: u64,
    /// How many blocks the span has.
    blocks: usize,
    block: [Offset; 2],
    block_bytes: [u64; 2],
}

impl RemoteReader {
    /// The first span that has offsets from `from` on.
    pub async fn describe_span(&self, from: Offset) -> Result<Option<SpanFacts>> {
        let Some(span) = self.span_from(from.max(self.start)).await? else { return Ok(None) };
        Ok(Some(SpanFacts {
            offsets: span.id.base..span.end,
            bytes: span.bytes,
            newest: span.newest.unwrap_or(span.uploaded),
            later_bytes: self.manifest().await?.size - span.size_through,
            url: self.url_of(&span),
        }))
    }

    /// The block that a fetch from `offset` downloads.
    pub async fn trace(&self, offset: Offset) -> Result<Option<BlockTrace>> {
        let span = self.span_from(offset).await?.filter(|_| offset >= self.start);
        let Some(span) = span else { return Ok(None) };
        let index = self.catalog.index(self.partition, &span).await?;
        Ok(index.blocks_between(offset, span.end).next().map(|block| BlockTrace {
            offset,
            url: self.url_of(&span),
            span: [span.id.base, span.end],
            span_bytes: span.bytes,
            blocks: index.blocks.len(),
            block: [block.base, block.end.min(span.end)],
            block_bytes: [block.bytes.position, block.bytes.range().end],
        }))
    }

    /// Up to so many `blocks` of the last span that has offsets before `before`, and that end there.
    /// No block is read if all records of that span are older than `since`.
    pub async fn copy_before(
        &self,
        before: Offset,
        blocks: usize,
        since: Option<Timestamp>,
    ) -> Result<Copied> {
        let Some(span) = self.span_before(before).await? else {
            return Ok(Copied { offsets: self.start..before, ..Copied::default() });
        };
        let (first, end) = (span.id.base.max(self.start), before.min(span.end));
        if span.newest < since {
            return Ok(Copied { offsets: first..end, ..Copied::default() });
        }
        let index = self.catalog.index(self.partition, &span).await?;
        let all = Vec::from_iter(index.blocks_between(first, end));
        let last = &all[all.len().saturating_sub(blocks)..];
        let from = last.first().map_or(first, |block| block.base.max(first));
        let download = |&block: &Block| self.catalog.block(self.partition, &span, block);
        let batches = try_join_all(Vec::from_iter(last.iter().map(download))).await?.concat();
        let aborts = index.aborts_between(from, end, &self.manifest().await?.corrections);
        let aborts =
            aborts.iter().map(|abort| (abort.producer, abort.first..abort.marker)).collect();
        Ok(Copied { batches, offsets: from..end, aborts })
    }

    /// What [`read`](Self::read) returns, for the same purpose.
    pub async fn copy_from(&self, from: Offset) -> Result<Copied> {
        let Some(read) = self.read(from, usize::MAX).await? else {
            return Ok(Copied { offsets: from..from, ..Copied::default() });
        };
        let aborts = read.aborted.iter().map(|abort| (abort.producer, abort.first..abort.marker));
        Ok(Copied {
            batches: read.bytes.into(),
            offsets: from.max(self.start)..read.end,
            aborts: aborts.collect(),
        })
    }

    fn url_of(&self, span: &Span) -> String {
        self.catalog.objects().url_of(&names::span(
            self.partition.index,
            span.id,
            SpanObject::Batches,
        ))
    }

    async fn span_before(&self, before: Offset) -> Result<Option<Span>> {
        let is_before = |span: &Span| span.id.base < before;
        if let Some(span) =
            self.span_from(Offset(before.0.saturating_sub(1))).await?.filter(is_before)
        {
            return Ok(Some(span));
        }
        // An unclean election has left a gap there.
        let mut last = None::<Span>;
        while let Some(span) =
            self.span_from(last.map_or(self.start, |last| last.end)).await?.filter(is_before)
        {
            last = Some(span);
        }
        Ok(last)
    }
}
