//! The protocol's encoding of fields, for the structs that `kafka-protocol` has no types for.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use uuid::Uuid;

/// The bytes end early, or a field has a value that it cannot have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the record is not in Kafka's format")]
pub struct UnreadableFields;

type Result<T> = std::result::Result<T, UnreadableFields>;

/// A field of fixed size.
pub trait Fixed: Sized {
    /// Takes it off the front of `bytes`.
    fn take(bytes: &mut &[u8]) -> Option<Self>;
    /// Adds it to `out`.
    fn put(self, out: &mut Vec<u8>);
}

macro_rules! fixed {
    ($($kind:ty: $from:ident $to:ident),*) => {$(
        impl Fixed for $kind {
            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self::$from(bytes.split_off(..size_of::<Self>())?.try_into().ok()?))
            }

            fn put(self, out: &mut Vec<u8>) {
                out.extend(self.$to());
            }
        }
    )*};
}

fixed!(
    i8: from_be_bytes to_be_bytes,
    i16: from_be_bytes to_be_bytes,
    i32: from_be_bytes to_be_bytes,
    i64: from_be_bytes to_be_bytes,
    Uuid: from_bytes into_bytes
);

/// Takes an unsigned varint off the front of `bytes`.
pub(crate) fn take_varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..35).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value.try_into().ok();
        }
    }
    None
}

pub(crate) fn put_varint(out: &mut impl BufMut, mut value: usize) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

/// Reads fields in order.
#[derive(Clone, Copy, Debug)]
pub struct Fields<'a> {
    rest: &'a [u8],
    /// Whether lengths are compact, and structs end with tagged fields.
    flexible: bool,
}

/// The tagged fields of a message that `kafka-protocol` does not know, by tag.
pub type UnknownTags = BTreeMap<i32, Bytes>;

/// A struct's tagged fields.
#[derive(Debug)]
pub struct Tags<'a>(Vec<(u32, Fields<'a>)>);

impl<'a> Tags<'a> {
    /// Reads the one with this tag, if it is there.
    pub fn get<T>(
        &self,
        tag: u32,
        read: impl FnOnce(&mut Fields<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        let found = self.0.iter().find(|(own, _)| *own == tag);
        found.map(|&(_, mut fields)| read(&mut fields)).transpose()
    }
}

impl<'a> Fields<'a> {
    /// Reads the number that `rest` begins with. From `flexible` on, it means the compact encoding.
    pub fn versioned(mut rest: &'a [u8], flexible: i16) -> Result<(i16, Self)> {
        let version =
            i16::take(&mut rest).filter(|&version| version >= 0).ok_or(UnreadableFields)?;
        Ok((version, Self { rest, flexible: version >= flexible }))
    }

    /// For a struct in the compact encoding that does not begin with its version.
    pub fn compact(rest: &'a [u8]) -> Self {
        Self { rest, flexible: true }
    }

    /// A number or an id.
    pub fn get<T: Fixed>(&mut self) -> Result<T> {
        T::take(&mut self.rest).ok_or(UnreadableFields)
    }

    /// A string or null.
    pub fn nullable_text(&mut self) -> Result<Option<String>> {
        let text = |bytes| str::from_utf8(bytes).map(String::from).or(Err(UnreadableFields));
        self.length::<i16>()?.map(|length| self.take(length).and_then(text)).transpose()
    }

    /// A string. Null counts as empty, here and below.
    pub fn text(&mut self) -> Result<String> {
        Ok(self.nullable_text()?.unwrap_or_default())
    }

    /// A copy of some bytes.
    pub fn bytes(&mut self) -> Result<Bytes> {
        let length = self.length::<i32>()?.unwrap_or(0);
        self.take(length).map(Bytes::copy_from_slice)
    }

    /// An array, with each element as `read` gives it.
    pub fn array<T, C: FromIterator<T>>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<C> {
        (0..self.length::<i32>()?.unwrap_or(0)).map(|_| read(self)).collect()
    }

    /// The end of a struct.
    pub fn tags(&mut self) -> Result<Tags<'a>> {
        let count = if self.flexible { self.varint()? } else { 0 };
        let mut tagged = || {
            let (tag, size) = (self.varint()?, self.varint()?);
            Ok((tag, Self { rest: self.take(size as usize)?, flexible: true }))
        };
        (0..count).map(|_| tagged()).collect::<Result<_>>().map(Tags)
    }

    /// An unsigned varint.
    pub fn varint(&mut self) -> Result<u32> {
        take_varint(&mut self.rest).ok_or(UnreadableFields)
    }

    /// A length or null, which the old encoding gives as a `T`.
    fn length<T: Fixed + TryInto<usize>>(&mut self) -> Result<Option<usize>> {
        Ok(match self.flexible {
            true => (self.varint()? as usize).checked_sub(1),
            false => self.get::<T>()?.try_into().ok(),
        })
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or(UnreadableFields)
    }
}

/// Writes fields in order. Each method is the inverse of one of [`Fields`].
#[derive(Debug)]
pub struct FieldWriter {
    out: Vec<u8>,
    flexible: bool,
}

#[allow(missing_docs, reason = "as for `Fields`")]
impl FieldWriter {
    pub fn versioned(version: i16, flexible: i16) -> Self {
        Self { out: version.to_be_bytes().to_vec(), flexible: version >= flexible }
    }

    /// For the content of a tagged field.
    pub fn tagged() -> Self {
        Self { out: Vec::new(), flexible: true }
    }

    pub fn put(mut self, value: impl Fixed) -> Self {
        value.put(&mut self.out);
        self
    }

    /// In the old encoding it must be shorter than 32 KiB, as every string in a request is.
    pub fn nullable_text(self, text: Option<&str>) -> Self {
        let length = text.map(str::len);
        self.length(length, length.map_or(-1, |length| length as i16)).raw(text.unwrap_or_default())
    }

    pub fn text(self, text: &str) -> Self {
        self.nullable_text(Some(text))
    }

    pub fn bytes(self, bytes: &[u8]) -> Self {
        self.length(Some(bytes.len()), bytes.len() as i32).raw(bytes)
    }

    /// Null in the place of an array or of bytes.
    pub fn null(self) -> Self {
        self.length(None, -1i32)
    }

    pub fn array<T>(
        self,
        elements: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        write: impl FnMut(Self, T) -> Self,
    ) -> Self {
        let elements = elements.into_iter();
        let count = elements.len();
        elements.fold(self.length(Some(count), count as i32), write)
    }

    /// Ends a struct with the fields that are there, which have the tags 0, 1 and so on.
    pub fn tags<const N: usize>(self, fields: [Option<Self>; N]) -> Self {
        let mut tags = 0..;
        self.numbered_tags(fields.map(|field| (tags.next().unwrap_or_default(), field)))
    }

    /// The same with a tag for each, in rising order.
    pub fn numbered_tags<const N: usize>(mut self, fields: [(u32, Option<Self>); N]) -> Self {
        if self.flexible {
            put_varint(&mut self.out, fields.iter().filter(|(_, field)| field.is_some()).count());
            for (tag, field) in fields {
                let Some(Self { out: content, .. }) = field else { continue };
                [tag as usize, content.len()]
                    .into_iter()
                    .for_each(|number| put_varint(&mut self.out, number));
                self.out.extend(content);
            }
        }
        self
    }

    pub fn finish(self) -> Vec<u8> {
        self.out
    }

    fn length(mut self, length: Option<usize>, old: impl Fixed) -> Self {
        match self.flexible {
            true => put_varint(&mut self.out, length.map_or(0, |length| length + 1)),
            false => old.put(&mut self.out),
        }
        self
    }

    fn raw(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.out.extend_from_slice(bytes.as_ref());
        self
    }
}
