//! What the leader of a mirrored partition does with the source's answers. No sockets, no clock.
//!
//! Batches get this cluster's leader epochs, so replication treats them like any others. The log
//! therefore does not know the source's epochs. So each leader first fetches the log's last batch
//! again, and compares the two. From then on it names the source's epoch in each fetch.

use std::sync::Arc;

use chiplog_log::internal::{Appends, End, Fetch, LeaderEpoch, Marker, Patience};
use chiplog_log::{BatchError, Error, Offset, Timestamp};
use chiplog_record::{Batch, Batches, HEADER_BYTES, Header, filler};

use crate::sabotage::{SafetyRule, is_broken};
use crate::{MirrorChange, Replica};

/// Copies one partition in one leader epoch.
pub struct Copier {
    replica: Arc<Replica>,
    epoch: LeaderEpoch,
    link: Link,
    /// The source's log start offset, as far as it is known.
    source_start: Offset,
}

/// Whether the source's log continues ours.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Unchecked,
    /// The source has not shown our last batch. Its log is shorter, or just its high watermark lower.
    Doubted,
    /// The source has said that it does not.
    Denied,
    /// It does, after a batch of this epoch of the source's.
    Checked(Option<LeaderEpoch>),
}

/// What to fetch from the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ask {
    /// The fetch offset.
    pub offset: Offset,
    /// The source's epoch of the batch before that.
    pub last_epoch: Option<LeaderEpoch>,
}

/// What the source has answered.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "as in a fetch")]
pub enum SourceAnswer<'a> {
    /// The last batch may be cut short.
    Batches { bytes: &'a [u8], start: Offset, high_watermark: Offset },
    /// It has no such offset, and begins at `start`.
    OutOfRange { start: Offset },
    /// Its log does not have that epoch up to that offset.
    Diverges,
}

/// Why a partition cannot copy.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum CopyError {
    #[error(
        "the source was truncated, and no longer has the records that were copied before offset {0}"
    )]
    Truncated(Offset),
    #[error("the source has deleted offsets {first} to {last} before they were copied")]
    Deleted { first: Offset, last: Offset },
    #[error(
        "the source has compacted the records from offset {0} on, and the mirror was behind for longer than delete.retention.ms, so tombstones may be gone"
    )]
    Compacted(Offset),
    #[error(
        "the source has a batch at offset {0} in the format of Kafka before 0.11, which only `chiplog adopt` takes"
    )]
    OldFormat(Offset),
    /// Unlike the others, this is no reason to stop the partition.
    #[error(transparent)]
    Log(#[from] Error),
}

impl Copier {
    /// For the `replica` that leads in `epoch`.
    pub fn new(replica: Arc<Replica>, epoch: LeaderEpoch) -> Self {
        let is_trusted =
            replica.log().ends().end == Offset(0) || is_broken(SafetyRule::CheckMirrorSource);
        let link = if is_trusted { Link::Checked(None) } else { Link::Unchecked };
        Self { replica, epoch, link, source_start: Offset(0) }
    }

    /// The next fetch.
    pub fn ask(&self) -> Ask {
        let end = self.replica.log().ends().end;
        match self.link {
            _ if self.source_start >= end => Ask { offset: self.source_start, last_epoch: None },
            Link::Checked(last_epoch) => Ask { offset: end, last_epoch },
            Link::Doubted => Ask { offset: end, last_epoch: None },
            Link::Unchecked | Link::Denied => Ask { offset: Offset(end.0 - 1), last_epoch: None },
        }
    }

    /// Whether the source is known to continue the log.
    pub fn is_linked(&self) -> bool {
        matches!(self.link, Link::Checked(_))
    }

    /// The offset up to which the log should be trimmed, to follow the source's log start offset.
    pub fn new_log_start(&self) -> Option<Offset> {
        let ends = self.replica.log().ends();
        let start = self.source_start.min(ends.high_watermark);
        let is_ours = self.is_linked() && self.source_start <= ends.end;
        (is_ours && start > self.replica.log_start()).then_some(start)
    }

    /// Appends what is new. An answer to an earlier [`ask`](Self::ask) has no effect. Unless the
    /// source surely `has_all_tombstones` that the log lacks, a gap is an error. This waits for the disk.
    pub fn receive(
        &mut self,
        (asked, answer): (Ask, SourceAnswer<'_>),
        has_all_tombstones: bool,
        appends: &mut Appends,
    ) -> Result<(), CopyError> {
        let end = self.replica.log().ends().end;
        let (bytes, start, high_watermark) = match answer {
            _ if asked != self.ask() => return Ok(()),
            SourceAnswer::Batches { high_watermark, .. } if self.link == Link::Doubted => {
                self.link = if high_watermark < end { Link::Doubted } else { Link::Unchecked };
                return Ok(());
            }
            SourceAnswer::Batches { bytes, start, high_watermark } => {
                (bytes, start, high_watermark)
            }
            SourceAnswer::Diverges => {
                self.link = Link::Denied;
                return Ok(());
            }
            SourceAnswer::OutOfRange { start } if start > asked.offset => {
                self.source_start = start;
                return Ok(());
            }
            SourceAnswer::OutOfRange { .. } => {
                self.link = Link::Denied;
                return Err(CopyError::Truncated(end));
            }
        };
        let whole =
            Batches(bytes).take_while(|batch| !matches!(batch, Err(BatchError::Incomplete)));
        let batches: Vec<_> = whole.collect::<Result<_, _>>().map_err(Error::from)?;
        if let Some(old) = batches.iter().find(|batch| batch.header.magic < 2) {
            return Err(CopyError::OldFormat(old.header.last_offset));
        }
        let first = batches.first().map(|batch| batch.header);
        let base = first
            .map(|it| it.base_offset)
            .or((high_watermark == asked.offset).then_some(asked.offset));
        match base {
            Some(base) if end == Offset(0) => self.skip_to(base, appends)?,
            Some(base) if asked.offset > end && base > end => {
                return Err(CopyError::Deleted { first: end, last: Offset(asked.offset.0 - 1) });
            }
            Some(_) if asked.offset < end => self.check_link(first, end)?,
            Some(_) if self.link == Link::Denied => return Err(CopyError::Truncated(end)),
            Some(_) if !self.is_linked() => self.link = Link::Checked(None),
            None if self.link == Link::Denied && high_watermark < end => {
                return Err(CopyError::Truncated(end));
            }
            _ => {}
        }
        let new = &batches[usize::from(first.is_some_and(|it| it.last_offset < end))..];
        if let Some(last) = new.last().filter(|_| self.is_linked()) {
            self.check_new(new, end, has_all_tombstones)?;
            self.append(new, appends)?;
            self.link = Link::Checked(last.header.leader_epoch);
        }
        if self.is_linked() && start <= self.replica.log().ends().end {
            self.source_start = start;
        }
        Ok(())
    }

    /// Compares the log's last batch with what the source has at that offset.
    fn check_link(&mut self, theirs: Option<Header>, end: Offset) -> Result<(), CopyError> {
        let is_denied = self.link == Link::Denied;
        self.link = match theirs {
            None if !is_denied => Link::Doubted,
            // Compaction has removed it.
            Some(theirs) if theirs.base_offset >= end && !is_denied => Link::Checked(None),
            Some(theirs)
                if theirs.next_offset() == end
                    && self.last_batch(end)?.map_or(!is_denied, |ours| is_same(&ours, &theirs)) =>
            {
                Link::Checked(theirs.leader_epoch)
            }
            _ => return Err(CopyError::Truncated(end)),
        };
        Ok(())
    }

    fn check_new(
        &self,
        new: &[Batch<'_>],
        end: Offset,
        has_all_tombstones: bool,
    ) -> Result<(), CopyError> {
        let (first, last) = (new[0].header.base_offset, new[new.len() - 1].header.next_offset());
        let records: u64 = new.iter().map(|batch| batch.header.count as u64).sum();
        if first < end {
            Err(CopyError::Truncated(end))
        } else if !has_all_tombstones && end > Offset(0) && records < last.0.saturating_sub(end.0) {
            Err(CopyError::Compacted(end))
        } else {
            Ok(())
        }
    }

    /// `None` if it has left the disk.
    fn last_batch(&self, end: Offset) -> Result<Option<Header>, Error> {
        let (log, mut fetch) = (self.replica.log(), Fetch::new(Offset(end.0 - 1), 1));
        fetch.until = End::Written;
        let range = (log.ends().start < end).then(|| log.fetch(fetch)).transpose()?;
        let Some(range) = range.and_then(|fetched| fetched.batches) else { return Ok(None) };
        let mut head = [0; HEADER_BYTES];
        range.read(&mut head, Patience::Wait)?;
        Ok(Some(Header::parse(&head)?))
    }

    /// Has an empty log end at `base`. An empty batch does that, because it is replicated.
    fn skip_to(&self, base: Offset, appends: &mut Appends) -> Result<(), Error> {
        let widest = i32::MAX as u64;
        let from = if base.0 <= widest { Offset(0) } else { Offset(base.0 - 1) };
        if from < base {
            self.append(&[Batch::parse(&filler(from..base, None))?], appends)?;
        }
        Ok(())
    }

    fn append(&self, batches: &[Batch<'_>], appends: &mut Appends) -> Result<(), Error> {
        append(&self.replica, self.epoch, batches, appends)
    }
}

/// For the leader of a partition that is being promoted: aborts the open transactions. Returns the
/// change that has the partition take writes, once the ISR has everything. This waits for the disk.
pub fn conclude(
    replica: &Replica,
    epoch: LeaderEpoch,
    now: Timestamp,
) -> Result<Option<MirrorChange>, Error> {
    let (log, mut appends) = (replica.log(), Appends::default());
    if replica.lacks_history() {
        return Ok(None);
    }
    for open in log.producers().into_iter().filter(|it| it.transaction_start.is_some()) {
        let abort = Marker { committed: false, coordinator_epoch: open.coordinator_epoch.max(0) };
        let mut bytes = abort.encode(open.producer_id, open.epoch, now)?;
        chiplog_record::restamp(&mut bytes, log.ends().end, None);
        append(replica, epoch, &[Batch::parse(&bytes)?], &mut appends)?;
    }
    let (partition, leader_epoch) = (replica.id(), epoch.0);
    let finish = |Offset(end)| MirrorChange::FinishPromotion { partition, leader_epoch, end };
    Ok(replica.settled_end(epoch).map(finish))
}

fn append(
    replica: &Replica,
    epoch: LeaderEpoch,
    batches: &[Batch<'_>],
    appends: &mut Appends,
) -> Result<(), Error> {
    let appended = replica.while_leading(epoch, || appends.append_copied(replica.log(), batches));
    appended.unwrap_or_else(|| Err(Error::Closed(replica.log().name().clone())))
}

/// Compaction on either side may have taken records out of a batch, or marked its tombstones.
fn is_same(ours: &Header, theirs: &Header) -> bool {
    let is_cleaned = ours.count != theirs.count || ours.delete_horizon || theirs.delete_horizon;
    (ours.base_offset, ours.producer) == (theirs.base_offset, theirs.producer)
        && (ours.crc == theirs.crc || is_cleaned)
}
