//! What compaction leaves of a batch.

use crate::{
    Codec, Compression, Error, HEADER_BYTES, Header, Offset, RecordRef, Timestamp, TimestampExt,
    TimestampType, builder, record,
};

/// A v2 batch that takes another's place, with some of its records.
///
/// It spans the same offsets and keeps the producer's stamp, so sequence numbers still add up.
#[derive(Debug)]
pub struct Thinned {
    original: Header,
    header: Header,
    /// Room for the header, then the uncompressed records.
    bytes: Vec<u8>,
}

impl Thinned {
    /// `base` is the original's first offset, which a legacy header does not state. `horizon` is
    /// the time from which the tombstones that are kept may be deleted.
    pub fn new(original: &Header, base: Offset, horizon: Option<Timestamp>) -> Self {
        let header = Header {
            magic: 2,
            base_offset: base,
            count: 0,
            max_timestamp: None,
            delete_horizon: horizon.is_some(),
            base_timestamp: Timestamp::raw(horizon),
            ..*original
        };
        Self { original: *original, header, bytes: vec![0; HEADER_BYTES] }
    }

    /// Keeps one of the original's records. They must come in order.
    pub fn keep(&mut self, kept: RecordRef<'_>) -> Result<(), Error> {
        let (header, time) = (&mut self.header, Timestamp::raw(kept.timestamp));
        let span = header.last_offset.0.checked_sub(header.base_offset.0);
        let inside = (header.base_offset..=header.last_offset).contains(&kept.offset);
        if !inside || span > Some(i32::MAX as u64) {
            return Err(Error::Invalid("a record's offset lies outside its batch"));
        }
        if header.count == 0 && !header.delete_horizon {
            header.base_timestamp = time;
        }
        let deltas = (
            time.wrapping_sub(header.base_timestamp),
            (kept.offset.0 - header.base_offset.0) as i64,
        );
        record::encode(&mut self.bytes, deltas, kept.key, kept.value, kept.headers);
        header.max_timestamp = header.max_timestamp.max(kept.timestamp);
        header.count += 1;
        Ok(())
    }

    /// Encodes the batch. One without records is a bare header.
    pub fn finish(mut self, mut compression: Compression) -> Result<Vec<u8>, Error> {
        if self.header.count == 0 || self.header.timestamp_type == TimestampType::LogAppendTime {
            self.header.max_timestamp = self.original.max_timestamp;
        }
        if self.header.count == 0 {
            (self.header.delete_horizon, self.header.base_timestamp) = (false, -1);
            compression = Codec::None.into();
        }
        builder::encode(self.header, self.bytes, compression)
    }
}
