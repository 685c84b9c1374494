//! The broker's handle on one log.

use std::ops::Deref;
use std::path::PathBuf;

use chiplog_record::{Marker, ProducerEpoch, ProducerId};

use super::trail::ProducerTrail;
use crate::log::{Fetch, Fetched, Found};
use crate::producers::Guard;
use crate::snapshot::SnapshotEntry;
use crate::{End, Ends, Id, LeaderEpoch, Log, Offset, Result, Ticket, Timestamp, Wait, parallel};

/// A log as one replica of a partition. It can do all that a [`Log`] can, and besides takes and
/// serves whole batches, leads and follows, and plays its part in transactions.
#[derive(Clone, Debug)]
pub struct PartitionLog(Log);

impl From<Log> for PartitionLog {
    fn from(log: Log) -> Self {
        Self(log)
    }
}

impl Deref for PartitionLog {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.0
    }
}

/// Reading and waiting.
impl PartitionLog {
    /// What tells its topic from an earlier or later one of the same name.
    pub fn topic_id(&self) -> Id {
        self.parts.state.topic_id
    }

    /// Finds stored batches. It reads and checks them unless this process has lately written or
    /// checked them, and they are in the page cache. Either way, sending them will not wait for the
    /// disk. Fails with [`OutOfRange`](crate::Error::OutOfRange) before the log's start and after its end.
    pub fn fetch(&self, request: Fetch) -> Result<Fetched> {
        self.parts.fetcher.fetch(request)
    }

    /// The first record before `until` whose time is `time` or later.
    pub fn find_time(&self, time: Timestamp, until: End) -> Result<Option<Found>> {
        self.parts.time_search().find_time(time, until)
    }

    /// The first record that has the latest time in the log, if it lies before `until`.
    pub fn find_latest_time(&self, until: End) -> Result<Option<Found>> {
        self.parts.time_search().find_latest_time(until)
    }

    /// Waits until `end` is at least `goal`. A truncation makes that fail, and so does
    /// [following](Self::follow), if `end` is one that readers see.
    pub fn reach(&self, end: End, goal: Offset) -> Wait {
        Wait::new(&self.parts.state, end, goal, self.generation())
    }

    /// The same for a reader of a follower, who takes whatever records the leader commits.
    pub fn reach_as_follower(&self, end: End, goal: Offset) -> Wait {
        self.reach(end, goal).in_any_role()
    }

    /// Raised by each truncation. An offset names the same record only within one generation.
    pub fn generation(&self) -> u64 {
        self.ends().generation
    }

    /// Whether its generation has changed since it had these `ends`.
    pub fn was_truncated_since(&self, ends: Ends) -> bool {
        self.generation() != ends.generation
    }

    /// Checks the segment that `offset` falls in now, as the scrub would. Damage stops the log.
    pub fn check_segment(&self, offset: Offset) -> Result<()> {
        self.parts.auditor.audit_segment(offset, &mut Vec::new()).map(drop)
    }
}

/// Appending as a leader.
impl PartitionLog {
    /// Appends one v2 batch from a producer, as a leader does: checks it, gives it offsets and the
    /// leader's epoch, and otherwise stores it as sent. An idempotent producer's retry is not
    /// stored again.
    pub fn append_batch(&self, batch: &[u8]) -> Result<Ticket> {
        self.append_with(batch, None)
    }

    /// What is wrong with each record of a batch that was refused for one of them, for at most
    /// `most` records within the first `max_expanded` bytes.
    pub fn record_faults(
        &self,
        batch: &[u8],
        max_expanded: usize,
        most: usize,
    ) -> Vec<crate::BatchError> {
        let (rules, now) = (self.config().rules(max_expanded), self.parts.state.env().clock.date());
        chiplog_record::record_faults(batch, &rules, now, most)
    }

    /// The first step of a transactional append. See [`Guard`].
    pub fn guard(&self, producer: ProducerId, epoch: ProducerEpoch) -> Guard {
        self.parts.appender.guard(producer, epoch)
    }

    /// Fails with [`TransactionEnded`](super::PartitionError::TransactionEnded) if the producer has
    /// had a marker since `guard` was taken, and if it is in a later epoch with
    /// [`StaleProducer`](super::PartitionError::StaleProducer).
    pub fn check_guard(&self, guard: Guard) -> Result<()> {
        self.parts.appender.lock_unless_offline()?.producers().check_guard(guard)
    }

    /// Like [`append_batch`](Self::append_batch), and checks `guard` in the same step.
    pub fn append_guarded(&self, batch: &[u8], guard: Guard) -> Result<Ticket> {
        self.append_with(batch, Some(guard))
    }

    /// Appends the marker that commits or aborts a producer's open transaction, if it has one.
    /// Batches from before `epoch` are refused from now on.
    pub fn end_transaction(
        &self,
        producer: ProducerId,
        epoch: ProducerEpoch,
        marker: Marker,
    ) -> Result<Ticket> {
        self.parts.appender.append_marker((producer, epoch), marker, false)
    }

    /// The same in transaction version 2, where `epoch` is later than the transaction's. A marker
    /// that comes when the producer's next transaction is open fails with
    /// [`StaleProducer`](super::PartitionError::StaleProducer) (KIP-1228).
    pub fn end_transaction_v2(
        &self,
        producer: ProducerId,
        epoch: ProducerEpoch,
        marker: Marker,
    ) -> Result<Ticket> {
        self.parts.appender.append_marker((producer, epoch), marker, true)
    }

    /// The latest state of each producer that the log remembers.
    pub fn producers(&self) -> Vec<SnapshotEntry> {
        let entries = self.parts.appender.lock().producers().snapshot();
        let by_producer = entries.chunk_by(|a, b| a.producer_id == b.producer_id);
        by_producer.filter_map(<[_]>::last).copied().collect()
    }

    fn append_with(&self, batch: &[u8], guard: Option<Guard>) -> Result<Ticket> {
        let (ticket, must_commit) = self.parts.appender.append(batch, guard, usize::MAX)?;
        if must_commit {
            self.parts.committer.request();
        }
        Ok(ticket)
    }
}

/// Work that waits for the disk.
impl PartitionLog {
    /// Does what [`Log::trim`] does to each log, with one write for all logs of a store.
    pub fn trim_together(trims: &[(Self, Offset)]) -> Vec<Result<Offset>> {
        let depth = trims.first().map_or(1, |(log, _)| log.parts.state.env().disk.depth);
        let begun = parallel::map(trims, depth, |(log, to)| log.parts.retainer.begin_trim(*to));
        let finish =
            |((log, _), begun): (&(Self, _), Result<_>)| log.parts.retainer.finish_trim(begun?);
        trims.iter().zip(begun).map(finish).collect()
    }

    /// Whether an append might have to close another log's file, and wait for that file's sync.
    pub fn needs_room_to_append(&self) -> bool {
        let state = &self.parts.state;
        state.env().files.is_crowded() && state.view().segments.active().data.if_open().is_none()
    }

    /// Does that waiting now.
    pub fn make_room_to_append(&self) {
        self.parts.state.env().files.relieve();
    }
}

/// Replication.
impl PartitionLog {
    /// Puts a replicated log on the list that [`take_stirred`](super::LogDirs::take_stirred)
    /// returns. It also gets there when any of its ends moves, and when it stops.
    pub fn stir(&self) {
        self.parts.state.stir(&mut self.parts.state.view());
    }

    /// For a log that was on that list, before the caller looks at it. Until then it is not listed again.
    pub fn calm(&self) {
        self.parts.state.view().listed.is_stirred = false;
    }

    /// Stamps appends with `epoch` from now on. A log that is never told uses its latest, or 0.
    pub fn lead(&self, epoch: LeaderEpoch) -> Result<()> {
        self.parts.appender.lead(epoch)
    }

    /// Until the next [`lead`](Self::lead), takes only [a leader's batches](Self::append_replicated).
    /// Other appends, and waits for the high watermark, fail with [`NotLeader`](super::PartitionError::NotLeader).
    pub fn follow(&self) {
        self.parts.appender.follow();
    }

    /// While a log is sealed, appends fail with [`NotLeader`](super::PartitionError::NotLeader), but what it has is still
    /// committed and read. Once this has returned, its end stays where it is.
    pub fn seal(&self, is_sealed: bool) {
        self.parts.appender.seal(is_sealed);
    }

    /// Appends batches from a leader, as a follower does: byte for byte, with their offsets and
    /// epochs, gaps included. Only their CRCs and their order are checked, before any is stored.
    pub fn append_replicated(&self, batches: &[u8]) -> Result<Ticket> {
        let mut must_commit = false;
        let appended = self.parts.appender.append_replicated(batches, &mut must_commit);
        if must_commit {
            self.parts.committer.request();
        }
        appended
    }

    /// Lets the high watermark of a [replicated](super::PartitionConfig::replicated) log rise to `offset`.
    /// It never passes what is committed here, and never falls.
    pub fn set_high_watermark(&self, offset: Offset) {
        self.parts.state.update(|view| view.marks.raise_replicated(offset));
    }

    /// While a replicated log is alone, its high watermark follows what is committed here.
    pub fn set_alone(&self, is_alone: bool) {
        self.parts.state.update(|view| view.marks.set_alone(is_alone));
    }

    /// Keeps the compaction of a replicated log below `offset`, which is 0 when it is opened. Once
    /// this has returned, a pass that was going further changes nothing more.
    pub fn limit_compaction(&self, offset: Offset) {
        self.parts.compactor.limit(offset);
    }

    /// The time by which its store judges age. With `None`, nothing is old. This is what a leader
    /// gives its followers for [`limit_age`](Self::limit_age).
    pub fn age_time(&self) -> Option<Timestamp> {
        self.parts.state.env().clock.age_time()
    }

    /// Tells a following log by what time its leader judges age. It expires tombstones and markers
    /// by no later time than the last one given, and none before the first.
    pub fn limit_age(&self, leaders_time: Timestamp) {
        self.parts.state.view().role.leaders_time = Some(leaders_time);
    }

    /// Has a replicated log that has never had a record start at `offset`, durably.
    pub fn skip_to(&self, offset: Offset) -> Result<()> {
        self.continue_from(offset, ProducerTrail::default())
    }

    /// The same for a replicated or tiered log, where the records before `offset` left these
    /// `producers`. After a crash the log may end at `offset` and still start at 0. A second call
    /// then finishes the work.
    pub fn continue_from(&self, offset: Offset, producers: ProducerTrail) -> Result<()> {
        if self.size() > 0 || self.ends().end != offset {
            self.parts.appender.skip_to(offset, producers.0)?;
        }
        if offset > Offset(0) {
            self.set_high_watermark(offset);
            self.trim(offset)?;
        }
        Ok(())
    }

    /// Removes every batch that reaches `offset`, durably, and raises the generation. Tickets and
    /// file ranges from before may then fail with [`Truncated`](super::PartitionError::Truncated).
    pub fn truncate(&self, offset: Offset) -> Result<()> {
        self.parts.truncator().truncate(offset)
    }

    /// The same, but first copies those batches to `.cut` files in the log's directory, and returns
    /// their paths.
    pub fn truncate_keeping(&self, offset: Offset) -> Result<Vec<PathBuf>> {
        self.parts.truncator().truncate_keeping(offset)
    }

    /// The leader epochs that its records have, oldest first, each with its first offset.
    pub fn epochs(&self) -> Vec<(LeaderEpoch, Offset)> {
        let view = self.parts.state.view();
        view.epochs.before(view.marks.end().offset).to_vec()
    }

    /// The epoch of the leader that wrote `offset`, or that will.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.parts.state.view().epochs.at(offset)
    }

    /// The latest epoch in this log that is not after `epoch`, and the offset where it ends.
    /// `None` if the log has not come as far as `epoch`.
    pub fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let view = self.parts.state.view();
        view.epochs.end_of(epoch, view.marks.end().offset)
    }

    /// For a caller that knows that no leader came after `latest`: derives the log's epochs afresh
    /// from its batches, and fails with the place of any batch that claims a later one.
    pub fn rebuild_epochs(&self, latest: LeaderEpoch) -> Result<()> {
        self.parts.auditor.rebuild_epochs(latest)
    }
}
