//! gzip, which may have several members end to end.

use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;

use super::decoder::{CHUNK_BYTES, Decoder, room};

impl Decoder for MultiGzDecoder<&[u8]> {
    fn decode(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<usize>> {
        let size = self.read(room(buffer, CHUNK_BYTES))?;
        Ok((size > 0).then_some(size))
    }
}
