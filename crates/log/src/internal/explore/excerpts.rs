//! Records, cut to a size that a page can show.

use std::ops::Range;

use chiplog_record::{Batch, Header, RecordRef};

use super::Copied;
use crate::{BatchError, Error, Log, Offset, Patience, Result};

/// The most that is shown of a key or a value, of a header's name or value, and of all together.
const FIELD_BYTES: usize = 16 << 10;
const HEADER_BYTES: usize = 1 << 10;
pub(super) const PAGE_BYTES: usize = 1 << 20;
const HEADERS: usize = 32;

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

impl RecordFacts {
    pub(super) fn new(record: RecordRef<'_>, transaction: Option<&'static str>) -> Self {
        let cut = |bytes: &[u8], most: usize| Excerpt {
            size: bytes.len(),
            bytes: bytes[..bytes.len().min(most)].into(),
        };
        let [key, value] = [record.key, record.value].map(|f| f.map(|f| cut(f, FIELD_BYTES)));
        let headers = record.headers.take(HEADERS).map(|(name, value)| {
            (cut(name, HEADER_BYTES), value.map(|value| cut(value, HEADER_BYTES)))
        });
        Self {
            offset: record.offset.0,
            time: record.timestamp.map(|time| time.0),
            key,
            value,
            headers: headers.collect(),
            header_count: record.headers.count(),
            transaction,
        }
    }

    /// The bytes of its excerpts.
    pub(super) fn size(&self) -> usize {
        let headers = self.headers.iter().flat_map(|(name, value)| value.iter().chain([name]));
        self.key.iter().chain(&self.value).chain(headers).map(|field| field.bytes.len()).sum()
    }
}

/// The [`RecordFacts::transaction`] of the records in `batch`, which is the log's unless it is `copied`.
pub(super) fn fate(
    log: &Log,
    copied: Option<&Copied>,
    batch: &Batch<'_>,
) -> Result<Option<&'static str>> {
    let header = &batch.header;
    if let Some(marker) = batch.marker()? {
        return Ok(Some(if marker.committed { "commit" } else { "abort" }));
    }
    let Some(producer) = header.producer.filter(|_| header.transactional) else {
        return Ok(None);
    };
    if let Some(copied) = copied {
        return Ok(copied.is_aborted(producer.id, header).then_some("aborted"));
    }
    let is_stable = header.base_offset < log.ends().last_stable;
    let end = || Ok(header.next_offset());
    let aborts = log.parts.fetcher.find_aborts(header.base_offset, end, Patience::Wait)?;
    Ok(match aborts.iter().any(|abort| abort.producer == producer.id) {
        true => Some("aborted"),
        false => (!is_stable).then_some("unstable"),
    })
}

/// Offsets whose records a page leaves out.
pub(super) struct Omission {
    pub offsets: Range<Offset>,
    pub reason: String,
}

impl Omission {
    pub fn too_large(offsets: Range<Offset>, limit: usize) -> Self {
        let (first, last, mib) = (offsets.start, offsets.end.0 - 1, limit >> 20);
        let reason = format!(
            "the batch of offsets {first} to {last} holds more than {mib} MiB; read it with chiplog consume"
        );
        Self { offsets, reason }
    }

    /// For a batch whose CRC is right. Only `validation=header` lets such a batch in.
    pub fn undecodable(batch: &Header, fault: &BatchError) -> Self {
        let (first, last) = (batch.base_offset, batch.last_offset);
        let reason = format!("the batch of offsets {first} to {last} cannot be decoded: {fault}");
        Self { offsets: first..batch.next_offset(), reason }
    }

    /// For a fetch of `from` that has failed with `error`. It fails unless the log knows which
    /// offsets are damaged.
    pub fn damaged(log: &Log, from: Offset, error: Error) -> Result<Self> {
        let view = log.parts.state.view();
        let segment = view.segments[view.segments.locate(from)].clone();
        drop(view);
        let is_damage = matches!(error, Error::Damaged { .. } | Error::Lost { .. });
        let Some(offsets) = segment.damaged_offsets(from).filter(|_| is_damage) else {
            return Err(error);
        };
        let (first, last) = (offsets.start, offsets.end.0 - 1);
        Ok(Self {
            offsets,
            reason: format!("the offsets {first} to {last} cannot be read: {error}"),
        })
    }
}
