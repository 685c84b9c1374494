//! Putting together an object whose parts are read one by one.

use serde::Serialize;

use crate::encoding;
use crate::recorded::Piece;

/// The bytes of a sidecar or a pack so far.
#[derive(Default)]
pub(crate) struct Pieces(pub Vec<u8>);

impl Pieces {
    pub fn size(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn add(&mut self, bytes: &[u8]) -> Piece {
        let piece = Piece::of(self.size(), bytes);
        self.0.extend(bytes);
        piece
    }

    pub fn add_encoded(&mut self, value: &impl Serialize) -> Piece {
        self.add(&encoding::encode(value))
    }
}
