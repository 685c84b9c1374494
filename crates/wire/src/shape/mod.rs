//! Counting a request's elements, before it is decoded.
//!
//! `kafka-protocol` refuses an array that claims more elements than there are bytes left. That is
//! enough for responses, which come from a broker that the user chose. But an element of one byte
//! can take a hundred in memory, so any client could have a large request cost gigabytes.

mod requests;
mod table;
#[cfg(test)]
mod tests;

use bytes::Buf;

use self::table::{Field, FieldType};
use crate::Malformed;
use crate::fields::take_varint;

/// The most array elements and tagged fields in a request, by default. Decoded, each takes up to a
/// hundred times the room that it takes on the wire.
pub const MAX_ELEMENTS: usize = 250_000;

/// A position in a request.
pub(crate) struct ShapeWalk<'a> {
    pub rest: &'a [u8],
    version: i16,
    /// Whether this version has compact lengths and tagged fields.
    flexible: bool,
    elements: usize,
    most_elements: usize,
}

const SHORT: Malformed = Malformed::Layout("it ends early");

impl<'a> ShapeWalk<'a> {
    pub fn new(rest: &'a [u8], most_elements: usize, version: i16, flexible: bool) -> Self {
        Self { rest, version, flexible, elements: 0, most_elements }
    }

    pub fn request(&mut self, key: i16) -> Result<(), Malformed> {
        self.value(table::lookup(key).ok_or(Malformed::Api(key))?)
    }

    pub fn skip(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..count).ok_or(SHORT)
    }

    /// Passes over the tagged fields that end a header.
    pub fn header_tags(&mut self) -> Result<(), Malformed> {
        self.tags(&[])
    }

    fn value(&mut self, kind: &FieldType) -> Result<(), Malformed> {
        match kind {
            FieldType::Fixed(size) => self.skip(*size).map(drop),
            FieldType::String(longest) => match self.length(2)? {
                size if size > *longest => Err(Malformed::Layout("a name or string is too long")),
                size => self.skip(size).map(drop),
            },
            FieldType::Bytes => self.length(4).and_then(|size| self.skip(size)).map(drop),
            FieldType::Array(element) => {
                let count = self.length(4)?;
                self.spend(count)?;
                (0..count).try_for_each(|_| self.value(element))
            }
            FieldType::Nullable(inner) => match self.skip(1)? {
                [1] => self.value(inner),
                [0xff] => Ok(()),
                _ => Err(Malformed::Layout("a struct is neither present nor null")),
            },
            FieldType::Struct(fields) => {
                let version = self.version;
                let mut plain =
                    fields.iter().filter(|f| f.tag.is_none() && f.versions.contains(&version));
                plain.try_for_each(|field| self.value(&field.kind))?;
                self.tags(fields)
            }
        }
    }

    fn tags(&mut self, fields: &[Field]) -> Result<(), Malformed> {
        let count = if self.flexible { self.varint()? as usize } else { 0 };
        self.spend(count)?;
        for _ in 0..count {
            let (tag, size) = (self.varint()?, self.varint()?);
            let content = self.skip(size as usize)?;
            if let Some(known) =
                fields.iter().find(|f| f.tag == Some(tag) && f.versions.contains(&self.version))
            {
                let after = std::mem::replace(&mut self.rest, content);
                self.value(&known.kind)?;
                if !std::mem::replace(&mut self.rest, after).is_empty() {
                    return Err(Malformed::Layout("a tagged field is shorter than it says"));
                }
            }
        }
        Ok(())
    }

    fn spend(&mut self, elements: usize) -> Result<(), Malformed> {
        if elements > self.rest.len() {
            return Err(SHORT);
        }
        self.elements += elements;
        (self.elements <= self.most_elements)
            .then_some(())
            .ok_or(Malformed::Elements(self.most_elements))
    }

    /// A length, which old versions give in `width` bytes. Null counts as empty.
    fn length(&mut self, width: usize) -> Result<usize, Malformed> {
        if self.flexible {
            return Ok(self.varint()?.saturating_sub(1) as usize);
        }
        Ok(self.skip(width)?.get_int(width).max(0) as usize)
    }

    fn varint(&mut self) -> Result<u32, Malformed> {
        take_varint(&mut self.rest).ok_or(Malformed::Layout("a number is cut short or too long"))
    }
}
