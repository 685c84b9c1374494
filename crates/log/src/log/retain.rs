//! Moving a log's start, and deleting the segments that lie before it.
//!
//! The start moves first, and is made durable. Only then do files go, so whichever of them a crash
//! leaves behind, no deleted record can be read again.

use std::sync::Arc;
use std::time::Duration;

use super::view::locate;
use super::{Core, Log};
use crate::cleaning::Retention;
use crate::env::Chore;
use crate::error::if_found;
use crate::segment::Segment;
use crate::{Error, Offset, Result, agenda, layout};

impl Log {
    /// Deletes the records before `offset`, which may be at most the high watermark, and returns
    /// the log's start. They are gone for good when this returns; their space is freed in the background.
    pub fn trim(&self, offset: Offset) -> Result<Offset> {
        let (core, env) = (&self.core, self.core.env());
        let _upkeep = core.upkeep.lock();
        let ends = self.ends();
        if offset > ends.high_watermark {
            return Err(Error::OutOfRange {
                requested: offset,
                available: ends.start..ends.high_watermark,
            });
        }
        // A start beyond what survives a crash would hand out the same offsets again.
        core.sync_to_end()?;
        let start = offset.max(ends.start);
        core.note_ends();
        env.checkpoints.change(self.name(), |log| log.start = start);
        env.checkpoints.save()?;
        core.settle_start(start);
        env.chores.add(agenda::AT_ONCE, Chore::Trimmed(Arc::downgrade(core)));
        Ok(start)
    }
}

impl Core {
    /// The first half of the retention step: moves the start past the segments that are due.
    pub(crate) fn expire(self: &Arc<Self>) -> Result<()> {
        let mut upkeep = self.upkeep.lock();
        self.view.lock().check_writable()?;
        let (survey, mut due) = (self.survey(), 0);
        // What is due goes even if a later segment cannot be judged.
        let judged = survey.retention().find_map(|verdict| match verdict {
            Ok(Retention::Due(_)) => {
                due += 1;
                None
            }
            other => Some(other),
        });
        if due == survey.spans.len() && !self.roll_if_unchanged(&survey)? {
            due -= 1;
        }
        if let Some(last) = survey.spans[..due].last() {
            // The snapshot and the recovery point must not depend on what is about to go.
            self.flush_with(&mut upkeep)?;
            self.update(|view| view.start = view.start.max(last.end));
            self.note_ends();
        }
        judged.transpose().map(drop)
    }

    /// The second half: takes the segments that lie before the start out of the log. Returns their size.
    pub(crate) fn drop_expired(&self) -> Result<u64> {
        let mut upkeep = self.upkeep.lock();
        let view = self.view.lock();
        view.check_writable()?;
        let (start, count) = (view.start, locate(&view.segments, view.start));
        let is_flushed = count <= locate(&view.segments, view.unflushed_from().0);
        drop(view);
        if self.is_pinned() && !self.env().is_full() {
            return Ok(0);
        } else if !is_flushed {
            // Or replay would bring their files back.
            self.flush_with(&mut upkeep)?;
        }
        if count == 0 && upkeep.expired.is_empty() {
            return Ok(0);
        }
        self.env().checkpoints.save()?;
        self.settle_start(start);
        upkeep.expired.extend(self.view.lock().segments.drain(..count));
        upkeep.expired.iter().for_each(|segment| segment.data.retire());
        self.discard(&upkeep.expired, None)?;
        Ok(upkeep.expired.drain(..).map(|segment| segment.size().0).sum())
    }

    /// Renames the files of segments that have left the log, durably, and unlinks them later. The
    /// snapshot named `spared` stays, because another segment will have that base.
    pub(super) fn discard(&self, segments: &[Arc<Segment>], spared: Option<Offset>) -> Result<()> {
        let (env, dir) = (self.env(), &self.home.dir);
        let mut renamed = Vec::new();
        let mut rename = |base, extension| {
            let path = layout::file(dir, base, extension);
            let deleted = path.with_added_extension(layout::DELETED);
            if_found(env.disk.rename(&path, &deleted))
                .map(|found| renamed.extend(found.map(|()| deleted)))
        };
        let result = segments.iter().try_for_each(|segment| {
            let snapshot = (Some(segment.base) != spared).then_some(layout::SNAPSHOT);
            let mut extensions = [layout::LOG].into_iter().chain(layout::INDEXES).chain(snapshot);
            extensions.try_for_each(|extension| rename(segment.base, extension))
        });
        let delay =
            if env.is_full() { Duration::ZERO } else { self.home.config.load().delete_delay };
        env.deletions.add(env.now().plus(delay), renamed);
        result.and_then(|()| env.disk.sync_dir(dir))
    }

    /// For a start that is durable: what is known of the offsets before it can go.
    fn settle_start(&self, start: Offset) {
        self.update(|view| {
            view.start = view.start.max(start);
            view.epochs.trim(view.start);
        });
    }
}
