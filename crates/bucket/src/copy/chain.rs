//! Changing one row of spans in a copy: adding spans, and writing some of them anew.

use std::ops::Range;

use chiplog_log::internal::{End, ProducerTrail};
use chiplog_log::{Offset, Timestamp};
use chiplog_record::Batch;
use object_store::PutPayload;

use super::{Source, Turn};
use crate::Result;
use crate::cut::{Draft, cut, witness};
use crate::manifest::{Manifest, Span};
use crate::names::{self, SpanObject};
use crate::pieces::Pieces;
use crate::recorded::{Chain, Head, Home, Renewal, SpanId, Witness};

/// Packed spans become one once they have so many times the bytes of their largest. So a record is
/// uploaded only a few times, and a chain has only some dozen packed spans.
const MERGE_FACTOR: u64 = 7;

/// A chain's manifest, and a history's producers at its end.
#[derive(Default)]
pub(super) struct Ending {
    pub manifest: Manifest,
    pub producers: Option<ProducerTrail>,
}

/// A chain that is being changed. The spans of its manifest are its own, and the pages are those of
/// the recorded history.
pub(super) struct OpenChain {
    /// What it is if nothing changes.
    known: Option<Chain>,
    ending: Ending,
    /// Where its own spans begin to count.
    from: Offset,
    /// The producers are those at this offset.
    followed: Offset,
    is_changed: bool,
}

impl OpenChain {
    /// `ending` is that of the `known` chain, or of an empty one that begins at `from`.
    pub fn new(known: Option<Chain>, ending: Ending, from: Offset) -> Self {
        let mut chain = Self { known, ending, from, followed: from, is_changed: false };
        chain.followed = chain.end();
        chain.is_changed = known.is_some_and(|known| known.packed_since != chain.packed_since());
        chain
    }

    pub fn end(&self) -> Offset {
        self.ending.manifest.spans.last().map_or(self.from, |span| span.end)
    }

    fn packed(&self) -> impl Iterator<Item = (usize, &Span)> {
        self.ending.manifest.spans.iter().enumerate().filter(|(_, span)| span.id.home == Home::Pack)
    }

    fn packed_since(&self) -> Option<Timestamp> {
        self.packed().map(|(_, span)| span.uploaded).min()
    }

    /// Whether it has been in packs for too long.
    pub fn is_due(&self, turn: &Turn) -> bool {
        self.packed_since().is_some_and(|since| since <= turn.due_by)
    }

    /// Copies the log up to `goal`. Some of the last spans are written anew, if `may_reread` allows
    /// that for the first of them. Returns false if the turn has ended first.
    pub async fn extend(
        &mut self,
        goal: Offset,
        may_reread: impl Fn(&Span) -> bool,
        source: &Source,
        turn: &mut Turn,
    ) -> Result<bool> {
        let is_due = self.is_due(turn);
        let first = if is_due { self.packed().next().map(|(at, _)| at) } else { self.mergeable() };
        let spans = &self.ending.manifest.spans;
        let first = first.filter(|&first| turn.allowance > 0 && may_reread(&spans[first]));
        let since = first.map_or(turn.now, |first| self.take_back(first, turn));
        while let Some(draft) = self.read(self.end()..goal, source, turn).await? {
            turn.allowance += 2 * draft.size() as i64;
            let is_packed = !(is_due && first.is_some()) && draft.size() < turn.sizes.span as u64;
            let span = self.store(draft, is_packed, since, source, turn).await?;
            self.ending.manifest.push(span, &source.log.epochs());
            if self.end() < goal && turn.is_over() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Copies the next span of a compacted log again. Returns what is left to do.
    pub async fn renew(
        &mut self,
        renewal: Renewal,
        source: &Source,
        turn: &mut Turn,
    ) -> Result<Option<Renewal>> {
        let offsets = renewal.next.max(self.from)..renewal.until.min(self.end());
        let span = match self.read(offsets.clone(), source, turn).await? {
            Some(draft) => Some(self.store(draft, false, turn.now, source, turn).await?),
            None => None,
        };
        turn.allowance -= span.map_or(0, |span| span.bytes as i64);
        let next = span.map_or(offsets.end, |span| span.end).max(offsets.start);
        // An old span that reaches further stays, and counts from where the new one ends.
        let spans = &mut self.ending.manifest.spans;
        let [first, last] = [offsets.start, next].map(|at| spans.partition_point(|s| s.end <= at));
        spans.splice(first..last, span);
        self.is_changed = true;
        Ok((next < offsets.end).then_some(Renewal { next, ..renewal }))
    }

    /// Writes the manifest, if anything has changed.
    pub async fn close(
        mut self,
        source: &Source,
        turn: &mut Turn,
    ) -> Result<Option<(Chain, Option<Ending>)>> {
        let (end, packed_since, log) = (self.end(), self.packed_since(), source.log.clone());
        if !self.is_changed {
            return Ok(self.known.map(|known| (known, None)));
        } else if self.ending.manifest.spans.is_empty() && self.ending.manifest.pages.is_empty() {
            return Ok(None);
        } else if self.followed > end && self.ending.producers.is_some() {
            let producers = turn.platform.on_disk(move || log.producers_before(end)).await?;
            self.ending.producers = Some(producers);
        }
        let Ending { manifest, producers } = &mut self.ending;
        producers.iter_mut().for_each(|producers| source.log.expire_producers_in(producers));
        let witness = match &producers {
            Some(producers) => witness(&source.log, producers, end, source.end),
            None => Witness::of(&source.log, end),
        };
        let write = |pieces: &mut Pieces| {
            manifest.producers = producers.as_ref().map(|it| pieces.add(&it.encode()));
            pieces.add_encoded(manifest)
        };
        let span = span_id(end..end, packed_since.is_some(), source, turn);
        let manifest = write_pieces(span, write, source, turn).await?;
        Ok(Some((
            Chain { head: Head { span, manifest, witness }, packed_since },
            Some(self.ending),
        )))
    }

    /// The first of the last spans that should become one.
    fn mergeable(&self) -> Option<usize> {
        let (spans, mut total, mut largest) = (&self.ending.manifest.spans, 0, 0);
        let packed = spans.iter().enumerate().rev().take_while(|(_, s)| s.id.home == Home::Pack);
        let is_enough = |(at, span): (usize, &Span)| {
            (total, largest) = (total + span.bytes, largest.max(span.bytes));
            (total >= MERGE_FACTOR * largest).then_some(at)
        };
        packed.filter_map(is_enough).last()
    }

    /// Drops the spans from the `first` on. Returns when their records were first copied.
    fn take_back(&mut self, first: usize, turn: &mut Turn) -> Timestamp {
        let dropped = self.ending.manifest.spans.split_off(first);
        let (end, manifest) = (self.end(), &mut self.ending.manifest);
        let Span { id, size_through, bytes, .. } = dropped[0];
        // A span that reaches into the recorded history counts for nothing.
        let before = size_through.saturating_sub(if id.base < self.from { 0 } else { bytes });
        manifest.size = manifest.spans.last().map_or(before, |span| span.size_through);
        manifest.epochs.retain(|&(_, first)| first < end);
        turn.allowance -= 3 * dropped.iter().map(|span| span.bytes as i64).sum::<i64>();
        self.is_changed = true;
        dropped.iter().map(|span| span.uploaded).min().unwrap_or(turn.now)
    }

    async fn read(
        &mut self,
        offsets: Range<Offset>,
        source: &Source,
        turn: &Turn,
    ) -> Result<Option<Draft>> {
        if offsets.is_empty() {
            return Ok(None);
        }
        let (log, buffers) = (source.log.clone(), turn.buffers.clone());
        let (mut producers, followed) = (self.ending.producers.take(), self.followed);
        let sizes = (turn.sizes.block, turn.sizes.span);
        let read = turn.platform.on_disk(move || {
            let visible = if producers.is_some() { End::LastStable } else { End::HighWatermark };
            let follow = |batch: &Batch<'_>| match &mut producers {
                Some(producers) if batch.header.last_offset >= followed => producers.follow(batch),
                _ => Ok(()),
            };
            (cut(&log, (offsets, visible), sizes, &buffers, follow), producers)
        });
        let draft;
        (draft, self.ending.producers) = read.await;
        self.followed = draft.iter().flatten().map(|it| it.offsets().end).fold(followed, Ord::max);
        Ok(draft?)
    }

    async fn store(
        &mut self,
        mut draft: Draft,
        is_packed: bool,
        since: Timestamp,
        source: &Source,
        turn: &mut Turn,
    ) -> Result<Span> {
        let id = span_id(draft.offsets(), is_packed, source, turn);
        if !is_packed {
            let path = names::span(source.partition.index, id, SpanObject::Batches);
            turn.outbox.send(path, PutPayload::from_iter(draft.blocks.clone())).await?;
        }
        let write = |pieces: &mut Pieces| {
            for (block, bytes) in draft.index.blocks.iter_mut().zip(&draft.blocks) {
                if is_packed {
                    block.bytes.position = pieces.size();
                    pieces.0.extend_from_slice(bytes);
                }
            }
            pieces.add_encoded(&draft.index)
        };
        let index = write_pieces(id, write, source, turn).await?;
        self.is_changed = true;
        Ok(draft.describe(id, index, since, self.ending.manifest.size))
    }
}

fn span_id(offsets: Range<Offset>, is_packed: bool, source: &Source, turn: &Turn) -> SpanId {
    let (home, (serial, nonce)) = match is_packed {
        true => (Home::Pack, turn.outbox.pack_name()),
        false => (Home::Topic(source.partition.topic), turn.outbox.new_name()),
    };
    let leader_epoch = source.leader_epoch;
    SpanId { base: offsets.start, end: offsets.end, leader_epoch, serial, nonce, home }
}

/// Has `write` add to the pack of the span `id`, or make its sidecar.
async fn write_pieces<T>(
    id: SpanId,
    write: impl FnOnce(&mut Pieces) -> T,
    source: &Source,
    turn: &mut Turn,
) -> Result<T> {
    if id.home == Home::Pack {
        let written = turn.outbox.pack.add(source.partition.topic, write);
        return turn.outbox.send_pack_of(turn.sizes.span as u64).await.map(|()| written);
    }
    let mut sidecar = Pieces::default();
    let (written, path) =
        (write(&mut sidecar), names::span(source.partition.index, id, SpanObject::Sidecar));
    turn.outbox.send(path, sidecar.0.into()).await.map(|()| written)
}
