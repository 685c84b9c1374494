//! What a read returns: not bytes, but where they are.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::{fmt, io};

use chiplog_record::{HEADER_BYTES, Header};

use super::{Scan, Segment};
use crate::fs::{File, sys};
use crate::{Offset, Patience, Position, Result};

/// Whole batches in a segment file. It holds the file open, so deletion cannot pull them away.
#[derive(Clone)]
pub struct FileRange {
    pin: Pin,
    file: Arc<File>,
    bytes: Range<Position>,
}

/// Counts a segment against the store's budget of files that ranges hold open.
struct Pin(Arc<Segment>);

impl Pin {
    fn new(segment: Arc<Segment>) -> Self {
        if segment.pins.fetch_add(1, SeqCst) == 0 {
            segment.home.env.pins_left.fetch_sub(1, SeqCst);
        }
        Self(segment)
    }
}

impl Clone for Pin {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.0.pins.fetch_sub(1, SeqCst) == 1 {
            self.0.home.env.pins_left.fetch_add(1, SeqCst);
        }
    }
}

impl Segment {
    /// Whether a range of it would keep within that budget.
    pub(crate) fn can_be_pinned(&self) -> bool {
        self.pins.load(SeqCst) > 0 || self.home.env.pins_left.load(SeqCst) > 0
    }
}

impl FileRange {
    pub(crate) fn new(segment: Arc<Segment>, file: Arc<File>, bytes: Range<Position>) -> Self {
        Self { pin: Pin::new(segment), file, bytes }
    }

    pub(crate) fn end(&self) -> Position {
        self.bytes.end
    }

    /// How many bytes are left in the range.
    pub fn size(&self) -> usize {
        self.bytes.start.until(self.bytes.end)
    }

    /// Drops `count` bytes from the front.
    pub fn advance(&mut self, count: usize) {
        self.bytes.start = (self.bytes.start + count).min(self.bytes.end);
    }

    /// Copies the first bytes of the range into `buffer`, which must be no longer than the range.
    pub fn read(&self, buffer: &mut [u8], patience: Patience) -> Result<()> {
        assert!(buffer.len() <= self.size(), "the buffer is longer than the range");
        self.unless_cut(self.file.read_at(self.bytes.start, buffer, patience))
    }

    /// Writes some of the range to a socket or a file, with `sendfile` on Linux. Returns how much.
    pub fn send(&self, to: BorrowedFd<'_>) -> io::Result<usize> {
        self.unless_cut(Ok(())).map_err(io::Error::other)?;
        let file = self.file.descriptor().ok_or(io::ErrorKind::Unsupported)?;
        match sys::send(file, self.bytes.start.0, self.size(), to)? {
            0 if self.size() > 0 => Err(io::ErrorKind::UnexpectedEof.into()),
            sent => Ok(sent),
        }
    }

    /// Its segment, the open file, and its place in that.
    pub(crate) fn parts(&self) -> (&Arc<Segment>, &Arc<File>, Range<Position>) {
        (&self.pin.0, &self.file, self.bytes.clone())
    }

    /// Whether any of its batches belongs to a transaction.
    pub(crate) fn has_transactions(&self, patience: Patience) -> Result<bool> {
        let mut scan = Scan::new(self.file.clone(), self.pin.0.base, self.bytes.clone(), patience);
        Ok(scan.find(|header, _| header.transactional)?.is_some())
    }

    /// A part of the range, by its bytes from the front.
    pub fn slice(&self, part: Range<usize>) -> Self {
        assert!(part.end <= self.size(), "the part is longer than the range");
        let mut slice = self.clone();
        slice.bytes = self.bytes.start + part.start..self.bytes.start + part.end;
        slice
    }

    /// The headers of its batches.
    pub fn headers(&self, patience: Patience) -> Result<Vec<Header>> {
        let mut scan = Scan::new(self.file.clone(), self.pin.0.base, self.bytes.clone(), patience);
        self.unless_cut(std::iter::from_fn(|| scan.next().transpose()).collect())
    }

    pub(crate) fn scan(&self) -> Scan {
        Scan::new(self.file.clone(), self.pin.0.base, self.bytes.clone(), Patience::Wait)
    }

    /// The offset after the batches, if none of them has a record.
    pub(crate) fn end_if_empty(&self, patience: Patience) -> Result<Option<Offset>> {
        // Such a batch is a bare header, so few ranges need to be read.
        if !self.size().is_multiple_of(HEADER_BYTES) {
            return Ok(None);
        }
        let (mut scan, mut end) =
            (Scan::new(self.file.clone(), self.pin.0.base, self.bytes.clone(), patience), None);
        while let Some(header) = scan.next()? {
            if header.count > 0 {
                return Ok(None);
            }
            end = Some(header.next_offset());
        }
        Ok(end)
    }

    /// Passes on what was `read`, unless other batches may have come to lie where these were.
    pub(crate) fn unless_cut<T>(&self, read: Result<T>) -> Result<T> {
        if self.pin.0.cut.load(SeqCst) {
            return Err(self.pin.0.home.truncated());
        }
        read
    }
}

impl fmt::Debug for FileRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}[{}..{}]", self.file.path, self.bytes.start, self.bytes.end)
    }
}
