//! Opening a log, whatever state the last run left it in.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Core;
use super::append::Writer;
use super::flush::Upkeep;
use super::inventory::Inventory;
use super::listing::{Differences, Listing};
use super::recovery::{Outcome, Recovery};
use super::replay::{derive_epochs, load_aborts, load_producers};
use super::view::{Mark, Segments, View};
use crate::checkpoint::Recorded;
use crate::env::Chore;
use crate::epochs::Epochs;
use crate::segment::{Home, Segment};
use crate::{Error, Id, LeaderEpoch, Offset, Position, Result, layout};

const FIRST_FLUSH: Duration = Duration::from_secs(1);

impl Core {
    /// `clean` says that the last run closed every log.
    pub(crate) fn open(home: Home, topic_id: Id, clean: bool) -> Result<Arc<Self>> {
        let home = Arc::new(home);
        let (env, dir) = (&*home.env, &home.dir);
        let mut recorded = env.checkpoints.enlist(&home.name, topic_id);
        if !clean {
            // After `kill -9`, names may be only in the page cache. Nothing may be built on those.
            env.disk.sync_dir(dir)?;
        }
        let mut files = Inventory::take(&env.disk, dir)?;
        files.tidy(&env.disk, dir)?;
        let mut segments = open_segments(&home, &files, recorded.start)?;
        let (listing, expected) = Listing::load(&home, &recorded)?;
        let Differences { short, other_aborts, lost_aborts } =
            Differences::find(&home, &files, &segments, &expected)?;

        let saved_epochs = match Epochs::load(&env.disk, dir) {
            Err(error @ Error::Malformed { .. }) => {
                tracing::warn!("{error}; rebuilding it from the log");
                None
            }
            loaded => loaded?,
        };
        let mut epochs = saved_epochs.clone().unwrap_or_default();

        let is_new = files.offsets(layout::LOG).is_empty() && recorded.safe() <= recorded.start;
        let recovery = Recovery {
            home: &home,
            files: &mut files,
            epochs: &mut epochs,
            recorded,
            outcome: Outcome::default(),
        };
        let Outcome { cuts, damage, mut doubtful, has_unflushed_gap } = if is_new {
            Outcome::default()
        } else {
            recovery.run(&mut segments, clean && recorded.damaged.is_none())?
        };
        // Kafka may have been killed between compacting and saying so, and a backup has no configs.
        if recorded.durable.is_none() && home.config.load().cleanup.compact && segments.len() > 1 {
            env.checkpoints.change(&home.name, |log| _ = log.cleaned.get_or_insert_default());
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

        let is_kept = |base: &Offset| *base <= segments[segments.len() - 1].base;
        doubtful.extend(other_aborts.into_iter().filter(is_kept).map(|base| (base, base)));
        let lost_start = lost_start(&segments[0], &recorded);

        let active = segments[segments.len() - 1].clone();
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
        load_aborts(&home, &mut files, &segments, doubtful, may_change)?;
        // Later ones are written again, because a crash may have taken some of them.
        let trusted = recorded
            .flushed
            .filter(|_| recorded.durable.is_some())
            .map_or(end.offset, |at| at.min(end.offset));
        let (producers, snapshot, later) = load_producers(&home, &mut files, &segments, trusted)?;
        let is_base = |offset| segments.binary_search_by_key(&offset, |s| s.base).is_ok();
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

        let mut view = View::new(segments, epochs, start, end, recorded);
        view.transactions = producers.open_transactions().map(|first| (first, None)).collect();
        let tally = home.env.census.enter(&producers);
        view.settle(home.config.load().replicated);

        let (now, snapshots) = (env.clock.time(), snapshot.into_iter().collect());
        let core = Arc::new(Self {
            home: home.clone(),
            topic_id,
            cuts,
            lost: (recorded.safe() > end.offset).then(|| end.offset..recorded.safe()),
            lost_aborts,
            examination: Mutex::new(()),
            upkeep: Mutex::new(Upkeep {
                opened: env.now(),
                saved_epochs,
                snapshots,
                unsynced_names: false,
                expired: Vec::new(),
                listing,
            }),
            writer: Mutex::new(Writer {
                active,
                active_since: now,
                producers,
                tally,
                snapshots: later,
            }),
            view: Mutex::new(view),
            swapping: Mutex::new(()),
            trouble: Mutex::default(),
            appended: Default::default(),
            settled: Default::default(),
            pins: 0.into(),
            present_in: 0.into(),
            commit_requested: false.into(),
            commit_scheduled: false.into(),
            flush_requested: false.into(),
        });
        match damage {
            Some(damage) => _ = core.fail(damage),
            None => core.enter_service(recorded, &short, must_flush, is_tidy)?,
        }
        Ok(core)
    }

    /// Brings what is `recorded` of the log in line with what was found. The segments at `short`
    /// are not as they were listed. If it `is_tidy`, a flush would write nothing.
    fn enter_service(
        self: &Arc<Self>,
        recorded: Recorded,
        short: &[Offset],
        must_flush: bool,
        is_tidy: bool,
    ) -> Result<()> {
        let (env, view) = (self.env(), self.view.lock());
        let (ends, first, last) =
            (view.ends(), view.segments[0].clone(), view.segments[view.segments.len() - 1].clone());
        drop(view);
        let starts_later = recorded.start < first.base;
        if let Some(missing) = self.lost.clone() {
            env.report(&Error::Lost { path: last.data.path.clone(), missing });
        }
        recorded.damaged.map_or(Ok(()), |suspect| self.check_again(suspect))?;
        for &base in short.iter().take_while(|_| !self.is_stopped()) {
            self.audit_segment(base, &mut Vec::new())?;
        }
        if self.is_stopped() {
            return Ok(());
        }
        // What the files claim beyond the log's end would come to be believed of new records.
        if recorded.safe().max(recorded.start).max(recorded.cleaned.unwrap_or_default()) > ends.end
            || must_flush
        {
            self.flush()?;
            return env.checkpoints.save();
        }
        self.note_ends();
        if starts_later {
            // Once the journal speaks of this log, what is recorded of its start is believed.
            env.checkpoints.save_table()?;
        }
        if ends.flushed < ends.end {
            // Not at once, or its syncs would hold up the recovery of the next logs.
            env.chores.add(env.now().plus(FIRST_FLUSH), Chore::Flush(Arc::downgrade(self)));
        } else if !is_tidy {
            self.request_flush();
        }
        Ok(())
    }
}

/// The damage if segments are missing before the `first`, which then keeps readers from passing over it.
fn lost_start(first: &Segment, recorded: &Recorded) -> Option<Error> {
    let missing = recorded.start..first.base;
    (recorded.has_known_start() && !missing.is_empty()).then(|| {
        let lost = Error::Lost { path: first.data.path.clone(), missing: missing.clone() };
        first.wound(Position(0)..Position(0), missing, lost.clone());
        lost
    })
}

fn open_segments(home: &Arc<Home>, files: &Inventory, start: Offset) -> Result<Segments> {
    let open = |base| {
        let size = home.env.disk.stat(&layout::file(&home.dir, base, layout::LOG))?.size;
        Ok(Segment::open(home, base, Position(size)))
    };
    let mut segments: Segments =
        files.offsets(layout::LOG).into_iter().map(open).collect::<Result<_>>()?;
    if segments.is_empty() {
        segments.push_back(Segment::create(home, start)?);
        // Recovery notices a lost segment by the gap that it leaves, and the first leaves none.
        home.env.disk.sync_dir(&home.dir)?;
    }
    Ok(segments)
}
