//! Moving the log start offset, and deleting the segments that lie before it.
//!
//! The start moves first, and is made durable. Only then are files deleted, so whichever of them a
//! crash leaves behind, no deleted record can be read again.

use std::sync::Arc;

use parking_lot::Mutex;

use super::append::LogAppender;
use super::backoff::CleaningBackoff;
use super::commit::Committer;
use super::discard::discard;
use super::flush::{Flusher, Upkeep};
use super::pins::BackupPins;
use super::recorder::Recorder;
use super::state::LogState;
use super::survey::survey;
use crate::agenda::AT_ONCE;
use crate::cleaning::Retention;
use crate::segment::Segment;
use crate::task::Task;
use crate::{Error, Offset, Result};

/// A smaller active segment that a trim has emptied waits for the next run of retention, because
/// replacing it writes several files.
const WORTH_A_ROLL: u64 = 256 << 10;

/// A start that is recorded, but may not be durable yet.
pub(crate) struct BegunTrim {
    start: Offset,
    generation: u64,
}

pub(crate) struct Retainer {
    state: Arc<LogState>,
    committer: Arc<Committer>,
    appender: Arc<LogAppender>,
    flusher: Arc<Flusher>,
    recorder: Recorder,
    pins: BackupPins,
    /// Segments that have left the log, and whose files have yet to be renamed. This is taken only
    /// under the upkeep lock.
    expired: Mutex<Vec<Arc<Segment>>>,
    pub backoff: CleaningBackoff,
}

impl Retainer {
    pub fn new(
        state: Arc<LogState>,
        committer: Arc<Committer>,
        appender: Arc<LogAppender>,
        flusher: Arc<Flusher>,
        recorder: Recorder,
        pins: BackupPins,
    ) -> Self {
        let (expired, backoff) =
            (Mutex::default(), CleaningBackoff::new(state.clone(), "retention"));
        Self { state, committer, appender, flusher, recorder, pins, expired, backoff }
    }

    /// Moves the start to `offset`, durably, and returns the start. A background task deletes the files.
    pub fn trim(&self, offset: Offset) -> Result<Offset> {
        self.finish_trim(self.begin_trim(offset)?)
    }

    /// Records a new start. Trims that are all begun before any is finished share one write.
    pub fn begin_trim(&self, offset: Offset) -> Result<BegunTrim> {
        self.begin_trim_holding(&self.flusher.lock(), offset)
    }

    /// The same, but it goes no further than what is uploaded.
    pub fn begin_eviction(&self, offset: Offset) -> Result<BegunTrim> {
        let upkeep = self.flusher.lock();
        let uploaded = self.state.view().role.uploaded;
        self.begin_trim_holding(&upkeep, offset.min(uploaded))
    }

    fn begin_trim_holding(&self, _: &Upkeep, offset: Offset) -> Result<BegunTrim> {
        self.state.check_writable()?;
        let ends = self.state.ends();
        if offset > ends.high_watermark {
            let available = ends.start..ends.high_watermark;
            return Err(Error::OutOfRange { requested: offset, available });
        }
        // A start beyond what survives a crash would hand out the same offsets again.
        if offset > ends.durable {
            self.committer.sync_to_end()?;
        }
        let start = offset.max(ends.start);
        self.recorder.record_ends();
        self.recorder.change(|log| log.start = log.start.max(start));
        Ok(BegunTrim { start, generation: ends.generation })
    }

    /// Makes the new start durable, and then shows it to readers.
    pub fn finish_trim(&self, BegunTrim { start, generation }: BegunTrim) -> Result<Offset> {
        self.recorder.save()?;
        let _upkeep = self.flusher.lock();
        let (start, frees_much) = self.state.update(|view| {
            view.check_writable()?;
            if view.marks.generation() != generation {
                return Err(self.state.home.truncated());
            }
            view.trim(start);
            let (start, end) = (view.marks.start(), view.marks.end());
            let empties_much = start == end.offset && end.position.0 >= WORTH_A_ROLL;
            Ok((start, view.segments.locate(start) > 0 || empties_much))
        })?;
        if frees_much {
            self.state.env().tasks.add(AT_ONCE, Task::Trimmed(self.state.home.name.clone()));
        }
        Ok(start)
    }

    /// The first half of the retention step: moves the start past the segments that are due.
    pub fn expire(&self) -> Result<()> {
        let mut upkeep = self.flusher.lock();
        self.state.check_writable()?;
        let (survey, mut due) = (survey(&self.state), 0);
        // What is due is deleted even if a later segment cannot be judged.
        let judged = survey.retention().find_map(|verdict| match verdict {
            Ok(Retention::Due(_)) => {
                due += 1;
                None
            }
            other => Some(other),
        });
        if due == survey.spans.len() && !self.roll_if_at(survey.ends.end)? {
            due -= 1;
        } else if due + 1 == survey.spans.len()
            && matches!(judged, Some(Ok(Retention::NotUploaded)))
        {
            // A small active segment is not uploaded until it is closed.
            self.roll_if_at(survey.ends.end)?;
        }
        if let Some(last) = survey.spans[..due].last() {
            // The snapshot and the recovery point must not depend on what is about to be deleted.
            upkeep.flush()?;
            self.state.update(|view| view.marks.raise_start(last.end));
            self.recorder.record_ends();
        }
        judged.transpose().map(drop)
    }

    /// The second half: takes the segments that lie before the start out of the log. Returns their size.
    pub fn drop_expired(&self) -> Result<u64> {
        let mut upkeep = self.flusher.lock();
        let view = self.state.view();
        view.check_writable()?;
        let (start, count) = (view.marks.start(), view.segments.locate(view.marks.start()));
        let is_flushed = count <= view.segments.locate(view.unflushed_from().0);
        drop(view);
        if self.pins.any() && !self.state.env().space.is_full() {
            return Ok(0);
        } else if !is_flushed {
            // Or replay would bring their files back.
            upkeep.flush()?;
        }
        let mut expired = self.expired.lock();
        if count == 0 && expired.is_empty() {
            return Ok(0);
        }
        self.recorder.save()?;
        self.state.update(|view| view.trim(start));
        expired.extend(self.state.view().segments.remove_first(count));
        expired.iter().for_each(|segment| segment.data.retire());
        discard(&self.state.home, &expired, None)?;
        Ok(expired.drain(..).map(|segment| segment.size().0).sum())
    }

    /// Rolls the active segment if it is large, so that it can be evicted.
    pub fn roll_if_worthwhile(&self) -> Result<()> {
        let (_upkeep, mut writer) = (self.flusher.lock(), self.appender.lock());
        self.state.check_writable()?;
        let end = self.state.view().marks.end();
        if end.position.0 >= WORTH_A_ROLL { writer.roll(end.offset) } else { Ok(()) }
    }

    /// Rolls the active segment, unless the log has grown beyond `end`.
    fn roll_if_at(&self, end: Offset) -> Result<bool> {
        let mut writer = self.appender.lock();
        let unchanged = self.state.ends().end == end;
        if unchanged {
            writer.roll(end)?;
        }
        Ok(unchanged)
    }
}
