//! A page of records, from an offset on or up to an offset.

use chiplog_record::{Batch, Batches, Header, RecordFilter};

use super::excerpts::{Omission, PAGE_BYTES, RecordFacts, fate};
use super::search::{Limits, Matches, search_copied, search_within};
use super::{BUDGET, Copied};
use crate::log::Fetched;
use crate::segment::FileRange;
use crate::{BatchError, End, Error, Fetch, Log, Offset, Result};

/// What looking at a batch counts as, however little it has.
const OVERHEAD: usize = 4 << 10;

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct RecordPage {
    /// The oldest first.
    pub records: Vec<RecordFacts>,
    /// Where the page before ends, unless the log has nothing earlier.
    pub earlier: Option<u64>,
    /// Where the next page begins.
    pub next: u64,
    /// Whether that has anything yet.
    pub more: bool,
    /// Why records were left out.
    pub omission: Option<String>,
}

/// Up to `count` records before `until`, from the offset `from` or the log's start, if that is later.
pub fn records(log: &Log, from: Offset, until: End, count: usize) -> Result<RecordPage> {
    let ends = log.ends();
    let next = from.clamp(ends.start, ends.end).0;
    let page = RecordPage {
        next,
        earlier: (next > ends.start.0).then_some(next),
        ..RecordPage::default()
    };
    let mut filling = Filling { log, copied: None, page, count, spent: 0, shown: 0 };
    while !filling.is_full() {
        let next = Offset(filling.page.next);
        let taken = match log.parts.fetcher.fetch(Fetch { until, ..Fetch::new(next, PAGE_BYTES) }) {
            Ok(Fetched { batches: Some(range), .. }) => range.unless_cut(filling.take(&range)),
            Ok(_) => break,
            Err(error) => Err(error),
        };
        match taken {
            Ok(()) => {}
            // Retention has overtaken it.
            Err(Error::OutOfRange { requested, available }) if requested < available.start => {
                filling.page.next = available.start.0;
            }
            Err(error) => filling.omit(Omission::damaged(log, Offset(filling.page.next), error)?),
        }
    }
    let more = filling.is_full() && filling.page.next < until.of(log.ends()).0;
    Ok(RecordPage { more, ..filling.page })
}

/// Up to `count` records that come just before the offset `before` and the high watermark.
pub fn records_before(log: &Log, before: Offset, count: usize) -> Result<RecordPage> {
    let limits = Limits { count, bytes: BUDGET, batch_bytes: BUDGET };
    search_within(log, &RecordFilter::default(), before, limits).map(|found| page_of(found, before))
}

/// Up to `count` of the first `copied` records. Whether any come before them is left to the caller.
pub fn copied_records(log: &Log, copied: &Copied, count: usize) -> Result<RecordPage> {
    let next = copied.offsets.start.0;
    let page = RecordPage { next, earlier: Some(next), more: true, ..RecordPage::default() };
    let mut filling = Filling { log, copied: Some(copied), page, count, spent: 0, shown: 0 };
    for batch in Batches(&copied.batches) {
        if !filling.is_full() {
            let batch = batch?;
            let decoded = filling.decode(&batch);
            filling.omit_if_undecodable(&batch.header, decoded)?;
        }
    }
    Ok(filling.page)
}

/// The same for the last.
pub fn copied_records_before(log: &Log, copied: &Copied, count: usize) -> Result<RecordPage> {
    let found = search_copied(log, copied, &RecordFilter::default(), count)?;
    Ok(page_of(found, copied.offsets.end))
}

fn page_of(mut found: Matches, before: Offset) -> RecordPage {
    found.records.reverse();
    let next = before.0.clamp(found.start, found.end);
    RecordPage {
        records: found.records,
        earlier: found.next,
        next,
        more: next < found.end,
        omission: (!found.omissions.is_empty()).then(|| found.omissions.join("; ")),
    }
}

struct Filling<'a> {
    log: &'a Log,
    copied: Option<&'a Copied>,
    page: RecordPage,
    count: usize,
    /// The bytes that were read or decompressed, and those that are in the page.
    spent: usize,
    shown: usize,
}

impl Filling<'_> {
    fn is_full(&self) -> bool {
        self.page.records.len() >= self.count || self.spent >= BUDGET || self.shown >= PAGE_BYTES
    }

    /// Ends the page, so that the notice stands where the records are missing.
    fn omit(&mut self, Omission { offsets, reason }: Omission) {
        (self.spent, self.page.next, self.page.omission) = (BUDGET, offsets.end.0, Some(reason));
    }

    fn take(&mut self, range: &FileRange) -> Result<()> {
        let mut scan = range.scan();
        while !self.is_full()
            && let Some(header) = scan.next()?
        {
            let taken = match header.size {
                ..=BUDGET => scan.with_batch(|batch| Ok(self.decode(&batch))).flatten(),
                _ => Err(BatchError::Expands { limit: BUDGET }.into()),
            };
            self.omit_if_undecodable(&header, taken)?;
        }
        Ok(())
    }

    fn omit_if_undecodable(&mut self, batch: &Header, decoded: Result<()>) -> Result<()> {
        match decoded {
            Err(Error::Batch(BatchError::Expands { .. })) => {
                self.omit(Omission::too_large(batch.base_offset..batch.next_offset(), BUDGET));
            }
            // A fetch does not check a batch that was written a moment ago.
            Err(Error::Batch(fault) | Error::Damaged { fault, .. }) => {
                self.omit(Omission::undecodable(batch, &fault))
            }
            decoded => decoded?,
        }
        Ok(())
    }

    fn decode(&mut self, batch: &Batch<'_>) -> Result<()> {
        let (fate, mut buffer) = (fate(self.log, self.copied, batch)?, Vec::new());
        for record in batch.records_within(BUDGET, &mut buffer)? {
            let record = record?;
            if record.offset.0 < self.page.next {
                continue;
            } else if self.is_full() {
                return Ok(());
            }
            let facts = RecordFacts::new(record, fate);
            (self.shown, self.page.next) = (self.shown + facts.size(), record.offset.next().0);
            self.page.records.push(facts);
        }
        self.page.next = batch.header.next_offset().0;
        self.spent += buffer.len().max(batch.header.size).max(OVERHEAD);
        Ok(())
    }
}
