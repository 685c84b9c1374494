//! Taking up a segment where its last flush left it, without reading what lies before.

use bytes::BufMut;
use chiplog_record::TimestampExt;

use super::index::{IndexEntry, OffsetEntry, TimeEntry};
use super::outline::SegmentOutline;
use super::{Aborted, Segment};
use crate::binary::{Decode, Encode};
use crate::error::if_found;
use crate::fs::Mode;
use crate::{Error, Offset, Patience, Position, Result, Timestamp, layout};

/// A point in a segment, and what had been derived from the batches before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FlushPoint {
    pub segment: Offset,
    pub position: Position,
    /// How many entries each of [`layout::INDEXES`] had.
    pub entries: [usize; 3],
    pub newest: Option<TimeEntry>,
}

impl FlushPoint {
    pub fn encode(point: Option<Self>, out: &mut Vec<u8>) {
        out.put_offset(point.map(|point| point.segment));
        let Some(Self { position, entries, newest, .. }) = point else { return };
        out.put_u32(position.0 as u32);
        entries.into_iter().for_each(|count| out.put_u32(count as u32));
        out.put_offset(newest.map(|newest| newest.offset));
        out.put_i64(Timestamp::raw(newest.map(|newest| newest.timestamp)));
    }

    /// Takes what [`encode`](Self::encode) wrote off the front of `rest`.
    pub fn decode(rest: &mut &[u8]) -> Option<Option<Self>> {
        let Some(segment) = rest.offset()? else { return Some(None) };
        let position = Position(rest.number()?.into());
        let entries = [rest.number()?, rest.number()?, rest.number()?].map(|count| count as usize);
        let (offset, timestamp) = (rest.offset()?, Timestamp(i64::from_be_bytes(rest.array()?)));
        let newest = offset.map(|offset| TimeEntry { timestamp, offset });
        Some(Some(Self { segment, position, entries, newest }))
    }

    /// How many bytes each of [`layout::INDEXES`] had.
    pub fn index_bytes(&self) -> [usize; 3] {
        let [offsets, times, aborts] = self.entries;
        [offsets * OffsetEntry::SIZE, times * TimeEntry::SIZE, aborts * Aborted::SIZE]
    }
}

/// What [`Segment::recover`] goes on from.
pub(crate) struct Resumed(pub(super) Box<SegmentOutline>, pub(super) Position);

impl Segment {
    /// Where it ends. Nothing may be appending.
    pub fn place(&self) -> Result<FlushPoint> {
        let aborts = self.aborts.get().map_or(0, |aborts| aborts.lock().index.count());
        let outline = self.outline()?;
        let entries = [outline.offsets.count(), outline.times.count(), aborts];
        Ok(FlushPoint {
            segment: self.base,
            position: self.size(),
            entries,
            newest: outline.newest,
        })
    }

    /// The segment as it was at `place`, where the offset was `end`, if its files bear that out.
    pub fn resume(&self, end: Offset, place: FlushPoint) -> Result<Option<Resumed>> {
        match self.outline_at(end, place) {
            Ok(outline) => Ok(Some(Resumed(outline, place.position))),
            Err(error @ (Error::Malformed { .. } | Error::Damaged { .. })) => {
                tracing::warn!("{error}; reading the whole segment");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// The same from the batches alone, for a segment whose damaged ranges before `place` are known.
    pub fn resume_around_damage(&self, end: Offset, place: FlushPoint) -> Result<Resumed> {
        let mut outline = self.outline_around_damage(place.position, false)?;
        outline.end = end;
        Ok(Resumed(outline, place.position))
    }

    fn outline_at(&self, end: Offset, place: FlushPoint) -> Result<Box<SegmentOutline>> {
        let (env, dir) = (&self.home.env, &self.home.dir);
        let elsewhere = || Error::malformed(&self.data.path, "it does not end where it did");
        if self.size() < place.position {
            return Err(elsewhere());
        }
        // What a later flush began to add may be torn. Nothing has these files mapped yet.
        for (extension, wanted) in layout::INDEXES.into_iter().zip(place.index_bytes()) {
            let (path, wanted) = (layout::file(dir, self.base, extension), wanted as u64);
            let is_needless = wanted == 0 && extension == layout::TXN_INDEX;
            match if_found(env.disk.stat(&path))?.map(|stat| stat.size) {
                None if is_needless => {}
                Some(_) if is_needless => {
                    env.disk.remove(&path).and_then(|()| env.disk.sync_dir(dir))?
                }
                Some(size) if size == wanted => {}
                Some(size) if size > wanted => {
                    let file = env.disk.open(&path, Mode::Write)?;
                    file.truncate(Position(wanted)).and_then(|()| file.sync())?;
                }
                _ => return Err(Error::malformed(&path, "it lacks entries that it had")),
            }
        }

        let mut outline = Box::new(SegmentOutline::load(env, dir, self.base)?);
        self.resume_position(&outline)?;
        let indexed = outline.offsets.last.map_or(Position(0), |entry| entry.position);
        let mut scan = self.scan(indexed..place.position, Patience::Wait)?;
        while let Some(header) = scan.next()? {
            outline.end = header.next_offset();
        }
        if outline.end != end || outline.times.last.is_some_and(|last| last.offset >= end) {
            return Err(elsewhere());
        }
        outline.newest = place.newest;
        let first = self.scan(Position(0)..place.position, Patience::Wait)?.next()?;
        outline.first_time = first.and_then(|first| first.max_timestamp);
        Ok(outline)
    }
}
