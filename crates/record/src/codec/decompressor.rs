//! Decompressing a piece at a time, so that a small batch cannot demand a large buffer.

use std::cell::Cell;
use std::io;

use flate2::bufread::MultiGzDecoder;

use super::decoder::Decoder;
use super::{MAX_UNCOMPRESSED_BYTES, lz4, snappy, zstd};
use crate::input::{Input, OVERRUN};
use crate::{Codec, Error};

/// A buffer that one odd batch grew past this is freed, not reused.
const KEPT_BYTES: usize = 4 << 20;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The decompressed bytes of a payload.
pub(crate) struct Decompressor<'a> {
    codec: Codec,
    decoder: Box<dyn Decoder + 'a>,
    // Invariant: `buffer[at..end]` is unread, and `before` bytes came ahead of `buffer[0]`.
    buffer: Vec<u8>,
    at: usize,
    end: usize,
    before: usize,
    limit: usize,
}

impl<'a> Decompressor<'a> {
    /// `magic` is the message format, which decides LZ4's dialect.
    pub fn new(codec: Codec, payload: &'a [u8], magic: u8) -> Result<Self, Error> {
        let failed = |error| failure(codec, &error);
        let decoder: Box<dyn Decoder> = match codec {
            Codec::None => unreachable!("uncompressed payloads are read in place"),
            Codec::Gzip => Box::new(MultiGzDecoder::new(payload)),
            Codec::Snappy => Box::new(snappy::SnappyBlocks::new(payload)),
            Codec::Lz4 => Box::new(lz4::Lz4Blocks::new(payload, magic).map_err(failed)?),
            Codec::Zstd => Box::new(zstd::ZstdFrames::new(payload).map_err(failed)?),
        };
        let (buffer, limit) = (BUFFER.take(), MAX_UNCOMPRESSED_BYTES);
        Ok(Self { codec, decoder, buffer, at: 0, end: 0, before: 0, limit })
    }

    /// Makes it fail after `limit` decompressed bytes.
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

impl Input for Decompressor<'_> {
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

    #[inline(always)]
    fn lend_record(&mut self) -> Option<&[u8]> {
        let mut rest = &self.buffer[self.at..self.end];
        let record = rest.nullable().ok()??;
        self.at = self.end - rest.len();
        Some(record)
    }
}

impl Drop for Decompressor<'_> {
    fn drop(&mut self) {
        if self.buffer.len() <= KEPT_BYTES {
            BUFFER.set(std::mem::take(&mut self.buffer));
        }
    }
}
