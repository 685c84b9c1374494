//! Finding batches by offset, and reading ahead of a consumer.

use bytes::Bytes;
use chiplog_log::Offset;
use chiplog_record::Batches;

use super::RemoteReader;
use crate::Result;
use crate::cache::Use;
use crate::index::Abort;

/// So many blocks are read ahead of a reader that may not go on.
const FIRST_AHEAD: usize = 2;
/// So many are read ahead of one that has come to a block which was read ahead.
const MOST_AHEAD: usize = 48;
/// Such a reader gets so many blocks with each request.
const TOGETHER: usize = 4;
/// It gets the indexes of so many bytes.
const INDEXED_AHEAD: u64 = 80 << 20;

/// Whole batches from the bucket, whose checksum was right.
#[derive(Clone, Debug)]
pub struct RemoteBatches {
    /// The batches.
    pub bytes: Bytes,
    /// The offset after the last of them.
    pub end: Offset,
    /// The aborted transactions that reach into them.
    pub aborted: Vec<Abort>,
}

impl RemoteBatches {
    /// The first batches that fit into `room`. With `at_least_one`, the first need not fit.
    pub fn within(&self, room: usize, at_least_one: bool) -> Bytes {
        let mut taken = 0;
        for size in Batches(&self.bytes).flatten().map(|batch| batch.header.size) {
            if taken + size > room && (taken > 0 || !at_least_one) {
                break;
            }
            taken += size;
        }
        self.bytes.slice(..taken)
    }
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
            match self.catalog.use_of(self.partition, &span, block) {
                None => drop(tokio::spawn(self.clone().read_ahead(block.end, FIRST_AHEAD, 1))),
                Some(Use::Unread) => {
                    tokio::spawn(self.clone().index_ahead(span.end));
                    tokio::spawn(self.clone().read_ahead(block.end, MOST_AHEAD, TOGETHER));
                }
                Some(Use::Read) => {}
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

    /// Begins to download so many blocks from `from` on, `together` at a time. A reader meets any
    /// failure by itself.
    async fn read_ahead(self, mut from: Offset, mut count: usize, together: usize) -> Option<()> {
        loop {
            let span = self.span_from(from).await.ok()??;
            let index = self.catalog.index(self.partition, &span).await.ok()?;
            for blocks in index.blocks.chunks(together) {
                let blocks = &blocks[blocks.partition_point(|block| block.end <= from)..];
                let blocks = &blocks[..blocks.partition_point(|block| block.base < span.end)];
                count = count.saturating_sub(blocks.len());
                (self.catalog.prefetch(self.partition, &span, blocks) && count > 0).then_some(())?;
            }
            from = span.end;
        }
    }

    /// Begins to download the indexes that reading ahead will need, so that it waits for none.
    async fn index_ahead(self, mut from: Offset) -> Option<()> {
        let mut bytes = 0;
        for _ in 0..MOST_AHEAD {
            let span = self.span_from(from).await.ok()?.filter(|_| bytes < INDEXED_AHEAD)?;
            self.catalog.prefetch_index(self.partition, &span);
            (from, bytes) = (span.end, bytes + span.bytes);
        }
        None
    }
}
