//! The leader's side of a replica fetcher's connection.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use chiplog_cluster::replica::{Delivery, FollowerPosition, Marks};
use chiplog_cluster::{BrokerEpoch, NodeId, PartitionId, Replica, Timing};
use chiplog_log::internal::PartitionError;
use chiplog_log::internal::{End, FileRange, Patience};
use chiplog_log::{Offset, Wait};
use chiplog_security::tls::Stream;
use chiplog_wire::{Replies, Traffic, Transport};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use indexmap::IndexSet;
use tokio::time::timeout;

use super::keep_alive::{self, KeepAlive};
use crate::disk::on_disk_thread;
use crate::metadata::{MetadataCache, Topics};

/// The most in one delivery, beyond its first batch.
const DELIVERY_BYTES: usize = 1 << 20;
/// After so many bytes or deliveries, the leader reads from the follower again.
const ROUND: (usize, usize) = (4 << 20, 256);

/// After so many deliveries in vain, the leader checks its segment. If that is damaged, another replica takes over.
const SUSPICIOUS_TRIES: u32 = 3;

pub(crate) struct ReplicaFetchServer {
    pub metadata: Arc<MetadataCache>,
    pub timing: Timing,
    pub traffic: Arc<Traffic>,
}

impl ReplicaFetchServer {
    /// Serves the replica fetcher of one `follower`, in one broker epoch, until the connection ends.
    pub async fn serve(&self, stream: Stream, follower: (NodeId, BrokerEpoch)) {
        let ((fetches, due, arrivals, replies), topics) =
            (Default::default(), self.metadata.load_full());
        let mut connection =
            FollowerConnection { follower, topics, fetches, due, arrivals, replies };
        let transport = Transport::new(stream, self.traffic.clone());
        if let Err(error) = connection.run(transport, &self.metadata, self.timing).await {
            tracing::debug!("lost the connection of follower {}: {error}", follower.0);
        }
    }
}

struct FollowerConnection {
    follower: (NodeId, BrokerEpoch),
    topics: Arc<Topics>,
    fetches: HashMap<PartitionId, StandingFetch>,
    /// The partitions that may have news, in the order of service.
    due: Vec<PartitionId>,
    arrivals: FuturesUnordered<BoxFuture<'static, PartitionId>>,
    replies: Replies,
}

/// What the follower last said of a partition. It may have come before this node knew that it leads.
struct StandingFetch {
    position: FollowerPosition,
    /// Set once the position was found to be for this leader.
    replica: Option<Arc<Replica>>,
    is_open: bool,
    /// The offset that an arrival waits for.
    awaited: Option<Offset>,
    sent_marks: Marks,
    /// How many deliveries in a row have failed, or not moved the follower.
    tries: u32,
}

impl FollowerConnection {
    async fn run(
        &mut self,
        mut transport: Transport,
        metadata: &MetadataCache,
        timing: Timing,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let (mut changes, mut frames) = (metadata.changes(), keep_alive::frames());
        let mut keep_alive = KeepAlive::new(timing);
        self.follow_metadata(metadata.load_full());
        loop {
            while let Some(frame) = keep_alive.next_frame(&mut frames)? {
                self.record_position(FollowerPosition::parse(frame)?);
            }
            while let Some(Some(id)) = self.arrivals.next().now_or_never() {
                self.wake(id);
            }
            self.answer().await;
            if !self.replies.is_empty() {
                timeout(timing.lease(), transport.send(&mut self.replies)).await??;
            }
            tokio::select! {
                biased;
                heartbeat = keep_alive.tick() => {
                    heartbeat?;
                    self.send_heartbeat();
                }
                changed = changes.changed() => changed.map(|()| self.follow_metadata(metadata.load_full()))?,
                open = transport.receive(&mut frames) => { if !open? { return Ok(()) } }
                Some(id) = self.arrivals.next() => self.wake(id),
                () = tokio::task::yield_now(), if !self.due.is_empty() => {}
            }
        }
    }

    fn record_position(&mut self, position: FollowerPosition) {
        let (id, sent_marks) = (position.partition, Marks::default());
        let new = || StandingFetch {
            position,
            replica: None,
            is_open: false,
            awaited: None,
            sent_marks,
            tries: 0,
        };
        let fetch = self.fetches.entry(id).or_insert_with(new);
        if fetch.position.leader_epoch != position.leader_epoch {
            *fetch = new();
        }
        fetch.tries *= u32::from(fetch.position.tip == position.tip);
        (fetch.position, fetch.is_open) = (position, fetch.is_open || position.wants_more);
        let replica = fetch.replica.take().or_else(|| self.topics.replica(id).cloned());
        let nodes = &self.topics.metadata.nodes;
        fetch.replica =
            replica.filter(|replica| replica.update_follower(nodes, self.follower, &position));
        self.due.extend(position.wants_more.then_some(id));
    }

    /// The metadata has changed, so fetches that came early may now be served, and others are over.
    fn follow_metadata(&mut self, topics: Arc<Topics>) {
        let (before, metadata) =
            (std::mem::replace(&mut self.topics, topics.clone()), &topics.metadata);
        self.fetches.retain(|&id, fetch| {
            let Some((_, placed)) = metadata.partition(id) else {
                return before.metadata.partition(id).is_none();
            };
            if fetch.replica.is_none() {
                let accepts = |r: &&Arc<Replica>| {
                    r.update_follower(&metadata.nodes, self.follower, &fetch.position)
                };
                fetch.replica = topics.replica(id).filter(accepts).cloned();
                self.due.push(id);
            }
            placed.leader_epoch <= fetch.position.leader_epoch
        });
    }

    fn wake(&mut self, id: PartitionId) {
        self.fetches.entry(id).and_modify(|fetch| fetch.awaited = None);
        self.due.push(id);
    }

    async fn answer(&mut self) {
        let (mut bytes, mut served) = (0, 0);
        while let Some(&id) = self.due.get(served).filter(|_| bytes < ROUND.0 && served < ROUND.1) {
            served += 1;
            let Some(fetch) = self.fetches.get_mut(&id).filter(|fetch| fetch.is_open) else {
                continue;
            };
            let Some(replica) = &fetch.replica else { continue };
            let end = replica.log().ends().end;
            let delivery = deliver(&self.topics, replica, self.follower, fetch.position).await;
            if delivery
                .as_ref()
                .map_or(true, |found| found.as_ref().is_some_and(Delivery::is_answer))
            {
                fetch.tries = fetch.tries.saturating_add(1);
                if fetch.tries == SUSPICIOUS_TRIES {
                    let (log, from) = (replica.log().clone(), fetch.position.tip.end);
                    tokio::task::spawn_blocking(move || log.check_segment(from));
                }
            }
            match delivery {
                Ok(Some(delivery)) if delivery.is_answer() => {
                    bytes += delivery.batches.as_ref().map_or(0, FileRange::size);
                    (fetch.is_open, fetch.sent_marks) = (false, delivery.marks);
                    push(&mut self.replies, delivery);
                }
                Ok(Some(_)) if fetch.awaited.replace(end) != Some(end) => {
                    let arrival: Wait = replica.log().reach(End::Written, end.next());
                    self.arrivals.push(arrival.map(move |_| id).boxed());
                }
                // After an error, the next heartbeat tries again.
                Ok(_) | Err(_) => {}
            }
        }
        self.due.drain(..served);
    }

    /// The high watermark and the other marks travel with batches, or else with this heartbeat.
    fn send_heartbeat(&mut self) {
        self.replies.push_frame(|_| (), None);
        let mut retried = IndexSet::new();
        for (&id, fetch) in self.fetches.iter_mut().filter(|(_, fetch)| fetch.is_open) {
            let Some(replica) = &fetch.replica else { continue };
            let (nodes, position) = (&self.topics.metadata.nodes, &fetch.position);
            match replica.deliver(nodes, self.follower, position, 0, Patience::CacheOnly) {
                Ok(Some(update)) if fetch.awaited.is_some() && !update.is_answer() => {
                    if std::mem::replace(&mut fetch.sent_marks, update.marks) != update.marks {
                        push(&mut self.replies, update);
                    }
                }
                _ => _ = retried.insert(id),
            }
        }
        self.due.iter().for_each(|id| _ = retried.swap_remove(id));
        self.due.extend(retried);
    }
}

/// Reads on this thread if all is in the page cache, and otherwise on one that may wait.
async fn deliver(
    topics: &Arc<Topics>,
    replica: &Arc<Replica>,
    follower: (NodeId, BrokerEpoch),
    position: FollowerPosition,
) -> chiplog_log::Result<Option<Delivery<FileRange>>> {
    let read = move |topics: &Topics, replica: &Replica, patience| {
        let nodes = &topics.metadata.nodes;
        replica.deliver(nodes, follower, &position, DELIVERY_BYTES, patience)
    };
    match read(topics, replica, Patience::CacheOnly) {
        Err(chiplog_log::Error::Partition(PartitionError::NotCached)) => {
            let (topics, replica) = (topics.clone(), replica.clone());
            on_disk_thread(move || read(&topics, &replica, Patience::Wait)).await
        }
        read => read,
    }
}

fn push(replies: &mut Replies, mut delivery: Delivery<FileRange>) {
    let batches = delivery.batches.take();
    replies.push_frame(|out| delivery.put_head(out), batches);
}
