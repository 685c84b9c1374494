//! Turning old segments into new ones, oldest first, and leaving alone those that need no change.

use chiplog_record::{Header, TimestampExt};

use super::pass::CompactionPass;
use super::swap::Swapper;
use crate::cleaning::{BatchEdit, Sieve, Span};
use crate::segment::{Draft, Scan};
use crate::{Offset, Patience, Position, Result, Timestamp};

/// A segment with nothing to drop is copied only to merge it, and only if it is smaller than
/// this and than a quarter of `segment.bytes`.
const SMALL: u64 = 16 << 20;
/// Readers of a group's segments wait while their files are renamed.
const LARGEST_GROUP: usize = 256;

/// What compaction did.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Compacted {
    pub passes: u32,
    /// The size of the segments that were replaced, and of what took their place.
    pub replaced: u64,
    pub written: u64,
}

pub(super) struct Rewrite<'a> {
    pass: CompactionPass<'a>,
    swapper: Swapper<'a>,
    sieve: Sieve,
    done: &'a mut Compacted,
    /// The segments before this offset are as the pass leaves them.
    finished_until: Offset,
    /// The old segments that are being merged.
    group: Vec<Span>,
    /// What will replace them. There is none while the group is one unchanged segment, and there
    /// are several only if re-encoding makes them outgrow one.
    drafts: Vec<Draft>,
}

impl<'a> Rewrite<'a> {
    pub fn new(
        pass: CompactionPass<'a>,
        swapper: Swapper<'a>,
        sieve: Sieve,
        done: &'a mut Compacted,
    ) -> Self {
        Self {
            pass,
            swapper,
            sieve,
            done,
            finished_until: Offset(0),
            group: Vec::new(),
            drafts: Vec::new(),
        }
    }

    /// Forgets the group that is being merged. Returns the offset up to which segments are done with.
    pub fn abandon_group(&mut self) -> Offset {
        self.group.clear();
        self.drafts.clear();
        self.finished_until
    }

    /// See [`CompactionPass::has_expired`].
    pub fn has_expired(&self, span: &Span) -> bool {
        self.pass.has_expired(span)
    }

    /// Cleans the next segment.
    pub fn take(&mut self, span: &Span) -> Result<()> {
        let mut scan = span.segment.scan_all()?;
        self.sieve.begin_segment(span.segment.base);
        let mut change = self.first_change(span, &mut scan)?;
        if change.is_none() && span.size >= SMALL.min(self.segment_bytes() / 4) {
            return self.finish().map(|()| self.finished_until = span.end);
        }
        if !self.has_room(span) {
            self.finish()?;
        }
        if self.group.is_empty() && change.is_none() {
            self.group.push(span.clone());
            return Ok(());
        }

        if self.drafts.is_empty() {
            let waiting = self.group.first().cloned();
            self.drafts
                .push(self.swapper.create_draft(waiting.as_ref().unwrap_or(span).segment.base)?);
            waiting.iter().try_for_each(|small| self.copy(small, Position(small.size)))?;
        }
        self.copy(span, scan.position())?;
        while let Some((header, edit)) = change {
            match edit {
                BatchEdit::Keep => {
                    scan.with_unchecked_batch(|batch| Ok(self.push(span, &header, batch.bytes())))??
                }
                BatchEdit::Replace(batch) => self.push(span, &Header::parse(&batch)?, &batch)?,
                BatchEdit::Drop | BatchEdit::Needless => {}
            }
            change = self.judge_next(&mut scan)?;
        }
        self.group.push(span.clone());
        Ok(())
    }

    /// Swaps in the drafts, if there are any, and starts a new group.
    pub fn finish(&mut self) -> Result<()> {
        let (group, mut drafts) =
            (std::mem::take(&mut self.group), std::mem::take(&mut self.drafts));
        let Some(last) = group.last() else { return Ok(()) };
        let Some(draft) = drafts.last_mut() else {
            self.finished_until = last.end;
            return Ok(());
        };
        draft.close(last.segment.modified()?)?;
        let after: u64 = drafts.iter().map(Draft::size).sum();
        self.swapper.swap(
            &self.pass,
            &group.iter().map(|span| span.segment.clone()).collect::<Vec<_>>(),
            drafts,
        )?;
        self.done.replaced += group.iter().map(|span| span.size).sum::<u64>();
        self.done.written += after;
        self.finished_until = last.end;
        Ok(())
    }

    /// Leaves `scan` on the first batch that must change, or at the end.
    fn first_change(
        &mut self,
        span: &Span,
        scan: &mut Scan,
    ) -> Result<Option<(Header, BatchEdit)>> {
        let mut horizon = None;
        while let Some((header, edit)) = self.judge_next(scan)? {
            if let BatchEdit::Drop | BatchEdit::Replace(_) = edit {
                return Ok(Some((header, edit)));
            }
            // A horizon that has come, on a batch with nothing to drop, must not call for pass after pass.
            horizon = Timestamp::earlier(
                horizon,
                header.horizon().filter(|&time| time > self.pass.survey.horizon),
            );
        }
        span.segment.set_horizon(horizon);
        Ok(None)
    }

    fn judge_next(&mut self, scan: &mut Scan) -> Result<Option<(Header, BatchEdit)>> {
        let Some(header) = scan.next()? else { return Ok(None) };
        self.pass.pace(header.size)?;
        if header.transactional && self.sieve.outcomes.is_none() {
            let outcomes = self.pass.read_outcomes(header.base_offset)?;
            self.sieve.outcomes = Some(outcomes);
        }
        Ok(Some((header, self.sieve.judge(&header, scan)?)))
    }

    fn segment_bytes(&self) -> u64 {
        self.pass.survey.config.segment_bytes.into()
    }

    fn has_room(&self, span: &Span) -> bool {
        let Some(first) = self.group.first() else { return true };
        let fits =
            self.drafts.last().map_or(first.size + span.size <= self.segment_bytes(), |draft| {
                draft.has_room(span.size)
            });
        fits && self.group.len() < LARGEST_GROUP
            && span.end <= Offset(first.segment.base.0 + i32::MAX as u64)
    }

    /// Copies the batches before `end`, which were judged and stay as they are.
    fn copy(&mut self, span: &Span, end: Position) -> Result<()> {
        let mut scan = span.segment.scan(Position(0)..end, Patience::Wait)?;
        while let Some(header) = scan.next()? {
            if !self.sieve.is_needless(&header) {
                scan.with_unchecked_batch(|batch| Ok(self.push(span, &header, batch.bytes())))??;
            }
        }
        Ok(())
    }

    fn push(&mut self, from: &Span, header: &Header, batch: &[u8]) -> Result<()> {
        self.pass.pace(header.size)?;
        // The next begins exactly where this one ends, so recovery finds no old segment between them.
        if let Some(full) =
            self.drafts.last_mut().filter(|draft| !draft.has_room(batch.len() as u64))
        {
            full.close(from.segment.modified()?)?;
            let next = self.swapper.create_draft(full.end())?;
            self.drafts.push(next);
        }
        let Some(draft) = self.drafts.last_mut() else { return Ok(()) };
        draft.aborts.extend(self.sieve.abort_of(header).filter(|_| header.control));
        draft.push(header, batch)
    }
}
