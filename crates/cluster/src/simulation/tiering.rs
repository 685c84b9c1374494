//! What a broker does with a faulty bucket, at random moments.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::faulty::FaultyStore;
use chiplog_bucket::{Catalog, Claims, Head, Objects, RemoteReader, Sizes, Sweeper};
use chiplog_log::internal::LeaderEpoch;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::points::RestorePoints;
use super::process::Broker;
use super::world::World;
use crate::tiering::{ClusterRegistry, Coverage, HistoryWriter};
use crate::{PartitionId, Replica};

pub const URL: &str = "s3://logs";
pub const SIZES: Sizes = Sizes { block: 400, span: 1200, page: 3 };
const RESTORE_WINDOW: Duration = Duration::from_secs(10);

pub struct Tiering {
    pub points: RestorePoints,
    catalog: Arc<Catalog>,
    registry: ClusterRegistry,
    coverage: Coverage,
    is_owner: bool,
    /// A claim or a sweep.
    upkeep: Option<JoinHandle<()>>,
    /// A deposed leader's work goes on, so there is one for each leader epoch.
    busy: BTreeMap<(PartitionId, i32), JoinHandle<()>>,
    runtime: Handle,
}

/// For a check, which reads whole histories.
pub fn catalog_of(store: &FaultyStore) -> Arc<Catalog> {
    catalog_with(store, 64 << 20)
}

fn catalog_with(store: &FaultyStore, memory: u64) -> Arc<Catalog> {
    Arc::new(Catalog::new(Objects::new(Arc::new(store.clone()), URL.into(), Vec::new()), memory))
}

impl Tiering {
    pub fn new(broker: &Broker, store: &FaultyStore, runtime: Handle) -> Self {
        let registry = ClusterRegistry { url: URL.into(), member: broker.member.clone() };
        let (catalog, coverage) = (catalog_with(store, 64 << 10), Coverage::new(&registry));
        let (is_owner, upkeep, busy) = Default::default();
        let points = RestorePoints::new(broker, &registry, &catalog, &runtime);
        Self { points, catalog, registry, coverage, is_owner, upkeep, busy, runtime }
    }

    pub fn work(&mut self, broker: &Broker, world: &mut World) {
        let metadata = broker.metadata();
        let find = |id| broker.replicas.get(&id).zip(Some(metadata.partition(id)?.1.remote_log()));
        let all = Vec::from_iter(broker.replicas.keys().copied());
        self.is_owner |= self.coverage.follow(&metadata.ownership_of(URL), all, find);
        self.points.work(broker, self.is_owner, world);
        self.busy.retain(|_, work| !work.is_finished());
        if self.upkeep.as_ref().is_none_or(JoinHandle::is_finished) && world.once_in(40) {
            self.claim_or_sweep(broker, world);
        }
        for (&id, replica) in broker.replicas.iter().filter(|_| self.is_owner) {
            let Some((topic, placed)) = metadata.partition(id) else { continue };
            let has_work = metadata.uploads(&topic.configs) || placed.seed.is_some();
            let is_led = placed.leader == Some(broker.id) && has_work;
            if !is_led || !world.once_in(20) {
                continue;
            }
            let _ =
                replica.log().trim(replica.log_start().min(replica.log().ends().high_watermark));
            let shared = (self.catalog.clone(), Arc::new(broker.host.clone()) as _, SIZES);
            let epoch = LeaderEpoch(placed.leader_epoch);
            let (mut writer, registry) =
                (HistoryWriter::new(shared, replica.clone(), epoch), self.registry.clone());
            // A broker gives a restored partition to another writer once it has its log.
            let replica = replica.clone();
            let is_seeded = replica.seed().is_some();
            let upload = async move {
                while let Ok(true) = writer.step(&registry).await
                    && replica.seed().is_some() == is_seeded
                {}
            };
            self.busy.entry((id, epoch.0)).or_insert_with(|| self.runtime.spawn(upload));
        }
    }

    /// For a follower whose leader has named the history that ends with `head`.
    pub fn begin_after(&mut self, replica: Arc<Replica>, leader_epoch: i32, head: Head) {
        let (id, catalog) = (replica.id(), self.catalog.clone());
        let begin = async move {
            match RemoteReader::up_to(&catalog, id.into(), head).producers_at_end().await {
                Ok(ending) => _ = replica.begin_after_history(leader_epoch, ending),
                Err(_) => replica.give_up_on_history(),
            }
        };
        self.busy.entry((id, leader_epoch)).or_insert_with(|| self.runtime.spawn(begin));
    }

    fn claim_or_sweep(&mut self, broker: &Broker, world: &mut World) {
        let (catalog, registry) = (self.catalog.clone(), self.registry.clone());
        let cluster = broker.member.peers().hello().cluster.unwrap_or_default();
        let claims =
            Claims::new(catalog.objects().clone(), Arc::new(broker.host.clone()), &cluster);
        let is_first = broker.metadata().nodes.unfenced().next() == Some(broker.id);
        if self.is_owner && is_first && world.once_in(4) {
            let now = world.clock();
            self.upkeep = Some(self.runtime.spawn(async move {
                let sweeper =
                    Sweeper { catalog: &catalog, claims: &claims, window: RESTORE_WINDOW };
                let _ = sweeper.sweep(&registry, now).await;
            }));
        } else if !self.is_owner || self.coverage.wants_claim() {
            self.upkeep =
                Some(self.runtime.spawn(async move { _ = claims.renew(&registry).await }));
        }
    }
}
