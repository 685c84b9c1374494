//! Keeping a log's `chiplog.segments` true, and holding the log's files against it when it opens.

use std::ops::RangeInclusive;

use super::recorder::Recorder;
use super::segments::Segments;
use super::state::LogState;
use crate::checkpoint::{Expected, Listed, Recorded, SegmentList};
use crate::error::if_found;
use crate::inventory::Inventory;
use crate::segment::{AbortsDigest, Home};
use crate::{Error, Offset, Position, Result, layout};

/// Writing the list costs what the log has. So that this is not paid for each roll and each swap
/// of a long log, one in so many of its segments may wait until the log is closed.
const SLACK: usize = 64;

/// What the log knows of its file. It changes under the upkeep lock.
pub(crate) struct Listing {
    /// What the file says. `None` if that is not known, so that it must be written.
    saved: Option<Vec<Listed>>,
    /// The generation that it says so of.
    generation: u64,
    /// The segment that has the flushed end, and its aborts up to there.
    flushed: Option<(Offset, AbortsDigest)>,
}

/// Where the files of a log that is being opened differ from its list.
#[derive(Default)]
pub(super) struct Differences {
    /// The bases of the closed segments that have shrunk, or have lost the next.
    pub short: Vec<Offset>,
    /// The bases of the segments whose `.txnindex` is not what it was.
    pub other_aborts: Vec<Offset>,
    /// Transactions that began before this offset may have been aborted by markers that are lost.
    pub lost_aborts: Option<Offset>,
}

impl Listing {
    /// Reads the file, and removes it if it is not about this log any more.
    pub fn load(home: &Home, recorded: &Recorded) -> Result<(Self, Expected)> {
        let (disk, dir, generation) = (&home.env.disk, &home.dir, recorded.generation);
        let (mut list, flaw) = SegmentList::read(disk, dir)?;
        if list.take_if(|list| !list.is_about(recorded)).is_some() {
            // It could come to seem so again, since generations begin afresh after Kafka.
            disk.remove(&dir.join(layout::SEGMENTS))?;
            disk.sync_dir(dir)?;
        }
        flaw.as_ref().inspect(|flaw| tracing::warn!("{flaw}; writing the file again"));
        let expected = Expected::of(list.as_ref(), recorded);
        // A backup's list may be ahead of its log, which goes on differently once it is restored.
        let is_ahead = |listed: &Listed| {
            expected.get(listed.base).is_none() && listed.end.is_none_or(|end| recorded.start < end)
        };
        if let Some(list) = list.as_mut().filter(|list| list.segments.iter().any(is_ahead)) {
            list.segments = expected.all().into();
            list.write(disk, dir)?;
        }
        let is_good = flaw.is_none() && list.as_ref().is_none_or(|l| l.generation == generation);
        let saved = is_good.then(|| list.map(|list| list.segments).unwrap_or_default());
        let active = expected.all().last().filter(|listed| listed.end.is_none());
        let flushed = active.map(|listed| (listed.base, listed.aborts));
        Ok((Self { saved, generation, flushed }, expected))
    }

    /// Whether it has all of a log's `segments`, which are as it was closed with.
    pub fn is_complete(&self, segments: &Segments) -> bool {
        let is_listed = |saved: &Vec<Listed>| {
            let wanted = segments.iter().enumerate();
            let mut wanted = wanted.filter(|(at, s)| at + 1 < segments.len() || s.has_aborts());
            wanted.all(|(_, s)| find(saved, s.base).is_some_and(|l| l.aborts == s.aborts_digest()))
        };
        self.saved.as_ref().is_some_and(is_listed)
    }

    pub fn set_flushed(&mut self, segment: Offset, aborts: AbortsDigest) {
        self.flushed = Some((segment, aborts));
    }

    /// For a truncation, after which no part of the last segment is flushed.
    pub fn forget_flushed(&mut self) {
        self.flushed = None;
    }

    /// Enters the flushed segments in the list. Unless it must be `complete`, a few may wait.
    pub fn update(&mut self, state: &LogState, recorder: &Recorder, complete: bool) -> Result<()> {
        let (wanted, generation) = self.flushed_segments(state);
        let is_due = self.saved_for(generation).is_none_or(|saved| {
            let unlisted =
                || wanted.iter().filter(|listed| find(saved, listed.base) != Some(listed));
            let slack = if complete { 0 } else { 2 * (wanted.len() / SLACK) };
            unlisted().count() > slack || unlisted().any(|listed| listed.aborts.count > 0)
        });
        if is_due { self.save(state, recorder, generation, wanted) } else { Ok(()) }
    }

    /// Takes the segments with these `bases` out of the list, durably, because they are about to
    /// be replaced. A few of those that come after them are taken out too, since they may be next.
    pub fn remove(
        &mut self,
        state: &LogState,
        recorder: &Recorder,
        bases: RangeInclusive<Offset>,
    ) -> Result<()> {
        let (mut wanted, generation) = self.flushed_segments(state);
        let has_any = |saved: &[Listed]| saved.iter().any(|listed| bases.contains(&listed.base));
        if !self.saved_for(generation).is_none_or(has_any) {
            return Ok(());
        }
        let first = wanted.partition_point(|listed| listed.base < *bases.start());
        let end = wanted.partition_point(|listed| listed.base <= *bases.end());
        wanted.drain(first..(end + wanted.len() / SLACK).min(wanted.len()));
        self.save(state, recorder, generation, wanted)
    }

    /// What is wrong with the file, if anything. The next flush then writes it.
    pub fn check(&mut self, home: &Home) -> Result<Option<Error>> {
        let (list, flaw) = SegmentList::read(&home.env.disk, &home.dir)?;
        let is_missing = list.is_none() && self.saved.as_ref().is_some_and(|s| !s.is_empty());
        let path = home.dir.join(layout::SEGMENTS);
        let flaw = flaw.or(is_missing.then(|| Error::malformed(&path, "it is missing")));
        self.saved.take_if(|_| flaw.is_some());
        Ok(flaw)
    }

    /// What the list should have, and the log's generation.
    fn flushed_segments(&self, state: &LogState) -> (Vec<Listed>, u64) {
        let view = state.view();
        let (segments, generation) = (view.segments.clone(), view.marks.generation());
        let unflushed = view.unflushed_from().0;
        drop(view);
        let closed = segments.closed();
        let closed = closed.take_while(|(segment, _)| segment.base < unflushed);
        let closed = closed.map(|(segment, next)| Listed {
            base: segment.base,
            end: Some(next.base),
            size: segment.size(),
            aborts: segment.aborts_digest(),
        });
        let active = self.flushed.filter(|(base, aborts)| *base == unflushed && aborts.count > 0);
        let active =
            active.map(|(base, aborts)| Listed { base, end: None, size: Position(0), aborts });
        (closed.chain(active).collect(), generation)
    }

    fn save(
        &mut self,
        state: &LogState,
        recorder: &Recorder,
        generation: u64,
        segments: Vec<Listed>,
    ) -> Result<()> {
        recorder.allow_lists()?;
        let list = SegmentList { topic_id: state.topic_id, generation, segments };
        self.saved = None;
        list.write(&state.env().disk, &state.home.dir)?;
        (self.saved, self.generation) = (Some(list.segments), generation);
        Ok(())
    }

    /// The entries that count for a log of this `generation`.
    fn saved_for(&self, generation: u64) -> Option<&[Listed]> {
        self.saved.as_deref().map(|saved| if self.generation == generation { saved } else { &[] })
    }
}

fn find(list: &[Listed], base: Offset) -> Option<&Listed> {
    list.binary_search_by_key(&base, |listed| listed.base).ok().map(|index| &list[index])
}

impl Differences {
    /// Also marks the segments that are short.
    pub fn find(
        home: &Home,
        files: &Inventory,
        segments: &Segments,
        expected: &Expected,
    ) -> Result<Self> {
        let mut found = Self::default();
        for (segment, next) in segments.closed() {
            if let Some(shortage) = expected.shortage(segment.base, segment.size(), next.base) {
                segment.set_shortage(shortage);
                found.short.push(segment.base);
            }
        }
        for listed in expected.all() {
            let index = match files.has(listed.base, layout::TXN_INDEX) {
                true => if_found(home.env.disk.read(&layout::file(
                    &home.dir,
                    listed.base,
                    layout::TXN_INDEX,
                )))?,
                false => None,
            };
            let at = segments.index_of(listed.base);
            if at.is_some() && listed.has_aborts_of(&index.unwrap_or_default()) {
                continue;
            }
            found.other_aborts.extend(at.map(|_| listed.base));
            if listed.aborts.count > 0 && at.is_none_or(|at| segments[at].size() < listed.size) {
                found.lost_aborts = found.lost_aborts.max(listed.end);
            }
        }
        Ok(found)
    }
}
