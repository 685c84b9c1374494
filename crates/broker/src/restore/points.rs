//! When restore points are made, and by which node.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use chiplog_bucket::{Error, PointId, Sizes};
use chiplog_cluster::points::{
    MakerOptions, Participant, PointMaker, PointReply, PointRequest, PointTransport,
    TransactionGate,
};
use chiplog_cluster::{NodeId, PartitionId, System};
use chiplog_log::internal::LogDirs;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Settings;
use crate::inter_broker::{InterBrokerClient, InterBrokerRequest};
use crate::metadata::MetadataCache;
use crate::node::LocalNode;
use crate::tiering::Tiering;

/// How soon a point is tried again after its first failure.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Records leave their packs after a quarter of the window, but within these limits.
const PACK_LIFE: [Duration; 2] = [Duration::from_mins(1), Duration::from_hours(6)];
/// Points are late once none has been made for so many intervals, and for a minute.
const LATE_INTERVALS: u32 = 6;

/// The newest point, or why none could be made.
pub(super) type Made = Result<Option<PointId>, String>;

/// Only a node that has a bucket has this.
pub(crate) struct RestorePoints {
    pub(super) node: Arc<LocalNode>,
    pub(super) settings: Arc<Settings>,
    pub(super) dirs: LogDirs,
    pub(super) metadata: Arc<MetadataCache>,
    pub(super) tiering: Arc<Tiering>,
    brokers: Arc<InterBrokerClient>,
    participant: Arc<Participant>,
    bucket_threads: OnceLock<Handle>,
    /// Who waits for a point that is yet to begin, and whether the cluster stops after it.
    waiting: Mutex<Vec<(bool, oneshot::Sender<Made>)>>,
    asked: Notify,
    /// The partitions whose copies have lost objects, until the maker hears of it.
    pub(super) spoiled: Mutex<Vec<PartitionId>>,
}

/// What one node knows of the cluster's restore points.
#[derive(Clone, Copy)]
pub(crate) struct PointStatus {
    pub oldest: Option<PointId>,
    pub newest: Option<PointId>,
    pub window: Duration,
    /// How long ago the bucket was last known to have everything.
    pub lag: Duration,
    pub is_late: bool,
}

impl RestorePoints {
    pub fn new(
        (node, settings, dirs): (Arc<LocalNode>, Arc<Settings>, LogDirs),
        metadata: Arc<MetadataCache>,
        tiering: Arc<Tiering>,
        brokers: Arc<InterBrokerClient>,
        gate: TransactionGate,
    ) -> Self {
        let shared = (tiering.catalog.clone(), Arc::new(System) as _, Sizes::default());
        let local = (dirs.clone(), metadata.clone() as _, gate);
        let participant = Arc::new(Participant::new(tiering.registry.clone(), local, shared));
        let (bucket_threads, waiting, asked, spoiled) = Default::default();
        Self {
            node,
            settings,
            dirs,
            metadata,
            tiering,
            brokers,
            participant,
            bucket_threads,
            waiting,
            asked,
            spoiled,
        }
    }

    /// Call this on the network threads. Transactions wait for the rounds, so only copying is left
    /// to the `bucket_threads`.
    pub fn spawn(self: &Arc<Self>, bucket_threads: &Handle) {
        self.bucket_threads.get_or_init(|| bucket_threads.clone());
        tokio::spawn(self.clone().run());
    }

    /// `None` if the cluster makes no points.
    pub fn status(&self) -> Option<PointStatus> {
        let metadata = &self.metadata.load().metadata;
        let (ownership, lag) =
            (metadata.ownership_of(&self.tiering.registry.url), self.participant.lag());
        let late = Duration::from_mins(1).max(LATE_INTERVALS * self.settings.bucket.point_interval);
        let (oldest, newest) = (ownership.oldest_point(), ownership.newest_point());
        Some(PointStatus {
            oldest,
            newest,
            window: metadata.restore_window()?,
            lag,
            is_late: lag > late,
        })
    }

    /// Returns once a point has all that was committed before this call.
    pub async fn make(&self, patience: Duration) -> Made {
        let made = timeout(patience, self.ask_maker(false, patience)).await;
        made.unwrap_or_else(|_| Err("it takes too long".into()))
    }

    /// The point `is_last` if the cluster stops after it.
    pub(super) async fn ask_maker(&self, is_last: bool, patience: Duration) -> Made {
        match self.maker().ok_or("no node is up")? {
            maker if maker == self.node.id => self.make_here(is_last).await,
            maker => {
                let request = InterBrokerRequest::MakePoint { is_last };
                self.brokers.call_while_unfenced(maker, &request, patience).await
            }
        }
    }

    /// The same, on the node that makes the points.
    pub async fn make_here(&self, is_last: bool) -> Made {
        let (made, answer) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            waiting.retain(|(_, other)| !other.is_closed());
            waiting.push((is_last, made));
        }
        self.asked.notify_one();
        answer.await.unwrap_or_else(|_| Err("another node makes them now".into()))
    }

    /// This node's part in a round.
    pub async fn answer(&self, request: PointRequest) -> Result<PointReply, String> {
        self.bucket_threads.get().ok_or("it is starting")?;
        let (is_slow, answer) = (request.is_slow(), self.participant.clone().answer(request));
        if is_slow {
            self.on_bucket_threads(answer).await.ok_or("it is stopping")?
        } else {
            answer.await
        }
    }

    /// The `work` ends if its caller gives up. `None` while the node starts or stops.
    pub(super) async fn on_bucket_threads<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let mut task = JoinSet::new();
        task.spawn_on(work, self.bucket_threads.get()?);
        task.join_next().await?.ok()
    }

    /// Completes while this node is the one that makes the points, and may.
    async fn await_turn(&self) {
        let mut changes = self.metadata.changes();
        loop {
            self.tiering.await_ownership().await;
            if self.is_maker() && self.status().is_some() {
                return;
            }
            self.waiting.lock().clear();
            tokio::select! {
                _ = changes.changed() => {}
                () = self.asked.notified() => {}
            }
        }
    }

    pub(super) fn is_maker(&self) -> bool {
        self.maker() == Some(self.node.id)
    }

    pub(super) fn maker(&self) -> Option<NodeId> {
        self.metadata.load().metadata.nodes.unfenced().next()
    }

    async fn run(self: Arc<Self>) {
        let (interval, mut pause, mut logged) =
            (self.settings.bucket.point_interval, FIRST_PAUSE, None);
        let mut maker = PointMaker::new(MakerOptions {
            registry: self.tiering.registry.clone(),
            objects: self.tiering.catalog.objects().clone(),
            claims: self.tiering.claims(),
            platform: Arc::new(System),
            transport: self.clone(),
            dirs: self.dirs.clone(),
            cluster_id: self.node.cluster_id(),
            interval,
            pack_life: (self.settings.bucket.restore_window / 4).clamp(PACK_LIFE[0], PACK_LIFE[1]),
        });
        loop {
            self.await_turn().await;
            let (waiting, began) = (std::mem::take(&mut *self.waiting.lock()), Instant::now());
            maker.copy_afresh(std::mem::take(&mut *self.spoiled.lock()));
            let made = maker.make(waiting.iter().any(|&(is_last, _)| is_last)).await;
            made.as_ref().err().inspect(|error| self.tiering.heed(error));
            log(&made, &mut logged);
            let made = made.map(|(point, _)| point).map_err(|error| error.to_string());
            waiting.into_iter().for_each(|(_, waiter)| _ = waiter.send(made.clone()));
            let next = if made.is_ok() { began + interval } else { Instant::now() + pause };
            pause = if made.is_ok() { FIRST_PAUSE } else { interval.min(2 * pause) };
            tokio::select! {
                () = sleep_until(next) => {}
                () = self.asked.notified() => {}
            }
        }
    }
}

/// Says when points begin or cease to fail, or to lack a partition that has a leader.
fn log(made: &Result<(Option<PointId>, Option<String>), Error>, was_failure: &mut Option<bool>) {
    let trouble = match made {
        // That no controller answers is reported elsewhere.
        Err(Error::Unrecorded(_)) => return,
        Err(error) => Some((true, format!("no restore point can be made: {error}"))),
        Ok((_, lack)) => lack
            .as_ref()
            .map(|lack| (false, format!("restore points are partial, because of {lack}"))),
    };
    match (std::mem::replace(was_failure, trouble.as_ref().map(|it| it.0)), trouble) {
        (before, Some((is_failure, text))) if before != Some(is_failure) => {
            tracing::warn!("{text}. The broker keeps trying")
        }
        (Some(_), None) => tracing::info!("restore points are made again"),
        _ => {}
    }
}

impl PointTransport for RestorePoints {
    fn call(
        &self,
        node: NodeId,
        request: PointRequest,
        patience: Duration,
    ) -> BoxFuture<'_, Result<PointReply, String>> {
        async move {
            if node == self.node.id {
                return timeout(patience, self.answer(request))
                    .await
                    .or(Err("it takes too long"))?;
            }
            self.brokers
                .call_while_unfenced(node, &InterBrokerRequest::Point(request), patience)
                .await
        }
        .boxed()
    }
}
