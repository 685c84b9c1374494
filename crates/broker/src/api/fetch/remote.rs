//! The parts of a fetch that lie in the bucket.
//!
//! No pass waits for a download. A partition stays empty until its block has arrived, and a fetch
//! that ends before that leaves the block in the cache for the next.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use chiplog_bucket::{RemoteBatches, RemoteReader, Result};
use chiplog_log::Offset;
use chiplog_log::internal::{Id, LeaderEpoch};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};

use super::target::FetchTarget;

/// One fetch downloads for at most so many partitions. The others get their turn in later fetches.
const MOST_PARTITIONS: usize = 16;

/// What the bucket has for a fetcher.
pub(super) enum RemoteAnswer {
    Batches(RemoteBatches),
    /// Where the fetcher's last leader epoch ends, which is before its offset.
    Diverges(LeaderEpoch, Offset),
    /// The history ends before the offset.
    Nothing,
}

type Download = MaybeDone<BoxFuture<'static, Result<RemoteAnswer>>>;

#[derive(Default)]
pub(super) struct RemoteReads {
    /// By topic id and partition.
    downloads: BTreeMap<(Id, i32), Download>,
    /// How many more bytes from the bucket the reply may hold, in this pass.
    pub allowance: usize,
}

impl RemoteReads {
    /// The answer for `target`, once it has arrived. The first call begins the download.
    pub fn answer(
        &mut self,
        topic: Id,
        target: &FetchTarget,
        reader: RemoteReader,
    ) -> Option<&Result<RemoteAnswer>> {
        let key = (topic, target.index);
        if self.downloads.len() == MOST_PARTITIONS && !self.downloads.contains_key(&key) {
            return None;
        }
        let begin = || maybe_done(read(reader, target.clone()).boxed());
        let mut download = Pin::new(self.downloads.entry(key).or_insert_with(begin));
        let _ = download.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        download.output_mut().map(|answer| &*answer)
    }

    /// Completes when another download has ended. Safe to cancel.
    pub fn arrival(&mut self) -> impl Future<Output = ()> {
        poll_fn(|context| {
            let mut pending =
                self.downloads.values_mut().filter(|d| matches!(d, MaybeDone::Future(_)));
            match pending.any(|download| download.poll_unpin(context).is_ready()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
    }
}

async fn read(reader: RemoteReader, target: FetchTarget) -> Result<RemoteAnswer> {
    let from = Offset(target.offset as u64);
    if let Some(last) = LeaderEpoch::from_raw(target.last_epoch)
        && let Some((epoch, end)) = reader.epoch_end(last).await?
        && (epoch < last || end < from)
    {
        return Ok(RemoteAnswer::Diverges(epoch, end));
    }
    let batches = reader.read(from, target.max_bytes.max(0) as usize).await?;
    Ok(batches.map_or(RemoteAnswer::Nothing, RemoteAnswer::Batches))
}
