//! Opening a log, whatever state the last run left it in.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Core;
use super::append::Writer;
use super::flush::Upkeep;
use super::inventory::Inventory;
use super::recovery::Recovery;
use super::replay::{derive_epochs, load_aborts, load_producers};
use super::view::{Mark, Segments, View, locate};
use crate::checkpoint::Kind;
use crate::epochs::Epochs;
use crate::segment::{Home, Segment};
use crate::{Error, Id, LeaderEpoch, Position, Result, layout};

impl Core {
    /// `clean` says that the last run closed every log.
    pub(crate) fn open(home: Home, topic_id: Id, clean: bool) -> Result<Arc<Self>> {
        let home = Arc::new(home);
        let (env, dir, name) = (&*home.env, &home.dir, &home.name);
        let mut files = Inventory::take(&env.disk, dir)?;
        files.tidy(&env.disk, dir)?;
        let mut segments = open_segments(&home, &files)?;

        let saved_epochs = match Epochs::load(&env.disk, dir) {
            Err(error @ Error::Malformed { .. }) => {
                tracing::warn!("{error}; rebuilding it from the log");
                None
            }
            loaded => loaded?,
        };
        let mut epochs = saved_epochs.clone().unwrap_or_default();

        let recovery_point = env.checkpoints.recovery_point(name);
        let (last, is_new) = (segments.len() - 1, files.offsets(layout::LOG).is_empty());
        let (mut cuts, mut doubtful) = (Vec::new(), BTreeSet::new());
        let ends_as_recorded = |last: &Segment| {
            last.load().is_ok()
                && recovery_point.is_none_or(|point| last.end().is_ok_and(|end| end <= point))
        };
        if !(is_new || (clean && ends_as_recorded(&segments[last]))) {
            let first = locate(&segments, recovery_point.unwrap_or_default());
            let mut recovery = Recovery {
                home: &home,
                files: &mut files,
                epochs: &mut epochs,
                doubtful: &mut doubtful,
                recovery_point,
            };
            cuts = recovery.run(&mut segments, if clean { last } else { first })?;
            // The segment before may have rolled after its last flush, and lack its last time entry.
            if let Some(before) = first.checked_sub(1) {
                segments[before].end()?;
            }
        }
        if saved_epochs.is_none() {
            epochs = derive_epochs(&segments, LeaderEpoch(i32::MAX))?;
        }
        // Kafka would take a missing time index for an empty one, so none may stay missing.
        let indexed = |s: &&Arc<Segment>| {
            files.has(s.base, layout::INDEX) && files.has(s.base, layout::TIME_INDEX)
        };
        for segment in segments.iter().filter(|s| !indexed(s)) {
            // Whatever took these indexes may have taken a `.txnindex` too.
            doubtful.extend((segment.end()? > segment.base).then_some(segment.base));
        }

        let active = segments[segments.len() - 1].clone();
        let end = Mark::end_of(&active, active.end()?);
        let lost =
            recovery_point.filter(|&point| point > end.offset).map(|point| end.offset..point);
        if let Some(missing) = lost.clone() {
            env.report(&Error::Lost { path: active.data.path.clone(), missing });
        }
        let start = env.checkpoints.get(Kind::LogStart, name).unwrap_or_default();
        let start = start.max(segments[0].base).min(end.offset);
        let epochs_overstated =
            saved_epochs.as_ref().is_some_and(|saved| saved.latest() != saved.at(end.offset));
        epochs.truncate(end.offset.next());
        epochs.trim(start);

        files.remove_snapshots(&env.disk, dir, |offset| offset > end.offset)?;
        load_aborts(&home, &mut files, &segments, doubtful)?;
        let (producers, saved_snapshot) = load_producers(&home, &mut files, &segments)?;
        let useful = |offset| {
            Some(offset) == saved_snapshot
                || segments.binary_search_by_key(&offset, |s| s.base).is_ok()
        };
        files.remove_snapshots(&env.disk, dir, |offset| !useful(offset))?;

        let mut view = View::new(segments, epochs, start, end);
        view.flushed = recovery_point.unwrap_or_default().min(end.offset);
        view.replicated =
            env.checkpoints.get(Kind::HighWatermark, name).unwrap_or(start).min(end.offset);
        view.cleaned = env
            .checkpoints
            .get(Kind::Cleaner, name)
            .filter(|&offset| offset <= end.offset)
            .unwrap_or_default();
        view.transactions = producers.open_transactions().map(|first| (first, None)).collect();
        view.settle(home.config.load().replicated);

        // Closed segments may be deleted or compacted, so producer state must not rest on them.
        let snapshot = (saved_snapshot.unwrap_or_default() < active.base)
            .then(|| (end.offset, producers.snapshot()));
        let now = env.now();
        let core = Arc::new(Self {
            home: home.clone(),
            topic_id,
            cuts,
            lost,
            upkeep: Mutex::new(Upkeep {
                opened: now,
                saved_epochs,
                saved_snapshot,
                expired: Vec::new(),
            }),
            writer: Mutex::new(Writer { active, active_since: now, producers, snapshot }),
            view: Mutex::new(view),
            swapping: Mutex::new(()),
            trouble: Mutex::default(),
            appended: Default::default(),
            settled: Default::default(),
            commit_requested: false.into(),
            commit_scheduled: false.into(),
            flush_requested: false.into(),
        });
        // What the files claim beyond the log's end would come to be believed of new records.
        let overstated = [Kind::RecoveryPoint, Kind::LogStart, Kind::Cleaner]
            .map(|kind| env.checkpoints.get(kind, name));
        if overstated.into_iter().any(|offset| offset > Some(end.offset)) || epochs_overstated {
            core.flush()?;
            env.checkpoints.save()?;
        } else {
            core.note_ends();
            core.request_flush();
        }
        Ok(core)
    }
}

fn open_segments(home: &Arc<Home>, files: &Inventory) -> Result<Segments> {
    let open = |base| {
        let size = home.env.disk.stat(&layout::file(&home.dir, base, layout::LOG))?.size;
        Ok(Segment::open(home, base, Position(size)))
    };
    let mut segments: Segments =
        files.offsets(layout::LOG).into_iter().map(open).collect::<Result<_>>()?;
    if segments.is_empty() {
        let start = home.env.checkpoints.get(Kind::LogStart, &home.name).unwrap_or_default();
        segments.push_back(Segment::create(home, start)?);
        // Recovery notices a lost segment by the gap that it leaves, and the first leaves none.
        home.env.disk.sync_dir(&home.dir)?;
    }
    Ok(segments)
}
