//! Real logs on simulated disks, a faulty store and a model of the consensus, in virtual time.

mod claims;
mod copies;
mod locations;
mod many_spans;
mod reading;
mod replica;
mod simulation;
mod sweeps;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Timestamp;
use chiplog_log::internal::{Id, LeaderEpoch};
use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::replica::Replica;
use crate::faulty::{FaultyStore, SECRET};
use crate::*;

const CLUSTER: Id = Id([1; 16]);
const PARTITION: PartitionKey = PartitionKey { topic: Id([2; 16]), index: 0 };
const SIZES: Sizes = Sizes { block: 400, span: 1200, page: 3 };
const WINDOW: Duration = Duration::from_secs(600);
const MEMORY: u64 = 64 << 10;

struct Simulated {
    began: Instant,
    rng: Mutex<Rng>,
}

impl Platform for Simulated {
    fn run_on_disk(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        async { work() }.boxed()
    }

    fn time(&self) -> Timestamp {
        Timestamp(0).plus(self.began.elapsed())
    }

    fn random(&self) -> Id {
        Id(self.rng.lock().u128(..).to_be_bytes())
    }
}

/// What the consensus has committed.
#[derive(Clone, Default)]
struct Committed {
    ownership: Ownership,
    leader_epoch: LeaderEpoch,
    logs: BTreeMap<PartitionKey, RemoteLog>,
    /// What each restore point has. Its object has nothing.
    points: BTreeMap<PointId, (Histories, Ownership)>,
}

/// One copy of a cluster.
struct Cluster {
    store: FaultyStore,
    platform: Arc<dyn Platform>,
    catalog: Arc<Catalog>,
    claims: Claims,
    committed: Mutex<Committed>,
}

impl Registry for Cluster {
    async fn ownership(&self) -> Result<Ownership> {
        Ok(self.committed.lock().ownership)
    }

    async fn commit(&self, change: OwnershipChange) -> Result<()> {
        let applied = self.committed.lock().ownership.apply(change);
        applied.map_err(|refusal| Error::Unrecorded(refusal.to_string()))
    }
}

impl Names for Cluster {
    fn present(&self) -> Histories {
        self.committed.lock().logs.clone().into_iter().collect()
    }

    async fn at_point(&self, catalog: &Catalog, point: PointId) -> Result<(Histories, Ownership)> {
        Points(catalog.objects()).read(point).await?;
        Ok(self.committed.lock().points[&point].clone())
    }
}

impl Cluster {
    /// It has claimed an empty store.
    async fn new(seed: u64) -> Self {
        let platform = Simulated { began: Instant::now(), rng: Mutex::new(Rng::with_seed(seed)) };
        let cluster =
            Self::on(FaultyStore::new(seed), Arc::new(platform), CLUSTER, Committed::default());
        cluster.claims.renew(&cluster).await.unwrap();
        cluster
    }

    fn on(store: FaultyStore, platform: Arc<dyn Platform>, id: Id, committed: Committed) -> Self {
        let objects =
            Objects::new(Arc::new(store.clone()), "s3://logs".into(), vec![SECRET.into()]);
        let claims = Claims::new(objects.clone(), platform.clone(), &id.to_string());
        let catalog = Arc::new(Catalog::new(objects, MEMORY));
        Self { store, platform, catalog, claims, committed: Mutex::new(committed) }
    }

    /// What a copy of its directories would be. It has cached nothing.
    fn copy(&self) -> Self {
        Self::on(self.store.clone(), self.platform.clone(), CLUSTER, self.committed.lock().clone())
    }

    fn remote(&self) -> RemoteLog {
        self.committed.lock().logs.get(&PARTITION).copied().unwrap_or_default()
    }

    fn reader(&self) -> Option<RemoteReader> {
        RemoteReader::new(&self.catalog, PARTITION, &self.remote())
    }

    fn uploader(&self, leader: &Replica) -> Uploader {
        let parts = (self.catalog.clone(), self.platform.clone(), SIZES);
        Uploader::new(parts, PARTITION, self.committed.lock().leader_epoch, leader.log.clone())
    }

    async fn upload_next(&self, uploader: &mut Uploader) -> Result<Option<Upload>> {
        uploader.upload(&self.remote(), &self.ownership().await?).await
    }

    fn record(&self, change: RemoteLogChange, by: LeaderEpoch) -> Result<(), Outdated> {
        let Committed { ownership, leader_epoch, logs, .. } = &mut *self.committed.lock();
        (by == *leader_epoch).then_some(()).ok_or(Outdated)?;
        logs.entry(PARTITION).or_default().apply(change, by, ownership)
    }

    /// Uploads and records all that can be, while the store has no faults. Returns what was lost.
    async fn upload_all(&self, leader: &Replica) -> Option<std::ops::Range<chiplog_log::Offset>> {
        let (mut uploader, mut all_lost) = (self.uploader(leader), None);
        while let Some(Upload { change, lost }) = self.upload_next(&mut uploader).await.unwrap() {
            let epoch = self.committed.lock().leader_epoch;
            self.record(change, epoch).unwrap();
            all_lost = all_lost.or(lost);
        }
        all_lost
    }

    /// A point that has only the recorded histories.
    async fn make_point(&self, kind: PointKind) -> Result<PointId> {
        self.make_point_at(kind, self.platform.time()).await
    }

    async fn make_point_at(&self, kind: PointKind, time: Timestamp) -> Result<PointId> {
        let (ownership, nonce) = (self.ownership().await?, self.platform.random());
        let ((generation, number), contents) =
            (ownership.next_point(), (self.present(), ownership));
        let id = PointId { generation, number, time, kind, is_partial: false, nonce };
        self.committed.lock().points.insert(id, contents);
        Points(self.catalog.objects()).write(id, EncodedPoint::of(&()), &ownership).await?;
        self.commit(OwnershipChange::AddPoint(id)).await.map(|()| id)
    }

    /// A full point follows each sweep.
    async fn sweep(&self) -> Result<Swept> {
        let sweeper = Sweeper { catalog: &self.catalog, claims: &self.claims, window: WINDOW };
        let swept = sweeper.sweep(self, self.platform.time()).await?;
        self.make_point(PointKind::Full).await.map(|_| swept)
    }

    /// Sweeps until every dead object must be gone.
    async fn sweep_thoroughly(&self) {
        for _ in 0..4 {
            tokio::time::sleep(WINDOW).await;
            self.sweep().await.unwrap();
        }
    }

    async fn span_objects(&self) -> Vec<object_store::path::Path> {
        let mut paths = self.store.paths().await;
        paths.retain(|path| crate::names::parse_upload(path).is_some());
        paths
    }
}
