//! Reading message formats v0 and v1. Nothing is ever written in them.

use super::{Batch, Batches};
use crate::codec::Decompressor;
use crate::header::MAGIC_AT;
use crate::input::{Input, OVERRUN, array};
use crate::{Codec, Error, Header, Headers, Offset, RecordRef, TimestampType};

/// The records of one entry: the entry itself, or those in it if it is a compressed wrapper.
#[derive(Clone, Debug)]
pub(super) struct LegacyRecords<'a> {
    outer: Header,
    entries: Batches<'a>,
    /// What turns an inner offset into an absolute one.
    shift: u64,
}

impl<'a> LegacyRecords<'a> {
    pub fn new(batch: &Batch<'a>, buffer: &'a mut Vec<u8>) -> Result<Self, Error> {
        let outer = batch.header;
        match outer.codec {
            Codec::None => return Ok(Self { outer, entries: Batches(batch.bytes()), shift: 0 }),
            Codec::Zstd => return Err(Error::Invalid("a legacy message cannot use zstd")),
            _ => {}
        }
        let [_, value] = key_and_value(batch)?;
        let value = value.ok_or(Error::Invalid("a compressed message has no value"))?;
        let entries = Batches(Decompressor::new(outer.codec, value, outer.magic)?.collect(buffer)?);

        let mut last = None;
        for entry in entries.clone() {
            let entry = entry?;
            entry.verify()?;
            if entry.header.magic != outer.magic || entry.header.codec != Codec::None {
                return Err(Error::Invalid("a compressed message holds one of another kind"));
            }
            last = last.max(Some(entry.header.last_offset));
        }
        let last = last.ok_or(Error::Invalid("a compressed message is empty"))?;

        // A wrapper carries its last offset. In v1 the inner ones are relative, and may have gaps.
        let relative = outer.magic == 1 && outer.last_offset != Offset(0);
        let shift = if relative { outer.last_offset.0.checked_sub(last.0) } else { Some(0) };
        let shift = shift.ok_or(Error::Invalid("a compressed message lies before its contents"))?;
        Ok(Self { outer, entries, shift })
    }

    fn read(&self, entry: &Batch<'a>) -> Result<RecordRef<'a>, Error> {
        let [key, value] = key_and_value(entry)?;
        let timestamp = match self.outer.timestamp_type {
            TimestampType::LogAppendTime => self.outer.max_timestamp,
            TimestampType::CreateTime => entry.header.max_timestamp,
        };
        let offset = Offset(entry.header.last_offset.0 + self.shift);
        Ok(RecordRef { offset, timestamp, key, value, headers: Headers::default() })
    }
}

impl<'a> Iterator for LegacyRecords<'a> {
    type Item = Result<RecordRef<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.entries.next()?.and_then(|entry| self.read(&entry)))
    }
}

pub(super) fn key_and_value<'a>(entry: &Batch<'a>) -> Result<[Option<&'a [u8]>; 2], Error> {
    let timestamp_bytes = if entry.header.magic == 1 { 8 } else { 0 };
    let mut rest = &entry.bytes()[MAGIC_AT + 2 + timestamp_bytes..];
    let mut field = || match usize::try_from(i32::from_be_bytes(array(&mut rest).ok_or(OVERRUN)?)) {
        Ok(length) => Input::bytes(&mut rest, length).map(Some),
        Err(_) => Ok(None),
    };
    Ok([field()?, field()?])
}
