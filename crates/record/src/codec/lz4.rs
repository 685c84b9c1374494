//! LZ4 frames, read as strictly as Kafka's Java client reads them.
//!
//! A general frame reader will not do. It would accept linked blocks, which stop Java consumers,
//! and refuse the wrong header checksum that every v0 message has.

use std::io;

use twox_hash::XxHash32;

use super::decoder::{Decoder, broken, room};
use crate::input::array;

const MAGIC: u32 = 0x184D_2204;
const VERSION_AND_RESERVED: u8 = 0xC3;
const VERSION_1: u8 = 0x40;
const INDEPENDENT: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
/// The bit in a block's size that says it is not compressed.
const STORED: u32 = 1 << 31;
/// No LZ4 block grows by more than this factor.
const MAX_RATIO: usize = 255;

pub(super) struct Lz4Blocks<'a> {
    rest: &'a [u8],
    flags: u8,
    max_block: usize,
    finished: bool,
}

impl<'a> Lz4Blocks<'a> {
    pub fn new(payload: &'a [u8], magic: u8) -> io::Result<Self> {
        let mut frame = Self { rest: payload, flags: 0, max_block: 0, finished: false };
        if frame.number()? != MAGIC {
            return Err(broken("it is not an LZ4 frame"));
        }
        let sized = frame.rest.first().is_some_and(|flags| flags & CONTENT_SIZE != 0);
        let descriptor = frame.take(if sized { 10 } else { 2 })?;
        let (flags, size_code) = (descriptor[0], descriptor[1]);
        if flags & VERSION_AND_RESERVED != VERSION_1 || size_code & 0xCF != 0x40 {
            return Err(broken("the frame has unknown options"));
        }
        if flags & INDEPENDENT == 0 {
            return Err(broken("Kafka's clients cannot read linked blocks"));
        }
        if frame.take(1)? != [(XxHash32::oneshot(0, descriptor) >> 8) as u8] && magic > 0 {
            return Err(broken("the frame header has a wrong checksum"));
        }
        Ok(Self { flags, max_block: 1 << (8 + 2 * (size_code >> 4)), ..frame })
    }

    fn take(&mut self, count: usize) -> io::Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(|| broken("the frame ends early"))
    }

    fn number(&mut self) -> io::Result<u32> {
        array(&mut self.rest).map(u32::from_le_bytes).ok_or_else(|| broken("the frame ends early"))
    }
}

impl Decoder for Lz4Blocks<'_> {
    fn decode(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<usize>> {
        if self.finished {
            return Ok(None);
        }
        let word = self.number()?;
        let size = (word & !STORED) as usize;
        if size == 0 {
            self.finished = true;
            self.take(if self.flags & CONTENT_CHECKSUM == 0 { 0 } else { 4 })?;
            return Ok(None);
        }
        if size > self.max_block {
            return Err(broken("a block is larger than the frame allows"));
        }
        let block = self.take(size)?;
        if self.flags & BLOCK_CHECKSUMS != 0 && self.number()? != XxHash32::oneshot(0, block) {
            return Err(broken("a block has a wrong checksum"));
        }
        if word & STORED != 0 {
            room(buffer, size).copy_from_slice(block);
            return Ok(Some(size));
        }
        let most = self.max_block.min(size * MAX_RATIO);
        lz4::block::decompress_to_buffer(block, Some(most as i32), room(buffer, most)).map(Some)
    }
}
