//! The replica fetcher: a follower's side of its connection to one leader.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use chiplog_cluster::peers::{Peers, Purpose};
use chiplog_cluster::replica::{Delivery, FollowerPosition, LogRelation, Received};
use chiplog_cluster::{BrokerEpoch, NodeId, PartitionId, Replica, Timing};
use chiplog_log::internal::{Appends, End};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::keep_alive::{self, KeepAlive};
use crate::api_error::is_already_logged;
use crate::disk::on_disk_thread;
use crate::metadata::{MetadataCache, Topics};

/// So many connections fail in the time that it takes to fence a node.
const QUIET_FAILURES: u64 = 20;
/// The fetcher reads at most so often without waiting, before it commits and answers what it has.
const BURST_READS: usize = 8;

/// Keeps a replica fetcher running for each other node.
pub(crate) struct ReplicaFetcherManager {
    pub node: NodeId,
    pub metadata: Arc<MetadataCache>,
    pub peers: Arc<Peers>,
    pub timing: Timing,
}

impl ReplicaFetcherManager {
    pub async fn run(self: Arc<Self>) {
        let (mut changes, mut tasks, mut known) =
            (self.metadata.changes(), JoinSet::new(), BTreeMap::new());
        loop {
            let nodes = self.metadata.load().metadata.nodes.0.clone();
            for &leader in nodes.keys().filter(|&&other| other != self.node) {
                known.entry(leader).or_insert_with(|| tasks.spawn(self.clone().fetch_from(leader)));
            }
            known
                .extract_if(.., |id, _| !nodes.contains_key(id))
                .for_each(|(_, task)| task.abort());
            while tasks.try_join_next().is_some() {}
            let Ok(()) = changes.changed().await else { return };
        }
    }

    /// Fetches whatever `leader` leads for this node, and connects again whenever the connection ends.
    async fn fetch_from(self: Arc<Self>, leader: NodeId) {
        let (mut changes, backoff) =
            (self.metadata.changes(), self.timing.heartbeat_interval() / 2);
        let mut failures = 0;
        loop {
            let topics = self.metadata.load_full();
            let is_needed = topics.replicated().any(|(_, placed, _)| placed.leader == Some(leader));
            let Some(broker_epoch) =
                topics.metadata.nodes.broker_epoch(self.node).filter(|_| is_needed)
            else {
                let Ok(()) = changes.changed().await else { return };
                continue;
            };
            drop(topics);
            let (partitions, commits, unsent) = Default::default();
            let mut fetcher = ReplicaFetcher { leader, partitions, commits, unsent };
            let ended = fetcher.run(&self, broker_epoch, &mut changes).await;
            let is_unreachable = fetcher.partitions.is_empty()
                && self.metadata.load().metadata.nodes.is_unfenced(leader);
            failures = if is_unreachable { failures + 1 } else { 0 };
            if let Some(error) = ended.err().filter(|_| failures == QUIET_FAILURES) {
                tracing::warn!(
                    "cannot reach node {leader}, which is not fenced and leads partitions that this node follows: {error}"
                );
            }
            let _ = timeout(backoff, changes.changed()).await;
        }
    }
}

struct ReplicaFetcher {
    leader: NodeId,
    partitions: HashMap<PartitionId, FollowedPartition>,
    /// Each completes when what was appended to a partition is committed.
    commits: FuturesUnordered<BoxFuture<'static, PartitionId>>,
    unsent: BytesMut,
}

struct FollowedPartition {
    replica: Arc<Replica>,
    epoch: i32,
    sent: Option<FollowerPosition>,
    awaits_commit: bool,
    /// Why the last delivery could not be stored. The next heartbeat fetches it again.
    failure: Option<String>,
    is_fetching: bool,
}

impl ReplicaFetcher {
    async fn run(
        &mut self,
        manager: &ReplicaFetcherManager,
        broker_epoch: BrokerEpoch,
        changes: &mut watch::Receiver<()>,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let ReplicaFetcherManager { node, metadata, peers, timing } = manager;
        let (stream, _) = peers.connect(self.leader, Purpose::Follow(broker_epoch)).await?;
        let ((mut reader, mut writer), mut frames) =
            (tokio::io::split(stream), keep_alive::frames());
        let (mut keep_alive, mut is_flushed) = (KeepAlive::new(*timing), true);
        self.follow_metadata(&metadata.load());
        loop {
            // What has arrived together is committed and reported together.
            let mut appends = Appends::default();
            for reads in 0.. {
                while let Some(frame) = keep_alive.next_frame(&mut frames)? {
                    self.receive(Delivery::parse(frame)?, &mut appends).await;
                }
                let more =
                    (reads < BURST_READS).then(|| frames.receive(&mut reader).now_or_never());
                if more.flatten().transpose()? != Some(true) {
                    break;
                }
            }
            drop(appends);
            while let Some(Some(id)) = self.commits.next().now_or_never() {
                self.on_commit(id);
            }
            is_flushed &= self.unsent.is_empty();
            // The leader does not read while it writes, so the fetcher must, or both could wait for ever.
            tokio::select! {
                biased;
                heartbeat = keep_alive.tick() => {
                    heartbeat?;
                    self.unsent.put_u32(0);
                    let ids: Vec<_> = self.partitions.keys().copied().collect();
                    ids.into_iter().for_each(|id| self.send_position(id));
                }
                changed = changes.changed() => {
                    let topics = changed.map(|()| metadata.load())?;
                    if topics.metadata.nodes.broker_epoch(*node) != Some(broker_epoch) {
                        return Ok(());
                    }
                    self.follow_metadata(&topics);
                }
                sent = send(&mut writer, &mut self.unsent), if !is_flushed => is_flushed = sent.map(|()| true)?,
                open = frames.receive(&mut reader) => { if !open? { return Ok(()) } }
                Some(id) = self.commits.next() => { self.on_commit(id) }
            }
        }
    }

    /// Begins to fetch each partition that is new, or is in a new epoch.
    fn follow_metadata(&mut self, topics: &Topics) {
        let mut before = std::mem::take(&mut self.partitions);
        for (id, placed, replica) in topics.replicated() {
            let Some(replica) = replica.ok().filter(|_| placed.leader == Some(self.leader)) else {
                continue;
            };
            let is_same = |f: &FollowedPartition| {
                f.epoch == placed.leader_epoch && Arc::ptr_eq(&f.replica, replica)
            };
            let followed =
                before.remove(&id).filter(is_same).unwrap_or_else(|| FollowedPartition {
                    replica: replica.clone(),
                    epoch: placed.leader_epoch,
                    sent: None,
                    awaits_commit: false,
                    failure: None,
                    is_fetching: false,
                });
            let is_new = followed.sent.is_none();
            self.partitions.insert(id, followed);
            if is_new {
                self.send_position(id);
            }
        }
    }

    /// Sends a fetch. If one is standing already, it only reports a position that has changed.
    fn send_position(&mut self, id: PartitionId) {
        let Some(followed) = self.partitions.get_mut(&id) else { return };
        let Some(position) = followed.replica.position(self.leader, !followed.is_fetching) else {
            return;
        };
        let report = FollowerPosition { wants_more: false, ..position };
        if followed.sent.replace(report) != Some(position) {
            self.unsent.put_u32(FollowerPosition::SIZE as u32);
            position.put(&mut self.unsent);
        }
        followed.is_fetching = true;
        if position.committed < position.tip.end
            && !std::mem::replace(&mut followed.awaits_commit, true)
        {
            let commit = followed.replica.log().reach(End::Committed, position.committed.next());
            self.commits.push(commit.map(move |_| id).boxed());
        }
    }

    fn on_commit(&mut self, id: PartitionId) {
        self.partitions.entry(id).and_modify(|followed| followed.awaits_commit = false);
        self.send_position(id);
    }

    async fn receive(&mut self, delivery: Delivery<Bytes>, appends: &mut Appends) {
        let id = delivery.partition;
        let Some(followed) = self.partitions.get_mut(&id) else { return };
        let received = if delivery.relation == LogRelation::Agrees {
            followed.replica.receive(&delivery, appends)
        } else {
            let replica = followed.replica.clone();
            // The other partitions' commit does not wait for this one's disk.
            drop(std::mem::take(appends));
            on_disk_thread(move || replica.receive(&delivery, &mut Appends::default())).await
        };
        match received {
            Ok(Received::Nothing) => {}
            Ok(Received::Progress) => {
                (followed.is_fetching, followed.failure) = (false, None);
                self.send_position(id);
            }
            Err(error) => {
                let (name, failure) = (followed.replica.log().name(), Some(error.to_string()));
                if failure != followed.failure && !is_already_logged(&error) {
                    tracing::warn!(
                        "{name} cannot store what its leader, node {}, sent: {error}",
                        self.leader
                    );
                }
                (followed.is_fetching, followed.failure) = (false, failure);
            }
        }
    }
}

/// Safe to cancel.
async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &mut BytesMut) -> std::io::Result<()> {
    to.write_all_buf(bytes).await?;
    to.flush().await
}
