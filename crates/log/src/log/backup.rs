//! A log's part in a backup's cut: standing still with the others, and saying where it ended then.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::open::OpenLog;
use super::pins::BackupPin;
use super::watermarks::Mark;
use crate::checkpoint::Recorded;
use crate::{Ends, Error, LogName, Offset, Result};

/// A log whose files stay in place for a backup.
pub(crate) struct Pinned {
    log: Arc<OpenLog>,
    _pin: BackupPin,
    /// From before the cut, so that all which it calls flushed lies within that.
    recorded: Recorded,
}

/// A log's ends while all stood still.
pub(crate) struct Moment(Ends, Mark);

/// Keeps appends out of all these logs at once, and returns where each ends.
///
/// Only one caller at a time may take several writers' locks. A loss is the same error as when
/// the copy finds it.
pub(crate) fn stop_together(logs: &[Arc<OpenLog>]) -> Result<Vec<Moment>> {
    let _writers: Vec<_> = logs.iter().map(|log| log.appender.lock()).collect();
    let moment = |log: &Arc<OpenLog>| {
        let view = log.state.view();
        match view.check_writable() {
            Err(Error::Failed { cause, .. }) if matches!(*cause, Error::Lost { .. }) => {
                Err(Error::clone(&cause))
            }
            checked => checked.map(|()| Moment(view.marks.ends(), view.marks.end())),
        }
    };
    logs.iter().map(moment).collect()
}

impl Pinned {
    pub fn new(log: &Arc<OpenLog>) -> Self {
        let _upkeep = log.flusher.lock();
        let pin = log.pins.add();
        // A damaged log may end before its recorded end, which is the evidence of that.
        if !log.state.is_stopped() {
            log.recorder.record_ends();
        }
        Self { log: log.clone(), _pin: pin, recorded: log.recorder.get().unwrap_or_default() }
    }

    pub fn name(&self) -> &LogName {
        &self.log.state.home.name
    }

    /// What a store that ends at that moment would record, and the sizes of its segments.
    pub fn as_of(&self, Moment(ends, end): Moment) -> Result<(Recorded, BTreeMap<Offset, u64>)> {
        // Otherwise a power cut could have the log go on differently from its copy.
        self.log.committer.sync_to_end()?;
        let view = self.log.state.view();
        let closed = view.segments.iter().take_while(|segment| segment.base < end.segment);
        let closed = closed.map(|segment| (segment.base, segment.size().0));
        let sizes = closed.chain([(end.segment, end.position.0)]).collect();
        let recorded = Recorded {
            start: ends.start,
            cleaned: view.marks.cleaned(),
            high_watermark: Some(ends.high_watermark),
            durable: Some(ends.end),
            ..self.recorded
        };
        drop(view);
        self.check().map(|()| (recorded, sizes))
    }

    /// Fails if the log has been truncated, removed or found damaged since it was pinned.
    pub fn check(&self) -> Result<()> {
        let view = self.log.state.view();
        view.check_writable()?;
        match view.marks.generation() == self.recorded.generation {
            true => Ok(()),
            false => Err(self.log.state.home.truncated()),
        }
    }
}
