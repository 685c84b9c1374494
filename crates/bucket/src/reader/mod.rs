//! Questions about the part of one partition that is in the bucket.

mod batches;
mod listing;
mod presence;
mod retention;
mod times;

use std::ops::Range;
use std::sync::Arc;

use chiplog_log::internal::{LeaderEpoch, ProducerTrail};
use chiplog_log::{Offset, Timestamp};

pub use self::batches::RemoteBatches;
pub use self::listing::{BlockTrace, SpanFacts};
pub use self::presence::find_losses;
pub use self::retention::RetentionLimits;
use crate::manifest::{Manifest, Page, Span};
use crate::recorded::{Head, PartitionKey, RemoteLog, SpanId};
use crate::{Catalog, Result};

/// Reads a history as one version of the metadata has it. Every method is safe to cancel, and the
/// downloads that it began go on.
#[derive(Clone)]
pub struct RemoteReader {
    catalog: Arc<Catalog>,
    partition: PartitionKey,
    start: Offset,
    head: Head,
}

impl RemoteReader {
    /// `None` if the bucket has nothing of the partition.
    pub fn new(catalog: &Arc<Catalog>, partition: PartitionKey, log: &RemoteLog) -> Option<Self> {
        Some(Self { catalog: catalog.clone(), partition, start: log.start, head: log.head? })
    }

    /// Reads the history that ends with `head`, whatever this node's metadata says.
    pub fn up_to(catalog: &Arc<Catalog>, partition: PartitionKey, head: Head) -> Self {
        Self { catalog: catalog.clone(), partition, start: Offset(0), head }
    }

    /// The log start offset, as it is recorded.
    pub fn start(&self) -> Offset {
        self.start
    }

    /// The offset after the last that the history has.
    pub fn end(&self) -> Offset {
        self.head.end()
    }

    /// No record of the history has a later leader epoch. This needs no request.
    pub fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.head.latest_epoch()
    }

    /// The epoch of the leader that wrote `offset`.
    pub async fn epoch_at(&self, offset: Offset) -> Result<Option<LeaderEpoch>> {
        Ok(self.manifest().await?.epoch_at(offset))
    }

    /// The latest epoch that is not after `epoch`, and where it ends. `None` if no later epoch
    /// begins in the history, so that the local log has the answer.
    pub async fn epoch_end(&self, epoch: LeaderEpoch) -> Result<Option<(LeaderEpoch, Offset)>> {
        let found = self.manifest().await?.epoch_end(epoch);
        Ok(found.map(|(epoch, end)| (epoch, end.max(self.start))))
    }

    /// The end of the history, and the producer state there. A new replica begins with both.
    pub async fn producers_at_end(&self) -> Result<(Offset, ProducerTrail)> {
        let producers = match self.manifest().await?.producers {
            Some(piece) => self.catalog.producers(self.partition, self.head.span, piece).await?,
            None => ProducerTrail::default(),
        };
        Ok((self.head.end(), producers))
    }

    /// Shows `visit` every span that the history needs, perhaps more than once. If the span lies in a
    /// pack, each time comes with some of the bytes that are needed there.
    pub(crate) async fn visit_spans(
        &self,
        mut visit: impl FnMut(SpanId, Range<u64>),
    ) -> Result<()> {
        let manifest = self.manifest().await?;
        for page in manifest.pages_from(self.start) {
            visit(page.holder, page.manifest.range());
            let page = self.page(page).await?;
            page.spans_from(self.start).iter().for_each(|span| visit(span.id, span.in_pack()));
        }
        manifest.spans_from(self.start).iter().for_each(|span| visit(span.id, span.in_pack()));
        let ending = manifest.producers.into_iter().chain([self.head.manifest]);
        ending.for_each(|piece| visit(self.head.span, piece.range()));
        Ok(())
    }

    pub(crate) async fn manifest(&self) -> Result<Arc<Manifest>> {
        self.catalog.manifest(self.partition, self.head.span, self.head.manifest).await
    }

    pub(crate) async fn page(&self, page: &Page) -> Result<Arc<Manifest>> {
        self.catalog.manifest(self.partition, page.holder, page.manifest).await
    }

    /// The first span that has offsets from `from` on.
    async fn span_from(&self, from: Offset) -> Result<Option<Span>> {
        self.span_since(from, None).await
    }

    /// The first such span that may have a record of `time` or later.
    async fn span_since(&self, from: Offset, time: Option<Timestamp>) -> Result<Option<Span>> {
        let find =
            |list: &Manifest| list.spans_from(from).iter().find(|s| s.newest >= time).copied();
        let manifest = self.manifest().await?;
        for page in manifest.pages_from(from) {
            if page.newest >= time
                && let Some(span) = find(&*self.page(page).await?)
            {
                return Ok(Some(span));
            }
        }
        Ok(find(&manifest))
    }
}
