//! Snappy as Kafka's clients write it: one raw block, or blocks in snappy-java's "xerial" framing.

use std::io;

use super::MAX_UNCOMPRESSED_BYTES;
use super::decoder::{Decoder, broken, room};
use crate::input::array;

/// The magic, then the version and the oldest compatible version.
const XERIAL: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const BLOCK_BYTES: usize = 32 << 10;
/// Three bytes of snappy stand for at most 64, so a block that claims more is invalid.
const MAX_RATIO: usize = 22;

pub(super) struct SnappyBlocks<'a> {
    rest: &'a [u8],
    framed: bool,
}

impl<'a> SnappyBlocks<'a> {
    pub fn new(payload: &'a [u8]) -> Self {
        Self { rest: payload, framed: payload.starts_with(&XERIAL[..8]) }
    }

    fn next_block(&mut self) -> Option<&'a [u8]> {
        if !self.framed {
            return Some(std::mem::take(&mut self.rest));
        }
        // The frame header may come again between blocks.
        if self.rest.starts_with(&XERIAL[..8]) {
            return self.rest.split_off(..XERIAL.len()).map(|_| &[0][..]);
        }
        let size = u32::from_be_bytes(array(&mut self.rest)?);
        self.rest.split_off(..size as usize)
    }
}

impl Decoder for SnappyBlocks<'_> {
    fn decode(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<usize>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let block = self.next_block().ok_or_else(|| broken("a block ends early"))?;
        let claimed = snap::raw::decompress_len(block)?;
        if claimed > MAX_UNCOMPRESSED_BYTES.min(block.len() * MAX_RATIO) {
            return Err(broken("a block claims an impossible length"));
        }
        Ok(Some(snap::raw::Decoder::new().decompress(block, room(buffer, claimed))?))
    }
}

/// Writes xerial framing.
pub(super) struct XerialWriter {
    encoder: snap::raw::Encoder,
    pub out: Vec<u8>,
}

impl XerialWriter {
    pub fn new(mut out: Vec<u8>) -> Self {
        out.extend_from_slice(XERIAL);
        Self { encoder: snap::raw::Encoder::new(), out }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        for block in bytes.chunks(BLOCK_BYTES) {
            let start = self.out.len() + 4;
            self.out.resize(start + snap::raw::max_compress_len(block.len()), 0);
            let size = self.encoder.compress(block, &mut self.out[start..])?;
            self.out.truncate(start + size);
            self.out[start - 4..start].copy_from_slice(&(size as u32).to_be_bytes());
        }
        Ok(())
    }
}
