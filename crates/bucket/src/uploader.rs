//! Extending a partition's history from its leader's log.

use std::ops::Range;
use std::sync::Arc;

use chiplog_log::Offset;
use chiplog_log::internal::{Id, LeaderEpoch, PartitionLog, ProducerTrail};
use object_store::PutPayload;
use serde::Serialize;

use crate::claims::check_mounted;
use crate::cut::{Draft, Ending, cut, ending_at};
use crate::manifest::{Manifest, Span};
use crate::names::{self, SpanObject};
use crate::reader::RemoteReader;
use crate::recorded::{
    Head, Ownership, PartitionKey, Piece, RemoteLog, RemoteLogChange, SpanId, Witness,
};
use crate::{Catalog, Platform, Result};

/// How large the parts of a history are.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The most bytes in a block, unless one batch has more.
    pub block: usize,
    /// A span ends with the block that brings it to so many bytes.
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
            let batches = (span.base < span.end).then_some(SpanObject::Batches);
            let written = batches.into_iter().chain([SpanObject::Sidecar]);
            let written = Vec::from_iter(written.map(|it| names::span(self.partition, span, it)));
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
        if from >= ends.last_stable.min(ends.durable) {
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
            cut(&log, from, sizes, &buffers, &mut producers).map(|draft| (draft, producers))
        });
        let (Some(Draft { blocks, index, epochs, witness }), producers) = read.await? else {
            return Ok(None);
        };

        let (first, last) = (index.blocks[0], index.blocks[index.blocks.len() - 1]);
        let (id, mut sidecar) = (self.span_id(first.base..last.end, ownership), Sidecar::default());
        let span = Span {
            id,
            end: id.end,
            newest: index.blocks.iter().filter_map(|block| block.newest).max(),
            uploaded: self.platform.time(),
            bytes: last.bytes.range().end,
            size_through: manifest.size + last.bytes.range().end,
            index: sidecar.add_json(&index),
        };
        manifest.push(span, &epochs);
        let path = names::span(self.partition, id, SpanObject::Batches);
        self.catalog.objects().put(&path, PutPayload::from_iter(blocks)).await?;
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
        let head = self.finish(id, Sidecar::default(), manifest, producers, witness).await?;
        Ok(Some((Some(head), lost)))
    }

    fn span_id(&self, offsets: Range<Offset>, ownership: &Ownership) -> SpanId {
        let (leader_epoch, serial) = (self.leader_epoch, ownership.serial());
        let nonce = self.platform.random();
        SpanId { base: offsets.start, end: offsets.end, leader_epoch, serial, nonce }
    }

    /// Uploads the sidecar of the span `id`, which ends the history that `manifest` lists.
    async fn finish(
        &mut self,
        id: SpanId,
        mut sidecar: Sidecar,
        mut manifest: Manifest,
        producers: ProducerTrail,
        witness: Witness,
    ) -> Result<Head> {
        manifest.producers = Some(sidecar.add(&producers.encode()));
        let head = Head { span: id, manifest: sidecar.add_json(&manifest), witness };
        let path = names::span(self.partition, id, SpanObject::Sidecar);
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

/// The bytes of a sidecar so far.
#[derive(Default)]
struct Sidecar(Vec<u8>);

impl Sidecar {
    fn add(&mut self, bytes: &[u8]) -> Piece {
        let piece = Piece::of(self.0.len() as u64, bytes);
        self.0.extend(bytes);
        piece
    }

    fn add_json(&mut self, value: &impl Serialize) -> Piece {
        self.add(&serde_json::to_vec(value).expect("a sidecar has only lists and numbers"))
    }
}
