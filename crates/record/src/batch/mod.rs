//! A whole batch, and the records in it.

mod legacy;
mod rewrite;

use self::legacy::LegacyRecords;
use crate::codec::Decompressor;
use crate::header::{CRC_FROM, MAGIC_AT};
use crate::input::Input;
use crate::record::RecordFields;
use crate::{
    Codec, Error, HEADER_BYTES, Header, MAX_UNCOMPRESSED_BYTES, Offset, RecordRef, Timestamp,
};

pub(crate) const LEFTOVER: Error = Error::Invalid("the batch has bytes after its last record");

/// A v2 batch, or one entry of a legacy message set.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// What it says about itself.
    pub header: Header,
    // Invariant: `bytes.len() == header.size` as parsed.
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Takes the batch at the start of `bytes`. Only its header is checked.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let header = Header::parse(bytes)?;
        Ok(Self { header, bytes: bytes.get(..header.size).ok_or(Error::Incomplete)? })
    }

    /// The batch as it is stored.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Checks the CRC.
    pub fn verify(&self) -> Result<(), Error> {
        let computed = match self.header.magic {
            2 => crate::crc32c(&self.bytes[CRC_FROM..]),
            _ => crc_fast::crc32_iso_hdlc(&self.bytes[MAGIC_AT..]),
        };
        let stored = self.header.crc;
        if computed == stored { Ok(()) } else { Err(Error::Checksum { stored, computed }) }
    }

    /// Iterates over the records. A compressed batch is first decompressed into `buffer`.
    pub fn records<'b>(&self, buffer: &'b mut Vec<u8>) -> Result<Records<'b>, Error>
    where
        'a: 'b,
    {
        self.records_within(MAX_UNCOMPRESSED_BYTES, buffer)
    }

    /// The same, but it fails if the batch decompresses to more than `limit`.
    pub fn records_within<'b>(
        &self,
        limit: usize,
        buffer: &'b mut Vec<u8>,
    ) -> Result<Records<'b>, Error>
    where
        'a: 'b,
    {
        if self.header.magic < 2 {
            if limit < MAX_UNCOMPRESSED_BYTES {
                self.expanded_size(limit)?;
            }
            return Ok(Records(RecordCursor::Legacy(LegacyRecords::new(self, buffer)?)));
        }
        let rest = match self.header.codec {
            Codec::None => self.payload(),
            codec => Decompressor::new(codec, self.payload(), 2)?.within(limit).collect(buffer)?,
        };
        Ok(Records(RecordCursor::V2 { header: self.header, rest, left: self.header.count }))
    }

    /// Its size without compression. It keeps nothing in memory, and fails beyond `limit`.
    pub fn expanded_size(&self, limit: usize) -> Result<usize, Error> {
        let Header { codec, magic, size, .. } = self.header;
        let (payload, mut total) = match (codec, magic) {
            (Codec::None, _) => return Ok(size),
            (_, 2) => (self.payload(), HEADER_BYTES),
            _ => (legacy::key_and_value(self)?[1].unwrap_or_default(), 0),
        };
        let mut stream = Decompressor::new(codec, payload, magic)?.within(limit);
        while let Some(chunk) = stream.next_chunk()? {
            total += chunk.len();
        }
        Ok(total)
    }

    /// The offset and time of the first record that `wanted` accepts. It keeps no record in memory.
    pub fn find(
        &self,
        mut wanted: impl FnMut(Offset, Timestamp) -> bool,
    ) -> Result<Option<(Offset, Timestamp)>, Error> {
        let mut visit = |offset, time: Option<Timestamp>| {
            time.filter(|&time| wanted(offset, time)).map(|time| (offset, time))
        };
        match (self.header.magic, self.header.codec) {
            (2, Codec::None) => self.skim(self.payload(), visit),
            (2, codec) => self.skim(Decompressor::new(codec, self.payload(), 2)?, visit),
            _ => self
                .records(&mut Vec::new())?
                .find_map(|record| record.map(|r| visit(r.offset, r.timestamp)).transpose())
                .transpose(),
        }
    }

    fn skim<T>(
        &self,
        mut input: impl Input,
        mut visit: impl FnMut(Offset, Option<Timestamp>) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        for _ in 0..self.header.count {
            let fields = RecordFields::parse(&mut input)?;
            let found = visit(fields.offset(&self.header)?, fields.timestamp(&self.header));
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// What follows a v2 header.
    pub(crate) fn payload(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }
}

/// Iterates over batches that lie end to end, and stops after the first error.
#[derive(Clone, Debug)]
pub struct Batches<'a>(pub &'a [u8]);

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let batch = Batch::parse(self.0);
        self.0 = batch.as_ref().map_or(&[], |batch| &self.0[batch.header.size..]);
        Some(batch)
    }
}

/// Iterates over a batch's records, and stops after the first error.
#[derive(Clone, Debug)]
pub struct Records<'a>(RecordCursor<'a>);

#[derive(Clone, Debug)]
enum RecordCursor<'a> {
    V2 { header: Header, rest: &'a [u8], left: i32 },
    Legacy(LegacyRecords<'a>),
    Failed,
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<RecordRef<'a>, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let record = match &mut self.0 {
            RecordCursor::V2 { rest: [], left: ..=0, .. } | RecordCursor::Failed => return None,
            RecordCursor::V2 { left: ..=0, .. } => Err(LEFTOVER),
            RecordCursor::V2 { header, rest, left } => {
                *left -= 1;
                RecordRef::parse(rest, header)
            }
            RecordCursor::Legacy(records) => records.next()?,
        };
        if record.is_err() {
            self.0 = RecordCursor::Failed;
        }
        Some(record)
    }
}
