//! The replica fetcher: a follower's side of its connection to one leader, in one lane.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::mem;
use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use chiplog_bucket::{Catalog, Error as StoreError};
use chiplog_cluster::replica::{Delivery, FollowerPosition, LogRelation, Received, Tip};
use chiplog_cluster::{PartitionId, Replica, Timing};
use chiplog_log::internal::{Appends, End};
use chiplog_security::tls::Stream;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::task::JoinSet;

use super::keep_alive::{self, KeepAlive};
use super::lanes::{Assignment, Followed, Lane};
use super::slow::{SlowDelivery, Stored, Truncations};
use crate::api_error::is_already_logged;
use crate::disk::on_disk_thread;

/// The fetcher reads at most so often without waiting, before it commits and answers what it has.
const BURST_READS: usize = 8;
/// It looks at so many partitions of its assignment before it reads again.
const NEWS_AT_ONCE: usize = 1024;
/// So many deliveries may wait for the disk before the fetcher stops reading.
const SLOW_DELIVERIES: usize = 8;
/// A copy's delivery of more bytes than this is stored off the network threads.
const LARGE: usize = 64 << 10;

pub(super) struct ReplicaFetcher {
    lane: Lane,
    partitions: BTreeMap<PartitionId, FollowedPartition>,
    /// Each completes when what was appended to a partition is committed.
    commits: FuturesUnordered<BoxFuture<'static, PartitionId>>,
    slow: JoinSet<Stored>,
    truncations: Truncations,
    /// The empty logs that wait for their producers from the bucket. Nothing else waits with them.
    beginnings: JoinSet<Stored>,
    catalog: Option<Arc<Catalog>>,
    /// The partitions whose last delivery could not be stored. They are fetched again after a pause.
    failed: BTreeSet<PartitionId>,
    unsent: BytesMut,
}

struct FollowedPartition {
    replica: Arc<Replica>,
    leader_epoch: i32,
    sent: Option<FollowerPosition>,
    awaits_commit: bool,
    /// Why the last delivery could not be stored.
    failure: Option<Box<str>>,
    /// Where the log ended when the fetch that stands at the leader was sent.
    fetch: Option<Tip>,
    /// Whether a disk thread is storing a delivery, and has the replica's lock.
    is_busy: bool,
}

impl ReplicaFetcher {
    pub fn new(lane: Lane, catalog: Option<Arc<Catalog>>) -> Self {
        let (partitions, commits, slow, truncations, beginnings, failed, unsent) =
            Default::default();
        Self { lane, partitions, commits, slow, truncations, beginnings, catalog, failed, unsent }
    }

    /// Runs until the connection ends.
    pub async fn run(
        mut self,
        stream: Stream,
        assignment: &Assignment,
        timing: Timing,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let ((mut reader, mut writer), mut frames) =
            (tokio::io::split(stream), keep_alive::frames());
        let (mut keep_alive, mut retries) = (KeepAlive::new(timing), keep_alive::retries(timing));
        let mut is_flushed = true;
        assignment.mention_all();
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
            while let Some(stored) = self.slow.try_join_next() {
                self.on_stored(stored?);
            }
            while let Some(Some(stored)) = self.truncations.next().now_or_never() {
                self.on_stored(stored?);
            }
            is_flushed &= self.unsent.is_empty();
            // The leader does not read while it writes, so the fetcher must, or both could wait for ever.
            tokio::select! {
                biased;
                heartbeat = keep_alive.tick() => heartbeat.map(|()| self.unsent.put_u32(0))?,
                _ = retries.tick(), if !self.failed.is_empty() => {
                    mem::take(&mut self.failed).into_iter().for_each(|id| self.send_position(id));
                }
                sent = send(&mut writer, &mut self.unsent), if !is_flushed => is_flushed = sent.map(|()| true)?,
                () = assignment.has_news.notified() => {
                    let news = assignment.take_news(NEWS_AT_ONCE);
                    news.into_iter().for_each(|(id, followed)| self.follow(id, followed));
                }
                open = frames.receive(&mut reader) => { if !open? { return Ok(()) } }
                Some(id) = self.commits.next() => self.on_commit(id),
                Some(stored) = self.slow.join_next() => self.on_stored(stored?),
                Some(stored) = self.beginnings.join_next() => self.on_stored(stored?),
                Some(stored) = self.truncations.next() => self.on_stored(stored?),
            }
        }
    }

    /// Begins to fetch a partition that is new or in a new epoch, and reports the position of any other.
    fn follow(&mut self, id: PartitionId, followed: Option<Followed>) {
        let Some(Followed { replica, leader_epoch }) = followed else {
            self.truncations.forget(id);
            return drop(self.partitions.remove(&id));
        };
        let is_same = |known: &FollowedPartition| {
            known.leader_epoch == leader_epoch && Arc::ptr_eq(&known.replica, &replica)
        };
        if !self.partitions.get(&id).is_some_and(is_same) {
            let (sent, awaits_commit, failure, fetch, is_busy) = Default::default();
            let new = FollowedPartition {
                replica,
                leader_epoch,
                sent,
                awaits_commit,
                failure,
                fetch,
                is_busy,
            };
            self.truncations.forget(id);
            self.partitions.insert(id, new);
        }
        if !self.failed.contains(&id) {
            self.send_position(id);
        }
    }

    /// Sends a fetch. If one is standing already, it only reports a position that has changed.
    fn send_position(&mut self, id: PartitionId) {
        let Some(followed) = self.partitions.get_mut(&id).filter(|f| !f.is_busy) else { return };
        let Some(fetch) = followed.replica.position(self.lane.leader) else { return };
        let report = FollowerPosition { wants_more: false, ..fetch };
        // If the other lane has changed the log, the answer to the standing fetch may be of no use.
        let is_standing = followed.fetch.replace(fetch.tip) == Some(fetch.tip);
        let position = if is_standing { report } else { fetch };
        if followed.sent.replace(report) != Some(position) {
            self.unsent.put_u32(FollowerPosition::SIZE as u32);
            position.put(&mut self.unsent);
        }
        if position.committed < position.tip.end && !mem::replace(&mut followed.awaits_commit, true)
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
        let is_current = |f: &&mut FollowedPartition| f.leader_epoch == delivery.leader_epoch;
        let Some(followed) = self.partitions.get_mut(&id).filter(is_current) else { return };
        // The answer ends the fetch even if it is of no use, as when the other lane has changed the log.
        if followed.is_busy || (delivery.is_answer() && followed.fetch == Some(delivery.tip)) {
            followed.fetch = None;
        }
        if followed.is_busy {
            return;
        }
        let bytes = delivery.batches.as_ref().map_or(0, Bytes::len);
        let needs_room = bytes > 0 && followed.replica.log().needs_room_to_append();
        let is_large_copy = self.lane.is_for_copies && bytes > LARGE;
        if delivery.relation == LogRelation::Agrees && !needs_room && !is_large_copy {
            let received = followed.replica.receive(&delivery, appends);
            return self.on_received(id, received.map_err(StoreError::from));
        }
        followed.is_busy = true;
        let slow = SlowDelivery { replica: followed.replica.clone(), delivery };
        match slow.delivery.relation {
            LogRelation::Diverges(_) => return self.truncations.add(slow),
            LogRelation::FollowsHistory(head) => {
                return drop(self.beginnings.spawn(slow.begin_after(head, self.catalog.clone())));
            }
            _ => _ = self.slow.spawn(on_disk_thread(self.lane.disk, || slow.store())),
        }
        if self.slow.len() > SLOW_DELIVERIES {
            // The other partitions' commit does not wait for the disk.
            drop(mem::take(appends));
            if let Some(Ok(stored)) = self.slow.join_next().await {
                self.on_stored(stored);
            }
        }
    }

    fn on_stored(&mut self, (id, epoch, received): Stored) {
        let followed = self.partitions.get_mut(&id).filter(|f| f.leader_epoch == epoch);
        if followed.is_some_and(|followed| mem::take(&mut followed.is_busy)) {
            self.on_received(id, received);
            if !self.failed.contains(&id) {
                // It may have been left unreported meanwhile.
                self.send_position(id);
            }
        }
    }

    fn on_received(&mut self, id: PartitionId, received: Result<Received, StoreError>) {
        let Some(followed) = self.partitions.get_mut(&id) else { return };
        match received {
            Ok(Received::Nothing) if followed.fetch.is_some() => {}
            Ok(Received::Nothing) => self.send_position(id),
            Ok(Received::Progress) => {
                (followed.fetch, followed.failure) = (None, None);
                self.send_position(id);
            }
            Err(error) => {
                let (name, failure) =
                    (followed.replica.log().name(), Some(error.to_string().into()));
                let is_logged =
                    matches!(&error, StoreError::Log(error) if is_already_logged(error));
                if failure != followed.failure && !is_logged {
                    tracing::warn!(
                        "{name} cannot store what its leader, node {}, sent: {error}",
                        self.lane.leader
                    );
                }
                (followed.fetch, followed.failure) = (None, failure);
                self.failed.insert(id);
            }
        }
    }
}

/// Safe to cancel.
async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &mut BytesMut) -> std::io::Result<()> {
    to.write_all_buf(bytes).await?;
    to.flush().await
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use chiplog_cluster::{Metadata, NodeId};
    use chiplog_log::internal::{BrokerStore, Id};
    use chiplog_log::{LogConfig, LogName, Offset};
    use serde_json::json;

    use super::*;

    const PARTITION: PartitionId = PartitionId { topic: Id([2; 16]), index: 0 };
    const EPOCH: i32 = 3;

    /// An empty replica on node 2, which follows node 1.
    fn follower(store: &BrokerStore) -> Followed {
        let (id, mut metadata) = (PARTITION.topic, json!(Metadata::default()));
        let partition = json!({"replicas": [1, 2], "leader": 1, "epoch": EPOCH, "version": 0, "in_sync": [1], "shared": true});
        metadata["topics"][id.to_string()] = json!({"name": "t", "id": id, "configs": {}, "weakest": "Synced", "partitions": [partition]});
        let log = store.open_log(&LogName::new("t", 0).unwrap(), Some(id), LogConfig::default());
        let replica = Arc::new(Replica::new(PARTITION, NodeId(2), log.unwrap()));
        replica.assume_role(&serde_json::from_value(metadata).unwrap(), Instant::now()).unwrap();
        Followed { replica, leader_epoch: EPOCH }
    }

    fn answer(leader_epoch: i32, end: u64) -> Delivery<Bytes> {
        let (tip, marks) = (Tip { last_epoch: None, end: Offset(end) }, Default::default());
        let relation = LogRelation::Diverges(tip);
        Delivery { partition: PARTITION, leader_epoch, tip, marks, relation, batches: None }
    }

    #[tokio::test]
    async fn a_late_delivery_does_not_end_the_fetching() {
        for late in [answer(EPOCH - 1, 0), answer(EPOCH, 5)] {
            let dir = tempfile::tempdir().unwrap();
            let store = BrokerStore::open(dir.path()).unwrap();
            let mut fetcher = ReplicaFetcher::new(
                Lane { leader: NodeId(1), is_for_copies: true, disk: None },
                None,
            );
            fetcher.follow(PARTITION, Some(follower(&store)));
            let first_fetch = fetcher.unsent.split();
            for delivery in [late, answer(EPOCH, 0)] {
                fetcher.receive(delivery, &mut Appends::default()).await;
            }
            while let Some(stored) = fetcher.truncations.next().await {
                fetcher.on_stored(stored.unwrap());
            }
            assert!(!first_fetch.is_empty());
            assert_eq!(fetcher.unsent, first_fetch);
        }
    }

    /// A fetcher of an empty replica, to which the other lane appends after the first fetch. Also
    /// returns the frame of a fetch from the new end.
    async fn overtaken(store: &BrokerStore) -> (ReplicaFetcher, BytesMut) {
        let (leader, followed) = (NodeId(1), follower(store));
        let replica = followed.replica.clone();
        let mut fetcher =
            ReplicaFetcher::new(Lane { leader, is_for_copies: true, disk: None }, None);
        fetcher.follow(PARTITION, Some(followed));
        fetcher.unsent.clear();

        let mut batch = chiplog_record::BatchBuilder::default();
        batch.push(chiplog_log::Timestamp(5), None, Some(b"v"), []);
        let batch = batch.finish(chiplog_log::Codec::None).unwrap();
        replica.log().append_replicated(&batch).unwrap().await.unwrap();
        let mut next_fetch = BytesMut::new();
        next_fetch.put_u32(FollowerPosition::SIZE as u32);
        replica.position(leader).unwrap().put(&mut next_fetch);
        (fetcher, next_fetch)
    }

    #[tokio::test]
    async fn an_answer_that_the_other_lane_has_overtaken_is_followed_by_a_fetch() {
        for relation in [answer(EPOCH, 0).relation, LogRelation::Obsolete] {
            let dir = tempfile::tempdir().unwrap();
            let store = BrokerStore::open(dir.path()).unwrap();
            let (mut fetcher, next_fetch) = overtaken(&store).await;
            let overtaken = Delivery { relation, ..answer(EPOCH, 0) };
            fetcher.receive(overtaken, &mut Appends::default()).await;
            let stored = fetcher.truncations.next().await.or(fetcher.slow.join_next().await);
            stored.into_iter().for_each(|stored| fetcher.on_stored(stored.unwrap()));
            assert_eq!(fetcher.unsent, next_fetch);
        }
    }

    #[tokio::test]
    async fn a_standing_fetch_that_the_other_lane_has_overtaken_is_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let store = BrokerStore::open(dir.path()).unwrap();
        let (mut fetcher, next_fetch) = overtaken(&store).await;
        fetcher.send_position(PARTITION);
        fetcher.send_position(PARTITION);
        assert_eq!(fetcher.unsent, next_fetch);
    }
}
