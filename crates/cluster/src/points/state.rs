//! What a restore point holds, and how it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::{
    Catalog, EncodedPoint, Error, Histories, Names, Objects, Ownership, PartitionCopy,
    PartitionKey, PointId, Points, REQUESTED_TOGETHER, RemoteLog, RemoteReader, Result,
    find_losses,
};
use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::host::unblocked;
use crate::metadata::Record;
use crate::tiering::ClusterRegistry;
use crate::{Metadata, PartitionId};

/// Decoding more bytes would delay the other tasks on the thread.
const LARGE: usize = 64 << 10;

/// A cluster at one restore point.
#[derive(Clone, Default)]
pub struct PointState {
    /// The points that make it up: a full one, then the deltas, each with its size. The last is its own.
    pub(super) parts: Vec<(PointId, usize)>,
    pub(crate) header: Header,
    /// The cluster's metadata.
    pub metadata: Arc<Metadata>,
    /// Invariant: it has each partition of the metadata.
    pub copies: BTreeMap<PartitionId, PartitionCopy>,
    /// The partitions of which it has only the last known range, each with when that was current.
    pub offline: BTreeMap<PartitionId, Timestamp>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub cluster_id: String,
    /// How often the cluster makes points.
    pub interval: Duration,
    /// Whether the cluster stopped after it.
    pub is_last: bool,
}

/// One point's object.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredPoint {
    pub(super) header: Header,
    /// Empty in a full point.
    pub(super) builds_on: Vec<PointId>,
    /// Set in a full point.
    pub(super) metadata: Option<Metadata>,
    /// In a delta, the changes to the metadata.
    pub(super) records: Vec<Record>,
    /// In a delta, only those that have changed.
    pub(super) copies: Vec<(PartitionId, PartitionCopy)>,
    pub(super) offline: Vec<(PartitionId, Timestamp)>,
}

impl StoredPoint {
    /// Takes out all that it says of these `topics`. Returns whether there was anything.
    pub fn forget(&mut self, topics: &BTreeSet<Id>) -> bool {
        let mut count = self
            .records
            .extract_if(.., |it| it.topic().is_some_and(|id| topics.contains(&id)))
            .count();
        count += self.copies.extract_if(.., |(id, _)| topics.contains(&id.topic)).count();
        count += self.offline.extract_if(.., |(id, _)| topics.contains(&id.topic)).count();
        if let Some(metadata) = &mut self.metadata {
            count += topics.iter().filter_map(|&id| metadata.topics.remove(id)).count();
            count += topics.iter().filter_map(|id| metadata.restorable.remove(id)).count();
        }
        count > 0
    }
}

impl PointState {
    /// Downloads a point, and the points that it builds on.
    pub async fn load(objects: &Objects, id: PointId) -> Result<Self> {
        let read = |id| async move { Points(objects).read(id).await.map(|it| (id, it)) };
        let decode = async |(id, encoded): (PointId, EncodedPoint)| {
            let (size, decode) = (encoded.size(), move || encoded.decode::<StoredPoint>());
            let stored = if size > LARGE { unblocked(decode).await } else { decode() };
            stored
                .map(|it| ((id, size), it))
                .ok_or_else(|| Error::Damaged(Points(objects).url_of(id)))
        };
        let (own, mut state) = (decode(read(id).await?).await?, Self::default());
        let mut earlier =
            stream::iter(own.1.builds_on.clone()).map(read).buffered(REQUESTED_TOGETHER);
        while let Some(encoded) = earlier.try_next().await? {
            state.add(decode(encoded).await?);
        }
        state.add(own);
        let Self { metadata, copies, .. } = &mut state;
        copies.retain(|&id, _| metadata.partition(id).is_some());
        match copies.len() == metadata.topics.partition_count() {
            true => Ok(state),
            false => Err(Error::Damaged(Points(objects).url_of(id))),
        }
    }

    /// `None` before a cluster's first point.
    pub fn id(&self) -> Option<PointId> {
        self.parts.last().map(|&(id, _)| id)
    }

    /// For each of these partitions whose copy has any, one object that is lost.
    pub(crate) async fn losses(
        &self,
        catalog: &Arc<Catalog>,
        partitions: &[PartitionId],
    ) -> Result<BTreeMap<PartitionId, Error>> {
        let histories = partitions.iter().flat_map(|&id| histories_of(id, &self.copies[&id]));
        let readers = histories.filter_map(|(key, log)| RemoteReader::new(catalog, key, &log));
        let readers = Vec::from_iter(readers);
        let losses = find_losses(catalog.objects(), &readers).await?.into_iter();
        Ok(losses
            .map(|(PartitionKey { topic, index }, loss)| (PartitionId { topic, index }, loss))
            .collect())
    }

    /// The cluster's hold on its prefix at that time.
    pub(crate) fn ownership(&self) -> Ownership {
        self.metadata.bucket.as_ref().map(|bucket| bucket.ownership).unwrap_or_default()
    }

    fn add(&mut self, (part, stored): ((PointId, usize), StoredPoint)) {
        let StoredPoint { header, metadata, records, copies, offline, .. } = stored;
        self.metadata = metadata.map_or(self.metadata.clone(), Arc::new);
        let metadata = Arc::make_mut(&mut self.metadata);
        records.into_iter().for_each(|record| metadata.replay(record));
        (self.header, self.offline) = (header, offline.into_iter().collect());
        self.copies.extend(copies);
        self.parts.push(part);
    }
}

fn histories_of(
    id: PartitionId,
    copy: &PartitionCopy,
) -> impl Iterator<Item = (PartitionKey, RemoteLog)> + use<> {
    [copy.history(), copy.rest()]
        .into_iter()
        .filter(|it| it.head().is_some())
        .map(move |it| (id.into(), it))
}

/// The recorded histories, and what seeds need.
fn named_by(metadata: &Metadata) -> Histories {
    let mut named = Histories::new();
    for (id, _, partition) in metadata.partitions() {
        named.extend(partition.has_history().then(|| (id.into(), partition.remote_log())));
        named.extend(partition.seed.iter().flat_map(|seed| histories_of(id, &seed.copy)));
    }
    named
}

impl Names for ClusterRegistry {
    fn present(&self) -> Histories {
        // The replicas can be behind, and a sweep would take the newer spans for dead.
        named_by(&self.member.applied_metadata())
    }

    async fn at_point(&self, catalog: &Catalog, point: PointId) -> Result<(Histories, Ownership)> {
        let state = PointState::load(catalog.objects(), point).await?;
        // A later copy may build on spans that were recorded by then, and that this point's copy lacks.
        let mut named = named_by(&state.metadata);
        named.extend(state.copies.iter().flat_map(|(&id, copy)| histories_of(id, copy)));
        Ok((named, state.ownership()))
    }
}
