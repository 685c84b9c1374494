//! A partition's part in transactions: admitting their batches, ending them, and finding aborts.

use std::ops::Range;

use chiplog_record::{Header, Marker, ProducerEpoch, ProducerId};

use super::view::locate;
use super::{Appends, Core, Log, Ticket};
use crate::inspect::SnapshotEntry;
use crate::segment::Aborted;
use crate::{Offset, Patience, Result};

/// What a leader knows before it asks a coordinator whether a producer may write to a log.
///
/// The transaction may end while the answer is on its way. A batch that then followed its marker
/// would begin a transaction that nobody ends, so [`Log::append_guarded`] refuses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Guard {
    /// Whether the producer's transaction is open in the log already, so that nobody need be asked.
    pub is_open: bool,
    /// What the batch's sequence number must be.
    pub sequencing: Sequencing,
    pub(crate) producer: (ProducerId, ProducerEpoch),
    pub(crate) since: Offset,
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

#[doc(hidden)]
impl Log {
    /// The first step of a transactional append. See [`Guard`].
    pub fn guard(&self, producer: ProducerId, epoch: ProducerEpoch) -> Guard {
        let writer = self.core.writer.lock();
        let is_open = writer.producers.is_in_transaction(producer, epoch);
        let (sequencing, since) = (Sequencing::default(), self.ends().end);
        Guard { is_open, sequencing, producer: (producer, epoch), since }
    }

    /// Fails with [`Error::TransactionEnded`](crate::Error::TransactionEnded) if the producer has
    /// had a marker since `guard` was taken, and if it is in a later epoch with
    /// [`Error::StaleProducer`](crate::Error::StaleProducer).
    pub fn check_guard(&self, guard: Guard) -> Result<()> {
        self.core.writer.lock().producers.check_guard(guard)
    }

    /// Like [`append_batch`](Self::append_batch), and checks `guard` in the same step.
    pub fn append_guarded(&self, batch: &[u8], guard: Guard) -> Result<Ticket> {
        Appends::default().append_batch(self, batch, Some(guard))
    }

    /// Appends the marker that commits or aborts a producer's open transaction, if it has one.
    /// Batches from before `epoch` are refused from now on.
    pub fn end_transaction(
        &self,
        producer: ProducerId,
        epoch: ProducerEpoch,
        marker: Marker,
    ) -> Result<Ticket> {
        self.append_marker((producer, epoch), marker, false)
    }

    /// The same in transaction version 2, where `epoch` is later than the transaction's. A marker
    /// that comes when the producer's next transaction is open fails with
    /// [`Error::StaleProducer`](crate::Error::StaleProducer) (KIP-1228).
    pub fn end_transaction_v2(
        &self,
        producer: ProducerId,
        epoch: ProducerEpoch,
        marker: Marker,
    ) -> Result<Ticket> {
        self.append_marker((producer, epoch), marker, true)
    }

    fn append_marker(
        &self,
        (producer, epoch): (ProducerId, ProducerEpoch),
        marker: Marker,
        is_bumped: bool,
    ) -> Result<Ticket> {
        let core = &self.core;
        let (config, now) = (core.home.config.load(), core.env().clock.time());
        let mut batch = chiplog_record::Accepted::own(marker.encode(producer, epoch, now)?)?;
        let mut writer = core.writer.lock();
        let (end, leader, generation) = core.next_place()?;
        writer.producers.check_marker((producer, epoch), marker, is_bumped)?;
        batch.place(end, leader);
        let header: &Header = batch.header();
        core.write(&mut writer, &config, now, header, Some(marker), batch.parts())?;
        core.request_commit();
        Ok(core.ticket(end..header.next_offset(), None, generation))
    }

    /// The latest state of each producer that the log remembers.
    pub fn producers(&self) -> Vec<SnapshotEntry> {
        let entries = self.core.writer.lock().producers.snapshot();
        let by_producer = entries.chunk_by(|a, b| a.producer_id == b.producer_id);
        by_producer.filter_map(<[_]>::last).copied().collect()
    }
}

impl Core {
    /// The aborted transactions that reach into `from..end()`. `end` is called only if there may
    /// be any. Only indexes are read, and only until one says that no later abort can matter.
    pub(super) fn find_aborts(
        &self,
        from: Offset,
        end: impl Fn() -> Result<Offset>,
        patience: Patience,
    ) -> Result<Vec<Aborted>> {
        let (mut found, mut next, mut offsets) = (Vec::new(), from, None::<Range<Offset>>);
        loop {
            let view = self.view.lock();
            let mut later = view.segments.iter().enumerate().skip(locate(&view.segments, next));
            let Some((index, segment)) = later.find(|(_, segment)| segment.has_aborts()) else {
                return Ok(found);
            };
            let (segment, after) = (segment.clone(), view.segments.get(index + 1).map(|s| s.base));
            drop(view);

            let wanted = next..offsets.as_ref().map_or_else(&end, |known| Ok(known.end))?;
            let (count, more) = (found.len(), segment.find_aborts(wanted.clone(), &mut found));
            offsets = Some(wanted);
            if segment.data.is_retired() {
                found.truncate(count);
                self.await_replacement(&segment, patience)?;
                continue;
            }
            match after.filter(|_| more.as_ref().is_ok_and(|&more| more)) {
                Some(after) => next = after,
                None => return more.map(|_| found),
            }
        }
    }
}
