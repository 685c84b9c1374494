//! A batch for another cluster, in which producers and epochs have other numbers.

use super::Batch;
use crate::{Codec, Error, Header, RecordRef, Timestamp, TimestampExt, record};

impl Batch<'_> {
    /// Adds the batch to `out` unchanged, except for the leader epoch and the producer in `header`.
    /// A legacy batch has neither.
    pub fn write_as(&self, mut header: Header, out: &mut Vec<u8>) {
        if header == self.header || header.magic < 2 {
            return out.extend(self.bytes());
        }
        out.extend(header.seal(self.payload()));
        out.extend(self.payload());
    }

    /// Like [`write_as`](Self::write_as), and replaces the value of each record for which `edit`
    /// returns one. If any value changes, the batch is written uncompressed.
    pub fn write_edited(
        &self,
        mut header: Header,
        mut edit: impl FnMut(&RecordRef<'_>) -> Option<Vec<u8>>,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let (mut payload, mut is_edited) = (Vec::new(), false);
        for record in self.records(&mut Vec::new())?.filter(|_| header.magic == 2) {
            let record = record?;
            let time = Timestamp::raw(record.timestamp).wrapping_sub(header.base_timestamp);
            let (offset, edited) = (record.offset.0 - header.base_offset.0, edit(&record));
            let value = edited.as_deref().or(record.value);
            is_edited |= value != record.value;
            record::encode(&mut payload, (time, offset as i64), record.key, value, record.headers);
        }
        if !is_edited {
            self.write_as(header, out);
            return Ok(());
        }
        header.codec = Codec::None;
        out.extend(header.seal(&payload));
        out.extend(payload);
        Ok(())
    }
}
