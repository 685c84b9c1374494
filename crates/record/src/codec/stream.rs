//! Decompressing a piece at a time, so that a small batch cannot demand a large buffer.

use std::cell::Cell;
use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;

use super::{Codec, MAX_UNCOMPRESSED_BYTES, lz4, snappy, zstd};
use crate::Error;
use crate::input::{Input, OVERRUN};

/// What a codec with no block size of its own decompresses at once.
pub(super) const CHUNK_BYTES: usize = 128 << 10;
/// A buffer that one odd batch grew past this is freed, not reused.
const KEPT_BYTES: usize = 4 << 20;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub(super) trait Decoder {
    /// Decompresses into the start of `buffer`. Returns how much, which may be 0, or `None` at the end.
    fn decode(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<usize>>;
}

/// The first `size` bytes of `buffer`, which never shrinks, so that it is zeroed only once.
pub(super) fn room(buffer: &mut Vec<u8>, size: usize) -> &mut [u8] {
    if buffer.len() < size {
        buffer.resize(size, 0);
    }
    &mut buffer[..size]
}

pub(super) fn broken(reason: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

impl Decoder for MultiGzDecoder<&[u8]> {
    fn decode(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<usize>> {
        let size = self.read(room(buffer, CHUNK_BYTES))?;
        Ok((size > 0).then_some(size))
    }
}

/// The decompressed bytes of a payload.
pub(crate) struct Stream<'a> {
    codec: Codec,
    decoder: Box<dyn Decoder + 'a>,
    // Invariant: `buffer[at..end]` is unread, and `before` bytes came ahead of `buffer[0]`.
    buffer: Vec<u8>,
    at: usize,
    end: usize,
    before: usize,
    limit: usize,
}

impl<'a> Stream<'a> {
    /// `magic` is the message format, which decides LZ4's dialect.
    pub fn new(codec: Codec, payload: &'a [u8], magic: u8) -> Result<Self, Error> {
        let failed = |error| failure(codec, &error);
        let decoder: Box<dyn Decoder> = match codec {
            Codec::None => unreachable!("uncompressed payloads are read in place"),
            Codec::Gzip => Box::new(MultiGzDecoder::new(payload)),
            Codec::Snappy => Box::new(snappy::Blocks::new(payload)),
            Codec::Lz4 => Box::new(lz4::Blocks::new(payload, magic).map_err(failed)?),
            Codec::Zstd => Box::new(zstd::Frames::new(payload).map_err(failed)?),
        };
        let (buffer, limit) = (BUFFER.take(), MAX_UNCOMPRESSED_BYTES);
        Ok(Self { codec, decoder, buffer, at: 0, end: 0, before: 0, limit })
    }

    /// Has it fail beyond so many bytes.
    pub fn within(mut self, limit: usize) -> Self {
        self.limit = self.limit.min(limit);
        self
    }

    pub fn next_chunk(&mut self) -> Result<Option<&[u8]>, Error> {
        if self.is_finished()? {
            return Ok(None);
        }
        let start = std::mem::replace(&mut self.at, self.end);
        Ok(Some(&self.buffer[start..self.end]))
    }

    /// Replaces the contents of `all` with the rest of the stream.
    pub fn collect(mut self, all: &mut Vec<u8>) -> Result<&[u8], Error> {
        all.clear();
        while let Some(chunk) = self.next_chunk()? {
            all.extend_from_slice(chunk);
        }
        Ok(all)
    }

    /// Moves on to the next chunk that has bytes. Returns false at the end.
    #[cold]
    fn refill(&mut self) -> Result<bool, Error> {
        self.before += self.end;
        (self.at, self.end) = (0, 0);
        while self.end == 0 {
            match self.decoder.decode(&mut self.buffer) {
                Ok(Some(size)) => self.end = size,
                Ok(None) => return Ok(false),
                Err(error) => return Err(failure(self.codec, &error)),
            }
        }
        let limit = self.limit;
        if self.before + self.end > limit { Err(Error::Expands { limit }) } else { Ok(true) }
    }
}

fn failure(codec: Codec, error: &io::Error) -> Error {
    Error::Decompress { codec, reason: error.to_string() }
}

impl Input for Stream<'_> {
    type Bytes = ();

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, Error> {
        if self.is_finished()? {
            return Err(OVERRUN);
        }
        self.at += 1;
        Ok(self.buffer[self.at - 1])
    }

    #[inline(always)]
    fn bytes(&mut self, mut count: usize) -> Result<(), Error> {
        while count > self.end - self.at {
            count -= self.end - self.at;
            if !self.refill()? {
                return Err(OVERRUN);
            }
        }
        self.at += count;
        Ok(())
    }

    #[inline(always)]
    fn mark(&self) -> isize {
        (self.before + self.at) as isize
    }

    #[inline(always)]
    fn is_finished(&mut self) -> Result<bool, Error> {
        Ok(self.at == self.end && !self.refill()?)
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        if self.buffer.len() <= KEPT_BYTES {
            BUFFER.set(std::mem::take(&mut self.buffer));
        }
    }
}
