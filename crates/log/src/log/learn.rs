//! The first half of a pass of compaction: reading keys, to find which records are superseded.

use chiplog_record::{HEADER_BYTES, Header};

use super::pass::CompactionPass;
use crate::cleaning::{Sieve, Span, Spill};
use crate::segment::Scan;
use crate::{Offset, Patience, Result};

pub(super) struct KeyLearner<'a, 'p> {
    pass: &'a mut CompactionPass<'p>,
    sieve: &'a mut Sieve,
    /// The dirty part.
    start: Offset,
    end: Offset,
    memory: usize,
    spill: Option<Spill>,
    /// Set if a table of keys could not be written. Any other error is harmless in an expired segment.
    has_lost_keys: bool,
}

impl<'a, 'p> KeyLearner<'a, 'p> {
    pub fn new(
        pass: &'a mut CompactionPass<'p>,
        sieve: &'a mut Sieve,
        end: Offset,
        memory: usize,
    ) -> Self {
        Self { start: sieve.end(), pass, sieve, end, memory, spill: None, has_lost_keys: false }
    }

    /// Has the sieve learn the dirty part, or as much of it as there is room for.
    pub fn run(mut self) -> Result<()> {
        let (survey, end) = (self.pass.survey, self.end);
        for span in survey.spans.iter().filter(|span| span.end <= end) {
            match self.learn(span) {
                Ok(false) => break,
                Err(error) if self.has_lost_keys || !self.pass.has_expired(span) => {
                    return Err(error);
                }
                _ => self.sieve.reach(span.end),
            }
        }
        let Some(mut spill) = self.spill else { return Ok(()) };
        let sieve = self.sieve;
        sieve.spill_last(&mut spill, &mut |bytes| self.pass.pace(bytes))?;
        each_clean_batch(self.pass, self.start, |pass, span, header, scan| {
            pass.pace(header.size)?;
            sieve.learn_clean(&mut spill, (span.segment.base, scan), &mut |bytes| pass.pace(bytes))
        })?;
        sieve.resolve(spill, &mut |bytes| self.pass.pace(bytes))
    }

    /// Learns the dirty part of a segment. Returns false if there was no room for all of it.
    fn learn(&mut self, span: &Span) -> Result<bool> {
        if span.end <= self.sieve.end() {
            return Ok(true);
        }
        let mut next = span.segment.seek(self.sieve.end(), span.segment.size(), Patience::Wait)?;
        while let Some((mut scan, header)) = next {
            self.pass.pace(header.size)?;
            if header.transactional && self.sieve.outcomes.is_none() {
                self.sieve.outcomes = Some(self.pass.read_outcomes(Offset(0))?);
            }
            while !scan.with_batch(|batch| self.sieve.learn(batch))? {
                if !(self.sieve.is_table_full() && self.spill_table()?) {
                    return Ok(false);
                }
            }
            next = scan.next()?.map(|header| (scan, header));
        }
        Ok(true)
    }

    /// Returns false if the keys cannot go to the disk. More passes then do the rest.
    fn spill_table(&mut self) -> Result<bool> {
        if self.spill.is_none() {
            self.spill = self.begin_spill()?;
        }
        let Some(spill) = &mut self.spill else { return Ok(false) };
        let spilled = self.sieve.spill(spill, &mut |bytes| self.pass.pace(bytes));
        self.has_lost_keys = spilled.is_err();
        spilled.map(|()| true)
    }

    fn begin_spill(&mut self) -> Result<Option<Spill>> {
        // A legacy header does not count its records. This pass converts it, and the next can spill.
        let mut clean = Some(0);
        each_clean_batch(self.pass, self.start, |pass, _, header, _| {
            let count = u64::try_from(header.count).ok().filter(|_| header.magic == 2);
            clean = clean.zip(count).map(|(sum, count)| sum + count);
            pass.pace(HEADER_BYTES)
        })?;
        let (home, dirty) = (&self.pass.state.home, self.end.0 - self.start.0);
        clean.map_or(Ok(None), |clean| Spill::begin(home, clean, dirty, self.memory))
    }
}

/// Visits each batch that may have records before `end`, unless retention takes its segment.
fn each_clean_batch(
    pass: &mut CompactionPass<'_>,
    end: Offset,
    mut visit: impl FnMut(&mut CompactionPass<'_>, &Span, &Header, &mut Scan) -> Result<()>,
) -> Result<()> {
    let survey = pass.survey;
    for span in survey.spans.iter().filter(|span| span.segment.base < end) {
        let mut walk = || -> Result<()> {
            let mut scan = span.segment.scan_all()?;
            // A legacy wrapper states only its last offset.
            while let Some(header) = scan.next()?.filter(|h| h.magic < 2 || h.base_offset < end) {
                visit(pass, span, &header, &mut scan)?;
            }
            Ok(())
        };
        walk().or_else(|error| if pass.has_expired(span) { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}
