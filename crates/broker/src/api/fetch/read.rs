//! Reading one partition for a fetch, within what is left of the reply's limits.

use chiplog_cluster::Replica;
use chiplog_log::internal::{End, Fetch, LeaderEpoch, PartitionError, Patience};
use chiplog_log::{Codec, Ends, Error, Offset};
use chiplog_record::OffsetExt;
use chiplog_wire::fetch::{Bounds, FetchedPartition};
use chiplog_wire::{Code, Payload};

use super::place::ReaderPlace;
use super::remote::{RemoteAnswer, RemoteReads};
use super::target::FetchTarget;
use crate::api::PermittedTopics;
use crate::api_error::ApiError;
use crate::metadata::PartitionSnapshot;

/// What holds for all partitions of a fetch.
pub(super) struct FetchPlan {
    pub version: i16,
    pub until: End,
    pub max_bytes: usize,
    /// Whether a quota allows it no records at all.
    pub is_held_back: bool,
    pub from_replica: bool,
    pub reader: ReaderPlace,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PartitionRead {
    /// The answer has all that the log has to give.
    Complete,
    /// The answer has an error or a diverging epoch, or the log has more than it took.
    Urgent,
    /// There is no answer, because reading would have waited for the disk.
    NotCached,
    /// The answer is empty, because its batches are on their way from the bucket.
    Downloading,
}

impl FetchPlan {
    /// Replaces `answer`. The partitions before this one have `taken` so many bytes of the reply.
    pub fn read(
        &self,
        topics: &PermittedTopics,
        target: &FetchTarget,
        taken: usize,
        (patience, is_fresh): (Patience, bool),
        remote: &mut RemoteReads,
        answer: &mut FetchedPartition,
    ) -> PartitionRead {
        (answer.error, answer.bounds, answer.diverging, answer.aborted, answer.batches) =
            Default::default();
        answer.preferred_replica = None;
        let located = target.locate(topics);
        let is_follower = located.as_ref().is_ok_and(|it| self.reader.follower(it).is_some());
        let read = located.and_then(|partition| {
            let Some(replica) = self.admit(partition, target)? else {
                // A replica without files is empty.
                answer.bounds = (target.offset == 0).then(Bounds::default);
                return answer
                    .bounds
                    .map(|_| PartitionRead::Complete)
                    .ok_or(Code::OffsetOutOfRange.into());
            };
            if let Some(follower) = self.reader.better_replica(replica, target) {
                answer.bounds = Some(bounds_of(replica, replica.log().ends()));
                answer.preferred_replica = Some(follower.0);
                return Ok(PartitionRead::Urgent);
            }
            match self.read_log(replica, target, taken, (patience, is_fresh), answer) {
                Err(Error::Partition(PartitionError::NotCached)) => Ok(PartitionRead::NotCached),
                Err(Error::OutOfRange { requested, available })
                    if (replica.log_start()..available.start).contains(&requested) =>
                {
                    self.read_history((partition, replica), target, taken, remote, answer)
                }
                Err(damage @ (Error::Damaged { .. } | Error::Lost { .. }))
                    if is_in_history(replica, Offset(target.offset as u64)) =>
                {
                    // It is logged all the same, because the segment still needs its repair.
                    partition.api_error(damage);
                    self.read_history((partition, replica), target, taken, remote, answer)
                }
                read => read.map_err(|error| partition.api_error(error)),
            }
        });
        // A follower may only be behind, so none but the leader tells a consumer that it is wrong.
        let read = match answer.diverging.take_if(|_| is_follower) {
            Some(_) => Err(Code::OffsetOutOfRange.into()),
            None => read,
        };
        read.unwrap_or_else(|error| {
            answer.error = Some(match error.code {
                Code::OffsetOutOfRange if is_follower => Code::NotLeaderOrFollower,
                Code::KafkaStorageError if self.version <= 5 => Code::NotLeaderOrFollower,
                code => code,
            });
            PartitionRead::Urgent
        })
    }

    /// Whether reading an unchanged log again would surely give the same complete `answer`, now that
    /// the partitions before it have `taken` so many bytes.
    pub fn still_fits(
        &self,
        target: &FetchTarget,
        answer: &FetchedPartition,
        taken: usize,
    ) -> bool {
        match &answer.batches {
            Some(batches) => batches.size() <= self.room(target, taken),
            None => answer.bounds.is_some_and(|seen| target.offset >= self.visible_end(seen).raw()),
        }
    }

    /// The LSO for a `read_committed` fetch, and otherwise the high watermark.
    pub fn visible_end(&self, bounds: Bounds) -> Offset {
        if self.until == End::LastStable { bounds.last_stable } else { bounds.high_watermark }
    }

    /// Only the first batch of a reply may break the limits, so that a consumer always advances.
    fn must_advance(&self, taken: usize) -> bool {
        taken == 0 && !self.is_held_back
    }

    fn room(&self, target: &FetchTarget, taken: usize) -> usize {
        // What little is left of a full reply is not worth a lookup in every other partition.
        let left = Some(self.max_bytes.saturating_sub(taken));
        let left =
            left.filter(|&left| left > self.max_bytes / 32 && !self.is_held_back).unwrap_or(0);
        left.min(target.max_bytes.max(0) as usize)
    }

    fn admit<'a>(
        &self,
        partition: &'a PartitionSnapshot,
        target: &FetchTarget,
    ) -> Result<Option<&'a Replica>, ApiError> {
        partition.check_epoch(target.current_epoch)?;
        let replica = self.reader.replica(partition)?;
        if self.from_replica {
            return Err(Code::NotLeaderOrFollower.into());
        }
        if self.version < 10
            && replica.is_some_and(|r| r.log().config().compression == Some(Codec::Zstd))
        {
            return Err(Code::UnsupportedCompressionType.into());
        }
        Ok(replica.map(|replica| &**replica))
    }

    fn read_log(
        &self,
        replica: &Replica,
        target: &FetchTarget,
        taken: usize,
        (patience, is_fresh): (Patience, bool),
        answer: &mut FetchedPartition,
    ) -> Result<PartitionRead, Error> {
        // A negative offset is out of range like any other.
        let (log, from) = (replica.log(), Offset(target.offset as u64));
        if let Some(last) = LeaderEpoch::from_raw(target.last_epoch) {
            let ends = log.ends();
            let known = log.epoch_end(last).filter(|_| target.offset >= ends.start.raw());
            let (epoch, end) = known
                .ok_or(Error::OutOfRange { requested: from, available: ends.start..ends.end })?;
            if epoch < last || end < from {
                (answer.diverging, answer.bounds) =
                    (Some((epoch, end)), Some(bounds_of(replica, ends)));
                return Ok(PartitionRead::Urgent);
            }
        }

        let mut request = Fetch::new(from, self.room(target, taken));
        (request.until, request.patience, request.at_least_one) =
            (self.until, patience, self.must_advance(taken));
        (request.skips_empty, request.is_fresh) = (true, is_fresh);
        let fetched = log.fetch(request)?;
        let bounds = bounds_of(replica, fetched.ends);
        // The log follows a log start offset that the consensus has recorded only a moment later.
        if from < bounds.start {
            return Err(Error::OutOfRange {
                requested: from,
                available: bounds.start..fetched.ends.end,
            });
        }
        answer.bounds = Some(bounds);
        let aborted = fetched.aborted.iter().map(|abort| (abort.producer.0, abort.first));
        answer.aborted = (self.until == End::LastStable).then(|| aborted.collect());
        answer.batches = fetched.batches.map(Payload::File);
        Ok(if fetched.more { PartitionRead::Urgent } else { PartitionRead::Complete })
    }

    /// For an offset that lies before the local start, or that is damaged on the disk.
    fn read_history(
        &self,
        (partition, replica): (&PartitionSnapshot, &Replica),
        target: &FetchTarget,
        taken: usize,
        remote: &mut RemoteReads,
        answer: &mut FetchedPartition,
    ) -> Result<PartitionRead, ApiError> {
        let room = self.room(target, taken).min(remote.allowance);
        let (name, offset) = (replica.log().name(), target.offset);
        let gap = || partition.remote_error(&format!("the bucket lacks offset {offset} of {name}"));
        let reader = partition.history().ok_or_else(gap)?;
        let is_full = room == 0 && !self.must_advance(taken);
        let found = (!is_full).then(|| remote.answer(replica.id().topic, target, reader)).flatten();
        let mut aborted = Vec::new();
        match found {
            None => {}
            Some(Err(error)) => return Err(partition.remote_error(error)),
            Some(Ok(RemoteAnswer::Nothing)) => return Err(gap()),
            Some(&Ok(RemoteAnswer::Diverges(epoch, end))) => answer.diverging = Some((epoch, end)),
            Some(Ok(RemoteAnswer::Batches(batches))) => {
                let bytes = batches.within(room, self.must_advance(taken));
                answer.batches = (!bytes.is_empty()).then_some(Payload::Memory(bytes));
                aborted.extend(batches.aborted.iter().map(|abort| (abort.producer.0, abort.first)));
            }
        }
        let read = if found.is_some() { PartitionRead::Urgent } else { PartitionRead::Downloading };
        remote.allowance = remote.allowance.saturating_sub(size_of_batches(answer));
        answer.bounds = Some(bounds_of(replica, replica.log().ends()));
        answer.aborted = (self.until == End::LastStable).then_some(aborted);
        Ok(read)
    }
}

fn is_in_history(replica: &Replica, offset: Offset) -> bool {
    (replica.log_start()..replica.remote_log().uploaded_of(replica.log())).contains(&offset)
}

pub(super) fn blank_answer(target: &FetchTarget) -> FetchedPartition {
    let (error, bounds, diverging, leader, preferred_replica, aborted, batches) =
        Default::default();
    FetchedPartition {
        topic: target.topic.clone(),
        index: target.index,
        error,
        bounds,
        diverging,
        leader,
        preferred_replica,
        aborted,
        batches,
    }
}

pub(super) fn size_of_batches(answer: &FetchedPartition) -> usize {
    answer.batches.as_ref().map_or(0, Payload::size)
}

pub(super) fn bounds_of(
    replica: &Replica,
    Ends { high_watermark, last_stable, .. }: Ends,
) -> Bounds {
    Bounds { start: replica.log_start().min(high_watermark), high_watermark, last_stable }
}
