//! Compressing, in the forms that every Kafka client reads.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use lz4::liblz4::BlockChecksum;
use lz4::{BlockMode, BlockSize, ContentChecksum};

use super::snappy;
use crate::{Codec, Compression, Error};

/// Kafka's default LZ4 level, which it takes to mean the fast compressor.
const LZ4_FAST: i32 = 9;
/// The lowest level at which liblz4 uses its thorough compressor, as Kafka's other levels do.
const LZ4_THOROUGH: i32 = 3;

/// Appends a compressed stream to a buffer.
pub(crate) struct Encoder(CodecEncoder);

enum CodecEncoder {
    None(Vec<u8>),
    Gzip(GzEncoder<Vec<u8>>),
    Snappy(Box<snappy::XerialWriter>),
    Lz4(lz4::Encoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Encoder {
    pub fn new(Compression { codec, level }: Compression, out: Vec<u8>) -> Result<Self, Error> {
        Ok(Self(match codec {
            Codec::None => CodecEncoder::None(out),
            Codec::Gzip => {
                let level = level.filter(|level| (1..=9).contains(level)).unwrap_or(6);
                CodecEncoder::Gzip(GzEncoder::new(out, flate2::Compression::new(level as u32)))
            }
            Codec::Snappy => CodecEncoder::Snappy(Box::new(snappy::XerialWriter::new(out))),
            Codec::Lz4 => {
                let level = level.filter(|&level| level != LZ4_FAST);
                let encoder = lz4::EncoderBuilder::new()
                    .level(level.map_or(0, |level| level.max(LZ4_THOROUGH) as u32))
                    .block_size(BlockSize::Max64KB)
                    .block_mode(BlockMode::Independent)
                    .block_checksum(BlockChecksum::NoBlockChecksum)
                    .checksum(ContentChecksum::NoChecksum)
                    .build(out);
                CodecEncoder::Lz4(encoder.map_err(failure)?)
            }
            Codec::Zstd => {
                CodecEncoder::Zstd(zstd::Encoder::new(out, level.unwrap_or(3)).map_err(failure)?)
            }
        }))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        match &mut self.0 {
            CodecEncoder::None(out) => out.write_all(bytes),
            CodecEncoder::Gzip(encoder) => encoder.write_all(bytes),
            CodecEncoder::Snappy(encoder) => encoder.write(bytes),
            CodecEncoder::Lz4(encoder) => encoder.write_all(bytes),
            CodecEncoder::Zstd(encoder) => encoder.write_all(bytes),
        }
        .map_err(failure)
    }

    /// The buffer's size so far. The codec may still hold some bytes back.
    pub fn written(&self) -> usize {
        match &self.0 {
            CodecEncoder::None(out) => out.len(),
            CodecEncoder::Gzip(encoder) => encoder.get_ref().len(),
            CodecEncoder::Snappy(encoder) => encoder.out.len(),
            CodecEncoder::Lz4(encoder) => encoder.writer().len(),
            CodecEncoder::Zstd(encoder) => encoder.get_ref().len(),
        }
    }

    pub fn finish(self) -> Result<Vec<u8>, Error> {
        match self.0 {
            CodecEncoder::None(out) => Ok(out),
            CodecEncoder::Gzip(encoder) => encoder.finish(),
            CodecEncoder::Snappy(encoder) => Ok(encoder.out),
            CodecEncoder::Lz4(encoder) => {
                let (out, result) = encoder.finish();
                result.map(|()| out)
            }
            CodecEncoder::Zstd(encoder) => encoder.finish(),
        }
        .map_err(failure)
    }
}

fn failure(error: io::Error) -> Error {
    Error::Compress(error.to_string())
}
