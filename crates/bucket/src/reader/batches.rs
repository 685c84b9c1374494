//! Finding batches by offset, and reading ahead of a consumer.

use bytes::Bytes;
use chiplog_log::Offset;
use chiplog_log::internal::ProducerId;
use chiplog_record::Batches;

use super::RemoteReader;
use crate::Result;
use crate::cache::Use;

/// So many blocks are read ahead of a reader that may not go on.
const FIRST_AHEAD: usize = 2;
/// So many are read ahead of one that has come to a block which was read ahead.
const MOST_AHEAD: usize = 32;

/// Whole batches from the bucket, whose checksum was right.
#[derive(Clone, Debug)]
pub struct RemoteBatches {
    /// The batches.
    pub bytes: Bytes,
    /// The offset after the last of them.
    pub end: Offset,
    /// The producer and the first offset of each aborted transaction that reaches into them.
    pub aborted: Vec<(ProducerId, Offset)>,
}

impl RemoteReader {
    /// Batches of one block, from the one that reaches `from`. Only the first may break the limit
    /// of `max_bytes`. `None` if the history has nothing from there on.
    pub async fn read(&self, from: Offset, max_bytes: usize) -> Result<Option<RemoteBatches>> {
        let mut from = from.max(self.start);
        while let Some(span) = self.span_from(from).await? {
            let index = self.catalog.index(self.partition, &span).await?;
            let Some(block) = index.blocks_between(from, span.end).next() else {
                from = span.end;
                continue;
            };
            let ahead = match self.catalog.use_of(self.partition, &span, block) {
                None => FIRST_AHEAD,
                Some(Use::Unread) => MOST_AHEAD,
                Some(Use::Read) => 0,
            };
            if ahead > 0 {
                tokio::spawn(self.clone().read_ahead(block.end, ahead));
            }
            let bytes = self.catalog.block(self.partition, &span, block).await?;
            let (mut skipped, mut taken, mut end) = (0, 0, from);
            for batch in Batches(&bytes) {
                let header = batch.map_err(|_| self.catalog.damaged(self.partition, &span))?.header;
                if header.last_offset < from {
                    skipped += header.size;
                } else if header.last_offset >= span.end
                    || (taken > 0 && taken + header.size > max_bytes)
                {
                    break;
                } else {
                    (taken, end) = (taken + header.size, header.next_offset());
                }
            }
            if taken > 0 {
                let aborted = index.aborts_between(from, end, &self.manifest().await?.corrections);
                let bytes = bytes.slice(skipped..skipped + taken);
                return Ok(Some(RemoteBatches { bytes, end, aborted }));
            }
            from = span.end;
        }
        Ok(None)
    }

    /// Begins to download so many blocks from `from` on. A reader meets any failure by itself.
    async fn read_ahead(self, mut from: Offset, mut count: usize) -> Option<()> {
        loop {
            let span = self.span_from(from).await.ok()??;
            let index = self.catalog.index(self.partition, &span).await.ok()?;
            for block in index.blocks_between(from, span.end) {
                count -= 1;
                (self.catalog.prefetch(self.partition, &span, block) && count > 0).then_some(())?;
            }
            from = span.end;
        }
    }
}
