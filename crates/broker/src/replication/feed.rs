//! A leader's end of a follower's connection.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use chiplog_cluster::replica::{Delivery, Marks, Position};
use chiplog_cluster::{NodeId, PartitionId, Replica, Run};
use chiplog_log::{End, FileRange, Offset, Patience, Wait};
use chiplog_security::tls::Stream;
use chiplog_wire::{Replies, Transport};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use indexmap::IndexSet;
use tokio::time::timeout;

use super::Pulse;
use crate::disk::on_disk_thread;
use crate::node::Node;
use crate::topics::Topics;

/// The most in one delivery, beyond its first batch.
const DELIVERY_BYTES: usize = 1 << 20;
/// After so many bytes or deliveries, the follower is listened to again.
const ROUND: (usize, usize) = (4 << 20, 256);

/// After so many, this replica may be damaged there. If it is, another takes over.
const SUSPICIOUS_TRIES: u32 = 3;

struct Feed {
    follower: (NodeId, Run),
    topics: Arc<Topics>,
    fetches: HashMap<PartitionId, Fetch>,
    /// The partitions that may have news, in the order of service.
    due: Vec<PartitionId>,
    arrivals: FuturesUnordered<BoxFuture<'static, PartitionId>>,
    replies: Replies,
}

/// What the follower last said of a partition. It may have come before this node knew that it leads.
struct Fetch {
    position: Position,
    /// Set once the position was found to be for this leader.
    replica: Option<Arc<Replica>>,
    is_open: bool,
    /// The offset that an arrival waits for.
    awaited: Option<Offset>,
    told: Marks,
    /// How many deliveries in a row have failed, or not moved the follower.
    tries: u32,
}

pub(super) async fn serve(node: Arc<Node>, stream: Stream, follower: (NodeId, Run)) {
    let (fetches, due, arrivals, replies) = Default::default();
    let mut feed =
        Feed { follower, topics: node.topics.load_full(), fetches, due, arrivals, replies };
    if let Err(error) = feed.run(&node, stream).await {
        tracing::debug!("lost follower {}: {error}", follower.0);
    }
}

impl Feed {
    async fn run(
        &mut self,
        node: &Node,
        stream: Stream,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let (timing, mut changes) = (node.settings.cluster.timing(), node.changes());
        let (mut transport, mut frames) =
            (Transport::new(stream, node.meters.traffic.clone()), super::frames());
        let mut pulse = Pulse::new(timing);
        self.review(node.topics.load_full());
        loop {
            while let Some(frame) = pulse.take(&mut frames)? {
                self.hear(Position::parse(frame)?);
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
                beat = pulse.beat() => {
                    beat?;
                    self.tell_marks();
                }
                changed = changes.changed() => changed.map(|()| self.review(node.topics.load_full()))?,
                open = transport.receive(&mut frames) => { if !open? { return Ok(()) } }
                Some(id) = self.arrivals.next() => self.wake(id),
                () = tokio::task::yield_now(), if !self.due.is_empty() => {}
            }
        }
    }

    fn hear(&mut self, position: Position) {
        let (id, told) = (position.partition, Marks::default());
        let new =
            || Fetch { position, replica: None, is_open: false, awaited: None, told, tries: 0 };
        let fetch = self.fetches.entry(id).or_insert_with(new);
        if fetch.position.epoch != position.epoch {
            *fetch = new();
        }
        fetch.tries *= u32::from(fetch.position.tip == position.tip);
        (fetch.position, fetch.is_open) = (position, fetch.is_open || position.wants_more);
        let replica = fetch.replica.take().or_else(|| self.topics.replica(id).cloned());
        let nodes = &self.topics.metadata.nodes;
        fetch.replica = replica.filter(|replica| replica.hear(nodes, self.follower, &position));
        self.due.extend(position.wants_more.then_some(id));
    }

    /// The metadata has changed, so fetches that were early may have their turn, and others are over.
    fn review(&mut self, topics: Arc<Topics>) {
        let (before, metadata) =
            (std::mem::replace(&mut self.topics, topics.clone()), &topics.metadata);
        self.fetches.retain(|&id, fetch| {
            let Some((_, placed)) = metadata.partition(id) else {
                return before.metadata.partition(id).is_none();
            };
            if fetch.replica.is_none() {
                let is_heard =
                    |r: &&Arc<Replica>| r.hear(&metadata.nodes, self.follower, &fetch.position);
                fetch.replica = topics.replica(id).filter(is_heard).cloned();
                self.due.push(id);
            }
            placed.epoch <= fetch.position.epoch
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
                    (fetch.is_open, fetch.told) = (false, delivery.marks);
                    push(&mut self.replies, delivery);
                }
                Ok(Some(_)) if fetch.awaited.replace(end) != Some(end) => {
                    let arrival: Wait = replica.log().reach(End::Written, end.next());
                    self.arrivals.push(arrival.map(move |_| id).boxed());
                }
                // After an error, the next beat tries again.
                Ok(_) | Err(_) => {}
            }
        }
        self.due.drain(..served);
    }

    /// Marks travel with the batches. Where there are none, they go at each beat.
    fn tell_marks(&mut self) {
        self.replies.push_frame(|_| (), None);
        let mut retried = IndexSet::new();
        for (&id, fetch) in self.fetches.iter_mut().filter(|(_, fetch)| fetch.is_open) {
            let Some(replica) = &fetch.replica else { continue };
            let (nodes, position) = (&self.topics.metadata.nodes, &fetch.position);
            match replica.deliver(nodes, self.follower, position, 0, Patience::CacheOnly) {
                Ok(Some(note)) if fetch.awaited.is_some() && !note.is_answer() => {
                    if std::mem::replace(&mut fetch.told, note.marks) != note.marks {
                        push(&mut self.replies, note);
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
    follower: (NodeId, Run),
    position: Position,
) -> chiplog_log::Result<Option<Delivery<FileRange>>> {
    let read = move |topics: &Topics, replica: &Replica, patience| {
        let nodes = &topics.metadata.nodes;
        replica.deliver(nodes, follower, &position, DELIVERY_BYTES, patience)
    };
    match read(topics, replica, Patience::CacheOnly) {
        Err(chiplog_log::Error::NotCached) => {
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
