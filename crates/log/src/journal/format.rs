//! The journal's files.
//!
//! | Part | Bytes |
//! |---|---|
//! | Head, at 0 and again at 4096 | An envelope around the lap's number and its salt |
//! | Records, from 8192 on | The salt, a CRC-32C of the rest, the entries' length, how far the file was synced, the entries |
//! | An entry | The log's name, topic id and generation, its durable end, a kind, and what that kind has |
//!
//! A file is written over in each lap. The salt is random, so neither a record of an earlier lap
//! nor anything that a producer sent can pass for a record of this one.

use std::ops::Range;
use std::path::Path;

use bytes::BufMut;
use chiplog_record::crc32c;

use crate::binary::{Decode, Encode};
use crate::fs::PAGE;
use crate::segment::FlushPoint;
use crate::{Id, LogName, Offset, Position, Result, envelope};

const FORMAT: u32 = 1;
const SECOND_HEAD: usize = PAGE;
pub(super) const HEAD_BYTES: usize = 2 * PAGE;
pub(super) const FRAME_BYTES: usize = 20;

/// What a file's head says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Head {
    pub lap: u64,
    pub salt: [u8; 8],
}

impl Head {
    pub fn new(lap: u64) -> Self {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Self { lap, salt: (high ^ low).to_be_bytes() }
    }

    pub fn encode(self) -> Vec<u8> {
        let mut copy = envelope::seal(FORMAT, &[self.lap.to_be_bytes(), self.salt].concat());
        copy.resize(SECOND_HEAD, 0);
        copy.repeat(2)
    }

    /// Later formats must keep a head of this size, or this one would take theirs for torn.
    /// Returns the copies that are intact. A torn write can leave them from different laps.
    pub fn decode(path: &Path, bytes: &[u8; HEAD_BYTES]) -> Result<Vec<Self>> {
        let copies =
            [0, SECOND_HEAD].map(|at| envelope::unseal(&bytes[at..][..envelope::BYTES + 16]));
        let decode = |(version, mut rest): (u32, &[u8])| match version {
            FORMAT => Some(Ok(Self { lap: rest.counter()?, salt: rest.array()? })),
            _ => Some(Err(envelope::other_version(path, version, FORMAT))),
        };
        copies.into_iter().flatten().filter_map(decode).collect()
    }

    /// Makes a record of `record`, which is entries after [`FRAME_BYTES`] of room.
    pub fn frame(self, record: &mut [u8], synced: Position) {
        let length = (record.len() - FRAME_BYTES) as u32;
        let mut rest = &mut record[12..];
        rest.put_u32(length);
        rest.put_u32(synced.0 as u32);
        let crc = crc32c(&record[12..]);
        let mut rest = record;
        rest.put_slice(&self.salt);
        rest.put_u32(crc);
    }

    /// The size that the record which begins with `frame` claims to have.
    pub fn size_of(self, mut frame: &[u8]) -> Option<usize> {
        let (salt, _crc, length) = (frame.array()?, frame.number()?, frame.number()?);
        (salt == self.salt).then_some(FRAME_BYTES + length as usize)
    }
}

/// The salt and the size of the record that begins with `frame`, if that can be one at `position`.
pub(super) fn guess_frame(mut frame: &[u8], position: Position) -> Option<([u8; 8], usize)> {
    let (salt, _crc) = (frame.array()?, frame.number()?);
    let (length, synced) = (frame.number()?, u64::from(frame.number()?));
    // Only the first record is worth a CRC if it says that nothing was synced: zeros are everywhere.
    let least = if position.0 == HEAD_BYTES as u64 { 0 } else { HEAD_BYTES as u64 };
    (length > 0 && (least..=position.0).contains(&synced))
        .then_some((salt, FRAME_BYTES + length as usize))
}

/// An intact record's entries, and how far its file had been synced when it was written.
pub(super) fn unframe(record: &[u8]) -> Option<(Position, Vec<JournalEntry<'_>>)> {
    let mut rest = record.get(8..)?;
    (rest.number()? == crc32c(rest)).then_some(())?;
    let (_length, synced, mut entries) = (rest.number()?, rest.number()?, Vec::new());
    while !rest.is_empty() {
        entries.push(JournalEntry::decode(&mut rest)?);
    }
    Some((Position(synced.into()), entries))
}

/// Which log an entry is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub name: LogName,
    pub topic_id: Id,
    pub generation: u64,
}

impl Owner {
    /// Writes what every entry begins with.
    fn encode(&self, durable: Offset, out: &mut Vec<u8>) {
        out.put_name(&self.name);
        out.put_slice(&self.topic_id.0);
        out.put_u64(self.generation);
        out.put_offset(Some(durable));
    }

    /// Writes an entry that has nothing but the durable end.
    pub(super) fn encode_end(&self, durable: Offset, out: &mut Vec<u8>) {
        self.encode(durable, out);
        out.put_u8(0);
    }

    /// Writes an entry of batches, all but the batches themselves.
    pub(super) fn encode_before_batches(
        &self,
        durable: Offset,
        (segment, bytes): (Offset, Range<Position>),
        out: &mut Vec<u8>,
    ) {
        self.encode(durable, out);
        out.put_u8(1);
        out.put_offset(Some(segment));
        out.put_u32(bytes.start.0 as u32);
        out.put_u32(bytes.start.until(bytes.end) as u32);
    }
}

pub(crate) struct JournalEntry<'a> {
    pub owner: Owner,
    /// With this entry and those before it, the log is durable up to here.
    pub durable: Offset,
    pub body: EntryBody<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum EntryBody<'a> {
    Nothing,
    /// Batches that end at the durable end, and where they belong.
    Batches {
        segment: Offset,
        position: Position,
        bytes: &'a [u8],
    },
    /// The log is also flushed up to there.
    Flushed(FlushPoint),
}

impl<'a> JournalEntry<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let &Self { ref owner, durable, body } = self;
        match body {
            EntryBody::Nothing => owner.encode_end(durable, out),
            EntryBody::Batches { segment, position, bytes } => {
                owner.encode_before_batches(
                    durable,
                    (segment, position..position + bytes.len()),
                    out,
                );
                out.put_slice(bytes);
            }
            EntryBody::Flushed(place) => {
                owner.encode(durable, out);
                out.put_u8(2);
                FlushPoint::encode(Some(place), out);
            }
        }
    }

    fn decode(rest: &mut &'a [u8]) -> Option<Self> {
        let owner =
            Owner { name: rest.name()?, topic_id: Id(rest.array()?), generation: rest.counter()? };
        let durable = rest.offset()??;
        let body = match rest.array()? {
            [0] => EntryBody::Nothing,
            [1] => EntryBody::Batches {
                segment: rest.offset()??,
                position: Position(rest.number()?.into()),
                bytes: rest.bytes_of()?,
            },
            [2] => EntryBody::Flushed(FlushPoint::decode(rest)??),
            _ => return None,
        };
        Some(Self { owner, durable, body })
    }
}
