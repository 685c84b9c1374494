//! Finding records by time.

use std::ops::Range;

use chiplog_log::internal::Found;
use chiplog_log::{Offset, Timestamp};
use chiplog_record::Batches;

use super::RemoteReader;
use crate::Result;
use crate::index::Block;
use crate::manifest::{Span, newest_of};

impl RemoteReader {
    /// The first record of the history whose time is `time` or later. Blocks that begin at `until`
    /// or after it are not searched.
    pub async fn find_time(&self, time: Timestamp, until: Offset) -> Result<Option<Found>> {
        let mut from = self.start;
        while let Some(span) =
            self.span_since(from, Some(time)).await?.filter(|s| s.id.base < until)
        {
            let index = self.catalog.index(self.partition, &span).await?;
            for block in index.blocks_between(from, span.end.min(until)) {
                if block.newest >= Some(time)
                    && let Some(found) = self.scan(&span, block, time, |t| t >= time).await?
                {
                    return Ok(Some(found));
                }
            }
            from = span.end;
        }
        Ok(None)
    }

    /// The latest time of any record in the history.
    pub async fn latest_time(&self) -> Result<Option<Timestamp>> {
        // Only the first span can have records from before the start.
        let Some(first) = self.span_from(self.start).await? else { return Ok(None) };
        let manifest = self.manifest().await?;
        let mut newest =
            self.newest_in(&first).await?.max(newest_of(manifest.spans_from(first.end)));
        for page in manifest.pages_from(first.end) {
            newest = newest.max(match page.base < first.end {
                true => newest_of(self.page(page).await?.spans_from(first.end)),
                false => page.newest,
            });
        }
        Ok(newest)
    }

    /// The latest time of the records that count in `span`.
    pub(crate) async fn newest_in(&self, span: &Span) -> Result<Option<Timestamp>> {
        let (counted, mut newest) = (self.counted(span), None);
        let index = self.catalog.index(self.partition, span).await?;
        for block in index.blocks_between(counted.start, counted.end) {
            if counted.start <= block.base && block.end <= counted.end {
                newest = newest.max(block.newest);
            } else {
                let note = |time| {
                    newest = newest.max(Some(time));
                    false
                };
                self.scan(span, block, Timestamp(i64::MIN), note).await?;
            }
        }
        Ok(newest)
    }

    fn counted(&self, span: &Span) -> Range<Offset> {
        self.start..span.end
    }

    /// The first record that counts in `block`, and whose time is `wanted`. Batches that end
    /// before `earliest` are not opened.
    async fn scan(
        &self,
        span: &Span,
        block: Block,
        earliest: Timestamp,
        mut wanted: impl FnMut(Timestamp) -> bool,
    ) -> Result<Option<Found>> {
        let bytes = self.catalog.block(self.partition, span, block).await?;
        let (counted, damaged) =
            (self.counted(span), |_| self.catalog.damaged(self.partition, span));
        for batch in Batches(&bytes) {
            let batch = batch.map_err(damaged)?;
            if batch.header.max_timestamp < Some(earliest) || batch.header.last_offset < self.start
            {
                continue;
            }
            let found = batch.find(|offset, time| counted.contains(&offset) && wanted(time));
            if let Some((offset, timestamp)) = found.map_err(damaged)? {
                return Ok(Some(Found { offset, timestamp, epoch: batch.header.leader_epoch }));
            }
        }
        Ok(None)
    }
}
