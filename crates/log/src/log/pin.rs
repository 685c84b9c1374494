//! A log's part in a cut: standing still with the others, and keeping its files until they are copied.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Core;
use super::view::{Ends, Mark};
use crate::checkpoint::Recorded;
use crate::{Error, LogName, Offset, Result};

/// While this lives, no segment of the log is replaced, and none is deleted unless the disk is full.
pub(crate) struct Pinned {
    core: Arc<Core>,
    /// From before the cut, so that all which it calls flushed lies within that.
    recorded: Recorded,
}

/// A log's ends while all stood still.
pub(crate) struct Moment(Ends, Mark);

impl Core {
    pub(crate) fn pin(self: &Arc<Self>) -> Pinned {
        // A swap or a deletion that is under way holds this.
        let _upkeep = self.upkeep.lock();
        self.pins.fetch_add(1, SeqCst);
        // A damaged log may end before its recorded end, which is the evidence of that.
        if !self.is_stopped() {
            self.note_ends();
        }
        let recorded = self.env().checkpoints.get(&self.home.name).unwrap_or_default();
        Pinned { core: self.clone(), recorded }
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pins.load(SeqCst) > 0
    }

    /// Only one caller at a time may take several writers' locks. A loss is the same error as when
    /// the copy finds it.
    pub(crate) fn stop_together(logs: &[Arc<Self>]) -> Result<Vec<Moment>> {
        let _writers: Vec<_> = logs.iter().map(|log| log.writer.lock()).collect();
        let moment = |log: &Arc<Self>| {
            let view = log.view.lock();
            match view.check_writable() {
                Err(Error::Failed { cause, .. }) if matches!(*cause, Error::Lost { .. }) => {
                    Err(Error::clone(&cause))
                }
                checked => checked.map(|()| Moment(view.ends(), view.end)),
            }
        };
        logs.iter().map(moment).collect()
    }
}

impl Pinned {
    pub fn name(&self) -> &LogName {
        &self.core.home.name
    }

    /// What a store that ends at that moment would record, and the sizes of its segments.
    pub fn as_of(&self, Moment(ends, end): Moment) -> Result<(Recorded, BTreeMap<Offset, u64>)> {
        // Otherwise a power cut could have the log go on differently from its copy.
        self.core.sync_to_end()?;
        let view = self.core.view.lock();
        let closed = view.segments.iter().take_while(|segment| segment.base < end.segment);
        let closed = closed.map(|segment| (segment.base, segment.size().0));
        let sizes = closed.chain([(end.segment, end.position.0)]).collect();
        let recorded = Recorded {
            start: ends.start,
            cleaned: view.cleaned,
            high_watermark: Some(ends.high_watermark),
            durable: Some(ends.end),
            ..self.recorded
        };
        drop(view);
        self.check().map(|()| (recorded, sizes))
    }

    /// Fails if the log has been truncated, removed or found damaged since it was pinned.
    pub fn check(&self) -> Result<()> {
        let view = self.core.view.lock();
        view.check_writable()?;
        match view.generation == self.recorded.generation {
            true => Ok(()),
            false => Err(Error::Truncated(self.name().clone())),
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.core.pins.fetch_sub(1, SeqCst);
    }
}
