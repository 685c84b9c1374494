//! Checking the CRC of a batch that is read in pieces.

use crc_fast::{CrcAlgorithm, Digest};

use crate::header::{CRC_FROM, MAGIC_AT};
use crate::{Error, Header};

/// What [`Batch::verify`](crate::Batch::verify) does, for a batch that need not fit in memory.
pub struct Checksum {
    digest: Digest,
    /// How many of the bytes to come lie before what the CRC covers.
    uncovered: usize,
    stored: u32,
}

impl Checksum {
    /// For the batch that has this header.
    pub fn new(header: &Header) -> Self {
        let (algorithm, uncovered) = match header.magic {
            2 => (CrcAlgorithm::Crc32Iscsi, CRC_FROM),
            _ => (CrcAlgorithm::Crc32IsoHdlc, MAGIC_AT),
        };
        Self { digest: Digest::new(algorithm), uncovered, stored: header.crc }
    }

    /// Takes the batch's next bytes, from its first on.
    pub fn update(&mut self, bytes: &[u8]) {
        let skipped = self.uncovered.min(bytes.len());
        self.uncovered -= skipped;
        self.digest.update(&bytes[skipped..]);
    }

    /// Fails unless the bytes match the header's CRC.
    pub fn finish(self) -> Result<(), Error> {
        let (stored, computed) = (self.stored, self.digest.finalize() as u32);
        if computed == stored { Ok(()) } else { Err(Error::Checksum { stored, computed }) }
    }
}
