//! Reading a log's directory, whatever state the last run left it in.

use std::ops::Range;
use std::sync::Arc;

use super::flush::SmallFiles;
use super::listing::{Differences, Listing};
use super::recovery::{Cut, Recovered, Recovery};
use super::replay::{derive_epochs, load_aborts, load_producers};
use super::segments::Segments;
use super::snapshots::Snapshots;
use super::view::View;
use super::watermarks::{Mark, Watermarks};
use crate::census::Census;
use crate::checkpoint::{Checkpoints, Recorded};
use crate::epochs::Epochs;
use crate::inventory::Inventory;
use crate::producers::Producers;
use crate::segment::{Home, Segment};
use crate::split::Splitter;
use crate::{Error, Id, LeaderEpoch, Offset, Position, Result, layout};

/// What the parts of a log begin with.
pub(super) struct LoadedLog {
    pub view: View,
    pub producers: Producers,
    /// Those that segments lack, and that the first flush is to write.
    pub snapshots: Snapshots,
    pub saved: SmallFiles,
    pub cuts: Vec<Cut>,
    /// Offsets that had been durable, but could not be found at the log's end.
    pub lost: Option<Range<Offset>>,
    /// Transactions that began before this offset may have been aborted by markers that are lost.
    pub lost_aborts: Option<Offset>,
    /// What is left to do, or the damage for which the log takes no writes.
    pub startup: Result<Startup>,
}

/// What is left to do for a log in which no damage has been found so far.
pub(super) struct Startup {
    pub recorded: Recorded,
    /// The bases of the segments that are not as they were listed.
    pub short: Vec<Offset>,
    pub must_flush: bool,
    /// Whether a flush would write nothing.
    pub is_tidy: bool,
}

/// `clean` says that the last run closed every log.
pub(super) fn load(
    home: &Arc<Home>,
    checkpoints: &Checkpoints,
    census: &Arc<Census>,
    topic_id: Id,
    clean: bool,
) -> Result<LoadedLog> {
    let (env, dir) = (&*home.env, &home.dir);
    let mut recorded = checkpoints.enlist(&home.name, topic_id);
    if !clean {
        // After `kill -9`, names may be only in the page cache. Nothing may be built on those.
        env.disk.sync_dir(dir)?;
    }
    let mut files = Inventory::take(&env.disk, dir)?;
    files.tidy(&env.disk, dir)?;
    let may_have_gaps = home.config.load().cleanup.compact || recorded.cleaned.is_some();
    Splitter {
        disk: &env.disk,
        dir,
        recorded: &recorded,
        may_end_anywhere: may_have_gaps && !clean,
    }
    .run(&mut files)?;
    let mut segments = open_segments(home, &files, recorded.start)?;
    let (listing, expected) = Listing::load(home, &recorded)?;
    let Differences { short, other_aborts, lost_aborts } =
        Differences::find(home, &files, &segments, &expected)?;

    let saved_epochs = match Epochs::load(&env.disk, dir) {
        Err(error @ Error::Malformed { .. }) => {
            tracing::warn!("{error}; rebuilding the file from the log");
            None
        }
        loaded => loaded?,
    };
    let mut epochs = saved_epochs.clone().unwrap_or_default();

    let is_new = files.offsets(layout::LOG).is_empty() && recorded.safe() <= recorded.start;
    let recovery = Recovery {
        home,
        files: &mut files,
        epochs: &mut epochs,
        recorded,
        outcome: Recovered::default(),
    };
    let Recovered { cuts, damage, mut doubtful, has_unflushed_gap } = if is_new {
        Recovered::default()
    } else {
        recovery.run(&mut segments, clean && recorded.damaged.is_none())?
    };
    // Kafka may have been killed between compacting and saying so, and a backup has no configs.
    if recorded.durable.is_none() && home.config.load().cleanup.compact && segments.len() > 1 {
        checkpoints.change(&home.name, |log| _ = log.cleaned.get_or_insert_default());
        recorded.cleaned.get_or_insert_default();
    }
    if saved_epochs.is_none() {
        epochs = derive_epochs(&segments, recorded.start, LeaderEpoch(i32::MAX))?;
    }
    // Kafka would take a missing time index for an empty one, so none may stay missing.
    let indexed = |s: &&Arc<Segment>| {
        files.has(s.base, layout::INDEX) && files.has(s.base, layout::TIME_INDEX)
    };
    for segment in segments.iter().filter(|s| !indexed(s)) {
        // Whatever took these indexes may have taken a `.txnindex` too.
        if segment.end()? > segment.base
            && recorded.place.is_none_or(|place| segment.base < place.segment)
        {
            doubtful.insert(segment.base, segment.base);
        }
    }

    let is_kept = |base: &Offset| *base <= segments.active().base;
    doubtful.extend(other_aborts.into_iter().filter(is_kept).map(|base| (base, base)));
    let lost_start = lost_start(&segments[0], &recorded);

    let active = segments.active().clone();
    let end = Mark::end_of(&active, active.end()?);
    // Readers of lost offsets must get an error, and not be told that those were deleted.
    let first = if lost_start.is_some() { recorded.start } else { segments[0].base };
    let start = recorded.start.max(first).min(end.offset);
    let epochs_overstated =
        saved_epochs.as_ref().is_some_and(|saved| saved.latest() != saved.at(end.offset));
    epochs.truncate(end.offset.next());
    epochs.trim(start);

    let damage = damage.or(lost_start);
    let may_change = damage.is_none();
    if may_change {
        files.remove_snapshots(&env.disk, dir, |offset| offset > end.offset)?;
    }
    load_aborts(home, &mut files, &segments, doubtful, may_change)?;
    // Later ones are written again, because a crash may have taken some of them.
    let trusted = recorded
        .flushed
        .filter(|_| recorded.durable.is_some())
        .map_or(end.offset, |at| at.min(end.offset));
    // A log that skipped its first offsets has no batches from which to derive their producers.
    let skipped_to = segments.get(1).filter(|_| segments[0].size() == Position(0));
    let trusted = skipped_to.map_or(trusted, |second| trusted.max(second.base));
    let (producers, snapshot, later) =
        load_producers(home, census, &mut files, &segments, trusted)?;
    let is_base = |offset| segments.index_of(offset).is_some();
    files.remove_snapshots(&env.disk, dir, |at| {
        may_change && Some(at) != snapshot && !is_base(at)
    })?;

    // Between the flushed end and the durable end, a gap would be taken for a loss.
    let must_flush = epochs_overstated || (has_unflushed_gap && recorded.durable.is_none());
    let is_tidy = clean
        && recorded.place.is_some()
        && saved_epochs.as_ref() == Some(&epochs)
        && snapshot == Some(end.offset)
        && listing.is_complete(&segments)
        && segments.iter().all(|segment| !segment.has_unsaved_indexes());

    let mut marks = Watermarks::new(start, end, recorded);
    marks.reset_transactions(producers.open_transactions());
    Ok(LoadedLog {
        view: View::new(segments, epochs, marks),
        producers,
        snapshots: later,
        saved: SmallFiles { epochs: saved_epochs, snapshots: Vec::from_iter(snapshot), listing },
        cuts,
        lost: (recorded.safe() > end.offset).then(|| end.offset..recorded.safe()),
        lost_aborts,
        startup: damage.map_or(Ok(Startup { recorded, short, must_flush, is_tidy }), Err),
    })
}

/// The damage if segments are missing before the `first`, which then keeps readers from passing over it.
fn lost_start(first: &Segment, recorded: &Recorded) -> Option<Error> {
    let missing = recorded.start..first.base;
    (recorded.has_known_start() && !missing.is_empty()).then(|| {
        let lost = Error::Lost { path: first.data.path.clone(), missing: missing.clone() };
        first.mark_damaged(Position(0)..Position(0), missing, lost.clone());
        lost
    })
}

fn open_segments(home: &Arc<Home>, files: &Inventory, start: Offset) -> Result<Segments> {
    let open = |base| {
        let size = home.env.disk.stat(&layout::file(&home.dir, base, layout::LOG))?.size;
        Ok(Segment::open(home, base, Position(size)))
    };
    let mut segments: Vec<_> =
        files.offsets(layout::LOG).into_iter().map(open).collect::<Result<_>>()?;
    if segments.is_empty() {
        segments.push(Segment::create(home, start)?);
        // Recovery notices a lost segment by the gap that it leaves, and the first leaves none.
        home.env.disk.sync_dir(&home.dir)?;
    }
    Ok(Segments::from_iter(segments))
}
