//! What a tiered log has beyond the end of its history.

use super::state::LogState;
use super::survey::surveying;
use crate::{Offset, Patience, Result, Timestamp};

/// The part of a log from some offset on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// Its size.
    pub bytes: u64,
    /// The bytes that come after its first segment.
    pub later_bytes: u64,
    /// The latest time in that segment.
    pub newest: Option<Timestamp>,
    /// Whether that segment is closed.
    pub is_closed: bool,
}

pub(crate) fn backlog(state: &LogState, from: Offset) -> Result<Backlog> {
    surveying(state, |survey| {
        let from = from.max(survey.ends.start);
        let mut spans = survey.spans.iter().skip_while(|span| span.end <= from || span.size == 0);
        let Some(first) = spans.next() else { return Ok(Backlog::default()) };
        let found = first.segment.seek(from, first.segment.size(), Patience::Wait)?;
        let skipped = found.map_or(first.size, |(scan, _)| scan.position().0);
        let later_bytes = spans.map(|span| span.size).sum();
        Ok(Backlog {
            bytes: first.size.saturating_sub(skipped) + later_bytes,
            later_bytes,
            newest: Some(first.segment.latest_time()?),
            is_closed: !first.active,
        })
    })
}
