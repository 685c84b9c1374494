//! Walking over the batches of a segment file.

use std::ops::Range;
use std::sync::Arc;

use chiplog_record::{Batch, Checksum, HEADER_BYTES, Header};

use crate::fs::File;
use crate::{BatchError, Error, Offset, Patience, Position, Result};

/// Reading ahead starts small, for a lookup, and grows while a walk goes on.
const FIRST_READ: usize = 512;
const LARGEST_READ: usize = 256 << 10;
/// Past batches this large, it is cheaper to read each header alone than all that lies between.
const SPARSE: usize = 4 << 10;

/// The fault of a batch whose offsets do not fit those of its neighbours or its segment.
pub(crate) const MISPLACED: BatchError = BatchError::Header("offset for its place in the log");

/// Steps from batch to batch, checking that each lies in the file and follows the one before.
pub(crate) struct Scan {
    pub file: Arc<File>,
    /// The bytes of the current batch. Empty before the first and after the last.
    current: Range<Position>,
    end: Position,
    /// The offsets that the next batch may have, if that matters.
    allowed: Option<Range<Offset>>,
    patience: Patience,
    buffer: Vec<u8>,
    buffered: Range<Position>,
    read_size: usize,
    salvages: bool,
    /// Bytes that are known to be no batches, in order.
    pub(super) passes_over: Vec<Range<Position>>,
}

impl Scan {
    /// Walks over `bytes` of the segment that begins at offset `base`.
    pub fn new(file: Arc<File>, base: Offset, bytes: Range<Position>, patience: Patience) -> Self {
        Self {
            file,
            current: bytes.start..bytes.start,
            end: bytes.end,
            allowed: Some(base..Offset(base.0 + i32::MAX as u64 + 1)),
            patience,
            buffer: Vec::new(),
            buffered: Position(0)..Position(0),
            read_size: FIRST_READ,
            salvages: false,
            passes_over: Vec::new(),
        }
    }

    /// Walks over `bytes` of a file whose batches may have any offsets, and whose pages may be unreadable.
    pub fn in_any_order(file: Arc<File>, bytes: Range<Position>) -> Self {
        Self { allowed: None, salvages: true, ..Self::new(file, Offset(0), bytes, Patience::Wait) }
    }

    /// Allows the offsets before `end`, although a segment should not reach so far.
    pub fn until(self, end: Offset) -> Self {
        Self { allowed: self.allowed.map(|allowed| allowed.start..end), ..self }
    }

    /// For a caller that wants every batch: has it read as much at a time as it ever does.
    pub fn reading_all(self) -> Self {
        Self { read_size: LARGEST_READ, ..self }
    }

    /// Where the current batch begins, or the damage that stopped the scan.
    pub fn position(&self) -> Position {
        self.current.start
    }

    /// Has the next batch be the one at `position`.
    pub fn jump(&mut self, position: Position) {
        self.current = position..position;
    }

    /// Up to `count` bytes from `position` on.
    pub fn peek(&mut self, position: Position, count: usize) -> Result<&[u8]> {
        let bytes = self.load(position..position + count.min(position.until(self.end)))?;
        Ok(&self.buffer[bytes])
    }

    /// Steps to the next batch, and returns its header.
    pub fn next(&mut self) -> Result<Option<Header>> {
        for damaged in &self.passes_over {
            if damaged.contains(&self.current.end) {
                self.current.end = damaged.end;
            }
        }
        let at = self.current.end;
        let skipped = self.current.start.until(at) >= SPARSE && self.buffered.end < at;
        self.current.start = at;
        let left = at.until(self.end);
        if left == 0 {
            return Ok(None);
        }
        if skipped {
            self.read_size = HEADER_BYTES;
        }
        let bytes = self.load(at..at + left.min(HEADER_BYTES))?;
        let header = Header::parse(&self.buffer[bytes]).map_err(|fault| self.damage(fault))?;
        if header.size > left {
            return Err(self.damage(BatchError::Incomplete));
        }
        if let Some(allowed) = &mut self.allowed {
            if header.base_offset < allowed.start || header.last_offset >= allowed.end {
                return Err(self.damage(MISPLACED));
            }
            allowed.start = header.next_offset();
        }
        self.current.end = at + header.size;
        Ok(Some(header))
    }

    /// Steps on to the first batch that `wanted` accepts.
    pub fn find(
        &mut self,
        mut wanted: impl FnMut(&Header, Position) -> bool,
    ) -> Result<Option<Header>> {
        while let Some(header) = self.next()? {
            if wanted(&header, self.position()) {
                return Ok(Some(header));
            }
        }
        Ok(None)
    }

    /// Reads the current batch and hands it to `read`, without checking its CRC.
    pub fn with_unchecked_batch<T>(
        &mut self,
        read: impl FnOnce(Batch<'_>) -> Result<T, BatchError>,
    ) -> Result<T> {
        let bytes = self.load(self.current.clone())?;
        Batch::parse(&self.buffer[bytes]).and_then(read).map_err(|fault| self.damage(fault))
    }

    /// Reads the current batch, checks its CRC, and hands it to `read`.
    pub fn with_batch<T>(
        &mut self,
        read: impl FnOnce(Batch<'_>) -> Result<T, BatchError>,
    ) -> Result<T> {
        self.with_unchecked_batch(|batch| batch.verify().and_then(|()| read(batch)))
    }

    /// Checks the CRC of the current batch, which has this header. A damaged length costs no memory.
    pub fn verify(&mut self, header: &Header) -> Result<()> {
        if header.size <= LARGEST_READ {
            return self.with_batch(|_| Ok(()));
        }
        let (mut checksum, mut at) = (Checksum::new(header), self.current.start);
        while at < self.current.end {
            let piece = self.peek(at, LARGEST_READ.min(at.until(self.current.end)))?;
            checksum.update(piece);
            at = at + piece.len();
        }
        checksum.finish().map_err(|fault| self.damage(fault))
    }

    /// An error about the current batch.
    pub fn damage(&self, fault: BatchError) -> Error {
        Error::Damaged { path: self.file.path.clone(), position: self.position(), fault }
    }

    /// Makes sure that the buffer holds `wanted`, and says where.
    fn load(&mut self, wanted: Range<Position>) -> Result<Range<usize>> {
        let size = wanted.start.until(wanted.end);
        if wanted.start < self.buffered.start || self.buffered.end < wanted.end {
            let read = (size + self.read_size).min(wanted.start.until(self.end));
            self.buffer.resize(read.max(self.buffer.len()), 0);
            self.buffered.end = self.buffered.start;
            match self.salvages {
                true => self.file.salvage(wanted.start, &mut self.buffer[..read])?,
                false => {
                    self.file.read_watched(wanted.start, &mut self.buffer[..read], self.patience)?
                }
            }
            self.buffered = wanted.start..wanted.start + read;
            self.read_size = (4 * self.read_size).min(LARGEST_READ);
        }
        let from = self.buffered.start.until(wanted.start);
        Ok(from..from + size)
    }
}
