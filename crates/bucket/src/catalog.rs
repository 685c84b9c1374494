//! Manifests, indexes and blocks by their place in the bucket. All that it returns is checked.

use std::sync::Arc;

use bytes::Bytes;
use chiplog_log::internal::{Id, ProducerTrail};
use serde::de::DeserializeOwned;

use crate::cache::{Cache, Downloading, Use};
use crate::index::{Block, SpanIndex};
use crate::manifest::{Manifest, Span};
use crate::names::{self, SpanObject};
use crate::recorded::{Head, PartitionKey, Piece, SpanId};
use crate::{Error, Objects, Result};

/// Wrong bytes may be the network's fault, so they are asked for so many times in all.
const ATTEMPTS: usize = 3;

/// A partition, a span's nonce, and a position in one of the span's objects.
type Key = (PartitionKey, Id, u64);

/// One node's view of the bucket. It keeps nothing on the disk.
pub struct Catalog {
    objects: Objects,
    manifests: Cache<Key, Arc<Manifest>>,
    indexes: Cache<Key, Arc<SpanIndex>>,
    blocks: Cache<Key, Bytes>,
}

/// Where a piece lies.
#[derive(Clone, Copy)]
struct Address {
    partition: PartitionKey,
    span: SpanId,
    object: SpanObject,
    piece: Piece,
}

impl Address {
    fn in_outline(partition: PartitionKey, span: SpanId, piece: Piece) -> Self {
        Self { partition, span, object: SpanObject::Outline, piece }
    }

    fn of_block(partition: PartitionKey, span: &Span, block: Block) -> Self {
        Self { partition, span: span.id, object: SpanObject::Batches, piece: block.bytes }
    }

    fn key(&self) -> Key {
        (self.partition, self.span.nonce, self.piece.position)
    }
}

impl Catalog {
    /// It keeps at most `memory` bytes, or one block if that is larger.
    pub fn new(objects: Objects, memory: u64) -> Self {
        Self {
            objects,
            manifests: Cache::new(memory / 8),
            indexes: Cache::new(memory / 8),
            blocks: Cache::new(memory / 8 * 6),
        }
    }

    /// The store that it reads.
    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    /// The bytes that it holds or is downloading.
    pub fn size(&self) -> u64 {
        self.manifests.size() + self.indexes.size() + self.blocks.size()
    }

    /// Drops all that it holds of a topic that was deleted.
    pub fn forget_topic(&self, topic: Id) {
        let is_of_topic = |key: &Key| key.0.topic == topic;
        self.manifests.forget(is_of_topic);
        self.indexes.forget(is_of_topic);
        self.blocks.forget(is_of_topic);
    }

    /// The manifest that lies at `piece` in the outline of `holder`.
    pub(crate) async fn manifest(
        &self,
        partition: PartitionKey,
        holder: SpanId,
        piece: Piece,
    ) -> Result<Arc<Manifest>> {
        let at = Address::in_outline(partition, holder, piece);
        self.manifests.get(at.key(), piece.size, self.download(at, from_json)).await
    }

    /// Saves the first reader of a manifest that was just uploaded a request.
    pub(crate) fn remember(&self, partition: PartitionKey, head: &Head, manifest: Manifest) {
        let at = Address::in_outline(partition, head.span, head.manifest);
        self.manifests.insert(at.key(), at.piece.size, Arc::new(manifest));
    }

    pub(crate) async fn producers(
        &self,
        partition: PartitionKey,
        holder: SpanId,
        piece: Piece,
    ) -> Result<ProducerTrail> {
        let at = Address::in_outline(partition, holder, piece);
        self.download(at, |bytes| ProducerTrail::decode(&bytes)).await
    }

    pub(crate) async fn index(
        &self,
        partition: PartitionKey,
        span: &Span,
    ) -> Result<Arc<SpanIndex>> {
        let at = Address::in_outline(partition, span.id, span.index);
        self.indexes.get(at.key(), at.piece.size, self.download(at, from_json)).await
    }

    pub(crate) async fn block(
        &self,
        partition: PartitionKey,
        span: &Span,
        block: Block,
    ) -> Result<Bytes> {
        let at = Address::of_block(partition, span, block);
        self.blocks.get(at.key(), at.piece.size, self.download(at, Some)).await
    }

    /// Returns false if there is no room for it.
    pub(crate) fn prefetch(&self, partition: PartitionKey, span: &Span, block: Block) -> bool {
        let at = Address::of_block(partition, span, block);
        self.blocks.prefetch(at.key(), at.piece.size, self.download(at, Some))
    }

    pub(crate) fn use_of(&self, partition: PartitionKey, span: &Span, block: Block) -> Option<Use> {
        self.blocks.use_of(Address::of_block(partition, span, block).key())
    }

    /// The error for a block that has its checksum, and still is not whole batches.
    pub(crate) fn damaged(&self, partition: PartitionKey, span: &Span) -> Error {
        Error::Damaged(self.objects.url_of(&names::span(partition, span.id, SpanObject::Batches)))
    }

    fn download<V: Send + 'static>(
        &self,
        at: Address,
        decode: fn(Bytes) -> Option<V>,
    ) -> impl Downloading<V> + use<V> {
        let objects = self.objects.clone();
        async move {
            let path = names::span(at.partition, at.span, at.object);
            for _ in 0..ATTEMPTS {
                let bytes = objects.get_range(&path, at.piece.range()).await?;
                if Piece::of(at.piece.position, &bytes) == at.piece
                    && let Some(value) = decode(bytes)
                {
                    return Ok(value);
                }
            }
            Err(Error::Damaged(objects.url_of(&path)))
        }
    }
}

fn from_json<V: DeserializeOwned>(bytes: Bytes) -> Option<Arc<V>> {
    serde_json::from_slice(&bytes).ok().map(Arc::new)
}
