//! Writing at the end of a segment, and preparing the file ahead of a busy one.
//!
//! Linux caches a file in pieces as large as the writes that made it, and pays for each piece when
//! it is filled, written back and sent. So a busy segment's file grows by whole strides of zeros,
//! on blocks that are set aside, and batches are written over them. That halves the cost of an append.
//!
//! The zeros are cut off before a closed segment counts as flushed, and when the log rests or closes. After
//! a crash they lie past the durable end, where recovery drops them.

use std::ops::Range;
use std::sync::Arc;

use super::Segment;
use crate::fs::{Draw, File, sys};
use crate::{Position, Result};

/// The most zeros that a file has after its batches.
pub(crate) const STRIDE: usize = 256 << 10;
/// A segment is busy once it has grown by so many strides, and rests when it grows by less between checkpoints.
const BUSY: usize = 4;
/// Blocks are set aside for as much as it has grown by, up to so many strides.
const LONGEST: usize = 64;
/// That is done only while the disk has so many times as much to spare.
const MARGIN: u64 = 64;

static ZEROS: [u8; STRIDE] = [0; STRIDE];

#[derive(Default)]
pub(super) struct Runway {
    /// The segment's size when it last rested, and when it was last asked whether it does.
    rested: Position,
    asked: Position,
    /// Where the blocks that are set aside end, if there are any.
    reserved: Option<Position>,
    has_zeros: bool,
}

impl Runway {
    pub fn after(size: Position) -> Self {
        Self { rested: size, asked: size, ..Self::default() }
    }
}

impl Segment {
    /// Writes a batch after the last. If that fails, part of it may be there. Callers take turns.
    pub fn write(&self, file: &Arc<File>, parts: [&[u8]; 2], draw: Draw) -> Result<()> {
        let (at, size, stride) =
            (self.size(), parts[0].len() + parts[1].len(), self.home.env.stride);
        // The stride that the batch ends in.
        let last = Position((at + size).0 / stride as u64 * stride as u64);
        if at < last && self.lengthen_runway(file, last + stride) {
            self.runway.lock().has_zeros = true;
            // Without them, the batch is only slower to write.
            let _ = self.data.write(file, last, [&ZEROS[..stride], &[]], Draw::Never);
        }
        self.data.write(file, at, parts, draw).map(|()| file.trust_written(at))
    }

    /// Returns whether the segment is busy, and has blocks up to `end`.
    fn lengthen_runway(&self, file: &File, end: Position) -> bool {
        let (mut runway, env) = (self.runway.lock(), &self.home.env);
        let grown = runway.rested.until(self.size());
        let is_busy = grown >= BUSY * env.stride;
        if is_busy && runway.reserved < Some(end) {
            let ahead = grown.min(LONGEST * env.stride);
            if env.space.can_afford(MARGIN * ahead as u64) {
                // Freeing blocks can keep the disk busy, so none are taken that the roll would free.
                let roll = Position(self.home.config.load().segment_bytes.into());
                self.reserve(&mut runway, file, (end + ahead).min(roll).max(end));
            }
        }
        is_busy && runway.reserved >= Some(end)
    }

    /// Sets blocks aside for a whole segment, if the log is set to and the disk has room.
    pub(super) fn preallocate(&self, file: &File) {
        let config = self.home.config.load();
        if config.preallocate && self.home.env.space.can_afford(config.segment_bytes.into()) {
            self.reserve(&mut self.runway.lock(), file, Position(config.segment_bytes.into()));
        }
    }

    fn reserve(&self, runway: &mut Runway, file: &File, end: Position) {
        let start = runway.reserved.replace(end).unwrap_or(self.size());
        file.descriptor().inspect(|&file| sys::reserve(file, start.0..end.0));
    }

    /// Ends the runway of an active segment that has hardly grown since the last call, or of any
    /// if the store is `pressed` for room. Nothing may be appending.
    pub fn release_runway(&self, pressed: bool) -> Result<()> {
        let (mut runway, size) = (self.runway.lock(), self.size());
        let grown = std::mem::replace(&mut runway.asked, size).until(size);
        if grown >= BUSY * self.home.env.stride && !pressed {
            return Ok(());
        }
        runway.rested = size;
        let is_wanted = self.home.config.load().preallocate && !runway.has_zeros;
        drop(runway);
        if !is_wanted && self.end_runway()? {
            self.preallocate(&*self.data.get()?);
        }
        Ok(())
    }

    /// Has the file end with its last batch, from the next sync on. Returns whether it did not
    /// before. Nothing may be appending.
    pub fn end_runway(&self) -> Result<bool> {
        let mut runway = self.runway.lock();
        if runway.reserved.is_none() {
            return Ok(false);
        }
        self.data.truncate(&self.data.get()?, self.size())?;
        *runway = Runway::after(self.size());
        Ok(true)
    }
}

/// Whether `bytes`, which end a file, are the zeros of a runway.
pub(crate) fn is_runway(file: &File, bytes: Range<Position>, stride: usize) -> Result<bool> {
    let mut is_blank =
        bytes.start.until(bytes.end) <= stride && bytes.end.0.is_multiple_of(stride as u64);
    if is_blank {
        file.pieces(bytes, |_, piece| {
            is_blank &= piece == &ZEROS[..piece.len()];
            Ok(())
        })?;
    }
    Ok(is_blank)
}
