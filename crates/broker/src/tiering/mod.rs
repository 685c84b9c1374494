//! Keeping the history of this node's partitions in the bucket.
//!
//! Reading it needs only the [`Catalog`], which each partition's snapshot has. All other work runs on
//! threads of a lower priority, so that no client waits while a span is signed or encrypted.

mod evictions;
mod retention;
mod spans;
mod start;
mod sweeps;
mod upload;
mod uploads;

use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::{Catalog, Claims, Error, Objects};
use chiplog_cluster::tiering::ClusterRegistry;
use chiplog_cluster::{ClusterMember, NodeId, PartitionId, Replica, System};
use chiplog_log::internal::{LeaderEpoch, LogDirs, give_way_at_once};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, watch};

pub(crate) use self::spans::list_spans;
pub(crate) use self::start::check_at_start;
use crate::Settings;
use crate::metadata::{MetadataCache, Topics};
use crate::node::LocalNode;

/// How many spans a node uploads at once. Each is in memory meanwhile.
const UPLOADS: usize = 3;
/// How soon work is tried again after its first failure.
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// What the tasks of tiered storage share. Only a node that has a bucket has this.
pub(crate) struct Tiering {
    node: Arc<LocalNode>,
    settings: Arc<Settings>,
    dirs: LogDirs,
    pub catalog: Arc<Catalog>,
    metadata: Arc<MetadataCache>,
    pub registry: ClusterRegistry,
    /// Whether the cluster has proven since this node's start that the prefix is its own.
    is_owner: watch::Sender<bool>,
    /// Other work has found that the prefix is not the cluster's.
    doubted: Notify,
    /// Why each [`Work`] failed when it was last tried.
    failures: Mutex<[Option<String>; 6]>,
}

#[derive(Clone, Copy)]
pub(crate) enum Work {
    Claim,
    Upload,
    Retention,
    Sweep,
    Purge,
    Audit,
}

/// A partition that this node leads.
#[derive(Clone)]
struct Led {
    id: PartitionId,
    epoch: LeaderEpoch,
    replica: Arc<Replica>,
    /// Whether its topic's configs allow further uploads.
    uploads: bool,
}

impl Tiering {
    pub fn new(
        objects: Objects,
        node: Arc<LocalNode>,
        settings: Arc<Settings>,
        dirs: LogDirs,
        metadata: Arc<MetadataCache>,
        member: Arc<ClusterMember>,
    ) -> Self {
        let registry = ClusterRegistry { url: objects.url().into(), member };
        let catalog = Arc::new(Catalog::new(objects, settings.bucket.cache_bytes));
        let (is_owner, doubted, failures) = Default::default();
        Self { node, settings, dirs, catalog, metadata, registry, is_owner, doubted, failures }
    }

    /// Starts the tasks. They end when the runtime is dropped.
    pub fn spawn(self: &Arc<Self>) -> std::io::Result<Runtime> {
        let mut builder = Builder::new_multi_thread();
        builder.enable_all().thread_name("chiplog-bucket").worker_threads(2);
        let runtime = builder.on_thread_start(give_way_at_once).build()?;
        // All work that writes to the bucket waits for the claims of this task.
        if !self.registry.member.applied_metadata().is_drill_on(&self.registry.url) {
            self.dirs.begin_evicting();
            runtime.spawn(evictions::run(self.clone()));
        }
        runtime.spawn(uploads::run(self.clone()));
        runtime.spawn(retention::run(self.clone()));
        runtime.spawn(sweeps::run(self.clone()));
        Ok(runtime)
    }

    /// What keeps the bucket from doing its work, if anything does.
    pub fn trouble(&self) -> Option<String> {
        let url = &self.registry.url;
        let is_agreed = self.topics().metadata.all_nodes_name(url);
        let disagreement =
            (!is_agreed).then(|| format!("not every node was started with the bucket {url}"));
        self.failures.lock().iter().flatten().next().cloned().or(disagreement)
    }

    fn topics(&self) -> Arc<Topics> {
        self.metadata.load_full()
    }

    /// A new node learns its cluster id only when it joins.
    pub fn claims(&self) -> Claims {
        let cluster = self.node.cluster_id();
        Claims::new(self.catalog.objects().clone(), Arc::new(System), &cluster)
    }

    /// Stops all uploads until a new claim has been made, if `error` says that the prefix is another's.
    pub fn heed(&self, error: &Error) {
        if matches!(error, Error::NotOurs(_) | Error::Superseded(_) | Error::Vanished(_)) {
            self.report(Work::Claim, Some(error));
            self.doubted.notify_one();
        }
    }

    pub async fn await_ownership(&self) {
        let _ = self.is_owner.subscribe().wait_for(|&is_owner| is_owner).await;
    }

    /// Notes how `work` went, and logs when it begins or ceases to fail.
    pub fn report(&self, work: Work, failure: Option<&Error>) {
        let known = &mut self.failures.lock()[work as usize];
        match (known.is_some(), failure) {
            (false, Some(error)) => tracing::error!("{error}. The broker keeps trying"),
            (true, None) => tracing::info!("{} works again", self.registry.url),
            _ => {}
        }
        *known = failure.map(ToString::to_string);
    }

    /// The pause that follows one of this length, while work goes on failing.
    fn longer_pause(&self, pause: Duration) -> Duration {
        (2 * pause).min(self.settings.bucket.upload_interval).max(FIRST_PAUSE)
    }
}

impl Led {
    /// `None` unless `node` leads the partition, and the bucket has to do with it.
    fn find(node: NodeId, topics: &Topics, id: PartitionId) -> Option<Self> {
        let (topic, placed) = topics.metadata.partition(id)?;
        let replica = topics.replica(id).filter(|_| placed.leader == Some(node))?.clone();
        let uploads = topics.metadata.uploads(&topic.configs);
        let epoch = LeaderEpoch(placed.leader_epoch);
        (uploads || placed.remote.is_some()).then_some(Self { id, epoch, replica, uploads })
    }
}
