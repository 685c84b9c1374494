//! Holding a segment's index files against its batches, as those go by.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use chiplog_record::{Header, Marker, ProducerId};

use super::{Indexed, Subject};
use crate::error::if_found;
use crate::fs::Disk;
use crate::producers::Producers;
use crate::segment::{DISAGREES, IndexEntry, OffsetEntry, TimeEntry, encode};
use crate::{Aborted, Error, Offset, Position, Result, Timestamp, layout, snapshot};

/// The entries of one file that no batch has accounted for yet.
struct IndexFile<E> {
    path: PathBuf,
    left: VecDeque<E>,
    fault: Option<&'static str>,
    /// How many entries are right, but not as chiplog would have written them.
    unusual: usize,
}

impl<E: IndexEntry> IndexFile<E> {
    fn read(disk: &Disk, subject: &Subject, kind: usize) -> Result<Self> {
        let (path, extension) =
            (subject.path.with_extension(layout::INDEXES[kind]), layout::INDEXES[kind]);
        let found = if_found(disk.read(&path))?;
        let is_missing =
            found.is_none() && extension != layout::TXN_INDEX && subject.size > Position(0);
        let mut bytes = found.unwrap_or_default();
        let wanted = match subject.indexed {
            Indexed::Until(place) => place.index_bytes()[kind],
            // Kafka preallocates the active ones.
            _ if subject.foreign && subject.next.is_none() => bytes
                .iter()
                .rposition(|&byte| byte != 0)
                .map_or(0, |last| last + 1)
                .next_multiple_of(E::SIZE),
            _ => bytes.len().next_multiple_of(E::SIZE),
        };
        bytes.truncate(wanted);
        let entries: Vec<_> =
            bytes.chunks_exact(E::SIZE).map(|entry| E::decode(entry, subject.base)).collect();
        let fault = match () {
            () if is_missing => Some("it is missing"),
            () if bytes.len() < wanted => Some("it lacks entries, or part of one"),
            () => (encode(&entries, subject.base) != bytes)
                .then_some("it has an entry of an unknown version"),
        };
        Ok(Self { path, left: entries.into(), fault, unusual: 0 })
    }

    fn require(&mut self, holds: bool) {
        self.fault = self.fault.or((!holds).then_some(DISAGREES));
    }

    fn flaw(mut self) -> Option<Error> {
        self.require(self.left.is_empty());
        self.fault.map(|reason| Error::malformed(&self.path, reason))
    }
}

pub(super) struct Indexes {
    subject: Subject,
    offsets: IndexFile<OffsetEntry>,
    times: IndexFile<TimeEntry>,
    aborts: IndexFile<Aborted>,
    /// The offset after the batch before.
    end: Offset,
    /// The offset of the last entry of the offset index, until a batch ends with it.
    awaited: Option<Offset>,
    /// The latest time of any batch, and of any entry.
    newest: (Option<Timestamp>, Option<Timestamp>),
    producers: Producers,
    /// Whether they are known as of the segment's base.
    knows_producers: bool,
    /// Where each one's last marker is.
    ended: BTreeMap<ProducerId, Offset>,
}

impl Indexes {
    pub fn read(disk: &Disk, subject: &Subject) -> Result<Option<Self>> {
        if subject.indexed == Indexed::Nothing {
            return Ok(None);
        }
        let before = snapshot::read(disk, &subject.path.with_extension(layout::SNAPSHOT)).ok();
        let open = before.iter().flatten().filter(|entry| entry.transaction_start.is_some());
        Ok(Some(Self {
            offsets: IndexFile::read(disk, subject, 0)?,
            times: IndexFile::read(disk, subject, 1)?,
            aborts: IndexFile::read(disk, subject, 2)?,
            end: subject.base,
            awaited: None,
            newest: (None, None),
            producers: Producers::restore(&open.copied().collect::<Vec<_>>()).for_aborts(),
            knows_producers: before.is_some() || subject.base == Offset(0),
            ended: BTreeMap::new(),
            subject: subject.clone(),
        }))
    }

    /// Whether the files may speak of the batch at `position`.
    pub fn covers(&self, position: Position) -> bool {
        !matches!(self.subject.indexed, Indexed::Until(place) if place.position <= position)
    }

    pub fn follow(&mut self, batch: &Header, position: Position, marker: Option<Marker>) {
        if self.covers(position) {
            self.follow_offsets(batch, position);
            self.follow_times(batch);
            self.follow_aborts(batch, marker);
            self.end = batch.next_offset();
        }
    }

    /// Kafka's entry may have the last offset of a later batch of the same append, and an old
    /// Kafka's the first offset of this one.
    fn follow_offsets(&mut self, batch: &Header, position: Position) {
        let file = &mut self.offsets;
        if let Some(entry) = file.left.pop_front_if(|entry| entry.position <= position) {
            let is_early = entry.offset < batch.last_offset;
            let is_first =
                entry.offset == batch.base_offset || (batch.magic < 2 && entry.offset >= self.end);
            file.require(
                entry.position == position && self.awaited.is_none() && (is_first || !is_early),
            );
            file.unusual += usize::from(entry.offset != batch.last_offset);
            self.awaited = Some(entry.offset).filter(|_| !is_early);
        }
        if let Some(offset) = self.awaited.take_if(|offset| *offset <= batch.last_offset) {
            file.require(offset == batch.last_offset);
        }
    }

    /// Kafka's entry may have the offset of the record that has the time, and not the batch's last.
    fn follow_times(&mut self, batch: &Header) {
        let (file, (newest, indexed)) = (&mut self.times, &mut self.newest);
        if let Some(entry) = file.left.pop_front_if(|entry| entry.offset <= batch.last_offset) {
            *indexed = Some(entry.timestamp);
            file.require(
                entry.offset >= self.end && *indexed == batch.max_timestamp && indexed > newest,
            );
            file.unusual += usize::from(entry.offset != batch.last_offset);
        }
        *newest = batch.max_timestamp.filter(|time| time.0 >= 0).max(*newest);
    }

    /// Compaction keeps an abort's entry as it was while it takes batches of that transaction away.
    fn follow_aborts(&mut self, batch: &Header, marker: Option<Marker>) {
        let Some(producer) = batch.producer.filter(|_| batch.transactional) else { return };
        let derived = self.producers.record(batch, marker, None).and_then(|ended| ended.aborted);
        if !batch.control {
            return;
        }
        let (file, before) = (&mut self.aborts, self.ended.insert(producer.id, batch.last_offset));
        let entry = file.left.pop_front_if(|entry| entry.marker == batch.last_offset);
        let seen_first =
            derived.map(|abort| abort.first).filter(|&first| first >= self.subject.base);
        file.require(entry.map_or(seen_first.is_none(), |entry| {
            marker.is_some_and(|marker| !marker.committed)
                && entry.producer == producer.id
                && before < Some(entry.first)
                && entry.first <= seen_first.unwrap_or(entry.marker)
        }));
        // A Kafka follower takes the stable offset from the end of its append.
        let essence =
            |abort: Aborted| (abort.first, Some(abort.stable).filter(|_| !self.subject.foreign));
        file.unusual += usize::from(entry.map(essence) != derived.map(essence));
    }

    /// `is_exact` says that the segment has every batch that it ever had.
    pub fn flaws(mut self, is_exact: bool) -> Vec<Error> {
        let Subject { foreign, next, indexed, .. } = self.subject;
        // A file that Kafka wrote has many such entries or none. A single one is a flipped bit.
        self.offsets.require(self.awaited.is_none() && (foreign || self.offsets.unusual != 1));
        self.times.require(foreign || self.times.unusual != 1);
        // Kafka learns a closed segment's latest time from its last entry alone.
        self.times
            .require(next.is_none() || indexed != Indexed::All || self.newest.0 == self.newest.1);
        self.aborts.require(!(is_exact && self.knows_producers) || self.aborts.unusual == 0);
        [self.offsets.flaw(), self.times.flaw(), self.aborts.flaw()].into_iter().flatten().collect()
    }
}
