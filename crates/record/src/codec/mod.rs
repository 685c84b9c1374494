//! Kafka's four compression codecs, in the dialects that its clients speak.

mod decoder;
mod decompressor;
mod encoder;
mod gzip;
mod lz4;
mod snappy;
mod zstd;

pub(crate) use decompressor::Decompressor;
pub(crate) use encoder::Encoder;

/// The most that one batch may decompress to.
pub const MAX_UNCOMPRESSED_BYTES: usize = 256 << 20;
