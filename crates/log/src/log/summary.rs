//! What stays known of a log while it is closed.

use super::open::OpenLog;
use super::survey::survey;
use crate::cleaning::Retention;
use crate::{Ends, Timestamp};

#[derive(Clone, Copy)]
pub(crate) struct Summary {
    pub ends: Ends,
    pub bytes: u64,
    pub segments: usize,
    /// The date from which retention may have work, as long as nothing is appended.
    pub retention_due: Option<Timestamp>,
}

impl OpenLog {
    /// Flushes the log, and sums it up. `None` if it has a fault or an open transaction, which the
    /// store's owner must go on seeing.
    pub fn summary_if_quiet(&self) -> Option<Summary> {
        self.flusher.flush().ok()?;
        let survey = survey(&self.state);
        // Segments are deleted oldest first.
        let retention_due = match survey.retention().next()?.ok()? {
            Retention::Kept { until, .. } => until,
            Retention::Unlimited | Retention::Empty => None,
            _ => Some(survey.time),
        };
        let has_fault = self.state.is_stopped()
            || self.cleaning_failure().is_some()
            || self.fetcher.lost().is_some();
        (!has_fault && survey.ends.last_stable == survey.ends.end).then(|| Summary {
            ends: survey.ends,
            bytes: survey.spans.iter().map(|span| span.size).sum(),
            segments: survey.spans.len(),
            retention_due,
        })
    }
}
