//! Looking a log over for retention and compaction.

use super::state::LogState;
use crate::cleaning::{Span, Survey};
use crate::clock::NEVER;
use crate::{Patience, Result};

pub(super) fn survey(state: &LogState) -> Survey {
    let view = state.view();
    let (segments, role, bounds) = (view.segments.clone(), view.role, view.bounds.upgrade());
    let (ends, cleaned, end) =
        (view.marks.ends(), view.marks.cleaned().unwrap_or_default(), view.marks.end());
    let config = state.home.config.load_full();
    drop(view);
    let (clock, is_replicated) = (&state.env().clock, config.internal.replicated);
    // Each replica of a tiered log decides for itself how much of what is uploaded it keeps.
    let follows = (role.is_following || (is_replicated && !role.has_led))
        && config.internal.local_retention.is_none();
    // No time is earlier than any.
    let now = if follows { clock.age_time().min(role.leaders_time) } else { clock.age_time() };
    let (now, time) = (now.unwrap_or(NEVER), clock.date());
    let compactable =
        if is_replicated { role.compactable.min(ends.last_stable) } else { ends.last_stable };
    let closed = segments.closed().map(|(segment, next)| Span {
        segment: segment.clone(),
        end: next.base,
        size: segment.size().0,
        active: false,
    });
    let segment = segments.active().clone();
    let active = Span { segment, end: end.offset, size: end.position.0, active: true };
    let spans = closed.chain([active]).collect();
    let (compactable, uploaded, horizon) = bounds.map_or((compactable, role.uploaded, now), |it| {
        (compactable.min(it.compactable), role.uploaded.min(it.uploaded), NEVER)
    });
    Survey { spans, ends, cleaned, compactable, uploaded, config, follows, now, horizon, time }
}

/// Runs `look` on a survey, and again on a new one if it fails because a segment left the log.
pub(crate) fn surveying<T>(
    state: &LogState,
    mut look: impl FnMut(&Survey) -> Result<T>,
) -> Result<T> {
    loop {
        let survey = survey(state);
        let result = look(&survey);
        match survey.spans.iter().find(|span| result.is_err() && span.segment.data.is_retired()) {
            Some(gone) => state.await_replacement(&gone.segment, Patience::Wait)?,
            None => return result,
        }
    }
}
