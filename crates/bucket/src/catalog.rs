//! Manifests, indexes and blocks by their place in the bucket. All that it returns is checked.

use std::sync::Arc;

use bytes::Bytes;
use chiplog_log::internal::{Id, ProducerTrail};
use futures_util::FutureExt;
use object_store::path::Path;
use serde::de::DeserializeOwned;

use crate::cache::{Cache, Downloading, Use};
use crate::encoding::{self, EXPANSION};
use crate::index::{Block, SpanIndex};
use crate::manifest::{Manifest, Span};
use crate::names::{self, SpanObject};
use crate::recorded::{Head, PartitionKey, Piece, SpanId};
use crate::{BlockBuffers, Error, Objects, Result};

/// A partition, a span's nonce, and a position in one of the span's objects.
type Key = (PartitionKey, Id, u64);

/// One node's view of the bucket. It keeps nothing on the disk.
pub struct Catalog {
    objects: Objects,
    /// Held while this node overwrites packs.
    pub(crate) erasing: tokio::sync::Mutex<()>,
    buffers: BlockBuffers,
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
    fn in_sidecar(partition: PartitionKey, span: SpanId, piece: Piece) -> Self {
        Self { partition, span, object: SpanObject::Sidecar, piece }
    }

    fn of_block(partition: PartitionKey, span: &Span, block: Block) -> Self {
        Self { partition, span: span.id, object: SpanObject::Batches, piece: block.bytes }
    }

    fn path(&self) -> Path {
        names::span(self.partition.index, self.span, self.object)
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
            erasing: Default::default(),
            buffers: BlockBuffers::default(),
            manifests: Cache::new(memory / 8),
            indexes: Cache::new(memory / 8),
            blocks: Cache::new(memory / 8 * 6),
        }
    }

    /// The store that it reads.
    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    /// The memory that this node's uploads share.
    pub fn buffers(&self) -> &BlockBuffers {
        &self.buffers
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

    /// The manifest that lies at `piece` in the sidecar of `holder`.
    pub(crate) async fn manifest(
        &self,
        partition: PartitionKey,
        holder: SpanId,
        piece: Piece,
    ) -> Result<Arc<Manifest>> {
        let at = Address::in_sidecar(partition, holder, piece);
        self.manifests.get(at.key(), EXPANSION * piece.size, self.download(at, from_json)).await
    }

    /// Saves the first reader of a manifest that was just uploaded a request.
    pub(crate) fn remember(&self, partition: PartitionKey, head: &Head, manifest: Manifest) {
        let at = Address::in_sidecar(partition, head.span, head.manifest);
        self.manifests.insert(at.key(), EXPANSION * at.piece.size, Arc::new(manifest));
    }

    pub(crate) async fn producers(
        &self,
        partition: PartitionKey,
        holder: SpanId,
        piece: Piece,
    ) -> Result<ProducerTrail> {
        let at = Address::in_sidecar(partition, holder, piece);
        self.download(at, |bytes| ProducerTrail::decode(&bytes)).await
    }

    pub(crate) async fn index(
        &self,
        partition: PartitionKey,
        span: &Span,
    ) -> Result<Arc<SpanIndex>> {
        let at = Address::in_sidecar(partition, span.id, span.index);
        self.indexes.get(at.key(), EXPANSION * at.piece.size, self.download(at, from_json)).await
    }

    pub(crate) fn prefetch_index(&self, partition: PartitionKey, span: &Span) {
        let at = Address::in_sidecar(partition, span.id, span.index);
        self.indexes.prefetch(at.key(), EXPANSION * at.piece.size, self.download(at, from_json));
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

    /// Begins to download those of these adjacent `blocks` that it lacks, in one request. Returns
    /// false if there is no room for them.
    pub(crate) fn prefetch(&self, partition: PartitionKey, span: &Span, blocks: &[Block]) -> bool {
        let places = Vec::from_iter(blocks.iter().map(|&b| Address::of_block(partition, span, b)));
        let is_lacking = |at: &Address| self.blocks.use_of(at.key()).is_none();
        let Some(first) = places.iter().position(is_lacking) else { return true };
        let (places, objects) = (&places[first..], self.objects.clone());
        let prefetch_alone =
            |&at: &Address| self.blocks.prefetch(at.key(), at.piece.size, self.download(at, Some));
        let sizes = Vec::from_iter(places.iter().map(|at| at.piece.size));
        if objects.is_directory() {
            return places.iter().all(prefetch_alone);
        } else if !self.blocks.has_room_ahead(sizes.iter().sum()) {
            return false;
        }
        let (path, start) = (places[0].path(), places[0].piece.position);
        let together =
            async move { objects.get_pieces(&path, start, &sizes).await }.boxed().shared();
        places.iter().enumerate().all(|(place, &at)| {
            let (together, alone) = (together.clone(), self.download(at, Some));
            self.blocks.prefetch(at.key(), at.piece.size, async move {
                let own = together.await?.swap_remove(place);
                if at.piece.is(&own) { Ok(own) } else { alone.await }
            })
        })
    }

    pub(crate) fn use_of(&self, partition: PartitionKey, span: &Span, block: Block) -> Option<Use> {
        self.blocks.use_of(Address::of_block(partition, span, block).key())
    }

    /// The error for a block that has its checksum, and still is not whole batches.
    pub(crate) fn damaged(&self, partition: PartitionKey, span: &Span) -> Error {
        Error::Damaged(self.objects.url_of(&names::span(
            partition.index,
            span.id,
            SpanObject::Batches,
        )))
    }

    fn download<V: Send + 'static>(
        &self,
        at: Address,
        decode: fn(Bytes) -> Option<V>,
    ) -> impl Downloading<V> + use<V> {
        let objects = self.objects.clone();
        async move {
            let checked = |bytes: Bytes| at.piece.is(&bytes).then_some(bytes).and_then(decode);
            objects.get_checked(&at.path(), Some(at.piece.range()), checked).await
        }
    }
}

fn from_json<V: DeserializeOwned>(bytes: Bytes) -> Option<Arc<V>> {
    encoding::decode(&bytes).map(Arc::new)
}
