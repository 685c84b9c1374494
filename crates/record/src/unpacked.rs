//! A copy of one batch's records, to be handed out one at a time.

use crate::batch::LEFTOVER;
use crate::codec::Decompressor;
use crate::{Batch, Codec, Error, Header, Offset, RecordRef, Thinned};

/// Unlike [`Records`](crate::Records) it borrows nothing, so it can be kept between calls.
#[derive(Debug)]
pub struct Unpacked {
    header: Header,
    /// Uncompressed v2 records, of which `left` begin at `at`.
    bytes: Vec<u8>,
    at: usize,
    left: i32,
}

impl Default for Unpacked {
    fn default() -> Self {
        Self { header: Header::EMPTY, bytes: Vec::new(), at: 0, left: 0 }
    }
}

impl Unpacked {
    /// Replaces its records by those of `batch` that have the offset `from` or a later one.
    pub fn load(&mut self, batch: Batch<'_>, from: Offset) -> Result<(), Error> {
        self.clear();
        match (batch.header.magic, batch.header.codec) {
            (2, Codec::None) => self.bytes.extend_from_slice(batch.payload()),
            (2, codec) => {
                _ = Decompressor::new(codec, batch.payload(), 2)?.collect(&mut self.bytes)?
            }
            _ => return self.load(Batch::parse(&to_v2(batch)?)?, from),
        }
        let (mut rest, mut left) = (&self.bytes[..], batch.header.count);
        while left > 0 && from > batch.header.base_offset {
            let (offset, after) = RecordRef::skip(rest, &batch.header)?;
            if offset >= from {
                break;
            }
            (rest, left) = (after, left - 1);
        }
        (self.header, self.at, self.left) = (batch.header, self.bytes.len() - rest.len(), left);
        Ok(())
    }

    /// Drops the records that are left.
    pub fn clear(&mut self) {
        self.bytes.clear();
        (self.at, self.left) = (0, 0);
    }

    /// Whether [`take`](Self::take) has nothing to return.
    pub fn is_empty(&self) -> bool {
        self.left <= 0 && self.at == self.bytes.len()
    }

    /// The next record. After an error, it returns that error again.
    #[inline]
    pub fn take(&mut self) -> Result<RecordRef<'_>, Error> {
        let mut rest = &self.bytes[self.at..];
        if self.left <= 0 {
            return Err(LEFTOVER);
        }
        let record = RecordRef::parse(&mut rest, &self.header)?;
        (self.at, self.left) = (self.bytes.len() - rest.len(), self.left - 1);
        Ok(record)
    }
}

fn to_v2(batch: Batch<'_>) -> Result<Vec<u8>, Error> {
    let mut buffer = Vec::new();
    let records = batch.records(&mut buffer)?.collect::<Result<Vec<_>, _>>()?;
    let base = records.first().map_or(batch.header.base_offset, |first| first.offset);
    let mut converted = Thinned::new(&batch.header, base, None);
    records.into_iter().try_for_each(|record| converted.keep(record))?;
    converted.finish(Codec::None.into())
}
