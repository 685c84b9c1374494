//! What one pass of compaction does to each batch.
//!
//! The pass first reads the dirty part, and learns which of its records are superseded. After that,
//! a dirty batch is decompressed again only if some of it stays and some is dropped. A batch in the clean
//! part is decompressed once, to look its keys up. `spill.rs` takes over if the keys do not fit in memory.

use std::ops::Range;
use std::sync::Arc;

use chiplog_record::{Batch, Codec, Header, RecordRef, Records, Thinned};

use super::bitmap::Doomed;
use super::keys::{Digest, KeyHasher, Keys, TableFull};
use super::runs::Pace;
use super::spill::{CleanFates, Spill};
use super::{Survey, TransactionOutcomes};
use crate::producers::Landmarks;
use crate::segment::Scan;
use crate::{Aborted, BatchError, LogConfig, Offset, Result, Timestamp};

/// How many keys are looked up together.
const GROUP: usize = 32;

pub(crate) enum BatchEdit {
    Keep,
    Drop,
    /// It has no records. That is no reason to rewrite its segment, and no reason to copy it.
    Needless,
    Replace(Vec<u8>),
}

pub(crate) struct Sieve {
    config: Arc<LogConfig>,
    now: Timestamp,
    /// When the tombstones and markers expire that this pass is the first to see.
    horizon: Timestamp,
    hasher: KeyHasher,
    /// `None` once the keys have gone to a [`Spill`], which then leaves `clean_fates`.
    keys: Option<Keys>,
    clean_fates: Option<CleanFates>,
    /// Of the dirty part, by place.
    doomed: Doomed,
    /// The offsets whose keys have been learned. Whatever comes later is left alone.
    learned: Range<Offset>,
    /// The last offsets of the learned batches that hold a tombstone, in order.
    with_tombstones: Vec<Offset>,
    most_with_tombstones: usize,
    /// The batches that must outlive their records, as bare headers.
    landmarks: Landmarks,
    /// Must be set before a transactional batch is learned or judged.
    pub outcomes: Option<TransactionOutcomes>,
    buffer: Vec<u8>,
    fates: Vec<bool>,
}

impl Sieve {
    /// For a pass that will get at most as far as `end`, and begins on this `date`.
    pub fn new(
        survey: &Survey,
        end: Offset,
        memory: usize,
        mut landmarks: Landmarks,
        date: Timestamp,
    ) -> std::io::Result<Self> {
        let start = survey.dirty_start().min(end);
        // Without the batch that ends what they can read, consumers could never reach that end.
        landmarks.last_offsets.extend(survey.compactable.0.checked_sub(1).map(Offset));
        let offsets = (end.0 - start.0).min(i32::MAX as u64 - 8) as usize;
        let bitmap = (memory / 4).min(offsets / 8 + 1);
        Ok(Self {
            config: survey.config.clone(),
            now: survey.horizon,
            horizon: date.max(survey.now).plus(survey.config.tombstone_retention),
            hasher: KeyHasher::new(),
            keys: Some(Keys::new(memory - memory / 32 - bitmap, offsets)?),
            clean_fates: None,
            doomed: Doomed::new(bitmap)?,
            learned: start..start,
            with_tombstones: Vec::new(),
            // A vector can be twice as large as what it holds.
            most_with_tombstones: (memory / 32 / size_of::<Offset>() / 2).max(1),
            landmarks,
            outcomes: None,
            buffer: Vec::new(),
            fates: Vec::new(),
        })
    }

    /// The offset up to which keys are known.
    pub fn end(&self) -> Offset {
        self.learned.end
    }

    /// Records that there are no more records before `end`.
    pub fn reach(&mut self, end: Offset) {
        self.learned.end = self.learned.end.max(end);
    }

    /// Learns the keys of the next dirty batch. Returns false if memory ran out first.
    pub fn learn(&mut self, batch: Batch<'_>) -> Result<bool, BatchError> {
        if batch.header.control || self.abort_of(&batch.header).is_some() {
            self.reach(batch.header.next_offset());
            return Ok(true);
        }
        if self.with_tombstones.len() == self.most_with_tombstones {
            return Ok(false);
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        let mut has_tombstone = false;
        let complete = in_groups(
            self,
            batch.records(&mut buffer)?,
            |_| true,
            |sieve, record, digest| {
                if record.offset < sieve.learned.end {
                    return true;
                }
                // Offsets may have a gap wider than the bitmap. The next pass starts beyond it.
                sieve.learned.end = record.offset;
                let Some(place) = sieve.place(record.offset) else { return false };
                let lasting = sieve.config.internal.lasting_keys;
                if lasting.zip(record.key).is_some_and(|(prefix, key)| key.starts_with(&prefix)) {
                    return true;
                }
                let doomed = match digest.zip(sieve.keys.as_mut()).map(|(d, k)| k.insert(d, place))
                {
                    Some(Ok(superseded)) => superseded,
                    Some(Err(TableFull)) => return false,
                    None => Some(place),
                };
                doomed.into_iter().for_each(|place| sieve.doomed.insert(place));
                has_tombstone |= digest.is_some() && record.value.is_none();
                true
            },
        )?;
        self.buffer = buffer;
        self.with_tombstones.extend(has_tombstone.then_some(batch.header.last_offset));
        if complete {
            self.reach(batch.header.next_offset());
        }
        Ok(complete)
    }

    /// Whether [`learn`](Self::learn) could go on after [`spill`](Self::spill).
    pub fn is_table_full(&self) -> bool {
        self.keys.as_ref().is_some_and(Keys::is_full)
    }

    /// Moves the keys that it has learned to the disk. It must later [`resolve`](Self::resolve) them.
    pub fn spill(&mut self, spill: &mut Spill, pace: Pace<'_>) -> Result<()> {
        self.keys.as_mut().map_or(Ok(()), |keys| spill.take(keys, pace))
    }

    /// Spills the last keys of the dirty part, and frees their memory for the clean part.
    pub fn spill_last(&mut self, spill: &mut Spill, pace: Pace<'_>) -> Result<()> {
        self.keys.take().map_or(Ok(()), |mut keys| spill.take(&mut keys, pace))
    }

    /// Has `spill` learn the clean batch that `scan` stands on, in the segment with this `base`.
    pub fn learn_clean(
        &mut self,
        spill: &mut Spill,
        (base, scan): (Offset, &mut Scan),
        pace: Pace<'_>,
    ) -> Result<()> {
        spill.make_room(pace)?;
        scan.with_batch(|batch| spill.learn_clean(base, batch, (self.hasher, &mut self.buffer)))
    }

    pub fn resolve(&mut self, spill: Spill, pace: Pace<'_>) -> Result<()> {
        self.clean_fates = Some(spill.resolve(&mut self.doomed, pace)?);
        Ok(())
    }

    /// Each batch of the segment with this `base` is about to be judged, in order.
    pub fn begin_segment(&mut self, base: Offset) {
        self.clean_fates.iter_mut().for_each(|fates| fates.begin_segment(base));
    }

    /// Decides about the batch that `scan` stands on.
    pub fn judge(&mut self, header: &Header, scan: &mut Scan) -> Result<BatchEdit> {
        let ordinals = self.clean_fates.as_mut().and_then(|fates| fates.next_batch(header));
        let outcomes = self.outcomes.as_mut().filter(|_| header.transactional);
        let is_spent = outcomes.is_some_and(|outcomes| outcomes.is_spent_marker(header));
        if header.transactional && self.is_needless(header) {
            // As long as it is there, its marker must be too.
            Ok(BatchEdit::Drop)
        } else if header.control {
            self.judge_marker(header, is_spent, scan)
        } else if self.abort_of(header).is_some() && header.count > 0 {
            Ok(self.discard(header)?)
        } else {
            match self.judge_by_header(header, ordinals.clone()) {
                Some(edit) => Ok(edit),
                None => scan.with_batch(|batch| self.judge_by_records(batch, ordinals)),
            }
        }
    }

    /// The aborted transaction that a batch or a marker belongs to.
    pub fn abort_of(&self, header: &Header) -> Option<Aborted> {
        self.outcomes.as_ref()?.abort_of(header)
    }

    /// A marker outlives its transaction as a tombstone outlives its key: a consumer that has read
    /// some of the transaction must still find its end.
    fn judge_marker(&self, header: &Header, is_spent: bool, scan: &mut Scan) -> Result<BatchEdit> {
        match header.horizon() {
            _ if !is_spent || header.count == 0 || header.last_offset >= self.learned.end => {
                Ok(BatchEdit::Keep)
            }
            Some(horizon) if horizon <= self.now => Ok(self.discard(header)?),
            Some(_) => Ok(BatchEdit::Keep),
            None => scan.with_batch(|batch| {
                let mut dated = Thinned::new(header, header.base_offset, Some(self.horizon));
                batch.records(&mut Vec::new())?.try_for_each(|record| dated.keep(record?))?;
                dated.finish(Codec::None.into()).map(BatchEdit::Replace)
            }),
        }
    }

    fn discard(&self, header: &Header) -> Result<BatchEdit, BatchError> {
        if !self.landmarks.contains(header) {
            return Ok(BatchEdit::Drop);
        }
        Thinned::new(header, header.base_offset, None)
            .finish(Codec::None.into())
            .map(BatchEdit::Replace)
    }

    /// Whether the batch has no records, and no other reason to stay.
    pub fn is_needless(&self, header: &Header) -> bool {
        header.count == 0
            && header.last_offset < self.learned.end
            && !self.landmarks.contains(header)
    }

    /// `ordinals` are those of a clean batch, if the keys were spilled.
    fn judge_by_header(&self, header: &Header, ordinals: Option<Range<u32>>) -> Option<BatchEdit> {
        let Range { start, end } = self.learned;
        let is_landmark = self.landmarks.contains(header);
        if header.magic < 2 {
            None
        } else if header.base_offset >= end {
            Some(BatchEdit::Keep)
        } else if header.count == 0 {
            Some(if self.is_needless(header) { BatchEdit::Needless } else { BatchEdit::Keep })
        } else if header.last_offset < start {
            let has_expired = header.horizon().is_some_and(|horizon| horizon <= self.now);
            let may_be_superseded = match self.clean_fates.as_ref().zip(ordinals) {
                Some((fates, ordinals)) => fates.doomed.count_in(ordinals) > 0,
                None => self.keys.as_ref().is_some_and(|keys| !keys.is_empty()),
            };
            (!may_be_superseded && !has_expired).then_some(BatchEdit::Keep)
        } else if header.base_offset >= start && header.last_offset < end {
            let places = self.place(header.base_offset)?..self.place(header.last_offset)? + 1;
            match self.doomed.count_in(places) {
                0 if self.with_tombstones.binary_search(&header.last_offset).is_err() => {
                    Some(BatchEdit::Keep)
                }
                doomed if doomed == header.count as usize && !is_landmark => Some(BatchEdit::Drop),
                _ => None,
            }
        } else {
            None
        }
    }

    fn judge_by_records(
        &mut self,
        batch: Batch<'_>,
        mut ordinals: Option<Range<u32>>,
    ) -> Result<BatchEdit, BatchError> {
        let (header, mut buffer) = (&batch.header, std::mem::take(&mut self.buffer));
        let records = batch.records(&mut buffer)?;
        let (mut base, mut has_tombstone) = (header.base_offset, false);
        // A tombstone's time runs only once all that it supersedes is gone.
        let whole = header.last_offset < self.learned.end;
        let has_expired = whole && header.horizon().is_some_and(|horizon| horizon <= self.now);
        let (start, has_table) = (self.learned.start, self.keys.is_some());
        self.fates.clear();
        in_groups(
            self,
            records.clone(),
            |offset| offset < start && has_table,
            |sieve, record, digest| {
                let ordinal = ordinals.as_mut().and_then(Range::next);
                let doomed = match sieve.place(record.offset) {
                    _ if record.offset >= sieve.learned.end => false,
                    _ if record.key.is_none() || (has_expired && record.value.is_none()) => true,
                    Some(place) => sieve.doomed.contains(place),
                    None => sieve.is_clean_superseded(digest, ordinal),
                };
                has_tombstone |= !doomed && record.value.is_none();
                base = base.min(record.offset);
                sieve.fates.push(!doomed);
                true
            },
        )?;

        let new_horizon = whole.then_some(self.horizon);
        let horizon = header.horizon().or(new_horizon).filter(|_| has_tombstone);
        let untouched =
            !self.fates.contains(&false) && (horizon.is_none() || header.delete_horizon);
        let edit = if untouched && header.magic == 2 {
            BatchEdit::Keep
        } else if self.fates.contains(&true) || self.landmarks.contains(header) {
            let mut thinned = Thinned::new(header, base, horizon);
            records
                .zip(&self.fates)
                .filter(|(_, stays)| **stays)
                .try_for_each(|(record, _)| thinned.keep(record?))?;
            BatchEdit::Replace(thinned.finish(self.config.compression_with(header.codec))?)
        } else {
            BatchEdit::Drop
        };
        self.buffer = buffer;
        Ok(edit)
    }

    fn is_clean_superseded(&self, digest: Option<Digest>, ordinal: Option<u32>) -> bool {
        self.keys.as_ref().zip(digest).is_some_and(|(keys, digest)| keys.contains(digest))
            || self.clean_fates.as_ref().zip(ordinal).is_some_and(|(f, at)| f.doomed.contains(at))
    }

    fn place(&self, offset: Offset) -> Option<u32> {
        offset
            .0
            .checked_sub(self.learned.start.0)
            .filter(|&place| place < self.doomed.places())
            .map(|place| place as u32)
    }
}

/// Visits each record, with its key's digest if its offset is `wanted`, until `visit` returns false.
/// Returns whether all were visited.
fn in_groups(
    sieve: &mut Sieve,
    mut records: Records<'_>,
    wanted: impl Fn(Offset) -> bool,
    mut visit: impl FnMut(&mut Sieve, &RecordRef<'_>, Option<Digest>) -> bool,
) -> Result<bool, BatchError> {
    let mut group = Vec::with_capacity(GROUP);
    loop {
        group.clear();
        for record in records.by_ref().take(GROUP) {
            let record = record?;
            group.push((
                record,
                record.key.filter(|_| wanted(record.offset)).map(|key| sieve.hasher.digest(key)),
            ));
        }
        sieve
            .keys
            .iter()
            .for_each(|keys| keys.warm(group.iter().filter_map(|(_, digest)| *digest)));
        let all = group.iter().all(|(record, digest)| visit(sieve, record, *digest));
        if !all || group.len() < GROUP {
            return Ok(all);
        }
    }
}
