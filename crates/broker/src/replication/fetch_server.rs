//! The leader's side of a replica fetcher's connection.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::error::Error;
use std::mem;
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
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::isr::Visits;
use super::keep_alive::{self, KeepAlive};
use super::pacer::{CopyLimits, CopyPacer, DELIVERY_BYTES};
use crate::disk::on_disk_thread;
use crate::metadata::{MetadataCache, Topics};

/// After so many bytes or deliveries, the leader reads from the follower again.
const ROUND: (usize, usize) = (4 << 20, 256);

/// So many partitions of one connection are read from the disk at once.
const COLD_READS: usize = 4;

/// After so many deliveries in vain, the leader checks its segment. If that is damaged, another replica takes over.
const SUSPICIOUS_TRIES: u32 = 3;

pub(crate) struct ReplicaFetchServer {
    pub metadata: Arc<MetadataCache>,
    pub timing: Timing,
    pub traffic: Arc<Traffic>,
    pub visits: Visits,
    pub copies: Arc<CopyLimits>,
}

impl ReplicaFetchServer {
    /// Serves a replica fetcher of one `follower`, in one broker epoch, until the connection ends.
    pub async fn serve(&self, stream: Stream, follower: (NodeId, BrokerEpoch)) {
        let (fetches, due, later, cold, reads, arrivals, rises, paused, resume_at, replies) =
            Default::default();
        let topics = self.metadata.load_full();
        let mut connection = FollowerConnection {
            follower,
            topics,
            fetches,
            due,
            later,
            cold,
            reads,
            arrivals,
            rises,
            pacer: CopyPacer::new(self.copies.clone(), follower.0, Instant::now()),
            paused,
            resume_at,
            replies,
        };
        if let Err(error) = connection.run(Transport::new(stream, self.traffic.clone()), self).await
        {
            tracing::debug!("lost the connection of follower {}: {error}", follower.0);
        }
    }
}

struct FollowerConnection {
    follower: (NodeId, BrokerEpoch),
    topics: Arc<Topics>,
    fetches: BTreeMap<PartitionId, StandingFetch>,
    /// The partitions that may have news, in the order of service.
    due: VecDeque<PartitionId>,
    /// Those to look at again after a pause: a read has failed, or only their marks are new.
    later: BTreeSet<PartitionId>,
    /// Those that wait for their turn to be read from the disk. The others are served meanwhile.
    cold: VecDeque<PartitionId>,
    reads: JoinSet<Read>,
    arrivals: FuturesUnordered<BoxFuture<'static, PartitionId>>,
    /// Each completes when a high watermark has risen, if consumers may be reading from the follower.
    rises: FuturesUnordered<BoxFuture<'static, PartitionId>>,
    pacer: CopyPacer,
    /// The copies that wait for the pacer, in turn, and when it is asked again.
    paused: VecDeque<PartitionId>,
    resume_at: Option<Instant>,
    replies: Replies,
}

/// What the follower last said of a partition. It may have come before this node knew that it leads.
struct StandingFetch {
    position: FollowerPosition,
    /// Set once the position was found to be for this leader.
    replica: Option<Arc<Replica>>,
    is_open: bool,
    /// Whether it is among the `cold` ones or the `reads`.
    is_cold: bool,
    is_paused: bool,
    /// The bytes that the pacer has allowed for the delivery that is being read.
    granted: Option<usize>,
    awaits_rise: bool,
    /// The offset that an arrival waits for.
    awaited: Option<Offset>,
    sent_marks: Marks,
    /// How many deliveries in a row have failed, or not moved the follower.
    tries: u32,
}

/// What the log has for a follower at `position`.
struct Read {
    position: FollowerPosition,
    /// The log end offset before the read.
    end: Offset,
    delivery: chiplog_log::Result<Option<Delivery<FileRange>>>,
}

impl Read {
    fn of(
        (topics, replica): (&Topics, &Replica),
        follower: (NodeId, BrokerEpoch),
        (position, granted): (FollowerPosition, Option<usize>),
        patience: Patience,
    ) -> Self {
        let (nodes, end) = (&topics.metadata.nodes, replica.log().ends().end);
        let room = granted.unwrap_or(DELIVERY_BYTES);
        let delivery = replica.deliver(nodes, follower, &position, room, patience);
        Self { position, end, delivery }
    }
}

impl FollowerConnection {
    async fn run(
        &mut self,
        mut transport: Transport,
        ReplicaFetchServer { metadata, timing, visits, .. }: &ReplicaFetchServer,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let (mut changes, mut visits) = (metadata.changes(), visits.subscribe());
        let (mut keep_alive, mut retries) = (KeepAlive::new(*timing), keep_alive::retries(*timing));
        let mut frames = keep_alive::frames();
        self.follow_metadata(metadata.load_full());
        loop {
            while let Some(frame) = keep_alive.next_frame(&mut frames)? {
                self.record_position(FollowerPosition::parse(frame)?);
            }
            while let Some(Some(id)) = self.arrivals.next().now_or_never() {
                self.wake(id);
            }
            while let Some(read) = self.reads.try_join_next() {
                self.finish_cold_read(read?);
            }
            while let Some(Some(id)) = self.rises.next().now_or_never() {
                self.on_rise(id);
            }
            self.answer();
            self.begin_cold_reads();
            if !self.replies.is_empty() {
                timeout(timing.lease(), transport.send(&mut self.replies)).await??;
            }
            tokio::select! {
                biased;
                heartbeat = keep_alive.tick() => heartbeat.map(|()| self.replies.push_frame(|_| (), None))?,
                _ = retries.tick(), if !self.later.is_empty() => {
                    mem::take(&mut self.later).into_iter().for_each(|id| self.send_marks(id));
                }
                changed = changes.changed() => changed.map(|()| self.follow_metadata(metadata.load_full()))?,
                visited = visits.recv() => match visited {
                    Ok(visited) => visited.iter().for_each(|&id| self.send_marks(id)),
                    Err(_) => self.later.extend(self.fetches.keys()),
                },
                open = transport.receive(&mut frames) => { if !open? { return Ok(()) } }
                Some(id) = self.arrivals.next() => self.wake(id),
                Some(id) = self.rises.next() => self.on_rise(id),
                () = until(self.resume_at) => self.resume_at = None,
                Some(read) = self.reads.join_next() => self.finish_cold_read(read?),
                () = tokio::task::yield_now(), if !self.due.is_empty() || self.may_resume() => {}
            }
        }
    }

    fn record_position(&mut self, position: FollowerPosition) {
        let (id, sent_marks) = (position.partition, Marks::default());
        let new = || StandingFetch {
            position,
            replica: None,
            is_open: false,
            is_cold: false,
            is_paused: false,
            granted: None,
            awaits_rise: false,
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
        let has_made_room = position.wants_more && !fetch.is_cold && self.pacer.record_fetch(id);
        self.resume_at.take_if(|_| has_made_room);
        self.due.extend(position.wants_more.then_some(id));
        if !self.paused.is_empty() {
            self.resume_if_awaited(id);
        }
    }

    /// The metadata has changed, so fetches that came early may now be served, and others are over.
    fn follow_metadata(&mut self, topics: Arc<Topics>) {
        let before = mem::replace(&mut self.topics, topics.clone());
        for id in topics.changes_since(&before) {
            let Some(fetch) = self.fetches.get_mut(&id) else { continue };
            let placed = topics.metadata.partition(id);
            if placed.is_none_or(|(_, placed)| placed.leader_epoch > fetch.position.leader_epoch) {
                self.fetches.remove(&id);
            } else if fetch.replica.is_none() {
                let nodes = &topics.metadata.nodes;
                let accepts =
                    |r: &&Arc<Replica>| r.update_follower(nodes, self.follower, &fetch.position);
                fetch.replica = topics.replica(id).filter(accepts).cloned();
                self.due.push_back(id);
            }
        }
    }

    /// A copy that has nearly caught up must not stay paused, because writes then wait for it.
    fn resume_if_awaited(&mut self, id: PartitionId) {
        if let Some(fetch) = self.fetches.get_mut(&id).filter(|fetch| fetch.is_paused)
            && fetch.replica.as_ref().is_some_and(|replica| replica.waits_for(self.follower.0))
        {
            fetch.is_paused = false;
            self.due.push_back(id);
        }
    }

    fn may_resume(&self) -> bool {
        self.resume_at.is_none() && !self.paused.is_empty()
    }

    /// The paused copies have waited longest, so they come first until one is paused again.
    fn next_due(&mut self) -> Option<PartitionId> {
        if !self.may_resume() {
            return self.due.pop_front();
        }
        let id = self.paused.pop_front()?;
        self.fetches.entry(id).and_modify(|fetch| fetch.is_paused = false);
        Some(id)
    }

    fn on_rise(&mut self, id: PartitionId) {
        self.fetches.entry(id).and_modify(|fetch| fetch.awaits_rise = false);
        self.due.push_back(id);
    }

    fn wake(&mut self, id: PartitionId) {
        self.fetches.entry(id).and_modify(|fetch| fetch.awaited = None);
        self.due.push_back(id);
    }

    /// Serves what is in the page cache.
    fn answer(&mut self) {
        let mut bytes = 0;
        for _ in 0..ROUND.1 {
            let Some(id) = (bytes < ROUND.0).then(|| self.next_due()).flatten() else { break };
            let is_ready = |it: &&mut StandingFetch| it.is_open && !it.is_cold && !it.is_paused;
            let Some(StandingFetch {
                replica: Some(replica),
                position,
                is_cold,
                is_paused,
                granted,
                ..
            }) = self.fetches.get_mut(&id).filter(is_ready)
            else {
                continue;
            };
            if position.tip.end < replica.log().ends().end && !replica.waits_for(self.follower.0) {
                match self.pacer.grant(&self.topics.metadata, id, Instant::now()) {
                    Ok(bytes) => *granted = Some(bytes),
                    Err(due) => {
                        (*is_paused, self.resume_at) =
                            (true, self.resume_at.into_iter().chain([due]).min());
                        self.paused.push_back(id);
                        continue;
                    }
                }
            }
            let asked = (*position, *granted);
            let read = Read::of((&self.topics, replica), self.follower, asked, Patience::CacheOnly);
            if let Err(chiplog_log::Error::Partition(PartitionError::NotCached)) = read.delivery {
                *is_cold = true;
                self.cold.push_back(id);
            } else {
                bytes += self.send(read);
            }
        }
    }

    fn begin_cold_reads(&mut self) {
        while let Some(id) = self.cold.pop_front_if(|_| self.reads.len() < COLD_READS) {
            let Some(fetch) = self.fetches.get_mut(&id) else { continue };
            let Some(replica) = fetch.replica.clone() else {
                fetch.is_cold = false;
                continue;
            };
            let (topics, follower) = (self.topics.clone(), self.follower);
            let (asked, disk) = ((fetch.position, fetch.granted), replica.log().disk());
            let read = move || Read::of((&topics, &replica), follower, asked, Patience::Wait);
            self.reads.spawn(on_disk_thread(disk, read));
        }
    }

    fn finish_cold_read(&mut self, read: Read) {
        let id = read.position.partition;
        let Some(fetch) = self.fetches.get_mut(&id) else { return };
        let place = |position: FollowerPosition| (position.leader_epoch, position.tip);
        fetch.is_cold = false;
        match fetch.is_open && place(fetch.position) == place(read.position) {
            true => _ = self.send(read),
            false => {
                fetch.granted.take().inspect(|&it| self.pacer.settle(id, it, 0, Instant::now()));
                self.due.push_back(id);
            }
        }
    }

    /// Answers the fetch, or has it wait for the next batch. Returns the bytes of the batches.
    fn send(&mut self, Read { position, end, delivery }: Read) -> usize {
        let id = position.partition;
        let Some(fetch) = self.fetches.get_mut(&id) else { return 0 };
        let batches = delivery.iter().flatten().filter_map(|found| found.batches.as_ref());
        let bytes = batches.map(FileRange::size).sum();
        fetch.granted.take().inspect(|&it| self.pacer.settle(id, it, bytes, Instant::now()));
        let Some(log) = fetch.replica.as_ref().map(|replica| replica.log()) else { return 0 };
        if delivery.as_ref().map_or(true, |found| found.as_ref().is_some_and(Delivery::is_answer)) {
            fetch.tries = fetch.tries.saturating_add(1);
            if fetch.tries == SUSPICIOUS_TRIES {
                let log = log.clone();
                tokio::spawn(on_disk_thread(log.disk(), move || {
                    log.check_segment(position.tip.end)
                }));
            }
        }
        match delivery {
            Ok(Some(delivery)) if delivery.is_answer() => {
                (fetch.is_open, fetch.sent_marks) = (false, delivery.marks);
                push(&mut self.replies, delivery);
                return bytes;
            }
            Ok(Some(update)) => {
                if fetch.awaited.replace(end) != Some(end) {
                    let arrival: Wait = log.reach(End::Written, end.next());
                    self.arrivals.push(arrival.map(move |_| id).boxed());
                }
                // Only a follower that has a rack can have consumers, who wait for the high watermark.
                let has_readers = self.topics.metadata.nodes.rack(self.follower.0).is_some();
                let shown = update.marks.high_watermark;
                if has_readers && shown < end && !mem::replace(&mut fetch.awaits_rise, true) {
                    self.rises
                        .push(log.reach(End::HighWatermark, shown.next()).map(move |_| id).boxed());
                }
                if has_readers && shown != fetch.sent_marks.high_watermark {
                    fetch.sent_marks = update.marks;
                    push(&mut self.replies, update);
                } else {
                    self.later.extend((update.marks != fetch.sent_marks).then_some(id));
                }
            }
            Ok(None) | Err(_) => _ = self.later.insert(id),
        }
        0
    }

    /// The high watermark and the other marks travel with batches, or else by this.
    fn send_marks(&mut self, id: PartitionId) {
        self.resume_if_awaited(id);
        let fetch = self.fetches.get_mut(&id).filter(|fetch| fetch.is_open && !fetch.is_cold);
        let Some(StandingFetch { replica: Some(replica), position, awaited, sent_marks, .. }) =
            fetch
        else {
            return;
        };
        let nodes = &self.topics.metadata.nodes;
        match replica.deliver(nodes, self.follower, position, 0, Patience::CacheOnly) {
            Ok(Some(update)) if awaited.is_some() && !update.is_answer() => {
                if mem::replace(sent_marks, update.marks) != update.marks {
                    push(&mut self.replies, update);
                }
            }
            _ => self.due.push_back(id),
        }
    }
}

async fn until(due: Option<Instant>) {
    match due {
        Some(due) => sleep_until(due).await,
        None => std::future::pending().await,
    }
}

fn push(replies: &mut Replies, mut delivery: Delivery<FileRange>) {
    let batches = delivery.batches.take();
    replies.push_frame(|out| delivery.put_head(out), batches);
}
