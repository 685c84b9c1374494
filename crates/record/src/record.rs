//! One record of a v2 batch.

use crate::input::{Input, put_varlong, varlong_size};
use crate::{Error, Header, Offset, Timestamp, TimestampExt, TimestampType};

/// A record, borrowed from its batch or from the buffer that the batch was decompressed into.
#[derive(Clone, Copy, Debug)]
pub struct RecordRef<'a> {
    /// Its number in the partition.
    pub offset: Offset,
    /// Its time. Format v0 has none.
    pub timestamp: Option<Timestamp>,
    /// Its key. Null and empty are different keys.
    pub key: Option<&'a [u8]>,
    /// Its value. Null makes the record a tombstone.
    pub value: Option<&'a [u8]>,
    /// Its headers, in order.
    pub headers: Headers<'a>,
}

/// Iterates over a record's headers, as names and values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headers<'a> {
    // Invariant: checked by `RecordFields::parse`.
    encoded: &'a [u8],
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        Some((self.encoded.nullable().ok()??, self.encoded.nullable().ok()?))
    }
}

impl<'a> RecordRef<'a> {
    /// The offset of the first record in `input`, and what follows that record.
    #[inline]
    pub(crate) fn skip(mut input: &'a [u8], batch: &Header) -> Result<(Offset, &'a [u8]), Error> {
        let mut record = input.nullable()?.unwrap_or_default();
        let (_attributes, _time, delta) = (record.byte()?, record.varlong()?, record.varint()?);
        Ok((offset_in(batch, delta)?, input))
    }

    #[inline]
    pub(crate) fn parse(input: &mut &'a [u8], batch: &Header) -> Result<Self, Error> {
        let before = *input;
        let fields = RecordFields::parse(input)?;
        let end = before.len() - input.len();
        Ok(Self {
            offset: fields.offset(batch)?,
            timestamp: fields.timestamp(batch),
            key: fields.key,
            value: fields.value,
            headers: Headers { encoded: &before[end - fields.header_bytes..end] },
        })
    }
}

/// A record as it is encoded, relative to its batch.
pub(crate) struct RecordFields<B> {
    /// The bytes that follow its length.
    pub length: usize,
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<B>,
    value: Option<B>,
    header_bytes: usize,
}

impl<B> RecordFields<B> {
    #[inline(always)]
    pub fn parse(input: &mut impl Input<Bytes = B>) -> Result<Self, Error> {
        let length = input.varint()?;
        Self::parse_after(length, input)
    }

    /// The same, once the record's `length` has been read.
    #[inline(always)]
    pub fn parse_after(length: i32, input: &mut impl Input<Bytes = B>) -> Result<Self, Error> {
        let start = input.mark();
        let _attributes = input.byte()?;
        let (timestamp_delta, offset_delta) = (input.varlong()?, input.varint()?);
        let (key, value) = (input.nullable()?, input.nullable()?);
        let header_count = input.varint()?;
        if header_count < 0 {
            return Err(Error::Invalid("a record has a negative number of headers"));
        }
        let headers_start = input.mark();
        for _ in 0..header_count {
            input.nullable()?.ok_or(Error::Invalid("a record header has a null name"))?;
            input.nullable()?;
        }
        if input.mark() - start != length as isize {
            return Err(Error::Invalid("a record's length disagrees with its fields"));
        }
        let header_bytes = (input.mark() - headers_start) as usize;
        Ok(Self {
            length: length as usize,
            timestamp_delta,
            offset_delta,
            key,
            value,
            header_bytes,
        })
    }

    pub fn offset(&self, batch: &Header) -> Result<Offset, Error> {
        offset_in(batch, self.offset_delta)
    }

    pub fn timestamp(&self, batch: &Header) -> Option<Timestamp> {
        match batch.timestamp_type {
            TimestampType::LogAppendTime => batch.max_timestamp,
            TimestampType::CreateTime => {
                Timestamp::from_raw(batch.base_timestamp.wrapping_add(self.timestamp_delta))
            }
        }
    }
}

#[inline]
fn offset_in(batch: &Header, delta: i32) -> Result<Offset, Error> {
    if !(0..=batch.last_offset_delta()).contains(&delta) {
        return Err(Error::Invalid("a record's offset lies outside its batch"));
    }
    Ok(Offset(batch.base_offset.0 + delta as u64))
}

/// Appends a record to `out`.
pub(crate) fn encode<'a>(
    out: &mut Vec<u8>,
    (timestamp_delta, offset_delta): (i64, i64),
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
) {
    fn length(bytes: Option<&[u8]>) -> i64 {
        bytes.map_or(-1, |bytes| bytes.len() as i64)
    }
    fn size(bytes: Option<&[u8]>) -> usize {
        varlong_size(length(bytes)) + bytes.map_or(0, <[u8]>::len)
    }
    fn put(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
        put_varlong(out, length(bytes));
        out.extend_from_slice(bytes.unwrap_or_default());
    }

    let header_count = headers.clone().count() as i64;
    let header_bytes: usize = headers.clone().map(|(name, v)| size(Some(name)) + size(v)).sum();
    let numbers: usize =
        [timestamp_delta, offset_delta, header_count].map(varlong_size).iter().sum();
    put_varlong(out, (1 + numbers + size(key) + size(value) + header_bytes) as i64);
    out.push(0);
    put_varlong(out, timestamp_delta);
    put_varlong(out, offset_delta);
    put(out, key);
    put(out, value);
    put_varlong(out, header_count);
    for (name, value) in headers {
        put(out, Some(name));
        put(out, value);
    }
}
