//! Deleting the restore points that have left the window, and the objects that nothing names.
//!
//! The *floor* is the last full point that is older than the window. A sweep deletes the points
//! before it. It then deletes each object whose upload had been given up by the time of the floor,
//! unless the floor names it. No later point can name such an object, unless a restore has brought it
//! back. So the metadata and the points that follow restores count too. No deletion rests on the dates
//! that the store reports.
//!
//! A restored history can keep a pack for good. So the same rule applies to each piece of such a pack,
//! and the sweep overwrites the pieces that nothing names.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::claims::{Claims, Registry};
use crate::names::{self, HEARTBEATS, PACKS, PROBES, TOPICS, Uploaded};
use crate::objects::{DELETED_TOGETHER, REQUESTED_TOGETHER};
use crate::reader::RemoteReader;
use crate::recorded::{
    Home, Ownership, OwnershipChange, PartitionKey, PointId, PointKind, RemoteLog, SpanId,
};
use crate::{Catalog, Error, Points, Result, pack};

/// A heartbeat or a probe stays at least this long.
const DATED_KEPT: Duration = Duration::from_mins(10);

/// Rows of spans that must stay.
pub type Histories = Vec<(PartitionKey, RemoteLog)>;

/// What a cluster's metadata and its restore points name.
pub trait Names: Registry {
    /// What the metadata names, at least as recently as the last [`ownership`](Registry::ownership).
    fn present(&self) -> Histories;
    /// What a restore point names, and the cluster's ownership at that point.
    fn at_point(
        &self,
        catalog: &Catalog,
        point: PointId,
    ) -> impl Future<Output = Result<(Histories, Ownership)>> + Send;
}

/// Sweeps a cluster's prefix. Sweeps must be further apart than an upload takes, because each
/// gives up the uploads that began before the previous one.
pub struct Sweeper<'a> {
    /// Where the manifests are read.
    pub catalog: &'a Arc<Catalog>,
    /// Each sweep begins with a new claim.
    pub claims: &'a Claims,
    /// How far back restore points must reach.
    pub window: Duration,
}

/// What a sweep did.
#[derive(Clone, Debug, Default)]
pub struct Swept {
    /// The packs and the objects of spans that it deleted.
    pub deleted: usize,
    /// One for each manifest or pack that cannot be read. All that such a manifest may name stays.
    pub failures: Vec<Error>,
}

/// What must not be deleted.
#[derive(Default)]
struct Named {
    nonces: BTreeSet<Id>,
    /// The packs that the metadata names, each with the start and the end of its named pieces.
    pinned: BTreeMap<Id, BTreeMap<u64, u64>>,
    /// The numbers of the partitions that have an unreadable manifest.
    unknown: BTreeSet<u32>,
    failures: Vec<Error>,
}

impl Sweeper<'_> {
    /// Sweeps once. `now` is the time by which the cluster judges age.
    pub async fn sweep(&self, cluster: &impl Names, now: Timestamp) -> Result<Swept> {
        let objects = self.catalog.objects();
        let ownership = self.claims.renew(cluster).await?;
        cluster.commit(OwnershipChange::BeginSweep { serial: ownership.serial() }).await?;
        for directory in [HEARTBEATS, PROBES] {
            let mut paths: Vec<_> = objects.list(directory).try_collect().await?;
            paths.retain(|path| names::parse_date(path).is_some_and(|t| t.plus(DATED_KEPT) <= now));
            objects.delete(&paths).await?;
        }
        let points = Points(objects).list().await?.points;
        let Some(floor) = floor(&points, &ownership, self.window, now) else {
            return Ok(Swept::default());
        };
        // From here on, no topic is restored from an earlier point.
        cluster.commit(OwnershipChange::KeepPointsFrom(floor)).await?;
        let (named, oldest_upload) = self.named(cluster, floor).await?;

        // A delta goes before the points that it builds on.
        let expired = points.iter().rev().filter(|&&point| point < floor);
        objects.delete(&Vec::from_iter(expired.map(|&point| names::point(point)))).await?;
        // A restore claims the prefix, and then looks for its point. So it fails, or this does.
        self.claims.check(cluster).await?;
        let (mut listing, mut due, mut deleted) =
            (objects.list(TOPICS).chain(objects.list(PACKS)), Vec::new(), 0);
        while let Some(path) = listing.try_next().await? {
            let is_dead = |it: Uploaded| it.serial < oldest_upload && !named.includes(&it);
            due.extend(names::parse_upload(&path).is_some_and(is_dead).then_some(path));
            if due.len() == DELETED_TOGETHER {
                objects.delete(&std::mem::take(&mut due)).await?;
                deleted += DELETED_TOGETHER;
            }
        }
        objects.delete(&due).await?;
        let damaged = named.thin_packs(self.catalog, oldest_upload).await?;
        Ok(Swept { deleted: deleted + due.len(), failures: [named.failures, damaged].concat() })
    }

    /// Also returns the serial before which the `floor` had given up all uploads.
    async fn named(&self, cluster: &impl Names, floor: PointId) -> Result<(Named, u64)> {
        let mut named = Named::default();
        cluster.ownership().await?;
        named.add(self.catalog, cluster.present(), true).await?;
        // A restored topic may have been deleted just before the metadata was read.
        let points = Points(self.catalog.objects()).list().await?.points;
        for root in points.into_iter().filter(|p| p.kind == PointKind::Root && *p > floor) {
            named.add(self.catalog, cluster.at_point(self.catalog, root).await?.0, false).await?;
        }
        let (histories, then) = cluster.at_point(self.catalog, floor).await?;
        named.add(self.catalog, histories, false).await?;
        Ok((named, then.oldest_upload))
    }
}

impl Named {
    /// The histories that `pin` their packs must be added first.
    async fn add(&mut self, catalog: &Arc<Catalog>, histories: Histories, pin: bool) -> Result<()> {
        let read = |(partition, log): (PartitionKey, RemoteLog)| async move {
            let (mut nonces, mut pieces) = (Vec::new(), Vec::new());
            let note = |span: SpanId, bytes| {
                nonces.push(span.nonce);
                pieces.extend((span.home == Home::Pack).then_some((span.nonce, bytes)));
            };
            let read = match RemoteReader::new(catalog, partition, &log) {
                Some(reader) => reader.visit_spans(note).await,
                None => Ok(()),
            };
            (partition.index, read.map(|()| (nonces, pieces)))
        };
        let mut all = stream::iter(histories).map(read).buffer_unordered(REQUESTED_TOGETHER);
        while let Some((index, read)) = all.next().await {
            match read {
                Ok((nonces, pieces)) => {
                    self.nonces.extend(nonces);
                    for (pack, bytes) in pieces {
                        if pin || self.pinned.contains_key(&pack) {
                            self.pinned.entry(pack).or_default().insert(bytes.start, bytes.end);
                        }
                    }
                }
                Err(loss) if loss.is_loss() => {
                    self.unknown.insert(index);
                    self.failures.push(loss);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Erases the unnamed pieces of the pinned packs that were begun before `oldest_upload`.
    async fn thin_packs(&self, catalog: &Catalog, oldest_upload: u64) -> Result<Vec<Error>> {
        if self.pinned.is_empty() || !self.unknown.is_empty() {
            return Ok(Vec::new());
        }
        pack::erase(catalog, |pack| {
            let named = self.pinned.get(&pack.nonce).filter(|_| pack.serial < oldest_upload)?;
            Some(|_, section: Range<u64>| named.range(section).map(|(&a, &b)| a..b).collect())
        })
        .await
    }

    /// A manifest can name any pack, and spans of the same partition of another topic.
    fn includes(&self, object: &Uploaded) -> bool {
        self.nonces.contains(&object.nonce)
            || object.index.map_or(!self.unknown.is_empty(), |index| self.unknown.contains(&index))
    }
}

/// The last of the `points` before which all may go.
fn floor(
    points: &[PointId],
    ownership: &Ownership,
    window: Duration,
    now: Timestamp,
) -> Option<PointId> {
    // A point whose clock was far ahead must not keep all later ones.
    let is_in_window = |time: Timestamp| now < time.plus(window) && time <= now.plus(window);
    let places = points.chunk_by(|one, other| one.place() == other.place());
    let old = places.take_while(|attempts| !attempts.iter().any(|point| is_in_window(point.time)));
    // Of two attempts at a point, the next point may build on either.
    let certain = old.filter_map(|attempts| (attempts.len() == 1).then_some(attempts[0]));
    let is_fit = |point: &PointId| {
        point.kind != PointKind::Delta
            && point.time <= now
            && Some(*point) <= ownership.newest_point()
    };
    certain.filter(is_fit).last()
}
