//! Records, cut to a size that a page can show.

use chiplog_record::{Batch, Header, RecordRef};

use super::BUDGET;
use crate::segment::Scan;
use crate::{BatchError, End, Error, Fetch, Log, Offset, Patience, Result};

/// The most that is shown of a key or a value, of a header's name or value, and of all together.
const FIELD_BYTES: usize = 16 << 10;
const HEADER_BYTES: usize = 1 << 10;
const PAGE_BYTES: usize = 1 << 20;
const HEADERS: usize = 32;
/// What looking at a batch counts as, however little it has.
const OVERHEAD: usize = 4 << 10;

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct RecordPage {
    pub records: Vec<RecordFacts>,
    /// Where the next page begins.
    pub next: u64,
    /// Whether that has anything yet.
    pub more: bool,
    /// Why records were left out.
    pub omission: Option<String>,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct RecordFacts {
    pub offset: u64,
    pub time: Option<i64>,
    pub key: Option<Excerpt>,
    pub value: Option<Excerpt>,
    pub headers: Vec<(Excerpt, Option<Excerpt>)>,
    pub header_count: usize,
    /// `commit` or `abort` for a marker, and for a record `aborted`, or `unstable` while it lies
    /// beyond the last stable offset.
    pub transaction: Option<&'static str>,
}

/// The first bytes of a field.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Excerpt {
    /// Of the whole field.
    pub size: usize,
    #[cfg_attr(feature = "serde", serde(rename = "base64", serialize_with = "as_base64"))]
    pub bytes: Vec<u8>,
}

#[cfg(feature = "serde")]
fn as_base64<S: serde::Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&base64::display::Base64Display::new(bytes, &base64::prelude::BASE64_STANDARD))
}

/// Up to `count` records before `until`, from the offset `from` or the log's start, if that is later.
pub fn records(log: &Log, from: Offset, until: End, count: usize) -> Result<RecordPage> {
    let ends = log.ends();
    let page = RecordPage { next: from.clamp(ends.start, ends.end).0, ..RecordPage::default() };
    let mut filling = Filling { log, page, count, spent: 0, shown: 0 };
    while !filling.is_full() {
        match filling.go_on(until) {
            Ok(true) => {}
            Ok(false) => break,
            // Retention has overtaken it.
            Err(Error::OutOfRange { requested, available }) if requested < available.start => {
                filling.page.next = available.start.0;
            }
            Err(damage @ Error::Damaged { .. }) => {
                return Ok(RecordPage { omission: Some(damage.to_string()), ..filling.page });
            }
            Err(error) => return Err(error),
        }
    }
    let more = filling.is_full() && filling.page.next < until.of(log.ends()).0;
    Ok(RecordPage { more, ..filling.page })
}

struct Filling<'a> {
    log: &'a Log,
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

    /// Takes from one fetch. Returns false if that had nothing.
    fn go_on(&mut self, until: End) -> Result<bool> {
        let fetch = Fetch { until, ..Fetch::new(Offset(self.page.next), PAGE_BYTES) };
        let Some(range) = self.log.parts.fetcher.fetch(fetch)?.batches else { return Ok(false) };
        let mut scan = range.scan();
        while !self.is_full()
            && let Some(header) = range.unless_cut(scan.next())?
        {
            range.unless_cut(self.take(&mut scan, &header))?;
        }
        Ok(true)
    }

    fn take(&mut self, scan: &mut Scan, header: &Header) -> Result<()> {
        let fate = self.fate(header)?;
        let fits = header.size <= BUDGET && scan.with_batch(|batch| self.decode(&batch, fate))?;
        if !fits {
            let (first, last) = (header.base_offset, header.last_offset);
            self.page.omission = Some(format!(
                "the batch of offsets {first} to {last} holds more than {} MiB; read it with chiplog consume",
                BUDGET >> 20
            ));
            (self.spent, self.page.next) = (BUDGET, header.next_offset().0);
        }
        Ok(())
    }

    /// Returns false if the batch holds too much.
    fn decode(
        &mut self,
        batch: &Batch<'_>,
        fate: Option<&'static str>,
    ) -> Result<bool, BatchError> {
        let expanded = match batch.expanded_size(BUDGET) {
            Err(BatchError::Expands { .. }) => return Ok(false),
            expanded => expanded?,
        };
        let marker = batch.marker()?.map(|m| if m.committed { "commit" } else { "abort" });
        for record in batch.records(&mut Vec::new())? {
            let record = record?;
            if record.offset.0 < self.page.next {
                continue;
            } else if self.is_full() {
                return Ok(true);
            }
            let facts = self.excerpt(record, marker.or(fate));
            self.page.records.push(facts);
            self.page.next = record.offset.next().0;
        }
        self.page.next = batch.header.next_offset().0;
        self.spent += expanded.max(OVERHEAD);
        Ok(true)
    }

    fn fate(&self, batch: &Header) -> Result<Option<&'static str>> {
        let Some(producer) = batch.producer.filter(|_| batch.transactional) else {
            return Ok(None);
        };
        let is_stable = batch.base_offset < self.log.ends().last_stable;
        let end = || Ok(batch.next_offset());
        let aborts = self.log.parts.fetcher.find_aborts(batch.base_offset, end, Patience::Wait)?;
        Ok(match aborts.iter().any(|abort| abort.producer == producer.id) {
            true => Some("aborted"),
            false => (!is_stable).then_some("unstable"),
        })
    }

    fn excerpt(&mut self, record: RecordRef<'_>, transaction: Option<&'static str>) -> RecordFacts {
        let mut cut = |bytes: &[u8], most: usize| {
            self.shown += bytes.len().min(most);
            Excerpt { size: bytes.len(), bytes: bytes[..bytes.len().min(most)].into() }
        };
        let [key, value] = [record.key, record.value].map(|f| f.map(|f| cut(f, FIELD_BYTES)));
        let headers = record.headers.take(HEADERS).map(|(name, value)| {
            (cut(name, HEADER_BYTES), value.map(|value| cut(value, HEADER_BYTES)))
        });
        RecordFacts {
            offset: record.offset.0,
            time: record.timestamp.map(|time| time.0),
            key,
            value,
            headers: headers.collect(),
            header_count: record.headers.count(),
            transaction,
        }
    }
}
