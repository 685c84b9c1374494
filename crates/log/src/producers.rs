//! What a log remembers of each idempotent producer. No I/O, no clock.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use chiplog_record::{Header, Marker, ProducerEpoch, ProducerId, Sequence, TimestampExt};

use crate::error::PartitionError;
use crate::snapshot::SnapshotEntry;
use crate::{Aborted, Offset, Result, Timestamp};

/// How many batches a producer may have in flight, and so may send again.
const WINDOW: usize = 5;
/// A loaded producer's last write is known only by its own clock, which may be years off. So it
/// is given this long to come back in any case.
const GRACE: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Default)]
pub(crate) struct Producers {
    states: BTreeMap<ProducerId, ProducerState>,
    /// Where each open transaction begins.
    open: BTreeSet<Offset>,
    /// Whether it remembers only the producers that have a transaction open.
    is_for_aborts: bool,
}

#[derive(Debug)]
struct ProducerState {
    epoch: ProducerEpoch,
    /// The latest batches of this epoch, oldest first.
    recent: VecDeque<WrittenBatch>,
    /// The time on its latest batch or marker.
    timestamp: Timestamp,
    /// When it last wrote, by our clock. Unknown if it has not since the log was opened.
    seen: Option<Timestamp>,
    coordinator_epoch: i32,
    /// Where its open transaction begins.
    transaction: Option<Offset>,
    /// Where its latest marker is, unless that came before the snapshot that was loaded.
    marker: Option<Offset>,
}

/// What a leader knows before transaction verification, in which it asks a coordinator whether a
/// producer may write to a log.
///
/// The transaction may end while the answer is on its way. A batch that then followed its marker
/// would begin a transaction that nobody ends, so an append with this guard refuses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Guard {
    /// Whether the producer's transaction is open in the log already, so that nobody need be asked.
    pub is_open: bool,
    /// What the batch's sequence number must be.
    pub sequencing: Sequencing,
    producer: (ProducerId, ProducerEpoch),
    since: Offset,
}

impl Guard {
    /// For a batch outside any transaction, of which only the [`Sequencing`] is to be chosen.
    pub fn plain(producer: ProducerId, epoch: ProducerEpoch) -> Self {
        let (sequencing, since) = (Sequencing::default(), Offset(u64::MAX));
        Self { is_open: false, sequencing, producer: (producer, epoch), since }
    }
}

/// How a producer numbers its batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sequencing {
    /// Each follows the last. A log that has forgotten the producer takes any.
    #[default]
    Continuing,
    /// The same, but such a log takes only 0, as when each transaction has an epoch of its own.
    FromZero,
    /// Not at all: a coordinator writes them on its behalf.
    Unnumbered,
}

/// A batch that is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WrittenBatch {
    last_sequence: Sequence,
    last_offset: Offset,
    delta: i32,
    pub timestamp: Timestamp,
}

impl WrittenBatch {
    pub fn offsets(&self) -> Range<Offset> {
        Offset(self.last_offset.0.saturating_sub(self.delta as u64))..self.last_offset.next()
    }
}

/// A transaction began or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TransactionEvent {
    pub first: Offset,
    /// Where its marker is, once it has one.
    pub marker: Option<Offset>,
    pub aborted: Option<Aborted>,
}

/// The batches that producer state would be rebuilt from, and that so outlive their records.
pub(crate) struct Landmarks {
    pub last_offsets: HashSet<Offset>,
    /// The producers whose current epoch only markers tell of.
    epochs: HashSet<(ProducerId, ProducerEpoch)>,
}

impl Landmarks {
    pub fn contains(&self, batch: &Header) -> bool {
        let marked = batch.producer.filter(|_| batch.control);
        self.last_offsets.contains(&batch.last_offset)
            || marked.is_some_and(|producer| self.epochs.contains(&(producer.id, producer.epoch)))
    }
}

impl ProducerState {
    fn new(epoch: ProducerEpoch) -> Self {
        let (recent, timestamp) = (VecDeque::with_capacity(1), Timestamp(-1));
        Self {
            epoch,
            recent,
            timestamp,
            seen: None,
            coordinator_epoch: -1,
            transaction: None,
            marker: None,
        }
    }

    fn remember(&mut self, batch: WrittenBatch) {
        if self.recent.len() == WINDOW {
            self.recent.pop_front();
        }
        self.recent.push_back(batch);
    }
}

impl Producers {
    /// One that is only good for finding out which transactions were aborted, and needs little memory.
    pub fn for_aborts(mut self) -> Self {
        self.states.retain(|_, state| state.transaction.is_some());
        Self { is_for_aborts: true, ..self }
    }

    pub fn count(&self) -> usize {
        self.states.len()
    }

    /// Forgets up to so many, none of them in a transaction. The half that wrote last stays, since
    /// those may be about to retry. Of the others, those that wrote only once are forgotten first, oldest first.
    pub fn shed(&mut self, count: usize) {
        let idle = self.states.iter().filter(|(_, state)| state.transaction.is_none());
        let mut ranks = Vec::from_iter(idle.map(|(&id, state)| {
            let last = state.recent.back().map(|batch| batch.last_offset).max(state.marker);
            (state.recent.len() > 1, last, id)
        }));
        let older = ranks.len() / 2;
        let Some(final_rank) = count.min(older).checked_sub(1) else { return };
        let (ranks, ..) = ranks.select_nth_unstable_by_key(older, |&(_, last, _)| last);
        ranks.select_nth_unstable(final_rank);
        ranks[..=final_rank].iter().for_each(|(.., id)| _ = self.states.remove(id));
    }

    /// Decides whether a leader may append `batch`. Returns the original of a retry. The batches
    /// before `inherited` were written to another topic, so their sequences mean nothing here.
    pub fn check(
        &self,
        batch: &Header,
        guard: Option<Guard>,
        inherited: Offset,
    ) -> Result<Option<WrittenBatch>> {
        let Some(sent) = batch.producer else { return Ok(None) };
        guard.map_or(Ok(()), |guard| self.check_guard(guard))?;
        let sequencing = guard.map(|guard| guard.sequencing).unwrap_or_default();
        let is_own = |written: &&WrittenBatch| written.last_offset >= inherited;
        let has_written = |known: &&ProducerState| known.recent.back().is_none_or(|w| is_own(&w));
        let expected = match self.in_epoch(sent.id, sent.epoch)?.filter(has_written) {
            _ if sequencing == Sequencing::Unnumbered => sent.sequence,
            // It may have expired here, or have written to an earlier topic of this name.
            None if sequencing == Sequencing::Continuing => sent.sequence,
            None => Sequence(0),
            Some(known) if known.transaction.is_some() && !batch.transactional => {
                return Err(PartitionError::OutsideTransaction(sent.id).into());
            }
            Some(known) if sent.epoch > known.epoch => Sequence(0),
            Some(known) => {
                let delta = batch.last_offset_delta();
                let same = |w: &&WrittenBatch| {
                    (w.last_sequence, w.delta) == (sent.sequence.plus(delta), delta)
                };
                if let Some(original) = known.recent.iter().filter(is_own).find(same) {
                    return Ok(Some(*original));
                }
                known.recent.back().map_or(Sequence(0), |last| last.last_sequence.plus(1))
            }
        };
        if sent.sequence != expected {
            return Err(PartitionError::OutOfSequence {
                producer: sent.id,
                got: sent.sequence,
                expected,
            }
            .into());
        }
        Ok(None)
    }

    pub fn check_guard(&self, Guard { producer: (id, epoch), since, .. }: Guard) -> Result<()> {
        match self.in_epoch(id, epoch)? {
            Some(known) if known.marker >= Some(since) => {
                Err(PartitionError::TransactionEnded(id).into())
            }
            _ => Ok(()),
        }
    }

    /// What is known of a producer, unless that is from a later epoch.
    fn in_epoch(&self, id: ProducerId, epoch: ProducerEpoch) -> Result<Option<&ProducerState>> {
        match self.states.get(&id) {
            Some(known) if epoch < known.epoch => Err(PartitionError::StaleProducer {
                producer: id,
                got: epoch,
                current: known.epoch,
            }
            .into()),
            known => Ok(known),
        }
    }

    /// Decides whether a leader may append `marker`. If its epoch `is_bumped`, it ends a transaction
    /// of an earlier epoch, so one that is open in its own epoch is the producer's next.
    pub fn check_marker(
        &self,
        (id, epoch): (ProducerId, ProducerEpoch),
        marker: Marker,
        is_bumped: bool,
    ) -> Result<()> {
        // The last epoch cannot be bumped, so Kafka ends a transaction of that epoch in it.
        let is_bumped = is_bumped && epoch.0 < i16::MAX;
        match self.in_epoch(id, epoch)? {
            Some(known) if is_bumped && known.epoch == epoch && known.transaction.is_some() => {
                let got = ProducerEpoch(epoch.0.saturating_sub(1));
                Err(PartitionError::StaleProducer { producer: id, got, current: epoch }.into())
            }
            Some(known) if marker.coordinator_epoch < known.coordinator_epoch => {
                let (got, current) = (marker.coordinator_epoch, known.coordinator_epoch);
                Err(PartitionError::StaleCoordinator { producer: id, got, current }.into())
            }
            _ => Ok(()),
        }
    }

    /// A guard for the producer, in a log that ends at `end`.
    pub fn guard(&self, id: ProducerId, epoch: ProducerEpoch, end: Offset) -> Guard {
        let is_open = |known: &ProducerState| known.epoch == epoch && known.transaction.is_some();
        let is_open = self.states.get(&id).is_some_and(is_open);
        Guard { is_open, sequencing: Sequencing::default(), producer: (id, epoch), since: end }
    }

    /// Records a batch that is in the log. `seen` is the time, unless the batch is being replayed.
    pub fn record(
        &mut self,
        batch: &Header,
        marker: Option<Marker>,
        seen: Option<Timestamp>,
    ) -> Option<TransactionEvent> {
        let sent = batch.producer.filter(|_| batch.transactional || !self.is_for_aborts)?;
        let state = self.states.entry(sent.id).or_insert_with(|| ProducerState::new(sent.epoch));
        if state.epoch != sent.epoch {
            state.epoch = sent.epoch;
            state.recent.clear();
        }
        state.timestamp = Timestamp(Timestamp::raw(batch.max_timestamp));
        state.seen = seen;
        if batch.control {
            let (Marker { committed, coordinator_epoch }, at) = (marker?, batch.last_offset);
            (state.coordinator_epoch, state.marker) = (coordinator_epoch, Some(at));
            let first = state.transaction.take();
            if self.is_for_aborts {
                self.states.remove(&sent.id);
            }
            let first = first?;
            self.open.remove(&first);
            let stable = self.open.first().copied().unwrap_or(at.next());
            let aborted = Aborted { producer: sent.id, first, marker: at, stable };
            return Some(TransactionEvent {
                first,
                marker: Some(at),
                aborted: (!committed).then_some(aborted),
            });
        }
        let delta = batch.last_offset_delta();
        let (last_sequence, last_offset) = (sent.sequence.plus(delta), batch.last_offset);
        state.remember(WrittenBatch {
            last_sequence,
            last_offset,
            delta,
            timestamp: state.timestamp,
        });
        let begins = batch.transactional && state.transaction.is_none();
        begins.then(|| {
            let first = *state.transaction.insert(batch.base_offset);
            self.open.insert(first);
            TransactionEvent { first, marker: None, aborted: None }
        })
    }

    /// For a batch that was just recorded. A producer of another topic is remembered only while its
    /// transaction is open, because one of this topic's may have the same id.
    pub fn forget_if_before(&mut self, batch: &Header, inherited: Offset) {
        if let Some(sent) = batch.producer.filter(|_| batch.last_offset < inherited)
            && self.states.get(&sent.id).is_some_and(|state| state.transaction.is_none())
        {
            self.states.remove(&sent.id);
        }
    }

    /// Where each open transaction begins.
    pub fn open_transactions(&self) -> impl Iterator<Item = Offset> {
        self.open.iter().copied()
    }

    pub fn open_writers(&self) -> impl Iterator<Item = ProducerId> {
        self.states.iter().filter_map(|(&id, state)| state.transaction.map(|_| id))
    }

    pub fn landmarks(&self) -> Landmarks {
        let latest = self.states.values().filter_map(|state| state.recent.back());
        let silent = self.states.iter().filter(|(_, state)| state.recent.is_empty());
        Landmarks {
            last_offsets: latest.map(|batch| batch.last_offset).collect(),
            epochs: silent.map(|(&id, state)| (id, state.epoch)).collect(),
        }
    }

    /// Forgets producers that have been silent for `limit`, in a log that was `opened` then.
    pub fn expire(&mut self, now: Timestamp, opened: Timestamp, limit: Duration) {
        self.states.retain(|_, state| {
            let loaded = || state.timestamp.plus(limit).max(opened.plus(GRACE.min(limit)));
            state.transaction.is_some()
                || now < state.seen.map_or_else(loaded, |seen| seen.plus(limit))
        });
    }

    /// Forgets the producers that `later` has forgotten, unless they have a transaction open here.
    pub fn forget_like(&mut self, later: &Self) {
        self.states
            .retain(|id, state| state.transaction.is_some() || later.states.contains_key(id));
    }

    /// One entry for each remembered batch, oldest first.
    ///
    /// Kafka writes only the last, so after a restart it takes a retry of an earlier one for a gap,
    /// and the producer may then write it twice. When Kafka loads ours, the last entry wins.
    pub fn snapshot(&self) -> Vec<SnapshotEntry> {
        let mut entries = Vec::new();
        for (&id, state) in &self.states {
            let entry = SnapshotEntry {
                producer_id: id,
                epoch: state.epoch,
                last_sequence: Sequence(-1),
                last_offset: None,
                offset_delta: 0,
                timestamp: state.timestamp,
                coordinator_epoch: state.coordinator_epoch,
                transaction_start: state.transaction,
            };
            entries.extend(state.recent.iter().map(|batch| SnapshotEntry {
                last_sequence: batch.last_sequence,
                last_offset: Some(batch.last_offset),
                offset_delta: batch.delta,
                timestamp: batch.timestamp,
                ..entry
            }));
            match entries.last_mut() {
                Some(last) if last.producer_id == id => last.timestamp = state.timestamp,
                _ => entries.push(entry),
            }
        }
        entries
    }

    pub fn restore(entries: &[SnapshotEntry]) -> Self {
        let mut producers = Self::default();
        for entry in entries {
            let state = producers
                .states
                .entry(entry.producer_id)
                .or_insert(ProducerState::new(entry.epoch));
            let &SnapshotEntry { last_sequence, offset_delta: delta, timestamp, .. } = entry;
            if let Some(last_offset) = entry.last_offset {
                state.remember(WrittenBatch { last_sequence, last_offset, delta, timestamp });
            }
            state.timestamp = timestamp;
            state.coordinator_epoch = entry.coordinator_epoch;
            state.transaction = entry.transaction_start;
        }
        producers.open = producers.states.values().filter_map(|state| state.transaction).collect();
        producers
    }
}
