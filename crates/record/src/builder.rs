//! Writing v2 batches.

use crate::codec::Encoder;
use crate::{
    Codec, Compression, Error, HEADER_BYTES, Header, MAX_UNCOMPRESSED_BYTES, Offset, Producer,
    Timestamp, TimestampExt, record,
};

/// Collects records, and encodes them as one batch.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    pub(crate) header: Header,
    /// Room for the header, then the uncompressed records.
    bytes: Vec<u8>,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        // Enough for a batch of one small record, which then needs no second allocation.
        let mut bytes = Vec::with_capacity(512);
        bytes.resize(HEADER_BYTES, 0);
        Self { header: Header::EMPTY, bytes }
    }
}

impl BatchBuilder {
    /// Adds a record at the next offset.
    pub fn push<'a>(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = (&'a [u8], Option<&'a [u8]>), IntoIter: Clone>,
    ) {
        let header = &mut self.header;
        if header.count == 0 {
            header.base_timestamp = timestamp.0;
        }
        let deltas = (timestamp.0.wrapping_sub(header.base_timestamp), i64::from(header.count));
        record::encode(&mut self.bytes, deltas, key, value, headers.into_iter());
        header.max_timestamp = header.max_timestamp.max(Timestamp::from_raw(timestamp.0));
        header.last_offset = Offset(header.count as u64);
        header.count += 1;
    }

    /// Stamps the batch as an idempotent producer's.
    pub fn set_producer(&mut self, producer: Producer) {
        self.header.producer = Some(producer);
    }

    /// Makes the batch part of its producer's transaction.
    pub fn set_transactional(&mut self) {
        self.header.transactional = true;
    }

    /// Records so far.
    pub fn count(&self) -> i32 {
        self.header.count
    }

    /// The batch's size so far, before compression.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Encodes the batch.
    pub fn finish(self, compression: impl Into<Compression>) -> Result<Vec<u8>, Error> {
        encode(self.header, self.bytes, compression.into())
    }
}

/// `bytes` have room for the header, and then the uncompressed records.
pub(crate) fn encode(
    mut header: Header,
    mut bytes: Vec<u8>,
    compression: Compression,
) -> Result<Vec<u8>, Error> {
    if bytes.len() - HEADER_BYTES > MAX_UNCOMPRESSED_BYTES {
        return Err(Error::Expands { limit: MAX_UNCOMPRESSED_BYTES });
    }
    if compression.codec != Codec::None {
        let mut encoder = Encoder::new(compression, vec![0; HEADER_BYTES])?;
        encoder.write(&bytes[HEADER_BYTES..])?;
        bytes = encoder.finish()?;
    }
    header.codec = compression.codec;
    let (head, payload) = bytes.split_at_mut(HEADER_BYTES);
    head.copy_from_slice(&header.seal(payload));
    Ok(bytes)
}
