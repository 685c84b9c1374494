//! Bringing a whole cluster back, as one node that others then join.

use std::sync::Arc;

use chiplog_bucket::{
    Catalog, Claims, Contents, Error, Objects, PartitionCopy, Platform, PointId, Points,
    REQUESTED_TOGETHER, Result,
};
use chiplog_coordinator::{INTERNAL, OFFSETS, TRANSACTIONS};
use chiplog_log::internal::PartitionLog;
use chiplog_log::{Record, Timestamp};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::choice::{choose, show_time, usable};
use super::findings::Findings;
use super::reader::{PointReader, with_nearest_good_point};
use crate::points::PointState;
use crate::tiering::Planter;
use crate::{Bucket, Metadata, NodeId, PartitionId, Topic};

/// A running cluster writes a point or a heartbeat at least once in so many intervals.
const SILENT_INTERVALS: u32 = 5;

/// Makes the empty log of a topic's partition. It must be a replicated one. This may wait for the disk.
pub type LogOpener = Arc<dyn Fn(&Topic, u32) -> chiplog_log::Result<PartitionLog> + Send + Sync>;

/// A restore of a whole cluster. Only [`take_over`](Self::take_over) leaves a change in the bucket.
pub struct ClusterRestore {
    catalog: Arc<Catalog>,
    platform: Arc<dyn Platform>,
    points: Vec<PointId>,
    reader: PointReader,
    /// The last point that can be read.
    newest: PointState,
}

impl ClusterRestore {
    /// Chooses the last point that was made by the time `at`, and makes sure that its objects exist.
    /// One that `accepts_losses` does without the records of those that are missing or damaged.
    pub async fn plan(
        catalog: Arc<Catalog>,
        platform: Arc<dyn Platform>,
        at: Option<Timestamp>,
        accepts_losses: bool,
    ) -> Result<Self> {
        let listing = Points(catalog.objects()).list().await?;
        let (point, points) =
            (choose(&listing, catalog.objects().url(), at, platform.time())?, listing.points);
        let opened = async {
            let mut reader = PointReader::open(&catalog, point).await?;
            match accepts_losses {
                true => reader.accept_losses().await?,
                false => reader.check_presence(&reader.partitions(None)).await?,
            }
            Ok(reader)
        };
        let reader = match opened.await {
            Ok(reader) => reader,
            Err(error) => {
                return Err(with_nearest_good_point(error, &catalog, (&points, point), None).await);
            }
        };
        let newest = newest_after(point, &points, catalog.objects()).await?;
        let newest = newest.unwrap_or_else(|| reader.state.clone());
        Ok(Self { catalog, platform, points, reader, newest })
    }

    /// The chosen point.
    pub fn point(&self) -> PointId {
        self.reader.id
    }

    /// The cluster as it was then.
    pub fn state(&self) -> &PointState {
        &self.reader.state
    }

    /// The restored cluster keeps its id.
    pub fn cluster_id(&self) -> &str {
        &self.reader.state.header.cluster_id
    }

    /// Fails while the old cluster seems to be running.
    pub async fn check_silence(&self) -> Result<()> {
        let points = Points(self.catalog.objects());
        let last_point = points.list().await?.points.pop();
        let has_stopped = self.newest.header.is_last && last_point == self.newest.id();
        let (point, heartbeat) =
            (last_point.map(|point| point.time), points.last_heartbeat().await?);
        let Some(last) = point.max(heartbeat).filter(|_| !has_stopped || heartbeat > point) else {
            return Ok(());
        };
        let silence = points.silence(self.platform.time(), self.platform.random()).await?;
        let left = (SILENT_INTERVALS * self.newest.header.interval).saturating_sub(silence);
        match left.is_zero() {
            true => Ok(()),
            false => Err(Error::Refused(format!(
                "the cluster still seems to be running: it wrote to {} at {}. If it is lost, try again in {} s, or give --force. To rehearse a restore beside it, give --drill",
                self.catalog.objects().url(),
                show_time(last),
                left.as_secs() + 1
            ))),
        }
    }

    /// The metadata for `node`, which does not name the bucket yet.
    pub fn metadata_for(&self, node: NodeId) -> Metadata {
        let state = self.state();
        state.metadata.for_restore(node, &self.newest.metadata, |id| state.copies[&id].history())
    }

    /// What a restore would find, as far as that is known without its logs.
    pub async fn foresee(&self) -> Result<Findings> {
        self.reader.findings(None, &self.points).await
    }

    /// Makes the logs of that `metadata`. `progress` is told of each partition that is done.
    pub async fn make_logs(
        &self,
        metadata: &Metadata,
        open: LogOpener,
        progress: impl Fn(),
    ) -> Result<Findings> {
        let made = async {
            let logs = stream::iter(self.reader.partitions(None))
                .map(|id| self.make_log(id, metadata, open.clone()));
            let logs = logs.buffer_unordered(REQUESTED_TOGETHER).inspect(|_| progress());
            let clamped_offsets = logs.try_collect::<Vec<_>>().await?.into_iter().sum();
            Ok(Findings { clamped_offsets, ..self.reader.findings(None, &self.points).await? })
        };
        match made.await {
            Err(error) => Err(with_nearest_good_point(
                error,
                &self.catalog,
                (&self.points, self.point()),
                None,
            )
            .await),
            made => made,
        }
    }

    /// Stops the old cluster from changing the prefix, and gives the prefix to the restored `metadata`.
    pub async fn take_over(&self, mut metadata: Metadata) -> Result<Metadata> {
        let (objects, oldest) = (self.catalog.objects(), usable(&self.points)[0]);
        let claims = Claims::new(objects.clone(), self.platform.clone(), self.cluster_id());
        let ownership = claims
            .take_over(&self.state().ownership(), self.newest.ownership().serial(), oldest)
            .await?;
        // A sweep deletes a point, looks at the claims, and only then deletes what the point names.
        Points(objects).read(self.point()).await?;
        // The old cluster may have made points until now.
        let points = Points(objects).list().await?.points;
        if let Some(newest) = newest_after(self.point(), &points, objects).await? {
            metadata.note_left_behind(&newest.metadata, newest.id());
        }
        Ok(metadata.with_bucket(Bucket { url: objects.url().into(), ownership, is_drill: false }))
    }

    /// Lets the restored `metadata` read the prefix, and never write to it.
    pub fn rehearse(&self, metadata: Metadata) -> Metadata {
        let (url, ownership) = (self.catalog.objects().url().into(), self.state().ownership());
        metadata.with_bucket(Bucket { url, ownership, is_drill: true })
    }

    /// Returns how many committed offsets it has moved back.
    async fn make_log(
        &self,
        partition: PartitionId,
        metadata: &Metadata,
        open: LogOpener,
    ) -> Result<usize> {
        let (topic, state) = (metadata.topics[&partition.topic].clone(), self.state());
        let (placed, is_offsets) =
            (&topic.partitions[partition.index as usize], topic.name == OFFSETS);
        // Every transaction ends here. Without their ids, the producers that survive must begin anew.
        let copy = if topic.name == TRANSACTIONS {
            PartitionCopy::default()
        } else {
            state.copies[&partition]
        };
        let (leader_epoch, is_internal) = (placed.leader_epoch, INTERNAL.contains(&&*topic.name));
        if is_internal && copy.end().0 == 0 && !placed.was_replicated {
            return Ok(0);
        }
        let is_mirrored = placed.mirrored.is_some();
        let log = self.platform.on_disk(move || open(&topic, partition.index)).await?;
        let (catalog, platform) = (&self.catalog, &self.platform);
        let planter =
            Planter { catalog, platform, partition, leader_epoch, log: &log, replica: None };
        planter.download(&copy, usize::MAX).await?;
        if is_mirrored {
            // Its source decides its open transactions, and has other records at the next offsets.
            return planter.make_durable(&copy).await.map(|()| 0);
        }
        let commits = self.reader.commits(partition, planter.open_writers()).await?;

        let mut records = Vec::new();
        if is_offsets && self.may_lack_records() {
            let (offsets, now) = (self.reader.offsets(partition).await?, self.platform.time());
            for (_, offset, _) in offsets.into_iter().filter(|&(.., is_clamped)| is_clamped) {
                let (key, value) = offset.record(now);
                records.extend(value.map(|value| Record::new(value).key(key).timestamp(now)));
            }
        }
        let count = records.len();
        planter.finish(&copy, &commits, records).await.map(|()| count)
    }

    /// Whether a committed offset can lie beyond what the point has of its partition.
    fn may_lack_records(&self) -> bool {
        let state = self.state();
        !state.offline.is_empty()
            || state.copies.values().any(|copy| copy.contents == Contents::History)
    }
}

/// The last of the `points` after this `point` that can be read.
async fn newest_after(
    point: PointId,
    points: &[PointId],
    objects: &Objects,
) -> Result<Option<PointState>> {
    for &later in points.iter().rev().take_while(|&&later| later > point) {
        match PointState::load(objects, later).await {
            Err(loss) if loss.is_loss() => {}
            loaded => return loaded.map(Some),
        }
    }
    Ok(None)
}
