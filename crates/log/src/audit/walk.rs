//! Walking over a segment that may be damaged, and finding the next intact batch after each fault.

use std::ops::Range;

use chiplog_record::{HEADER_BYTES, Header, Marker, claims, restamp};

use super::Subject;
use crate::fs::{Disk, Mode};
use crate::segment::{MISPLACED, STRIDE, Scan, is_runway};
use crate::{BatchError, Error, LeaderEpoch, Offset, Position, Result};

/// The search for a batch reads this much at a time.
const WINDOW: usize = 64 << 10;
/// No batch is larger than a request can be.
pub(crate) const LARGEST_BATCH: usize = 128 << 20;

pub(crate) enum Step {
    Batch { header: Header, position: Position, marker: Option<Marker> },
    Damage(DamagedRange),
}

/// Bytes between intact batches that are none themselves.
#[derive(Clone, Debug)]
pub(crate) struct DamagedRange {
    pub bytes: Range<Position>,
    /// What lies between its neighbours. Compaction may have taken some of that before.
    pub offsets: Range<Offset>,
    /// The epoch that its first batch should have.
    pub epoch: Option<LeaderEpoch>,
    /// Whether it reaches the end of the segment.
    pub is_last: bool,
    /// Whether it could be the zeros that a busy segment ends in.
    pub is_runway: bool,
    pub error: Error,
}

pub(crate) struct Walk {
    pub subject: Subject,
    /// An empty segment needs no file.
    scan: Option<Scan>,
    pub position: Position,
    /// The offset after the batch before, and that batch's epoch.
    expected: Offset,
    epoch: Option<Option<LeaderEpoch>>,
    pub contradicts_epochs: bool,
}

impl Walk {
    pub fn new(disk: &Disk, subject: Subject) -> Result<Self> {
        let file = (subject.size > Position(0))
            .then(|| disk.open(&subject.path, Mode::Read))
            .transpose()?;
        let scan = file.map(|file| Scan::in_any_order(file.into(), Position(0)..subject.size));
        Ok(Self {
            scan,
            position: Position(0),
            expected: subject.base,
            epoch: None,
            contradicts_epochs: false,
            subject,
        })
    }

    pub fn next(&mut self) -> Result<Option<Step>> {
        let Some(mut scan) = self.scan.take_if(|_| self.position < self.subject.size) else {
            return Ok(None);
        };
        let step = self.step(&mut scan);
        self.scan = Some(scan);
        step.map(Some)
    }

    fn step(&mut self, scan: &mut Scan) -> Result<Step> {
        let position = self.position;
        let (error, skip) = match intact_at(scan, position) {
            Ok((header, marker)) => {
                let after = header_at(scan, position + header.size)?;
                match self.misfit(&header, after.as_ref()) {
                    Some(fault) => (scan.damage(fault), header.size),
                    None if self.subject.has_shrunk && header.base_offset > self.expected => {
                        (scan.damage(MISPLACED), 0)
                    }
                    None => {
                        self.accept(&header);
                        return Ok(Step::Batch { header, position, marker });
                    }
                }
            }
            Err(error @ Error::Damaged { .. }) => (error, self.damaged_size(scan)?.unwrap_or(1)),
            Err(error) => return Err(error),
        };
        let found = self.search(scan, position + skip)?;
        let (stop, end) = found
            .map_or((self.subject.size, self.subject.end), |(at, next)| (at, next.base_offset));
        let epoch =
            self.witness(self.expected).or(self.epoch).or(found.map(|(_, next)| next.leader_epoch));
        let offsets = self.expected..end.max(self.expected);
        (self.position, self.expected) = (stop, offsets.end);
        Ok(Step::Damage(DamagedRange {
            bytes: position..stop,
            offsets,
            epoch: epoch.flatten(),
            is_last: found.is_none(),
            is_runway: found.is_none() && is_runway(&scan.file, position..stop, STRIDE)?,
            error,
        }))
    }

    fn accept(&mut self, header: &Header) {
        (self.position, self.expected) = (self.position + header.size, header.next_offset());
        if self.has_epoch(header) && self.epoch <= Some(header.leader_epoch) {
            self.epoch = Some(header.leader_epoch);
            let said = self.witness(header.base_offset).filter(|_| header.leader_epoch.is_some());
            self.contradicts_epochs |= said.is_some_and(|said| said != header.leader_epoch);
        }
    }

    fn has_epoch(&self, header: &Header) -> bool {
        header.magic == 2 && header.last_offset >= self.subject.start
    }

    /// What the epoch checkpoint says of `offset`, if it must know.
    fn witness(&self, offset: Offset) -> Option<Option<LeaderEpoch>> {
        self.subject.witnessed.contains(&offset).then(|| self.subject.epochs.at(offset))
    }

    /// No batch here reaches this offset.
    fn limit(&self) -> Offset {
        let widest = Offset(self.subject.base.0 + i32::MAX as u64 + 1);
        self.subject.next.map_or(widest, |next| next.min(widest))
    }

    /// What is wrong with the fields of `header` that no CRC covers, judging by its neighbours.
    fn misfit(&self, header: &Header, after: Option<&Header>) -> Option<BatchError> {
        // One that has jumped ahead overlaps the next, which it would not if it followed on.
        let (following, span) =
            (after.map_or(self.subject.end, |next| next.base_offset), header.last_offset_delta());
        let has_jumped =
            (self.expected.0 + span as u64 + 1..header.next_offset().0).contains(&following.0);
        if has_jumped || header.base_offset < self.expected || header.next_offset() > self.limit() {
            return Some(MISPLACED);
        }
        let after = after.filter(|next| next.magic == 2).map(|next| next.leader_epoch);
        (self.has_epoch(header) && self.is_stray_epoch(header, after))
            .then_some(BatchError::Header("leader epoch"))
    }

    fn is_stray_epoch(&self, header: &Header, after: Option<Option<LeaderEpoch>>) -> bool {
        let (own, before, said) =
            (Some(header.leader_epoch), self.epoch, self.witness(header.base_offset));
        if [before, after, said].contains(&own) {
            return false;
        }
        let is_out_of_order = own < before || (after.is_some() && (before..own).contains(&after));
        // If the checkpoint has its epoch just beside it, the checkpoint is as likely to be off.
        let beside = [Offset(header.base_offset.0.saturating_sub(1)), header.next_offset()];
        let is_beside = beside
            .into_iter()
            .filter_map(|offset| self.subject.epochs.at(offset))
            .any(|epoch| Some(epoch) == header.leader_epoch);
        let is_outvoted =
            before == said || after == said || header.leader_epoch > self.subject.epochs.latest();
        is_out_of_order || (said.flatten().is_some() && is_outvoted && !is_beside)
    }

    /// The size of the damaged batch here, if what follows bears it out. A search inside it could
    /// find a batch that is only some record's value.
    fn damaged_size(&self, scan: &mut Scan) -> Result<Option<usize>> {
        let (base, size) = claims(scan.peek(self.position, HEADER_BYTES)?);
        let following = match size.map(|size| self.position + size) {
            Some(stop) if stop == self.subject.size => Some(self.subject.end),
            Some(stop) if stop < self.subject.size => {
                header_at(scan, stop)?.map(|next| next.base_offset)
            }
            _ => None,
        };
        if following.is_some()
            && following == header_at(scan, self.position)?.map(|own| own.next_offset())
        {
            return Ok(size);
        }
        // If the CRC holds for no other size, the damage is not in the length.
        let is_batch = base.is_some_and(|base| (self.expected..self.limit()).contains(&base));
        let by_crc = if is_batch { self.size_by_crc(scan)? } else { None };
        Ok(by_crc.or(following.and(size)))
    }

    /// The size with which the CRC of the damaged batch here holds, if there is one.
    fn size_by_crc(&self, scan: &mut Scan) -> Result<Option<usize>> {
        let (mut from, mut tries) = (self.position + 1, 64);
        while tries > 0 {
            let found = self.search(scan, from)?;
            let stop = found.map_or(self.subject.size, |(at, _)| at);
            let size = self.position.until(stop);
            // A record goes on after its value, so no batch inside this one ends where it does.
            if stop > from && size <= LARGEST_BATCH {
                if restamp(&mut scan.peek(self.position, size)?.to_vec(), self.expected, None)
                    .is_some()
                {
                    return Ok(Some(size));
                }
                tries -= 1;
            }
            let Some((_, header)) = found.filter(|_| size <= LARGEST_BATCH) else { break };
            from = stop + header.size;
        }
        Ok(None)
    }

    /// The first intact batch from `from` on that can come after a lost one.
    fn search(&self, scan: &mut Scan, mut from: Position) -> Result<Option<(Position, Header)>> {
        let fits = |header: Header| {
            header.base_offset > self.expected && header.next_offset() <= self.limit()
        };
        while from < self.subject.size {
            let bytes = scan.peek(from, WINDOW + HEADER_BYTES)?;
            let (count, is_blank) = (bytes.len().min(WINDOW), bytes.iter().all(|&byte| byte == 0));
            let Some(found) = (0..count)
                .take_while(|_| !is_blank)
                .find(|&at| Header::parse(&bytes[at..]).is_ok_and(fits))
            else {
                from = from + count;
                continue;
            };
            match intact_at(scan, from + found) {
                Ok((header, _)) => return Ok(Some((from + found, header))),
                Err(Error::Damaged { .. }) => from = from + found + 1,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

fn header_at(scan: &mut Scan, position: Position) -> Result<Option<Header>> {
    Ok(Header::parse(scan.peek(position, HEADER_BYTES)?).ok())
}

/// Leaves `scan` on the batch at `position`, which lies before its end.
fn intact_at(scan: &mut Scan, position: Position) -> Result<(Header, Option<Marker>)> {
    scan.jump(position);
    let header = scan.next()?.ok_or_else(|| scan.damage(BatchError::Incomplete))?;
    scan.verify(&header)?;
    let marker =
        if header.control { scan.with_unchecked_batch(|batch| batch.marker())? } else { None };
    Ok((header, marker))
}
