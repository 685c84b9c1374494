//! The batches of a segment, with the index entries that point at them.

use chiplog_record::Header;

use super::BUDGET;
use crate::log::surveying;
use crate::segment::{Scan, Segment};
use crate::{BatchError, Error, Log, Offset, Patience, Position, Result};

/// Paging backwards looks for batches in so many bytes at a time.
const STRETCH: usize = 64 << 10;

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct BatchPage {
    pub batches: Vec<BatchFacts>,
    /// Where the next page begins, if the segment has more.
    pub next: Option<u64>,
    /// The damage at which the page ends, or that it passes over.
    pub damage: Option<String>,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct BatchFacts {
    pub position: u64,
    pub bytes: usize,
    pub base_offset: u64,
    pub last_offset: u64,
    pub records: i32,
    pub codec: &'static str,
    /// Its size without compression, unless that is beyond what a page may read.
    pub expanded: Option<usize>,
    pub time: Option<i64>,
    pub magic: u8,
    pub epoch: Option<i32>,
    pub producer: Option<i64>,
    pub transactional: bool,
    pub control: bool,
    /// What is wrong with its CRC or its compression.
    pub fault: Option<String>,
    /// The offset in the index entry that has its position.
    pub indexed: Option<u64>,
    /// The time in the time index's entry that has one of its offsets.
    pub time_indexed: Option<i64>,
}

/// Up to `count` batches of the segment that has the offset `from`, from the first that reaches it.
pub fn batches(log: &Log, from: Offset, count: usize) -> Result<BatchPage> {
    surveying(&log.parts.state, |survey| {
        let span = survey.spans.iter().rfind(|span| span.segment.base <= from);
        let mut page = BatchPage::default();
        let Some(span) = span else { return Ok(page) };
        match page.fill(&span.segment, from, Position(span.size), count) {
            Err(damage @ Error::Damaged { .. }) if !span.segment.data.is_retired() => {
                page.damage = Some(damage.to_string());
                let reached = page.batches.last().map_or(from, |last| Offset(last.last_offset + 1));
                let passed = span.segment.damaged_offsets(reached).map(|offsets| offsets.end);
                page.next = passed.filter(|&next| next < span.end).map(|next| next.0);
            }
            other => other.and_then(|()| page.add_index_entries(&span.segment))?,
        }
        Ok(page)
    })
}

/// Up to `count` batches that come just before the offset `before`, in the segment that has those.
pub fn batches_before(log: &Log, before: Offset, count: usize) -> Result<BatchPage> {
    surveying(&log.parts.state, |survey| {
        let span = survey.spans.iter().rfind(|span| span.segment.base < before);
        let mut page = BatchPage::default();
        let Some(span) = span else { return Ok(page) };
        page.fill_backwards(&span.segment, before, count)?;
        page.add_index_entries(&span.segment).map(|()| page)
    })
}

impl BatchPage {
    fn fill_backwards(&mut self, segment: &Segment, before: Offset, count: usize) -> Result<()> {
        let end = segment.position_reaching(before)?;
        let (mut stop, mut spent) = (end, 0);
        self.next = (end < segment.size()).then_some(before.0);
        while stop > Position(0) && self.batches.len() < count && spent < BUDGET {
            let (mut scan, mut places) = (segment.scan_before(stop, STRETCH)?, Vec::new());
            while scan.next()?.is_some() {
                places.push(scan.position());
            }
            for &place in places.iter().rev().take(count - self.batches.len()) {
                let mut scan = segment.scan(place..end, Patience::Wait)?;
                if let Some(header) = scan.next()?.filter(|_| spent < BUDGET) {
                    self.batches.push(BatchFacts::new(&mut scan, &header, &mut spent)?);
                }
            }
            stop = places.first().copied().unwrap_or(Position(0));
        }
        self.batches.reverse();
        let start = Position(self.batches.first().map_or(0, |first| first.position));
        let damaged = segment.next_damage(start).and_then(|at| {
            at.filter(|&at| at < end).map_or(Ok(None), |at| segment.next_damage(at))
        });
        self.damage = damaged.err().map(|damage| damage.to_string());
        Ok(())
    }

    fn fill(
        &mut self,
        segment: &Segment,
        from: Offset,
        stop: Position,
        count: usize,
    ) -> Result<()> {
        let (mut next, mut spent) = (segment.seek(from, stop, Patience::Wait)?, 0);
        while let Some((mut scan, header)) = next {
            if self.batches.len() == count || spent >= BUDGET {
                self.next = Some(header.base_offset.0);
                break;
            }
            self.batches.push(BatchFacts::new(&mut scan, &header, &mut spent)?);
            next = scan.next()?.map(|header| (scan, header));
        }
        Ok(())
    }

    fn add_index_entries(&mut self, segment: &Segment) -> Result<()> {
        let Some((first, last)) = self.batches.first().zip(self.batches.last()) else {
            return Ok(());
        };
        let offsets = segment.offset_entries(Position(first.position)..Position(last.position))?;
        let times = segment.time_entries(Offset(first.base_offset)..Offset(last.last_offset))?;
        for batch in &mut self.batches {
            let own = batch.base_offset..=batch.last_offset;
            batch.indexed =
                offsets.iter().find(|e| e.position.0 == batch.position).map(|e| e.offset.0);
            batch.time_indexed =
                times.iter().find(|e| own.contains(&e.offset.0)).map(|e| e.timestamp.0);
        }
        Ok(())
    }
}

impl BatchFacts {
    /// Adds what it reads and decompresses to `spent`.
    fn new(scan: &mut Scan, header: &Header, spent: &mut usize) -> Result<Self> {
        let mut cost = 0;
        let measured = match header.size {
            ..=BUDGET => scan.with_unchecked_batch(|batch| {
                let expanded = batch.verify().map(|()| batch.expanded_size(BUDGET));
                cost = expanded.as_ref().map_or(0, |size| *size.as_ref().unwrap_or(&BUDGET));
                Ok(expanded.flatten())
            })?,
            _ => Err(BatchError::Expands { limit: BUDGET }),
        };
        *spent += cost.max(header.size);
        let fault = measured.as_ref().err().filter(|e| !matches!(e, BatchError::Expands { .. }));
        Ok(Self {
            position: scan.position().0,
            bytes: header.size,
            base_offset: header.base_offset.0,
            last_offset: header.last_offset.0,
            records: header.count,
            codec: header.codec.name(),
            time: header.max_timestamp.map(|time| time.0),
            magic: header.magic,
            epoch: header.leader_epoch.map(|epoch| epoch.0),
            producer: header.producer.map(|producer| producer.id.0),
            transactional: header.transactional,
            control: header.control,
            fault: fault.map(BatchError::to_string),
            expanded: measured.ok(),
            indexed: None,
            time_indexed: None,
        })
    }
}
