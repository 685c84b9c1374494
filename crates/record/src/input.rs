//! A source of bytes for parsers, and Kafka's variable-length integers.

use crate::Error;

pub(crate) const OVERRUN: Error =
    Error::Invalid("a record runs past its own end or that of its batch");
const OVERLONG: Error = Error::Invalid("a record has an overlong number");

/// Lets one parser serve both a slice, which lends its bytes, and a stream, which skips them.
pub(crate) trait Input {
    type Bytes;

    fn byte(&mut self) -> Result<u8, Error>;
    fn bytes(&mut self, count: usize) -> Result<Self::Bytes, Error>;
    /// Grows by one with each byte consumed. Only differences have a meaning.
    fn mark(&self) -> isize;
    fn is_finished(&mut self) -> Result<bool, Error>;
    /// Takes a length and that many bytes, if they are all in memory. Otherwise it takes nothing.
    fn lend_record(&mut self) -> Option<&[u8]>;

    /// A number of at most `longest` bytes. Most have one or two, which need no loop.
    #[inline(always)]
    fn number(&mut self, longest: u32) -> Result<i64, Error> {
        let first = self.byte()?;
        if first < 0x80 {
            return Ok(from_zigzag(first.into()));
        }
        let second = self.byte()?;
        let mut zigzag = u64::from(first & 0x7f) | u64::from(second & 0x7f) << 7;
        if second < 0x80 {
            return Ok(from_zigzag(zigzag));
        }
        for place in 2..longest {
            let byte = self.byte()?;
            zigzag |= u64::from(byte & 0x7f) << (7 * place);
            if byte < 0x80 {
                return Ok(from_zigzag(zigzag));
            }
        }
        Err(OVERLONG)
    }

    #[inline(always)]
    fn varlong(&mut self) -> Result<i64, Error> {
        self.number(10)
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<i32, Error> {
        // Java's clients throw on a sixth byte, so one that we stored would stop every consumer.
        let Ok(value) = i32::try_from(self.number(5)?) else { return Err(OVERLONG) };
        Ok(value)
    }

    /// A length and that many bytes. A negative length is null.
    #[inline(always)]
    fn nullable(&mut self) -> Result<Option<Self::Bytes>, Error> {
        match usize::try_from(self.varint()?) {
            Ok(length) => self.bytes(length).map(Some),
            Err(_) => Ok(None),
        }
    }
}

impl<'a> Input for &'a [u8] {
    type Bytes = &'a [u8];

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, Error> {
        let Some(&byte) = self.split_off_first() else { return Err(OVERRUN) };
        Ok(byte)
    }

    #[inline(always)]
    fn bytes(&mut self, count: usize) -> Result<&'a [u8], Error> {
        let Some(bytes) = self.split_off(..count) else { return Err(OVERRUN) };
        Ok(bytes)
    }

    #[inline(always)]
    fn mark(&self) -> isize {
        -(self.len() as isize)
    }

    fn is_finished(&mut self) -> Result<bool, Error> {
        Ok(self.is_empty())
    }

    #[inline(always)]
    fn lend_record(&mut self) -> Option<&[u8]> {
        let mut rest = *self;
        let record = rest.nullable().ok()??;
        *self = rest;
        Some(record)
    }
}

/// Takes `N` bytes off the front.
pub(crate) fn array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (head, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*head)
}

pub(crate) fn put_varlong(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub(crate) fn varlong_size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
fn from_zigzag(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

#[test]
fn numbers_round_trip_at_every_width() {
    for value in (0..63).flat_map(|bit| [1 << bit, (1 << bit) - 1, -(1 << bit)]).chain([i64::MIN]) {
        let mut bytes = Vec::new();
        put_varlong(&mut bytes, value);
        assert_eq!(bytes.len(), varlong_size(value));
        assert_eq!(bytes.as_slice().varlong(), Ok(value));
    }
    assert!([0x80, 0x80, 0x80, 0x80, 0x80, 0].as_slice().varint().is_err());
}
