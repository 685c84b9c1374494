//! A log's ends at one moment, for a caller that copies the log as it was then.

use std::sync::Arc;

use super::state::LogState;
use super::view::CleaningBounds;
use crate::{Ends, Offset};

/// While this lives, cleaning leaves the log a true picture of that moment. Compaction goes by no
/// later record and expires no tombstone, and nothing goes because it was uploaded later.
#[derive(Clone, Debug)]
pub struct NotedEnds {
    /// The ends at that moment.
    pub ends: Ends,
    /// Below this offset, compaction had left no key twice.
    pub cleaned: Offset,
    /// Where the active segment began. Compaction had changed nothing from there on.
    pub active: Offset,
    _bounds: Arc<CleaningBounds>,
}

pub(crate) fn note_ends(state: &LogState) -> NotedEnds {
    let mut view = state.view();
    let (ends, cleaned) = (view.marks.ends(), view.marks.cleaned().unwrap_or_default());
    let (compactable, uploaded) = (ends.last_stable, view.role.uploaded);
    let bounds = Arc::new(CleaningBounds { compactable, uploaded });
    (view.bounds, view.listed.is_changed) = (Arc::downgrade(&bounds), false);
    NotedEnds { ends, cleaned, active: view.marks.end().segment, _bounds: bounds }
}
