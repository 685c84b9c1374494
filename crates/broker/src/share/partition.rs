//! One share-partition that this node leads, for one leader epoch.
//!
//! Fetches that find nothing wait in line. Whatever makes a record available wakes one of them, and
//! each fetch that ends wakes the next if more is left. So an append does not wake them all.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::Replica;
use chiplog_coordinator::GroupRefusal;
use chiplog_coordinator::share::{
    Acknowledgement, Acquired, Claim, Deliveries, Holder, RecordState, Run, ShareKey, ShareRules,
    Verdict,
};
use chiplog_log::Timestamp;
use chiplog_log::internal::End;
use chiplog_wire::{Code, Payload};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use super::chunk::{Chunk, ChunkReader};
use super::meters::ShareMeters;
use crate::api_error::ApiError;
use crate::metadata::PartitionSnapshot;

/// How much is read at a time: of records that are delivered again, and of new ones.
const CHUNK_BYTES: [usize; 2] = [64 << 10, 1 << 20];
/// A chunk keeps its file open, so it is kept only for this long.
const CHUNK_LIFE: Duration = Duration::from_secs(1);
/// After so many reads, a fetch lets other connections have the thread.
const MOST_READS: usize = 8;
/// The console shows so many runs of one partition.
const SHOWN_RUNS: usize = 50;

pub(super) struct SharePartition {
    pub key: ShareKey,
    pub partition: Arc<PartitionSnapshot>,
    pub replica: Arc<Replica>,
    meters: Arc<ShareMeters>,
    began: Instant,
    inner: Mutex<Inner>,
    /// The line of waiting fetches.
    pub available: Notify,
    /// For the keeper: something is to be saved, and there may be something else to wait for.
    pub unsaved: Notify,
    pub rescheduled: Notify,
    /// The version of the deliveries that is durable. It is `None` once the keeper has ended.
    pub saved: watch::Sender<Option<u64>>,
}

#[derive(Default)]
pub(super) struct Inner {
    /// `None` until they are loaded, and once the keeper has ended.
    pub deliveries: Option<Deliveries>,
    /// Each with its member id.
    pub holders: BTreeMap<Holder, String>,
    /// Nothing is delivered until this version is saved. An operator may have changed the stored
    /// offsets before a consumer came, and only a save shows that.
    pub doubted: u64,
    /// Why nothing can be delivered. After a read has failed, it is told to one fetch.
    pub failure: Option<ApiError>,
    /// Why dead letters cannot be written.
    pub letter_trouble: Option<String>,
    chunks: [Option<(Arc<Chunk>, Timestamp)>; 2],
    is_reading: bool,
    /// This node is about to close its connections, which is no consumer's fault.
    pub is_stopping: bool,
}

/// What one fetch has got of one share-partition.
pub(crate) struct Haul {
    claim: Claim,
    /// Each is a stretch of whole batches.
    pieces: Vec<(Arc<Chunk>, Range<usize>)>,
}

/// What is left of a response's limits.
pub(crate) struct Room {
    pub records: u64,
    pub bytes: usize,
    /// The bytes that it has so far. Its first batch may break the limit.
    pub taken: usize,
}

/// The unfinished records of one share-partition.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct InFlight {
    pub topic: String,
    pub partition: i32,
    /// The first of them.
    pub runs: Vec<InFlightRun>,
    pub letter_trouble: Option<String>,
}

/// Neighbouring offsets in one state.
#[derive(Serialize, Deserialize)]
pub struct InFlightRun {
    first: u64,
    last: u64,
    deliveries: u16,
    /// The member that holds them, and for how many more milliseconds.
    holder: Option<(String, u64)>,
    awaits_letter: bool,
}

impl Haul {
    pub(super) fn new(claim: Claim) -> Self {
        Self { claim, pieces: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// Whether waiting cannot add to it.
    pub fn is_closed(&self) -> bool {
        self.claim.is_closed()
    }

    pub fn into_parts(self) -> (Vec<Payload>, Vec<Acquired>) {
        (
            self.pieces.into_iter().map(|(chunk, bytes)| chunk.payload(bytes)).collect(),
            self.claim.acquired,
        )
    }

    fn add(&mut self, chunk: &Arc<Chunk>, bytes: Range<usize>) {
        match self.pieces.last_mut() {
            Some((same, last)) if Arc::ptr_eq(same, chunk) && last.end == bytes.start => {
                last.end = bytes.end
            }
            _ => self.pieces.push((chunk.clone(), bytes)),
        }
    }
}

impl SharePartition {
    pub fn new(
        key: ShareKey,
        reader: (Arc<PartitionSnapshot>, Arc<Replica>),
        meters: Arc<ShareMeters>,
    ) -> Self {
        let ((partition, replica), (inner, available, unsaved, rescheduled)) =
            (reader, Default::default());
        let (began, saved) = (Instant::now(), watch::Sender::new(Some(0)));
        Self {
            key,
            partition,
            replica,
            meters,
            began,
            inner,
            available,
            unsaved,
            rescheduled,
            saved,
        }
    }

    /// Whether this node leads that partition as it did when this was made.
    pub fn is_of(&self, partition: &PartitionSnapshot) -> bool {
        let replica =
            partition.opened().and_then(Result::ok).filter(|_| partition.local_leader.is_some());
        partition.leader_epoch == self.partition.leader_epoch
            && replica.is_some_and(|it| Arc::ptr_eq(it, &self.replica))
    }

    pub fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock()
    }

    /// The time that its locks go by.
    pub fn now(&self) -> Timestamp {
        Timestamp(0).plus(self.began.elapsed())
    }

    pub fn reader(&self, rules: &ShareRules) -> ChunkReader {
        ChunkReader {
            partition: self.partition.clone(),
            replica: self.replica.clone(),
            until: until(rules),
        }
    }

    /// Adds to the `haul` what is available now. It never waits.
    pub fn acquire(
        self: &Arc<Self>,
        haul: &mut Haul,
        room: &mut Room,
        rules: &ShareRules,
    ) -> Result<(), ApiError> {
        let (inner, now) = (&mut *self.lock(), self.now());
        if inner.deliveries.is_none() {
            return inner.failure.clone().map_or(Ok(()), Err);
        } else if *self.saved.borrow() < Some(inner.doubted) {
            return Ok(());
        }
        let before = haul.claim.count();
        haul.claim.limit(room.records);
        haul.claim.has_company = room.taken > 0 && haul.is_empty();
        let outcome = self.fill(inner, (haul, room), now, rules);
        let count = haul.claim.count() - before;
        room.records =
            if haul.claim.has_suspects() { 0 } else { room.records.saturating_sub(count) };
        self.meters.delivered.add(count);
        self.wake_keeper(inner);
        outcome
    }

    /// Returns the version that must be [saved](Self::await_saved) before the consumer is answered.
    pub fn acknowledge(
        &self,
        holder: Holder,
        all: &[Acknowledgement],
        rules: &ShareRules,
    ) -> Result<u64, ApiError> {
        let inner = &mut *self.lock();
        let unknown = || {
            ApiError::new(Code::InvalidRecordState, "the partition has had another leader since")
        };
        let deliveries = inner.deliveries.as_mut().ok_or_else(unknown)?;
        let applied = deliveries.acknowledge(holder, all, self.now(), rules);
        applied.map_err(|GroupRefusal(code, message)| {
            ApiError::new(code, message.unwrap_or_default())
        })?;
        for Acknowledgement { offsets, verdict } in all {
            let meter = match verdict {
                Verdict::Accept => &self.meters.accepted,
                Verdict::Release => &self.meters.released,
                Verdict::Reject => &self.meters.rejected,
                Verdict::Gap | Verdict::Renew => continue,
            };
            meter.add(offsets.end - offsets.start);
        }
        let version = deliveries.version();
        self.wake_keeper(inner);
        Ok(version)
    }

    pub async fn await_saved(&self, version: u64, patience: Duration) -> Result<(), Code> {
        let mut saved = self.saved.subscribe();
        match timeout(patience, saved.wait_for(|it| it.is_none_or(|it| it >= version))).await {
            Ok(Ok(saved)) if saved.is_some() => Ok(()),
            Ok(_) => Err(Code::NotLeaderOrFollower),
            Err(_) => Err(Code::CoordinatorNotAvailable),
        }
    }

    /// Wakes the next fetch in line, if it would get something.
    pub fn offer(&self, rules: &ShareRules) {
        let inner = self.lock();
        let next = inner.deliveries.as_ref().and_then(|deliveries| deliveries.next(rules));
        let is_there = next.is_some_and(|next| next < until(rules).of(self.replica.log().ends()).0);
        if is_there && !inner.is_reading && *self.saved.borrow() >= Some(inner.doubted) {
            self.available.notify_one();
        }
    }

    /// Ends what has run out. Returns when that is next due.
    pub fn tick(&self, rules: &ShareRules) -> Option<Timestamp> {
        let (inner, now) = (&mut *self.lock(), self.now());
        inner.chunks.iter_mut().for_each(|kept| _ = kept.take_if(|(_, end)| *end <= now));
        let deliveries = inner.deliveries.as_mut()?;
        self.meters.expired.add(deliveries.tick(now, rules));
        if Some(deliveries.version()) > *self.saved.borrow() {
            self.unsaved.notify_one();
        }
        inner.chunks.iter().flatten().map(|&(_, end)| end).chain(deliveries.next_deadline()).min()
    }

    /// Call this after any change to the deliveries.
    pub fn wake_keeper(&self, inner: &Inner) {
        if inner.deliveries.as_ref().map(Deliveries::version) > *self.saved.borrow() {
            self.unsaved.notify_one();
        }
        self.rescheduled.notify_one();
    }

    pub fn in_flight(&self) -> InFlight {
        let (inner, now) = (self.lock(), self.now());
        let describe = |run: &Run| {
            let holder = match run.state {
                RecordState::Acquired(by, end) => {
                    inner.holders.get(&by).map(|id| (id.clone(), end.since(now).as_millis() as u64))
                }
                _ => None,
            };
            let (first, last, awaits_letter) = (
                run.offsets.start,
                run.offsets.end - 1,
                matches!(run.state, RecordState::Archiving(_)),
            );
            InFlightRun { first, last, deliveries: run.deliveries, holder, awaits_letter }
        };
        let runs =
            inner.deliveries.iter().flat_map(Deliveries::runs).filter(|run| run.deliveries > 0);
        InFlight {
            topic: self.replica.log().name().topic().into(),
            partition: self.key.partition,
            runs: runs.take(SHOWN_RUNS).map(describe).collect(),
            letter_trouble: inner.letter_trouble.clone(),
        }
    }

    fn fill(
        self: &Arc<Self>,
        inner: &mut Inner,
        (haul, room): (&mut Haul, &mut Room),
        now: Timestamp,
        rules: &ShareRules,
    ) -> Result<(), ApiError> {
        let (start, end) =
            (self.replica.log_start().0, until(rules).of(self.replica.log().ends()).0);
        let mut reads = 0;
        while let Some(deliveries) = &mut inner.deliveries
            && let Some(next) = deliveries.next_for(&haul.claim, rules).filter(|&next| next < end)
        {
            let kept = inner.chunks.iter().flatten().find(|(it, _)| it.offsets.contains(&next));
            match kept.map(|(chunk, _)| (chunk, chunk.batches_from(next).first())) {
                _ if next < start => deliveries.skip(next..start),
                Some((chunk, None)) => deliveries.skip(next..chunk.offsets.end),
                Some((_, Some(batch))) if next < batch.offsets.start => {
                    deliveries.skip(next..batch.offsets.start)
                }
                Some((chunk, Some(batch))) => {
                    let size = batch.bytes.len();
                    if room.taken > 0 && size > room.bytes {
                        haul.claim.limit(0);
                    } else if deliveries.acquire(
                        next..batch.offsets.end,
                        &mut haul.claim,
                        now,
                        rules,
                    ) {
                        (room.bytes, room.taken) =
                            (room.bytes.saturating_sub(size), room.taken + size);
                        haul.add(chunk, batch.bytes.clone());
                    }
                }
                None if inner.is_reading || reads == MOST_READS => break,
                None => {
                    let is_new =
                        deliveries.runs().last().is_none_or(|last| last.offsets.end <= next);
                    self.read(inner, next, usize::from(is_new), rules)?;
                    reads += 1;
                }
            }
        }
        Ok(())
    }

    /// Puts a chunk in this `slot`, or has a task do that if it must wait.
    fn read(
        self: &Arc<Self>,
        inner: &mut Inner,
        from: u64,
        slot: usize,
        rules: &ShareRules,
    ) -> Result<(), ApiError> {
        inner.failure.take().map_or(Ok(()), Err)?;
        let (reader, this) = (self.reader(rules), self.clone());
        let keep = move |inner: &mut Inner, chunk, now: Timestamp| {
            inner.chunks[slot] = Some((Arc::new(chunk), now.plus(CHUNK_LIFE)))
        };
        if let Some(chunk) = reader.read_now(from, CHUNK_BYTES[slot])? {
            keep(inner, chunk, self.now());
            return Ok(());
        }
        inner.is_reading = true;
        tokio::spawn(async move {
            let read = reader.read(from, CHUNK_BYTES[slot]).await;
            let inner = &mut *this.lock();
            inner.failure = read.map(|chunk| keep(inner, chunk, this.now())).err();
            inner.is_reading = false;
            this.wake_keeper(inner);
        });
        Ok(())
    }
}

/// The end up to which the group gets records.
pub(super) fn until(rules: &ShareRules) -> End {
    if rules.reads_committed { End::LastStable } else { End::HighWatermark }
}
