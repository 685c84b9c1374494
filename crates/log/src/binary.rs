//! The fields of `chiplog.*` files and of snapshots. Numbers are big-endian, and -1 is "none".

use bytes::BufMut;
use chiplog_record::OffsetExt;

use crate::{LogName, Offset};

pub(crate) trait Encode: BufMut {
    fn put_offset(&mut self, offset: Option<Offset>) {
        self.put_i64(offset.map_or(-1, Offset::raw));
    }

    fn put_bytes_of(&mut self, bytes: &[u8]) {
        self.put_u32(bytes.len() as u32);
        self.put_slice(bytes);
    }

    fn put_name(&mut self, name: &LogName) {
        self.put_bytes_of(name.topic().as_bytes());
        self.put_u32(name.partition());
    }
}

impl Encode for Vec<u8> {}

/// Each method takes one field off the front, or returns `None` if there is no such field.
pub(crate) trait Decode<'a> {
    fn slice(&mut self, count: usize) -> Option<&'a [u8]>;

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.slice(N)?.try_into().ok()
    }

    fn number(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// A number that is counted up, and so must be far from overflowing.
    fn counter(&mut self) -> Option<u64> {
        i64::from_be_bytes(self.array()?).try_into().ok()
    }

    fn offset(&mut self) -> Option<Option<Offset>> {
        self.array().map(i64::from_be_bytes).map(Offset::from_raw)
    }

    fn bytes_of(&mut self) -> Option<&'a [u8]> {
        let count = self.number()?;
        self.slice(count as usize)
    }

    fn name(&mut self) -> Option<LogName> {
        LogName::new(str::from_utf8(self.bytes_of()?).ok()?, self.number()?).ok()
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    fn slice(&mut self, count: usize) -> Option<&'a [u8]> {
        self.split_off(..count)
    }
}
