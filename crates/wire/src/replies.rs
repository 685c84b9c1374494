//! Replies on their way out: bytes, with ranges of files between them.

use std::collections::VecDeque;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use chiplog_log::internal::{FileRange, Patience};
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use crate::message::{begin_frame, end_frame};
use crate::{Malformed, RequestHead};

/// Copying a range this small is cheaper than a system call and a packet of its own.
const TINY_RANGE: usize = 8 << 10;
/// A buffer stops taking copies at this size, and is freed afterwards if it grew past it.
const ROOMY_BYTES: usize = 256 << 10;

/// One connection's unsent replies, in order.
#[derive(Debug, Default)]
pub struct Replies {
    pub(crate) bytes: BytesMut,
    /// Each range, after the count of bytes that come before it, sent or not.
    ranges: VecDeque<(usize, Payload)>,
    sent: usize,
}

/// Batches that are sent from where they are.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Payload {
    File(FileRange),
    Memory(Bytes),
}

impl Payload {
    /// In bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::File(range) => range.size(),
            Self::Memory(bytes) => bytes.len(),
        }
    }

    /// Some of its bytes.
    pub fn slice(&self, part: std::ops::Range<usize>) -> Self {
        match self {
            Self::File(range) => Self::File(range.slice(part)),
            Self::Memory(bytes) => Self::Memory(bytes.slice(part)),
        }
    }
}

/// What is to be sent next.
pub(crate) enum ReplyPart<'a> {
    Bytes(&'a [u8]),
    /// Bytes that a range follows.
    Head(&'a [u8]),
    Range(&'a FileRange),
}

impl Replies {
    /// Adds the response to `request`.
    pub fn push<R: Encodable + HeaderVersion>(
        &mut self,
        request: &RequestHead,
        response: &R,
    ) -> Result<(), Malformed> {
        request.encode_response(response, &mut self.bytes)
    }

    /// Adds a frame of what `head` writes, followed by `range`.
    pub fn push_frame(&mut self, head: impl FnOnce(&mut BytesMut), range: Option<FileRange>) {
        let start = begin_frame(&mut self.bytes);
        head(&mut self.bytes);
        let in_files = range.map_or(0, |range| self.push_range(range));
        end_frame(&mut self.bytes, start, in_files);
    }

    /// Adds a frame of these bytes alone.
    pub fn push_bare(&mut self, bytes: &[u8]) {
        self.push_frame(|out| out.put_slice(bytes), None);
    }

    /// Whether all has been sent.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.ranges.is_empty()
    }

    /// The memory that it takes beyond what any connection may keep.
    pub fn excess(&self) -> usize {
        let held = self.ranges.iter().filter(|(_, part)| matches!(part, Payload::Memory(_)));
        held.fold(self.bytes.len(), |sum, (_, part)| sum + part.size()).saturating_sub(ROOMY_BYTES)
    }

    /// Moves the first bytes into `buffer`, reading those of ranges. Returns how many.
    pub(crate) fn take_into(&mut self, buffer: &mut [u8]) -> chiplog_log::Result<usize> {
        let mut filled = 0;
        while let Some(part) = self.front().filter(|_| filled < buffer.len()) {
            let room = &mut buffer[filled..];
            let count = match part {
                ReplyPart::Bytes(bytes) | ReplyPart::Head(bytes) => {
                    let count = room.len().min(bytes.len());
                    room[..count].copy_from_slice(&bytes[..count]);
                    count
                }
                ReplyPart::Range(range) => {
                    let count = room.len().min(range.size());
                    range.read(&mut room[..count], Patience::Wait).map(|()| count)?
                }
            };
            self.advance(count);
            filled += count;
        }
        Ok(filled)
    }

    /// Returns how many of the payload's bytes are not in `self.bytes`.
    pub(crate) fn push_payload(&mut self, payload: Payload) -> usize {
        let size = payload.size();
        match payload {
            Payload::File(range) => return self.push_range(range),
            held => self.ranges.push_back((self.sent + self.bytes.len(), held)),
        }
        size
    }

    fn push_range(&mut self, range: FileRange) -> usize {
        let (at, size) = (self.bytes.len(), range.size());
        if size <= TINY_RANGE && at < ROOMY_BYTES {
            self.bytes.resize(at + size, 0);
            if range.read(&mut self.bytes[at..], Patience::CacheOnly).is_ok() {
                return 0;
            }
            self.bytes.truncate(at);
        }
        self.ranges.push_back((self.sent + at, Payload::File(range)));
        size
    }

    pub(crate) fn front(&self) -> Option<ReplyPart<'_>> {
        match self.ranges.front() {
            Some((before, payload)) if *before == self.sent => Some(match payload {
                Payload::File(range) => ReplyPart::Range(range),
                Payload::Memory(bytes) => ReplyPart::Bytes(bytes),
            }),
            Some((before, _)) => Some(ReplyPart::Head(&self.bytes[..before - self.sent])),
            None => (!self.bytes.is_empty()).then(|| ReplyPart::Bytes(&self.bytes)),
        }
    }

    /// Notes that `count` bytes of the front part are sent.
    pub(crate) fn advance(&mut self, count: usize) {
        match self.ranges.front_mut() {
            Some((before, payload)) if *before == self.sent => {
                match payload {
                    Payload::File(range) => range.advance(count),
                    Payload::Memory(bytes) => bytes.advance(count),
                }
                self.ranges.pop_front_if(|(_, payload)| payload.size() == 0);
            }
            _ => {
                self.bytes.advance(count);
                self.sent += count;
            }
        }
        if self.is_empty() && self.bytes.try_reclaim(2 * ROOMY_BYTES) {
            self.bytes = BytesMut::new();
        }
    }
}
