//! The fields of `chiplog.*` files and of snapshots. Numbers are big-endian, and -1 is "none".

use bytes::BufMut;

use crate::segment::{Place, TimeEntry};
use crate::{LogName, Offset, Position, Timestamp};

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

    fn put_place(&mut self, place: Option<Place>) {
        self.put_offset(place.map(|place| place.segment));
        let Some(Place { position, entries, newest, .. }) = place else { return };
        self.put_u32(position.0 as u32);
        entries.into_iter().for_each(|count| self.put_u32(count as u32));
        self.put_offset(newest.map(|newest| newest.offset));
        self.put_i64(Timestamp::raw(newest.map(|newest| newest.timestamp)));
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

    fn place(&mut self) -> Option<Option<Place>> {
        let Some(segment) = self.offset()? else { return Some(None) };
        let position = Position(self.number()?.into());
        let entries = [self.number()?, self.number()?, self.number()?].map(|count| count as usize);
        let (offset, timestamp) = (self.offset()?, Timestamp(i64::from_be_bytes(self.array()?)));
        let newest = offset.map(|offset| TimeEntry { timestamp, offset });
        Some(Some(Place { segment, position, entries, newest }))
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    fn slice(&mut self, count: usize) -> Option<&'a [u8]> {
        self.split_off(..count)
    }
}
