//! Choosing records by their key, their value, their headers and their time.

use std::ops::Range;

use memchr::memmem::Finder;

use crate::{Batch, Codec, RecordRef, Timestamp};

/// What a record must have. Each text is plain bytes, and a record must meet all that is given.
#[derive(Clone, Debug, Default)]
pub struct RecordFilter {
    key: Option<Finder<'static>>,
    text: Option<Finder<'static>>,
    headers: Vec<(Finder<'static>, Option<Finder<'static>>)>,
    times: Option<Range<Timestamp>>,
}

fn finder(bytes: &[u8]) -> Finder<'static> {
    Finder::new(bytes).into_owned()
}

impl RecordFilter {
    /// The key must be exactly this.
    pub fn require_key(&mut self, key: &[u8]) {
        self.key = Some(finder(key));
    }

    /// The value must contain this.
    pub fn require_text(&mut self, text: &[u8]) {
        self.text = Some(finder(text));
    }

    /// The record must have this header, which is given as `NAME` or as `NAME=VALUE`.
    pub fn require_header(&mut self, header: &str) {
        let (name, value) = header.split_once('=').unzip();
        let value = value.map(|value| finder(value.as_bytes()));
        self.headers.push((finder(name.unwrap_or(header).as_bytes()), value));
    }

    /// The record must have one of these times.
    pub fn require_times(&mut self, times: Range<Timestamp>) {
        self.times = Some(times);
    }

    /// Whether every record matches.
    pub fn is_empty(&self) -> bool {
        self.needles().next().is_none() && self.times.is_none()
    }

    /// False if nothing can match among records whose latest time is `latest`.
    pub fn reaches(&self, latest: Option<Timestamp>) -> bool {
        self.times.as_ref().is_none_or(|times| latest >= Some(times.start))
    }

    /// False if no record of `batch` can match. That takes one pass over its bytes, and no decoding.
    pub fn may_match(&self, batch: &Batch<'_>) -> bool {
        let longest = self.needles().max_by_key(|finder| finder.needle().len());
        let longest = longest.filter(|_| batch.header.codec == Codec::None);
        (!batch.header.control || self.is_empty())
            && self.reaches(batch.header.max_timestamp)
            && longest.is_none_or(|finder| finder.find(batch.bytes()).is_some())
    }

    /// Whether `record` has all that is required.
    pub fn matches(&self, record: &RecordRef<'_>) -> bool {
        let is = |wanted: &Option<Finder<'_>>, found: Option<&[u8]>| {
            wanted.as_ref().is_none_or(|wanted| found == Some(wanted.needle()))
        };
        let has_header = |(name, value): &(Finder<'_>, _)| {
            { record.headers }.any(|(own, content)| own == name.needle() && is(value, content))
        };
        let is_in = |times: &Range<_>| record.timestamp.is_some_and(|time| times.contains(&time));
        let is_part = |text: &Finder<'_>| record.value.is_some_and(|v| text.find(v).is_some());
        is(&self.key, record.key)
            && self.times.as_ref().is_none_or(is_in)
            && self.text.as_ref().is_none_or(is_part)
            && self.headers.iter().all(has_header)
    }

    fn needles(&self) -> impl Iterator<Item = &Finder<'static>> {
        let headers = self.headers.iter().flat_map(|(name, value)| value.iter().chain([name]));
        self.key.iter().chain(&self.text).chain(headers)
    }
}
