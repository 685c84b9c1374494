//! Extending a partition's history from its leader's log.

use std::ops::Range;
use std::sync::Arc;

use chiplog_log::Offset;
use chiplog_log::internal::{End, Id, LeaderEpoch, PartitionLog, ProducerTrail};
use chiplog_record::Batch;
use object_store::PutPayload;

use crate::claims::check_mounted;
use crate::cut::{Ending, cut, ending_at, witness};
use crate::manifest::Manifest;
use crate::names::{self, SpanObject};
use crate::pieces::Pieces;
use crate::reader::RemoteReader;
use crate::recorded::{
    Head, Home, Ownership, PartitionKey, RemoteLog, RemoteLogChange, SpanId, Witness,
};
use crate::{Catalog, Platform, Result};

/// How large the parts of a history are.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The most bytes in a block, unless one batch has more.
    pub block: usize,
    /// A span ends with the block that brings it to so many bytes, and a pack with the span that does.
    pub span: usize,
    /// The spans in a page.
    pub page: usize,
}

impl Default for Sizes {
    /// A block is what consumers take of one partition in a fetch, by default.
    fn default() -> Self {
        Self { block: 1 << 20, span: 32 << 20, page: 256 }
    }
}

/// Objects that are in the bucket, and count once `change` is recorded.
#[derive(Clone, Debug)]
pub struct Upload {
    /// For the consensus.
    pub change: RemoteLogChange,
    /// The offsets that the history loses, because the leader lacks them after an unclean election.
    pub lost: Option<Range<Offset>>,
}

/// Uploads one partition in one leader epoch. One that is deposed does no harm: the consensus
/// refuses its changes, and its objects are swept.
pub struct Uploader {
    catalog: Arc<Catalog>,
    platform: Arc<dyn Platform>,
    sizes: Sizes,
    partition: PartitionKey,
    leader_epoch: LeaderEpoch,
    log: PartitionLog,
    /// The producer state at the end of the last span that it uploaded, with that span's nonce.
    producers: Option<(Id, ProducerTrail)>,
}

impl Uploader {
    /// For the leader of `partition` in `leader_epoch`, whose replica is `log`.
    pub fn new(
        (catalog, platform, sizes): (Arc<Catalog>, Arc<dyn Platform>, Sizes),
        partition: PartitionKey,
        leader_epoch: LeaderEpoch,
        log: PartitionLog,
    ) -> Self {
        Self { catalog, platform, sizes, partition, leader_epoch, log, producers: None }
    }

    /// Uploads the span that follows the `recorded` history, if the log has anything for it. If the
    /// log does not continue that history, it shortens the history instead.
    pub async fn upload(
        &mut self,
        recorded: &RemoteLog,
        ownership: &Ownership,
    ) -> Result<Option<Upload>> {
        let (start, before) = (recorded.start_in(&self.log), recorded.head.map(|h| h.span.nonce));
        let history = RemoteReader::new(&self.catalog, self.partition, recorded).zip(recorded.head);
        check_mounted(self.catalog.objects(), ownership, &[]).await?;
        let outcome = match &history {
            Some((reader, head)) if !head.is_continued_by(&self.log) => {
                self.rewind(reader, head, recorded.start, ownership).await?
            }
            _ => {
                // A replica may have deleted what an unclean leader then took out of the history.
                let gap = recorded.head.map(|head| head.end()..self.log.ends().start);
                self.extend(history, start, ownership).await?.map(|head| (Some(head), gap))
            }
        };
        if let Some((Some(Head { span, .. }), _)) = outcome {
            let written = Vec::from_iter(names::objects_of(self.partition.index, span));
            check_mounted(self.catalog.objects(), ownership, &written).await?;
        }
        Ok(outcome.map(|(after, lost)| Upload {
            change: RemoteLogChange::Upload { before, after, start },
            lost: lost.filter(|lost| !lost.is_empty()),
        }))
    }

    async fn extend(
        &mut self,
        history: Option<(RemoteReader, Head)>,
        start: Offset,
        ownership: &Ownership,
    ) -> Result<Option<Head>> {
        let (ends, end) = (self.log.ends(), history.as_ref().map(|(_, head)| head.end()));
        let from = end.unwrap_or(start).max(ends.start);
        let offsets = from..ends.last_stable.min(ends.durable);
        if offsets.is_empty() {
            return Ok(None);
        }
        let (mut manifest, mut producers) = (Manifest::default(), None);
        if let Some((reader, head)) = history {
            manifest = reader.manifest().await?.trimmed(start);
            manifest.turn_page(&head, self.sizes.page);
            producers = match self.producers.take() {
                _ if head.end() < from => None,
                Some((nonce, producers)) if nonce == head.span.nonce => Some(producers),
                _ => Some(reader.producers_at_end().await?.1),
            };
        }
        let (log, sizes) = (self.log.clone(), (self.sizes.block, self.sizes.span));
        let buffers = self.catalog.buffers().clone();
        let read = self.platform.on_disk(move || {
            let mut producers = producers.map_or_else(|| log.producers_before(from), Ok)?;
            let follow = |batch: &Batch<'_>| producers.follow(batch);
            let draft = cut(&log, (offsets, End::LastStable), sizes, &buffers, follow)?;
            log.expire_producers_in(&mut producers);
            Ok::<_, chiplog_log::Error>((draft, producers))
        });
        let (Some(draft), producers) = read.await? else { return Ok(None) };

        let (id, mut sidecar) = (self.span_id(draft.offsets(), ownership), Pieces::default());
        let witness = witness(&self.log, &producers, id.end, ends.high_watermark);
        let index = sidecar.add_encoded(&draft.index);
        let span = draft.describe(id, index, self.platform.time(), manifest.size);
        manifest.push(span, &self.log.epochs());
        if self.log.was_truncated_since(ends) {
            return Ok(None);
        }
        let path = names::span(self.partition.index, id, SpanObject::Batches);
        self.catalog.objects().put(&path, PutPayload::from_iter(draft.blocks)).await?;
        self.finish(id, sidecar, manifest, producers, witness).await.map(Some)
    }

    /// Shortens the history to what the log agrees with. The new head is a span without batches.
    /// Returns that head and the lost offsets, or `None` while a transaction must end first.
    async fn rewind(
        &mut self,
        reader: &RemoteReader,
        head: &Head,
        start: Offset,
        ownership: &Ownership,
    ) -> Result<Option<(Option<Head>, Option<Range<Offset>>)>> {
        let (old, log) = (reader.manifest().await?, self.log.clone());
        let end = agreed_end(&old, head.end(), start, &log);
        let lost = Some(end.max(start)..head.end());
        if end <= start {
            return Ok(Some((None, lost)));
        }
        let ending = self.platform.on_disk(move || ending_at(&log, end)).await?;
        let Some(Ending { producers, correction, witness }) = ending else { return Ok(None) };

        let mut manifest = old.trimmed(start);
        manifest.pages.retain(|page| page.base < end);
        if manifest.spans.first().is_none_or(|span| span.id.base >= end)
            && let Some(page) = manifest.pages.pop()
        {
            manifest.spans = reader.page(&page).await?.spans_from(start).into();
        }
        manifest.spans.retain(|span| span.id.base < end);
        manifest.epochs.retain(|&(_, first)| first < end);
        manifest.corrections.retain(|earlier| earlier.at < end);
        manifest.corrections.extend(correction);
        if let Some(last) = manifest.spans.last_mut() {
            if last.end > end {
                // It counts fewer bytes than it keeps, so that retention deletes nothing early.
                let index = self.catalog.index(self.partition, last).await?;
                let cut_off = index.blocks_between(end, last.end).map(|block| block.bytes.size);
                let whole = index.blocks.iter().find(|block| block.end > last.end);
                let uncounted = whole.filter(|block| block.base < last.end).map(|b| b.bytes.size);
                last.size_through -= cut_off.sum::<u64>() - uncounted.unwrap_or(0);
                last.end = end;
                last.newest = reader.newest_in(last).await?;
            }
            manifest.size = last.size_through;
        }
        let id = self.span_id(end..end, ownership);
        let head = self.finish(id, Pieces::default(), manifest, producers, witness).await?;
        Ok(Some((Some(head), lost)))
    }

    fn span_id(&self, offsets: Range<Offset>, ownership: &Ownership) -> SpanId {
        let (leader_epoch, serial) = (self.leader_epoch, ownership.serial());
        let (nonce, home) = (self.platform.random(), Home::Topic(self.partition.topic));
        SpanId { base: offsets.start, end: offsets.end, leader_epoch, serial, nonce, home }
    }

    /// Uploads the sidecar of the span `id`, which ends the history that `manifest` lists.
    async fn finish(
        &mut self,
        id: SpanId,
        mut sidecar: Pieces,
        mut manifest: Manifest,
        producers: ProducerTrail,
        witness: Witness,
    ) -> Result<Head> {
        manifest.producers = Some(sidecar.add(&producers.encode()));
        let head = Head { span: id, manifest: sidecar.add_encoded(&manifest), witness };
        let path = names::span(self.partition.index, id, SpanObject::Sidecar);
        self.catalog.objects().put(&path, sidecar.0.into()).await?;
        self.catalog.remember(self.partition, &head, manifest);
        self.producers = Some((id.nonce, producers));
        Ok(head)
    }
}

/// The first offset from which `log` differs from a history that has the offsets `start..end`.
fn agreed_end(history: &Manifest, end: Offset, start: Offset, log: &PartitionLog) -> Offset {
    let (ends, epochs) = (log.ends(), log.epochs());
    let shared = start.max(ends.start)..end.min(ends.end);
    let changes = history.epochs.iter().chain(&epochs).map(|&(_, first)| first);
    let places = changes.chain([shared.start]).filter(|offset| shared.contains(offset));
    places.filter(|&at| history.epoch_at(at) != log.epoch_at(at)).min().unwrap_or(shared.end)
}
