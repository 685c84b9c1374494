//! `chiplog.segments`: the segments that a log had when it was last flushed.
//!
//! Nothing else tells a lost segment from a gap that compaction left, or a lost `.txnindex` from
//! one that never was. The list may lack segments, but it is never wrong about one: a segment is
//! entered once it is durable, and taken out before compaction replaces it. Entries before the
//! log's start do not count, and neither does a list of an earlier generation.

use std::path::Path;

use bytes::BufMut;

use super::Recorded;
use crate::binary::{Decode, Encode};
use crate::envelope::StateFile;
use crate::fs::Disk;
use crate::segment::{AbortsDigest, Shortage};
use crate::{Error, Id, Offset, Position, Result, layout};

const FORMAT: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SegmentList {
    pub topic_id: Id,
    pub generation: u64,
    /// In order.
    pub segments: Vec<Listed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Listed {
    pub base: Offset,
    /// The base of the next segment. The active one has none, and is listed only for its aborts.
    pub end: Option<Offset>,
    pub size: Position,
    pub aborts: AbortsDigest,
}

impl SegmentList {
    /// The list in a log's directory if it can be read, and what is wrong with its file.
    pub fn read(disk: &Disk, dir: &Path) -> Result<(Option<Self>, Option<Error>)> {
        let path = dir.join(layout::SEGMENTS);
        let mut state = match StateFile::read(disk, &path) {
            Ok(Some(state)) => state,
            Ok(None) => return Ok((None, None)),
            Err(flaw @ Error::Malformed { .. }) => return Ok((None, Some(flaw))),
            Err(error) => return Err(error),
        };
        let flaw = state.flaw.take();
        Ok(match Self::decode(&state.contents_if(FORMAT, &path)?) {
            None => (None, Some(Error::malformed(&path, "it is not a list of segments"))),
            list => (list, flaw),
        })
    }

    pub fn write(&self, disk: &Disk, dir: &Path) -> Result<()> {
        let mut out = self.topic_id.0.to_vec();
        out.put_u64(self.generation);
        for Listed { base, end, size, aborts } in &self.segments {
            out.put_offset(Some(*base));
            out.put_offset(*end);
            out.put_u64(size.0);
            out.put_u32(aborts.count);
            out.put_u32(aborts.sum);
        }
        StateFile::write(disk, &dir.join(layout::SEGMENTS), FORMAT, &out)
    }

    /// Has the list in `dir`, which is a copy of the log that was `recorded`, be about the same log
    /// in another store, where it has this `generation`.
    pub fn renumber(disk: &Disk, dir: &Path, recorded: &Recorded, generation: u64) -> Result<()> {
        match Self::read(disk, dir)?.0.filter(|list| list.is_about(recorded)) {
            Some(list) if list.generation == generation => Ok(()),
            Some(list) => Self { generation, ..list }.write(disk, dir),
            None => disk.remove(&dir.join(layout::SEGMENTS)),
        }
    }

    fn decode(mut rest: &[u8]) -> Option<Self> {
        let (topic_id, generation, mut segments) = (Id(rest.array()?), rest.counter()?, Vec::new());
        while !rest.is_empty() {
            let (base, end, size) = (rest.offset()??, rest.offset()?, Position(rest.counter()?));
            let aborts = AbortsDigest { count: rest.number()?, sum: rest.number()? };
            segments.push(Listed { base, end, size, aborts });
        }
        Some(Self { topic_id, generation, segments })
    }

    /// Whether it is about this log. If Kafka has had the log since, anything may have changed.
    /// A repair gives the list its new generation first.
    pub fn is_about(&self, recorded: &Recorded) -> bool {
        recorded.durable.is_some()
            && recorded.topic_id == Some(self.topic_id)
            && recorded.generation <= self.generation
    }
}

/// The entries of a list that a log's files must bear out.
#[derive(Default)]
pub(crate) struct Expected(Vec<Listed>);

impl Expected {
    /// What lies past the flushed end is for recovery to judge.
    pub fn of(list: Option<&SegmentList>, recorded: &Recorded) -> Self {
        let counts = |listed: &&Listed| match listed.end {
            Some(end) => recorded.start < end && Some(end) <= recorded.flushed,
            None => recorded.place.is_some_and(|place| {
                place.segment == listed.base && listed.aborts.count as usize <= place.entries[2]
            }),
        };
        let list = list.filter(|list| list.is_about(recorded));
        Self(list.iter().flat_map(|list| &list.segments).filter(counts).copied().collect())
    }

    pub fn all(&self) -> &[Listed] {
        &self.0
    }

    pub fn get(&self, base: Offset) -> Option<&Listed> {
        self.0.binary_search_by_key(&base, |listed| listed.base).ok().map(|index| &self.0[index])
    }

    /// What is amiss with the segment at `base`, which has this `size` and is followed by `next`.
    pub fn shortage(&self, base: Offset, size: Position, next: Offset) -> Option<Shortage> {
        let later = self.0.get(self.0.partition_point(|listed| listed.base <= base));
        if self.get(base).is_some_and(|listed| size < listed.size) {
            Some(Shortage::Shrunk)
        } else {
            later.filter(|listed| listed.base < next).map(|_| Shortage::NextIsGone)
        }
    }
}

impl Listed {
    /// Whether `index`, the bytes of the segment's `.txnindex`, has the aborts that it had.
    pub fn has_aborts_of(&self, index: &[u8]) -> bool {
        let flushed = index.get(..self.aborts.bytes()).filter(|_| self.end.is_none());
        let index = flushed.unwrap_or(index);
        index.len() == self.aborts.bytes() && AbortsDigest::of_bytes(index) == self.aborts
    }
}
