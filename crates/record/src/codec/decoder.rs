//! What each codec implements in order to be read.

use std::io;

/// What a codec with no block size of its own decompresses at once.
pub(super) const CHUNK_BYTES: usize = 128 << 10;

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
