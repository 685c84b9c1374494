//! Keeping a replica fetcher running for each lane that has partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_bucket::Catalog;
use chiplog_cluster::peers::{Peers, Purpose};
use chiplog_cluster::{BrokerEpoch, NodeId, PartitionId, Timing};
use tokio::task::{AbortHandle, JoinSet, coop};
use tokio::time::sleep;

use super::fetcher::ReplicaFetcher;
use super::isr::Visits;
use super::lanes::{Assignment, Lane};
use crate::metadata::{MetadataCache, Topics};

/// So many connections fail in the time that it takes to fence a node.
const QUIET_FAILURES: u64 = 20;

pub(crate) struct ReplicaFetcherManager {
    pub node: NodeId,
    pub metadata: Arc<MetadataCache>,
    pub peers: Arc<Peers>,
    pub timing: Timing,
    pub visits: Visits,
    pub catalog: Option<Arc<Catalog>>,
}

/// The fetchers of one broker epoch of this node. Dropping it ends them.
#[derive(Default)]
struct Fetchers {
    lanes: BTreeMap<Lane, (Arc<Assignment>, AbortHandle)>,
    placed: BTreeMap<PartitionId, Lane>,
    tasks: JoinSet<()>,
}

impl ReplicaFetcherManager {
    pub async fn run(self: Arc<Self>) {
        loop {
            self.clone().run_in_broker_epoch().await;
        }
    }

    /// Returns when this node has registered again.
    async fn run_in_broker_epoch(self: Arc<Self>) {
        let (mut feed, mut visits) = (self.metadata.feed(), self.visits.subscribe());
        let broker_epoch = self.metadata.load().metadata.nodes.broker_epoch(self.node);
        let mut fetchers = Fetchers::default();
        loop {
            tokio::select! {
                () = feed.changed() => {
                    let changed = feed.advance();
                    if feed.topics.metadata.nodes.broker_epoch(self.node) != broker_epoch {
                        return;
                    }
                    let Some(broker_epoch) = broker_epoch else { continue };
                    for id in changed {
                        coop::consume_budget().await;
                        self.place(id, &feed.topics, broker_epoch, &mut fetchers);
                    }
                    fetchers.end_idle();
                }
                visited = visits.recv() => match visited {
                    Ok(visited) => visited.iter().for_each(|&id| fetchers.mention(id)),
                    Err(_) => fetchers.lanes.values().for_each(|(lane, _)| lane.mention_all()),
                },
            }
        }
    }

    fn place(
        self: &Arc<Self>,
        id: PartitionId,
        topics: &Topics,
        broker_epoch: BrokerEpoch,
        Fetchers { lanes, placed, tasks }: &mut Fetchers,
    ) {
        let (now, followed) = Lane::of(self.node, id, topics).unzip();
        let before = match now {
            Some(lane) => placed.insert(id, lane),
            None => placed.remove(&id),
        };
        if let Some(left) = before.filter(|_| before != now) {
            lanes[&left].0.set(id, None);
        }
        if let Some(lane) = now {
            let start = || {
                let assignment = Arc::<Assignment>::default();
                (
                    assignment.clone(),
                    tasks.spawn(self.clone().fetch(lane, broker_epoch, assignment)),
                )
            };
            lanes.entry(lane).or_insert_with(start).0.set(id, followed);
        }
    }

    /// Connects again whenever the connection ends.
    async fn fetch(self: Arc<Self>, lane: Lane, epoch: BrokerEpoch, assignment: Arc<Assignment>) {
        let (leader, mut failures) = (lane.leader, 0);
        loop {
            match self.peers.connect(leader, Purpose::Follow(epoch)).await {
                Ok((stream, _)) => {
                    failures = 0;
                    let ended = ReplicaFetcher::new(lane, self.catalog.clone())
                        .run(stream, &assignment, self.timing)
                        .await;
                    if let Err(error) = ended {
                        tracing::debug!("lost the connection to leader {leader}: {error}");
                    }
                }
                Err(error) if self.metadata.load().metadata.nodes.is_unfenced(leader) => {
                    failures += 1;
                    if failures == QUIET_FAILURES {
                        tracing::warn!(
                            "cannot reach node {leader}, which is not fenced and leads partitions that this node follows: {error}"
                        );
                    }
                }
                Err(_) => failures = 0,
            }
            sleep(self.timing.retry_interval() / 2).await;
        }
    }
}

impl Fetchers {
    fn mention(&self, id: PartitionId) {
        self.placed.get(&id).inspect(|lane| self.lanes[lane].0.mention(id));
    }

    fn end_idle(&mut self) {
        let idle = self.lanes.extract_if(.., |_, (assignment, _)| assignment.is_empty());
        idle.for_each(|(_, (_, task))| task.abort());
        while self.tasks.try_join_next().is_some() {}
    }
}
